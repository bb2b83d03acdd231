"""Score two other ways of finding a painted thing, by the judge's rules.

python benchmarks/baselines.py DATA --method template|patches [--cache DIR]

template  OpenCV's normalised cross-correlation of the paint's box, at three scales (one for
          nuclei). A hit's mask is the paint, pasted.
patches   The cosine between each DINOv2 patch and the mean patch under the paint, thresholded at
          a share of the way from the image's median to its peak; the piece that holds the peak is
          the hit. It reads the features that the learned method stores, and each task gets the best
          of three thresholds.
"""

from dataclasses import dataclass

import cv2
import imageio.v3 as iio
import numpy as np
from judged import FOUR, Task, arguments, report
from quality import ALL_HITS
from scipy import ndimage
from skimage.feature import peak_local_max

from napari_bpt_retrieval.engine.descriptors.patch_codes import codes_of, decode
from napari_bpt_retrieval.engine.images import bounding_box, slices_of
from napari_bpt_retrieval.engine.recipes import _patch_grid
from napari_bpt_retrieval.engine.scanner.table import RegionTable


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
    box, hits = slices_of(bounding_box(query.painted)), []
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


def stored_patches(collection):
    grids = {}
    for segment in collection.index.segments:
        for item in segment.live_indices():
            patches = decode(codes_of(RegionTable(segment), item))
            shape = segment.item(item).image_shape
            patches /= np.linalg.norm(patches, axis=1, keepdims=True)
            grid = _patch_grid(shape, patches.shape[1])
            grids[segment.paths[item]] = patches[: np.prod(grid)].reshape(*grid, -1), shape
    return grids


def piece_at_peak(likeness, shape, share):
    def draw():
        full = cv2.resize(likeness, shape[::-1], interpolation=cv2.INTER_LINEAR)
        low = np.median(likeness)
        pieces = ndimage.label(full >= low + share * (full.max() - low))[0]
        return (pieces == pieces.flat[full.argmax()]).astype(np.uint8)

    return draw


def patch_hits(grids, query, share):
    patches = grids[query.own][0]
    cover = cv2.resize(
        query.painted.astype("f4"), patches.shape[1::-1], interpolation=cv2.INTER_AREA
    )
    mean = np.tensordot(cover, patches, 2)
    maps = {name: (grid @ mean, shape) for name, (grid, shape) in grids.items()}
    return ranked(Found(m.max(), name, piece_at_peak(m, s, share)) for name, (m, s) in maps.items())


def main() -> None:
    with arguments(__doc__) as args:
        for name in FOUR if args.method == "patches" else (*FOUR, "nuclei"):
            task = Task(args.data, name)
            if args.method == "patches":
                grids = stored_patches(task.collection(args.cache, "learned"))
                scores = [
                    [
                        task.mask_ap(patch_hits(grids, query, share), query)
                        for query in task.queries()
                    ]
                    for share in (0.3, 0.5, 0.7)
                ]
            else:
                images = {n: iio.imread(task.images / n, mode="RGB") for n in task.spec["images"]}
                hits = ((template_hits(images, q, task.finds_all), q) for q in task.queries())
                scores = [[task.mask_ap(*pair) for pair in hits]]
            report(task=name, method=args.method, mask_ap=np.mean(scores, axis=1).max())


if __name__ == "__main__":
    main()
