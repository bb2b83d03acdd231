"""Indexing and search in plain Python: nothing here imports Qt or napari."""
