"""A paragraph for a paper's methods: what was searched, how it was checked, and the figures."""

import math
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from napari_bpt_retrieval.engine.checking.estimating import ClassEstimate
from napari_bpt_retrieval.engine.checking.held_out import RIGHT_IOU
from napari_bpt_retrieval.engine.checking.intervals import Interval
from napari_bpt_retrieval.engine.measuring.coverage import Coverage
from napari_bpt_retrieval.engine.search.fitted_search import Search


def describe_methods(search: Search, coverage: Coverage, estimates: Sequence[ClassEstimate]) -> str:
    request, statuses = search.request, coverage.statuses
    n_images = len(statuses.keys() & coverage.items.keys())
    n_examples = sum(len(each.examples) for each in request.classes)
    n_drawn = max((each.frames for each in estimates), default=0)
    n_chosen = sum(check.frame.draw is None for check in search.checks.all)
    given = _list_counts({"example": n_examples, "verdict": len(request.marks)})
    sentences = [
        f"Objects were found in {_count_noun(n_images, 'image')} with napari-bpt-retrieval "
        f"{version('napari-bpt-retrieval')} (method {search.method.name}), which matches the "
        "regions of Binary Partition Trees to painted examples (Garrido and Salembier). It was "
        f"given {given}."
    ]
    if n_uncounted := sum(coverage.get_fault(image) is not None for image in statuses):
        sentences.append(f"{_count_noun(n_uncounted, 'image')} could not be searched in full.")
    sentences += (
        f'The class "{name}" was found in the channels {", ".join(used)}.'
        for name, used in search.channels.items()
        if len(used) < len(search.catalogue.index.space.names)
    )
    if search.checks:
        n_objects = sum(each.checked for each in estimates)
        places = _list_counts({"random frame": n_drawn, "chosen image": n_chosen}) or "some frames"
        sentences.append(
            f"All objects were checked in {places}, {_count_noun(n_objects, 'object')} in all."
        )
    sentences += (
        f'The masks of the class "{name}" were widened by up to {margin:g} pixels.'
        for name, fitted in search.classes.items()
        if (margin := fitted.settings.margin)
    )
    if search.network:
        sentences.append(
            "A U-Net with a pretrained ResNet-18 encoder was trained on "
            f"{_count_noun(len(search.network.models[0].seen), 'checked frame')}. The watershed "
            "regions of its maps competed with the trees' regions, with a weight that was chosen "
            "by two-fold cross-validation."
        )
    if any(each.more_frames and not math.isnan(each.total.value) for each in estimates):
        sentences.append(
            "Totals were estimated from the random frames with a difference estimator (Des Raj, "
            "1956), each frame being scored by a search that had not learned from it. A hit was "
            f"right if its intersection over union with a checked object was at least {RIGHT_IOU}."
        )
    for each in request.filters:
        limits = {"at least": each.low, "at most": each.high}
        ends = " and ".join(f"{word} {end:g}" for word, end in limits.items() if end is not None)
        sentences.append(
            f"The tables keep {_name_objects(each.class_name)} whose {each.column} is {ends}."
        )
    sentences += (
        f"The tables call {_name_objects(each.class_name)} positive whose {each.column} is "
        f"at least {each.value:g}."
        for each in request.thresholds
    )
    if request.filters:
        sentences.append("The following figures are those before any filter.")
    return " ".join([*sentences, *(f"{summarize(each)}." for each in estimates)]) + "\n"


def summarize(estimate: ClassEstimate) -> str:
    """Say in one sentence, without its full stop, what was found and how far to trust that."""
    verb = "was" if estimate.found == 1 else "were"
    found = f'Of the class "{estimate.name}", {estimate.found:,} {verb} found'
    if math.isnan(estimate.total.value):
        state = (
            "has too few random frames for an interval"
            if estimate.checked or estimate.frames
            else "is unchecked"
        )
        return f"{found}; this count {state}"
    if estimate.more_frames == 0:
        return f"{found}; every image was checked"
    return (
        f"{found}; the estimated total is {_format_interval(estimate.total, ',.0f')}, "
        f"precision {_format_interval(estimate.precision, '.2f')} and "
        f"recall {_format_interval(estimate.recall, '.2f')}"
    )


def _format_interval(interval: Interval, style: str) -> str:
    if math.isnan(interval.value):
        return "not known"
    value, low, high = (format(each, style) for each in interval)
    return f"{value} (95% interval {low} to {high})"


def _name_objects(class_name: str | None) -> str:
    return f'objects of the class "{class_name}"' if class_name else "objects"


def _list_counts(counts: Mapping[str, int]) -> str:
    return " and ".join(_count_noun(count, noun) for noun, count in counts.items() if count)


def _count_noun(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
