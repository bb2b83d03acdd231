"""Windows, the tiles of a plane, and EXIF orientation. Everything past the reader is upright."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Overlaps

Value = TypeVar("Value", bound=np.generic)
Length = TypeVar("Length", int, float)

Window = tuple[int, int, int, int]
"""Top, left, bottom and right (exclusive), in upright full-size pixels."""

Shape = tuple[int, int]

WORKING_SMALLEST = 10
"""The smallest object is this many pixels across at working resolution."""

TILE_OVERLAP = 160
"""Working pixels that neighbouring tiles share: a target up to this size is whole in one."""

_TILE_SIDE = 1024
_LONGEST_UNCUT_SIDE = 1100
# How much coarser each level is than the last. A ninth more pixels is cheap, and what is just too
# wide for one level is still over 50 px wide in the next.
_LEAST_COARSENING, MOST_COARSENING = 2, 3

# From stored to upright: transpose, then reverse the rows, then reverse the columns.
_TRANSPOSED = frozenset({5, 6, 7, 8})
_ROWS_REVERSED = frozenset({3, 4, 7, 8})
_COLUMNS_REVERSED = frozenset({2, 3, 6, 7})


def size_of(window: Window) -> Shape:
    """Return the rows and columns of a window.

    Parameters
    ----------
    window
        Its top, left, bottom and right.

    Examples
    --------
    >>> size_of((10, 20, 40, 30))
    (30, 10)
    """
    return window[2] - window[0], window[3] - window[1]


def slices_of(window: Window) -> tuple[slice, slice]:
    return slice(window[0], window[2]), slice(window[1], window[3])


def window_of(slices: Sequence[slice]) -> Window:
    return slices[0].start, slices[1].start, slices[0].stop, slices[1].stop


def window_around(box: Window, shape: Shape, side: int) -> Window:
    """Return a square on a box's centre, moved and cut as far as the image's edges require.

    Parameters
    ----------
    box, shape, side
        The box, the image's rows and columns, and the square's side, all in pixels.

    Examples
    --------
    >>> window_around((0, 40, 10, 50), (100, 100), 30)
    (0, 30, 30, 60)
    """
    rows, columns = min(side, shape[0]), min(side, shape[1])
    top = min(max(0, (box[0] + box[2] - rows) // 2), shape[0] - rows)
    left = min(max(0, (box[1] + box[3] - columns) // 2), shape[1] - columns)
    return top, left, top + rows, left + columns


def fitted_shape(shape: Shape, side: int) -> Shape:
    """Return a shape that is reduced, if need be, to fit a square.

    Parameters
    ----------
    shape, side
        The rows and columns, and the square's side, in pixels.

    Examples
    --------
    >>> fitted_shape((400, 200), 100)
    (100, 50)
    """
    scale = min(1.0, side / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def parse_orientation(tag: object) -> int:
    """The value of an orientation tag; cameras also write 0 and other junk for "upright"."""
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def reorient(array: NDArray[Value], orientation: int, *, back: bool = False) -> NDArray[Value]:
    """Return a view of a stored array, turned upright as a viewer of photographs would show it.

    Parameters
    ----------
    array, orientation
        An array of (rows, columns, ...), and its EXIF tag, from 1 to 8.
    back
        Whether to turn an upright array the other way, so that it fits the stored pixels.

    Examples
    --------
    >>> reorient(np.zeros((2, 3)), 6).shape
    (3, 2)
    """
    steps = (-1 if orientation in each else 1 for each in (_ROWS_REVERSED, _COLUMNS_REVERSED))
    flips, axis = tuple(slice(None, None, step) for step in steps), int(orientation in _TRANSPOSED)
    return array[flips].swapaxes(0, axis) if back else array.swapaxes(0, axis)[flips]


def turned_shape(shape: tuple[Length, Length], orientation: int) -> tuple[Length, Length]:
    """Return the upright shape for a stored one, or the other way round."""
    return (shape[1], shape[0]) if orientation in _TRANSPOSED else shape


def stored_window(window: Window, upright_shape: Shape, orientation: int) -> Window:
    """Where an upright window lies among the stored pixels."""
    top, left, bottom, right = window
    if orientation in _ROWS_REVERSED:
        top, bottom = upright_shape[0] - bottom, upright_shape[0] - top
    if orientation in _COLUMNS_REVERSED:
        left, right = upright_shape[1] - right, upright_shape[1] - left
    return (left, top, right, bottom) if orientation in _TRANSPOSED else (top, left, bottom, right)


class Tile(NamedTuple):
    """A part of a plane that gets a tree of its own."""

    window: Window
    working_shape: Shape
    level: int = 0  # above 0, it is there for what the seams of the level below cut


def plan_tiles(shape: Shape, smallest: float) -> list[Tile]:
    """Cut a plane into overlapping tiles, row by row.

    What is wider than their overlap can be cut by a seam. So coarser levels follow, until one tile
    holds the whole plane.
    """
    return [
        Tile((top, left, bottom, right), (rows, columns), level)
        for level, scale in enumerate(_plan_scales(shape, smallest))
        for top, bottom, rows in _plan_spans(shape[0], scale)
        for left, right, columns in _plan_spans(shape[1], scale)
    ]


def overlaps_below(shape: Shape, smallest: float, level: int) -> Overlaps | None:
    """Where the tiles of the next finer level overlap, if there is one."""
    if level == 0:
        return None
    scale = _plan_scales(shape, smallest)[level - 1]
    rows, columns = (
        [(after[0], before[1]) for before, after in itertools.pairwise(_plan_spans(length, scale))]
        for length in shape
    )
    return rows, columns


def _plan_scales(shape: Shape, smallest: float) -> list[float]:
    """Each level's working pixels to a full-size pixel."""
    scales = [min(1.0, WORKING_SMALLEST / smallest)]
    while (side := round(max(shape) * scales[-1])) > _LONGEST_UNCUT_SIDE:
        coarsening = min(max(side / _TILE_SIDE, _LEAST_COARSENING), MOST_COARSENING)
        scales.append(scales[-1] / coarsening)
    return scales


def _plan_spans(length: int, scale: float) -> list[tuple[int, int, int]]:
    """Each tile's start and stop in full-size pixels, and its length in working pixels."""
    working = max(1, round(length * scale))
    if working <= _LONGEST_UNCUT_SIDE:
        return [(0, length, working)]
    count = math.ceil((working - TILE_OVERLAP) / (_TILE_SIDE - TILE_OVERLAP))
    starts = [round(i * (working - TILE_OVERLAP) / count) for i in range(count + 1)]
    step = length / working
    return [
        (round(start * step), round((after + TILE_OVERLAP) * step), after + TILE_OVERLAP - start)
        for start, after in itertools.pairwise(starts)
    ]
