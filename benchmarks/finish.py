"""Score what a user's corrections buy, and whether the error bar is honest.

    python benchmarks/finish.py DATA/jobs*/*.json --data DATA [--method M]
        [--train] [--habits] [--queries N] [--cache DIR]

It uses the public API alone, with default settings. Examples and corrections are the set's own
masks. Each example gets 30 verdicts, as in jobs.py. Then the user checks the frames of
`results.next_frame()`, up to 100 objects or half of all there are. A frame costs at least three
objects, and one that would overrun the budget by 30% ends the checking.

Only what lies outside the checked frames is scored. In a stack a frame is part of one slice, and
all volumes are scored. Where a set has parts/, a hit is right only if each of its parts is.

f1_30        F1 before any frame is checked
f1           F1 after the checks and, with --train, after `results.train()`; f1_75 at an IoU of 0.75
count        the counts' error then: the sum over images of |found - true|, over the true total
kept         the share of flat frames that still hold exactly the objects that were given
covered      the share of examples for which the interval of `results.estimate()` holds the total
width        half of that interval, over the true total

With --habits no frame is checked. Each habit's figure is the change of F1 in the images that it did
not touch, and `harmed` is the share of all cases that lose more than 0.05.

reject       with no marks, reject the first three wrong hits that are counted
accept       with no marks, accept the right hits of one image
add          after the verdicts, add three missed objects in one image
proofread    after the verdicts, reject up to ten wrong hits in one image, and add up to ten misses
slips        give the 30 verdicts with every tenth one wrong, against giving them right
"""

import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from jobs import ASKED, Truth, job_parser, questions, right_hits
from skimage.measure import regionprops

from napari_bpt_retrieval import Collection, Mark

BUDGET, OVERRUN, LEAST_COST, HARM = 100, 1.3, 3, 0.05


class User:
    """Someone who knows where the objects of one kind are."""

    def __init__(self, folder, truth, query):
        self.folder, self.truth, self.own = folder, truth, query["image"]
        [self.example] = query["labels"]
        self.kind = truth.kind[self.own, self.example]
        self.things = [thing for thing, kind in truth.kind.items() if kind == self.kind]
        self.parts = {path.stem: iio.imread(path) for path in folder.glob("parts/*")}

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


def score_checking(collection, user, train):
    before = user.answer(user.search(collection))
    results, frames = check_frames(before, user)
    if train:
        results = results.train()
    found = list(results.found())
    scores = {
        "f1_30": user.score(*outside_of(frames, user, before.found()))["f1"],
        **user.score(*outside_of(frames, user, found)),
    }
    if frames:
        inside = [
            ([user.match(hit) for hit in found if lies_in(frame, hit)], given)
            for frame, given in frames
        ]
        scores["kept"] = np.mean(
            [
                len(got) == len(given) and {t for iou, t in got if iou > 0.9} == given
                for got, given in inside
            ]
        )
    [[low, high]] = results.estimate()[["low", "high"]].to_numpy(float)
    total = len(user.things)
    return scores | {"covered": low <= total <= high, "width": (high - low) / 2 / total}


def score_habits(collection, user):
    fresh = user.search(collection)
    taught = user.answer(fresh)
    images = sorted({name for name, _ in user.things} - {user.own})
    image = images[user.example % len(images)]
    things = [thing for thing in user.things if thing[0] == image]

    def in_image(results):
        return user.corrections(
            [hit for hit in results.found() if hit.path.as_posix() == image], things
        )

    def change(before, after, touched):
        rest = [thing for thing in user.things if thing[0] not in touched]
        old, new = (
            [hit for hit in each.found() if hit.path.as_posix() not in touched]
            for each in (before, after)
        )
        return user.score(new, rest)["f1"] - user.score(old, rest)["f1"]

    _, wrong, missed = in_image(taught)
    missed = [missed[n] for n in np.random.default_rng(0).permutation(len(missed))]
    habits = {
        "reject": (fresh, user.corrections(list(fresh.found()), [])[1][:3]),
        "accept": (fresh, in_image(fresh)[0]),
        "add": (taught, missed[:3]),
        "proofread": (taught, wrong[:10] + missed[:10]),
    }
    scores = {
        name: change(
            before,
            before.refine(marks=marks),
            {user.own, *(Path(mark.path).as_posix() for mark in marks)},
        )
        for name, (before, marks) in habits.items()
        if marks
    }
    scores["slips"] = change(taught, user.answer(fresh, slips=True), {user.own})
    return scores | {"harmed": np.mean([each < -HARM for each in scores.values()])}


def users_of(job_file, data, cache, method=None, most=None):
    """Yield the job's collection with the user of each example."""
    job = json.loads(job_file.read_text(encoding="utf-8"))
    folder = data / job["set"]
    truth = Truth(folder, job["images"], job["kind_columns"])
    collection = Collection.build(
        folder / "images", index_dir=cache / f"{job['set']}-{method}", method=method
    )
    for query in job["queries"][:most]:
        yield collection, User(folder, truth, query)


def run(job_file, data, cache, method=None, most=None, train=False, habits=False):
    figures = defaultdict(list)
    for pair in users_of(job_file, data, cache, method, most):
        scores = score_habits(*pair) if habits else score_checking(*pair, train)
        for name, value in scores.items():
            figures[name].append(value)
    return {name: round(float(np.mean(values)), 3) for name, values in figures.items()}


def main():
    parser = job_parser(__doc__)
    parser.add_argument("--train", action="store_true", help="train the network after the checks")
    parser.add_argument("--habits", action="store_true", help="score one-sided and careless marks")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for job in args.jobs:
            cache = args.cache or Path(scratch)
            figures = run(job, args.data, cache, args.method, args.queries, args.train, args.habits)
            print(json.dumps({"job": job.stem, "method": args.method, **figures}), flush=True)


if __name__ == "__main__":
    main()
