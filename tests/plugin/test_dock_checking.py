"""The Check step and the Result step, on a viewer with no window."""

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
from clumps import clumps
from helpers import iou
from napari.components import ViewerModel
from plugin import scenes
from plugin.scenes import DISC_COUNT, DISCS, count_discs, errors, settle

from napari_bpt_retrieval import IndexSettings, load_search
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import (
    checking,
    examples,
    exporting,
    library,
    mending,
    review,
    tabulation,
    tuning,
    words,
)
from napari_bpt_retrieval.plugin.model.state import State, Step, Tool

B = ("b.png", ())
ONE, OTHER = (each[:2] for each in DISCS["b.png"])


def begin(workspace, folder, point):
    workspace.session.do(library.choose, folder, IndexSettings())
    settle(workspace.session)
    workspace.click(workspace.query.active.image.data_to_world(point))
    settle(workspace.session)


def press(workspace, *keys):
    for key in keys:
        workspace.keys[key]()
        settle(workspace.session)


def counted_in(session, image):
    return len(session.state.count.by_image.get(image, ()))


@pytest.fixture
def layer(workspace, session, photos):
    """The Labels layer of b.png, which is open as a whole."""
    begin(workspace, photos, DISCS["a.png"][0][:2])
    count_discs(session)
    session.do(checking.open_place, B)
    settle(session)
    assert workspace.viewer.layers.selection.active is workspace.sheet.layer
    return workspace.sheet.layer


def test_a_finished_image_keeps_its_count_whatever_the_cutoff_becomes(layer, workspace, session):
    session.do(mending.approve)
    session.do(mending.approve)  # before the next image has shown
    settle(session)
    assert list(map(words.title_of, checking.list_finished(session.state))) == ["b.png"]
    assert session.state.checking.sheet.image == ("c.png", ())
    for cutoff in (0, 5):
        session.do(State.with_spec, cutoff=cutoff)
        settle(session)
        assert counted_in(session, B) == 2
    assert counted_in(session, ("c.png", ())) > 1
    session.do(checking.withdraw, next(iter(checking.list_finished(session.state))))
    settle(session)
    assert counted_in(session, B) > 2


def test_naparis_tools_make_the_objects_of_a_check(layer, workspace, session):
    layer.brush_size = 14
    layer.paint((90, 130), layer.selected_label)
    layer.paint((20, 70), layer.data[ONE])  # a new object, without taking a new label first
    layer.fill(OTHER, 0)
    layer.brush_size = 2
    layer.paint((110, 100), 99)  # a slip
    press(workspace, "Y")
    (check,) = session.state.corrections.checks
    assert sorted(tuple(map(round, m.mask.centroid)) for m in check.marks) == [
        (20, 70),
        ONE,
        (90, 130),
    ]
    assert counted_in(session, B) == 3


def test_a_box_a_line_and_the_brush_share_one_undo_that_stays_in_its_image(
    layer, workspace, session
):
    before = layer.data.copy()
    for tool, ends in ((Tool.BOX, [(75, 115), (104, 144)]), (Tool.SPLIT, [(18, 120), (54, 120)])):
        workspace.choose_tool(tool)
        workspace.sheet.drag(list(map(layer.data_to_world, ends)), True)
        settle(session)
    assert len(session.state.checking.objects) == 4
    assert iou(layer.data == layer.data[90, 130], scenes.square()) > 0.85
    layer.undo()
    press(workspace, "U")
    assert np.array_equal(layer.data, before) and not any(
        session.state.checking.sheet.edits(session.state.checking.objects)
    )
    layer.fill(ONE, 0)
    press(workspace, "Y")
    following = layer.data.copy()
    layer.undo()
    assert np.array_equal(layer.data, following)


def test_a_tools_key_takes_it_up_again_after_the_brush(layer, workspace, session):
    press(workspace, "H", "P", "H")
    assert (session.state.checking.tool, layer.mode) == (Tool.BOX, "pan_zoom")
    assert not layer.mouse_pan  # so a drag draws the box
    press(workspace, "H")
    assert session.state.checking.tool is Tool.ADD


def test_undoing_a_check_returns_to_it_with_its_edits(layer, workspace, session):
    workspace.click(layer.data_to_world(ONE), "right")
    press(workspace, "Y", "U")
    assert session.state.notices.get("undo").text == "Undid finishing b.png."
    assert (session.state.corrections.checks, len(session.state.checking.objects)) == ((), 1)
    assert workspace.sheet.layer.editable
    press(workspace, "U")
    assert len(session.state.checking.objects) == 2


def test_edits_to_a_finished_image_stand_without_finishing_it_again(layer, workspace, session):
    press(workspace, "Y")
    session.do(checking.open_place, next(iter(checking.list_finished(session.state))))
    settle(session)
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    session.do(review.go_to, Step.RESULT)
    settle(session)
    assert (counted_in(session, B), len(session.state.corrections.marks)) == (3, 0)


def test_a_crash_loses_neither_checks_nor_unfinished_edits_nor_the_place(
    layer, workspace, session, make_session
):
    press(workspace, "Y")
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    after = Workspace(ViewerModel(), make_session())  # the first one is never closed
    after.session.start()
    after.session.do(State.accept, "reopen")
    settle(after.session)
    sheet = after.session.state.checking.sheet
    assert (sheet.image, len(after.session.state.checking.objects)) == (("c.png", ()), 2)
    assert list(map(words.title_of, checking.list_finished(after.session.state))) == ["b.png"]


def test_a_renamed_class_and_a_deleted_layer_lose_no_edit(layer, workspace, session):
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    workspace.viewer.layers.remove(layer)
    session.do(examples.rename_class, session.state.current.name, "disc")
    settle(session)
    assert workspace.sheet.layer.editable
    press(workspace, "Y")
    assert {
        name: len(own) for name, own in session.state.corrections.checks[0].objects.items()
    } == {"disc": 3}
    assert not errors(session)


def test_random_frames_give_an_error_bar_and_at_last_an_exact_count(layer, workspace, session):
    session.do(checking.open_place, None)
    settle(session)
    first = session.state.checking.sheet.frames[0]
    session.do(mending.in_turn, mending.click, tuple(np.add(first.box[:2], 1).tolist()))
    settle(session)
    for step in (Step.RESULT, Step.CHECK):  # the edit becomes a mark, and the frame comes back
        session.do(review.go_to, step)
        settle(session)
    assert (session.state.checking.sheet.frames, len(session.state.corrections.marks)) == (
        [first],
        1,
    )
    session.do(
        mending.in_turn,
        mending.remove_at,
        tuple(
            map(
                int,
                np.argwhere(scenes.marks(session)[0].crop)[0] + scenes.marks(session)[0].box[:2],
            )
        ),
    )
    known = []
    while session.state.checking.sheet:
        press(workspace, "Y")
        known.append(bool(words.format_interval(tabulation.estimate_of(session.state))))
    assert known[:4] == [False, False, True, True] and len(session.state.corrections.marks) == 0
    assert len(session.state.accuracy) == len(known) - 2
    (row,) = session.state.estimates[1]
    assert row["low"] == row["high"] == len(session.state.count.found)


def test_training_runs_beside_the_work_and_is_saved(workspace, session, tmp_path):
    pytest.importorskip("torch")
    (folder := tmp_path / "clumps").mkdir()
    images, labels = zip(*map(clumps, range(2)), strict=True)
    for number, image in enumerate(images):
        iio.imwrite(folder / f"{number}.tif", image)
    begin(workspace, folder, np.argwhere(labels[0] == 1).mean(axis=0))
    assert not checking.can_train(session.state)
    session.do(checking.open_place, ("0.tif", ()))
    settle(session)
    workspace.sheet.layer.data[:] = np.where(labels[0] > 0, labels[0].astype(int) + 500, 0)
    press(workspace, "Y")
    session.do(checking.train, steps=50)
    assert "train" in session.state.pending and workspace.sheet.layer.editable
    session.do(examples.rename_class, session.state.current.name, "cell")
    settle(session)
    assert 'For the class "cell", the network' in session.state.notices.get("training").text
    assert not (checking.can_train(session.state) or errors(session))
    assert list(load_search(session.state.autosave).request.network.classes) == ["cell"]


def test_a_second_folder_starts_clean_and_can_take_the_last_search(
    layer, workspace, session, tmp_path
):
    session.do(examples.rename_class, session.state.current.name, "disc")
    settle(session)
    press(workspace, "Y")
    (other := tmp_path / "other").mkdir()
    iio.imwrite(other / "first.png", scenes.photo([(50, 60, 16), (90, 30, 15)], seed=7))
    session.do(library.choose, other, IndexSettings())
    settle(session)
    shown = [each.name for each in workspace.viewer.layers if each.visible]
    assert shown == ["first", "query on first"]
    assert (session.state.current.name, session.state.corrections.checks) == ("object", ())
    session.do(State.accept, "reopen")
    settle(session)
    assert (session.state.count.by_class, len(session.state.corrections.checks)) == ({"disc": 2}, 1)


def test_a_new_job_leaves_nothing_but_the_way_back(layer, workspace, session):
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    workspace.new_job()
    settle(session)
    assert (list(workspace.viewer.layers), session.state.library.folder) == ([], None)
    assert (session.state.step, session.state.count) == (Step.EXAMPLE, None)
    session.do(State.accept, "reopen")
    settle(session)
    assert counted_in(session, B) == 3


def test_limits_and_drawn_regions_reach_the_tables_and_the_export(
    layer, workspace, session, tmp_path
):
    out = tmp_path / "out"
    session.do(review.go_to, Step.RESULT, B)
    session.do(State.watch, "objects", True)
    settle(session)
    workspace.regions.draw()
    workspace.viewer.layers.selection.active.add_rectangles([[(0, 80), (60, 159)]])
    settle(session)
    assert session.state.counts.rows[0][:2] == ["region 1 b.png", 1]
    areas = sorted(session.state.objects.values["object"]["area_px"])
    session.do(tabulation.set_limit, "area_px", "low", areas[1])
    session.do(tabulation.set_limit, "area_px", "positive", areas[-1])
    session.do(examples.rename_class, session.state.current.name, "disc")
    session.do(State.but, group="folder")
    session.do(exporting.set_folder, out)
    session.do(exporting.export)
    settle(session)
    assert len(session.state.objects.values["disc"]["area_px"]) == DISC_COUNT
    assert [row[1] for row in session.state.counts.rows] == [DISC_COUNT - 1, 1, 4]  # "sub" first
    table = pd.read_csv(out / "hits.csv")
    assert (len(table), table["area_px_positive"].sum()) == (len(session.state.objects.rows), 1)
    assert f"Exported {DISC_COUNT - 1} objects" in session.state.notices.get("export").text
    assert list(pd.read_csv(out / "roi-counts.csv")["count"]) == [1]
    session.do(State.but, drawn={})  # as in a search that is opened again
    ((name, corners),) = tabulation.regions_of(session.state, B)
    assert name == "region 1" and np.ptp(corners, axis=0) == pytest.approx((60, 79), abs=2)


def test_channels_are_layers_that_keep_the_users_contrast_and_stay_off(workspace, session):
    layers = workspace.viewer.layers
    stack = np.stack(
        [scenes.fluorescence([each], seed) for seed, each in enumerate(DISCS["b.png"])]
    )
    workspace.viewer.add_image(stack, channel_axis=1, name=["discs", "square"])
    workspace.new.on_selected_image()
    session.do(tuning.edit, planes=True)
    workspace.click((0, *ONE))
    scenes.ranked(session)
    discs, square = layers["hit image discs"], layers["hit image square"]
    assert layers.selection.active is discs
    square.visible, discs.contrast_limits = False, (900, 1500)
    press(workspace, "J")
    assert np.array_equal(discs.data, stack[1, 0])
    assert (square.visible, list(discs.contrast_limits)) == (False, [900, 1500])
