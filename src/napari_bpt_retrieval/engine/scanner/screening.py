"""Lower bounds that rule out most references, 64 at a time, and then most of their poses.

The bounds let each region take its cheapest partner, whichever the others take. With several poses,
a partner is first held only to its distance from the reference, which no pose changes.
"""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.candidates import (
    INVERSE_SIZE,
    N_ROWS,
    CandidateNodes,
    ImageNodes,
    Partners,
    axis_of,
    meet,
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
from napari_bpt_retrieval.engine.scanner.sifting import list_lanes

_ROUNDING, _RELATIVE_ROUNDING = 1e-4, 1e-5  # of a region's cost in single precision, at most
_FIRST_DEPTH, _DEEPER = 0.4, 1.7  # of a region's even share of what a target may cost beyond least


@inner_kernel
def with_room(limit: float, n_regions: int) -> float:
    """Return the bound in single precision from which a target surely costs `limit` or more."""
    return (limit + n_regions * _ROUNDING) * (1 + _RELATIVE_ROUNDING)


@kernel
def screen_references(
    pattern: Pattern, candidates: CandidateNodes, shape: Doubles, limit: float
) -> None:
    """Raise the candidates' bounds by where their partners lie. It may stop at `limit`.

    Most references leave little to spare, and few partners are nearly as cheap as their region's
    least. So each round looks at partners to a greater depth, for the references that it may end.
    """
    k, spare, bounds = len(candidates.least), limit - candidates.least.sum(), candidates.bounds
    block, slots = np.ones((N_ROWS, LANES), np.float32), np.empty(bounds.shape[1], np.int64)
    for own in range(k):
        costs, count = candidates.values[own, COST], candidates.counts[own]
        others, own_bounds = candidates.least.sum() - candidates.least[own], bounds[own]
        depth = _FIRST_DEPTH * spare / max(k - 1, 1)
        while k > 1 and depth < limit:
            depth = limit if 2 * depth > spare else depth
            n_slots, cheapest_that_may_end = 0, limit - others - (k - 1) * depth
            for first in range(0, count, LANES):
                bits = below(load(own_bounds, first), limit)
                bits &= ~below(load(costs, first), cheapest_that_may_end)
                n_slots = list_lanes(bits, first, slots, n_slots)
            for first in range(0, n_slots, LANES):
                chosen = slots[first : min(first + LANES, n_slots)]
                _fill_block(candidates.values[own], chosen, block)
                _bound_block(pattern, candidates, own, block, shape, depth, limit)
                for lane, slot in enumerate(chosen):
                    own_bounds[slot] = max(own_bounds[slot], block[COST, lane])
            depth *= _DEEPER


@inner_kernel
def _fill_block(values: Floats, slots: Longs, block: Floats) -> None:
    for row in range(N_ROWS):
        source, target = values[row], block[row]
        store(target, 0, broadcast(source[slots[0]]))
        for lane in range(len(slots)):
            target[lane] = source[np.uint64(slots[lane])]


@inner_kernel
def _bound_block(
    pattern: Pattern, candidates: CandidateNodes, own: int, block: Floats, shape: Doubles,
    depth: float, limit: float,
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
        rows = load(block[ROW], 0) + scales * down
        columns = load(block[COLUMN], 0) + scales * across
        radii, sizes = scales * radius, scales * pattern.sizes[region]
        inverses = inverse_scales * (1 / pattern.sizes[region])
        smallest, inverse_of_largest = lowest(sizes), lowest(inverses)
        most = least[region] + min(depth, with_room(spare, 1))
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
        totals += cheapest - least[region]
    store(block[COST], 0, totals)


@inner_kernel
def screen_poses(
    pattern: Pattern, image: ImageNodes, candidates: CandidateNodes, reference: tuple[int, int],
    first_pose: int, limit: float, partners: Partners,
) -> int:  # fmt: skip
    """Return a bit for each of 64 poses in which a reference may have a target under `limit`.

    The reference is a region and a slot. It and all that may be in such a target go to `partners`.
    """
    (own, slot), least = reference, candidates.least
    place, node = candidates.values[own, :, slot], candidates.nodes[own, slot]
    scale, is_squared = place[SIZE] / pattern.sizes[own], pattern.extent > 0
    unit = (pattern.extent * scale) ** 2 if is_squared else max(image.shape[0], image.shape[1])
    gain = np.float32(pattern.position_weight / unit)
    totals = broadcast(least.sum() - least[own] + place[COST])
    if pattern.turn_weight:
        totals += _misturns(pattern, image, own, node, first_pose)
    partners.nodes[own, 0], partners.costs[own, 0], partners.counts[own] = node, place[COST], 1
    for region in range(len(least)):
        spare = limit - lowest(totals)
        if region == own or spare <= 0:
            continue
        values, size, count = candidates.values[region], scale * pattern.sizes[region], 0
        down, across, radius = _offset(pattern, own, region)
        row, column = place[ROW] + scale * down, place[COLUMN] + scale * across
        rows = load(pattern.offset_lanes[own, region, 0], first_pose) * scale + place[ROW]
        columns = load(pattern.offset_lanes[own, region, 1], first_pose) * scale + place[COLUMN]
        most = with_room(min(least[region] + spare, pattern.missing_costs[region]), 1)
        totals, cheapest = totals - least[region], broadcast(pattern.missing_costs[region])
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
                costs += values[COST, other] + pattern.size_weight * (ratio - 1)
                partner = candidates.nodes[region, other]
                if pattern.turn_weight and below(totals + costs, limit):
                    costs += _misturns(pattern, image, region, partner, first_pose)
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
def _misturns(pattern: Pattern, image: ImageNodes, region: int, node: int, first: int) -> Lanes:
    # A node's cost by `misturn`, in 64 poses.
    errors = broadcast(0)
    for order in range(pattern.axes.shape[1]):
        axis, wanted = axis_of(image.axes, node, order), pattern.axis_lanes[region, order]
        own, other = length_of(axis), length_of(pattern.axes[region, order, 0])
        dots = load(wanted[0], first) * axis.real + load(wanted[1], first) * axis.imag
        errors += min(own, other) - dots * (1 / max(own, other, NO_AXIS))
    return errors * pattern.turn_weight
