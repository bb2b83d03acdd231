"""Regions of interest, which the user draws to count within."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Longs
from napari_bpt_retrieval.engine.images import Plane, Shape


@dataclass(frozen=True, eq=False)
class Roi:
    """A drawn region of one image. In a z-stack it goes through all slices.

    Attributes
    ----------
    path, plane, shape
        The image, as a hit names it, and its rows and columns.
    name
        What the tables call it.
    runs
        (n, 2): where each run of its pixels starts and stops in the flattened image, in order.
        So a region of a whole slide takes little memory.
    digest
        Tells the pixels that it was drawn on, as a mark's does.

    Examples
    --------
    >>> whole = np.ones(results[0].image_shape, np.uint8)
    >>> (roi,) = results.with_rois(results[0].path, whole, {1: "all"}).request.rois
    >>> roi.name, roi.area == whole.size
    ('all', True)
    """

    path: str
    plane: Plane
    name: str
    shape: Shape
    runs: Longs = field(repr=False)
    digest: str | None = field(default=None, repr=False)

    @property
    def image(self) -> tuple[str, Plane]:
        """Its (path, plane)."""
        return self.path, self.plane

    @property
    def area(self) -> int:
        """In pixels."""
        return int(np.diff(self.runs).sum())

    def holds(self, point: Sequence[float]) -> bool:
        """Whether the pixel nearest to a `point` is in it."""
        place = int(point[0] + 0.5) * self.shape[1] + int(point[1] + 0.5)
        return bool(np.searchsorted(self.runs.ravel(), place, side="right") % 2)

    def mask(self) -> Bools:
        """Return it as an array of the image's shape."""
        return decode_runs(self.runs, self.shape)


def encode_runs(mask: Bools) -> Longs:
    return np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False)).reshape(-1, 2)


def decode_runs(runs: Longs, shape: Shape) -> Bools:
    lengths = np.diff(runs.ravel(), prepend=0, append=shape[0] * shape[1])
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape)
