"""A method's descriptors and stages can be replaced, with no patching."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from drawn import BLUE, RED, box, disc, labelled, picture
from helpers import iou

from napari_bpt_retrieval import Collection, SearchSettings
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.shape import Shape
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.methods import DEFAULT
from napari_bpt_retrieval.engine.search.learning.learner import Fit

SPOT, WANTED = disc((60, 80), 16), disc((40, 50), 16)
QUERY = picture((SPOT, RED), seed=99), labelled(SPOT)
IMAGES = {"disc": picture((WANTED, RED)), "bar": picture((box((60, 80), 7, 30), BLUE), seed=1)}


class OddShape(Distinctness):
    name = "odd shape"


def search(method, **options):
    return Collection.from_arrays(IMAGES, method=method).search(*QUERY, **options)


def without(name):
    kept = [each for each in DEFAULT.descriptors if each.name not in (name, "distinctness")]
    return replace(DEFAULT, descriptors=tuple(kept))


@pytest.mark.parametrize("name", ["colour", "size"])
def test_a_method_works_without_any_one_descriptor(name):
    results = search(without(name))
    assert iou(results[0].mask(), WANTED) > 0.9
    assert name not in results[0].regions[0].terms
    assert results.refine([results[0]], [results[1]])[0].key == results[0].key


def test_a_size_range_needs_a_size():
    with pytest.raises(SettingsError, match="size descriptor"):
        search(without("size"), settings=SearchSettings(size_range=(0.5, 2)))


def test_two_linear_terms_both_count():
    method = replace(DEFAULT, descriptors=(*DEFAULT.descriptors, OddShape(3, (Shape(1),))))
    hits = search(method)
    assert iou(hits[0].mask(), WANTED) > 0.9
    assert min(hits[-1].regions[0].terms[name] for name in ("distinctness", "odd shape")) > 0
    for hit in hits:
        assert sum(hit.regions[0].terms.values()) == pytest.approx(hit.distance, abs=1e-5)


def test_a_feedback_rule_of_ones_own_is_used():
    @dataclass(frozen=True)
    class ShapeAlone(type(DEFAULT.learner)):
        def fit(self, by_class):
            ((name, feedback),) = by_class.items()
            model = feedback.model.with_settings(SearchSettings(label_weights={1: {"shape": 99}}))
            return {name: Fit(model, model.scorer(), {})}

    results = search(replace(DEFAULT, learner=ShapeAlone(DEFAULT.learner.prior)))
    assert results.refine([results[0]]).settings.label_weights == {1: {"shape": 99}}


def test_arrays_are_indexed_by_a_method_that_is_named():
    image = np.random.default_rng(0).integers(0, 255, (40, 40), np.uint8)
    assert Collection.from_arrays({"a": image}, method="classic").method.name == "classic"
