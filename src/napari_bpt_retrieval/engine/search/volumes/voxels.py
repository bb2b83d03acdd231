"""A stack's pixels, read a block at a time, and how one object stands out in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.images import Window
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask, intersection, slices_within
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.volumes.blocks import BLOCK
from napari_bpt_retrieval.engine.search.volumes.stepping import depth_in

# An object is followed in cells of several pixels, so that a large one costs no more than a small.
_LEAST_RADIUS, _LEAST_THICKNESS = 7, 3  # in cells
_RING = 0.5  # the width of an object's surroundings, in units of its thickness


@dataclass(frozen=True, eq=False)
class Voxels:
    """A stack as a search sees it."""

    stack: Stack
    block: Callable[[int, int, int, int], Floats]  # by z, step, row and column
    channel_weights: Floats  # of the file's own channels
    spacing: float  # from one slice to the next, in pixels
    pixel_scale: float = 1.0  # the side of a pixel, in the collection's usual ones


@dataclass(frozen=True, eq=False)
class Lattice:
    """A stack in square cells of `step` pixels. The slices stay as they are."""

    voxels: Voxels
    step: int

    @classmethod
    def suiting(cls, voxels: Voxels, section: Mask) -> Self:
        """Return the coarsest lattice that still shows the shape of a section."""
        inside = np.pad(section.labels > 0, 1)
        edges = np.count_nonzero(np.diff(inside, axis=0)) + np.count_nonzero(np.diff(inside))
        radius, thickness = np.sqrt(section.area / np.pi), 2.5 * section.area / edges
        coarsest = max(1, min(radius / _LEAST_RADIUS, thickness / _LEAST_THICKNESS))
        return cls(voxels, 2 ** int(np.log2(coarsest)))

    @property
    def depth(self) -> int:
        return self.voxels.stack.depth

    @property
    def spacing(self) -> float:
        """From one slice to the next, in cells."""
        return self.voxels.spacing / self.step

    @cached_property
    def bounds(self) -> Window:
        rows, columns = self.voxels.stack.shape
        return 0, 0, -(-rows // self.step), -(-columns // self.step)

    def around(self, box: Window, pad: int) -> Window:
        top, left, bottom, right = box
        return intersection((top - pad, left - pad, bottom + pad, right + pad), self.bounds) or box

    def read(self, z: int, window: Window) -> Floats:
        """Return the raw values of some cells, as (rows, columns, channels)."""
        top, left, bottom, right = window
        values = np.empty((bottom - top, right - left, len(self.voxels.channel_weights)), "f4")
        for row in range(top // BLOCK, (bottom - 1) // BLOCK + 1):
            for column in range(left // BLOCK, (right - 1) // BLOCK + 1):
                own = row * BLOCK, column * BLOCK, (row + 1) * BLOCK, (column + 1) * BLOCK
                shared = intersection(own, window) or window
                block = self.voxels.block(z, self.step, row, column)
                values[slices_within(shared, window)] = block[slices_within(shared, own)]
        return values

    def reduce(self, mask: Mask) -> Mask:
        """Return the cells that a section or a volume fills by half, or else the fullest."""
        if self.step == 1:
            return Mask(mask.box, (mask.labels > 0).view(np.uint8))
        steps = np.array([1] * (mask.labels.ndim - 2) + [self.step] * 2)
        start, stop = mask.corner // steps, -(-np.array(mask.box[len(steps) :]) // steps)
        inside = mask.within((*(start * steps), *(stop * steps))) > 0
        rows, columns = (stop - start)[-2:]
        filled = inside.reshape(*inside.shape[:-2], rows, self.step, columns, -1).sum(axis=(-1, -3))
        return Mask.around((filled >= min(self.step**2 / 2, filled.max())).view(np.uint8), start)

    def enlarge(self, section: Mask) -> Mask:
        """Return a section of cells in pixels, with smooth edges."""
        if self.step == 1:
            return section
        rows, columns = self.bounds[2:]
        grid = Grid((0, 0, rows * self.step, columns * self.step), (rows, columns))
        drawn = grid.enlarge(section.labels, *section.corner)
        box = intersection(drawn.box, (0, 0, *self.voxels.stack.shape)) or drawn.box
        return Mask.around(drawn.within(box), box[:2])


class Contrast(NamedTuple):
    """The mix of channels that is 1 on average in a section, and 0 in the ring around it."""

    direction: Floats
    zero: float
    thickness: float  # of the section, from its middle to its edge, in cells
    clarity: float  # the step from the ring to the section, over the spread within each

    @classmethod
    def of(cls, lattice: Lattice, z: int, section: Mask) -> Self:
        window = lattice.around(section.box, 2 + min(section.labels.shape) // 3)
        depth = depth_in(section.within(window) > 0)
        thickness = float(min(depth.max(), max(section.labels.shape)))
        values = lattice.read(z, window)
        inside = values[depth > 0]
        ring = values[(depth < 0) & (depth >= -max(2, _RING * thickness))]
        if not len(ring):  # the section is the whole slice
            ring = np.zeros_like(inside[:1])
        step = inside.mean(axis=0) - ring.mean(axis=0)
        # Fisher's discriminant, channel by channel. The step's share keeps flat colours finite.
        spread = (inside.var(axis=0) + ring.var(axis=0)) / 2 + (0.05 * step) ** 2 + 1e-20
        direction = lattice.voxels.channel_weights * step / spread
        squared = float(direction @ step)
        direction = (direction / max(squared, 1e-12)).astype(np.float32)
        return cls(direction, float(ring.mean(axis=0) @ direction), thickness, squared**0.5)

    def in_values(self, values: Floats) -> Floats:
        return values @ self.direction - np.float32(self.zero)
