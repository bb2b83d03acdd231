"""The Check step and the Result step, on a viewer with no window."""

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
from clumps import clumps
from napari.components import ViewerModel
from plugin import scenes
from plugin.scenes import DISC_COUNT, DISCS, count_discs, errors, iou, settle

from napari_bpt_retrieval import IndexSettings, load_search
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.accuracy import is_known
from napari_bpt_retrieval.plugin.model.mending import Tool
from napari_bpt_retrieval.plugin.model.review import Step

B = ("b.png", ())
ONE, OTHER = (each[:2] for each in DISCS["b.png"])


def begin(workspace, folder, point):
    workspace.session.library.choose(folder, IndexSettings())
    settle(workspace.session)
    workspace.click(workspace.query.active.image.data_to_world(point))
    settle(workspace.session)


def press(workspace, *keys):
    for key in keys:
        workspace.keys[key]()
        settle(workspace.session)


def counted_in(session, image):
    return len(session.tally.count.by_image.get(image, ()))


@pytest.fixture
def layer(workspace, session, photos):
    """The Labels layer of b.png, which is open as a whole."""
    begin(workspace, photos, DISCS["a.png"][0][:2])
    count_discs(session)
    session.checking.open(B)
    settle(session)
    assert workspace.viewer.layers.selection.active is workspace.sheet.layer
    return workspace.sheet.layer


def test_a_finished_image_keeps_its_count_whatever_the_cutoff_becomes(layer, workspace, session):
    session.approve()
    session.approve()  # before the next image has shown
    settle(session)
    assert [each.title for each in session.checking.finished] == ["b.png"]
    assert session.checking.sheet.image == ("c.png", ())
    for cutoff in (0, 5):
        session.searcher.set_cutoff(cutoff)
        settle(session)
        assert counted_in(session, B) == 2
    assert counted_in(session, ("c.png", ())) > 1
    session.checking.withdraw(session.checking.finished[0])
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
    (check,) = session.marks.checks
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
    assert len(session.checking.sheet.objects) == 4
    assert iou(layer.data == layer.data[90, 130], scenes.square()) > 0.85
    layer.undo()
    press(workspace, "U")
    assert np.array_equal(layer.data, before) and not session.checking.sheet.is_edited
    layer.fill(ONE, 0)
    press(workspace, "Y")
    following = layer.data.copy()
    layer.undo()
    assert np.array_equal(layer.data, following)


def test_undoing_a_check_returns_to_it_with_its_edits(layer, workspace, session):
    workspace.click(layer.data_to_world(ONE), "right")
    press(workspace, "Y", "U")
    assert session.notices.get("undo").text == "Undid finishing b.png."
    assert (session.marks.checks, len(session.checking.sheet.objects)) == ((), 1)
    assert workspace.sheet.layer.editable
    press(workspace, "U")
    assert len(session.checking.sheet.objects) == 2


def test_edits_to_a_finished_image_stand_without_finishing_it_again(layer, workspace, session):
    press(workspace, "Y")
    session.checking.open(session.checking.finished[0].place)
    settle(session)
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    session.review.go_to(Step.RESULT)
    settle(session)
    assert (counted_in(session, B), len(session.marks)) == (3, 0)


def test_a_crash_loses_neither_checks_nor_unfinished_edits_nor_the_place(
    layer, workspace, session, make_session
):
    press(workspace, "Y")
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    after = Workspace(ViewerModel(), make_session())  # the first one is never closed
    after.session.start()
    after.session.notices.accept("reopen")
    settle(after.session)
    sheet = after.session.checking.sheet
    assert (sheet.image, len(sheet.objects)) == (("c.png", ()), 2)
    assert [each.title for each in after.session.checking.finished] == ["b.png"]


def test_a_renamed_class_and_a_deleted_layer_lose_no_edit(layer, workspace, session):
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    workspace.viewer.layers.remove(layer)
    session.classes.rename(session.classes.current, "disc")
    settle(session)
    assert workspace.sheet.layer.editable
    press(workspace, "Y")
    assert {name: len(own) for name, own in session.marks.checks[0].objects.items()} == {"disc": 3}
    assert not errors(session)


def test_random_frames_give_an_error_bar_and_at_last_an_exact_count(layer, workspace, session):
    session.checking.open(None)
    settle(session)
    first = session.checking.sheet.frames[0]
    session.mending.click(tuple(np.add(first.box[:2], 1).tolist()))
    settle(session)
    for step in (Step.RESULT, Step.CHECK):  # the edit becomes a mark, and the frame comes back
        session.review.go_to(step)
        settle(session)
    assert (session.checking.sheet.frames, len(session.marks)) == ([first], 1)
    session.mending.remove_at(
        tuple(map(int, np.argwhere(session.marks.all[0].crop)[0] + session.marks.all[0].box[:2]))
    )
    known = []
    while session.checking.sheet:
        press(workspace, "Y")
        known.append(is_known(session.accuracy.rows[0]))
    assert known[:4] == [False, False, True, True] and len(session.marks) == 0
    assert len(session.accuracy.history) == len(known) - 2
    (row,) = session.accuracy.rows
    assert row["low"] == row["high"] == len(session.tally.count)


def test_training_runs_beside_the_work_and_is_saved(workspace, session, tmp_path):
    pytest.importorskip("torch")
    (folder := tmp_path / "clumps").mkdir()
    images, labels = zip(*map(clumps, range(2)), strict=True)
    for number, image in enumerate(images):
        iio.imwrite(folder / f"{number}.tif", image)
    begin(workspace, folder, np.argwhere(labels[0] == 1).mean(axis=0))
    trainer = session.trainer
    assert not trainer.is_offered
    session.checking.open(("0.tif", ()))
    settle(session)
    workspace.sheet.layer.data[:] = np.where(labels[0] > 0, labels[0].astype(int) + 500, 0)
    press(workspace, "Y")
    trainer.steps = 50
    trainer.train()
    assert trainer.busy and workspace.sheet.layer.editable
    session.classes.rename(session.classes.current, "cell")
    settle(session)
    assert 'For the class "cell", the network' in session.notices.get("training").text
    assert not (trainer.is_offered or errors(session))
    assert list(load_search(session.archive.autosave).request.network.classes) == ["cell"]


def test_a_second_folder_starts_clean_and_can_take_the_last_search(
    layer, workspace, session, tmp_path
):
    session.classes.rename(session.classes.current, "disc")
    press(workspace, "Y")
    (other := tmp_path / "other").mkdir()
    iio.imwrite(other / "first.png", scenes.photo([(50, 60, 16), (90, 30, 15)], seed=7))
    session.library.choose(other, IndexSettings())
    settle(session)
    shown = [each.name for each in workspace.viewer.layers if each.visible]
    assert shown == ["first", "query on first"]
    assert (session.classes.current.name, session.marks.checks) == ("object", ())
    session.notices.accept("reopen")
    settle(session)
    assert (session.tally.count.by_class, len(session.marks.checks)) == ({"disc": 2}, 1)


def test_a_new_job_leaves_nothing_but_the_way_back(layer, workspace, session):
    workspace.click(layer.data_to_world((90, 130)))
    settle(session)
    workspace.new_job()
    settle(session)
    assert (list(workspace.viewer.layers), session.library.folder) == ([], None)
    assert (session.review.step, session.tally.count) == (Step.EXAMPLE, None)
    session.notices.accept("reopen")
    settle(session)
    assert counted_in(session, B) == 3


def test_limits_and_drawn_regions_reach_the_tables_and_the_export(
    layer, workspace, session, tmp_path
):
    tabulation, out = session.tabulation, tmp_path / "out"
    session.review.go_to(Step.RESULT, B)
    tabulation.want_objects(True)
    settle(session)
    workspace.regions.draw()
    workspace.viewer.layers.selection.active.add_rectangles([[(0, 80), (60, 159)]])
    settle(session)
    assert tabulation.counts.rows[0][:2] == ["region 1 b.png", 1]
    areas = sorted(tabulation.objects.values["object"]["area_px"])
    tabulation.set_limit("object", "area_px", "low", areas[1])
    tabulation.set_limit("object", "area_px", "positive", areas[-1])
    session.classes.rename(session.classes.current, "disc")
    tabulation.count_by("folder")
    session.exporter.set_folder(out)
    session.exporter.export()
    settle(session)
    assert len(tabulation.objects.values["disc"]["area_px"]) == DISC_COUNT
    assert [row[1] for row in tabulation.counts.rows] == [DISC_COUNT - 1, 1, 4]  # "sub" first
    table = pd.read_csv(out / "hits.csv")
    assert (len(table), table["area_px_positive"].sum()) == (len(tabulation.objects.rows), 1)
    assert f"Exported {DISC_COUNT - 1} objects" in session.notices.get("export").text
    assert list(pd.read_csv(out / "roi-counts.csv")["count"]) == [1]
    tabulation.start_over()  # as in a search that is opened again
    ((name, corners),) = tabulation.regions_of(B)
    assert name == "region 1" and np.ptp(corners, axis=0) == pytest.approx((60, 79), abs=2)


def test_channels_are_layers_that_keep_the_users_contrast_and_stay_off(workspace, session):
    layers = workspace.viewer.layers
    stack = np.stack(
        [scenes.fluorescence([each], seed) for seed, each in enumerate(DISCS["b.png"])]
    )
    workspace.viewer.add_image(stack, channel_axis=1, name=["discs", "square"])
    workspace.new.on_selected_image()
    session.tuning.edit(planes=True)
    workspace.click((0, *ONE))
    scenes.ranked(session)
    discs, square = layers["hit image discs"], layers["hit image square"]
    assert layers.selection.active is discs
    square.visible, discs.contrast_limits = False, (900, 1500)
    press(workspace, "J")
    assert np.array_equal(discs.data, stack[1, 0])
    assert (square.visible, list(discs.contrast_limits)) == (False, [900, 1500])
