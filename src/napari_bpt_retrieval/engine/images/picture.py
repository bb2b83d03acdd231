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
    """One 2-D plane of an image, as its header describes it.

    Attributes
    ----------
    plane, plane_axes
        Its indices, and a letter for each.
    shape, orientation
        Its upright rows and columns, and its EXIF tag, from 1 to 8.
    colour, channel_names, dtype
        As a `Picture` has them. Red, green and blue may yet be all alike.
    pixel_size, z_spacing
        A pixel's height and width, and the step from one slice to the next, in µm, if known.
    scene
        The well and field, the position or the scene, where the file names it.
    negated_from
        In a picture whose zero is white, the sum of a stored value and its pixel.
    is_gap
        Whether it is a slice that its stack lacks, and so has no pixels.
    """

    plane: Plane
    plane_axes: str
    shape: Shape
    colour: bool
    channel_names: tuple[str, ...]
    dtype: str
    pixel_size: tuple[float, float] | None
    orientation: int
    z_spacing: float | None = None
    scene: str = ""
    negated_from: float | None = None
    is_gap: bool = False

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
    """Upright pixels in the file's own units.

    Attributes
    ----------
    values
        (rows, columns, channels). They are float32 if resampled, and 0 where not valid.
    valid
        False where a pixel is transparent or not finite. None if all are valid.
    colour, dtype, channel_names
        Whether the file stores red, green and blue; its number type; and its channels' names.
    overview
        For a window, gives a reduced copy of the whole plane, so that all windows are scaled alike.

    Examples
    --------
    >>> open_source("query.png").read(window=(0, 0, 20, 30)).values.shape
    (20, 30, 3)
    """

    values: NDArray[Any]
    valid: NDArray[np.bool_] | None
    colour: bool
    dtype: str
    channel_names: tuple[str, ...]
    overview: "Callable[[], Picture] | None" = field(default=None, repr=False)

    @property
    def shape(self) -> Shape:
        """Its rows and columns."""
        return self.values.shape[0], self.values.shape[1]


def name_channels(count: int) -> tuple[str, ...]:
    """Names for channels that the file leaves unnamed."""
    return ("grey",) if count == 1 else tuple(f"channel {i}" for i in range(count))


def full_scale(dtype: DTypeLike) -> float:
    """The value of white, by convention: the type's largest integer, or 1."""
    kind = np.dtype(dtype)
    return float(np.iinfo(kind.name).max) if kind.kind in "iu" else 1.0
