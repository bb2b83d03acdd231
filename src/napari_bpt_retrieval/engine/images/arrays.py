"""Images with no metadata: arrays in memory, and `.npy` files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.axes import (
    ambiguity,
    colour_doubt,
    guessed_axes,
    setting_applies,
)
from napari_bpt_retrieval.engine.images.picture import Picture, full_scale
from napari_bpt_retrieval.engine.images.raster import Key, Raster, Sliceable

_LIKELY_CHANNELS = 4
_ALPHA_PROBES = 64  # a side


class MappedFile:
    """An uncompressed array in a file. Each read maps it afresh, so no page stays resident."""

    def __init__(
        self, path: Path, offset: int, shape: tuple[int, ...], dtype: Any, fortran: bool = False
    ) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._path, self._offset, self._fortran = path, offset, fortran

    def __getitem__(self, key: Key) -> NDArray[Any]:
        order: Any = "F" if self._fortran else "C"
        mapped = np.memmap(self._path, self.dtype, "r", self._offset, self.shape, order)
        return np.array(mapped[key])


def array_raster(levels: Sequence[Sliceable], setting: str | None) -> Raster:
    """Read an array by the axes setting where that fits it, else by its shape."""
    shape = levels[0].shape
    if len(shape) < 2:
        raise ImageError(f"an array of shape {shape} is not an image")
    axes = guessed_axes(shape)
    if setting is not None and setting_applies(setting, axes, shape, guessed=True):
        return described_raster(levels, setting)
    if axes[-1] != "X" and shape[-1] in (2, 4) and 0 not in shape:
        axes = axes[:-1] + ("S" if _ends_in_alpha(levels[-1]) else "C")
    return described_raster(levels, axes)


def described_raster(levels: Sequence[Sliceable], axes: str) -> Raster:
    """An array whose axes are known."""
    shape = levels[0].shape
    samples = shape[axes.index("S")] if "S" in axes else 0
    return Raster(
        levels, axes, colour=samples >= 3, alpha=samples in (2, 4), notice=ambiguity(axes, shape)
    )


def picture_raster(picture: Picture) -> Raster:
    values, valid = picture.values, picture.valid
    opaque = np.array(full_scale(values.dtype), values.dtype)
    return Raster(
        [values if valid is None else np.dstack([values, valid * opaque])],
        "YXC",
        colour=picture.colour,
        alpha=valid is not None,
        channel_names=picture.channel_names,
        decoded_dtype=picture.dtype,
    )


def npy_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    mapped = np.lib.format.open_memmap(path, mode="r")
    data = MappedFile(path, mapped.offset, mapped.shape, mapped.dtype, np.isfortran(mapped))
    raster = array_raster([data], setting)
    if not raw and raster.notice and len(data.shape) == 3 and data.shape[0] <= _LIKELY_CHANNELS:
        raise ImageError(raster.notice)
    if raster.colour and raster.dtype != "uint8" and raster.axes != setting:
        return [replace(raster, notice=colour_doubt(raster.axes, read_as_colour=True))]
    return [raster]


def _ends_in_alpha(data: Sliceable) -> bool:
    """Whether the last channel is opacity, which unlike a measurement sits at its extremes."""
    *leading, rows, columns, channels = data.shape
    grid = [slice(None, None, max(1, length // _ALPHA_PROBES)) for length in (rows, columns)]
    last = np.asarray(data[(*[0] * len(leading), *grid, channels - 1)])
    opaque = last == full_scale(last.dtype)
    return bool(opaque.mean() > 0.1 or (opaque.any() and (opaque | (last == 0)).mean() > 0.95))
