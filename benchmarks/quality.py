"""Score retrieval quality on public images with ground-truth masks.

    python benchmarks/quality.py DATA/tasks/*.json --data DATA [--method M] [--feedback]

It uses only the public API, with default search settings. The query's own
image never counts. An image is relevant when it holds every kind of thing in the query.

mask_ap   average precision; a hit is right when its masks overlap objects of the query's
          kinds with a mean IoU of 0.5 or more. "find: one" ranks each image's best hit;
          "find: all" ranks 1,500 hits, and each object can be found once.
image_ap  average precision of the images alone, whatever the masks.
iou       mean IoU of the best hit in each relevant image.
before, after (--feedback)
          mask_ap on the remaining images, before and after the first ten hits are
          accepted or rejected by the ground truth. A query with no relevant image left
          drops out, so compare these within one run only.
"""

import argparse
import csv
import functools
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import imageio.v3 as iio
import numpy as np

from napari_bpt_retrieval import Collection

RIGHT = 0.5
MARKED = 10
ALL_HITS = 1500


class Truth:
    """The labelled objects in one task's images."""

    def __init__(self, folder, task):
        self.folder = folder
        self.mask = functools.cache(self._read_mask)
        self.kind = {}
        self.labels = {name: defaultdict(list) for name in task["images"]}
        with (folder / "objects.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if row["image"] in self.labels:
                    kind = tuple(row[column] for column in task["kind_columns"])
                    self.kind[row["image"], int(row["label"])] = kind
                    self.labels[row["image"]][kind].append(int(row["label"]))

    def _read_mask(self, name):
        labels = iio.imread(self.folder / "masks" / f"{Path(name).stem}.png")
        return labels, np.bincount(labels.ravel())

    def holds(self, name, kinds):
        return all(self.labels[name].get(kind) for kind in kinds)

    def overlap(self, hit, kinds):
        """Mean IoU with the best objects of `kinds`, and those objects' labels."""
        name = str(hit.path)
        if not self.holds(name, kinds):
            return 0.0, ()
        (labels, areas), found = self.mask(name), hit.mask()
        best = []
        for value, kind in enumerate(kinds, start=1):
            inside = labels[found == value]
            shared = np.bincount(inside, minlength=areas.size)
            iou = shared / np.maximum(areas + inside.size - shared, 1)
            taken = {label for _, label in best}
            free = [label for label in self.labels[name][kind] if label not in taken]
            best.append(max(((iou[label], label) for label in free), default=(0.0, 0)))
        return float(np.mean([iou for iou, _ in best])), tuple(label for _, label in best)


def average_precision(right, total):
    right = np.asarray(right, dtype=bool)
    return float((right * right.cumsum() / np.arange(1, right.size + 1)).sum() / total)


def score_one(results, truth, kinds, skip):
    relevant = {name for name in truth.labels if name not in skip and truth.holds(name, kinds)}
    if not relevant:
        return None
    hits = [hit for hit in results if str(hit.path) not in skip]
    if len({str(hit.path) for hit in hits}) < len(hits):
        raise ValueError("per_image=1 returned two hits in one image")
    ious = np.array([truth.overlap(hit, kinds)[0] for hit in hits])
    return {
        "mask_ap": average_precision(ious >= RIGHT, len(relevant)),
        "image_ap": average_precision([str(hit.path) in relevant for hit in hits], len(relevant)),
        "iou": float(ious.sum() / len(relevant)),
    }


def score_all(results, truth, kinds, own):
    found, right = set(), []
    for hit in [hit for hit in results if str(hit.path) != own][:ALL_HITS]:
        iou, labels = truth.overlap(hit, kinds)
        right.append(iou >= RIGHT and (str(hit.path), labels) not in found)
        if right[-1]:
            found.add((str(hit.path), labels))
    total = sum(len(held.get(kinds[0], ())) for name, held in truth.labels.items() if name != own)
    return {"mask_ap": average_precision(right, total)}


def score_feedback(results, truth, kinds, own):
    marked = [hit for hit in results if str(hit.path) != own][:MARKED]
    right = [truth.overlap(hit, kinds)[0] >= RIGHT for hit in marked]
    skip = {own, *(str(hit.path) for hit in marked)}
    before = score_one(results, truth, kinds, skip)
    if before is None:
        return {}
    refined = results.refine(
        accepted=[hit for hit, ok in zip(marked, right, strict=True) if ok],
        rejected=[hit for hit, ok in zip(marked, right, strict=True) if not ok],
    )
    return {"before": before["mask_ap"], "after": score_one(refined, truth, kinds, skip)["mask_ap"]}


def run(task_file, data, cache, method, feedback=False):
    task = json.loads(task_file.read_text(encoding="utf-8"))
    folder = data / task["set"]
    if sorted(path.name for path in (folder / "images").glob("[!.]*")) != sorted(task["images"]):
        raise ValueError(f"{folder / 'images'} does not hold exactly the images of {task_file}")
    truth = Truth(folder, task)
    index_dir = cache / f"{task['set']}-{len(task['images'])}-{method}"
    collection = Collection.build(folder / "images", index_dir=index_dir, method=method)
    figures = defaultdict(list)
    for query in task["queries"]:
        own = query["image"]
        objects, _ = truth.mask(own)
        painted = np.zeros(objects.shape, dtype=np.uint8)
        for value, label in enumerate(query["labels"], start=1):
            painted[objects == label] = value
        kinds = [truth.kind[own, label] for label in query["labels"]]
        image = iio.imread(folder / "images" / own)
        if task["find"] == "all":
            results = collection.search(image, painted, top=2 * ALL_HITS, per_image=None)
            scores = score_all(results, truth, kinds, own)
        else:
            results = collection.search(image, painted, top=len(task["images"]), per_image=1)
            scores = score_one(results, truth, kinds, {own})
            if scores is None:
                raise ValueError(f"no other image can answer the query in {own}")
            if feedback:
                scores |= score_feedback(results, truth, kinds, own)
        for name, value in scores.items():
            figures[name].append(value)
    means = {name: round(float(np.mean(values)), 3) for name, values in figures.items()}
    return means | ({"feedback_queries": len(figures["after"])} if "after" in figures else {})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--method", default="default")
    parser.add_argument("--feedback", action="store_true")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--cache", type=Path, help="keep the indexes here; empty it when indexing code changes"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for task_file in args.tasks:
            figures = run(
                task_file, args.data, args.cache or Path(scratch), args.method, args.feedback
            )
            print(
                json.dumps({"task": task_file.stem, "method": args.method, **figures}), flush=True
            )


if __name__ == "__main__":
    main()
