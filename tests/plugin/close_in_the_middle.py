"""Closes napari while the dock indexes, searches and saves. Run by test_dock_window.py."""

import shutil
import sys
from pathlib import Path

import napari
from qtpy.QtCore import QTimer

from napari_bpt_retrieval.plugin.launch import open_dock
from napari_bpt_retrieval.plugin.model import (
    archive,
    library,
    review,
)
from napari_bpt_retrieval.plugin.model.state import Step

photos, user_data = map(Path, sys.argv[1:])
archive.user_data_path = lambda *_, **__: user_data
viewer = napari.Viewer()
dock = open_dock(viewer)
session = dock.session
session.do(library.choose, photos)
viewer.open(photos / "a.png", plugin="napari")
dock.example.query.new.click()
dock.workspace.click((40, 40))
dock.example.search.click()
session.do(review.go_to, Step.RANKING)


def close_once_there_are_hits():
    if session.state.view.selected is None and session.scheduler.busy:
        QTimer.singleShot(50, close_once_there_are_hits)
        return
    for number in range(200):
        shutil.copy(photos / "b.png", photos / f"copy {number}.png")
    session.do(library.build)
    dock.review.accept.click()
    busy = session.state.is_indexing and "search" in session.state.pending
    print("closed while busy" if busy else session.state.notices)
    dock.window().close()


close_once_there_are_hits()
napari.run()
