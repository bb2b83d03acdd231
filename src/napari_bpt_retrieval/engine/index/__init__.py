"""The stored, incremental index of a collection."""

from napari_bpt_retrieval.engine.index.build import build_index, index_arrays
from napari_bpt_retrieval.engine.index.indexer import Progress
from napari_bpt_retrieval.engine.index.location import find_index, stored_settings
from napari_bpt_retrieval.engine.index.records import Item
from napari_bpt_retrieval.engine.index.runner import cluster_executor
from napari_bpt_retrieval.engine.index.segment import Segment
from napari_bpt_retrieval.engine.index.settings import IndexSettings
from napari_bpt_retrieval.engine.index.snapshot import Index, IndexInfo, open_index

__all__ = [
    "Index",
    "IndexInfo",
    "IndexSettings",
    "Item",
    "Progress",
    "Segment",
    "build_index",
    "cluster_executor",
    "find_index",
    "index_arrays",
    "open_index",
    "stored_settings",
]
