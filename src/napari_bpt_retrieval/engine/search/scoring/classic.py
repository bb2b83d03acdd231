"""The papers' learner: 6σ scales (6.5.4), and weights by Eq. 6.13 from the accepted hits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.learner import Learner, TrainingSet
from napari_bpt_retrieval.engine.search.scoring.scales import NodeSample
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost, Scorer, Term
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_FLOOR = 1e-6  # Eq. 6.13 divides by zero on a perfect match


def inverse_square_weights(distances: Doubles) -> Doubles:
    """Return Eq. 6.13's weights, which sum to 1, from (accepted hits, features) distances."""
    weights = 1 / np.maximum((distances**2).sum(axis=0), _FLOOR)
    return np.asarray(weights / weights.sum(), np.float64)


class ClassicLearner(Learner):
    """Leaves the query where it is, and learns only weights."""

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
        return model.scorer()

    def reweight(self, model: CostModel, training: TrainingSet, new_share: float) -> SearchSettings:
        settings, accepted = model.settings, [each for each in training if each.grade > 0]
        label_weights = dict(settings.label_weights)
        for label in model.query.labels:
            distances, grades = unweighted_distances(model, label, accepted)
            if len(grades):
                names = list(settings.weights_for(label, model.method))
                free, new = np.isin(names, list(settings.locked), invert=True), np.zeros(len(names))
                new[free] = inverse_square_weights(np.sqrt(grades)[:, None] * distances[:, free])
                label_weights[label] = dict(zip(names, new.tolist(), strict=True))
        settings = replace(settings, label_weights=label_weights)
        (structure, position), count = structural_weights(model, accepted)
        if count:
            return replace(settings, structure_weight=structure, relative_position_weight=position)
        return settings


def unweighted_distances(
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
            parts = [cost.parts(exemplar.table, exemplar.node) for cost in each_example]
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


def structural_weights(model: CostModel, accepted: TrainingSet) -> tuple[list[float], int]:
    """Return ω_struct and ω_relpos by Eq. 6.13, and from how many regions.

    References and missing regions are left out.
    """
    settings, rows = model.settings, []
    if len(model.regions) > 1:
        scorer = model.scorer()
        looks = model.with_settings(replace(settings, structure_weight=0)).scorer().regions
        for _, tile, target, exemplars in accepted:
            table, shape = tile.table, tile.working_image_shape
            target = scorer.best_fit(table, target, shape)
            position, size = scorer.layout_errors(table, target, shape)
            rows += [
                (looks[place].costs(table, np.array([found.node]))[0], position[place], size[place])
                for place, found in enumerate(exemplars)
                if found and place != target.reference
            ]
    if not rows:
        return [model.structure_weight, settings.relative_position_weight], 0
    single, errors = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    structural = errors @ [settings.relative_position_weight, 1 - settings.relative_position_weight]
    pairs = np.column_stack([structural, single]), errors
    return [float(inverse_square_weights(each)[0]) for each in pairs], len(rows)
