"""From sRGB to one channel of lightness and two of chroma."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.kernels import kernel

_CODES = 65535  # a multiple of 255, so that 8- and 16-bit values are looked up exactly
_STEPS = 4096


def to_yuv(rgb: NDArray[np.float32]) -> NDArray[np.float32]:
    """BT.601 Y in 0..1 and U, V in -0.5..0.5, as (3, rows, columns), from (rows, columns, 3)."""
    red, green, blue = np.moveaxis(rgb, 2, 0)
    luma = green + 0.299 * (red - green) + 0.114 * (blue - green)  # exact for greys
    return np.stack([luma, (blue - luma) / 1.772, (red - luma) / 1.402])


def to_lab(rgb: NDArray[Any]) -> NDArray[np.float32]:
    """Lightness and CIELAB's a and b (D65, in hundreds), as (3, rows, columns).

    `rgb` is uint8, or lies in 0..1. Lightness is the sRGB grey of equal L*, so a grey keeps its
    value.
    """
    if rgb.dtype == np.uint8:
        codes = np.multiply(rgb, _CODES // 255, dtype=np.uint16, order="C")
    else:
        codes = np.rint(rgb * _CODES).astype(np.uint16, order="C")
    lab = np.empty((3, *rgb.shape[:2]), np.float32)
    linear, root, grey = _make_tables()
    _fill_lab(codes.reshape(-1, 3), linear, root, grey, lab.reshape(3, -1))
    return lab


@functools.cache
def _make_tables() -> tuple[NDArray[np.float32], ...]:
    code = np.arange(_CODES + 1) / _CODES
    linear = np.where(code <= 0.04045, code / 12.92, ((code + 0.055) / 1.055) ** 2.4)
    light = np.arange(_STEPS + 2) / _STEPS
    root = np.where(light > (6 / 29) ** 3, np.cbrt(light), light * (29 / 6) ** 2 / 3 + 4 / 29)
    grey = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return tuple(table.astype(np.float32) for table in (linear, root, np.minimum(grey, 1)))


@kernel
def _interpolate(table: NDArray[np.float32], light: np.float32) -> np.float32:
    position = light * np.float32(_STEPS)
    step = np.uint32(position)
    rise = table[step + np.uint32(1)] - table[step]
    return np.float32(table[step] + (position - np.float32(step)) * rise)


@kernel
def _fill_lab(
    rgb: NDArray[np.uint16],
    linear: NDArray[np.float32],
    root: NDArray[np.float32],
    grey: NDArray[np.float32],
    lab: NDArray[np.float32],
) -> None:
    f = np.float32
    for i in range(rgb.shape[0]):
        if rgb[i, 0] == rgb[i, 1] and rgb[i, 1] == rgb[i, 2]:
            lab[0, i], lab[1, i], lab[2, i] = f(rgb[i, 0]) / f(_CODES), 0.0, 0.0
            continue
        red, green, blue = linear[rgb[i, 0]], linear[rgb[i, 1]], linear[rgb[i, 2]]
        # XYZ over the white point's, so each row adds up to 1.
        x = f(0.433953) * red + f(0.376219) * green + f(0.189828) * blue
        y = f(0.212671) * red + f(0.715160) * green + f(0.072169) * blue
        z = f(0.017758) * red + f(0.109477) * green + f(0.872765) * blue
        root_y = _interpolate(root, y)
        lab[0, i] = _interpolate(grey, y)
        lab[1, i] = f(5) * (_interpolate(root, x) - root_y)
        lab[2, i] = f(2) * (root_y - _interpolate(root, z))
