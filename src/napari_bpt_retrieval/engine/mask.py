"""The one type for a set of pixels, in any number of axes."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Labels

Box = tuple[Any, ...]
"""The first index along each axis, then the end along each: (top, left, bottom, right)."""


def intersection(one: Box, other: Box) -> Box | None:
    """Return the box that two boxes share, if any."""
    n = len(one) // 2
    starts, stops = tuple(map(max, one[:n], other[:n])), tuple(map(min, one[n:], other[n:]))
    return starts + stops if all(map(operator.lt, starts, stops)) else None


def slices_within(box: Box, outer: Box) -> tuple[slice, ...]:
    """Return where `box` lies in an array that covers `outer`."""
    n = len(box) // 2
    return tuple(slice(box[a] - outer[a], box[n + a] - outer[a]) for a in range(n))


@dataclass(frozen=True, eq=False)
class Mask:
    """Labels in a box of an image or a volume, and 0 everywhere else."""

    box: Box
    labels: Labels

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", tuple(map(int, self.box)))

    @classmethod
    def around(cls, labels: Labels, corner: Iterable[int] | None = None) -> Self:
        """Cut `labels`, whose first pixel lies at `corner`, down to what is not 0."""
        axes, starts, stops = range(labels.ndim), [], []
        for axis in axes:
            filled = np.flatnonzero(labels.any(axis=tuple(a for a in axes if a != axis)))
            starts.append(filled[0] if len(filled) else 0)
            stops.append(filled[-1] + 1 if len(filled) else 1)
        kept = np.array(labels[tuple(map(slice, starts, stops))])
        shifts = 2 * ([0] * labels.ndim if corner is None else list(corner))
        return cls(tuple(map(sum, zip(starts + stops, shifts, strict=True))), kept)

    @property
    def corner(self) -> tuple[int, ...]:
        return self.box[: self.labels.ndim]

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.labels))

    def within(self, box: Box) -> Labels:
        """Return the labels of any box."""
        box, n = tuple(map(int, box)), self.labels.ndim
        labels = np.zeros([box[n + a] - box[a] for a in range(n)], self.labels.dtype)
        if shared := intersection(box, self.box):
            labels[slices_within(shared, box)] = self.labels[slices_within(shared, self.box)]
        return labels

    def overlap(self, other: "Mask") -> int:
        """Count the pixels that both hold, whatever their labels."""
        if (shared := intersection(self.box, other.box)) is None:
            return 0
        mine, theirs = (mask.labels[slices_within(shared, mask.box)] for mask in (self, other))
        return int(np.count_nonzero(np.logical_and(mine, theirs)))

    def iou(self, other: "Mask") -> float:
        """Return the intersection over the union."""
        shared = self.overlap(other)
        return shared / max(self.area + other.area - shared, 1)

    def without(self, others: Sequence["Mask"]) -> "Mask":
        """Return what is left of it beside other masks."""
        if not any(intersection(self.box, other.box) for other in others):
            return self
        labels = self.labels.copy()
        for other in others:
            labels[other.within(self.box) != 0] = 0
        return Mask.around(labels, self.corner)
