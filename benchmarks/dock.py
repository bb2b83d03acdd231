"""How promptly the dock responds, in a real napari window.

    xvfb-run -a -s "-screen 0 1366x768x24" python benchmarks/dock.py IMAGES_DIR [--images 200]

The images are copied to a temporary folder. The last line is JSON, in milliseconds.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np

TICK_MS = 5
SELECTIONS = 20
TARGETS = {"open_dock": 1000, "longest_stall": 100, "select_hit_worst": 300}


def copy_images(source: Path, folder: Path, count: int) -> None:
    files = sorted(path for path in source.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    files = files or sorted(source.rglob("*.png"))
    if not files:
        raise SystemExit(f"{source} holds no JPEG or PNG images.")
    folder.mkdir()
    for number, file in enumerate(islice(cycle(files), count)):
        shutil.copy(file, folder / f"{number:04}{file.suffix}")


def run_until(done: Callable[[], object]) -> list[float]:
    """Run the event loop until `done`, and return the gaps between a fast timer's ticks."""
    from qtpy.QtCore import QEventLoop, Qt, QTimer

    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]

    def tick() -> None:
        ticks.append(time.perf_counter())
        if done():
            loop.quit()

    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    timer.start(TICK_MS)
    loop.exec()
    timer.stop()
    return [1000 * (after - before) for before, after in pairwise(ticks)]


def measure(folder: Path) -> dict[str, float]:
    import napari
    from qtpy.QtWidgets import QApplication, QMainWindow

    viewer = napari.Viewer()
    viewer.window.set_geometry(0, 0, 1366, 768)
    settled = time.perf_counter() + 2
    run_until(lambda: time.perf_counter() > settled)
    window = next(each for each in QApplication.topLevelWidgets() if isinstance(each, QMainWindow))

    def timed(action: Callable[[], object], done: Callable[[], object]) -> float:
        """Milliseconds from `action` until `done` holds and the window has been drawn."""
        start = time.perf_counter()
        action()
        run_until(done)
        window.repaint()
        return 1000 * (time.perf_counter() - start)

    # Nothing of the plugin is imported before this, as for a user.
    figures = {
        "open_dock": timed(
            lambda: viewer.window.add_plugin_dock_widget("napari-bpt-retrieval"), lambda: True
        )
    }
    (dock,) = viewer.window.dock_widgets.values()
    session = dock.session

    def idle() -> bool:
        return not session.background.busy

    from napari_bpt_retrieval.plugin.model import archive

    archive.user_data_path = lambda *_, **__: folder.parent
    figures["longest_stall_getting_ready"] = max(run_until(idle))
    session.library.choose(folder)
    gaps = run_until(idle)
    figures |= {"indexing": sum(gaps), "longest_stall": max(gaps)}

    dock.query.new.click()
    run_until(idle)
    paint = viewer.layers.selection.active
    dock.workspace.click(paint.data_to_world(np.divide(paint.data.shape, 2)))
    run_until(idle)
    figures["search_to_first_hit"] = timed(dock.search.click, lambda: session.stage.scene)
    run_until(idle)
    selections = []
    for _ in range(SELECTIONS):
        before = session.stage.scene
        selections.append(
            timed(
                dock.results.accept.click, lambda before=before: session.stage.scene is not before
            )
        )
        run_until(idle)
    if errors := [notice.text for notice in session.notices if notice.is_error]:
        raise SystemExit(errors[0])
    viewer.close()
    return figures | {
        "select_hit": float(np.median(selections)),
        "select_hit_worst": max(selections),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images_dir", type=Path)
    parser.add_argument("--images", type=int, default=200)
    arguments = parser.parse_args()
    os.environ["NAPARI_CONFIG"] = ""  # neither read nor change the user's settings
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "images"
        copy_images(arguments.images_dir, folder, arguments.images)
        figures = {name: round(value) for name, value in measure(folder).items()}
    for name, value in figures.items():
        target = f"(target: {TARGETS[name]})" if name in TARGETS else ""
        print(f"{name:28} {value:7} ms  {target}")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
