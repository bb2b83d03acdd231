"""Masks of blurred things reach as far as the paint asks for."""

import numpy as np
import pytest
from drawn import RED, SHAPE, disc, iou, labelled, mottled, picture

from napari_bpt_retrieval import Collection, SearchSettings
from napari_bpt_retrieval.engine.search.margins import narrowed, widened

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


def test_a_circled_blur_comes_back_as_far_as_it_fades_unless_the_margin_is_set(blurred):
    def mask(**settings):
        results = blurred.search(spots((60, 80)), CIRCLE, 3, 1, SearchSettings(**settings))
        return next(hit.mask() for hit in results if hit.path.name == "one")

    assert iou(mask(), disc((40, 50), 20)) > 0.7  # there the glow is all but gone
    assert (mask(margin=0) > 0).sum() < 0.6 * (mask() > 0).sum()


def test_a_circled_sharp_thing_gets_no_margin():
    collection = Collection.from_arrays({"a": picture((disc((50, 50), 13), RED), seed=1)})
    hit = collection.search(picture((disc((60, 80), 13), RED)), CIRCLE)[0]
    assert iou(hit.mask(), disc((50, 50), 13)) > 0.9


def test_a_shadow_on_a_busy_ground_is_no_blur():
    def shaded(centre, seed):
        ground = (30 + 220 * mottled(seed, SHAPE)[0]) * (1 - 0.4 * disc(centre, 19))
        return np.where(disc(centre, 12), 60, ground).astype(np.uint8)

    image = Collection.from_arrays({"a": shaded((50, 60), 1)}).query_image(shaded((60, 80), 2))
    paint, thing = image.patch_of(CIRCLE), image.patch_of(labelled(disc((60, 80), 12)))
    assert image.margin(paint, thing) == 0


def test_margins_share_no_pixel_and_marks_on_them_hold(blurred):
    results = blurred.search(spots((60, 80)), CIRCLE, top=4)
    left, right = sorted((h for h in results if h.path.name == "two"), key=lambda hit: hit.box[1])
    assert not (left.mask() & right.mask()).any()
    assert left.mask()[disc((60, 60), 9)].all()
    assert right.mask()[disc((60, 90), 9)].all()
    refined = results.refine(accepted=[left], rejected=[right])
    assert refined[0].key == left.key
    assert all(iou(h.mask(), right.mask()) < 0.5 for h in refined if h.path.name == "two")


def test_narrowing_undoes_widening_but_spares_a_thin_mask():
    thing = labelled(disc((8, 80), 12))
    assert iou(narrowed(widened(thing, 6), 6), thing) > 0.9
    assert np.array_equal(narrowed(thing, 30), thing)
