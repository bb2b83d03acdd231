"""Video, as a time series of its frames."""

import bisect
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.metadata import make_raster
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Raster, cache_frames

MAX_FRAMES = 20_000
"""Each frame is indexed as an image, so a stray film would take hours."""

# FFmpeg goes by a file's content, and would follow a playlist to other files and hosts.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts"
_FURTHEST_STEP = 32  # frames; decoding up to one that is further ahead takes longer than seeking
_MIRRORINGS = (False, False), (True, False), (True, True), (False, True)  # of x and y, as in EXIF


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    film = _Film(path)
    first = film.frame(0)
    is_grey = first.format.name.startswith("gray")
    is_deep = first.format.components[0].bits > 8
    layout = [["rgb24", "rgb48le"], ["gray", "gray16le"]][is_grey][is_deep]

    def decode(index: Plane) -> Any:
        return film.frame(index[0]).to_ndarray(format=layout)

    shape = [len(film.times), first.height, first.width, *([] if is_grey else [3])]
    data = cache_frames(shape, np.uint16 if is_deep else np.uint8, 1, decode, path)
    raster = make_raster([data], "TYX" if is_grey else "TYXS", setting)
    return [replace(raster, orientation=_read_orientation(first))]


def _read_orientation(frame: Any) -> int:
    """The display matrix, which takes (x, y) to (a x + c y, b x + d y), as an EXIF orientation."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    first, across, down = (1, a, d) if abs(a) >= abs(b) else (5, c, b)
    return first + _MIRRORINGS.index((across < 0, down < 0))


class _Reopened(io.RawIOBase):
    """A file that is open only while it is read, and so locks nothing on Windows."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._path.stat().st_size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._path.open("rb") as file:
            file.seek(self._position)
            self._position += (count := file.readinto(buffer))
        return count


class _Film:
    """A video's frames by number. Frames build on each other, so it carries on from the last."""

    _frames: Iterator[Any]
    _next: int  # the number of the frame that `_frames` gives next

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start()
        self.times = self._read_times()
        # An AVI file numbers its frames as they are stored, not as they are shown.
        reordered = self._container.format.name == "avi" and self._stream.codec_context.has_b_frames
        self._seekable = None not in self.times and not reordered
        if self._seekable:
            self.times.sort()
        self._start()
        if self._seekable:  # after a cut, the first frames may refer to some that are gone
            self.times = self.times[bisect.bisect_left(self.times, self.frame(0).pts) :]

    def frame(self, number: int) -> Any:
        if self._seekable and not self._next <= number <= self._next + _FURTHEST_STEP:
            self._container.seek(self.times[number], stream=self._stream)
            self._frames = self._container.decode(self._stream)
            for frame in self._frames:
                if frame.pts == self.times[number]:
                    self._next = number + 1
                    return frame
                if frame.pts is None or frame.pts > self.times[number]:
                    break
            self._start()  # some containers seek only roughly
        elif number < self._next:
            self._start()
        for frame in self._frames:
            self._next += 1
            if self._next > number:
                return frame
        raise ImageError("it is cut off")

    def _start(self) -> None:
        options = {"format_whitelist": _CONTAINERS}
        self._container: Any = av.open(_Reopened(self._path), "r", container_options=options)
        if not self._container.streams.video:
            raise ImageError("it holds no video")
        self._stream = self._container.streams.video[0]
        self._frames = self._container.decode(self._stream)
        self._next = 0

    def _read_times(self) -> list[Any]:
        """From the packets, undecoded: a header's count is often absent, or wrong after a trim."""
        times = []
        for packet in self._container.demux(self._stream):
            if packet.size and not packet.is_discard:
                times.append(packet.pts)
            if len(times) > MAX_FRAMES:
                raise ImageError(
                    f"it is too long (the limit is {MAX_FRAMES:,} frames); cut out a shorter part"
                )
        return times
