"""Several classes in one search, on a viewer with no window."""

import numpy as np
import pytest
from helpers import iou
from napari.components import ViewerModel
from plugin import scenes
from plugin.scenes import DISC_COUNT, QUERY_DISC, errors, is_disc, settle

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import (
    archive,
    checking,
    examples,
    library,
    review,
    tuning,
)
from napari_bpt_retrieval.plugin.model.state import State, Step


@pytest.fixture
def two_classes(workspace, session, photos):
    workspace.viewer.add_image(scenes.query_photo(), name="example")
    session.do(library.choose, photos)
    workspace.new.on_selected_image()
    for name, point in (("disc", QUERY_DISC[:2]), ("square", (90, 130))):
        workspace.new.add_class(name)
        workspace.click(point)
        settle(session)
    session.do(review.go_to, Step.RANKING)
    settle(session)
    assert not errors(session)
    return workspace


def select_a_disc(session):
    session.do(review.select, hit := next(filter(is_disc, session.state.rows)))
    return hit


def test_each_class_finds_its_own(two_classes, session):
    found = session.state.count.found
    assert (
        [each.name for each in session.state.spec.classes]
        == found.class_names
        == ["disc", "square"]
    )
    assert [hit.class_name for hit in found if is_disc(hit)] == ["disc"] * DISC_COUNT
    squares = [hit.class_name for hit in found if iou(hit.mask(), scenes.square()) > 0.8]
    assert squares == ["square"] * len(scenes.DISCS)


def test_a_key_gives_a_hit_another_class_which_is_counted(two_classes, session):
    hit = select_a_disc(session)
    two_classes.keys["2"]()
    settle(session)
    assert [(each.key, each.class_name) for each in session.state.count.found.accepted] == [
        (hit.key, "square")
    ]


def test_each_class_has_its_own_settings(two_classes, session):
    session.do(tuning.edit, mirrored=True)
    two_classes.select_class("disc")
    settle(session)
    assert not session.state.current.settings.mirrored
    assert [each.settings.mirrored for each in session.state.results.request.classes] == [
        False,
        True,
    ]


def test_a_renamed_class_keeps_its_marks_and_their_undo(two_classes, session):
    select_a_disc(session)
    session.do(review.judge, 1)
    session.do(review.clear_marks)
    session.do(examples.rename_class, "disc", "square")
    assert "name of its own" in errors(session)[0]
    session.do(examples.rename_class, "disc", "cherry")
    session.do(checking.undo)
    settle(session)
    assert not errors(session)
    assert [hit.class_name for hit in session.state.count.found.accepted] == ["cherry"]
    assert session.state.count.by_class.keys() == {"cherry", "square"}


def test_a_removed_class_is_no_longer_counted(two_classes, session):
    select_a_disc(session)
    session.do(review.judge, 1)
    session.do(examples.remove_class, "disc")
    settle(session)
    session.do(checking.undo)  # brings back a mark of a class that is gone
    settle(session)
    assert not errors(session)
    assert session.state.count.by_class.keys() == {"square"}


def test_a_class_without_an_example_cannot_be_given(two_classes, session):
    two_classes.new.add_class("bar")
    session.do(review.go_to, Step.RANKING)
    settle(session)
    two_classes.keys["3"]()
    assert (len(session.state.corrections.marks), errors(session)) == (
        0,
        ["bar has no example yet. Give it one."],
    )


def test_a_saved_search_holds_names_colours_and_marks(two_classes, session, make_session, tmp_path):
    session.do(State.with_class, "square", colour=(10, 200, 30))
    settle(session)
    hit = select_a_disc(session)
    two_classes.keys["2"]()
    settle(session)
    session.do(archive.save, tmp_path / "both.bptsearch")
    settle(session)
    reopened = Workspace(ViewerModel(), make_session())  # held, since signals refer to it weakly
    again = reopened.session
    again.do(archive.open_search, tmp_path / "both.bptsearch")
    settle(again)
    assert [(c.name, c.colour) for c in again.state.spec.classes] == [
        (c.name, c.colour) for c in session.state.spec.classes
    ]
    assert again.state.corrections.marks.get(hit.key).class_name == "square"
    assert [hit.key for hit in again.state.count.found] == [
        hit.key for hit in session.state.count.found
    ]


def test_classes_can_have_their_examples_in_different_images(workspace, session, photos):
    session.do(library.choose, photos)
    settle(session)
    workspace.click(scenes.DISCS["a.png"][0][:2])
    settle(session)
    workspace.new.add_class("square")
    for _ in range(2):
        workspace.step_image(1)
        settle(session)
    workspace.click(workspace.query.active.labels.data_to_world((90, 130)))
    settle(session)
    found_in = {
        hit.class_name: hit.path.name for hit in session.state.count.found if hit.is_example
    }
    assert found_in == {"object": "a.png", "square": "c.png"}
    assert "b" not in workspace.viewer.layers
    outlines, image = workspace.viewer.layers["hit regions"], workspace.viewer.layers["c"]
    assert np.allclose(outlines.extent.world, image.extent.world)
    assert outlines.data[scenes.DISCS["c.png"][0][:2]] > 0
