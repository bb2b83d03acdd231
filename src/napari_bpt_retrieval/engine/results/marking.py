"""Teaching a search by verdicts and by mended masks."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.mending import Mend, Mender
from napari_bpt_retrieval.engine.mending.stack_mender import StackMender
from napari_bpt_retrieval.engine.results.ranked import RankedHits, resolve_images
from napari_bpt_retrieval.engine.search import Hit, ImageKey, Mark
from napari_bpt_retrieval.engine.search.locating import locate_mark
from napari_bpt_retrieval.engine.search.questions import questions


class MarkableHits(RankedHits):
    """The part of `Results` that asks questions and takes marks."""

    def questions(self, count: int = 10, *, stop: threading.Event | None = None) -> list[Hit]:
        """Return the unmarked hits whose verdicts would teach most, whatever `top` is.

        Parameters
        ----------
        count
            How many to return. There are fewer if the collection has no more.
        """
        if not (count >= 0 and count == int(count)):
            raise SettingsError(f"count is {count!r}; give a whole number of questions.")
        return questions(self._fit(stop), int(count), stop) if count else []

    def refine(
        self,
        accepted: Iterable[Hit] = (),
        rejected: Iterable[Hit] = (),
        *,
        marks: Iterable[Mark] = (),
        stop: threading.Event | None = None,
    ) -> Self:
        """Search again, having learned from these verdicts and all earlier ones.

        Parameters
        ----------
        accepted, rejected
            Hits that are the thing, and hits that are not.
        marks
            Graded verdicts, such as `hit.mark(0.5)`, or masks of your own. A later verdict on the
            same object replaces an earlier one.
        """
        liked, disliked = [hit.mark(1) for hit in accepted], [hit.mark(-1) for hit in rejected]
        if {mark.key for mark in liked} & {mark.key for mark in disliked}:
            raise QueryError("A hit is both accepted and rejected. Give it one verdict.")
        marks = (*self.request.marks, *self.located([*liked, *disliked, *marks]))
        return self._run(replace(self.request, marks=marks), stop)

    def mender(self, image: ImageKey, hits: Iterable[Hit] | None = None) -> Mender:
        """Return what mends the masks in one image by clicks.

        Parameters
        ----------
        image
            Its (path, plane), as `hit.image` gives them. In a z-stack, the mender's points are
            (slice, row, column).
        hits
            What it holds. Left out, what is found there.
        """
        (image,) = resolve_images([image], self._fitted.catalogue)
        hits = self.rerun(within=[image]).found() if hits is None else hits
        if stack := self.stack_of(image):
            return StackMender(self._search, stack, hits)
        return Mender(self._search, image, hits)

    def mended(self, mend: Mend, *, stop: threading.Event | None = None) -> Self:
        """Search again with the masks of a `mend` accepted in place of those that they replace."""
        marks = tuple(mark for mark in self.request.marks if mark.key not in mend.withdrawn)
        return self._run(replace(self.request, marks=(*marks, *mend.marks)), stop)

    def located(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return `marks` tied to the pixels that they are on, under their images' present names.

        Searching does this by itself. Call it for marks of your own that you keep for later.
        """
        return [locate_mark(mark, self._fitted.catalogue) for mark in marks]

    def unplaced(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return those of `marks` whose image is not in this collection, or has changed."""
        placer = self._search.placer.renew()
        return [mark for mark in self.located(marks) if not placer.tile_under(mark)]

    def hits_for(self, marks: Iterable[Mark]) -> list[Hit]:
        """Return the accepted ones among `marks` as hits, without a new search."""
        return self._search.selection(None).accepted(
            self._search.match_hit_axes(self.located(marks))
        )

    def reviewed(self, marks: Iterable[Mark], *, keep_rejected: bool = False) -> list[Hit]:
        """Return these hits with further verdicts applied, but without learning from them.

        Parameters
        ----------
        marks
            An accepted mask takes the place of the hit on the same object, or else comes first. A
            rejected one removes that hit.
        keep_rejected
            Leave a hit in the list if its very mask is rejected, so that it can be shown as such.
        """
        search = self._search
        placed = search.match_hit_axes(
            filter(search.placer.renew().tile_under, self.located(marks))
        )
        standing = {mark.key for mark in search.overlap.standing(placed)}
        placed = [mark for mark in placed if mark.key in standing]
        return search.selection(self.request.within).apply_verdicts(self, placed, keep_rejected)
