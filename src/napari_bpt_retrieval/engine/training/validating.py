"""How far to trust a network: by two-fold cross-validation of the whole search."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.checking.held_out import (
    COMPARED_PLANES,
    RIGHT_IOU,
    compare_counts,
    count_unchecked,
    find_in,
    group_by_plane,
    hold_out,
    shuffle_planes,
    tally,
)
from napari_bpt_retrieval.engine.search import Check, ClassQuery, Hit, ImageKey, Request
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.learning.network_term import MOST_TRUST
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.search.settings import NETWORK_TERM
from napari_bpt_retrieval.engine.search.trained import Model, TrainedNetwork, Validation
from napari_bpt_retrieval.engine.unet.applying import Effort

TRUSTS = 0.0, 0.3, 0.5, 0.7, MOST_TRUST
_IOUS, _WEIGHTS = (RIGHT_IOU, 0.75), (0.75, 0.25)  # finding counts most, and then outlining well
_LEAST_GAIN = 0.6  # in standard errors: a smaller gain in F1 may be chance, and earns no trust
# A gain must also be worth this many objects, since a few of them have no standard error to speak
# of, and their frames show too little of the background that a network might take for more.
_FEWEST_GAINED = 2
# In images unlike the frames, a network may take anything for an object. So where it raises the
# count by more than this many times what it does in the frames, the excess is taken to be wrong.
# In folders of one kind of image, chance and the longer training give up to about 1.4.
_GROWTH_LEEWAY = 1.5
_MOST_FRAMES = 12  # of each fold; more would take long, and tell little more


def validate(
    search: Search,
    models: Sequence[Model],
    names: Sequence[str],
    folds: Sequence[Sequence[Check]],
    effort: Effort,
) -> TrainedNetwork:
    """Choose each class's trust. After the first, each model has learned from one of `folds`."""

    def find(request: Request, model: Model, trust: float, images: Iterable[ImageKey]) -> list[Hit]:
        network = TrainedNetwork((model,), dict.fromkeys(names, Validation(trust, 0, 0)))
        classes = tuple(map(_as_validated, request.classes))
        request = replace(request, classes=classes, cutoff=None, network=network)
        return find_in(search, request, frozenset(images), effort)

    @cache
    def count_elsewhere(trust: float) -> Counter[str]:
        sample = shuffle_planes(search)[:COMPARED_PLANES]
        return count_unchecked(search, find(hold_out(search, ()), models[0], trust, sample))

    def measure_growth(name: str, trust: float) -> float:
        return compare_counts(count_elsewhere(trust)[name], count_elsewhere(0.0)[name])

    tallies = np.zeros((len(names), len(TRUSTS), len(_IOUS), 3))
    for model, own, held in zip(models[1:], folds, folds[::-1], strict=True):
        held = [each for each in held if is_here(each.frame, search.catalogue)][:_MOST_FRAMES]
        request = replace(hold_out(search, held), checks=tuple(own))
        for place, trust in enumerate(TRUSTS) if held else ():
            hits = group_by_plane(find(request, model, trust, (c.frame.image for c in held)))
            for own_tallies, name in zip(tallies, names, strict=True):
                for check in (each for each in held if name in each.objects):
                    own_tallies[place] += [
                        tally(check, name, hits[check.frame.image], n) for n in _IOUS
                    ]
    chosen = {
        name: choose_trust(own, partial(measure_growth, name), is_in_stacks=bool(search.stacks))
        for name, own in zip(names, tallies, strict=True)
    }
    return TrainedNetwork(tuple(models), chosen)


def _as_validated(painted: ClassQuery) -> ClassQuery:
    """A frame shows sections, and the user's own say on the network is not what is judged."""
    settings = painted.settings
    by_label = {n: {**own, NETWORK_TERM: 1} for n, own in settings.label_weights.items()}
    weights, locked = {**settings.weights, NETWORK_TERM: 1}, settings.locked - {NETWORK_TERM}
    settings = replace(
        settings, planes=True, weights=weights, label_weights=by_label, locked=locked
    )
    return replace(painted, settings=settings)


def choose_trust(
    tallies: Doubles, measure_growth: Callable[[float], float], *, is_in_stacks: bool
) -> Validation:
    """Choose by (trusts, IoUs, 3) counts of the true, the found and the right objects.

    `measure_growth` gives the factor by which a trust raises the count outside the frames. That
    takes a search, so it is asked only of a trust that is about to be chosen.
    """
    true, found, right = np.moveaxis(tallies, 2, 0)
    f1_scores = 2 * right / np.maximum(true + found, 1)
    scores = f1_scores @ _WEIGHTS
    count = max(true[0, 0], 1)
    margin = _LEAST_GAIN * np.sqrt(scores[0] * (1 - scores[0]) / count)
    # In a stack the network wins a tie, since its sections give better volumes than growing does.
    scores[0] += -margin if is_in_stacks else max(margin, _FEWEST_GAINED / count)
    settled = {0}
    while (best := int(scores.argmax())) not in settled:
        settled.add(best)
        explained = _GROWTH_LEEWAY * compare_counts(found[best, 0], found[0, 0])
        excess = max(measure_growth(TRUSTS[best]) / explained, 1)
        scores[best] = 2 * right[best] / np.maximum(true[best] + excess * found[best], 1) @ _WEIGHTS
    return Validation(TRUSTS[best], float(f1_scores[0, 0]), float(f1_scores[best, 0]))
