"""The unmarked candidates that a fit is held to, when the user has picked marks.

A mark is picked because the search erred there, so it says little about the hits that were left
alone. Those keep their earlier probability, as the controls of a case-control study do. They come
only from the marks' own tiles and the examples' pictures, so that no other image has a say.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Longs
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.learning.learner import ClassFeedback
from napari_bpt_retrieval.engine.search.learning.regression import Verdicts
from napari_bpt_retrieval.engine.search.mark_features import recall_exemplars, tabulate_features
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.placing import TrainingSample
from napari_bpt_retrieval.engine.search.retrieval.segment_scan import targets_in
from napari_bpt_retrieval.engine.search.sample import evenly_chosen
from napari_bpt_retrieval.engine.search.scoring.scorer import Regions, Scorer

_MEMORY_KEY = "controls"

# All controls together weigh as much as this many verdicts, and a little more for each picked mark.
# Half of that goes to the hits that count, and half to those that do not.
_WEIGHT, _WEIGHT_BY_MARK = 20.0, 0.4
_FEWEST_SHARING = 10  # a lone control stands for no more than one of this many would
# Whoever accepts half of the hits that are likely to be right in an image is taken to have looked
# at them all, so that the rest are probably wrong. A few accepted hits say nothing about the rest.
_THOROUGH_SHARE, _MOST_THOROUGH = 0.5, 0.95

# Controls that this many rejected marks vote against are of their kind, and so are let go.
_VOTES_OF_A_KIND, _RELEASE = 1.2, 3.0
# The best few controls that do not count may on average gain this much in log-odds, times the root
# of the number of missed objects that were added. Accepting what counts already lets in no more.
_MARGINAL, _GAIN_BY_MISS = 10, 0.3
_MOST_LOSS = 0.25  # in log-odds, that holding those back may cost the usual hit which counted

_MOST_TILES = 16
_KEPT_COUNTED, _KEPT_UNCOUNTED = 48, 24  # in each tile
_FEWEST_UNCOUNTED = 30  # that are looked at, besides two for each hit that counts
_MOST_CANDIDATES, _MOST_LAYOUTS = 2000, 40  # in each tile
_NEAR_COPY = 0.5  # IoU


class Controls(NamedTuple):
    """Some unmarked candidates of one tile."""

    content_key: int
    digest: str | None  # of the marks' image; None for an example's picture
    candidates: Sequence[Regions]
    counts: Doubles  # how many candidates each stands for
    n_accepted: float = 0.0  # of the marks that the user has picked there
    n_expected: float = 0.0  # the sum of those marks' earlier probabilities


def _find_controls(feedback: ClassFeedback, scorer: Scorer) -> list[Controls]:
    """Return the controls for the picked marks. `scorer` has not learned from those."""
    by_tile, absent = defaultdict(list), set()
    for each in feedback.training:
        if each.tile:
            by_tile[each.tile].append(each)
        elif not each.mark.is_asked:
            absent.add(each.digest)
    picked = [tile for tile in by_tile if not all(each.mark.is_asked for each in by_tile[tile])]
    picked.sort(key=lambda tile: (tile.content_key, tile.image))
    found = [_controls_beside(by_tile[tile], feedback, scorer) for tile in picked[:_MOST_TILES]]
    found += _recall_controls(feedback, absent)
    found = sorted(found, key=lambda each: each.content_key)[:_MOST_TILES]
    for view in feedback.model.query.views:
        if all(each.content_key != view.content_key for each in found):
            shape = np.divide(view.pixels.image_shape, view.grid.step)
            found.append(
                Controls(view.content_key, None, *_sample_candidates(scorer, view.table, 0, shape))
            )
    return found


class CaseControlFit:
    """Controls, and what a scorer that has not learned from picked marks takes them to be."""

    def __init__(self, feedback: ClassFeedback, earlier: Scorer) -> None:
        self._feedback, self._calibration = feedback, earlier.calibration
        self._controls = _find_controls(feedback, earlier)
        self.rows = [row for each in self._controls for row in each.candidates]
        self._picked = [each for each in feedback.training if not each.mark.is_asked]
        self._distances = earlier.distances_of(self.rows)
        self._picked_distances = earlier.distances_of([each.exemplars for each in self._picked])
        self._is_counted = self._distances <= earlier.calibration.cutoff

    @property
    def is_likely(self) -> Bools:
        """Which rows are the better half of those that count."""
        counted = self._distances[self._is_counted]
        return np.asarray(self._distances <= (np.median(counted) if len(counted) else -1))

    def look_alikes(self, most: int) -> set[Mark]:
        """Return the picked, rejected marks that had seemed likeliest."""
        order = np.argsort(self._picked_distances, kind="stable").tolist()
        return set([m for n in order if (m := self._picked[n].mark).grade < 0][:most])

    def verdicts(self, votes: Doubles) -> Verdicts:
        """Return the rows' targets and weights, given how many rejected marks vote against each."""
        chances, is_counted = self._calibration.probabilities(self._distances), self._is_counted
        counts = np.concatenate([each.counts for each in self._controls])
        tiles = np.repeat(np.arange(len(self._controls)), [len(c.counts) for c in self._controls])
        accepted, expected = np.array([(c.n_accepted, c.n_expected) for c in self._controls]).T
        expected += 1 + np.bincount(tiles, counts * chances * is_counted, len(expected))
        thorough = np.minimum(accepted / expected / _THOROUGH_SHARE, _MOST_THOROUGH)[tiles]
        thorough *= is_counted
        # Bayes' rule, for a right hit that the user would have accepted with this chance.
        chances = chances * (1 - thorough) / (1 - chances * thorough)

        total = _WEIGHT + _WEIGHT_BY_MARK * sum(each.weight for each in self._picked)
        sharing = np.where(is_counted, counts @ is_counted, counts @ ~is_counted)
        weights = counts * np.maximum(total / 2 / np.maximum(sharing, _FEWEST_SHARING), thorough**2)
        weights *= np.exp(-_RELEASE * np.maximum(votes - _VOTES_OF_A_KIND, 0))
        return Verdicts(chances, weights, slips=0.0)

    def limit_flood(self, later: Scorer) -> Scorer:
        """Return a scorer that has learned from the picked marks, with no flood of further hits."""
        order = np.argsort(self._distances, kind="stable")
        marginal = order[~self._is_counted[order]][:_MARGINAL].tolist()
        if not marginal:
            return later
        curve, cutoff = later.calibration, self._calibration.cutoff
        gains = curve.log_odds(later.distances_of(self.rows))
        gains -= self._calibration.log_odds(self._distances)
        pairs = zip(self._picked, self._picked_distances, strict=True)
        n_missed = sum(each.weight for each, distance in pairs if each.is_own and distance > cutoff)
        excess = gains[marginal].mean() - _GAIN_BY_MISS * math.sqrt(n_missed)
        # The examples' pictures stand for the images that have no marks.
        is_unmarked = [each.digest is None for each in self._controls for _ in each.counts]
        kept = self._is_counted & is_unmarked
        if (kept := kept if kept.any() else self._is_counted).any():
            excess = min(excess, float(np.median(gains[kept])) + _MOST_LOSS)
        midpoint = curve.midpoint - max(float(excess), 0) / curve.steepness
        return replace(later, calibration=curve._replace(midpoint=midpoint))

    def memory(self) -> dict[str, Any]:
        """Return the controls as they are kept for a collection that lacks their images."""
        query, recipe = self._feedback.model.query, self._feedback.model.recipe
        kept = [
            {**each._asdict(), "candidates": tabulate_features(each.candidates, query, recipe)}
            for each in self._controls
            if each.digest is not None
        ]
        return {_MEMORY_KEY: kept}


def _recall_controls(feedback: ClassFeedback, digests: set[str | None]) -> Iterator[Controls]:
    query, recipe = feedback.model.query, feedback.model.recipe
    for kept in feedback.memory.get(_MEMORY_KEY, ()):
        stored, columns = Controls(**kept), kept["candidates"]
        if stored.digest in digests:
            candidates = [
                recall_exemplars(
                    {name: rows[number] for name, rows in columns.items()}, query, recipe
                )
                for number in range(len(stored.counts))
            ]
            if all(map(any, candidates)):
                yield stored._replace(candidates=candidates)


def _controls_beside(
    marks: Sequence[TrainingSample], feedback: ClassFeedback, scorer: Scorer
) -> Controls:
    tile, query = marks[0].tile, feedback.model.query
    assert tile is not None
    settled = feedback.placer.list_excluded_nodes([each.mark for each in marks], query, _NEAR_COPY)
    banned = dict(enumerate(settled.get(tile, ())))
    sampled = _sample_candidates(scorer, tile.table, tile.item, tile.working_image_shape, banned)
    picked = [each for each in marks if not (each.mark.is_asked or each.mark.is_drawn)]
    distances = scorer.distances_of([each.exemplars for each in picked])
    # Whoever has passed over no better hit may just be on the way down the list.
    farthest = distances[[each.is_own for each in picked]].max(initial=0) if picked else 0
    has_chosen = (scorer.distances_of(sampled[0]) < farthest).any()
    n_accepted = sum(each.weight for each in picked if each.is_own and has_chosen)
    n_expected = float(scorer.calibration.probabilities(distances).sum())
    return Controls(tile.content_key, marks[0].digest, *sampled, n_accepted, n_expected)


def _sample_candidates(
    scorer: Scorer,
    table: RegionTable,
    item: int,
    shape: Doubles,
    banned: Mapping[int, Longs] | None = None,
) -> tuple[list[Regions], Doubles]:
    """Return candidates from both sides of the cut-off, and how many each stands for."""
    most = _MOST_CANDIDATES if len(scorer.regions) == 1 else _MOST_LAYOUTS
    found = targets_in(scorer, table, item, shape, most, banned)
    n_counted = sum(each.cost <= scorer.calibration.cutoff for each in found)
    places = np.arange(min(3 * n_counted + _FEWEST_UNCOUNTED, len(found)))
    candidates: list[Regions] = []
    counts = []
    for side, kept in (places[:n_counted], _KEPT_COUNTED), (places[n_counted:], _KEPT_UNCOUNTED):
        for place in evenly_chosen(side, kept).tolist():
            nodes = found[place].target.nodes
            candidates.append([None if n == MISSING else Exemplar(table, n) for n in nodes])
            counts.append(max(len(side) / kept, 1))
    return candidates, np.array(counts, np.float64)
