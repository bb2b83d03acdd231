"""Samples of nodes, which show what is usual: in the examples' images, or in a collection."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.index import Segment
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.schema import SEARCHABLE

_SAMPLED_ITEMS = 32
_SAMPLED_NODES = 2048
_PAIRED_NODES = 48, 256
_NODE_BYTES = 1000  # about, in the sample and in the tables that it was taken from


class NodeSample:
    """Nodes that are spread evenly over some items, each given by what fetches its arrays."""

    def __init__(self, items: Sequence[Callable[[str], Any]]) -> None:
        self._table = RegionTable(JoinedArrays([_ItemArrays(fetch) for fetch in items]))
        self._six_sigmas: dict[tuple[str, Matching], float] = {}
        self._statistics: dict[str, Doubles | None] = {}

    @classmethod
    def of_index(cls, segments: Sequence[Segment]) -> Self:
        """Sample the images with the lowest content hashes: the same in any order of indexing."""
        lowest: dict[int, tuple[Segment, int]] = {}
        for segment in segments:
            live = np.flatnonzero(segment.live)
            keys, firsts = np.unique(segment.content_keys[live], return_index=True)
            for key, item in zip(
                keys[:_SAMPLED_ITEMS].tolist(), live[firsts].tolist(), strict=False
            ):
                lowest[key] = segment, item
        chosen = [lowest[key] for key in sorted(lowest)[:_SAMPLED_ITEMS]]
        return cls([partial(segment.item_array, item) for segment, item in chosen])

    @classmethod
    def of_tables(cls, *tables: RegionTable) -> Self:
        """Sample tables of one item each."""
        return cls([table.columns.array for table in tables])

    @property
    def nbytes(self) -> int:
        return _NODE_BYTES * self._table.n_nodes

    @cached_property
    def _nodes(self) -> Longs:
        searchable = np.flatnonzero(self._table.kinds & SEARCHABLE)
        return evenly_chosen(searchable, _SAMPLED_NODES)

    def statistics(self, descriptor: Descriptor[Any]) -> Doubles | None:
        """Return what a descriptor needs to know about the sample."""
        if descriptor.name not in self._statistics:
            self._statistics[descriptor.name] = descriptor.statistics(self._table, self._nodes)
        return self._statistics[descriptor.name]

    def median_distance(self, descriptor: Descriptor[Any], probes: Sequence[Any]) -> float:
        """Return the median distance from the probes to the sample."""
        if len(self._nodes) == 0:
            return 0.0
        distances = [descriptor.distances(probe, self._table, self._nodes) for probe in probes]
        return float(np.median(distances))

    def low_cost(self, costs: Callable[[RegionTable, Longs], Floats]) -> float:
        """Return the cost under which the nearest hundredth of the sample lies."""
        return float(np.percentile(costs(self._table, self._nodes), 1)) if len(self._nodes) else 0.0

    def six_sigma(self, descriptor: Descriptor[Any], matching: Matching) -> float:
        """Return 6σ of the distances between sampled nodes."""
        key = descriptor.name, matching
        if key not in self._six_sigmas:
            some, others = (evenly_chosen(self._nodes, count) for count in _PAIRED_NODES)
            probes = [descriptor.probe(Exemplar(self._table, n), (), matching) for n in some]
            distances = [descriptor.distances(probe, self._table, others) for probe in probes]
            self._six_sigmas[key] = 6 * float(np.std(distances)) if distances else 0.0
        return self._six_sigmas[key]


def evenly_chosen(values: Longs, count: int) -> Longs:
    return values if len(values) <= count else values[np.arange(count) * len(values) // count]


class _ItemArrays(dict[str, Any]):
    """An item's arrays, fetched when asked for, since fetching verifies a whole column."""

    def __init__(self, fetch: Callable[[str], Any]) -> None:
        self._fetch = fetch

    def __missing__(self, name: str) -> Any:
        return self._fetch(name)
