"""MRC maps, tomograms and micrographs."""

from pathlib import Path
from typing import Any

import mrcfile
import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.metadata import Metadata
from napari_bpt_retrieval.engine.images.raster import Raster, map_file

_IMOD_STAMP, _STAMP_WORD = 1146047817, 38


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    # Much acquisition software leaves the map's ID and the machine stamp unset.
    with mrcfile.mmap(path, permissive=True) as file:
        if file.data is None:
            raise ImageError("it is damaged, cut off or not an MRC file")
        header = file.header
        dtype = "u1" if header.mode == 0 and _has_unsigned_bytes(header) else file.data.dtype
        data = map_file(path, file.data.offset, file.data.shape, dtype)
        # A stack of images is a tilt series, a film or particles. IMOD marks its tomograms so too.
        is_volume = not file.is_image_stack() or path.suffix.lower() == ".rec"
        counts = header.mx, header.my, header.mz
        sides = [cell / n if n else 0 for cell, n in zip(header.cella.item(), counts, strict=True)]
        order = [int(axis) for axis in (header.mapc, header.mapr, header.maps)]
    # The header says which of the cell's axes runs along the columns, rows and sections.
    width, height, depth = [sides[a - 1] for a in order] if sorted(order) == [1, 2, 3] else sides
    axes = ("TZYX" if is_volume else "IYX")[-len(data.shape) :]
    return [Metadata.of("Å", height, width, depth).raster([data], axes, setting)]


def _has_unsigned_bytes(header: Any) -> bool:
    """The standard's are signed. IMOD has a flag for it, and older programs only a maximum."""
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 4 * _STAMP_WORD)
    return bool(not flags & 1 if stamp == _IMOD_STAMP else header.dmax > np.iinfo("i1").max)
