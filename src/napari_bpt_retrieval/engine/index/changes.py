"""What has to be indexed again: files that have changed, and files that are now read otherwise."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import FileSet, open_source
from napari_bpt_retrieval.engine.images.files import name_reader
from napari_bpt_retrieval.engine.images.naming import mask_numbers
from napari_bpt_retrieval.engine.index.listing import Listing
from napari_bpt_retrieval.engine.index.manifest import Manifest
from napari_bpt_retrieval.engine.index.records import FileRecord, Item
from napari_bpt_retrieval.engine.index.segment import Segment
from napari_bpt_retrieval.engine.index.tasks import content_key

_READ_AS_EVER = re.compile(r"\.(jpe?g|png|bmp|gif|webp|npy|(?<!\.ome\.)tiff?)$", re.IGNORECASE)


@dataclass(slots=True)
class IndexedFile:
    """What an index holds of one image."""

    record: FileRecord
    item_count: int
    numbers: list[int] = field(default_factory=list)  # of the items that the index holds

    @property
    def is_whole(self) -> bool:
        return len(self.numbers) == self.item_count


@dataclass
class Changes:
    """How a folder differs from its index."""

    listing: Listing  # the folder's images now
    kept: dict[str, IndexedFile]  # by present path
    updated: dict[str, FileRecord]  # by indexed path: the same content, renamed or copied
    outdated: set[str]  # indexed paths whose content is nowhere in the folder


def list_indexed_files(segments: Iterable[Segment]) -> dict[str, IndexedFile]:
    files: dict[str, IndexedFile] = {}
    for segment in segments:
        numbers = segment.numbers.tolist()
        for index in segment.live_indices():
            record = segment.record(index)
            number, count = numbers[index]
            files.setdefault(record.path, IndexedFile(record, count)).numbers.append(number)
    return files


def find_changes(
    files: Listing,
    indexed: Mapping[str, IndexedFile],
    sets: Mapping[str, FileSet],
    *,
    regroup: bool = False,
) -> Changes:
    """Compare stamps, and read only files that have a new stamp and the size of a lost file.

    Unchanged files stay in the `sets` that they were indexed in, unless `regroup` is set.
    """
    stamps = {
        sets.get(path) or FileSet((path,)): file.record.image.stamp
        for path, file in indexed.items()
        if not regroup
    }
    changes, lost = Changes(files.group(stamps), {}, {}, set()), defaultdict(list)
    listed = changes.listing.images
    for path, file in sorted(indexed.items()):
        _, image, labels = file.record
        # A lone file is read otherwise once it is known as one channel among several.
        then = (*image.stamp, *labels.stamp), sets.get(path)
        if (now := listed.get(path)) and (now.stamps, now.file_set) == then:
            changes.kept[path] = file
        else:
            lost[image.digest, labels.digest].append(file)
            changes.outdated.add(path)
    sizes = {indexed[path].record.image.stamp.size for path in changes.outdated}
    for path in sorted(p for p in listed.keys() - changes.kept if listed[p].stamp.size in sizes):
        try:
            record = listed[path].take_record(files.folder, path, files.stop)
        except OSError:
            continue  # indexing it will report why
        if same := lost[record.image.digest, record.segmentation.digest]:
            file = same.pop(0)
            changes.outdated.remove(file.record.path)
            changes.updated[file.record.path] = record
            changes.kept[path] = replace(file, record=record)
    return changes


def find_misread(folder: Path, manifest: Manifest, segments: Sequence[Segment]) -> set[str]:
    """Return the files of a format 2 index that now give other planes or pixels.

    One file speaks for those that are numbered like it and have as many planes.
    """
    planes: defaultdict[str, list[Item]] = defaultdict(list)
    for segment in segments if manifest.version == 2 else ():
        for index in np.flatnonzero(segment.first_tiles).tolist():
            if not _READ_AS_EVER.search(segment.record(index).path):
                planes[segment.record(index).path].append(segment.item(index))
    kinds = {path: (mask_numbers(path), len(items)) for path, items in planes.items()}
    examples = {kind: path for path, kind in kinds.items()}
    differs = {kind: _differs(folder, manifest, planes[path]) for kind, path in examples.items()}
    return {path for path, kind in kinds.items() if differs[kind]}


def _differs(folder: Path, manifest: Manifest, items: list[Item]) -> bool:
    item = items[0]
    files = manifest.sets.get(item.path, FileSet((item.path,)))
    try:
        source = open_source(files.under(folder), manifest.settings.axes)
        shapes = {info.plane: info.shape for info in source.all_planes}
        is_dicom = name_reader(folder / item.path) == "dicom"  # which may be part of a stack
        if is_dicom or shapes != {e.plane: e.image_shape for e in items}:
            return True
        picture = source.read(item.plane, item.window, item.working_shape)
    except ImageError:  # it has gone, or its library has; that is no reason to drop its items
        return False
    return content_key(picture, manifest.space) != item.content_key
