"""From what napari holds for an image to the pixels that the engine should see."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval import Collection, QueryImage
from napari_bpt_retrieval.errors import ImageError, QueryError
from napari_bpt_retrieval.images import Picture, Plane, Source, open_source, reorient

#: Indices along a layer's slider axes.
Position = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LayerSource:
    """A source, and how it relates to the layer that shows it."""

    source: Source
    #: The lengths of the layer's slider axes, with 1 for an axis that holds channels.
    sliders: tuple[int, ...] = ()
    #: Whether the layer's rows and columns are the image's at all.
    fits: bool = True
    #: Whether napari shows it sideways, or in false colours.
    misshown: bool = False

    @property
    def orientation(self) -> int:
        return self.source.planes[0].orientation

    def plane_at(self, position: Position) -> Plane:
        if not self.sliders or not self.fits:
            return self.source.home_plane or self.source.planes[0].plane
        number = np.ravel_multi_index(position, self.sliders, mode="clip")
        return self.source.planes[int(number)].plane


@dataclass(frozen=True, eq=False)
class LayerPixels:
    """One image layer, or several that are the channels of one image. Safe in a worker."""

    #: For each layer, its levels from fine to coarse. They may be lazy.
    layers: Sequence[Sequence[Any]]
    #: The one layer has a last axis of colours, or the three layers are red, green and blue.
    rgb: bool = False
    names: tuple[str, ...] = ()
    pixel_size: tuple[float, float] | None = None
    #: In µm, or in pixels if there is no `pixel_size`.
    z_spacing: float | None = None
    #: What the layer says its last slider is: "Z" or "T". Left unsaid, it is taken for z.
    slider: str | None = None
    #: The file, if napari's own reader made the layer. That reader ignores what values mean.
    file: Path | None = None
    #: The engine's own reading, if the dock made the layers.
    picture: Picture | None = None
    _views: dict[tuple[str | None, int], LayerSource] = field(default_factory=dict, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The slider axes, then rows and columns."""
        shape = tuple(self.layers[0][0].shape)
        return shape[:-1] if self.rgb and len(self.layers) == 1 else shape

    def view(self, axes: str | None = None, channels: int = 0) -> LayerSource:
        """`axes` is the index's setting, and `channels` how many all of its images have."""
        if (axes, channels) not in self._views:
            if self.picture is not None:
                view = LayerSource(open_source(self.picture))
            else:
                view = self._view_file(axes) or self._view_arrays(axes, channels)
            self._views[axes, channels] = view
        return self._views[axes, channels]

    def _view_file(self, axes: str | None) -> LayerSource | None:
        data = self.layers[0][0]
        if self.file is None or not _still_holds(self.file, data):
            return None
        try:
            source = open_source(self.file, axes)
        except ImageError:
            return None
        info, raster = source.planes[0], source.rasters[0]
        fits = raster.shape() == self.shape[-2:]
        sliders = self.shape[:-2]
        if len(raster.axes) == data.ndim:
            sliders = _collapse_channels(sliders, raster.axes)
        inks = self.rgb and data.shape[-1] == 4 and not raster.alpha
        misshown = not fits or info.orientation != 1 or info.colour != self.rgb or inks
        fits &= math.prod(sliders) <= len(source.planes)
        return LayerSource(source, sliders, fits, misshown)

    def _view_arrays(self, setting: str | None, channels: int) -> LayerSource:
        sliders = self.shape[:-2]
        axes = ("T" * len(sliders) + (self.slider or "Z"))[1:] + "YX"
        if len(self.layers) > 1:
            levels = [_Channels(level) for level in zip(*self.layers, strict=True)]
            all_axes = ("S" if self.rgb else "C") + axes
        else:
            levels = list(self.layers[0])
            if setting and not self.rgb and len(setting) == len(axes) and setting[-2:] == "YX":
                axes = setting
            elif channels > 1 and channels in sliders and not self.rgb:
                last = len(sliders) - 1 - sliders[::-1].index(channels)
                axes = f"{axes[:last]}C{axes[last + 1 :]}"
            all_axes = axes + "S" * self.rgb
        source = open_source(
            levels[0],
            all_axes,
            levels=levels[1:],
            channel_names=self.names,
            pixel_size=self.pixel_size,
            z_spacing=self.z_spacing,
        )
        return LayerSource(source, _collapse_channels(sliders, axes))


@dataclass(frozen=True, eq=False)
class Opened:
    """An image to paint on, as the engine has opened it."""

    image: QueryImage
    view: LayerSource | None = None

    @property
    def orientation(self) -> int:
        return self.view.orientation if self.view else 1

    def check_fit(self) -> None:
        if self.view and not self.view.fits:
            raise QueryError(
                "napari has mixed up this file's rows, columns and channels, so paint cannot fit "
                "it. Use New query ▸ On an image file."
            )

    def pick(self, point: tuple[int, int]) -> tuple[Sequence[NDArray[np.bool_]], int]:
        """The upright regions under a point of the image as it is shown, and which is best."""
        self.check_fit()
        shape = self.image.shape
        row, column = (
            int(reorient(np.broadcast_to(indices, shape), self.orientation, back=True)[point])
            for indices in np.indices(shape, sparse=True)
        )
        picks = self.image.pick((row, column))
        return picks.masks, picks.best


class Canvas:
    """The plane that an example is painted on. It keeps the engine's analysis of that plane."""

    def __init__(self, pixels: LayerPixels, position: Position = ()) -> None:
        self.pixels, self.position = pixels, position
        self._lock = threading.Lock()
        self._opened: tuple[object, Opened] | None = None

    def open(self, collection: Collection | None) -> Opened:
        analysis = None if collection is None else collection.analysis
        with self._lock:
            if self._opened is None or self._opened[0] != analysis:
                view = self._view_as_indexed(collection)
                image = query_image(view.source, view.plane_at(self.position), collection)
                self._opened = analysis, Opened(image, view)
            return self._opened[1]

    def _view_as_indexed(self, collection: Collection | None) -> LayerSource:
        if collection is None:
            return self.pixels.view()
        names_fit, channels = collection.channel_layout(self.pixels.names)
        # A layer's name may be only a title.
        pixels = self.pixels if names_fit else replace(self.pixels, names=())
        return pixels.view(collection.settings.axes, channels)


def query_image(image: Any, plane: Plane, collection: Collection | None) -> QueryImage:
    """Open an image to paint on, also before there is a collection."""
    return QueryImage(image, plane) if collection is None else collection.query_image(image, plane)


class _Channels:
    """Arrays of one shape along a new first axis, none of them copied or computed."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays = arrays
        self.shape = (len(arrays), *arrays[0].shape)
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        return np.asarray(np.stack([np.asarray(each[key[1:]]) for each in self._arrays])[key[0]])


def _collapse_channels(sliders: tuple[int, ...], axes: str) -> tuple[int, ...]:
    return tuple(1 if axis in "CS" else length for length, axis in zip(sliders, axes, strict=False))


def _still_holds(file: Path, data: Any) -> bool:
    """Whether the layer is as napari read it, so that the file may stand in for it."""
    import imageio.v3 as iio

    try:
        read = np.load(file) if file.suffix.lower() == ".npy" else iio.imread(file)
    except Exception:  # decoders raise almost anything on a file that has changed since
        return False
    return np.array_equal(read, data, equal_nan=True)
