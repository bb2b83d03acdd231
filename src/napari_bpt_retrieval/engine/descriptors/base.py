"""What a descriptor is."""

from abc import ABC, abstractmethod
from collections import defaultdict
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

_LIGHTNESS_WEIGHT = 0.3  # beside chroma; light changes more than hue does
_EXAMPLE_GRADE = 2.0  # an example is surely right, while an accepted hit may be a slip


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A region that shows what to find, or what not to: a painted one, or a marked hit.

    A mark whose image is not at hand has no table, only the features that were measured on it.
    """

    table: RegionTable | None
    node: int = 0  # numbered through the table
    grade: float = 1.0  # how much it counts
    # For paint: the nodes of its own image that overlap it most. Their grades sum to under 1.
    overlapping: tuple["Exemplar", ...] = ()
    known_features: dict[str, Doubles] = field(default_factory=dict, repr=False)

    def features(self, name: str) -> Doubles:
        """Its row of a column of features, or its GEOMETRY."""
        if name not in self.known_features:
            _measure([self], name)
        return self.known_features[name]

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
    """Return each column of features, with a row for each exemplar."""
    columns = {}
    for name in names:
        _measure([each for each in exemplars if name not in each.known_features], name)
        columns[name] = np.array([each.known_features[name] for each in exemplars])
    return columns


def node_features(table: RegionTable, nodes: Longs, name: str) -> dict[str, Doubles]:
    """Return a column of the nodes' features, and any other that is read together with it."""
    if name in (embeddings.INSIDE, embeddings.CONTRAST):
        return embeddings.features(table, nodes)
    return {name: table.places(nodes) if name == GEOMETRY else table.features(name, nodes)}


def _measure(exemplars: Iterable[Exemplar], name: str) -> None:
    by_table = defaultdict(list)
    for each in exemplars:
        by_table[each.table].append(each)
    for table, own in by_table.items():
        assert table is not None
        columns = node_features(table, np.array([each.node for each in own]), name)
        for column, rows in columns.items():
            for each, row in zip(own, rows, strict=True):
                each.known_features[column] = row


def move_query(example: Exemplar, marks: Sequence[Exemplar], name: str) -> Doubles:
    """Return the mean features of the example and the accepted marks, weighted by grade."""
    own = example.typical_features(name)
    if not marks:
        return own
    grades = np.array([mark.grade for mark in marks])
    total = _EXAMPLE_GRADE * own + grades @ features_of(marks, [name])[name]
    return np.asarray(total / (_EXAMPLE_GRADE + grades.sum()), np.float64)


@dataclass(frozen=True)
class Matching:
    """The settings that descriptors heed."""

    signed: tuple[bool, ...]  # which channels are chroma
    channel_weights: tuple[float, ...]  # the mean of those above 0 is 1
    mirrored: bool = False
    size_range: tuple[float, float] | None = None
    locked: frozenset[str] = field(default=frozenset(), compare=False)
    largeness: float = field(default=0.0, compare=False)  # 1 for a large thing in colour
    # By descriptor: the region's weights, and what `Descriptor.statistics` found.
    weights: Mapping[str, float] = field(default_factory=dict, compare=False)
    widths: Mapping[str, int] = field(default_factory=dict, compare=False)  # of stored features
    statistics: Mapping[str, Doubles] = field(default_factory=dict, compare=False)

    @property
    def emphasis(self) -> Doubles:
        """The channel weights, with lightness lowered in a colour collection."""
        weights = np.array(self.channel_weights, np.float64)
        weights[0] *= _LIGHTNESS_WEIGHT if any(self.signed) else 1
        return weights

    @property
    def n_channels(self) -> int:
        """How many channels are in use. Those of a colour image count as one."""
        pairs = zip(self.channel_weights, self.signed, strict=True)
        return max(sum(weight > 0 and not signed for weight, signed in pairs), 1)


class Measure(ABC, Generic[Probe]):
    """What gives one named term of a distance."""

    name: ClassVar[str]
    label: ClassVar[str]
    is_expensive: ClassVar[bool] = False  # then `add_bounds` adds less than the distances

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


@dataclass(frozen=True)
class Descriptor(Measure[Probe]):
    """One way in which regions are alike.

    It describes every node of a forest, makes a probe from a query region, and measures the
    distance from that probe to nodes. Its slider, its feedback weight and its export column
    follow from `name`.
    """

    tooltip: ClassVar[str]
    # What its distances are divided by: about that between two unlike regions. If it is None,
    # the method's learner measures it.
    usual_distance: ClassVar[float | None] = None
    is_per_channel: ClassVar[bool] = False  # then its distances grow with the number of channels
    describes_outline: ClassVar[bool] = False  # or else what kind of thing a region shows

    # Multiplies the weight for a part of a layout, whose look depends more on what lies beside it.
    gain_in_layout: ClassVar[float] = 1.0
    # The same for a large thing in colour. Its many pixels tell its look well, while its nodes are
    # mostly parts of it. Chosen in benchmarks/quality.py.
    gain_if_large: ClassVar[float] = 1.0

    weight: float

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The `Exemplar.features` that it reads, which a mark takes along to other folders."""
        return ()

    def gain(self, matching: Matching) -> float:
        """Return what its weight is multiplied by, for how well it suits the examples' images."""
        return float(self.gain_if_large**matching.largeness)

    def signature(self) -> tuple[Any, ...]:
        """Return what decides its arrays, besides its module's named constants."""
        return type(self).__name__, self.name

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        """Return the arrays to store for a forest, beside those of its `structure`."""
        return {}

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles | None:
        """Return what its probes need to know about the examples' images, if anything."""
        return None

    def feature_spaces(self, matching: Matching) -> list[FeatureSpace]:
        """Return the features that it offers to the classifier which marks train."""
        return []

    @abstractmethod
    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> Probe:
        """Return what to compare nodes with, moved by accepted marks if it can be."""


class FusedMeasure(Measure[Probe]):
    """One whose distances a scan works out together with the others of this kind."""

    @abstractmethod
    def fuse(self, probe: Probe, factor: float) -> FusedDistance:
        """Return what measures `factor` times its distances."""

    def distances(self, probe: Probe, table: RegionTable, nodes: Longs) -> Floats:
        return self.fuse(probe, 1.0).of(table, nodes)

    def distances_to(self, probe: Probe, exemplars: Sequence[Exemplar]) -> Doubles:
        fused = self.fuse(probe, 1.0)
        features = features_of(exemplars, fused.column_names)
        return np.zeros(len(exemplars)) + fused.of_features(features)
