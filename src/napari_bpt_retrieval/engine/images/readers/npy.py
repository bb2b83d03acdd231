"""NumPy's own files, which say nothing of their axes."""

from pathlib import Path

import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.metadata import guess_raster
from napari_bpt_retrieval.engine.images.raster import Raster, map_file

_LIKELY_CHANNELS = 4


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    array = np.lib.format.open_memmap(path, mode="r")
    data = map_file(path, array.offset, array.shape, array.dtype, "CF"[np.isfortran(array)])
    raster = guess_raster([data], setting)
    if not raw and raster.axes == "QYX" and 1 < len(array) <= _LIKELY_CHANNELS:
        raise ImageError(raster.notice)
    return [raster]
