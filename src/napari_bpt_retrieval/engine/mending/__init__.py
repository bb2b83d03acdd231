"""Mending masks by clicks: adding, splitting and joining objects, and changing their pieces."""

from napari_bpt_retrieval.engine.mending.mender import Mend, Mender

__all__ = ["Mend", "Mender"]
