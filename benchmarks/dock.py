"""How promptly the dock responds, in a real napari window.

    xvfb-run -a -s "-screen 0 1366x768x24" python benchmarks/dock.py IMAGES_DIR [--images 1000]

The images are copied to a temporary folder, and the middle of the first is clicked. After each of
30 verdicts it times the next question in the dock, the same on the canvas, and the new count. Then
it adds, selects and removes an object in some frames under Check, until the canvas shows that.
Each time is given by the clock, and as the processor time of the main thread and of all threads,
which a busy computer changes less. The last line is JSON, in milliseconds.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from common.console import argument_parser

TICK_MS = 5
ROUNDS, COMPARED = 30, 5  # verdicts in all, and those at either end whose median is given
FRAMES = 9
CLOCKS = {"clock": time.perf_counter, "main thread": time.thread_time, "all": time.process_time}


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


def now() -> np.ndarray:
    return 1000 * np.array([clock() for clock in CLOCKS.values()])


def timed(action: Callable[[], object], *stages: tuple[Callable[[], object], Any]) -> np.ndarray:
    """Return the times from `action` until each stage's condition holds and its widget is drawn."""
    start, times = now(), []
    action()
    for done, widget in stages:
        if not done():
            run_until(done)
        widget.repaint()
        times.append(now() - start)
    return np.array(times)


def measure(folder: Path) -> dict[str, Any]:
    import napari
    from qtpy.QtWidgets import QApplication, QMainWindow

    viewer = napari.Viewer()
    viewer.window.set_geometry(0, 0, 1366, 768)
    settled = time.perf_counter() + 2
    run_until(lambda: time.perf_counter() > settled)
    window = next(each for each in QApplication.topLevelWidgets() if isinstance(each, QMainWindow))

    # Nothing of the plugin is imported before this, as for a user.
    open_dock = partial(viewer.window.add_plugin_dock_widget, "napari-bpt-retrieval")
    figures = {"open_dock": timed(open_dock, (lambda: True, window))[0]}
    (dock,) = viewer.window.dock_widgets.values()
    session = dock.session

    from napari_bpt_retrieval import IndexSettings
    from napari_bpt_retrieval.plugin.model import archive, library

    archive.user_data_path = lambda *_, **__: folder.parent
    settle(dock)
    # napari's first layer takes seconds, with or without the dock.
    viewer.layers.remove(viewer.add_labels(np.zeros((2, 2), np.uint8)))
    settle(dock)
    session.do(library.choose, folder, IndexSettings())
    figures["longest_stall_indexing"] = [max(settle(dock))]

    paint = viewer.layers.selection.active
    click = partial(dock.workspace.click, paint.data_to_world(np.divide(paint.data.shape, 2)))
    stages = (paint.data.any, window), (lambda: session.state.is_counted, dock)
    figures["example_click"], figures["click_to_count"] = timed(click, *stages)
    settle(dock)
    dock.steps.review.click()
    settle(dock)
    rounds = np.array([timed_verdict(dock, window, number % 2 == 0) for number in range(ROUNDS)])
    for name, times in zip(("question", "canvas", "count"), rounds.swapaxes(0, 1), strict=True):
        figures[f"{name}_first"] = np.median(times[:COMPARED], axis=0)
        figures[f"{name}_last"] = np.median(times[-COMPARED:], axis=0)
    dock.steps.check.click()
    settle(dock)
    frames = np.median([timed_edits(dock, window) for _ in range(FRAMES)], axis=0)
    names = "add_in_dock", "add", "select", "remove", "finish_in_dock", "next_frame"
    if errors := [notice.text for notice in session.state.notices.values() if notice.is_error]:
        raise SystemExit(errors[0])
    viewer.close()
    return figures | dict(zip(names, frames, strict=True))


def settle(dock: Any) -> list[float]:
    return run_until(lambda: not dock.session.scheduler.busy)


def timed_verdict(dock: Any, window: Any, accept: bool) -> np.ndarray:
    """The times until the next question shows in the dock, and on the canvas, and the count."""
    from napari_bpt_retrieval.plugin.model.gallery import thumbnail_key

    session, before = dock.session, dock.session.state.preview

    def has_question() -> bool:
        state, hit = session.state, session.state.view.selected
        return hit is not None and thumbnail_key(state, hit) in state.thumbnails

    times = timed(
        (dock.review.accept if accept else dock.review.reject).click,
        (has_question, dock),
        (lambda: session.state.preview is not before, window),
        (lambda: session.state.is_counted, dock),
    )
    settle(dock)
    return times


def timed_edits(dock: Any, window: Any) -> np.ndarray:
    """Add an object, select it and remove it, and then finish the frame."""
    from scipy.ndimage import distance_transform_edt

    from napari_bpt_retrieval.plugin.model.state import State

    session, layer = dock.session, dock.workspace.sheet.layer
    free = distance_transform_edt(np.pad(layer.data == 0, 1))[1:-1, 1:-1]
    world = layer.data_to_world(np.unravel_index(free.argmax(), free.shape))

    def until_drawn(action: Callable[[], object]) -> np.ndarray:
        before = session.state.preview

        def is_drawn() -> bool:
            state = session.state
            return state.preview is not before and not state.pending & {"mend", "preview"}

        times = timed(action, (lambda: True, dock), (is_drawn, window))
        settle(dock)
        return times

    added = until_drawn(partial(dock.workspace.click, world))
    session.do(State.with_checking, selected=None)
    settle(dock)
    others = [until_drawn(partial(dock.workspace.click, world, k))[1] for k in ("left", "right")]
    sheet = session.state.checking.sheet
    has_next = (lambda: session.state.preview.sheet not in (None, sheet)), window
    finished = timed(dock.check.finish.click, (lambda: True, dock), has_next)
    settle(dock)
    return np.array([*added, *others, *finished])


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("images_dir", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    arguments = parser.parse_args()
    os.environ["NAPARI_CONFIG"] = ""  # neither read nor change the user's settings
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "images"
        copy_images(arguments.images_dir, folder, arguments.images)
        measured = measure(folder)
    figures = {name: dict(zip(CLOCKS, map(round, t), strict=False)) for name, t in measured.items()}
    for name, times in figures.items():
        print(f"{name:24}", *(f"{clock} {value:<8}" for clock, value in times.items()))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
