"""EXIF orientation. Everything past the reader is upright; these convert at the edges."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.picture import Shape, Window

Value = TypeVar("Value", bound=np.generic)

# From stored to upright: transpose, then reverse the rows, then reverse the columns.
_TRANSPOSED = frozenset({5, 6, 7, 8})
_ROWS_REVERSED = frozenset({3, 4, 7, 8})
_COLUMNS_REVERSED = frozenset({2, 3, 6, 7})


def known_orientation(tag: object) -> int:
    """The value of an orientation tag; cameras also write 0 and other junk for "upright"."""
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def upright(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    """A view of a stored (rows, columns, ...) array, turned as a viewer would show it."""
    return _reversed(_transposed(array, orientation), orientation)


def as_stored(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    """The inverse of `upright`: a view that fits the file's pixels as napari shows them."""
    return _transposed(_reversed(array, orientation), orientation)


def turned_shape(shape: Shape, orientation: int) -> Shape:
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


def _transposed(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    return array.swapaxes(0, 1) if orientation in _TRANSPOSED else array


def _reversed(array: NDArray[Value], orientation: int) -> NDArray[Value]:
    row_step = -1 if orientation in _ROWS_REVERSED else 1
    column_step = -1 if orientation in _COLUMNS_REVERSED else 1
    return array[::row_step, ::column_step]
