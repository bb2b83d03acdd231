"""One image that is stored in several files."""

import functools
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.files import file_rasters
from napari_bpt_retrieval.engine.images.naming import is_numbered
from napari_bpt_retrieval.engine.images.picture import COLOUR_NAMES, default_channel_names
from napari_bpt_retrieval.engine.images.raster import Key, Raster
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WindowedFrames, window_of
from napari_bpt_retrieval.engine.images.unreadable import explained

_NAME_LISTS = ("files", "channels", "sidecars")


@dataclass(frozen=True)
class FileSet:
    """The files of one image, which goes by the path of the first.

    Files that their names join, and a DICOM series, are listed slice by slice, with the channels of
    a slice together. Other files that their own metadata joins have neither `channels` nor
    `slices`, and some may be missing: the first file's reader puts them together.
    """

    files: tuple[str, ...]  # relative to `folder`
    channels: tuple[str, ...] = ()  # as the files' names call them
    slices: int = 1
    sidecars: tuple[str, ...] = ()  # that it is also read from, and that other images may share
    folder: Path = Path()
    home_slice: int | None = None  # that of the file by which a user named the image

    def __fspath__(self) -> str:
        return str(self.folder / self.files[0])

    @property
    def paths(self) -> list[Path]:
        """Every file that the image is read from."""
        return [self.folder / file for file in (*self.files, *self.sidecars)]

    @property
    def is_by_name(self) -> bool:
        return bool(self.channels) or self.slices > 1

    def under(self, folder: Path) -> Self:
        return replace(self, folder=folder)

    def opened_by(self, file: str) -> Self:
        """The image as one of its files names it, so that a flat mask lies on that slice."""
        if not self.is_by_name:  # its reader goes by the first file
            return replace(self, files=tuple(dict.fromkeys([file, *self.files])))
        number = self.files.index(file) // (len(self.channels) or 1)
        return replace(self, home_slice=number if self.slices > 1 else None)

    def summary(self) -> str:
        """Such as "6 files as 2 channels (w1, w2) and 3 slices"."""
        parts = []
        if self.channels[1:]:
            parts.append(f"{len(self.channels)} channels ({', '.join(self.channels)})")
        if self.slices > 1:
            parts.append(f"{self.slices} slices")
        return f"{len(self.files)} files as {' and '.join(parts) or 'their metadata says'}"

    def to_json(self, spell: Callable[[str], str]) -> dict[str, Any]:
        lists = {key: [*map(spell, getattr(self, key))] for key in _NAME_LISTS}
        return lists | {"slices": self.slices}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], spell: Callable[[str], str]) -> Self:
        files, channels, sidecars = (tuple(map(spell, data[key])) for key in _NAME_LISTS)
        return cls(files, channels, int(data["slices"]), sidecars)


def channel_layout(rasters: Sequence[Raster]) -> tuple[Any, ...] | None:
    """What the files of one image must have in common; None unless it is grey or plain RGB."""
    one = rasters[0]
    is_plain = one.colour or (len(one.names) == 1 and not one.alpha)
    if len(rasters) > 1 or not is_plain or one.decode or not one.frames_taken.all():
        return None
    return one.plane_axes, one.plane_counts, one.shape(), one.orientation, one.negated_from


def joined_raster(files: FileSet, setting: str | None) -> Raster:
    """The image that files joined by name make. Only those of the first slice are opened now."""
    paths, count = files.paths, len(files.channels) or 1

    def read_header(path: Path) -> list[Raster]:
        with explained(path.name):
            return file_rasters(path, setting)

    layout = channel_layout(read_header(paths[0]))

    @functools.lru_cache(maxsize=count)  # a member may keep all its decoded pixels
    def member(number: int) -> Raster:
        rasters = read_header(paths[number])
        if layout is None or channel_layout(rasters) != layout:
            name = posixpath.basename(files.files[number])
            raise ImageError(f"{name} is not a grey image of the same size as the others")
        return rasters[0]

    def read(level: int, index: Index, key: Key) -> NDArray[Any]:
        *plane, z, channel = index
        number = z * count + channel
        raster = member(number)
        with explained(paths[number].name):
            block = raster.block(tuple(plane), window_of(key), level)
        # A tinted channel has its values in its strongest primary.
        return np.asarray(block[..., :3].max(axis=2).astype(dtype, casting="safe", copy=False))

    members = [member(number) for number in range(count)]
    first = members[0]
    dtype = np.result_type(*(each.levels[0].dtype for each in members))
    leading = (*first.plane_counts, files.slices, count)
    shapes = _shared_levels(members) if files.slices == 1 else [first.shape()]
    levels = [
        WindowedFrames((*leading, *shape), dtype, len(leading), functools.partial(read, level))
        for level, shape in enumerate(shapes)
    ]
    # Two pairs of slices, since one may lie across a gap.
    ends = [] if first.depth is None or files.channels else [1, files.slices - 1]
    steps = [abs((member(z).depth or 0) - (member(z - 1).depth or 0)) for z in ends]
    return replace(
        first,
        levels=levels,
        colour=False,
        alpha=False,
        taken=None,
        scanned=None,
        z_spacing=min(steps, default=0) or first.z_spacing,
        axes=first.plane_axes + ("Z" if files.slices > 1 else "Q") + "CYX",
        channel_names=_channel_names(files, members),
        pixel_size=next((each.pixel_size for each in members if each.pixel_size), None),
        home=None if files.home_slice is None or first.plane_axes else (files.home_slice,),
    )


def _shared_levels(members: list[Raster]) -> list[tuple[int, int]]:
    """The shapes of the levels of the members' pyramids, if all have the same."""
    pyramids = [[each.shape(level) for level in range(len(each.levels))] for each in members]
    alike = all(pyramid == pyramids[0] for pyramid in pyramids)
    return pyramids[0] if alike else pyramids[0][:1]


def _channel_names(files: FileSet, members: list[Raster]) -> tuple[str, ...]:
    """A dye in the file's name, or else the name in its metadata, or else its number."""
    stated = tuple(each.names[0] for each in members)
    telling = len(set(stated) - {*default_channel_names(1), *COLOUR_NAMES}) == len(members)
    return stated if telling and all(map(is_numbered, files.channels)) else files.channels
