"""What the index remembers about files, and about the items that are cut from them."""

import contextlib
import hashlib
import itertools
import os
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.images import FileSet, Plane, Window

INDEX_DIR_NAME = ".bpt-index"

_MOST_ADDED_CHANNELS = 3
_BLOCK_BYTES = 1 << 20


class Stamp(NamedTuple):
    """What a `stat` tells. While it is the same, so is the content."""

    size: int
    modified_ns: int
    changed_ns: int  # catches a file that was replaced by one of the same size and date


class Fingerprint(NamedTuple):
    """A file's stamp, and a digest that recognises it after a copy or a rename."""

    stamp: Stamp
    digest: str


NO_FILE = Fingerprint(Stamp(0, 0, 0), "")


class FileRecord(NamedTuple):
    """An image file, and its segmentation, as they were when indexed."""

    path: str
    image: Fingerprint = NO_FILE
    segmentation: Fingerprint = NO_FILE

    def to_json(self) -> list[Any]:
        return [stored_path(self.path), *([*each.stamp, each.digest] for each in self[1:])]

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> Self:
        image, segmentation = (Fingerprint(Stamp(*each[:3]), each[3]) for each in data[1:])
        return cls(local_path(data[0]), image, segmentation)


class Listed(NamedTuple):
    """An image as it is now: a file, or a set of files."""

    stamp: Stamp
    segmentation: Path | FileSet | None = None  # a mosaic may have a label file for each tile
    segmentation_stamp: Stamp = NO_FILE.stamp
    file_set: FileSet | None = None

    @property
    def stamps(self) -> tuple[int, ...]:
        return *self.stamp, *self.segmentation_stamp

    def locate(self, folder: Path, path: str) -> Path | FileSet:
        """Return what to open, stamp or digest."""
        return self.file_set.under(folder) if self.file_set else folder / path

    def take_record(self, folder: Path, path: str, stop: threading.Event | None) -> FileRecord:
        """Read the files, and return the record of them."""
        image = Fingerprint(self.stamp, take_digest(self.locate(folder, path), stop))
        digest = take_digest(self.segmentation, stop) if self.segmentation else ""
        return FileRecord(path, image, Fingerprint(self.segmentation_stamp, digest))


@dataclass(frozen=True)
class Item:
    """The unit that has one tree: a window on a plane of a file."""

    record: FileRecord
    plane: Plane
    window: Window
    image_shape: tuple[int, int]
    working_shape: tuple[int, int]
    smallest: float  # in full-size pixels
    content_key: int  # a hash of the pixels, whatever the file's name or format
    number: int  # its place among the file's items...
    file_items: int  # ...and their count, by which a build resumes inside a file
    level: int = 0  # above 0, it is there for what the seams of finer tiles cut
    pixel_size: tuple[float, float] | None = None  # in µm
    lacking: tuple[int, ...] = ()  # the places in `Space.names` of channels that its image lacks
    scene: str = ""  # the well and field, the position or the scene, where the file names it
    z_axis: int | None = None  # which index of `plane` counts the slices of a z-stack
    z_spacing: float | None = None  # in µm

    @property
    def path(self) -> str:
        return self.record.path

    @property
    def fingerprint(self) -> Fingerprint:
        return self.record.image


class Row(NamedTuple):
    """An item with the arrays that its method made of it."""

    item: Item
    arrays: Mapping[str, NDArray[Any]]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


def stored_path(path: str) -> str:
    """`path` as a UTF-8 system spells it, so that an index means the same under any locale."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def local_path(stored: str) -> str:
    return os.fsdecode(stored.encode("utf-8", "surrogateescape"))


def take_stamp(image: str | Path | FileSet) -> Stamp:
    """The stamp of a file, or of all the files of a set or of a folder image such as OME-Zarr."""
    return sum_stamps(stamp_files(image))


def stamp_files(image: str | Path | FileSet) -> Iterator[Stamp]:
    """Yield the stamp of each file of an image."""
    if isinstance(image, FileSet):
        for path in image.paths:
            with contextlib.suppress(FileNotFoundError):  # metadata may name some that never came
                yield from stamp_files(path)
    elif stat.S_ISDIR((status := os.stat(image)).st_mode):  # noqa: PTH116 (a Path is slow)
        yield from map(take_stamp, _list_parts(Path(image)))
    else:
        yield Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def sum_stamps(stamps: Iterable[Stamp]) -> Stamp:
    return Stamp(*map(sum, zip(NO_FILE.stamp, *stamps, strict=True)))


def take_digest(image: Path | FileSet, stop: threading.Event | None = None) -> str:
    """A digest of the content of a file, of a set of files, or of a folder image."""
    digest = hashlib.sha256()
    if isinstance(image, FileSet):
        parts = [take_digest(path, stop) for path in image.paths if path.exists()]
        tiling = [str(len(tile.files)) for tile in image.tiles]  # which tiles have labels
        return _join_digests([*image.channels, *tiling], image.slices, parts)
    for part in _list_parts(image) if image.is_dir() else [image]:
        digest.update(os.fsencode(part.relative_to(image).as_posix()))
        with part.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                check_stop(stop)
                digest.update(block)
    return digest.hexdigest()[:32]


def list_earlier_digests(image: FileSet) -> set[str]:
    """The digests that a set of files had before up to three of its channels' files arrived."""
    count, found = len(image.channels), set()
    parts = [take_digest(path) for path in image.paths] if count > 1 else []
    own, sidecars = parts[: len(image.files)], parts[len(image.files) :]
    for fewer in range(max(count - _MOST_ADDED_CHANNELS, 1), count):
        for kept in itertools.combinations(range(count), fewer):
            files = [part for number, part in enumerate(own) if number % count in kept]
            names = [image.channels[number] for number in kept]
            found.add(_join_digests(names, image.slices, files + sidecars))
    return found


def _join_digests(channels: Sequence[str], slices: int, parts: Sequence[str]) -> str:
    # The files' names give the channels theirs, so those are content too.
    text = "/".join([*channels, str(slices), *parts])
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _list_parts(folder: Path) -> list[Path]:
    parts = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != INDEX_DIR_NAME]
        parts += [Path(parent, name) for name in names if name != ".DS_Store"]
    return sorted(parts)
