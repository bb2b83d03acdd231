"""The files of a format 2 index that are now read otherwise. The others keep their items."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import FileSet, open_source
from napari_bpt_retrieval.engine.images.files import reader_name
from napari_bpt_retrieval.engine.images.naming import series_of
from napari_bpt_retrieval.engine.index.manifest import Manifest
from napari_bpt_retrieval.engine.index.records import Item
from napari_bpt_retrieval.engine.index.segment import Segment
from napari_bpt_retrieval.engine.index.tasks import content_key

_READ_AS_EVER = re.compile(r"\.(jpe?g|png|bmp|gif|webp|npy|(?<!\.ome\.)tiff?)$", re.IGNORECASE)


def misread_files(folder: Path, manifest: Manifest, segments: Iterable[Segment]) -> set[str]:
    """Return the files that now give other planes or pixels, and DICOM files, which may be stacks.

    One file speaks for those that are numbered like it and have as many planes.
    """
    planes: defaultdict[str, list[Item]] = defaultdict(list)
    for segment in segments if manifest.version == 2 else ():
        for index in np.flatnonzero(segment.first_tiles).tolist():
            if not _READ_AS_EVER.search(segment.record(index).path):
                planes[segment.record(index).path].append(segment.item(index))
    kinds = {path: (series_of(path), len(items)) for path, items in planes.items()}
    examples = {kind: path for path, kind in kinds.items()}
    differs = {kind: _differs(folder, manifest, planes[path]) for kind, path in examples.items()}
    return {path for path, kind in kinds.items() if differs[kind]}


def _differs(folder: Path, manifest: Manifest, items: list[Item]) -> bool:
    item = items[0]
    files = manifest.sets.get(item.path, FileSet((item.path,)))
    try:
        source = open_source(files.under(folder), manifest.settings.axes)
        shapes = {info.plane: info.shape for info in source.planes}
        is_dicom = reader_name(folder / item.path) == "dicom"
        if is_dicom or shapes != {e.plane: e.image_shape for e in items}:
            return True
        picture = source.read(item.plane, item.window, item.working_shape)
    except ImageError:  # it has gone, or its library has; that is no reason to drop its items
        return False
    return content_key(picture, manifest.space) != item.content_key
