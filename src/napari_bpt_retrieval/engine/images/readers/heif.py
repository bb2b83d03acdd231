"""HEIC and HEIF photographs. The library turns them upright."""

from functools import partial
from pathlib import Path

import numpy as np
import pi_heif

from napari_bpt_retrieval.engine.images.metadata import make_raster
from napari_bpt_retrieval.engine.images.raster import Raster, cache_frames, check_size


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    # The other images of a file are its previews, depth maps, or the rest of a burst.
    primary = partial(pi_heif.open_heif, path, convert_hdr_to_8bit=False)
    header = primary()
    columns, rows = header.size
    check_size((rows, columns))
    bands, _, depth = header.mode.partition(";")
    samples = [len(bands)] if len(bands) > 1 else []
    shape, dtype = [rows, columns, *samples], np.uint16 if depth else np.uint8
    data = cache_frames(shape, dtype, 0, lambda _: np.array(primary())[:, :columns])
    return [make_raster([data], "YX" + "S" * len(samples), setting)]
