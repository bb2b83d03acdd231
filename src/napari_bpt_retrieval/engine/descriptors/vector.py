"""Descriptors that are a short row of bytes, compared by weighted Euclidean distance."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.block import Block, Longs
from napari_bpt_retrieval.engine.descriptors.structure import Arrays
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

Bytes = NDArray[np.int8]

_EXAMPLE_WEIGHT = 1.0  # of the painted example, against an accepted hit's 1
_REPULSION = 0.15
_DOUBT = 3.0  # marks' worth of belief that a feature's spread is the descriptor's average


@dataclass(frozen=True, eq=False)
class Ball:
    """Nodes within `radius` of `centre` are at distance 0."""

    centre: Floats
    weights: Floats
    radius: float = 0.0


class VectorDescriptor(Descriptor[Ball]):
    """The first `head_width` features are stored again, feature by feature, for the scan.

    Their part of the distance is its lower bound, so the most telling features come first.
    """

    step: ClassVar[float]  # what 1 in a stored byte stands for

    @abstractmethod
    def features(self, scene: Scene) -> Doubles:
        """Return (n_nodes, k) values within 127 steps of 0."""

    def head_width(self, signed: tuple[bool, ...]) -> int:
        return 0

    def feature_weights(self, matching: Matching) -> Doubles | float:
        """Return what each feature's squared difference counts for."""
        return 1.0

    def describe(self, scene: Scene) -> Arrays:
        rows = np.clip(np.rint(self.features(scene) / self.step), -127, 127).astype(np.int8)
        width = self.head_width(scene.pixels.signed)
        if width == 0:
            return {self.name: rows}
        # Transposed within the item, but shaped like the rows, so that it joins up like them.
        head = np.ascontiguousarray(rows[:, :width].T).reshape(len(rows), width)
        return {self.name: rows, f"{self.name}.head": head}

    def probe(self, example: Specimen, marks: Sequence[Specimen], matching: Matching) -> Ball:
        centre = example.row(self.name).astype(np.float64)
        weights = np.ones_like(centre) * self.feature_weights(matching) * self.step**2
        if marks:
            rows = np.array([mark.row(self.name) for mark in marks], np.float64)
            centre, emphasis = _learn(centre, rows, np.array([mark.grade for mark in marks]))
            weights *= emphasis
        return Ball(centre.astype(np.float32), weights.astype(np.float32))

    def distances(self, probe: Ball, block: Block, nodes: Longs) -> Floats:
        distances = np.empty(len(nodes), np.float32)
        rows = block.per_node(self.name, len(probe.centre))
        _row_distances(rows, nodes, probe.centre, probe.weights, probe.radius, distances)
        return distances

    def add_bounds(self, probe: Ball, block: Block, factor: float, totals: Floats) -> None:
        if type(self).head_width is not VectorDescriptor.head_width:
            head = block.per_node(f"{self.name}.head")
            width = min(head.shape[1], len(probe.centre))
            _add_head_distances(
                head.reshape(-1), head.shape[1], block.node_starts, probe.centre[:width],
                probe.weights[:width] * np.float32(factor**2), probe.radius * factor, totals,
            )  # fmt: skip


def _learn(example: Doubles, rows: Doubles, grades: Doubles) -> tuple[Doubles, Doubles]:
    """Move towards accepted rows, and stress the features on which they agree."""
    liked = np.vstack([example, rows[grades > 0]])
    shares = np.append(_EXAMPLE_WEIGHT, grades[grades > 0])
    centre = np.average(liked, 0, shares)
    emphasis = np.ones_like(centre)
    if len(liked) > 1:
        spread = np.average((liked - centre) ** 2, 0, shares) + 1
        emphasis = (shares.sum() + _DOUBT) / (shares.sum() * spread / spread.mean() + _DOUBT)
    if (grades < 0).any():
        dislike = -grades[grades < 0]
        away = centre - np.average(rows[grades < 0], 0, dislike)
        centre = centre + _REPULSION * dislike.sum() / (dislike.sum() + _DOUBT) * away
    return centre, emphasis


@kernel
def _row_distances(
    rows: Bytes, nodes: Longs, centre: Floats, weights: Floats, radius: float, distances: Floats
) -> None:
    for place in range(len(nodes)):
        row, total = rows[nodes[place]], np.float32(0)
        for feature in range(len(centre)):
            difference = np.float32(row[feature]) - centre[feature]
            total += weights[feature] * difference * difference
        distances[place] = max(np.sqrt(total) - np.float32(radius), np.float32(0))


@kernel
def _add_head_distances(
    head: Bytes, width: int, starts: Longs, centre: Floats, weights: Floats, radius: float,
    totals: Floats,
) -> None:  # fmt: skip
    widest = 0
    for item in range(len(starts) - 1):
        widest = max(widest, starts[item + 1] - starts[item])
    squares, slack, zero = np.zeros(widest, np.float32), np.float32(radius), np.float32(0)
    for item in range(len(starts) - 1):
        first, count = starts[item], starts[item + 1] - starts[item]
        for feature in range(len(centre)):
            values = head[first * width + feature * count :]
            middle, weight = centre[feature], weights[feature]
            for node in range(count):
                difference = np.float32(values[node]) - middle
                squares[node] += weight * difference * difference
        out = totals[first:]
        for node in range(count):
            out[node] += max(np.sqrt(squares[node]) - slack, zero)
            squares[node] = zero
