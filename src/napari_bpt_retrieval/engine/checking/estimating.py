"""How far a search's count is off, by the frames that were drawn and checked."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.checking.frames import planes_of, population_of
from napari_bpt_retrieval.engine.checking.held_out import (
    found_in,
    request_without,
    sections_by_plane,
    tally,
)
from napari_bpt_retrieval.engine.checking.intervals import (
    FEWEST_FRAMES,
    FrameSample,
    Interval,
    frames_to_halve,
    share,
    unchecked_total,
    with_scale_error,
)
from napari_bpt_retrieval.engine.images import Shape
from napari_bpt_retrieval.engine.search import Check, Hit, ImageKey
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.unet.applying import Effort

_FOLDS = 5
# No slice shows how deep the objects are. On labelled stacks, the mean depth of the volumes that
# are found is off by about this share.
_DEPTH_ERROR = 0.12
_SAME_POPULATION = 0.02  # frames stay a sample while the images' area changes by no more than this
# The network in use has seen the frames, so weaker ones stand in for it. Their counts are brought
# to its level by a comparison on so many planes, with so many imagined hits on either side.
_COMPARED_PLANES, _EVEN_PRIOR = 24, 3


class _HeldOut(NamedTuple):
    hits: Sequence[Hit]
    gains: Mapping[str, float]  # by class: the hits that the search in use has for each of these


class ClassEstimate(NamedTuple):
    """A row of `Results.estimate`."""

    name: str
    found: int
    total: Interval
    precision: Interval
    recall: Interval
    frames: int  # in the sample
    checked: int  # objects, in any check
    more_frames: int | None  # that would about halve the interval, or give one
    message: str

    def to_row(self) -> dict[str, object]:
        row: dict[str, object] = {"class": self.name, "found": self.found}
        row |= zip(("estimate", "low", "high"), self.total, strict=True)
        for name, interval in ("precision", self.precision), ("recall", self.recall):
            row |= zip((name, f"{name}_low", f"{name}_high"), interval, strict=True)
        return row | dict(zip(self._fields[5:], self[5:], strict=True))


class Estimator:
    """Estimates the counts of one search, given all that it has `found`."""

    def __init__(self, search: Search, found: Sequence[Hit], effort: Effort) -> None:
        self._search, self._found = search, found
        self._shapes = planes_of(search, search.request.within)
        population = population_of(self._shapes)
        drawn = [
            check
            for check in search.request.checks
            if (draw := check.frame.draw)
            and abs(draw.population - population) <= _SAME_POPULATION * population
            and check.frame.image in self._shapes
            and is_here(check.frame, search.catalogue)
        ]
        self._drawn = sorted(drawn, key=lambda check: check.frame.draw or ())
        is_needed = len(drawn) >= FEWEST_FRAMES and not all(
            self._is_finished(name, self._shapes) for name in search.classes
        )
        self._held_out = _held_out(search, self._drawn, found, effort) if is_needed else {}

    def of(self, images: frozenset[ImageKey] | None = None) -> list[ClassEstimate]:
        """Estimate each class, in a group of the images or in all."""
        if images is None:
            return [self._of(name, self._found, self._shapes) for name in self._search.classes]
        found = [hit for image in images for hit in self._by_image[image]]
        shapes = planes_of(self._search, images)
        return [self._of(name, found, shapes) for name in self._search.classes]

    @cached_property
    def _by_image(self) -> defaultdict[ImageKey, list[Hit]]:
        by_image = defaultdict(list)
        for hit in self._found:
            by_image[hit.image].append(hit)
        return by_image

    def _is_finished(self, name: str, shapes: Mapping[ImageKey, Shape]) -> bool:
        return all(self._search.checks.share_of(*each, name) >= 1 for each in shapes.items())

    def _of(
        self, name: str, found: Sequence[Hit], shapes: Mapping[ImageKey, Shape]
    ) -> ClassEstimate:
        own = [hit for hit in found if hit.class_name == name]
        sampled = [check for check in self._drawn if name in check.objects]
        n_frames = sum(check.frame.image in shapes for check in sampled)
        n_checked = sum(hit.is_checked for hit in own)
        row = ClassEstimate(
            name, len(own), Interval(), Interval(), Interval(), n_frames, n_checked, None, ""
        )
        if self._is_finished(name, shapes):
            exact, whole = Interval(*[float(len(own))] * 3), Interval(1.0, 1.0, 1.0)
            message = "Every image is checked, so the count is exact."
            return row._replace(
                total=exact, precision=whole, recall=whole, more_frames=0, message=message
            )
        if n_frames < FEWEST_FRAMES:
            return _with_too_few(row, is_checked=bool(self._search.checks))
        return _estimate_from_frames(row, own, sampled, self._held_out, self._search, shapes)


def _with_too_few(row: ClassEstimate, *, is_checked: bool) -> ClassEstimate:
    more = FEWEST_FRAMES - row.frames
    state = "has too few random frames behind it" if is_checked else "is unchecked"
    return row._replace(
        more_frames=more,
        message=f"The count {state}, so its error is not known. For an interval, check "
        f"at least {more} more of the frames that next_frame() draws; ten are a good start.",
    )


def _held_out(
    search: Search, drawn: Sequence[Check], found: Sequence[Hit], effort: Effort
) -> dict[Check, _HeldOut]:
    """Return what is found in each frame's plane, by a search that knows nothing of that frame."""
    network, by_model = search.request.network, defaultdict(list)
    for check in drawn:
        by_model[search.network.blind_to(check) if search.network else 0].append(check)
    held_out = dict[Check, _HeldOut]()
    for place, own in by_model.items():
        variant = None if network is None or place is None else network.with_model(place)
        count = min(-(-_FOLDS * len(own) // len(drawn)), len(own))
        for fold in (own[first::count] for first in range(count)):
            images = frozenset(search.stacks.whole(check.frame.image) for check in fold)
            compared = _compared_images(search) if place != 0 else frozenset()
            request = replace(request_without(search, fold), network=variant)
            hits = found_in(search, request, images | compared, effort)
            ours, theirs = (_counts_in(compared, each, search.checks) for each in (found, hits))
            gains = {n: (ours[n] + _EVEN_PRIOR) / (theirs[n] + _EVEN_PRIOR) for n in search.classes}
            by_plane = sections_by_plane(hit for hit in hits if hit.image in images)
            held_out |= {check: _HeldOut(by_plane[check.frame.image], gains) for check in fold}
    return held_out


def _compared_images(search: Search) -> frozenset[ImageKey]:
    """Return a random sample of the images, on which two networks' counts are compared."""
    planes = list(planes_of(search, search.request.within))
    chosen, size = set[ImageKey](), 0
    for place in np.random.default_rng(0).permutation(len(planes)).tolist():
        if size < _COMPARED_PLANES and (image := search.stacks.whole(planes[place])) not in chosen:
            chosen.add(image)
            size += len(search.stacks.planes(image))
    return frozenset(chosen)


def _counts_in(images: Container[ImageKey], hits: Sequence[Hit], checks: Checks) -> Counter[str]:
    """Count each class's sections outside all checked frames."""
    by_plane = sections_by_plane(hit for hit in hits if hit.image in images)
    return Counter(
        each.class_name
        for image, own in by_plane.items()
        for each in own
        if not checks.settle(image, each.drawn)
    )


def _estimate_from_frames(
    row: ClassEstimate,
    found: Sequence[Hit],
    sampled: Sequence[Check],
    held_out: dict[Check, _HeldOut],
    search: Search,
    searched: Container[ImageKey],
) -> ClassEstimate:
    # A frame shows sections, and each is that share of a volume which the found volumes suggest.
    depths = [len(hit.drawn.slices) for hit in found if hit.is_volume]
    section = 1 / float(np.mean(depths or [1]))
    columns = []
    for check in sampled:
        assert check.frame.draw is not None
        hits, by_class = held_out[check]
        unit = section if search.stacks.of(check.frame.image) else 1.0
        # A frame outside a group of images is still a draw, which has shown nothing of that group.
        counts = tally(check, row.name, hits) if check.frame.image in searched else (0, 0, 0)
        draw = check.frame.draw
        columns.append((draw.chance, draw.usual_chance, unit, by_class[row.name], *counts))
    chances, usual, units, gains, true, got, right = np.array(columns).T
    known = sum(
        len(check.objects.get(row.name, ()))
        * (section if search.stacks.of(check.frame.image) else 1)
        for check in search.checks.all
        if check.frame.image in searched
    )
    unit, elsewhere = float(units.min()), max(row.found - known, 0)
    sample = FrameSample(
        chances, usual, *(each * units / unit for each in (true, gains * got, right))
    )
    rest = [unit * each for each in unchecked_total(sample, elsewhere / unit, row.frames)]
    total = with_scale_error(
        Interval(*(known + each for each in rest)), _DEPTH_ERROR * bool(depths)
    )
    total = Interval(*(max(each, float(sum(hit.grade > 0 for hit in found))) for each in total))
    more = frames_to_halve(chances)
    return row._replace(
        total=total,
        precision=_with_known(share(right, got, chances / usual / units), elsewhere, known),
        recall=_with_known(share(right, true, chances / usual / units), rest[0], known),
        more_frames=more,
        message=f"About {more} more frames would halve the interval.",
    )


def _with_known(unchecked: Interval, count: float, known: float) -> Interval:
    """Return a share over all images, given that of `count` objects outside the checked frames."""
    if count + known == 0:
        return unchecked
    return Interval(
        *((known + (each * count if count else 0)) / (known + count) for each in unchecked)
    )
