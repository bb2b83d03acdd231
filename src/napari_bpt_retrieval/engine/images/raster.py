"""An N-dimensional image as it is stored: read on demand, with what its axes and values mean."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.images import picture
from napari_bpt_retrieval.engine.images.geometry import Shape, Window, size_of, slices_of
from napari_bpt_retrieval.engine.images.picture import Plane, full_scale
from napari_bpt_retrieval.engine.libraries import explain_breakage

MAX_PLANE_PIXELS = 2_500_000_000
"""The largest plane, in a format that can be read a window at a time."""

MAX_DECODED_PIXELS = 150_000_000
"""The most pixels decoded in one piece: a JPEG or a PNG, or one strip or tile of a TIFF."""

_FEWEST_SLICES = 2 / 3  # of a stack's: a channel that has fewer is a flat picture beside it

Key = tuple[Any, ...]  # an integer or a slice for each axis
Read = Callable[[Plane, Key], NDArray[Any]]
Decode = Callable[[Plane], NDArray[Any]]


class Sliceable(Protocol):
    """A NumPy, dask or zarr array, or a file that reads the part asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Raster:
    """A stored image. Nothing is read until `block` asks."""

    levels: Sequence[Sliceable]  # full size first, then the pyramid
    axes: str
    colour: bool = False
    alpha: bool = False  # the last stored channel is opacity
    channel_names: Sequence[str] = ()
    pixel_size: tuple[float, float] | None = None  # as stored
    z_spacing: float | None = None
    scene: str = ""
    orientation: int = 1
    no_data: float | None = None  # a stored value that stands for no pixel
    taken: Any = True  # which frames were acquired, along the first axes
    scanned: Sliceable | None = None  # shaped like the full size; False in the gaps of a mosaic
    stage_positions: Sequence[Any] = ()  # y and x in µm, or those of tiles along the first axes
    depth: float | None = None  # of a lone slice, along the axis of its stack, in µm
    home: Plane | None = None  # of an image in many files, the one plane in the file opened
    home_tile: Window | None = None  # and of a mosaic, the tile in that file
    decode: Callable[[NDArray[Any]], NDArray[Any]] | None = None  # for palettes, inks and the like
    negated_from: float | None = None  # white, where a picture is stored with white as 0
    decoded_dtype: str | None = None
    notice: str | None = None
    levels_are_drafts: bool = False  # the smaller levels are only good enough to look at
    keeps_single_axes: bool = False  # count an axis of length 1 in the planes' indices
    file_name: str = "the array"

    def __post_init__(self) -> None:
        data = self.levels[0]
        if np.dtype(data.dtype).kind not in "biuf":
            raise ImageError(f"its values are of type {data.dtype}, not real numbers")
        if 0 in data.shape:
            raise ImageError("it has no pixels")
        check_size(self.shape(), MAX_PLANE_PIXELS, "cut it into parts")

    def shape(self, level: int = 0) -> Shape:
        """Rows and columns, as stored."""
        shape = self.levels[level].shape
        return int(shape[self.axes.index("Y")]), int(shape[self.axes.index("X")])

    @cached_property
    def dtype(self) -> str:
        stored = np.dtype(self.levels[0].dtype)
        return self.decoded_dtype or ("uint8" if stored.kind == "b" else stored.name)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The channels' names, without alpha."""
        if self.colour:
            return picture.COLOUR_NAMES
        axis = self.channel_axis
        count = 1 if axis is None else self.levels[0].shape[axis] - self.alpha
        names, defaults = self.channel_names, picture.name_channels(count)
        if len(names) != count or len(set(names)) == 1 < count:  # one name for all tells nothing
            return defaults
        unique: list[str] = []
        for name, default in zip(names, defaults, strict=True):  # cyclic stains repeat DAPI
            spellings = [name or default, *(f"{name} {n + 2}" for n in range(count))]
            taken = {*map(str.casefold, unique)}
            unique.append(next(each for each in spellings if each.casefold() not in taken))
        return tuple(unique)

    @cached_property
    def plane_positions(self) -> list[int]:
        """Which axes a plane's indices run along."""
        shape = self.levels[0].shape
        others = [i for i, a in enumerate(self.axes) if a not in "YX" and i != self.channel_axis]
        long = [i for i in others if shape[i] > 1]
        return others if long and self.keeps_single_axes else long

    @property
    def plane_axes(self) -> str:
        return "".join(self.axes[i] for i in self.plane_positions)

    @property
    def plane_counts(self) -> tuple[int, ...]:
        return tuple(self.levels[0].shape[i] for i in self.plane_positions)

    @property
    def channel_axis(self) -> int | None:
        return next((self.axes.index(axis) for axis in "SC" if axis in self.axes), None)

    @cached_property
    def acquired(self) -> NDArray[np.bool_]:
        """Which frames were taken, by plane and then by channel."""
        shape, count = self.levels[0].shape, len(self.names)
        kept = self.plane_positions + ([] if self.channel_axis is None else [self.channel_axis])
        taken: Any = np.broadcast_to(np.transpose(self.taken), shape[::-1]).T
        taken = np.moveaxis(taken, kept, range(len(kept)))[..., *[0] * (len(shape) - len(kept))]
        taken = taken.reshape(*self.plane_counts, -1)[..., :count]
        return np.broadcast_to(taken, (*self.plane_counts, count))

    @cached_property
    def planes(self) -> dict[Plane, list[int]]:
        """The planes that were acquired, each with its channels.

        A z-stack runs to its last slice, across any gaps. One that ends early is left out, as a
        stopped run leaves it, unless all do.
        """
        taken: Any = self.acquired
        if (z := self.plane_axes.find("Z")) >= 0:
            depths = taken.sum(axis=z, keepdims=True)
            channels = depths >= np.maximum(_FEWEST_SLICES * depths.max(-1, keepdims=True), 1)
            slices = (taken >= channels).all(-1, keepdims=True) & channels.any(-1, keepdims=True)
            reached = np.flip(np.logical_or.accumulate(np.flip(slices, z), axis=z), z)
            whole = reached.all(axis=z, keepdims=True)
            taken = channels & reached & (whole | ~whole.any())
        planes: dict[Plane, list[int]] = {}
        for *plane, channel in np.argwhere(taken).tolist():
            planes.setdefault(tuple(plane), []).append(channel)
        return planes

    @cached_property
    def flat_planes(self) -> dict[Plane, list[int]]:
        """The frames of the channels that are no part of their z-stack, such as a bright-field one.

        Each has the indices of the slice at which it was taken, and then that of its first channel.
        """
        found = {}
        for plane, own in () if self.acquired.all() else self.planes.items():
            if others := [c for c in np.flatnonzero(self.acquired[plane]).tolist() if c not in own]:
                found[*plane, others[0]] = others
        return found

    def channels_of(self, plane: Plane) -> list[int]:
        return self.planes.get(plane) or self.flat_planes[plane]

    def is_gap(self, plane: Plane) -> bool:
        """Whether a plane is a slice that its stack lacks."""
        return plane in self.planes and not self.acquired[plane][self.planes[plane]].all()

    def block(self, plane: Plane, window: Window, data: Sliceable | None = None) -> NDArray[Any]:
        """A window of the full size, or of other `data`, as stored: (rows, columns, channels)."""
        kept = dict(zip(map(self.axes.index, "YX"), slices_of(window), strict=True))
        if self.channel_axis is not None:
            kept[self.channel_axis] = slice(None)
        indices = dict(zip(self.plane_positions, plane, strict=False))  # see `flat_planes`
        key = tuple(kept.get(i, indices.get(i, 0)) for i in range(len(self.axes)))
        with explain_errors(self.file_name):
            block = np.asarray((self.levels[0] if data is None else data)[key])
        block = block.transpose([sorted(kept).index(position) for position in kept])
        return np.atleast_3d(block).astype(block.dtype.newbyteorder("="), copy=False)

    def pixels(
        self, plane: Plane, window: Window, level: int = 0
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The values that `block` stands for, and which are valid if not all are."""
        channels, shape = self.channels_of(plane), size_of(window)
        if self.is_gap(plane):
            return np.zeros((*shape, len(channels)), self.dtype), np.zeros(shape, bool)
        values = self.block(plane, window, self.levels[level])
        valid: Any = np.True_
        if self.alpha:  # half of a pixel must show; a drop shadow is no part of its object
            valid, values = values[..., -1] >= full_scale(values.dtype) / 2, values[..., :-1]
        if len(channels) < len(self.names):
            values = values[..., channels]
        if self.scanned is not None:
            valid &= self.block(plane, window, self.scanned)[..., channels].all(axis=2)
        if self.no_data is not None:
            with np.errstate(over="ignore"):  # the value may lie beyond the file's type
                blank = np.equal(values, self.no_data)
            # Pure red has a green of 0, which is no gap even where 0 stands for no data.
            valid &= ~(blank.all(axis=2) if self.colour else blank.any(axis=2))
        if self.negated_from is not None:
            values = self.negated_from - values
        if self.decode is not None:
            values = self.decode(values)
        if values.dtype.kind == "b":
            values = np.where(values, np.uint8(255), np.uint8(0))
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            valid &= finite.all(axis=2)
        # Formats differ in what they keep under a transparent pixel.
        return (values, None) if valid.all() else (np.where(valid[..., None], values, 0), valid)


def check_size(
    shape: Shape, limit: int = MAX_DECODED_PIXELS, cure: str = "save it as a tiled TIFF"
) -> None:
    """Refuse an image from its header."""
    if shape[0] * shape[1] > limit:
        raise ImageError(
            f"at {shape[1]} x {shape[0]} pixels it is too large (the limit is "
            f"{limit // 1_000_000} megapixels); {cure}"
        )


class Frames:
    """An array of frames, for a library that reads a part of one frame. It holds no file open.

    `read` takes a frame's index along the `leading` axes, and a key into that frame. It is not
    called once one of the `files` has changed, since a header's offsets would point at anything.
    """

    def __init__(self, shape: Any, dtype: Any, leading: int, read: Read, *files: Path) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self._leading, self._read, self._check = leading, read, watch(*files)

    def __getitem__(self, key: Key) -> NDArray[Any]:
        self._check()
        chosen = [range(self.shape[axis])[key[axis]] for axis in range(self._leading)]
        indices = itertools.product(*(np.ravel(each).tolist() for each in chosen))
        parts = [self._read(index, key[self._leading :]) for index in indices]
        return np.stack(parts).reshape(sum(map(np.shape, chosen), ()) + parts[0].shape)


def cache_frames(
    shape: Any, dtype: Any, leading: int, decode: Decode, *files: Path, kept: int = 1
) -> Frames:
    """Frames that are decoded whole. The last are `kept`, for further windows of the same."""

    @functools.lru_cache(kept)
    def decoded(index: Plane) -> NDArray[Any]:
        frame = np.asarray(decode(index), dtype)
        if frame.shape != tuple(shape[leading:]):
            raise ImageError("a frame is not of the size that its header states")
        return frame

    return Frames(shape, dtype, leading, lambda index, key: decoded(index)[key], *files)


def map_file(path: Path, offset: int, shape: Any, dtype: Any, order: Any = "C") -> Frames:
    """An uncompressed array in a file. Each read maps it afresh, so no page stays resident."""
    mapped = functools.partial(np.memmap, str(path), dtype, "r", offset, shape, order)
    return Frames(shape, dtype, 0, lambda _, key: np.asarray(mapped()[key]))


def watch(*files: Path) -> Callable[[], None]:
    """Return a function that raises an error once one of the files has changed."""
    versions = [*map(stat_file, files)]

    def check() -> None:
        if [*map(stat_file, files)] != versions:
            raise ImageError("it has changed since it was opened")

    return check


def stat_file(file: Path) -> tuple[int, int]:
    return (status := file.stat()).st_size, status.st_mtime_ns


class UnreadableError(ImageError):
    """The error of one named file."""

    def __str__(self) -> str:
        name, reason = self.args
        stop = "" if " install " in str(reason) else "."  # a full stop would spoil a command
        return f"Cannot read {name}: {reason}{stop}"


@contextlib.contextmanager
def explain_errors(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an ImageError that names the image."""
    try:
        yield
    except UnreadableError:
        raise  # it names one of the image's files already
    except FileNotFoundError as error:
        raise UnreadableError(name, "there is no such file. Check the path") from error
    except (ImageError, MissingExtraError, PermissionError) as error:
        reason = getattr(error, "strerror", error)
        raise UnreadableError(name, reason) from error
    except Exception as error:  # decoders raise almost anything on a damaged file
        if isinstance(error, ImportError) or "'imagecodecs" in str(error):
            # Codecs are loaded on demand, and tifffile reports a lost one as a ValueError.
            library = (getattr(error, "name", None) or "imagecodecs").partition(".")[0]
            cause = explain_breakage("its compression", [library], error)
            raise UnreadableError(name, cause) from cause
        detail = " ".join(str(error).split()) or type(error).__name__
        raise UnreadableError(name, f"it is damaged, cut off or not an image ({detail})") from error
