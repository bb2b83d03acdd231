"""Nikon ND2. Each stage position is an image of its own."""

import contextlib
import functools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from napari_bpt_retrieval.engine.images.metadata import Metadata
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Frames, Key, Raster


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    def read(numbers: Any, index: Plane, key: Key) -> Any:
        with file:  # the library maps it, so only the window is loaded
            frame = file.read_frame(int(numbers[index]))
            window = np.array((frame[..., ::-1] if is_blue_first else frame)[key])
            del frame  # a view of the mapping, which closes with the file
        return window

    with nd2.ND2File(path) as file:
        # Blue is stored first, except in the old files that hold JPEG 2000.
        is_blue_first = "S" in file.sizes and not file.is_legacy
        loops = {axis: n for axis, n in file.sizes.items() if axis not in "CYXS"}
        sizes = {axis: n for axis, n in file.sizes.items() if axis != "P"}
        order = np.arange(math.prod(loops.values())).reshape([*loops.values()])
        by_position = np.moveaxis(order, [*loops].index("P"), 0) if "P" in loops else [order]
        metadata, points, found = _read_metadata(file), _read_points(file), []
        for position, numbers in enumerate(by_position):
            read_own = functools.partial(read, numbers)
            data = Frames([*sizes.values()], file.dtype, numbers.ndim, read_own, path)
            own = metadata._replace(**points.get(position, {}))
            # A run that was stopped early still states all the frames that were planned.
            taken = numbers < file.attributes.sequenceCount
            found.append(replace(own.raster([data], "".join(sizes), setting), taken=taken))
    return found


def _read_metadata(file: nd2.ND2File) -> Metadata:
    channels = getattr(file.metadata, "channels", None) or []
    # The library gives 1 µm for what was never calibrated.
    is_known = channels[0].volume.axesCalibrated if channels else (False,) * 3
    width, height, depth = np.multiply(file.voxel_size(), is_known)
    return Metadata.of("µm", height, width, depth, channel_names=[c.channel.name for c in channels])


def _read_points(file: Any) -> dict[int, dict[str, Any]]:
    """The name and place of each position, or the place of a file's only one."""
    points = {
        number: {"scene": point.name or "", "stage_positions": point.stagePositionUm[1::-1]}
        for loop in file.experiment
        if loop.type == "XYPosLoop"
        for number, point in enumerate(loop.parameters.points)
    }
    with contextlib.suppress(Exception):  # old and unfinished files do not tell
        if not points:
            place = file.frame_metadata(0).channels[0].position.stagePositionUm
            points[0] = {"stage_positions": place[1::-1]}
    return points
