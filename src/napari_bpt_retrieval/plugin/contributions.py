"""The manifest's sample data and reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval import RetrievalError
from napari_bpt_retrieval.demo import Demo, default_demo_folder, make_coins, make_demo
from napari_bpt_retrieval.frontend import SEARCH_SUFFIX
from napari_bpt_retrieval.images import open_source, read_example
from napari_bpt_retrieval.plugin.layers.roles import query_style, tag

LayerData = tuple[Any, dict[str, Any], str]


def sample_query() -> list[LayerData]:
    """A painted query. The dock takes it up, with the folder of photos that goes with it."""
    return make_demo_layers(make_demo(default_demo_folder()))


def sample_coins() -> list[LayerData]:
    """The first of the trays, to click on. The dock takes it up, with their folder."""
    folder = make_coins(default_demo_folder())
    first = min(folder.glob("tray*.png"))
    source = open_source(first)
    pixels = source.read(source.planes[0].plane).values
    return _make_query_layers(pixels, np.zeros(pixels.shape[:2]), first.stem, folder)


def make_demo_layers(demo: Demo) -> list[LayerData]:
    source, plane, labels = read_example(demo.image, demo.labels)
    return _make_query_layers(source.read(plane).values, labels, "example", demo.folder)


def _make_query_layers(pixels: Any, labels: Any, name: str, folder: Path) -> list[LayerData]:
    paint = {"name": f"query on {name}", "metadata": tag("query", folder=str(folder))}
    image = pixels, {"name": name, "rgb": True}, "image"
    return [image, (labels.astype(np.uint8), paint | query_style(), "labels")]


def get_reader(path: str | list[str]) -> Callable[[str], list[tuple[None]]] | None:
    return _open_search if isinstance(path, str) and path.lower().endswith(SEARCH_SUFFIX) else None


def _open_search(path: str) -> list[tuple[None]]:
    from napari import current_viewer

    from napari_bpt_retrieval.plugin.launch import open_dock
    from napari_bpt_retrieval.plugin.model.archive import open_search

    viewer = current_viewer()
    if viewer is None:
        raise RetrievalError("A saved search opens in a napari window. Open one first.")
    open_dock(viewer).session.do(open_search, Path(path).absolute())
    return [(None,)]  # napari's sign for "read, and no layers to add": the dock adds them
