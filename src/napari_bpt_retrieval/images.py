"""Opening images as the search does, and the arithmetic of showing masks on them."""

from napari_bpt_retrieval.engine.export import LABEL_COLOURS, Colour, label_colour
from napari_bpt_retrieval.engine.images import (
    SUFFIXES,
    Picture,
    Plane,
    Source,
    Window,
    array_source,
    as_stored,
    bounding_box,
    fitted_shape,
    name_parts,
    open_source,
    size_of,
    turned_shape,
    upright,
    window_around,
    with_siblings,
)
from napari_bpt_retrieval.engine.search.query.paint_files import read_example

__all__ = [
    "LABEL_COLOURS",
    "SUFFIXES",
    "Colour",
    "Picture",
    "Plane",
    "Source",
    "Window",
    "array_source",
    "as_stored",
    "bounding_box",
    "fitted_shape",
    "label_colour",
    "name_parts",
    "open_source",
    "read_example",
    "size_of",
    "turned_shape",
    "upright",
    "window_around",
    "with_siblings",
]
