"""From files and arrays to upright 2-D planes with known channels, scale and intensity range."""

from napari_bpt_retrieval.engine.images.display import to_display
from napari_bpt_retrieval.engine.images.file_sets import FileSet
from napari_bpt_retrieval.engine.images.files import EXPORT_MARK, SUFFIXES, is_export, is_image
from napari_bpt_retrieval.engine.images.geometry import (
    Shape,
    Window,
    as_stored,
    bounding_box,
    fitted_shape,
    size_of,
    slices_of,
    stored_window,
    turned_shape,
    upright,
    window_around,
)
from napari_bpt_retrieval.engine.images.grouping import with_siblings
from napari_bpt_retrieval.engine.images.label_files import LabelFile
from napari_bpt_retrieval.engine.images.naming import name_parts
from napari_bpt_retrieval.engine.images.picture import Picture, Plane, PlaneInfo
from napari_bpt_retrieval.engine.images.samples import sample
from napari_bpt_retrieval.engine.images.source import Source, array_source, open_source
from napari_bpt_retrieval.engine.images.space import Space
from napari_bpt_retrieval.engine.images.tiles import WORKING_SMALLEST, plan_tiles

__all__ = [
    "EXPORT_MARK",
    "SUFFIXES",
    "WORKING_SMALLEST",
    "FileSet",
    "LabelFile",
    "Picture",
    "Plane",
    "PlaneInfo",
    "Shape",
    "Source",
    "Space",
    "Window",
    "array_source",
    "as_stored",
    "bounding_box",
    "fitted_shape",
    "is_export",
    "is_image",
    "name_parts",
    "open_source",
    "plan_tiles",
    "sample",
    "size_of",
    "slices_of",
    "stored_window",
    "to_display",
    "turned_shape",
    "upright",
    "window_around",
    "with_siblings",
]
