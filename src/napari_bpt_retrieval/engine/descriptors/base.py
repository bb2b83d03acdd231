"""What a descriptor is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Scene

Probe = TypeVar("Probe")


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A region that shows what to find, or what not to: a painted one, or a marked hit."""

    table: RegionTable
    item: int
    node: int  # numbered through the table
    leaves: NDArray[np.bool_]  # those of the item that its mask covers
    grade: float = 1.0  # from -1, rejected, to 1, accepted
    # For paint: the nodes of its own image that overlap it most. Their grades sum to under 1.
    overlapping: tuple["Exemplar", ...] = ()
    _typical: dict[str, Doubles] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_node(cls, table: RegionTable, node: int) -> "Exemplar":
        item = int(table.items_of(np.array([node]))[0])
        leaves = np.zeros(table.leaf_starts[item + 1] - table.leaf_starts[item], bool)
        leaves[slice(*table.spans[node])] = True
        return cls(table, item, node, leaves)

    def features(self, name: str) -> Doubles:
        """Its node's features of a vector descriptor."""
        features: Doubles = self.table.features(name, np.array([self.node]))[0]
        return features

    def typical_features(self, name: str) -> Doubles:
        """Its features, blended with those of `overlapping`, since what is searched is nodes."""
        if name not in self._typical:
            own = self.features(name)
            if self.overlapping:
                nodes, shares = zip(
                    *((each.node, each.grade) for each in self.overlapping), strict=True
                )
                own += np.dot(
                    shares, self.overlapping[0].table.features(name, np.array(nodes)) - own
                )
            self._typical[name] = own
        return self._typical[name]

    @property
    def geometry(self) -> Floats:
        """Its node's row, column and size, in working pixels."""
        geometry: Floats = self.table.geometry[self.node]
        return geometry

    def row(self, name: str) -> Any:
        """Its node's row of a per-node array."""
        return self.table.per_node(name)[self.node]


@dataclass(frozen=True)
class Matching:
    """The settings that descriptors heed."""

    signed: tuple[bool, ...]  # which channels are chroma
    channel_weights: tuple[float, ...]  # their mean is 1
    mirrored: bool = False
    size_range: tuple[float, float] | None = None
    # By descriptor: the region's weights, and what `Descriptor.statistics` found.
    weights: Mapping[str, float] = field(default_factory=dict, compare=False)
    statistics: Mapping[str, Doubles] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Descriptor(ABC, Generic[Probe]):
    """One way in which regions are alike.

    It describes every node of a scene, makes a probe from a query region, and measures the
    distance from that probe to nodes. Its slider, its feedback weight and its export column
    follow from `name`.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    tooltip: ClassVar[str]
    # Distances are divided by a scale measured on the collection, unless this states one.
    fixed_scale: ClassVar[float | None] = None
    smallest_scale: ClassVar[float] = 1e-6  # for collections in which most regions are alike

    counts_more_when_rare: ClassVar[bool] = False
    # Multiplies the weight for a part of a layout, whose look depends more on what lies beside it.
    gain_in_layout: ClassVar[float] = 1.0
    is_expensive: ClassVar[bool] = False  # then `add_bounds` adds less than the distances

    weight: float

    @abstractmethod
    def describe(self, scene: Scene) -> Arrays:
        """Return the arrays to store for a scene."""

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles | None:
        """Return what its probes need to know about a sample of the collection, if anything."""
        return None

    @abstractmethod
    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> Probe:
        """Return what to compare nodes with, moved by the marks if it can be."""

    @abstractmethod
    def distances(self, probe: Probe, table: RegionTable, nodes: Longs) -> Floats:
        """Return the distance, 0 or more, to each of `nodes`."""

    def add_bounds(
        self, probe: Probe, table: RegionTable, items: Longs, factor: float, totals: Floats
    ) -> None:
        """Add `factor` times the distances, or lower bounds on them, to the nodes of `items`."""
        totals += np.float32(factor) * self.distances(probe, table, np.arange(table.n_nodes))

    def leaf_evidence(self, probe: Probe, table: RegionTable, item: int) -> Doubles | None:
        """Score an item's leaves from 0, background, to 1, object, if it can tell them apart."""
        return None


class FusedDescriptor(Descriptor[Probe]):
    """One whose distances a scan works out together with the others of this kind."""

    @abstractmethod
    def fused(self, probe: Probe, factor: float) -> FusedDistance:
        """Return what measures `factor` times its distances."""

    def distances(self, probe: Probe, table: RegionTable, nodes: Longs) -> Floats:
        return self.fused(probe, 1.0).of(table, nodes)


class ItemwiseDescriptor(Descriptor[Probe]):
    """One whose distances come from a pass over an item's leaves, for all its nodes at once."""

    @abstractmethod
    def fill(self, probe: Probe, table: RegionTable, items: Longs, distances: Floats) -> None:
        """Write the distances of all nodes of `items` into `distances`."""

    def distances(self, probe: Probe, table: RegionTable, nodes: Longs) -> Floats:
        distances = np.empty(table.n_nodes, np.float32)
        self.fill(probe, table, np.unique(table.items_of(nodes)), distances)
        return distances[nodes]

    def add_bounds(
        self, probe: Probe, table: RegionTable, items: Longs, factor: float, totals: Floats
    ) -> None:
        distances = np.zeros(table.n_nodes, np.float32)
        self.fill(probe, table, items, distances)
        totals += np.float32(factor) * distances
