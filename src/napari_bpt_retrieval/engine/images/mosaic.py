"""Tiles that overlap on the stage, read as one picture with transparent gaps."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse, spatial

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.geometry import Shape, size_of, slices_of, window_of
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import MAX_PLANE_PIXELS, Frames, Key, Raster

MERGED = re.compile(r"merg(?:ed?|ing)|stitch(?:ed)?|fused|mosaic", re.IGNORECASE)
"""In the name of an image that another program has made of tiles."""

OPEN_TILES = 16
"""How many of a mosaic's files stay open. Each may keep its decoded pixels."""

_SAME_PLACE = 0.4  # of a tile's side: a nearer image is a second look, and no neighbour
_SAME_EXTENT = 0.1  # how far two ways of stitching differ in size
_COMPARED_PAIRS = 16
_GRAIN, _SHADING = 3, 31  # px; overlaps are compared in what lies between these sizes
_AGREEING = 0.5  # a correlation that unrelated overlaps do not reach
_MIRRORINGS = (1, 1), (1, -1), (-1, 1), (-1, -1)


def stitch(rasters: Sequence[Raster], *, is_scan: bool = False) -> list[Raster]:
    """The images of a file, where tiles give way to mosaics at the end. None changes its number."""
    found, names = list(rasters), [f"{each.scene} {n}" for n, each in enumerate(rasters)]
    for number, raster in enumerate(rasters):
        if counts := np.shape(raster.stage_positions)[:-1]:
            tiles = [_cut_tile(raster, index) for index in np.ndindex(*counts)]
            if len(joined := stitch(tiles, is_scan="M" in raster.axes)) > len(tiles):
                found[number] = replace(raster, taken=False)
                found += [each for each in joined if each.planes]
    merged = [number for number, each in enumerate(rasters) if MERGED.search(each.scene)]
    for numbers, corners in find_mosaics(rasters.__getitem__, names, is_scan=is_scan):
        found.append(mosaic := paste_tiles([rasters[n] for n in numbers].__getitem__, corners))
        copies = [n for n in merged if has_extent(rasters[n].shape(), mosaic.shape())]
        for number in (*numbers, *copies):
            found[number] = replace(rasters[number], taken=False)
    return found


def has_extent(shape: Shape, mosaic: Shape) -> bool:
    """Whether an image is of a size to show a whole mosaic, however it is turned."""
    return np.allclose(sorted(shape), sorted(mosaic), _SAME_EXTENT)


def find_mosaics(
    tile_at: Any, names: Sequence[str], *, is_scan: bool = False, may_be_unrelated: bool = False
) -> Iterator[tuple[Longs, Longs]]:
    """Yield the numbers of the images in each group of touching tiles, and their corners.

    `tile_at` gives an image by its number, or None. Unless a file says that they are a scan, tiles
    must show the same in their overlaps: a sample of all, or of each group if `may_be_unrelated`.
    """
    alike: defaultdict[Any, list[Any]] = defaultdict(list)
    stage = np.zeros((len(names), 2))
    for number, tile in enumerate(map(tile_at, range(len(names)))):
        if tile and np.shape(tile.stage_positions) == (2,) and tile.pixel_size:
            stage[number] = np.nan_to_num(tile.stage_positions)
            kind = tile.shape(), tile.pixel_size, tile.plane_counts, tile.names, tile.dtype
            alike[kind] += [(-tile.acquired.sum(), number)] * bool(tile.planes and not tile.decode)
    split = (re.findall(r"\d+|[^\W\d_]+", name) for name in names)
    words = np.array([*itertools.zip_longest(*split, fillvalue="")]).T
    for (shape, pixel_size, *_), tiles in alike.items():
        fullest_first = np.array([number for _, number in sorted(tiles)])
        reach = _SAME_PLACE * np.multiply(shape, pixel_size).min()
        if not (rounds := [*_split_rounds(fullest_first, stage, words, reach)]):
            continue
        numbers, layers = np.concatenate(rounds), np.repeat(range(len(rounds)), [*map(len, rounds)])
        # A camera may be turned or mirrored against the stage, which few files state. So all eight
        # ways are tried. In a scan, the stated one stands unless another agrees, and better.
        turns = stage[numbers], stage[numbers, ::-1]
        ways = [at * signs / pixel_size for at in turns for signs in _MIRRORINGS]
        layouts = [np.c_[np.rint(way).astype(np.int64), layers] for way in ways]
        scores = [_correlate_overlaps(tile_at, numbers, places, shape) for places in layouts]
        scores[0] = max(scores[0], _AGREEING * is_scan)
        pairs = _find_neighbours(places := layouts[np.argmax(scores)], shape)
        groups = connect(pairs, len(numbers))
        for own in (groups == group for group in np.unique(groups[pairs])):
            corners, score = places[own, :2] - places[own, :2].min(axis=0), max(scores)
            if may_be_unrelated:
                score = _correlate_overlaps(tile_at, numbers[own], places[own], shape)
            if score >= _AGREEING and np.prod(corners.max(axis=0) + shape) <= MAX_PLANE_PIXELS:
                yield numbers[own], corners


def paste_tiles(tile_at: Callable[[int], Raster], corners: Longs) -> Raster:
    """One picture with the planes of the first tile. The others are opened as they are read."""
    first = tile_at(0)
    boxes = np.hstack([corners, corners + first.shape()])
    shape = (*first.plane_counts, *boxes[:, 2:].max(axis=0), len(first.names) + first.alpha)

    def pasted(dtype: Any, read_tile: Callable[[Raster, Plane, Any], Any]) -> Frames:
        def read(plane: Plane, key: Key) -> NDArray[Any]:
            pixels = np.zeros((*size_of(window_of(key)), shape[-1]), dtype)
            for number, part, place in clip_boxes(boxes, key):
                if (tile := tile_at(number)).acquired[plane][first.planes[plane]].all():
                    pixels[place] = read_tile(tile, plane, part - np.tile(corners[number], 2))
            return pixels[..., key[2]]

        return Frames(shape, dtype, len(first.plane_counts), read)

    return replace(
        first,
        levels=[pasted(first.levels[0].dtype, Raster.block)],
        scanned=pasted(bool, lambda *_: True),
        axes=first.plane_axes + ("YXS" if first.colour else "YXC"),
        taken=first.acquired[..., None, None, : 1 if first.alpha else None],
        stage_positions=(),
    )


def clip_boxes(boxes: Longs, key: Key) -> Iterator[tuple[int, Any, tuple[slice, slice]]]:
    """Each box that reaches into a window: its number, that part, and the part's place there."""
    start, stop = np.tile(np.reshape(window_of(key), (2, 2)), 2)
    parts = np.clip(boxes, start, stop)
    for number in np.flatnonzero((parts[:, :2] < parts[:, 2:]).all(axis=1)).tolist():
        yield number, parts[number], slices_of(parts[number] - start)


def connect(pairs: Longs, count: int) -> Longs:
    """Return the connected component of each of `count` nodes. That of the first is 0."""
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (count, count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def _cut_tile(raster: Raster, index: Plane) -> Raster:
    """One of the tiles that lie along a raster's first axes."""
    data, positions = raster.levels[0], np.array(raster.stage_positions)
    counts = positions.shape[:-1]
    own = [np.s_[i : i + 1] if n > 1 else np.s_[:] for i, n in zip(index, counts, strict=True)]
    taken = np.broadcast_to(np.transpose(raster.taken), data.shape[::-1]).T[*own]

    def read(_: Plane, key: Key) -> Any:
        return data[tuple(i or part for i, part in itertools.zip_longest(index, key))]

    frames = Frames(taken.shape, data.dtype, 0, read)
    return replace(raster, levels=[frames], taken=taken, stage_positions=positions[index].tolist())


def _split_rounds(
    numbers: Longs, stage: Doubles, words: NDArray[Any], reach: float
) -> Iterator[Longs]:
    """Part tiles that lie at one place by the word in their names that tells the time or slide."""
    if len(numbers) < 2:
        return
    distances, nearest = spatial.KDTree(stage[numbers]).query(stage[numbers], 2, p=np.inf)
    if not (is_repeated := distances[:, 1] < reach).any():
        yield numbers
        return
    one, other = words[numbers[nearest[is_repeated]].T]
    telling = words[numbers, (one != other).any(axis=0).argmax()]
    parts = [numbers[~is_repeated]]  # a running number tells nothing, so those stay apart
    if 1 < len(rounds := np.unique(telling)) <= len(numbers) / 2:
        parts = [numbers[telling == word] for word in rounds]
    for part in parts:
        yield from _split_rounds(part, stage, words, reach)


def _correlate_overlaps(tile_at: Any, numbers: Longs, places: Longs, shape: Shape) -> float:
    """The correlation of the details that some of the tiles show in their overlaps."""
    pairs, products = _find_neighbours(places, np.subtract(shape, _GRAIN + 1)), np.zeros(3)
    # Every nth pair of a grid may have one direction, which would leave the other open.
    for pair in np.random.default_rng(0).permutation(pairs)[:_COMPARED_PAIRS]:
        tiles, shift = [*map(tile_at, numbers[pair])], (places[pair[1]] - places[pair[0]])[:2]
        shared = np.argwhere((tiles[0].acquired & tiles[1].acquired).all(axis=-1)).tolist()
        for plane in shared[len(shared) // 2 :][:1]:
            boxes = (np.clip([*by, *by + shape], 0, shape * 2).tolist() for by in (shift, -shift))
            with contextlib.suppress(ImageError):  # reading it as an image will report why
                a, b = map(_band_pass, map(Raster.block, tiles, [tuple(plane)] * 2, boxes))
                products += [np.vdot(a, b), np.vdot(a, a), np.vdot(b, b)]
    return float(products[0] / (np.sqrt(products[1] * products[2]) or 1))


def _band_pass(block: NDArray[Any]) -> Any:
    """Without the shading, which would agree with that of any other tile."""
    # An odd reflection carries a slope on, so it leaves no rim.
    values = np.nan_to_num(block.sum(2, dtype="f4"))
    padded = np.pad(values, _SHADING, "reflect", reflect_type="odd")
    details = ndimage.uniform_filter(padded, _GRAIN) - ndimage.uniform_filter(padded, _SHADING)
    return details[_SHADING:-_SHADING, _SHADING:-_SHADING]


def _find_neighbours(places: Longs, reach: Any) -> Longs:
    """Given each tile's top, left and round: the pairs of one round that lie within `reach`."""
    tree = spatial.KDTree(places / np.add([*reach, 0], 0.5))
    return np.array(sorted(tree.query_pairs(1, p=np.inf)), np.int64).reshape(-1, 2)
