"""The node around a core that is most like the examples' wholes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, Measure
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.scoring.scorer import RELATION_TERM, RegionCost

_SIZE_WEIGHT = 0.15  # of ε_size, between a whole's size and the one that its core suggests
_LEAST_RATIO = 1.02  # of their sizes: a second tree has the core itself again


@dataclass(frozen=True, eq=False)
class WholeFinder:
    """Finds the wholes of one query's cores."""

    cost: RegionCost  # of a node, as a whole
    ratio: float  # of a whole's size to its core's, in the examples
    missing_cost: float

    def around(self, table: RegionTable, cores: Longs) -> tuple[Longs, Floats]:
        """Return each core's whole and what that costs, or MISSING and the cost of that."""
        wholes, costs = np.full(len(cores), MISSING), np.full(len(cores), self.missing_cost)
        items, spans, sizes = table.items_of(cores), table.spans, table.geometry[:, 2]
        middles = table.per_node(schema.NODE_CORE, 2)
        nodes = np.hstack([np.arange(*table.node_starts[n : n + 2]) for n in np.unique(items)])
        nodes = nodes[table.kinds[nodes] & schema.SEARCHABLE > 0]
        own, owners = self.cost.costs(table, nodes), table.items_of(nodes)
        order, starts = np.lexsort((own, owners)), np.searchsorted(owners, items)
        ends = np.searchsorted(owners, items, side="right")
        _choose_wholes(
            cores, starts, ends, nodes[order], own[order], spans, middles, sizes, self.ratio,
            wholes, costs,
        )  # fmt: skip
        return wholes, costs.astype(np.float32)


class Enclosure(Measure[WholeFinder]):
    """How far a core is from lying inside a whole like the examples'."""

    name, label = RELATION_TERM, "Relations"

    def distances(self, probe: WholeFinder, table: RegionTable, nodes: Longs) -> Floats:
        return probe.around(table, nodes)[1]

    def distances_to(self, probe: WholeFinder, exemplars: Sequence[Exemplar]) -> Doubles:
        """An exemplar keeps its distance, for a folder that lacks its image."""
        for table in {each.table for each in exemplars if each.table}:
            own = [each for each in exemplars if each.table is table]
            costs = self.distances(probe, table, np.array([each.node for each in own]))
            for each, cost in zip(own, costs.tolist(), strict=True):
                each.known_features[self.name] = np.array([cost])
        unknown = [probe.missing_cost]
        return np.array([each.known_features.get(self.name, unknown)[0] for each in exemplars])


@kernel
def _choose_wholes(
    cores: Longs, starts: Longs, ends: Longs, nodes: Longs, own: Floats, spans: NDArray[np.uint16],
    middles: NDArray[np.uint16], sizes: Floats, ratio: float, wholes: Longs, costs: Doubles,
) -> None:  # fmt: skip
    # Each core has the nodes from its start to its end to choose from, cheapest first.
    for place, core in enumerate(cores):
        for option in range(starts[place], ends[place]):
            if own[option] >= costs[place]:
                break
            start, stop = spans[nodes[option]]
            holds = start <= spans[core, 0] and spans[core, 1] <= stop
            holds |= start <= middles[core, 0] and middles[core, 1] < stop  # of the other tree
            if holds and sizes[nodes[option]] > _LEAST_RATIO * sizes[core]:
                misfit = sizes[nodes[option]] / max(ratio * sizes[core], 1e-6)
                cost = own[option] + _SIZE_WEIGHT * (max(misfit, 1 / misfit) - 1)
                if cost < costs[place]:
                    wholes[place], costs[place] = nodes[option], cost
