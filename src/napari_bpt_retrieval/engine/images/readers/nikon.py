"""Nikon ND2. Each stage position is an image of its own, unless it overlaps another."""

import functools
from pathlib import Path
from typing import Any

import nd2
import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.raster import Key, Raster
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WatchedFile, WindowedFrames
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata, micrometres, pixel_size
from napari_bpt_retrieval.engine.images.readers.mosaic import stitched

_WITHIN_A_FRAME = "CYXS"


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with nd2.ND2File(path) as file:
        frames = _Frames(file, WatchedFile(path))
        sizes = {axis: length for axis, length in file.sizes.items() if axis != "P"}
        leading = sum(axis not in _WITHIN_A_FRAME for axis in sizes)
        metadata, points, found = _metadata(file), _points(file), []
        for position in range(file.sizes.get("P", 1)):
            read = functools.partial(frames.read, position)
            data = WindowedFrames(list(sizes.values()), file.dtype, leading, read)
            raster = metadata._replace(**points.get(position, {})).raster(
                [data], "".join(sizes), setting
            )
            # A run that was stopped early still states all the frames that were planned.
            numbers = [
                frames.number(position, index) for index in np.ndindex(*data.shape[:leading])
            ]
            taken = np.reshape(numbers, data.shape[:leading]) < file.attributes.sequenceCount
            found.append(raster.as_acquired(np.asarray(taken)))
    return found if raw else stitched(found)


class _Frames:
    """The file's frames. The library maps the file, so only the window asked for is loaded."""

    def __init__(self, file: nd2.ND2File, watched: WatchedFile) -> None:
        self._file, self._watched = file, watched
        self._loops = {a: length for a, length in file.sizes.items() if a not in _WITHIN_A_FRAME}
        # Blue is stored first, except in the old files that hold JPEG 2000.
        self._blue_first = "S" in file.sizes and not file.is_legacy

    def number(self, position: int, index: Index) -> int:
        """A frame's place in the order of acquisition."""
        others = iter(index)
        place = [position if axis == "P" else next(others) for axis in self._loops]
        return int(np.ravel_multi_index(place, list(self._loops.values()))) if place else 0

    def read(self, position: int, index: Index, key: Key) -> NDArray[Any]:
        self._watched.check()
        with self._file:
            frame = self._file.read_frame(self.number(position, index))
            window = np.array((frame[..., ::-1] if self._blue_first else frame)[key])
            del frame  # a view of the mapping, which closes with the file
        return window


def _metadata(file: nd2.ND2File) -> Metadata:
    channels = getattr(file.metadata, "channels", None) or []
    # The library gives 1 µm for what was never calibrated.
    across, down, deep = channels[0].volume.axesCalibrated if channels else (False,) * 3
    voxel = file.voxel_size()
    return Metadata(
        pixel_size(voxel.y, voxel.x, "µm") if across and down else None,
        micrometres(voxel.z, "µm") if deep else None,
        [each.channel.name for each in channels],
    )


def _points(file: nd2.ND2File) -> dict[int, dict[str, Any]]:
    return {
        number: {"scene": point.name or "", "stage_position": point.stagePositionUm[1::-1]}
        for loop in file.experiment
        if loop.type == "XYPosLoop"
        for number, point in enumerate(loop.parameters.points)
    }
