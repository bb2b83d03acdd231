"""NIfTI. Its first axis is x, so a plane has the second axis down and the first across."""

import functools
import gzip
import mmap
import shutil
import tempfile
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.metadata import Metadata
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Raster, cache_frames, check_size


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    image: Any = nibabel.load(path, mmap=False)
    stored, shape = image.dataobj, image.shape[::-1]
    if not 2 <= len(shape) <= 5:
        raise ImageError(f"an array of shape {image.shape} is not an image")
    check_size(shape[-2:])
    samples = [len(stored.dtype.names)] if stored.dtype.names else []  # RGB is a record
    is_packed = path.suffix.lower() == ".gz"
    pixels = functools.cache(lambda: _decompress(path, stored) if is_packed else stored)

    def decode(index: Plane) -> NDArray[Any]:
        frame: NDArray[Any] = pixels()[(slice(None), slice(None), *index[::-1])].T
        return structured_to_unstructured(frame) if samples else frame

    is_scaled = (stored.slope, stored.inter) != (1, 0)
    dtype = np.uint8 if samples else np.float32 if is_scaled else stored.dtype
    channels = shape[0] if len(shape) == 5 else 1
    data = cache_frames([*shape, *samples], dtype, len(shape) - 2, decode, path, kept=channels)
    axes = "CTZYX"[-len(shape) :] + "S" * len(samples)
    width, height, depth = (*image.header.get_zooms(), 0)[:3]
    unit = image.header.get_xyzt_units()[0]
    return [Metadata.of(unit, height, width, depth).raster([data], axes, setting)]


def _decompress(path: Path, stored: Any) -> Any:
    """The same array in a nameless copy, since gzip can only be read from its start."""
    with gzip.open(path) as packed, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(packed, copy)
        copy.flush()
        mapped: Any = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    layout = stored.shape, stored.dtype, stored.offset, stored.slope, stored.inter
    return type(stored)(mapped, layout, mmap=False)
