"""Finding a mark's tiles, leaves and nodes in the index."""

import copy
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Longs
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.descriptors.base import GEOMETRY, features_of
from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.margins import narrow, widen
from napari_bpt_retrieval.engine.search.query.reader import Piece, Query
from napari_bpt_retrieval.engine.search.scoring.scorer import RELATION_TERM, Regions, Target

_RESEMBLANCE = "resemblance"  # among a mark's features: the IoU of the node that stands for it
_UNLIKE_TO_ALIKE = 0.4, 0.7  # between these, a drawn mask's node comes to speak for it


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

    exemplars: Regions
    resemblance: Doubles


@dataclass(frozen=True, eq=False)
class _Footprint:
    """A mark in one tile."""

    tile: IndexedTile
    cover: dict[int, Doubles]  # by label, its pixels in each leaf

    @cached_property
    def total(self) -> Doubles:
        return np.asarray(np.sum(list(self.cover.values()), axis=0), np.float64)

    def node_overlaps(self, cover: Doubles) -> Doubles:
        return self.tile.table.node_overlaps(self.tile.item, cover)

    def iou(self, leaves: Bools) -> float:
        """Return its IoU with some leaves."""
        shared, area = (np.sum(each, where=leaves) for each in (self.total, self.tile.leaf_areas))
        own = self.tile.table.colour_areas(self.tile.item) > 0
        return float(min(shared / (area + self.total[own].sum() - shared), 1))

    def excluded_nodes(self, label: int | None, near_copy: float) -> Longs:
        """Return the near copies of one label, or with None the nodes that lie mostly inside."""
        table, item = self.tile.table, self.tile.item
        if label is None:
            excluded = table.node_totals(item, 2 * self.total - self.tile.leaf_areas) > 0
        else:
            excluded = self.node_overlaps(self.cover.get(label, 0 * self.total)) >= near_copy
        return np.flatnonzero(excluded).astype(np.int64) + int(table.node_starts[item])


class Placer:
    """Places marks in one snapshot of an index, and remembers where they lie."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._footprints: dict[tuple[Hashable, float], list[_Footprint]] = {}
        self._matches: dict[Hashable, _Match] = {}
        self._exclusions: dict[Hashable, list[tuple[IndexedTile, list[Longs]]]] = {}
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
        if mark.digest is not None and mark.digest != self._catalogue.digest_of(mark.image):
            return None
        footprints = self._footprints_of(mark, 0)
        return footprints[0].tile if footprints and self.is_current(footprints[0].tile) else None

    def describe(
        self,
        marks: Iterable[Mark],
        queries: Sequence[Query],
        recipe: Recipe,
        stop: threading.Event | None,
    ) -> tuple[Mark, ...]:
        """Return the marks with their features. A mark that is not here keeps its own."""
        names, marks = _feature_names(recipe), list(marks)
        new: dict[Mark, dict[str, Doubles]] = {}
        for query in queries:
            matches = {}
            for mark in filter(self.tile_under, marks):
                check_stop(stop)
                match = self._match(mark, query)
                if mark.features.get(_feature_key(query, 0, _RESEMBLANCE)) is not match.resemblance:
                    matches[mark] = match
            features_of([e for match in matches.values() for e in match.exemplars if e], names)
            for mark, match in matches.items():
                own = new.setdefault(mark, dict(mark.features))
                own[_feature_key(query, 0, _RESEMBLANCE)] = match.resemblance
                for place, exemplar in enumerate(match.exemplars):
                    for name in names if exemplar else ():
                        assert exemplar is not None
                        own[_feature_key(query, place, name)] = exemplar.features(name)
        return tuple(replace(mark, features=new[mark]) if mark in new else mark for mark in marks)

    def training_set(self, marks: Iterable[Mark], query: Query, recipe: Recipe) -> TrainingSet:
        """Return what marks that have been `described` teach one class."""
        training = []
        for mark in marks:
            tile, weight = self.tile_under(mark), abs(mark.grade)
            exemplars = (
                self._match(mark, query).exemplars
                if tile
                else recall_exemplars(mark.features, query, recipe)
            )
            if mark.is_drawn:
                resemblance = mark.features.get(_feature_key(query, 0, _RESEMBLANCE), 1.0)
                weight *= float(np.interp(resemblance, _UNLIKE_TO_ALIKE, (0, 1)))
            if any(exemplars) and weight:
                is_own = mark.grade > 0 and mark.class_name == query.name
                training.append(TrainingSample(mark, mark.digest, weight, is_own, tile, exemplars))
        return training

    def with_relations(self, marks: Iterable[Mark], query: Query) -> tuple[Mark, ...]:
        """Return the marks with what a fit has measured of their parts' relations."""

        def with_own(mark: Mark) -> Mark:
            own = self._match(mark, query).exemplars if self.tile_under(mark) else ()
            known, key = _relation_of(own), _feature_key(query, 0, RELATION_TERM)
            if known is None or np.array_equal(known, mark.features.get(key, ())):
                return mark
            return replace(mark, features={**mark.features, key: known})

        return tuple(map(with_own, marks) if query.outer or query.relations else marks)

    def target(self, mark: Mark, query: Query) -> tuple[IndexedTile, Target]:
        """Return the nodes that fit a mark best, in the tile that holds most of it."""
        tile, match = self._footprints_for(mark, query)[0].tile, self._match(mark, query)
        nodes = tuple(each.node if each else MISSING for each in match.exemplars)
        return tile, Target(tile.item, nodes)

    def excluded_nodes(
        self, marks: Iterable[Mark], query: Query, near_copy: float
    ) -> dict[IndexedTile, list[Longs]]:
        """Return, for each query region, the nodes that the marks have settled."""
        excluded: defaultdict[IndexedTile, list[list[Longs]]] = defaultdict(list)
        own_labels = tuple(region.label for region in query.regions)
        for mark in marks:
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
                    (each.tile, [each.excluded_nodes(label, near_copy) for label in labels])
                    for each in self._footprints_for(mark, query)
                ]
            for tile, nodes in self._exclusions[key]:
                excluded[tile].append(nodes)
        return {
            tile: [np.concatenate(nodes) for nodes in zip(*by_mark, strict=True)]
            for tile, by_mark in excluded.items()
        }

    def _footprints_for(self, mark: Mark, query: Query) -> list[_Footprint]:
        """Return a mark's footprints less the margin. A query of one label takes any as its own."""
        footprints = self._footprints_of(mark, query.settings.margin or 0)
        footprints = footprints or self._footprints_of(mark, 0)
        if query.outer:  # only the core is a node
            core = query.regions[0].label
            cores = [
                _Footprint(f.tile, {core: f.cover[core]}) for f in footprints if core in f.cover
            ]
            if cores:
                return cores
        elif len(query.labels) > 1:
            return footprints
        label = query.regions[0].label
        return [
            each if each.cover.keys() == {label} else _Footprint(each.tile, {label: each.total})
            for each in footprints
        ]

    def _footprints_of(self, mark: Mark, margin: float) -> list[_Footprint]:
        """Return a mark's footprints, first that in the finest tile which holds all of it."""
        if (mark.key, margin) not in self._footprints:
            tiles = [
                tile
                for tile in self._catalogue.tiles_of(*mark.image)
                if intersection(tile.grid.window, mark.box)
                and intersection(mark.box, (0, 0, *tile.record.image_shape)) == mark.box
            ]
            footprints = [each for tile in tiles if (each := _footprint(mark, tile, margin)).cover]
            footprints.sort(key=lambda each: (_level_for(mark, each.tile), -each.total.sum()))
            self._footprints[mark.key, margin] = footprints
        return self._footprints[mark.key, margin]

    def _match(self, mark: Mark, query: Query) -> _Match:
        key = mark.key, query.settings.margin, query.first_pieces, bool(query.outer)
        if key not in self._matches:
            footprint = self._footprints_for(mark, query)[0]
            exemplars = _nodes_by_region(footprint, query)
            leaves = np.zeros(len(footprint.total), bool)
            for each in filter(None, exemplars):
                leaves |= each.leaves
            self._matches[key] = _Match(exemplars, np.array(footprint.iou(leaves)))
        return self._matches[key]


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
            label = np.min_scalar_type(regions[0].label).type(regions[0].label)
            masks = [Mask(each.box, (each.labels > 0) * label) for each in masks or [paint]]
        if settings.margin:
            grid, others = view.grid, view.grid.reduce(paint) > 0
            width = settings.margin / float(grid.step.mean())
            masks = [grid.enlarge(widen(grid.reduce(each), width, others)) for each in masks]
        for image in view.indexed_copies(catalogue.index):
            yield from (Mark(*image, each.box, each.labels, 1.0, query.name) for each in masks)


def _feature_names(recipe: Recipe) -> list[str]:
    return sorted({GEOMETRY, *(name for each in recipe.descriptors for name in each.feature_names)})


def _feature_key(query: Query, place: int, name: str) -> str:
    """Queries of one region share their marks' features, and so do those of the same labels."""
    labels = [region.label for region in query.regions] if len(query.parts) > 1 else []
    return f"{name} of region {place} in {labels}"


def _relation_of(regions: Regions) -> Doubles | None:
    return next((each.measured.get(RELATION_TERM) for each in regions if each), None)


def to_remember(regions: Sequence[Regions], query: Query, recipe: Recipe) -> dict[str, Doubles]:
    """Return objects' features, a row for each, with NaN where a region is missing."""
    columns = {}
    for place in range(len(query.regions)):
        present = [each[place] is not None for each in regions]
        exemplars = [own for each in regions if (own := each[place])]
        for name, rows in features_of(
            exemplars, _feature_names(recipe) if exemplars else ()
        ).items():
            column = np.full((len(regions), rows.shape[1]), np.nan)
            column[present] = rows
            columns[_feature_key(query, place, name)] = column
    relations = [known for each in regions if (known := _relation_of(each)) is not None]
    if 0 < len(relations) == len(regions):
        columns[_feature_key(query, 0, RELATION_TERM)] = np.array(relations)
    return columns


def recall_exemplars(features: Mapping[str, Doubles], query: Query, recipe: Recipe) -> Regions:
    """Return the exemplars of an object that is not here, if it has features like the query's."""
    names = _feature_names(recipe)
    found: list[Exemplar | None] = []
    for place, region in enumerate(query.regions):
        measured = {name: features.get(_feature_key(query, place, name), ()) for name in names}
        model = region.pieces[0].view.any_node
        fits = all(np.shape(row) == model.features(name).shape for name, row in measured.items())
        rows = {name: np.asarray(row, np.float64) for name, row in measured.items()}
        if np.shape(relation := features.get(_feature_key(query, 0, RELATION_TERM), ())) == (1,):
            rows[RELATION_TERM] = np.asarray(relation, np.float64)
        found.append(
            Exemplar(None, measured=rows) if fits and np.isfinite(rows[GEOMETRY][0]) else None
        )
    return found


def _level_for(mark: Mark, tile: IndexedTile) -> float:
    return tile.record.level if intersection(tile.grid.window, mark.box) == mark.box else np.inf


def _footprint(mark: Mark, tile: IndexedTile, margin: float) -> _Footprint:
    grid, (top, left) = tile.grid, tile.grid.window[:2]
    if margin or grid.is_reduced:
        working = grid.reduce(mark.mask)
        if margin and working.any():
            working = narrow(working, margin / float(grid.step.mean()))
        elif not working.any() and intersection(grid.window, mark.box) == mark.box:
            working = grid.touched(mark.mask)  # it is finer than the working pixels
        near = Mask.around(working)
    else:
        box = intersection(mark.box, grid.window) or mark.box
        near = Mask.around(mark.mask.within(box), (box[0] - top, box[1] - left))
    maps = tile.leaf_maps()[:, near.box[0] : near.box[2], near.box[1] : near.box[3]]
    labels = near.labels * (maps[0] > 0)
    cover = {
        int(label): tile.table.cover(tile.item, maps[:, labels == label])
        for label in np.unique(labels[labels > 0])
    }
    return _Footprint(tile, cover)


def _nodes_by_region(footprint: _Footprint, query: Query) -> list[Exemplar | None]:
    regions = query.regions
    exemplars: list[Exemplar | None] = [None] * len(regions)
    # A mark in labels that the query lacks stands for the query's first label.
    for label in set(query.labels) & footprint.cover.keys() or query.labels[:1]:
        places = [place for place, region in enumerate(regions) if region.label == label]
        found = _best_nodes(footprint, footprint.cover.get(label, footprint.total), len(places))
        paired = _pair_pieces(found, [regions[place].pieces[0].exemplar for place in places])
        for exemplar, place in zip(found, paired, strict=True):
            exemplars[places[place]] = exemplar
    return exemplars


def _best_nodes(footprint: _Footprint, cover: Doubles, most: int) -> list[Exemplar]:
    """Take the node that overlaps the mask best, then the best for what is left, and so on."""
    table, item = footprint.tile.table, footprint.tile.item
    starts = table.tree_starts(item)[:-1]
    left, found = cover.copy(), list[Exemplar]()
    while len(found) < most and left.sum() > 0.1 * cover.sum() / len(starts):
        found.append(
            Exemplar(table, int(table.node_starts[item] + footprint.node_overlaps(left).argmax()))
        )
        trees = np.searchsorted(starts, np.arange(len(left)), side="right")
        left[found[-1].leaves | (trees != trees[found[-1].leaves][0])] = 0  # keep to one tree
    return found


def _pair_pieces(found: Sequence[Exemplar], pieces: Sequence[Exemplar]) -> list[int]:
    """Give each found node the piece of its label that lies on the same side of the others."""
    if len(pieces) == 1:
        return [0] * len(found)
    from scipy.optimize import linear_sum_assignment

    here, there = (np.array([each.geometry[:2] for each in side]) for side in (found, pieces))
    agreement = (here - here.mean(axis=0)) @ (there - there.mean(axis=0)).T
    places: list[int] = linear_sum_assignment(agreement, maximize=True)[1].tolist()
    return places
