"""The napari plugin: a Qt-free model, the layers that show it, and the dock."""
