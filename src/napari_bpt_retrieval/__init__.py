"""Paint a thing in one image, and get it back, with masks, from a whole collection."""

from napari_bpt_retrieval.engine.collection import Collection, warm_up
from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export import SavedSearch, load_search, thumbnail
from napari_bpt_retrieval.engine.folder import ImageFolder
from napari_bpt_retrieval.engine.index import IndexSettings, Progress
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.mending import Mend, Mender
from napari_bpt_retrieval.engine.methods import get_method
from napari_bpt_retrieval.engine.models import set_device
from napari_bpt_retrieval.engine.results import Results
from napari_bpt_retrieval.engine.search import (
    Check,
    ClassQuery,
    Frame,
    Hit,
    Mark,
    Method,
    QueryImage,
    Request,
    SearchSettings,
    sketch,
    suggest_smallest_object,
)
from napari_bpt_retrieval.engine.search.criteria import Filter, Threshold
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.tables import Tables

__all__ = [
    "Check",
    "ClassQuery",
    "Collection",
    "Filter",
    "Frame",
    "Hit",
    "ImageFolder",
    "IndexSettings",
    "Mark",
    "Mask",
    "Mend",
    "Mender",
    "Method",
    "Progress",
    "QueryImage",
    "Request",
    "Results",
    "RetrievalError",
    "SavedSearch",
    "SearchSettings",
    "Tables",
    "Threshold",
    "TrainedNetwork",
    "get_method",
    "load_search",
    "set_device",
    "sketch",
    "suggest_smallest_object",
    "thumbnail",
    "warm_up",
]
