"""The stored arrays of some items, checked so that kernels can index with them."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.errors import DamagedIndexError
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.lanes import LANES, side_by_side
from napari_bpt_retrieval.engine.tree import RegionGraph

Bytes = NDArray[np.int8]

_CONTACT_STRIDE = 3  # pixels; a network's masks leave such a gap between things that touch


def in_strips(arrays: Arrays) -> Arrays:
    """Lay the rows of each int8 array side by side, as the scan reads them."""
    return {name: side_by_side(a) if a.dtype == np.int8 else a for name, a in arrays.items()}


class JoinedColumns(Protocol):
    """Arrays of several items, joined on axis 0; an index's segment is one."""

    @property
    def array_names(self) -> list[str]: ...

    def array(self, name: str) -> NDArray[Any]: ...

    def offsets(self, name: str) -> Longs: ...


class JoinedArrays:
    """Columns in memory, joined on first use."""

    def __init__(self, items: Sequence[Arrays]) -> None:
        self._items = items
        self._joined: Arrays = {}

    @property
    def array_names(self) -> list[str]:
        return list(self._items[0])

    def array(self, name: str) -> NDArray[Any]:
        if name not in self._joined:
            joined = np.concatenate([item[name] for item in self._items])
            joined.flags.writeable = False  # as a segment's are, so that kernels compile once
            self._joined[name] = joined
        return self._joined[name]

    def offsets(self, name: str) -> Longs:
        return np.cumsum([0, *(len(item[name]) for item in self._items)], dtype=np.int64)


class RegionTable:
    """The trees and descriptors of some items, by the columns that `schema` names.

    Nodes, strips and leaves are numbered through all items; spans and edges within each.
    """

    def __init__(self, columns: JoinedColumns, working_shapes: Longs | None = None) -> None:
        self.columns = columns
        self._working_shapes = getattr(columns, "working_shapes", working_shapes)
        self._checked: Arrays = {}
        self._addresses: dict[tuple[str, int], int] = {}

    @classmethod
    def of_arrays(cls, arrays: Arrays, working_shape: tuple[int, int]) -> Self:
        """Make a table of one item."""
        return cls(JoinedArrays([arrays]), np.array([working_shape]))

    @cached_property
    def node_starts(self) -> Longs:
        return np.array(self.columns.offsets(schema.NODE_SPAN))

    @cached_property
    def leaf_starts(self) -> Longs:
        return np.array(self.columns.offsets(schema.LEAF_EXTENT))

    @cached_property
    def strip_starts(self) -> Longs:
        return np.append(0, np.cumsum(-(-np.diff(self.node_starts) // LANES)))

    @cached_property
    def strip_items(self) -> Longs:
        return np.repeat(np.arange(self.n_items), np.diff(self.strip_starts))

    @cached_property
    def strip_nodes(self) -> Longs:
        """Each strip's first node, and then the end of the last."""
        places = np.arange(len(self.strip_items)) - self.strip_starts[self.strip_items]
        return np.append(self.node_starts[self.strip_items] + LANES * places, self.n_nodes)

    @property
    def n_items(self) -> int:
        return len(self.node_starts) - 1

    @property
    def n_nodes(self) -> int:
        return int(self.node_starts[-1])

    @cached_property
    def spans(self) -> NDArray[np.uint16]:
        """Each node's range of leaves."""
        spans = self.per_node(schema.NODE_SPAN, 2)
        require(_spans_fit(spans, self.node_starts, self.leaf_starts))
        return spans

    @property
    def kinds(self) -> NDArray[np.uint8]:
        """Each node's SEARCHABLE and SEGMENTED bits."""
        return self.per_node(schema.NODE_KIND)

    @property
    def geometry(self) -> Floats:
        """Each node's row, column and size, in working pixels."""
        return self.per_node(schema.NODE_GEOMETRY, 3)

    def places(self, nodes: Longs) -> Doubles:
        """Return the nodes' geometry and then their axes, which is all that a layout looks at."""
        return np.hstack([self.geometry[nodes], self.axes(nodes)])

    def axes(self, nodes: Longs) -> Doubles:
        return self.features(schema.NODE_AXES, nodes) * schema.AXES_STEP

    def per_node(self, name: str, width: int | None = None) -> NDArray[Any]:
        """An array with one row for each node."""
        return self._align(name, self.node_starts, width)

    def per_leaf(self, name: str, width: int | None = None) -> NDArray[Any]:
        """An array with one row for each leaf."""
        return self._align(name, self.leaf_starts, width)

    def strips(self, name: str) -> Bytes:
        """Features that were stored by `in_strips`."""
        strips = self._align(name, self.strip_starts, None)
        require(strips.dtype == np.int8 and strips.shape[2:] == (LANES, 2))
        return strips

    def address_of(self, name: str, n_pairs: int) -> int:
        """Where `strips` lie in memory, for as long as the table lives."""
        if (name, n_pairs) not in self._addresses:
            strips = self.strips(name)
            require(strips.shape[1] == n_pairs and strips.flags.c_contiguous)
            self._addresses[name, n_pairs] = strips.ctypes.data
        return self._addresses[name, n_pairs]

    def lanes_of(self, nodes: Longs) -> tuple[Longs, Longs]:
        """Return each node's strip, and its place in that."""
        strips = np.searchsorted(self.strip_nodes, nodes, side="right") - 1
        return strips, nodes - self.strip_nodes[strips]

    def features(self, name: str, nodes: Longs) -> Doubles:
        """Return the nodes' rows of `strips`. An odd number of features has a 0 added."""
        (strips, lanes), stored = self.lanes_of(nodes), self.strips(name)
        return stored[strips, :, lanes].reshape(len(nodes), 2 * stored.shape[1]).astype(np.float64)

    def of_item(self, name: str, item: int) -> NDArray[Any]:
        offsets = self.columns.offsets(name)
        return self.columns.array(name)[offsets[item] : offsets[item + 1]]

    def items_of(self, nodes: Longs) -> Longs:
        return np.searchsorted(self.node_starts, nodes, side="right") - 1

    def item_nodes(self, item: int) -> slice:
        return slice(self.node_starts[item], self.node_starts[item + 1])

    def item_spans(self, item: int) -> NDArray[np.uint16]:
        return self.spans[self.item_nodes(item)]

    def leaf_areas(self, item: int) -> Doubles:
        return self.of_item(schema.LEAF_EXTENT, item)[:, 0].astype(np.float64)

    def leaf_nodes(self, item: int) -> Longs:
        """An item's leaves as nodes; they come first."""
        count = self.leaf_starts[item + 1] - self.leaf_starts[item]
        return np.arange(self.node_starts[item], self.node_starts[item] + count)

    def leaf_graph(self, item: int) -> RegionGraph:
        """An item's leaves that touch, and their boundaries."""
        edges = self.of_item(schema.LEAF_EDGES, item)
        ends, (length, contrast) = edges[:, :2].astype(np.int32), edges[:, 2:].T.astype(np.float64)
        require(ends.max(initial=-1) < self.leaf_starts[item + 1] - self.leaf_starts[item])
        border = self.of_item(schema.LEAF_EXTENT, item)[:, 1].astype(np.float64)
        return RegionGraph(ends, length, length * contrast * schema.CONTRAST_STEP, border)

    def leaf_maps(self, item: int, shape: tuple[int, int]) -> NDArray[np.uint16]:
        """For each tree, each working pixel's leaf plus 1, and 0 where the image is transparent."""
        packed, n_trees = self.of_item(schema.LEAF_MAP, item), len(self.tree_starts(item)) - 1
        pixels = pa.decompress(pa.py_buffer(packed), 2 * n_trees * shape[0] * shape[1], "zstd")
        return np.frombuffer(pixels, "<u2").reshape(n_trees, *shape)

    def contacts(self, item: int) -> Ints:
        """Return columns of each tree's leaf, each tree's leaf by it, and how far they touch."""
        if len(self.tree_starts(item)) == 2:
            return np.ascontiguousarray(self.of_item(schema.LEAF_EDGES, item)[:, :3].T, np.int32)
        assert self._working_shapes is not None
        maps = self.leaf_maps(item, self._working_shapes[item])
        maps = maps[:, ::_CONTACT_STRIDE, ::_CONTACT_STRIDE]
        sides = (maps[:, 1:], maps[:, :-1]), (maps[:, :, 1:], maps[:, :, :-1])
        steps = np.hstack([np.vstack(each)[:, np.not_equal(*each).any(axis=0)] for each in sides])
        pairs = steps[:, np.lexsort(steps)].astype(np.int64) - 1
        firsts = np.flatnonzero(np.diff(pairs, prepend=-2).any(axis=0))
        lengths = np.diff(firsts, append=pairs.shape[1])
        return np.ascontiguousarray(np.vstack([pairs[:, firsts], lengths]), np.int32)

    def tree_starts(self, item: int) -> list[int]:
        """The first leaf of each of an item's trees, and the end of the last."""
        return [0, *itertools.accumulate(self.of_item(schema.TREE_LEAVES, item).tolist())]

    def colour_areas(self, item: int) -> Doubles:
        """The areas of an item's leaves, but 0 for those of its mask tree."""
        areas = self.leaf_areas(item)
        areas[self.tree_starts(item)[1] :] = 0
        return areas

    def cover(self, item: int, pixels: NDArray[np.uint16]) -> Doubles:
        """Count pixels of `leaf_maps` by leaf."""
        count = self.leaf_starts[item + 1] - self.leaf_starts[item]
        return np.bincount(pixels.ravel(), minlength=count + 1)[1 : count + 1].astype(np.float64)

    def node_totals(self, item: int, leaf_values: Doubles) -> Doubles:
        """Total one value per leaf under each node of an item."""
        running, spans = np.concatenate([[0], np.cumsum(leaf_values)]), self.item_spans(item)
        return np.asarray(running[spans[:, 1]] - running[spans[:, 0]], np.float64)

    def node_overlaps(self, item: int, cover: Doubles) -> Doubles:
        """Return the IoU of each node of an item with a mask that has `cover` pixels by leaf."""
        shared, areas = self.node_totals(item, cover), self.node_totals(item, self.leaf_areas(item))
        area = np.add.reduceat(cover, self.tree_starts(item)[:-1]).max()  # each tree covers it all
        return np.asarray(shared / (areas + area - shared), np.float64)

    def leaves_under(
        self, item: int, chosen: NDArray[np.bool_], apart_from: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return the leaves of those `chosen` nodes that hold no leaf of `apart_from`."""
        start, stop = self.item_spans(item)[chosen].T
        running = np.concatenate([[0], np.cumsum(apart_from)])
        clear, count = running[start] == running[stop], len(running)
        steps = np.bincount(start[clear], minlength=count) - np.bincount(
            stop[clear], minlength=count
        )
        return np.cumsum(steps)[:-1] > 0

    def _align(self, name: str, starts: Longs, width: int | None) -> NDArray[Any]:
        if name not in self._checked:
            require(np.array_equal(self.columns.offsets(name), starts))
            self._checked[name] = self.columns.array(name)
        require(width is None or self._checked[name].shape[1:] == (width,))
        return self._checked[name]


def require(sound: bool | np.bool_) -> None:
    """Refuse stored arrays that are at odds with each other."""
    if not sound:
        raise DamagedIndexError(
            "The index is damaged: its arrays do not fit together. "
            "Rebuild it with `bpt-retrieval index FOLDER --rebuild`."
        )


@kernel
def _spans_fit(spans: NDArray[np.uint16], node_starts: Longs, leaf_starts: Longs) -> bool:
    sound = len(node_starts) == len(leaf_starts)
    for item in range(len(node_starts) - 1 if sound else 0):
        n_leaves = leaf_starts[item + 1] - leaf_starts[item]
        sound &= n_leaves <= node_starts[item + 1] - node_starts[item]
        for node in range(node_starts[item], node_starts[item + 1]):
            sound &= (spans[node, 0] < spans[node, 1]) & (spans[node, 1] <= n_leaves)
    return sound


def find_leaf_boxes(leaf_maps: NDArray[np.uint16], n_leaves: int) -> Longs:
    """Return each leaf's top, left, bottom and right in `RegionTable.leaf_maps`."""
    boxes = np.tile(np.array([*leaf_maps.shape[1:], 0, 0]), (n_leaves + 1, 1))
    for leaf_map in leaf_maps:
        _widen_boxes(leaf_map, boxes)
    return boxes[1:]


@kernel
def _widen_boxes(leaf_map: NDArray[np.uint16], boxes: Longs) -> None:
    for row in range(leaf_map.shape[0]):
        for column in range(leaf_map.shape[1]):
            leaf = min(leaf_map[row, column], len(boxes) - 1)
            boxes[leaf, 0], boxes[leaf, 2] = min(boxes[leaf, 0], row), row + 1
            boxes[leaf, 1] = min(boxes[leaf, 1], column)
            boxes[leaf, 3] = max(boxes[leaf, 3], column + 1)
