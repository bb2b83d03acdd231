"""What one run of the search has given."""

from collections.abc import Iterable
from typing import NamedTuple

from napari_bpt_retrieval import Collection, Hit, Results


class Outcome(NamedTuple):
    """Results, and the state of the collection in which they were found."""

    collection: Collection
    results: Results


def prepared(hits: Iterable[Hit]) -> list[Hit]:
    """Draw and explain the hits now; they keep both, so the main thread never waits for them."""
    hits = list(hits)
    for hit in hits:
        _ = hit.key, hit.regions
    return hits
