"""Arrays that read a file's frames on demand, and hold no file open in between."""

import io
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.picture import Window
from napari_bpt_retrieval.engine.images.raster import Key

Index = tuple[int, ...]


def window_of(key: Key) -> Window:
    """The window that a raster asks for with a key into a frame."""
    rows, columns = cast("tuple[slice, ...]", key[:2])
    return rows.start, columns.start, rows.stop, columns.stop


class WatchedFile(io.RawIOBase):
    """A file that is open only while it is read, and that must not change meanwhile.

    A library that keeps one of these keeps its parsed header, but locks nothing on Windows.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0
        self._version = self._current_version()

    def check(self) -> None:
        """Refuse a file that has changed, since its header's offsets would point at anything."""
        if self._current_version() != self._version:
            raise ImageError("it has changed since it was opened")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._version[0]}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        self.check()
        with self._path.open("rb") as file:
            file.seek(self._position)
            count = file.readinto(buffer)
        self._position += count
        return count

    def _current_version(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns


class WindowedFrames:
    """An array of frames, for a library that reads a part of one frame.

    `read` takes a frame's index along the `leading` axes, and a key into that frame.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        leading: int,
        read: Callable[[Index, Key], NDArray[Any]],
    ) -> None:
        self.shape, self.dtype = tuple(int(length) for length in shape), np.dtype(dtype)
        self.leading, self._read = leading, read

    def __getitem__(self, key: Key) -> NDArray[Any]:
        parts = [self._read(index, key[self.leading :]) for index in self._indices(key)]
        kept = [np.shape(chosen) for chosen in self._chosen(key)]
        return np.stack(parts).reshape(sum(kept, ()) + parts[0].shape)

    def _chosen(self, key: Key) -> list[Any]:
        return [range(self.shape[axis])[key[axis]] for axis in range(self.leading)]

    def _indices(self, key: Key) -> list[Index]:
        ranges = ([chosen] if isinstance(chosen, int) else chosen for chosen in self._chosen(key))
        return list(itertools.product(*ranges))


class WholeFrames(WindowedFrames):
    """An array of frames, for a library that reads a frame whole.

    It keeps the frames of the last read, since the next is often another window of the same.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        leading: int,
        decode: Callable[[Index], NDArray[Any]],
    ) -> None:
        super().__init__(shape, dtype, leading, self._window)
        self._decode = decode
        self._frames: dict[Index, NDArray[Any]] = {}

    def __getitem__(self, key: Key) -> NDArray[Any]:
        wanted = self._indices(key)
        self._frames = {index: self._frames[index] for index in wanted if index in self._frames}
        return super().__getitem__(key)

    def _window(self, index: Index, key: Key) -> NDArray[Any]:
        if index not in self._frames:
            frame = np.asarray(self._decode(index), self.dtype)
            if frame.shape != self.shape[self.leading :]:
                raise ImageError("a frame is not of the size that its header states")
            self._frames[index] = frame
        return self._frames[index][key]
