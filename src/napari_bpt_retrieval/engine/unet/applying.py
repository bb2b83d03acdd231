"""Running a network over an index. That gives an index too, with further trees in each item."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays
from napari_bpt_retrieval.engine.errors import DamagedIndexError
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.images import Shape, Source, Space, open_source, plan_tiles
from napari_bpt_retrieval.engine.images.geometry import TILE_OVERLAP, size_of
from napari_bpt_retrieval.engine.index import Index, Item, Progress, Segment
from napari_bpt_retrieval.engine.index.columns import Columns
from napari_bpt_retrieval.engine.index.location import make_derived_dir
from napari_bpt_retrieval.engine.index.records import Row
from napari_bpt_retrieval.engine.index.runner import open_runner
from napari_bpt_retrieval.engine.index.segment import MOST_BYTES, MOST_ITEMS, SegmentEntry
from napari_bpt_retrieval.engine.index.stacks import ImageKey
from napari_bpt_retrieval.engine.index.store import DirectoryStore, MemoryStore
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.tree import Pixels
from napari_bpt_retrieval.engine.unet.network import UNet
from napari_bpt_retrieval.engine.unet.rows import add_least_odds, add_trees
from napari_bpt_retrieval.engine.unet.stacking import pack_maps

ItemKey = tuple[str, str, str, int]

_BATCH = 4  # items
_SENT_BATCH = 16  # for another process, which is sent the weights with each
_NO_MAPS = {schema.NETWORK_MAPS: np.zeros(0, np.uint8)}


class Effort(NamedTuple):
    """Where long work runs, whom it tells, and what ends it."""

    executor: Executor | None = None
    progress: Callable[[Progress], None] | None = None
    stop: threading.Event | None = None


UNWATCHED = Effort()


class _ItemJob(NamedTuple):
    image: Any  # as `open_source` takes it
    item: Item
    arrays: Arrays


def with_network(
    index: Index, unet: UNet, images: Container[ImageKey] | None, effort: Effort
) -> Index:
    """Return the index with a network's trees in some planes, or in all. Finished work is kept."""
    unet.inputs.places_in(index.space)
    places = {
        _identify(item): (segment, number)
        for segment in index.segments
        for number in segment.live_indices()
        for item in [segment.item(number)]
        if images is None or (item.path, item.plane) in images
    }
    store = _RowStore(index, unet)
    done = store.take(places.keys(), is_all=images is None)
    wanted = [place for key, place in places.items() if key not in done]
    waiting: list[Row] = []
    try:
        for count, row in enumerate(_make_rows(index, unet, wanted, effort), 1):
            waiting.append(row)
            if len(waiting) == MOST_ITEMS or sum(each.nbytes for each in waiting) > MOST_BYTES:
                done |= store.add(waiting)
                waiting = []
            if effort.progress:
                effort.progress(Progress(count, len(wanted), "Applying the network", 0))
    finally:
        done |= store.add(waiting)
    replaced = defaultdict(set)
    for segment, number in map(places.__getitem__, done):
        replaced[segment].add(number)
    left = (each.without(replaced[each]) for each in index.segments)
    return replace(index, segments=(*store.segments, *(each for each in left if each.live.any())))


@lru_cache
def _choose_level(length: float, shape: Shape, smallest: float) -> int:
    """Return the finest level of tiles that has each object of some length whole in one tile."""
    for tile in plan_tiles(shape, smallest):
        if length * tile.working_shape[0] / size_of(tile.window)[0] <= TILE_OVERLAP:
            break
    return tile.level


def _make_rows(
    index: Index, unet: UNet, places: Sequence[tuple[Segment, int]], effort: Effort
) -> Iterator[Row]:
    """Yield the new rows, but for files that have changed, in which no search finds anything."""
    jobs = (
        _ItemJob(index.stored_image(item.path), item, segment.item_arrays(number))
        for segment, number in places
        if index.is_current(item := segment.item(number))
    )
    size = _SENT_BATCH if effort.executor else _BATCH
    task = _Task(unet, index.recipe, index.space, index.settings.axes)
    with open_runner(effort.executor, None, effort.stop) as runner:
        for _, rows in runner.run(task, iter(lambda: list(islice(jobs, size)), [])):
            yield from (row for row in rows if index.is_current(row.item))


@dataclass(frozen=True)
class _Task:
    """What an executor does. It reads images, and writes nothing."""

    unet: UNet
    recipe: Recipe
    space: Space
    axes: Any

    def __call__(self, jobs: Sequence[_ItemJob]) -> list[Row]:
        sources: dict[str, Source] = {}
        rows, length = [], max(each.length for each in self.unet.outputs)
        for image, item, arrays in jobs:
            scale = self.space.pixel_scale(item.pixel_size)
            if item.level != _choose_level(length / scale, item.image_shape, item.smallest):
                rows.append(Row(item, add_least_odds(arrays, self.unet.outputs) | _NO_MAPS))
                continue
            if item.path not in sources:
                sources = {item.path: open_source(image, self.axes)}
            rows.append(Row(item, self._add_trees(sources[item.path], item, arrays)))
        return rows

    def _add_trees(self, source: Source, item: Item, arrays: Arrays) -> Arrays:
        space = self.space
        features = self.unet.inputs.read(source, item.plane, item.window, item.working_shape, space)
        pixels = Pixels(
            features[len(features) // 2],
            space.signed,
            None,
            item.window,
            item.image_shape,
            pixel_scale=space.pixel_scale(item.pixel_size),
            n_empty=len(space.empty),
        )
        maps = self.unet.predict(
            features[:, self.unet.inputs.places_in(space)], pixels.pixel_area**0.5
        )
        arrays = add_trees(arrays, pixels, maps, self.unet.outputs, self.recipe)
        is_slice = source.info(item.plane).z_axis is not None
        return arrays | ({schema.NETWORK_MAPS: pack_maps(maps)} if is_slice else _NO_MAPS)


def _identify(item: Item) -> ItemKey:
    return item.path, item.record.image.digest, item.record.segmentation.digest, item.number


class _RowStore:
    """One network's rows for one index: beside it and safe to delete, or for arrays in memory."""

    def __init__(self, index: Index, unet: UNet) -> None:
        self.segments: list[Segment] = []
        self._folder = None
        if index.folder is not None and index.index_dir is not None:
            basis = unet.digest, FITTED["network"], index.digests, index.settings.to_json()
            text = json.dumps([*basis, index.space.to_json()], sort_keys=True)
            self._folder = make_derived_dir(index.folder, index.index_dir, "network", text)
        self._store = DirectoryStore(self._folder, None) if self._folder else MemoryStore()

    def take(self, wanted: Container[ItemKey], *, is_all: bool) -> set[ItemKey]:
        """Open the rows that are wanted, and return their keys. With `is_all`, drop the others."""
        found = set[ItemKey]()
        for file in sorted(self._folder.glob("*.arrow")) if self._folder else ():
            # A file that is cut off was left by a crash, or is still being written.
            with contextlib.suppress(DamagedIndexError, OSError):
                columns = Columns.open(file)
                entry = SegmentEntry(file.name, len(columns), columns.buffer.size)
                segment = Segment(columns, entry)
                segment.verify(items_only=True)
                own = {_identify(segment.item(n)): n for n in range(len(segment))}
                own = {key: n for key, n in own.items() if key in wanted and key not in found}
                if own:
                    self.segments.append(segment.without({*range(len(segment))} - {*own.values()}))
                    found |= own.keys()
                elif is_all:
                    file.unlink()
        return found

    def add(self, rows: Sequence[Row]) -> set[ItemKey]:
        """Keep further rows, and return their keys."""
        self.segments += [self._store.add(rows)] if rows else []
        return {_identify(row.item) for row in rows}
