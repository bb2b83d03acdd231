"""Probabilities, what is counted, and the questions."""

import numpy as np
import pytest
from drawn import RED, box, disc, labelled, picture
from helpers import iou

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.search import questions

SHAPE = (150, 200)
PLACES = [(25 + 50 * row, 25 + 50 * column) for row in range(3) for column in range(4)]


def field(seed):
    """Eight red discs, and four look-alikes: red squares."""
    rng = np.random.default_rng(seed)
    places = rng.permutation(PLACES) + rng.integers(-5, 6, (12, 2))
    discs = [disc(place, rng.uniform(10, 14), SHAPE) for place in places[:8]]
    squares = [box(place, 11, 11, SHAPE) for place in places[8:]]
    shades = [np.add(RED, rng.integers(-15, 15)) for _ in places]
    return picture(*zip(discs + squares, shades, strict=True), seed=seed, shape=SHAPE), discs


FIELDS = {str(seed): field(seed) for seed in range(5)}
QUERY = field(9)[0], labelled(field(9)[1][0])


def is_disc(hit):
    return max(iou(hit.mask(), each) for each in FIELDS[hit.path.name][1]) > 0.7


@pytest.fixture(scope="module", params=["default", "classic"])
def results(request):
    images = {name: image for name, (image, _) in FIELDS.items()}
    settings = SearchSettings(weights={"position": 0})
    return Collection.from_arrays(images, IndexSettings(request.param)).search(
        *QUERY, 5, None, settings
    )


def answered(results, count=10):
    asked = results.questions(count)
    return results.refine(marks=[hit.mark(1 if is_disc(hit) else -1) for hit in asked])


def test_probability_falls_as_distance_rises_and_is_1_once_accepted(results):
    hits = answered(results).rerun(top=80)
    chances = [hit.probability for hit in hits if not hit.grade]
    assert chances == sorted(chances, reverse=True)
    assert 1 >= chances[0] > 0.5 > chances[-1] >= 0
    assert {hit.probability for hit in hits.accepted} == {1}
    for hit in hits:
        assert sum(hit.regions[0].terms.values()) == pytest.approx(hit.distance, abs=1e-5)


def test_found_is_whatever_top_and_a_cutoff_decides_it(results):
    assert [hit.key for hit in results.found()] == [h.key for h in results.rerun(top=99).found()]
    cutoff = results[2].distance
    assert [hit.key for hit in results.rerun(top=1, cutoff=cutoff).found()] == [
        h.key for h in results[:3]
    ]


@pytest.mark.parametrize("results", ["default"], indirect=True)
def test_all_discs_are_found_at_once_and_verdicts_remove_most_squares(results):
    assert sum(map(is_disc, results.found())) == 40
    found = answered(answered(answered(results))).found()
    assert sum(map(is_disc, found)) == 40
    assert len(found) <= 44  # there are 20 squares
    likely = [hit for hit in found if hit.probability > 0.5]
    assert sum(map(is_disc, likely)) >= max(38, len(likely) - 3)


@pytest.mark.parametrize("results", ["default"], indirect=True)
def test_questions_are_unmarked_varied_hits_from_both_sides_of_the_cutoff(results):
    for each in results, answered(results):
        asked, ranked = each.questions(10), {hit.key for hit in each.rerun(top=1500)}
        assert len({hit.key for hit in asked}) == 10
        assert {hit.key for hit in asked} <= ranked - {mark.key for mark in each.request.marks}
        assert {hit.distance <= each.suggested_cutoff for hit in asked} == {True, False}
        assert len({hit.path for hit in asked}) >= 3


@pytest.mark.parametrize("results", ["default"], indirect=True)
def test_rejecting_a_few_look_alikes_removes_the_rest_of_their_kind(results):
    squares = [hit for hit in results.found() if not is_disc(hit)]
    assert len(squares) >= 20
    found = results.refine(rejected=squares[:15:5]).found()
    assert sum(map(is_disc, found)) == 40
    assert len(found) <= 42


@pytest.mark.parametrize("results", ["default"], indirect=True)
def test_marks_go_on_teaching_where_their_images_are_absent(results):
    taught = answered(answered(results))
    taught = taught.refine(taught.found()[20:22], taught.found()[-1:])
    name = str(taught.found()[-1].path)
    alone = Collection.from_arrays({"renamed": FIELDS[name][0][::-1]}).run(taught.request)
    assert len(alone.unplaced_marks) == 23
    assert alone.suggested_cutoff == pytest.approx(taught.suggested_cutoff, rel=1e-6)


def test_masks_that_are_kept_from_round_to_round_are_those_of_a_new_search(results):
    later = answered(results, 0).rerun(top=45)
    fresh = Collection(later._index).run(later.request)
    assert [hit.key for hit in later] == [hit.key for hit in fresh]


def test_a_large_collection_is_asked_about_from_a_sample_of_its_files(results, monkeypatch):
    monkeypatch.setattr(questions, "_SAMPLE", results.image_count // 2)
    monkeypatch.setattr(questions, "_ENOUGH", 1)
    sampled = {hit.image for hit in results.questions(40)}
    monkeypatch.setattr(questions, "_ENOUGH", 10_000)  # then no sample has enough to ask about
    assert set() < sampled < {hit.image for hit in results.questions(40)}
