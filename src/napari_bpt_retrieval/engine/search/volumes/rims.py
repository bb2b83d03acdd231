"""From an object's core to its mask. People differ in how much of a blurred edge they paint."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.volumes.growing import Core
from napari_bpt_retrieval.engine.search.volumes.stepping import EDGE, distance_to
from napari_bpt_retrieval.engine.search.volumes.voxels import Voxels

_NOISE_SMOOTHING = 2.0  # cells, over the object's clarity: a clean edge stays sharp
_ROUNDING = 1.0  # cells by which a rim's outside is smoothed
_OTHER_OBJECT = 1.5  # cells from the core, beyond which what stands out belongs to another
_REACHES, _LEVELS = (0.0, 1.6, 2.3), (0.3, 0.02, -np.inf)
_CLEAR_GAIN = 0.12  # the IoU by which another rim must beat the usual one on a lone example


class Rim(NamedTuple):
    """What is added around a core: voxels that are near enough, and still stand out enough."""

    reach: float = 1.6  # in cells
    level: float = 0.02  # the least contrast
    margin: float = 0.0  # the `margin` setting: pixels that are added beyond, whatever they show


_RIMS = Rim(), *itertools.starmap(Rim, itertools.product(_REACHES, _LEVELS))


class _CoreSurroundings:
    """The voxels around a core: how far out each is, and how it stands out."""

    def __init__(self, core: Core, farthest: float) -> None:
        farthest = max(farthest, core.wall)
        lattice, (front, top, left, back, bottom, right) = core.lattice, core.mask.box
        # Blur spreads farther along z, so there a rim reaches up to twice as far.
        spacing = max(lattice.spacing / 2, min(lattice.spacing, 1.0))
        window = lattice.around((top, left, bottom, right), int(2 * farthest) + 1)
        slices = int(2 * farthest / spacing)
        front, back = max(front - slices, 0), min(back + slices, lattice.depth)
        self._wall = core.wall
        self._lattice, self._corner = lattice, (front, *window[:2])
        self._inside = core.mask.within((*self._corner, back, *window[2:])) > 0

        values = np.stack([lattice.read(z, window) for z in range(front, back)])
        smoothing = _NOISE_SMOOTHING / max(core.contrast.clarity, _NOISE_SMOOTHING)
        self._contrast = ndimage.gaussian_filter(
            core.contrast.in_values(values), (0, smoothing, smoothing)
        )
        self._away = distance_to(self._inside, spacing, farthest)
        others = (self._contrast > EDGE) & (self._away > max(_OTHER_OBJECT, spacing))
        self._is_free = ~others
        if others.any():
            to_others = distance_to(others, spacing, farthest)
            self._is_free = self._away <= to_others

    def within(self, rim: Rim) -> Mask:
        spacing = self._lattice.spacing
        is_rim = (self._away <= rim.reach) & (self._contrast > rim.level)
        near = self._inside | ((is_rim | (self._away <= self._wall)) & self._is_free)
        rounding = _ROUNDING / spacing, _ROUNDING, _ROUNDING
        inside = self._inside | (ndimage.gaussian_filter(np.float32(near), rounding) > 0.5)
        if rim.margin:
            margin = rim.margin / self._lattice.step
            inside |= (distance_to(inside, spacing, margin) <= margin) & self._is_free
        return Mask.around(inside.view(np.uint8), self._corner)


def with_rim(core: Core, rim: Rim) -> Mask:
    """Return a core and its rim, in cells. A rim goes no more than halfway to another object."""
    farthest = rim.reach + rim.margin / core.lattice.step
    return _CoreSurroundings(core, farthest).within(rim) if farthest or core.wall else core.mask


def score_rims(core: Core, paint: Mask, z: int | None = None) -> Doubles:
    """Return each rim's IoU with an object's paint: a volume, or its section in the slice `z`."""
    surroundings, cells = _CoreSurroundings(core, max(_REACHES)), core.lattice.reduce(paint)
    grown = map(surroundings.within, _RIMS)
    return np.array([(each if z is None else each.section(z)).iou(cells) for each in grown])


def choose_rim(scores: Sequence[Doubles]) -> Rim:
    """Return the rim that best turns cores into what the user has outlined."""
    totals = np.sum([np.zeros(len(_RIMS)), *scores], axis=0)
    totals[0] += _CLEAR_GAIN * np.sqrt(len(scores))
    return _RIMS[int(totals.argmax())]


def with_margin(volume: Mask, margin: float, voxels: Voxels) -> Mask:
    """Widen a painted volume by `margin` pixels."""
    if not margin:
        return volume
    from skimage.segmentation import expand_labels

    stack, spacing = voxels.stack, voxels.spacing
    pad = np.array([int(margin / spacing), int(margin), int(margin)])
    stop = np.minimum(volume.box[3:] + pad, (stack.depth, *stack.shape))
    box = (*np.maximum(volume.corner - pad, 0), *stop)
    grown = expand_labels(volume.within(box), margin, (spacing, 1, 1))  # type: ignore[no-untyped-call]
    return Mask.around(grown, box[:3])
