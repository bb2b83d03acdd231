"""The dock on z-stacks, whose hits are volumes."""

import numpy as np
import pytest
from drawn_stacks import BALLS, SHAPE, ball, iou, stack_of_balls
from plugin.scenes import errors, settle

from napari_bpt_retrieval import VolumeExample
from napari_bpt_retrieval.plugin.model.mending import Tool
from napari_bpt_retrieval.plugin.model.review import Step

UPPER, LOWER, APART = BALLS["b.tif"]
PLACE = {"scale": (4, 2, 2), "translate": (10, 30, 40)}


def search(workspace, paint):
    image = workspace.viewer.add_image(stack_of_balls(BALLS["b.tif"]), name="stack", **PLACE)
    workspace.viewer.add_labels(paint.astype(np.uint8), **PLACE)
    workspace.search()
    settle(workspace.session)
    assert not errors(workspace.session)
    return image


def in_one_slice():
    paint = np.zeros(SHAPE, bool)
    paint[APART[0]] = ball(*APART)[APART[0]]
    return paint


def test_the_reading_of_one_slice_shows_as_the_slider_moves(workspace, session):
    search(workspace, in_one_slice())
    assert len(session.tally.count) == 3
    for z in (11, 16, 24):
        workspace.viewer.dims.set_current_step(0, z)
        settle(session)
        shown, truth = session.previewer.preview.labels[50:] > 0, ball(*APART)[z, 50:]
        assert iou(shown, truth) > 0.65 if truth.any() else not shown.any()


def test_paint_in_several_slices_is_one_example_whichever_is_on_show(workspace, session):
    search(workspace, ball(*APART))
    (example,) = session.query.examples
    assert isinstance(example, VolumeExample)
    assert np.array_equal(session.review.results[0].mask(), ball(*APART))
    workspace.viewer.dims.set_current_step(0, APART[0] + 2)
    workspace.sync()
    settle(session)
    assert session.query.examples == (example,)


def test_kept_volumes_lie_on_their_stack_and_edits_become_marks(workspace, session):
    image = search(workspace, in_one_slice())
    session.review.go_to(Step.RESULT)
    settle(session)
    workspace.kept.keep()
    settle(session)
    kept = workspace.viewer.layers.selection.active
    assert np.array_equal(kept.extent.world, image.extent.world)
    value = kept.data[UPPER[:3]]
    assert kept.data.max() == 3 and iou(kept.data == value, ball(*UPPER)) > 0.65
    kept.data[:4][kept.data[:4] == value] = 0
    workspace.kept.sync([kept])
    (mark,) = session.marks.all
    assert mark.is_volume and mark.box[0] == 4


def test_two_volumes_are_joined_by_clicks_in_different_slices(workspace, session):
    search(workspace, in_one_slice())
    session.edit_image()
    settle(session)
    layer = workspace.sheet.layer
    assert layer.data.shape == SHAPE and len(np.unique(layer.data)) == 4
    workspace.choose_tool(Tool.JOIN)
    for each in (UPPER, LOWER):
        workspace.click(layer.data_to_world(each[:3]))
        settle(session)
    session.approve()
    settle(session)
    assert not errors(session)
    joined, apart = sorted(session.tally.count.found, key=lambda hit: -hit.drawn.area)
    assert joined.is_checked and iou(joined.mask(), ball(*UPPER) | ball(*LOWER)) > 0.65
    assert iou(apart.mask(), ball(*APART)) > 0.65
    assert len(session.checking.finished) == 1


@pytest.mark.parametrize("step", [Step.RANKING, Step.RESULT])
def test_naparis_slider_goes_through_the_stack_on_show(workspace, session, step):
    search(workspace, in_one_slice())
    session.review.go_to(step)
    settle(session)
    dims, layer = workspace.viewer.dims, workspace.viewer.layers["hit image"]
    assert dims.current_step[0] == session.review.z
    dims.set_current_step(0, 1)
    settle(session)
    assert session.review.z == 1
    assert np.array_equal(np.asarray(layer.data[1]), stack_of_balls(BALLS["b.tif"])[1])
    assert session.library.image_count == 1


def test_a_frame_in_a_stack_is_mended_in_its_slice(workspace, session):
    search(workspace, in_one_slice())
    for _ in range(4):
        session.checking.open(None)
        settle(session)
        sheet = session.checking.sheet
        held = [mark for mark in sheet.objects if sheet.holds(mark)]
        for mark in held:
            middle = tuple(map(round, mark.mask.centroid))
            session.mending.remove_at(middle)
            session.mending.click(middle)
        session.approve()
        settle(session)
        assert len(session.marks.checks[-1].marks) == len(held)
    assert not errors(session) and any(check.marks for check in session.marks.checks)


@pytest.mark.parametrize("step", [Step.QUESTIONS, Step.CHECK, Step.RANKING, Step.RESULT])
def test_the_planes_setting_may_change_at_any_step(workspace, session, step):
    search(workspace, in_one_slice())
    session.review.go_to(step)
    settle(session)
    for planes in (True, False):
        session.tuning.edit(planes=planes)
        settle(session)
        assert not errors(session)
        assert (len(session.tally.count) > 10) == planes
        assert session.review.selected is None or session.review.selected.is_volume != planes
