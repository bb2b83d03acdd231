"""How far a search's count is off, by the frames that were drawn and checked."""

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.checking.frames import count_pixels, list_planes
from napari_bpt_retrieval.engine.checking.held_out import (
    COMPARED_PLANES,
    compare_counts,
    count_unchecked,
    find_in,
    group_by_plane,
    hold_out,
    shuffle_planes,
    tally,
)
from napari_bpt_retrieval.engine.checking.intervals import (
    FEWEST_FRAMES,
    FrameSample,
    Interval,
    add_scale_error,
    count_frames_to_halve,
    estimate_ratio,
    estimate_total,
)
from napari_bpt_retrieval.engine.images import Shape
from napari_bpt_retrieval.engine.search import Check, Hit, ImageKey
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.unet.applying import Effort

_FOLDS = 5
# No slice shows how deep the objects are. On labelled stacks, the mean depth of the volumes that
# are found is off by about this share.
_DEPTH_ERROR = 0.12
_SAME_POPULATION = 0.02  # frames stay a sample while the images' area changes by no more than this


class _FrameCounts(NamedTuple):
    """What a search that knew nothing of a frame has found of one class there."""

    gain: float  # the hits that the search in use has for each of its hits
    true: int
    found: int
    right: int


class ClassEstimate(NamedTuple):
    """A row of `Results.estimate`."""

    name: str
    found: int
    frames: int  # in the sample
    checked: int  # objects, in any check
    total: Interval = Interval()
    precision: Interval = Interval()
    recall: Interval = Interval()
    more_frames: int = 0  # that would about halve the interval, or give one
    message: str = ""

    def to_row(self) -> dict[str, object]:
        row: dict[str, object] = {"class": self.name, "found": self.found}
        row |= zip(("estimate", "low", "high"), self.total, strict=True)
        for name, interval in ("precision", self.precision), ("recall", self.recall):
            row |= zip((name, f"{name}_low", f"{name}_high"), interval, strict=True)
        return row | {
            key: getattr(self, key) for key in ("frames", "checked", "more_frames", "message")
        }


class Estimator:
    """Estimates the counts of one search, given all that it has `found`."""

    def __init__(self, search: Search, found: Sequence[Hit], effort: Effort) -> None:
        self._search, self._found, self._effort = search, found, effort
        self._shapes = list_planes(search, search.request.within)
        population = count_pixels(self._shapes)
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
        self._tallies = dict(self._cross_validate()) if is_needed else {}

    def estimate(self, images: frozenset[ImageKey] | None = None) -> list[ClassEstimate]:
        """Estimate each class, in a group of the images or in all."""
        found, shapes = self._found, self._shapes
        if images is not None:
            found = [hit for image in images for hit in self._by_image[image]]
            shapes = list_planes(self._search, images)
        return [
            self._estimate_class(name, [hit for hit in found if hit.class_name == name], shapes)
            for name in self._search.classes
        ]

    @cached_property
    def _by_image(self) -> defaultdict[ImageKey, list[Hit]]:
        by_image = defaultdict(list)
        for hit in self._found:
            by_image[hit.image].append(hit)
        return by_image

    def _is_finished(self, name: str, shapes: Mapping[ImageKey, Shape]) -> bool:
        return all(self._search.checks.share_of(*each, name) >= 1 for each in shapes.items())

    def _cross_validate(self) -> Iterator[tuple[tuple[Check, str], _FrameCounts]]:
        """Score each frame and class by a search that knows nothing of that frame.

        The network in use has seen the frames, so weaker ones stand in for it. Their counts are
        brought to its level by a comparison on a sample of the images.
        """
        search, by_model = self._search, defaultdict(list)
        for check in self._drawn:
            by_model[search.network.blind_to(check) if search.network else 0].append(check)
        for place, own in by_model.items():
            network = search.request.network
            network = None if network is None or place is None else network.with_model(place)
            compared = self._sample_images() if place != 0 else frozenset()
            ours = count_unchecked(search, (h for image in compared for h in self._by_image[image]))
            count = min(math.ceil(_FOLDS * len(own) / len(self._drawn)), len(own))
            for fold in (own[first::count] for first in range(count)):
                images = frozenset(search.stacks.whole(check.frame.image) for check in fold)
                request = replace(hold_out(search, fold), network=network)
                hits = find_in(search, request, images | compared, self._effort)
                theirs = count_unchecked(search, (hit for hit in hits if hit.image in compared))
                by_plane = group_by_plane(hit for hit in hits if hit.image in images)
                for check, name in itertools.product(fold, search.classes):
                    if name in check.objects:
                        gain = compare_counts(ours[name], theirs[name])
                        counts = tally(check, name, by_plane[check.frame.image])
                        yield (check, name), _FrameCounts(gain, *counts)

    def _sample_images(self) -> frozenset[ImageKey]:
        """Return a random sample of the images, on which two networks' counts are compared."""
        stacks, chosen, size = self._search.stacks, set[ImageKey](), 0
        for plane in shuffle_planes(self._search):
            if size < COMPARED_PLANES and (image := stacks.whole(plane)) not in chosen:
                chosen.add(image)
                size += len(stacks.planes(image))
        return frozenset(chosen)

    def _estimate_class(
        self, name: str, found: Sequence[Hit], shapes: Mapping[ImageKey, Shape]
    ) -> ClassEstimate:
        sampled = [check for check in self._drawn if name in check.objects]
        n_frames = sum(check.frame.image in shapes for check in sampled)
        row = ClassEstimate(name, len(found), n_frames, sum(hit.is_checked for hit in found))
        if self._is_finished(name, shapes):
            exact, whole = Interval(*[float(len(found))] * 3), Interval(1.0, 1.0, 1.0)
            message = "Every image is checked, so the count is exact."
            return row._replace(total=exact, precision=whole, recall=whole, message=message)
        if (more := FEWEST_FRAMES - n_frames) > 0:
            state = "has too few random frames behind it" if self._search.checks else "is unchecked"
            return row._replace(
                more_frames=more,
                message=f"The count {state}, so its error is not known. For an interval, check at "
                f"least {more} more of the frames that next_frame() draws; ten are a good start.",
            )
        return self._extrapolate(row, found, sampled, shapes)

    def _extrapolate(
        self,
        row: ClassEstimate,
        found: Sequence[Hit],
        sampled: Sequence[Check],
        searched: Container[ImageKey],
    ) -> ClassEstimate:
        # A frame shows sections, and each is that share of a volume which the found ones suggest.
        depths = [len(hit.drawn.slices) for hit in found if hit.is_volume]
        section, stacks, columns = 1 / float(np.mean(depths or [1])), self._search.stacks, []
        for check in sampled:
            image, draw = check.frame.image, check.frame.draw
            counts = self._tallies[check, row.name]
            assert draw is not None
            # A frame outside a group of images is still a draw, which has shown nothing of it.
            counts = counts if image in searched else _FrameCounts(counts.gain, 0, 0, 0)
            columns.append(
                (draw.chance, draw.usual_chance, section if stacks.of(image) else 1, *counts)
            )
        chances, usual, units, gains, true, got, right = np.array(columns).T
        known = sum(
            len(check.objects.get(row.name, ())) * (section if stacks.of(check.frame.image) else 1)
            for check in self._search.checks.all
            if check.frame.image in searched
        )
        unit, elsewhere = float(units.min()), max(row.found - known, 0)
        sample = FrameSample(
            chances, usual, *(each * units / unit for each in (true, gains * got, right))
        )
        rest = [unit * each for each in estimate_total(sample, elsewhere / unit, row.frames)]
        total = add_scale_error(
            Interval(*(known + each for each in rest)), _DEPTH_ERROR * bool(depths)
        )
        total = Interval(*(max(each, float(sum(hit.grade > 0 for hit in found))) for each in total))
        more = count_frames_to_halve(chances)
        return row._replace(
            total=total,
            precision=_add_known(
                estimate_ratio(right, got, chances / usual / units), elsewhere, known
            ),
            recall=_add_known(estimate_ratio(right, true, chances / usual / units), rest[0], known),
            more_frames=more,
            message=f"About {more} more frames would halve the interval.",
        )


def _add_known(unchecked: Interval, count: float, known: float) -> Interval:
    """Return a share over all images, given that of `count` objects outside the checked frames."""
    if count + known == 0:
        return unchecked
    return Interval(
        *((known + (each * count if count else 0)) / (known + count) for each in unchecked)
    )
