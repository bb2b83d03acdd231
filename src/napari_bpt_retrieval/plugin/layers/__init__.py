"""Keeps napari's layers and the model in step. No Qt."""
