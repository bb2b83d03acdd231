"""How far to trust a network: by two-fold cross-validation of the whole search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.checking.held_out import (
    RIGHT_IOU,
    find_in,
    group_by_plane,
    hold_out,
    tally,
)
from napari_bpt_retrieval.engine.search import Check, ClassQuery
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
_MOST_FRAMES = 12  # of each fold; more would take long, and tell little more


def validate(
    search: Search,
    models: Sequence[Model],
    names: Sequence[str],
    folds: Sequence[Sequence[Check]],
    effort: Effort,
) -> TrainedNetwork:
    """Choose each class's trust. After the first, each model has learned from one of `folds`."""
    tallies = np.zeros((len(names), len(TRUSTS), len(_IOUS), 3))
    for model, own, held in zip(models[1:], folds, folds[::-1], strict=True):
        held = [each for each in held if is_here(each.frame, search.catalogue)][:_MOST_FRAMES]
        request = replace(hold_out(search, held), checks=tuple(own), cutoff=None)
        request = replace(request, classes=tuple(map(_as_validated, request.classes)))
        for place, trust in enumerate(TRUSTS) if held else ():
            network = TrainedNetwork((model,), dict.fromkeys(names, Validation(trust, 0, 0)))
            images = frozenset(check.frame.image for check in held)
            hits = group_by_plane(
                find_in(search, replace(request, network=network), images, effort)
            )
            for own_tallies, name in zip(tallies, names, strict=True):
                for check in (each for each in held if name in each.objects):
                    own_tallies[place] += [
                        tally(check, name, hits[check.frame.image], n) for n in _IOUS
                    ]
    chosen = (choose_trust(each, is_in_stacks=bool(search.stacks)) for each in tallies)
    return TrainedNetwork(tuple(models), dict(zip(names, chosen, strict=True)))


def _as_validated(painted: ClassQuery) -> ClassQuery:
    """A frame shows sections, and the user's own say on the network is not what is judged."""
    settings = painted.settings
    by_label = {n: {**own, NETWORK_TERM: 1} for n, own in settings.label_weights.items()}
    weights, locked = {**settings.weights, NETWORK_TERM: 1}, settings.locked - {NETWORK_TERM}
    settings = replace(
        settings, planes=True, weights=weights, label_weights=by_label, locked=locked
    )
    return replace(painted, settings=settings)


def choose_trust(tallies: Doubles, *, is_in_stacks: bool) -> Validation:
    """Choose by (trusts, IoUs, 3) counts of the true, the found and the right objects."""
    true, found, right = np.moveaxis(tallies, 2, 0)
    f1_scores = 2 * right / np.maximum(true + found, 1)
    scores = f1_scores @ _WEIGHTS
    count = max(true[0, 0], 1)
    margin = _LEAST_GAIN * np.sqrt(scores[0] * (1 - scores[0]) / count)
    # In a stack the network wins a tie, since its sections give better volumes than growing does.
    scores[0] += -margin if is_in_stacks else max(margin, _FEWEST_GAINED / count)
    best = int(scores.argmax())
    return Validation(TRUSTS[best], float(f1_scores[0, 0]), float(f1_scores[best, 0]))
