"""The tables of a search, and the files that keep it."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from napari_bpt_retrieval.engine import export
from napari_bpt_retrieval.engine.errors import ExportError
from napari_bpt_retrieval.engine.measuring.roi_files import read_rois
from napari_bpt_retrieval.engine.results.checking import CheckableHits
from napari_bpt_retrieval.engine.results.marking import MarkableHits
from napari_bpt_retrieval.engine.results.ranked import Listener, resolve_images
from napari_bpt_retrieval.engine.search import Hit, Mark
from napari_bpt_retrieval.engine.search.locating import planes_in
from napari_bpt_retrieval.engine.tables import Tables, make_frame

if TYPE_CHECKING:
    import pandas as pd

Which = Literal["found", "listed", "all", "accepted", "checked"]


class ReportableHits(MarkableHits, CheckableHits):
    """The part of `Results` that gives tables and writes files."""

    def _repr_html_(self) -> str:
        return export.render_html(self, self.request.classes[0].examples[0])

    def with_rois(self, image: Any, drawn: Any, names: Mapping[int, str] | None = None) -> Self:
        """Give an image regions to count in, in place of any that it has.

        Parameters
        ----------
        image
            A path, which stands for all the file's planes, or (path, plane).
        drawn
            A label image of one plane's shape, as an array or a file; or QuPath's GeoJSON.
        names
            For the values of a label image. Left out, each is named by its number.
        """
        catalogue = self._fitted.catalogue
        keys = (
            resolve_images([image], catalogue)
            if isinstance(image, tuple)
            else planes_in(image, catalogue)
        )
        images = sorted(set(map(catalogue.index.stacks.whole, keys)))
        new = [roi for each in images for roi in read_rois(drawn, each, catalogue, names or {})]
        places = {(each, catalogue.digest_of(each)) for each in images}
        kept = [roi for roi in self.request.rois if (roi.image, roi.digest) not in places]
        return self.rerun(rois=(*kept, *new))

    def tables(self, *, marks: Iterable[Mark] = (), stop: threading.Event | None = None) -> Tables:
        """Return the tables of all that is found: by object, image, group and drawn region.

        Parameters
        ----------
        marks
            Further verdicts, which are applied as by `reviewed`.
        """
        marks = list(marks)
        return Tables(
            self._fit(stop),
            lambda: self._without_limit(stop).found(stop=stop).reviewed(marks),
            cache(
                lambda: (self.refine(marks=marks, stop=stop) if marks else self)._estimator(stop)
            ),
            stop,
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
        return self.tables(marks=marks, stop=stop).counts()

    def left_out(self) -> str | None:
        """Say how many images have no count, why, and what to do; None if all have one."""
        return self.tables().coverage.left_out()

    def apply_filters(self, hits: Iterable[Hit]) -> list[Hit]:
        """Return those of `hits` that the filters keep. A threshold on no column is refused."""
        table = self.tables().object_table
        return list(table.apply_thresholds(table.apply_filters(hits)))

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the measurements of the listed hits that the filters keep, as in `hits.csv`."""
        table = self.tables().object_table
        return make_frame(table.make_rows(table.apply_filters(self)))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save the examples, settings, marks, checks and network; `load_search` reads them.

        Parameters
        ----------
        path
            The file to write. The dock and the command line expect it to end in `.bptsearch`.
        overwrite
            Whether to replace a file of that name.
        """
        index = self._index
        export.save_search(path, self.request, index.folder, index.settings, overwrite=overwrite)

    def export(
        self,
        out_dir: str | os.PathLike[str],
        formats: Sequence[str] = export.FORMATS,
        which: Which = "found",
        overwrite: bool = False,
        *,
        marks: Iterable[Mark] = (),
        progress: Listener | None = None,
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
            "found" is what `found` returns, and "listed" the hits of these results. "all" is
            "found" if the request has a cut-off, and else "listed". "accepted" is the accepted and
            checked objects. "checked" is the checked images and frames alone, which are fit to
            train on. The filters apply to all but "checked". `counts.csv` counts everything found.
        overwrite
            Whether to replace an earlier export in that folder.
        marks
            Further verdicts, which are applied as by `reviewed`.
        """
        if which not in get_args(Which):
            raise ExportError(f"which is {which!r}; give one of {', '.join(get_args(Which))}.")
        if which == "checked" and not self._fit(stop).checks:
            raise ExportError("Nothing in this collection is checked. Check a frame or an image.")
        marks, listed = list(marks), self
        if which == "found" or (which == "all" and self.request.cutoff is not None):
            listed = self.found(stop=stop)
        hits = listed.reviewed(marks)
        if which in ("checked", "accepted"):
            hits = [
                hit for hit in hits if hit.is_checked or (which == "accepted" and hit.grade > 0)
            ]
        tables = self.tables(marks=marks, stop=stop)
        return export.export_hits(
            hits if which == "checked" else tables.object_table.apply_filters(hits),
            out_dir,
            tables,
            formats=formats,
            only_checked=which == "checked",
            further_marks=len(marks),
            overwrite=overwrite,
            progress=progress,
            stop=stop,
        )
