"""Search: scan, layout matching, masks and feedback."""

from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.plan import RegionMatch
from napari_bpt_retrieval.engine.search.query.pieces import suggest_smallest_object
from napari_bpt_retrieval.engine.search.query.query_image import Example, Picks, QueryImage
from napari_bpt_retrieval.engine.search.query.sketching import sketch
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.searching import Search
from napari_bpt_retrieval.engine.search.settings import SearchSettings

__all__ = [
    "Catalogue",
    "Example",
    "Hit",
    "ImageKey",
    "Mark",
    "Picks",
    "QueryImage",
    "RegionMatch",
    "Request",
    "Search",
    "SearchSettings",
    "sketch",
    "suggest_smallest_object",
]
