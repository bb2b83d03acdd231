"""What the rest of the engine knows of an image: its planes, and pixels read from one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_bpt_retrieval.engine.images.geometry import Shape

Plane = tuple[int, ...]
"""Indices along the axes that are neither channels nor space; () for a single image."""

COLOUR_NAMES = ("red", "green", "blue")

_AXIS_WORDS = {"P": "series", "I": "page", "Q": "plane", "E": "wavelength", "M": "tile"}


@dataclass(frozen=True)
class PlaneInfo:
    """One 2-D plane of an image, as its header describes it."""

    plane: Plane
    plane_axes: str  # one letter for each index of `plane`
    shape: Shape  # upright
    colour: bool  # stored as red, green and blue, which may yet be all alike
    channel_names: tuple[str, ...]
    dtype: str
    pixel_size: tuple[float, float] | None  # height and width in µm
    orientation: int  # EXIF, 1-8
    z_spacing: float | None = None  # µm from one slice to the next; None without a Z axis
    scene: str = ""  # the well and field, the position or the scene, where the file names it
    negated_from: float | None = None  # of a white-is-zero picture: a stored value plus its pixel
    is_gap: bool = False  # a slice that its stack lacks, which has no pixels

    @property
    def z_axis(self) -> int | None:
        """Which index of `plane` counts the slices of a z-stack, if any does."""
        return self.plane_axes.index("Z") if "Z" in self.plane_axes else None

    @property
    def is_flat_channel(self) -> bool:
        """Whether it shows a channel that was taken at one slice of a z-stack, beside that."""
        return "z" in self.plane_axes

    @property
    def title(self) -> str:
        """The plane as people read it, such as "B03 field 1 z=12"; empty for a single image."""
        named = int(bool(self.scene) and self.plane_axes.startswith("P"))
        indices = list(zip(self.plane_axes, self.plane, strict=True))[named:]
        words = (f"{_AXIS_WORDS.get(axis, axis.lower())}={index}" for axis, index in indices)
        return " ".join([self.scene, *words]).strip()


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright pixels in the file's own units."""

    values: NDArray[Any]  # (rows, columns, channels); float32 if resampled; 0 where not valid
    valid: NDArray[np.bool_] | None  # False where transparent or not finite; None if all are valid
    colour: bool
    dtype: str  # the file's
    channel_names: tuple[str, ...]
    # For a window: a reduced copy of its whole plane, so that all its windows are scaled alike.
    overview: "Callable[[], Picture] | None" = field(default=None, repr=False)

    @property
    def shape(self) -> Shape:
        return self.values.shape[0], self.values.shape[1]


def default_channel_names(count: int) -> tuple[str, ...]:
    """Names for channels that the file leaves unnamed."""
    return ("grey",) if count == 1 else tuple(f"channel {i}" for i in range(count))


def full_scale(dtype: DTypeLike) -> float:
    """The value of white, by convention: the type's largest integer, or 1."""
    kind = np.dtype(dtype)
    return float(np.iinfo(kind.name).max) if kind.kind in "iu" else 1.0
