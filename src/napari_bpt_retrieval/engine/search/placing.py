"""Finding the tiles and the nodes of marks in the index."""

import copy
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.base import features_of
from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.footprints import (
    Footprint,
    find_footprints,
    nodes_by_region,
)
from napari_bpt_retrieval.engine.search.mark_features import (
    feature_key,
    feature_names,
    recall_exemplars,
    relation_of,
)
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.margins import widen
from napari_bpt_retrieval.engine.search.query.reader import Piece, Query
from napari_bpt_retrieval.engine.search.scoring.scorer import RELATION_TERM, Regions, Target

_RESEMBLANCE = "resemblance"  # among a mark's features: the IoU of the node that stands for it
_UNLIKE_TO_ALIKE = 0.4, 0.7  # between these, a drawn mask's node comes to speak for it
_TELLING_SHARES = (0.5, 0.25, 0.75)  # of a volume's voxels: the slices there stand for it
_SHARING = 0.5  # n sections of one object teach as much as n to this power separate objects
_NOWHERE = "absent"  # a digest that no image has


class TrainingSample(NamedTuple):
    """A flat mark, as one class sees it."""

    mark: Mark
    digest: str | None  # of its image, or of the stack that it is a section in
    weight: float  # from 0 to 1
    is_own: bool  # whether it was accepted as this class
    tile: IndexedTile | None  # None if its image is not at hand
    exemplars: Regions


TrainingSet = Sequence[TrainingSample]


class _Match(NamedTuple):
    """The nodes that stand for a mark."""

    tile: IndexedTile
    exemplars: Regions
    resemblance: Doubles


class Placer:
    """Places marks in one snapshot of an index, and remembers where they lie.

    The index's trees are flat, so a volume is placed as a few of its sections.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._footprints: dict[tuple[Hashable, float], list[Footprint]] = {}
        self._matches: dict[Hashable, _Match] = {}
        self._exclusions: dict[Hashable, list[tuple[IndexedTile, list[Longs]]]] = {}
        self._volumes = WeakKeyDictionary[Mark, dict[str, Mark]]()
        self._is_current: dict[ImageKey, bool] = {}

    def renew(self) -> Self:
        """Return a placer that knows as much, but looks again whether files have changed."""
        other = copy.copy(self)
        other._is_current = {}
        return other

    def is_current(self, tile: IndexedTile) -> bool:
        """Whether a tile's file was unchanged when this placer first looked."""
        if tile.image not in self._is_current:
            self._is_current[tile.image] = self._catalogue.index.is_current(tile.record)
        return self._is_current[tile.image]

    def tile_under(self, mark: Mark) -> IndexedTile | None:
        """Return the tile that holds a mark best; None if its image is not here, or has changed."""
        mark = self._middle(mark)
        if mark.digest is not None and mark.digest != self._catalogue.digest_of(mark.image):
            return None
        footprints = self._footprints_of(mark, 0)
        return footprints[0].tile if footprints and self.is_current(footprints[0].tile) else None

    def describe(
        self,
        marks: Sequence[Mark],
        queries: Sequence[Query],
        recipe: Recipe,
        stop: threading.Event | None,
    ) -> tuple[Mark, ...]:
        """Return the marks with their features. A mark that is not here keeps its own."""
        names, new = feature_names(recipe), defaultdict[Mark, dict[str, Doubles]](dict)
        for query in queries:
            key, matches = feature_key(query, 0, _RESEMBLANCE), []
            for mark, prefix, match in self._matches_here(marks, query):
                check_stop(stop)
                if (new.get(mark) or mark.features).get(prefix + key) is not match.resemblance:
                    matches.append((mark, prefix, match))
            features_of([each for *_, match in matches for each in match.exemplars if each], names)
            for mark, prefix, match in matches:
                new[mark][prefix + key] = match.resemblance
                new[mark] |= {
                    prefix + feature_key(query, place, name): exemplar.features(name)
                    for place, exemplar in enumerate(match.exemplars)
                    if exemplar
                    for name in names
                }
        return _with_features(marks, new)

    def with_relations(self, marks: Sequence[Mark], query: Query) -> tuple[Mark, ...]:
        """Return the marks with what a fit has measured of their parts' relations."""
        key, new = feature_key(query, 0, RELATION_TERM), defaultdict[Mark, dict[str, Doubles]](dict)
        if query.outer or query.relations:
            for mark, prefix, match in self._matches_here(marks, query):
                known, kept = relation_of(match.exemplars), mark.features.get(prefix + key, ())
                if known is not None and not np.array_equal(known, kept):
                    new[mark][prefix + key] = known
        return _with_features(marks, new)

    def training_set(self, marks: Iterable[Mark], query: Query, recipe: Recipe) -> TrainingSet:
        """Return what marks teach one class, once `describe` has given them their features."""
        training = []
        for mark, flat in ((m, each) for m in marks for each in self._sections(m).values()):
            tile, weight = self.tile_under(flat), abs(flat.grade)
            exemplars = (
                self._match(flat, query).exemplars
                if tile
                else recall_exemplars(flat.features, query, recipe)
            )
            if mark.is_drawn:
                resemblance = flat.features.get(feature_key(query, 0, _RESEMBLANCE), 1.0)
                weight *= float(np.interp(resemblance, _UNLIKE_TO_ALIKE, (0, 1)))
            if any(exemplars) and weight:
                is_own = mark.grade > 0 and mark.class_name == query.name
                training.append(TrainingSample(flat, mark.digest, weight, is_own, tile, exemplars))
        return training

    def target(self, mark: Mark, query: Query) -> tuple[IndexedTile, Target]:
        """Return the nodes that fit a mark best, in the tile that holds most of it."""
        match = self._match(self._middle(mark), query)
        nodes = tuple(each.node if each else MISSING for each in match.exemplars)
        return match.tile, Target(match.tile.item, nodes)

    def list_excluded_nodes(
        self, marks: Iterable[Mark], query: Query, near_copy: float
    ) -> dict[IndexedTile, list[Longs]]:
        """Return, for each query region, the nodes that the marks have settled."""
        excluded: defaultdict[IndexedTile, list[list[Longs]]] = defaultdict(list)
        own_labels = tuple(region.label for region in query.regions)
        # Any section may seed another volume, so only a grown one can be held against a volume.
        for mark in (each for each in marks if not each.is_volume):
            key = (
                mark.key,
                mark.grade > 0,
                query.settings.margin,
                own_labels,
                bool(query.outer),
                near_copy,
            )
            if key not in self._exclusions:
                labels = [None if mark.grade > 0 else label for label in own_labels]
                self._exclusions[key] = [
                    (each.tile, [each.list_excluded_nodes(label, near_copy) for label in labels])
                    for each in self._footprints_for(mark, query)
                ]
            for tile, nodes in self._exclusions[key]:
                excluded[tile].append(nodes)
        return {
            tile: [np.concatenate(nodes) for nodes in zip(*by_mark, strict=True)]
            for tile, by_mark in excluded.items()
        }

    def all_sections(self, mark: Mark) -> list[Mark]:
        """Return a volume as a flat mark in each of its slices. Other marks stay as they are."""
        stack = self._catalogue.index.stacks.of(mark.image)
        if not (stack and mark.is_volume and self.tile_under(mark)):
            return [mark]
        return [_section(mark, z, stack) for z in mark.mask.slices]

    def _sections(self, mark: Mark) -> Mapping[str, Mark]:
        """Return the flat marks that stand for a mark, by what its features' names begin with."""
        if not mark.is_volume:
            return {"": mark}
        if mark not in self._volumes:
            stack = self._catalogue.index.stacks.of(mark.image)
            is_here = stack and stack.image == mark.image and mark.box[3] <= stack.depth
            is_here = is_here and mark.digest in (None, self._catalogue.digest_of(mark.image))
            self._volumes[mark] = dict(_pick_sections(mark, stack if is_here else None))
        return self._volumes[mark]

    def _middle(self, mark: Mark) -> Mark:
        return next(iter(self._sections(mark).values())) if mark.is_volume else mark

    def _matches_here(
        self, marks: Iterable[Mark], query: Query
    ) -> Iterator[tuple[Mark, str, _Match]]:
        for mark in marks:
            for prefix, flat in self._sections(mark).items():
                if self.tile_under(flat):
                    yield mark, prefix, self._match(flat, query)

    def _footprints_for(self, mark: Mark, query: Query) -> list[Footprint]:
        """Return a mark's footprints less the margin. A query of one label takes any as its own."""
        footprints = self._footprints_of(mark, query.settings.margin or 0)
        footprints = footprints or self._footprints_of(mark, 0)
        if query.outer:  # only the core is a node
            core = query.regions[0].label
            cores = [
                Footprint(f.tile, {core: f.cover[core]}) for f in footprints if core in f.cover
            ]
            if cores:
                return cores
        elif len(query.labels) > 1:
            return footprints
        label = query.regions[0].label
        return [
            each if each.cover.keys() == {label} else Footprint(each.tile, {label: each.total})
            for each in footprints
        ]

    def _footprints_of(self, mark: Mark, margin: float) -> list[Footprint]:
        if (mark.key, margin) not in self._footprints:
            self._footprints[mark.key, margin] = find_footprints(mark, self._catalogue, margin)
        return self._footprints[mark.key, margin]

    def _match(self, mark: Mark, query: Query) -> _Match:
        parts = query.first_pieces if len(query.parts) > 1 else ()  # classes of one part agree
        key = mark.key, query.settings.margin, parts, bool(query.outer)
        if key not in self._matches:
            footprint = self._footprints_for(mark, query)[0]
            exemplars = nodes_by_region(footprint, query)
            leaves = np.zeros(len(footprint.total), bool)
            for each in filter(None, exemplars):
                leaves |= each.leaves
            self._matches[key] = _Match(footprint.tile, exemplars, np.array(footprint.iou(leaves)))
        return self._matches[key]


def _with_features(
    marks: Iterable[Mark], new: Mapping[Mark, Mapping[str, Doubles]]
) -> tuple[Mark, ...]:
    return tuple(replace(m, features={**m.features, **new[m]}) if m in new else m for m in marks)


def _pick_sections(volume: Mark, stack: Stack | None) -> Iterator[tuple[str, Mark]]:
    """Yield a few sections that share a volume's weight, its middle first."""
    slices = dict.fromkeys(map(volume.mask.slice_at, _TELLING_SHARES))
    grade = volume.grade * len(slices) ** (_SHARING - 1)
    for number, z in enumerate(slices):
        prefix, features = f"section {number}: ", volume.features.items()
        own = {name.removeprefix(prefix): row for name, row in features if name.startswith(prefix)}
        yield prefix, replace(_section(volume, z, stack), grade=grade, features=own)


def _section(volume: Mark, z: int, stack: Stack | None) -> Mark:
    plane, digest = (stack.plane_at(z), None) if stack else (volume.plane, _NOWHERE)
    own = volume.mask.section(z)
    return replace(
        volume, plane=plane, box=own.box, crop=own.labels, digest=digest, image_shape=None
    )


def example_marks(query: Query, catalogue: Catalogue) -> Iterator[Mark]:
    """Yield each example's paint, once for each indexed image with that example's pixels."""
    settings, regions = query.settings, query.regions
    low, high = settings.size_range or (1, 1)
    if settings.objects_only or not low <= 1 <= high:
        return
    by_example: defaultdict[Mask, list[Piece]] = defaultdict(list)
    for piece in dict.fromkeys(piece for region in regions for piece in region.pieces):
        by_example[piece.paint].append(piece)
    for paint, pieces in by_example.items():
        view, masks = pieces[0].view, [] if settings.pieces_are_examples else [paint]
        if len(query.parts) == 1:  # then each piece is a whole example
            if len(pieces) > 1:
                masks = [view.grid.enlarge(piece.mask.view(np.uint8)) for piece in pieces]
            masks = [each.relabel(regions[0].label) for each in masks or [paint]]
        if settings.margin:
            grid, others = view.grid, view.grid.reduce(paint) > 0
            width = settings.margin / float(grid.step.mean())
            masks = [grid.enlarge(widen(grid.reduce(each), width, others)) for each in masks]
        for image in view.indexed_copies(catalogue.index):
            yield from (Mark(*image, each.box, each.labels, 1.0, query.name) for each in masks)
