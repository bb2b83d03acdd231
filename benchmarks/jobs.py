"""Score the whole job: from one example to every such object in a folder, with masks and a count.

    python benchmarks/jobs.py DATA/jobs/*.json --data DATA [--method M]
        [--click] [--classes] [--rounds 3] [--cache DIR]

It uses the public API alone, with default settings. The example's own image is never scored. A hit
is right when it has an IoU of 0.5 with an object of the example's class that no better hit took.

ap50, ap75   average precision of the ranking from one example, at an IoU of 0.5 and of 0.75
f1_0         F1 of `results.found()`, the hits that the product counts, with no marks
f1_N         the same after N verdicts, ten a round, on the hits of `results.questions(10)`
best_0       F1 at the best possible cut of the first ranking: what a perfect cut-off would give
count_0, _N  the counts' error: the sum over images of |found - true|, over the true total
trust_N      how far the found hits' mean `probability` is from the share of them that are right

With --classes, a job of several classes is searched once, with one example of each and ten verdicts
a round for each. f1_0 and f1_N are then means over the classes, and no example's image is scored.

Where `found` or `questions` is missing, the suggested cut-off and the best unmarked hits stand in.
"""

import argparse
import csv
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from scipy import ndimage

from napari_bpt_retrieval import Collection, RetrievalError

ASKED = 10


class Truth:
    """The labelled objects in one job's images, which are planes or volumes."""

    def __init__(self, folder, names, columns):
        masks = {path.stem: path for path in (folder / "masks").iterdir()}
        self.labels = {name: iio.imread(masks[Path(name).stem]) for name in names}
        self.areas = {name: np.bincount(labels.ravel()) for name, labels in self.labels.items()}
        with (folder / "objects.csv").open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["image"] in self.labels]
        self.kind = {
            (row["image"], int(row["label"])): tuple(row[each] for each in columns) for row in rows
        }

    def match(self, hit, kind):
        """The object of `kind` that the hit overlaps best, and their IoU."""
        name, crop = hit.path.as_posix(), hit.crop() > 0
        window = tuple(map(slice, hit.box[: crop.ndim], hit.box[crop.ndim :]))
        if crop.ndim < self.labels[name].ndim:  # a flat hit in a volume
            window = (*hit.plane, *window)
        labels, shared = np.unique(self.labels[name][window][crop], return_counts=True)
        ious = shared / (self.areas[name][labels] + crop.sum() - shared)
        pairs = [
            (iou, (name, int(n)))
            for iou, n in zip(ious, labels, strict=True)
            if self.kind.get((name, int(n))) == kind
        ]
        return max(pairs, default=(0.0, None))

    def counts(self, kind, own):
        return Counter(
            name for (name, _), each in self.kind.items() if each == kind and name != own
        )


def right_hits(matches, threshold):
    taken, right = set(), []
    for iou, thing in matches:
        right.append(iou >= threshold and thing not in taken)
        if right[-1]:
            taken.add(thing)
    return np.array(right, dtype=bool)


def found(results):
    if hasattr(results, "found"):
        return list(results.found())
    cutoff = results.suggested_cutoff
    return [] if cutoff is None else list(results.rerun(top=None, cutoff=cutoff))


def questions(results, own):
    hits = results.questions(3 * ASKED) if hasattr(results, "questions") else results
    return [hit for hit in hits if not hit.grade and hit.path.as_posix() != own][:ASKED]


def middle_of(mask):
    click = np.zeros_like(mask)
    click.flat[
        ndimage.distance_transform_edt(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim].argmax()
    ] = 1
    return click


def search(collection, path, paint, top):
    """Search by a volume, or by its largest section where volumes are refused."""
    try:
        return collection.search(path, paint, top=top)
    except RetrievalError:
        if paint.ndim < 3:
            raise
        plane = int(paint.sum(axis=(1, 2)).argmax())
        return collection.search(collection.query_image(path, (plane,)), paint[plane], top=top)


def score_query(collection, folder, truth, query, rounds, click):
    own, [label] = query["image"], query["labels"]
    kind, paint = truth.kind[own, label], (truth.labels[own] == label).astype(np.uint8)
    counts = truth.counts(kind, own)
    total = counts.total()
    top = min(2 * truth.counts(kind, None).total() + 50, 6000)
    results = search(collection, folder / "images" / own, middle_of(paint) if click else paint, top)

    def others(hits):
        return [hit for hit in hits if hit.path.as_posix() != own]

    matches, scores = [truth.match(hit, kind) for hit in others(results)], {}
    ranks = np.arange(1, len(matches) + 1)
    for name, threshold in (("ap75", 0.75), ("ap50", 0.5)):
        right = right_hits(matches, threshold)
        scores[name] = (right * right.cumsum() / ranks).sum() / total
    scores["best_0"] = (2 * right.cumsum() / (ranks + total)).max(initial=0)
    for done in range(rounds + 1):
        if done in (0, rounds):
            hits = others(found(results))
            right = right_hits([truth.match(hit, kind) for hit in hits], 0.5)
            got = Counter(hit.path.as_posix() for hit in hits)
            scores[f"f1_{done * ASKED}"] = 2 * right.sum() / (len(hits) + total)
            scores[f"count_{done * ASKED}"] = ((got - counts) + (counts - got)).total() / total
        if done < rounds:
            asked = questions(results, own)
            right = [truth.match(hit, kind)[0] >= 0.5 for hit in asked]
            results = results.refine(
                accepted=[hit for hit, ok in zip(asked, right, strict=True) if ok],
                rejected=[hit for hit, ok in zip(asked, right, strict=True) if not ok],
            )
    if hits and hasattr(hits[0], "probability"):
        share = right_hits([truth.match(hit, kind) for hit in hits], 0.5).mean()
        scores[f"trust_{rounds * ASKED}"] = abs(np.mean([hit.probability for hit in hits]) - share)
    return scores


def score_classes(collection, folder, truth, queries, rounds):
    examples = {}
    for query in queries:
        own, [label] = query["image"], query["labels"]
        examples.setdefault(
            truth.kind[own, label], (own, (truth.labels[own] == label).astype(np.uint8))
        )
    names = {kind: " ".join(kind) for kind in examples}
    owns = {own for own, _ in examples.values()}
    results = collection.search_classes(
        {names[kind]: [(folder / "images" / own, paint)] for kind, (own, paint) in examples.items()}
    )
    scores = {}
    for done in range(rounds + 1):
        if done in (0, rounds):
            hits, each = [hit for hit in results.found() if hit.path.as_posix() not in owns], []
            for kind, name in names.items():
                matches = [truth.match(hit, kind) for hit in hits if hit.class_name == name]
                total = sum(
                    count for image, count in truth.counts(kind, None).items() if image not in owns
                )
                each += (
                    [2 * right_hits(matches, 0.5).sum() / (len(matches) + total)] if total else []
                )
            scores[f"f1_{done * ASKED}"] = np.mean(each)
        if done < rounds:
            marks = []
            for hit in results.questions(ASKED * len(names)):
                iou, name = max((truth.match(hit, kind)[0], name) for kind, name in names.items())
                marks.append(hit.mark(1, class_name=name) if iou >= 0.5 else hit.mark(-1))
            results = results.refine(marks=marks)
    return scores


def run(job_file, data, cache, method=None, rounds=3, click=False, most=None, classes=False):
    job = json.loads(job_file.read_text(encoding="utf-8"))
    folder = data / job["set"]
    if sorted(path.name for path in (folder / "images").glob("[!.]*")) != sorted(job["images"]):
        raise ValueError(f"{folder / 'images'} does not hold exactly the images of {job_file}")
    truth = Truth(folder, job["images"], job["kind_columns"])
    collection = Collection.build(
        folder / "images", index_dir=cache / f"{job['set']}-{method}", method=method
    )
    if classes:
        scores = score_classes(collection, folder, truth, job["queries"], rounds)
        return {name: round(float(value), 3) for name, value in scores.items()}
    figures = defaultdict(list)
    for query in job["queries"][:most]:
        for name, value in score_query(collection, folder, truth, query, rounds, click).items():
            figures[name].append(value)
    return {name: round(float(np.mean(values)), 3) for name, values in sorted(figures.items())}


def job_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("jobs", nargs="+", type=Path)
    parser.add_argument("--method", help="left out: what a new user gets")
    parser.add_argument("--queries", type=int, help="only each job's first few")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--cache", type=Path, help="keep the indexes here; empty it when indexing code changes"
    )
    return parser


def main():
    parser = job_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--click", action="store_true", help="the example is one click, not a careful mask"
    )
    parser.add_argument(
        "--classes", action="store_true", help="search all of a job's classes at once"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for job in args.jobs:
            cache = args.cache or Path(scratch)
            figures = run(
                job,
                args.data,
                cache,
                args.method,
                args.rounds,
                args.click,
                args.queries,
                args.classes,
            )
            print(json.dumps({"job": job.stem, "method": args.method, **figures}), flush=True)


if __name__ == "__main__":
    main()
