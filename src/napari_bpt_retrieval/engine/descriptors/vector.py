"""Descriptors that are a short row of bytes, compared by weighted Euclidean distance."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.block import Block, Longs, require
from napari_bpt_retrieval.engine.descriptors.structure import Arrays
from napari_bpt_retrieval.engine.kernels import kernel, prefetch
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

Bytes = NDArray[np.int8]

_LANES = 64
_EXAMPLE_WEIGHT = 1.0  # of the painted example, against an accepted hit's 1
_REPULSION = 0.3
_DOUBT = 2.0  # marks' worth of belief that a feature's spread is the descriptor's average


@dataclass(frozen=True, eq=False)
class Ball:
    """Nodes within `radius` of `centre` are at distance 0."""

    centre: Floats
    weights: Floats
    radius: float = 0.0


class VectorDescriptor(Descriptor[Ball]):
    """The first `head_width` features are stored again for the scan, 64 nodes side by side.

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
        head = np.zeros((-(-len(rows) // _LANES) * _LANES, width), np.int8)
        head[: len(rows)] = rows[:, :width]
        tiles = head.reshape(-1, _LANES, width).transpose(0, 2, 1)
        return {self.name: rows, f"{self.name}.head": np.ascontiguousarray(tiles)}

    def probe(self, example: Specimen, marks: Sequence[Specimen], matching: Matching) -> Ball:
        centre = example.typical_row(self.name)
        weights = np.ones_like(centre) * self.feature_weights(matching) * self.step**2
        if marks:
            rows = np.array([mark.row(self.name) for mark in marks], np.float64)
            centre, emphasis = _learn(centre, rows, np.array([mark.grade for mark in marks]))
            weights *= emphasis
        return Ball(centre.astype(np.float32), weights.astype(np.float32))

    def distances(self, probe: Ball, block: Block, nodes: Longs) -> Floats:
        return self._measure(probe, block, nodes, 0)

    def gaps(self, probe: Ball, block: Block, nodes: Longs) -> Floats | None:
        if not self._has_head:
            return self.distances(probe, block, nodes)
        width = block.columns.array(f"{self.name}.head").shape[1]
        return None if width == len(probe.centre) else self._measure(probe, block, nodes, width)

    def add_bounds(self, probe: Ball, block: Block, factor: float, totals: Floats) -> None:
        if self._has_head:
            head = block.columns.array(f"{self.name}.head")
            require(head.shape[1] <= len(probe.centre) and head.shape[2] == _LANES)
            sound = _add_head_distances(
                head.reshape(-1), head.shape[1], block.node_starts, probe.centre,
                np.sqrt(probe.weights) * np.float32(factor), probe.radius * factor, totals,
            )  # fmt: skip
            require(sound)

    @property
    def _has_head(self) -> bool:
        return self.head_width((False,)) > 0

    def _measure(self, probe: Ball, block: Block, nodes: Longs, less_head: int) -> Floats:
        distances = np.empty(len(nodes), np.float32)
        rows = block.per_node(self.name, len(probe.centre))
        _row_distances(rows, nodes, probe.centre, probe.weights, probe.radius, less_head, distances)
        return distances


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
    rows: Bytes, nodes: Longs, centre: Floats, weights: Floats, radius: float, less_head: int,
    distances: Floats,
) -> None:  # fmt: skip
    slack, zero = np.float32(radius), np.float32(0)
    for place in range(len(nodes)):
        prefetch(rows, nodes[min(place + 16, len(nodes) - 1)] * rows.shape[1])
        node, head, tail = np.uint64(nodes[place]), zero, zero
        for feature in range(np.uint64(less_head)):
            difference = np.float32(rows[node, feature]) - centre[feature]
            head += weights[feature] * difference * difference
        for feature in range(np.uint64(less_head), np.uint64(len(centre))):
            difference = np.float32(rows[node, feature]) - centre[feature]
            tail += weights[feature] * difference * difference
        distances[place] = max(np.sqrt(head + tail) - slack, zero) - max(
            np.sqrt(head) - slack, zero
        )


@kernel
def _add_head_distances(
    head: Bytes, width: int, starts: Longs, centre: Floats, gains: Floats, radius: float,
    totals: Floats,
) -> bool:  # fmt: skip
    # Unsigned indices spare numba its check for negative ones, which would stop vectorising.
    squares, slack, zero = np.zeros(_LANES, np.float32), np.float32(radius), np.float32(0)
    lanes, end = np.uint64(_LANES), 0
    for item in range(len(starts) - 1):
        for first in range(starts[item], starts[item + 1], _LANES):
            end += width * _LANES
            if end > len(head):
                return False
            at, count = np.uint64(first), np.uint64(min(_LANES, starts[item + 1] - first))
            for feature in range(width):
                values = np.uint64(end - (width - feature) * _LANES)
                middle, gain = centre[feature], gains[feature]
                prefetch(head, end + 2048 + feature * _LANES)
                for lane in range(lanes):
                    difference = (np.float32(head[values + lane]) - middle) * gain
                    squares[lane] += difference * difference
            if count == lanes:  # a loop of fixed length is much quicker
                for lane in range(lanes):
                    totals[at + lane] += max(np.sqrt(squares[lane]) - slack, zero)
            else:
                for lane in range(count):
                    totals[at + lane] += max(np.sqrt(squares[lane]) - slack, zero)
            for lane in range(lanes):
                squares[lane] = zero
    return end == len(head)
