"""The segmenter of z-stacks: it turns a section into the volume that holds it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.schema import SEGMENTED
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.overlap import Neighbours, OverlapRule
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidate, Retriever
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.scoring.volume_terms import Measures
from napari_bpt_retrieval.engine.search.volumes.grower import Viewing, Volume, grower_of, volume_of
from napari_bpt_retrieval.engine.search.volumes.linking import Section, linked
from napari_bpt_retrieval.engine.search.volumes.measuring import measure_mask
from napari_bpt_retrieval.engine.search.volumes.placing import StackPlacer
from napari_bpt_retrieval.engine.search.volumes.reading import Reading
from napari_bpt_retrieval.engine.search.volumes.rims import with_margin
from napari_bpt_retrieval.engine.search.volumes.segmented import segmented_objects
from napari_bpt_retrieval.engine.search.volumes.voxels import Voxels

_LINKED_REACH = 1.5  # log-odds past the cut-off, up to which a network's sections are linked


class _Outlined:
    """The volumes of one stack whose sections are outlined already, filed by those."""

    def __init__(self, objects: Iterable[Sequence[Section]], voxels: Voxels, margin: float) -> None:
        self._voxels, self._margin = voxels, margin
        self._by_slice: defaultdict[int, Neighbours[Sequence[Section]]] = defaultdict(Neighbours)
        self._volumes: dict[Mask, Volume] = {}
        for sections in objects:
            for each in sections:
                self._by_slice[each.z].add(each.mask, sections)

    def holding(self, z: int, seed: Mask, label: int | None) -> Volume | None:
        """Return the volume that has most of a seed."""
        near = self._by_slice[z].near(seed)
        best = max(near, key=seed.overlap, default=None)
        if best is None or 2 * seed.overlap(best) < seed.area:
            return None
        sections = near[best]
        if sections[0].mask not in self._volumes:
            whole = Mask.stacked({each.z: each.mask for each in sections})
            if label is not None:
                whole = Mask(whole.box, (whole.labels > 0) * np.min_scalar_type(label).type(label))
            whole = with_margin(whole, self._margin, self._voxels)
            self._volumes[sections[0].mask] = volume_of(self._voxels, whole)
        return self._volumes[sections[0].mask]


@dataclass(frozen=True, eq=False)
class VolumeSegmenter:
    """One class's volumes: a segmentation's, a network's, or else grown through the pixels."""

    model: CostModel
    scorer: Scorer
    masker: Masker
    placer: StackPlacer
    reading: Reading
    checks: Checks
    links: bool  # whether a trained network outlines the sections well enough to join them
    _outlined: dict[tuple[Stack, bool], _Outlined] = field(default_factory=dict)

    def volume(self, seed: Candidate, stack: Stack, section: Mask) -> Volume | None:
        """Return the object that a flat candidate is a section of, if it is of any."""
        z, nodes = seed.image[1][stack.z_axis], seed.target.nodes
        is_segmented = len(nodes) == 1 and bool(seed.tile.table.kinds[nodes[0]] & SEGMENTED)
        if is_segmented or self.links:
            return self._holding(stack, z, section, is_segmented)
        return self._grown(stack, z, section, holding_seed=False)

    def as_volume(self, mark: Mark) -> Mark:
        """Return a mark on one slice as a mark on its whole object. Others stay as they are."""
        catalogue = self.model.catalogue
        stack = catalogue.index.stacks.of(mark.image)
        if mark.is_volume or not (stack and self.placer.tile_under(mark)):
            return mark
        z, is_segmented = mark.plane[stack.z_axis], self.model.settings.objects_only
        found = (
            self._holding(stack, z, mark.mask, is_segmented) if self.links or is_segmented else None
        )
        volume = found or self._grown(stack, z, mark.mask, holding_seed=True)
        whole = Mask.stacked(volume.draw().sections() | {z: mark.mask})
        place: dict[str, Any] = {"plane": stack.plane, "digest": catalogue.digest_of(stack.image)}
        return replace(mark, box=whole.box, crop=whole.labels, image_shape=None, **place)

    def measures_of(self, mark: Mark) -> Measures | None:
        """Measure a mask of the user's, if it is a volume."""
        stack = self.model.catalogue.index.stacks.of(mark.image)
        return measure_mask(self._voxels(stack), mark.mask) if mark.is_volume and stack else None

    def usual_size(self, stack: Stack) -> tuple[float, float] | tuple[None, None]:
        """Return the examples' voxels and their depth in slices, as this stack would show them."""
        if not (
            examples := [e for e in self.reading.measures if not e.is_cut] or self.reading.measures
        ):
            return None, None
        voxels = self._voxels(stack)
        volume, depth = np.exp(np.mean([(e.log_volume, e.log_depth) for e in examples], axis=0))
        step = voxels.spacing * voxels.pixel_scale
        return float(volume / step / voxels.pixel_scale**2), float(depth / step)

    def _voxels(self, stack: Stack) -> Voxels:
        return grower_of(self.model.catalogue).voxels(stack, self._viewing)

    @cached_property
    def _viewing(self) -> Viewing:
        return Viewing.of(self.model.settings, self.model.catalogue.index.space)

    def _grown(self, stack: Stack, z: int, seed: Mask, *, holding_seed: bool) -> Volume:
        grower, (_, depth) = grower_of(self.model.catalogue), self.usual_size(stack)
        voxels, rim = self._voxels(stack), self.reading.rim
        return grower.volume(voxels, z, seed, rim, depth, holding_seed=holding_seed)

    def _holding(self, stack: Stack, z: int, seed: Mask, is_segmented: bool) -> Volume | None:
        if (stack, is_segmented) not in self._outlined:
            objects = (
                segmented_objects(self.model.catalogue.plain.index, stack)
                if is_segmented
                else linked(list(self._sections(stack)), *self.usual_size(stack))
            )
            margin = self.reading.rim.margin
            self._outlined[stack, is_segmented] = _Outlined(objects, self._voxels(stack), margin)
        label = self.model.query.labels[0] if is_segmented else None
        return self._outlined[stack, is_segmented].holding(z, seed, label)

    def _sections(self, stack: Stack) -> Iterator[Section]:
        """Yield a stack's checked sections, and then the likely others that repeat none."""
        name, curve, rule = self.model.query.name, self.scorer.calibration, OverlapRule()
        taken: defaultdict[int, Neighbours[None]] = defaultdict(Neighbours)
        for z, image in enumerate(stack.slices):
            for mask in (m for check in self.checks.of(image, name) for m in check.objects[name]):
                taken[z].add(mask, None)
                yield Section(z, mask)
        cutoff = curve.cutoff + _LINKED_REACH / curve.steepness
        bounds = Bounds(cutoff, None, None, frozenset(stack.slices), {}, disjoint=True)
        for each in Retriever().ranked(self.model.catalogue, self.scorer, bounds):
            z, mask = each.image[1][stack.z_axis], self.masker.seed(each)
            near = list(taken[z].near(mask))
            if not (rule.repeats(mask, near) or self.checks.settle(each.image, mask, name)):
                taken[z].add(mask := mask.without(near), None)
                yield Section(z, mask, curve.steepness * (curve.cutoff - each.cost))
