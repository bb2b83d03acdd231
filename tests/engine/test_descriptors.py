import itertools
from dataclasses import replace

import numpy as np
import pytest
from drawn import GREY_MATCHING, box, disc, distance, exemplar_of, mottled, pixels_of

from napari_bpt_retrieval.engine.descriptors import Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.leaf_colour import LeafColour, bin_similarity
from napari_bpt_retrieval.engine.descriptors.orientation import Orientation
from napari_bpt_retrieval.engine.descriptors.position import Position
from napari_bpt_retrieval.engine.descriptors.shape import Shape
from napari_bpt_retrieval.engine.descriptors.size import LogSize, PrincipalSize
from napari_bpt_retrieval.engine.descriptors.texture import Texture
from napari_bpt_retrieval.engine.errors import DamagedIndexError
from napari_bpt_retrieval.engine.methods import CLASSIC, DEFAULT
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, LinearTerm, WeightedL2
from napari_bpt_retrieval.engine.scanner.lanes import LANES
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.search.masking.ridge import fit_ridge
from napari_bpt_retrieval.engine.tree import Forest, grow_scene

WIDTHS = {"colour": 18, "texture": 40, "surroundings": 18, "shape": 8, "size": 2}
THREE = Matching((False,) * 3, (1.0,) * 3, widths=WIDTHS)
EVERY = [(method, each) for method in (CLASSIC, DEFAULT) for each in method.descriptors]


def scenes(method):
    pictures = [mottled(seed, (60, 70 + seed), 3) for seed in range(3)]
    return [grow_scene(pixels_of(each), method.tree, 6) for each in pictures]


@pytest.fixture(scope="module")
def tables():
    return {
        method.name: RegionTable(
            JoinedArrays([method.describe(Forest(each)) for each in scenes(method)])
        )
        for method in (CLASSIC, DEFAULT)
    }


@pytest.mark.parametrize(("method", "descriptor"), EVERY, ids=lambda each: each.name)
def test_bounds_lie_under_distances_and_a_node_is_at_0_from_itself(tables, method, descriptor):
    table = tables[method.name]
    nodes = np.arange(table.n_nodes)
    matching = replace(THREE, statistics={descriptor.name: descriptor.statistics(table, nodes)})
    for node in (5, 150, table.n_nodes - 9):
        probe = descriptor.probe(Exemplar(table, node), (), matching)
        distances = descriptor.distances(probe, table, nodes)
        assert distances.min() >= 0
        assert distances.max() > 0.05
        assert np.array_equal(descriptor.distances(probe, table, nodes[::-97]), distances[::-97])
        some = [Exemplar(table, each) for each in nodes[::-97]]
        assert descriptor.distances_to(probe, some) == pytest.approx(distances[::-97], abs=0.02)
        bounds = np.zeros(len(nodes), np.float32)
        descriptor.add_bounds(probe, table, np.arange(3), 2.0, bounds)
        assert (bounds <= 2 * distances * (1 + 1e-5) + 1e-6).all()
        assert descriptor.is_expensive != np.allclose(bounds, 2 * distances)
        if descriptor.name != "wholeness":  # a prior, not a likeness
            rounding = 1e-5 if descriptor.name == "distinctness" else 1e-6  # of its whole steps
            assert distances[node] == pytest.approx(0, abs=rounding)


@pytest.mark.parametrize("seed", range(4))
def test_a_gauge_is_within_its_rounding_of_plain_arithmetic(tables, seed):
    table, rng = tables["default"], np.random.default_rng(seed)
    nodes, l2_terms, directions, wanted, dots = np.arange(table.n_nodes), {}, {}, 0, 0
    for name, radius in (("size", 9.0), ("texture", 0.0), ("colour", 3.0)):
        rows = table.features(name, nodes)
        centre, weights = rng.uniform(-300, 300, rows.shape[1]), rng.random(rows.shape[1]) ** 2
        l2_terms[name], directions[name] = (
            (WeightedL2(centre, weights, radius), 5.0),
            centre[::-1] / 99,
        )
        wanted += 5 * np.maximum(np.sqrt((rows - centre) ** 2 @ weights) - radius, 0)
        dots += rows @ directions[name]
    fused = FusedDistance(
        l2_terms, [(LinearTerm(directions, np.median(dots)), n) for n in (3.0, 4.0)]
    )
    found = fused.of(table, nodes)
    assert found == pytest.approx(wanted + 7 * np.maximum(np.median(dots) - dots, 0), rel=0.02)
    totals = np.zeros(table.n_nodes + LANES, np.float32)
    ceilings = np.array([np.inf, -1, found[table.node_starts[2] :].min()], np.float32)
    fused.add(table, ceilings, totals)
    ceilings, totals, spare = ceilings[table.items_of(nodes)], totals[:-LANES], totals[-LANES:]
    assert np.array_equal(totals[found <= ceilings], found[found <= ceilings])
    assert np.array_equal(totals > ceilings, found > ceilings)
    assert (totals <= found * (ceilings >= 0)).all()
    assert not spare.any()


def test_a_step_in_lanes_is_a_hyperbolic_tangent(tables):
    table, direction = tables["default"], np.random.default_rng(0).normal(0, 0.03, 18)
    nodes = np.arange(table.n_nodes)
    dots = table.features("colour", nodes) @ direction
    step = LinearTerm({"colour": direction}, np.median(dots), is_step=True)
    fused, wanted = FusedDistance(linear_terms=[(step, 2.0)]), 1 + np.tanh(step.level - dots)
    assert np.ptp(wanted) > 1.9
    assert fused.of(table, nodes) == pytest.approx(wanted, abs=0.002)
    assert fused.of_features({"colour": table.features("colour", nodes)}) == pytest.approx(wanted)


def test_distinctness_is_the_linear_discriminant_of_the_parts_in_use(tables):
    table, distinctness = tables["default"], Distinctness(1, (Colour(1), Texture(1)))
    nodes = np.arange(table.n_nodes)
    statistics = {distinctness.name: distinctness.statistics(table, nodes)}
    matching = replace(THREE, weights={"texture": 0}, statistics=statistics)
    probe = distinctness.probe(Exemplar(table, 150), (), matching)
    rows = table.features("colour", nodes)
    covariance, apart = np.cov(rows.T, bias=True), rows[150] - rows.mean(axis=0)
    direction = np.linalg.solve(covariance + covariance.trace() / 18 * np.eye(18), apart)
    shortfall = (rows[150] - rows) @ direction / np.sqrt(direction @ apart)  # in σ
    found = distinctness.distances(probe, table, nodes)
    assert found == pytest.approx(np.maximum(shortfall, 0) / 6, abs=1e-4)


def test_the_similarity_of_bins_has_the_thesis_values():
    assert bin_similarity(np.array([14, 46])) == pytest.approx([0.5, 0.1], abs=0.005)


def test_leaf_colour_is_the_quadratic_form_over_all_4096_bins(tables):
    scene, table = scenes(CLASSIC)[0], tables["classic"]
    bins = (scene.leaves.means * 255 // 16).astype(int) @ [256, 16, 1]
    histograms = np.array(
        [np.bincount(bins[a:b], scene.leaves.area[a:b], 4096) for a, b in scene.tree.spans]
    )
    differences = histograms / scene.area[:, None] - histograms[170] / scene.area[170]
    used = np.unique(bins)
    colours = 16 * np.array(list(itertools.product(range(16), repeat=3)))[used]
    similarity = np.exp(-np.linalg.norm(colours[:, None] - colours, axis=2) / 20)
    wanted = np.einsum("ni,ij,nj->n", differences[:, used], similarity, differences[:, used])
    probe = LeafColour(1).probe(Exemplar(table, 170), (), THREE)
    found = LeafColour(1).distances(probe, table, np.arange(len(wanted)))
    assert found == pytest.approx(wanted, abs=1e-6)


def test_sizes_and_positions_follow_equations_6_1_and_6_2():
    small, large = (exemplar_of(disc(*at), "classic") for at in (((30, 40), 12), ((78, 88), 30)))
    assert distance(PrincipalSize(1), small, large) == pytest.approx(1.5, abs=0.05)
    assert distance(Position(1), small, large) == pytest.approx(0.5, abs=0.005)


def test_a_size_range_is_free_inside_and_rises_outside():
    query, double, triple = (exemplar_of(disc((60, 80), radius)) for radius in (15, 30, 45))
    ranged = Matching((False,), (1.0,), size_range=(1.5, 2.2))
    found = [distance(LogSize(1), query, each, ranged) for each in (query, double, triple)]
    assert found == pytest.approx([np.log(1.5), 0, np.log(3 / 2.2)], abs=0.04)


def test_orientation_ignores_round_regions():
    flat, tall = exemplar_of(box((60, 80), 6, 40)), exemplar_of(box((60, 80), 40, 6))
    assert distance(Orientation(1), flat, tall) > 1.8
    assert distance(Orientation(1), *(exemplar_of(disc((60, 80), r)) for r in (20, 31))) < 0.02
    assert distance(Shape(1), flat, tall) < 0.02


def test_a_ring_is_not_a_disc_but_a_disc_cut_by_the_border_is():
    whole = disc((60, 80), 30)
    query, ring = exemplar_of(whole), exemplar_of(whole & ~disc((60, 80), 22))
    at_border = exemplar_of(disc((0, 80), 30))
    in_the_open = exemplar_of(np.roll(disc((0, 80), 30), 40, axis=0))
    assert distance(Shape(1), query, ring) > 0.8
    assert distance(Shape(1), query, at_border) < 0.6 * distance(Shape(1), query, in_the_open)


def test_ridge_scores_the_object_1_and_the_background_0():
    features = np.random.default_rng(0).normal(size=(80, 5))
    inside = (np.arange(80) < 10).astype(float)
    features[:10, 2] += 4
    direction, offset = fit_ridge([(features, inside, 1 - inside)], 0.01)
    scores = features @ direction + offset
    assert (scores[:10].mean(), scores[10:].mean()) == pytest.approx((1, 0), abs=1e-9)


@pytest.mark.parametrize("name", ["node.span", "leaf.edges", "colour"])
def test_arrays_at_odds_are_refused_before_a_kernel_reads_past_them(name):
    arrays = DEFAULT.describe(Forest(grow_scene(pixels_of(mottled(0)), DEFAULT.tree, 10)))
    colour = DEFAULT.descriptors[0]
    probe = colour.probe(Exemplar(RegionTable(JoinedArrays([arrays])), 0), (), GREY_MATCHING)
    spoilt = arrays[name][:-1] if "colour" in name else arrays[name] + np.uint16(9000)
    table = RegionTable(JoinedArrays([arrays | {name: spoilt}]))
    with pytest.raises(DamagedIndexError, match="Rebuild"):
        table.leaf_graph(0), table.spans
        colour.distances(probe, table, np.array([0]))
