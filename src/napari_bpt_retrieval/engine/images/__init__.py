"""From files and arrays to upright 2-D planes with known channels, scale and intensity range."""

from napari_bpt_retrieval.engine.images.files import FileSet
from napari_bpt_retrieval.engine.images.geometry import (
    WORKING_SMALLEST,
    Shape,
    Window,
    fitted_shape,
    plan_tiles,
    size_of,
    slices_of,
    window_around,
)
from napari_bpt_retrieval.engine.images.intensity import sample
from napari_bpt_retrieval.engine.images.picture import Picture, Plane, PlaneInfo
from napari_bpt_retrieval.engine.images.source import Source, open_source
from napari_bpt_retrieval.engine.images.space import Space

__all__ = [
    "WORKING_SMALLEST",
    "FileSet",
    "Picture",
    "Plane",
    "PlaneInfo",
    "Shape",
    "Source",
    "Space",
    "Window",
    "fitted_shape",
    "open_source",
    "plan_tiles",
    "sample",
    "size_of",
    "slices_of",
    "window_around",
]
