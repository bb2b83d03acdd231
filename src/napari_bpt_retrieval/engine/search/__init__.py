"""Search. `pipeline` reads from top to bottom; the packages here are its stages."""

from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.checks import Check, Frame
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.query.pieces import suggest_smallest_object
from napari_bpt_retrieval.engine.search.query.query_image import Example, Picks, QueryImage
from napari_bpt_retrieval.engine.search.query.reader import ClassQuery
from napari_bpt_retrieval.engine.search.query.sketching import sketch
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionMatch
from napari_bpt_retrieval.engine.search.settings import SearchSettings

__all__ = [
    "Catalogue",
    "Check",
    "ClassQuery",
    "Example",
    "Frame",
    "Hit",
    "ImageKey",
    "Mark",
    "Method",
    "Picks",
    "QueryImage",
    "RegionMatch",
    "Request",
    "SearchSettings",
    "sketch",
    "suggest_smallest_object",
]
