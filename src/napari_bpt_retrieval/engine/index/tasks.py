"""The work that an executor does. Tasks read images, write nothing, and pickle both ways."""

import hashlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine import images
from napari_bpt_retrieval.engine.errors import (
    ImageError,
    MissingExtraError,
    RetrievalError,
    StoppedError,
    check_stop,
)
from napari_bpt_retrieval.engine.images import Picture, PlaneInfo, Source, Space
from napari_bpt_retrieval.engine.images.files import is_export
from napari_bpt_retrieval.engine.images.geometry import Tile, turned_shape
from napari_bpt_retrieval.engine.images.intensity import Sample
from napari_bpt_retrieval.engine.images.label_files import LabelFile, TileLabels, open_labels
from napari_bpt_retrieval.engine.index.records import FileRecord, Item, Listed, Row
from napari_bpt_retrieval.engine.index.settings import IndexSettings
from napari_bpt_retrieval.engine.recipes import Place, Recipe
from napari_bpt_retrieval.engine.tree.lazy import lazy

PixelFormat = tuple[bool, str, tuple[str, ...]]  # colour, dtype and channel names

_TAKEN_AS_UPRIGHT = (
    "a tag turns the picture, and labels without one are taken as upright; if they were drawn on "
    "the stored pixels, as napari, ImageJ and Cellpose show them, give them the same EXIF tag"
)
_LARGE_TILE = 12_000_000  # values; several threads with such tiles would pass 1 GB
_HASHED_VALUES = 1 << 19  # at a time, so that a large picture is never copied whole

logger = logging.getLogger(__name__)
_one_at_a_time = threading.Lock()


@dataclass(eq=False)
class SharedImage:
    """An image to index. All its jobs share it, so that it is opened and digested once."""

    folder: Path | None
    path: str
    given: Any  # how a folder lists it, or without a folder, whatever `open_source` takes
    settings: IndexSettings
    stop: threading.Event | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Send what names the files, and their record if it is taken."""
        record = {"record": self.record} if "record" in vars(self) else None
        return _share_in_worker, (self.folder, self.path, self.given, self.settings), record

    @lazy
    def record(self) -> FileRecord:
        if self.folder is None:
            return FileRecord(self.path)
        return Listed.take_record(self.given, self.folder, self.path, self.stop)

    @lazy
    def source(self) -> Source:
        image = self.given.locate(self.folder, self.path) if self.folder else self.given
        if self.folder and is_export(image):
            raise ImageError("This is an export of search results, not an image to search.")
        return images.open_source(image, self.settings.axes)

    @lazy
    def labels(self) -> LabelFile | TileLabels | None:
        files = self.folder and self.given.segmentation
        return open_labels(files) if files else None

    @lazy
    def tiles(self) -> list[tuple[PlaneInfo, Tile]]:
        """The plane and the tile of each of its items."""
        plan = cache(images.plan_tiles)
        return [
            (info, tile)
            for info in self.source.all_planes
            for tile in plan(info.shape, self.settings.smallest_in(info))
        ]

    def read(self, numbers: Sequence[int]) -> Iterator[tuple[int, PlaneInfo, Tile, Picture]]:
        """Yield these items' pictures at working resolution."""
        for number in numbers:
            check_stop(self.stop)
            if number >= len(self.tiles):
                raise ImageError("The file changed while it was indexed. Index again.")
            info, tile = self.tiles[number]
            is_large = len(info.channel_names) * math.prod(tile.working_shape) > _LARGE_TILE
            with _one_at_a_time if is_large else nullcontext():
                picture = self.source.read(info.plane, tile.window, tile.working_shape)
                yield number, info, tile, picture


# An executor's worker gets one batch after another of the same stack or slide.
@lru_cache(maxsize=1)
def _share_in_worker(*fields: Any) -> SharedImage:
    return SharedImage(*fields)


class ImageJob(NamedTuple):
    """Some items of one image."""

    image: SharedImage
    numbers: Sequence[int] = ()
    is_one_of_many: bool = False  # then its image stays open for the others


class Failure(NamedTuple):
    """Why a job's file is skipped."""

    reason: str
    is_lasting: bool = False  # whether the same file would fail again
    is_unforeseen: bool = False  # whether the fault may be ours or the machine's, not the file's


def survey(image: SharedImage, _: Sequence[int]) -> tuple[list[PixelFormat], str | None]:
    """Return each item's pixel format, and what had to be guessed about the axes."""
    formats = [(info.colour, info.dtype, info.channel_names) for info, _ in image.tiles]
    turn, shape = image.source.planes[0].orientation, image.source.planes[0].shape
    fits_both_ways = turn != 1 and turned_shape(shape, turn) == shape
    is_doubtful = fits_both_ways and image.folder and image.given.segmentation
    return formats, _TAKEN_AS_UPRIGHT if is_doubtful else image.source.notice


def take_samples(image: SharedImage, numbers: Sequence[int]) -> list[Sample]:
    return [images.sample(picture, info.pixel_size) for _, info, _, picture in image.read(numbers)]


def describe_batch(
    recipe: Recipe, space: Space, check_fit: bool, jobs: Sequence[ImageJob]
) -> list[Any]:
    recipe.load_networks()  # a worker that cannot must end the build, not skip every file
    return run_batch(partial(_describe, recipe, space, check_fit), jobs)


def run_batch(task: Callable[..., Any], jobs: Sequence[ImageJob]) -> list[Any]:
    """Return each job's result, or its `Failure`. One bad file must not stop the others."""
    return [_attempt(task, job) for job in jobs]


def content_key(picture: Picture, space: Space) -> int:
    """A hash of what is searched in a picture, whatever its file, value type or other channels."""
    digest, values = hashlib.sha256(), space.rescale(space.as_read(picture))
    for band in np.array_split(values, values.size // _HASHED_VALUES + 1):
        digest.update((band * np.float32(65535) + np.float32(0.5)).astype("<u2", order="C").data)
    return int.from_bytes(digest.digest()[:8], "little")


def _describe(
    recipe: Recipe, space: Space, check_fit: bool, image: SharedImage, numbers: Sequence[int]
) -> list[Row] | str:
    """Return these items' rows, or else why one of them needs another Space."""
    # The digest comes first, so that a file that changes meanwhile is found stale.
    record, rows = image.record, []
    for number, info, tile, picture in image.read(numbers):
        if check_fit and (misfit := _find_misfit(picture, info, space)):
            return misfit
        _check_channels(picture, image.source, space)
        item = Item(
            record=record,
            plane=info.plane,
            window=tile.window,
            image_shape=info.shape,
            working_shape=tile.working_shape,
            smallest=image.settings.smallest_in(info),
            content_key=content_key(picture, space),
            number=number,
            file_items=len(image.tiles),
            level=tile.level,
            pixel_size=info.pixel_size,
            lacking=tuple(range(len(space.names))) if info.is_gap else space.lacking_in(picture),
            scene=info.scene,
            z_axis=info.z_axis,
            z_spacing=info.z_spacing,
        )
        objects = image.labels.read(info, tile.window, tile.working_shape) if image.labels else None
        place = Place(tile.window, info.shape, item.smallest, tile.level, info.pixel_size)
        rows.append(Row(item, recipe.describe(recipe.analyse(picture, space, place, objects))))
    return rows


def _find_misfit(picture: Picture, info: PlaneInfo, space: Space) -> str | None:
    if space.colour and picture.colour and picture.dtype == "uint8":
        # Its range is fixed, so its levels need no measuring, which would hold the GIL for long.
        return space.misfit(Sample(True, picture.dtype, picture.channel_names, (), info.pixel_size))
    return space.misfit(images.sample(picture, info.pixel_size))


def _check_channels(picture: Picture, source: Source, space: Space) -> None:
    """Refuse a file that has none of the chosen channels. One of its planes may lack them."""

    def has_some(names: Sequence[str]) -> bool:
        return len(space.lacking(names)) < space.signed.count(False)

    read = space.as_read(picture)
    if read.colour or has_some(read.channel_names):
        return
    if not any(map(has_some, {info.channel_names for info in source.all_planes})):
        raise ImageError(
            f"The image has none of the chosen channels ({', '.join(space.names)}). "
            "Change the channels setting to include it."
        )


def _attempt(task: Callable[..., Any], job: ImageJob) -> Any:
    try:
        return task(job.image if job.is_one_of_many else replace(job.image), job.numbers)
    except StoppedError:
        raise
    except RetrievalError as error:
        cause = error.__cause__
        may_pass = isinstance(cause, MemoryError | MissingExtraError)
        may_pass |= bool(getattr(cause, "errno", None))
        return Failure(str(error), is_lasting=isinstance(error, ImageError) and not may_pass)
    except OSError as error:
        return Failure(f"The file cannot be read: {error.strerror or error}.")
    except Exception as error:
        logger.exception("Indexing %s failed", job.image.path)
        return Failure(f"Indexing failed with {type(error).__name__}: {error}", is_unforeseen=True)
