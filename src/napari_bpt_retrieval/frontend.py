"""What a front end, such as the dock, needs beyond the main API. A script seldom does."""

from napari_bpt_retrieval.engine.export import FORMATS as EXPORT_FORMATS
from napari_bpt_retrieval.engine.export import SUFFIX as SEARCH_SUFFIX
from napari_bpt_retrieval.engine.export import save_search
from napari_bpt_retrieval.engine.folder import Estimate
from napari_bpt_retrieval.engine.images.grouping import Suggestion
from napari_bpt_retrieval.engine.index import cluster_executor, find_index, stored_settings
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.models import DEVICE_NAMES, device_setting
from napari_bpt_retrieval.engine.recipes import METHOD_NAMES
from napari_bpt_retrieval.engine.search import Example, ImageKey
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.request import MOST_CLASSES, PLAIN_CLASS
from napari_bpt_retrieval.engine.search.rois import Roi
from napari_bpt_retrieval.engine.search.settings import FEEDBACK_TERMS, WIDEST_MARGIN
from napari_bpt_retrieval.engine.search.volumes.examples import VolumeExample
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
    "Estimate",
    "Example",
    "ImageKey",
    "IndexedImage",
    "OverlapRule",
    "Roi",
    "Stack",
    "Suggestion",
    "VolumeExample",
    "cluster_executor",
    "device_setting",
    "find_index",
    "save_search",
    "stored_settings",
]
