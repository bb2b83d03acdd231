"""What the dock knows and does, with no Qt and no napari."""
