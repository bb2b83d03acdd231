"""Branch and bound against brute force, and against the papers' greedy search."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.scanner import matching
from napari_bpt_retrieval.engine.scanner.layout import MISSING, Layout, poses_for
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable, in_strips

SHAPE = np.array([80.0, 120.0])


def random_spans(rng, first, n_leaves):
    spans = [(leaf, leaf + 1) for leaf in range(first, first + n_leaves)]
    tops = list(spans)
    while len(tops) > 1:
        at = rng.integers(len(tops) - 1)
        tops[at : at + 2] = [(tops[at][0], tops[at + 1][1])]
        spans.append(tops[at])
    return spans


def random_case(seed, n_regions, n_leaves=4):
    """Return a layout, and a table with every node of one or two random trees for every region."""
    rng = np.random.default_rng(seed)
    if seed % 4 < 2:
        spans = random_spans(rng, 0, n_leaves)
        cores = [(start, stop - 1) for start, stop in spans]
    else:
        split = n_leaves // 2
        spans = random_spans(rng, 0, split) + random_spans(rng, split, n_leaves - split)
        others = [(split, n_leaves) if start < split else (0, split) for start, _ in spans]
        cores = [sorted(rng.integers(*other, 2)) for other in others]
    places = rng.uniform((0, 0, 3), (80, 120, 12), (len(spans), 3))
    structure, position = rng.choice([0, 0.1, 0.5, 1]), rng.random()
    rows = [
        ((1 - structure) * rng.random(), *places[node], *span, region, *cores[node])
        for region in range(n_regions)
        for node, span in enumerate(spans)
    ]
    missing = rng.choice([0.15, 0.4, 0.8, np.inf], n_regions)
    regions = np.column_stack([missing, rng.uniform((0, 0, 3), (60, 60, 12), (n_regions, 3))])
    poses = poses_for(*[(1, False), (3, False), (2, True)][rng.integers(3)])
    weights = structure * position, structure * (1 - position)
    extent, disjoint, turn_weight = rng.choice([0.0, 30.0]), bool(rng.integers(2)), seed % 3 / 4
    regions = np.hstack([regions, rng.uniform(-0.7, 0.7, (n_regions, 6))])
    axes = np.tile(rng.integers(-89, 90, (len(spans), 6)) * schema.AXES_STEP, (n_regions, 1))
    rows = np.hstack([np.float32(rows), axes])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return Layout(regions, poses, *weights, extent, disjoint, turn_weight), rows


def with_relations(layout, table, seed):
    """Return the layout with random relations, and a picture of the table's leaves in each tree."""
    rng, k = np.random.default_rng(seed), len(layout.regions)
    ranges = np.array([(0, 1), (0, 0.05), (1e-6, 0.95), (0.4, 1)])
    kinds = np.triu(rng.integers(4, size=(k, k)))
    n_leaves = int(table[:, 5].max())
    trees = [(0, n_leaves)] if seed % 4 < 2 else [(0, n_leaves // 2), (n_leaves // 2, n_leaves)]
    maps = np.array([np.sort(rng.integers(*leaves, (2, 6)), axis=1) for leaves in trees])
    return replace(layout, relations=ranges[np.maximum(kinds, kinds.T)], relation_weight=0.2), maps


def neighbours(maps):
    """Return `RegionTable.contacts`, with a column for each two pixels side by side."""
    sides = (maps[:, 1:], maps[:, :-1]), (maps[:, :, 1:], maps[:, :, :-1])
    rows = np.hstack([np.vstack(each).reshape(2 * len(maps), -1) for each in sides])
    return np.ascontiguousarray(np.vstack([rows, np.ones(rows.shape[1])]), np.int32)


def relations_cost(layout, table, rows, maps):
    cost, (height, width) = 0.0, maps.shape[1:]
    pixels = list(itertools.product(range(height), range(width)))
    beside = [(p, q) for p in pixels for q in pixels if abs(p[0] - q[0]) + abs(p[1] - q[1]) == 1]
    for pair in itertools.combinations(rows, 2):
        masks = [((maps >= table[row, 4]) & (maps < table[row, 5])).any(axis=0) for row in pair]
        rims = [[(p, q) for p, q in beside if mask[p] and not mask[q]] for mask in masks]
        shared = len({(q, p) for p, q in rims[0]} & set(rims[1]))
        low, high = layout.relations[tuple(table[pair, 6].astype(int))]
        if not low <= shared / max(min(map(len, rims)), 1) <= high:
            cost += 2 * layout.relation_weight / (len(layout.regions) - 1)
    return cost


def meet(table, one, other):
    def leaves(row):
        return set(range(int(table[row, 4]), int(table[row, 5])))

    holds = set(table[one, 7:9]) <= leaves(other) or set(table[other, 7:9]) <= leaves(one)
    return holds or bool(leaves(one) & leaves(other))


def overall(layout, table, row, reference, pose):
    """Eq. 6.7 to 6.10, written out plainly."""
    query, own = layout.regions[int(table[row, 6])], layout.regions[int(table[reference, 6])]
    scale = table[reference, 3] / own[3]
    ideal = table[reference, 1:3] + scale * pose @ (query[1:3] - own[1:3])
    unit = layout.extent * scale if layout.extent else SHAPE
    sizes = table[row, 3], scale * query[3]
    position, size = np.hypot(*(table[row, 1:3] - ideal) / unit), max(sizes) / min(sizes) - 1
    position **= 2 if layout.extent else 1
    pairs = query[4:].reshape(3, 2), table[row, 9:].reshape(3, 2)
    for order, wanted, found in zip((2, 3, 4), *pairs, strict=True) if layout.turn_weight else ():
        corner = np.arctan2(wanted[1], wanted[0]) / order
        posed = np.arctan2(*pose @ [np.sin(corner), np.cos(corner)])
        angle = order * posed - np.arctan2(found[1], found[0])
        position += (
            layout.turn_weight * min(np.hypot(*wanted), np.hypot(*found)) * (1 - np.cos(angle))
        )
    return table[row, 0] + layout.position_weight * position + layout.size_weight * size


def every_target(layout, table):
    """Return each possible target's cost by Eq. 6.12, at its best reference and pose."""
    k, targets = len(layout.regions), {}
    options = [[*np.flatnonzero(table[:, 6] == region), MISSING] for region in range(k)]
    for chosen in itertools.product(*options):
        rows = [row for row in chosen if row != MISSING]
        if any(meet(table, *pair) for pair in itertools.combinations(rows, 2)):
            continue
        absent = sum(layout.regions[j, 0] for j in range(k) if chosen[j] == MISSING)
        for reference, pose in itertools.product(rows, layout.poses):
            costs = {row: overall(layout, table, row, reference, pose) for row in rows}
            if all(r == reference or costs[r] < layout.regions[int(table[r, 6]), 0] for r in rows):
                cost = (sum(costs.values()) + absent) / k
                targets[chosen] = min(cost, targets.get(chosen, np.inf))
    return targets


def allows(layout, table, earlier, later):
    if layout.disjoint:
        return not any(meet(table, a, b) for a in earlier for b in later if MISSING not in (a, b))
    pairs = zip(earlier, later, strict=True)
    return not all(a == b or (MISSING not in (a, b) and meet(table, a, b)) for a, b in pairs)


def greedy_cost(layout, table, reference):
    """The third stage of 6.6.6: take pairs in order of their cost."""
    costs = [overall(layout, table, row, reference, layout.poses[0]) for row in range(len(table))]
    chosen = {int(table[reference, 6]): (reference, costs[reference])}
    for row in np.argsort(costs, kind="stable"):
        region = int(table[row, 6])
        free = not any(meet(table, row, other) for other, _ in chosen.values())
        if region not in chosen and free and costs[row] < layout.regions[region, 0]:
            chosen[region] = row, costs[row]
    return np.mean([chosen.get(j, (0, xi))[1] for j, xi in enumerate(layout.regions[:, 0])])


def run(layout, table, limit, threshold=np.inf, maps=None):
    """Match a table's rows as one stored image. The targets' nodes are given as rows again."""
    rows = np.lexsort(table[:, 4:7].T).reshape(len(layout.regions), -1)
    nodes = table[rows[0]]
    arrays = {
        schema.NODE_GEOMETRY: np.float32(nodes[:, 1:4]),
        schema.NODE_SPAN: np.uint16(nodes[:, 4:6]),
        schema.NODE_CORE: np.uint16(nodes[:, 7:9]),
        schema.NODE_AXES: np.int8(np.rint(nodes[:, 9:] / schema.AXES_STEP)),
        schema.LEAF_EXTENT: np.ones((int(nodes[:, 5].max()), 2), np.float32),
    }
    stored = RegionTable(JoinedArrays([in_strips(arrays)]))
    stored.contacts = lambda _: neighbours(maps)
    matcher = matching.Matcher(layout, stored, SHAPE[None])
    found = matcher.match(np.float32(table[rows, 0]), np.array([limit]), threshold)
    chosen = rows[np.arange(len(rows)), found.nodes]
    return found._replace(nodes=np.where(found.nodes == MISSING, MISSING, chosen))


@pytest.mark.parametrize("n_regions", [1, 2, 3, 4])
def test_each_target_is_the_cheapest_that_the_earlier_ones_allow(n_regions):
    n_missing = 0
    for seed in range(40):
        layout, table = random_case(seed, n_regions, n_leaves=4 if n_regions == 4 else 5)
        threshold = [np.inf, 0.35][seed % 2]
        left = {t: cost for t, cost in every_target(layout, table).items() if cost < threshold}
        found = run(layout, table, 6, threshold)
        assert found.proven
        for chosen, cost in zip(map(tuple, found.nodes), found.costs, strict=True):
            assert cost == pytest.approx(min(left.values()), abs=1e-9)
            assert cost == pytest.approx(left[chosen], abs=1e-9)
            left = {t: cost for t, cost in left.items() if allows(layout, table, chosen, t)}
        assert len(found.costs) == 6 or not left
        n_missing += (found.nodes == MISSING).sum()
    assert (n_missing > 0) == (n_regions > 1)


@pytest.mark.parametrize("n_regions", [2, 3])
def test_the_search_is_exact_with_relations_too(n_regions):
    n_changed = 0
    for seed in range(40):
        free, table = random_case(seed, n_regions)
        (layout, maps), left = with_relations(free, table, seed), {}
        for chosen, cost in every_target(free, table).items():
            rows = [row for row in chosen if row != MISSING]
            left[chosen] = cost + relations_cost(layout, table, rows, maps) / n_regions
        found, unrelated = run(layout, table, 4, maps=maps), run(free, table, 4)
        for chosen, cost in zip(map(tuple, found.nodes), found.costs, strict=True):
            assert cost == pytest.approx(min(left.values()), abs=1e-9)
            assert cost == pytest.approx(left[chosen], abs=1e-9)
            left = {t: cost for t, cost in left.items() if allows(layout, table, chosen, t)}
        assert len(found.costs) == 4 or not np.isfinite([*left.values()]).any()
        n_changed += not np.array_equal(found.nodes, unrelated.nodes)
    assert n_changed > 3


def cheapest_pair(layout, table):
    """Return the cost of the best target of two required regions, from every pair of rows."""
    ones, others = (np.flatnonzero(table[:, 6] == region) for region in range(2))
    pairs, costs = np.array([*itertools.product(ones, others)]), []
    for pose in layout.poses:
        for reference, row in (pairs.T, pairs.T[::-1]):
            own, query = (layout.regions[int(table[each[0], 6])] for each in (reference, row))
            scale = table[reference, 3:4] / own[3]
            miss = (
                table[row, 1:3] - table[reference, 1:3] - scale * (pose @ (query[1:3] - own[1:3]))
            )
            ratio = table[row, 3] / (scale[:, 0] * query[3])
            position = np.square(miss / (layout.extent * scale)).sum(axis=1)
            size = np.maximum(ratio, 1 / ratio) - 1
            structure = layout.position_weight * position + layout.size_weight * size
            costs.append(table[pairs, 0].sum(axis=1) + structure)
    costs = np.min(costs, axis=0)
    return next(costs[n] / 2 for n in costs.argsort() if not meet(table, *pairs[n]))


@pytest.mark.parametrize("rotations", [1, 5, 70])
def test_screening_loses_nothing_with_more_candidates_or_poses_than_a_vector_holds(rotations):
    for seed in range(8):
        layout, table = random_case(seed, 2, n_leaves=80)
        regions = np.column_stack([np.full(2, np.inf), layout.regions[:, 1:]])
        layout = Layout(regions, poses_for(rotations, False), 0.4, 0.2, extent=10)
        wanted = cheapest_pair(layout, table)
        for threshold in (np.inf, 2 * wanted, 1.0001 * wanted):
            assert run(layout, table, 1, threshold).costs == pytest.approx([wanted], abs=1e-9)


@pytest.mark.parametrize(("n_regions", "rotations"), [(3, 12), (3, 70), (6, 1)])
def test_bounds_by_scale_and_pose_lose_nothing_under_a_tight_threshold(n_regions, rotations):
    for seed in range(8):
        layout, table = random_case(seed, n_regions, n_leaves=60)
        regions = np.column_stack([np.full(n_regions, 0.9), layout.regions[:, 1:]])
        layout = Layout(regions, poses_for(rotations, False), 0.1, 0.2, extent=30, turn_weight=2)
        wanted = run(layout, table, 2).costs
        assert run(layout, table, 2, 1.0001 * wanted[1]).costs == pytest.approx(wanted, abs=1e-9)


def test_the_greedy_search_is_never_cheaper_and_sometimes_dearer():
    gaps = []
    for seed in range(40):
        layout, table = random_case(seed, 3, n_leaves=40)
        greedy = min(greedy_cost(layout, table, reference) for reference in range(3))
        gaps.append(greedy - run(layout, table, 1).costs[0])
    assert min(gaps) > -1e-9
    assert max(gaps) > 0.01


def test_past_the_limit_on_steps_the_answer_is_no_worse_than_greedy_and_says_so(monkeypatch):
    monkeypatch.setattr(matching, "MOST_STEPS", 500)
    layout, table = random_case(1, 8, n_leaves=30)
    regions = np.column_stack([np.full(8, 0.8), layout.regions[:, 1:]])
    layout = Layout(regions, poses_for(1, False), 0, 0, 0, True)
    table[:, 0] = np.float32(0.1 + table[:, 4] / 100 + np.diff(table[:, 4:6])[:, 0] / 10)  # for all
    table = table[np.argsort(table[:, 0], kind="stable")]
    found = run(layout, table, 2)
    assert not found.proven
    assert len(found.costs) == 2
    assert found.costs[0] <= greedy_cost(layout, table, 0) + 1e-9
