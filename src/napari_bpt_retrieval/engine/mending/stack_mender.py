"""From clicks in the slices of a z-stack to the marks that mend its volumes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.mending.mender import Held, Mend, Mender, as_mark
from napari_bpt_retrieval.engine.search import Mark
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.volumes.grower import Viewing, grower_of

_KEPT_SLICES = 3


class StackMender(Mender):
    """Answers clicks in a z-stack, whose points are (slice, row, column).

    Adding, splitting and joining act on whole volumes. A piece is added or cut off in its slice.
    """

    def __init__(self, search: Search, stack: Stack, hits: Iterable[Held]) -> None:
        self._search, self._stack, self._hits = search, stack, list(map(as_mark, hits))
        self._image = IndexedImage(search.catalogue, *stack.image)
        self._flat = lru_cache(_KEPT_SLICES)(lambda z: Mender(search, stack.slices[z], ()))

    def in_slice(self, z: int) -> Mender:
        sections = (self._section(hit, z) for hit in self._hits if hit.box[0] <= z < hit.box[3])
        return self._flat(z).among(each for each in sections if each.mask.area)

    def prepare(self, point: Sequence[float] = (0, 0, 0)) -> None:
        self._in_slice(point).prepare(point[1:])

    def add(
        self,
        point: Sequence[float],
        class_name: str | None = None,
        *,
        label: int | None = None,
        off: Iterable[Sequence[float]] = (),
        larger: int = 0,
    ) -> Mend:
        mender, away = self._in_slice(point), [each[-2:] for each in off]
        return self._grow(mender.add(point[1:], class_name, label=label, off=away, larger=larger))

    def add_in_box(
        self,
        corner: Sequence[float],
        opposite: Sequence[float],
        class_name: str | None = None,
        *,
        larger: int = 0,
    ) -> Mend:
        z = self._voxel((*corner[:-2], 0, 0))[0]
        flat = self.in_slice(z).add_in_box(corner[1:], opposite[1:], class_name, larger=larger)
        replaced = [hit for hit in self._hits if self._section(hit, z).key in flat.withdrawn]
        return self._grow(flat, replaced)

    def split(self, hit: Held, first: Sequence[float], second: Sequence[float]) -> Mend:
        hit = as_mark(hit)
        voxels = np.array([self._voxel(first), self._voxel(second)])
        rivals = hit, *self._rivals(hit.class_name)
        owners = [
            owner
            for box in np.hstack([voxels, voxels + 1]).tolist()
            for owner in [each for each in rivals if each.mask.within(box).any()][:1]
        ]
        if len(owners) < 2 or np.array_equal(*voxels):
            raise QueryError("Click once inside each of the two objects that the hit holds.")
        whole = Mask.laid_over([each.mask for each in (*owners, hit)])
        catalogue, settings = self._search.catalogue, self._search.request.classes[0].settings
        seen = grower_of(catalogue).voxels(self._stack, Viewing.of(settings, catalogue.index.space))
        sampling = np.array([seen.spacing, 1, 1])

        # The parts meet at the waist between the clicks. Without a waist, they meet halfway.
        inside, markers = whole.labels > 0, np.zeros(whole.labels.shape, np.uint8)
        markers[tuple((voxels - whole.corner).T)] = 1, 2
        depth = ndimage.distance_transform_edt(np.pad(inside, 1), sampling)[1:-1, 1:-1, 1:-1]
        away, nearest = ndimage.distance_transform_edt(markers == 0, sampling, return_indices=True)
        sides = watershed(away / 4 - depth, markers, mask=inside)  # type: ignore[no-untyped-call]
        sides = np.where(sides > 0, sides, markers[tuple(nearest)])
        parts = [Mask.around(whole.labels * (sides == side), whole.corner) for side in (1, 2)]
        marks = [self._mark(p, owner.class_name) for p, owner in zip(parts, owners, strict=True)]
        return Mend(tuple(marks), tuple(dict.fromkeys(each.key for each in (hit, *owners))))

    def add_piece(self, hit: Held, point: Sequence[float], *, larger: int = 0) -> Mend:
        hit = as_mark(hit)
        mender, section = self._in_slice(point), self._section(hit, self._voxel(point)[0])
        if section.mask.area:
            flat = mender.add_piece(section, point[1:], larger=larger)
        else:  # the hit ends before this slice, so the piece is a whole further section
            flat = mender.add(point[1:], hit.class_name, label=int(hit.crop.max()), larger=larger)
        return self._with_section(hit, point, flat)

    def remove_piece(self, hit: Held, point: Sequence[float], *, larger: int = 0) -> Mend:
        section = self._section(as_mark(hit), self._voxel(point)[0])
        flat = self._in_slice(point).remove_piece(section, point[1:], larger=larger)
        return self._with_section(as_mark(hit), point, flat)

    def set_part(self, hit: Held, point: Sequence[float], label: int, *, larger: int = 0) -> Mend:
        section = self._section(as_mark(hit), self._voxel(point)[0])
        flat = self._in_slice(point).set_part(section, point[1:], label, larger=larger)
        return self._with_section(as_mark(hit), point, flat)

    def _grow(self, flat: Mend, replaced: Sequence[Mark] = ()) -> Mend:
        """Grow a new section to its object. A volume that this is only a small part of stays."""
        (whole,) = self._search.match_hit_axes(flat.marks[:1])
        mask = whole.mask.without(self._masks(whole.class_name, but=replaced))
        rests = [(each.mask.without([mask]), each.class_name) for each in replaced]
        kept = [self._mark(rest, name) for rest, name in rests if 2 * rest.area > mask.area]
        marks = self._mark(mask, whole.class_name), *kept
        return Mend(marks, tuple(each.key for each in replaced), flat.larger)

    def _section(self, hit: Mark, z: int) -> Mark:
        own = hit.mask.section(z)
        return replace(hit, plane=self._stack.plane_at(z), box=own.box, crop=own.labels)

    def _with_section(self, hit: Mark, point: Sequence[float], flat: Mend) -> Mend:
        mask = Mask.stacked(hit.mask.sections() | {self._voxel(point)[0]: flat.marks[0].mask})
        return Mend((self._mark(mask, hit.class_name),), (hit.key,), flat.larger)

    def _in_slice(self, point: Sequence[float]) -> Mender:
        return self.in_slice(self._voxel(point)[0])

    def _voxel(self, point: Sequence[float]) -> tuple[int, int, int]:
        if len(point) != 3 or not 0 <= round(point[0]) < self._stack.depth:
            raise QueryError("In a z-stack, give a point inside it as (slice, row, column).")
        return round(point[0]), *self._pixel(point[1:])
