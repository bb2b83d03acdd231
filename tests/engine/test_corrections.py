"""Marks as people make them: in any order, one-sided, mistaken, repeated and taken back."""

from dataclasses import replace

import numpy as np
import pytest
from nuclei import label_of, nuclei, summary
from scipy import ndimage

from napari_bpt_retrieval import Collection, Mark, SearchSettings
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.search.learning.regression import Verdicts, regress
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration

FIELDS = {str(seed): nuclei(seed) for seed in range(4)}
IMAGE, LABELS = FIELDS["0"]


@pytest.fixture(scope="module")
def collection():
    return Collection.from_arrays({name: image for name, (image, _) in FIELDS.items()})


@pytest.fixture(scope="module")
def results(collection):
    return collection.search(IMAGE, LABELS == 1, top=140)


def is_right(hit):
    return label_of(hit, FIELDS[hit.path.name][1]) > 0


def mixed_marks(results, rng):
    """Answers, picked verdicts with a slip among them, and drawn masks, each on its own object."""
    names = results.class_names
    asked = results.questions(8)
    free = [hit for hit in results[5:] if all(hit.key != each.key for each in asked)]
    picked = [free[place] for place in rng.permutation(len(free))[:8]]
    grades = [1 if is_right(hit) else -1 for hit in (*asked, *picked[:-1])] + [-1]
    marks = [
        hit.mark(grade, rng.choice(names).item())
        for hit, grade in zip((*asked, *picked), grades, strict=True)
    ]
    marks[8:10] = [replace(mark, is_drawn=True) for mark in marks[8:10]]
    return marks


@pytest.mark.parametrize("seed", range(4))
def test_neither_the_order_nor_the_history_of_marks_matters(collection, seed):
    rng = np.random.default_rng(seed)
    classes = {name: [(IMAGE, n == LABELS)] for n, name in enumerate("ab"[: 1 + seed % 2], 1)}
    fresh = collection.search_classes(classes, top=140)
    marks = mixed_marks(fresh, rng)
    wanted, singly, states = summary(fresh.refine(marks=marks)), fresh, []
    for place in rng.permutation(len(marks)):
        states.append(singly)
        singly = singly.refine(marks=[marks[place]])
    assert summary(singly) == wanted
    assert summary(Collection(collection.index).run(singly.request)) == wanted
    for count in (rng.integers(1, len(marks)), 0):
        withdrawn = singly.rerun(marks=singly.request.marks[:count])
        assert summary(withdrawn) == summary(states[count])


def test_the_order_of_examples_does_not_matter(collection):
    first, *others = [(FIELDS[name][0], FIELDS[name][1] == 7) for name in "012"]
    backwards = collection.search(*others[1], more_examples=[others[0], first])
    assert summary(collection.search(*first, more_examples=others)) == summary(backwards)


def test_a_slip_of_either_kind_leaves_the_count(results):
    junk = next(hit for hit in results if not is_right(hit))
    assert len(results.found()) == 100
    slip = results[5]
    found = results.refine(rejected=[slip]).found()
    # A small piece of a rejected mask may come back, as the half of a rejected pair must.
    pieces = [h for h in found if h.image == slip.image and h.drawn.overlap(slip.drawn)]
    assert len(pieces) <= 1
    assert all(2 * each.drawn.area < slip.drawn.area for each in pieces)
    assert len(found) - len(pieces) in range(97, 100)
    assert len(results.refine(accepted=[junk]).found()) in range(101, 104)


@pytest.mark.parametrize("count", [1, 3, 10])
def test_accepting_some_of_an_images_right_hits_keeps_the_rest(results, count):
    here = [hit for hit in results.found() if hit.path.name == "2"]
    assert len(results.refine(here[:count]).found()) == 100


def test_a_cutoff_that_was_set_by_hand_still_holds_after_marks(results):
    by_hand = results.rerun(cutoff=(results[99].distance + results[100].distance) / 2)
    for marks in [results[100].mark(1)], mixed_marks(results, np.random.default_rng(0)):
        refined = by_hand.refine(marks=marks)
        assert refined.suggested_cutoff == pytest.approx(results.suggested_cutoff)
        assert len(refined.found()) in range(97, 104)


def test_a_mask_that_no_node_resembles_changes_no_other_hit(results):
    line = np.zeros(LABELS.shape, bool)
    line[47:49, 10:200] = True
    refined = results.refine(marks=[Mark.from_mask("3", (), line)])
    others = [(hit.key, hit.distance) for hit in refined.found() if not hit.grade]
    assert others == [(hit.key, hit.distance) for hit in results.found()]


def test_a_wrong_outline_says_nothing_against_the_thing(results):
    labels = FIELDS["1"][1]
    halves = [(labels == n) & (np.cumsum(labels == n, axis=1) < 9) for n in range(1, 7)]
    marks = [replace(Mark.from_mask("1", (), h, -1), is_outline_wrong=True) for h in halves]
    assert sum(map(is_right, results.refine(marks=marks).found())) >= 98
    with pytest.raises(QueryError, match="wrong outline"):
        results[3].mark(1, outline_wrong=True)


def test_five_classes_find_as_many_objects_as_one_class_of_five_examples(collection):
    examples = [(IMAGE, n == LABELS) for n in range(1, 6)]
    apart = collection.search_classes({str(n): [each] for n, each in enumerate(examples)})
    assert len(collection.search_classes({"all": examples}).found()) == len(apart.found()) == 100
    answers = [hit.mark(1 if is_right(hit) else -1) for hit in apart.questions(25)]
    assert len(apart.refine(marks=answers).found()) in range(98, 103)


def test_a_later_mask_replaces_an_earlier_one_of_the_same_object(results):
    hit = results[5]
    wider = Mark.from_mask(*hit.image, ndimage.binary_dilation(hit.mask()))
    refined = results.refine([hit]).refine(marks=[wider])
    assert [each.key for each in refined.accepted] == [wider.key]
    assert len(refined.found()) == 100
    assert refined.refine(rejected=[hit]).accepted == []


def test_masks_of_two_objects_never_share_a_pixel(results):
    boxes = np.zeros((2, *LABELS.shape), bool)
    boxes[0, 40:56, 10:40] = boxes[1, 40:56, 36:70] = True
    accepted = results.refine(marks=[Mark.from_mask("1", (), box) for box in boxes]).accepted
    assert np.array_equal(sum(hit.mask() for hit in accepted), boxes.any(axis=0))


def test_a_mask_of_another_size_and_an_unknown_image_are_refused(results):
    with pytest.raises(QueryError, match=r"\(120, 120\), but the image has the shape \(240, 240\)"):
        results.refine(marks=[Mark.from_mask("1", (), LABELS[::2, ::2] == 3)])
    with pytest.raises(QueryError, match="no image of this collection"):
        results.rerun(within=[("nowhere", ())])


@pytest.fixture(scope="module")
def taught(results):
    """The user wants only nuclei of the example's size."""
    area = np.sum(LABELS == 1)
    for _ in range(4):
        asked = results.questions(10)
        wanted = [is_right(hit) and abs(hit.drawn.area / area - 1) < 0.1 for hit in asked]
        results = results.refine(
            marks=[h.mark(2 * ok - 1) for h, ok in zip(asked, wanted, strict=True)]
        )
    return results


def test_what_marks_teach_shows_on_the_sliders_and_stays_out_of_the_request(results, taught):
    before, after = (each.settings.weights_for(1, each.method) for each in (results, taught))
    assert max(before, key=lambda name: after[name] - before[name]) == "size"
    assert after["size"] > 1.15 * before["size"]
    assert taught.request.classes[0].settings == SearchSettings()
    assert summary(taught.rerun(settings=taught.settings)) == summary(taught)


def test_a_slider_that_is_moved_stays_there_and_moves_no_other(taught):
    wanted = {**taught.settings.label_weights[1], "shape": 9.0}
    moved = taught.rerun(settings=replace(taught.settings, label_weights={1: wanted}))
    assert moved.settings.label_weights[1] == wanted
    assert moved.request.classes[0].settings.label_weights == {1: {"shape": 9.0}}
    assert moved.refine(moved.questions(3)).settings.label_weights[1]["shape"] == 9
    assert summary(moved.rerun(settings=SearchSettings())) == summary(taught)


@pytest.mark.parametrize("off", [{"weights": {"marks": 0}}, {"locked": {"marks"}}])
def test_the_marks_term_has_a_weight_of_its_own(taught, off):
    assert "marks" in taught[-1].regions[0].terms
    assert "marks" not in taught.rerun(settings=SearchSettings(**off))[-1].regions[0].terms


def test_a_changed_setting_reaches_every_class_and_leaves_their_others(collection):
    classes = {name: [(IMAGE, n == LABELS)] for n, name in enumerate("ab", 1)}
    both = collection.search_classes(classes, settings={"b": SearchSettings(mirrored=True)})
    changed = both.rerun(settings=replace(both.settings, margin=2)).class_settings
    assert changed == {"a": SearchSettings(margin=2), "b": SearchSettings(margin=2, mirrored=True)}


def test_the_regression_finds_the_odds_that_made_its_verdicts():
    rng = np.random.default_rng(0)
    terms, features = rng.random((20_000, 2)), rng.normal(size=(20_000, 2))
    odds = 5 - 4 * terms @ [2, 0.5] + features @ [1, -0.5]
    said_yes = rng.random(len(odds)) < 0.1 + 0.8 / (1 + np.exp(-odds))
    verdicts = Verdicts(said_yes * 1.0, np.ones(len(odds)), slips=0.1)
    found = regress(Calibration(1, 4), verdicts, terms, 1.0, features=features)
    assert [found.level, *found.gains, *found.scores] == pytest.approx(
        [5, 2, 0.5, 1, -0.5], rel=0.1
    )


@pytest.mark.parametrize("outline_wrong", [False, True])
def test_answering_only_with_a_few_rejections_does_not_wreck_the_count(results, outline_wrong):
    marks = [hit.mark(-1, outline_wrong=outline_wrong) for hit in results.questions(10)[1:4]]
    assert len(results.refine(marks=marks).found()) >= 0.8 * len(results.found())


@pytest.mark.parametrize("zoom", [0.4, 0.5])
def test_accepting_hits_in_an_unusual_image_casts_no_doubt_on_the_other_images(zoom):
    images = {name: image for name, (image, _) in FIELDS.items()}
    images["odd"] = ndimage.zoom(np.tile(nuclei(4)[0], (2, 2)), zoom, order=1) // 2
    before = Collection.from_arrays(images).search(IMAGE, LABELS == 1)
    after = before.refine(before.rerun(within=[("odd", ())], top=9))
    old, new = (
        np.median([hit.probability for hit in each.found() if hit.image[0] != "odd"])
        for each in (before, after)
    )
    assert new >= old - 0.15
