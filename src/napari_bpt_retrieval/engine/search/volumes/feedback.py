"""What marks on volumes teach about objects as a whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.learning.learner import Fit
from napari_bpt_retrieval.engine.search.learning.regression import TERM_GAIN, Verdicts, regress
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.query.reader import Query
from napari_bpt_retrieval.engine.search.scoring.volume_terms import TERMS, Measures, VolumeTerms
from napari_bpt_retrieval.engine.search.volumes.grower import Viewing, grower_of
from napari_bpt_retrieval.engine.search.volumes.measuring import measure_mask

_MEASURES = "volume"  # their name among a mark's features


def with_measures(
    marks: Sequence[Mark], query: Query, catalogue: Catalogue, placer: Placer
) -> tuple[Mark, ...]:
    """Return the marks with their measures as a whole. Those that are not here stay as they are."""
    viewing, found = Viewing.of(query.settings, catalogue.index.space), []
    for mark in marks:
        stack = catalogue.index.stacks.of(mark.image)
        if stack and mark.is_volume and placer.tile_under(mark):
            measures = measure_mask(grower_of(catalogue).voxels(stack, viewing), mark.mask)
            mark = replace(mark, features={**mark.features, _MEASURES: np.array(measures)})
        found.append(mark)
    return tuple(found)


def fit_volume_terms(
    flat: Fit, placer: Placer, examples: Sequence[Measures], marks: Sequence[Mark]
) -> VolumeTerms:
    """Fit the examples and the accepted volumes, and then weigh the terms by the answers."""
    query, curve, right, asked = flat.model.query, flat.scorer.calibration, list(examples), []
    for mark in (m for m in marks if len(m.features.get(_MEASURES, ())) == len(Measures._fields)):
        measures = Measures(*mark.features[_MEASURES].tolist())
        if is_own := mark.grade > 0 and mark.class_name == query.name:
            right.append(measures)
        is_answer = mark.is_asked and (is_own or mark.grade < 0)
        if is_answer and (sections := placer.training_set([mark], query, flat.model.recipe)):
            own = flat.scorer.distances_of([each.exemplars for each in sections])
            asked.append((own.min(), mark.grade, measures))
    terms = VolumeTerms.like(right)
    if not asked:
        return terms
    costs, grades, measured = zip(*asked, strict=True)
    departures = np.array([terms.departures(each) for each in measured]) / curve.steepness
    prior = curve._replace(midpoint=curve.midpoint + terms.allowance / curve.steepness)
    verdicts = Verdicts(np.heaviside(grades, 0), np.abs(grades))
    spreads = np.append(0, np.full(len(TERMS), TERM_GAIN))
    found = regress(prior, verdicts, np.column_stack([costs, departures]), spreads, 0.0)
    allowance = found.level - curve.steepness * curve.midpoint
    return VolumeTerms(terms.usual, terms.weights * found.gains[1:], allowance)
