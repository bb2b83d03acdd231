"""Windows, shapes and EXIF orientation. Everything past the reader is upright."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value", bound=np.generic)
Length = TypeVar("Length", int, float)

Window = tuple[int, int, int, int]
"""Top, left, bottom and right (exclusive), in upright full-size pixels."""

Shape = tuple[int, int]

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


def bounding_box(labels: NDArray[Any]) -> Window:
    """Return the window around the pixels that are not 0.

    Parameters
    ----------
    labels
        A flat array with at least one such pixel.

    Examples
    --------
    >>> bounding_box(np.pad(np.ones((2, 3)), 4))
    (4, 4, 6, 7)
    """
    rows, columns = (np.flatnonzero(labels.any(axis=axis)) for axis in (1, 0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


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


def upright(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    """Return a view of a stored array, turned as a viewer of photographs would show it.

    Parameters
    ----------
    array, orientation
        An array of (rows, columns, ...), and its EXIF tag, from 1 to 8.

    Examples
    --------
    >>> upright(np.zeros((2, 3)), 6).shape
    (3, 2)
    """
    return _reverse_axes(array.swapaxes(0, int(orientation in _TRANSPOSED)), orientation)


def as_stored(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    """Undo `upright`, for a view that fits the file's pixels as napari shows them.

    Parameters
    ----------
    array, orientation
        As for `upright`.

    Examples
    --------
    >>> as_stored(upright(np.zeros((2, 3)), 6), 6).shape
    (2, 3)
    """
    return _reverse_axes(array, orientation).swapaxes(0, int(orientation in _TRANSPOSED))


def turned_shape(shape: tuple[Length, Length], orientation: int) -> tuple[Length, Length]:
    """Return the upright shape for a stored one, or the other way round.

    Parameters
    ----------
    shape, orientation
        The rows and columns, and the EXIF tag.

    Examples
    --------
    >>> turned_shape((2, 3), 6)
    (3, 2)
    """
    return (shape[1], shape[0]) if orientation in _TRANSPOSED else shape


def stored_window(window: Window, upright_shape: Shape, orientation: int) -> Window:
    """Where an upright window lies among the stored pixels."""
    top, left, bottom, right = window
    if orientation in _ROWS_REVERSED:
        top, bottom = upright_shape[0] - bottom, upright_shape[0] - top
    if orientation in _COLUMNS_REVERSED:
        left, right = upright_shape[1] - right, upright_shape[1] - left
    return (left, top, right, bottom) if orientation in _TRANSPOSED else (top, left, bottom, right)


def _reverse_axes(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    row_step = -1 if orientation in _ROWS_REVERSED else 1
    column_step = -1 if orientation in _COLUMNS_REVERSED else 1
    return array[::row_step, ::column_step]
