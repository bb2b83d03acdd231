"""Which files are images, and which reader takes each."""

import os
from pathlib import Path

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.arrays import npy_rasters
from napari_bpt_retrieval.engine.images.pillow_files import pillow_rasters
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.zarr_files import zarr_rasters

EXPORT_MARK = "napari-bpt-retrieval export"
"""Written near the start of every image that we export."""

_MARKED_BYTES = 1024
_PILLOW_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif")
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".svs", ".lsm", ".qptiff")
SUFFIXES = (*_PILLOW_SUFFIXES, *_TIFF_SUFFIXES, ".npy", ".zarr")


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of an image file, or of a Zarr folder."""
    return os.fspath(path).lower().endswith(SUFFIXES)


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether this is a label image or a contact sheet of ours, wherever it was moved."""
    if not os.fspath(path).lower().endswith((".tif", ".png")):
        return False
    try:
        with Path(path).open("rb") as file:
            return EXPORT_MARK.encode() in file.read(_MARKED_BYTES)
    except OSError:
        return False  # reading it as an image will report why


def file_rasters(path: Path, setting: str | None, *, raw: bool = False) -> list[Raster]:
    """The images in a file, from its headers. With `raw`, a palette's indices are the values."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ImageError(f"its name does not end in one of {', '.join(SUFFIXES)}")
    if path.stat().st_size == 0 and path.is_file():
        raise ImageError("it is empty")
    if suffix in _TIFF_SUFFIXES:
        from napari_bpt_retrieval.engine.images.tiff_files import tiff_rasters  # slow to import

        return tiff_rasters(path, setting, raw)
    reader = {".npy": npy_rasters, ".zarr": zarr_rasters}.get(suffix, pillow_rasters)
    return reader(path, setting, raw)
