"""Somebody who works the dock in a real napari window."""

import shutil
import subprocess
import time

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog, QLineEdit, QMenu, QWidget

from napari_bpt_retrieval.plugin.launch import open_dock

SCREEN = (1366, 768)
HAS_XDOTOOL = shutil.which("xdotool") is not None


class User:
    """Uses the mouse and the keys, counts its actions, and waits for the dock to catch up.

    With `real_input`, xdotool moves the X server's own pointer. Otherwise Qt is sent the events.
    """

    def __init__(self, viewer, real_input=False):
        self.viewer, self.real_input, self.actions = viewer, real_input, 0
        self.open_dock()
        if real_input:
            self._xdotool("windowfocus", int(self.dock.window().winId()))

    def open_dock(self):
        self.dock = open_dock(self.viewer)
        self.session = self.dock.session
        QTest.qWait(20)

    def wait(self, until=lambda: True):
        deadline = time.monotonic() + 500
        QTest.qWait(20)
        while self.session.scheduler.busy or not until():
            assert time.monotonic() < deadline, self.session.state.notices
            deadline = (
                deadline if self.session.scheduler.busy else min(deadline, time.monotonic() + 10)
            )
            QTest.qWait(10)

    def press(self, widget, point=None):
        assert widget.isVisible() and widget.isEnabled()
        point = widget.rect().center() if point is None else point
        if self.real_input:
            self._move_to(widget, point)
            self._xdotool("click", 1)
        else:
            QTest.mouseClick(widget, Qt.LeftButton, pos=point)
        self._acted()

    def key(self, name):
        """Press a letter or a digit, such as "a" or "shift+j", wherever the focus is."""
        if self.real_input:
            self._xdotool("key", name)
        else:
            modifier = Qt.ShiftModifier if name.startswith("shift+") else Qt.NoModifier
            QTest.keyClick(self.dock, name[-1], modifier)
        self._acted()

    def enter(self, box, text):
        """Type into a text box, and press Enter."""
        assert box.isVisible()
        if self.real_input:
            self._move_to(box, box.rect().center())
            self._xdotool("click", 1, "key", "ctrl+a", "type", "--delay", 2, text)
            self._xdotool("key", "Return")
        else:
            box.selectAll()
            QTest.keyClicks(box, str(text))
            QTest.keyClick(box, Qt.Key_Return)
        self._acted()

    def click(self, layer, pixel, kind="left"):
        """Click on the canvas, over a pixel of a layer."""
        if self.real_input:
            self._move_over(layer, pixel)
            shifted = "keydown", "shift", "click", 1, "keyup", "shift"
            self._xdotool(*{"left": ("click", 1), "right": ("click", 3), "shift": shifted}[kind])
        else:
            self.dock.workspace.click(layer.data_to_world(pixel), kind)
        self._acted()

    def click_preview(self, pixel, kind="left"):
        """Click on the image on show, over one of its full-size pixels."""
        self.click(self.viewer.layers["hit outlines"], self._in_outlines(pixel), kind)

    def drag_preview(self, start, end):
        layer, ends = self.viewer.layers["hit outlines"], list(map(self._in_outlines, (start, end)))
        if self.real_input:
            self.drag(layer, *ends)
        else:
            self.dock.workspace.sheet.drag(list(map(layer.data_to_world, ends)), True)
            self._acted()

    def rank(self):
        self.press(self.dock.steps.review)
        self.press(self.dock.review.ranked)

    def _in_outlines(self, pixel):
        preview = self.session.state.preview
        (top, left, bottom, right), shape = preview.window, preview.outlines.shape[:2]
        return (np.subtract(pixel, (top, left)) + 0.5) * shape / (bottom - top, right - left) - 0.5

    def drag(self, layer, start, end):
        self._move_over(layer, start)
        self._xdotool("mousedown", 1)
        self._move_over(layer, end)
        self._xdotool("mouseup", 1)
        self._acted()

    def choose(self, button, title):
        """Choose from the menu that a button opens."""
        button.click()
        (menu,) = [each for each in self.dock.findChildren(QMenu) if each.isVisible()]
        (action,) = [each for each in menu.actions() if each.text() == title]
        action.trigger()
        menu.close()
        self._acted()

    def name_file(self, path):
        (dialog,) = [each for each in self.dock.findChildren(QFileDialog) if each.isVisible()]
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()
        self._acted()

    def select(self, grid, row):
        self.press(grid.viewport(), grid.visualRect(grid.model().index(row, 0)).center())

    def _acted(self):
        self.actions += 1
        self.wait()

    def _xdotool(self, *words):
        process = subprocess.Popen(["xdotool", *map(str, words)])
        while process.poll() is None:
            QApplication.processEvents()
        assert process.returncode == 0
        QTest.qWait(80)

    def _move_to(self, widget, point):
        point = widget.mapToGlobal(point)
        self._xdotool("mousemove", point.x(), point.y())

    def _move_over(self, layer, pixel):
        widgets, camera = self.dock.window().findChildren(QWidget), self.viewer.scene.camera
        canvas = next(each for each in widgets if each.inherits("QOpenGLWidget"))
        down, right = (np.array(layer.data_to_world(pixel))[-2:] - camera.center[-2:]) * camera.zoom
        point = canvas.rect().center() + QPoint(round(right), round(down))
        assert canvas.rect().contains(point), "that pixel is out of view"
        self._move_to(canvas, point)
