"""MRC maps, tomograms and micrographs."""

from pathlib import Path

import mrcfile

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.arrays import MappedFile, stated_raster
from napari_bpt_retrieval.engine.images.calibration import micrometres, pixel_size
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    # Much acquisition software leaves the map's ID and the machine stamp unset.
    with mrcfile.mmap(path, permissive=True) as file:
        if file.data is None:
            raise ImageError("it is damaged, cut off or not an MRC file")
        header = file.header
        data = MappedFile(path, file.data.offset, file.data.shape, file.data.dtype)
        # A stack of images is a tilt series, a film or particles. IMOD marks its tomograms so too.
        is_volume = not file.is_image_stack() or path.suffix.lower() == ".rec"
        counts = header.mx, header.my, header.mz
        sides = [cell / n if n else 0 for cell, n in zip(header.cella.item(), counts, strict=True)]
        order = [int(axis) for axis in (header.mapc, header.mapr, header.maps)]
    # The header says which of the cell's axes runs along the columns, rows and sections.
    width, height, depth = [sides[a - 1] for a in order] if sorted(order) == [1, 2, 3] else sides
    axes = ("TZYX" if is_volume else "IYX")[-len(data.shape) :]
    metadata = Metadata(pixel_size(height, width, "Å"), micrometres(depth, "Å"))
    return [metadata.applied_to(stated_raster([data], axes, setting))]
