"""Reading a stack a block at a time. A slice that is missing or darkened is filled in."""

from functools import cache
from itertools import filterfalse, islice

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats
from napari_bpt_retrieval.engine.images import Source, fitted_shape
from napari_bpt_retrieval.engine.index.stacks import Stack

BLOCK = 128  # cells along a side of what is read at once

_OVERVIEW = 64  # the side to which slices are reduced, to be compared
_ALIKE = 0.7  # the correlation from which a slice's two neighbours say what it should show
_DIM = 0.6  # with less than this share of their contrast, it is faulty
_SWELLING = 1.25  # contrast that grows so much on both sides is that of objects beside a gap


class Blocks:
    """Gives a stack's cells, as (rows, columns, channels), by z, step, row and column."""

    def __init__(self, source: Source, stack: Stack) -> None:
        self._source, self._stack = source, stack
        self._overview, self._is_faulty = cache(self._read_overview), cache(self._judge)

    def __call__(self, z: int, step: int, row: int, column: int) -> Floats:
        (rows, columns), side = self._stack.shape, BLOCK * step
        top, left = row * side, column * side
        window = top, left, min(top + side, rows), min(left + side, columns)
        shape = -((top - window[2]) // step), -((left - window[3]) // step)
        planes = map(self._stack.plane_at, self._choose_slices(z))
        values = [self._source.read(plane, window, shape).values for plane in planes]
        return np.asarray(np.mean(values, axis=0, dtype=np.float32))

    def _choose_slices(self, z: int) -> list[int]:
        """The slice itself, or the nearest on either side if it is missing or faulty."""
        if not (self._is_gap(z) or self._is_faulty(z)):
            return [z]
        sides = range(z - 1, -1, -1), range(z + 1, self._stack.depth)
        return [at for side in sides for at in islice(filterfalse(self._is_gap, side), 1)]

    def _is_gap(self, z: int) -> bool:
        return self._source.info(self._stack.plane_at(z)).is_gap

    def _read_overview(self, z: int) -> Doubles:
        plane = self._stack.plane_at(min(max(z, 0), self._stack.depth - 1))
        values = self._source.read(plane, None, fitted_shape(self._stack.shape, _OVERVIEW)).values
        return np.asarray(values, np.float64)

    def _pattern(self, z: int) -> Doubles:
        return np.asarray(self._overview(z) - self._overview(z).mean(axis=(0, 1))).ravel()

    def _judge(self, z: int) -> bool:
        """Whether a slice shows far less than its neighbours agree on, as with a closed shutter."""
        if self._overview(z).sum() >= min(self._overview(at).sum() for at in (z - 1, z + 1)):
            return False
        before, here, after = map(self._pattern, (z - 1, z, z + 1))
        shared, lengths = before @ after, np.linalg.norm([before, after], axis=1)
        if shared <= _ALIKE * lengths.prod() or here @ (before + after) / 2 >= _DIM * shared:
            return False
        further = np.linalg.norm([self._pattern(z - 2), self._pattern(z + 2)], axis=1)
        return bool((further < _SWELLING * lengths).any())
