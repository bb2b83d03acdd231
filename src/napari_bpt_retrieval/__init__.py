"""Paint a thing in one image, and get it back, with masks, from a whole collection."""

from napari_bpt_retrieval.engine.collection import Collection, warm_up
from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export import FORMATS as EXPORT_FORMATS
from napari_bpt_retrieval.engine.export import SUFFIX as SEARCH_SUFFIX
from napari_bpt_retrieval.engine.export import SavedSearch, load_search, save_search, thumbnail
from napari_bpt_retrieval.engine.folder import Estimate, ImageFolder
from napari_bpt_retrieval.engine.images.grouping import Suggestion
from napari_bpt_retrieval.engine.index import (
    IndexSettings,
    Progress,
    cluster_executor,
    find_index,
    stored_settings,
)
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.mending import Mend, Mender
from napari_bpt_retrieval.engine.methods import get_method
from napari_bpt_retrieval.engine.models import DEVICE_NAMES, device_setting, set_device
from napari_bpt_retrieval.engine.recipes import METHOD_NAMES
from napari_bpt_retrieval.engine.results import Results
from napari_bpt_retrieval.engine.search import (
    Check,
    ClassQuery,
    Example,
    Frame,
    Hit,
    ImageKey,
    Mark,
    Method,
    QueryImage,
    Request,
    SearchSettings,
    sketch,
    suggest_smallest_object,
)
from napari_bpt_retrieval.engine.search.criteria import Filter, Threshold
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.request import MOST_CLASSES, PLAIN_CLASS
from napari_bpt_retrieval.engine.search.rois import Roi
from napari_bpt_retrieval.engine.search.settings import FEEDBACK_TERMS, WIDEST_MARGIN
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.search.volumes.examples import VolumeExample
from napari_bpt_retrieval.engine.tables import Tables
from napari_bpt_retrieval.engine.training.training import STEPS as TRAINING_STEPS

__all__ = [
    "DEVICE_NAMES",
    "EXPORT_FORMATS",
    "FEEDBACK_TERMS",
    "METHOD_NAMES",
    "MOST_CLASSES",
    "PLAIN_CLASS",
    "SEARCH_SUFFIX",
    "TRAINING_STEPS",
    "WIDEST_MARGIN",
    "Check",
    "ClassQuery",
    "Collection",
    "Estimate",
    "Example",
    "Filter",
    "Frame",
    "Hit",
    "ImageFolder",
    "ImageKey",
    "IndexSettings",
    "IndexedImage",
    "Mark",
    "Mask",
    "Mend",
    "Mender",
    "Method",
    "OverlapRule",
    "Progress",
    "QueryImage",
    "Request",
    "Results",
    "RetrievalError",
    "Roi",
    "SavedSearch",
    "SearchSettings",
    "Stack",
    "Suggestion",
    "Tables",
    "Threshold",
    "TrainedNetwork",
    "VolumeExample",
    "cluster_executor",
    "device_setting",
    "find_index",
    "get_method",
    "load_search",
    "save_search",
    "set_device",
    "sketch",
    "stored_settings",
    "suggest_smallest_object",
    "thumbnail",
    "warm_up",
]
