"""One image that is stored in several files."""

import bisect
import functools
import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.files import open_file
from napari_bpt_retrieval.engine.images.frames import Frames, Index, Key, window_of
from napari_bpt_retrieval.engine.images.mosaic import paste_tiles
from napari_bpt_retrieval.engine.images.naming import is_numbered
from napari_bpt_retrieval.engine.images.picture import COLOUR_NAMES, default_channel_names
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.unreadable import explain_errors

OPEN_TILES = 16
"""How many of a mosaic's files stay open. Each may keep its decoded pixels."""

_NAME_LISTS = ("files", "channels", "sidecars")


@dataclass(frozen=True)
class FileSet:
    """The files of one image, which goes by the path of the first.

    Files that their names join, and a DICOM series, are listed slice by slice, with the channels of
    a slice together. A mosaic has the files of all its `tiles`. Other files are joined by their own
    metadata, and some may be missing: the reader of any one puts them together.
    """

    files: tuple[str, ...]  # relative to `folder`
    channels: tuple[str, ...] = ()  # as the files' names call them
    slices: int = 1
    sidecars: tuple[str, ...] = ()  # that it is also read from, and that other images may share
    gaps: tuple[int, ...] = ()  # the slices that have no files
    tiles: tuple["FileSet", ...] = ()
    corners: tuple[tuple[int, ...], ...] = ()  # each tile's top and left
    folder: Path = Path()
    home: str | None = None  # the file by which a user named the image; a flat mask lies on it

    @classmethod
    def stack(
        cls, files: Sequence[str], channels: tuple[str, ...], depths: Sequence[float]
    ) -> Self:
        """Slices at these depths. Where a few are missing, the others keep their places."""
        steps = [abs(after - before) for before, after in itertools.pairwise(depths)]
        usual = statistics.median_low(steps or [1])
        places = [0, *itertools.accumulate(max(1, round(step / usual)) for step in steps)]
        gaps = sorted({*range(places[-1])} - {*places}) if places[-1] < 2 * len(steps) else []
        return cls(tuple(files), channels, len(depths) + len(gaps), gaps=tuple(gaps))

    def __fspath__(self) -> str:
        is_ours = self.is_by_name or self.tiles
        return str(self.folder / (self.home if self.home and not is_ours else self.files[0]))

    @property
    def paths(self) -> list[Path]:
        """Every file that the image is read from."""
        return [self.folder / file for file in (*self.files, *self.sidecars)]

    @property
    def is_by_name(self) -> bool:
        return bool(self.channels) or self.slices > 1

    def under(self, folder: Path, home: str | None = None) -> Self:
        return replace(self, folder=folder, home=home)

    def summary(self) -> str:
        """Such as "6 files as 2 channels (w1, w2) and 3 slices"."""
        parts = [f"{len(self.tiles)} overlapping tiles"] if self.tiles else []
        if self.channels[1:]:
            parts.append(f"{len(self.channels)} channels ({', '.join(self.channels)})")
        if self.slices > 1:
            parts.append(f"{self.slices} slices")
        return f"{len(self.files)} files as {' and '.join(parts) or 'their metadata says'}"

    def to_json(self, spell: Callable[[str], str]) -> dict[str, Any]:
        lists: dict[str, Any] = {key: [*map(spell, getattr(self, key))] for key in _NAME_LISTS}
        lists |= {"tiles": [tile.to_json(spell) for tile in self.tiles], "corners": self.corners}
        return lists | {"slices": self.slices, "gaps": self.gaps}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], spell: Callable[[str], str]) -> Self:
        files, channels, sidecars = (tuple(map(spell, data[key])) for key in _NAME_LISTS)
        tiles = tuple(cls.from_json(tile, spell) for tile in data.get("tiles", ()))
        gaps, corners = tuple(data.get("gaps", ())), tuple(map(tuple, data.get("corners", ())))
        return cls(files, channels, int(data["slices"]), sidecars, gaps, tiles, corners)


def open_rasters(image: Path | FileSet, setting: str | None) -> list[Raster]:
    """The images in a file, or in a set of files."""
    with explain_errors(Path(image).name):
        if isinstance(image, FileSet) and (image.tiles or image.is_by_name):
            return [(_mosaic if image.tiles else _join_files)(image, setting)]
        return open_file(Path(image).expanduser().absolute(), setting)


def channel_layout(rasters: Sequence[Raster]) -> tuple[Any, ...] | None:
    """What the files of one image must have in common; None unless it is grey or plain RGB."""
    one = rasters[0]
    is_plain = one.colour or (len(one.names) == 1 and not one.alpha)
    if len(rasters) > 1 or not is_plain or one.decode or not one.acquired.all():
        return None
    return one.plane_axes, one.plane_counts, one.shape(), one.orientation, one.negated_from


def _mosaic(files: FileSet, setting: str | None) -> Raster:
    @functools.lru_cache(OPEN_TILES)
    def tile_at(number: int) -> Raster:
        tile = files.tiles[number]
        home = files.home if files.home in tile.files else None
        return open_rasters(tile.under(files.folder, home), setting)[0]

    home = next((n for n, tile in enumerate(files.tiles) if files.home in tile.files), 0)
    (top, left), (rows, columns) = files.corners[home], tile_at(home).shape()
    mosaic = paste_tiles(tile_at, np.array(files.corners))
    return replace(
        mosaic, home=tile_at(home).home, home_tile=(top, left, top + rows, left + columns)
    )


def _join_files(files: FileSet, setting: str | None) -> Raster:
    """The image that files joined by name make. Only a few of them are opened now."""
    paths, count = files.paths, len(files.channels) or 1
    present = sorted({*range(files.slices)} - {*files.gaps})
    layout = channel_layout(open_rasters(paths[0], setting))

    @functools.lru_cache(maxsize=count)  # a member may keep all its decoded pixels
    def member(number: int) -> Raster:
        rasters = open_rasters(paths[number], setting)
        if layout is None or channel_layout(rasters) != layout:
            raise ImageError(
                f"{paths[number].name} is not a grey image of the same size as the others"
            )
        return rasters[0]

    def read(level: int, index: Index, key: Key) -> NDArray[Any]:
        *plane, z, channel = index
        raster = member(bisect.bisect_left(present, z) * count + channel)
        block = raster.block(tuple(plane), window_of(key), level)
        # A tinted channel has its values in its strongest primary.
        return np.asarray(block[..., :3].max(axis=2).astype(dtype, casting="safe", copy=False))

    members = [member(number) for number in range(count)]
    first = members[0]
    # The slices of a DICOM series tell their places, and only some may be rescaled to floats.
    further = [] if first.depth is None else [member(len(present) // 2), member(len(present) - 1)]
    extent = abs((further[-1].depth or 0) - (first.depth or 0)) if further else 0
    dtype = np.result_type(*(each.levels[0].dtype for each in members + further))
    leading = (*first.plane_counts, files.slices, count)
    pyramids = [[each.shape(level) for level in range(len(each.levels))] for each in members]
    is_shared = files.slices == 1 and all(pyramid == pyramids[0] for pyramid in pyramids)
    levels = [
        Frames((*leading, *shape), dtype, len(leading), functools.partial(read, level))
        for level, shape in enumerate(pyramids[0] if is_shared else pyramids[0][:1])
    ]
    has_home = files.home and files.slices > 1 and not first.plane_axes
    return replace(
        first,
        levels=levels,
        colour=False,
        alpha=False,
        taken=np.broadcast_to(np.isin(range(files.slices), present), leading[:-1]),
        scanned=None,
        z_spacing=extent / (files.slices - 1) if extent and count == 1 else first.z_spacing,
        axes=first.plane_axes + ("Z" if files.slices > 1 else "Q") + "CYX",
        channel_names=_channel_names(files, members),
        pixel_size=next((each.pixel_size for each in members if each.pixel_size), None),
        home=(present[files.files.index(files.home) // count],) if has_home else None,
    )


def _channel_names(files: FileSet, members: list[Raster]) -> tuple[str, ...]:
    """A dye in the file's name, or else the name in its metadata, or else its number."""
    stated = tuple(each.names[0] for each in members)
    telling = len(set(stated) - {*default_channel_names(1), *COLOUR_NAMES}) == len(members)
    return stated if telling and all(map(is_numbered, files.channels)) else files.channels
