"""The hits of one search, and what can be done with them."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from napari_bpt_retrieval.engine import export
from napari_bpt_retrieval.engine.checking.annotations import checks_in
from napari_bpt_retrieval.engine.checking.estimating import Estimator
from napari_bpt_retrieval.engine.checking.frames import Sampler
from napari_bpt_retrieval.engine.checking.giving import (
    Place,
    check_of,
    found_objects,
    frames_of,
    given_objects,
    with_checks,
)
from napari_bpt_retrieval.engine.checking.methods_text import summary
from napari_bpt_retrieval.engine.errors import (
    ExportError,
    QueryError,
    SettingsError,
)
from napari_bpt_retrieval.engine.export import Report
from napari_bpt_retrieval.engine.index import Progress
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.roi_files import read_rois
from napari_bpt_retrieval.engine.mending import Mend, Mender
from napari_bpt_retrieval.engine.mending.stack_mender import StackMender
from napari_bpt_retrieval.engine.search import (
    Catalogue,
    Check,
    ClassQuery,
    Frame,
    Hit,
    ImageKey,
    Mark,
    Request,
    SearchSettings,
    pipeline,
)
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.locating import image_named, is_here, locate_mark, planes_in
from napari_bpt_retrieval.engine.search.questions import questions
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.tables import Tables, as_frame
from napari_bpt_retrieval.engine.training import training
from napari_bpt_retrieval.engine.unet.applying import Effort

if TYPE_CHECKING:
    import pandas as pd

Listener = Callable[[Progress], None]

_NEEDS_NO_FIT = frozenset({"top", "per_image", "within", "cutoff"})
_OF_TABLES = frozenset({"filters", "thresholds", "rois"})  # they change no hit


class Results(Sequence[Hit]):
    """Hits, best first, after those that are checked or accepted and the examples themselves.

    Results keep the index and the distance scales that they were made with, so that ξ and a
    cut-off mean the same while indexing goes on.

    Attributes
    ----------
    request
        What the user has given: the examples, the settings and the marks.
    unplaced_marks
        Marks whose image is not in this collection, or has changed. They are kept, and saved.
    """

    def __init__(
        self,
        search: Search,
        ranking: pipeline.Ranking | None,
        executor: Executor | None,
        request: Request | None = None,
    ) -> None:
        # A `request` that is given differs only in its checks, and is fitted when that is needed.
        self._fitted, self._known_ranking, self._executor = search, ranking, executor
        self._found: Results | None = None
        self._estimates: Estimator | None = None
        self._sampler = Sampler(search)
        self.request = request or search.request
        placer = search.placer.renew()
        self.unplaced_marks = tuple(m for m in self.request.marks if not placer.tile_under(m))
        self.index_snapshot = search.catalogue.plain.index
        self.method = search.method

    @classmethod
    def of(
        cls, search: Search, executor: Executor | None, stop: threading.Event | None
    ) -> "Results":
        """Rank a fitted search as its request asks."""
        return cls(search, _rank_as_requested(search, executor, stop), executor)

    @property
    def _search(self) -> Search:
        return self._fit(None)

    def _fit(self, stop: threading.Event | None) -> Search:
        if self._fitted.request is not self.request:
            self._fitted = replace(self._fit_to(self.request, stop), request=self.request)
        return self._fitted

    def _fit_to(
        self, request: Request, stop: threading.Event | None, progress: Listener | None = None
    ) -> Search:
        effort = Effort(self._executor, progress, stop)
        return pipeline.fit(self._fitted.catalogue, self.method, request, effort, self._fitted)

    @property
    def _ranking(self) -> pipeline.Ranking:
        if self._known_ranking is None:
            self._known_ranking = _rank_as_requested(self._search, self._executor, None)
        return self._known_ranking

    @property
    def _hits(self) -> list[Hit]:
        return self._ranking.hits

    @property
    def proven(self) -> bool:
        """False if an image reached the limit on steps: then these are the best hits found."""
        return self._ranking.proven

    @property
    def passed_over(self) -> tuple[str, ...]:
        """Files whose hits were left out, because they have changed since they were indexed."""
        return self._ranking.stale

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
        return export.sheet_html(self, self.request.classes[0].examples[0])

    @property
    def settings(self) -> SearchSettings:
        """The first class's settings in force, with any weights that marks have taught."""
        return self.class_settings[self.class_names[0]]

    @property
    def class_settings(self) -> Mapping[str, SearchSettings]:
        """The same for each class, by name."""
        return {
            each.name: each.settings.over(self._search.classes[each.name].settings)
            for each in self.request.classes
        }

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
        return [each.name for each in self.request.classes]

    @property
    def parents(self) -> Mapping[str, str]:
        """For each class that lies inside another, that one's name."""
        return self._search.parents

    @property
    def cores(self) -> Mapping[str, int]:
        """For each class with one part inside the other, the label of the part it is found by."""
        queries = (each.model.query for each in self._search.classes.values())
        return {query.name: query.regions[0].label for query in queries if query.outer}

    @property
    def relations(self) -> Mapping[str, Sequence[tuple[int, str, int]]]:
        """For each class, how its labels lie to each other, such as (1, "inside", 2)."""
        return {n: each.model.query.related_labels for n, each in self._search.classes.items()}

    @property
    def searched_channels(self) -> Mapping[str, Sequence[str]]:
        """For each class, the channels that it is found by. All are measured."""
        return self._search.channels

    @property
    def part_names(self) -> Mapping[str, Mapping[int, str]]:
        """For each class, what its labels are called in tables and exports."""
        return self._search.part_names

    @property
    def suggested_cutoffs(self) -> Mapping[str, float]:
        """For each class, the distance up to which `found` counts a hit if no cut-off is set."""
        return {name: each.calibration.cutoff for name, each in self._search.classes.items()}

    @property
    def suggested_cutoff(self) -> float:
        """The suggested cut-off of the first class."""
        return self.suggested_cutoffs[self.class_names[0]]

    def found(self, *, stop: threading.Event | None = None) -> "Results":
        """Return every hit that counts as the thing, whatever `top` is.

        These are the checked and accepted hits, the examples, and all others within the cut-off:
        the one that you have set, or else the suggested one.
        """
        if self._found is None:
            search, within = self._fit(stop), self.request.within
            ranking = pipeline.rank(search, None, search.cutoffs, within, self._executor, stop)
            self._found = Results(search, ranking, self._executor)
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
        return questions(self._fit(stop), int(count), stop) if count else []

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
            same object replaces an earlier one.
        """
        liked, disliked = [hit.mark(1) for hit in accepted], [hit.mark(-1) for hit in rejected]
        if {mark.key for mark in liked} & {mark.key for mark in disliked}:
            raise QueryError("A hit is both accepted and rejected. Give it one verdict.")
        marks = (*self.request.marks, *self.located([*liked, *disliked, *marks]))
        return self._run(replace(self.request, marks=marks), stop)

    def rerun(self, *, stop: threading.Event | None = None, **changes: Any) -> "Results":
        """Search again with some fields of `request` changed.

        Parameters
        ----------
        **changes
            Such as `top`, `per_image`, `settings`, `cutoff` or `marks`. `rerun(top=None, cutoff=d)`
            gives every hit up to the distance d. `within` takes hits, or (path, plane) pairs.
            Whatever `settings` changes reaches every class, unless they are given by class name.
        """
        if changes.get("within") is not None:
            changes["within"] = images_of(changes["within"], self._fitted.catalogue)
        if "settings" in changes:
            classes = changes.get("classes", self.request.classes)
            changes["classes"] = self._with_settings(classes, changes.pop("settings"))
        request = replace(self.request, **changes)
        if changes and changes.keys() <= _OF_TABLES:
            return self._with_criteria(**changes)
        if changes.keys() <= _NEEDS_NO_FIT | _OF_TABLES:
            return Results.of(replace(self._fit(stop), request=request), self._executor, stop)
        return self._run(request, stop)

    def _with_criteria(self, **changes: Any) -> "Results":
        """Return the same hits, which keep their measurements, with other demands on the tables."""
        search = replace(self._search, request=replace(self.request, **changes))
        results = Results(search, self._known_ranking, self._executor)
        if self._found is not None:
            results._found = self._found._with_criteria(**changes)
        results._estimates, results._sampler = self._estimates, self._sampler
        return results

    def with_rois(
        self, image: Any, drawn: Any, names: Mapping[int, str] | None = None
    ) -> "Results":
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
            images_of([image], catalogue)
            if isinstance(image, tuple)
            else planes_in(image, catalogue)
        )
        images = sorted(set(map(catalogue.index.stacks.whole, keys)))
        new = [roi for each in images for roi in read_rois(drawn, each, catalogue, names or {})]
        places = {(each, catalogue.digest_of(each)) for each in images}
        kept = [roi for roi in self.request.rois if (roi.image, roi.digest) not in places]
        return self.rerun(rois=(*kept, *new))

    def _with_settings(
        self, classes: Sequence[ClassQuery], wanted: SearchSettings | Mapping[str, SearchSettings]
    ) -> tuple[ClassQuery, ...]:
        shown = self.class_settings
        if not isinstance(wanted, Mapping):
            shown = dict.fromkeys(shown, self.settings)
            wanted = dict.fromkeys(shown, wanted)
        edits = {name: (shown[self.request.class_named(name)], wanted[name]) for name in wanted}
        return tuple(
            replace(each, settings=each.settings.edited(*edits[each.name]))
            if each.name in edits
            else each
            for each in classes
        )

    @property
    def checks(self) -> tuple[Check, ...]:
        """What has been checked, here or in images that this collection lacks."""
        return self.request.checks

    @property
    def unplaced_checks(self) -> list[Check]:
        """The checks whose image is not in this collection, or has changed. They still teach."""
        return [each for each in self.checks if not is_here(each.frame, self._fitted.catalogue)]

    def next_frame(self, *, stop: threading.Event | None = None) -> Frame | None:
        """Draw a window that is not checked yet, with about ten objects; None if there is none.

        It is random, but the same search with the same checks always draws the same one.
        """
        here = [each for each in self.checks if is_here(each.frame, self._fitted.catalogue)]
        return self._sampler.draw(here, self.request.within, stop)

    def check(self, frame: Place, labels: Any = None, *, regions: Any = None) -> "Results":
        """Settle all that is in a frame. Nothing but another check, or `uncheck`, changes it.

        Parameters
        ----------
        frame
            One from `next_frame`; or a whole image, as a path or as (path, plane).
        labels
            An array or a label file of the whole image's shape, with one value for each object.
            An object belongs to the frame if its centroid lies there. With several classes, give a
            dict by class name. Left out, what is found there is right, and is all there is.
            A list of `Mask`s with the query's labels serves too, and these may overlap.
        regions
            For a thing of several parts, the same with the query's label in each part.
        """
        catalogue = self._fitted.catalogue
        frames = frames_of(frame, catalogue)
        planes: Iterable[Mapping[str, Sequence[Mask]]]
        if labels is not None:
            planes = given_objects(frames, labels, regions, self._fitted)
        elif regions is not None:
            raise QueryError("regions needs labels, which say what the objects are.")
        else:
            search, images = self._without_limit(None)._search, frozenset(f.image for f in frames)
            hits = pipeline.rank(search, None, search.cutoffs, images).hits
            planes = (found_objects(each, hits, self.class_names) for each in frames)
        new = [check_of(*pair, catalogue) for pair in zip(frames, planes, strict=True)]
        return self._with_checks(with_checks(self.checks, new, catalogue))

    def check_folder(self, folder: str | os.PathLike[str]) -> "Results":
        """Check each image that has a label image in a folder, such as Cellpose's or an export.

        With several classes, each has a subfolder of its name, unless the folder is an export.
        """
        new = list(checks_in(Path(folder).expanduser(), self._fitted))
        return self._with_checks(with_checks(self.checks, new, self._fitted.catalogue))

    def uncheck(self, frame: Place) -> "Results":
        """Reopen a frame, one of `checks`, or a whole image."""
        if isinstance(frame, Check) and frame in self.checks:  # its image need not be here
            places = [frame.frame]
        else:
            places = frames_of(frame, self._fitted.catalogue)
        reopened = [Check(place, {}) for place in places]
        kept = tuple(c for c in self.checks if not any(each.covers(c) for each in reopened))
        if len(kept) == len(self.checks):
            raise QueryError(f"{frame} is not checked. `checks` lists what is.")
        if any(check.covers(each) for check in kept for each in reopened):
            raise QueryError(f"{frame} lies in an image that is checked as a whole. Reopen that.")
        return self._with_checks(kept)

    def _with_checks(self, checks: tuple[Check, ...]) -> "Results":
        results = Results(self._fitted, None, self._executor, replace(self.request, checks=checks))
        results._sampler = self._sampler
        return results

    def train(
        self,
        *,
        steps: int = training.STEPS,
        seed: int = 0,
        encoder: str | os.PathLike[str] | None = None,
        progress: Listener | None = None,
        stop: threading.Event | None = None,
    ) -> "Results":
        """Train a small network on the checked frames, and search again with what it outlines.

        It is trusted only as far as it helps on checked frames that it has not seen.

        Parameters
        ----------
        steps
            How long to train. Where many objects are checked, more steps give better outlines.
        seed
            With the same seed and checks, one computer trains the same network.
        encoder
            A folder with the files of timm/resnet18.a1_in1k, where they cannot be downloaded.
        progress, stop
            As for `Collection.build`.
        """
        effort = Effort(self._executor, progress, stop)
        network = training.train(self._fit(stop), effort, steps=steps, seed=seed, encoder=encoder)
        search = self._fit_to(replace(self.request, network=network), stop, progress)
        return Results.of(search, self._executor, stop)

    @property
    def network(self) -> TrainedNetwork | None:
        """What `train` has made, if anything."""
        return self.request.network

    @property
    def is_network_outdated(self) -> bool:
        """Whether the checks have changed since training. The network still serves."""
        return self.network is not None and self.network.is_outdated_by(Checks(self.checks).all)

    def estimate(self, *, stop: threading.Event | None = None) -> "pd.DataFrame":
        """Return, for each class, how many objects there truly are, with a 95% interval.

        The columns are `class`, `found`, `estimate`, `low` and `high`; `precision` and `recall`,
        each with its `_low` and `_high`; the `frames` that were drawn and checked; the `checked`
        objects; the `more_frames` that would about halve the interval; and a `message`. With too
        few frames the estimates are NaN, and the message says what to do.
        """
        import pandas as pd

        return pd.DataFrame([each.to_row() for each in self._estimator(stop).of()])

    def summary(self, *, stop: threading.Event | None = None) -> str:
        """Say what `estimate` gives, in a sentence or two for each class."""
        rows = self._estimator(stop).of()
        return "\n".join(
            f"{summary(each)}." + f" {each.message}" * bool(each.frames and each.more_frames)
            for each in rows
        )

    def _estimator(self, stop: threading.Event | None) -> Estimator:
        if self._estimates is None:
            whole = self._without_limit(stop)
            effort = Effort(self._executor, None, stop)
            self._estimates = Estimator(whole._fit(stop), whole.found(stop=stop), effort)
        return self._estimates

    def _without_limit(self, stop: threading.Event | None) -> "Results":
        """Return the search without a limit in each image, since a count is of everything."""
        if self.request.per_image is None:
            return self
        search = replace(self._fit(stop), request=replace(self.request, per_image=None))
        return Results(search, None, self._executor)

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
        (image,) = images_of([image], self._fitted.catalogue)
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
        return self._run(replace(self.request, marks=(*marks, *mend.marks)), stop)

    def located(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return marks tied to the pixels that they are on, and under their images' present names.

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
        return search.selection(self.request.within).reviewed(self, placed, keep_rejected)

    def _run(self, request: Request, stop: threading.Event | None) -> "Results":
        return Results.of(self._fit_to(request, stop), self._executor, stop)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save the examples, settings, marks, checks and network; `load_search` reads them."""
        index = self.index_snapshot
        export.save_search(path, self.request, index.folder, index.settings, overwrite=overwrite)

    def export(
        self,
        out_dir: str | os.PathLike[str],
        formats: Sequence[str] = export.FORMATS,
        which: Literal["found", "checked", "accepted", "all"] = "found",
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
            "found" is what `found` returns. "checked" is the checked images and frames alone, which
            are fit to train on. "all" is every hit within the request's cut-off if it
            has one, and else those listed. `counts.csv` always counts everything found.
            The filters apply to all but "checked".
        overwrite
            Whether to replace an earlier export in that folder.
        marks
            Further verdicts, which are applied as by `reviewed`.
        progress, stop
            As for `Collection.build`.
        """
        if which not in ("found", "checked", "accepted", "all"):
            raise ExportError(f'which is {which!r}; give "found", "checked", "accepted" or "all".')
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
        report = self.report(marks, stop)
        return export.export_hits(
            hits if which == "checked" else report.objects.kept(hits),
            out_dir,
            report,
            formats=formats,
            only_checked=which == "checked",
            overwrite=overwrite,
            progress=progress,
            stop=stop,
        )

    def report(self, marks: Sequence[Mark] = (), stop: threading.Event | None = None) -> Report:
        """Return what an export says of this search, besides its hits."""
        request, index, cutoffs = self.request, self.index_snapshot, self._search.cutoffs
        made_with = {
            "index_settings": index.settings.to_json(),
            "classes": [
                {"name": name, "cutoff": cutoffs[name], "settings": settings.to_json()}
                for name, settings in self.class_settings.items()
            ],
            "cutoff": request.cutoff,
            "top": request.top,
            "per_image": request.per_image,
            "marks": len(request.marks) + len(marks),
            "checks": len(request.checks),
            "filters": list(map(asdict, request.filters)),
            "thresholds": list(map(asdict, request.thresholds)),
        }
        return self.tables(marks=marks, stop=stop).report(made_with, self.image_count)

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

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the measurements of the listed hits that the filters keep, as in `hits.csv`."""
        table = self.tables().object_table
        return as_frame(table.rows(table.kept(self)))


def _rank_as_requested(
    search: Search, executor: Executor | None, stop: threading.Event | None
) -> pipeline.Ranking:
    request = search.request
    cutoffs = dict.fromkeys(search.classes, math.inf if request.cutoff is None else request.cutoff)
    return pipeline.rank(search, request.top, cutoffs, request.within, executor, stop)


def images_of(hits: Iterable[Hit | ImageKey], catalogue: Catalogue) -> frozenset[ImageKey]:
    """Return the images of hits, or of (path, plane) pairs, which must be in the collection."""
    named = {each.image if isinstance(each, Hit) else (each[0], tuple(each[1])) for each in hits}
    return frozenset(image_named(*each, catalogue) for each in named)
