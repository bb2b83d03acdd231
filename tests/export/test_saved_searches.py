"""A saved search comes back as it was, on any index of its folder, and runs on others."""

import inspect
import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import iou, run_saved
from image_files import disc, write, write_turned
from painted_scenes import objects, scene

from napari_bpt_retrieval import (
    Check,
    Collection,
    Filter,
    Frame,
    IndexSettings,
    Mask,
    SearchSettings,
    Threshold,
)
from napari_bpt_retrieval.engine.errors import ExportError, NewerFormatError, QueryError
from napari_bpt_retrieval.engine.export import load_search, save_search
from napari_bpt_retrieval.engine.images import Picture
from napari_bpt_retrieval.engine.search import ClassQuery, Example, Mark, Request
from napari_bpt_retrieval.engine.search.checks import Draw, Excerpt
from napari_bpt_retrieval.engine.search.trained import Model, SeenCheck, TrainedNetwork, Validation
from napari_bpt_retrieval.engine.unet.network import Inputs, Output, UNet
from napari_bpt_retrieval.frontend import Roi

SETTINGS = SearchSettings(label_missing_costs={1: 0.4}, required={1}, size_range=(0.5, 2))
EDITED = (objects(2) == 1).astype(np.uint8) * (np.arange(128) < 100)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(4):
        write(tmp_path / f"photos/{number}.png", scene(number))
    return tmp_path / "photos"


@pytest.fixture
def results(photos, tmp_path):
    query = write_turned(tmp_path / "query.png", scene(0), 6)
    found = Collection.build(photos).search(query, objects(0) == 1, top=6, settings=SETTINGS)
    by_name = {hit.path.name: hit for hit in reversed(found)}
    edited = Mark.from_mask("2.png", (), EDITED, grade=0.5)
    refined = found.refine([by_name["1.png"]], [by_name["3.png"]], marks=[edited])
    refined.save(tmp_path / "a.bptsearch")
    return refined


def summary(results):
    return [(h.path, h.grade, round(h.distance, 6), h.box, h.crop().tobytes()) for h in results]


def test_it_gives_the_same_results_after_a_rebuild_without_its_query_file(
    results, photos, tmp_path
):
    saved = load_search(tmp_path / "a.bptsearch")
    assert saved.request.classes[0].settings == SETTINGS
    assert saved.request.classes[0].examples[0].image.source.path == tmp_path / "query.png"
    expected = summary(results)
    (tmp_path / "query.png").unlink()
    assert (
        summary(run_saved(Collection.build(photos, rebuild=True), tmp_path / "a.bptsearch"))
        == expected
    )


def test_a_changed_query_file_is_not_used(results, photos, tmp_path):
    write(tmp_path / "query.png", scene(3))
    assert summary(run_saved(Collection.open(photos), tmp_path / "a.bptsearch")) == summary(results)


@pytest.mark.parametrize("settings", [{"smallest_object": 14}, {"method": "classic"}])
def test_marks_keep_their_masks_on_an_index_with_other_trees(results, photos, tmp_path, settings):
    again = run_saved(
        Collection.build(photos, settings=IndexSettings(**settings)), tmp_path / "a.bptsearch"
    )
    accepted = {hit.path.name: hit for hit in again.accepted}
    assert {name: hit.grade for name, hit in accepted.items()} == {"1.png": 1, "2.png": 0.5}
    np.testing.assert_array_equal(accepted["2.png"].mask(), EDITED)


def test_it_follows_a_moved_folder(results, photos, tmp_path):
    expected = summary(results)
    assert (
        summary(
            run_saved(
                Collection.open(shutil.move(photos, tmp_path / "b")), tmp_path / "a.bptsearch"
            )
        )
        == expected
    )


def test_a_mark_is_not_laid_on_a_changed_file_and_is_kept(results, photos, tmp_path):
    original = (photos / "2.png").read_bytes()
    write(photos / "2.png", scene(0))
    results.save(tmp_path / "a.bptsearch", overwrite=True)  # after the change
    again = run_saved(Collection.build(photos), tmp_path / "a.bptsearch")
    assert [hit.path.name for hit in again.accepted] == ["1.png"]
    assert [mark.path for mark in again.unplaced_marks] == ["2.png"]
    again.save(tmp_path / "a.bptsearch", overwrite=True)
    (photos / "restored.png").write_bytes(original)
    restored = run_saved(Collection.build(photos), tmp_path / "a.bptsearch")
    assert [hit.path.name for hit in restored.accepted] == ["1.png", "restored.png"]
    np.testing.assert_array_equal(restored.accepted[1].mask(), EDITED)


def test_marks_follow_files_that_swap_names(results, photos, tmp_path):
    for old, new in [("1", "spare"), ("3", "1"), ("spare", "3")]:
        (photos / f"{old}.png").rename(photos / f"{new}.png")
    again = run_saved(Collection.build(photos), tmp_path / "a.bptsearch")
    assert {mark.path: mark.grade for mark in again.request.marks} == {
        "3.png": 1,
        "1.png": -1,
        "2.png": 0.5,
    }
    assert again.unplaced_marks == ()


def test_a_mark_on_a_layer_is_not_laid_on_another_of_that_name(tmp_path):
    results = Collection.from_arrays({"a": scene(1)}).search(scene(0), objects(0) == 1, top=1)
    results.refine(results).save(tmp_path / "a.bptsearch")
    assert (
        len(run_saved(Collection.from_arrays({"a": scene(1)}), tmp_path / "a.bptsearch").accepted)
        == 1
    )
    assert (
        run_saved(Collection.from_arrays({"a": scene(2)}), tmp_path / "a.bptsearch").accepted == []
    )


def test_a_mark_may_name_its_image_by_any_path(results, photos):
    for path in (photos / "0.png", str(photos / "0.png"), "./0.png"):
        (hit,) = results.hits_for([Mark.from_mask(path, (), EDITED)])
        assert hit.path.name == "0.png"
    with pytest.raises(QueryError, match="no image of this collection"):
        results.refine(marks=[Mark.from_mask(photos / "9.png", (), EDITED)])


def test_on_another_folder_it_keeps_all_that_it_has_learned(results, tmp_path):
    results = results.rerun(top=None, cutoff=0.3, within=results[:2])
    results.save(tmp_path / "a.bptsearch", overwrite=True)
    (tmp_path / "other").mkdir()
    for number in range(4):  # the same names on other pictures
        write(tmp_path / f"other/{number}.png", scene(3 - number)[::-1])
    again = run_saved(Collection.build(tmp_path / "other"), tmp_path / "a.bptsearch")
    assert (again.request.cutoff, again.suggested_cutoff) == (0.3, results.suggested_cutoff)
    assert (again.settings, again.accepted, len(again.unplaced_marks)) == (results.settings, [], 3)
    assert again.counts()["count"].tolist() == [1] * 4
    for hit in again:
        assert iou(hit.mask(), objects(3 - int(hit.path.stem))[::-1] == 1) > 0.9


def test_the_cutoff_stays_in_a_moved_folder_and_goes_with_another_method(photos, tmp_path):
    results = Collection.build(photos).search(scene(0), objects(0) == 1).rerun(top=None, cutoff=0.3)
    results.save(tmp_path / "a.bptsearch")
    expected, moved = summary(results), shutil.move(photos, tmp_path / "moved")
    assert summary(run_saved(Collection.open(moved), tmp_path / "a.bptsearch")) == expected
    saved, classic = (
        load_search(tmp_path / "a.bptsearch"),
        Collection.build(moved, method="classic"),
    )
    assert saved.request_for(classic.index).cutoff is None
    assert "cut-off of 0.3 is not used" in saved.notices_for(classic.index)[0]


def test_classes_and_what_marks_look_like_are_kept(photos, tmp_path):
    collection = Collection.build(photos)
    classes = {"disc": [(scene(n), objects(n) == 1) for n in (0, 1)]}
    classes["bar"] = [(scene(0), objects(0) == 2)]
    results = collection.search_classes(classes, settings={"bar": SETTINGS})
    features = {"look": np.arange(6.0).reshape(2, 3), "size": np.array([0.5])}
    mark = replace(results[-1].mark(1, "bar"), features=features)
    disc_class, bar_class = results.request.classes
    examples = disc_class.examples[0], replace(disc_class.examples[1], exact=True)
    classes = replace(disc_class, colour=(1, 2, 3), examples=examples), bar_class
    request = replace(results.request, marks=(mark,), classes=classes)
    save_search(tmp_path / "a.bptsearch", request, photos, collection.settings)
    loaded = load_search(tmp_path / "a.bptsearch").request
    assert [
        (c.name, c.colour, c.settings, [e.exact for e in c.examples]) for c in loaded.classes
    ] == [
        ("disc", (1, 2, 3), SearchSettings(), [False, True]),
        ("bar", None, SETTINGS, [False]),
    ]
    assert (loaded.marks[0].class_name, loaded.marks[0].digest) == ("bar", mark.digest)
    np.testing.assert_equal(loaded.marks[0].features, features)


def test_limits_and_how_marks_were_made_are_kept(results, photos, tmp_path):
    answer = results.questions(1)[0].mark(-0.5, outline_wrong=True)
    limits = {"top": None, "cutoff": 0.25, "within": frozenset({("1.png", ())})}
    request = replace(results.request, marks=(answer, results[0].mark()), **limits)
    save_search(tmp_path / "b.bptsearch", request, photos, IndexSettings())
    saved = load_search(tmp_path / "b.bptsearch").request
    for name in ("top", "per_image", "cutoff", "within"):
        assert getattr(saved, name) == getattr(request, name)
    how = [(mark.grade, mark.is_asked, mark.is_outline_wrong) for mark in saved.marks]
    assert how == [(-0.5, True, True), (1, False, False)]


def test_of_a_huge_query_only_the_paints_surroundings_are_kept(results, photos, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4200, 4200), np.uint8)
    labels = disc(pixels.shape, (3000, 100), 50)
    request = Request((ClassQuery("disc", (Example.of(pixels, labels),)),))
    save_search(tmp_path / "b.bptsearch", request, photos, IndexSettings())
    (example,) = load_search(tmp_path / "b.bptsearch").request.classes[0].examples
    assert (tmp_path / "b.bptsearch").stat().st_size < pixels.nbytes / 10
    np.testing.assert_array_equal(example.labels, labels)
    kept = example.image.source.read((), (2500, 0, 3500, 600)).values
    np.testing.assert_array_equal(kept[..., 0], pixels[2500:3500, :600])


def test_it_is_not_overwritten_unasked_and_leaves_no_litter(results, tmp_path):
    before = sorted(tmp_path.iterdir())
    with pytest.raises(ExportError, match="already exists"):
        results.save(tmp_path / "a.bptsearch")
    with pytest.raises(ExportError, match="Cannot save"):
        results.save(tmp_path / "nowhere/a.bptsearch")
    results.save(tmp_path / "a.bptsearch", overwrite=True)
    assert sorted(tmp_path.iterdir()) == before


def test_damaged_and_newer_files_are_explained(results, tmp_path):
    path = tmp_path / "a.bptsearch"
    data = path.read_bytes()
    middle = len(data) // 2
    for damaged in (b"", data[:middle], data[:middle] + bytes(64) + data[middle + 64 :]):
        path.write_bytes(damaged)
        with pytest.raises(ExportError, match="damaged"):
            load_search(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("search.json", json.dumps({"version": 4}))
    with pytest.raises(NewerFormatError, match="later release"):
        load_search(path)
    with pytest.raises(ExportError, match="Cannot open"):
        load_search(tmp_path / "gone.bptsearch")


def test_it_does_not_name_the_home_folder_and_opens_in_another(photos, tmp_path, monkeypatch):
    def move_home(home):
        for name in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(name, str(home))

    move_home(tmp_path)
    Collection.build(photos).search(photos / "0.png", objects(0) == 1).save(
        tmp_path / "b.bptsearch"
    )
    with zipfile.ZipFile(tmp_path / "b.bptsearch") as archive:
        texts = [archive.read(name) for name in archive.namelist() if name.endswith(".json")]
    assert load_search(tmp_path / "b.bptsearch").folder == tmp_path / "photos"
    assert len(texts) == 2
    assert tmp_path.name.encode() not in b"".join(texts)
    move_home(tmp_path / "ann")
    assert load_search(tmp_path / "b.bptsearch").folder == tmp_path / "ann/photos"


def test_no_field_that_format_3_stores_is_renamed_or_moved():
    """A file holds dataclasses by their fields' names, and named tuples by their order."""
    stored = {
        Request: "classes top per_image within cutoff marks checks scales network filters "
        "thresholds rois",
        ClassQuery: "name examples settings colour",
        Mark: "path plane box crop grade class_name features digest is_drawn is_asked "
        "is_outline_wrong",
        Check: "frame objects excerpt",
        Frame: "path plane box draw digest",
        Draw: "number chance population usual_chance",
        Excerpt: "picture window smallest pixel_size",
        Picture: "values valid colour dtype channel_names",
        Mask: "box labels",
        Filter: "column low high class_name",
        Threshold: "column value name class_name",
        Roi: "path plane name shape runs digest",
        TrainedNetwork: "models classes",
        Model: "unet seen",
        SeenCheck: "digest plane box checksum",
        Validation: "trust f1_without f1_with",
        UNet: "inputs outputs weights",
        Inputs: "channels means deviation zoom slice_step",
        Output: "labels log_area log_area_spread length",
    }
    for kind, names in stored.items():
        assert list(inspect.signature(kind).parameters)[: len(names.split())] == names.split()
