"""How promptly the dock responds, in a real napari window.

    xvfb-run -a -s "-screen 0 1366x768x24" python benchmarks/dock.py IMAGES_DIR [--images 1000]

The images are copied to a temporary folder, and the middle of the first is clicked. After each of
30 verdicts it times the next question in the dock, the same on the canvas, and the new count. The
last line is JSON, in milliseconds but for `found`.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from common.console import argument_parser

TICK_MS = 5
ROUNDS, COMPARED = 30, 5  # verdicts in all, and those at either end whose median is given
TARGETS = {"open_dock": 1000, "longest_stall": 100} | {
    f"{name}_{end}": target
    for name, target in (("question", 100), ("count", 1000))
    for end in ("first", "last")
}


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
        return not session.scheduler.busy

    from napari_bpt_retrieval import IndexSettings
    from napari_bpt_retrieval.plugin.model import archive, library

    archive.user_data_path = lambda *_, **__: folder.parent
    figures["longest_stall_getting_ready"] = max(run_until(idle))
    # napari's first layer takes seconds, with or without the dock.
    viewer.layers.remove(viewer.add_labels(np.zeros((2, 2), np.uint8)))
    run_until(idle)
    session.do(library.choose, folder, IndexSettings())
    gaps = run_until(idle)
    figures |= {"indexing": sum(gaps), "longest_stall": max(gaps)}

    paint = viewer.layers.selection.active
    middle = paint.data_to_world(np.divide(paint.data.shape, 2))
    figures["click_to_count"] = timed(
        lambda: dock.workspace.click(middle), lambda: session.state.is_counted
    )
    run_until(idle)
    dock.steps.review.click()
    run_until(idle)
    rounds = [timed_verdict(dock, window, accept=number % 2 == 0) for number in range(ROUNDS)]
    if errors := [notice.text for notice in session.state.notices.values() if notice.is_error]:
        raise SystemExit(errors[0])
    figures["found"] = len(session.state.count.found)
    viewer.close()
    for name, times in zip(("question", "canvas", "count"), np.transpose(rounds), strict=True):
        figures[f"{name}_first"] = np.median(times[:COMPARED])
        figures[f"{name}_last"] = np.median(times[-COMPARED:])
    return figures


def timed_verdict(dock: Any, window: Any, accept: bool) -> list[float]:
    """Milliseconds until the next question shows in the dock, and on the canvas, and the count."""
    from napari_bpt_retrieval.plugin.model.gallery import thumbnail_key

    session, page, times = dock.session, dock.review, []
    before, start = session.state.preview, time.perf_counter()

    def has_question() -> bool:
        state, hit = session.state, session.state.view.selected
        return hit is not None and thumbnail_key(state, hit) in state.thumbnails

    (page.accept if accept else page.reject).click()
    for done, widget in (
        (has_question, dock),
        (lambda: session.state.preview is not before, window),
        (lambda: session.state.is_counted, dock),
    ):
        if not done():
            run_until(done)
        widget.repaint()
        times.append(1000 * (time.perf_counter() - start))
    run_until(lambda: not session.scheduler.busy)
    return times


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("images_dir", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    arguments = parser.parse_args()
    os.environ["NAPARI_CONFIG"] = ""  # neither read nor change the user's settings
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "images"
        copy_images(arguments.images_dir, folder, arguments.images)
        figures = {name: round(value) for name, value in measure(folder).items()}
    for name, value in figures.items():
        target = f"(target: {TARGETS[name]})" if name in TARGETS else ""
        print(f"{name:28} {value:7}  {target}")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
