"""What a descriptor is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Bools, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Forest

Probe = TypeVar("Probe")


GEOMETRY = "geometry"


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A region that shows what to find, or what not to: a painted one, or a marked hit.

    A mark whose image is not at hand has no table, only the features that were measured on it.
    """

    table: RegionTable | None
    node: int = 0  # numbered through the table
    grade: float = 1.0  # below 0 if rejected; its size is how much it counts
    # For paint: the nodes of its own image that overlap it most. Their grades sum to under 1.
    overlapping: tuple["Exemplar", ...] = ()
    measured: dict[str, Doubles] = field(default_factory=dict, repr=False)

    def features(self, name: str) -> Doubles:
        """Its row of a column of features, or its GEOMETRY."""
        if name not in self.measured:
            table, nodes = self.place[0], np.array([self.node])
            if name in (embeddings.INSIDE, embeddings.CONTRAST):
                self.measured.update(
                    {k: v[0] for k, v in embeddings.features(table, nodes).items()}
                )
            else:
                rows = table.places(nodes) if name == GEOMETRY else table.features(name, nodes)
                self.measured[name] = rows[0].astype(np.float64)
        return self.measured[name]

    def typical_features(self, name: str) -> Doubles:
        """Its features, blended with those of `overlapping`, since what is searched is nodes."""
        own = self.features(name)
        return own + sum(each.grade * (each.features(name) - own) for each in self.overlapping)

    @property
    def geometry(self) -> Doubles:
        """Its row, column and size, in working pixels, and then its axes."""
        return self.features(GEOMETRY)

    @cached_property
    def place(self) -> tuple[RegionTable, int]:
        """Its table, and its item in that."""
        assert self.table is not None
        return self.table, int(self.table.items_of(np.array([self.node]))[0])

    @cached_property
    def leaves(self) -> Bools:
        """Which of its item's leaves it holds."""
        table, item = self.place
        leaves = np.zeros(table.leaf_starts[item + 1] - table.leaf_starts[item], bool)
        leaves[slice(*table.spans[self.node])] = True
        return leaves

    def row(self, name: str) -> Any:
        """Its node's row of a per-node array."""
        return self.place[0].per_node(name)[self.node]


def features_of(exemplars: Sequence[Exemplar], names: Iterable[str]) -> dict[str, Doubles]:
    return {name: np.array([each.features(name) for each in exemplars]) for name in names}


def moved(example: Exemplar, marks: Sequence[Exemplar], name: str) -> Doubles:
    """Return the mean features of the example and the accepted marks."""
    accepted = [mark for mark in marks if mark.grade > 0]
    total = example.typical_features(name) + sum(m.grade * m.features(name) for m in accepted)
    return total / (1 + sum(mark.grade for mark in accepted))


@dataclass(frozen=True)
class Matching:
    """The settings that descriptors heed."""

    signed: tuple[bool, ...]  # which channels are chroma
    channel_weights: tuple[float, ...]  # their mean is 1
    mirrored: bool = False
    size_range: tuple[float, float] | None = None
    locked: frozenset[str] = field(default=frozenset(), compare=False)
    # By descriptor: the region's weights, and what `Descriptor.statistics` found.
    weights: Mapping[str, float] = field(default_factory=dict, compare=False)
    widths: Mapping[str, int] = field(default_factory=dict, compare=False)  # of stored features
    statistics: Mapping[str, Doubles] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Descriptor(ABC, Generic[Probe]):
    """One way in which regions are alike.

    It describes every node of a forest, makes a probe from a query region, and measures the
    distance from that probe to nodes. Its slider, its feedback weight and its export column
    follow from `name`.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    tooltip: ClassVar[str]
    # Distances are divided by a scale measured on the collection, unless this states one.
    fixed_scale: ClassVar[float | None] = None
    smallest_scale: ClassVar[float] = 1e-6  # for collections in which most regions are alike

    # Multiplies the weight for a part of a layout, whose look depends more on what lies beside it.
    gain_in_layout: ClassVar[float] = 1.0
    is_expensive: ClassVar[bool] = False  # then `add_bounds` adds less than the distances

    weight: float

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The `Exemplar.features` that it reads, which a mark takes along to other folders."""
        return ()

    def gain(self, matching: Matching) -> float:
        """Return what its weight is multiplied by, for how well it suits this collection."""
        return 1.0

    def signature(self) -> tuple[Any, ...]:
        """Return what decides its arrays, besides its module's named constants."""
        return type(self).__name__, self.name

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        """Return the arrays to store for a forest, beside those of its `structure`."""
        return {}

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles | None:
        """Return what its probes need to know about a sample of the collection, if anything."""
        return None

    def feature_spaces(self, matching: Matching) -> list[FeatureSpace]:
        """Return the features that it offers to the classifier which marks train."""
        return []

    @abstractmethod
    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> Probe:
        """Return what to compare nodes with, moved by the marks if it can be."""

    @abstractmethod
    def distances(self, probe: Probe, table: RegionTable, nodes: Longs) -> Floats:
        """Return the distance, 0 or more, to each of `nodes`."""

    def distances_to(self, probe: Probe, exemplars: Sequence[Exemplar]) -> Doubles:
        """Return the distance to each exemplar; 0 where that needs an image which is absent."""
        return np.array(
            [
                self.distances(probe, each.table, np.array([each.node]))[0] if each.table else 0
                for each in exemplars
            ],
            np.float64,
        )

    def add_bounds(
        self, probe: Probe, table: RegionTable, items: Longs, factor: float, totals: Floats
    ) -> None:
        """Add `factor` times the distances, or lower bounds on them, to the nodes of `items`."""
        totals += np.float32(factor) * self.distances(probe, table, np.arange(table.n_nodes))


class FusedDescriptor(Descriptor[Probe]):
    """One whose distances a scan works out together with the others of this kind."""

    @abstractmethod
    def fused(self, probe: Probe, factor: float) -> FusedDistance:
        """Return what measures `factor` times its distances."""

    def distances(self, probe: Probe, table: RegionTable, nodes: Longs) -> Floats:
        return self.fused(probe, 1.0).of(table, nodes)

    def distances_to(self, probe: Probe, exemplars: Sequence[Exemplar]) -> Doubles:
        features = features_of(exemplars, self.feature_names)
        return np.zeros(len(exemplars)) + self.fused(probe, 1.0).of_features(features)
