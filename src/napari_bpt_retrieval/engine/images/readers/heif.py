"""HEIC and HEIF photographs. The library turns them upright."""

from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.raster import Raster, check_size
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WholeFrames
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    header = _primary_image(path)
    columns, rows = header.size
    check_size((rows, columns))
    bands, _, depth = header.mode.partition(";")
    samples = [len(bands)] if len(bands) > 1 else []

    def decode(index: Index) -> NDArray[Any]:
        return np.array(_primary_image(path))[:, :columns]

    data = WholeFrames([rows, columns, *samples], np.uint16 if depth else np.uint8, 0, decode)
    return [Metadata().raster([data], "YX" + "S" * len(samples), setting)]


def _primary_image(path: Path) -> Any:
    """The other images of a file are its previews, depth maps, or the rest of a burst."""
    return pi_heif.open_heif(path, convert_hdr_to_8bit=False)
