"""Descriptors: each describes nodes and a query region, and measures their distance."""

from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.block import Block, JoinedArrays
from napari_bpt_retrieval.engine.descriptors.structure import Arrays, describe_structure

__all__ = [
    "Arrays",
    "Block",
    "Descriptor",
    "JoinedArrays",
    "Matching",
    "Specimen",
    "describe_structure",
]
