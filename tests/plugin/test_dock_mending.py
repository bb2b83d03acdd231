"""The mending tools on the image under review, and how its outlines are drawn."""

import numpy as np
import pytest
import tifffile
from helpers import iou
from plugin import scenes
from plugin.scenes import count_discs, errors, settle

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.plugin.model import (
    checking,
    exporting,
    mending,
    review,
)
from napari_bpt_retrieval.plugin.model.outlining import Figure, outline, rasterise
from napari_bpt_retrieval.plugin.model.state import State, Step, Tool

ONE, OTHER = (scenes.disc(*each) for each in scenes.DISCS["b.png"])


@pytest.fixture
def on_b(searched):
    count_discs(searched)
    searched.do(checking.open_place, ("b.png", ()))
    settle(searched)
    return searched


def use(session, tool, *points):
    if tool:
        session.do(mending.choose, tool)
    for point in points:
        session.do(mending.in_turn, mending.click, point)
    settle(session)


def shows(session, *objects):
    """Whether the sheet has just these objects."""
    masks = [mark.mask.within((0, 0, *scenes.SHAPE)) for mark in session.state.checking.objects]
    return len(masks) == len(objects) and all(
        max(iou(mask, each) for mask in masks) > 0.85 for each in objects
    )


def test_a_click_adds_a_missed_object_which_is_exported_and_can_be_undone(on_b, tmp_path):
    use(on_b, None, (90, 130))
    on_b.do(mending.resize, -1)
    settle(on_b)
    assert 0 < on_b.state.checking.selected.mask.area < scenes.square().sum() * 0.9
    on_b.do(mending.resize, 1)
    settle(on_b)
    assert shows(on_b, ONE, OTHER, scenes.square())
    added = on_b.state.checking.selected.mask.within((0, 0, *scenes.SHAPE))
    on_b.do(review.go_to, Step.RESULT)  # without finishing the image
    on_b.do(exporting.set_folder, tmp_path / "out")
    on_b.do(State.but, export_which="accepted")
    on_b.do(exporting.export)
    settle(on_b)
    (file,) = (tmp_path / "out" / "labels").rglob("*.tif")
    assert np.array_equal(tifffile.imread(file) > 0, added > 0)
    on_b.do(checking.undo)
    settle(on_b)
    assert not on_b.state.count.found.accepted


def test_a_click_on_a_hit_selects_it(on_b):
    use(on_b, None, scenes.DISCS["b.png"][1][:2])
    assert iou(on_b.state.checking.selected.mask.within((0, 0, *scenes.SHAPE)), OTHER) > 0.85
    assert on_b.state.checking.objects is on_b.state.checking.sheet.start


def test_two_hits_are_joined_and_split_again(on_b):
    centres = [each[:2] for each in scenes.DISCS["b.png"]]
    use(on_b, Tool.JOIN, *centres)
    assert shows(on_b, ONE | OTHER)
    use(on_b, Tool.SPLIT, *centres)
    assert shows(on_b, ONE, OTHER)


def test_a_piece_is_added_and_cut_off_again(on_b):
    use(on_b, Tool.PIECE, scenes.DISCS["b.png"][0][:2], (90, 130))
    assert shows(on_b, ONE | scenes.square(), OTHER)
    on_b.do(mending.in_turn, mending.click_off, (90, 130))
    settle(on_b)
    assert shows(on_b, ONE, OTHER)


def test_quick_clicks_and_the_key_that_finishes_are_all_served_in_order(on_b):
    on_b.do(mending.in_turn, mending.click, (90, 130))
    on_b.do(mending.in_turn, mending.click, (9, 20))
    on_b.do(mending.in_turn, mending.remove_at, scenes.DISCS["b.png"][0][:2])
    on_b.do(mending.approve)
    settle(on_b)
    (check,) = on_b.state.corrections.checks
    assert sorted(mark.box[0] // 10 for mark in check.marks) == [0, 7, 7]


def test_a_split_needs_a_hit(on_b):
    use(on_b, Tool.SPLIT, (60, 80))
    assert "no object there" in errors(on_b)[0]


def test_touching_objects_differ_in_colour_and_have_a_dark_rim():
    squares = [
        Mask((10, left, 30, left + 20), np.ones((20, 20), np.uint8)) for left in (10, 30, 70)
    ]
    figures = [Figure(each, {1: (0, 229, 255)}) for each in squares]
    rgba = outline(figures, rasterise(figures, (0, 0, 64, 128), (64, 128)))
    zoom = len(rgba) // 64
    first, second, apart = (tuple(rgba[10 * zoom, column * zoom]) for column in (20, 40, 80))
    assert first == apart == (0, 229, 255, 255)
    assert np.abs(np.subtract(first, second, dtype=int)).sum() > 100
    *rim, opacity = rgba[10 * zoom - 1, 20 * zoom]
    assert (max(rim), opacity > 128) == (0, True)
    assert not rgba[50 * zoom, 20 * zoom].any()
