"""How the smallest object to find sets the working resolution and the tiles."""

import itertools
import math
from dataclasses import dataclass

from napari_bpt_retrieval.engine.arrays import Overlaps
from napari_bpt_retrieval.engine.images.geometry import Shape, Window
from napari_bpt_retrieval.engine.images.picture import PlaneInfo

WORKING_SMALLEST = 10
"""The smallest object is this many pixels across at working resolution."""

TILE_OVERLAP = 160
"""Working pixels that neighbouring tiles share: a target up to this size is whole in one."""

_TILE_SIDE = 1024
_LONGEST_UNCUT_SIDE = 1100
# How much coarser each level is than the last. A ninth more pixels is cheap, and what is just too
# wide for one level is still over 50 px wide in the next.
_LEAST_COARSENING, MOST_COARSENING = 2, 3


@dataclass(frozen=True)
class Tile:
    """A part of a plane that gets a tree of its own."""

    window: Window
    working_shape: Shape
    level: int = 0  # above 0, it is there for what the seams of the level below cut


def smallest_object_for(
    info: PlaneInfo, setting: int | None, *, as_channels: bool = False
) -> float:
    """The smallest object to find, in pixels across.

    By default it is 10, so that fields of any size are counted alike. A photograph shows the same
    things however many pixels it has, so there it is at least 1% of the longer side.
    """
    if setting is not None:
        return float(setting)
    is_photograph = info.colour and info.pixel_size is None and not as_channels
    return max(WORKING_SMALLEST, max(info.shape) / 100 if is_photograph else 0.0)


def plan_tiles(shape: Shape, smallest: float) -> list[Tile]:
    """Cut a plane into overlapping tiles, row by row.

    What is wider than their overlap can be cut by a seam. So coarser levels follow, until one tile
    holds the whole plane.
    """
    return [
        Tile((top, left, bottom, right), (rows, columns), level)
        for level, scale in enumerate(_scales(shape, smallest))
        for top, bottom, rows in _spans(shape[0], scale)
        for left, right, columns in _spans(shape[1], scale)
    ]


def overlaps_below(shape: Shape, smallest: float, level: int) -> Overlaps | None:
    """Where the tiles of the next finer level overlap, if there is one."""
    if level == 0:
        return None
    scale = _scales(shape, smallest)[level - 1]
    rows, columns = (
        [(after[0], before[1]) for before, after in itertools.pairwise(_spans(length, scale))]
        for length in shape
    )
    return rows, columns


def _scales(shape: Shape, smallest: float) -> list[float]:
    """Each level's working pixels to a full-size pixel."""
    scales = [min(1.0, WORKING_SMALLEST / smallest)]
    while (side := round(max(shape) * scales[-1])) > _LONGEST_UNCUT_SIDE:
        coarsening = min(max(side / _TILE_SIDE, _LEAST_COARSENING), MOST_COARSENING)
        scales.append(scales[-1] / coarsening)
    return scales


def _spans(length: int, scale: float) -> list[tuple[int, int, int]]:
    """Each tile's start and stop in full-size pixels, and its length in working pixels."""
    working = max(1, round(length * scale))
    if working <= _LONGEST_UNCUT_SIDE:
        return [(0, length, working)]
    count = math.ceil((working - TILE_OVERLAP) / (_TILE_SIDE - TILE_OVERLAP))
    starts = [round(i * (working - TILE_OVERLAP) / count) for i in range(count + 1)]
    step = length / working
    return [
        (round(start * step), round((after + TILE_OVERLAP) * step), after + TILE_OVERLAP - start)
        for start, after in itertools.pairwise(starts)
    ]
