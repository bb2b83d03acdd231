"""Opening the dock from code."""

import napari
from napari.layers import Layer

from napari_bpt_retrieval.demo import Demo
from napari_bpt_retrieval.plugin.contributions import make_demo_layers
from napari_bpt_retrieval.plugin.dock import SearchDock
from napari_bpt_retrieval.plugin.model.review import go_to
from napari_bpt_retrieval.plugin.model.state import Step


def open_dock(viewer: napari.Viewer) -> SearchDock:
    """The viewer's dock, which is opened or brought into view if need be."""
    for widget in viewer.window.dock_widgets.values():
        if isinstance(widget, SearchDock):
            if holder := widget.parentWidget():
                holder.show()
            return widget
    dock: SearchDock = viewer.window.add_plugin_dock_widget("napari-bpt-retrieval")[1]
    return dock


def open_demo(viewer: napari.Viewer, demo: Demo) -> SearchDock:
    """Show the demo's painted query, and search its folder."""
    dock = open_dock(viewer)
    for data, options, kind in make_demo_layers(demo):
        viewer.add_layer(Layer.create(data, options, kind))
    dock.workspace.search()
    dock.session.do(go_to, Step.RANKING)
    return dock


def show_demo(demo: Demo) -> None:
    """Open napari on the demo, and return when the user closes it."""
    viewer = napari.Viewer()
    open_demo(viewer, demo)
    napari.run()
