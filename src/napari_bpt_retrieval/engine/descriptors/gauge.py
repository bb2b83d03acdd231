"""The distances of all vector descriptors, in one pass at the speed of memory.

Probes are rounded to whole numbers, to about 1%, because a processor multiplies those twice as
fast as floats, and their sums are the same in any order.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors.block import Block, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.lanes import LANES, larger, load, measure, root, spread, store
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

Shorts = NDArray[np.int16]

_LARGEST_SHORT, _LARGEST_SUM = 30_000, 2e9  # with room for rounding
_PAIRS, _FIRST, _ADDRESS, _DOUBTS = range(4)
_GAIN, _RADIUS, _SLOPE, _LEAST, _FLOOR = range(5)


class Doubt(NamedTuple):
    """Forgives a distance, down to `floor`, by a stored feature that runs from 0 to 127."""

    name: str
    least: float  # the query's own doubt, which holds for every node
    floor: float


@dataclass(frozen=True, eq=False)
class Ball:
    """Weighted Euclidean distance. Nodes within `radius` of `centre` are at 0."""

    centre: Doubles
    weights: Doubles
    radius: float = 0.0
    doubt: Doubt | None = None


class Slope(NamedTuple):
    """How far a node's dot product with `directions` falls short of `level`."""

    directions: Mapping[str, Doubles]
    level: float


_FLAT = Slope({}, 0.0)


@dataclass(frozen=True, eq=False)
class Gauge:
    """A sum of distances, each times a factor, over the stored features that they name."""

    balls: Mapping[str, tuple[Ball, float]] = field(default_factory=dict)
    slope: tuple[Slope, float] = (_FLAT, 0.0)

    @classmethod
    def joined(cls, gauges: Iterable[Self]) -> Self:
        gauges = list(gauges)
        (slope,) = [gauge.slope for gauge in gauges if gauge.slope[1]] or [(_FLAT, 0.0)]
        return cls({name: ball for gauge in gauges for name, ball in gauge.balls.items()}, slope)

    def add(self, block: Block, items: NDArray[np.bool_], totals: Floats) -> None:
        """Add to the nodes' totals, where `items` is set. `totals` has LANES more to spare."""
        strips = np.flatnonzero(items[block.strip_items])
        self._run(block, strips, block.strip_nodes[strips], totals)

    def of(self, block: Block, nodes: Longs) -> Floats:
        strips, lanes = block.lanes_of(nodes)
        strips, places = np.unique(strips, return_inverse=True)
        totals = np.zeros(len(strips) * LANES, np.float32)
        self._run(block, strips, LANES * np.arange(len(strips)), totals)
        return np.asarray(totals[LANES * places + lanes], np.float32)

    def _run(self, block: Block, strips: Longs, places: Longs, totals: Floats) -> None:
        names, sizes, factors, pairs = self._tables
        sizes = sizes.copy()
        for row, (name, doubt) in zip(sizes, names, strict=True):
            row[_ADDRESS] = block.address_of(name, row[_PAIRS])
            row[_DOUBTS] = block.address_of(doubt.name, 1) if doubt else 0
        level = self.slope[0].level * self.slope[1]
        _add(sizes, factors, pairs, level, block.strip_nodes, strips, places, totals)

    @cached_property
    def _tables(self) -> tuple[list[tuple[str, Doubt | None]], Longs, Floats, Shorts]:
        slope, steepness = self.slope
        names, sizes, factors = [], [], []
        pairs = [np.array([[[0, 0], [0, 0], [1, 0]]])]  # reads a doubt as it is
        for name in {**self.balls, **slope.directions}:
            direction = slope.directions.get(name)
            flat = np.zeros_like(self.balls[name][0].centre if direction is None else direction)
            ball, factor = self.balls.get(name) or (Ball(flat, flat), 0.0)
            gains, gain_unit = _whole_gains(ball)
            steps, step_unit = _whole_steps(flat if direction is None else direction)
            rows = np.zeros((3, len(flat) + len(flat) % 2))
            rows[:, : len(flat)] = gains, np.rint(gains * ball.centre), steps
            least, floor = ball.doubt[1:] if ball.doubt else (0, 0)
            names.append((name, ball.doubt))
            sizes.append([rows.shape[1] // 2, sum(map(len, pairs)), 0, 0])
            gain, radius = gain_unit * factor, ball.radius * factor
            factors.append([gain, radius, step_unit * steepness, least, floor * factor])
            pairs.append(rows.reshape(3, -1, 2).transpose(1, 0, 2))
        return (
            names,
            np.array(sizes, np.int64).reshape(-1, 4),
            np.array(factors, np.float32).reshape(-1, 5),
            np.ascontiguousarray(np.concatenate(pairs), np.int16),
        )


def _whole_gains(ball: Ball) -> tuple[Doubles, float]:
    """Return the largest whole gains that cannot overflow, and what 1 of them stands for."""
    gains = np.sqrt(ball.weights)
    reach = gains * (128 + abs(ball.centre))
    unit = max(reach.max() / _LARGEST_SHORT, np.sqrt(reach @ reach / _LARGEST_SUM), 1e-30)
    # Rounded down, and then scaled so that even gains are exact.
    whole = np.floor(gains / unit)
    return whole, float(gains.sum() / max(whole.sum(), 1))


def _whole_steps(direction: Doubles) -> tuple[Doubles, float]:
    sizes = abs(direction)
    unit = max(sizes.max() / _LARGEST_SHORT, 128 * sizes.sum() / _LARGEST_SUM, 1e-30)
    return np.rint(direction / unit), float(unit)


@kernel
def _add(
    sizes: Longs, factors: Floats, pairs: Shorts, level: float, firsts: Longs, strips: Longs,
    places: Longs, totals: Floats,
) -> None:  # fmt: skip
    present = np.zeros(2 * LANES, np.float32)
    present[:LANES] = 1
    for turn, strip in enumerate(strips):
        total, shortfall = spread(0), spread(level)
        for part in range(len(sizes)):
            count = sizes[part, _PAIRS]
            at = sizes[part, _ADDRESS] + strip * count * 2 * LANES
            squares, dots = measure(at, pairs, sizes[part, _FIRST], count)
            distances = larger(root(squares) * factors[part, _GAIN] - factors[part, _RADIUS], 0)
            if sizes[part, _DOUBTS]:
                doubts = measure(sizes[part, _DOUBTS] + strip * 2 * LANES, pairs, 0, 1)[1]
                trust = 1 - larger(doubts, factors[part, _LEAST]) * (1 / 127)
                excess = larger(distances - factors[part, _FLOOR], 0)
                distances = (distances - excess) + excess * trust
            total += distances
            shortfall = shortfall - dots * factors[part, _SLOPE]
        filled = load(present, LANES - (firsts[strip + 1] - firsts[strip]))
        total = (total + larger(shortfall, 0)) * filled
        store(totals, places[turn], load(totals, places[turn]) + total)
