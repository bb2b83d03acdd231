"""The papers' learner: 6σ scales (6.5.4), and weights by Eq. 6.13 from the accepted hits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.scanner.layout import NOWHERE
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.classifier import train
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.learner import Learner, TrainingSet, grades_of
from napari_bpt_retrieval.engine.search.scoring.scales import NodeSample
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost, Scorer, Term
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_FLOOR = 1e-6  # Eq. 6.13 divides by zero on a perfect match


def inverse_square_weights(distances: Doubles) -> Doubles:
    """Return Eq. 6.13's weights, which sum to 1, from (accepted hits, features) distances."""
    weights = 1 / np.maximum((distances**2).sum(axis=0), _FLOOR)
    return np.asarray(weights / weights.sum(), np.float64)


class ClassicLearner(Learner):
    """Leaves the query where it is, and learns only weights. Marks also set the probabilities."""

    def scale(
        self,
        descriptor: Descriptor[Any],
        painted: Sequence[Exemplar],
        matching: Matching,
        sample: NodeSample,
    ) -> float:
        return sample.six_sigma(descriptor, matching)

    def position_unit(self, places: Doubles) -> float:
        return 0.0

    def fit(self, model: CostModel, training: TrainingSet) -> Scorer:
        # Eq. 6.13 rescales distances freely, so the prior counts in those of the nearest nodes.
        scorer, placed = model.scorer(), _placed(training)
        lows = [model.catalogue.sample.low_cost(region.costs) for region in scorer.regions]
        unit = max(float(np.mean(lows)), _FLOOR)
        calibration = Calibration(self.prior.midpoint * unit, self.prior.steepness / unit)
        if placed:
            shapes = [np.asarray(each.image_shape) for each in placed]
            terms = scorer.terms_of([each.exemplars for each in placed], shapes)
            distances = np.array([sum(each.values()) for each in terms])
            calibration = train(calibration, distances, grades_of(placed), len(lows)).calibration
        return replace(scorer, calibration=calibration)

    def reweight(self, model: CostModel, training: TrainingSet, new_share: float) -> SearchSettings:
        settings, accepted = model.settings, [each for each in _placed(training) if each.grade > 0]
        label_weights = dict(settings.label_weights)
        for label in model.query.labels:
            distances, grades = _unweighted_distances(model, label, accepted)
            if len(grades):
                names = list(settings.weights_for(label, model.method))
                free, new = np.isin(names, list(settings.locked), invert=True), np.zeros(len(names))
                new[free] = inverse_square_weights(np.sqrt(grades)[:, None] * distances[:, free])
                label_weights[label] = dict(zip(names, new.tolist(), strict=True))
        settings = replace(settings, label_weights=label_weights)
        (structure, position), count = _structural_weights(model, accepted)
        if count:
            return replace(settings, structure_weight=structure, relative_position_weight=position)
        return settings


def _placed(training: TrainingSet) -> TrainingSet:
    """The papers' descriptors have no features that a mark could take to another folder."""
    return [each for each in training if each.image_shape is not None]


def _unweighted_distances(
    model: CostModel, label: int, training: TrainingSet
) -> tuple[Doubles, Doubles]:
    """Return normalised (marks, descriptors) distances to a label's examples, and the grades."""
    rows, grades = [], []
    weights = model.settings.weights_for(label, model.method)
    for place, region in enumerate(model.regions):
        exemplars = [found for each in training if (found := each.exemplars[place])]
        if region.label != label or not exemplars:
            continue
        each_example = [_unweighted(model, label, piece.exemplar) for piece in region.pieces]
        for exemplar in exemplars:
            parts = [cost.parts_of([exemplar])[0] for cost in each_example]
            nearest = min(parts, key=lambda part: sum(part[name] * weights[name] for name in part))
            rows.append(list(nearest.values()))
            grades.append(exemplar.grade)
    return np.array(rows), np.array(grades)


def _unweighted(model: CostModel, label: int, example: Exemplar) -> RegionCost:
    terms = tuple(
        Term(each, each.probe(example, (), model.matching), 1 / model.scale(label, each.name))
        for each in model.method.descriptors
    )
    return RegionCost(label, (terms,))


def _structural_weights(model: CostModel, accepted: TrainingSet) -> tuple[list[float], int]:
    """Return ω_struct and ω_relpos by Eq. 6.13, and from how many regions.

    References and missing regions are left out.
    """
    settings, rows = model.settings, []
    if len(model.regions) > 1:
        scorer = model.scorer()
        looks = model.with_settings(replace(settings, structure_weight=0)).scorer().regions
        for _, shape, exemplars in accepted:
            places = np.array([each.geometry if each else NOWHERE for each in exemplars])
            present, shape = np.array([each is not None for each in exemplars]), np.asarray(shape)
            reference, pose = scorer.layout.best_fit(places, present, shape)
            position, size = scorer.layout.errors(places, reference, pose, shape)
            rows += [
                (sum(looks[place].parts_of([found])[0].values()), position[place], size[place])
                for place, found in enumerate(exemplars)
                if found and place != reference
            ]
    if not rows:
        return [model.structure_weight, settings.relative_position_weight], 0
    single, errors = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    structural = errors @ [settings.relative_position_weight, 1 - settings.relative_position_weight]
    pairs = np.column_stack([structural, single]), errors
    return [float(inverse_square_weights(each)[0]) for each in pairs], len(rows)
