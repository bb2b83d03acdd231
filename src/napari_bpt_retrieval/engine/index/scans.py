"""Tile scans with a file for each tile, which are one image so that their overlaps count once."""

import contextlib
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from napari_bpt_retrieval.engine.errors import ImageError, check_stop
from napari_bpt_retrieval.engine.images.file_sets import OPEN_TILES, FileSet, stored_rasters
from napari_bpt_retrieval.engine.images.files import reader_name
from napari_bpt_retrieval.engine.images.grouping import Grouper
from napari_bpt_retrieval.engine.images.mosaic import MERGED, find_mosaics, has_extent
from napari_bpt_retrieval.engine.images.naming import natural_order, series_of
from napari_bpt_retrieval.engine.images.raster import Raster

_WITH_POSITIONS = {"tiff", "zeiss", "nikon", "leica", "ome_zarr", ""}  # a Zarr may have any name


def find_scans(
    images: Mapping[str, FileSet], earlier: Mapping[str, FileSet], grouper: Grouper
) -> Iterator[FileSet]:
    """Yield the mosaics that `images` make. The `earlier` ones stand unless a tile has come."""
    nearby = defaultdict(list)  # in one folder, or in folders such as Pos0 and Pos1
    for path in images:
        if reader_name(f"{grouper.folder}/{path}") in _WITH_POSITIONS:
            nearby[series_of(posixpath.dirname(path))].append(path)
    for paths in nearby.values():
        is_placed: dict[str, bool] = {}  # one sound file speaks for those that are numbered like it
        for path in (p for p in paths if grouper.as_before(p) is None):
            if series_of(path) not in is_placed and (
                rasters := _open_rasters(images[path], grouper)
            ):
                is_placed[series_of(path)] = len(rasters) == 1 and bool(rasters[0].stage_positions)
        if any(is_placed.values()):
            yield from _mosaics([images[p] for p in sorted(paths, key=natural_order)], grouper)
        else:
            yield from (earlier[path] for path in paths if path in earlier)


def merged_copies(scan: FileSet, paths: Collection[str], grouper: Grouper) -> Iterator[str]:
    """Yield those of the paths that another program has stitched from a scan's tiles."""
    for path in paths:
        words = _words(MERGED.sub(" ", posixpath.splitext(path)[0]).removesuffix(".ome"))
        if words <= _words(scan.files[0]):
            both = _open_rasters(FileSet((path,)), grouper)[:1] + _open_rasters(scan, grouper)
            if len(both) == 2 and has_extent(*(each.shape() for each in both)):
                yield path


def _mosaics(images: list[FileSet], grouper: Grouper) -> Iterator[FileSet]:
    @functools.lru_cache(OPEN_TILES)
    def tile_at(number: int) -> Raster | None:
        return rasters[0] if len(rasters := _open_rasters(images[number], grouper)) == 1 else None

    names = [each.files[0] for each in images]
    for numbers, corners in find_mosaics(tile_at, names, may_be_unrelated=True):
        tiles = tuple(images[number] for number in numbers)
        files = tuple(file for tile in tiles for file in tile.files)
        sidecars = tuple(dict.fromkeys(file for tile in tiles for file in tile.sidecars))
        yield FileSet(files, (), 1, sidecars, tiles=tiles, corners=(*map(tuple, corners.tolist()),))


def _open_rasters(image: FileSet, grouper: Grouper) -> list[Raster]:
    check_stop(grouper.stop)
    with contextlib.suppress(ImageError):  # indexing will report it
        return stored_rasters(image.under(grouper.folder), grouper.axes)
    return []


def _words(path: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", path.casefold()))
