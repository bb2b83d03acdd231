"""A simulated user, who answers questions and checks frames by a set's own masks."""

from collections import Counter
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from skimage.measure import regionprops

from common.scores import right_hits
from common.sets import Job
from napari_bpt_retrieval import Mark

ASKED = 10  # verdicts in a round
BUDGET, OVERRUN, LEAST_COST = 100, 1.3, 3  # of checking, as finish.py tells


def questions(results, own):
    hits = results.questions(3 * ASKED)
    return [hit for hit in hits if not hit.grade and hit.path.as_posix() != own][:ASKED]


class User:
    """Someone who knows where the objects of one kind are."""

    def __init__(self, job, query):
        self.folder, self.truth, self.own = job.folder, job.truth, query["image"]
        [self.example] = query["labels"]
        self.kind = self.truth.kind[self.own, self.example]
        self.things = [thing for thing, kind in self.truth.kind.items() if kind == self.kind]
        self.parts = {path.stem: iio.imread(path) for path in self.folder.glob("parts/*")}

    def paint(self, name, label):
        mask = self.truth.labels[name] == label
        return (mask * self.parts.get(Path(name).stem, 1)).astype(np.uint8)

    def match(self, hit):
        """The object that a hit overlaps best, and their IoU; or its worst part's, if lower."""
        iou, thing = self.truth.match(hit, self.kind)
        if self.parts and iou >= 0.5:
            got, true = hit.mask(), self.paint(*thing)
            for part in np.unique(true)[1:]:
                iou = min(
                    iou,
                    np.sum((got == part) & (true == part)) / np.sum((got == part) | (true == part)),
                )
        return iou, thing

    def search(self, collection):
        return collection.search(
            self.folder / "images" / self.own, self.paint(self.own, self.example)
        )

    def answer(self, results, slips=False):
        for _ in range(3):
            asked = questions(results, self.own)
            right = [
                (self.match(hit)[0] >= 0.5) != (slips and n == ASKED // 2)
                for n, hit in enumerate(asked)
            ]
            results = results.refine(
                marks=[hit.mark(1 if ok else -1) for hit, ok in zip(asked, right, strict=True)]
            )
        return results

    def score(self, hits, things):
        matches, total = [self.match(hit) for hit in hits], max(len(things), 1)
        got, true = (
            Counter(hit.path.as_posix() for hit in hits),
            Counter(name for name, _ in things),
        )
        f1, f1_75 = (
            2 * right_hits(matches, iou).sum() / (len(hits) + total) for iou in (0.5, 0.75)
        )
        return {"f1": f1, "f1_75": f1_75, "count": ((got - true) + (true - got)).total() / total}

    def corrections(self, hits, things):
        """Marks for the right hits, for the wrong ones, and for the missed among `things`."""
        matches = [self.match(hit) for hit in hits]
        right = right_hits(matches, 0.5)
        seen = {thing for (_, thing), ok in zip(matches, right, strict=True) if ok}
        return (
            [hit.mark(1) for hit, ok in zip(hits, right, strict=True) if ok and not hit.grade],
            [
                hit.mark(-1)
                for hit, ok in zip(hits, right, strict=True)
                if not ok and not hit.grade and not hit.is_example
            ],
            [
                Mark.from_mask(thing[0], (), self.paint(*thing))
                for thing in things
                if thing not in seen
            ],
        )

    def labels_in(self, frame):
        """The frame's plane, with only the objects whose centroids lie in the frame."""
        name = Path(frame.path).as_posix()
        plane = self.truth.labels[name][tuple(frame.plane)].astype(np.int32)
        inside = [r.label for r in regionprops(plane) if holds(frame.box, r.centroid)]
        return plane * np.isin(
            plane, [label for label in inside if self.truth.kind.get((name, label)) == self.kind]
        )


def holds(box, point):
    return box[0] <= point[0] < box[2] and box[1] <= point[1] < box[3]


def lies_in(frame, hit):
    return hit.path == Path(frame.path) and holds(
        frame.box, np.argwhere(hit.crop()).mean(axis=0) + hit.box[:2]
    )


def check(results, user, frame, labels):
    name = Path(frame.path).as_posix()
    if user.parts:
        return results.check(frame, labels, regions=user.parts[Path(name).stem] * (labels > 0))
    return results.check(frame, labels)


def check_frames(results, user):
    """Return the checked results, and each flat frame with the objects that were given there."""
    flat = user.truth.labels[user.own].ndim == 2
    budget = min(BUDGET, len(user.things) // 2) if flat else BUDGET
    frames, spent = [], 0
    while spent < budget and (frame := results.next_frame()):
        labels = user.labels_in(frame)
        given = {
            (Path(frame.path).as_posix(), label) for label in np.unique(labels).tolist() if label
        }
        cost = max(len(given), LEAST_COST)
        if spent + cost > OVERRUN * budget:
            break
        results, spent = check(results, user, frame, labels), spent + cost
        frames += [(frame, given)] if flat else []
    return results, frames


def outside_of(frames, user, hits):
    """Return the hits and the true objects that the checked frames have not settled."""
    checked = set().union(*(given for _, given in frames))
    hits = [hit for hit in hits if not any(lies_in(frame, hit) for frame, _ in frames)]
    hits = [hit for hit in hits if (match := user.match(hit))[0] < 0.5 or match[1] not in checked]
    return hits, [thing for thing in user.things if thing not in checked]


def users_of(job, most=None):
    return [User(job, query) for query in job.spec["queries"][:most]]


def checked_searches(args):
    """Yield each example's job, collection and user, its checked results, and their flat frames.

    `args` comes from `job_parser`. An example whose frames hold no object is left out.
    """
    for job in (Job(file, args.data) for file in args.jobs):
        collection = job.collection(args.cache, args.method)
        for user in users_of(job, args.queries):
            results, frames = check_frames(user.answer(user.search(collection)), user)
            if any(check.marks for check in results.checks):
                yield job, collection, user, results, frames
