"""Volumes meet the index through their sections, since its trees are flat."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace

from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.placing import Placer, TrainingSample, TrainingSet
from napari_bpt_retrieval.engine.search.query.reader import Query
from napari_bpt_retrieval.engine.search.scoring.scorer import Target

_SHARES = (0.5, 0.25, 0.75)  # of a volume's voxels: the slices there stand for it, and no tip does
_SHARING = 0.5  # n sections of one object teach as much as n to this power separate objects
_NOWHERE = "absent"  # a digest that no image has


def telling_slices(volume: Mask) -> list[int]:
    """Return the slices that stand for a volume, its middle first."""
    return list(dict.fromkeys(map(volume.slice_at, _SHARES)))


class StackPlacer(Placer):
    """Places flat marks as they are, and a volume as a few of its sections."""

    def tile_under(self, mark: Mark) -> IndexedTile | None:
        return super().tile_under(self.sections(mark)[0])

    def target(self, mark: Mark, query: Query) -> tuple[IndexedTile, Target]:
        return super().target(self.sections(mark)[0], query)

    def excluded_nodes(
        self, marks: Iterable[Mark], query: Query, near_copy: float
    ) -> dict[IndexedTile, list[Longs]]:
        # Any section may seed another volume, so only the grown one can be held against a mark.
        return super().excluded_nodes((m for m in marks if not m.is_volume), query, near_copy)

    def describe(
        self,
        marks: Iterable[Mark],
        queries: Sequence[Query],
        recipe: Recipe,
        stop: threading.Event | None,
    ) -> tuple[Mark, ...]:
        by_mark = {mark: self.sections(mark) for mark in marks}
        flat = iter(super().describe(itertools.chain(*by_mark.values()), queries, recipe, stop))
        described: list[Mark] = []
        for mark, own in by_mark.items():
            sections = list(itertools.islice(flat, len(own)))
            if not mark.is_volume:
                described += sections
                continue
            features = {
                _prefix(number) + name: values
                for number, section in enumerate(sections)
                for name, values in section.features.items()
            }
            described.append(replace(mark, features={**mark.features, **features}))
        return tuple(described)

    def training_set(self, marks: Iterable[Mark], query: Query, recipe: Recipe) -> TrainingSet:
        digests = {section: mark.digest for mark in marks for section in self.sections(mark)}
        return [
            TrainingSample(each.mark, digests[each.mark], *each[2:])
            for each in super().training_set(digests, query, recipe)
        ]

    def all_sections(self, mark: Mark) -> list[Mark]:
        """Return a volume as a flat mark in each of its slices. Other marks stay as they are."""
        stack = self._catalogue.index.stacks.of(mark.image)
        if not (stack and mark.is_volume and self.tile_under(mark)):
            return [mark]
        return [
            replace(
                mark,
                plane=stack.plane_at(z),
                box=own.box,
                crop=own.labels,
                digest=None,
                image_shape=None,
            )
            for z, own in mark.mask.sections().items()
        ]

    def sections(self, mark: Mark) -> list[Mark]:
        """Return the flat marks that stand for a mark, and share its weight."""
        if not mark.is_volume:
            return [mark]
        stack, slices = self._catalogue.index.stacks.of(mark.image), telling_slices(mark.mask)
        is_here = stack is not None and stack.image == mark.image and mark.box[3] <= stack.depth
        is_here = is_here and mark.digest in (None, self._catalogue.digest_of(mark.image))
        sections = []
        for number, z in enumerate(slices):
            section, prefix = mark.mask.section(z), _prefix(number)
            own = {
                k.removeprefix(prefix): v for k, v in mark.features.items() if k.startswith(prefix)
            }
            sections.append(
                replace(
                    mark,
                    plane=stack.plane_at(z) if stack and is_here else mark.plane,
                    box=section.box,
                    crop=section.labels,
                    grade=mark.grade * len(slices) ** (_SHARING - 1),
                    features=own,
                    digest=None if is_here else _NOWHERE,
                )
            )
        return sections


def _prefix(number: int) -> str:
    return f"section {number}: "
