"""Paint a thing in one image, and get it back, with masks, from a whole collection."""

from napari_bpt_retrieval.engine.collection import Collection, warm_up
from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export import load_search
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.results import Results
from napari_bpt_retrieval.engine.search import (
    ClassQuery,
    Example,
    Hit,
    Mark,
    Method,
    QueryImage,
    Request,
    SearchSettings,
    sketch,
    suggest_smallest_object,
)

__all__ = [
    "ClassQuery",
    "Collection",
    "Example",
    "Hit",
    "IndexSettings",
    "Mark",
    "Method",
    "QueryImage",
    "Request",
    "Results",
    "RetrievalError",
    "SearchSettings",
    "load_search",
    "sketch",
    "suggest_smallest_object",
    "warm_up",
]
