"""The distances of all vector descriptors, in one pass at the speed of memory.

Probes are rounded to whole numbers, to about 1%, because a processor multiplies those twice as
fast as floats, and their sums are the same in any order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.lanes import (
    LANES,
    broadcast,
    dots,
    larger,
    load,
    lowest,
    root,
    squares,
    store,
)
from napari_bpt_retrieval.engine.scanner.table import RegionTable

Shorts = NDArray[np.int16]

_LARGEST_SHORT, _LARGEST_SUM = 30_000, 2e9  # with room for rounding
_BATCH, _AHEAD = 96, 3  # strips: that stay in the cache together, and that are fetched early
_PAIRS, _FIRST, _ADDRESS, _DISCOUNTS, _LINEAR = range(5)
_GAIN, _RADIUS, _SLOPE, _LEAST, _FLOOR = range(5)


class Discount(NamedTuple):
    """Lowers a distance towards `floor`, the more as a stored feature nears 127."""

    name: str
    least: float  # the query's own discount, which holds for every node
    floor: float


@dataclass(frozen=True, eq=False)
class WeightedL2:
    """Weighted Euclidean distance. Nodes within `radius` of `centre` are at 0."""

    centre: Doubles
    weights: Doubles
    radius: float = 0.0
    discount: Discount | None = None


class LinearTerm(NamedTuple):
    """How far a node's dot product with `directions` falls short of `level`."""

    directions: Mapping[str, Doubles]
    level: float

    @classmethod
    def joined(cls, terms: Sequence["LinearTerm"]) -> "LinearTerm":
        """Add up terms over different features."""
        directions = {name: each for term in terms for name, each in term.directions.items()}
        return cls(directions, sum(term.level for term in terms))

    def dots(self, features: Mapping[str, Doubles]) -> Doubles:
        return np.asarray(sum(features[name] @ each for name, each in self.directions.items()))


@dataclass(frozen=True, eq=False)
class FusedDistance:
    """A sum of distances, each times a factor, over the stored features that they name."""

    l2_terms: Mapping[str, tuple[WeightedL2, float]] = field(default_factory=dict)
    linear_terms: Sequence[tuple[LinearTerm, float]] = ()

    @classmethod
    def joined(cls, distances: Sequence[Self]) -> Self:
        """Add up distances. No two may have a WeightedL2 over the same features."""
        l2_terms = {name: term for each in distances for name, term in each.l2_terms.items()}
        return cls(l2_terms, [term for each in distances for term in each.linear_terms])

    def add(self, table: RegionTable, ceilings: Floats, totals: Floats) -> None:
        """Add to the nodes' totals; one that passes its item's ceiling may get only that far.

        `totals` has LANES more to spare.
        """
        ceilings = ceilings[table.strip_items]
        strips = np.flatnonzero(ceilings >= 0)
        self._run(table, strips, table.strip_nodes[strips], ceilings[strips], totals)

    def of(self, table: RegionTable, nodes: Longs, start: Floats | float = 0) -> Floats:
        """Return the nodes' totals from `start`, rounded just as `add` does."""
        strips, lanes = table.lanes_of(nodes)
        strips, places = np.unique(strips, return_inverse=True)
        totals = np.zeros(len(strips) * LANES, np.float32)
        totals[LANES * places + lanes] = start
        ceilings = np.full(len(strips), np.inf, np.float32)
        self._run(table, strips, LANES * np.arange(len(strips)), ceilings, totals)
        return np.asarray(totals[LANES * places + lanes], np.float32)

    def of_features(self, features: Mapping[str, Doubles]) -> Doubles:
        """Return the same as `of`, but for its rounding, from rows of features by column."""
        totals = sum(
            factor * np.maximum(term.level - term.dots(features), 0)
            for term, factor in self.linear_terms
        )
        for name, (term, factor) in self.l2_terms.items():
            found = np.sqrt(np.square(features[name] - term.centre) @ term.weights)
            found = np.maximum(found - term.radius, 0)
            if discount := term.discount:
                share = np.maximum(features[discount.name][:, 0], discount.least) / 127
                found -= share * np.maximum(found - discount.floor, 0)
            totals = totals + factor * found
        return np.asarray(totals, np.float64)

    def _run(
        self, table: RegionTable, strips: Longs, places: Longs, ceilings: Floats, totals: Floats
    ) -> None:
        names, sizes, factors, pairs = self._tables
        sizes = sizes.copy()
        for row, (name, discount) in zip(sizes, names, strict=True):
            row[_ADDRESS] = table.address_of(name, row[_PAIRS])
            row[_DISCOUNTS] = table.address_of(discount.name, 1) if discount else 0
        levels = np.array([term.level * factor for term, factor in self.linear_terms], np.float32)
        _add(sizes, factors, pairs, levels, table.strip_nodes, strips, places, ceilings, totals)

    @cached_property
    def _tables(self) -> tuple[list[tuple[str, Discount | None]], Longs, Floats, Shorts]:
        names, sizes, factors = [], [], []
        pairs = [np.array([[[0, 0], [0, 0], [1, 0]]])]  # reads a discount as it is

        def add(name: str, rows: Doubles, discount: Discount | None, linear: int) -> None:
            names.append((name, discount))
            filled = np.zeros((3, rows.shape[1] + rows.shape[1] % 2))
            filled[:, : rows.shape[1]] = rows
            sizes.append([filled.shape[1] // 2, sum(map(len, pairs)), 0, 0, linear])
            pairs.append(filled.reshape(3, -1, 2).transpose(1, 0, 2))

        def work(name: str) -> int:
            term = self.l2_terms[name][0]
            return len(term.centre) * (2 if term.discount else 1)

        # Cheap ones first, so that most strips pass their ceiling before the others are read.
        for name in sorted(self.l2_terms, key=work):
            l2, factor = self.l2_terms[name]
            (gains, unit), (least, floor) = (
                _whole_gains(l2),
                l2.discount[1:] if l2.discount else (0, 0),
            )
            add(name, np.array([gains, np.rint(gains * l2.centre), 0 * gains]), l2.discount, -1)
            factors.append([unit * factor, l2.radius * factor, 0, least, floor * factor])
        for number, (linear, factor) in enumerate(self.linear_terms):
            for name, direction in linear.directions.items():
                steps, unit = _whole_steps(direction)
                add(name, np.array([0 * steps, 0 * steps, steps]), None, number)
                factors.append([0, 0, unit * factor, 0, 0])
        return (
            names,
            np.array(sizes, np.int64).reshape(-1, 5),
            np.array(factors, np.float32).reshape(-1, 5),
            np.ascontiguousarray(np.concatenate(pairs), np.int16),
        )


def _whole_gains(l2: WeightedL2) -> tuple[Doubles, float]:
    """Return the largest whole gains that cannot overflow, and what 1 of them stands for."""
    gains = np.sqrt(l2.weights)
    reach = gains * (128 + abs(l2.centre))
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
    sizes: Longs, factors: Floats, pairs: Shorts, levels: Floats, firsts: Longs, strips: Longs,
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
                if sizes[part, _DISCOUNTS]:
                    here = sizes[part, _DISCOUNTS] + batch[slot] * 2 * LANES
                    discounts = dots(here, pairs, 0, 1, sizes[part, _DISCOUNTS] + later * 2 * LANES)
                    trust = 1 - larger(discounts, factors[part, _LEAST]) * (1 / 127)
                    excess = larger(found - factors[part, _FLOOR], 0)
                    found = (found - excess) + excess * trust
                found += load(sums, slot * LANES)
                store(sums, slot * LANES, found)
                live[n_live] = slot
                n_live += lowest(found) <= ceilings[first + slot]
        for linear in range(len(levels)):
            n_before, n_live = n_live, 0
            for turn in range(n_before):
                slot, later = live[turn], batch[live[min(turn + 1, n_before - 1)]]
                shortfall = broadcast(levels[linear])
                for part in range(len(sizes)):
                    if sizes[part, _LINEAR] == linear:
                        count, at = sizes[part, _PAIRS], sizes[part, _ADDRESS]
                        here, ahead = (
                            at + batch[slot] * count * 2 * LANES,
                            at + later * count * 2 * LANES,
                        )
                        found = dots(here, pairs, sizes[part, _FIRST], count, ahead)
                        shortfall = shortfall - found * factors[part, _SLOPE]
                found = load(sums, slot * LANES) + larger(shortfall, 0)
                store(sums, slot * LANES, found)
                live[n_live] = slot
                n_live += lowest(found) <= ceilings[first + slot]
        for slot in range(len(batch)):
            place, filled = places[first + slot], firsts[batch[slot] + 1] - firsts[batch[slot]]
            if filled == LANES:
                store(totals, place, load(sums, slot * LANES))
            else:
                for lane in range(filled):
                    totals[place + lane] = sums[slot * LANES + lane]
