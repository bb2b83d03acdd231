"""Relevance feedback: new weights from the marks, and a cut-off.

Moving the query towards accepted hits is each descriptor's own job; see `Descriptor.probe`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Specimen
from napari_bpt_retrieval.engine.search.placing import PlacedMark
from napari_bpt_retrieval.engine.search.plan import Plan, RegionCost, Term
from napari_bpt_retrieval.engine.search.planning import Planner
from napari_bpt_retrieval.engine.search.settings import SearchSettings
from napari_bpt_retrieval.engine.tree.partition import Doubles

_FLOOR = 1e-6  # Eq. 6.13 divides by zero on a perfect match
_AWAKENING = 0.05  # the weight that a descriptor at 0 can get in one round
_MOST_GAIN = 2.2  # by which one round can raise or lower a weight
_DOUBT = 3.0  # marks' worth of belief that all descriptors do equally well


def inverse_square_weights(distances: Doubles) -> Doubles:
    """Return Eq. 6.13's weights, which sum to 1, from (accepted hits, features) distances."""
    weights = 1 / np.maximum((distances**2).sum(axis=0), _FLOOR)
    return np.asarray(weights / weights.sum(), np.float64)


def learned_settings(
    planner: Planner, plan: Plan, marks: Sequence[PlacedMark], news: float
) -> SearchSettings:
    """Return the planner's settings with weights learned from `marks`.

    `plan` is the one that the marks were made on. `news` is the share of them that the present
    weights have not yet learned from.
    """
    settings, method = planner.settings, planner.method
    if not method.learns_from_rejections:
        marks = [placed for placed in marks if placed.mark.grade > 0]
    label_weights = dict(settings.label_weights)
    for label in dict.fromkeys(region.label for region in planner.regions):
        distances, grades = _distances(planner, label, marks)
        if len(grades) == 0:
            continue
        old = settings.weights_for(label, method)
        free = np.array([name not in settings.locked for name in old])
        if method.learns_from_rejections:
            new = _contrasted(np.array(list(old.values())), distances, grades, news) * free
        else:
            new = np.zeros(len(old))
            new[free] = inverse_square_weights(np.sqrt(grades)[:, None] * distances[:, free])
        label_weights[label] = dict(zip(old, (new / new.sum()).tolist(), strict=True))
    return _with_structure(
        replace(settings, label_weights=label_weights), planner, plan, marks, news
    )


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


def _distances(
    planner: Planner, label: int, marks: Sequence[PlacedMark]
) -> tuple[Doubles, Doubles]:
    """Return normalised (marks, descriptors) distances to a label's examples, and the grades."""
    rows, grades = [], []
    weights = planner.settings.weights_for(label, planner.method)
    for place, region in enumerate(planner.regions):
        specimens = [found for placed in marks if (found := placed.specimens[place])]
        if region.label != label or not specimens:
            continue
        each_example = [_unweighted(planner, label, piece.specimen) for piece in region.pieces]
        for specimen in specimens:
            parts = [cost.parts(specimen.block, specimen.node) for cost in each_example]
            nearest = min(parts, key=lambda part: sum(part[name] * weights[name] for name in part))
            rows.append(list(nearest.values()))
            grades.append(specimen.grade)
    return np.array(rows), np.array(grades)


def _unweighted(planner: Planner, label: int, example: Specimen) -> RegionCost:
    terms = tuple(
        Term(each, each.probe(example, (), planner.matching), 1 / planner.scale(label, each.name))
        for each in planner.method.descriptors
    )
    return RegionCost(label, (terms,))


def _contrasted(weights: Doubles, distances: Doubles, grades: Doubles, news: float) -> Doubles:
    """Raise the weights on which accepted hits are near and rejected ones are far."""
    liked, disliked = np.maximum(grades, 0), np.maximum(-grades, 0)
    squares = distances**2 + 0.1**2
    # Each side starts from a few marks' worth of an average descriptor, so one mark moves little.
    usual = _DOUBT * weights @ np.average(squares, 0, np.abs(grades))
    near, far = ((side @ squares + usual) / (side.sum() + _DOUBT) for side in (liked, disliked))
    gain = (far / near) ** 0.75
    gain = np.clip(gain / (weights @ gain), 1 / _MOST_GAIN, _MOST_GAIN) ** news
    dormant = _AWAKENING * np.clip(gain - 1, 0, 1) * (liked.sum() >= 2)
    return np.asarray(np.where(weights > 0, weights * gain, dormant), np.float64)


def _with_structure(
    settings: SearchSettings, planner: Planner, plan: Plan, marks: Sequence[PlacedMark], news: float
) -> SearchSettings:
    """Learn ω_struct and ω_relpos by Eq. 6.13, leaving out references and missing regions."""
    rows = []
    looks = (
        planner.with_settings(replace(planner.settings, structure_weight=0)).plan().regions
        if len(planner.regions) > 1
        else ()
    )
    for placed in marks:
        if placed.mark.grade > 0 and looks:
            block, shape = placed.tile.block, placed.tile.working_image_shape
            target = plan.best_fit(block, placed.target, shape)
            position, size = plan.layout_errors(block, target, shape)
            rows += [
                (looks[place].costs(block, np.array([found.node]))[0], position[place], size[place])
                for place, found in enumerate(placed.specimens)
                if found and place != target.reference
            ]
    if not rows:
        return settings
    single, errors = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    old = np.array([planner.structure_weight, settings.relative_position_weight])
    structural = errors @ [old[1], 1 - old[1]]
    new = np.array(
        [
            inverse_square_weights(np.column_stack([structural, single]))[0],
            inverse_square_weights(errors)[0],
        ]
    )
    if planner.method.learns_from_rejections:  # a few hits chosen for their layout prove little
        new = old + (new - old) * news * len(rows) / (len(rows) + 30)
    return replace(settings, structure_weight=float(new[0]), relative_position_weight=float(new[1]))
