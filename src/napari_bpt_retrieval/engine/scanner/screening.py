"""Lower bounds that rule out most references, 64 at a time, and then most of their poses.

The bounds let each region take its cheapest partner, whichever the others take. With several poses,
a partner is first held only to its distance from the reference, which no pose changes.
"""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.candidates import (
    INVERSE_SIZE,
    N_ROWS,
    Candidates,
    ImageNodes,
    meet,
    read_axes,
)
from napari_bpt_retrieval.engine.scanner.lanes import (
    LANES,
    Lanes,
    below,
    broadcast,
    first_lane,
    larger,
    load,
    lowest,
    root,
    smaller,
    store,
)
from napari_bpt_retrieval.engine.scanner.layout import COLUMN, COST, NO_AXIS, ROW, SIZE, Pattern

_ROUNDING, _RELATIVE_ROUNDING = 1e-4, 1e-5  # of a region's cost in single precision, at most
_FIRST_DEPTH, _DEEPER = 0.4, 1.7  # of a region's even share of what a target may cost beyond least


@kernel
def with_room(limit: float, n_regions: int) -> float:
    """Return the bound in single precision from which a target surely costs `limit` or more."""
    return (limit + n_regions * _ROUNDING) * (1 + _RELATIVE_ROUNDING)


@kernel
def screen_references(
    pattern: Pattern, candidates: Candidates, shape: Doubles, limit: float, bounds: Floats
) -> None:
    """Write a bound on the targets of each candidate as the reference. It may stop at `limit`.

    Most references leave little to spare, and few partners are nearly as cheap as their region's
    least. So each round looks at partners to a greater depth, for the references that it may end.
    """
    k, floor = len(bounds), candidates.least.sum()
    block, slots = np.ones((N_ROWS, LANES), np.float32), np.empty(LANES, np.int64)
    for own in range(k):
        values, count = candidates.values[own], candidates.counts[own]
        others, own_bounds = floor - candidates.least[own], bounds[own]
        for first in range(0, count, LANES):
            store(own_bounds, first, load(values[COST], first) + others)
        depth = _FIRST_DEPTH * (limit - floor) / max(k - 1, 1)
        for _ in range(k - 1 and LANES):
            is_last, filled = depth * _DEEPER > limit - floor, 0
            depth = limit if is_last else depth
            for slot in range(count):
                slots[filled] = slot
                may_end = values[COST, slot] + others + (k - 1) * depth > limit
                filled += may_end & (own_bounds[slot] < limit)
                if filled == LANES or (filled and slot == count - 1):
                    for lane in range(LANES):
                        for row in range(N_ROWS):
                            block[row, lane] = values[row, slots[min(lane, filled - 1)]]
                    _bound_block(pattern, candidates, own, block, shape, depth, limit)
                    for lane in range(filled):
                        own_bounds[slots[lane]] = block[COST, lane]
                    filled = 0
            if is_last:
                break
            depth *= _DEEPER


@kernel
def _bound_block(
    pattern: Pattern, candidates: Candidates, own: int, block: Floats, shape: Doubles, depth: float,
    limit: float,
) -> None:  # fmt: skip
    # Replace the costs of 64 references by bounds, to which no region adds more than `depth`.
    least, size_weight = candidates.least, np.float32(pattern.size_weight)
    totals = load(block[COST], 0) + (least.sum() - least[own])
    scales = load(block[SIZE], 0) * (1 / pattern.sizes[own])
    inverse_scales = load(block[INVERSE_SIZE], 0) * pattern.sizes[own]
    is_squared, has_poses = pattern.extent > 0, pattern.n_poses > 1
    gains = broadcast(pattern.position_weight / max(shape[0], shape[1]))
    if is_squared:
        gains = inverse_scales * inverse_scales * (pattern.position_weight / pattern.extent**2)
    for region in range(len(least)):
        if region == own:
            continue
        spare = limit - lowest(totals)
        if spare <= 0:
            break
        down, across, radius = _offset(pattern, own, region)
        rows, columns = (
            load(block[ROW], 0) + scales * down,
            load(block[COLUMN], 0) + scales * across,
        )
        radii, sizes = scales * radius, scales * pattern.sizes[region]
        inverses = inverse_scales * (1 / pattern.sizes[region])
        smallest, inverse_of_largest = lowest(sizes), lowest(inverses)
        most = least[region] + min(depth, with_room(spare, 1))
        most = min(most, pattern.missing_costs[region])
        partners, cheapest = candidates.values[region], broadcast(most)
        for first in range(0, candidates.counts[region], LANES):
            bits = below(_sized(partners, first, smallest, inverse_of_largest, size_weight), most)
            while bits:
                slot, bits = first + first_lane(bits), bits & (bits - 1)
                y, x = rows - partners[ROW, slot], columns - partners[COLUMN, slot]
                errors = _misses(y * y + x * x, radii, has_poses, is_squared)
                ratios = larger(
                    sizes * partners[INVERSE_SIZE, slot], inverses * partners[SIZE, slot]
                )
                costs = ratios * size_weight + (partners[COST, slot] - size_weight)
                cheapest = smaller(cheapest, errors * gains + costs)
        totals += cheapest - least[region]
    store(block[COST], 0, totals)


@kernel
def find_partners(
    pattern: Pattern, image: ImageNodes, candidates: Candidates, own: int, slot: int, limit: float,
    partners: Candidates,
) -> bool:  # fmt: skip
    """Keep the candidates that may join one reference under `limit`. Return whether enough do."""
    reference, node = candidates.values[own, :, slot], candidates.nodes[own, slot]
    scale, is_squared = reference[SIZE] / pattern.sizes[own], pattern.extent > 0
    gain = _position_gain(pattern, scale, image.shape)
    partners.least[:] = candidates.least
    _copy(candidates, own, slot, partners, 0)
    partners.counts[own], partners.least[own] = 1, reference[COST]
    for region in range(len(partners.least)):
        if region == own:
            continue
        spare = limit - partners.least.sum()
        if spare <= 0:
            return False
        down, across, radius = _offset(pattern, own, region)
        row, column = reference[ROW] + scale * down, reference[COLUMN] + scale * across
        values, size, count = candidates.values[region], scale * pattern.sizes[region], 0
        most = min(candidates.least[region] + with_room(spare, 1), pattern.missing_costs[region])
        cheapest, roomy = broadcast(most), with_room(most, 1)
        for first in range(0, candidates.counts[region], LANES):
            y, x = load(values[ROW], first) - row, load(values[COLUMN], first) - column
            errors = _misses(y * y + x * x, broadcast(scale * radius), radius > 0, is_squared)
            costs = errors * gain + _sized(values, first, size, 1 / size, pattern.size_weight)
            cheapest, bits = smaller(cheapest, costs), below(costs, roomy)
            while bits:
                other, bits = first + first_lane(bits), bits & (bits - 1)
                if not meet(image.spans, image.cores, node, candidates.nodes[region, other]):
                    _copy(candidates, region, other, partners, count)
                    count += 1
        partners.counts[region], partners.least[region] = count, lowest(cheapest) if count else most
    return bool(partners.least.sum() < limit)


@kernel
def likely_poses(
    pattern: Pattern, image: ImageNodes, partners: Candidates, own: int, first: int, limit: float
) -> int:
    """Return a bit for each of 64 poses, from `first` on, in which a target may be under `limit`."""
    reference, axes = partners.values[own, :, 0], np.empty(pattern.axes.shape[1])
    scale = reference[SIZE] / pattern.sizes[own]
    gain, totals = _position_gain(pattern, scale, image.shape), broadcast(partners.least.sum())
    for turn in range(len(partners.least)):
        region = (own + turn) % len(partners.least)
        values, size = partners.values[region], scale * pattern.sizes[region]
        rows = load(pattern.offset_lanes[own, region, 0], first) * scale + reference[ROW]
        columns = load(pattern.offset_lanes[own, region, 1], first) * scale + reference[COLUMN]
        cheapest = broadcast(pattern.missing_costs[region] if turn else np.inf)
        for slot in range(partners.counts[region]):
            y, x = rows - values[ROW, slot], columns - values[COLUMN, slot]
            ratio = max(size * values[INVERSE_SIZE, slot], values[SIZE, slot] / size)
            costs = _misses(y * y + x * x, y, False, pattern.extent > 0) * gain
            costs += values[COST, slot] + pattern.size_weight * (ratio - 1)
            if pattern.turn_weight and below(totals + costs, limit + partners.least[region]):
                read_axes(image.axes, partners.nodes[region, slot], axes)
                costs += _misturns(axes, pattern.axis_lanes[region], first) * pattern.turn_weight
            cheapest = smaller(cheapest, costs)
        totals += cheapest - partners.least[region]
        if not below(totals, limit):
            break
    return below(totals, limit)


@kernel
def _copy(source: Candidates, region: int, slot: int, target: Candidates, place: int) -> None:
    target.nodes[region, place] = source.nodes[region, slot]
    for row in range(N_ROWS):
        target.values[region, row, place] = source.values[region, row, slot]


@kernel
def _offset(pattern: Pattern, own: int, region: int) -> tuple[float, float, float]:
    # Where a region lies from the reference: down and across, or with several poses, how far.
    down, across = pattern.offsets[own, region, 0, 0], pattern.offsets[own, region, 1, 0]
    if pattern.n_poses > 1:
        return 0.0, 0.0, np.sqrt(down * down + across * across)
    return down, across, 0.0


@kernel
def _position_gain(pattern: Pattern, scale: float, shape: Doubles) -> float:
    # What `_misses` count for, at least.
    unit = (pattern.extent * scale) ** 2 if pattern.extent else max(shape[0], shape[1])
    return float(pattern.position_weight / unit)


@kernel
def _misses(squares: Lanes, radii: Lanes, is_ring: bool, is_squared: bool) -> Lanes:
    # How far points lie from a place, or from a ring around it, given their squared distances.
    if not is_ring:
        return squares if is_squared else root(squares)
    gaps = root(squares) - radii
    return gaps * gaps if is_squared else larger(gaps, 0 - gaps)


@kernel
def _sized(values: Floats, first: int, low: float, inverse_of_high: float, weight: float) -> Lanes:
    # The costs of 64 candidates, with their least size errors for a range of wanted sizes.
    width = values.shape[1]
    too_small = load(values, INVERSE_SIZE * width + first) * low
    too_large = load(values, SIZE * width + first) * inverse_of_high
    errors = larger(larger(too_small, too_large) - 1, 0)
    return errors * weight + load(values, COST * width + first)


@kernel
def _misturns(axes: Doubles, wanted: Floats, first: int) -> Lanes:
    # `misturn`, for 64 poses.
    errors, width = broadcast(0), wanted.shape[1]
    for n in range(0, len(axes), 2):
        own = np.sqrt(axes[n] ** 2 + axes[n + 1] ** 2)
        other = np.sqrt(wanted[n, 0] ** 2 + wanted[n + 1, 0] ** 2)
        dots = load(wanted, n * width + first) * axes[n]
        dots += load(wanted, (n + 1) * width + first) * axes[n + 1]
        errors += min(own, other) - dots * (1 / max(own, other, NO_AXIS))
    return errors
