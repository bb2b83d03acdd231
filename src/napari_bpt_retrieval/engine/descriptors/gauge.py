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
from napari_bpt_retrieval.engine.lanes import (
    LANES,
    dots,
    larger,
    load,
    lowest,
    root,
    spread,
    squares,
    store,
)
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

Shorts = NDArray[np.int16]

_LARGEST_SHORT, _LARGEST_SUM = 30_000, 2e9  # with room for rounding
_BATCH, _AHEAD = 128, 3  # strips: that stay in the cache together, and that are fetched early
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

    def add(self, block: Block, ceilings: Floats, totals: Floats) -> None:
        """Add to the nodes' totals; one that passes its item's ceiling may get only that far.

        `totals` has LANES more to spare.
        """
        ceilings = ceilings[block.strip_items]
        strips = np.flatnonzero(ceilings >= 0)
        self._run(block, strips, block.strip_nodes[strips], ceilings[strips], totals)

    def of(self, block: Block, nodes: Longs, start: Floats | float = 0) -> Floats:
        """Return the nodes' totals from `start`, rounded just as `add` does."""
        strips, lanes = block.lanes_of(nodes)
        strips, places = np.unique(strips, return_inverse=True)
        totals = np.zeros(len(strips) * LANES, np.float32)
        totals[LANES * places + lanes] = start
        ceilings = np.full(len(strips), np.inf, np.float32)
        self._run(block, strips, LANES * np.arange(len(strips)), ceilings, totals)
        return np.asarray(totals[LANES * places + lanes], np.float32)

    def _run(
        self, block: Block, strips: Longs, places: Longs, ceilings: Floats, totals: Floats
    ) -> None:
        names, sizes, factors, pairs = self._tables
        sizes = sizes.copy()
        for row, (name, doubt) in zip(sizes, names, strict=True):
            row[_ADDRESS] = block.address_of(name, row[_PAIRS])
            row[_DOUBTS] = block.address_of(doubt.name, 1) if doubt else 0
        level = self.slope[0].level * self.slope[1]
        _add(sizes, factors, pairs, level, block.strip_nodes, strips, places, ceilings, totals)

    @cached_property
    def _tables(self) -> tuple[list[tuple[str, Doubt | None]], Longs, Floats, Shorts]:
        slope, steepness = self.slope
        names, sizes, factors = [], [], []
        pairs = [np.array([[[0, 0], [0, 0], [1, 0]]])]  # reads a doubt as it is
        work = {name: len(b.centre) * (2 if b.doubt else 1) for name, (b, _) in self.balls.items()}
        # Cheap ones first, so that most strips pass their ceiling before the dear ones are read.
        for name in sorted({**self.balls, **slope.directions}, key=lambda n: work.get(n, np.inf)):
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
    places: Longs, ceilings: Floats, totals: Floats,
) -> None:  # fmt: skip
    sums, live = np.empty(_BATCH * LANES, np.float32), np.empty(_BATCH, np.int64)
    for first in range(0, len(strips), _BATCH):
        batch = strips[first : first + _BATCH]
        for slot in range(len(batch)):
            live[slot] = slot
            store(sums, slot * LANES, load(totals, places[first + slot]))
            for lane in range(firsts[batch[slot] + 1] - firsts[batch[slot]], LANES):
                sums[slot * LANES + lane] = np.inf
        n_live = len(batch)
        for part in range(len(sizes)):
            count, row, at = sizes[part, _PAIRS], sizes[part, _FIRST], sizes[part, _ADDRESS]
            gain, radius, stride = factors[part, _GAIN], factors[part, _RADIUS], count * 2 * LANES
            n_before, n_live = (n_live, 0) if gain else (0, n_live)
            for turn in range(n_before):
                slot, later = live[turn], batch[live[min(turn + _AHEAD, n_before - 1)]]
                found = squares(at + batch[slot] * stride, pairs, row, count, at + later * stride)
                found = larger(root(found) * gain - radius, 0)
                if sizes[part, _DOUBTS]:
                    here = sizes[part, _DOUBTS] + batch[slot] * 2 * LANES
                    doubts = dots(here, pairs, 0, 1, sizes[part, _DOUBTS] + later * 2 * LANES)
                    trust = 1 - larger(doubts, factors[part, _LEAST]) * (1 / 127)
                    excess = larger(found - factors[part, _FLOOR], 0)
                    found = (found - excess) + excess * trust
                found += load(sums, slot * LANES)
                store(sums, slot * LANES, found)
                live[n_live] = slot
                n_live += lowest(found) <= ceilings[first + slot]
        for slot in live[:n_live]:
            shortfall = spread(level)
            for part in range(len(sizes)):
                if factors[part, _SLOPE]:
                    count, stride = sizes[part, _PAIRS], sizes[part, _PAIRS] * 2 * LANES
                    at = sizes[part, _ADDRESS] + batch[slot] * stride
                    found = dots(at, pairs, sizes[part, _FIRST], count, at + stride)
                    shortfall = shortfall - found * factors[part, _SLOPE]
            store(sums, slot * LANES, load(sums, slot * LANES) + larger(shortfall, 0))
        for slot in range(len(batch)):
            place, filled = places[first + slot], firsts[batch[slot] + 1] - firsts[batch[slot]]
            if filled == LANES:
                store(totals, place, load(sums, slot * LANES))
            else:
                for lane in range(filled):
                    totals[place + lane] = sums[slot * LANES + lane]
