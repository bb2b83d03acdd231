"""Growing a section into the core of its object, slice by slice.

Each next section is where the object's contrast, the last section's outline and the slope of the
contrast agree. The object ends where it fades, or where `runs` parts it from the next one.
"""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.volumes.runs import SectionRun, cut_run
from napari_bpt_retrieval.engine.search.volumes.stepping import (
    EDGE,
    blur,
    depth_in,
    fill_holes,
    next_section,
    summarize_section,
)
from napari_bpt_retrieval.engine.search.volumes.voxels import Contrast, Lattice, Voxels

# Contrast is 1 in the seed and 0 around it. These were chosen together on nuclei, mitochondria,
# synapses and two kinds of drawn cell, by the mean IoU of what they grow.
_SMOOTHING, _LEAST_SMOOTHING = 0.2, 0.7  # of the seed's thickness; in cells
_FADED = 0.3  # the mean contrast at which an object has ended
_TIP = 0.15  # of the seed's area: a smaller section ends the object
_WAIST, _SWELLING = 0.6, 1.12  # strength that falls to this share and rises again is another's
_OFF_CENTRE = 1.2  # a section this much stronger than the seed is the better seed
_SOLID = 0.8  # of its area with the holes filled: a seed with less is a ring, and stays one
# Beyond these multiples of the seed's area and contrast, it has leaked or met something else. Paint
# may be on an object's very tip, but of a search's many seeds there is always one further in.
_WIDEST, _WIDEST_FROM_PAINT, _BRIGHTEST = 5, 15, 2.5
# A cell that is outlined with some of its stained wall hardly differs from its surroundings. So its
# inside is followed, if that is so many times as clear without this share of the thickness.
_CLEARER, _WALL = 1.5, 0.35
_CLEAR = 1.0  # a seed whose step exceeds its spread, as a cyst's does, is followed as it is
_CERTAIN = 1e3  # the gain of a section that has been followed, so that none is left out


class Core(NamedTuple):
    """An object as far as its edge at half height, in the cells of a lattice."""

    lattice: Lattice
    contrast: Contrast
    mask: Mask
    wall: float  # what the seed had beyond it, if only its inside was followed


class _FollowedSection(NamedTuple):
    mask: Mask
    strength: float  # its radius times its mean contrast


def grow(
    voxels: Voxels, z: int, seed: Mask, depth: float | None = None, *, holding_seed: bool = False
) -> Core:
    """Return the object that has `seed` as its section in the slice `z`.

    `depth` is the usual one in slices, if that is known. With `holding_seed`, the seed is never
    given up for a stronger neighbour.
    """
    lattice = Lattice.suiting(voxels, seed)
    cells = lattice.reduce(seed)
    widest = cells.area * (_WIDEST_FROM_PAINT if holding_seed else _WIDEST)
    inner = _strip_wall(lattice, z, cells)
    follower = _Follower(lattice, z, inner, widest)
    sections = follower.sections(depth)
    wall = 0.0 if inner is cells else _radius(cells) - _radius(sections[z].mask)
    peak = max(sections, key=lambda at: sections[at].strength)
    if peak != z and sections[peak].strength > _OFF_CENTRE * sections[z].strength:
        central = _Follower(lattice, peak, sections[peak].mask, widest)
        if z in (again := central.sections(depth)) or not holding_seed:
            follower, sections = central, again
    mask = Mask.stacked({at: section.mask for at, section in sections.items()})
    return Core(lattice, follower.contrast, mask, max(wall, 0))


def _strip_wall(lattice: Lattice, z: int, seed: Mask) -> Mask:
    depth = depth_in(np.pad(seed.labels > 0, 1))[1:-1, 1:-1]
    inner = Mask.around((depth > _WALL * depth.max()).view(np.uint8), seed.corner)
    with_wall, without = (Contrast.of(lattice, z, each).clarity for each in (seed, inner))
    return inner if with_wall < _CLEAR and without > _CLEARER * with_wall else seed


def _radius(section: Mask) -> float:
    return float(np.sqrt(section.area / np.pi))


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
        self._is_hollow = bool(seed.area < _SOLID * np.count_nonzero(fill_holes(seed.labels > 0)))
        # Where only a membrane is stained, the brightness peaks at both ends of one object.
        middle = depth_in(np.pad(seed.labels > 0, 1))[1:-1, 1:-1] >= thickness / 2
        values = self.contrast.in_values(lattice.read(z, seed.box))[middle]
        self._is_membrane = bool(len(values) and values.mean() < EDGE)

    def sections(self, depth: float | None) -> dict[int, _FollowedSection]:
        """Return the object's sections by slice."""
        first = self._next(self._seed, self._z) or _FollowedSection(self._seed, 1e-6)
        before, after = (self._follow(first, direction) for direction in (-1, 1))
        found, front = [*before[::-1], first, *after], self._z - len(before)
        areas, heights = np.array([(each.mask.area, each.strength) for each in found]).T.copy()
        objects = cut_run(SectionRun(areas, heights, np.full(len(found), _CERTAIN)), depth)
        return {front + n: found[n] for own in objects if len(before) in own for n in own}

    def _follow(self, first: _FollowedSection, direction: int) -> list[_FollowedSection]:
        sections, last, peak, waist = [], first, first.strength, first.strength
        end = self._lattice.depth if direction > 0 else -1
        for z in range(self._z + direction, end, direction):
            section = self._next(last.mask, z)
            if not (section and _TIP * first.mask.area <= section.mask.area <= self._widest):
                break
            if waist < _WAIST * peak and section.strength > _SWELLING * waist:
                break
            sections.append(last := section)
            waist = section.strength if section.strength > peak else min(waist, section.strength)
            peak = max(peak, section.strength)
        return sections

    def _next(self, last: Mask, z: int) -> _FollowedSection | None:
        """Return the section in the slice `z` that continues `last`."""
        window = self._lattice.around(last.box, self._pad)
        contrast = blur(self.contrast.in_values(self._lattice.read(z, window)), self._smoothing)
        depth = depth_in(last.within(window) > 0)
        inside = next_section(
            contrast, depth, self._shift, self.contrast.thickness, self._is_hollow
        )
        (top, left, bottom, right), level = summarize_section(inside, contrast)
        if not _FADED <= level <= _BRIGHTEST:
            return None
        box = window[0] + top, window[1] + left, window[0] + bottom, window[1] + right
        mask = Mask(box, inside[top:bottom, left:right].view(np.uint8))
        return _FollowedSection(mask, mask.area**0.5 * (1 if self._is_membrane else level))
