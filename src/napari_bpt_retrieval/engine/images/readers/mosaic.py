"""Tiles that overlap on the stage, read as one picture with transparent gaps."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse, spatial

from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.images.raster import Key, Raster
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WindowedFrames, window_of
from napari_bpt_retrieval.engine.images.windows import size_of, slices_of

_SAME_PLACE = 0.25  # of a tile's side: a nearer image is a second look, and no neighbour
_COMPARED_PAIRS = 8
_GRAIN, _SHADING = 3, 31  # px; overlaps are compared in what lies between these sizes
_AGREEING = 0.3  # a correlation that unrelated overlaps do not reach


def stitched(rasters: Sequence[Raster], *, is_scan: bool = False) -> list[Raster]:
    """The rasters, where each group of touching tiles gives way to a mosaic at the list's end.

    Unless the file says that they are a scan, the tiles must show the same in their overlaps.
    """
    alike = defaultdict(list)
    for each in rasters:
        if each.stage_position and each.pixel_size and each.frames_taken.any():
            alike[each.axes, each.levels[0].shape, each.names, each.pixel_size].append(each)
    mosaics, used = [], set[Raster]()
    for tiles in (tiles for tiles in alike.values() if len(tiles) > 1):
        corners, agreement = _corners(tiles, is_scan)
        pairs, count = _neighbours(corners, tiles[0], 1), len(tiles)
        graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (count, count))
        groups = sparse.csgraph.connected_components(graph, directed=False)[1]
        repeated = groups[_neighbours(corners, tiles[0], _SAME_PLACE)]
        for group in np.setdiff1d(groups[pairs], repeated) if agreement >= _AGREEING else ():
            own = [tile for tile, number in zip(tiles, groups, strict=True) if number == group]
            mosaics.append(_mosaic(own, corners[groups == group]))
            used.update(own)
    return [each.emptied() if each in used else each for each in rasters] + mosaics


def coverage(like: WindowedFrames, boxes_of: Callable[[Index], Longs]) -> WindowedFrames:
    """Which of the frames' pixels were scanned, given the boxes of each frame's tiles."""

    def read(index: Index, key: Key) -> NDArray[np.bool_]:
        window = window_of(key)
        covered = np.zeros((*size_of(window), *like.shape[like.leading + 2 :]), bool)
        for _, part in _parts(boxes_of(index), window):
            covered[slices_of(part - np.tile(window[:2], 2))] = True
        return covered[(..., *key[2:])]

    return WindowedFrames(like.shape, bool, like.leading, read)


def _mosaic(tiles: list[Raster], corners: Longs) -> Raster:
    first, corners = tiles[0], corners - corners.min(axis=0)
    boxes = np.hstack([corners, corners + first.shape()])
    dtype, depth = first.levels[0].dtype, len(first.names) + first.alpha

    def boxes_of(plane: Index) -> Longs:
        return np.where([[bool(tile.channels_in(plane))] for tile in tiles], boxes, 0)

    def read(plane: Index, key: Key) -> NDArray[Any]:
        window = window_of(key)
        pixels = np.zeros((*size_of(window), depth), dtype)
        for number, part in _parts(boxes_of(plane), window):
            block = tiles[number].block(plane, tuple(part - np.tile(corners[number], 2)))
            pixels[slices_of(part - np.tile(window[:2], 2))] = block
        return pixels[..., key[2]]

    shape = (*first.plane_counts, *boxes[:, 2:].max(axis=0), depth)
    frames = WindowedFrames(shape, dtype, len(first.plane_counts), read)
    axes = first.plane_axes + ("YXS" if first.colour else "YXC")
    taken = np.any([tile.frames_taken for tile in tiles], axis=0)
    return replace(
        first, levels=[frames], axes=axes, taken=taken, scanned=coverage(frames, boxes_of)
    )


def _parts(boxes: Longs, window: Sequence[int]) -> list[tuple[Any, Any]]:
    """The number of each box that reaches into the window, with the part of it that does."""
    parts = np.clip(boxes, np.tile(window[:2], 2), np.tile(window[2:], 2))
    return [(n, parts[n]) for n in np.flatnonzero((parts[:, :2] < parts[:, 2:]).all(axis=1))]


def _neighbours(corners: Longs, tile: Raster, reach: float) -> Longs:
    """The pairs of tiles that lie at most `reach` times their size apart, in order."""
    tree = spatial.KDTree(corners / np.add(tile.shape(), 0.5))
    return np.array(sorted(tree.query_pairs(reach, p=np.inf)), np.int64).reshape(-1, 2)


def _corners(tiles: list[Raster], is_scan: bool) -> tuple[Longs, float]:
    """Where the tiles lie, in pixels, and how well their overlaps agree.

    A camera may be turned or mirrored against the stage, which few files state. So all eight ways
    are tried. In a scan, the stated one stands unless another agrees, and better.
    """
    stage, shape = np.array([tile.stage_position for tile in tiles]), tiles[0].shape()

    @functools.cache
    def picture(number: int) -> Any:
        """A tile's details. Its shading would agree with that of any other tile."""
        planes = list(tiles[number].planes())
        values = tiles[number].block(planes[len(planes) // 2], (0, 0, *shape)).sum(2, dtype="f4")
        # An odd reflection carries a slope on, so it leaves no rim.
        padded = np.pad(values, _SHADING, "reflect", reflect_type="odd")
        details = ndimage.uniform_filter(padded, _GRAIN) - ndimage.uniform_filter(padded, _SHADING)
        return details[_SHADING:-_SHADING, _SHADING:-_SHADING]

    def agreement(corners: Longs) -> float:
        pairs, products = _neighbours(corners, tiles[0], 1), np.zeros(3)
        for one, other in pairs[:: len(pairs) // _COMPARED_PAIRS + 1]:
            shift = corners[other] - corners[one]
            boxes = (np.clip([*by, *by + shape], 0, shape * 2) for by in (shift, -shift))
            a, b = (picture(n)[slices_of(box)] for n, box in zip((one, other), boxes, strict=True))
            products += [np.vdot(a, b), np.vdot(a, a), np.vdot(b, b)]
        return float(products[0] / (np.sqrt(products[1] * products[2]) or 1))

    ways = itertools.product((stage, stage[:, ::-1]), itertools.product((1, -1), repeat=2))
    layouts = [np.rint(at * signs / tiles[0].pixel_size).astype(np.int64) for at, signs in ways]
    scores = [agreement(corners) for corners in layouts]
    if is_scan:
        scores[0] = max(scores[0], _AGREEING)
    return layouts[np.argmax(scores)], max(scores)
