"""Install the networks as a user of napari's plugin manager would: with the dock's button."""

import sys
from collections.abc import Callable
from pathlib import Path

import napari
from qtpy.QtTest import QTest

from napari_bpt_retrieval.plugin.model import library


def wait_for(condition: Callable[[], object], seconds: int) -> None:
    for _ in range(10 * seconds):
        if condition():
            return
        QTest.qWait(100)
    raise SystemExit("The dock did not get there in time.")


def main(folder: Path) -> None:
    viewer = napari.Viewer()
    _, dock = viewer.window.add_plugin_dock_widget("napari-bpt-retrieval", "Region search")
    offer = dock.example.offer
    dock.session.do(library.choose, folder)
    wait_for(offer.install.isVisible, 600)
    offer.install.click()
    wait_for(lambda: "minutes" not in dock.session.state.notices["install"].text, 3600)
    told = dock.session.state.notices["install"].text
    print(told)
    viewer.close()
    if "Restart napari" not in told:
        raise SystemExit("The button did not install the networks.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
