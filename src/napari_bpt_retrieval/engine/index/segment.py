"""A segment: up to a few hundred items, in a file that is never rewritten."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images import WORKING_SMALLEST
from napari_bpt_retrieval.engine.index.columns import Columns, write_columns
from napari_bpt_retrieval.engine.index.records import FileRecord, Item, Row, stored_path

MOST_ITEMS = 256
MOST_BYTES = 40 << 20

_ITEM = "item."  # the prefix of the columns that are not the method's


@dataclass(frozen=True)
class SegmentEntry:
    """What the manifest says about a segment: all that has changed since it was written."""

    name: str
    length: int  # items, removed ones included
    size: int  # bytes
    modified_ns: int = 0
    removed: frozenset[int] = frozenset()
    records: Mapping[int, FileRecord] = field(default_factory=dict)  # renamed or copied files


@dataclass(frozen=True)
class _ItemColumn:
    """An attribute of a segment that has a row for each item."""

    name: str

    def __get__(self, segment: "Segment", owner: object) -> NDArray[Any]:
        return segment.array(_ITEM + self.name)


class Segment:
    """The items of one segment, with removals and renames applied.

    Arrays are read-only views of the mapped file, with one row or more for every item, `live`
    or not.
    """

    windows = _ItemColumn("window")
    image_shapes = _ItemColumn("image_shape")
    working_shapes = _ItemColumn("working_shape")
    smallest = _ItemColumn("smallest")
    content_keys = _ItemColumn("content_key")
    numbers = _ItemColumn("number")  # each item's place among its file's items, and their count
    levels = _ItemColumn("level")
    pixel_sizes = _ItemColumn("pixel_size")  # or zeros
    z_axes = _ItemColumn("z_axis")  # which index of its plane counts a stack's slices, or -1

    def __init__(self, columns: Columns, entry: SegmentEntry) -> None:
        self.columns = columns
        self.entry = entry
        self.name = entry.name
        self.live: NDArray[np.bool_] = np.ones(len(columns), dtype=bool)
        self.live[list(entry.removed)] = False
        self.live.flags.writeable = False

    def __len__(self) -> int:
        return len(self.columns)

    def __reduce__(self) -> tuple[Callable[..., "Segment"], tuple[Any, ...]]:
        file = self.columns.file
        stored = file if file is not None and file.exists() else self.columns.buffer.to_pybytes()
        return _unpickle, (stored, self.entry)

    def without(self, items: Iterable[int]) -> "Segment":
        """The same with further items removed."""
        return Segment(self.columns, replace(self.entry, removed=self.entry.removed.union(items)))

    def array(self, name: str) -> NDArray[Any]:
        """The arrays called `name` of all items, joined on axis 0."""
        return self.columns[name][0]

    def offsets(self, name: str) -> NDArray[np.int64]:
        """Where each item starts in `array(name)`, and where the last one ends."""
        return self.columns[name][1]

    def item_array(self, index: int, name: str) -> NDArray[Any]:
        values, offsets = self.columns[name]
        return values[offsets[index] : offsets[index + 1]]

    def item_arrays(self, index: int) -> dict[str, NDArray[Any]]:
        """All that the method stored for an item."""
        return {name: self.item_array(index, name) for name in self.array_names}

    @property
    def array_names(self) -> list[str]:
        return [name for name in self.columns.names if not name.startswith(_ITEM)]

    @cached_property
    def working_image_shapes(self) -> NDArray[np.float64]:
        """The shape of each item's whole image, in working pixels."""
        windows = self.windows[:, 2:] - self.windows[:, :2]
        return np.asarray(self.image_shapes * self.working_shapes / windows, np.float64)

    @property
    def image_count(self) -> int:
        """The number of live planes."""
        return int(np.count_nonzero(self.first_tiles))

    @cached_property
    def first_tiles(self) -> NDArray[np.bool_]:
        """Which items are live, and the top left one of their plane's finest tiles."""
        return np.asarray(self.live & (self.levels == 0) & ~self.windows[:, :2].any(axis=1))

    @cached_property
    def resolutions(self) -> set[tuple[float, float]]:
        """Each way in which a live item was reduced.

        That is the side in µm of a working pixel in its image's finest tiles, or 0 if unknown, and
        how many times coarser than those the item is.
        """
        finest = np.maximum(self.smallest / WORKING_SMALLEST, 1)
        steps = (self.windows[:, 2:] - self.windows[:, :2]).sum(1) / self.working_shapes.sum(1)
        coarsenings = np.where(self.levels > 0, steps / finest, 1).round(2)
        sides = np.sqrt(self.pixel_sizes.prod(axis=1)) * finest
        return set(zip(sides[self.live].tolist(), coarsenings[self.live].tolist(), strict=True))

    def record(self, index: int) -> FileRecord:
        return self.entry.records.get(index) or FileRecord.from_json(
            json.loads(self.item_array(index, _ITEM + "file").tobytes())
        )

    def plane(self, index: int) -> tuple[int, ...]:
        return tuple(self.item_array(index, _ITEM + "plane").tolist())

    def item(self, index: int) -> Item:
        number, file_items = self.numbers[index].tolist()
        height, width = self.pixel_sizes[index].tolist()
        return Item(
            record=self.record(index),
            plane=self.plane(index),
            window=tuple(self.windows[index].tolist()),
            image_shape=tuple(self.image_shapes[index].tolist()),
            working_shape=tuple(self.working_shapes[index].tolist()),
            smallest=float(self.smallest[index]),
            content_key=int(self.content_keys[index]),
            number=number,
            file_items=file_items,
            level=int(self.levels[index]),
            pixel_size=(height, width) if height else None,
            lacking=tuple(self.item_array(index, _ITEM + "lacking").tolist()),
            scene=self.item_array(index, _ITEM + "scene").tobytes().decode(),
            z_axis=None if self.z_axes[index] < 0 else int(self.z_axes[index]),
            z_spacing=float(self.array(_ITEM + "z_spacing")[index]) or None,
        )

    def live_indices(self) -> list[int]:
        return [int(index) for index in np.flatnonzero(self.live)]

    def indices_of(self, path: str) -> list[int]:
        """The live items of the file at `path`."""
        candidates = np.flatnonzero(self.live & (self.path_keys == path_key(path))).tolist()
        return [index for index in candidates if self.record(index).path == path]

    def indices_at(self, path: str, plane: tuple[int, ...]) -> list[int]:
        """The live items of one plane, without reading the records of a stack's other planes."""
        candidates = self._by_plane.get((path_key(path), plane), ())
        return [index for index in candidates if self.record(index).path == path]

    @cached_property
    def _by_plane(self) -> dict[tuple[int, tuple[int, ...]], list[int]]:
        found, keys = defaultdict(list), self.path_keys.tolist()
        for index in self.live_indices():
            found[keys[index], self.plane(index)].append(index)
        return found

    def live_rows(self) -> Iterator[Row]:
        for index in self.live_indices():
            yield Row(self.item(index), self.item_arrays(index))

    def verify(self, *, items_only: bool = False) -> None:
        """Check the columns now, rather than on first use."""
        for name in self.columns.names:
            if name.startswith(_ITEM) or not items_only:
                self.array(name)

    @cached_property
    def path_keys(self) -> NDArray[np.uint32]:
        keys = self.array(_ITEM + "path_key").copy()
        for index, record in self.entry.records.items():
            keys[index] = path_key(record.path)
        return keys


def write_segment(sink: BinaryIO, rows: Sequence[Row]) -> None:
    ordered = sorted(rows, key=lambda row: (row.item.path, row.item.number))
    write_columns(sink, [{**_pack_item(row.item), **row.arrays} for row in ordered])


def _pack_item(item: Item) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {
        "file": np.frombuffer(json.dumps(item.record.to_json()).encode(), np.uint8),
        "path_key": np.array([path_key(item.path)], np.uint32),
        "plane": np.array(item.plane, np.int64),
        "scene": np.frombuffer(item.scene.encode(errors="replace"), np.uint8),
        "window": np.array([item.window], np.int64),
        "image_shape": np.array([item.image_shape], np.int64),
        "working_shape": np.array([item.working_shape], np.int64),
        "smallest": np.array([item.smallest], np.float64),
        "content_key": np.array([item.content_key], np.uint64),
        "number": np.array([(item.number, item.file_items)], np.int64),
        "level": np.array([item.level], np.int64),
        "pixel_size": np.array([item.pixel_size or (0, 0)], np.float64),
        "lacking": np.array(item.lacking, np.int64),
        "z_axis": np.array([-1 if item.z_axis is None else item.z_axis], np.int64),
        "z_spacing": np.array([item.z_spacing or 0], np.float64),
    }
    return {_ITEM + name: array for name, array in arrays.items()}


def path_key(path: str) -> int:
    return zlib.crc32(stored_path(path).encode("utf-8", "surrogateescape"))


# An executor's worker meets the same segments in every search, and verifies each only once.
_open_cached = lru_cache(maxsize=512)(Columns.open)


def _unpickle(stored: Path | bytes, entry: SegmentEntry) -> Segment:
    is_file = isinstance(stored, Path)
    return Segment(_open_cached(stored) if is_file else Columns(pa.py_buffer(stored)), entry)
