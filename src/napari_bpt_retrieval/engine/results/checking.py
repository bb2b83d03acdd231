"""Checking frames, and what checks give: an error bar, and a trained network."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from napari_bpt_retrieval.engine.checking.annotations import read_checks
from napari_bpt_retrieval.engine.checking.estimating import Estimator
from napari_bpt_retrieval.engine.checking.giving import (
    FrameLike,
    add_checks,
    collect_found,
    collect_given,
    make_check,
    resolve_frames,
)
from napari_bpt_retrieval.engine.checking.methods_text import summarize
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.results.ranked import Listener, RankedHits
from napari_bpt_retrieval.engine.search import Check, Frame, pipeline
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.training import training
from napari_bpt_retrieval.engine.unet.applying import Effort

if TYPE_CHECKING:
    import pandas as pd


class CheckableHits(RankedHits):
    """The part of `Results` that takes checks."""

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

    def check(self, frame: FrameLike, labels: Any = None, *, regions: Any = None) -> Self:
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

        Examples
        --------
        >>> frame = results.next_frame()
        >>> len(results.check(frame).checks)
        1
        """
        catalogue = self._fitted.catalogue
        frames = resolve_frames(frame, catalogue)
        planes: Iterable[Mapping[str, Sequence[Mask]]]
        if labels is not None:
            planes = collect_given(frames, labels, regions, self._fitted)
        elif regions is not None:
            raise QueryError("regions needs labels, which say what the objects are.")
        else:
            search, images = self._without_limit(None)._search, frozenset(f.image for f in frames)
            hits = pipeline.rank(search, None, search.cutoffs, images).hits
            planes = (collect_found(each, hits, self.class_names) for each in frames)
        new = [make_check(*pair, catalogue) for pair in zip(frames, planes, strict=True)]
        return self._with_checks(add_checks(self.checks, new, catalogue))

    def check_folder(self, folder: str | os.PathLike[str]) -> Self:
        """Check each image that has a label image in a `folder`, such as Cellpose's or an export.

        With several classes, each has a subfolder of its name, unless the folder is an export.
        """
        new = list(read_checks(Path(folder).expanduser(), self._fitted))
        return self._with_checks(add_checks(self.checks, new, self._fitted.catalogue))

    def uncheck(self, frame: FrameLike) -> Self:
        """Reopen a `frame`, one of `checks`, or a whole image."""
        if isinstance(frame, Check) and frame in self.checks:  # its image need not be here
            places = [frame.frame]
        else:
            places = resolve_frames(frame, self._fitted.catalogue)
        reopened = [Check(place, {}) for place in places]
        kept = tuple(c for c in self.checks if not any(each.covers(c) for each in reopened))
        if len(kept) == len(self.checks):
            raise QueryError(f"{frame} is not checked. `checks` lists what is.")
        if any(check.covers(each) for check in kept for each in reopened):
            raise QueryError(f"{frame} lies in an image that is checked as a whole. Reopen that.")
        return self._with_checks(kept)

    def _with_checks(self, checks: tuple[Check, ...]) -> Self:
        results = type(self)(
            self._fitted, None, self._executor, replace(self.request, checks=checks)
        )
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
    ) -> Self:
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
        """
        effort = Effort(self._executor, progress, stop)
        network = training.train(self._fit(stop), effort, steps=steps, seed=seed, encoder=encoder)
        return self._run(replace(self.request, network=network), stop, progress)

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

        Examples
        --------
        >>> int(results.estimate()["more_frames"][0])  # nothing is checked yet
        3
        """
        import pandas as pd

        return pd.DataFrame([each.to_row() for each in self._estimator(stop).estimate()])

    def summary(self, *, stop: threading.Event | None = None) -> str:
        """Say what `estimate` gives, in a sentence or two for each class."""
        rows = self._estimator(stop).estimate()
        return "\n".join(
            f"{summarize(each)}." + f" {each.message}" * bool(each.frames and each.more_frames)
            for each in rows
        )

    def _estimator(self, stop: threading.Event | None) -> Estimator:
        if self._estimates is None:
            whole = self._without_limit(stop)
            effort = Effort(self._executor, None, stop)
            self._estimates = Estimator(whole._fit(stop), whole.found(stop=stop), effort)
        return self._estimates

    def _without_limit(self, stop: threading.Event | None) -> Self:
        """Return the search without a limit in each image, since a count is of everything."""
        if self.request.per_image is None:
            return self
        search = replace(self._fit(stop), request=replace(self.request, per_image=None))
        return type(self)(search, None, self._executor)
