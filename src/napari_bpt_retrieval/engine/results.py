"""The hits of one search, and what can be done with them."""

import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from napari_bpt_retrieval.engine import export
from napari_bpt_retrieval.engine.errors import ExportError, QueryError
from napari_bpt_retrieval.engine.search import Hit, ImageKey, Mark, Search, SearchSettings

if TYPE_CHECKING:
    import pandas as pd


class Results(Sequence[Hit]):
    """Hits, best first, after any that the user has accepted.

    Results keep the index and the distance scales that they were made with, so that ξ and a
    cut-off mean the same while indexing goes on.

    Attributes
    ----------
    request
        What was searched, with its marks and scales.
    proven
        False if an image reached the limit on steps: then these are the best hits found.
    stale
        Files that were left out because they have changed since they were indexed.
    unplaced_marks
        Marks whose image is not in this collection, or has changed.
    """

    def __init__(
        self, search: Search, executor: Executor | None = None, stop: threading.Event | None = None
    ) -> None:
        self._search, self._executor = search, executor
        self._hits, self.proven, self.stale = search.rank(executor, stop)
        self.request = search.request
        self.unplaced_marks = search.unplaced_marks
        self.index_snapshot = search.catalogue.index
        self.method = search.catalogue.method

    def __len__(self) -> int:
        return len(self._hits)

    @overload
    def __getitem__(self, rank: int) -> Hit: ...
    @overload
    def __getitem__(self, rank: slice) -> list[Hit]: ...
    def __getitem__(self, rank: int | slice) -> Hit | list[Hit]:
        return self._hits[rank]

    def __repr__(self) -> str:
        return f"<Results: {len(self)} hits{'' if self.proven else ', best found, not proven'}>"

    def _repr_html_(self) -> str:
        return export.sheet_html(self, self.request.examples[0])

    @property
    def settings(self) -> SearchSettings:
        """The settings in force, with any weights that feedback has learned."""
        return self.request.settings

    @property
    def accepted(self) -> list[Hit]:
        """The hits that the user has accepted."""
        return [hit for hit in self if hit.grade > 0]

    @property
    def searched_images(self) -> list[ImageKey]:
        """Each image that was searched, as (path, plane)."""
        within, stale = self.request.within, set(self.stale)
        images = self.index_snapshot.images()
        return [key for key in images if key[0] not in stale and (within is None or key in within)]

    @cached_property
    def suggested_cutoff(self) -> float | None:
        """The distance that best parts accepted marks from rejected ones; None without marks."""
        return self._search.suggested_cutoff()

    def refine(
        self,
        accepted: Iterable[Hit] = (),
        rejected: Iterable[Hit] = (),
        *,
        marks: Iterable[Mark] = (),
        stop: threading.Event | None = None,
    ) -> "Results":
        """Search again, having learned from these verdicts and all earlier ones.

        `marks` are graded verdicts (`hit.mark(0.5)`) or masks of the user's own. A later verdict
        on the same mask replaces an earlier one.
        """
        liked, disliked = [hit.mark(1) for hit in accepted], [hit.mark(-1) for hit in rejected]
        if {mark.key for mark in liked} & {mark.key for mark in disliked}:
            raise QueryError("A hit is both accepted and rejected. Give it one verdict.")
        request = self._search.taught_by([*liked, *disliked, *marks], stop)
        search = Search(self._search.catalogue, request, stop, self._search)
        return Results(search, self._executor, stop)

    def rerun(self, *, stop: threading.Event | None = None, **changes: Any) -> "Results":
        """Search again with some fields of `request` changed, such as `top` or `settings`.

        `rerun(top=None, cutoff=d)` gives every hit up to the distance d.
        """
        request = replace(self.request, **changes)
        search = Search(self._search.catalogue, request, stop, self._search)
        return Results(search, self._executor, stop)

    def hits_for(self, marks: Iterable[Mark]) -> list[Hit]:
        """Return the accepted ones among `marks` as hits, without a new search."""
        return self._search.hits_for(marks)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save the query, settings, scales and marks; `load_search` reads them."""
        index = self.index_snapshot
        export.save_search(path, self.request, index.folder, index.settings, overwrite=overwrite)

    def export(
        self,
        out_dir: str | os.PathLike[str],
        formats: Sequence[str] = export.FORMATS,
        which: Literal["accepted", "all"] = "all",
        overwrite: bool = False,
    ) -> list[Path]:
        """Write masks and measurements into a folder, and return the files.

        "all" is every hit within the request's cut-off if it has one, and else those listed.
        """
        if which not in ("accepted", "all"):
            raise ExportError(f'which is {which!r}; give "accepted" or "all".')
        hits: Sequence[Hit] = self.accepted if which == "accepted" else self
        if which == "all" and self.request.cutoff is not None and self.request.top is not None:
            hits = self.rerun(top=None)
        return export.export_hits(
            hits,
            out_dir,
            formats=formats,
            images=self.searched_images,
            example=self.request.examples[0],
            overwrite=overwrite,
        )

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the hits' measurements, as in the exported CSV."""
        import pandas as pd

        return pd.DataFrame(export.measurements(self))
