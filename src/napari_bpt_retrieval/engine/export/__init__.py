"""Keeping the work: masks and measurements for other programs, sheets, and saved searches."""

from napari_bpt_retrieval.engine.export.categories import LABEL_COLOURS, Colour, label_colour
from napari_bpt_retrieval.engine.export.exporting import FORMATS, export_hits
from napari_bpt_retrieval.engine.export.saved import SUFFIX, SavedSearch, load_search, save_search
from napari_bpt_retrieval.engine.export.sheets import render_html
from napari_bpt_retrieval.engine.export.thumbnails import thumbnail

__all__ = [
    "FORMATS",
    "LABEL_COLOURS",
    "SUFFIX",
    "Colour",
    "SavedSearch",
    "export_hits",
    "label_colour",
    "load_search",
    "render_html",
    "save_search",
    "thumbnail",
]
