"""JPEG 2000, at its full depth."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Jpeg2KImagePlugin

from napari_bpt_retrieval.engine.images.arrays import array_raster, stated_raster
from napari_bpt_retrieval.engine.images.raster import MAX_DECODED_PIXELS, Raster, check_size


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with path.open("rb") as file:
        header = Jpeg2KImagePlugin.Jpeg2KImageFile(file)
        check_size((header.height, header.width), MAX_DECODED_PIXELS, "save it as a tiled TIFF")
    # Pillow cuts deep colour to 8 bits and shifts 12-bit grey, and its header does not tell the
    # depth. So this format alone is decoded as it is opened.
    pixels = np.asarray(imagecodecs.jpeg2k_decode(path.read_bytes(), planar=False))
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        return [stated_raster([pixels], "YXS", setting)]
    return [array_raster([pixels], setting)]
