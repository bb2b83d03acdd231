"""From files and arrays to upright 2-D planes with known channels, scale and intensity range."""

from napari_bpt_retrieval.engine.images.axes import checked_axes
from napari_bpt_retrieval.engine.images.display import to_display
from napari_bpt_retrieval.engine.images.examples import read_example
from napari_bpt_retrieval.engine.images.file_sets import FileSet
from napari_bpt_retrieval.engine.images.files import (
    EXPORT_MARK,
    SUFFIXES,
    ZARR_MARKERS,
    is_export,
    is_image,
    is_zarr,
    zarr_images,
)
from napari_bpt_retrieval.engine.images.grouping import Grouper, with_siblings
from napari_bpt_retrieval.engine.images.label_files import LabelFile
from napari_bpt_retrieval.engine.images.naming import NO_GROUPING, checked_grouping, name_parts
from napari_bpt_retrieval.engine.images.orientation import (
    as_stored,
    stored_window,
    turned_shape,
    upright,
)
from napari_bpt_retrieval.engine.images.picture import (
    Picture,
    Plane,
    PlaneInfo,
    Shape,
    Window,
    plane_name,
)
from napari_bpt_retrieval.engine.images.samples import Sample, sample
from napari_bpt_retrieval.engine.images.source import (
    Source,
    array_source,
    open_source,
)
from napari_bpt_retrieval.engine.images.space import Space
from napari_bpt_retrieval.engine.images.tiles import (
    TILE_OVERLAP,
    WORKING_SMALLEST,
    Tile,
    plan_tiles,
    smallest_object_for,
)
from napari_bpt_retrieval.engine.images.windows import (
    bounding_box,
    fitted_shape,
    size_of,
    slices_of,
    window_around,
)

__all__ = [
    "EXPORT_MARK",
    "NO_GROUPING",
    "SUFFIXES",
    "TILE_OVERLAP",
    "WORKING_SMALLEST",
    "ZARR_MARKERS",
    "FileSet",
    "Grouper",
    "LabelFile",
    "Picture",
    "Plane",
    "PlaneInfo",
    "Sample",
    "Shape",
    "Source",
    "Space",
    "Tile",
    "Window",
    "array_source",
    "as_stored",
    "bounding_box",
    "checked_axes",
    "checked_grouping",
    "fitted_shape",
    "is_export",
    "is_image",
    "is_zarr",
    "name_parts",
    "open_source",
    "plan_tiles",
    "plane_name",
    "read_example",
    "sample",
    "size_of",
    "slices_of",
    "smallest_object_for",
    "stored_window",
    "to_display",
    "turned_shape",
    "upright",
    "window_around",
    "with_siblings",
    "zarr_images",
]
