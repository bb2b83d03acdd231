"""Running a network over an index. That gives an index too, with further trees in each item."""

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
from napari_bpt_retrieval.engine.images import (
    Shape,
    Source,
    Space,
    open_source,
    plan_tiles,
    size_of,
)
from napari_bpt_retrieval.engine.images.geometry import TILE_OVERLAP
from napari_bpt_retrieval.engine.index import Index, Item, Progress, Segment
from napari_bpt_retrieval.engine.index.records import Row
from napari_bpt_retrieval.engine.index.runner import open_runner
from napari_bpt_retrieval.engine.index.segment import MOST_BYTES, MOST_ITEMS
from napari_bpt_retrieval.engine.index.stacks import ImageKey
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.tree import Pixels
from napari_bpt_retrieval.engine.unet.network import UNet
from napari_bpt_retrieval.engine.unet.row_store import RowStore, key_of
from napari_bpt_retrieval.engine.unet.rows import with_least_odds, with_trees
from napari_bpt_retrieval.engine.unet.stacking import pack_maps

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
        key_of(item): (segment, number)
        for segment in index.segments
        for number in segment.live_indices()
        for item in [segment.item(number)]
        if images is None or (item.path, item.plane) in images
    }
    store = RowStore(index, unet)
    done = store.take(places.keys(), is_all=images is None)
    wanted = [place for key, place in places.items() if key not in done]
    waiting: list[Row] = []
    try:
        for count, row in enumerate(_rows(index, unet, wanted, effort), 1):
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
def _level_for(length: float, shape: Shape, smallest: float) -> int:
    """Return the finest level of tiles that has each object of some length whole in one tile."""
    for tile in plan_tiles(shape, smallest):
        if length * tile.working_shape[0] / size_of(tile.window)[0] <= TILE_OVERLAP:
            break
    return tile.level


def _rows(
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
            if item.level != _level_for(length / scale, item.image_shape, item.smallest):
                rows.append(Row(item, with_least_odds(arrays, self.unet.outputs) | _NO_MAPS))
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
        arrays = with_trees(arrays, pixels, maps, self.unet.outputs, self.recipe)
        is_slice = source.info(item.plane).z_axis is not None
        return arrays | ({schema.NETWORK_MAPS: pack_maps(maps)} if is_slice else _NO_MAPS)
