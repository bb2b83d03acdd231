"""What has happened in a folder since it was indexed."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from napari_bpt_retrieval.engine.images import FileSet
from napari_bpt_retrieval.engine.index.listing import Listed
from napari_bpt_retrieval.engine.index.records import FileRecord, Fingerprint, take_digest
from napari_bpt_retrieval.engine.index.segment import Segment


@dataclass(slots=True)
class IndexedFile:
    record: FileRecord
    item_count: int
    numbers: list[int] = field(default_factory=list)  # of the items that the index holds


@dataclass
class Changes:
    kept: dict[str, IndexedFile]  # by present path
    updated: dict[str, FileRecord]  # by indexed path: the same content, renamed or copied
    outdated: set[str]  # indexed paths whose content is nowhere in the folder


def indexed_files(segments: Iterable[Segment]) -> dict[str, IndexedFile]:
    files: dict[str, IndexedFile] = {}
    for segment in segments:
        numbers = segment.numbers.tolist()
        for index in segment.live_indices():
            record = segment.record(index)
            number, count = numbers[index]
            files.setdefault(record.path, IndexedFile(record, count)).numbers.append(number)
    return files


def as_listed(indexed: Mapping[str, IndexedFile], sets: Mapping[str, FileSet]) -> dict[str, Listed]:
    """The indexed images as they were listed then, without their segmentations."""
    return {
        path: Listed(file.record.image.stamp, file_set=sets.get(path))
        for path, file in indexed.items()
    }


def find_changes(
    folder: Path,
    listed: Mapping[str, Listed],
    indexed: Mapping[str, IndexedFile],
    sets: Mapping[str, FileSet],
    stop: threading.Event | None = None,
) -> Changes:
    """Compare stamps, and read only files that have a new stamp and the size of a lost file."""
    kept: dict[str, IndexedFile] = {}
    lost: defaultdict[tuple[str, str], list[IndexedFile]] = defaultdict(list)
    lost_sizes = set()
    for path, file in sorted(indexed.items()):
        stamps = *file.record.image.stamp, *file.record.segmentation.stamp
        # A lone file is read otherwise once it is known as one channel among several.
        if (now := listed.get(path)) and (now.stamps, now.file_set) == (stamps, sets.get(path)):
            kept[path] = file
        else:
            lost[_content(file.record)].append(file)
            lost_sizes.add(file.record.image.stamp.size)
    updated = {}
    for path, now in sorted(listed.items()):
        if path in kept or now.stamp.size not in lost_sizes:
            continue
        try:
            record = take_record(path, now.image(folder, path), now, stop)
        except OSError:
            continue  # indexing it will report why
        if same := lost[_content(record)]:
            file = same.pop(0)
            updated[file.record.path] = record
            kept[path] = IndexedFile(record, file.item_count, file.numbers)
    return Changes(kept, updated, {file.record.path for files in lost.values() for file in files})


def take_record(
    path: str, file: Path | FileSet, listed: Listed, stop: threading.Event | None = None
) -> FileRecord:
    image = Fingerprint(listed.stamp, take_digest(file, stop))
    if listed.segmentation is None:
        return FileRecord(path, image)
    digest = take_digest(listed.segmentation, stop)
    return FileRecord(path, image, Fingerprint(listed.segmentation_stamp, digest))


def _content(record: FileRecord) -> tuple[str, str]:
    return record.image.digest, record.segmentation.digest
