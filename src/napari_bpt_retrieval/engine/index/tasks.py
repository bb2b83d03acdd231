"""The work that an executor does. Tasks read images, write nothing, and pickle both ways."""

import hashlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from napari_bpt_retrieval.engine import images
from napari_bpt_retrieval.engine.errors import (
    ImageError,
    MissingExtraError,
    RetrievalError,
    StoppedError,
    check_stop,
)
from napari_bpt_retrieval.engine.images import LabelFile, Picture, PlaneInfo, Source, Space
from napari_bpt_retrieval.engine.images.samples import Sample, sample
from napari_bpt_retrieval.engine.images.tiles import Tile
from napari_bpt_retrieval.engine.index.changes import take_record
from napari_bpt_retrieval.engine.index.listing import Listed
from napari_bpt_retrieval.engine.index.records import FileRecord, Item, Row
from napari_bpt_retrieval.engine.index.settings import IndexSettings
from napari_bpt_retrieval.engine.recipes import Place, Recipe

Found = TypeVar("Found")

PixelFormat = tuple[bool, str, tuple[str, ...]]  # colour, dtype and channel names

_LARGE_TILE = 12_000_000  # values; several threads with such tiles would pass 1 GB
_HASHED_BANDS = 16  # so that a picture is never copied whole

logger = logging.getLogger(__name__)
_one_at_a_time = threading.Lock()


@dataclass(frozen=True, eq=False, slots=True)
class FileJob:
    """Some items of one image file, or of one array."""

    path: str
    image: Any  # a Path or a FileSet if `listed`, else whatever `open_source` takes
    listed: Listed | None = None
    numbers: Sequence[int] = ()
    # Shared by the many jobs of a large file; otherwise left to the worker.
    record: FileRecord | None = None
    source: Source | None = None
    labels: LabelFile | None = None

    def take_record(self, stop: threading.Event | None = None) -> FileRecord:
        if self.listed is None:
            return FileRecord(self.path)
        return take_record(self.path, self.image, self.listed, stop)

    def open_labels(self) -> LabelFile | None:
        return LabelFile(path) if (path := self.listed and self.listed.segmentation) else None


@dataclass(frozen=True)
class Outcome(Generic[Found]):
    """What came of a job: what it found, or why its file is skipped."""

    found: list[Found] = field(default_factory=list)
    failure: str | None = None
    lasting: bool = False  # whether the same file would fail again
    unforeseen: bool = False  # whether the fault may be ours or the machine's, not the file's


class Survey(NamedTuple):
    """What a file's header tells."""

    pixel_formats: list[PixelFormat]  # of each item
    guess: str | None  # what had to be guessed about its axes


class Misfit(NamedTuple):
    """Why an item needs another Space."""

    reason: str


class _Part(NamedTuple):
    info: PlaneInfo
    tile: Tile
    smallest: float


@dataclass(frozen=True)
class Tasks:
    """Each public method takes a batch of jobs, and gives an outcome for each."""

    settings: IndexSettings
    recipe: Recipe
    stop: threading.Event | None = None  # only for threads: an Event does not pickle

    def survey(self, jobs: Sequence[FileJob]) -> list[Outcome[Survey]]:
        def surveyed(job: FileJob) -> Iterator[Survey]:
            if job.listed and images.is_export(job.image):
                raise ImageError("This is an export of search results, not an image to search.")
            source = images.open_source(job.image, self.settings.axes)
            infos = (part.info for part in self._parts(source))
            yield Survey([(i.colour, i.dtype, i.channel_names) for i in infos], source.notice)

        return [_attempt(surveyed, job) for job in jobs]

    def sample(self, jobs: Sequence[FileJob]) -> list[Outcome[Sample]]:
        def samples(job: FileJob) -> Iterator[Sample]:
            source = images.open_source(job.source or job.image, self.settings.axes)
            for _, _, part, picture in self._read(source, job.numbers):
                yield sample(picture, part.info.pixel_size)

        return [_attempt(samples, job) for job in jobs]

    def describe(
        self, space: Space, check_fit: bool, jobs: Sequence[FileJob]
    ) -> list[Outcome[Row | Misfit]]:
        self.recipe.load_networks()

        def described(job: FileJob) -> Iterator[Row | Misfit]:
            # The digest comes first, so that a file that changes meanwhile is found stale.
            record = job.record or job.take_record()
            labels = job.labels or job.open_labels()
            source = images.open_source(job.source or job.image, self.settings.axes)
            for number, count, part, picture in self._read(source, job.numbers):
                info, tile, smallest = part
                if check_fit and (reason := space.misfit(sample(picture, info.pixel_size))):
                    yield Misfit(reason)
                    return
                _check_channels(picture, source, space)
                item = Item(
                    record=record,
                    plane=info.plane,
                    window=tile.window,
                    image_shape=info.shape,
                    working_shape=tile.working_shape,
                    smallest=smallest,
                    content_key=content_key(picture, space),
                    number=number,
                    file_items=count,
                    level=tile.level,
                    pixel_size=info.pixel_size,
                    lacking=(*range(len(space.names)),)
                    if info.is_gap
                    else space.lacking_in(picture),
                    scene=info.scene,
                    z_axis=info.z_axis,
                    z_spacing=info.z_spacing,
                )
                objects = labels.read(info, tile.window, tile.working_shape) if labels else None
                place = Place(tile.window, info.shape, smallest, tile.level, info.pixel_size)
                forest = self.recipe.analyse(picture, space, place, objects)
                yield Row(item, self.recipe.describe(forest))

        return [_attempt(described, job) for job in jobs]

    def _parts(self, source: Source) -> list[_Part]:
        plan = cache(images.plan_tiles)
        return [
            _Part(info, tile, smallest)
            for info in source.planes
            for smallest in [self.settings.smallest_in(info)]
            for tile in plan(info.shape, smallest)
        ]

    def _read(
        self, source: Source, numbers: Sequence[int]
    ) -> Iterator[tuple[int, int, _Part, Picture]]:
        parts = self._parts(source)
        for number in numbers:
            check_stop(self.stop)
            if number >= len(parts):
                raise ImageError("The file changed while it was indexed. Index again.")
            info, tile, _ = parts[number]
            is_large = len(info.channel_names) * math.prod(tile.working_shape) > _LARGE_TILE
            with _one_at_a_time if is_large else nullcontext():
                picture = source.read(info.plane, tile.window, tile.working_shape)
                yield number, len(parts), parts[number], picture


def _check_channels(picture: Picture, source: Source, space: Space) -> None:
    """Refuse a file that has none of the chosen channels. One of its planes may lack them."""

    def has_some(names: Sequence[str]) -> bool:
        return len(space.lacking(names)) < space.signed.count(False)

    read = space.as_read(picture)
    if read.colour or has_some(read.channel_names):
        return
    if not any(has_some(info.channel_names) for info in source.planes):
        raise ImageError(
            f"The image has none of the chosen channels ({', '.join(space.names)}). "
            "Change the channels setting to include it."
        )


def content_key(picture: Picture, space: Space) -> int:
    """A hash of what is searched in a picture, whatever its file, value type or other channels."""
    digest = hashlib.sha256()
    for band in np.array_split(space.scaled(space.as_read(picture)), _HASHED_BANDS):
        digest.update((band * np.float32(65535) + np.float32(0.5)).astype("<u2", order="C").data)
    return int.from_bytes(digest.digest()[:8], "little")


def _attempt(work: Callable[[FileJob], Iterator[Found]], job: FileJob) -> Outcome[Found]:
    """One bad file must not stop the others."""
    try:
        return Outcome(list(work(job)))
    except StoppedError:
        raise
    except RetrievalError as error:
        cause = error.__cause__
        passing = isinstance(cause, MemoryError | MissingExtraError) or getattr(
            cause, "errno", None
        )
        return Outcome(failure=str(error), lasting=isinstance(error, ImageError) and not passing)
    except OSError as error:
        return Outcome(failure=f"The file cannot be read: {error.strerror or error}.")
    except Exception as error:
        logger.exception("Indexing %s failed", job.path)
        failure = f"Indexing failed with {type(error).__name__}: {error}"
        return Outcome(failure=failure, unforeseen=True)
