"""The one type for a set of pixels, in any number of axes."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    for axis in range(n):  # most boxes are apart, and this tells soonest
        if one[axis] >= other[n + axis] or other[axis] >= one[n + axis]:
            return None
    starts, stops = tuple(map(max, one[:n], other[:n])), tuple(map(min, one[n:], other[n:]))
    return starts + stops if all(map(operator.lt, starts, stops)) else None


def holds(box: Box, point: Sequence[float]) -> bool:
    """Whether a point lies in a box."""
    return all(box[a] <= place < box[len(point) + a] for a, place in enumerate(point))


def slices_within(box: Box, outer: Box) -> tuple[slice, ...]:
    """Return where `box` lies in an array that covers `outer`."""
    n = len(box) // 2
    return tuple(slice(box[a] - outer[a], box[n + a] - outer[a]) for a in range(n))


@dataclass(frozen=True, eq=False)
class Mask:
    """Labels in a box of an image or a volume, and 0 everywhere else.

    Attributes
    ----------
    box
        The first index along each axis, and then the end along each.
    labels
        An array of the box's shape.

    Examples
    --------
    >>> square = Mask.around(np.pad(np.ones((2, 2), np.uint8), 3))
    >>> square.box, square.area, square.iou(Mask((3, 3, 4, 5), np.ones((1, 2), np.uint8)))
    ((3, 3, 5, 5), 4, 0.5)
    """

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

    @classmethod
    def laid_over(cls, masks: Sequence["Mask"]) -> Self:
        """Join `masks` into one. Where they overlap, a later one's labels win."""
        n, boxes = masks[0].labels.ndim, np.array([mask.box for mask in masks])
        box = (*boxes[:, :n].min(axis=0), *boxes[:, n:].max(axis=0))
        dtype = np.result_type(*{mask.labels.dtype for mask in masks})
        labels = np.zeros(np.subtract(box[n:], box[:n]), dtype)
        for mask in masks:
            np.copyto(labels[slices_within(mask.box, box)], mask.labels, where=mask.labels != 0)
        return cls(box, labels)

    @classmethod
    def stacked(cls, sections: Mapping[int, "Mask"]) -> Self:
        """Make a volume of its `sections`, which are given by slice."""
        return cls.laid_over(
            [
                Mask((z, *section.box[:2], z + 1, *section.box[2:]), section.labels[None])
                for z, section in sections.items()
                if section.area
            ]
            or [Mask((0, 0, 0, 1, 1, 1), np.zeros((1, 1, 1), np.uint8))]
        )

    def section(self, z: int) -> "Mask":
        """Return what a volume holds in the slice `z`, which may be nothing."""
        _, top, left, _, bottom, right = self.box
        return Mask.around(self.within((z, top, left, z + 1, bottom, right))[0], (top, left))

    def sections(self) -> dict[int, "Mask"]:
        """Return a volume's sections, by slice."""
        return {z: self.section(z) for z in self.slices}

    @property
    def slices(self) -> list[int]:
        """The slices in which a volume has something."""
        return [self.box[0] + int(at) for at in np.flatnonzero(self.labels.any(axis=(1, 2)))]

    @cached_property
    def middle(self) -> int:
        """The slice that halves a volume."""
        return self.slice_at(0.5)

    def slice_at(self, share: float) -> int:
        """Return the slice up to which a share of a volume's voxels lie."""
        running = np.count_nonzero(self.labels, axis=(1, 2)).cumsum()
        return int(self.box[0] + np.searchsorted(running, share * running[-1]))

    @property
    def corner(self) -> tuple[int, ...]:
        """The first half of `box`."""
        return self.box[: self.labels.ndim]

    @cached_property
    def area(self) -> int:
        """Its pixels, or voxels."""
        return int(np.count_nonzero(self.labels))

    @cached_property
    def centroid(self) -> tuple[float, ...]:
        """The mean of its pixels' indices."""
        return tuple((np.argwhere(self.labels).mean(axis=0) + self.corner).tolist())

    def within(self, box: Box) -> Labels:
        """Return the labels of any `box`."""
        box, n = tuple(map(int, box)), self.labels.ndim
        labels = np.zeros([box[n + a] - box[a] for a in range(n)], self.labels.dtype)
        if shared := intersection(box, self.box):
            labels[slices_within(shared, box)] = self.labels[slices_within(shared, self.box)]
        return labels

    def relabel(self, label: int) -> "Mask":
        """Return the same pixels, all with one `label`."""
        return Mask(self.box, (self.labels > 0) * np.min_scalar_type(label).type(label))

    def overlap(self, other: "Mask") -> int:
        """Count the pixels that it and the `other` hold, whatever their labels."""
        if (shared := intersection(self.box, other.box)) is None:
            return 0
        mine, theirs = (mask.labels[slices_within(shared, mask.box)] for mask in (self, other))
        return int(np.count_nonzero(np.logical_and(mine, theirs)))

    def iou(self, other: "Mask") -> float:
        """Return its intersection with the `other`, over their union."""
        shared = self.overlap(other)
        return shared / max(self.area + other.area - shared, 1)

    def without(self, others: Sequence["Mask"]) -> "Mask":
        """Return what is left of it beside the masks `others`."""
        if not any(intersection(self.box, other.box) for other in others):
            return self
        labels = self.labels.copy()
        for other in others:
            labels[other.within(self.box) != 0] = 0
        return Mask.around(labels, self.corner)


def numbered_objects(labels: Labels) -> Iterator[Mask]:
    """Yield the pixels of each value above 0. The values need not be small or consecutive."""
    from scipy import ndimage

    values = np.unique(labels[labels > 0])
    places = np.searchsorted(values, labels, side="right")
    for place, where in enumerate(ndimage.find_objects(places), 1):
        inside = (places[where] == place).view(np.uint8)
        yield Mask.around(inside, (each.start for each in where))
