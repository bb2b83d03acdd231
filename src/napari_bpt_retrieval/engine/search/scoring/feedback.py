"""Relevance feedback: the query moves towards accepted hits, and marks set the weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.search.scoring.calibration import UNFITTED
from napari_bpt_retrieval.engine.search.scoring.classic import (
    structural_weights,
    unweighted_distances,
)
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.learner import (
    Learner,
    TrainingSet,
    exemplars_by_region,
)
from napari_bpt_retrieval.engine.search.scoring.scales import NodeSample
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_WEIGHT_FLOOR = 0.05  # the weight that a descriptor at 0 can get in one round
_MOST_GAIN = 2.2  # by which one round can raise or lower a weight
_PRIOR_COUNT = 3.0  # marks' worth of belief that all descriptors do equally well
_FOLDS = 4


class FeedbackLearner(Learner):
    """Learns from accepted and rejected hits alike."""

    def scale(
        self,
        descriptor: Descriptor[Any],
        painted: Sequence[Exemplar],
        matching: Matching,
        sample: NodeSample,
    ) -> float:
        probes = [descriptor.probe(exemplar, (), matching) for exemplar in painted]
        return sample.median_distance(descriptor, probes)

    def position_unit(self, places: Doubles) -> float:
        # Mostly the parts' own width: a ring's middle can shift far more than a dot's.
        offsets = places[:, :2] - places[:, :2].mean(axis=0)
        return float(1.3 * places[:, 2].mean() + 0.1 * np.sqrt((offsets**2).sum(axis=1).mean()))

    def fit(self, model: CostModel, training: TrainingSet) -> Scorer:
        distances, grades, count = list[float](), list[float](), len(model.regions)
        for fold in range(min(_FOLDS, len(training))):
            others = [each for n, each in enumerate(training) if n % _FOLDS != fold]
            scorer = model.scorer(exemplars_by_region(others, count))
            for grade, tile, target, _ in training[fold::_FOLDS]:
                shape = tile.working_image_shape
                matches = scorer.explain(
                    tile.table, scorer.best_fit(tile.table, target, shape), shape
                )
                distances.append(sum(match.distance for match in matches))
                grades.append(grade)
        calibration = UNFITTED._replace(
            midpoint=suggest_cutoff(distances, grades) or UNFITTED.midpoint
        )
        return replace(model.scorer(exemplars_by_region(training, count)), calibration=calibration)

    def reweight(self, model: CostModel, training: TrainingSet, new_share: float) -> SearchSettings:
        settings = model.settings
        label_weights = dict(settings.label_weights)
        for label in model.query.labels:
            distances, grades = unweighted_distances(model, label, training)
            if len(grades):
                old = settings.weights_for(label, model.method)
                new = _contrasted(np.array(list(old.values())), distances, grades, new_share)
                new *= [name not in settings.locked for name in old]
                label_weights[label] = dict(zip(old, (new / new.sum()).tolist(), strict=True))
        settings = replace(settings, label_weights=label_weights)
        wanted, count = structural_weights(model, [each for each in training if each.grade > 0])
        if not count:
            return settings
        now = np.array([model.structure_weight, settings.relative_position_weight])
        structure, position = (now + (wanted - now) * new_share * count / (count + 30)).tolist()
        return replace(settings, structure_weight=structure, relative_position_weight=position)


def suggest_cutoff(distances: Sequence[float], grades: Sequence[float]) -> float | None:
    """Return the distance that best parts accepted marks from rejected ones."""
    if not distances:
        return None
    order = np.argsort(distances)
    ranked, graded = np.take(distances, order), np.take(grades, order)
    steps = np.concatenate(
        [[0.95 * ranked[0]], (ranked[:-1] + ranked[1:]) / 2, [1.15 * ranked[-1]]]
    )
    gains = np.concatenate([[0], np.cumsum(graded)])
    return float(steps[len(gains) - 1 - np.argmax(gains[::-1])])


def _contrasted(weights: Doubles, distances: Doubles, grades: Doubles, new_share: float) -> Doubles:
    """Raise the weights on which accepted hits are near and rejected ones are far."""
    liked, disliked = np.maximum(grades, 0), np.maximum(-grades, 0)
    squares = distances**2 + 0.1**2
    # Each side starts from a few marks' worth of an average descriptor, so one mark moves little.
    usual = _PRIOR_COUNT * weights @ np.average(squares, 0, np.abs(grades))
    near, far = (
        (side @ squares + usual) / (side.sum() + _PRIOR_COUNT) for side in (liked, disliked)
    )
    gain = (far / near) ** 0.75
    gain = np.clip(gain / (weights @ gain), 1 / _MOST_GAIN, _MOST_GAIN) ** new_share
    dormant = _WEIGHT_FLOOR * np.clip(gain - 1, 0, 1) * (liked.sum() >= 2)
    return np.asarray(np.where(weights > 0, weights * gain, dormant), np.float64)
