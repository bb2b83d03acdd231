"""Choosing the hits whose verdicts would teach most."""

import threading

from napari_bpt_retrieval.engine.search import pipeline
from napari_bpt_retrieval.engine.search.hits import Hit


def questions(search: pipeline.Search, count: int, stop: threading.Event | None) -> list[Hit]:
    """Return up to `count` unmarked hits, those nearest to even odds first."""
    cutoffs = dict.fromkeys(search.classes, float("inf"))
    hits = pipeline.rank(search, 20 * count, cutoffs, search.request.within, None, stop).hits
    unmarked = [hit for hit in hits if not (hit.grade or hit.is_example)]
    return sorted(unmarked, key=lambda hit: abs(hit.probability - 0.5))[:count]
