"""Growing a section into the core of its object, slice by slice.

Each next section is where the object's contrast, the last section's outline and the slope of the
contrast agree. The object ends where it fades, or at a waist before the next one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Floats
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.volumes.stepping import (
    depth_in,
    filled,
    next_section,
    smoothed,
)
from napari_bpt_retrieval.engine.search.volumes.voxels import Contrast, Lattice, Voxels

# Contrast is 1 in the seed and 0 around it. These were chosen together on nuclei, mitochondria,
# synapses and two kinds of drawn cell, by the mean IoU of what they grow.
_SMOOTHING, _LEAST_SMOOTHING = 0.2, 0.7  # of the seed's thickness; in cells
_FADED = 0.3  # the mean contrast at which an object has ended
_TRACE = 0.1  # the least that the last section must still stand out, or noise would be followed
_TIP = 0.15  # of the seed's area: a smaller section ends the object
_WAIST, _SWELLING = 0.75, 1.12  # strength falls to this share of its peak, and then rises again
_DIM = 0.7  # a slice with less than this share of its neighbours' contrast may be a faulty one
_OFF_CENTRE = 1.2  # a section this much stronger than the seed is the better seed
_SOLID = 0.8  # of its area with the holes filled: a seed with less is a ring, and stays one
# Beyond these multiples of the seed's area and contrast, it has leaked or met something else. Paint
# may be on an object's very tip, but of a search's many seeds there is always one further in.
_WIDEST, _WIDEST_FROM_PAINT, _BRIGHTEST = 5, 15, 2.5


class Core(NamedTuple):
    """An object as far as its edge at half height, in the cells of a lattice."""

    lattice: Lattice
    contrast: Contrast
    mask: Mask


class _Section(NamedTuple):
    mask: Mask
    strength: float  # its radius times its mean contrast


def grow(voxels: Voxels, z: int, seed: Mask, *, holding_seed: bool = False) -> Core:
    """Return the object that has `seed` as its section in the slice `z`.

    With `holding_seed`, it is never given up for a stronger neighbour.
    """
    lattice = Lattice.suiting(voxels, seed)
    cells = lattice.reduced(seed)
    widest = cells.area * (_WIDEST_FROM_PAINT if holding_seed else _WIDEST)
    follower = _Follower(lattice, z, cells, widest)
    sections = follower.sections()
    peak = max(sections, key=lambda at: sections[at].strength)
    if peak != z and sections[peak].strength > _OFF_CENTRE * sections[z].strength:
        central = _Follower(lattice, peak, sections[peak].mask, widest)
        if z in (again := central.sections()) or not holding_seed:
            follower, sections = central, again
    mask = Mask.stacked({at: section.mask for at, section in sections.items()})
    return Core(lattice, follower.contrast, mask)


@dataclass(frozen=True, eq=False)
class _Slice:
    """The part of a slice that a follower looks at."""

    contrast: Floats
    brightness: Floats  # the raw values of the channels that count, added up
    total: float  # of the brightness


class _Follower:
    """Follows one seed through the slices, in a window that moves along with it."""

    def __init__(self, lattice: Lattice, z: int, seed: Mask, widest: int) -> None:
        self._lattice, self._z, self._seed, self._widest = lattice, z, seed, widest
        self.contrast = Contrast.of(lattice, z, seed)
        thickness = self.contrast.thickness
        self._smoothing = max(_SMOOTHING * thickness, _LEAST_SMOOTHING)
        # Between slices, an outline shifts by about this many cells.
        self._shift = float(np.sqrt(thickness * lattice.spacing))
        self._pad = int(self._shift + 2 * self._smoothing) + 2
        self._is_hollow = bool(seed.area < _SOLID * np.count_nonzero(filled(seed.labels > 0)))
        self._window = lattice.around(seed.box, self._pad + 3)
        self._slices: dict[int, _Slice] = {}

    def sections(self) -> dict[int, _Section]:
        """Return the object's sections by slice."""
        first = self._next(self._seed, self._z) or _Section(self._seed, 0.0)
        return {self._z: first} | self._onwards(first, -1) | self._onwards(first, 1)

    def _onwards(self, first: _Section, direction: int) -> dict[int, _Section]:
        sections: list[tuple[int, _Section]] = []
        last, peak, waist, up_to_waist = first, first.strength, first.strength, 0
        for z in range(
            self._z + direction, self._lattice.depth if direction > 0 else -1, direction
        ):
            section = self._next(last.mask, z)
            if not (section and _TIP * first.mask.area <= section.mask.area <= self._widest):
                break
            if waist < _WAIST * peak and section.strength > _SWELLING * waist:
                return dict(sections[:up_to_waist])
            sections.append((z, section))
            last = section
            if section.strength > peak:
                peak = waist = section.strength
            if section.strength <= waist:
                waist, up_to_waist = section.strength, len(sections)
        return dict(sections)

    def _next(self, last: Mask, z: int) -> _Section | None:
        """Return the section in the slice `z` that continues `last`."""
        needed = self._lattice.around(last.box, self._pad)
        if intersection(needed, self._window) != needed:
            self._window, self._slices = self._lattice.around(last.box, self._pad + 3), {}
        before = last.within(self._window) > 0
        depth = depth_in(before)
        contrast = self._slice(z).contrast
        ring = (depth < 0) & (depth > -self._pad)
        if self._is_dim(z, before, ring):
            contrast = (self._slice(z - 1).contrast + self._slice(z + 1).contrast) / 2
        if ring.any() and contrast[before].mean() - contrast[ring].mean() < _TRACE:
            return None
        inside = next_section(
            contrast, depth, self._shift, self.contrast.thickness, self._is_hollow
        )
        if (
            not inside.any()
            or not _FADED <= (level := float(contrast[inside].mean())) <= _BRIGHTEST
        ):
            return None
        mask = Mask.around(inside.view(np.uint8), self._window[:2])
        return _Section(mask, level * mask.area**0.5)

    def _is_dim(self, z: int, inside: Bools, ring: Bools) -> bool:
        """Whether a slice is darker than both neighbours by a fault, and not as a gap."""
        before, here, after = (self._slice(at) for at in (z - 1, z, z + 1))
        if here.total >= min(before.total, after.total) or not ring.any():
            return False

        def height(at: int) -> float:
            contrast = self._slice(at).contrast
            return float(contrast[inside].mean() - contrast[ring].mean())

        own, near = height(z), (height(z - 1), height(z + 1))
        if min(near) < _FADED or own > _DIM * min(near):
            return False
        # Two objects taper towards a gap, and leave the background in it as it is.
        tapers = height(z - 2) > _SWELLING * near[0] and height(z + 2) > _SWELLING * near[1]
        is_blank = np.median(here.brightness[ring]) < _DIM * np.median(before.brightness[ring])
        return not tapers and (own > 0.1 * min(near) or bool(is_blank))

    def _slice(self, z: int) -> _Slice:
        z = min(max(z, 0), self._lattice.depth - 1)
        if z not in self._slices:
            values = self._lattice.read(z, self._window)
            contrast = smoothed(self.contrast.in_values(values), self._smoothing)
            brightness = values @ self._lattice.voxels.channel_weights
            self._slices[z] = _Slice(contrast, brightness, float(brightness.sum()))
        return self._slices[z]
