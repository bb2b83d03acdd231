"""The margin setting."""

import numpy as np
import pytest
from drawn import SHAPE, disc, labelled
from helpers import iou

from napari_bpt_retrieval import Collection, SearchSettings
from napari_bpt_retrieval.engine.search.masking.margins import narrow, widen

CIRCLE = labelled(disc((60, 80), 22))


def spots(*centres, seed=0):
    rows, columns = np.mgrid[: SHAPE[0], : SHAPE[1]]
    glows = [np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * 7**2)) for y, x in centres]
    noise = np.random.default_rng(seed).normal(0, 1, SHAPE)
    return (30 + 180 * np.max(glows, axis=0) + noise).astype(np.uint8)


@pytest.fixture(scope="module")
def blurred():
    images = {"one": spots((40, 50), seed=1), "two": spots((60, 60), (60, 90), seed=2)}
    return Collection.from_arrays(images | {"own": spots((60, 80))})


def test_masks_are_widened_by_the_margin_setting_and_never_by_loose_paint(blurred):
    def area(paint, **settings):
        results = blurred.search(spots((60, 80)), paint, 3, 1, SearchSettings(**settings))
        return next(hit.mask().sum() for hit in results if hit.path.name == "one")

    tight = area(labelled(disc((60, 80), 8)))
    assert area(CIRCLE) == area(CIRCLE, margin=0) < 2 * tight
    widths = [np.sqrt(area(CIRCLE, margin=margin) / np.pi) for margin in (0, 6)]
    assert widths[1] - widths[0] == pytest.approx(6, abs=1)


def test_margins_share_no_pixel_and_marks_on_them_hold(blurred):
    results = blurred.search(spots((60, 80)), CIRCLE, top=4, settings=SearchSettings(margin=9))
    left, right = sorted((h for h in results if h.path.name == "two"), key=lambda hit: hit.box[1])
    assert not (left.mask() & right.mask()).any()
    assert left.mask()[disc((60, 60), 9)].all()
    assert right.mask()[disc((60, 90), 9)].all()
    refined = results.refine(accepted=[left], rejected=[right])
    assert refined[0].key == left.key
    assert all(iou(h.mask(), right.mask()) < 0.5 for h in refined if h.path.name == "two")


def test_narrowing_undoes_widening_but_spares_a_thin_mask():
    thing = labelled(disc((8, 80), 12))
    assert iou(narrow(widen(thing, 6, thing < 0), 6), thing) > 0.9
    assert np.array_equal(narrow(thing, 30), thing)
