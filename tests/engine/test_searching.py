"""What a search finds, through the public face."""

import itertools

import numpy as np
import pytest
from drawn import BLUE, RED, SHAPE, YELLOW, box, disc, labelled, picture
from helpers import iou

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings, sketch
from napari_bpt_retrieval.engine.errors import QueryError, SettingsError, TooFineError
from napari_bpt_retrieval.engine.recipes import DESCRIPTOR_NAMES

PARTS = [(-22, 0), (14, -24), (16, 20)]
SPOT = disc((60, 80), 16)
RED_SPOT = picture((SPOT, RED), seed=99), labelled(SPOT)


def trio(angle=0.0, scale=1.0, flip=1, parts=PARTS):
    cos, sin = np.cos(angle), np.sin(angle)
    places = (60, 80) + scale * (np.array(parts) * (1, flip)) @ np.array([[cos, sin], [-sin, cos]])
    return [disc(place, 11 * scale) for place in places]


def coloured(masks, seed):
    return picture(*zip(masks, (RED, BLUE, YELLOW), strict=False), seed=seed)


TRIOS = {
    "upright": trio(scale=1.2),
    "turned": trio(angle=2.1),
    "mirrored": trio(flip=-1),
    "scattered": trio(parts=[(40, 60), (-40, -60), (-36, 60)]),
    "pair": trio()[:2],
}
TRIO = coloured(trio(), 98), labelled(*trio())


def names(hits):
    return [str(hit.path) for hit in hits]


@pytest.fixture(scope="module", params=["classic", "default"])
def trios(request):
    images = {name: coloured(masks, seed) for seed, (name, masks) in enumerate(TRIOS.items())}
    return Collection.from_arrays(images, IndexSettings(method=request.param))


@pytest.fixture(scope="module")
def spots():
    things = {
        "small": [(disc((40, 50), 8), RED)],
        "same": [(disc((70, 60), 16), RED)],
        "large": [(disc((60, 90), 34), RED)],
        "blue": [(box((60, 60), 14, 14), BLUE)],
        "yellow": [(disc((50, 100), 16), YELLOW)],
    }
    return Collection.from_arrays({k: picture(*v, seed=len(k)) for k, v in things.items()})


def test_each_region_lies_on_its_part_with_its_label(trios):
    hit = trios.search(*TRIO, per_image=1, settings=SearchSettings(weights={"size": 0}))[0]
    assert str(hit.path) == "upright"
    assert all(iou(hit.mask() == n, mask) > 0.9 for n, mask in enumerate(TRIOS["upright"], 1))
    top, left, bottom, right = hit.box
    assert np.array_equal(hit.crop(), hit.mask()[top:bottom, left:right])


@pytest.mark.parametrize(
    ("settings", "whole"),
    [
        ({}, {"upright"}),
        ({"rotations": 24}, {"upright", "turned"}),
        ({"rotations": 24, "mirrored": True}, {"upright", "turned", "mirrored"}),
    ],
)
def test_layouts_match_turned_and_mirrored_when_asked(trios, settings, whole):
    settings = SearchSettings(weights={"position": 0}, **settings)
    hits = trios.search(*TRIO, per_image=1, settings=settings)
    assert set(names(hits[: len(whole)])) == whole
    assert hits[len(whole)].distance > 1.3 * hits[len(whole) - 1].distance


def test_an_absent_part_is_missing_unless_it_is_required(trios):
    cost = 0.05 if trios.method.name == "classic" else None
    (pair,) = (
        hit
        for hit in trios.search(*TRIO, per_image=1, settings=SearchSettings(missing_cost=cost))
        if str(hit.path) == "pair"
    )
    assert [match.missing for match in pair.regions] == [False, False, True]
    assert set(np.unique(pair.mask())) == {0, 1, 2}
    required = SearchSettings(missing_cost=cost, required=frozenset({3}))
    assert not any(hit.regions[2].missing for hit in trios.search(*TRIO, settings=required))


def test_a_search_within_earlier_hits_keeps_to_their_images(trios):
    earlier = trios.search(*TRIO, top=2, per_image=1)
    assert set(names(trios.search(*RED_SPOT, within=earlier))) == set(names(earlier))


def test_pieces_of_a_label_are_regions_but_scraps_join_the_nearest(trios):
    image, labels = TRIO[0], (TRIO[1] > 0).astype(np.uint8)
    labels[100:103, 20:23] = 1
    exact = SearchSettings(exact_paint=True)
    assert [match.label for match in trios.search(image, labels, settings=exact)[0].regions] == [
        1
    ] * 3
    as_examples = SearchSettings(exact_paint=True, pieces_are_examples=True)
    assert len(trios.search(image, labels, settings=as_examples)[0].regions) == 1


def test_a_size_range_replaces_the_size_weight(spots):
    for limits, wanted in [((0.4, 0.6), "small"), ((1.8, 2.5), "large"), ((0.9, 1.1), "same")]:
        hits = spots.search(*RED_SPOT, settings=SearchSettings(size_range=limits))
        assert names(hits)[0] == wanted


def test_a_hit_needs_to_be_like_only_one_of_the_examples(spots):
    square = box((50, 90), 14, 14)
    more = [(picture((square, BLUE), seed=97), 255 * square.astype(np.uint8))]
    hits = spots.search(*RED_SPOT, top=2, more_examples=more)
    assert set(names(hits)) == {"same", "blue"}
    assert "blue" not in names(spots.search(*RED_SPOT, top=2))


def test_a_sketch_needs_no_example_image(spots):
    image, settings = sketch(RED_SPOT[1], {1: (255, 230, 40)})
    assert names(spots.search(image, RED_SPOT[1], settings=settings))[0] == "yellow"


def test_the_painted_thing_itself_comes_first_with_its_own_outline():
    collection = Collection.from_arrays({"own": RED_SPOT[0], "twin": RED_SPOT[0] ^ 1})
    results = collection.search(*RED_SPOT)
    assert names(results[:2]) == ["own", "twin"]
    assert [hit.is_example for hit in results[:2]] == [True, False]
    assert results[0].distance == pytest.approx(results[1].distance, abs=0.05)
    inner = labelled(disc((60, 80), 12))
    (example,) = collection.search(RED_SPOT[0], inner, 1, settings=SearchSettings(exact_paint=True))
    assert np.array_equal(example.mask(), inner)
    assert 0.05 < example.distance == pytest.approx(sum(example.regions[0].terms.values()))
    assert np.array_equal(results[0].mask(), RED_SPOT[1])
    assert names(results.refine(rejected=[results[0]]))[0] == "twin"


def test_an_object_split_across_the_tree_comes_back_whole():
    def flag(centre, seed):
        whole = box(centre, 18, 30)
        left = whole & (np.arange(SHAPE[1]) < centre[1])
        wall = box((centre[0], centre[1] + 55), 60, 26)  # the right half's colour, nearly
        return picture((wall, (70, 90, 170)), (whole, BLUE), (left, RED), seed=seed), whole

    (query, painted), (image, wanted) = flag((60, 60), 1), flag((50, 70), 2)
    hit = Collection.from_arrays({"flag": image}).search(query, labelled(painted))[0]
    assert iou(hit.mask(), wanted) > 0.9


@pytest.mark.parametrize("crowded_query", [False, True])
def test_touching_look_alikes_stay_apart_and_hits_share_no_pixel(crowded_query):
    cells = [disc((60, 30 + 31 * n), 16) for n in range(4)]
    rims = [
        (disc((60, 30 + 31 * n), 16) & ~disc((60, 30 + 31 * n), 15), (150, 40, 40))
        for n in range(4)
    ]
    field = picture(*((cell, RED) for cell in cells), *rims)
    query = (field[::-1], labelled(cells[1][::-1])) if crowded_query else RED_SPOT
    masks = [hit.mask() > 0 for hit in Collection.from_arrays({"f": field}).search(*query, top=30)]
    assert all(max(iou(mask, cell) for mask in masks[:4]) > 0.8 for cell in cells)
    assert not any((one & other).any() for one, other in itertools.combinations(masks, 2))


def test_all_within_a_cutoff_is_the_start_of_the_ranking(spots):
    results = spots.search(*RED_SPOT, top=25)
    within = results.rerun(top=None, cutoff=results[14].distance)
    assert [hit.key for hit in within] == [hit.key for hit in results[:15]]
    assert len(results.rerun(top=10, per_image=2)) == 10


NINE = labelled(*(disc((20 + 40 * (n // 3), 30 + 50 * (n % 3)), 9) for n in range(9)))
NO_WEIGHTS = dict.fromkeys(DESCRIPTOR_NAMES, 0)


@pytest.mark.parametrize(
    ("labels", "settings", "error", "message"),
    [
        (0 * NINE, {}, QueryError, "empty"),
        (NINE[:50], {}, QueryError, "shape"),
        (NINE, {}, QueryError, "9 regions, and at most 8"),
        (NINE > 0, {"exact_paint": True}, QueryError, "9 regions, and at most 8"),
        (disc((9, 9), 2), {"exact_paint": True}, TooFineError, "smallest_object=3"),
        (SPOT, {"weights": NO_WEIGHTS}, SettingsError, "All weights of label 1 are zero"),
        (SPOT, {"weights": {"color": 1}}, SettingsError, "no descriptor called 'color'"),
        (SPOT, {"weights": {"colour": -1}}, SettingsError, "0 or more"),
        (SPOT, {"structure_weight": 1.5}, SettingsError, "from 0 to 1"),
        (SPOT, {"size_range": (2, 1)}, SettingsError, "a low and a high"),
        (SPOT, {"rotations": 0}, SettingsError, "from 1 to 72"),
        (SPOT, {"channel_weights": {"DAPI": 1}}, SettingsError, "no channel called"),
        (SPOT, {"objects_only": True}, SettingsError, "segmentations"),
        (SPOT, {"reading": 50}, SettingsError, "numbered from 0"),
    ],
)
def test_bad_queries_get_one_clear_message(spots, labels, settings, error, message):
    with pytest.raises(error, match=message):
        spots.search(RED_SPOT[0], labels.astype(np.uint8), settings=SearchSettings(**settings))


def test_with_rotations_each_part_must_be_turned_as_the_layout_is():
    def two_bars(turned):
        labels = np.zeros((120, 120), np.uint8)
        labels[54:66, 10:50] = 1
        labels[(np.s_[40:80, 84:96] if turned else np.s_[54:66, 70:110])] = 2
        return np.array([(30, 30, 30), (220, 60, 40), (40, 90, 220)], np.uint8)[labels], labels

    query = two_bars(turned=False)
    images = {"copy": np.rot90(query[0]), "bent": np.rot90(two_bars(turned=True)[0])}
    results = Collection.from_arrays(images).search(*query, 2, 1, SearchSettings(rotations=24))
    misfits = {
        str(hit.path): sum(each.terms.get("layout position", 1) for each in hit.regions)
        for hit in results
    }
    assert misfits["copy"] < 0.01 < 0.1 < misfits["bent"]
    assert str(results[0].path) == "copy"
