"""Lower bounds that rule out most references, 64 at a time, and then most of their poses.

The bounds let each region take its cheapest partner, whichever the others take. With several poses,
a partner is first held only to its distance from the reference, which no pose changes.
"""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.candidates import (
    BOUND,
    INVERSE_SIZE,
    N_ROWS,
    TURNS,
    Candidates,
    ImageNodes,
    Partners,
    axis_of,
    meet,
    scale_step,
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
from napari_bpt_retrieval.engine.scanner.layout import (
    COLUMN,
    COST,
    NO_AXIS,
    ROW,
    SIZE,
    Pattern,
    length_of,
)
from napari_bpt_retrieval.engine.scanner.sifting import list_below

_ROUNDING, _RELATIVE_ROUNDING = 1e-4, 1e-5  # of a region's cost in single precision, at most
_FIRST_DEPTH, _DEEPER = 1.3, 3.0  # of a region's even share of what a reference leaves to spare
_TURN_DEPTH = 0.6  # of what is to spare: dearer candidates change few bounds


@inner_kernel
def with_room(limit: float, n_regions: int) -> float:
    """Return the bound in single precision from which a target surely costs `limit` or more."""
    return (limit + n_regions * _ROUNDING) * (1 + _RELATIVE_ROUNDING)


@inner_kernel
def price_turns(
    pattern: Pattern, candidates: Candidates, axes: NDArray[np.int8], limit: float
) -> None:
    """Write the candidates' TURNS, and the least that each region costs with them in each pose."""
    depth = _TURN_DEPTH * (limit - candidates.least.sum())
    for region, count in enumerate(candidates.counts):
        values, most = candidates.values[region], candidates.least[region] + depth
        _prepare_turns(pattern, region, axes, candidates.nodes[region, :count], values)
        for first_pose in range(0, pattern.n_poses, LANES):
            cheapest = broadcast(min(most, pattern.missing_costs[region]))
            for first in range(0, count, LANES):
                bits = below(load(values[COST], first), most)
                while bits:
                    slot, bits = first + first_lane(bits), bits & (bits - 1)
                    costs = _turned(pattern, region, values, slot, first_pose)
                    cheapest = smaller(cheapest, costs)
            store(candidates.by_pose[region], first_pose, cheapest)


@inner_kernel
def _prepare_turns(
    pattern: Pattern, region: int, axes: NDArray[np.int8], nodes: Longs, values: Floats
) -> None:
    # `misturn` is a constant less a dot product with the posed axis. Write their terms.
    for slot, node in enumerate(nodes):
        for order in range(pattern.axes.shape[1]):
            axis, row = axis_of(axes, node, order), TURNS + 1 + 2 * order
            values[row, slot], values[row + 1, slot] = axis.real, axis.imag
    for first in range(0, len(nodes), LANES):
        constants = load(values[COST], first)
        for order in range(pattern.axes.shape[1]):
            real, imaginary = values[TURNS + 1 + 2 * order], values[TURNS + 2 + 2 * order]
            x, y = load(real, first), load(imaginary, first)
            own, wanted = root(x * x + y * y), length_of(pattern.axes[region, order, 0])
            constants += smaller(own, wanted) * pattern.turn_weight
            gains = pattern.turn_weight / larger(own, max(wanted, NO_AXIS))
            store(real, first, x * gains)
            store(imaginary, first, y * gains)
        store(values[TURNS], first, constants)


@kernel
def screen_references(
    pattern: Pattern, candidates: Candidates, shape: Doubles, limit: float
) -> None:
    """Make the BOUND of a candidate ∞ if its partners lie too far from their places for `limit`.

    Few partners are nearly as cheap as their region's least, and they end most references. So each
    round looks at partners to a greater depth, for the references that are left.
    """
    k, block = len(candidates.counts), np.ones((TURNS + 1, LANES), np.float32)
    slots, steps = np.empty_like(candidates.nodes[0]), np.empty(LANES, np.uint64)
    for own in range(k if k > 1 else 0):
        values, unit = candidates.values[own], np.float32(1 / pattern.sizes[own])
        share, is_last = _FIRST_DEPTH / (k - 1), False
        while not is_last:
            is_last = 2 * share > 1
            count = list_below(values[BOUND, : candidates.counts[own]], limit, slots)
            for first in range(0, count, LANES):
                chosen = slots[first : min(first + LANES, count)]
                for lane in range(LANES):
                    slot = np.uint64(chosen[min(lane, len(chosen) - 1)])
                    steps[lane] = scale_step(values[SIZE, slot] * unit)
                    for row in range(TURNS):
                        block[row, lane] = values[row, slot]
                depth = np.inf if is_last else share * (limit - lowest(load(block[BOUND], 0)))
                _bound_block(pattern, candidates, own, block, steps, shape, depth, limit)
                for lane, place in enumerate(chosen):
                    if is_last or block[BOUND, lane] >= limit:
                        values[BOUND, place] = block[BOUND, lane]
            share *= _DEEPER


@inner_kernel
def _bound_block(
    pattern: Pattern, candidates: Candidates, own: int, block: Floats, steps: NDArray[np.uint64],
    shape: Doubles, depth: float, limit: float,
) -> None:  # fmt: skip
    # Raise the bounds of 64 references, by no more than `depth` for each region. The block has
    # their rows, and one to spare.
    size_weight, totals = np.float32(pattern.size_weight), load(block[BOUND], 0)
    scales = load(block[SIZE], 0) * (1 / pattern.sizes[own])
    inverse_scales = load(block[INVERSE_SIZE], 0) * pattern.sizes[own]
    is_squared, has_poses = pattern.extent > 0, pattern.n_poses > 1
    gains = broadcast(pattern.position_weight / max(shape[0], shape[1]))
    if is_squared:
        gains = inverse_scales * inverse_scales * (pattern.position_weight / pattern.extent**2)
    for region in range(len(candidates.counts)):
        if region == own or not below(totals, limit):
            continue
        for lane in range(LANES):
            block[TURNS, lane] = candidates.by_scale[region, steps[lane]]
        totals = totals - load(block[TURNS], 0)
        down, across, radius = _offset(pattern, own, region)
        rows, columns = (
            load(block[ROW], 0) + scales * down,
            load(block[COLUMN], 0) + scales * across,
        )
        radii, sizes = scales * radius, scales * pattern.sizes[region]
        inverses = inverse_scales * (1 / pattern.sizes[region])
        smallest, inverse_of_largest = lowest(sizes), lowest(inverses)
        most = min(with_room(limit - lowest(totals), 1), lowest(load(block[TURNS], 0)) + depth)
        most = min(most, pattern.missing_costs[region])
        partners, cheapest = candidates.values[region], broadcast(most)
        for first in range(0, candidates.counts[region], LANES):
            bits = below(
                _sized(partners, first, smallest, inverse_of_largest, pattern.size_weight), most
            )
            while bits:
                slot, bits = first + first_lane(bits), bits & (bits - 1)
                y, x = rows - partners[ROW, slot], columns - partners[COLUMN, slot]
                errors = _misses(y * y + x * x, radii, has_poses, is_squared)
                ratios = larger(
                    sizes * partners[INVERSE_SIZE, slot], inverses * partners[SIZE, slot]
                )
                costs = ratios * size_weight + (partners[COST, slot] - size_weight)
                cheapest = smaller(cheapest, errors * gains + costs)
        totals += larger(cheapest, load(block[TURNS], 0))
    store(block[BOUND], 0, totals)


@inner_kernel
def screen_poses(
    pattern: Pattern, image: ImageNodes, candidates: Candidates, reference: tuple[int, int],
    first_pose: int, limit: float, partners: Partners,
) -> int:  # fmt: skip
    """Return a bit for each of 64 poses in which a reference may have a target under `limit`.

    The reference is a region and a slot. It and all that may be in such a target go to `partners`.
    """
    (own, slot), k = reference, len(candidates.counts)
    place, node = candidates.values[own, :, slot], candidates.nodes[own, slot]
    scale, is_squared = place[SIZE] / pattern.sizes[own], pattern.extent > 0
    unit = (pattern.extent * scale) ** 2 if is_squared else max(image.shape[0], image.shape[1])
    gain = np.float32(pattern.position_weight / unit)
    totals = _turned(pattern, own, candidates.values[own], slot, first_pose)
    for region in range(k):
        if region != own:
            totals += _least(candidates, region, scale, first_pose)
    partners.nodes[own, 0], partners.costs[own, 0], partners.counts[own] = node, place[COST], 1
    for region in range(k):
        if region == own or not below(totals, limit):
            continue
        values, size, count = candidates.values[region], scale * pattern.sizes[region], 0
        down, across, radius = _offset(pattern, own, region)
        row, column = place[ROW] + scale * down, place[COLUMN] + scale * across
        rows = load(pattern.offset_lanes[own, region, 0], first_pose) * scale + place[ROW]
        columns = load(pattern.offset_lanes[own, region, 1], first_pose) * scale + place[COLUMN]
        totals = totals - _least(candidates, region, scale, first_pose)
        most = with_room(min(limit - lowest(totals), pattern.missing_costs[region]), 1)
        cheapest = broadcast(pattern.missing_costs[region])
        for first in range(0, candidates.counts[region], LANES):
            y, x = load(values[ROW], first) - row, load(values[COLUMN], first) - column
            errors = _misses(y * y + x * x, broadcast(scale * radius), radius > 0, is_squared)
            sized = _sized(values, first, size, 1 / size, pattern.size_weight)
            bits = below(errors * gain + sized, most)
            while bits:
                other, bits = first + first_lane(bits), bits & (bits - 1)
                y, x = rows - values[ROW, other], columns - values[COLUMN, other]
                ratio = max(size * values[INVERSE_SIZE, other], values[SIZE, other] / size)
                costs = _misses(y * y + x * x, y, False, is_squared) * gain
                costs += _turned(pattern, region, values, other, first_pose)
                costs += pattern.size_weight * (ratio - 1)
                partner = candidates.nodes[region, other]
                if below(totals + costs, limit) and not meet(
                    image.spans, image.cores, node, partner
                ):
                    partners.nodes[region, count] = partner
                    partners.costs[region, count] = values[COST, other]
                    cheapest, count = smaller(cheapest, costs), count + 1
        totals, partners.counts[region] = totals + cheapest, count
    return below(totals, limit)


@inner_kernel
def _offset(pattern: Pattern, own: int, region: int) -> tuple[float, float, float]:
    # Where a region lies from the reference: down and across, or with several poses, how far.
    down, across = pattern.offsets[own, region, 0, 0], pattern.offsets[own, region, 1, 0]
    if pattern.n_poses > 1:
        return 0.0, 0.0, np.sqrt(down * down + across * across)
    return down, across, 0.0


@inner_kernel
def _misses(squares: Lanes, radii: Lanes, is_ring: bool, is_squared: bool) -> Lanes:
    # How far points lie from a place, or from a ring around it, given their squared distances.
    if not is_ring:
        return squares if is_squared else root(squares)
    gaps = root(squares) - radii
    return gaps * gaps if is_squared else larger(gaps, 0 - gaps)


@inner_kernel
def _sized(values: Floats, first: int, low: float, inverse_of_high: float, weight: float) -> Lanes:
    # The costs of 64 candidates, with their least size errors for a range of wanted sizes.
    width = values.shape[1]
    too_small = load(values, INVERSE_SIZE * width + first) * low
    too_large = load(values, SIZE * width + first) * inverse_of_high
    errors = larger(larger(too_small, too_large) - 1, 0)
    return errors * weight + load(values, COST * width + first)


@inner_kernel
def _least(candidates: Candidates, region: int, scale: float, first_pose: int) -> Lanes:
    # The least that a region costs at a scale, in 64 poses.
    least = max(candidates.least[region], candidates.by_scale[region, scale_step(scale)])
    return larger(load(candidates.by_pose[region], first_pose), least)


@inner_kernel
def _turned(pattern: Pattern, region: int, values: Floats, slot: int, first: int) -> Lanes:
    # A candidate's cost with its `misturn`, in 64 poses.
    if not pattern.turn_weight:
        return broadcast(values[COST, slot])
    costs, wanted = broadcast(values[TURNS, slot]), pattern.axis_lanes[region]
    for row in range(N_ROWS - TURNS - 1):
        costs = costs - load(wanted, row * wanted.shape[2] + first) * values[TURNS + 1 + row, slot]
    return costs
