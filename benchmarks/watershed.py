"""The usual way to count nuclei with no example: Otsu's threshold and a distance watershed.

python benchmarks/watershed.py DATA

It is scored on the fluorescent nuclei, by the rules of jobs.py.
"""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import imageio.v3 as iio
import numpy as np
from common.console import data_parser, report
from common.scores import right_hits
from common.sets import read_jobs
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import gaussian, threshold_otsu
from skimage.measure import regionprops
from skimage.segmentation import watershed

LEAST_DISTANCE, LEAST_AREA = 7, 30  # pixels between two middles, and in one object


def otsu_watershed(image):
    """Return a label image of the bright objects."""
    smooth = gaussian(image, 1)
    bright = ndimage.binary_fill_holes(smooth > threshold_otsu(smooth))
    depth = ndimage.distance_transform_edt(bright)
    peaks = peak_local_max(gaussian(depth, 1), LEAST_DISTANCE, 0, exclude_border=False)
    seeds = np.zeros(image.shape, np.int32)
    seeds[tuple(peaks.T)] = 1 + np.arange(len(peaks))
    return watershed(-depth, seeds, mask=bright)


def hits_in(file):
    for region in regionprops(otsu_watershed(np.atleast_3d(iio.imread(file))[..., 0])):
        if region.num_pixels >= LEAST_AREA:
            yield SimpleNamespace(path=Path(file.name), box=region.bbox, crop=region.image.copy)


def main() -> None:
    args = data_parser(__doc__).parse_args()
    (job,) = read_jobs(args.data, "jobs", ["dsb2018"])
    truth = job.truth
    (kind,) = set(truth.kind.values())
    hits = [hit for name in job.names for hit in hits_in(job.images / name)]
    right = right_hits([truth.match(hit, kind) for hit in hits], 0.5).sum()
    counts, true = Counter(hit.path.as_posix() for hit in hits), truth.counts(kind, None)
    wrong = (counts - true) + (true - counts)
    report(f1=2 * right / (len(hits) + true.total()), count_error=wrong.total() / true.total())


if __name__ == "__main__":
    main()
