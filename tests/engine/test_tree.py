import numpy as np
import pytest
from drawn import disc, mottled, pixels_of
from scipy import ndimage

from napari_bpt_retrieval.engine.methods import CLASSIC, DEFAULT
from napari_bpt_retrieval.engine.tree import (
    WARD,
    Criterion,
    Partition,
    PartitionTree,
    grow_scene,
    merge_regions,
    moments,
)
from napari_bpt_retrieval.engine.tree.filters import gradient_magnitude, smooth
from napari_bpt_retrieval.engine.tree.partition import watershed_basins

#        6
#      /   \
#     5     \
#    / \     \
#   4   \     \
#  / \   \     \
# 0   2   3     1
DRAWN = PartitionTree(np.array([4, 6, 4, 5, 5, 6, 6], np.int32), 4)


def leaf_sets(parent, n_leaves):
    sets = [{leaf} if leaf < n_leaves else set() for leaf in range(len(parent))]
    for node, above in enumerate(parent):
        sets[above] |= sets[node]
    return [frozenset(each) for each in sets]


def basins_of(seed, n_channels=3):
    pixels = pixels_of(mottled(seed, n_channels=n_channels))
    return pixels, watershed_basins(pixels.channels, pixels.gradient)


def test_sums_run_from_leaves_to_root():
    assert DRAWN.sums(np.array([[1.0], [10], [100], [1000]]))[4:, 0].tolist() == [101, 1101, 1111]


def test_in_leaf_order_a_node_is_one_range_of_leaves():
    tree, new_number = DRAWN.in_leaf_order()
    assert leaf_sets(tree.parent, 4) == [frozenset(range(*span)) for span in tree.spans]
    assert set(range(*tree.spans[4])) == {new_number[0], new_number[2]}


def test_outline_sums_take_only_edges_that_leave_a_node():
    ends = np.array([[0, 2], [2, 3], [3, 1], [0, 1]], np.int32)
    sums = DRAWN.outline_sums(ends, np.array([1.0, 2, 4, 8]), np.ones((4, 1)))
    assert sums[:, 0].tolist() == [9, 12, 3, 6, 10, 12, 0]


def test_filters_match_scipy():
    image = mottled(0, n_channels=2).astype(np.float32)
    wanted = ndimage.convolve(image, np.outer([1, 2, 1], [1, 2, 1])[None] / 16, mode="nearest")
    assert np.allclose(smooth(image), wanted, atol=1e-6)
    steps = [ndimage.convolve1d(image, [0.5, 0, -0.5], axis, mode="nearest") for axis in (1, 2)]
    assert np.allclose(
        gradient_magnitude(image, 0), np.sqrt(np.square(steps).sum((0, 1))), atol=1e-6
    )


@pytest.mark.parametrize("seed", range(3))
def test_basins_are_connected_and_their_measures_match_numpy(seed):
    pixels, basins = basins_of(seed, n_channels=5)
    labels = basins.labels
    assert all(ndimage.label(labels == n)[1] == 1 for n in range(basins.count))
    for values, sums in zip(pixels.channels, basins.sums(pixels.channels).T, strict=True):
        assert np.allclose(sums, np.bincount(labels.ravel(), values.ravel()), rtol=1e-5)
    coarse = pixels.channels[:1, ::4, ::4]
    enlarged = coarse[0].repeat(4, 0).repeat(4, 1)
    assert np.allclose(basins.sums(coarse, 2)[:, 0], np.bincount(labels.ravel(), enlarged.ravel()))
    counts = np.histogram(pixels.channels[0][labels == 3], 8, (0, 1))[0]
    assert basins.histograms(pixels.channels[0], 0, 1, 8)[3].tolist() == counts.tolist()


def test_the_graph_counts_every_pixel_side():
    labels = np.array([[0, 0, 1], [2, -1, 1], [2, 2, 1]], np.int32)
    graph = Partition(labels, 3).graph(np.arange(9, dtype=np.float32).reshape(3, 3))
    rows = zip(map(tuple, graph.ends.tolist()), graph.length, graph.contrast, strict=True)
    assert {ends: rest for ends, *rest in rows} == {(0, 1): [1, 2], (0, 2): [1, 3], (1, 2): [1, 8]}
    assert graph.perimeter().tolist() == [6, 8, 8]


@pytest.mark.parametrize("seed", range(4))
def test_the_ward_tree_has_higras_merges(seed):
    higra = pytest.importorskip("higra")
    pixels, basins = basins_of(seed)
    graph, means = basins.graph(pixels.gradient), basins.means(pixels.channels)
    theirs = higra.UndirectedGraph(basins.count)
    theirs.add_edges(*graph.ends.T.astype(np.int64))
    reference = higra.binary_partition_tree_ward_linkage(theirs, means, basins.area)[0]
    ours = merge_regions(graph, basins.area, means, WARD)
    assert leaf_sets(ours.parent, basins.count) == leaf_sets(reference.parents(), basins.count)


def test_any_criterion_merges_the_cheapest_pair_each_time():
    pixels = pixels_of(mottled(5, (24, 28)))
    partition = watershed_basins(pixels.channels, pixels.gradient)
    means, n_leaves = partition.means(pixels.channels), partition.count
    tree = merge_regions(
        partition.graph(pixels.gradient), partition.area, means, Criterion(1, 0.9, 0.75, 0.5)
    )
    members = [frozenset([leaf]) for leaf in range(n_leaves)]
    for merged in leaf_sets(tree.parent, n_leaves)[n_leaves:]:
        graph, area = partition.graph(pixels.gradient), partition.area
        (a, b), means = graph.ends.T, partition.means(pixels.channels)[:, 0]
        cost = abs(means[a] - means[b]) * (area[a] * area[b] / (area[a] + area[b])) ** 0.9
        cost *= (graph.contrast / graph.length + 1e-3) ** 0.75
        cost *= (graph.perimeter()[graph.ends].min(axis=1) / graph.length) ** 0.5
        low, high = graph.ends[cost.argmin()]
        assert members[low] | members[high] == merged
        members[low] |= members.pop(high)
        numbers = np.arange(partition.count)
        partition = partition.relabel(np.where(numbers == high, low, numbers - (numbers > high)))


@pytest.mark.parametrize("method", [CLASSIC, DEFAULT], ids=lambda method: method.name)
def test_forced_objects_are_nodes_even_in_several_pieces(method):
    shape = (48, 64)
    objects = disc((14, 14), 9, shape) + 7 * (disc((34, 20), 7, shape) | disc((20, 50), 8, shape))
    scene = grow_scene(pixels_of(mottled(1)), method.tree, 10, objects)
    labels = scene.leaves.partition.labels
    masks = [(labels >= start) & (labels < stop) for start, stop in scene.tree.spans]
    for value in (1, 7):
        assert any(np.array_equal(mask, objects == value) for mask in masks)


def test_transparent_pixels_belong_to_no_leaf():
    valid = np.ones((48, 64), bool)
    valid[:, 20:44] = False
    scene = grow_scene(pixels_of(mottled(2), valid), DEFAULT.tree, 10)
    assert np.array_equal(scene.leaves.partition.labels >= 0, valid)
    assert len(scene.tree) == 2 * scene.tree.n_leaves - 2  # a root on each side of the gap


def test_moments_match_their_definition():
    scene = grow_scene(pixels_of(mottled(3)), CLASSIC.tree, 10)
    labels = scene.leaves.partition.labels
    for (start, stop), found in zip(scene.tree.spans[::7], scene.moments[::7], strict=True):
        rows, columns = np.nonzero((labels >= start) & (labels < stop))
        z = columns - columns.mean() + 1j * (rows - rows.mean())
        c = {(p, q): np.mean(z**p * z.conj() ** q) for p in range(5) for q in range(3)}
        wanted = [rows.mean(), columns.mean(), c[1, 1].real + 1 / 6, c[2, 0].real, c[2, 0].imag]
        wanted += [abs(c[order]) for order in ((2, 1), (3, 0), (2, 2), (3, 1), (4, 0))]
        assert found[: moments.C40 + 1] == pytest.approx(wanted, rel=1e-6, abs=1e-6)
