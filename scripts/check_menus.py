"""Open napari as a user would, and open the installed plugin from its menus."""

import napari
from qtpy.QtGui import QAction
from qtpy.QtWidgets import QMenu


def entries(menu: QMenu, trail: str = "") -> dict[str, QAction]:
    found = {}
    for action in menu.actions():
        name = f"{trail}{action.text().replace('&', '')}"
        submenu = action.menu()
        found |= entries(submenu, f"{name} > ") if submenu else {name: action}
    return found


def main() -> None:
    viewer = napari.Viewer()
    menus = entries(viewer.window.main_menu)
    for place, text in [
        ("File > Open Sample", "Painted query"),
        ("File > Open Sample", "Trays of coins"),
        ("Layers > Segment", "Region search"),
        ("Plugins", "Region search"),
    ]:
        [name] = [name for name in menus if name.startswith(place) and text in name]
        print("Found", name)
    menus[name].trigger()
    if not any("Region search" in title for title in viewer.window.dock_widgets):
        raise SystemExit("The Plugins menu did not open the dock.")
    viewer.close()


if __name__ == "__main__":
    main()
