"""The hits of one search, and what can be done with them."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from napari_bpt_retrieval.engine import export
from napari_bpt_retrieval.engine.errors import (
    ExportError,
    QueryError,
    SettingsError,
    TooManyHitsError,
)
from napari_bpt_retrieval.engine.export import Report
from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.counting import COUNT_COLUMNS, Coverage, Status, coverage
from napari_bpt_retrieval.engine.export.tables import Row
from napari_bpt_retrieval.engine.index import Progress
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mending import Mend, Mender
from napari_bpt_retrieval.engine.mending.stack_mender import StackMender
from napari_bpt_retrieval.engine.search import (
    Hit,
    ImageKey,
    Mark,
    Request,
    SearchSettings,
    pipeline,
)
from napari_bpt_retrieval.engine.search.locating import located
from napari_bpt_retrieval.engine.search.questions import questions

if TYPE_CHECKING:
    import pandas as pd

_NEEDS_NO_FIT = frozenset({"top", "per_image", "within", "cutoff"})


class Results(Sequence[Hit]):
    """Hits, best first, after any that the user has accepted and the examples themselves.

    Results keep the index and the distance scales that they were made with, so that ξ and a
    cut-off mean the same while indexing goes on.

    Attributes
    ----------
    request
        What was searched, with its marks and scales.
    proven
        False if an image reached the limit on steps: then these are the best hits found.
    passed_over
        Files whose hits were left out, because they have changed since they were indexed.
    unplaced_marks
        Marks whose image is not in this collection, or has changed. They are kept, and saved.
    """

    def __init__(
        self, search: pipeline.Search, ranking: pipeline.Ranking, executor: Executor | None
    ) -> None:
        self._search, self._executor = search, executor
        self._hits, self.proven, self.passed_over = ranking
        self._found: Results | None = None
        self.request = search.request
        self.unplaced_marks = tuple(self.unplaced(search.request.marks))
        self.index_snapshot = search.catalogue.index
        self.method = search.method

    @classmethod
    def of(
        cls, search: pipeline.Search, executor: Executor | None, stop: threading.Event | None
    ) -> "Results":
        """Rank a fitted search as its request asks."""
        request = search.request
        cutoffs = dict.fromkeys(
            search.classes, math.inf if request.cutoff is None else request.cutoff
        )
        ranking = pipeline.rank(search, request.top, cutoffs, request.within, executor, stop)
        return cls(search, ranking, executor)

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

    @cached_property
    def stale(self) -> tuple[str, ...]:
        """The files that have changed since they were indexed, whether they had hits or not."""
        return tuple(sorted({*self.passed_over, *self.index_snapshot.info().stale}))

    @property
    def searched_images(self) -> list[ImageKey]:
        """Each image that was searched, as (path, plane)."""
        within, stale = self._search.images(self.request.within), set(self.stale)
        images = dict.fromkeys(map(self._search.stacks.whole, self.index_snapshot.images()))
        return [key for key in images if key[0] not in stale and (within is None or key in within)]

    @property
    def image_count(self) -> int:
        """How many images were searched, changed ones included. A stack of volumes is one."""
        within = self._search.images(self.request.within)
        if within is not None:
            return len(within)
        return self.index_snapshot.image_count - self._search.stacks.further_slices

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order in which they were given."""
        return list(self._search.classes)

    @property
    def suggested_cutoffs(self) -> Mapping[str, float]:
        """For each class, the distance up to which `found` counts a hit if no cut-off is set."""
        least = self.request.least_cutoffs()
        return {
            name: max(each.calibration.cutoff, least.get(name, 0))
            for name, each in self._search.classes.items()
        }

    @property
    def suggested_cutoff(self) -> float:
        """The suggested cut-off of the first class."""
        return self.suggested_cutoffs[self.request.class_name]

    def found(self, *, stop: threading.Event | None = None) -> "Results":
        """Return every hit that counts as the thing, whatever `top` is.

        These are the accepted hits, the examples, and all others within the cut-off: the one that
        you have set, or else the suggested one.
        """
        if self._found is None:
            request, cutoffs = replace(self.request, top=None), self._cutoffs()
            search = replace(self._search, request=request)
            ranking = pipeline.rank(search, None, cutoffs, request.within, self._executor, stop)
            self._found = Results(replace(search, request=self.request), ranking, self._executor)
        return self._found

    def questions(self, count: int = 10, *, stop: threading.Event | None = None) -> list[Hit]:
        """Return the unmarked hits whose verdicts would teach most, whatever `top` is.

        Parameters
        ----------
        count
            How many to return. There are fewer if the collection has no more.
        """
        if not (count >= 0 and count == int(count)):
            raise SettingsError(f"count is {count!r}; give a whole number of questions.")
        return questions(self._search, int(count), stop) if count else []

    def refine(
        self,
        accepted: Iterable[Hit] = (),
        rejected: Iterable[Hit] = (),
        *,
        marks: Iterable[Mark] = (),
        stop: threading.Event | None = None,
    ) -> "Results":
        """Search again, having learned from these verdicts and all earlier ones.

        Parameters
        ----------
        accepted, rejected
            Hits that are the thing, and hits that are not.
        marks
            Graded verdicts, such as `hit.mark(0.5)`, or masks of your own. A later verdict on the
            same mask replaces an earlier one.
        """
        liked, disliked = [hit.mark(1) for hit in accepted], [hit.mark(-1) for hit in rejected]
        if {mark.key for mark in liked} & {mark.key for mark in disliked}:
            raise QueryError("A hit is both accepted and rejected. Give it one verdict.")
        marks = self.located([*liked, *disliked, *marks])
        refined = self._run(pipeline.taught(self._search, marks, stop), stop)
        verdicts = {mark.key: mark.verdict for mark in self.request.marks}
        new = [mark for mark in marks if verdicts.get(mark.key) != mark.verdict]
        if self.request.cutoff is None and all(mark.grade > 0 for mark in new):
            with contextlib.suppress(TooManyHitsError):
                refined = refined._counting_no_fewer_than(
                    len(self.found(stop=stop).reviewed(new)), stop
                )
        return refined

    def _counting_no_fewer_than(self, count: int, stop: threading.Event | None) -> "Results":
        """Widen the suggested cut-offs, since nothing said that an earlier hit was wrong."""
        if len(self.found(stop=stop)) >= count:
            return self
        least = dict(self.suggested_cutoffs)
        for hit in self.rerun(top=count, stop=stop):
            if not (hit.grade or hit.is_example):
                least[hit.class_name] = max(least[hit.class_name], hit.distance)
        search = replace(self._search, request=self.request.with_least_cutoffs(least))
        return Results(
            search, pipeline.Ranking(self._hits, self.proven, self.passed_over), self._executor
        )

    def rerun(self, *, stop: threading.Event | None = None, **changes: Any) -> "Results":
        """Search again with some fields of `request` changed.

        Parameters
        ----------
        **changes
            Such as `top`, `per_image`, `settings`, `cutoff` or `marks`. `rerun(top=None, cutoff=d)`
            gives every hit up to the distance d. `within` takes hits, or (path, plane) pairs.
        """
        if changes.get("within") is not None:
            changes["within"] = images_of(changes["within"])
        request = replace(self.request, **changes)
        if changes.keys() <= _NEEDS_NO_FIT:
            return Results.of(replace(self._search, request=request), self._executor, stop)
        return self._run(request, stop)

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
        (image,) = images_of([image])
        hits = self.rerun(within=[image]).found() if hits is None else hits
        if stack := self.stack_of(image):
            return StackMender(self._search, stack, hits)
        return Mender(self._search, image, hits)

    def stack_of(self, image: ImageKey) -> Stack | None:
        """Return the z-stack that an image is, or is a slice of, if its hits are volumes."""
        return self._search.stacks.of(image)

    def mended(self, mend: Mend, *, stop: threading.Event | None = None) -> "Results":
        """Search again with a mend's masks accepted in place of those that they replace."""
        marks = tuple(mark for mark in self.request.marks if mark.key not in mend.withdrawn)
        search = replace(self._search, request=replace(self.request, marks=marks))
        return self._run(pipeline.taught(search, mend.marks, stop), stop)

    def located(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return marks tied to the pixels that they are on, and under their images' present names.

        Searching does this by itself. Call it for marks of your own that you keep for later.
        """
        return [located(mark, self._search.catalogue) for mark in marks]

    def unplaced(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return those of `marks` whose image is not in this collection, or has changed."""
        return [mark for mark in self.located(marks) if not self._search.placer.tiles_under(mark)]

    def hits_for(self, marks: Iterable[Mark]) -> list[Hit]:
        """Return the accepted ones among `marks` as hits, without a new search."""
        return self._search.selection(None).accepted(
            self._search.like_its_hits(self.located(marks))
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
        placed = filter(self._search.placer.tiles_under, self.located(marks))
        selection = self._search.selection(self.request.within)
        return selection.reviewed(self, self._search.like_its_hits(placed), keep_rejected)

    def _run(self, request: Request, stop: threading.Event | None) -> "Results":
        search = pipeline.fit(self._search.catalogue, self.method, request, stop, self._search)
        return Results.of(search, self._executor, stop)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save the query, settings, scales and marks; `load_search` reads them."""
        index = self.index_snapshot
        export.save_search(path, self.request, index.folder, index.settings, overwrite=overwrite)

    def export(
        self,
        out_dir: str | os.PathLike[str],
        formats: Sequence[str] = export.FORMATS,
        which: Literal["found", "accepted", "all"] = "all",
        overwrite: bool = False,
        *,
        marks: Iterable[Mark] = (),
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> list[Path]:
        """Write masks and measurements into a folder, and return the files.

        Parameters
        ----------
        out_dir
            The folder to write into.
        formats
            Some of "labels", "csv", "geojson", "rois", "coco" and "sheet".
        which
            "found" is what `found` returns. "all" is every hit within the request's cut-off if it
            has one, and else those listed. `counts.csv` always counts everything found.
        overwrite
            Whether to replace an earlier export in that folder.
        marks
            Further verdicts, which are applied as by `reviewed`.
        progress, stop
            As for `Collection.build`.
        """
        if which not in ("found", "accepted", "all"):
            raise ExportError(f'which is {which!r}; give "found", "accepted" or "all".')
        marks, listed = list(marks), self
        if which == "found" or (which == "all" and self.request.cutoff is not None):
            listed = self.found(stop=stop)
        hits = listed.reviewed(marks)
        return export.export_hits(
            [hit for hit in hits if hit.grade > 0] if which == "accepted" else hits,
            out_dir,
            self.report(marks, stop),
            formats=formats,
            overwrite=overwrite,
            progress=progress,
            stop=stop,
        )

    def report(self, marks: Sequence[Mark] = (), stop: threading.Event | None = None) -> Report:
        """Return what an export says of this search, besides its hits."""
        request, index, classes = self.request, self.index_snapshot, self._search.classes
        cutoffs = self._cutoffs()
        made_with = {
            "index_settings": index.settings.to_json(),
            "classes": [
                {"name": c.name, "cutoff": cutoffs[c.name], "settings": c.settings.to_json()}
                for c in request.classes
            ],
            "cutoff": request.cutoff,
            "top": request.top,
            "per_image": request.per_image,
            "marks": len(request.marks) + len(marks),
        }
        labels = {name: each.model.query.labels for name, each in classes.items()}
        covered = self._coverage()
        return Report(
            covered,
            partial(self._count_rows, covered, marks, stop),
            Categories(request.classes, labels),
            request.examples[0],
            made_with,
        )

    def counts(
        self, *, marks: Iterable[Mark] = (), stop: threading.Event | None = None
    ) -> "pd.DataFrame":
        """Return the table of `counts.csv`: how many were found, by image and class.

        It counts everything found, whatever `top` and `per_image` are. An image whose count could
        be incomplete has none, and its `status` says why.

        Parameters
        ----------
        marks
            Further verdicts, which are applied as by `reviewed`.
        """
        import pandas as pd

        rows = self._count_rows(self._coverage(), marks, stop)
        table = pd.DataFrame(rows, columns=list(COUNT_COLUMNS))
        return table.astype({"count": "Int64", "accepted": "Int64"})

    def left_out(self) -> str | None:
        """Say how many images have no count, why, and what to do; None if all have one."""
        return self._coverage().left_out()

    def _coverage(self) -> Coverage:
        queries = [each.model.query for each in self._search.classes.values()]
        within = self._search.images(self.request.within)
        return coverage(self.index_snapshot, queries, within, self._search.stacks)

    def _count_rows(
        self, covered: Coverage, marks: Iterable[Mark], stop: threading.Event | None
    ) -> list[Row]:
        unlimited = self
        if self.request.per_image is not None:
            unlimited = self.rerun(per_image=None, top=1, stop=stop)
        try:
            return covered.counts(unlimited.found(stop=stop).reviewed(marks))
        except TooManyHitsError:  # the best few can still be exported
            return covered.uncounted(Status.TOO_MANY_HITS).counts([])

    def _cutoffs(self) -> Mapping[str, float]:
        """For each class, the distance up to which a hit counts."""
        if self.request.cutoff is None:
            return self.suggested_cutoffs
        return dict.fromkeys(self.class_names, self.request.cutoff)

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the hits' measurements, as in the exported CSV."""
        import pandas as pd

        return pd.DataFrame(export.measurements(self))


def images_of(hits: Iterable[Hit | ImageKey]) -> frozenset[ImageKey]:
    """Return the images of hits, or of (path, plane) pairs."""
    return frozenset(
        each.image if isinstance(each, Hit) else (Path(each[0]).as_posix(), tuple(each[1]))
        for each in hits
    )
