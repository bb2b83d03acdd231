"""Whatever has happened to a folder, counts are right or absent, and no mark is lost."""

import contextlib
import itertools
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from image_files import disc_field, write

from napari_bpt_retrieval import Collection, load_search
from napari_bpt_retrieval.engine.errors import StoppedError

QUERY, LABELS = disc_field(99, side=128)
STEPS = 24


class Bench:
    """A folder, a search of it, and what a careful user would have noted down."""

    def __init__(self, root, seed):
        self.root, self.random = root, np.random.default_rng(seed)
        self.numbers = itertools.count()
        self.folder = root / "images"
        self.folder.mkdir()
        self.marked = set()  # of (a file's bytes, box)
        for _ in range(3):
            self.add()
        results = Collection.build(self.folder, workers=1).search(QUERY, LABELS == 5)
        self.results = results.rerun(cutoff=results.suggested_cutoff)

    def any_of(self, things):
        return things[self.random.integers(len(things))]

    def files(self):
        return sorted(self.folder.glob("*.tif"))

    def new_name(self):
        return self.folder / f"field {next(self.numbers)}.tif"

    def photograph(self, file):
        discs = np.isin(LABELS, self.random.permutation(9)[: self.random.integers(1, 10)] + 1)
        write(file, self.random.poisson(100 + 900 * discs).astype(np.uint16))

    def add(self):
        self.photograph(self.new_name())

    def change(self):
        self.photograph(self.any_of(self.files()))

    def rename(self):
        self.any_of(self.files()).rename(self.new_name())

    def move(self):
        self.folder = self.folder.rename(self.root / f"moved {next(self.numbers)}")
        self.reopen()

    def build(self):
        Collection.build(self.folder, workers=1)
        self.reopen()

    def stop_a_build(self):
        for _ in range(6):
            self.add()
        stop = threading.Event()

        def progress(at):
            if at.message == "Indexing" and at.done:
                stop.set()

        with contextlib.suppress(StoppedError):
            Collection.build(self.folder, workers=1, progress=progress, stop=stop)
        self.reopen()

    def mark(self):
        if unmarked := [hit for hit in self.results.rerun().found() if not hit.grade]:
            hit = self.any_of(unmarked)
            self.marked.add(((self.folder / hit.path).read_bytes(), hit.box))
            self.results = self.results.refine([hit])

    def reopen(self):
        self.results.save(self.root / "work.bptsearch", overwrite=True)
        self.results = self.run_saved(Collection.open(self.folder))

    def run_saved(self, collection):
        saved = load_search(self.root / "work.bptsearch")
        return collection.run(saved.request_for(collection.index))

    def export(self):
        results = self.results.rerun()
        results.export(self.root / "out", ["csv", "labels"], "found", overwrite=True)
        written = pd.read_csv(self.root / "out/counts.csv", dtype={"count": "Int64"})
        assert written["count"].equals(results.counts()["count"])
        with_hits = {file.name for file in (self.root / "out").glob("labels/*")}
        assert with_hits == {hit.path.name for hit in results.found()}

    def check(self):
        self.results.save(self.root / "work.bptsearch", overwrite=True)
        copy = self.root / f"fresh {next(self.numbers)}"
        shutil.copytree(self.folder, copy, ignore=shutil.ignore_patterns(".*"))
        fresh = self.run_saved(Collection.build(copy, workers=1))
        expected = fresh.counts().set_index("file")["count"]
        counts = self.results.counts().set_index("file")["count"]
        assert expected.notna().all()
        assert set(expected.index) <= set(counts.index)
        assert counts.dropna().to_dict() == expected[counts.dropna().index].to_dict()

        assert len(fresh.request.marks) == len(self.marked)
        present = {file.read_bytes() for file in self.files()}
        placed = {((copy / hit.path).read_bytes(), hit.box) for hit in fresh.accepted}
        assert placed == {mark for mark in self.marked if mark[0] in present}


EVENTS = ["add", "change", "rename", "move", "build", "stop_a_build", "reopen", "export"]


@pytest.mark.parametrize("seed", range(4))
def test_a_random_history(tmp_path, seed):
    bench = Bench(tmp_path, seed)
    for step in range(1, STEPS + 1):
        getattr(bench, bench.any_of([*EVENTS, "mark", "mark", "mark"]))()
        if step % 6 == 0:
            bench.check()
    bench.build()
    assert bench.results.left_out() is None
    bench.check()
