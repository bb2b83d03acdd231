"""From maps to trees, and from sections to volumes. None of this needs PyTorch."""

import itertools

import numpy as np
import pytest
from clumps import clumps
from scipy import ndimage
from skimage.morphology import h_maxima

from napari_bpt_retrieval import Collection, Mask
from napari_bpt_retrieval.engine.scanner.overlaps import best_overlaps
from napari_bpt_retrieval.engine.search import Catalogue
from napari_bpt_retrieval.engine.search.volumes import runs
from napari_bpt_retrieval.engine.search.volumes.linking import Section, link_sections
from napari_bpt_retrieval.engine.unet.network import Maps, Output
from napari_bpt_retrieval.engine.unet.stacking import find_sections, pack_maps, unpack_maps
from napari_bpt_retrieval.engine.unet.trees import grow_tree
from napari_bpt_retrieval.engine.unet.watershed import watershed

IMAGE, LABELS = clumps(0)


def true_maps(labels, parts):
    depth = np.zeros(labels.shape, np.float32)
    for value in np.unique(labels)[1:]:
        own = ndimage.distance_transform_edt(labels == value)
        depth += own / own.max()
    return Maps((labels > 0).astype(np.float32), depth, parts)


# The reference, in scikit-image, does what NumPy 2.5 warns of.
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:skimage")
@pytest.mark.parametrize("seed", range(4))
def test_the_trees_dynamics_are_those_of_the_h_maxima(seed):
    noise = np.random.default_rng(seed).normal(size=(40, 50))
    depth = (3 * ndimage.gaussian_filter(noise, 2)).astype(np.float32)
    found = watershed(depth, np.ones(depth.shape, bool))
    cross = ndimage.generate_binary_structure(2, 1)
    for height in (0.05, 0.2, 0.5):
        assert 1 + np.sum(found.dynamics >= height) == h_maxima(depth, height, cross).sum()
    for node, (start, stop) in enumerate(found.tree.spans):
        inside = (found.basins.labels >= start) & (found.basins.labels < stop)
        assert ndimage.label(inside)[1] == 1
        assert found.peaks[node] == depth[inside].max()


@pytest.mark.parametrize("n_parts", [1, 2])
def test_true_maps_give_the_true_objects_and_parts(n_parts):
    maps = true_maps(LABELS, np.zeros(LABELS.shape, np.intp))
    maps = maps._replace(parts=(maps.depth > 0.5) * (n_parts - 1))
    output = Output((1, 2)[:n_parts], np.log(250), 0.1, 20)
    tree = grow_tree(maps, output, np.ones(LABELS.shape, bool), 1.0)
    for part in range(n_parts):
        objects, nodes = tree.objects(part)
        truth = LABELS * (maps.parts == part)
        assert len(nodes) == LABELS.max() and (tree.odds[nodes] > 0).all()
        assert np.array_equal(objects > 0, truth > 0)
        for number in range(1, len(nodes) + 1):
            shared = np.bincount(truth[objects == number])
            assert shared.max() > 0.95 * shared.sum()


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_blank_and_full_maps_give_a_tree_that_covers_the_valid_pixels(value):
    flat, valid = np.full((9, 12), value, np.float32), np.indices((9, 12))[1] != 5
    maps = Maps(flat, flat, np.zeros(flat.shape, np.intp))
    tree = grow_tree(maps, Output((1,), 4.0, 0.1, 9), valid, 1.0)
    assert np.array_equal(tree.cells.labels >= 0, valid)
    assert len(tree.objects(0)[1]) == 2 * value


def test_best_overlaps_agree_with_the_nodes_own_masks():
    tile = Catalogue(Collection.from_arrays({"a": IMAGE}).index).tile(0, 0)
    areas = np.bincount(LABELS.ravel())[1:]
    ious, best = best_overlaps(tile.table, 0, tile.leaf_maps(), LABELS, areas)
    for node, (start, stop) in list(enumerate(tile.table.item_spans(0)))[::5]:
        inside = (tile.leaf_maps()[0] > start) & (tile.leaf_maps()[0] <= stop)
        shared = np.bincount(LABELS[inside], minlength=len(areas) + 1)[1:]
        plain = shared / (areas + inside.sum() - shared)
        assert ious[node] == pytest.approx(plain.max()) == plain[best[node]]
    assert ious.max() > 0.8


def plain_worth(run, objects, depth):
    worth = 0
    for own in objects:
        heights = run.heights[own]
        lower_peaks = np.minimum(
            np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        )
        excess = max(np.log(runs.depth_of(run.areas[own]) / depth), -1)
        worth += (
            run.gains[own].sum() - runs._OBJECT - runs._WAIST * (1 - heights / lower_peaks).max()
        )
        worth -= (runs._TOO_DEEP if excess > 0 else runs._TOO_FLAT) * excess**2
    return worth


@pytest.mark.parametrize("seed", range(6))
def test_a_run_is_cut_in_the_best_of_all_ways(seed):
    rng = np.random.default_rng(seed)
    areas = rng.uniform(20, 200, 7)
    run = runs.SectionRun(areas, np.sqrt(areas), rng.uniform(-0.5, 1.5, 7))
    best = 0
    for cuts in itertools.product([False, True], repeat=6):
        pieces = np.split(np.arange(7), np.flatnonzero(cuts) + 1)
        best = max(best, sum(max(plain_worth(run, [each], 3), 0) for each in pieces))
    assert plain_worth(run, runs.cut_run(run, 3), 3) == pytest.approx(best)


def test_sections_are_linked_over_a_gap_and_parted_at_a_waist():
    def disc(z, radius):
        inside = np.hypot(*(np.indices((30, 30)) - 15)) < radius
        return Section(z, Mask.around(inside.view(np.uint8)))

    radii = [5, 8, 10, 10, 8, 5, 4, 8, 10, 10, 8, 5]
    sections = [disc(z, radius) for z, radius in enumerate(radii) if z != 2]
    found = [[each.z for each in own] for own in link_sections(sections, 5)]
    assert len(found) == 2 and found[0] + found[1] == list(range(12)) and found[1][0] in (6, 7)


def test_touching_objects_stay_apart_through_a_slice_that_shows_them_as_one():
    rows, columns = np.indices((24, 44))
    apart = np.maximum(*(1 - np.hypot(rows - 12, columns - at) / 11 for at in (12, 31)))
    merged = np.where(apart > 0, np.maximum(apart, 0.9 * (abs(columns - 21.5) < 10)), 0)

    def maps_at(z):
        depth = np.float32(np.maximum(merged if z == 4 else apart, 0))
        maps = Maps(np.float32(depth > 0), depth, np.zeros(depth.shape, np.intp))
        return unpack_maps(pack_maps([maps]), depth.shape, 0)

    def counts(smoothing):
        return np.bincount([z for z, _, _ in find_sections(maps_at, 9, smoothing)]).tolist()

    assert counts(0.01) == [1] * 9
    assert counts(1.0) == [2] * 9
