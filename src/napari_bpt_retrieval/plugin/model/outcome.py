"""What one run of the search has given."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

from napari_bpt_retrieval import Check, Collection, Hit, Results


class Outcome(NamedTuple):
    """Results, and the state of the collection in which they were found."""

    collection: Collection
    results: Results

    def with_checks(self, checks: tuple[Check, ...], stop: threading.Event) -> Results:
        """The results, brought up to checks that the search has not caught up with."""
        results = self.results
        return results if results.checks == checks else results.rerun(checks=checks, stop=stop)


def prepared(hits: Iterable[Hit]) -> list[Hit]:
    """Draw and explain the hits now; they keep both, so the main thread never waits for them."""
    hits = list(hits)
    for hit in hits:
        _ = hit.key, hit.regions
    return hits
