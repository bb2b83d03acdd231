"""A core inside an outer part: the hits' parts tile their wholes, and have the true sizes."""

import json

import numpy as np
import pandas as pd
import pytest
from drawn import BLUE, RED, box, disc, labelled, picture
from helpers import iou
from scipy import ndimage

from napari_bpt_retrieval import Collection, SearchSettings, load_search
from napari_bpt_retrieval.engine.search.masking.seams import close_seams, is_tiled
from napari_bpt_retrieval.engine.search.query.relations import core_and_outer

PINK = (230, 170, 190)
NAMES = SearchSettings(part_names={1: "nucleus", 2: "cytoplasm"})


def cell(radius, *lobes):
    nucleus = np.any([disc(np.add((60, 80), at), size) for *at, size in lobes], axis=0)
    return labelled(nucleus, disc((60, 80), radius) & ~nucleus)


def photo(labels, seed):
    return picture((labels == 1, BLUE), (labels == 2, PINK), seed=seed)


CELLS = {
    "round": cell(28, (0, 0, 13)),
    "large": cell(34, (0, 0, 13)),
    "off centre": cell(26, (7, 8, 13)),
    "lobed": cell(30, (0, -13, 10), (0, 13, 10)),
}


@pytest.fixture(scope="module")
def smear():
    images = {name: photo(labels, seed) for seed, (name, labels) in enumerate(CELLS.items())}
    bare = picture((disc((60, 40), 13), BLUE), (disc((60, 110), 25), PINK), seed=8)
    return Collection.from_arrays(images | {"bare": bare})


def test_paint_tells_which_part_is_inside():
    assert core_and_outer(CELLS["lobed"]) == (1, 2)
    assert core_and_outer(np.choose(cell(20, (0, 4, 16)), [0, 5, 3])) == (5, 3)
    assert core_and_outer(labelled(box((40, 80), 21, 20), box((80, 80), 20, 20))) is None
    assert core_and_outer(labelled(disc((60, 30), 12), disc((60, 100), 25))) is None


@pytest.mark.parametrize("example", ["round", "lobed"])
def test_cells_are_found_whole_with_their_true_ratios(smear, example):
    results = smear.search(photo(CELLS[example], 9), CELLS[example], top=4, settings=NAMES)
    assert results.cores == {"object": 1}
    table = results.to_dataframe().set_index("file")
    assert set(table.index) == set(CELLS)
    for hit in results:
        truth, row = CELLS[hit.image[0]], table.loc[hit.image[0]]
        assert min(iou(hit.mask() == n, truth == n) for n in (1, 2)) > 0.85
        assert np.array_equal(ndimage.binary_fill_holes(hit.crop()), hit.crop() > 0)
        ratio = (truth == 1).sum() / (truth == 2).sum()
        assert row.nucleus_to_cytoplasm_area == pytest.approx(ratio, rel=0.15)
        assert row.nucleus_to_cytoplasm_mean_red == pytest.approx(BLUE[0] / PINK[0], abs=0.05)
        assert row.nucleus_area_px + row.cytoplasm_area_px == row.area_px
        assert [region.label for region in hit.regions] == [1, 2]
        assert sum(region.distance for region in hit.regions) == pytest.approx(hit.distance, 1e-4)


def test_marks_and_checks_keep_both_parts_and_names_reach_the_export(smear, tmp_path):
    results = smear.search(photo(CELLS["round"], 9), CELLS["round"], top=5, settings=NAMES)
    results = results.refine(accepted=results[:1], rejected=results[4:])
    results = results.check("lobed", CELLS["lobed"] > 0, regions=CELLS["lobed"])
    assert sorted(hit.image[0] for hit in results.found()) == sorted(CELLS)
    results.export(tmp_path, formats=["csv", "coco"])
    assert list(pd.read_csv(tmp_path / "regions.csv").part) == ["nucleus", "cytoplasm"] * 4
    categories = json.loads((tmp_path / "coco.json").read_text())["categories"]
    assert [each["name"] for each in categories] == ["nucleus", "cytoplasm"]


def test_a_core_in_the_wrong_whole_pays_for_it_unless_relations_are_off():
    square = labelled(disc((60, 80), 13), box((60, 80), 17, 60) & ~disc((60, 80), 13))
    images = {"cell": photo(CELLS["round"], 0), "band": photo(square, 1)}
    collection, query = Collection.from_arrays(images), (photo(CELLS["round"], 9), CELLS["round"])
    results = collection.search(*query, top=2, per_image=1)
    assert results.relations == {"object": [(1, "inside", 2)]}
    cell, band = (hit.regions[1].terms["layout relation"] for hit in results)
    assert results[0].image[0] == "cell"
    assert band > cell + 0.05
    off = collection.search(*query, settings=SearchSettings(relation_weight=0))
    assert "layout relation" not in off[0].regions[1].terms


def test_marks_teach_the_same_in_a_folder_without_their_images(smear, tmp_path):
    results = smear.search(photo(CELLS["round"], 9), CELLS["round"], top=5)
    results = results.refine(accepted=results[:2], rejected=results[4:])
    results.save(tmp_path / "cells.bptsearch")
    name = results[2].image[0]
    alone = Collection.from_arrays({name: photo(CELLS[name], list(CELLS).index(name))})
    again = alone.run(load_search(tmp_path / "cells.bptsearch").request_for(alone.index))
    assert again[0].distance == pytest.approx(results[2].distance, abs=1e-3)


def test_a_check_teaches_that_a_look_alike_beside_a_cell_is_no_part_of_it():
    truth, beside = CELLS["round"], disc((60, 116), 14) & (CELLS["round"] == 0)
    cell, alike = ((truth == 1, BLUE), (truth == 2, PINK)), (225, 150, 150)
    crowd = disc((60, 15), 30) | disc((60, 145), 30)
    images = {"a": picture(*cell, (crowd, alike)), "b": picture(*cell, (beside, alike), seed=1)}
    collection = Collection.from_arrays(images)
    before = collection.search(photo(truth, 9), truth)
    after = before.check("a", truth > 0, regions=truth)
    old, new = (next(h for h in each if h.image[0] == "b").mask() for each in (before, after))
    assert (old[beside] > 0).mean() > 0.5
    assert (new[beside] > 0).mean() < 0.2
    assert iou(new == 2, truth == 2) > 0.85


def test_it_can_be_turned_off(smear):
    settings = SearchSettings(enclosed=False)
    results = smear.search(photo(CELLS["round"], 9), CELLS["round"], top=1, settings=settings)
    assert not results.cores
    assert "layout position" in results[0].regions[1].terms


def test_rings_that_touch_stay_apart():
    centres = [(row, column) for row in (26, 59, 92) for column in (30, 63, 96, 129)]
    fibres = [labelled(disc(at, 9), disc(at, 17) & ~disc(at, 9)) for at in centres]
    every = np.max(fibres, axis=0)
    query, image = (picture((every == 1, RED), (every == 2, PINK), seed=n) for n in (0, 1))
    found = Collection.from_arrays({"nerve": image}).search(query, fibres[5]).found()
    assert len(found) == len(fibres)
    for fibre in fibres:
        assert max(min(iou(h.mask() == n, fibre == n) for n in (1, 2)) for h in found) > 0.7


def test_seams_between_touching_parts_are_closed_but_a_parts_own_hole_is_not():
    parts = labelled(box((40, 80), 19, 20), box((80, 80), 20, 20) & ~disc((85, 80), 6))
    assert close_seams(parts)[59:61, 70].all()
    assert not close_seams(parts)[85, 80]
    assert is_tiled(labelled(box((40, 80), 21, 20), box((80, 80), 20, 20)))
    assert not is_tiled(labelled(disc((60, 30), 12), disc((60, 100), 25)))


def test_a_core_has_no_pinholes_unless_its_example_has():
    plain = cell(50, (0, -22, 19), (0, 22, 19))
    specks = disc((60, 58), 5) | disc((60, 102), 5)
    speckled = np.where(specks, 2, plain)
    collection = Collection.from_arrays({"speckled": photo(speckled, 0)})
    exact = SearchSettings(exact_paint=True)
    (hit,) = collection.search(photo(plain, 1), plain, top=1, settings=exact)
    assert (hit.mask()[specks] == 1).all()
    (hit,) = collection.search(photo(speckled, 1), speckled, top=1, settings=exact)
    assert np.mean(hit.mask()[specks] == 2) > 0.5
