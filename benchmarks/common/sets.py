"""A labelled set of images, and the lists of what to search it for."""

import csv
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import imageio.v3 as iio
import numpy as np

from napari_bpt_retrieval import Collection

LISTS = Path(__file__).parents[1] / "lists"
FOUR = ("davis", "msrc", "wbc", "ccp")  # the ranking tasks that ask for one object in each image


class Truth:
    """The labelled objects in some of a set's images, which are planes or volumes."""

    def __init__(self, folder, names, columns):
        masks = {path.stem: path for path in (folder / "masks").iterdir()}
        self.labels = {name: iio.imread(masks[Path(name).stem]) for name in names}
        self.areas = {name: np.bincount(labels.ravel()) for name, labels in self.labels.items()}
        with (folder / "objects.csv").open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["image"] in self.labels]
        self.kind = {
            (row["image"], int(row["label"])): tuple(row[each] for each in columns) for row in rows
        }
        self.by_kind = {name: defaultdict(list) for name in names}
        for (name, label), kind in self.kind.items():
            self.by_kind[name][kind].append(label)

    def holds(self, name, kinds):
        return all(self.by_kind[name].get(kind) for kind in kinds)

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

    def overlap(self, hit, kinds):
        """Mean IoU with the best objects of `kinds`, and those objects' labels."""
        name = str(hit.path)
        if not self.holds(name, kinds):
            return 0.0, ()
        labels, areas, found = self.labels[name], self.areas[name], hit.mask()
        best = []
        for value, kind in enumerate(kinds, start=1):
            inside = labels[found == value]
            shared = np.bincount(inside, minlength=areas.size)
            iou = shared / np.maximum(areas + inside.size - shared, 1)
            taken = {label for _, label in best}
            free = [label for label in self.by_kind[name][kind] if label not in taken]
            best.append(max(((iou[label], label) for label in free), default=(0.0, 0)))
        return float(np.mean([iou for iou, _ in best])), tuple(label for _, label in best)


class Query(NamedTuple):
    """One example: its image's name and file, its careful paint, and the kind of each region."""

    own: str
    file: Path
    painted: np.ndarray
    kinds: list[tuple[str, ...]]


class Job:
    """One list: a set's images, and the examples to search them from.

    A list with "find" is a ranking task, which asks for "one" object in each image or for "all".
    """

    def __init__(self, file, data):
        self.name, self.spec = file.stem, json.loads(file.read_text(encoding="utf-8"))
        self.folder, self.names = data / self.spec["set"], self.spec["images"]
        self.images = self.folder / "images"
        if sorted(path.name for path in self.images.glob("[!.]*")) != sorted(self.names):
            raise ValueError(f"{self.images} does not hold exactly the images of {file}")
        self.truth = Truth(self.folder, self.names, self.spec["kind_columns"])
        self.finds_all = self.spec.get("find", "all") == "all"

    def collection(self, cache, method):
        return Collection.build(self.images, self.index_dir(cache, method), method)

    def index_dir(self, cache, method):
        size = f"-{len(self.names)}" if "find" in self.spec else ""
        return cache / f"{self.spec['set']}{size}-{method}"

    def queries(self, most=None):
        for query in self.spec["queries"][:most]:
            own, labels = query["image"], query["labels"]
            painted = sum(
                (self.truth.labels[own] == n) * value for value, n in enumerate(labels, 1)
            )
            kinds = [self.truth.kind[own, label] for label in labels]
            yield Query(own, self.images / own, painted.astype(np.uint8), kinds)


def list_files(data, group, names=()):
    """Return a group's lists, or those that are named. A group in `data` goes before our own."""
    folder = data / group if (data / group).is_dir() else LISTS / group
    return [folder / f"{name}.json" for name in names] or sorted(folder.glob("*.json"))


def read_jobs(data, group, names=()):
    return (Job(file, data) for file in list_files(data, group, names))
