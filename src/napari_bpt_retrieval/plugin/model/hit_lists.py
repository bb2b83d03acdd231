"""Lists of hits that agree with the marks, also with those made since the search ran."""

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
        self._of_mark: dict[Hashable, list[Hit]] = {}
        self._within: tuple[float, Sequence[Hit]] | None = None
        self._in_image: tuple[tuple[ImageKey, float], Sequence[Hit]] | None = None

    @property
    def exhausted(self) -> bool:
        top = self.results.request.top
        return top is None or len(self.results) < top

    @property
    def reach(self) -> float:
        """The distance of the farthest hit that the search found by itself."""
        return max((hit.distance for hit in self.results if not hit.grade), default=0.0)

    def ranked(self, marks: Sequence[Mark]) -> list[Hit]:
        return _drawn(self._merge(self.results, marks))

    def accepted(self, marks: Sequence[Mark]) -> list[Hit]:
        return sorted(self.results.hits_for(marks), key=lambda hit: hit.distance)

    def within(self, cutoff: float, marks: Sequence[Mark], stop: Event) -> list[Hit]:
        """All that is accepted, and all within the cut-off that is not rejected."""
        known = self._within
        if known is None or known[0] < cutoff:
            known = cutoff, self.results.rerun(top=None, cutoff=cutoff, stop=stop)
            self._within = known
        near = [hit for hit in known[1] if hit.distance <= cutoff]
        return self._merge(near, marks, with_rejected=False)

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
        own = [mark for mark in marks if (mark.path, mark.plane) == image]
        return _drawn(self._merge(known[1], own))

    def _merge(
        self, hits: Sequence[Hit], marks: Sequence[Mark], *, with_rejected: bool = True
    ) -> list[Hit]:
        """Put accepted masks in the place of their near copies, and drop those of rejected ones.

        An accepted mask with no such place, like a missed object, comes first.
        """
        grades = {mark.key: mark.grade for mark in marks}
        # A key needs the hit's pixels, so only hits in marked images are asked for theirs.
        unlisted: dict[ImageKey, dict[Hashable, Mark]] = {}
        for mark in marks:
            unlisted.setdefault((mark.path, mark.plane), {})[mark.key] = mark
        for hit in hits:
            if image_of(hit) in unlisted:
                unlisted[image_of(hit)].pop(hit.key, None)
        homeless = {key: mark for group in unlisted.values() for key, mark in group.items()}
        merged: list[Hit] = []
        for hit in hits:
            rivals = unlisted.get(image_of(hit))
            if rivals is not None and hit.key in grades:
                merged += [hit] if with_rejected or grades[hit.key] > 0 else []
            elif twins := [m for m in (rivals or {}).values() if same_object(hit.mark(), m)]:
                merged += self._hits_for([m for m in twins if homeless.pop(m.key, None)])
            else:
                merged.append(hit)
        return [*self._hits_for(list(homeless.values())), *merged]

    def _hits_for(self, marks: Sequence[Mark]) -> list[Hit]:
        accepted = [mark for mark in marks if mark.grade > 0]
        for mark in accepted:
            if mark.key not in self._of_mark:
                self._of_mark[mark.key] = self.results.hits_for([mark])
        return [hit for mark in accepted for hit in self._of_mark[mark.key]]
