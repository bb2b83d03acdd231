"""The cheapest targets of each image by Eq. 6.12, found by branch and bound.

The papers' three stages are all here: candidates come sorted by appearance; each in turn is the
reference that scales the query; and the other regions are picked greedily. The search then goes
on from the greedy answer until nothing cheaper can exist.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.lanes import (
    LANES,
    broadcast,
    larger,
    load,
    lowest,
    root,
    smaller,
    store,
)

MOST_STEPS = 4_000_000
"""Steps for one image, after which its targets are the best found, not proven."""

_STEPS_PER_TARGET = 2_000  # past the limit, each further target still gets its greedy answer
_STEPS_PER_CALL = 500_000  # between looks at Stop
_LOOKS_PER_STEP = 32  # looking at a candidate is much cheaper than a branch
_CONTACTS_PER_STEP = 64
_BINS = 64  # of an image's width, in which candidates are filed
MISSING = -1
NOWHERE = np.ones(9)  # a place for a missing region

# The columns of a table of candidates. A table of query regions has ξ for its COST.
COST, ROW, COLUMN, SIZE, START, STOP, REGION, CORE_FIRST, CORE_LAST = range(9)
_AXES = 4  # where those of a query region start


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the query's regions lie, and what it costs to depart from that."""

    regions: Doubles  # (k, 10): ξ (infinite if required), row, column, size, axes
    poses: Doubles  # (n, 2, 2): the rotations and reflections to try
    position_weight: float  # ω_struct · ω_relpos
    size_weight: float  # ω_struct · (1 - ω_relpos)
    # A position error is the square of a distance in this unit, scaled with the query: parts may
    # shift a little, but not far. If 0, it is the papers' distance in the image's sides.
    extent: float
    disjoint: bool = True  # whether further targets share no leaf, or only are no repeats (6.6.7)
    turn_weight: float = 0.0  # how much a part that is not turned as the pose is adds to its ε_pos
    # (k, k, 2): the least and the most of the shorter outline that two regions may have in common.
    relations: Doubles | None = None
    relation_weight: float = 0.0  # what a region costs that breaks its relations to all the others

    @property
    def pair_cost(self) -> float:
        """What one broken relation adds to the sum over the regions."""
        return 0.0 if self.relations is None else 2 * self.relation_weight / (len(self.regions) - 1)

    def broken_relations(self, spans: Doubles, present: Bools, contacts: Longs) -> Doubles:
        """Return the share of its relations that each region breaks, matched to these leaves."""
        assert self.relations is not None
        broken = np.zeros(len(spans))
        for one, other in itertools.combinations(np.flatnonzero(present).tolist(), 2):
            low, high = self.relations[one, other]
            share = _shared_outline(contacts, spans[one], spans[other])
            broken[[one, other]] += not low <= share <= high
        return broken / (len(spans) - 1)

    @cached_property
    def posed_axes(self) -> Doubles:
        """The query regions' axes in the first pose, then in the second, and so on: (n · k, 6)."""
        axes = self.regions[:, _AXES::2] + 1j * self.regions[:, _AXES + 1 :: 2]
        is_mirrored = np.linalg.det(self.poses)[:, None, None] < 0
        turn = (self.poses[:, 1, 1] + 1j * self.poses[:, 0, 1])[:, None, None]
        posed = np.where(is_mirrored, axes.conj(), axes) * turn ** (2 + np.arange(axes.shape[1]))
        return np.ascontiguousarray(posed).view(np.float64).reshape(len(self.poses) * len(axes), -1)

    def errors(
        self, places: Doubles, reference: int, pose: int, image_shape: Doubles
    ) -> tuple[Doubles, Doubles]:
        """Return ε_pos and ε_size of regions matched at `places`: row, column, size, axes."""
        query = self.regions[:, ROW:]
        scale = places[reference, 2] / query[reference, 2]
        offsets = (query[:, :2] - query[reference, :2]) @ self.poses[pose].T
        miss = places[:, :2] - places[reference, :2] - scale * offsets
        ratio = places[:, 2] / (scale * query[:, 2])
        unit = self.extent * scale if self.extent else image_shape
        error = np.hypot(*(miss / unit).T) ** (2 if self.extent else 1)
        if self.turn_weight:
            axes = np.ascontiguousarray(places[:, _AXES - ROW :])
            posed = self.posed_axes[pose * len(axes) :]
            error += [self.turn_weight * _misturn(axes, n, posed, n) for n in range(len(axes))]
        return error, np.maximum(ratio, 1 / ratio) - 1

    def best_fit(self, places: Doubles, present: Bools, image_shape: Doubles) -> tuple[int, int]:
        """Return the reference and the pose that suit the `present` ones of `places` best."""

        def cost(fit: tuple[int, int]) -> float:
            position, size = self.errors(places, *fit, image_shape)
            return float((self.position_weight * position + self.size_weight * size)[present].sum())

        fits = itertools.product(np.flatnonzero(present).tolist(), range(len(self.poses)))
        return min(fits, key=cost) if len(places) > 1 else (0, 0)


def poses_for(rotations: int, mirrored: bool) -> Doubles:
    """Return `rotations` even turns, starting with none, and the same again mirrored."""
    angles = 2 * np.pi * np.arange(rotations) / rotations
    cos, sin = np.cos(angles), np.sin(angles)
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    return np.ascontiguousarray(np.concatenate([turns, turns * [1, -1]]) if mirrored else turns)


class Matches(NamedTuple):
    """Targets, by image and cheapest first within each."""

    next_image: int  # where to go on
    proven: bool
    costs: Doubles  # (n,)
    images: Longs
    references: Longs
    poses: Longs
    candidates: Longs  # (n, k): rows of the table, or MISSING


class _Relations(NamedTuple):
    """What the kernels need to hold the regions of one image to their relations."""

    ranges: Doubles
    contacts: Longs
    pair_cost: float


def match_layout(
    layout: Layout,
    table: Doubles,
    starts: Longs,
    image_shapes: Doubles,
    limits: Longs,
    threshold: float,
    first_image: int = 0,
    enough: int = 1024,
    axes: Doubles | None = None,
    contacts: Callable[[int], Longs] | None = None,
) -> Matches:
    """Find up to limits[i] targets under `threshold` in image i, for a moment's worth of images.

    Image i has the candidates table[starts[i]:starts[i + 1]], sorted by COST, which is
    (1 - ω_struct) · S_single. The call also returns once it has `enough` targets. A layout with
    a `turn_weight` needs the candidates' `axes`, and one with relations needs each image's
    `RegionTable.contacts`.
    """
    axes = np.zeros((len(table), 0)) if axes is None else axes
    if not layout.pair_cost:
        return _match(
            layout, table, axes, starts, image_shapes, limits, threshold, first_image, enough
        )
    # Relations only add to a cost, so only images that have a target without them are looked into.
    assert contacts is not None
    free, firsts = replace(layout, relations=None), np.minimum(limits, 1)
    hopeful = _match(
        free, table, axes, starts, image_shapes, firsts, threshold, first_image, enough
    )
    found, next_image = list[Matches](), hopeful.next_image
    for image in hopeful.images.tolist():
        if sum(len(each.costs) for each in found) >= enough:
            next_image = image
            break
        only = limits[: image + 1]
        found.append(
            _match(
                layout,
                table,
                axes,
                starts,
                image_shapes,
                only,
                threshold,
                image,
                1,
                contacts(image),
            )
        )
    proven = all(each.proven for each in (hopeful, *found))
    columns = zip(*(each[2:] for each in found or [hopeful]), strict=True)
    return Matches(next_image, proven, *map(np.concatenate, columns))


def _match(
    layout: Layout, table: Doubles, axes: Doubles, starts: Longs, image_shapes: Doubles,
    limits: Longs, threshold: float, first_image: int, enough: int, contacts: Longs | None = None,
) -> Matches:  # fmt: skip
    n_regions = len(layout.regions)
    relations = _Relations(
        np.zeros((0, 0, 2)) if layout.relations is None else layout.relations,
        np.zeros((0, 3), np.int64) if contacts is None else contacts,
        float(layout.pair_cost),
    )
    room = enough + int(limits.max())
    costs, found = np.empty(room), np.empty((room, 3 + n_regions), np.int64)
    turn_weight = layout.position_weight * layout.turn_weight
    weights = np.array(
        [layout.position_weight, layout.size_weight, layout.extent, turn_weight, 0, 0]
    )
    state = np.array([first_image, 0, enough, layout.disjoint, MOST_STEPS], np.int64)
    if n_regions == 1 and layout.disjoint and not turn_weight:
        count = _take_disjoint(table, starts, limits, threshold, state, costs, found)
    else:
        count = _match_images(
            table, axes, starts, image_shapes, limits, layout.regions, layout.poses,
            layout.posed_axes, weights, relations, threshold * n_regions, state, costs, found,
        )  # fmt: skip
    found = found[:count]
    return Matches(
        int(state[_IMAGE]), not state[_UNPROVEN], costs[:count] / n_regions,
        found[:, 0], found[:, 1], found[:, 2], found[:, 3:],
    )  # fmt: skip


_ROOM = 2e-4  # for single precision
_INVERSE_SIZE, _LANE_ROWS = 4, 5  # a region's lanes hold COST, ROW, COLUMN, SIZE and this as rows
_IMAGE, _UNPROVEN, _ENOUGH, _DISJOINT, _LIMIT = range(5)
_POSITION, _SIZE, _EXTENT, _TURN, _PER_ROW, _PER_COLUMN = range(6)
_FIRST_SCALE = int(np.float32(1 / 16).view(np.int32)) >> 20


def _scale_errors() -> Floats:
    """Return the least ε_size between each two steps of scale."""
    edges = ((_FIRST_SCALE + np.arange(LANES + 1, dtype=np.int32)) << 20).view(np.float32)
    gaps = np.maximum(edges[:-1, None] / edges[1:] - 1, 0)
    return np.asarray(np.maximum(gaps, gaps.T), np.float32)


_SCALE_ERRORS = _scale_errors()


@kernel
def _misturn(axes: Doubles, row: int, posed: Doubles, region: int) -> float:
    # 1 - cos of the angle between each pair of axes, as far as both of them are pronounced.
    error = 0.0
    for first in range(0, axes.shape[1], 2):
        x, y = axes[row, first], axes[row, first + 1]
        posed_x, posed_y = posed[region, first], posed[region, first + 1]
        own, wanted = np.sqrt(x * x + y * y), np.sqrt(posed_x * posed_x + posed_y * posed_y)
        error += min(own, wanted) - (x * posed_x + y * posed_y) / max(own, wanted, 1e-9)
    return max(error, 0.0)


@kernel
def _meet(table: Doubles, one: int, other: int) -> bool:
    # Nodes of one tree meet if their spans do, and others if one holds the other's core.
    start, stop = table[one, START], table[one, STOP]
    other_start, other_stop = table[other, START], table[other, STOP]
    return bool(
        (start < other_stop and other_start < stop)
        or (start <= table[other, CORE_FIRST] and table[other, CORE_LAST] < stop)
        or (other_start <= table[one, CORE_FIRST] and table[one, CORE_LAST] < other_stop)
    )


@kernel
def _take_disjoint(
    table: Doubles, starts: Longs, limits: Longs, threshold: float, state: Longs, totals: Doubles,
    found: Longs,
) -> int:  # fmt: skip
    # One region has no layout, so each row is taken unless it meets a cheaper one. Noting by leaf
    # what is taken answers `_meet` in a time that does not grow with the number of targets.
    count = 0
    while state[_IMAGE] < len(limits) and count < state[_ENOUGH]:
        image, first_target = state[_IMAGE], count
        state[_IMAGE] += 1
        rows = table[starts[image] : starts[image + 1]]
        n_leaves = int(max(rows[:, STOP].max(), rows[:, CORE_LAST].max())) + 1 if len(rows) else 0
        owners, core_ends = np.full(n_leaves, MISSING), np.full(n_leaves, n_leaves)
        for place, row in enumerate(rows):
            if row[COST] >= threshold or count - first_target >= limits[image]:
                break
            start, stop = int(row[START]), int(row[STOP])
            first, last = int(row[CORE_FIRST]), int(row[CORE_LAST])
            is_free = owners[first] == MISSING or owners[first] != owners[last]
            for leaf in range(start, stop):
                if not (is_free := is_free and owners[leaf] == MISSING and core_ends[leaf] >= stop):
                    break
            if is_free:
                owners[start:stop], core_ends[first] = place, min(core_ends[first], last)
                totals[count], found[count] = row[COST], (image, 0, 0, starts[image] + place)
                count += 1
    return count


@kernel
def _is_free(table: Doubles, chosen: Longs, candidate: int) -> bool:
    for other in chosen:  # noqa: SIM110 (numba has no generators)
        if other >= 0 and _meet(table, other, candidate):
            return False
    return True


@kernel
def _shared_outline(contacts: Longs, one: Doubles, other: Doubles) -> float:
    # Of the shorter outline of two spans of leaves, the share that lies against the other span.
    n_trees, shared, own_outline, other_outline = contacts.shape[1] // 2, 0, 0, 0
    for row in range(len(contacts)):
        own_here = own_there = other_here = other_there = False
        for tree in range(n_trees):
            here, there = contacts[row, tree], contacts[row, n_trees + tree]
            own_here |= (one[0] <= here) & (here < one[1])
            own_there |= (one[0] <= there) & (there < one[1])
            other_here |= (other[0] <= here) & (here < other[1])
            other_there |= (other[0] <= there) & (there < other[1])
        length = contacts[row, -1]
        own_outline += length * (own_here != own_there)
        other_outline += length * (other_here != other_there)
        shared += length * (own_here == other_there != own_there == other_here)
    return shared / max(min(own_outline, other_outline), 1)


@kernel
def _relation_cost(
    table: Doubles, relations: _Relations, chosen: Longs, candidate: int, steps: Longs
) -> float:
    # What a candidate costs for the relations that it breaks with those already chosen.
    cost = 0.0
    for region in range(len(chosen) if relations.pair_cost else 0):
        low, high = relations.ranges[int(table[candidate, REGION]), region]
        if chosen[region] >= 0 and high - low < 1:
            spans = table[candidate, START : STOP + 1], table[chosen[region], START : STOP + 1]
            share = _shared_outline(relations.contacts, *spans)
            cost += 0.0 if low <= share <= high else relations.pair_cost
            steps[0] -= len(relations.contacts) // _CONTACTS_PER_STEP
    return cost


@kernel
def _repeats(table: Doubles, chosen: Longs, earlier: Longs) -> bool:
    for target in range(len(earlier)):
        related = True
        for region in range(len(chosen)):
            one, other = chosen[region], earlier[target, 3 + region]
            related &= one == other or (one >= 0 and other >= 0 and _meet(table, one, other))
        if related:
            return True
    return False


@kernel
def _assign(
    table: Doubles, query: Doubles, reference: int, options: Longs, costs: Doubles, counts: Longs,
    least: Doubles, earlier: Longs, limit: float, steps: Longs, work: Longs, sums: Doubles,
    relations: _Relations,
) -> float:  # fmt: skip
    # The cheapest choice among each region's options; if it is under `limit`, it is in work[0].
    k, own = len(query), int(table[reference, REGION])
    winner, chosen, cursor, spent, rest = work[0], work[1], work[2], sums[0], sums[1]
    rest[k] = 0.0
    for region in range(k - 1, -1, -1):
        rest[region] = rest[region + 1] + least[region]
        chosen[region], spent[region] = MISSING, query[region, COST]
    chosen[own], spent[own] = reference, least[own]
    for _ in range(k - 1):  # the papers' greedy answer
        pick, cheapest = MISSING, np.inf
        for region in range(k):
            for option in range(counts[region] if chosen[region] < 0 else 0):
                candidate = options[region, option]
                if costs[region, option] < cheapest and _is_free(table, chosen, candidate):
                    pick, cheapest = candidate, costs[region, option]
        if pick >= 0:
            cheapest += _relation_cost(table, relations, chosen, pick, steps)
            chosen[int(table[pick, REGION])], spent[int(table[pick, REGION])] = pick, cheapest
    total = 0.0
    for region in range(k):
        total += spent[region]
    keep = total < limit and not _repeats(table, chosen, earlier)
    limit = total if keep else limit
    for region in range(k):
        winner[region] = chosen[region] if keep else winner[region]
        chosen[region] = reference if region == own else MISSING
    depth, cursor[0], spent[0] = 0, 0, 0.0
    while depth >= 0 and steps[0] > 0:
        option = cursor[depth]
        cursor[depth] += 1
        if depth != own:
            chosen[depth] = MISSING
        if option > counts[depth]:
            depth -= 1
            continue
        steps[0] -= 1
        cost = costs[depth, option] if option < counts[depth] else query[depth, COST]
        cost = spent[depth] + (least[own] if depth == own else cost)
        if (cost + rest[depth + 1]) * (1 + 1e-12) >= limit:
            continue
        if option < counts[depth]:
            if not _is_free(table, chosen, options[depth, option]):
                continue
            cost += _relation_cost(table, relations, chosen, options[depth, option], steps)
            if (cost + rest[depth + 1]) * (1 + 1e-12) >= limit:
                continue
            chosen[depth] = options[depth, option]
        if depth < k - 1:
            depth += 1
            cursor[depth], spent[depth] = 0, cost
        elif not _repeats(table, chosen, earlier):
            limit = cost
            for region in range(k):
                winner[region] = chosen[region]
    return limit


@kernel
def _bin_of(place: float) -> int:
    return int(min(place, _BINS - 1)) if place > 0 else 0


@kernel
def _file_by_column(
    table: Doubles, first: int, end: int, lanes: Floats, bins: Longs, span: Doubles, slots: Longs
) -> None:
    # Lay each region's rows out from left to right, so that those near a place lie together.
    # bins[region, n] is where bin n starts, and `slots` says where each row went.
    low, high = np.inf, -np.inf
    for row in range(first, end):
        low, high = min(low, table[row, COLUMN]), max(high, table[row, COLUMN])
    span[0], span[1] = low, _BINS / (high - low + 1)
    bins[:] = 0
    for row in range(first, end):
        slots[row - first] = _bin_of((table[row, COLUMN] - low) * span[1])
        bins[int(table[row, REGION]), slots[row - first] + 2] += 1
    for region in range(len(bins)):
        for n in range(1, bins.shape[1]):
            bins[region, n] += bins[region, n - 1]
        store(lanes, region * _LANE_ROWS * lanes.shape[2] + bins[region, -1], broadcast(np.inf))
    for row in range(first, end):
        region, cursor = int(table[row, REGION]), slots[row - first] + 1
        slots[row - first] = slot = bins[region, cursor]
        bins[region, cursor] += 1
        for column in range(4):
            lanes[region, column, slot] = table[row, column]
        lanes[region, _INVERSE_SIZE, slot] = 1 / table[row, SIZE]


@kernel
def _scale_step(scale: float) -> int:
    # A float's leading bits count eighths of an octave.
    return min(max((int(np.float32(scale).view(np.int32)) >> 20) - _FIRST_SCALE, 0), LANES - 1)


@kernel
def _bound_by_scale(
    table: Doubles, first: int, end: int, query: Doubles, size_weight: float, by_scale: Floats
) -> None:
    # For each region and each step of scale, the least that the region can cost anywhere.
    by_scale[:] = np.inf
    for row in range(end - 1, first - 1, -1):  # the cheapest come last
        region = int(table[row, REGION])
        by_scale[region, _scale_step(table[row, SIZE] / query[region, SIZE])] = table[row, COST]
    for region in range(len(query)):
        costs = broadcast(query[region, COST])
        for step in range(LANES):
            if by_scale[region, step] < query[region, COST]:
                misfit = load(_SCALE_ERRORS, step * LANES) * size_weight
                costs = smaller(costs, misfit + by_scale[region, step])
        store(by_scale, region * LANES, costs - _ROOM / 2)


@kernel
def _next_reference(
    table: Doubles, axes: Doubles, query: Doubles, poses: Doubles, posed_axes: Doubles,
    weights: Doubles, start: int, first: int, end: int, lanes: Floats, bins: Longs, span: Doubles,
    by_scale: Floats, bounds: Doubles, best: float, limit: float, steps: Longs,
) -> int:  # fmt: skip
    # Return the first row from `start` on that may be the reference of a target under `best`. This
    # is `_narrow`'s bound, a little lower, in vector instructions; it rules out most references.
    k, squared, width, looks = len(query), weights[_EXTENT] > 0, lanes.shape[2], 0
    reference, per_position = start, 1 / weights[_POSITION]
    while reference < end and table[reference, COST] < best:
        if bounds[reference - first] >= best:
            reference += 1
            continue
        own, anywhere = int(table[reference, REGION]), table[reference, COST]
        scale = table[reference, SIZE] / query[own, SIZE]
        step, lowest_bound = _scale_step(scale), np.inf
        for region in range(k):
            anywhere += 0.0 if region == own else by_scale[region, step]
        for pose in range(-1 if len(poses) > 1 else 0, len(poses)):  # -1 stands for all at once
            posed, bound = pose >= 0, anywhere
            per_row, per_column = weights[_PER_ROW], weights[_PER_COLUMN]
            if squared:
                per_row = per_column = 1 / (weights[_EXTENT] * scale)
            if not posed:
                per_row = per_column = min(per_row, per_column)
            elif weights[_TURN]:
                bound += weights[_TURN] * _misturn(axes, reference, posed_axes, pose * k + own)
            for region in range(k):
                if region == own or not bound < limit:
                    continue
                least = by_scale[region, step]
                bound -= least
                down = scale * (query[region, ROW] - query[own, ROW])
                across = scale * (query[region, COLUMN] - query[own, COLUMN])
                radius = 0.0 if posed else np.sqrt(down**2 + across**2) * per_row
                at_row, at_column = table[reference, ROW], table[reference, COLUMN]
                if posed:
                    at_row += poses[pose, 0, 0] * down + poses[pose, 0, 1] * across
                    at_column += poses[pose, 1, 0] * down + poses[pose, 1, 1] * across
                size = scale * query[region, SIZE]
                most = min(query[region, COST], limit - bound + _ROOM)
                reach = (most - least + _ROOM) * per_position
                reach = (radius + (np.sqrt(reach) if squared else reach)) / per_column
                left = _bin_of((at_column - reach - span[0]) * span[1])
                right = _bin_of((at_column + reach - span[0]) * span[1])
                costs, inverse = broadcast(most), 1 / size
                for slot in range(bins[region, left], bins[region, right + 1], LANES):
                    looks, at = looks + 1, region * _LANE_ROWS * width + slot
                    y = (load(lanes, at + ROW * width) - at_row) * per_row
                    x = (load(lanes, at + COLUMN * width) - at_column) * per_column
                    error = y * y + x * x
                    if not (posed and squared):
                        error = root(error) - radius
                        error = error * error if squared else larger(error, 0 - error)
                    ratio = load(lanes, at + SIZE * width) * inverse
                    ratio = larger(ratio, load(lanes, at + _INVERSE_SIZE * width) * size)
                    misfit = error * weights[_POSITION] + (ratio - 1) * weights[_SIZE]
                    costs = smaller(costs, load(lanes, at + COST * width) + misfit)
                bound += max(lowest(costs) - _ROOM / 2, least)
            if posed or not bound < limit:
                lowest_bound = min(lowest_bound, bound)
                if bound < limit or not posed:
                    break
        if lowest_bound < limit:
            break
        bounds[reference - first] = min(lowest_bound * (1 - 1e-12), 1e300)
        reference += 1
    steps[0] -= looks // 4
    return reference


@kernel
def _narrow(
    table: Doubles, query: Doubles, weights: Doubles, reference: int, pose: Doubles, posed: bool,
    rows: Longs, n_rows: Longs, cheapest: Doubles, limit: float, options: Longs, costs: Doubles,
    counts: Longs, least: Doubles, steps: Longs, axes: Doubles, posed_axes: Doubles,
) -> float:  # fmt: skip
    # Keep the rows of each region that can still make a target under `limit`, and return a lower
    # bound on that target. Unless `posed`, only the distance from the reference is compared,
    # which bounds the position error of every pose.
    own = int(table[reference, REGION])
    scale = table[reference, SIZE] / query[own, SIZE]
    per_row, per_column = weights[_PER_ROW], weights[_PER_COLUMN]
    if weights[_EXTENT] > 0:
        per_row = per_column = 1 / (weights[_EXTENT] * scale)
    bound, looks, turn_weight = 0.0, 0, weights[_TURN] if posed else 0.0
    own_cost = table[reference, COST] + turn_weight * _misturn(axes, reference, posed_axes, own)
    for region in range(len(query)):
        least[region] = own_cost if region == own else cheapest[region]
        bound += least[region]
    for region in range(len(query)):
        counts[region] = 0
        if region == own or bound >= limit:
            continue
        bound -= least[region]
        least[region] = query[region, COST]
        ceiling = min(query[region, COST], limit - bound)
        down = scale * (query[region, ROW] - query[own, ROW])
        across = scale * (query[region, COLUMN] - query[own, COLUMN])
        radius, size = np.sqrt(down**2 + across**2), scale * query[region, SIZE]
        down, across = (
            pose[0, 0] * down + pose[0, 1] * across,
            pose[1, 0] * down + pose[1, 1] * across,
        )
        for place in range(n_rows[region]):
            row = rows[region, place]
            looks += 1
            if table[row, COST] >= ceiling:
                break
            y = table[row, ROW] - table[reference, ROW]
            x = table[row, COLUMN] - table[reference, COLUMN]
            if posed:
                error = ((y - down) * per_row) ** 2 + ((x - across) * per_column) ** 2
            else:
                error = ((np.sqrt(y * y + x * x) - radius) * min(per_row, per_column)) ** 2
                error *= 1 - 1e-9
            error = error if weights[_EXTENT] > 0 else np.sqrt(error)
            cost = table[row, COST] + weights[_POSITION] * error
            if cost >= ceiling:  # as most are, in most poses
                continue
            ratio = max(size, table[row, SIZE]) / min(size, table[row, SIZE])
            cost += weights[_SIZE] * (ratio - 1)
            if cost < ceiling and turn_weight:
                cost += turn_weight * _misturn(axes, row, posed_axes, region)
            if cost < ceiling and not _meet(table, row, reference):
                options[region, counts[region]], costs[region, counts[region]] = row, cost
                counts[region] += 1
                least[region] = min(least[region], cost)
        least[region] = min(least[region], limit - bound)
        bound = limit if least[region] >= limit - bound else bound + least[region]
    steps[0] -= 1 + looks // _LOOKS_PER_STEP
    return bound


@kernel
def _match_images(
    table: Doubles, axes: Doubles, starts: Longs, shapes: Doubles, limits: Longs, query: Doubles,
    poses: Doubles, posed_axes: Doubles, weights: Doubles, relations: _Relations, threshold: float,
    state: Longs, totals: Doubles, found: Longs,
) -> int:  # fmt: skip
    k, widest = len(query), 1
    for image in range(state[_IMAGE], len(limits)):
        widest = max(widest, starts[image + 1] - starts[image])
    # Each region's rows: all that are free, those near the reference, and those that fit a pose.
    rows, counts = np.empty((3, k, widest), np.int64), np.zeros((3, k), np.int64)
    costs, least = np.empty((k, widest)), np.empty((3, k))
    work, sums = np.empty((3, k), np.int64), np.empty((2, k + 1))
    bounds, steps = np.empty(widest), np.zeros(1, np.int64)
    lanes = np.ones((k, _LANE_ROWS, widest + LANES), np.float32)
    bins, span, slots = np.empty((k, _BINS + 2), np.int64), np.empty(2), np.empty(widest, np.int64)
    by_scale, is_posed, count, used = np.empty((k, LANES), np.float32), len(poses) == 1, 0, 0
    while state[_IMAGE] < len(limits) and count < state[_ENOUGH] and used < _STEPS_PER_CALL:
        image = state[_IMAGE]
        state[_IMAGE] += 1
        first, end, first_target = starts[image], starts[image + 1], count
        if first == end:
            continue
        _file_by_column(table, first, end, lanes, bins, span, slots)
        _bound_by_scale(table, first, end, query, weights[_SIZE], by_scale)
        weights[_PER_ROW], weights[_PER_COLUMN] = 1 / shapes[image, 0], 1 / shapes[image, 1]
        for row in range(first, end):
            bounds[row - first] = table[row, COST]  # on any target with this reference
        steps[0] = state[_LIMIT]
        while count - first_target < limits[image]:
            for region in range(k):
                counts[0, region], least[0, region] = 0, query[region, COST]
            for row in range(first, end):
                if bounds[row - first] < np.inf:
                    region = int(table[row, REGION])
                    rows[0, region, counts[0, region]] = row
                    counts[0, region] += 1
                    least[0, region] = min(least[0, region], table[row, COST])
            earlier = found[count if state[_DISJOINT] else first_target : count]
            steps[0] = max(steps[0], min(state[_LIMIT], _STEPS_PER_TARGET))
            best, before, reference = threshold, steps[0], first - 1
            while steps[0] > 0 or (best >= threshold and steps[0] >= -_STEPS_PER_TARGET):
                # Looking a little past the best spares the next targets this reference.
                limit = best if count == first_target else min(1.2 * best, threshold)
                reference = _next_reference(
                    table, axes, query, poses, posed_axes, weights, reference + 1, first, end,
                    lanes, bins, span, by_scale, bounds, best, limit, steps,
                )  # fmt: skip
                if reference == end or table[reference, COST] >= best:
                    break
                bound = _narrow(
                    table, query, weights, reference, poses[0], is_posed, rows[0], counts[0],
                    least[0], limit, rows[1], costs, counts[1], least[1], steps, axes,
                    posed_axes,
                )  # fmt: skip
                level = 1 if is_posed else 2
                for pose in range(len(poses)):
                    if bound >= limit:
                        break
                    if level == 2 and limit <= _narrow(
                        table, query, weights, reference, poses[pose], level == 2, rows[1],
                        counts[1], least[1], limit, rows[2], costs, counts[2], least[2], steps,
                        axes, posed_axes[pose * k :],
                    ):  # fmt: skip
                        continue
                    limit = _assign(
                        table, query, reference, rows[level], costs, counts[level], least[level],
                        earlier, limit, steps, work, sums, relations,
                    )  # fmt: skip
                    if limit < best:
                        best = limit
                        found[count, 0], found[count, 2] = image, pose
                        found[count, 1] = int(table[reference, REGION])
                        for region in range(k):
                            found[count, 3 + region] = work[0, region]
                bounds[reference - first] = min(limit * (1 - 1e-12), 1e300)
            used += before - steps[0]
            state[_UNPROVEN] |= steps[0] <= 0
            if best >= threshold:
                break
            totals[count] = best
            for row in range(first, end if state[_DISJOINT] else first):
                if not _is_free(table, found[count, 3:], row):
                    bounds[row - first] = np.inf
                    lanes[int(table[row, REGION]), COST, slots[row - first]] = np.inf
            count += 1
    return count
