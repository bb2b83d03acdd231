"""Score template matching on the ranking tasks, by the rules of quality.py.

python benchmarks/template_matching.py DATA

It is OpenCV's normalised cross-correlation of the paint's box, at three scales (one for nuclei).
A hit's mask is the paint, pasted.
"""

from dataclasses import dataclass

import cv2
import imageio.v3 as iio
import numpy as np
from common.console import data_parser, report
from common.scores import ALL_HITS, mask_ap
from common.sets import FOUR, read_jobs
from skimage.feature import peak_local_max

from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.mask import Mask


@dataclass
class Found:
    score: float
    path: str
    mask: object  # draws it


def ranked(hits):
    return sorted(hits, key=lambda hit: -hit.score)


def pasted(paint, corner, shape):
    def draw():
        mask = np.zeros(shape[:2], np.uint8)
        mask[corner[0] :, corner[1] :][: len(paint), : paint.shape[1]] = paint
        return mask

    return draw


def template_hits(images, query, finds_all):
    box, hits = slices_of(Mask.around(query.painted).box), []
    part, painted = images[query.own][box], query.painted[box]
    templates = [
        (
            cv2.resize(part, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
            cv2.resize(painted, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST),
        )
        for scale in ((1,) if finds_all else (0.7, 1, 1.4))
    ]
    for name, image in images.items():
        own = []
        for template, paint in templates:
            if np.less_equal(paint.shape, image.shape[:2]).all():
                scores = cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED)
                peaks = [np.unravel_index(scores.argmax(), scores.shape)]
                if finds_all:
                    peaks = peak_local_max(scores, min(paint.shape) // 2, exclude_border=False)
                own += [Found(scores[*at], name, pasted(paint, at, image.shape)) for at in peaks]
        hits += ranked(own)[: ALL_HITS if finds_all else 1]
    return ranked(hits)


def main() -> None:
    args = data_parser(__doc__).parse_args()
    for task in read_jobs(args.data, "tasks", (*FOUR, "nuclei")):
        images = {n: iio.imread(task.images / n, mode="RGB") for n in task.names}
        hits = ((template_hits(images, q, task.finds_all), q) for q in task.queries())
        report(task=task.name, mask_ap=np.mean([mask_ap(task, *pair) for pair in hits]))


if __name__ == "__main__":
    main()
