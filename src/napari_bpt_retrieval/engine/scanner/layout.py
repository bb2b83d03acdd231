"""The cheapest targets of each image by Eq. 6.12, found by branch and bound.

The papers' three stages are all here: candidates come sorted by appearance; each in turn is the
reference that scales the query; and the other regions are picked greedily. The search then goes
on from the greedy answer until nothing cheaper can exist.
"""

import itertools
from dataclasses import dataclass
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
MISSING = -1

# The columns of a table of candidates. A table of query regions has ξ for its COST.
COST, ROW, COLUMN, SIZE, START, STOP, REGION, CORE_FIRST, CORE_LAST = range(9)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the query's regions lie, and what it costs to depart from that."""

    regions: Doubles  # (k, 4): ξ (infinite if required), row, column, size
    poses: Doubles  # (n, 2, 2): the rotations and reflections to try
    position_weight: float  # ω_struct · ω_relpos
    size_weight: float  # ω_struct · (1 - ω_relpos)
    # A position error is the square of a distance in this unit, scaled with the query: parts may
    # shift a little, but not far. If 0, it is the papers' distance in the image's sides.
    extent: float
    disjoint: bool = True  # whether further targets share no leaf, or only are no repeats (6.6.7)

    def errors(
        self, places: Doubles, reference: int, pose: int, image_shape: Doubles
    ) -> tuple[Doubles, Doubles]:
        """Return ε_pos and ε_size of regions matched at `places`, (k, 3): row, column, size."""
        query = self.regions[:, ROW:]
        scale = places[reference, 2] / query[reference, 2]
        offsets = (query[:, :2] - query[reference, :2]) @ self.poses[pose].T
        miss = places[:, :2] - places[reference, :2] - scale * offsets
        ratio = places[:, 2] / (scale * query[:, 2])
        unit = self.extent * scale if self.extent else image_shape
        error = np.hypot(*(miss / unit).T)
        return error**2 if self.extent else error, np.maximum(ratio, 1 / ratio) - 1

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


def match_layout(
    layout: Layout,
    table: Doubles,
    starts: Longs,
    image_shapes: Doubles,
    limits: Longs,
    threshold: float,
    first_image: int = 0,
    enough: int = 1024,
) -> Matches:
    """Find up to limits[i] targets under `threshold` in image i, for a moment's worth of images.

    Image i has the candidates table[starts[i]:starts[i + 1]], sorted by COST, which is
    (1 - ω_struct) · S_single. The call also returns once it has `enough` targets.
    """
    n_regions = len(layout.regions)
    room = enough + int(limits.max())
    costs, found = np.empty(room), np.empty((room, 3 + n_regions), np.int64)
    weights = np.array([layout.position_weight, layout.size_weight, layout.extent, 0, 0])
    state = np.array([first_image, 0, enough, layout.disjoint, MOST_STEPS], np.int64)
    count = _match_images(
        table, starts, image_shapes, limits, layout.regions, layout.poses, weights,
        threshold * n_regions, state, costs, found,
    )  # fmt: skip
    found = found[:count]
    return Matches(
        int(state[_IMAGE]), not state[_UNPROVEN], costs[:count] / n_regions,
        found[:, 0], found[:, 1], found[:, 2], found[:, 3:],
    )  # fmt: skip


_ROOM = 2e-4  # for single precision
_INVERSE_SIZE, _LANE_ROWS = 4, 5  # a region's lanes hold COST, ROW, COLUMN, SIZE and this as rows
_IMAGE, _UNPROVEN, _ENOUGH, _DISJOINT, _LIMIT = range(5)
_POSITION, _SIZE, _EXTENT, _PER_ROW, _PER_COLUMN = range(5)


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
def _is_free(table: Doubles, chosen: Longs, candidate: int) -> bool:
    for other in chosen:  # noqa: SIM110 (numba has no generators)
        if other >= 0 and _meet(table, other, candidate):
            return False
    return True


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
) -> float:  # fmt: skip
    # The cheapest choice among each region's options; if it is under `limit`, it is in work[0].
    k, own = len(query), int(table[reference, REGION])
    winner, chosen, cursor, spent, rest = work[0], work[1], work[2], sums[0], sums[1]
    rest[k] = 0.0
    for region in range(k - 1, -1, -1):
        rest[region] = rest[region + 1] + least[region]
        chosen[region], spent[region] = MISSING, query[region, COST]
    chosen[own], spent[own] = reference, table[reference, COST]
    for _ in range(k - 1):  # the papers' greedy answer
        pick, cheapest = MISSING, np.inf
        for region in range(k):
            for option in range(counts[region] if chosen[region] < 0 else 0):
                candidate = options[region, option]
                if costs[region, option] < cheapest and _is_free(table, chosen, candidate):
                    pick, cheapest = candidate, costs[region, option]
        if pick >= 0:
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
        cost = spent[depth] + (table[reference, COST] if depth == own else cost)
        if (cost + rest[depth + 1]) * (1 + 1e-12) >= limit:
            continue
        if option < counts[depth]:
            if not _is_free(table, chosen, options[depth, option]):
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
def _reference_bound(
    table: Doubles, query: Doubles, weights: Doubles, reference: int, posed: bool, lanes: Floats,
    n_rows: Longs, least: Doubles, limit: float, steps: Longs,
) -> float:  # fmt: skip
    # `_narrow`'s bound, a little lower, in vector instructions; it rules out most references.
    own, k = int(table[reference, REGION]), len(query)
    scale, squared = table[reference, SIZE] / query[own, SIZE], weights[_EXTENT] > 0
    per_row, per_column = weights[_PER_ROW], weights[_PER_COLUMN]
    if squared:
        per_row = per_column = 1 / (weights[_EXTENT] * scale)
    if not posed:
        per_row = per_column = min(per_row, per_column)
    bound, looks, width = table[reference, COST] - least[own], 0, lanes.shape[2]
    for region in range(k):
        bound += least[region]
    for region in range(k):
        if region == own or bound >= limit:
            continue
        bound -= least[region]
        down = scale * (query[region, ROW] - query[own, ROW])
        across = scale * (query[region, COLUMN] - query[own, COLUMN])
        radius = 0.0 if posed else np.sqrt(down**2 + across**2) * per_row
        at_row, at_column = table[reference, ROW], table[reference, COLUMN]
        at_row, at_column = at_row + posed * down, at_column + posed * across
        size, best = scale * query[region, SIZE], min(query[region, COST], limit - bound + _ROOM)
        costs, inverse = broadcast(best), 1 / size
        for first in range(0, n_rows[region], LANES):
            if lanes[region, COST, first] >= best:
                break
            looks, at = looks + 1, region * _LANE_ROWS * width + first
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
        bound += max(lowest(costs) - _ROOM / 2, least[region])
    steps[0] -= looks // 4
    return float(bound)


@kernel
def _narrow(
    table: Doubles, query: Doubles, weights: Doubles, reference: int, pose: Doubles, posed: bool,
    rows: Longs, n_rows: Longs, cheapest: Doubles, limit: float, options: Longs, costs: Doubles,
    counts: Longs, least: Doubles, steps: Longs,
) -> float:  # fmt: skip
    # Keep the rows of each region that can still make a target under `limit`, and return a lower
    # bound on that target. Unless `posed`, only the distance from the reference is compared,
    # which bounds the position error of every pose.
    own = int(table[reference, REGION])
    scale = table[reference, SIZE] / query[own, SIZE]
    per_row, per_column = weights[_PER_ROW], weights[_PER_COLUMN]
    if weights[_EXTENT] > 0:
        per_row = per_column = 1 / (weights[_EXTENT] * scale)
    bound, looks = 0.0, 0
    for region in range(len(query)):
        least[region] = table[reference, COST] if region == own else cheapest[region]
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
            ratio = max(size, table[row, SIZE]) / min(size, table[row, SIZE])
            cost = table[row, COST] + weights[_SIZE] * (ratio - 1)
            y = table[row, ROW] - table[reference, ROW]
            x = table[row, COLUMN] - table[reference, COLUMN]
            if posed:
                error = np.sqrt(((y - down) * per_row) ** 2 + ((x - across) * per_column) ** 2)
            else:
                error = abs(np.sqrt(y * y + x * x) - radius) * min(per_row, per_column) * (1 - 1e-9)
            cost += weights[_POSITION] * (error * error if weights[_EXTENT] > 0 else error)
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
    table: Doubles, starts: Longs, shapes: Doubles, limits: Longs, query: Doubles, poses: Doubles,
    weights: Doubles, threshold: float, state: Longs, totals: Doubles, found: Longs,
) -> int:  # fmt: skip
    k, widest = len(query), 1
    for image in range(len(limits)):
        widest = max(widest, starts[image + 1] - starts[image])
    # Each region's rows: all that are free, those near the reference, and those that fit a pose.
    rows, counts = np.empty((3, k, widest), np.int64), np.zeros((3, k), np.int64)
    costs, least = np.empty((k, widest)), np.empty((3, k))
    work, sums = np.empty((3, k), np.int64), np.empty((2, k + 1))
    bounds, steps = np.empty(widest), np.zeros(1, np.int64)
    lanes = np.ones((k, _LANE_ROWS, widest + LANES), np.float32)
    free, cheapest, count, used = counts[0], least[0], 0, 0
    while state[_IMAGE] < len(limits) and count < state[_ENOUGH] and used < _STEPS_PER_CALL:
        image = state[_IMAGE]
        state[_IMAGE] += 1
        first, end, first_target = starts[image], starts[image + 1], count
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
                    for column in range(4):
                        lanes[region, column, counts[0, region]] = table[row, column]
                    lanes[region, _INVERSE_SIZE, counts[0, region]] = 1 / table[row, SIZE]
                    counts[0, region] += 1
                    least[0, region] = min(least[0, region], table[row, COST])
            for region in range(k):
                store(lanes, region * lanes[0].size + counts[0, region], broadcast(np.inf))
            earlier = found[count if state[_DISJOINT] else first_target : count]
            steps[0] = max(steps[0], min(state[_LIMIT], _STEPS_PER_TARGET))
            best, before = threshold, steps[0]
            for reference in range(first, end):
                if table[reference, COST] >= best or (steps[0] <= 0 and reference > first and (
                    best < threshold or steps[0] < -_STEPS_PER_TARGET
                )):  # fmt: skip
                    break
                if bounds[reference - first] >= best:
                    continue
                # Looking a little past the best spares the next targets this reference.
                limit = best if count == first_target else min(1.2 * best, threshold)
                bound = _reference_bound(
                    table, query, weights, reference, len(poses) == 1, lanes, free, cheapest, limit,
                    steps,
                )  # fmt: skip
                if bound >= limit:
                    bounds[reference - first] = min(bound * (1 - 1e-12), 1e300)
                    continue
                bound = _narrow(
                    table, query, weights, reference, poses[0], len(poses) == 1, rows[0], counts[0],
                    least[0], limit, rows[1], costs, counts[1], least[1], steps,
                )  # fmt: skip
                level = 1 if len(poses) == 1 else 2
                for pose in range(len(poses)):
                    if bound >= limit:
                        break
                    if level == 2 and limit <= _narrow(
                        table, query, weights, reference, poses[pose], level == 2, rows[1],
                        counts[1], least[1], limit, rows[2], costs, counts[2], least[2], steps,
                    ):  # fmt: skip
                        continue
                    limit = _assign(
                        table, query, reference, rows[level], costs, counts[level], least[level],
                        earlier, limit, steps, work, sums,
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
            count += 1
    return count
