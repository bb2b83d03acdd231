"""A peer of `results.train()`: scikit-image's trainable segmentation, with a watershed.

    python benchmarks/trainable.py benchmarks/lists/jobs*/*.json --data DATA [--queries N]
        [--cache DIR]

It learns from the frames that finish.py checks, and is scored by the same rules. As in ilastik, a
random forest on a filter bank tells background, the middle of an object and its rim apart. Each
middle then floods its object. One that is far smaller than any checked object is dropped.
"""

from pathlib import Path
from types import SimpleNamespace

import imageio.v3 as iio
import numpy as np
from common.console import job_parser, report
from common.users import checked_searches, outside_of
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from skimage.future import fit_segmenter, predict_segmenter
from skimage.measure import regionprops
from skimage.segmentation import watershed
from sklearn.ensemble import RandomForestClassifier

BACKGROUND, MIDDLE, RIM = 1, 2, 3
MOST_PIXELS = 40_000


def features_of(file):
    image = np.atleast_3d(iio.imread(file))[..., :3]
    is_grey = (image == image[..., :1]).all()
    return multiscale_basic_features(image[..., : 1 if is_grey else 3], sigma_max=8, channel_axis=2)


def fit(user, checks):
    features, classes = [], []
    for check in checks:
        labels, (top, left, bottom, right) = user.labels_in(check.frame), check.box
        known = np.zeros(labels.shape, np.uint8)
        known[top:bottom, left:right] = BACKGROUND
        for region in regionprops(labels):
            depth = ndimage.distance_transform_edt(np.pad(region.image, 1))[1:-1, 1:-1]
            known[region.slice][region.image] = np.where(depth > 0.3 * depth.max(), MIDDLE, RIM)[
                region.image
            ]
        features.append(features_of(user.folder / "images" / check.path)[known > 0])
        classes.append(known[known > 0])
    features, classes = np.vstack(features), np.hstack(classes)
    kept = np.random.default_rng(0).permutation(len(classes))[:MOST_PIXELS]
    forest = RandomForestClassifier(30, max_depth=12, random_state=0)
    return fit_segmenter(classes[kept], features[kept], forest)


def hits_in(file, forest, least_area):
    classes = predict_segmenter(features_of(file), forest)
    seeds = ndimage.label(ndimage.binary_opening(classes == MIDDLE))[0]
    inside = ndimage.binary_fill_holes(classes != BACKGROUND)
    for region in regionprops(
        watershed(ndimage.distance_transform_edt(seeds == 0), seeds, mask=inside)
    ):
        if region.num_pixels >= least_area:
            yield SimpleNamespace(path=Path(file.name), box=region.bbox, crop=region.image.copy)


def score(user, checks, frames):
    forest = fit(user, checks)
    least = 0.6 * np.quantile([mark.mask.area for check in checks for mark in check.marks], 0.05)
    files = (user.folder / "images" / name for name in user.truth.labels)
    return user.score(
        *outside_of(frames, user, [h for f in files for h in hits_in(f, forest, least)])
    )


def main():
    for job, _, user, results, frames in checked_searches(job_parser(__doc__).parse_args()):
        report(job=job.name, **score(user, results.checks, frames))


if __name__ == "__main__":
    main()
