"""Any format for which the user has installed a bioio plugin."""

from pathlib import Path

import bioio
import bioio.plugins
import numpy as np

from napari_bpt_retrieval.engine.images.metadata import Metadata, is_extra
from napari_bpt_retrieval.engine.images.raster import Raster


def suffixes() -> list[str]:
    """What the installed plugins say that they read."""
    return list(bioio.plugins.get_plugins(use_cache=True))


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    # BioImage itself would drop every axis but T, C and Z without a word.
    reader = bioio.BioImage(path).reader
    scenes = [scene for scene in reader.scenes if not is_extra(scene)] or reader.scenes
    found = []
    for scene in scenes:
        reader.set_scene(scene)
        depth, height, width = reader.physical_pixel_sizes
        names = [str(name) for name in reader.channel_names or ()]
        title = scene if len(scenes) > 1 else ""
        metadata = Metadata.of("µm", height, width, depth, channel_names=names, scene=title)
        # A plugin's chunk may be a view of a mapped file, which it closes once the chunk is read.
        pixels = reader.dask_data.map_blocks(np.copy, dtype=reader.dask_data.dtype)
        found.append(metadata.raster([pixels], reader.dims.order, setting))
    return found
