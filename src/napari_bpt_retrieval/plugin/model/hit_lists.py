"""Lists of hits that agree with the marks, also with those made since the search ran."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from threading import Event

import numpy as np

from napari_bpt_retrieval import Hit, Results
from napari_bpt_retrieval.engine.search import ImageKey, Mark


def image_of(hit: Hit) -> ImageKey:
    return hit.path.as_posix(), hit.plane


def same_object(first: Mark, second: Mark) -> bool:
    """Whether two masks in one image share most of the smaller, and a fair part of the larger."""
    corner = np.maximum(first.box[:2], second.box[:2])
    end = np.minimum(first.box[2:], second.box[2:])
    if (first.path, first.plane) != (second.path, second.plane) or np.any(end <= corner):
        return False
    one, other = (
        mark.crop[tuple(map(slice, corner - mark.box[:2], end - mark.box[:2]))] > 0
        for mark in (first, second)
    )
    smaller, larger = sorted(np.count_nonzero(mark.crop) for mark in (first, second))
    # An accepted mask keeps its pixels to itself, whereas a small rejected speck says
    # nothing about a large hit around it.
    needed = smaller if second.grade > 0 else larger
    return bool(np.count_nonzero(one & other) > needed / 2)


class HitLists:
    """The views of one set of results. Slow, and remembers what it has found: for workers."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.images = results.searched_images
        self.suggested_cutoff = results.suggested_cutoff
        self._of_mark: dict[Hashable, list[Hit]] = {}
        self._within: tuple[float, Sequence[Hit]] | None = None
        self._in_image: tuple[tuple[ImageKey, float], Sequence[Hit]] | None = None

    @property
    def exhausted(self) -> bool:
        top = self.results.request.top
        return top is None or len(self.results) < top

    @property
    def reach(self) -> float:
        """The distance of the farthest hit that is loaded."""
        return max((hit.distance for hit in self.results), default=0.0)

    def ranked(self, marks: Sequence[Mark]) -> list[Hit]:
        return self._merge(self.results, marks)

    def accepted(self, marks: Sequence[Mark]) -> list[Hit]:
        return self.results.hits_for(marks)

    def within(self, cutoff: float, marks: Sequence[Mark], stop: Event) -> list[Hit]:
        """All that is accepted, and all within the cut-off that is not rejected."""
        known = self._within
        if known is None or known[0] < cutoff:
            known = cutoff, self.results.rerun(top=None, cutoff=cutoff, stop=stop)
            self._within = known
        grades = {mark.key: mark.grade for mark in marks}
        return [
            hit
            for hit in self._merge([hit for hit in known[1] if hit.distance <= cutoff], marks)
            if grades.get(hit.key, 0) >= 0
        ]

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
            self._in_image = known = (image, limit), [h for h in found if image_of(h) == image]
        return self._merge(known[1], [mark for mark in marks if (mark.path, mark.plane) == image])

    def _merge(self, hits: Sequence[Hit], marks: Sequence[Mark]) -> list[Hit]:
        """Put accepted masks in the place of their near copies, and drop those of rejected ones.

        An accepted mask with no such place, like a missed object, comes first.
        """
        listed = {hit.key for hit in hits}
        marked = {mark.key for mark in marks}
        unlisted = defaultdict(list)
        for mark in marks:
            if mark.key not in listed:
                unlisted[mark.path, mark.plane].append(mark)
        merged: dict[Hashable, Hit] = {}
        for hit in hits:
            rivals = () if hit.key in marked else unlisted.get(image_of(hit), ())
            twins = [mark for mark in rivals if same_object(hit.mark(), mark)]
            merged.update((each.key, each) for each in (self._hits_for(twins) if twins else [hit]))
        added = [mark for group in unlisted.values() for mark in group if mark.key not in merged]
        return [*self._hits_for(added), *merged.values()]

    def _hits_for(self, marks: Sequence[Mark]) -> list[Hit]:
        accepted = [mark for mark in marks if mark.grade > 0]
        for mark in accepted:
            if mark.key not in self._of_mark:
                self._of_mark[mark.key] = self.results.hits_for([mark])
        return [hit for mark in accepted for hit in self._of_mark[mark.key]]
