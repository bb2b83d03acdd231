"""How often clicks mend what a search has got wrong, and how soon they are answered.

    python benchmarks/mending.py DATA [JOB ...] [--method M] [--cases 40] [--cache DIR]

Each job of benchmarks/lists/jobs/ is searched from a few of its examples,
with no marks. A missed object is one that no found hit matches at an IoU of 0.5; one click must
add it at an IoU of 0.7. A merged pair is a hit that holds two objects; two clicks must give both at
an IoU of 0.7. A click falls at random in the inner half of its object. The image's right hits are
in place, and its wrong ones are taken as rejected. A missed object is also given by a box,
each side of which is off by up to a tenth of its size. If one click fails, a second goes where
the mask is most wrong. "either" counts the objects that the box or the clicks mend. The last line
is JSON.
"""

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common.console import data_parser
from common.prompts import careless_box, click_in, correction
from common.sets import Job, list_files
from scipy import ndimage

from napari_bpt_retrieval import (
    Collection,
    Hit,
    Mask,
    Mend,
    Mender,
    Results,
    RetrievalError,
)

RIGHT, MENDED = 0.5, 0.7  # IoU
PAIR = 0.7  # the IoU of a merged pair with its two objects together
EXAMPLES = 4


@dataclass(frozen=True)
class Case:
    """A missed object, or a hit that holds two."""

    results: Results
    image: str
    right_hits: list[Hit]
    objects: list[Mask]
    clicks: list[tuple[int, int]]
    merged: Hit | None = None
    corners: np.ndarray | None = None

    def mend(self, mender: Mender) -> Mend:
        mender = mender.among(self.right_hits)
        if self.corners is not None:
            return mender.add_in_box(*self.corners)
        return mender.split(self.merged, *self.clicks) if self.merged else mender.add(*self.clicks)


class MendingJob(Job):
    """A job, and what its searches get wrong."""

    def cases(self, method: str, cache: Path, most: int) -> tuple[list[Case], list[Case]]:
        """Return up to `most` missed objects and as many merged pairs, in the order of images."""
        collection = self.collection(cache, method)
        rng, by_objects = np.random.default_rng(0), {}
        for query in self.spec["queries"][:EXAMPLES]:
            for key, case in self._cases_of(collection, query["image"], query["labels"][0], rng):
                by_objects.setdefault(key, case)
        cases = [list(by_objects.values())[place] for place in rng.permutation(len(by_objects))]
        missed, merged = ([c for c in cases if bool(c.merged) == is_pair] for is_pair in (0, 1))
        return tuple(sorted(each[:most], key=lambda c: c.image) for each in (missed, merged))

    def _cases_of(
        self, collection: Collection, own: str, label: int, rng: np.random.Generator
    ) -> Iterator[tuple[object, Case]]:
        wanted = [
            key for key, kind in self.truth.kind.items() if kind == self.truth.kind[own, label]
        ]
        paint = (self.truth.labels[own] == label).astype(np.uint8)
        # A review also meets the hits a little beyond the cut-off, and merged pairs lie there.
        results = collection.search(self.images / own, paint, top=2 * len(wanted) + 50)
        for image, labels in self.truth.labels.items():
            boxes = ndimage.find_objects(labels)
            objects = {
                n: Mask.around((labels[box] == n).view(np.uint8), [each.start for each in box])
                for name, n in wanted
                if name == image and n <= len(boxes) and (box := boxes[n - 1])
            }
            right = {
                n: hit
                for hit in results.found()
                if hit.image[0] == image
                for n in _held(hit, labels, objects)
                if objects[n].iou(hit.drawn) >= RIGHT
            }
            for n in objects.keys() - right.keys():
                click = click_in(objects[n], rng)
                others = [hit for hit in right.values() if not _holds(hit, click)]
                yield (image, n), Case(results, image, others, [objects[n]], [click])
            for hit in (hit for hit in results if hit.image[0] == image):
                held = _held(hit, labels, objects)
                pair = [objects[n] for n in held]
                shared, areas = sum(map(hit.drawn.overlap, pair)), sum(each.area for each in pair)
                if len(pair) == 2 and shared / (areas + hit.drawn.area - shared) >= PAIR:
                    others = [each for n, each in right.items() if n not in held]
                    clicks = [click_in(each, rng) for each in pair]
                    yield (image, *held), Case(results, image, others, pair, clicks, hit)


def _held(hit: Hit, labels: np.ndarray, objects: dict[int, Mask]) -> list[int]:
    """The objects of which the hit holds half or more."""
    top, left, bottom, right = hit.box
    found = np.unique(labels[top:bottom, left:right][hit.crop() > 0], return_counts=True)
    counts = zip(*(each.tolist() for each in found), strict=True)
    return [n for n, count in counts if n in objects and 2 * count >= objects[n].area]


def _holds(hit: Hit, point: tuple[int, int]) -> bool:
    return bool(hit.drawn.within((*point, point[0] + 1, point[1] + 1)).any())


def boxed(cases: list[Case]) -> list[Case]:
    """The same missed objects, each given by a box."""
    rng = np.random.default_rng(0)
    return [replace(case, corners=careless_box(case.objects[0], rng)) for case in cases]


def second_click(case: Case, mender: Mender, first: Mend) -> Mend:
    """Click where the first mask is most wrong: off the object, or on a piece that it lacks."""
    free = case.objects[0].without([hit.drawn for hit in case.right_hits])
    (point, is_on), mender = correction(first.marks[0].mask, free), mender.among(case.right_hits)
    return (
        mender.add_piece(first.marks[0], point) if is_on else mender.add(*case.clicks, off=[point])
    )


def is_mended(case: Case, mend: Mend) -> bool:
    pairs = zip(mend.marks, case.objects, strict=False)
    return min(mark.mask.iou(thing) for mark, thing in pairs) >= MENDED


def mended(cases: list[Case]) -> Iterator[tuple[bool, bool, float]]:
    """Yield whether each case is mended at once and with a second click, and the first's time."""
    menders = {}
    for case in cases:
        if (key := (case.image, id(case.results))) not in menders:
            menders = {key: case.results.mender((case.image, ()), [])}
        menders[key].prepare(case.clicks[0])
        start, seconds, at_once, in_the_end = time.perf_counter(), np.nan, False, False
        with contextlib.suppress(RetrievalError):
            first = case.mend(menders[key])
            seconds, at_once = time.perf_counter() - start, is_mended(case, first)
            if not (at_once or case.merged or case.corners is not None):
                in_the_end = is_mended(case, second_click(case, menders[key], first))
        yield at_once, at_once or in_the_end, seconds


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("jobs", nargs="*", help="left out, all")
    parser.add_argument("--cases", type=int, default=40, help="of each kind, for each job")
    chosen, outcomes = parser.parse_args(), {"add": [], "split": [], "box": []}
    either = []
    for file in list_files(chosen.data, "jobs", chosen.jobs):
        job = MendingJob(file, chosen.data)
        cases = job.cases(chosen.method, chosen.cache, chosen.cases)
        line, first = f"{job.name:10}", len(outcomes["add"])
        for (kind, every), own in zip(outcomes.items(), (*cases, boxed(cases[0])), strict=True):
            every += (done := list(mended(own)))
            line += f"  {kind} {sum(each[0] for each in done):3} of {len(done):3}"
            line += f"  two clicks {sum(each[1] for each in done):3}" * (kind == "add")
        pairs = zip(outcomes["add"][first:], outcomes["box"][first:], strict=True)
        either += (own := [clicked[1] or dragged[0] for clicked, dragged in pairs])
        print(f"{line}  either {sum(own):3}", flush=True)
    figures = {"method": chosen.method, "either": round(np.mean(either), 3)}
    for kind, every in outcomes.items():
        if every:
            succeeded, in_the_end, seconds = np.array(every).T
            figures[kind] = round(succeeded.mean(), 3)
            figures |= {"two_clicks": round(in_the_end.mean(), 3)} if kind == "add" else {}
            figures[f"{kind}_ms"] = round(1000 * np.nanmedian(seconds))
            figures[f"{kind}_ms_95"] = round(1000 * np.nanpercentile(seconds, 95))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
