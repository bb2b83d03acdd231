"""A hit: one match of the query in one image."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_bpt_retrieval.engine.errors import StaleHitError
from napari_bpt_retrieval.engine.images import Picture, Plane, Shape, Source, Space, Window
from napari_bpt_retrieval.engine.search.catalogue import Tile
from napari_bpt_retrieval.engine.search.grid import Labels, Patch
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.plan import Plan, RegionMatch, Target


class Hit:
    """Its pixels are drawn when first asked for.

    Attributes
    ----------
    path
        The image's file, relative to the collection's folder.
    plane
        Where in a stack; () for a single image.
    distance
        Eq. 6.12: 0 is a perfect match.
    grade
        Above 0 if the user has accepted it, else 0.
    """

    def __init__(
        self,
        tile: Tile,
        distance: float,
        explain: Callable[[], Sequence[RegionMatch]],
        draw: Callable[[], Patch],
        grade: float = 0.0,
    ) -> None:
        self._tile, self._explain, self._draw = tile, explain, draw
        self.path = Path(tile.record.path)
        self.plane: Plane = tile.record.plane
        self.image_shape: Shape = tile.record.image_shape
        self.distance = distance
        self.grade = grade

    def __repr__(self) -> str:
        plane = f", plane={self.plane}" if self.plane else ""
        return f"Hit({self.path.as_posix()!r}{plane}, distance={self.distance:.4f})"

    @property
    def box(self) -> Window:
        """The mask's top, left, bottom and right; the last two are exclusive."""
        return self._drawn.box

    @property
    def key(self) -> Hashable:
        """Equal for hits and marks with the same mask in the same image."""
        return self._drawn.key

    @property
    def space(self) -> Space:
        """The collection's channels and intensity ranges."""
        return self._tile.catalogue.index.space

    @cached_property
    def regions(self) -> Sequence[RegionMatch]:
        """Each query region's match, or that it is missing. Their distances add up to the hit's."""
        return self._explain()

    def crop(self) -> Labels:
        """Return the mask within `box`."""
        self._check_current()
        return self._drawn.crop.copy()

    def mask(self) -> Labels:
        """Return the full (rows, columns): each region carries its query label, 0 elsewhere."""
        self._check_current()
        return self._drawn.patch.within((0, 0, *self.image_shape))

    def mark(self, grade: float = 1.0) -> Mark:
        """Return a verdict on this hit, from -1, rejected, to 1, accepted."""
        return replace(self._drawn, grade=grade)

    def open_source(self) -> Source:
        """Open the hit's image."""
        self._check_current()
        return self._tile.catalogue.index.open_source(self._tile.record.path)

    def picture(self, window: Window | None = None, shape: Shape | None = None) -> Picture:
        """Read the hit's plane, or a window of it, reduced to `shape` if that is given."""
        return self.open_source().read(self.plane, window, shape)

    @cached_property
    def _drawn(self) -> Mark:
        patch, tile = self._draw(), self._tile
        if tile.grid.step.max() > 1 and not self.grade and not tile.leaf_map().all():
            valid = self.picture(patch.box).valid  # working pixels straddle transparent ones
            if valid is not None:
                patch = Patch.around(np.where(valid, patch.labels, 0), *patch.box[:2])
        return Mark(*tile.image, patch.box, patch.labels)

    def _check_current(self) -> None:
        if not self._tile.catalogue.index.is_current(self._tile.record):
            raise StaleHitError(
                f"{self.path.as_posix()} has changed or gone since it was indexed. "
                "Index the folder again."
            )


def explain_target(plan: Plan, tile: Tile, target: Target) -> Sequence[RegionMatch]:
    return plan.explain(tile.block, target, tile.working_image_shape)
