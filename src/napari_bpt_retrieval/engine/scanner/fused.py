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
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.lanes import (
    LANES,
    Lanes,
    below,
    broadcast,
    dots,
    larger,
    load,
    root,
    smaller,
    squares,
    store,
)
from napari_bpt_retrieval.engine.scanner.sifting import least_of
from napari_bpt_retrieval.engine.scanner.table import RegionTable

Shorts = NDArray[np.int16]

_LARGEST_SHORT, _LARGEST_SUM = 30_000, 2e9  # with room for rounding
_BATCH = 192  # strips that stay in the cache together
_PAIRS_AHEAD = 32  # are asked for early, which about covers the memory's delay
_FLAT_FROM = 4.97  # where the fraction that stands for tanh reaches 1
_PAIR_BYTES = 2 * LANES

# What the kernel knows of one column in one term. A linear term has a row for each of its columns.
_PART = np.dtype(
    [
        ("address", np.int64),
        ("n_pairs", np.int64),  # of features
        ("first_pair", np.int64),
        ("discounts", np.int64),  # their address, or 0
        ("n_linear", np.int64),  # the rows of the linear term that starts here
        ("gain", np.float32),
        ("level", np.float32),  # of a linear term, or else the radius
        ("least_discount", np.float32),
        ("floor", np.float32),
        ("height", np.float32),  # of a step, or 0
    ]
)
_AS_STORED = np.array([[[0, 0], [0, 0], [1, 0]]], np.int16)  # pairs that read a discount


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
    is_step: bool = False  # then it is (1 + tanh) / 2 of that, and else nothing below 0

    @classmethod
    def add_up(cls, terms: Sequence["LinearTerm"]) -> "LinearTerm":
        """Add up terms over different features."""
        directions = {name: each for term in terms for name, each in term.directions.items()}
        return cls(directions, sum(term.level for term in terms))

    def dots(self, features: Mapping[str, Doubles]) -> Doubles:
        return np.asarray(sum(features[name] @ each for name, each in self.directions.items()))

    def of_features(self, features: Mapping[str, Doubles]) -> Doubles:
        short = self.level - self.dots(features)
        return np.asarray((1 + np.tanh(short)) / 2 if self.is_step else np.maximum(short, 0))


class _Program(NamedTuple):
    """A distance, in whole numbers."""

    columns: list[tuple[str, int]]  # each part's, with its number of pairs
    discounted: dict[int, str]  # by part, the column of its discounts
    parts: NDArray[np.void]
    pairs: Shorts  # see `lanes.squares`


@dataclass(frozen=True, eq=False)
class FusedDistance:
    """A sum of distances, each times a factor, over the stored features that they name."""

    l2_terms: Mapping[str, tuple[WeightedL2, float]] = field(default_factory=dict)
    linear_terms: Sequence[tuple[LinearTerm, float]] = ()

    @classmethod
    def add_up(cls, distances: Sequence[Self]) -> Self:
        """Add up distances. No two may have a WeightedL2 over the same features."""
        l2_terms = {name: term for each in distances for name, term in each.l2_terms.items()}
        return cls(l2_terms, [term for each in distances for term in each.linear_terms])

    @property
    def column_names(self) -> set[str]:
        """The stored features that it reads."""
        discounts = (term.discount.name for term, _ in self.l2_terms.values() if term.discount)
        linear = (name for term, _ in self.linear_terms for name in term.directions)
        return {*self.l2_terms, *discounts, *linear}

    def add(self, table: RegionTable, ceilings: Floats, totals: Floats) -> None:
        """Add to the nodes' totals; one that passes its item's ceiling may get only that far.

        `totals` has LANES more to spare.
        """
        add_in_turn([self], table, ceilings.copy(), np.zeros(1), totals[None])

    def of(self, table: RegionTable, nodes: Longs, start: Floats | float = 0) -> Floats:
        """Return the nodes' totals from `start`, rounded just as `add` does."""
        strips, lanes = table.lanes_of(nodes)
        strips, places = np.unique(strips, return_inverse=True)
        totals = np.zeros(len(strips) * LANES, np.float32)
        totals[LANES * places + lanes] = start
        ceilings, slots = np.full(len(strips), np.inf, np.float32), np.arange(len(strips))
        _add_terms(self._parts_in(table), self._program.pairs, strips, ceilings, slots, totals)
        return np.asarray(totals[LANES * places + lanes], np.float32)

    def of_features(self, features: Mapping[str, Doubles]) -> Doubles:
        """Return the same as `of`, but for its rounding, from rows of features by column."""
        totals = sum(factor * term.of_features(features) for term, factor in self.linear_terms)
        for name, (term, factor) in self.l2_terms.items():
            found = np.sqrt(np.square(features[name] - term.centre) @ term.weights)
            found = np.maximum(found - term.radius, 0)
            if discount := term.discount:
                share = np.maximum(features[discount.name][:, 0], discount.least) / 127
                found -= share * np.maximum(found - discount.floor, 0)
            totals = totals + factor * found
        return np.asarray(totals, np.float64)

    def _parts_in(self, table: RegionTable) -> NDArray[np.void]:
        columns, discounted, parts, _ = self._program
        parts = parts.copy()
        parts["address"] = [table.address_of(*each) for each in columns]
        for row, name in discounted.items():
            parts["discounts"][row] = table.address_of(name, 1)
        return parts

    @cached_property
    def _program(self) -> _Program:
        columns, discounted, parts, pairs = [], dict[int, str](), [], [_AS_STORED]

        def add(name: str, rows: list[Doubles], *fields: float) -> None:
            filled = np.zeros((3, len(rows[0]) + len(rows[0]) % 2), np.int16)
            filled[:, : len(rows[0])] = rows
            columns.append((name, filled.shape[1] // 2))
            parts.append((0, filled.shape[1] // 2, sum(map(len, pairs)), 0, *fields))
            pairs.append(filled.reshape(3, -1, 2).transpose(1, 0, 2))

        def work(name: str) -> int:
            term = self.l2_terms[name][0]
            return len(term.centre) * (3 if term.discount else 1)

        # Cheap ones first, so that most strips pass their ceiling before the others are read.
        for name in sorted(self.l2_terms, key=work):
            l2, factor = self.l2_terms[name]
            gains, unit = _whole_gains(l2)
            least, floor = l2.discount[1:] if l2.discount else (0, 0)
            discounted |= {len(parts): l2.discount.name} if l2.discount else {}
            rows = [gains, np.rint(gains * l2.centre), 0 * gains]
            add(name, rows, 0, unit * factor, l2.radius * factor, least, floor * factor, 0)
        for linear, factor in self.linear_terms:
            gain, height = (1, factor) if linear.is_step else (factor, 0)
            for name, direction in linear.directions.items():
                steps, unit = _whole_steps(direction)
                fields = len(linear.directions), unit * gain, linear.level * gain, 0, 0, height
                add(name, [0 * steps, 0 * steps, steps], *fields)
        every_pair = np.ascontiguousarray(np.concatenate(pairs))
        return _Program(columns, discounted, np.array(parts, _PART), every_pair)


def add_in_turn(
    distances: Sequence[FusedDistance], table: RegionTable, room: Floats, caps: Doubles,
    totals: Floats,
) -> None:  # fmt: skip
    """Add each distance to its row of `totals`, to a few items at a time while they are cached.

    An item's `room` is its ceiling. After each distance, it shrinks by the item's least total, but
    by no more than that distance's cap. Where none is left, the further totals are ∞.
    """
    parts = np.concatenate([each._parts_in(table).view(np.uint8) for each in distances])
    pairs = np.concatenate([each._program.pairs for each in distances])
    lengths = [(len(each._program.parts), len(each._program.pairs)) for each in distances]
    program = parts.view(_PART), pairs, np.array([(0, 0), *lengths]).cumsum(axis=0)
    _add_in_turn(*program, table.node_starts, table.strip_starts, room, caps, totals)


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
def _add_in_turn(
    parts: NDArray[np.void], pairs: Shorts, starts: Longs, node_starts: Longs, strip_starts: Longs,
    room: Floats, caps: Doubles, totals: Floats,
) -> None:  # fmt: skip
    most, end = _BATCH + np.diff(strip_starts).max(), 0
    strips, slots = np.empty(most, np.int64), np.empty(most, np.int64)
    ceilings, sums = np.empty(most, np.float32), np.empty(most * LANES, np.float32)
    while end < len(room):
        first, count = end, 0
        while end < len(room) and count < _BATCH:
            count += strip_starts[end + 1] - strip_starts[end] if room[end] >= 0 else 0
            end += 1
        for turn in range(len(totals)):
            count, own = 0, totals[turn]
            for item in range(first, end):
                n_nodes = node_starts[item + 1] - node_starts[item] if room[item] >= 0 else 0
                ceiling = np.nextafter(room[item], np.float32(np.inf))
                for at in range(0, n_nodes, LANES):
                    store(sums, count * LANES, load(own, node_starts[item] + at))
                    strips[count], slots[count] = strip_starts[item] + at // LANES, count
                    ceilings[count] = ceiling
                    count += 1
                sums[count * LANES - -n_nodes % LANES : count * LANES] = np.inf
            terms = parts[starts[turn, 0] : starts[turn + 1, 0]]
            _add_terms(terms, pairs[starts[turn, 1] :], strips, ceilings, slots[:count], sums)
            at = 0
            for item in range(first, end):
                costs, found = own[node_starts[item] : node_starts[item + 1]], sums[at:]
                if room[item] < 0:
                    costs[: len(costs) if turn else 0] = np.inf
                    continue
                for node in range(len(costs)):
                    costs[node] = found[node]
                at += (strip_starts[item + 1] - strip_starts[item]) * LANES
                room[item] -= min(least_of(costs), caps[turn]) if caps[turn] else 0.0


@inner_kernel
def _add_terms(
    parts: NDArray[np.void], pairs: Shorts, strips: Longs, ceilings: Floats, live: Longs,
    sums: Floats,
) -> None:  # fmt: skip
    # Slot n has the strip strips[n], and 64 of `sums`. It is live until all pass its ceiling.
    n_live, row = len(live), 0
    while row < len(parts) and n_live:
        n_linear, n_before, n_live = parts[row]["n_linear"], n_live, 0
        ahead = 1 + _PAIRS_AHEAD // parts[row]["n_pairs"]
        for turn in range(n_before):
            slot, later = live[turn], strips[live[min(turn + ahead, n_before - 1)]]
            if n_linear:
                found = _shortfalls(parts, row, pairs, strips[slot], later)
            else:
                found = _l2_distances(parts[row], pairs, strips[slot], later)
            found += load(sums, slot * LANES)
            store(sums, slot * LANES, found)
        for slot in live[:n_before]:  # apart, so that no strip waits for the one before it
            live[n_live] = slot
            n_live += below(load(sums, slot * LANES), ceilings[slot]) != 0
        row += max(n_linear, 1)


@inner_kernel
def _l2_distances(part: np.void, pairs: Shorts, strip: int, later: int) -> Lanes:
    address, count, discounts = part["address"], part["n_pairs"], part["discounts"]
    here, ahead = address + strip * count * _PAIR_BYTES, address + later * count * _PAIR_BYTES
    found = root(squares(here, pairs, part["first_pair"], count, ahead))
    found = larger(found * part["gain"] - part["level"], 0)
    if not discounts:
        return found
    stored = dots(discounts + strip * _PAIR_BYTES, pairs, 0, 1, discounts + later * _PAIR_BYTES)
    trust = 1 - larger(stored, part["least_discount"]) * (1 / 127)
    excess = larger(found - part["floor"], 0)
    return (found - excess) + excess * trust


@inner_kernel
def _shortfalls(
    parts: NDArray[np.void], first: int, pairs: Shorts, strip: int, later: int
) -> Lanes:
    shortfalls = broadcast(parts[first]["level"])
    for row in range(first, first + parts[first]["n_linear"]):
        address, count = parts[row]["address"], parts[row]["n_pairs"]
        here, ahead = address + strip * count * _PAIR_BYTES, address + later * count * _PAIR_BYTES
        found = dots(here, pairs, parts[row]["first_pair"], count, ahead)
        shortfalls = shortfalls - found * parts[row]["gain"]
    if not parts[first]["height"]:
        return larger(shortfalls, 0)
    # Lambert's continued fraction gives tanh to within 0.0001.
    x = smaller(larger(shortfalls, -_FLAT_FROM), _FLAT_FROM)
    xx = x * x
    odd, even = ((xx + 378) * xx + 17325) * xx + 135135, ((xx * 28 + 3150) * xx + 62370) * xx
    half = parts[first]["height"] / 2
    return larger(x * odd / (even + 135135) * half + half, 0)
