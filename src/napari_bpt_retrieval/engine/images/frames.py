"""Arrays that read a file's frames on demand, and hold no file open in between."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.geometry import Window

Index = tuple[int, ...]
Key = tuple[Any, ...]  # an integer or a slice for each axis


class Frames:
    """An array of frames, for a library that reads a part of one frame.

    `read` takes a frame's index along the `leading` axes, and a key into that frame. It is not
    called once one of the `files` has changed, since a header's offsets would point at anything.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        leading: int,
        read: Callable[[Index, Key], NDArray[Any]],
        *files: Path,
    ) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self._leading, self._read, self._check = leading, read, watch(*files)

    def __getitem__(self, key: Key) -> NDArray[Any]:
        self._check()
        chosen = [range(self.shape[axis])[key[axis]] for axis in range(self._leading)]
        indices = itertools.product(*(np.ravel(each).tolist() for each in chosen))
        parts = [self._read(index, key[self._leading :]) for index in indices]
        return np.stack(parts).reshape(sum(map(np.shape, chosen), ()) + parts[0].shape)


def cache_frames(
    shape: Sequence[int],
    dtype: DTypeLike,
    leading: int,
    decode: Callable[[Index], NDArray[Any]],
    *files: Path,
    kept: int = 1,
) -> Frames:
    """Frames that are decoded whole. The last are `kept`, for further windows of the same."""

    @functools.lru_cache(kept)
    def decoded(index: Index) -> NDArray[Any]:
        frame = np.asarray(decode(index), dtype)
        if frame.shape != tuple(shape[leading:]):
            raise ImageError("a frame is not of the size that its header states")
        return frame

    return Frames(shape, dtype, leading, lambda index, key: decoded(index)[key], *files)


def map_file(path: Path, offset: int, shape: Index, dtype: Any, order: Any = "C") -> Frames:
    """An uncompressed array in a file. Each read maps it afresh, so no page stays resident."""
    mapped = functools.partial(np.memmap, path, dtype, "r", offset, shape, order)
    return Frames(shape, dtype, 0, lambda _, key: np.asarray(mapped()[key]))


def watch(*files: Path) -> Callable[[], None]:
    """Return a function that raises an error once one of the files has changed."""
    versions = [*map(version_of, files)]

    def check() -> None:
        if [*map(version_of, files)] != versions:
            raise ImageError("it has changed since it was opened")

    return check


def window_of(key: Key) -> Window:
    """The window that a raster asks for with a key into a frame."""
    return key[0].start, key[1].start, key[0].stop, key[1].stop


def version_of(file: Path) -> tuple[int, int]:
    return (status := file.stat()).st_size, status.st_mtime_ns
