"""Distance normalisation (6.5.4): what each descriptor's distances are divided by."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats, Longs
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.index import Segment
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.schema import SEARCHABLE

_SAMPLED_ITEMS = 32
_SAMPLED_NODES = 2048
_PAIRED_NODES = 48, 256


class NodeSample:
    """Nodes of the images with the lowest content hashes: the same in any order of indexing."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._six_sigmas: dict[tuple[str, Matching], float] = {}
        self._statistics: dict[str, list[list[float]] | None] = {}

    @cached_property
    def _table(self) -> RegionTable:
        lowest: dict[int, tuple[Segment, int]] = {}
        for segment in self._segments:
            live = np.flatnonzero(segment.live)
            keys, firsts = np.unique(segment.content_keys[live], return_index=True)
            for key, item in zip(
                keys[:_SAMPLED_ITEMS].tolist(), live[firsts].tolist(), strict=False
            ):
                lowest[key] = segment, item
        chosen = [lowest[key] for key in sorted(lowest)[:_SAMPLED_ITEMS]]
        return RegionTable(JoinedArrays([_ItemArrays(*place) for place in chosen]))

    @cached_property
    def _nodes(self) -> Longs:
        searchable = np.flatnonzero(self._table.kinds & SEARCHABLE)
        return _evenly_chosen(searchable, _SAMPLED_NODES)

    def statistics(self, descriptor: Descriptor[Any]) -> list[list[float]] | None:
        """Return what a descriptor needs to know about the sample, as a saved search keeps it."""
        if descriptor.name not in self._statistics:
            found = descriptor.statistics(self._table, self._nodes)
            self._statistics[descriptor.name] = None if found is None else found.round(4).tolist()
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
            some, others = (_evenly_chosen(self._nodes, count) for count in _PAIRED_NODES)
            probes = [descriptor.probe(Exemplar(self._table, n), (), matching) for n in some]
            distances = [descriptor.distances(probe, self._table, others) for probe in probes]
            self._six_sigmas[key] = 6 * float(np.std(distances)) if distances else 0.0
        return self._six_sigmas[key]


def _evenly_chosen(nodes: Longs, count: int) -> Longs:
    return nodes if len(nodes) <= count else nodes[np.arange(count) * len(nodes) // count]


class _ItemArrays(dict[str, Any]):
    """An item's arrays, fetched when asked for, since fetching verifies a whole column."""

    def __init__(self, segment: Segment, item: int) -> None:
        self._segment, self._item = segment, item

    def __missing__(self, name: str) -> Any:
        return self._segment.item_array(self._item, name)
