"""Whether an example is a core inside an outer part, as a nucleus is in its cytoplasm."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Labels

_LEAST_CORE = 0.08  # of the whole; a speck says too little of the thing to find it by
_IN_HULL = 0.6  # of a core, which may touch the whole's edge and leave only a crescent around it
_SHARED_RIM = 0.4  # of a core's rim, where the outer part must lie
_SEAM = 2  # pixels that a brush may leave between two parts


def core_and_outer(labels: Labels) -> tuple[int, int] | None:
    """Return the two labels of paint in which one part lies inside the other, the inner first."""
    from scipy import ndimage
    from skimage.morphology import convex_hull_image

    labels = np.pad(labels, _SEAM + 1)
    values = np.unique(labels[labels > 0]).tolist()
    if len(values) != 2:
        return None
    shares = {}
    for inner, outer in (values, values[::-1]):
        core, around = labels == inner, labels == outer
        rim = ndimage.binary_dilation(core) & ~core
        is_held = ndimage.binary_dilation(around, iterations=_SEAM)[rim].mean() >= _SHARED_RIM
        if is_held and core.sum() >= _LEAST_CORE * np.count_nonzero(labels):
            shares[inner, outer] = convex_hull_image(around)[core].mean()  # type: ignore[no-untyped-call]
    best = max(shares, key=shares.__getitem__, default=None)
    return best if best and shares[best] >= _IN_HULL else None
