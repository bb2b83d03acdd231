"""From a list of images to committed items: survey, fit a Space, describe."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from napari_bpt_retrieval.engine.errors import ImageError, IndexWriteError
from napari_bpt_retrieval.engine.images import Space, open_source
from napari_bpt_retrieval.engine.images.samples import Sample
from napari_bpt_retrieval.engine.index.manifest import Skip
from napari_bpt_retrieval.engine.index.runner import Runner
from napari_bpt_retrieval.engine.index.tasks import FileJob, Misfit, Outcome, PixelFormat, Tasks
from napari_bpt_retrieval.engine.index.writer import Writer
from napari_bpt_retrieval.engine.models import gpu_failures

Found = TypeVar("Found")
Work = Mapping[str, Collection[int]]  # the numbers of items, by path

SURVEY_BATCH = 32  # files
ITEM_BATCH = 4  # items
MOST_FAULTS_IN_A_ROW = 16  # such as running out of GPU memory, which every file would meet
# Sampled items are decoded twice. A range that turns out too narrow costs a second pass.
SAMPLES_PER_FORMAT = 128
FIRST_SAMPLES_PER_FORMAT = 8  # enough for 8-bit colour, which has a fixed range

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """`done` and `total` count the files or items of the stage that `message` names."""

    done: int
    total: int
    message: str
    committed: int  # images that a reader can search now


class Indexer:
    """Indexes `jobs`, which hold every image of the collection by path, into `writer`.

    Unless a `space` is given, one is fitted to the images.
    """

    def __init__(
        self,
        jobs: Mapping[str, FileJob],
        writer: Writer,
        runner: Runner,
        progress: Callable[[Progress], None] | None,
        space: Space | None = None,
    ) -> None:
        self.notices: list[str] = []
        self._jobs, self._writer, self._runner = jobs, writer, runner
        self._progress, self._space = progress, space
        stop = runner.stop if runner.in_process else None
        self._tasks = Tasks(writer.settings, writer.recipe, stop)
        self._pixel_formats: dict[str, list[PixelFormat]] = {}  # of each item of the surveyed files

    def announce(self, notice: str) -> None:
        self.notices.append(notice)
        logger.warning("%s", notice)
        self._report(0, 0, notice)

    def run(self, unfinished: Mapping[str, Collection[int]]) -> None:
        """Index the `unfinished` files, leaving out the item numbers given for each."""
        try:
            self._survey(unfinished)
            work = {path: self._numbers(path, done) for path, done in unfinished.items()}
            if any(work.values()):
                self._index(work)
                if self._writer.recipe.networks:
                    self.notices += gpu_failures()
        except BaseException:
            with suppress(IndexWriteError):
                self._writer.commit()
            raise
        self._writer.finish(self._runner.stop)

    def _index(self, work: Work) -> None:
        """At most two passes: the second is in a Space that was fitted to every item."""
        writer = self._writer
        writer.recipe.load_networks()
        if self._space is not None:
            if writer.space != self._space:
                writer.restart(self._space)
            self._describe(work, check_fit=False)
            return
        had_index = writer.space is not None
        if not had_index:
            self._restart(self._first_samples())
        misfit = self._describe(work, check_fit=True)
        if misfit is None:
            return
        if had_index:
            self.announce(f"Rebuilding the whole index for {misfit}.")
        self._survey(self._jobs)
        everything = {path: self._numbers(path) for path in self._jobs}
        self._restart(self._sample(everything))
        self._describe(everything, check_fit=False)

    def _numbers(self, path: str, done: Collection[int] = ()) -> Collection[int]:
        numbers = range(0 if path in self._writer.skipped else len(self._pixel_formats[path]))
        return set(numbers).difference(done) if done else numbers  # a range takes less memory

    def _survey(self, paths: Iterable[str]) -> None:
        known = self._pixel_formats.keys() | self._writer.skipped.keys()
        jobs = [self._jobs[path] for path in sorted(set(paths) - known)]
        batches = (jobs[at : at + SURVEY_BATCH] for at in range(0, len(jobs), SURVEY_BATCH))
        shared: dict[PixelFormat, PixelFormat] = {}  # one object for a million equal formats
        guesses = {}
        for job, [survey] in self._run(self._tasks.survey, batches, len(jobs), "Reading headers"):
            self._pixel_formats[job.path] = [
                shared.setdefault(each, each) for each in survey.pixel_formats
            ]
            if survey.guess and job.path not in self._writer.guesses:
                guesses[job.path] = survey.guess
        self._writer.guesses.update(guesses)
        if guesses:
            first = min(guesses)
            self.announce(
                f"The axes of {len(guesses)} file(s) were guessed. In {first}, {guesses[first]}."
            )

    def _restart(self, samples: list[Sample]) -> None:
        """Start anew in a Space that holds `samples`. With none, every file has been skipped."""
        if samples:
            settings = self._writer.settings
            space = Space.fit(
                samples,
                colour_model=self._writer.recipe.colour_model,
                channels=settings.channels,
                per_image=settings.per_image_scaling,
            )
            self._writer.restart(space)

    def _first_samples(self) -> list[Sample]:
        samples: list[Sample] = []
        while not samples and (chosen := self._evenly_chosen(FIRST_SAMPLES_PER_FORMAT)):
            samples = self._sample(chosen)
        photographs = all(sample.colour and sample.dtype == "uint8" for sample in samples)
        if photographs and self._writer.settings.channels is None:
            return samples
        more = self._evenly_chosen(SAMPLES_PER_FORMAT)
        return samples + self._sample({path: more[path] - chosen[path] for path in more})

    def _evenly_chosen(self, count: int) -> defaultdict[str, set[int]]:
        """Up to `count` items of each pixel format, spread evenly over the sorted paths."""
        by_format = defaultdict(list)
        for path in sorted(self._pixel_formats.keys() - self._writer.skipped.keys()):
            for number, pixel_format in enumerate(self._pixel_formats[path]):
                by_format[pixel_format].append((path, number))
        chosen = defaultdict(set)
        for items in by_format.values():
            for step in range(count):
                path, number = items[(2 * step + 1) * len(items) // (2 * count)]
                chosen[path].add(number)
        return chosen

    def _sample(self, work: Work) -> list[Sample]:
        batches = self._batches(work, with_records=False)
        found = self._run(self._tasks.sample, batches, _count(work), "Measuring intensity ranges")
        return [sample for _, samples in found for sample in samples]

    def _describe(self, work: Work, *, check_fit: bool) -> str | None:
        """Describe `work`, up to the first item that misfits. Returns which, and why."""
        if self._writer.space is None:
            return None
        task = partial(self._tasks.describe, self._writer.space, check_fit)
        batches = self._batches(work, with_records=True)
        with closing(self._run(task, batches, _count(work), "Indexing")) as results:
            for job, found in results:
                for each in found:
                    if isinstance(each, Misfit):
                        return f"{job.path}: {each.reason}"
                    self._writer.add(each)
        return None

    def _batches(self, work: Work, *, with_records: bool) -> Iterator[list[FileJob]]:
        batch: list[FileJob] = []
        for path in sorted(work):
            job, numbers = self._jobs[path], sorted(work[path])
            if len(numbers) > ITEM_BATCH:
                job = self._share_file(job, with_records)
            for start in range(0, len(numbers), ITEM_BATCH):
                if path in self._writer.skipped:
                    break
                batch.append(replace(job, numbers=numbers[start : start + ITEM_BATCH]))
                if sum(len(job.numbers) for job in batch) >= ITEM_BATCH:
                    yield batch
                    batch = []
        if batch:
            yield batch

    def _share_file(self, job: FileJob, with_record: bool) -> FileJob:
        """Digest and decode a file that spans many batches once, rather than in each."""
        with suppress(OSError, ImageError):  # the worker meets it too, and reports it
            if with_record:
                job = replace(job, record=job.take_record(self._runner.stop))
            if self._runner.in_process:
                source = open_source(job.image, self._writer.settings.axes)
                job = replace(job, source=source, labels=job.open_labels())
        return job

    def _run(
        self,
        task: Callable[[Sequence[FileJob]], list[Outcome[Found]]],
        batches: Iterable[Sequence[FileJob]],
        total: int,
        message: str,
    ) -> Generator[tuple[FileJob, list[Found]], None, None]:
        """What each job found. Reports progress, and skips the files of jobs that failed."""
        done = faults = 0
        if total:
            self._report(done, total, message)
        with closing(self._runner.run(task, batches)) as results:
            for batch, outcomes in results:
                for job, outcome in zip(batch, outcomes, strict=True):
                    faults = faults + 1 if outcome.unforeseen else 0
                    if faults == MOST_FAULTS_IN_A_ROW:
                        raise IndexWriteError(
                            f"Gave up after {faults} failures in a row; what was done is kept. "
                            f"{job.path}: {outcome.failure}"
                        )
                    if outcome.failure is not None:
                        stamps = job.listed.stamps if job.listed else ()
                        self._writer.skip(job.path, Skip(outcome.failure, stamps, outcome.lasting))
                    elif job.path not in self._writer.skipped:
                        yield job, outcome.found
                    done += len(job.numbers) or 1
                    self._report(done, total, message)

    def _report(self, done: int, total: int, message: str) -> None:
        if self._progress is not None:
            self._progress(Progress(done, total, message, self._writer.committed))


def _count(work: Work) -> int:
    return sum(map(len, work.values()))
