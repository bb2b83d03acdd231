"""The part of a distance that checked frames teach: boosted trees, fitted to all their nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors.base import features_of
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace, spread_of
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.search.learning.checked_nodes import (
    in_reading_order,
    read_checked_tiles,
)
from napari_bpt_retrieval.engine.search.placing import TrainingSet
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration, logit
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.settings import CHECKS_TERM

# All of these were chosen in benchmarks/finish.py.
_TREES: dict[str, Any] = {
    "max_iter": 80,
    "learning_rate": 0.1,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 15,
    "max_features": 0.25,
    "l2_regularization": 1.0,
    "max_bins": 63,
}
_WRONG_TO_RIGHT = 0.35, 0.7  # IoU: between these, a node's target rises from 0 to 1
_ACCEPTED_TARGET = 0.85  # about that of a usual right hit
# The trees' share of the log-odds nears the first number, and is half of it at so many objects.
_MOST_TRUST, _HALF_TRUSTED = 0.9, 8
_COUNTED_FROM = 0.22  # the trees' probability; nodes of one object share it between them
# The trees see only the nodes that were no more than this far, in log-odds, behind nearly all the
# checked objects. The others keep their distance.
_REACH, _LEFT_OUT = 2.0, 0.02
_MOST_GAIN = 12.0  # in log-odds
_COMPONENTS = 16  # of each of a network's feature vectors

_MOST_NODES = 30_000  # that are looked at; further checks only fix their own frames
_BATCH = 16_384


@dataclass(frozen=True, eq=False)
class _TreeInputs:
    """Turns stored features into the trees' columns."""

    spaces: Sequence[FeatureSpace]
    axes: Mapping[str, Doubles]  # to which long vectors are reduced

    @property
    def names(self) -> list[str]:
        return [name for space in self.spaces for name in space.units]

    def read(self, table: RegionTable, nodes: Longs) -> dict[str, Doubles]:
        is_embedded = embeddings.INSIDE in self.names
        found = embeddings.features(table, nodes) if is_embedded else {}
        return found | {n: table.features(n, nodes) for n in self.names if n not in found}

    def of(self, features: Mapping[str, Doubles], odds: Doubles) -> Doubles:
        columns = [odds[:, None]]
        for space in self.spaces:
            name = next(iter(space.units))
            placed = (
                features[name] @ self.axes[name].T if name in self.axes else space.place(features)
            )
            columns.append(placed)
        return np.hstack(columns)


@dataclass(frozen=True, eq=False)
class BoostedCorrection:
    """Moves a node's log-odds some of the way to those that the trees give it."""

    trees: Any
    columns: _TreeInputs
    calibration: Calibration
    trust: float
    farthest: float  # the cost up to which the trees are asked

    @property
    def name(self) -> str:
        return CHECKS_TERM

    @property
    def allowance(self) -> float:
        return _MOST_GAIN / self.calibration.steepness

    def correct(self, table: RegionTable, nodes: Longs, costs: Floats) -> Floats:
        curve, odds = self.calibration, self.calibration.log_odds(costs.astype(np.float64))
        near, gains = np.flatnonzero(costs <= self.farthest), np.zeros(len(nodes))
        for batch in np.split(near, range(_BATCH, len(near), _BATCH)) if len(near) else ():
            rows = self.columns.of(self.columns.read(table, nodes[batch]), odds[batch])
            # So that the trees' own threshold falls on the cut-off.
            shift = logit(curve.counted_from) - logit(_COUNTED_FROM)
            gains[batch] = self.trust * (self.trees.decision_function(rows) + shift - odds[batch])
        return curve.with_gains(costs, np.minimum(gains, _MOST_GAIN))

    def least(self, table: RegionTable, bounds: Floats) -> Floats:
        return np.asarray(np.maximum(bounds - np.float32(self.allowance), 0), np.float32)


def with_checks_term(
    model: CostModel, scorer: Scorer, checks: Sequence[Check], training: TrainingSet
) -> Scorer:
    """Return the scorer with a correction for each region that the checks show enough of."""
    labels, name = model.query.labels, model.query.name
    checks = [each for each in checks if name in each.objects]
    if len(labels) < len(model.regions):  # a check does not say which piece of a label is which
        return scorer
    if len(labels) > 1:
        checks = [each for each in checks if shows_parts(each.objects[name])]
    regions = [
        cost.with_correction(_fit_correction(model, scorer, place, checks, training))
        for place, cost in enumerate(scorer.regions)
    ]
    return replace(scorer, regions=tuple(regions))


def shows_parts(objects: Sequence[Mask]) -> bool:
    return not objects or any(len(np.unique(m.labels[m.labels > 0])) > 1 for m in objects)


def _fit_correction(
    model: CostModel, scorer: Scorer, place: int, checks: Sequence[Check], training: TrainingSet
) -> BoostedCorrection | None:
    from sklearn.ensemble import HistGradientBoostingClassifier

    cost, curve = scorer.regions[place], scorer.calibration
    strength = model.settings.strength_of(CHECKS_TERM, cost.label)
    tables = list(_label_nodes(model, scorer, cost.label, checks)) if strength else []
    costs = [cost.costs(table, nodes) for table, nodes, _, _ in tables]
    right = np.hstack(
        [[], *(c[ious >= 0.5] for c, (_, _, ious, _) in zip(costs, tables, strict=True))]
    )
    if len(right) == 0:
        return None
    farthest = max(np.quantile(right, 1 - _LEFT_OUT), curve.cutoff) + _REACH / curve.steepness

    columns = _TreeInputs(model.feature_spaces(cost.label), {})
    parts: list[tuple[dict[str, Doubles], Any, Any]] = [
        (
            columns.read(table, nodes[near]),
            own[near],
            np.interp(ious[near], _WRONG_TO_RIGHT, (0, 1)),
        )
        for own, (table, nodes, ious, _) in zip(costs, tables, strict=True)
        if (near := own <= farthest).any()
    ]
    if marks := [(each, own) for each in training if (own := each.exemplars[place])]:
        exemplars = [own for _, own in marks]
        distances = np.sum([*cost.parts_of(exemplars).values()], axis=0)
        targets = _ACCEPTED_TARGET * np.array([each.is_own for each, _ in marks])
        parts.append((features_of(exemplars, columns.names), distances, targets))
    features = {name: np.vstack([part[0][name] for part in parts]) for name in columns.names}
    distances = np.hstack([part[1] for part in parts])
    targets = np.hstack([part[2] for part in parts])
    if (targets == 1).all():
        return None

    axes = {
        name: spread_of(features[name][:: len(targets) // 1000 + 1])[1:][-_COMPONENTS:]
        for name in features.keys() & {embeddings.INSIDE, embeddings.CONTRAST}
    }
    columns = replace(columns, axes=axes)
    rows = _round_to_quantiles(columns.of(features, curve.log_odds(distances)), _TREES["max_bins"])
    # A target between 0 and 1 is a right row and a wrong one, each with its share of the weight.
    weights = np.concatenate([targets, 1 - targets])
    is_right, kept = np.arange(len(weights)) < len(targets), weights > 0
    trees = HistGradientBoostingClassifier(**_TREES, early_stopping=False, random_state=0)
    trees.fit(np.vstack([rows, rows])[kept], is_right[kept], weights[kept])
    n_objects = sum(count for _, _, _, count in tables)
    trust = min(strength * _MOST_TRUST * n_objects / (n_objects + _HALF_TRUSTED), 1)
    return BoostedCorrection(trees, columns, curve, trust, float(farthest))


def _round_to_quantiles(rows: Doubles, count: int) -> Doubles:
    """Leave each column `count` values. Binning weighted rows would take most of the fit."""
    levels = np.quantile(rows, (np.arange(count) + 0.5) / count, axis=0).T
    return np.column_stack(
        [
            own[np.searchsorted((own[1:] + own[:-1]) / 2, column)]
            for own, column in zip(levels, rows.T, strict=True)
        ]
    )


def _label_nodes(
    model: CostModel, scorer: Scorer, label: int, checks: Sequence[Check]
) -> Iterator[tuple[RegionTable, Longs, Doubles, int]]:
    """Yield each tile's table, its nodes, their IoUs, and how many objects it adds."""
    n_nodes = 0
    for check in in_reading_order(checks):
        objects = check.objects[model.query.name]
        if len(model.query.parts) > 1:
            objects = tuple(
                Mask(each.box, each.labels * (each.labels == label)) for each in objects
            )
        for number, tile in enumerate(read_checked_tiles(check, model.catalogue)):
            nodes, ious = tile.nodes(scorer.kind, [each for each in objects if each.area])
            yield tile.table, nodes, ious, 0 if number else len(objects)
            if (n_nodes := n_nodes + len(nodes)) > _MOST_NODES:
                return
