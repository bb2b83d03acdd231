"""Mending masks by clicks."""

import contextlib

import numpy as np
import pytest
from helpers import iou
from scipy import ndimage
from skimage import data

from napari_bpt_retrieval import Collection, IndexSettings, Mark, Mask, SearchSettings
from napari_bpt_retrieval.engine.models import Sam
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.errors import QueryError

SHAPE, IMAGE = (160, 200), ("field", ())
BRIGHT, DIM, PAIR = [(30, 30), (30, 90), (130, 170)], (30, 160), [(100, 50), (106, 74)]


def disc(centre, radius=14, zoom=1):
    rows, columns = np.indices(np.multiply(SHAPE, zoom))
    return np.hypot(rows - zoom * centre[0], columns - zoom * centre[1]) <= zoom * radius


def full(mark, zoom=1):
    return mark.mask.within((0, 0, *np.multiply(SHAPE, zoom)))


def field(zoom):
    """Nuclei, of which one is dim and two touch."""
    image = np.random.default_rng(0).normal(500, 25, np.multiply(SHAPE, zoom))
    image[np.any([disc(each, zoom=zoom) for each in (*BRIGHT, *PAIR)], axis=0)] += 2000
    image[disc(DIM, zoom=zoom)] += 130
    return image.astype(np.uint16)


def settings(zoom):
    return IndexSettings(smallest_object=10 * zoom)


def searched(zoom=1):
    """Only the example is found."""
    image = field(zoom)
    collection = Collection.from_arrays({"field": image}, settings(zoom))
    return collection.search(image, disc(BRIGHT[0], zoom=zoom) * np.uint8(3)).rerun(cutoff=0)


@pytest.fixture(scope="module")
def results():
    return searched()


def with_accepted(results, *masks):
    results = results.refine(marks=[Mark.from_mask(*IMAGE, each * np.uint8(3)) for each in masks])
    by_mask = [max(results.accepted, key=lambda hit: iou(hit.mask(), each)) for each in masks]
    return results, *by_mask


@pytest.mark.parametrize("zoom", [1, 3])
def test_a_click_adds_a_dim_object_and_the_other_hits_stay(zoom):
    results = searched(zoom)
    mend = results.mender(IMAGE).add(np.multiply((27, 164), zoom))
    example, added = sorted(results.mended(mend).found(), key=lambda hit: hit.grade)
    assert example.is_example
    assert iou(added.mask(), disc(DIM, zoom=zoom)) > 0.85
    assert set(np.unique(added.crop())) == {0, 3}


def test_an_added_object_comes_in_sizes(results):
    mender = results.mender(IMAGE)
    mends = [mender.add(DIM, larger=steps) for steps in (-1, 0, 99)]
    areas = [mend.marks[0].mask.area for mend in mends]
    assert areas[0] < areas[1] <= areas[2]
    assert mends[2].larger < 99


def test_a_click_on_one_half_of_a_rejected_pair_adds_that_half(results):
    results = results.refine(marks=[Mark.from_mask(*IMAGE, disc(PAIR[0]) | disc(PAIR[1]), -1)])
    (mark,) = results.mender(IMAGE).add(PAIR[0]).marks
    assert iou(full(mark), disc(PAIR[0])) > 0.75


@pytest.mark.parametrize("zoom", [1, 3])
def test_two_clicks_split_a_pair_even_once_it_is_accepted(zoom):
    halves = [disc(each, zoom=zoom) for each in PAIR]
    results, pair = with_accepted(searched(zoom), halves[0] | halves[1])
    mend = results.mender(IMAGE).split(pair, *np.multiply([(96, 47), (104, 78)], zoom))
    assert [
        iou(full(mark, zoom), half) > 0.8 for mark, half in zip(mend.marks, halves, strict=True)
    ] == [True, True]
    assert {hit.key for hit in results.mended(mend).accepted} == {mark.key for mark in mend.marks}


def test_joining_closes_the_crack_between_two_hits(results):
    whole, columns = disc(BRIGHT[1]), np.indices(SHAPE)[1]
    results, left, right = with_accepted(results, whole & (columns < 89), whole & (columns > 90))
    (joined,) = results.mended(results.mender(IMAGE).join(left, right)).accepted
    assert iou(joined.mask(), whole) > 0.99


def test_a_piece_is_removed_and_added(results):
    both = disc(PAIR[0]) | disc(PAIR[1], 9)
    results, hit = with_accepted(results, both)
    (mark,) = results.mender(IMAGE).remove_piece(hit, PAIR[1]).marks
    assert iou(full(mark), disc(PAIR[0])) > 0.85
    whole = disc(BRIGHT[1])
    results, half = with_accepted(results, whole & (np.indices(SHAPE)[1] < 93))
    (mark,) = results.mender(IMAGE).add_piece(half, (30, 98)).marks
    assert iou(full(mark), whole) > 0.9


def test_no_mend_takes_another_hits_pixels(results):
    results, hit, neighbour = with_accepted(results, disc(PAIR[0]) & ~disc(PAIR[1]), disc(PAIR[1]))
    mender, rng, made = results.mender(IMAGE), np.random.default_rng(1), 0
    inside = np.argwhere(hit.mask())
    for _ in range(8):
        near, (one, other) = rng.integers((70, 20), (135, 105)), rng.choice(inside, 2)
        for operation, given in (
            (mender.add, [near]),
            (mender.add_piece, [hit, near]),
            (mender.remove_piece, [hit, one]),
            (mender.split, [hit, one, other]),
        ):
            with contextlib.suppress(QueryError):
                cover = sum(full(mark) > 0 for mark in operation(*given).marks)
                assert (cover + (neighbour.mask() > 0)).max() == 1
                made += 1
    assert made > 20


@pytest.mark.parametrize("corner", [(0, 0), (159, 199), (0, 199)])
def test_a_click_in_a_corner_stays_in_the_image(results, corner):
    (mark,) = results.mender(IMAGE).add(corner).marks
    assert 0 < mark.mask.area == np.count_nonzero(full(mark)) < np.prod(SHAPE) / 3


@pytest.mark.parametrize(
    ("operation", "told"),
    [
        (lambda mender, hit: mender.add((-1, 5)), "outside the image"),
        (lambda mender, hit: mender.add(BRIGHT[0]), "there already"),
        (lambda mender, hit: mender.add(DIM, "cat"), "no class 'cat'"),
        (lambda mender, hit: mender.split(hit, BRIGHT[0], BRIGHT[0]), "inside each"),
        (lambda mender, hit: mender.join(hit, hit), "two different hits"),
        (lambda mender, hit: mender.remove_piece(hit, DIM), "outside the hit"),
    ],
)
def test_a_click_that_means_nothing_is_explained(results, operation, told):
    with pytest.raises(QueryError, match=told):
        operation(results.mender(IMAGE), results[0])


def test_a_ring_keeps_its_hole_and_a_disc_loses_its_specks():
    ring, speckled = disc(DIM) & ~disc(DIM, 11), disc(DIM) & ~disc(DIM, 2)
    areas = [shapes.fill_holes(Mask.around(each.view(np.uint8))).area for each in (ring, speckled)]
    assert areas == [ring.sum(), disc(DIM).sum()]


def test_with_the_learned_method_sam_outlines_the_click(monkeypatch):
    pytest.importorskip("torch")
    image = data.coins()[:160, :200]
    coins = ndimage.label(
        ndimage.binary_opening(ndimage.binary_fill_holes(image > 125), iterations=4)
    )[0]
    example, missed = (coins == coins[point] for point in ((124, 102), (124, 45)))
    collection = Collection.from_arrays({"field": image}, IndexSettings(method="learned"))
    results, prompts, decode = collection.search(image, example.view(np.uint8)), [], Sam.decode
    monkeypatch.setattr(Sam, "decode", lambda *given: prompts.append(given) or decode(*given))
    mender = results.mender(IMAGE, hits=[])
    (mark,) = mender.add((120, 50)).marks
    assert prompts and iou(full(mark), missed) > 0.85
    (pair,) = results.hits_for([Mark.from_mask(*IMAGE, example | missed)])
    halves = mender.split(pair, (124, 102), (124, 45)).marks
    assert iou(full(halves[0]), example) > 0.85 and iou(full(halves[1]), missed) > 0.85
    (rest,) = mender.remove_piece(pair, (124, 45)).marks
    assert iou(full(rest), example) > 0.85


def test_a_box_outlines_a_missed_object_even_if_it_is_drawn_backwards_and_too_far(results):
    (mark,) = results.mender(IMAGE).add_in_box((46, 175), (15, 144)).marks
    assert iou(full(mark), disc(DIM)) > 0.85
    (mark,) = results.mender(IMAGE).add_in_box((115, 155), (145, 186)).marks
    assert iou(full(mark), disc(BRIGHT[2])) > 0.85
    with pytest.raises(QueryError, match="holds nothing"):
        results.mender(IMAGE).add_in_box((-40, -40), (-9, 30))


def test_a_box_replaces_a_bad_outline_and_spares_the_other_half_of_a_pair(results):
    results, bad, pair = with_accepted(results, disc(BRIGHT[1], 8), disc(PAIR[0]) | disc(PAIR[1]))
    mend = results.mender(IMAGE).add_in_box((16, 76), (44, 104))
    assert mend.withdrawn == (bad.key,)
    assert [iou(full(mark), disc(BRIGHT[1])) > 0.85 for mark in mend.marks] == [True]
    mend = results.mender(IMAGE).add_in_box((86, 36), (114, 64))
    assert mend.withdrawn == (pair.key,)
    assert min(iou(full(m), disc(each)) for m, each in zip(mend.marks, PAIR, strict=True)) > 0.75


def test_a_point_off_the_object_is_left_out(results):
    mender = results.mender(IMAGE)
    for larger in range(-2, 6):
        (mark,) = mender.add(PAIR[0], off=[PAIR[1]], larger=larger).marks
        assert full(mark)[PAIR[0]] and not full(mark)[PAIR[1]]
    assert iou(full(mender.add(PAIR[0], off=[PAIR[1]]).marks[0]), disc(PAIR[0])) > 0.8


def test_a_line_cuts_a_hit_and_loses_no_pixel(results):
    results, pair = with_accepted(results, disc(PAIR[0]) | disc(PAIR[1]))
    halves = [full(m) for m in results.mender(IMAGE).cut(pair, [(97, 63), (109, 61)]).marks]
    assert np.array_equal(sum(halves), pair.mask())
    assert all(max(iou(half, disc(each)) for half in halves) > 0.85 for each in PAIR)
    with pytest.raises(QueryError, match="does not part"):
        results.mender(IMAGE).cut(pair, [(100, 48), (100, 52)])


def test_a_pair_is_split_although_another_hit_holds_one_half(results):
    core = disc(PAIR[1], 7)
    results, pair, other = with_accepted(results, disc(PAIR[0]) | disc((104, 62), 6) & ~core, core)
    mend = results.mender(IMAGE).split(pair, *PAIR)
    assert set(mend.withdrawn) == {pair.key, other.key}
    assert min(iou(full(m), disc(each)) for m, each in zip(mend.marks, PAIR, strict=True)) > 0.7


@pytest.mark.parametrize("among_hits", [False, True])
def test_a_missed_object_comes_with_all_its_parts_and_one_part_can_be_set(among_hits):
    cells = [disc(each, 20) * np.uint8(1) + disc(np.add(each, 3), 9) for each in BRIGHT]
    noise = np.random.default_rng(0).normal(0, 3, (*SHAPE, 3))
    colours = np.array([(230, 230, 230), (150, 110, 170), (70, 30, 120)])
    image = (colours[sum(cells)] + noise).astype(np.uint8)
    results = Collection.from_arrays({"field": image}).search(image, cells[0])
    mender = results.mender(IMAGE, [Mark.from_mask(*IMAGE, cells[0], 1, "object")][:among_hits])
    plain = Mark.from_mask(*IMAGE, np.minimum(cells[1], 1), 1, "object")
    for mend in mender.add((30, 78)), mender.set_part(plain, (33, 93), 2):
        (mark,) = mend.marks
        assert min(iou(full(mark) == part, cells[1] == part) for part in (1, 2)) > 0.8


def test_a_droplet_is_added_inside_a_counted_cell_which_stays_whole():
    cells = [disc(each, 26) for each in BRIGHT]
    droplets = [disc(np.add(each, 6), 7) for each in BRIGHT]
    noise = np.random.default_rng(0).normal(0, 3, SHAPE)
    image = (40 + 70 * sum(cells) + 110 * sum(droplets) + noise).astype(np.uint8)
    examples = {"cell": [(image, cells[0])], "droplet": [(image, droplets[0])]}
    results = Collection.from_arrays({"field": image}).search_classes(examples)
    mender = results.mender(IMAGE, [Mark.from_mask(*IMAGE, cells[1], 1, "cell")])
    for mend in mender.add((36, 96), "droplet"), mender.add_in_box((29, 89), (43, 103), "droplet"):
        (mark,) = mend.marks
        assert not mend.withdrawn and iou(full(mark), droplets[1]) > 0.8
        found = results.mended(mend).found()
        assert max(iou(hit.mask(), cells[1]) for hit in found if hit.class_name == "cell") > 0.9
    with pytest.raises(QueryError, match="there already"):
        mender.add((36, 96), "cell")


@pytest.mark.parametrize("example_has_hole", [False, True])
def test_found_masks_have_holes_only_if_the_example_does(example_has_hole):
    rings = [disc(each, 20) & ~disc(each, 9) for each in BRIGHT]
    image = (40 + 150 * sum(rings) + np.random.default_rng(0).normal(0, 3, SHAPE)).astype(np.uint8)
    paint = rings[0] if example_has_hole else disc(BRIGHT[0], 20)
    collection = Collection.from_arrays({"field": image[::-1]})
    hits = collection.search(image, paint, top=3, settings=SearchSettings(exact_paint=True))
    holes = [ndimage.binary_fill_holes(hit.crop()).sum() > hit.drawn.area for hit in hits]
    assert holes == [example_has_hole] * 3


def test_stray_pieces_are_dropped_unless_an_example_is_in_pieces():
    whole, specked, pair = (
        Mask.around((disc(DIM) | disc(BRIGHT[0], radius)).view(np.uint8)) for radius in (-1, 1, 9)
    )
    assert shapes.Topology.of([whole, specked]).tidy(pair).iou(whole) == 1
    assert shapes.Topology.of([whole, pair]).tidy(pair).iou(pair) == 1


def test_tidying_leaves_one_piece_and_no_pinhole_of_any_mask():
    rng = np.random.default_rng(0)
    for _ in range(500):
        mask = Mask.around((rng.random((5, 6)) < 0.85).view(np.uint8))
        expected = shapes.largest_piece(shapes.fill_holes(mask))
        tidied = shapes.Topology().tidy(mask)
        assert tidied.iou(expected) == 1 == ndimage.label(tidied.labels)[1]


@pytest.mark.parametrize("zoom", [1, 3])
def test_a_click_gives_the_same_mask_as_an_example_and_as_a_mend(zoom):
    image, results = field(zoom), searched(zoom)
    opened = Collection.from_arrays({"field": image}, settings(zoom)).query_image(image)
    for point in np.multiply([(27, 164), (33, 86), (128, 173)], zoom):
        picks, paint = opened.pick(point), np.zeros(image.shape, np.uint8)
        paint[tuple(point)] = 1
        (mark,) = results.mender(IMAGE, []).add(point).marks
        assert np.array_equal(full(mark, zoom) > 0, picks.masks[picks.best])
        assert np.array_equal(full(mark, zoom) > 0, opened.readings(paint)[0])


def test_a_box_outlines_a_thin_slanting_thing_on_unevenly_lit_ground():
    rows, columns = np.indices(SHAPE)
    rod = (abs(rows - columns + 20) < 6) & (abs(rows + columns - 180) < 80)
    image = 90 + 0.6 * columns - 45 * rod + np.random.default_rng(0).normal(0, 6, SHAPE)
    image = image.astype(np.uint8)
    results = Collection.from_arrays({"field": image}).search(image, rod)
    (mark,) = results.mender(IMAGE, []).add_in_box((36, 59), (121, 145)).marks
    assert iou(full(mark), rod) > 0.8


def test_a_box_in_the_middle_of_a_clump_keeps_the_objects_on_either_side():
    centres = [(70, 60), (70, 86), (70, 112)]
    image = 40 + 150 * np.any([disc(each) for each in centres], axis=0)
    image = (image + np.random.default_rng(0).normal(0, 3, SHAPE)).astype(np.uint8)
    results = Collection.from_arrays({"field": image}).search(image, disc(centres[0]))
    clump = Mark.from_mask(*IMAGE, image > 115, 1, "object")
    mend = results.mender(IMAGE, [clump]).add_in_box((56, 73), (84, 99))
    assert mend.withdrawn == (clump.key,) and len(mend.marks) == 3
    assert all(max(iou(full(mark), disc(each)) for mark in mend.marks) > 0.75 for each in centres)


@pytest.mark.parametrize(("radius", "n_marks"), [(11, 1), (26, 2)])
def test_a_box_replaces_a_loose_outline_but_not_a_far_larger_hit_around_it(radius, n_marks):
    image = 40 + 150 * disc(BRIGHT[1], 7) + np.random.default_rng(0).normal(0, 3, SHAPE)
    image = image.astype(np.uint8)
    results = Collection.from_arrays({"field": image}).search(image, disc(BRIGHT[1], 7))
    around = Mark.from_mask(*IMAGE, disc(BRIGHT[1], radius), 1, "object")
    corners = np.add(BRIGHT[1], [[-7], [7]])
    marks = results.mender(IMAGE, [around]).add_in_box(*corners).marks
    assert len(marks) == n_marks and iou(full(marks[0]), disc(BRIGHT[1], 7)) > 0.8
