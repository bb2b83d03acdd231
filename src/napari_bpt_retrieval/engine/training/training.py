"""Training from top to bottom: one network on each half of the checks, and then one on all."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError, check_stop
from napari_bpt_retrieval.engine.images import size_of
from napari_bpt_retrieval.engine.index import Progress
from napari_bpt_retrieval.engine.index.location import StrPath, absolute
from napari_bpt_retrieval.engine.libraries import importing
from napari_bpt_retrieval.engine.models import Device, on_device
from napari_bpt_retrieval.engine.models.resnet import ResNet
from napari_bpt_retrieval.engine.search import Check
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.learning.checks_term import shows_parts
from napari_bpt_retrieval.engine.search.settings import NETWORK_TERM
from napari_bpt_retrieval.engine.search.trained import Model, SeenCheck, TrainedNetwork
from napari_bpt_retrieval.engine.training import patches
from napari_bpt_retrieval.engine.training.validating import validate
from napari_bpt_retrieval.engine.unet.applying import Effort
from napari_bpt_retrieval.engine.unet.network import UNet

STEPS = 800
"""The default length of training, which is as long as a user will wait: a minute or two."""
_FOLD_SHARE = 0.22  # of the steps, for each half of the checks
_FEWEST_STEPS = 50
_MOST_SHARE = 0.6  # of the objects: a check with more is halved, so that each fold has some

logger = logging.getLogger(__name__)


def train(
    search: Search, effort: Effort, *, steps: int, seed: int, encoder: StrPath | None
) -> TrainedNetwork | None:
    """Train a network on the checks, and find how far to trust it; None if they are empty."""
    if not (steps >= _FEWEST_STEPS and steps == int(steps)):
        raise SettingsError(f"steps is {steps!r}; give a whole number of {_FEWEST_STEPS} or more.")
    if NETWORK_TERM not in search.method.learner.feedback_terms:
        raise SettingsError(
            f"The {search.method.name} method does not learn from checks. "
            "Index the folder with the default or the learned method."
        )
    checks, catalogue = Checks(search.request.checks).all, search.catalogue.plain
    if not checks:
        raise QueryError(
            "There is nothing to train on. Check some frames first: next_frame() draws them, "
            "and 50 to 100 objects are a good start."
        )
    with importing("Training", ["huggingface-hub", "torch"]):
        from napari_bpt_retrieval.engine.training import descent

    sources = list(patches.open_checks(_halve_fullest(checks), catalogue))
    folds = _deal_folds([source.check for source in sources])
    classes = _list_shown_classes(search, [source.check for source in sources])
    if not any(source.check.marks for source in sources):
        logger.warning(
            "No network is trained, since the checked frames hold no object. Check more."
        )
        return None
    if not classes:
        raise QueryError(
            "The checks do not show the parts of the thing. Paint each part with a label of its "
            "own, and check frames with their `regions`."
        )
    space = catalogue.index.space
    outputs, radius = patches.measure_objects(sources, classes)
    inputs = patches.choose_inputs(sources, space.names, radius)
    cut = patches.cut_patches(sources, inputs, dict(zip(classes, outputs, strict=True)), space)
    name = str(absolute(encoder)) if encoder else ResNet.default_name
    start = UNet(patches.fit_levels(inputs, cut), outputs, {})
    start = descent.load_pretrained(start, space.signed, ResNet(name), seed)
    on_step, fold_steps = _make_step_counter(effort, int(steps)), round(_FOLD_SHARE * steps)

    def descend(unet: UNet, own: Sequence[Check], count: int, device: Device) -> UNet:
        shown = [patch for patch in cut if patch.check in own]
        crops = descent.Crops(shown, unet.inputs, space.signed, seed + len(own))
        return descent.descend(unet, crops, count, on_step, device) if shown else unet

    halves = [on_device(partial(descend, start, fold, fold_steps)) for fold in folds]
    every, rest = [*itertools.chain(*folds)], int(steps) - len(folds) * fold_steps
    whole = on_device(partial(descend, descent.average(halves), every, rest))
    pairs = zip((whole, *halves), (checks, *folds), strict=True)
    models = tuple(Model(unet, frozenset(map(SeenCheck.of, own))) for unet, own in pairs)
    return validate(search, models, list(classes), folds, effort)


def _list_shown_classes(search: Search, checks: Sequence[Check]) -> dict[str, tuple[int, ...]]:
    """Return the labels of each class of which the checks show an object, with all its parts."""
    classes = {}
    for name, fitted in search.classes.items():
        labels = tuple(region.label for region in fitted.model.query.parts)
        shown = [own for check in checks if (own := check.objects.get(name))]
        # A check does not say which piece of a label is which.
        are_distinct = len(set(labels)) == len(labels)
        if are_distinct and any(len(labels) == 1 or shows_parts(own) for own in shown):
            classes[name] = labels
    return classes


def _halve_fullest(checks: Sequence[Check]) -> list[Check]:
    """Return the checks, with one that holds most of the objects cut in two."""
    *others, fullest = sorted(checks, key=lambda each: len(each.marks))
    if len(fullest.marks) < max(_MOST_SHARE * sum(len(each.marks) for each in checks), 2):
        return list(checks)
    box = fullest.box
    axis = int(size_of(box)[1] > size_of(box)[0])
    places = sorted(mark.mask.centroid[axis] for mark in fullest.marks)
    cut = int((places[len(places) // 2 - 1] + places[len(places) // 2]) / 2) + 1
    for end in (axis, axis + 2):
        top, left, bottom, right = (cut if n == end else box[n] for n in range(4))
        frame = replace(fullest.frame, box=(top, left, bottom, right), draw=None)
        others.append(fullest.narrow_to(replace(fullest, frame=frame)))
    return others


def _deal_folds(checks: Sequence[Check]) -> list[list[Check]]:
    """Deal the checks out to two folds, the fullest first, each to the one that has least."""
    folds: list[list[Check]] = [[], []]
    for check in sorted(checks, key=lambda each: -len(each.marks)):
        min(folds, key=lambda fold: sum(len(each.marks) + 1 for each in fold)).append(check)
    return folds


def _make_step_counter(effort: Effort, total: int) -> Callable[[], None]:
    counter = itertools.count(1)

    def on_step() -> None:
        check_stop(effort.stop)
        if effort.progress:
            effort.progress(Progress(min(next(counter), total), total, "Training the network", 0))

    return on_step
