"""The files of an index: written safely, locked, opened, and deleted once nobody reads them."""

import contextlib
import io
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock
import pyarrow as pa

from napari_bpt_retrieval.engine.errors import IndexWriteError
from napari_bpt_retrieval.engine.index.columns import Columns, damage_error
from napari_bpt_retrieval.engine.index.manifest import FORMAT_VERSION, MANIFEST_NAME, Manifest
from napari_bpt_retrieval.engine.index.records import Row
from napari_bpt_retrieval.engine.index.segment import Segment, SegmentEntry, write_segment
from napari_bpt_retrieval.engine.index.sharing import delete_unless_held

LOCK_NAME = "bpt-index.lock"

# The only names that are ever deleted, so `index_dir` may hold anything else.
_OUR_FILES = re.compile(r"bpt-[0-9a-f]{32}\.(arrow|tmp)")


def make_name(extension: str = "arrow") -> str:
    return f"bpt-{uuid.uuid4().hex}.{extension}"


class MemoryStore:
    """Keeps nothing on disk."""

    def add(self, rows: Sequence[Row]) -> Segment:
        sink = io.BytesIO()
        write_segment(sink, rows)
        buffer = pa.py_buffer(sink.getvalue())
        return Segment(Columns(buffer), SegmentEntry(make_name(), len(rows), buffer.size))

    def publish(self, manifest: Manifest) -> None:
        """There are no other readers to tell."""


class DirectoryStore:
    """Writes so that a kill or a power cut at any moment leaves the last commit whole."""

    def __init__(self, index_dir: Path, manifest: Manifest | None) -> None:
        self.index_dir = index_dir
        self._published = manifest and vars(manifest) | {"version": FORMAT_VERSION}

    def add(self, rows: Sequence[Row]) -> Segment:
        with self._create("arrow", lambda sink: write_segment(sink, rows)) as file:
            status = file.stat()
        entry = SegmentEntry(file.name, len(rows), status.st_size, status.st_mtime_ns)
        return open_segment(self.index_dir, entry)

    def publish(self, manifest: Manifest) -> None:
        """Swap the manifest in, then delete the files that it no longer names."""
        if vars(manifest) != self._published:
            with self._create("tmp", lambda sink: sink.write(manifest.to_bytes())) as file:
                _replace(file, self.index_dir / MANIFEST_NAME)
            _sync_directory(self.index_dir)
            self._published = vars(manifest)
        self.sweep(manifest)

    def sweep(self, manifest: Manifest) -> None:
        named = {entry.name for entry in manifest.entries}
        for file in self.index_dir.iterdir():
            if file.name not in named and _OUR_FILES.fullmatch(file.name):
                delete_unless_held(file)

    @contextlib.contextmanager
    def _create(self, extension: str, write: Callable[[BinaryIO], object]) -> Iterator[Path]:
        """Write and sync a new file. It is removed if that fails, or what follows does."""
        file = self.index_dir / make_name(extension)
        try:
            with file.open("xb") as sink:
                write(sink)
                sink.flush()
                os.fsync(sink.fileno())
            yield file
        except OSError as error:
            delete_unless_held(file)
            raise explain_failure(self.index_dir, error) from error


def open_segment(index_dir: Path, entry: SegmentEntry) -> Segment:
    file = index_dir / entry.name
    columns = Columns.open(file)
    if columns.buffer.size != entry.size or len(columns) != entry.length:
        raise damage_error(file, "is damaged or cut off")
    return Segment(columns, entry)


def explain_failure(index_dir: Path, error: OSError) -> IndexWriteError:
    return IndexWriteError(
        f"The index in {index_dir} cannot be written: {error.strerror or error}. Mend that and "
        "index again, which resumes, or give another index_dir (--index-dir)."
    )


@contextlib.contextmanager
def lock_first_writable(index_dirs: Sequence[Path]) -> Iterator[Path]:
    """Create one of `index_dirs` and take its lock, which the system frees if the process dies."""
    errors = []
    for index_dir in index_dirs:
        try:
            lock = _lock(index_dir)
        except OSError as error:
            errors.append(error)
            continue
        with lock:
            yield index_dir
        return
    raise explain_failure(index_dirs[0], errors[0]) from errors[0]


def _lock(index_dir: Path) -> contextlib.AbstractContextManager[object]:
    index_dir.mkdir(parents=True, exist_ok=True)
    file = index_dir / LOCK_NAME
    try:
        return filelock.FileLock(file).acquire(timeout=0)
    except NotImplementedError as error:
        raise OSError("its file system has no locks") from error
    except filelock.Timeout as error:
        # Without the system's locks, filelock writes its owner into the file, and the lock holds
        # for as long as that is there.
        if file.is_file() and file.stat().st_size:
            raise IndexWriteError(
                f"The index is locked by {file}, and this drive cannot tell "
                "whether the build that made it still runs. If none runs on any computer, delete "
                "that file and index again, which resumes."
            ) from error
        raise IndexWriteError(
            f"Another build is writing the index in {index_dir}. Wait for it, or stop it; "
            "searching works meanwhile."
        ) from error


def _replace(source: Path, target: Path) -> None:
    """`os.replace`, which Windows refuses for the moment that a reader has the target open."""
    for pause in (0.01, 0.05, 0.2, 1.0):
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def _sync_directory(directory: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some network drives cannot
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
