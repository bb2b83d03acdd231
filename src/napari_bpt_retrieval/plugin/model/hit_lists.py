"""Lists of hits that agree with the marks, also with those made since the search ran."""

from collections.abc import Sequence
from threading import Event

from napari_bpt_retrieval import Hit, Results
from napari_bpt_retrieval.engine.search import ImageKey, Mark


def image_of(hit: Hit) -> ImageKey:
    return hit.image


def _drawn(hits: list[Hit]) -> list[Hit]:
    """Draw and explain the hits now; they keep both, so the main thread never waits for them."""
    for hit in hits:
        _ = hit.key, hit.regions
    return hits


class HitLists:
    """The views of one set of results. Slow, and remembers what it has found: for workers."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.images = results.searched_images
        self.suggested_cutoff = results.suggested_cutoff
        self._within: tuple[float, Results] | None = None
        self._in_image: tuple[tuple[ImageKey, float], Results] | None = None

    @property
    def exhausted(self) -> bool:
        top = self.results.request.top
        return top is None or len(self.results) < top

    @property
    def reach(self) -> float:
        """The distance of the farthest hit that the search found by itself."""
        return max((hit.distance for hit in self.results if not hit.grade), default=0.0)

    def ranked(self, marks: Sequence[Mark]) -> list[Hit]:
        return _drawn(self.results.reviewed(marks, keep_rejected=True))

    def accepted(self, marks: Sequence[Mark]) -> list[Hit]:
        return sorted(self.results.hits_for(marks), key=lambda hit: hit.distance)

    def within(self, cutoff: float, marks: Sequence[Mark], stop: Event) -> list[Hit]:
        """All that is accepted, and all within the cut-off that is not rejected."""
        known = self._within
        if known is None or known[0] < cutoff:
            known = cutoff, self.results.rerun(top=None, cutoff=cutoff, stop=stop)
            self._within = known
        hits = known[1].reviewed(marks)
        return [hit for hit in hits if hit.grade or hit.is_example or hit.distance <= cutoff]

    def in_image(
        self, image: ImageKey, cutoff: float | None, marks: Sequence[Mark], stop: Event
    ) -> list[Hit]:
        """The image's hits up to the cut-off, or else as far as the loaded ones reach."""
        limit = self.reach if cutoff is None else cutoff
        known = self._in_image
        if known is None or known[0] != (image, limit):
            found = self.results.rerun(
                top=None, per_image=None, cutoff=limit, within=frozenset([image]), stop=stop
            )
            self._in_image = known = (image, limit), found
        return _drawn(known[1].reviewed(marks, keep_rejected=True))
