"""The papers' learner: 6σ scales (6.5.4), and weights by Eq. 6.13 from the accepted hits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar
from napari_bpt_retrieval.engine.scanner.layout import NOWHERE
from napari_bpt_retrieval.engine.search.learning.learner import ClassFeedback, Fit, Learner
from napari_bpt_retrieval.engine.search.learning.regression import Verdicts, calibrate
from napari_bpt_retrieval.engine.search.placing import TrainingSet
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost, Term
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_FLOOR = 1e-6  # Eq. 6.13 divides by zero on a perfect match
_WEIGHTS = "weights"  # their key in a fit's memory


def inverse_square_weights(distances: Doubles) -> Doubles:
    """Return Eq. 6.13's weights, which sum to 1, from (accepted hits, features) distances."""
    weights = 1 / np.maximum((distances**2).sum(axis=0), _FLOOR)
    return np.asarray(weights / weights.sum(), np.float64)


class ClassicLearner(Learner):
    """Leaves the query where it is, and learns only weights. Answers also set the probabilities."""

    def scale(self, descriptor: Descriptor[Any], label: int, model: CostModel) -> float:
        return model.catalogue.sample.six_sigma(
            descriptor, replace(model.matching, size_range=None)
        )

    def position_unit(self, places: Doubles) -> float:
        return 0.0

    def fit(self, by_class: Mapping[str, ClassFeedback]) -> dict[str, Fit]:
        return {name: self._fit(feedback) for name, feedback in by_class.items()}

    def _fit(self, feedback: ClassFeedback) -> Fit:
        # The papers' descriptors have no features that a mark could take to another folder.
        placed = [each for each in feedback.training if each.tile]
        model, memory = feedback.model, {}
        learned = model.settings.unpinned()
        if accepted := [each for each in placed if each.is_own]:
            learned = _reweight(model.with_settings(learned), accepted)
            memory = {_WEIGHTS: learned.to_json()}
        elif any(each.is_own for each in feedback.training) and _WEIGHTS in feedback.memory:
            memory = {_WEIGHTS: feedback.memory[_WEIGHTS]}
            learned = SearchSettings.from_json(memory[_WEIGHTS])
        model = model.with_settings(model.settings.over(learned))

        # Eq. 6.13 rescales distances freely, so the prior counts in those of the nearest nodes.
        scorer = model.scorer()
        lows = [model.catalogue.sample.low_cost(region.costs) for region in scorer.regions]
        unit = max(float(np.mean(lows)), _FLOOR)
        calibration = Calibration(self.prior.midpoint * unit, self.prior.steepness / unit)
        if asked := [each for each in placed if each.mark.is_asked]:
            shapes = [each.tile.working_image_shape for each in asked if each.tile]
            distances = scorer.distances_of([each.exemplars for each in asked], shapes)
            verdicts = Verdicts(*np.array([(each.is_own, each.weight) for each in asked]).T)
            calibration = calibrate(calibration, verdicts, distances)
        return Fit(model, replace(scorer, calibration=calibration), memory)


def _reweight(model: CostModel, accepted: TrainingSet) -> SearchSettings:
    """Return the model's settings with the weights of Eq. 6.13."""
    settings, label_weights = model.settings, {}
    starting = settings.starting_weights(model.recipe)
    free = np.isin(list(starting), list(settings.locked), invert=True)
    for label in model.query.labels:
        distances, grades = _unweighted_distances(model, label, accepted)
        if len(grades):
            new = np.zeros(len(starting))
            new[free] = inverse_square_weights(np.sqrt(grades)[:, None] * distances[:, free])
            label_weights[label] = dict(
                zip(starting, (new * sum(starting.values())).tolist(), strict=True)
            )
    settings = replace(settings, label_weights=label_weights)
    (structure, position), count = _structural_weights(model, accepted)
    if count:
        return replace(settings, structure_weight=structure, relative_position_weight=position)
    return settings


def _unweighted_distances(
    model: CostModel, label: int, training: TrainingSet
) -> tuple[Doubles, Doubles]:
    """Return normalised (marks, descriptors) distances to a label's examples, and the grades."""
    rows, grades = [], []
    weights = list(model.settings.weights_for(label, model.recipe).values())
    for place, region in enumerate(model.regions):
        costs = [_unweighted_cost(model, label, piece.exemplar) for piece in region.pieces]
        for each in training if region.label == label else ():
            if exemplar := each.exemplars[place]:
                parts = np.array([np.hstack([*c.parts_of([exemplar]).values()]) for c in costs])
                rows.append(parts[np.argmin(parts @ weights)])
                grades.append(each.weight)
    return np.array(rows), np.array(grades)


def _unweighted_cost(model: CostModel, label: int, example: Exemplar) -> RegionCost:
    terms = tuple(
        Term(each, each.probe(example, (), model.matching), 1 / model.scale(label, each.name))
        for each in model.recipe.descriptors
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
        for exemplars, shape in (
            (e.exemplars, e.tile.working_image_shape) for e in accepted if e.tile
        ):
            places = np.array([each.geometry if each else NOWHERE for each in exemplars])
            present = np.array([each is not None for each in exemplars])
            reference, pose = scorer.layout.best_fit(places, present, shape)
            position, size = scorer.layout.errors(places, reference, pose, shape)
            rows += [
                (np.sum([*looks[place].parts_of([found]).values()]), position[place], size[place])
                for place, found in enumerate(exemplars)
                if found and place != reference
            ]
    if not rows:
        return [model.structure_weight, settings.relative_position_weight], 0
    single, errors = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    structural = errors @ [settings.relative_position_weight, 1 - settings.relative_position_weight]
    pairs = np.column_stack([structural, single]), errors
    return [float(inverse_square_weights(each)[0]) for each in pairs], len(rows)
