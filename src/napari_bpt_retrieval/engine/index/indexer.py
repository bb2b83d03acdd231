"""From a list of images to committed items: survey, fit a Space, describe."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.errors import ImageError, IndexWriteError
from napari_bpt_retrieval.engine.images import Space
from napari_bpt_retrieval.engine.images.intensity import Sample
from napari_bpt_retrieval.engine.index import tasks
from napari_bpt_retrieval.engine.index.manifest import Skip
from napari_bpt_retrieval.engine.index.runner import Runner
from napari_bpt_retrieval.engine.index.tasks import Failure, ImageJob, PixelFormat, SharedImage
from napari_bpt_retrieval.engine.index.writer import Writer
from napari_bpt_retrieval.engine.models import gpu_failures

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
    """How far some work has come. A `progress` function is called with it.

    Attributes
    ----------
    done, total, message
        The files, tiles or steps of the stage that `message` names. A notice has a total of 0.
    committed
        The images that can be searched by now.

    Examples
    --------
    >>> reports = []
    >>> files = results.export("masks", ["labels"], progress=reports.append)
    >>> 0 < reports[-1].done <= reports[-1].total
    True
    """

    done: int
    total: int
    message: str
    committed: int


@dataclass
class Indexer:
    """Indexes `images` into `writer`. Unless a `space` is given, one is fitted to them."""

    folder: Path | None
    images: Mapping[str, Any]  # all of the collection's by path: as listed, or else arrays
    writer: Writer
    runner: Runner
    progress: Callable[[Progress], None] | None
    space: Space | None = None

    def __post_init__(self) -> None:
        self.notices: list[str] = []
        self._pixel_formats: dict[str, list[PixelFormat]] = {}  # of each item of the surveyed files

    def announce(self, notice: str) -> None:
        self.notices.append(notice)
        logger.warning("%s", notice)
        self._report(0, 0, notice)

    def run(self, unfinished: Mapping[str, Collection[int]]) -> None:
        """Index the `unfinished` files, leaving out the item numbers given for each."""
        try:
            self._survey(unfinished)
            work = {path: self._list_items(path, done) for path, done in unfinished.items()}
            if any(work.values()):
                self._index(work)
                if self.writer.recipe.networks:
                    self.notices += gpu_failures()
        except BaseException:
            with suppress(IndexWriteError):
                self.writer.commit()
            raise
        self.writer.finish(self.runner.stop)

    def _index(self, work: Work) -> None:
        """At most two passes: the second is in a Space that was fitted to every item."""
        writer = self.writer
        writer.recipe.load_networks()
        if self.space is not None:
            if writer.space != self.space:
                writer.restart(self.space)
            self._describe(work, check_fit=False)
            return
        had_index = writer.space is not None
        if not had_index:
            self._restart(self._take_first_samples())
        misfit = self._describe(work, check_fit=True)
        if misfit is None:
            return
        if had_index:
            self.announce(f"Rebuilding the whole index for {misfit}.")
        self._survey(self.images)
        everything = {path: self._list_items(path) for path in self.images}
        self._restart(self._sample(everything))
        self._describe(everything, check_fit=False)

    def _list_items(self, path: str, done: Collection[int] = ()) -> Collection[int]:
        numbers = range(0 if path in self.writer.skipped else len(self._pixel_formats[path]))
        return set(numbers).difference(done) if done else numbers  # a range takes less memory

    def _survey(self, paths: Iterable[str]) -> None:
        known = self._pixel_formats.keys() | self.writer.skipped.keys()
        new = sorted(set(paths) - known)
        batches = (
            [ImageJob(self._share(path)) for path in new[start : start + SURVEY_BATCH]]
            for start in range(0, len(new), SURVEY_BATCH)
        )
        shared: dict[PixelFormat, PixelFormat] = {}  # one object for a million equal formats
        guesses, task = {}, partial(tasks.run_batch, tasks.survey)
        for path, (formats, guess) in self._run(task, batches, len(new), "Reading headers"):
            self._pixel_formats[path] = [shared.setdefault(each, each) for each in formats]
            if guess and path not in self.writer.guesses:
                guesses[path] = guess
        self.writer.guesses.update(guesses)
        if guesses:
            first = min(guesses)
            self.announce(
                f"The axes of {len(guesses)} file(s) were guessed. In {first}, {guesses[first]}."
            )

    def _restart(self, samples: list[Sample]) -> None:
        """Start anew in a Space that holds `samples`. With none, every file has been skipped."""
        if samples:
            settings = self.writer.settings
            space = Space.fit(
                samples,
                colour_model=self.writer.recipe.colour_model,
                channels=settings.channels,
                per_image=settings.per_image_scaling,
            )
            self.writer.restart(space)

    def _take_first_samples(self) -> list[Sample]:
        samples: list[Sample] = []
        while not samples and (chosen := self._choose_evenly(FIRST_SAMPLES_PER_FORMAT)):
            samples = self._sample(chosen)
        photographs = all(sample.colour and sample.dtype == "uint8" for sample in samples)
        if photographs and self.writer.settings.channels is None:
            return samples
        more = self._choose_evenly(SAMPLES_PER_FORMAT)
        return samples + self._sample({path: more[path] - chosen[path] for path in more})

    def _choose_evenly(self, count: int) -> defaultdict[str, set[int]]:
        """Up to `count` items of each pixel format, spread evenly over the sorted paths."""
        by_format = defaultdict(list)
        for path in sorted(self._pixel_formats.keys() - self.writer.skipped.keys()):
            for number, pixel_format in enumerate(self._pixel_formats[path]):
                by_format[pixel_format].append((path, number))
        chosen = defaultdict(set)
        for items in by_format.values():
            for step in range(count):
                path, number = items[(2 * step + 1) * len(items) // (2 * count)]
                chosen[path].add(number)
        return chosen

    def _sample(self, work: Work) -> list[Sample]:
        task, batches = partial(tasks.run_batch, tasks.take_samples), self._batch(work)
        found = self._run(task, batches, _count_items(work), "Measuring intensity ranges")
        return [sample for _, samples in found for sample in samples]

    def _describe(self, work: Work, *, check_fit: bool) -> str | None:
        """Describe `work`, up to the first item that misfits. Returns which, and why."""
        if self.writer.space is None:
            return None
        task = partial(tasks.describe_batch, self.writer.recipe, self.writer.space, check_fit)
        batches = self._batch(work, with_records=True)
        with closing(self._run(task, batches, _count_items(work), "Indexing")) as results:
            for path, rows in results:
                if isinstance(rows, str):
                    return f"{path}: {rows}"
                for row in rows:
                    self.writer.add(row)
        return None

    def _share(self, path: str) -> SharedImage:
        settings, stop = self.writer.settings, self.runner.stop
        return SharedImage(self.folder, path, self.images[path], settings, stop)

    def _batch(self, work: Work, *, with_records: bool = False) -> Iterator[list[ImageJob]]:
        batch: list[ImageJob] = []
        for path in sorted(work):
            image, numbers = self._share(path), sorted(work[path])
            if is_large := len(numbers) > ITEM_BATCH:
                # Digest and open it now, or else several workers would each do that.
                with suppress(OSError, ImageError):  # the worker meets it too, and reports it
                    _ = image.record if with_records else None
                    _ = image.tiles if self.runner.in_process else None
            for start in range(0, len(numbers), ITEM_BATCH):
                if path in self.writer.skipped:
                    break
                batch.append(ImageJob(image, numbers[start : start + ITEM_BATCH], is_large))
                if sum(len(job.numbers) for job in batch) >= ITEM_BATCH:
                    yield batch
                    batch = []
        if batch:
            yield batch

    def _run(
        self,
        task: Callable[[Sequence[ImageJob]], list[Any]],
        batches: Iterable[Sequence[ImageJob]],
        total: int,
        message: str,
    ) -> Generator[tuple[str, Any], None, None]:
        """Yield each job's path and result. Report progress, and skip the files that fail."""
        done = faults = 0
        if total:
            self._report(done, total, message)
        with closing(self.runner.run(task, batches)) as results:
            for batch, found in results:
                for (image, numbers, _), result in zip(batch, found, strict=True):
                    has_failed = isinstance(result, Failure)
                    faults = faults + 1 if has_failed and result.is_unforeseen else 0
                    if faults == MOST_FAULTS_IN_A_ROW:
                        raise IndexWriteError(
                            f"Gave up after {faults} failures in a row; what was done is kept. "
                            f"{image.path}: {result.reason}"
                        )
                    if has_failed:
                        stamps = image.given.stamps if self.folder else ()
                        self.writer.skip(image.path, Skip(result.reason, stamps, result.is_lasting))
                    elif image.path not in self.writer.skipped:
                        yield image.path, result
                    done += len(numbers) or 1
                    self._report(done, total, message)

    def _report(self, done: int, total: int, message: str) -> None:
        if self.progress is not None:
            self.progress(Progress(done, total, message, self.writer.committed))


def _count_items(work: Work) -> int:
    return sum(map(len, work.values()))
