"""JPEG 2000, at its full depth."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Jpeg2KImagePlugin

from napari_bpt_retrieval.engine.images.axes import guess_raster
from napari_bpt_retrieval.engine.images.raster import Raster, check_size
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with path.open("rb") as file:
        header = Jpeg2KImagePlugin.Jpeg2KImageFile(file)
        check_size((header.height, header.width))
    # Pillow cuts deep colour to 8 bits and shifts 12-bit grey, and its header does not tell the
    # depth. So this format alone is decoded as it is opened.
    pixels = np.asarray(imagecodecs.jpeg2k_decode(path.read_bytes(), planar=False))
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        return [Metadata().raster([pixels], "YXS", setting)]
    return [guess_raster([pixels], setting)]
