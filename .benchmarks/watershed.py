"""Score Otsu's threshold and a distance watershed, the usual way to count nuclei, on the jobs.

python benchmarks/watershed.py DATA

It takes no example, so it finds every bright blob, of whatever class. Each job gets the best of
three smoothing widths, and of bright or dark objects. F1 and the counts' error are as in jobs.py.
"""

import itertools
import json

import imageio.v3 as iio
import numpy as np
from jobs import Truth
from judged import arguments, report
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

WIDTHS = (1, 2, 4)  # pixels


def otsu_watershed(grey, width=2):
    """Return a label for each bright blob."""
    smooth = ndimage.gaussian_filter(grey.astype(np.float32), width / 2)
    inside = smooth > threshold_otsu(smooth)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), width)
    peaks = peak_local_max(depth, 2 * width, threshold_abs=width / 2, exclude_border=False)
    seeds = np.zeros(grey.shape, np.int32)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-depth, seeds, mask=inside)


def matched(labels, true_labels):
    """Return the true labels that have an IoU of over 0.5 with one of `labels`."""
    width = int(true_labels.max()) + 1
    pairs, shared = np.unique(labels.astype(np.int64) * width + true_labels, return_counts=True)
    found, true = np.divmod(pairs, width)
    unions = np.bincount(labels.ravel())[found] + np.bincount(true_labels.ravel())[true] - shared
    return true[(2 * shared > unions) & (found > 0) & (true > 0)].tolist()


def score(segmented, truth, queries):
    """Return the mean F1 and counts' error over a job's queries."""
    counts = {name: len(np.unique(labels[labels > 0])) for name, labels in segmented.items()}
    right = [
        (name, truth.kind.get((name, label)))
        for name, labels in segmented.items()
        for label in matched(labels, truth.labels[name])
    ]
    scores = []
    for query in queries:
        own, kind = query["image"], truth.kind[query["image"], query["labels"][0]]
        true, others = truth.counts(kind, own), [name for name in counts if name != own]
        n_right = sum(name != own and each == kind for name, each in right)
        f1 = 2 * n_right / (sum(counts[name] for name in others) + true.total())
        scores.append((f1, sum(abs(counts[name] - true[name]) for name in others) / true.total()))
    return tuple(np.mean(scores, axis=0))


def main() -> None:
    with arguments(__doc__) as args:
        for file in sorted((args.data / "jobs").glob("*.json")):
            job = json.loads(file.read_text(encoding="utf-8"))
            folder = args.data / job["set"]
            truth = Truth(folder, job["images"], job["kind_columns"])
            images = {name: iio.imread(folder / "images" / name) for name in job["images"]}
            greys = {name: np.atleast_3d(image).mean(axis=2) for name, image in images.items()}
            f1, count = max(
                score(
                    {name: otsu_watershed(sign * grey, width) for name, grey in greys.items()},
                    truth,
                    job["queries"],
                )
                for sign, width in itertools.product((1, -1), WIDTHS)
            )
            report(job=file.stem, f1=f1, count=count)


if __name__ == "__main__":
    main()
