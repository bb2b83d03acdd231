"""How an example's parts relate: one inside the other, touching, or apart."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Labels
from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.mask import Mask

_LEAST_CORE = 0.08  # of the whole; a speck says too little of the thing to find it by
_IN_HULL = 0.6  # of a core, which may touch the whole's edge and leave only a crescent around it
_SHARED_RIM = 0.4  # of a core's rim, where the outer part must lie
_SEAM = 2  # pixels that a brush may leave between two parts
# Paint must show a relation clearly, and a hit need only come near it. Parts that are neither
# clearly touching nor clearly apart may do either.
_INSIDE_FROM, _TOUCHING_FROM = 0.75, 0.1  # of the shorter outline, which lies against the other
_CLEAR_GAP = 6, 0.5  # in pixels, and in radii of the smaller part
_SHARED_OUTLINE = {"inside": (0.4, 1.0), "touching": (1e-6, 0.95), "apart": (0.0, 0.05)}

Relations = Mapping[tuple[int, int], str]
"""By the places of two regions, how the first lies to the second."""


def read_relations(masks: Sequence[Bools]) -> Relations:
    """Return the relations that painted regions clearly show."""
    from scipy import ndimage

    box = slices_of(Mask.around(np.logical_or.reduce(masks)).box)
    gaps = [ndimage.distance_transform_edt(~np.pad(mask[box], 1)) for mask in masks]
    relations = {}
    for pair in itertools.combinations(range(len(masks)), 2):
        one, other = sorted(pair, key=lambda place: np.count_nonzero(gaps[place] == 1))
        across = gaps[other][gaps[one] == 1]
        share, radius = np.mean(across <= _SEAM), np.sqrt(min(masks[n].sum() for n in pair) / np.pi)
        if share >= _INSIDE_FROM:
            relations[one, other] = "inside"
        elif share >= _TOUCHING_FROM:
            relations[pair] = "touching"
        elif across.min() >= max(_CLEAR_GAP[0], _CLEAR_GAP[1] * radius):
            relations[pair] = "apart"
    return relations


def outline_ranges(relations: Relations, n_regions: int) -> Doubles:
    """Return relations as `Layout.relations` has them."""
    ranges = np.tile([0.0, 1.0], (n_regions, n_regions, 1))
    for (one, other), name in relations.items():
        ranges[one, other] = ranges[other, one] = _SHARED_OUTLINE[name]
    return ranges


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
