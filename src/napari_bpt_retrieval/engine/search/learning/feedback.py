"""The learner of `default` and `learned`. It knows how each mark was chosen.

Answers to questions are a fair sample, so it first fits those alone. Marks that the user picked are
not, so it then fits all marks together with controls, which hold the rest to that first fit.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar
from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.search.learning.checked_margins import fit_margins
from napari_bpt_retrieval.engine.search.learning.checks_term import with_checks_term
from napari_bpt_retrieval.engine.search.learning.controls import CaseControlFit
from napari_bpt_retrieval.engine.search.learning.learner import ClassFeedback, Fit, Learner
from napari_bpt_retrieval.engine.search.learning.marks_term import RegionFeatures
from napari_bpt_retrieval.engine.search.learning.regression import (
    SLIP,
    SLOPE,
    TERM_GAIN,
    Solution,
    Verdicts,
    regress,
)
from napari_bpt_retrieval.engine.search.placing import TrainingSet
from napari_bpt_retrieval.engine.search.scoring.calibration import COUNTED_FROM, Calibration
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import (
    LAYOUT_TERMS,
    RELATION_TERM,
    Regions,
    Scorer,
    TermKey,
)
from napari_bpt_retrieval.engine.search.settings import FEEDBACK_TERMS, SearchSettings

# Hits count from the prior's own threshold at first, which is fitted with it, and from COUNTED_FROM
# once there are this many answers.
_ENOUGH_ANSWERS = 10
# Against an answer's 1, chosen in benchmarks/finish.py --habits: how far a picked and a drawn mark
# pull the query, and how much a picked rejection counts, since there are always wrong hits to pick.
_PICKED_PULL, _DRAWN_PULL, _PICKED_REJECTION = 0.5, 0.3, 0.35
_MOST_LOOK_ALIKES = 32
_MOST_STRETCH = 4  # of the distances, where marks leave next to nothing that counts
_FEWEST_RIGHT = 8  # accepted marks that show, without controls, how much the right things vary
_FOLDS, _MOST_FOLDED = 5, 100  # with more accepted marks, no one of them moves the query
_NESTED_TO_APART = 0.5, 2.0  # the spread of a layout, in sizes of its parts


class _Evidence(NamedTuple):
    """Marks, and then any controls."""

    marks: TrainingSet
    rows: Sequence[Regions]
    verdicts: Verdicts
    is_right: Bools  # accepted, or very likely
    is_look_alike: Bools


@dataclass(frozen=True)
class ClassifierLearner(Learner):
    """Moves the query towards the accepted hits, and trains a classifier on all marks."""

    feedback_terms = FEEDBACK_TERMS

    def scale(self, descriptor: Descriptor[Any], label: int, model: CostModel) -> float:
        if usual := descriptor.usual_distance:
            return usual * math.sqrt(model.matching.n_channels if descriptor.is_per_channel else 1)
        plain = replace(model.matching, size_range=None)
        painted = [each.pieces[0].exemplar for each in model.regions if each.label == label]
        probes = [descriptor.probe(exemplar, (), plain) for exemplar in painted]
        return model.sample.median_distance(descriptor, probes) or 1.0

    def position_unit(self, places: Doubles) -> float:
        # Mostly the parts' own width: a ring's middle can shift far more than a dot's.
        return float(1.3 * places[:, 2].mean() + 0.1 * _spread(places))

    def rigidity(self, places: Doubles) -> float:
        # Parts that lie apart fix a pose. A nucleus in its cell fixes none.
        return float(np.interp(_spread(places) / places[:, 2].mean(), _NESTED_TO_APART, (0, 1)))

    def fit(self, by_class: Mapping[str, ClassFeedback]) -> dict[str, Fit]:
        """Fit each class against "none of the classes", and then once more against the others.

        The second round is a step of multinomial regression: an object of another class tells
        against this one only as far as this one outbids the other.
        """
        alone = {name: self._fit(_drop_other_classes(each), {}) for name, each in by_class.items()}
        if not any(
            m.mark.grade > 0 and not m.is_own for e in by_class.values() for m in e.training
        ):
            return alone
        odds = {}
        for name, feedback in by_class.items():
            scorer = alone[name].scorer
            distances = scorer.distances_of([each.exemplars for each in feedback.training])
            keys = (each.mark.key for each in feedback.training)
            odds[name] = dict(
                zip(keys, np.exp(scorer.calibration.log_odds(distances)), strict=True)
            )
        fits = {}
        for name, feedback in by_class.items():
            rivals = [each for other, each in odds.items() if other != name]
            offsets = {
                key: -np.log1p(sum(each.get(key, 0) for each in rivals)) for key in odds[name]
            }
            fits[name] = self._fit(feedback, offsets)
        return fits

    def with_checks(self, fit: Fit, feedback: ClassFeedback, checks: Sequence[Check]) -> Scorer:
        return with_checks_term(fit.model, fit.scorer, checks, feedback.training)

    def margins(self, fit: Fit, checks: Sequence[Check]) -> dict[int, float]:
        return fit_margins(fit.model, checks)

    def _fit(self, feedback: ClassFeedback, offsets: Mapping[Any, float]) -> Fit:
        """Learn weights without those that the user has set, so that one slider moves no other."""
        model, own = feedback.model, feedback.model.settings
        if not feedback.training:
            return Fit(model, self._with_threshold(model.scorer(), 0), {})
        feedback = replace(feedback, training=_with_one_sided_answers_picked(feedback.training))
        fit = self._fit_in_stages(
            feedback, model.with_settings(own.unpinned()), offsets, reweights=True
        )
        in_force = own.over(fit.model.settings)
        if in_force == fit.model.settings:
            return fit
        return self._fit_in_stages(
            feedback, model.with_settings(in_force), offsets, reweights=False
        )

    def _fit_in_stages(
        self,
        feedback: ClassFeedback,
        model: CostModel,
        offsets: Mapping[Any, float],
        *,
        reweights: bool,
    ) -> Fit:
        asked = [each for each in feedback.training if each.mark.is_asked]
        reweighted, scorer, memory = model, model.scorer(), {}
        if asked:
            reweighted, scorer = self._train(model, _gather_evidence(asked, offsets), reweights)
        if len(asked) < len(feedback.training):
            controls = CaseControlFit(feedback, self._with_threshold(scorer, len(asked)))
            evidence = _with_controls(_gather_evidence(feedback.training, offsets), controls, model)
            reweighted, scorer = self._train(model, evidence, reweights)
            scorer, memory = controls.limit_flood(scorer), controls.memory()
        # The suggested cut-off stays where it was without marks, so one set by hand still holds.
        scorer = self._with_threshold(scorer, len(asked))
        cutoff = self._with_threshold(model.scorer(), 0).calibration.cutoff
        factor = cutoff / max(scorer.calibration.cutoff, cutoff / _MOST_STRETCH)
        return Fit(reweighted, scorer.times(factor), memory)

    def _train(
        self, model: CostModel, evidence: _Evidence, reweights: bool
    ) -> tuple[CostModel, Scorer]:
        """Let the weights carry what they can, and then fit the rest at those weights."""
        prior, slope = model.prior, SLOPE
        regions, terms = _features(model, evidence), _cross_validate_terms(model, evidence)
        if reweights:
            spreads = np.array([TERM_GAIN * (name != "missing") for _, name in terms])
            found = _regress(prior, evidence, terms, regions, spreads, slope)
            gains = dict(zip(terms, found.gains.tolist(), strict=True))
            before = np.average(np.column_stack([*terms.values()]), 0, evidence.verdicts.weights)
            model = model.with_settings(_reweight(model, gains))
            regions, terms = _features(model, evidence), _cross_validate_terms(model, evidence)
            # Weights sum to 1, so whatever gain they share has to go into the curve's slope.
            after = np.average(sum(terms.values()), 0, evidence.verdicts.weights)
            steepness = prior.steepness * (before @ found.gains / after if after > 0 else 1)
            usual = prior.steepness * (prior.midpoint - before.sum())
            prior, slope = Calibration(after + usual / steepness, steepness), 0.0
        found = _regress(prior, evidence, terms, regions, 0.0, slope)

        scorer, count = model.scorer(_grade_exemplars(evidence.marks, len(regions))), len(regions)
        steepness = prior.steepness * float(found.gains[0])
        scores = np.split(found.scores, np.cumsum([each.linear.shape[1] for each in regions]))
        sizes = np.split(found.sizes, np.cumsum([each.penalties.shape[1] for each in regions]))
        # A hit's distance is the mean over its regions, and its log-odds are the sum.
        added = [
            each.add_to(scorer.regions[n], scores[n], sizes[n], count / steepness)
            for n, each in enumerate(regions)
        ]
        tops = np.array([top for _, top in added]) / steepness
        calibration = Calibration(float(found.level / steepness + tops.sum()), float(steepness))
        scorer = replace(scorer, regions=tuple(cost for cost, _ in added), calibration=calibration)
        return model, scorer.with_missing_costs_raised(count * tops)

    def _with_threshold(self, scorer: Scorer, n_answers: int) -> Scorer:
        least = np.interp(n_answers, (0, _ENOUGH_ANSWERS), (self.prior.counted_from, COUNTED_FROM))
        return replace(scorer, calibration=scorer.calibration._replace(counted_from=float(least)))


def _spread(places: Doubles) -> float:
    return float(np.sqrt(places[:, :2].var(axis=0).sum()))


def _with_one_sided_answers_picked(marks: TrainingSet) -> TrainingSet:
    """Whoever has rejected a few questions and accepted none has chosen which ones to answer."""
    asked = [each for each in marks if each.mark.is_asked]
    if len(asked) >= _ENOUGH_ANSWERS or any(each.mark.grade > 0 for each in asked):
        return marks
    return [each._replace(mark=replace(each.mark, is_asked=False)) for each in marks]


def _drop_other_classes(feedback: ClassFeedback) -> ClassFeedback:
    kept = [each for each in feedback.training if each.is_own or each.mark.grade < 0]
    return replace(feedback, training=kept)


def _gather_evidence(marks: TrainingSet, offsets: Mapping[Any, float]) -> _Evidence:
    is_own = np.array([each.is_own for each in marks])
    is_rejected = np.array([each.mark.grade < 0 for each in marks])
    is_picked = np.array([not each.mark.is_asked for each in marks])
    weights = np.array([each.weight for each in marks], np.float64)
    # One wrong part is enough to reject a layout, so each part bears only a share of the blame.
    weights[is_rejected & is_picked] *= _PICKED_REJECTION / len(marks[0].exemplars) ** 2
    offset = np.array([offsets.get(each.mark.key, 0.0) for each in marks])
    verdicts = Verdicts(is_own.astype(np.float64), weights, np.full(len(marks), SLIP), offset)
    is_look_alike = is_rejected & ~is_picked & (is_own.sum() >= _FEWEST_RIGHT)
    is_look_alike &= np.cumsum(is_look_alike) <= _MOST_LOOK_ALIKES
    return _Evidence(marks, [each.exemplars for each in marks], verdicts, is_own, is_look_alike)


def _with_controls(evidence: _Evidence, controls: CaseControlFit, model: CostModel) -> _Evidence:
    look_alikes, count = controls.look_alikes(_MOST_LOOK_ALIKES), len(controls.rows)
    is_look_alike = evidence.is_look_alike | [each.mark in look_alikes for each in evidence.marks]
    evidence = evidence._replace(
        rows=[*evidence.rows, *controls.rows],
        is_right=np.append(evidence.is_right, controls.is_likely),
        is_look_alike=np.pad(is_look_alike, (0, count)),
    )
    votes = np.hstack([each.votes for each in _features(model, evidence)]).max(axis=1, initial=0)
    columns = (
        np.append(own, np.broadcast_to(added, count))
        for own, added in zip(
            evidence.verdicts, controls.verdicts(votes[len(evidence.marks) :]), strict=True
        )
    )
    return evidence._replace(verdicts=Verdicts(*columns))


def _features(model: CostModel, evidence: _Evidence) -> list[RegionFeatures]:
    is_outline_wrong = np.zeros(len(evidence.rows), bool)
    is_outline_wrong[: len(evidence.marks)] = [e.mark.is_outline_wrong for e in evidence.marks]
    flags = evidence.is_right, evidence.is_look_alike, is_outline_wrong
    return [RegionFeatures(model, n, evidence.rows, *flags) for n in range(len(model.regions))]


def _regress(
    prior: Calibration,
    evidence: _Evidence,
    terms: Mapping[TermKey, Doubles],
    regions: Sequence[RegionFeatures],
    gain_spreads: Doubles | float,
    slope_spread: float,
) -> Solution:
    return regress(
        prior,
        evidence.verdicts,
        np.column_stack([*terms.values()]),
        gain_spreads,
        slope_spread,
        features=np.hstack([each.linear for each in regions]),
        penalties=np.hstack([each.penalties for each in regions]),
    )


def _grade_exemplars(marks: TrainingSet, n_regions: int) -> list[list[Exemplar]]:
    """Return each region's accepted exemplars, graded by how far they pull the query."""
    by_region: list[list[Exemplar]] = [[] for _ in range(n_regions)]
    for each in marks:
        grade = each.weight * (
            1 if each.mark.is_asked else _DRAWN_PULL if each.mark.is_drawn else _PICKED_PULL
        )
        for own, exemplar in zip(by_region, each.exemplars if each.is_own else (), strict=False):
            if exemplar:
                own.append(
                    Exemplar(exemplar.table, exemplar.node, grade, (), exemplar.known_features)
                )
    return by_region


def _cross_validate_terms(model: CostModel, evidence: _Evidence) -> dict[TermKey, Doubles]:
    """Return each row's terms, from a query that has not moved towards that row.

    Otherwise accepted marks would lie nearer than their like do, and too few hits would count.
    """
    marks, count = evidence.marks, len(model.regions)
    terms = model.scorer(_grade_exemplars(marks, count)).terms_of(evidence.rows)
    accepted = [place for place, each in enumerate(marks) if each.is_own]
    for first in range(min(_FOLDS, len(accepted)) if len(accepted) <= _MOST_FOLDED else 0):
        fold = accepted[first::_FOLDS]
        scorer = model.scorer(
            _grade_exemplars([marks[n] for n in accepted if n not in fold], count)
        )
        for key, values in scorer.terms_of([evidence.rows[n] for n in fold]).items():
            terms[key][fold] = values
    return terms


def _reweight(model: CostModel, gains: Mapping[TermKey, float]) -> SearchSettings:
    """Return the model's settings with each weight times its gain, and their sums as they were."""
    settings, by_label, label_gains = model.settings, {}, []
    starting = settings.starting_weights(model.recipe)
    for label in model.query.labels:
        shares = settings.weights_for(label, model.recipe)
        shared = sum(share * gains.get((label, name), 1) for name, share in shares.items())
        learned = {
            name: w * gains.get((label, name), shared) / shared for name, w in starting.items()
        }
        by_label[label] = {**settings.label_weights.get(label, {}), **learned}
        label_gains.append(shared)
    settings = replace(settings, label_weights=by_label)
    if share := model.whole_weight:
        core = model.regions[0].label
        whole, looks = gains[core, RELATION_TERM], label_gains[model.query.labels.index(core)]
        gain = whole / (share * whole + (1 - share) * looks)
        return replace(settings, relation_weight=min(settings.relation_weight * gain, 1))
    if not model.structure_weight:
        return settings
    position, size = (gains[0, name] for name in LAYOUT_TERMS)
    layout = (position + size) / 2
    structure, relation = model.structure_weight * layout, gains.get((0, RELATION_TERM), layout)
    looks = (1 - model.structure_weight) * float(np.mean(label_gains))
    return replace(
        settings,
        structure_weight=structure / (structure + looks),
        relative_position_weight=position / (position + size),
        relation_weight=min(settings.relation_weight * relation / layout, 1),
    )
