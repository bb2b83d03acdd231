"""The `margin` setting: masks are widened on their way out, and marks narrowed on their way in."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Labels
from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.mask import Mask


def widen(labels: Labels, width: float, others: Bools) -> Labels:
    """Grow labels by `width`, but only up to halfway to `others`."""
    from skimage.segmentation import expand_labels

    seeds = np.where(others & (labels == 0), -1, labels.astype(np.int64))
    grown = expand_labels(seeds, width)  # type: ignore[no-untyped-call]
    return np.asarray(np.maximum(grown, 0), labels.dtype)


def narrow(labels: Labels, width: float) -> Labels:
    """Undo `widen`. A mask that is too thin for that stays as it is."""
    from scipy import ndimage

    box = slices_of(np.maximum(np.add(Mask.around(labels).box, [-1, -1, 1, 1]), 0).tolist())
    inner = np.zeros_like(labels)
    inner[box] = labels[box] * (ndimage.distance_transform_edt(labels[box]) > width)
    return inner if np.array_equal(np.unique(inner[box]), np.unique(labels[box])) else labels
