"""The dock in a real napari window, worked through its own controls."""

import json
import re
import subprocess
import sys
import threading
import warnings
from collections import Counter
from pathlib import Path

import drawn_stacks
import napari
import numpy as np
import pytest
import tifffile
from helpers import iou
from plugin import scenes
from plugin.coin_counter import CoinCounter, coin_under
from plugin.scenes import DISC_COUNT, QUERY_DISC, count_discs, errors, is_disc
from plugin.user import HAS_XDOTOOL, SCREEN
from qtpy.QtCore import QPoint, QRect, Qt
from qtpy.QtGui import QColor, QHelpEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QAbstractSpinBox,
    QApplication,
    QColorDialog,
    QComboBox,
    QInputDialog,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QToolTip,
    QWidget,
)

from napari_bpt_retrieval import IndexSettings, Mark, get_method
from napari_bpt_retrieval.demo import coins, make_coins
from napari_bpt_retrieval.plugin import contributions
from napari_bpt_retrieval.plugin.model import (
    gallery,
    library,
    tuning,
)
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.views.parts import Paragraph
from napari_bpt_retrieval.plugin.views.settings_panel import TITLES

TITLE_AND_TASK_BAR = 70


@pytest.fixture(scope="module")
def window(qapp):
    viewer = napari.Viewer()
    viewer.window.set_geometry(0, 0, SCREEN[0], SCREEN[1] - TITLE_AND_TASK_BAR)
    yield viewer
    viewer.close()


@pytest.fixture
def user(window, qtbot, request):
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    user = CoinCounter(window, real_input=getattr(request, "param", False))
    yield user
    window.layers.clear()
    window.window.remove_dock_widget(user.dock)
    user.session.scheduler.join()


#: By xdotool where there is one, and else by Qt's own events.
with_real_input = pytest.mark.parametrize("user", [HAS_XDOTOOL], indirect=True, ids=["input"])


def search(user, folder, *points):
    """Click the regions of one query on a picture that is not in the folder, and list the hits."""
    page = user.dock.example
    image = user.viewer.add_image(scenes.query_photo(), name="example")
    user.press(page.collection.browse)
    user.name_file(folder)
    user.press(page.query.new)
    for number, point in enumerate(points or [QUERY_DISC[:2]]):
        if number:
            user.press(page.query.add_region)
        user.click(image, point)
    user.rank()
    assert not errors(user.session)


@with_real_input
def test_from_a_folder_to_one_coco_file_of_three_classes_in_twelve_actions(user, tmp_path):
    from pycocotools.coco import COCO

    dock, metals = user.dock, list(coins.METALS)
    user.show_examples(make_coins(tmp_path))
    assert min(user.session.state.count.by_class[metal] for metal in metals) > 5
    assert len(user.session.state.preview.hits) == user.viewer.layers["hit regions"].data.max() > 3
    user.press(dock.example.go_on)
    user.answer(verdicts := 24)
    assert len(user.session.state.corrections.marks) == verdicts
    user.press(dock.steps.result)
    user.press(dock.result.export)
    assert user.actions - verdicts <= 12

    (file,) = (tmp_path / "coins hits").glob("coco*.json")
    coco = COCO(file)
    assert [each["name"] for each in json.loads(file.read_bytes())["categories"]] == metals
    right, counted = Counter(), Counter()
    for each in coco.anns.values():
        metal = coco.cats[each["category_id"]]["name"]
        with warnings.catch_warnings(action="ignore"):  # pycocotools' own, on NumPy 2
            coin = coin_under(coco.imgs[each["image_id"]]["file_name"], coco.annToMask(each))
        counted[metal] += 1
        right[metal] += coin is not None and coin.metal == metal
    true = Counter(coin.metal for n in range(coins.TRAYS) for coin in coins.coins_on(n + 1))
    f1 = {metal: 2 * right[metal] / (counted[metal] + true[metal]) for metal in metals}
    assert min(f1.values()) > 0.7, f1
    table = dock.result.counts.model()
    assert [table.index(0, n).data() for n in (1, 2, 3)] == [
        str(counted[metal]) for metal in metals
    ]
    assert [chip.count for chip in dock.tally.chips[:3]] == [
        str(counted[metal]) for metal in metals
    ]


@with_real_input
def test_masks_are_mended_by_keys_and_clicks(user, photos):
    search(user, photos)
    count_discs(user.session)
    user.press(user.dock.steps.result)
    table, page = user.dock.result.counts, user.dock.check
    user.press(table.viewport(), table.visualRect(table.model().index(2, 0)).center())
    user.key("shift+e")
    discs = scenes.DISCS["b.png"]
    for key, objects in (("c", 1), ("d", 2)):
        user.key(key)
        for each in discs:
            user.click_preview(each[:2])
        assert len(user.session.state.checking.objects) == objects
    user.key("h")
    user.drag_preview((75, 115), (104, 144))
    assert (
        iou(
            user.session.state.checking.selected.mask.within((0, 0, *scenes.SHAPE)), scenes.square()
        )
        > 0.85
    )
    user.key("r")  # the canvas has the focus now
    assert page.place.text() == "2 objects in b.png"
    user.key("u")
    user.click_preview(discs[0][:2], "right")
    user.key("y")
    assert [page.finished.model().index(0, n).data() for n in (0, 1)] == ["b.png", "2"]
    user.press(
        page.finished.viewport(),
        page.finished.visualRect(page.finished.model().index(0, 0)).center(),
    )
    assert user.session.state.checking.sheet.object_at(
        (90, 130)
    ) and not user.session.state.checking.sheet.object_at(discs[0][:2])


def test_the_table_of_objects_is_sorted_and_linked_and_its_threshold_dragged(user, photos):
    search(user, photos)
    count_discs(user.session)
    user.press(user.dock.steps.result)
    user.dock.result.tabs.setCurrentWidget(tab := user.dock.result.objects)
    user.wait()
    table, model = tab.table, tab.table.model()
    table.sortByColumn(user.session.state.objects.titles.index("area_px"), Qt.DescendingOrder)
    user.press(table.viewport(), table.visualRect(model.index(0, 0)).center())
    assert iou(user.session.state.view.selected.mask(), scenes.disc(32, 80, 18)) > 0.85
    user.click_preview((86, 30))
    assert table.currentIndex().row() == DISC_COUNT - 1
    user.press(tab.histogram, QPoint(round(tab.histogram.x_of(np.pi * 16.5**2)), 20))
    assert [model.index(row, 2).data() for row in range(DISC_COUNT)] == ["yes"] * 2 + ["no"] * 4
    user.enter(tab.value, "many")
    assert "as a number" in errors(user.session)[0]
    places_of_controls(user)


@pytest.mark.skipif(not HAS_XDOTOOL, reason="needs xdotool, on X11")
@with_real_input
def test_an_example_is_picked_undone_and_painted(user, photos):
    image = user.viewer.add_image(scenes.query_photo())
    user.session.do(library.choose, photos)
    user.wait()
    user.press(user.dock.example.query.new)
    paint = user.viewer.layers.selection.active
    user.click(image, QUERY_DISC[:2])
    assert iou(paint.data, scenes.disc(*QUERY_DISC)) > 0.9
    area = paint.data.sum()
    user.key("g")
    assert paint.data.sum() > area
    for _ in range(2):
        user.key("ctrl+z")
    assert not paint.data.any()
    user.key("2")
    paint.brush_size = 8
    user.drag(image, (44, 43), (44, 57))
    assert (
        iou(
            user.session.state.results.request.classes[0].examples[0].labels,
            scenes.disc(*QUERY_DISC),
        )
        > 0.85
    )
    user.rank()
    user.select(user.dock.review.grid, 0)
    for key, row in (("a", 1), ("r", 2), ("shift+a", 3), ("u", 2), ("Right", 3)):
        user.key(key)
        assert user.session.state.row == row
    assert [mark.grade for mark in scenes.marks(user.session)] == [1, -1]


def test_browse_accept_reject_refine_export(user, photos, tmp_path):
    viewer, dock, page = user.viewer, user.dock, user.dock.review
    search(user, photos)
    assert all(map(is_disc, user.session.state.rows[:DISC_COUNT]))
    assert user.session.state.thumbnails[
        gallery.thumbnail_key(user.session.state, user.session.state.rows[0])
    ].any()
    user.select(page.grid, 2)
    point = page.grid.visualRect(page.grid.currentIndex()).center()
    QApplication.sendEvent(page.grid.viewport(), QHelpEvent(QHelpEvent.Type.ToolTip, point, point))
    assert page.caption.text() in QToolTip.text()
    QToolTip.hideText()
    accepted = user.session.state.rows[2]
    assert np.array_equal(viewer.layers["hit regions"].data, accepted.mask())
    total = sum(value for parts in page.why.terms.values() for _, value in parts)
    assert total == pytest.approx(accepted.distance, abs=1e-4)

    colour = page.settings.open_at("Weights").widgets["colour"]
    before = colour.value
    user.press(dock.steps.review)
    user.press(page.accept)
    user.press(page.accept)
    user.select(page.grid, DISC_COUNT)
    rejected = user.session.state.view.selected
    user.press(page.reject)
    user.press(page.refine)
    assert rejected.key not in [hit.key for hit in user.session.state.rows]
    user.press(dock.steps.settings)
    learned = user.session.state.results.settings.weights_for(
        1, get_method(user.session.state.library.settings)
    )
    assert colour.value == pytest.approx(learned["colour"], abs=0.01)
    assert colour.value != before
    before, colour.value = colour.value, 0.9
    user.wait()
    user.press(page.settings.reset)
    assert colour.value == before
    distances = [hit.distance for hit in user.session.state.rows]
    colour.value = 0.01
    user.wait()
    assert [hit.distance for hit in user.session.state.rows] != distances
    user.press(dock.steps.settings)

    user.press(dock.steps.result)
    for _ in range(2):
        QTest.keyClick(dock.result.which, Qt.Key_Down)
    user.enter(dock.result.folder, tmp_path / "out")
    user.press(dock.result.export)
    (file,) = (tmp_path / "out" / "labels").rglob(f"*{accepted.path.stem}*.tif")
    masks = [
        hit.mask()
        for hit in user.session.state.results.found().accepted
        if hit.path == accepted.path
    ]
    assert np.array_equal(tifffile.imread(file) > 0, np.any(masks, axis=0))


def test_the_cutoff_is_dragged_typed_and_made_automatic(user, photos):
    search(user, photos)
    distances, automatic = (
        [hit.distance for hit in user.session.state.rows],
        len(user.session.state.count.found),
    )
    page = user.dock.review.settings.open_at("Cut-off")
    user.wait()
    between = (distances[DISC_COUNT - 1] + distances[DISC_COUNT]) / 2
    user.press(page.histogram, QPoint(round(page.histogram.x_of(between)), 20))
    assert (len(user.session.state.count.found), page.automatic.isChecked()) == (DISC_COUNT, False)
    assert page.cutoff.value() == pytest.approx(between, abs=0.01)
    user.enter(page.cutoff, "0")
    assert user.dock.tally.text.text() == "0 found in 5 images"
    user.press(page.automatic, QPoint(8, 10))
    assert len(user.session.state.count.found) == automatic


def places_of_controls(user):
    """Check that nothing scrolls or is clipped, and return where each control is."""
    dock, window, places = user.dock, user.dock.window(), {}
    QTest.qWait(50)
    assert window.width() <= SCREEN[0] and window.height() <= SCREEN[1]
    assert not dock.verticalScrollBar().isVisible()
    assert not dock.tally.classes.verticalScrollBar().isVisible()
    for area in (dock, *dock.findChildren(QScrollArea)):
        assert not area.horizontalScrollBar().isVisible()
    kinds = QAbstractButton | QAbstractSlider | QAbstractSpinBox | QComboBox | QLineEdit
    form = dock.review.settings.currentWidget()
    for control in filter(QWidget.isVisible, dock.findChildren(QWidget)):
        if isinstance(control, Paragraph) and control is not dock.notices.text:
            assert control.heightForWidth(control.width()) <= control.height(), control.text()
        if isinstance(control, kinds) and not control.inherits("QScrollBar"):
            if form.isAncestorOf(control):
                form.ensureWidgetVisible(control)
            place = QRect(control.mapTo(window, QPoint()), control.size())
            assert window.rect().contains(place) and not control.visibleRegion().isEmpty()
            if isinstance(control, QPushButton):
                assert control.fontMetrics().horizontalAdvance(control.text()) < control.width()
            if not dock.notices.isAncestorOf(control):
                places[control] = place
    return places


def test_nothing_moves_or_is_clipped_with_six_classes_and_a_thousand_marks(user, tmp_path):
    dock, steps, page = user.dock, user.dock.steps, user.dock.example
    user.enter(page.collection.folder, make_coins(tmp_path))
    places_of_controls(user)
    user.press(page.offer.quick)
    user.press(page.offer.start)
    for number, coin in enumerate(coins.coins_on(1)[:6]):
        user.enter(page.class_name, f"a class with a long name, number {number}")
        user.click(user.viewer.layers["tray-1"], coin[1:3])

    def every_page():
        for button in (
            steps.example,
            steps.review,
            dock.review.ranked,
            steps.check,
            steps.result,
        ):
            user.press(button)
            yield places_of_controls(user)
        user.press(steps.review)
        user.press(dock.review.questions)

    before, names = list(every_page()), [each.name for each in user.session.state.spec.classes]
    dabs = [
        Mark(
            coins.tray_name(n % 8 + 1),
            (),
            (row, column, row + 12, column + 12),
            np.ones((12, 12), "u1"),
            (-1, -1, 1)[n % 3],
            names[n // 3 % 6],
        )
        for n in range(1000)
        for row, column in [np.multiply(divmod(n // 8, 15), 30).tolist()]
    ]
    user.session.do(scenes.add_marks, user.session.state.results.located(dabs))
    user.wait()
    user.session.do(State.warn, "test", "A long message that takes several lines. " * 9)
    assert len(user.session.state.results.request.marks) == 1000
    assert list(every_page()) == before


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_setting_is_reachable_on_a_small_screen(user, photos, theme):
    user.viewer.theme = theme
    search(user, photos, QUERY_DISC[:2], (90, 130), (9, 20))
    for title in TITLES:
        user.dock.steps.open_settings(title)
        assert places_of_controls(user)
    user.press(user.dock.steps.example)
    assert user.dock.example.query.chips[2] in places_of_controls(user)


def test_what_to_install_for_the_best_masks_is_spelled_out(user, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "napari_plugin_manager", None)
    user.enter(user.dock.example.collection.folder, scenes.write_photos(tmp_path / "new"))
    offer = user.dock.example.offer
    assert re.search(r'pip install .*"torch>=', offer.note.text())
    assert not offer.install.isVisible()
    assert "MB download" in offer.best.text()
    assert (offer.best.isEnabled(), offer.quick.isChecked()) == (False, True)
    places_of_controls(user)


@pytest.mark.parametrize(
    ("is_new", "status", "told"), [(True, 0, "Restart napari"), (False, 1, "Installing failed")]
)
def test_one_button_installs_the_networks(user, qtbot, tmp_path, monkeypatch, is_new, status, told):
    manager = pytest.importorskip("napari_plugin_manager.qt_package_installer")
    asked = []

    class Tool(manager.NapariPipInstallerTool):
        """It starts a process as the real one does, but one that installs nothing."""

        def arguments(self):
            asked.extend(self.pkgs)
            return ["-c", f"raise SystemExit({status})"]

    monkeypatch.setattr(manager.NapariInstallerQueue, "PYPI_INSTALLER_TOOL_CLASS", Tool)
    monkeypatch.setitem(sys.modules, "torch", None)
    user.enter(user.dock.example.collection.folder, scenes.write_photos(tmp_path / "new"))
    offer = user.dock.example.offer
    if is_new:
        user.press(offer.install)
    else:
        user.dock.session.do(library.configure, IndexSettings("learned"))
        qtbot.waitUntil(
            lambda: user.session.state.notices.get("index") is not None, timeout=120_000
        )
        user.press(user.dock.notices.offer)
    qtbot.waitUntil(lambda: told in user.session.state.notices.get("install").text, timeout=120_000)
    assert "torch>=2.6" in asked
    assert not offer.install.isEnabled() or not offer.install.isVisible()


def test_a_class_is_renamed_by_a_double_click(user, photos):
    search(user, photos)
    QTest.mouseDClick(user.dock.tally.chips[0], Qt.LeftButton)
    dialog = user.dock.findChild(QInputDialog)
    dialog.setTextValue("<b>disc")
    dialog.accept()
    user.wait()
    assert user.session.state.results.class_names == ["<b>disc"]


def test_settings_reach_the_search_and_the_index(user, photos):
    search(user, photos, QUERY_DISC[:2], (90, 130))
    settings = user.dock.review.settings
    user.press(user.dock.steps.example)
    user.press(user.dock.example.query.chips[0])
    user.press(user.dock.steps.settings)
    weights = settings.open_at("Weights").widgets
    weights["missing_cost"].value = 0.25
    weights["required"].value = True
    weights["use colour"].value = False
    layout = settings.open_at("Layout").widgets
    layout["rotations"].value = 4
    layout["mirrored"].value = layout["size_range"].value = True
    layout["structure_weight"].value = 0.5
    channel = user.session.state.library.collection.channels[1]
    settings.open_at("Channels").widgets[channel].value = 0.5
    user.wait()
    used = user.session.state.results.settings
    assert (used.label_missing_costs, used.required, used.locked) == ({1: 0.25}, {1}, {"colour"})
    assert (used.rotations, used.mirrored, used.size_range) == (4, True, (0.5, 2))
    assert (used.structure_weight, used.channel_weights) == (0.5, {channel: 0.5})

    (photos / "broken.png").write_bytes(b"?")
    index = settings.open_at("Index")
    index.widgets["method"].value = "classic"
    user.press(index.apply)
    method = user.session.state.results.method
    assert method.name == "classic"
    user.press(user.dock.example.collection.skipped)
    sliders = settings.open_at("Weights").widgets
    assert all(descriptor.name in sliders for descriptor in method.descriptors)
    page = user.dock.findChild(QPlainTextEdit)
    assert "broken.png: " in page.toPlainText()
    page.parent().reject()


def test_the_other_ways_to_begin_a_query(user, photos):
    query, steps = user.dock.example.query, user.dock.steps
    search(user, photos)
    user.select(user.dock.review.grid, 1)
    hit = user.session.state.view.selected
    user.choose(steps.others, "Use this hit as the query")
    assert user.session.state.results[0].path == hit.path
    assert iou(user.session.state.results[0].mask(), hit.mask()) > 0.9

    user.choose(query.other_ways, "On an image file…")
    user.name_file(photos / "b.png")
    user.choose(query.other_ways, "The whole image")
    assert user.session.state.results[0].path.name == "b.png"

    user.choose(query.other_ways, "Sketch")
    user.viewer.layers.selection.active.paint_polygon([(9, 9), (9, 99), (99, 99), (99, 9)], 1)
    user.press(query.fill)
    colours = user.dock.findChild(QColorDialog)
    colours.setCurrentColor(QColor(*scenes.BLUE))
    colours.accept()
    user.wait()
    assert iou(user.session.state.results[0].mask(), scenes.square()) > 0.8


def test_an_open_stack_is_reviewed_image_by_image_while_layers_come_and_go(user, photos):
    viewer, dock, page = user.viewer, user.dock, user.dock.review
    planes = [[QUERY_DISC], [(80, 40, 15)], []]
    stack = np.stack([scenes.fluorescence(discs, seed) for seed, discs in enumerate(planes)])
    viewer.add_image(stack, channel_axis=1, scale=(5, 2, 2), name=["discs", "square"])
    user.press(dock.example.query.new)
    user.session.do(tuning.edit, planes=True)
    for plane, (disc,) in enumerate(planes[:2]):
        if plane:
            user.press(dock.example.query.add_example)
        viewer.dims.set_current_step(0, plane)
        dock.workspace.click(np.multiply(disc[:2], 2))
        user.wait()
    assert [
        example.image.plane for example in user.session.state.results.request.classes[0].examples
    ] == [
        (0,),
        (1,),
    ]
    user.session.do(State.with_spec, cutoff=0)
    user.wait()
    assert dock.tally.text.text() == "2 found in 3 images"

    user.press(dock.steps.check)
    user.press(dock.check.whole_image)
    while user.session.state.view.image[1] != (2,):
        user.press(dock.check.next_image)
    assert dock.check.place.text().startswith("0 objects")
    viewer.layers["discs"].name = "renamed"
    viewer.layers.remove("hit regions")
    user.wait()
    user.click_preview((90, 130))
    assert iou(viewer.layers["hit regions"].data, scenes.square()) > 0.85
    user.press(dock.steps.result)
    assert viewer.dims.ndim == 3 and len(user.session.state.preview.hits) == 1

    page.reject.click()
    user.session.do(library.choose, photos)
    viewer.layers.clear()
    user.wait()
    assert not user.session.state.rows
    assert dock.example.isVisible()


def test_separate_pieces_can_be_switched_to_a_layout(user, photos):
    search(user, photos)
    user.press(user.dock.steps.example)
    pieces = user.dock.example.query.pieces
    assert not pieces.isVisible()
    user.click(user.viewer.layers["example"], (90, 130))
    assert pieces.isVisible()
    assert len(user.session.state.results[0].regions) == 1
    QTest.keyClick(pieces, Qt.Key_Up)
    user.wait()
    assert len(user.session.state.results[0].regions) == 2


def test_a_hidden_dock_leaves_the_keys_alone(user):
    holder = user.dock.parentWidget()
    holder.show()
    taken = len(user.viewer.keymap)
    holder.hide()
    assert len(user.viewer.keymap) == taken - len(user.dock.workspace.keys)
    holder.show()
    assert len(user.viewer.keymap) == taken


def test_compiling_is_announced_and_does_not_block(user, monkeypatch):
    compiled = threading.Event()
    monkeypatch.setattr(library, "warm_up", compiled.wait)
    user.session.do(library.compile_kernels)
    QTest.qWait(50)
    assert "Compiling" in user.dock.example.collection.status.text()
    compiled.set()
    user.wait()
    assert "Compiling" not in user.dock.example.collection.status.text()


def test_errors_show_in_place_as_plain_text(user, tmp_path):
    user.session.do(library.choose, tmp_path / "<b>nowhere")
    user.wait()
    row = user.dock.notices
    assert "<b>nowhere is not a folder" in row.text.text()
    assert row.text.textFormat() == Qt.TextFormat.PlainText
    user.press(row.dismiss)
    assert not row.isVisible()


def test_marks_outlast_the_dock_and_a_saved_search_opens_by_dropping_it(user, photos, tmp_path):
    search(user, photos)
    user.press(user.dock.review.accept)
    user.choose(user.dock.steps.others, "Save search…")
    user.name_file(tmp_path / "discs")
    user.dock.review.reject.click()
    user.viewer.window.remove_dock_widget(user.dock)
    assert "hit image" not in user.viewer.layers

    user.open_dock()
    user.wait()
    user.press(user.dock.notices.offer)
    assert [mark.grade for mark in scenes.marks(user.session)] == [1, -1]
    user.viewer.window.remove_dock_widget(user.dock)

    user.viewer.open(tmp_path / "discs.bptsearch", plugin=None)
    user.open_dock()
    user.wait()
    user.rank()
    assert [
        user.session.state.corrections.grade_of(hit) for hit in user.session.state.rows[:2]
    ] == [1, 0]


def test_the_sample_is_a_query_with_its_folder(user, tmp_path, monkeypatch):
    monkeypatch.setattr(contributions, "default_demo_folder", lambda: tmp_path)
    user.viewer.open_sample("napari-bpt-retrieval", "query")
    user.wait()
    user.rank()
    assert user.session.state.view.selected.path.name.startswith("astronaut")
    assert set(np.unique(user.viewer.layers["hit regions"].data)) == {0, 1, 2, 3}


def test_the_sample_of_coins_is_counted_by_a_click(user, tmp_path, monkeypatch):
    monkeypatch.setattr(contributions, "default_demo_folder", lambda: tmp_path)
    for data, options, kind in contributions.sample_coins():
        user.viewer.add_layer(napari.layers.Layer.create(data, options, kind))
    user.wait()
    user.press(user.dock.example.offer.quick)
    user.press(user.dock.example.offer.start)
    user.click(user.viewer.layers["tray-1"], coins.coins_on(1)[0][1:3])
    assert len(user.session.state.count.by_image) == coins.TRAYS


def test_closing_the_viewer_in_the_middle_of_work_exits_cleanly(photos, tmp_path):
    script = Path(__file__).with_name("close_in_the_middle.py")
    done = subprocess.run(
        [sys.executable, script, photos, tmp_path], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.strip()) == (0, "closed while busy"), done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.rglob("*.bptsearch"))


@with_real_input
def test_from_a_click_in_a_stack_to_exported_volumes(user, tmp_path):
    dock, viewer = user.dock, user.viewer
    user.enter(dock.example.collection.folder, drawn_stacks.write_stacks(tmp_path / "stacks"))
    user.press(dock.example.offer.quick)
    user.press(dock.example.offer.start)
    z, *pixel, _ = drawn_stacks.BALLS["a.tif"][0]
    viewer.dims.set_current_step(0, z)
    user.click(viewer.layers.selection.active, pixel)
    assert dock.tally.text.text() == "6 found in 2 images"

    user.rank()
    user.key("j")
    middle = user.session.state.view.selected.section().plane[0]
    assert viewer.dims.current_step[0] == middle
    user.key("z")
    assert user.session.state.view.z == viewer.dims.current_step[0] == middle + 1
    user.key("a")

    user.press(dock.steps.result)
    user.press(dock.result.export)
    for name, balls in drawn_stacks.BALLS.items():
        labels = tifffile.imread(tmp_path / "stacks hits" / "labels" / name)
        assert len(np.unique(labels)) == 1 + len(balls)
        assert all(iou(labels == labels[b[:3]], drawn_stacks.ball(*b)) > 0.65 for b in balls)

    viewer.dims.ndisplay = 3
    user.wait()
    regions = viewer.layers["hit regions"].data
    assert regions.shape == drawn_stacks.SHAPE and regions.max() == 3
    assert viewer.screenshot(flash=False)[..., :3].any() and not errors(user.session)
    viewer.dims.ndisplay = 2
