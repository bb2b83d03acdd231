"""From clicks in the slices of a z-stack to the marks that mend its volumes."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.mending.mender import Mend, Mender
from napari_bpt_retrieval.engine.search import Hit, pipeline
from napari_bpt_retrieval.engine.search.volumes.grower import Viewing, grower_of

_KEPT_SLICES = 3


class StackMender(Mender):
    """Answers clicks in a z-stack, whose points are (slice, row, column).

    Adding, splitting and joining act on whole volumes. A piece is added or cut off in its slice.
    """

    def __init__(self, search: pipeline.Search, stack: Stack, hits: Iterable[Hit]) -> None:
        self._search, self._stack, self._hits = search, stack, list(hits)
        self._image = IndexedImage(search.catalogue, *stack.image)
        self._flat = lru_cache(_KEPT_SLICES)(lambda z: Mender(search, stack.slices[z], ()))

    def prepare(self, point: Sequence[float] = (0, 0, 0)) -> None:
        self._in_slice(point).prepare(point[1:])

    def add(
        self,
        point: Sequence[float],
        class_name: str | None = None,
        *,
        label: int | None = None,
        larger: int = 0,
    ) -> Mend:
        flat = self._in_slice(point).add(point[1:], class_name, label=label, larger=larger)
        (whole,) = self._search.like_its_hits(flat.marks)
        mask = whole.mask.without(self._masks())
        return flat._replace(marks=(self._mark(mask, whole.class_name or ""),))

    def split(self, hit: Hit, first: Sequence[float], second: Sequence[float]) -> Mend:
        from skimage.segmentation import watershed

        whole = hit.drawn
        voxels = np.array([self._voxel(first), self._voxel(second)])
        is_held = [whole.within((*each, *(each + 1))).any() for each in voxels]
        if not all(is_held) or np.array_equal(*voxels):
            raise QueryError("Click once inside each of the two objects that the hit holds.")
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
        return Mend(tuple(self._mark(part, hit.class_name) for part in parts), (hit.key,))

    def join(self, hit: Hit, other: Hit) -> Mend:
        if hit.key == other.key or hit.image != other.image:
            raise QueryError("Only two different hits in one image can be joined.")
        joined = Mask.laid_over([other.drawn, hit.drawn])
        return Mend((self._mark(joined, hit.class_name),), (hit.key, other.key))

    def add_piece(self, hit: Hit, point: Sequence[float], *, larger: int = 0) -> Mend:
        mender, section = self._in_slice(point), hit.section(self._voxel(point)[0])
        if section.drawn.area:
            flat = mender.add_piece(section, point[1:], larger=larger)
        else:  # the hit ends before this slice, so the piece is a whole further section
            label = int(hit.drawn.labels.max())
            flat = mender.add(point[1:], hit.class_name, label=label, larger=larger)
        return self._with_section(hit, point, flat)

    def remove_piece(self, hit: Hit, point: Sequence[float], *, larger: int = 0) -> Mend:
        section = hit.section(self._voxel(point)[0])
        flat = self._in_slice(point).remove_piece(section, point[1:], larger=larger)
        return self._with_section(hit, point, flat)

    def _with_section(self, hit: Hit, point: Sequence[float], flat: Mend) -> Mend:
        mask = Mask.stacked(hit.drawn.sections() | {self._voxel(point)[0]: flat.marks[0].mask})
        return Mend((self._mark(mask, hit.class_name),), (hit.key,), flat.larger)

    def _in_slice(self, point: Sequence[float]) -> Mender:
        """Return the mender of a point's slice, among the hits' sections there."""
        z = self._voxel(point)[0]
        sections = (hit.section(z) for hit in self._hits if hit.box[0] <= z < hit.box[3])
        return self._flat(z).among(each for each in sections if each.drawn.area)

    def _voxel(self, point: Sequence[float]) -> tuple[int, int, int]:
        if len(point) != 3 or not 0 <= round(point[0]) < self._stack.depth:
            raise QueryError("In a z-stack, give a point inside it as (slice, row, column).")
        return round(point[0]), *self._pixel(point[1:])
