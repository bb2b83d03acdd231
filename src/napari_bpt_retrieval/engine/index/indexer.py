"""From a list of images to committed items: survey, fit a Space, describe."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from napari_bpt_retrieval.engine.errors import IndexWriteError
from napari_bpt_retrieval.engine.images import Sample, Space
from napari_bpt_retrieval.engine.index.manifest import Skip
from napari_bpt_retrieval.engine.index.runner import Runner
from napari_bpt_retrieval.engine.index.tasks import Job, Layout, Outcome, Tasks, record_of
from napari_bpt_retrieval.engine.index.writer import Writer
from napari_bpt_retrieval.engine.methods import get_method

Found = TypeVar("Found")
Work = dict[str, set[int]]  # the numbers of items, by path

SURVEY_BATCH = 32  # files
ITEM_BATCH = 4  # items
# Sampled items are decoded twice. A range that turns out too narrow costs a second pass.
SAMPLES_PER_LAYOUT = 128
SAMPLES_PER_PHOTO_LAYOUT = 8  # 8-bit colour has a fixed range

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """`done` and `total` count the files or items of the stage that `message` names."""

    done: int
    total: int
    message: str
    committed: int  # images that a reader can search now


class Indexer:
    """Indexes `jobs`, which hold every image of the collection by path, into `writer`."""

    def __init__(
        self,
        jobs: Mapping[str, Job],
        writer: Writer,
        tasks: Tasks,
        runner: Runner,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self.notices: list[str] = []
        self._jobs = dict(jobs)
        self._writer = writer
        self._tasks = tasks
        self._runner = runner
        self._progress = progress
        self._layouts: dict[str, list[Layout]] = {}  # of each item of the surveyed files

    def announce(self, notice: str) -> None:
        self.notices.append(notice)
        logger.warning("%s", notice)
        self._report(0, 0, notice)

    def run(self, unfinished: Mapping[str, Collection[int]]) -> None:
        """Index the `unfinished` files, leaving out the item numbers given for each."""
        try:
            self._survey(unfinished)
            work = {path: self._numbers(path) - set(done) for path, done in unfinished.items()}
            if any(work.values()):
                self._index(work)
        except BaseException:
            with suppress(IndexWriteError):
                self._writer.commit()
            raise
        self._writer.finish()

    def _index(self, work: Work) -> None:
        """At most two passes: the second is in a Space that was fitted to every misfit."""
        writer = self._writer
        get_method(writer.settings.method, writer.settings.model).prepare()
        had_index = writer.space is not None
        space = writer.space or self._fit([])
        if space is None:
            return
        if not had_index:
            writer.restart(space)
        misfits = self._describe(work, space, clip=False)
        if not misfits:
            return
        outliers = self._sample(work, "Checking intensity ranges", misfitting=space)
        self._survey(self._jobs)
        refitted = self._fit(outliers) or space
        if refitted.to_json() != space.to_json():
            if had_index:
                self.announce(f"Rebuilding the whole index, because of {_first(misfits)}")
            writer.restart(refitted)
            work = {path: self._numbers(path) for path in self._jobs}
        if misfits := self._describe(work, refitted, clip=True):
            self.announce(
                f"{len(misfits)} files lie outside the collection's intensity range, and are "
                f"clipped; per_image_scaling avoids that. The first is {_first(misfits)}"
            )

    def _numbers(self, path: str) -> set[int]:
        return set() if path in self._writer.skipped else set(range(len(self._layouts[path])))

    def _survey(self, paths: Iterable[str]) -> None:
        known = self._layouts.keys() | self._writer.skipped.keys()
        jobs = [self._jobs[path] for path in sorted(set(paths) - known)]
        batches = (jobs[at : at + SURVEY_BATCH] for at in range(0, len(jobs), SURVEY_BATCH))
        shared: dict[Layout, Layout] = {}  # one object for a million equal layouts
        for job, layouts in self._run(self._tasks.survey, batches, len(jobs), "Reading headers"):
            self._layouts[job.path] = [shared.setdefault(each, each) for each in layouts]

    def _fit(self, outliers: list[Sample]) -> Space | None:
        """A Space for the surveyed files, or None if none of them can be read."""
        samples = []
        while not samples and (chosen := self._choose_samples()):
            samples = self._sample(chosen, "Measuring intensity ranges")
        if not samples:
            return None
        settings = self._writer.settings
        return Space.fit(
            samples + outliers,
            colour_model=get_method(settings.method, settings.model).colour_model,
            channels=settings.channels,
            per_image=settings.per_image_scaling,
        )

    def _choose_samples(self) -> Work:
        """Items spread evenly over the sorted paths, for each layout."""
        by_layout = defaultdict(list)
        for path in sorted(self._layouts.keys() - self._writer.skipped.keys()):
            for number, layout in enumerate(self._layouts[path]):
                by_layout[layout].append((path, number))
        chosen: Work = defaultdict(set)
        for (colour, dtype, _), items in by_layout.items():
            count = SAMPLES_PER_PHOTO_LAYOUT if colour and dtype == "uint8" else SAMPLES_PER_LAYOUT
            for step in range(count):
                path, number = items[(2 * step + 1) * len(items) // (2 * count)]
                chosen[path].add(number)
        return chosen

    def _sample(self, work: Work, message: str, misfitting: Space | None = None) -> list[Sample]:
        task = partial(self._tasks.sample, misfitting)
        found = self._run(task, self._batches(work), _count(work), message)
        ordered = sorted(found, key=lambda pair: (pair[0].path, pair[0].numbers))
        return [sample for _, samples in ordered for sample in samples]

    def _describe(self, work: Work, space: Space, *, clip: bool) -> dict[str, str]:
        """Describe items, crossing them off `work`; without `clip`, only up to the first misfit.

        Returns the reasons of misfits, by path.
        """
        misfits: dict[str, str] = {}
        task = partial(self._tasks.describe, space, clip)
        batches = self._batches(work, with_records=True)
        with closing(self._run(task, batches, _count(work), "Indexing")) as results:
            for job, described in results:
                if reason := next(filter(None, (each.misfit for each in described)), None):
                    misfits[job.path] = reason
                if misfits and not clip:
                    break
                self._writer.add(each.row for each in described if each.row)
                work[job.path] -= set(job.numbers)
        return misfits

    def _batches(self, work: Work, *, with_records: bool = False) -> Iterator[list[Job]]:
        batch: list[Job] = []
        for path in sorted(work):
            numbers = sorted(work[path])
            if with_records and len(numbers) > ITEM_BATCH:
                self._take_record(path)
            for start in range(0, len(numbers), ITEM_BATCH):
                if path in self._writer.skipped:
                    break
                batch.append(replace(self._jobs[path], numbers=numbers[start : start + ITEM_BATCH]))
                if sum(len(job.numbers) for job in batch) >= ITEM_BATCH:
                    yield batch
                    batch = []
        if batch:
            yield batch

    def _take_record(self, path: str) -> None:
        """Digest a file that many batches share once, here, rather than in each."""
        job = self._jobs[path]
        with suppress(OSError):  # the worker meets it too, and reports it
            self._jobs[path] = replace(job, record=job.record or record_of(job, self._runner.stop))

    def _run(
        self,
        task: Callable[[Sequence[Job]], list[Outcome[Found]]],
        batches: Iterable[Sequence[Job]],
        total: int,
        message: str,
    ) -> Generator[tuple[Job, list[Found]]]:
        """What each job found. Reports progress, and skips the files of jobs that failed."""
        done = 0
        if total:
            self._report(done, total, message)
        with closing(self._runner.run(task, batches)) as results:
            for batch, outcomes in results:
                for job, outcome in zip(batch, outcomes, strict=True):
                    if outcome.failure is not None:
                        stamps = job.listed.stamps if job.listed and outcome.lasting else None
                        self._writer.skip(job.path, Skip(outcome.failure, stamps))
                    elif job.path not in self._writer.skipped:
                        yield job, outcome.found
                    done += len(job.numbers) or 1
                    self._report(done, total, message)

    def _report(self, done: int, total: int, message: str) -> None:
        if self._progress is not None:
            self._progress(Progress(done, total, message, self._writer.committed))


def _count(work: Work) -> int:
    return sum(map(len, work.values()))


def _first(misfits: Mapping[str, str]) -> str:
    path = min(misfits)
    return f"{path}: {misfits[path]}"
