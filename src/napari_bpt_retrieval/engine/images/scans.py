"""Tile scans with a file for each tile, which are one image so that their overlaps count once."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from napari_bpt_retrieval.engine.images.file_sets import OPEN_TILES, FileSet
from napari_bpt_retrieval.engine.images.files import reader_name
from napari_bpt_retrieval.engine.images.grouping import Grouper
from napari_bpt_retrieval.engine.images.mosaic import MERGED, find_mosaics, has_extent
from napari_bpt_retrieval.engine.images.naming import NO_GROUPING, natural_order, series_of
from napari_bpt_retrieval.engine.images.raster import Raster

_WITH_POSITIONS = {"tiff", "zeiss", "nikon", "leica", "ome_zarr", ""}  # a Zarr may have any name


def find_scans(
    images: Iterable[FileSet], unchanged: Iterable[FileSet], grouper: Grouper
) -> Iterator[FileSet]:
    """Yield the mosaics that `images` make. The `unchanged` ones stand unless a tile has come."""
    earlier = {each.files[0]: each for each in unchanged if each.tiles}
    nearby = defaultdict[str, dict[str, FileSet]](dict)  # in one folder, or in Pos0, Pos1 and so on
    for image in images if grouper.grouping != NO_GROUPING else ():
        if reader_name(f"{grouper.folder}/{(path := image.files[0])}") in _WITH_POSITIONS:
            nearby[series_of(posixpath.dirname(path))][path] = image
    for own in nearby.values():
        is_placed: dict[str, bool] = {}  # one sound file speaks for those that are numbered like it
        for path in (path for path in own if path not in grouper.unchanged):
            if series_of(path) not in is_placed and (source := grouper.open(own[path])):
                first, *others = source.rasters
                is_placed[series_of(path)] = bool(first.stage_positions) and not others
        if any(is_placed.values()):
            yield from _stitch([own[path] for path in sorted(own, key=natural_order)], grouper)
        else:
            yield from (earlier[path] for path in own if path in earlier)


def find_stitched_copies(
    scans: list[FileSet], paths: Iterable[str], grouper: Grouper
) -> Iterator[str]:
    """Yield those of the paths that another program has stitched from one of the scans' tiles."""
    names = {scan.files[0]: (scan, _split_words(scan.files[0])) for scan in scans}
    for path in (p for p in paths if p not in names and MERGED.search(posixpath.basename(p))):
        words = _split_words(MERGED.sub(" ", posixpath.splitext(path)[0]).removesuffix(".ome"))
        for scan in (scan for scan, own in names.values() if words <= own):
            copy, mosaic = grouper.open(FileSet((path,))), grouper.open(scan)
            if copy and mosaic and has_extent(copy.planes[0].shape, mosaic.planes[0].shape):
                yield path


def _stitch(images: list[FileSet], grouper: Grouper) -> Iterator[FileSet]:
    @functools.lru_cache(OPEN_TILES)
    def tile_at(number: int) -> Raster | None:
        source = grouper.open(images[number])
        return source.rasters[0] if source and len(source.rasters) == 1 else None

    names = [each.files[0] for each in images]
    for numbers, corners in find_mosaics(tile_at, names, may_be_unrelated=True):
        tiles = tuple(images[number] for number in numbers)
        files = tuple(file for tile in tiles for file in tile.files)
        sidecars = tuple(dict.fromkeys(file for tile in tiles for file in tile.sidecars))
        yield FileSet(files, (), 1, sidecars, tiles=tiles, corners=(*map(tuple, corners.tolist()),))


def _split_words(path: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", path.casefold()))
