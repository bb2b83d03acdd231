"""The preview, kept layers and saved searches, on a viewer with no window."""

import shutil

import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from plugin import scenes
from plugin.scenes import DISC_COUNT, QUERY_DISC, count_discs, errors, iou, is_disc, ranked, settle

from napari_bpt_retrieval import Collection
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.plugin.layers.workspace import Workspace


def search_for_disc(workspace):
    workspace.viewer.add_image(scenes.query_photo(), name="example")
    workspace.new.on_selected_image()
    workspace.click(QUERY_DISC[:2])
    workspace.search()
    ranked(workspace.session)


@pytest.fixture
def found(workspace, photos):
    workspace.session.library.choose(photos)
    search_for_disc(workspace)
    return workspace


def keep(workspace, name="a.png"):
    review = workspace.session.review
    review.select(next(hit for hit in review.rows if hit.path.name == name))
    workspace.kept.keep()
    settle(workspace.session)
    return workspace.viewer.layers.selection.active


def exported_labels(session, folder, which):
    session.exporter.set_folder(folder)
    session.exporter.set_which(which)
    session.exporter.export()
    settle(session)
    return {file.name[0]: tifffile.imread(file) for file in (folder / "labels").rglob("*.tif")}


def test_the_same_layers_show_each_hit_clear_of_the_query(found, session):
    layers, count = found.viewer.layers, len(found.viewer.layers)
    for hit in session.review.rows[:DISC_COUNT]:
        session.review.select(hit)
        settle(session)
        image, regions = layers["hit image"], layers["hit regions"]
        assert np.array_equal(regions.data, hit.mask())
        assert image.data[regions.data > 0].mean(axis=0) == pytest.approx(scenes.RED, abs=15)
        assert np.allclose(image.extent.world, regions.extent.world)
        assert np.any(image.extent.world[0] > layers["example"].extent.world[1])
    assert len(layers) == count
    assert layers.selection.active is layers["hit image"]


def test_kept_layers_carry_features(found, session):
    count_discs(session)
    session.review.set_all_in_image(True)
    session.review.select(next(hit for hit in session.review.rows if hit.path.name == "b.png"))
    settle(session)
    kept = keep(found, "b.png")
    session.review.set_grade(1)
    table = kept.features
    assert list(table["label"]) == list(table["index"]) == [1, 2]
    assert list(table["region"]) == [1, 1]
    assert list(table["file"]) == ["b.png"] * 2
    assert list(table["verdict"]) == ["accepted", "unmarked"]
    assert list(table["distance"]) == [hit.distance for hit in session.review.in_image]
    for value, hit in enumerate(session.review.in_image, 1):
        assert np.array_equal(kept.data == value, hit.mask() > 0)


@pytest.mark.parametrize("which", ["accepted", "found"])
def test_edits_to_a_kept_mask_are_what_gets_exported(found, session, tmp_path, which):
    count_discs(session)
    kept = keep(found)
    kept.brush_size = 8
    kept.paint((40, 40), 0)
    kept.paint((40, 58), 1)
    kept.paint((100, 20), 9)
    settle(session)
    files = exported_labels(session, tmp_path / "out", which)
    assert np.array_equal(files["a"] > 0, kept.data > 0)
    assert len(np.unique(files["a"])) == 3
    assert session.review.grade == 1
    counted = session.tally.count.by_image if which == "found" else ["a.png"]
    assert len(files) == len(counted)


def test_erasing_a_kept_mask_rejects_it_and_either_undo_brings_it_back(found, session):
    kept = keep(found)
    hit, drawn = session.review.selected, kept.data.copy()
    session.review.set_grade(1)
    for undo in (kept.undo, session.undo):
        kept.fill((40, 40), 0)
        settle(session)
        assert session.marks.grade_of(hit.key) == -1
        undo()
        settle(session)
        assert session.marks.grade_of(hit.key) == 1
        assert np.array_equal(kept.data, drawn)


def test_a_saved_search_reopens_after_the_index_is_rebuilt(
    found, session, make_session, photos, tmp_path
):
    session.review.mark_and_advance(1)
    session.review.mark_and_advance(-1)
    session.review.ranking.refine()
    settle(session)
    kept = keep(found, session.review.selected.path.name)
    kept.paint(np.argwhere(kept.data).mean(axis=0), 0)
    settle(session)
    session.archive.save(tmp_path / "discs.bptsearch")
    settle(session)
    Collection.build(photos, settings=IndexSettings(smallest_object=8))
    again = Workspace(ViewerModel(), make_session())
    again.session.open_search(tmp_path / "discs.bptsearch")
    ranked(again.session)
    assert not errors(again.session)
    marks = [{(mark.key, mark.grade) for mark in s.marks.all} for s in (session, again.session)]
    assert marks[0] == marks[1]
    assert again.session.tuning.settings.label_weights == session.tuning.settings.label_weights
    assert np.array_equal(again.query.active.labels.data, found.query.active.labels.data)
    listed = {hit.key for hit in again.session.review.rows}
    assert all((mark.key in listed) == (mark.grade > 0) for mark in session.marks.all)


def test_a_crash_loses_no_marks(found, session, make_session):
    cutoff = session.review.rows[3].distance
    session.searcher.set_cutoff(cutoff)
    session.review.mark_and_advance(1)
    session.review.mark_and_advance(-0.5)
    settle(session)
    after = Workspace(ViewerModel(), make_session())  # the first one is never closed
    after.session.start()
    after.session.notices.accept("reopen")
    ranked(after.session)
    assert [mark.grade for mark in after.session.marks.all] == [1, -0.5]
    assert after.session.searcher.cutoff == cutoff
    assert [hit.distance for hit in after.session.review.results.found()] == pytest.approx(
        [hit.distance for hit in session.review.results.found()]
    )
    assert after.session.review.row == 1


def test_a_search_whose_folder_has_moved_keeps_its_marks(found, session, photos, tmp_path):
    session.review.mark_and_advance(1)
    session.archive.save(tmp_path / "discs.bptsearch")
    settle(session)
    shutil.move(photos, tmp_path / "moved")
    session.library.choose(None)
    session.open_search(tmp_path / "discs.bptsearch")
    settle(session)
    assert "is not there" in errors(session)[0]
    session.library.choose(tmp_path / "moved")
    found.search()
    ranked(session)
    assert session.marks.grade_of(session.review.rows[0].key) == 1


@pytest.mark.parametrize(
    "name",
    [
        "example",
        "query on example",
        "query outline",
        "hit image",
        "hit regions",
        "hit outlines",
        "hits in a",
    ],
)
def test_any_layer_can_be_renamed_and_deleted_in_the_middle_of_work(found, session, name):
    keep(found)
    layer = found.viewer.layers[name]
    layer.name = "<b>renamed</b>"
    found.search()
    session.review.step_hit(1)
    found.viewer.layers.remove(layer)
    settle(session)
    session.review.mark_and_advance(1)
    session.review.ranking.refine()
    settle(session)
    assert is_disc(session.review.selected)
    assert np.array_equal(found.viewer.layers["hit regions"].data, session.review.selected.mask())
    assert bool(session.query.examples) == ("example" not in name)


def test_open_layers_keep_their_marks_when_renamed_and_lose_their_hits_when_deleted(
    workspace, session
):
    other = workspace.viewer.add_image(scenes.photo([(80, 60, 16)]), name="other")
    search_for_disc(workspace)
    session.review.select(next(hit for hit in session.review.rows if hit.path.name == "other"))
    assert iou(session.review.selected.mask(), scenes.disc(80, 60, 16)) > 0.85
    session.review.set_grade(1)
    other.name = "renamed"
    workspace.search()
    settle(session)
    assert any(session.marks.grade_of(hit.key) for hit in session.review.rows)
    workspace.viewer.layers.remove(other)
    settle(session)
    assert not session.review.rows
    workspace.search()
    settle(session)
    assert {hit.path.name for hit in session.review.rows} == {"example"}


def test_closing_gives_back_the_viewers_keys_and_leaves_the_users_work(session, photos):
    viewer = ViewerModel()
    viewer.bind_key("A", print)
    before = dict(viewer.keymap), list(viewer.mouse_drag_callbacks)
    workspace = Workspace(viewer, session)
    session.library.choose(photos)
    search_for_disc(workspace)
    keep(workspace)
    workspace.close(remove_layers=True)
    assert (viewer.keymap, viewer.mouse_drag_callbacks) == before
    assert [each.name for each in viewer.layers] == [
        "example",
        "query on example",
        "a",
        "hits in a",
    ]
