"""Opening images as the search does, and the arithmetic of showing masks on them."""

from napari_bpt_retrieval.engine.export import LABEL_COLOURS, Colour, label_colour
from napari_bpt_retrieval.engine.images import (
    Picture,
    Plane,
    Source,
    Window,
    fitted_shape,
    open_source,
    size_of,
    window_around,
)
from napari_bpt_retrieval.engine.images.files import SUFFIXES
from napari_bpt_retrieval.engine.images.geometry import reorient
from napari_bpt_retrieval.engine.images.grouping import with_siblings
from napari_bpt_retrieval.engine.images.naming import name_parts
from napari_bpt_retrieval.engine.search.query.paint_files import read_example

__all__ = [
    "LABEL_COLOURS",
    "SUFFIXES",
    "Colour",
    "Picture",
    "Plane",
    "Source",
    "Window",
    "fitted_shape",
    "label_colour",
    "name_parts",
    "open_source",
    "read_example",
    "reorient",
    "size_of",
    "window_around",
    "with_siblings",
]
