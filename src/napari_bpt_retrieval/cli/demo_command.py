"""`bpt-retrieval demo`."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from napari_bpt_retrieval.cli.console import show, tell
from napari_bpt_retrieval.cli.hit_tables import show_hits
from napari_bpt_retrieval.cli.index_commands import build
from napari_bpt_retrieval.cli.options import option, switch
from napari_bpt_retrieval.demo import default_demo_folder, make_demo

_HITS = 14
_QT_BINDINGS = ("PyQt6", "PySide6", "PyQt5")
# Qt aborts the process that asks for a window where there can be none, so another one asks.
_PROBE = (
    "from qtpy.QtGui import QGuiApplication, QOpenGLContext\n"
    "application = QGuiApplication([])\n"
    "raise SystemExit(not QOpenGLContext().create())"
)


def demo(
    folder: Annotated[
        Path | None, option("DIR", "Where its files go. Left out, your cache.")
    ] = None,
    headless: Annotated[bool, switch("--headless", "Print the hits, and open no window.")] = False,
) -> None:
    """Make a small collection of photos, index it, and open napari on a painted query.

    With no display it prints the hits and writes a contact sheet. Nothing is downloaded.
    """
    files = make_demo(folder or default_demo_folder())
    tell(f"Indexing {files.folder} (the first run also compiles the search)")
    collection = build(files.folder)
    obstacle = None if headless else _find_obstacle()
    if not (headless or obstacle):
        from napari_bpt_retrieval.plugin.launch import show_demo

        tell("Opening napari")
        show_demo(files)
        return
    if obstacle:
        tell(f"Not opening napari: {obstacle}.")
    results = collection.search(files.image, files.labels, top=_HITS, per_image=1)
    show(f"Query: hair (1), face (2) and mission patch (3), in {len(collection)} photos")
    show_hits(results, results.part_names)
    (sheet,) = results.export(files.image.parent / "demo-hits", ["sheet"], overwrite=True)
    show(f"Contact sheet: {sheet}")


def _find_obstacle() -> str | None:
    displays = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform not in ("win32", "darwin") and not displays:
        return "there is no display"
    if not any(find_spec(binding) for binding in _QT_BINDINGS):
        return "no Qt binding is installed; this package's `all` extra brings one"
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, check=False)
    return "Qt cannot open a window with OpenGL on this display" if probe.returncode else None
