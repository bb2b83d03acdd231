"""The segmenter of z-stacks: it turns a section into the volume that holds it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidate
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.scoring.volume_terms import Measures
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.search.volumes.grower import (
    Viewing,
    Volume,
    grower_of,
    wrap_volume,
)
from napari_bpt_retrieval.engine.search.volumes.linking import Section, link_sections
from napari_bpt_retrieval.engine.search.volumes.measuring import measure_mask
from napari_bpt_retrieval.engine.search.volumes.reading import VolumeExamples
from napari_bpt_retrieval.engine.search.volumes.rims import with_margin
from napari_bpt_retrieval.engine.search.volumes.trained import predict_sections
from napari_bpt_retrieval.engine.search.volumes.voxels import Voxels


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
            whole = whole if label is None else whole.relabel(label)
            whole = with_margin(whole, self._margin, self._voxels)
            self._volumes[sections[0].mask] = wrap_volume(self._voxels, whole)
        return self._volumes[sections[0].mask]


@dataclass(frozen=True, eq=False)
class VolumeSegmenter:
    """One class's volumes: a segmentation's, a network's, or else grown through the pixels."""

    model: CostModel
    scorer: Scorer
    masker: Masker
    placer: Placer
    reading: VolumeExamples
    checks: Checks
    network: TrainedNetwork | None  # if it has a say
    _outlined: dict[tuple[Stack, bool], _Outlined] = field(default_factory=dict)

    def volume(self, seed: Candidate, stack: Stack, section: Mask) -> Volume | None:
        """Return the object that a flat candidate is a section of, if it is of any."""
        z, nodes = seed.image[1][stack.z_axis], seed.target.nodes
        is_segmented = len(nodes) == 1 and bool(seed.tile.table.kinds[nodes[0]] & SEGMENTED)
        if is_segmented or self.network:
            return self._holding(stack, z, section, is_segmented)
        return self._grow(stack, z, section, holding_seed=False)

    def as_volume(self, mark: Mark) -> Mark:
        """Return a mark on one slice as a mark on its whole object. Others stay as they are."""
        catalogue = self.model.catalogue
        stack = catalogue.index.stacks.of(mark.image)
        if mark.is_volume or not (stack and self.placer.tile_under(mark)):
            return mark
        z, is_segmented = mark.plane[stack.z_axis], self.model.settings.objects_only
        found = (
            self._holding(stack, z, mark.mask, is_segmented)
            if self.network or is_segmented
            else None
        )
        volume = found or self._grow(stack, z, mark.mask, holding_seed=True)
        whole = Mask.stacked(volume.draw().sections() | {z: mark.mask})
        place: dict[str, Any] = {"plane": stack.plane, "digest": catalogue.digest_of(stack.image)}
        return replace(mark, box=whole.box, crop=whole.labels, image_shape=None, **place)

    def measures_of(self, mark: Mark) -> Measures | None:
        """Measure a mask of the user's, if it is a volume."""
        stack = self.model.catalogue.index.stacks.of(mark.image)
        return measure_mask(self._voxels(stack), mark.mask) if mark.is_volume and stack else None

    def usual_depth(self, stack: Stack) -> float | None:
        """Return the examples' depth in slices, as this stack would show it."""
        examples = [e for e in self.reading.measures if not e.is_cut] or self.reading.measures
        if not examples:
            return None
        voxels = self._voxels(stack)
        depth = np.exp(np.mean([each.log_depth for each in examples]))
        return float(depth / voxels.spacing / voxels.pixel_scale)

    def _voxels(self, stack: Stack) -> Voxels:
        return grower_of(self.model.catalogue).voxels(stack, self._viewing)

    @cached_property
    def _viewing(self) -> Viewing:
        return Viewing.of(self.model.settings, self.model.catalogue.index.space)

    def _grow(self, stack: Stack, z: int, seed: Mask, *, holding_seed: bool) -> Volume:
        grower, depth = grower_of(self.model.catalogue), self.usual_depth(stack)
        voxels, rim = self._voxels(stack), self.reading.rim
        return grower.volume(voxels, z, seed, rim, depth, holding_seed=holding_seed)

    def _holding(self, stack: Stack, z: int, seed: Mask, is_segmented: bool) -> Volume | None:
        if (stack, is_segmented) not in self._outlined:
            catalogue, name = self.model.catalogue, self.model.query.name
            voxels = self._voxels(stack)
            if self.network and not is_segmented:
                sections = predict_sections(catalogue, self.network, name, voxels, self.checks)
                objects: Iterable[list[Section]] = link_sections(
                    list(sections), self.usual_depth(stack)
                )
            else:
                objects = grower_of(catalogue).segmented_objects(stack)
            self._outlined[stack, is_segmented] = _Outlined(
                objects, voxels, self.reading.rim.margin
            )
        label = self.model.query.labels[0] if is_segmented else None
        return self._outlined[stack, is_segmented].holding(z, seed, label)
