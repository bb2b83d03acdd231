"""The dock on z-stacks, whose hits are volumes."""

import numpy as np
import pytest
from drawn_stacks import BALLS, SHAPE, ball, stack_of_balls
from helpers import iou
from plugin import scenes
from plugin.scenes import errors, settle

from napari_bpt_retrieval.frontend import VolumeExample
from napari_bpt_retrieval.images import size_of
from napari_bpt_retrieval.plugin.model import (
    checking,
    mending,
    review,
    tuning,
)
from napari_bpt_retrieval.plugin.model.state import State, Step, Tool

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
    assert len(session.state.count.found) == 3
    for z in (11, 16, 24):
        workspace.viewer.dims.set_current_step(0, z)
        settle(session)
        shown, truth = session.state.preview.labels[50:] > 0, ball(*APART)[z, 50:]
        assert iou(shown, truth) > 0.65 if truth.any() else not shown.any()


def test_paint_in_several_slices_is_one_example_whichever_is_on_show(workspace, session):
    search(workspace, ball(*APART))
    (example,) = scenes.examples(session)
    assert isinstance(example, VolumeExample)
    assert np.array_equal(session.state.results[0].mask(), ball(*APART))
    workspace.viewer.dims.set_current_step(0, APART[0] + 2)
    workspace.sync()
    settle(session)
    assert scenes.examples(session) == (example,)


def test_a_turned_view_shows_each_volume_with_its_own_value_in_true_proportions(workspace, session):
    search(workspace, in_one_slice())
    session.do(review.go_to, Step.RESULT)
    workspace.viewer.dims.ndisplay = 3
    settle(session)
    layers = workspace.viewer.layers
    regions = layers["hit regions"]
    assert regions.visible and not layers["hit outlines"].visible
    assert all(iou(regions.data == regions.data[b[:3]], ball(*b)) > 0.65 for b in BALLS["b.tif"])
    steps = np.diag(regions.affine.affine_matrix)
    assert steps[0] / steps[1] == pytest.approx(PLACE["scale"][0] / PLACE["scale"][1])
    workspace.viewer.dims.ndisplay = 2
    settle(session)
    assert layers["hit outlines"].visible and not layers["hit regions"].visible


def test_side_views_cut_through_the_selected_volume(workspace, session):
    search(workspace, in_one_slice())
    hit = next(hit for hit in scenes.ranked(session) if iou(hit.mask(), ball(*APART)) > 0.65)
    session.do(review.select, hit)
    settle(session)
    preview, (z, row, column, _) = session.state.preview, APART
    assert z in preview.side_slices
    depth = (z - preview.side_slices.start + 1.5) / len(preview.side_slices)
    down, across = (np.add((row, column), 2) - preview.window[:2]) / size_of(preview.window)
    places = (depth, across), (down, depth)
    for name, place in zip(("side view xz", "side view yz"), places, strict=True):
        layer = workspace.viewer.layers[name]
        grey = layer.data.min(axis=-1)
        inside = grey[tuple(np.multiply(place, grey.shape).astype(int))]
        assert layer.visible and inside > np.median(grey) + 50
        assert (layer.data == session.state.current.colour).all(axis=-1).any()  # its outline


def test_two_volumes_are_joined_by_clicks_in_different_slices(workspace, session):
    search(workspace, in_one_slice())
    session.do(checking.edit_image)
    settle(session)
    layer = workspace.sheet.layer
    assert layer.data.shape == SHAPE and len(np.unique(layer.data)) == 4
    workspace.choose_tool(Tool.JOIN)
    for each in (UPPER, LOWER):
        workspace.click(layer.data_to_world(each[:3]))
        settle(session)
    session.do(mending.approve)
    settle(session)
    assert not errors(session)
    joined, apart = sorted(session.state.count.found, key=lambda hit: -hit.drawn.area)
    assert joined.is_checked and iou(joined.mask(), ball(*UPPER) | ball(*LOWER)) > 0.65
    assert iou(apart.mask(), ball(*APART)) > 0.65
    assert len(checking.list_finished(session.state)) == 1


@pytest.mark.parametrize("step", [Step.RANKING, Step.RESULT])
def test_naparis_slider_goes_through_the_stack_on_show(workspace, session, step):
    search(workspace, in_one_slice())
    session.do(review.go_to, step)
    settle(session)
    dims, layer = workspace.viewer.dims, workspace.viewer.layers["hit image"]
    assert dims.current_step[0] == session.state.view.z
    dims.set_current_step(0, 1)
    settle(session)
    assert session.state.view.z == 1
    assert np.array_equal(np.asarray(layer.data[1]), stack_of_balls(BALLS["b.tif"])[1])
    assert session.state.library.image_count == 1


def test_a_frame_in_a_stack_is_mended_in_its_slice(workspace, session):
    search(workspace, in_one_slice())
    for _ in range(4):
        session.do(checking.open_place, None)
        settle(session)
        sheet = session.state.checking.sheet
        held = [mark for mark in sheet.start if sheet.holds(mark)]
        for mark in held:
            middle = tuple(map(round, mark.mask.centroid))
            session.do(mending.in_turn, mending.remove_at, middle)
            session.do(mending.in_turn, mending.click, middle)
        session.do(mending.approve)
        settle(session)
        assert len(session.state.corrections.checks[-1].marks) == len(held)
    assert not errors(session) and any(check.marks for check in session.state.corrections.checks)


@pytest.mark.parametrize("step", [Step.QUESTIONS, Step.CHECK, Step.RANKING, Step.RESULT])
def test_the_planes_setting_may_change_at_any_step(workspace, session, step):
    search(workspace, in_one_slice())
    session.do(review.go_to, step)
    settle(session)
    for planes in (True, False):
        session.do(tuning.edit, planes=planes)
        settle(session)
        assert not errors(session)
        assert (len(session.state.count.found) > 10) == planes
        assert (
            session.state.view.selected is None or session.state.view.selected.is_volume != planes
        )


@pytest.mark.parametrize("told", [{"axis_labels": tuple("tyx")}, {"units": ("s", "um", "um")}, {}])
def test_a_slider_that_is_time_gives_no_volumes(workspace, session, told):
    workspace.viewer.add_image(stack_of_balls(BALLS["b.tif"])[::4], **told)
    workspace.viewer.add_labels(in_one_slice()[APART[0] % 4 :: 4].astype(np.uint8), **told)
    workspace.search()
    settle(session)
    if not told:  # it is taken for depth, and the user is asked
        assert session.state.results[0].is_volume
        session.do(State.accept, "slider")
        settle(session)
    assert "slider" not in session.state.notices
    assert len(session.state.count.found) > 1 and not session.state.results[0].is_volume
