"""Resizing by exact area averages, a band of rows at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.geometry import Shape
from napari_bpt_retrieval.engine.kernels import kernel


class AreaAverage:
    """Averages the valid pixels of an image of `source_shape` onto a grid of `shape`.

    The weights are whole numbers, so for integer pixels the result is the same to the last bit
    however the image is banded, flipped or transposed.
    """

    def __init__(self, source_shape: Shape, shape: Shape, channels: int) -> None:
        self._source_rows = source_shape[0]
        self._whole_weight = float(source_shape[0] * source_shape[1])
        self._sums = np.zeros((*shape, channels))
        self._lost_weight: NDArray[np.float64] | None = None

    def add(self, first_row: int, values: NDArray[Any], valid: NDArray[np.bool_] | None) -> None:
        """Take in a full-width band whose values are 0 where they are not valid."""
        _add_band(values.astype(np.float32, order="C"), first_row, self._source_rows, self._sums)
        if valid is not None:
            if self._lost_weight is None:
                self._lost_weight = np.zeros((*self._sums.shape[:2], 1))
            lost = (~valid[..., None]).astype(np.float32, order="C")
            _add_band(lost, first_row, self._source_rows, self._lost_weight)

    def result(self) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
        """The averages, and which of them are at least half made of valid pixels."""
        if self._lost_weight is None:
            return (self._sums / self._whole_weight).astype(np.float32), None
        weight = self._whole_weight - self._lost_weight
        valid = 2 * weight >= self._whole_weight
        values = np.divide(self._sums, weight, out=np.zeros_like(self._sums), where=valid)
        return values.astype(np.float32), valid[..., 0]


def nearest_indices(length: int, count: int) -> NDArray[np.intp]:
    """The pixels, of `length`, that lie under the centres of `count` equal cells."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


@kernel
def _add_band(
    band: NDArray[np.float32], first_row: int, source_rows: int, sums: NDArray[np.float64]
) -> None:
    # On a common axis, source row r spans [r, r + 1) * rows and output row i spans
    # [i, i + 1) * source_rows; a weight is the length of their overlap.
    band_rows, source_columns, channels = band.shape
    rows, columns = sums.shape[0], sums.shape[1]
    flat = band.reshape(band_rows, source_columns * channels)
    line = np.empty(source_columns * channels)
    stop_row = first_row + band_rows
    for i in range(first_row * rows // source_rows, (stop_row * rows - 1) // source_rows + 1):
        start, stop = i * source_rows, (i + 1) * source_rows
        line[:] = 0.0
        for r in range(max(first_row, start // rows), min(stop_row, (stop - 1) // rows + 1)):
            weight = float(min(stop, (r + 1) * rows) - max(start, r * rows))
            pixels = flat[r - first_row]
            for k in range(line.size):
                line[k] += weight * pixels[k]
        for j in range(columns):
            start, stop = j * source_columns, (j + 1) * source_columns
            for c in range(start // columns, (stop - 1) // columns + 1):
                weight = float(min(stop, (c + 1) * columns) - max(start, c * columns))
                for k in range(channels):
                    sums[i, j, k] += weight * line[c * channels + k]
