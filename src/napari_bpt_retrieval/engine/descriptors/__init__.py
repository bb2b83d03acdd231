"""Descriptors: each describes nodes and a query region, and measures their distance."""

from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Exemplar, Matching

__all__ = ["Descriptor", "Exemplar", "Matching"]
