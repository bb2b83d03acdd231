"""Several classes in one search."""

import numpy as np
import pytest
from drawn import BLUE, RED, YELLOW, box, disc, labelled, picture
from helpers import iou

from napari_bpt_retrieval import Collection, SearchSettings
from napari_bpt_retrieval.engine.errors import QueryError


def field(seed):
    things = {"red": disc((35, 30 + seed), 14), "blue": box((85, 60 + seed), 13, 13)}
    other = disc((40, 120), 14)
    return picture((things["red"], RED), (things["blue"], BLUE), (other, YELLOW), seed=seed), things


@pytest.fixture(scope="module")
def results():
    collection = Collection.from_arrays({str(seed): field(seed)[0] for seed in range(4)})
    image, things = field(9)
    classes = {name: [(image, labelled(mask))] for name, mask in things.items()}
    return collection.search_classes(classes, 40, settings={"blue": SearchSettings(mirrored=True)})


def test_each_object_goes_to_its_own_class_once(results):
    best = sorted(results, key=lambda hit: -hit.probability)[:8]
    assert all(iou(hit.mask(), field(int(hit.path.name))[1][hit.class_name]) > 0.9 for hit in best)
    for name in "0123":
        masks = [hit.mask() > 0 for hit in results if hit.path.name == name]
        assert np.sum(masks, axis=0).max() == 1
    assert [hit.distance for hit in results] == sorted(hit.distance for hit in results)
    assert [each.settings.mirrored for each in results.request.classes] == [False, True]


def test_a_hit_can_be_given_another_class(results):
    hit = next(hit for hit in results if hit.class_name == "red")
    (moved,) = results.refine(marks=[hit.mark(1, class_name="blue")]).accepted
    assert (moved.key, moved.class_name, moved.probability) == (hit.key, "blue", 1)
    with pytest.raises(QueryError, match="no class 'green'"):
        results.refine(marks=[hit.mark(1, class_name="green")])
