"""How the dock's own layers are told from the user's, under any name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, cast

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from napari.utils import CyclicLabelColormap

from napari_bpt_retrieval.images import LABEL_COLOURS, Colour

KEY = "bpt-retrieval"
Role = Literal["query", "outline", "preview", "image"]


def tag(role: Role, **details: Any) -> dict[str, Any]:
    """A layer's `metadata`."""
    return {KEY: {"role": role, **details}}


def detail(layer: Layer, name: str) -> Any:
    return layer.metadata.get(KEY, {}).get(name)


def role_of(layer: Layer) -> Role | None:
    return cast("Role | None", detail(layer, "role"))


def colormap(colours: Mapping[int, Colour]) -> CyclicLabelColormap:
    """A cyclic map, because the first direct one freezes napari for seconds while it compiles."""
    rgba = np.ones((max(colours, default=1) + 1, 4))
    for value, colour in colours.items():
        rgba[value, :3] = np.divide(colour, 255)
    return CyclicLabelColormap(colors=rgba)


def query_style(colour: Colour = LABEL_COLOURS[0]) -> dict[str, Any]:
    """How a query's paint shows: faintly, in the colours that the hits' outlines will have."""
    colours = dict(enumerate((colour, *LABEL_COLOURS[1:]), 1))
    return {"opacity": 0.35, "colormap": colormap(colours)}


@contextmanager
def keep_selection(viewer: ViewerModel) -> Iterator[None]:
    """napari selects each layer that is added, which would take away the user's brush."""
    selected = list(viewer.layers.selection)
    yield
    if remaining := [layer for layer in selected if layer in viewer.layers]:
        viewer.layers.selection.select_only(remaining[0])
        viewer.layers.selection.update(remaining)


def raise_above_images(viewer: ViewerModel, layer: Layer) -> None:
    """Move the layer up if an image that was added later would hide it."""
    layers = viewer.layers
    above = list(layers)[layers.index(layer) + 1 :]
    if any(isinstance(each, Image) and role_of(each) != "preview" for each in above):
        with keep_selection(viewer):
            layers.move(layers.index(layer), len(layers))
