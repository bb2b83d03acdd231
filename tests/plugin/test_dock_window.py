"""The dock in a real napari window, worked through its own controls."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import napari
import numpy as np
import pytest
import tifffile
from plugin import scenes
from plugin.scenes import DISC_COUNT, QUERY_DISC, errors, iou, is_disc
from qtpy.QtCore import QPoint, QRect, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QApplication,
    QColorDialog,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QScrollArea,
    QWidget,
)

from napari_bpt_retrieval.plugin import contributions
from napari_bpt_retrieval.plugin.launch import open_dock
from napari_bpt_retrieval.plugin.model import library
from napari_bpt_retrieval.plugin.views.dialogs import ExportDialog
from napari_bpt_retrieval.plugin.views.settings_panel import TITLES

SCREEN = (1366, 768)
TITLE_AND_TASK_BAR = 70


@pytest.fixture(scope="module")
def window(qapp):
    viewer = napari.Viewer()
    viewer.window.set_geometry(0, 0, SCREEN[0], SCREEN[1] - TITLE_AND_TASK_BAR)
    yield viewer
    viewer.close()


class User:
    """Does what a user would, and waits for the dock to catch up."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.open_dock()

    def open_dock(self):
        self.dock = open_dock(self.viewer)
        self.session, self.results = self.dock.session, self.dock.results
        self.review = self.session.review

    def wait(self, until=lambda: True):
        self.qtbot.waitUntil(lambda: bool(until()) and not self.session.jobs.busy, timeout=180_000)

    def press(self, button):
        assert button.isVisible() and button.isEnabled()
        button.click()
        self.wait()

    def choose(self, button, title):
        (action,) = [each for each in button.findChild(QMenu).actions() if each.text() == title]
        action.trigger()
        self.wait()

    def name_file(self, path):
        (dialog,) = [each for each in self.dock.findChildren(QFileDialog) if each.isVisible()]
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()
        self.wait()

    def cell(self, row):
        grid = self.results.grid
        return grid.visualRect(grid.model().index(row)).center()

    def select(self, row):
        self.qtbot.mouseClick(self.results.grid.viewport(), Qt.LeftButton, pos=self.cell(row))
        self.wait()

    def search(self, folder, *points):
        self.press(self.dock.collection.browse)
        self.name_file(folder)
        self.viewer.add_image(scenes.query_photo(), name="example")
        self.press(self.dock.query.new)
        for number, point in enumerate(points or [QUERY_DISC[:2]]):
            if number:
                self.press(self.dock.query.add_region)
            self.dock.workspace.click(point)
            self.wait()
        self.press(self.dock.search)
        assert not errors(self.session)


@pytest.fixture
def user(window, qtbot):
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    user = User(window, qtbot)
    yield user
    window.window.remove_dock_widget(user.dock)
    user.session.jobs.join()
    window.layers.clear()


def test_paint_search_select_accept_reject_refine_keep_export(user, photos, tmp_path):
    viewer, dock, results, review = user.viewer, user.dock, user.results, user.review
    user.qtbot.keyClicks(dock.collection.folder, str(photos))
    user.qtbot.keyClick(dock.collection.folder, Qt.Key_Return)
    viewer.add_image(scenes.query_photo())
    user.press(dock.query.new)
    paint = viewer.layers.selection.active
    paint.brush_size = 2 * QUERY_DISC[2]
    paint.paint(QUERY_DISC[:2], 1)
    user.press(dock.search)
    assert dock.query.chips[0].text().endswith(" px")
    assert all(map(is_disc, review.rows[:DISC_COUNT]))
    assert all(hit.key in user.session.thumbnails.by_key for hit in review.rows)

    user.select(2)
    accepted = review.rows[2]
    assert np.array_equal(viewer.layers["hit regions"].data, accepted.mask())
    assert sum(results.why.rows[0][1].values()) == pytest.approx(accepted.distance, abs=1e-4)
    user.press(results.accept)
    user.press(results.accept)
    user.select(DISC_COUNT)
    rejected = review.selected
    user.press(results.reject)
    assert results.refine.text() == "Refine (2 ✓ 1 ✗)"

    user.press(dock.unfold)
    colour = dock.settings.open_at("Weights").widgets["colour"]
    before = colour.value
    user.press(results.refine)
    learned = review.results.settings.weights_for(1, user.session.library.method)
    assert colour.value == pytest.approx(learned["colour"], abs=0.01)
    assert colour.value != before
    assert rejected.key not in [hit.key for hit in review.rows]
    assert all(map(is_disc, review.rows[:DISC_COUNT]))
    user.press(dock.reset)
    assert colour.value == before
    distances = [hit.distance for hit in review.rows]
    colour.value = 0.01
    user.wait()
    assert [hit.distance for hit in review.rows] != distances
    user.press(dock.unfold)

    user.select([hit.key for hit in review.rows].index(accepted.key))
    user.press(results.keep)
    kept, image = viewer.layers[-1], viewer.layers[-2]
    assert np.allclose(kept.extent.world, image.extent.world)
    assert image.data[kept.data > 0].mean(axis=0) == pytest.approx(scenes.RED, abs=15)
    assert set(kept.features["verdict"]) == {"accepted"}

    user.press(results.export)
    dialog = dock.findChild(ExportDialog)
    dialog.folder.value = tmp_path / "out"
    dialog.accept()
    user.wait()
    (file,) = (tmp_path / "out" / "labels").rglob(f"*{accepted.path.stem}*.tif")
    assert np.array_equal(tifffile.imread(file) > 0, kept.data > 0)


@pytest.mark.skipif(not shutil.which("xdotool"), reason="needs xdotool, on X11")
def test_with_a_real_mouse_and_real_keys(user, photos):
    viewer, dock, review = user.viewer, user.dock, user.review
    window = dock.window()
    canvas = next(w for w in window.findChildren(QWidget) if w.inherits("QOpenGLWidget"))

    def xdotool(*words):
        subprocess.run(["xdotool", *map(str, words)], check=True)
        user.qtbot.wait(150)

    def move_to(widget, point=None):
        point = widget.mapToGlobal(widget.rect().center() if point is None else point)
        xdotool("mousemove", point.x(), point.y())

    def move_over(layer, pixel):
        camera = viewer.scene.camera
        down, right = (np.array(layer.data_to_world(pixel)) - camera.center[-2:]) * camera.zoom
        move_to(canvas, canvas.rect().center() + QPoint(round(right), round(down)))

    def click(until):
        xdotool("click", 1)
        user.wait(until)

    def key(name, until):
        xdotool("key", name)
        user.wait(until)

    xdotool("windowfocus", int(window.winId()))
    user.session.library.choose(photos)
    image = viewer.add_image(scenes.query_photo())
    user.wait()
    move_to(dock.query.new)
    click(lambda: user.session.query.drafts)
    paint = viewer.layers.selection.active
    move_over(image, QUERY_DISC[:2])
    click(paint.data.any)
    assert iou(paint.data, scenes.disc(*QUERY_DISC)) > 0.9
    area = paint.data.sum()
    key("g", lambda: paint.data.sum() > area)
    for _ in range(2):
        xdotool("key", "ctrl+z")
    user.wait(lambda: not paint.data.any())

    key("2", lambda: paint.mode == "paint")
    paint.brush_size = 8
    move_over(image, (44, 43))
    xdotool("mousedown", 1)
    move_over(image, (44, 57))
    xdotool("mouseup", 1)
    user.wait(lambda: user.session.query.examples)
    assert iou(user.session.query.examples[0].labels, scenes.disc(*QUERY_DISC)) > 0.85
    move_to(dock.search)
    click(lambda: review.rows)

    key("a", lambda: review.row == 1)
    key("r", lambda: review.row == 2)
    key("shift+a", lambda: review.row == 3)
    key("u", lambda: review.row == 2)
    key("Right", lambda: review.row == 3)
    assert [mark.grade for mark in user.session.marks.all] == [1, -1]
    move_to(user.results.cutoff.on, QPoint(8, 10))
    click(lambda: review.count_within)
    key("i", lambda: review.all_in_image)
    move_over(viewer.layers["hit image"], (90, 130))
    click(lambda: len(user.session.marks) == 3)
    assert iou(review.selected.mask(), scenes.square()) > 0.85
    key("r", lambda: user.session.marks.accepted_count == 1)  # the canvas has the focus now


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_control_is_reachable_on_a_small_screen(user, photos, theme):
    user.viewer.theme = theme
    user.search(photos, QUERY_DISC[:2], (90, 130), (9, 20))
    window = user.dock.window()
    for title in TITLES:
        user.dock.settings.open_at(title)
        user.qtbot.wait(50)
        assert window.width() <= SCREEN[0] and window.height() <= SCREEN[1]
        for area in (user.dock, *user.dock.findChildren(QScrollArea)):
            assert not area.horizontalScrollBar().isVisible()
        assert not user.dock.verticalScrollBar().isVisible()
        page = user.dock.settings.currentWidget()
        for control in user.dock.findChildren(QWidget):
            if isinstance(control, QAbstractButton | QAbstractSlider | QComboBox | QLineEdit):
                if page.widget().isAncestorOf(control):
                    page.ensureWidgetVisible(control)
                if control.isVisible():
                    place = QRect(control.mapTo(window, QPoint()), control.size())
                    assert window.rect().contains(place)
                    assert not control.visibleRegion().isEmpty()


def test_settings_reach_the_search_and_the_index(user, photos):
    user.search(photos, QUERY_DISC[:2], (90, 130))
    settings = user.dock.settings
    user.press(user.dock.query.chips[0])
    weights = settings.open_at("Weights").widgets
    weights["missing_cost"].value = 0.25
    weights["required"].value = True
    weights["use colour"].value = False
    layout = settings.open_at("Layout").widgets
    layout["rotations"].value = 4
    layout["mirrored"].value = layout["size_range"].value = True
    layout["structure_weight"].value = 0.5
    channel = user.session.library.index.space.names[1]
    settings.open_at("Channels").widgets[channel].value = 0.5
    user.wait()
    used = user.review.results.settings
    assert (used.label_missing_costs, used.required, used.locked) == ({1: 0.25}, {1}, {"colour"})
    assert (used.rotations, used.mirrored, used.size_range) == (4, True, (0.5, 2))
    assert (used.structure_weight, used.channel_weights) == (0.5, {channel: 0.5})

    (photos / "broken.png").write_bytes(b"?")
    index = settings.open_at("Index")
    index.widgets["method"].value = "classic"
    user.press(index.apply)
    method = user.review.results.method
    assert method.name == "classic"
    sliders = settings.open_at("Weights").widgets
    assert all(descriptor.name in sliders for descriptor in method.descriptors)
    user.press(user.dock.collection.skipped)
    page = user.dock.findChild(QPlainTextEdit)
    assert "broken.png: " in page.toPlainText()
    page.parent().reject()


def test_the_other_ways_to_begin_a_query(user, photos):
    query, review = user.dock.query, user.review
    user.search(photos)
    user.select(1)
    hit = review.selected
    user.choose(query.other_ways, "From the selected hit")
    assert review.selected.path == hit.path
    assert iou(review.selected.mask(), hit.mask()) > 0.9

    user.choose(query.other_ways, "On an image file…")
    user.name_file(photos / "b.png")
    user.choose(query.other_ways, "The whole image")
    assert review.selected.path.name == "b.png"

    user.choose(query.other_ways, "Sketch")
    user.viewer.layers.selection.active.paint_polygon([(9, 9), (9, 99), (99, 99), (99, 9)], 1)
    user.press(query.fill)
    colours = user.dock.findChild(QColorDialog)
    colours.setCurrentColor(QColor(*scenes.BLUE))
    colours.accept()
    user.press(user.dock.search)
    assert iou(review.selected.mask(), scenes.square()) > 0.8


def test_an_open_stack_is_reviewed_image_by_image_while_layers_come_and_go(user, photos):
    viewer, dock, results, review = user.viewer, user.dock, user.results, user.review
    planes = [[QUERY_DISC], [(80, 40, 15)], []]
    stack = np.stack([scenes.fluorescence(discs, seed) for seed, discs in enumerate(planes)])
    viewer.add_image(stack, channel_axis=1, scale=(5, 2, 2), name=["discs", "square"])
    user.press(dock.query.new)
    for plane, (disc,) in enumerate(planes[:2]):
        if plane:
            user.press(dock.query.add_example)
        viewer.dims.set_current_step(0, plane)
        dock.workspace.click(np.multiply(disc[:2], 2))
        user.wait()
    user.press(dock.search)
    assert [example.image.plane for example in review.results.request.examples] == [(0,), (1,)]
    user.select(1)
    user.press(results.cutoff.on)
    assert results.cutoff.count.text().startswith("2 hits")

    user.press(results.by_image)
    while review.image[1] != (2,):
        user.press(results.next_image)
    assert results.counts.text() == "Image 3 of 3: 0 hits"
    viewer.layers["discs"].name = "renamed"
    viewer.layers.remove("hit regions")
    dock.workspace.click(viewer.layers["hit image"].data_to_world((90, 130)))
    user.wait()
    assert iou(viewer.layers["hit regions"].data, scenes.square()) > 0.85
    user.press(results.keep)
    kept = viewer.layers.selection.active
    kept.paint((0, 90, 130), 0)
    user.wait()
    assert viewer.dims.current_step[0] == 2
    assert np.array_equal(review.selected.mask(), kept.data[0])

    results.refine.click()
    user.session.library.choose(photos)
    viewer.layers.remove("square")
    user.wait()
    assert results.grid.model().rowCount() == 0
    assert not viewer.layers["hit image"].visible


def test_separate_pieces_can_be_switched_to_examples(user, photos):
    user.search(photos)
    pieces = user.dock.query.pieces
    assert not pieces.isVisible()
    user.dock.workspace.click((90, 130))
    user.wait()
    user.press(user.dock.search)
    assert pieces.isVisible()
    assert len(user.review.selected.regions) == 2
    user.qtbot.keyClick(pieces, Qt.Key_Down)
    user.wait()
    assert len(user.review.selected.regions) == 1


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
    user.session.library.compile()
    user.qtbot.wait(50)
    assert "Compiling" in user.dock.collection.status.text()
    compiled.set()
    user.wait()
    assert "Compiling" not in user.dock.collection.status.text()


def test_errors_show_in_place_as_plain_text(user, tmp_path):
    user.session.library.choose(tmp_path / "<b>nowhere")
    user.wait()
    row = user.dock.notices.rows[0]
    assert "<b>nowhere is not a folder" in row.text.text()
    assert row.text.textFormat() == Qt.TextFormat.PlainText
    user.press(row.dismiss)
    assert not row.isVisible()


def test_marks_outlast_the_dock_and_a_saved_search_opens_by_dropping_it(user, photos, tmp_path):
    user.search(photos)
    user.press(user.results.accept)
    user.choose(user.results.others, "Save search…")
    user.name_file(tmp_path / "discs")
    user.results.reject.click()
    user.dock.search.click()
    user.viewer.window.remove_dock_widget(user.dock)
    assert "hit image" not in user.viewer.layers

    user.open_dock()
    user.wait()
    user.press(user.dock.notices.rows[0].offer)
    assert [mark.grade for mark in user.session.marks.all] == [1, -1]
    user.viewer.window.remove_dock_widget(user.dock)

    user.viewer.open(tmp_path / "discs.bptsearch", plugin=None)
    user.open_dock()
    user.wait()
    assert [user.session.marks.grade_of(hit.key) for hit in user.review.rows[:2]] == [1, 0]


def test_the_sample_is_a_query_with_its_folder(user, tmp_path, monkeypatch):
    monkeypatch.setattr(contributions, "default_demo_folder", lambda: tmp_path)
    user.viewer.open_sample("napari-bpt-retrieval", "query")
    user.wait()
    user.press(user.dock.search)
    assert user.review.selected.path.name.startswith("astronaut")
    assert set(np.unique(user.viewer.layers["hit regions"].data)) == {0, 1, 2, 3}


def test_closing_the_viewer_in_the_middle_of_work_exits_cleanly(photos, tmp_path):
    script = Path(__file__).with_name("close_in_the_middle.py")
    done = subprocess.run(
        [sys.executable, script, photos, tmp_path], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.strip()) == (0, "closed while busy"), done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.rglob("*.bptsearch"))
