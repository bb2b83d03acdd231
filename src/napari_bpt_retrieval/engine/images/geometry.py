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
    return window[2] - window[0], window[3] - window[1]


def slices_of(window: Window) -> tuple[slice, slice]:
    return slice(window[0], window[2]), slice(window[1], window[3])


def bounding_box(labels: NDArray[Any]) -> Window:
    """The box around the non-zero pixels, of which there must be one."""
    rows, columns = (np.flatnonzero(labels.any(axis=axis)) for axis in (1, 0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def window_around(box: Window, shape: Shape, side: int) -> Window:
    """A square of `side` on the box's centre, moved and cut as far as the image's edges require."""
    rows, columns = min(side, shape[0]), min(side, shape[1])
    top = min(max(0, (box[0] + box[2] - rows) // 2), shape[0] - rows)
    left = min(max(0, (box[1] + box[3] - columns) // 2), shape[1] - columns)
    return top, left, top + rows, left + columns


def fitted_shape(shape: Shape, side: int) -> Shape:
    """`shape`, reduced if need be until its longer side is `side`."""
    scale = min(1.0, side / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def parse_orientation(tag: object) -> int:
    """The value of an orientation tag; cameras also write 0 and other junk for "upright"."""
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def upright(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    """A view of a stored (rows, columns, ...) array, turned as a viewer would show it."""
    return _reverse_axes(array.swapaxes(0, int(orientation in _TRANSPOSED)), orientation)


def as_stored(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    """The inverse of `upright`: a view that fits the file's pixels as napari shows them."""
    return _reverse_axes(array, orientation).swapaxes(0, int(orientation in _TRANSPOSED))


def turned_shape(shape: tuple[Length, Length], orientation: int) -> tuple[Length, Length]:
    """The upright shape for a stored one, and the other way round."""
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
