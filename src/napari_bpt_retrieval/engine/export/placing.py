"""Hits grouped by image, on the pixel grid that the image's file stores.

napari, ImageJ and most readers show a file's pixels without turning them by its EXIF tag, so
that is the grid that a mask in a file has to fit.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Ints, Longs
from napari_bpt_retrieval.engine.images import Plane, PlaneInfo, size_of
from napari_bpt_retrieval.engine.images.geometry import reorient, stored_window, turned_shape
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.measuring.shapes import split_labels
from napari_bpt_retrieval.engine.search import Frame, Hit

_UNFIT_FOR_FILE_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|^\.+$')
_ACROSS_SIDES = ndimage.generate_binary_structure(2, 1)

Ring = Longs
"""Corners as (x, y), where the first pixel spans (0, 0) to (1, 1). The last joins the first."""


class HitSection(NamedTuple):
    """A flat hit, or what a volume has in one slice."""

    id: int  # from 1, in the order given; a volume's sections share it
    hit: Hit
    plane: Plane
    mask: Mask

    def trace_regions(self) -> Iterator[tuple[int, list[list[Ring]]]]:
        """Yield each query label that it has, with its polygons."""
        for label, inside in split_labels(self.mask.labels).items():
            yield label, trace_polygons(inside, *self.mask.corner)


class ImageHits(NamedTuple):
    """The hits in one file, in one series of a file that has several, or in one checked frame."""

    name: str  # of its exported files, without a suffix
    info: PlaneInfo  # of its last plane; with the shape as stored, and without the series
    sections: Sequence[HitSection]  # likewise

    @property
    def plane_counts(self) -> tuple[int, ...]:
        return tuple(index + 1 for index in self.info.plane)

    def find_z_and_t(self, plane: Plane) -> tuple[int, int]:
        """Return a plane's z and t, for programs that know no other axes. The others count as z."""
        z = t = 0
        for axis, index, count in zip(self.info.plane_axes, plane, self.plane_counts, strict=True):
            z, t = (z, t * count + index) if axis == "T" else (z * count + index, t)
        return z, t


def group_sections(hits: Sequence[Hit]) -> defaultdict[str, list[HitSection]]:
    """Return the hits' upright sections, by file."""
    by_file = defaultdict[str, list[HitSection]](list)
    for number, hit in enumerate(hits, 1):
        by_file[hit.image[0]] += (HitSection(number, hit, s.plane, s.drawn) for s in hit.sections())
    return by_file


def place_in_file(
    path: str, planes: Sequence[PlaneInfo], sections: Sequence[HitSection], names: "FileNames"
) -> Iterator[ImageHits]:
    """Yield each series of a file, or the file itself if it has just one."""
    skip, by_series = int(planes[0].plane_axes.startswith("P")), defaultdict(list)
    for each in sections:
        by_series[each.plane[:skip]].append(each)
    for series, last in {info.plane[:skip]: info for info in planes}.items():
        turn, own = last.orientation, by_series[series]
        stack = own[0].hit.stack if own else None
        info = replace(
            last,
            plane=last.plane[skip:],
            plane_axes=last.plane_axes[skip:],
            shape=turned_shape(last.shape, turn),
            pixel_size=last.pixel_size and turned_shape(last.pixel_size, turn),
            z_spacing=stack.z_spacing if stack else last.z_spacing,  # the user may have given it
        )
        kept = slice(skip, len(last.plane))  # a flat channel's hits lie in its slice
        own = [s._replace(plane=s.plane[kept], mask=_turn_back(s.mask, last)) for s in own]
        yield ImageHits(names.take(path, f"-series{series[0]}" if skip else ""), info, own)


def place_in_frame(
    frame: Frame, info: PlaneInfo, sections: Iterable[HitSection], names: "FileNames"
) -> ImageHits:
    """Return a frame as an upright image of its own, with what its file's sections have in it."""
    near = (s for s in sections if s.plane == frame.plane and intersection(s.mask.box, frame.box))
    cut = (s._replace(plane=(), mask=Mask.around(s.mask.within(frame.box))) for s in near)
    return ImageHits(
        names.take(frame.image[0], "".join(f"-{n}" for n in (*frame.plane, *frame.box[:2]))),
        replace(info, plane=(), plane_axes="", shape=size_of(frame.box), orientation=1),
        [each for each in cut if each.mask.area],
    )


def _turn_back(mask: Mask, info: PlaneInfo) -> Mask:
    if info.orientation == 1:
        return mask
    box = stored_window(mask.box, info.shape, info.orientation)
    return Mask(box, reorient(mask.labels, info.orientation, back=True))


def trace_polygons(mask: Bools, top: int, left: int) -> list[list[Ring]]:
    """Return each piece's outer ring and then its holes, along pixel edges. None touches itself."""
    pieces = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2), np.int32)
    pieces[1:-1, 1:-1], count = ndimage.label(mask, _ACROSS_SIDES)
    polygons: list[list[Ring]] = [[] for _ in range(count)]
    for piece, ring in _trace_rings(pieces, top - 1, left - 1):
        polygons[piece - 1].append(ring)
    return polygons


@kernel
def _trace_rings(pieces: Ints, top: int, left: int) -> list[tuple[int, Ring]]:
    """Walk round each piece and hole, with the piece on the right. `pieces` has a border of 0."""
    rings, is_traced = [], np.zeros(pieces.shape, np.bool_)  # of each pixel's upper edge
    for row in range(1, len(pieces)):
        for column in range(pieces.shape[1]):
            piece = pieces[row, column]
            if not piece or pieces[row - 1, column] == piece or is_traced[row, column]:
                continue
            corners, y, x, down, across = [(left + column, top + row)], row, column, 0, 1
            while True:
                is_traced[y, x] |= across == 1
                y, x = y + down, x + across
                if y == row and x == column:
                    break
                # Of the two pixels ahead, the left one goes first. That joins a piece's diagonal
                # neighbours, and so keeps each hole a ring of its own.
                if pieces[y + (down - across - 1) // 2, x + (across + down - 1) // 2] == piece:
                    down, across = -across, down
                elif pieces[y + (down + across - 1) // 2, x + (across - down - 1) // 2] != piece:
                    down, across = across, -down
                else:
                    continue
                corners.append((left + x, top + y))
            rings.append((piece, np.array(corners)))
    return rings


class FileNames:
    """Names for exported files that point to one image, even on a disk that ignores case."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._users: defaultdict[str, set[str]] = defaultdict(set)
        for path in paths:
            for name in (_drop_suffix(path), _make_safe(path)):
                self._users[name.casefold()].add(path)
            for parent in PurePosixPath(_make_safe(path)).parents:  # a file cannot be a folder too
                if parent.suffix:
                    self._users[str(parent.with_suffix("")).casefold()].add("")

    def take(self, path: str, ending: str = "") -> str:
        """Return an image's path without its suffix, or with it if that could mean another."""
        name = (stem := _drop_suffix(path)) + ending
        if (self._users[name.casefold()] | self._users[stem.casefold()]) - {path}:
            name = _make_safe(path) + ending
        while self._users[name.casefold()] - {path}:
            name += "_"
        self._users[name.casefold()].add(path)
        return name


def _make_safe(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]  # "." is a Zarr folder
    return "/".join(_UNFIT_FOR_FILE_NAMES.sub("_", part) for part in parts) or "image"


def _drop_suffix(path: str) -> str:
    safe = _make_safe(path)
    return safe.removesuffix(PurePosixPath(safe).suffix).removesuffix(".ome")
