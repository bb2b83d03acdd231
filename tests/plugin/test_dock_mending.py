"""The mending tools on the image under review, and how its outlines are drawn."""

import numpy as np
import pytest
import tifffile
from plugin import scenes
from plugin.scenes import count_discs, errors, iou, settle

from napari_bpt_retrieval import Mark, Mask
from napari_bpt_retrieval.plugin.model.mending import Tool
from napari_bpt_retrieval.plugin.model.outlining import Figure, labelled, outlined
from napari_bpt_retrieval.plugin.model.review import Step

ONE, OTHER = (scenes.disc(*each) for each in scenes.DISCS["b.png"])


@pytest.fixture
def on_b(searched):
    count_discs(searched)
    searched.review.go_to(Step.IMAGES, ("b.png", ()))
    settle(searched)
    return searched


def use(session, tool, *points):
    session.mending.choose(tool)
    for point in points:
        session.mending.click(point)
    settle(session)


def accepted(session):
    return [hit.mask() for hit in session.tally.count.found.accepted]


def test_a_click_adds_a_missed_object_which_is_exported_and_can_be_undone(on_b, tmp_path):
    use(on_b, None, (90, 130))
    on_b.resize(-1)
    settle(on_b)
    assert [0 < mask.sum() < scenes.square().sum() * 0.9 for mask in accepted(on_b)] == [True]
    on_b.resize(1)
    settle(on_b)
    (added,) = accepted(on_b)
    assert iou(added, scenes.square()) > 0.85
    assert np.array_equal(on_b.review.selected.mask(), added)
    assert iou(on_b.previewer.preview.labels, ONE | OTHER | scenes.square()) > 0.85
    on_b.exporter.set_folder(tmp_path / "out")
    on_b.exporter.set_which("accepted")
    on_b.exporter.export()
    settle(on_b)
    (file,) = (tmp_path / "out" / "labels").rglob("*.tif")
    assert np.array_equal(tifffile.imread(file) > 0, added > 0)
    while on_b.marks.can_undo:
        on_b.review.undo()
    settle(on_b)
    assert not accepted(on_b)


def test_a_click_on_a_hit_selects_it(on_b):
    use(on_b, None, scenes.DISCS["b.png"][1][:2])
    assert iou(on_b.review.selected.mask(), OTHER) > 0.85
    assert len(on_b.marks) == 0


def test_two_hits_are_joined_and_split_again_in_one_step_each(on_b):
    centres = [each[:2] for each in scenes.DISCS["b.png"]]
    use(on_b, Tool.JOIN, *centres)
    assert [iou(mask, ONE | OTHER) > 0.85 for mask in accepted(on_b)] == [True]
    use(on_b, Tool.SPLIT, *centres)
    assert sorted(max(iou(mask, ONE), iou(mask, OTHER)) > 0.85 for mask in accepted(on_b)) == [
        True,
        True,
    ]
    assert len(on_b.marks) == 2
    on_b.review.undo()
    settle(on_b)
    assert [iou(mask, ONE | OTHER) > 0.85 for mask in accepted(on_b)] == [True]


def test_a_piece_is_cut_off_and_added_back(on_b):
    (mark,) = on_b.review.results.located(
        [Mark.from_mask("b.png", (), ONE | scenes.square(), 1, "object")]
    )
    on_b.marks.change([mark])
    settle(on_b)
    use(on_b, Tool.PIECE, scenes.DISCS["b.png"][0][:2], (90, 130))
    assert [iou(mask, ONE) > 0.85 for mask in accepted(on_b)] == [True]
    on_b.mending.click((90, 130))
    settle(on_b)
    assert [iou(mask, ONE | scenes.square()) > 0.85 for mask in accepted(on_b)] == [True]


def test_a_split_needs_a_hit(on_b):
    use(on_b, Tool.SPLIT, (60, 80))
    assert "no hit there" in errors(on_b)[0]


def test_a_stray_click_on_a_question_marks_nothing(searched):
    searched.review.go_to(Step.QUESTIONS)
    settle(searched)
    question = searched.review.selected
    use(searched, None, (60, 5), scenes.DISCS["a.png"][0][:2], (90, 130))
    assert (len(searched.marks), searched.review.selected) == (0, question)


def test_touching_objects_differ_in_colour_and_have_a_dark_rim():
    squares = [
        Mask((10, left, 30, left + 20), np.ones((20, 20), np.uint8)) for left in (10, 30, 70)
    ]
    figures = [Figure(each, {1: (0, 229, 255)}) for each in squares]
    rgba = outlined(figures, labelled(figures, (0, 0, 64, 128), (64, 128)))
    zoom = len(rgba) // 64
    first, second, apart = (tuple(rgba[10 * zoom, column * zoom]) for column in (20, 40, 80))
    assert first == apart == (0, 229, 255, 255)
    assert np.abs(np.subtract(first, second, dtype=int)).sum() > 100
    *rim, opacity = rgba[10 * zoom - 1, 20 * zoom]
    assert (max(rim), opacity > 128) == (0, True)
    assert not rgba[50 * zoom, 20 * zoom].any()
