"""The cheapest target of one reference in one pose, in double precision.

It starts from the papers' greedy answer (6.6.6), and goes on by branch and bound until nothing
cheaper can exist. Each function takes its work off `steps[0]`.
"""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.candidates import (
    ImageNodes,
    Partners,
    axis_of,
    is_free,
    meet,
)
from napari_bpt_retrieval.engine.scanner.layout import (
    MISSING,
    Pattern,
    misturn,
    shared_outline,
)

TIE = 1e-12  # relative; sums of the same costs in another order differ by less
_CONTACTS_PER_STEP = 1024  # of their numbers


class _RegionOptions(NamedTuple):
    """What each region may be. All but the reference's end in MISSING."""

    reference: int  # its region
    nodes: Longs  # (k, options)
    costs: Doubles  # (k, options): S_overall
    counts: Longs  # (k,)
    least: Doubles  # (k,)


@kernel
def _price_options(
    pattern: Pattern, image: ImageNodes, partners: Partners, own: int, pose: int
) -> _RegionOptions:
    """Price a reference's partners by Eq. 6.10. One that costs ξ or more is no option."""
    k, geometry, reference = len(partners.counts), image.geometry, partners.nodes[own, 0]
    scale = geometry[reference, 2] / pattern.sizes[own]
    height, width = image.shape[0], image.shape[1]
    if pattern.extent:
        height = width = pattern.extent * scale
    nodes = np.full((k, partners.counts.max() + 1), MISSING)
    costs, counts, least = np.empty(nodes.shape), np.zeros(k, np.int64), np.empty(k)
    for region in range(k):
        size, count = scale * pattern.sizes[region], 0
        row = geometry[reference, 0] + scale * pattern.offsets[own, region, 0, pose]
        column = geometry[reference, 1] + scale * pattern.offsets[own, region, 1, pose]
        for slot in range(partners.counts[region]):
            node = partners.nodes[region, slot]
            found_size = np.float64(geometry[node, 2])
            y, x = (geometry[node, 0] - row) / height, (geometry[node, 1] - column) / width
            error = y * y + x * x if pattern.extent else np.sqrt(y * y + x * x)
            cost = partners.costs[region, slot] + pattern.position_weight * error
            cost += pattern.size_weight * (max(size, found_size) / min(size, found_size) - 1)
            for order in range(pattern.axes.shape[1] if pattern.turn_weight else 0):
                axis, wanted = axis_of(image.axes, node, order), pattern.axes[region, order, pose]
                cost += pattern.turn_weight * misturn(axis, wanted)
            if region == own or cost < pattern.missing_costs[region]:
                nodes[region, count], costs[region, count] = node, cost
                count += 1
        costs[region, count] = pattern.missing_costs[region]
        counts[region] = count + (region != own)
        least[region] = costs[region, : counts[region]].min()
    return _RegionOptions(own, nodes, costs, counts, least)


@kernel
def assign(
    pattern: Pattern, image: ImageNodes, partners: Partners, own: int, pose: int, earlier: Longs,
    limit: float, steps: Longs, winner: Longs,
) -> float:  # fmt: skip
    """Write the cheapest target that repeats none of the `earlier`, and return its cost.

    If there is none under `limit`, that is returned, and `winner` stays as it is.
    """
    k, options = len(winner), _price_options(pattern, image, partners, own, pose)
    if options.least.sum() * (1 + TIE) >= limit:
        return limit
    total, greedy = _greedy(pattern, image, options, steps)
    if total * (1 + TIE) < limit and not _repeats(image, greedy, earlier):
        limit = total
        _copy(greedy, winner)
    # The reference's region is decided first, and the others in turn.
    chosen, cursors, spent = np.full(k, MISSING), np.zeros(k, np.int64), np.zeros(k)
    rest, depth = np.zeros(k), 0
    for turn in range(k - 1, 0, -1):
        rest[turn - 1] = rest[turn] + options.least[(options.reference + turn) % k]
    while depth >= 0 and steps[0] > 0:
        region, option = (options.reference + depth) % k, cursors[depth]
        cursors[depth], chosen[region] = option + 1, MISSING
        if option == options.counts[region]:
            depth -= 1
            continue
        steps[0] -= 1
        node, cost = options.nodes[region, option], spent[depth] + options.costs[region, option]
        if node != MISSING and (cost + rest[depth]) * (1 + TIE) < limit:
            if not is_free(image.spans, image.cores, node, chosen):
                continue
            cost += _relation_cost(pattern, image, chosen, region, node, steps)
        if (cost + rest[depth]) * (1 + TIE) >= limit:
            continue
        chosen[region] = node
        if depth < k - 1:
            depth += 1
            cursors[depth], spent[depth] = 0, cost
        elif not _repeats(image, chosen, earlier):
            limit = cost
            _copy(chosen, winner)
    return limit


@inner_kernel
def _copy(nodes: Longs, out: Longs) -> None:
    for region, node in enumerate(nodes):  # an assignment to a slice takes seconds to compile
        out[region] = node


@kernel
def _greedy(
    pattern: Pattern, image: ImageNodes, options: _RegionOptions, steps: Longs
) -> tuple[float, Longs]:
    # Take the cheapest pair of an undecided region and a free node, again and again.
    own, spans, cores = options.reference, image.spans, image.cores
    chosen, spent = np.full(len(options.counts), MISSING), pattern.missing_costs.copy()
    chosen[own], spent[own] = options.nodes[own, 0], options.least[own]
    while True:
        taker, taken, cheapest = MISSING, MISSING, np.inf
        for region in range(len(chosen)):
            for option in range(options.counts[region] - 1 if chosen[region] == MISSING else 0):
                node, cost = options.nodes[region, option], options.costs[region, option]
                if cost < cheapest and is_free(spans, cores, node, chosen):
                    taker, taken, cheapest = region, node, cost
        if taken == MISSING:
            return spent.sum(), chosen
        spent[taker] = cheapest + _relation_cost(pattern, image, chosen, taker, taken, steps)
        chosen[taker] = taken


@inner_kernel
def _relation_cost(
    pattern: Pattern, image: ImageNodes, chosen: Longs, region: int, node: int, steps: Longs
) -> float:
    # What a node costs for the relations that it breaks with those already chosen.
    cost = 0.0
    for other in range(len(chosen) if len(image.contacts) else 0):
        low, high = pattern.relations[region, other]
        if chosen[other] != MISSING and high - low < 1:
            share = shared_outline(image.contacts, image.spans[node], image.spans[chosen[other]])
            cost += 0.0 if low <= share <= high else pattern.pair_cost
            steps[0] -= image.contacts.size // _CONTACTS_PER_STEP
    return cost


@inner_kernel
def _repeats(image: ImageNodes, chosen: Longs, earlier: Longs) -> bool:
    # 6.6.7: each region is an ancestor or a descendant of an earlier target's.
    for target in earlier:
        is_related = True
        for region, node in enumerate(chosen):
            other = target[region]
            are_present = node != MISSING and other != MISSING
            is_related &= (
                meet(image.spans, image.cores, node, other) if are_present else node == other
            )
        if is_related:
            return True
    return False
