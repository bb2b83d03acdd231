"""How far a search's count is off, by the frames that were drawn and checked."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.checking.frames import planes_of, population_of
from napari_bpt_retrieval.engine.checking.intervals import (
    FEWEST_FRAMES,
    Interval,
    Sample,
    frames_to_halve,
    share,
    unchecked_total,
)
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Check, Hit, ImageKey, Mark, Request
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.search.pipeline import Search

RIGHT_IOU = 0.5
_FOLDS = 5
_SAME_POPULATION = 0.02  # frames stay a sample while the images' area changes by no more than this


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


def estimate(
    search: Search,
    found: Sequence[Hit],
    find: Callable[[Request], Sequence[Hit]],
) -> list[ClassEstimate]:
    """Estimate each class. `found` is all that the search counts, and `find` runs another."""
    shapes = planes_of(search, search.request.within)
    population = population_of(shapes)
    drawn = [
        check
        for check in search.request.checks
        if (draw := check.frame.draw)
        and abs(draw.population - population) <= _SAME_POPULATION * population
        and check.frame.image in shapes
        and is_here(check.frame, search.catalogue)
    ]
    drawn.sort(key=lambda check: check.frame.draw or ())
    finished = {
        name: all(search.checks.share_of(key, shape, name) >= 1 for key, shape in shapes.items())
        for name in search.classes
    }
    is_needed = len(drawn) >= FEWEST_FRAMES and not all(finished.values())
    held_out = _held_out(search, drawn, find) if is_needed else {}
    rows = []
    for name in search.classes:
        own = [hit for hit in found if hit.class_name == name]
        sampled = [check for check in drawn if name in check.objects]
        n_checked = sum(hit.is_checked for hit in own)
        unknown = ClassEstimate(
            name, len(own), Interval(), Interval(), Interval(), len(sampled), n_checked, None, ""
        )
        if finished[name]:
            exact, whole = Interval(*[float(len(own))] * 3), Interval(1.0, 1.0, 1.0)
            message = "Every image is checked, so the count is exact."
            rows.append(
                unknown._replace(
                    total=exact, precision=whole, recall=whole, more_frames=0, message=message
                )
            )
        elif len(sampled) < FEWEST_FRAMES:
            rows.append(_with_too_few(unknown, is_checked=bool(search.checks)))
        else:
            rows.append(_estimated(unknown, own, sampled, held_out, search, shapes))
    return rows


def _with_too_few(row: ClassEstimate, *, is_checked: bool) -> ClassEstimate:
    more = FEWEST_FRAMES - row.frames
    state = "has too few random frames behind it" if is_checked else "is unchecked"
    return row._replace(
        more_frames=more,
        message=f"The count {state}, so its error is not known. For an interval, check "
        f"at least {more} more of the frames that next_frame() draws; ten are a good start.",
    )


def _held_out(
    search: Search, drawn: Sequence[Check], find: Callable[[Request], Sequence[Hit]]
) -> dict[Check, list[Hit]]:
    """Return the flat hits in each frame's plane, by a search that knows nothing of that frame."""
    request, hits = search.request, dict[Check, list[Hit]]()
    for first in range(min(_FOLDS, len(drawn))):
        fold = drawn[first::_FOLDS]
        checks = [c for c in request.checks if not any(c.covers(held) for held in fold)]
        # An answer was not chosen for lying in the frame, and those elsewhere are counted too.
        marks = [m for m in request.marks if m.is_asked or not _lies_in(m, fold, search)]
        images = frozenset(check.frame.image for check in fold)
        by_plane = defaultdict(list)
        for hit in find(replace(request, checks=tuple(checks), marks=tuple(marks), within=images)):
            for section in hit.sections():
                by_plane[section.image].append(section)
        hits |= {check: by_plane[check.frame.image] for check in fold}
    return hits


def _lies_in(mark: Mark, checks: Sequence[Check], search: Search) -> bool:
    sections = (
        search.placer.all_sections(mark)
        if any(c.frame.image[0] == mark.path for c in checks)
        else []
    )
    return any(c.frame.image == m.image and c.frame.holds(m.mask) for m in sections for c in checks)


def _estimated(
    row: ClassEstimate,
    found: Sequence[Hit],
    sampled: Sequence[Check],
    held_out: dict[Check, list[Hit]],
    search: Search,
    searched: Container[ImageKey],
) -> ClassEstimate:
    # A frame shows sections, and each is that share of a volume which the found volumes suggest.
    depths = [len(hit.drawn.slices) for hit in found if hit.is_volume]
    section = 1 / float(np.mean(depths or [1]))
    columns = []
    for check in sampled:
        assert check.frame.draw is not None
        masks = [hit.drawn for hit in held_out[check] if hit.class_name == row.name]
        objects = check.objects[row.name]
        counts = len(objects), sum(map(check.frame.holds, masks)), _n_right(objects, masks)
        unit = section if search.stacks.of(check.frame.image) else 1.0
        columns.append((check.frame.draw.chance, unit, *counts))
    chances, units, true, got, right = np.array(columns).T
    known = sum(
        len(check.objects.get(row.name, ()))
        * (section if search.stacks.of(check.frame.image) else 1)
        for check in search.checks.all
        if check.frame.image in searched
    )
    unit, elsewhere = float(units.min()), max(row.found - known, 0)
    sample = Sample(chances, *(each * units / unit for each in (true, got, right)))
    rest = [unit * each for each in unchecked_total(sample, elsewhere / unit)]
    total = Interval(*(max(known + each, row.checked) for each in rest))
    more = frames_to_halve(chances)
    return row._replace(
        total=total,
        precision=_with_known(share(right, got, chances / units), elsewhere, known),
        recall=_with_known(share(right, true, chances / units), rest[0], known),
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


def _n_right(objects: Sequence[Mask], hits: Sequence[Mask]) -> int:
    """Count the objects that a hit outlines, in each of their parts."""
    return sum(any(_is_right(hit, each) for hit in hits) for each in objects)


def _is_right(hit: Mask, truth: Mask) -> bool:
    if hit.iou(truth) < RIGHT_IOU:
        return False
    labels = np.unique(truth.labels[truth.labels > 0])
    return len(labels) == 1 or all(
        Mask(hit.box, hit.labels == n).iou(Mask(truth.box, truth.labels == n)) >= RIGHT_IOU
        for n in labels
    )
