"""Hits grouped by image, on the pixel grid that the image's file stores.

napari, ImageJ and most readers show a file's pixels without turning them by its EXIF tag, so
that is the grid that a mask in a file has to fit.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images import (
    Plane,
    PlaneInfo,
    Shape,
    Source,
    Window,
    as_stored,
    stored_window,
    turned_shape,
)
from napari_bpt_retrieval.engine.search import Frame, Hit

_UNFIT_FOR_FILE_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|^\.+$')


@dataclass(frozen=True, eq=False)
class PlacedHit:
    """A flat hit, or one section of a volume."""

    id: int  # from 1, in the order given; a volume's sections share it
    hit: Hit
    plane: Plane  # within its series
    box: Window  # as stored
    orientation: int

    def crop(self) -> NDArray[Any]:
        return as_stored(self.hit.crop(), self.orientation)

    def regions(self) -> Iterator[tuple[int, NDArray[np.bool_]]]:
        """Each query label that the hit has, and its mask within `box`."""
        crop = self.crop()
        for label in np.unique(crop[crop > 0]):
            yield int(label), crop == label


@dataclass(frozen=True, eq=False)
class ImageHits:
    """The hits in one file, or in one series of a file that has several."""

    path: str
    name: str  # of its exported files, without a suffix
    series: int | None
    shape: Shape  # as stored
    plane_axes: str
    plane_counts: tuple[int, ...]
    channel_count: int  # as ImageJ counts them: 8-bit colour is one
    orientation: int
    pixel_size: tuple[float, float] | None  # as stored
    z_spacing: float | None
    hits: list[PlacedHit]

    def depth_and_time(self, plane: Plane) -> tuple[int, int]:
        """A plane's z and t, for programs that know no other axes. The others count as z."""
        z = t = 0
        for axis, index, count in zip(self.plane_axes, plane, self.plane_counts, strict=True):
            z, t = (z, t * count + index) if axis == "T" else (z * count + index, t)
        return z, t


def by_file(hits: Sequence[Hit]) -> dict[str, list[tuple[int, Hit]]]:
    """The hits in each file, with their IDs."""
    grouped = defaultdict(list)
    for number, hit in enumerate(hits, start=1):
        grouped[hit.path.as_posix()].append((number, hit))
    return grouped


def place_hits(
    hits: Sequence[Hit], others: Iterable[str], empty: Mapping[str, Callable[[], Source]]
) -> list[ImageHits]:
    """`others` are the paths of the folder's other images, whose names the files must avoid.

    The files in `empty` are listed even if they have no hits.
    """
    files = {path: list[tuple[int, Hit]]() for path in empty} | by_file(hits)
    names = _FileNames({*files, *others})
    images = []
    for path, whole in sorted(files.items()):
        planes = (whole[0][1].open_source if whole else empty[path])().planes
        if whole and (stack := whole[0][1].stack) and not planes[0].plane_axes.startswith("P"):
            planes = [replace(planes[-1], z_spacing=stack.z_spacing)]  # the user may have given it
        numbered = [(number, flat) for number, hit in whole for flat in hit.sections()]
        if not planes[0].plane_axes.startswith("P"):
            images.append(_image_hits(path, names.take(path), None, planes[-1], numbered))
            continue
        last_of_series = {info.plane[0]: info for info in planes}
        for series in sorted(
            last_of_series if path in empty else {h.plane[0] for _, h in numbered}
        ):
            own = [(number, hit) for number, hit in numbered if hit.plane[0] == series]
            last = last_of_series[series]
            images.append(
                _image_hits(path, names.take(path, f"-series{series}"), series, last, own)
            )
    return images


def frame_names(frames: Sequence[Frame], others: Iterable[str]) -> list[str]:
    """Return a name for the files of each frame."""
    names = _FileNames(others)
    return [
        names.take(each.image[0], "".join(f"-{n}" for n in (*each.plane, *each.box[:2])))
        for each in frames
    ]


def _image_hits(
    path: str, name: str, series: int | None, last: PlaneInfo, numbered: list[tuple[int, Hit]]
) -> ImageHits:
    skip, turn, size = int(series is not None), last.orientation, last.pixel_size
    order = turned_shape((0, 1), turn)
    return ImageHits(
        path=path,
        name=name,
        series=series,
        shape=turned_shape(last.shape, turn),
        plane_axes=last.plane_axes[skip:],
        plane_counts=tuple(index + 1 for index in last.plane[skip:]),
        channel_count=1 if last.colour and last.dtype == "uint8" else len(last.channel_names),
        orientation=turn,
        pixel_size=size and (size[order[0]], size[order[1]]),
        z_spacing=last.z_spacing,
        hits=[
            PlacedHit(number, hit, plane, stored_window(hit.box, last.shape, turn), turn)
            for number, hit in numbered
            for plane in [hit.plane[skip : len(last.plane)]]  # a flat channel's lie in its slice
        ],
    )


class _FileNames:
    """Names for exported files that point to one image, even on a disk that ignores case."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._users: defaultdict[str, set[str]] = defaultdict(set)
        for path in paths:
            for name in (_stem(path), _safe(path)):
                self._users[name.casefold()].add(path)
            for parent in PurePosixPath(_safe(path)).parents:  # a file cannot be a folder too
                if parent.suffix:
                    self._users[str(parent.with_suffix("")).casefold()].add("")

    def take(self, path: str, ending: str = "") -> str:
        """The image's path without its suffix, or with it if that could mean another image."""
        name = _stem(path) + ending
        if self._users[name.casefold()] - {path} or self._users[_stem(path).casefold()] - {path}:
            name = _safe(path) + ending
        while self._users[name.casefold()] - {path}:
            name += "_"
        self._users[name.casefold()].add(path)
        return name


def _safe(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]  # "." is a Zarr folder
    return "/".join(_UNFIT_FOR_FILE_NAMES.sub("_", part) for part in parts) or "image"


def _stem(path: str) -> str:
    safe = _safe(path)
    return safe.removesuffix(PurePosixPath(safe).suffix).removesuffix(".ome")
