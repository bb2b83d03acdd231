"""Rough paint is read as the object meant."""

import numpy as np
import pytest
from drawn import BLUE, RED, YELLOW, box, disc, labelled, picture
from helpers import iou

from napari_bpt_retrieval import Collection, SearchSettings, suggest_smallest_object
from napari_bpt_retrieval.engine.errors import TooFineError
from napari_bpt_retrieval.engine.search import QueryImage

THING, OTHER = disc((60, 60), 26) | box((60, 85), 10, 22), box((30, 130), 14, 14)
IMAGE = picture((THING, RED), (OTHER, BLUE))
ROUGH = {
    "inner blob": disc((60, 62), 17),
    "loose outline": disc((60, 60), 33) | box((60, 85), 17, 28),
    "stroke": box((60, 68), 4, 26),
    "dab": disc((55, 58), 3),
    "click": disc((55, 58), 1),
}


@pytest.mark.parametrize("paint", ROUGH.values(), ids=ROUGH.keys())
def test_rough_paint_reads_as_the_object_and_stays_on_offer(paint):
    readings = QueryImage(IMAGE).readings(labelled(paint))
    assert iou(readings[0], THING) > 0.97
    assert np.array_equal(readings[-1] > 0, paint)


def test_careful_paint_is_taken_as_it_is_also_beside_a_click():
    assert np.array_equal(QueryImage(IMAGE).readings(labelled(THING))[0], labelled(THING))
    best = QueryImage(IMAGE).readings(labelled(THING, disc((30, 130), 1)))[0]
    assert np.array_equal(best == 1, THING)
    assert iou(best == 2, OTHER) > 0.9


def test_a_click_on_a_nucleus_and_one_on_its_cell_give_both_parts():
    cell, nucleus = disc((60, 80), 36), disc((60, 86), 14)
    image = QueryImage(picture((cell, YELLOW), (nucleus, BLUE)))
    best = image.readings(labelled(disc((60, 86), 1), disc((60, 56), 1)))[0]
    assert iou(best == 1, nucleus) > 0.9
    assert iou(best == 2, cell & ~nucleus) > 0.9


def test_picks_nest_and_the_best_is_the_object():
    masks, best = QueryImage(IMAGE).pick((55, 58))
    assert iou(masks[best], THING) > 0.9
    assert all((masks[n] <= masks[n + 1]).all() for n in range(len(masks) - 1))


def test_a_reading_searches_as_its_exact_paint_does():
    collection, paint = Collection.from_arrays({"flipped": IMAGE[::-1]}), labelled(ROUGH["stroke"])
    for number, reading in enumerate(collection.query_image(IMAGE).readings(paint)[:2]):
        read = collection.search(IMAGE, paint, settings=SearchSettings(reading=number))
        exact = collection.search(IMAGE, reading, settings=SearchSettings(exact_paint=True))
        assert [hit.distance for hit in read] == [hit.distance for hit in exact]


@pytest.mark.parametrize("paint_radius", [1, 2.5])
def test_a_tiny_thing_is_refused_rather_than_read_as_its_background(paint_radius):
    image = picture((disc((60, 80), 2.5), YELLOW))
    with pytest.raises(TooFineError, match="smallest_object"):
        Collection.from_arrays({"a": image}).search(image, labelled(disc((60, 80), paint_radius)))


def test_the_suggested_detail_is_half_the_narrowest_region():
    assert suggest_smallest_object(labelled(disc((30, 30), 20), disc((80, 80), 7.5))) == 7


def test_one_press_of_a_wide_brush_is_a_click():
    image = picture((disc((60, 80), 45), RED))
    assert iou(QueryImage(image).readings(labelled(disc((55, 70), 8)))[0], disc((60, 80), 45)) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_careful_outline_of_a_faint_thing_is_not_given_up_for_its_bright_middle(seed):
    cell = box((60, 80), 22, 30) | disc((45, 110), 20) | disc((78, 55), 18)
    noise = np.random.default_rng(seed).normal(0, 5, cell.shape)
    image = (100 + 10 * cell + 80 * disc((60, 80), 11) + noise).astype(np.uint8)
    assert np.array_equal(QueryImage(image).readings(labelled(cell))[0] > 0, cell)
