"""The ranking tasks of quality.py, for benchmarks that ask their queries in other ways."""

import argparse
import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from quality import ALL_HITS, Truth, score_all, score_one

from napari_bpt_retrieval import Collection, Results

FOUR = ("davis", "msrc", "wbc", "ccp")


@dataclass(frozen=True)
class Query:
    own: str
    file: Path
    painted: NDArray[np.uint8]
    kinds: list[tuple[str, ...]]


class Task:
    def __init__(self, data: Path, name: str) -> None:
        self.name = name
        self.spec = json.loads((data / "tasks" / f"{name}.json").read_text(encoding="utf-8"))
        self.images = data / self.spec["set"] / "images"
        self.truth = Truth(self.images.parent, self.spec)
        self.finds_all = self.spec["find"] == "all"

    def collection(self, cache: Path, method: str) -> Collection:
        """Build the index where quality.py keeps its own."""
        index_dir = cache / f"{self.spec['set']}-{len(self.spec['images'])}-{method}"
        return Collection.build(self.images, index_dir, method)

    def queries(self) -> Iterator[Query]:
        for query in self.spec["queries"]:
            own, objects = query["image"], self.truth.mask(query["image"])[0]
            painted = sum((objects == label) * n for n, label in enumerate(query["labels"], 1))
            kinds = [self.truth.kind[own, label] for label in query["labels"]]
            yield Query(own, self.images / own, np.asarray(painted, np.uint8), kinds)

    def search(self, collection: Collection, image: Any, labels: Any, **options: Any) -> Results:
        if self.finds_all:
            return collection.search(image, labels, top=2 * ALL_HITS, **options)
        return collection.search(image, labels, len(self.spec["images"]), 1, **options)

    def mask_ap(self, hits: Sequence[Any], query: Query) -> float:
        if self.finds_all:
            return float(score_all(hits, self.truth, query.kinds, query.own)["mask_ap"])
        return float(score_one(hits, self.truth, query.kinds, {query.own})["mask_ap"])


@contextlib.contextmanager
def arguments(description: str, *flags: str) -> Iterator[argparse.Namespace]:
    """Parse DATA, --method, --cache and `flags`; the cache is temporary unless it is named."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds tasks/ and the data sets")
    parser.add_argument("--method", default="default")
    parser.add_argument("--cache", type=Path, help="keep the indexes here")
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.cache = args.cache or Path(scratch)
        yield args


def report(**figures: Any) -> None:
    rounded = {k: round(float(v), 3) if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps(rounded), flush=True)
