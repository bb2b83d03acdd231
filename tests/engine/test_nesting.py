import itertools

import numpy as np
import pytest
from drawn import SHAPE, box, disc

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.tree.nesting import nest


def nodes_of(masks, valid=None):
    nested = nest([Mask.around(each.view(np.uint8)) for each in masks], SHAPE, valid)
    leaves = nested.leaves.labels
    return nested, [(start <= leaves) & (leaves < stop) for start, stop in nested.tree.spans]


def test_masks_and_what_they_leave_of_each_other_are_nodes():
    cell, nucleus, granule = disc((60, 80), 40), disc((60, 90), 15), disc((60, 55), 5)
    nested, nodes = nodes_of([nucleus, cell, granule])
    wanted = [cell, nucleus, granule, cell & ~nucleus, cell & ~nucleus & ~granule]
    places = [next(n for n, node in enumerate(nodes) if (node == each).all()) for each in wanted]
    assert nested.mask_of_node[places].tolist() == [1, 0, 2, 1, 1]
    assert nested.is_remainder[places].tolist() == [False, False, False, True, True]


def test_a_mask_that_straddles_a_better_one_is_left_out():
    nested, _ = nodes_of([box((60, 60), 20, 20), box((60, 80), 20, 20)])
    assert set(nested.mask_of_node) == {-1, 0}


@pytest.mark.parametrize("seed", range(5))
def test_any_masks_give_a_tree_that_covers_the_valid_pixels(seed):
    rng = np.random.default_rng(seed)
    masks = [disc(rng.uniform(0, SHAPE), rng.uniform(4, 50)) for _ in range(6 * seed)]
    valid = ~box((60, 80), 25, 25)
    _, nodes = nodes_of(masks, valid)
    assert (nodes[-1] == valid).all()
    assert all(node.any() for node in nodes)
    for one, other in itertools.combinations(nodes, 2):
        assert (one & other).sum() in (0, one.sum(), other.sum())
