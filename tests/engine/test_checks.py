"""Checking frames: what is given is final, the rest gets better, and the count gets an interval."""

import json
import shutil
from dataclasses import replace

import drawn_stacks
import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import run_saved
from nuclei import indexed, label_of, nuclei, summary
from scipy import ndimage
from skimage.draw import disk
from skimage.segmentation import expand_labels
from typer.testing import CliRunner

from napari_bpt_retrieval import (
    Collection,
    IndexSettings,
    Mask,
    RetrievalError,
    SearchSettings,
)
from napari_bpt_retrieval.cli import app
from napari_bpt_retrieval.errors import ExportError, QueryError

IMAGES, LABELS = zip(*(nuclei(seed) for seed in range(6)), strict=True)
TOTAL = 150
FOUND_COLUMNS = ["found", "estimate", "low", "high"]


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return indexed(tmp_path_factory.mktemp("checks") / "images", IMAGES)


@pytest.fixture(scope="module")
def results(collection):
    return collection.search(IMAGES[0], LABELS[0] == 1)


def truth(place):
    return LABELS[int(place.path.stem)]


def in_frame(frame, labels):
    """Return the values of the objects whose centroids lie in a frame."""
    top, left, bottom, right = frame.box
    values = np.unique(labels)[1:]
    middles = ndimage.center_of_mass(labels > 0, labels, values)
    pairs = zip(values.tolist(), middles, strict=True)
    return {n for n, (row, column) in pairs if top <= row < bottom and left <= column < right}


def with_frames(results, count, labels_of=truth):
    for _ in range(count):
        frame = results.next_frame()
        results = results.check(frame, labels_of(frame))
    return results


@pytest.fixture(scope="module")
def checked(results):
    return with_frames(results, 6)


def test_frames_are_repeatable_and_hold_about_ten_objects(results, checked):
    frames = [check.frame for check in checked.checks]
    assert [check.frame for check in with_frames(results, 6).checks] == frames
    assert 5 < np.mean([len(in_frame(frame, truth(frame))) for frame in frames]) < 15
    assert all(0 < frame.draw.chance < 1 for frame in frames)


def test_the_frames_cover_everything_once_and_then_the_count_is_exact(results):
    results, cover = results.rerun(within=[("1.tif", ())]), np.zeros(LABELS[1].shape, int)
    while frame := results.next_frame():
        top, left, bottom, right = frame.box
        cover[top:bottom, left:right] += 1
        results = results.check(frame, LABELS[1])
    assert (cover == 1).all()
    assert results.estimate()[FOUND_COLUMNS].to_numpy().tolist() == [[25] * 4]


def test_a_check_is_final_whatever_is_marked_or_set_later(results):
    given = LABELS[2] * (LABELS[2] <= 3)
    done = results.check("2.tif", given)
    others = [hit for hit in results.found() if hit.path.name == "3.tif"]
    for later in done, done.refine(others), done.refine(rejected=others), done.rerun(cutoff=5.0):
        here = [hit for hit in later.found() if hit.path.name == "2.tif"]
        assert all(hit.is_checked for hit in here)
        assert np.array_equal(sum(hit.mask() for hit in here), given > 0)


def test_a_check_without_labels_keeps_what_is_found(results):
    def masks(each):
        return {hit.mask().tobytes() for hit in each.found() if hit.path.name == "4.tif"}

    assert masks(results.check("4.tif")) == masks(results)
    assert masks(results.rerun(per_image=1).check("4.tif").rerun(per_image=None)) == masks(results)
    assert len(masks(results)) == 25


@pytest.mark.parametrize("white", [True, np.uint8(255)])
def test_each_piece_of_a_black_and_white_mask_is_an_object(results, white):
    assert len(results.check("1.tif", (LABELS[1] > 0) * white).checks[0].marks) == 25


def test_reopening_a_frame_restores_the_earlier_result(results):
    frame = results.next_frame()
    assert summary(results.check(frame, truth(frame)).uncheck(frame)) == summary(results)
    with pytest.raises(QueryError, match="is not checked"):
        results.uncheck(frame)


def test_one_frame_does_no_harm(results):
    found = with_frames(results, 1).found()
    assert len({(hit.path, label_of(hit, truth(hit))) for hit in found}) == len(found) == TOTAL


def test_checks_teach_what_is_not_wanted(results):
    def bright(place):
        labels, image = truth(place), IMAGES[int(place.path.stem)]
        is_bright = ndimage.median(image, labels, np.arange(26)) > 950
        return labels * is_bright[labels]

    def wrong_share(each):
        hits = [hit for hit in each.found() if not hit.is_checked]
        return np.mean([not label_of(hit, bright(hit)) for hit in hits])

    assert wrong_share(with_frames(results, 8, bright)) < wrong_share(results) / 2


def test_the_estimate_holds_the_truth_even_where_the_search_counts_half(results):
    cutoff = float(np.median([hit.distance for hit in results.found()]))
    blind = results.rerun(cutoff=cutoff, settings=SearchSettings(weights={"checks": 0}))
    [row] = with_frames(blind, 6).estimate().itertuples()
    assert row.found < 0.85 * TOTAL and row.low <= TOTAL <= row.high
    assert row.recall < 0.85 and row.precision == 1 and row.more_frames > 0


def test_frames_that_the_user_chose_are_known_but_no_sample(results):
    assert "unchecked" in results.summary()
    chosen = results
    for number in range(4):
        chosen = chosen.check(f"{number}.tif", LABELS[number])
    [row] = chosen.estimate().itertuples()
    assert (row.frames, row.checked) == (0, 100)
    assert np.isnan(row.low) and "next_frame" in row.message


def test_each_class_has_its_own_objects_and_estimate(collection):
    classes = {name: [(IMAGES[0], LABELS[0] == n)] for n, name in enumerate(["odd", "even"], 1)}

    def split(frame):
        labels = truth(frame)
        return {"odd": labels * (labels % 2), "even": labels * (1 - labels % 2)}

    results = collection.search_classes(classes)
    done = with_frames(results, 4, split)
    hits = [hit for hit in done.found() if hit.is_checked]
    assert hits and all(label_of(h, truth(h)) % 2 == (h.class_name == "odd") for h in hits)
    table = done.estimate()
    assert table["class"].tolist() == ["odd", "even"]
    assert (table.low <= [78, 72]).all() and (table.high >= [78, 72]).all()
    with pytest.raises(QueryError, match="class"):
        results.check("1.tif", LABELS[1])
    by_turns = results
    for name, labels in split(done.checks[0].frame).items():
        by_turns = by_turns.check(done.checks[0].frame, {name: labels})
    assert summary(by_turns) == summary(with_frames(results, 1, split))


def test_the_parts_of_a_checked_object_are_kept(collection):
    def parts(labels):
        return ((labels > 0) * 1 + ndimage.binary_erosion(labels > 0, iterations=4)).astype("u1")

    results = collection.search(IMAGES[0], parts(LABELS[0] == 1))
    done = results.check("1.tif", LABELS[1], regions=parts(LABELS[1]))
    masks = [hit.mask() for hit in done.found() if hit.path.name == "1.tif"]
    assert len(masks) == 25 and np.array_equal(sum(masks), parts(LABELS[1]))


def test_a_frame_across_tiles_holds_just_what_was_given(tmp_path):
    image = np.block([[IMAGES[n % 6] for n in range(row, row + 6)] for row in range(2)])
    labels, count = ndimage.label(
        np.block([[LABELS[n % 6] for n in range(row, row + 6)] for row in range(2)])
    )
    tifffile.imwrite(tmp_path / "large.tif", image)
    collection = Collection.build(tmp_path, settings=IndexSettings(smallest_object=4))
    assert len(collection.index.items_of("large.tif", ())) > 1
    done = with_frames(collection.search(IMAGES[0], LABELS[0] == 1), 4, lambda _: labels)
    given = [n for check in done.checks for n in in_frame(check.frame, labels)]
    assert sorted(label_of(h, labels) for h in done.found() if h.is_checked) == sorted(given)
    [row] = done.estimate().itertuples()
    assert row.low <= count <= row.high


def test_a_checked_slice_decides_which_volumes_pass_through_it(tmp_path):
    folder = drawn_stacks.write_stacks(tmp_path / "stacks")
    kept, *others = drawn_stacks.BALLS["a.tif"]
    z, paint = kept[0], drawn_stacks.ball(*kept)[kept[0]]
    results = Collection.build(folder).search(folder / "a.tif", drawn_stacks.click(*kept))
    assert len(results.next_frame().plane) == 1
    done = results.check(("a.tif", (z,)), paint.astype(np.uint8))
    volumes = [hit.mask() > 0 for hit in done.found() if hit.path.name == "a.tif"]
    assert any(drawn_stacks.ball(*each)[z].any() for each in others)
    assert np.array_equal(sum(volume[z] for volume in volumes), paint)
    assert max(volume.any(axis=(1, 2)).sum() for volume in volumes if volume[z].any()) > 1


@pytest.mark.parametrize("seed", range(3))
def test_no_history_of_marks_checks_saving_and_indexing_matters(tmp_path, seed):
    rng, folder = np.random.default_rng(seed), tmp_path / "images"
    collection = indexed(folder, IMAGES[:4])
    fresh = collection.search(IMAGES[0], LABELS[0] == 1, top=130)
    frames = [check.frame for check in with_frames(fresh, 3).checks]
    marks = [fresh[n].mark(1 if n < 100 else -1) for n in rng.choice(range(1, 130), 4, False)]
    steps = [
        *(lambda each, frame=frame: each.check(frame, truth(frame)) for frame in frames),
        *(lambda each, mark=mark: each.refine(marks=[mark]) for mark in marks),
    ]
    straight = fresh
    for step in steps:
        straight = step(straight)

    def reopened(each, rebuild=False):
        each.save(tmp_path / "saved.bptsearch", overwrite=True)
        again = Collection.build(folder, rebuild=rebuild)
        return run_saved(again, tmp_path / "saved.bptsearch")

    def slipped(each):
        free = next(hit for hit in each.found() if not hit.is_checked and not hit.grade)
        return each.refine(rejected=[free]).rerun(marks=each.request.marks)

    steps += [reopened, slipped, lambda each: reopened(each, rebuild=True)]
    winding = fresh
    for place in rng.permutation(len(steps)):
        winding = steps[place](winding)
    assert summary(winding) == summary(straight)
    pd.testing.assert_frame_equal(winding.estimate(), straight.estimate())
    assert winding.next_frame() == straight.next_frame()


def test_a_check_follows_its_file_and_teaches_on_another_folder(tmp_path):
    folder = tmp_path / "images"
    results = indexed(folder, IMAGES[:3]).search(IMAGES[0], LABELS[0] == 1)
    results.check("1.tif", LABELS[1] * (LABELS[1] < 20)).save(tmp_path / "s.bptsearch")
    (folder / "1.tif").rename(folder / "renamed.tif")
    moved = run_saved(Collection.build(folder), tmp_path / "s.bptsearch")
    assert [hit.path.name for hit in moved.found() if hit.is_checked] == ["renamed.tif"] * 19

    shutil.rmtree(folder)
    other = run_saved(indexed(tmp_path / "other", IMAGES[3:]), tmp_path / "s.bptsearch")
    assert len(other.unplaced_checks) == 1 and not any(hit.is_checked for hit in other.found())
    assert summary(other) != summary(other.uncheck(other.checks[0]))


def test_an_export_says_what_is_checked_and_can_be_given_back(checked, results, tmp_path):
    done = checked.check("5.tif", LABELS[5])
    done.export(tmp_path / "all", ["labels", "csv"])
    assert len(pd.read_csv(tmp_path / "all/hits.csv")) == len(done.found()) == TOTAL
    counts = pd.read_csv(tmp_path / "all/counts.csv")
    assert counts["checked"].tolist() == done.counts()["checked"].tolist()
    assert counts["checked"].nunique() > 1
    [row] = pd.read_csv(tmp_path / "all/estimate.csv").itertuples()
    assert row.low <= TOTAL <= row.high
    assert "95%" in (tmp_path / "all/methods.txt").read_text(encoding="utf-8")
    assert sum(hit.is_checked for hit in results.check_folder(tmp_path / "all").found()) == TOTAL


def test_an_export_of_what_is_checked_holds_nothing_else(checked, results, tmp_path):
    checked.export(tmp_path / "out", ["labels", "coco"], which="checked")
    [file] = (tmp_path / "out").glob("*coco*.json")
    coco = json.loads(file.read_text(encoding="utf-8"))
    area = sum((c.box[2] - c.box[0]) * (c.box[3] - c.box[1]) for c in checked.checks)
    assert sum(image["width"] * image["height"] for image in coco["images"]) == area
    assert len(coco["annotations"]) >= sum(hit.is_checked for hit in checked.found())
    results.check("2.tif", LABELS[2] * 0).export(tmp_path / "empty", which="checked")
    assert [file.name for file in (tmp_path / "empty/labels").iterdir()] == ["2.tif"]
    assert not tifffile.imread(tmp_path / "empty/labels/2.tif").any()
    with pytest.raises(ExportError, match="Nothing in this collection is checked"):
        results.export(tmp_path / "none", which="checked")


@pytest.mark.parametrize(
    ("name", "labels", "problem"),
    [("1_cp_masks.tif", LABELS[1][::2], "shape"), ("nowhere.tif", LABELS[1], "nowhere")],
)
def test_labels_that_fit_no_image_are_refused(results, tmp_path, name, labels, problem):
    tifffile.imwrite(tmp_path / name, labels)
    with pytest.raises(RetrievalError, match=problem):
        results.check_folder(tmp_path)


def test_the_command_line_takes_checked_images(collection, results, tmp_path):
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "masks/1_cp_masks.tif", LABELS[1] * (LABELS[1] < 24))
    tifffile.imwrite(tmp_path / "paint.tif", (LABELS[0] == 1).astype(np.uint8))
    folder = collection.index.folder
    words = ["search", folder, folder / "0.tif", tmp_path / "paint.tif", "--out"]
    plain = CliRunner().invoke(app, list(map(str, [*words, tmp_path / "plain"])))
    assert "unchecked" in plain.output
    assert len(pd.read_csv(tmp_path / "plain/hits.csv")) == TOTAL
    words += [tmp_path / "out", "--checked", tmp_path / "masks"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    assert pd.read_csv(tmp_path / "out/counts.csv")["count"][1] == 23


def test_a_check_takes_masks_which_may_overlap():
    image = np.random.default_rng(0).normal(500, 20, (64, 64))
    image[10:30, 10:30] += 2000
    results = Collection.from_arrays({"a": image}).search(image, image > 1500)
    masks = [Mask((n, n, n + 20, n + 20), np.ones((20, 20), np.uint8)) for n in (10, 25)]
    (check,) = results.check("a", masks).checks
    assert [(mark.box, mark.mask.area) for mark in check.marks] == [(m.box, 400) for m in masks]
    assert len(results.check("a", []).found()) == 0


def haloed_fields():
    rng, images, truth = np.random.default_rng(0), {}, {}
    for name in "abcd":
        cores = np.zeros((120, 120), np.uint8)
        for value, place in enumerate(np.ndindex(5, 5), 1):
            cores[disk(14 + 22 * np.array(place), rng.uniform(7, 10))] = value
        images[name] = rng.poisson(20 + 200 * (cores > 0)).astype(np.uint16)
        truth[name] = cores, expand_labels(cores, 2)
    return Collection.from_arrays(images), images, truth


@pytest.mark.parametrize("with_halo", [False, True])
def test_checks_teach_where_an_outline_is_drawn(with_halo):
    collection, images, truth = haloed_fields()
    checked = collection.search(images["a"], truth["a"][0] == 7).check("b", truth["b"][with_halo])

    def covered(results):
        return sum(hit.mask() for hit in results.found() if hit.image[0] == "d")

    assert checked.settings.margin == (2 if with_halo else None)
    assert covered(checked).max() == 1
    assert covered(checked).sum() == pytest.approx((truth["d"][with_halo] > 0).sum(), rel=0.04)
    without = checked.rerun(settings=replace(checked.settings, margin=0))
    assert covered(without).sum() == pytest.approx((truth["d"][0] > 0).sum(), rel=0.04)
    listed = {hit.key for hit in checked.rerun(top=60)}
    assert listed <= {hit.key for hit in checked.found()}
