"""Hits are held to how the painted parts relate: inside, touching or apart."""

import numpy as np
import pytest
from drawn import BLUE, RED, box, disc, labelled, picture

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.descriptors.structure import packed_maps
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.search.query.relations import read_relations


def pair(gap):
    return labelled(box((60, 55), 20, 20), box((60, 94 + gap), 20, 20))


def photo(labels, seed):
    return picture((labels == 1, RED), (labels == 2, BLUE), seed=seed)


IMAGES = {"touching": photo(pair(0), 1), "apart": photo(pair(14), 2)}


def test_paint_shows_a_relation_only_where_it_is_clear():
    def read(labels):
        return read_relations([labels == 1, labels == 2])

    assert read(pair(0)) == read(pair(1)) == {(0, 1): "touching"}
    assert read(pair(5)) == {}
    assert read(pair(14)) == {(0, 1): "apart"}
    dot = disc((60, 80), 6)
    assert read(labelled(disc((60, 80), 40) & ~dot, dot)) == {(1, 0): "inside"}


@pytest.mark.parametrize(("gap", "relation"), [(0, "touching"), (14, "apart")])
def test_a_broken_relation_is_a_term_that_can_be_turned_off(gap, relation):
    results = Collection.from_arrays(IMAGES).search(
        photo(pair(gap), 9), pair(gap), top=2, per_image=1
    )
    assert results.relations == {"object": [(1, relation, 2)]}
    assert results[0].image[0] == relation
    costs = [sum(each.terms["layout relation"] for each in hit.regions) for hit in results]
    assert costs == pytest.approx([0, 0.25 * 0.4])
    assert sum(each.distance for each in results[1].regions) == pytest.approx(results[1].distance)
    off = results.rerun(settings=SearchSettings(relation_weight=0))
    assert "layout relation" not in off[1].regions[0].terms
    assert off[1].distance == pytest.approx(results[1].distance - costs[1])


def test_classic_knows_no_relations():
    results = Collection.from_arrays(IMAGES, IndexSettings(method="classic")).search(
        photo(pair(0), 9), pair(0)
    )
    assert results.relations == {"object": []}
    assert not any("layout relation" in each.terms for hit in results for each in hit.regions)


def test_the_contacts_of_two_trees_are_read_from_their_leaf_maps():
    maps = np.ones((2, 6, 12), np.uint16)
    maps[0, :, 6:], maps[1] = 2, 3
    maps[1, 3:] = 4
    arrays = {schema.TREE_LEAVES: np.array([2, 2]), schema.LEAF_MAP: packed_maps(maps, 1)}
    table = RegionTable(JoinedArrays([arrays]), np.array([(6, 12)]))
    wanted = [[0, 3, 0, 2, 2], [1, 2, 0, 2, 1], [1, 3, 0, 3, 1], [1, 3, 1, 2, 2]]
    assert sorted(table.contacts(0).T.tolist()) == wanted
