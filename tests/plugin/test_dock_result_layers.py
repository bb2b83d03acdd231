"""The preview and saved searches, on a viewer with no window."""

import os
import shutil

import numpy as np
import pytest
from helpers import iou
from napari.components import ViewerModel
from plugin import scenes
from plugin.scenes import DISC_COUNT, QUERY_DISC, errors, is_disc, ranked, settle

from napari_bpt_retrieval import Collection
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import (
    archive,
    checking,
    gallery,
    library,
    review,
)
from napari_bpt_retrieval.plugin.model.state import State, Step


def search_for_disc(workspace):
    workspace.viewer.add_image(scenes.query_photo(), name="example")
    workspace.new.on_selected_image()
    workspace.click(QUERY_DISC[:2])
    workspace.search()
    ranked(workspace.session)


@pytest.fixture
def found(workspace, photos):
    workspace.session.do(library.choose, photos)
    search_for_disc(workspace)
    return workspace


def test_the_same_layers_show_each_hit_clear_of_the_query(found, session):
    layers, count = found.viewer.layers, len(found.viewer.layers)
    for hit in session.state.rows[:DISC_COUNT]:
        session.do(review.select, hit)
        settle(session)
        image, regions = layers["hit image"], layers["hit regions"]
        assert np.array_equal(regions.data, hit.mask())
        assert image.data[regions.data > 0].mean(axis=0) == pytest.approx(scenes.RED, abs=15)
        assert np.allclose(image.extent.world, regions.extent.world)
        assert np.any(image.extent.world[0] > layers["example"].extent.world[1])
    assert len(layers) == count
    assert layers.selection.active is layers["hit image"]


def test_a_saved_search_reopens_after_the_index_is_rebuilt(
    found, session, make_session, photos, tmp_path
):
    session.do(review.judge, 1)
    session.do(review.judge, -1)
    session.do(gallery.refine)
    settle(session)
    session.do(checking.edit_image)
    settle(session)
    found.sheet.layer.paint(session.state.checking.selected.mask.centroid, 0)
    session.do(review.go_to, Step.RANKING)
    settle(session)
    session.do(archive.save, tmp_path / "discs.bptsearch")
    settle(session)
    Collection.build(photos, settings=IndexSettings(smallest_object=8))
    again = Workspace(ViewerModel(), make_session())
    again.session.do(archive.open_search, tmp_path / "discs.bptsearch")
    ranked(again.session)
    assert not errors(again.session)
    marks = [{(mark.key, mark.grade) for mark in scenes.marks(s)} for s in (session, again.session)]
    assert marks[0] == marks[1]
    assert (
        again.session.state.current.settings.label_weights
        == session.state.current.settings.label_weights
    )
    assert np.array_equal(again.query.active.labels.data, found.query.active.labels.data)
    listed = {hit.key for hit in again.session.state.rows}
    assert all((mark.key in listed) == (mark.grade > 0) for mark in scenes.marks(session))


def test_a_crash_loses_no_marks(found, session, make_session):
    cutoff = session.state.rows[3].distance
    session.do(State.with_spec, cutoff=cutoff)
    session.do(review.judge, 1)
    session.do(review.judge, -0.5)
    settle(session)
    after = Workspace(ViewerModel(), make_session())  # the first one is never closed
    after.session.start()
    after.session.do(State.accept, "reopen")
    ranked(after.session)
    assert [mark.grade for mark in scenes.marks(after.session)] == [1, -0.5]
    assert after.session.state.spec.cutoff == session.state.spec.cutoff is not None
    assert [hit.distance for hit in after.session.state.results.found()] == pytest.approx(
        [hit.distance for hit in session.state.results.found()]
    )
    assert after.session.state.row == 1


def test_a_search_whose_folder_has_moved_keeps_its_marks(found, session, photos, tmp_path):
    session.do(review.judge, 1)
    session.do(archive.save, tmp_path / "discs.bptsearch")
    settle(session)
    shutil.move(photos, tmp_path / "moved")
    session.do(library.choose, None)
    session.do(archive.open_search, tmp_path / "discs.bptsearch")
    settle(session)
    assert "is not there" in errors(session)[0]
    session.do(library.choose, tmp_path / "moved")
    found.search()
    ranked(session)
    assert session.state.corrections.grade_of(session.state.rows[0]) == 1


@pytest.mark.parametrize(
    "name",
    [
        "example",
        "query on example",
        "query outline",
        "hit image",
        "hit regions",
        "hit outlines",
    ],
)
def test_any_layer_can_be_renamed_and_deleted_in_the_middle_of_work(found, session, name):
    layer = found.viewer.layers[name]
    layer.name = "<b>renamed</b>"
    found.search()
    session.do(review.step_hit, 1)
    found.viewer.layers.remove(layer)
    settle(session)
    session.do(review.judge, 1)
    session.do(gallery.refine)
    settle(session)
    assert is_disc(session.state.view.selected)
    assert np.array_equal(
        found.viewer.layers["hit regions"].data, session.state.view.selected.mask()
    )
    assert bool(scenes.examples(session)) == ("example" not in name)


def test_open_layers_keep_their_marks_when_renamed_and_lose_their_hits_when_deleted(
    workspace, session
):
    other = workspace.viewer.add_image(scenes.photo([(80, 60, 16)]), name="other")
    search_for_disc(workspace)
    session.do(review.select, next(hit for hit in session.state.rows if hit.path.name == "other"))
    assert iou(session.state.view.selected.mask(), scenes.disc(80, 60, 16)) > 0.85
    session.do(review.judge, 1)
    other.name = "renamed"
    workspace.search()
    settle(session)
    assert any(session.state.corrections.grade_of(hit) for hit in session.state.rows)
    workspace.viewer.layers.remove(other)
    settle(session)
    assert not session.state.rows
    workspace.search()
    settle(session)
    assert {hit.path.name for hit in session.state.rows} == {"example"}


def test_closing_gives_back_the_viewers_keys_and_leaves_the_users_work(session, photos):
    viewer = ViewerModel()
    viewer.bind_key("A", print)
    before = dict(viewer.keymap), list(viewer.mouse_drag_callbacks)
    workspace = Workspace(viewer, session)
    session.do(library.choose, photos)
    search_for_disc(workspace)
    workspace.close(remove_layers=True)
    assert (viewer.keymap, viewer.mouse_drag_callbacks) == before
    assert [each.name for each in viewer.layers] == [
        "example",
        "query on example",
    ]


def test_automatic_copies_are_private_and_go_only_when_the_user_says_so(found, session):
    archive.autosave_folder().mkdir(parents=True)
    old = [archive.autosave_folder() / f"autosave 2001-01-01 {n:02}.bptsearch" for n in range(60)]
    for path in old:
        path.touch()
    session.do(review.judge, 1)
    settle(session)
    session.do(archive.offer_to_delete_autosaves)
    assert set(archive.list_autosaves()) == {*old, session.state.autosave}
    assert os.name == "nt" or not archive.autosave_folder().stat().st_mode & 0o077
    session.do(State.accept, "saved")
    assert archive.list_autosaves() == [session.state.autosave]
