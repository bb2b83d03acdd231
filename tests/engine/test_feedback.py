import imageio.v3 as iio
import numpy as np
import pytest
from drawn import RED, box, disc, labelled, picture
from helpers import iou

from napari_bpt_retrieval import Collection, IndexSettings, Mark, RetrievalError, SearchSettings
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.search.learning.classic import inverse_square_weights

SPOT = disc((60, 80), 16)
QUERY = picture((SPOT, RED), seed=99), labelled(SPOT)
# Discs of any colour, and red bars: the user may be after either.
COLOURS = [(200, 60, 160), (230, 150, 30), (60, 60, 200), (150, 60, 220), (220, 110, 110)]
IMAGES = {f"disc {n}": picture((disc((50, 70), 16), c), seed=n) for n, c in enumerate(COLOURS)}
IMAGES |= {f"bar {n}": picture((box((60, 80), 7 + n, 30), RED), seed=n) for n in range(5)}


@pytest.fixture(scope="module")
def results():
    return Collection.from_arrays(IMAGES).search(*QUERY, top=10, per_image=1)


@pytest.fixture(scope="module")
def classic():
    return Collection.from_arrays(IMAGES, IndexSettings(method="classic"))


def of_kind(hits, kind):
    return [hit for hit in hits if str(hit.path).startswith(kind)]


def weights(results):
    return results.settings.weights_for(1, results.method)


def test_equation_6_13():
    assert inverse_square_weights(np.array([[1, 2], [1, 2.0]])) == pytest.approx([0.8, 0.2])
    assert inverse_square_weights(np.array([[0, 1.0]])) == pytest.approx([1, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("wanted", "other", "raised", "lowered"),
    [("disc", "bar", "shape", "colour"), ("bar", "disc", "colour", "shape")],
)
def test_marks_turn_the_search_towards_what_is_wanted(results, wanted, other, raised, lowered):
    refined = results.refine(of_kind(results, wanted)[:2], of_kind(results, other)[:2])
    assert of_kind(refined[2:3], wanted)  # the best of those not marked
    assert refined[2].mask()[55, 75]
    before, after = weights(results), weights(refined)
    assert after[raised] / after[lowered] > before[raised] / before[lowered]
    assert refined.suggested_cutoff > max(hit.distance for hit in refined.accepted)
    assert len(of_kind(refined[:5], wanted)) == 5
    assert max(hit.probability for hit in of_kind(refined, other)) < 0.5
    found = results.refine(of_kind(results, wanted)[:3], of_kind(results, other)[:3]).found()
    assert len(of_kind(found, wanted)) == len(found) == 5


def test_accepted_hits_stay_on_top_and_rejected_ones_never_return(results):
    results = results.rerun(per_image=None, top=30)
    refined = results.refine([results[8]], [results[0]]).refine([], [results[1]])
    assert (refined[0].key, refined[0].grade, len(refined)) == (results[8].key, 1, 30)
    for gone in results[:2]:
        assert all(iou(hit.mask(), gone.mask()) < 0.5 for hit in refined if hit.path == gone.path)


def test_one_mark_or_only_rejections_move_the_weights_a_little(results):
    for refined in (results.refine([results[0]]), results.refine(rejected=results[-3:])):
        ratios = [weights(refined)[k] / old for k, old in weights(results).items() if old]
        assert 0.4 < min(ratios) < 1 < max(ratios) < 2.5


def test_a_weaker_grade_teaches_less_and_the_same_mark_teaches_once(results):
    bar = of_kind(results, "bar")[0]
    weak, strong = (results.refine(marks=[bar.mark(grade)]) for grade in (0.2, 1))
    chances = [
        next(hit.probability for hit in of_kind(each, "bar") if hit.path != bar.path)
        for each in (results, weak, strong)
    ]
    assert chances[0] < chances[1] < chances[2]
    assert weights(strong.refine([bar])) == weights(strong)


def test_a_mask_of_the_users_own_comes_back_exactly(results):
    own = labelled(box((100, 30), 9, 13))
    marks = [Mark.from_mask("bar 0", (), own)]
    refined = results.rerun(per_image=None, top=60).refine(marks=marks)
    assert np.array_equal(refined[0].mask(), own)
    assert not any(hit.mask()[own > 0].any() for hit in of_kind(refined[1:], "bar 0"))
    with pytest.raises(RetrievalError, match="nowhere, which is no image"):
        results.refine(marks=[Mark.from_mask("nowhere", (), own)])


def test_a_hit_cannot_have_two_verdicts(results):
    with pytest.raises(QueryError, match="both"):
        results.refine([results[0]], [results[0]])


def test_classic_weights_follow_equation_6_13_but_for_locked_ones(classic):
    even = SearchSettings(weights={"orientation": 1}, locked=frozenset({"position"}))
    results = classic.search(*QUERY, top=10, per_image=1, settings=even)
    accepted = of_kind(results, "bar")[:3]
    terms = [hit.regions[0].terms for hit in accepted]
    inverse = {name: 1 / max(sum((4 * t[name]) ** 2 for t in terms), 1e-6) for name in terms[0]}
    wanted = {name: value / sum(inverse.values()) for name, value in inverse.items()}
    assert weights(results.refine(accepted)) == pytest.approx(wanted | {"position": 0}, rel=1e-3)


def test_in_classic_rejected_hits_only_leave_the_list(classic):
    results = classic.search(*QUERY, top=12)
    refined = results.refine(rejected=[results[1]])
    assert [hit.key for hit in refined[:11]] == [hit.key for hit in (results[0], *results[2:])]


def test_classic_learns_both_structural_weights_from_the_regions_that_are_there():
    def pair(gap, colour, seed):
        masks = disc((60, 40), 13), disc((60, 40 + gap), 13)
        return picture((masks[0], RED), (masks[1], colour), seed=seed), labelled(*masks)

    images = {"near": pair(45, COLOURS[2], 1)[0], "far": pair(85, COLOURS[2], 2)[0]}
    collection = Collection.from_arrays(images, IndexSettings(method="classic"))
    settings = SearchSettings(weights={"position": 0}, structure_weight=0.02)
    results = collection.search(*pair(65, COLOURS[2], 3), per_image=1, settings=settings)
    learned = results.refine(results).settings
    # The parts look right and have the right sizes, but lie at other distances.
    assert learned.structure_weight < 0.3
    assert learned.relative_position_weight < 0.1
    assert set(learned.label_weights) == {1, 2}


def test_an_accepted_hit_leaves_the_list_when_its_file_changes(tmp_path):
    for name in ("bar 0", "bar 1"):
        iio.imwrite(tmp_path / f"{name}.png", IMAGES[name])
    results = Collection.build(tmp_path).search(*QUERY, per_image=1)
    refined = results.refine([results[0]])
    iio.imwrite(tmp_path / results[0].path, IMAGES["disc 0"])
    again = refined.rerun()
    assert [hit.path for hit in again] == [results[1].path]
    assert [mark.key for mark in again.unplaced_marks] == [results[0].key]
