"""The viewer's images: which layers belong together, and what their pixels are."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from napari_bpt_retrieval.images import Picture, name_parts
from napari_bpt_retrieval.plugin.layers.placement import find_free_spot, rectangle_of, world_matrix
from napari_bpt_retrieval.plugin.layers.roles import detail, role_of, tag
from napari_bpt_retrieval.plugin.model import library
from napari_bpt_retrieval.plugin.model.canvas import LayerPixels, Position
from napari_bpt_retrieval.plugin.model.pictures import StackPicture, z_scale
from napari_bpt_retrieval.plugin.model.session import Session

#: An image: one layer, or a layer for each channel.
Group = tuple[Image, ...]


class ImageLayers:
    """Also keeps the library told of the open images, which it searches if it has no folder."""

    def __init__(self, viewer: ViewerModel, session: Session) -> None:
        self._viewer, self._session = viewer, session
        self._pixels: dict[Group, tuple[list[Any], LayerPixels]] = {}
        # A layer keeps the name by which it was first searched, since marks go by that name.
        self._names: dict[Image, str] = {}

    def groups(self) -> list[Group]:
        """The images from bottom to top, without the preview."""
        groups: list[Group] = []
        layers_of = Counter(layer.source.path for layer in self._viewer.layers)
        for layer in self._viewer.layers:
            if not isinstance(layer, Image) or role_of(layer) == "preview":
                continue
            if groups and _is_channel_of(layer, groups[-1][0], layers_of):
                groups[-1] += (layer,)
            else:
                groups.append((layer,))
        return groups

    def group_of(self, layer: Layer | None) -> Group | None:
        return next((group for group in self.groups() if layer in group), None)

    def under(self, layer: Layer | None) -> Group | None:
        """The image that `layer` is, or is drawn on; failing that, the topmost one on show."""
        groups, layers = self.groups(), self._viewer.layers
        if layer is None or layer not in layers:
            return max(reversed(groups), key=_is_visible, default=None)

        def suitability(group: Group) -> tuple[bool, ...]:
            below = layers.index(group[0]) <= layers.index(layer)
            same_place = np.allclose(group[0].extent.world[:, -2:], layer.extent.world[:, -2:])
            # Paint goes on what the user sees, even if a hidden image fits the layer better.
            seen = _is_visible(group) and _overlaps(group[0], layer)
            return layer in group, seen, same_place and below, same_place, below

        return max(reversed(groups), key=suitability, default=None)

    def pixels(self, group: Group) -> LayerPixels:
        """The same object for as long as the layers hold the same arrays."""
        arrays = [layer.data for layer in group]
        known = self._pixels.get(group)
        if known is None or any(new is not old for new, old in zip(arrays, known[0], strict=True)):
            self._pixels[group] = known = arrays, _gather_pixels(group)
        return known[1]

    def position(self, layer: Layer, world: Sequence[float] | None = None) -> Position:
        """The layer's slice at a point of the world; by default, the slice on show."""
        indices = layer.world_to_data(self._viewer.dims.point if world is None else world)[:-2]
        last = np.subtract(levels_of(layer)[0].shape[: layer.ndim - 2], 1)
        return tuple(np.clip(np.rint(indices), 0, last).astype(int).tolist())

    def show(self, shown: Picture | StackPicture, name: str) -> Group:
        """Add the engine's reading of an image, in its own values, clear of all other layers."""
        state = self._session.state
        picture = shown.picture if isinstance(shown, StackPicture) else shown
        spot = find_free_spot(self._viewer, picture.shape)
        details = {"source_folder": state.library.folder}
        if not isinstance(shown, StackPicture):
            # Without the overview, which holds an open source, the layer can be duplicated.
            metadata = tag("image", picture=replace(picture, overview=None), **details)
            return self._add(picture.values, picture, name, {"metadata": metadata, **spot})
        common = {
            "metadata": tag("image", **details),
            "scale": (z_scale(shown.stack, state.current.settings.z_spacing), 1, 1),
            "translate": (0, *spot.get("translate", (0, 0))),
            "units": spot["units"][-1:] * 3 if spot else None,
        }
        group = self._add(shown.values(), picture, name, common)
        self.go_to_slice(group[0], shown.z)
        for channel, layer in enumerate(() if picture.colour else group):
            low, high = np.percentile(picture.values[..., channel], (0, 100))
            layer.contrast_limits = low, max(high, np.nextafter(low, np.inf))
        return group

    def go_to_slice(self, layer: Layer, z: int) -> None:
        """Move napari's slider to a slice of a stack."""
        dims = self._viewer.dims
        dims.set_point(dims.ndim - 3, layer.data_to_world((0,) * (layer.ndim - 3) + (z, 0, 0))[-3])

    def _add(self, values: Any, picture: Picture, name: str, common: dict[str, Any]) -> Group:
        names = picture.channel_names
        if picture.colour or len(names) == 1:
            data = values if picture.colour else values[..., 0]
            return (self._viewer.add_image(data, name=name, rgb=picture.colour, **common),)
        # With a channel axis, napari takes a sequence to hold one value a channel.
        each = {key: [value] * len(names) for key, value in common.items()}
        titles = [f"{name} {channel}" for channel in names]
        return tuple(self._viewer.add_image(values, channel_axis=-1, name=titles, **each))

    def publish(self) -> None:
        groups = self.groups()
        self._pixels = {group: known for group, known in self._pixels.items() if group in groups}
        self._names = {k: name for k, name in self._names.items() if k in self._viewer.layers}
        users = [group for group in groups if role_of(group[0]) is None]
        if not self._session.state.spec.searched:
            self._names.clear()
        for first, *_ in users:
            name = re.sub(r"[/\\]|^\.*$", "_", first.name)  # hits name their image by a path
            while first not in self._names and name in self._names.values():
                name += "+"
            self._names.setdefault(first, name)
        layers = {self._names[group[0]]: self.pixels(group) for group in users}
        if layers != self._session.state.library.layers:
            self._session.do(library.set_layers, layers)


def levels_of(layer: Layer) -> list[Any]:
    """The layer's arrays from fine to coarse; `np.asarray` on a pyramid would give the coarsest."""
    return list(layer.data) if layer.multiscale else [layer.data]


def _is_visible(group: Group) -> bool:
    return any(layer.visible for layer in group)


def _overlaps(one: Layer, other: Layer) -> bool:
    (start, end), (other_start, other_end) = rectangle_of([one]), rectangle_of([other])
    return bool((start < other_end).all() and (other_start < end).all())


def _is_channel_of(layer: Image, first: Image, layers_of: Counter[str | None]) -> bool:
    """napari shows channels as like layers that blend, whichever way they were split.

    They come from one file, or from a file each. A file that gives several is a whole image.
    """
    paths = {layer.source.path, first.source.path}
    return bool(
        layer.blending in ("additive", "minimum")
        and not (layer.rgb or first.rgb)
        and role_of(layer) == role_of(first)
        and (len(paths) == 1 or all(path and layers_of[path] == 1 for path in paths))
        and np.array_equal(layer.level_shapes, first.level_shapes)
        and np.allclose(world_matrix(layer), world_matrix(first))
    )


def _gather_pixels(group: Group) -> LayerPixels:
    first, source = group[0], group[0].source
    picture = detail(first, "picture")
    if picture is not None and not all(
        isinstance(layer.data, np.ndarray) and np.may_share_memory(layer.data, picture.values)
        for layer in group
    ):
        picture = None
    is_split_rgb = [layer.colormap.name for layer in group] == ["red", "green", "blue"]
    is_plain = source.reader_plugin == "napari" and isinstance(first.data, np.ndarray)
    return LayerPixels(
        layers=[levels_of(layer) for layer in group],
        rgb=first.rgb or (is_split_rgb and first.dtype == np.uint8),
        names=_name_channels([_get_title(layer) for layer in group]),
        pixel_size=_read_pixel_size(first),
        z_spacing=_read_z_spacing(first),
        slider=_read_slider_axis(first),
        file=Path(source.path).absolute() if is_plain and source.path and not group[1:] else None,
        picture=picture,
    )


def _get_title(layer: Image) -> str:
    """A layer that is named after one channel's file, such as A01_w2, is that channel."""
    path = layer.source.path
    parts = name_parts(Path(path).name) if path and Path(path).name.startswith(layer.name) else None
    return (parts and parts.channel_name) or str(layer.name)


def _read_pixel_size(layer: Image) -> tuple[float, float] | None:
    sizes = [scale * unit for scale, unit in zip(layer.scale[-2:], layer.units[-2:], strict=True)]
    if not all(size.is_compatible_with("um") for size in sizes):
        return None
    return abs(float(sizes[0].m_as("um"))), abs(float(sizes[1].m_as("um")))


def _read_slider_axis(layer: Image) -> str | None:
    """Whether the last slider is depth or time, if its name or its unit tells."""
    if layer.ndim < 3:
        return None
    name, unit = layer.axis_labels[-3].casefold(), layer.units[-3]
    if name in ("t", "time", "frame") or unit.is_compatible_with("s"):
        return "T"
    is_depth = name in ("z", "depth") or unit.is_compatible_with("um") or role_of(layer)
    return "Z" if is_depth else None


def _read_z_spacing(layer: Image) -> float | None:
    """In µm if the pixels have a size, and else in pixels. A scale of 1 all over says nothing."""
    if layer.ndim < 3:
        return None
    spacing = abs(layer.scale[-3]) * layer.units[-3]
    if _read_pixel_size(layer):
        return float(spacing.m_as("um")) if spacing.is_compatible_with("um") else None
    return None if (layer.scale[-3:] == 1).all() else abs(float(layer.scale[-3] / layer.scale[-1]))


def _name_channels(titles: list[str]) -> tuple[str, ...]:
    """What is left of layers' names after the words that they all start with, the image's name."""
    words = [title.split() for title in titles]
    while all(words) and len({each[0] for each in words}) == 1:
        words = [each[1:] for each in words]
    return tuple(" ".join(each) for each in words) if all(words) else ()
