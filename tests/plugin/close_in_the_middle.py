"""Closes napari while the dock indexes, searches and saves. Run by test_dock_window.py."""

import shutil
import sys
from pathlib import Path

import napari
from qtpy.QtCore import QTimer

from napari_bpt_retrieval.plugin.launch import open_dock
from napari_bpt_retrieval.plugin.model import archive
from napari_bpt_retrieval.plugin.model.review import Step

photos, user_data = map(Path, sys.argv[1:])
archive.user_data_path = lambda *_, **__: user_data
viewer = napari.Viewer()
dock = open_dock(viewer)
session = dock.session
session.library.choose(photos)
viewer.open(photos / "a.png", plugin="napari")
dock.example.query.new.click()
dock.workspace.click((40, 40))
dock.example.search.click()
session.review.go_to(Step.RANKING)


def close_once_there_are_hits():
    if session.review.selected is None and session.background.busy:
        QTimer.singleShot(50, close_once_there_are_hits)
        return
    for number in range(200):
        shutil.copy(photos / "b.png", photos / f"copy {number}.png")
    session.library.build()
    dock.review.verdicts.accept.click()
    busy = session.library.busy and session.searcher.busy
    print("closed while busy" if busy else list(session.notices))
    dock.window().close()


close_once_there_are_hits()
napari.run()
