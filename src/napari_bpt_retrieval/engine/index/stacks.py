"""Which of an index's planes are the slices of one z-stack."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_bpt_retrieval.engine.images import Plane, Shape, Source
from napari_bpt_retrieval.engine.index.segment import Segment

ImageKey = tuple[str, Plane]

USUAL_SPACING = 2.0  # pixels between slices, where nothing says: that of many confocal stacks


@dataclass(frozen=True)
class Stack:
    """The slices of one file that differ only in z. Each time point is a stack of its own.

    Attributes
    ----------
    path, plane, z_axis
        Its file, its indices other than z, and where z stands among a slice's indices.
    depth, shape
        Its slices, and their rows and columns.
    pixel_size, z_spacing
        In µm, if its file says.

    Examples
    --------
    >>> from napari_bpt_retrieval.images import open_source
    >>> Stack.around(open_source(np.zeros((5, 32, 32)), "ZYX"), (2,)).depth
    5
    """

    path: str
    plane: Plane
    z_axis: int
    depth: int
    shape: Shape
    pixel_size: tuple[float, float] | None
    z_spacing: float | None

    @classmethod
    def around(cls, source: Source, plane: Plane, path: str = "") -> Self | None:
        """Return the stack that a `plane` of a `source` is a slice of, if any, under `path`."""
        info = source.info(plane)
        if (axis := info.z_axis) is None:
            return None
        others = _drop_axis(plane, axis)
        depth = sum(_drop_axis(each.plane, axis) == others for each in source.planes)
        stack = cls(path, others, axis, depth, info.shape, info.pixel_size, info.z_spacing)
        return stack if depth > 1 else None

    @property
    def image(self) -> ImageKey:
        """Its (path, plane)."""
        return self.path, self.plane

    @property
    def spacing_in_pixels(self) -> float:
        """From one slice to the next, as far as its file says."""
        if self.z_spacing and self.pixel_size:
            return self.z_spacing / float(np.sqrt(np.prod(self.pixel_size)))
        return USUAL_SPACING

    def plane_at(self, z: int) -> Plane:
        """Return the plane of the slice `z`."""
        return (*self.plane[: self.z_axis], z, *self.plane[self.z_axis :])

    @cached_property
    def slices(self) -> list[ImageKey]:
        """Each slice's (path, plane)."""
        return [(self.path, self.plane_at(z)) for z in range(self.depth)]


class Stacks:
    """An index's stacks, each under its own key and under those of its slices."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        slices, n_planes = defaultdict(list), 0
        for segment in segments:
            n_planes += segment.image_count
            for index in np.flatnonzero(segment.first_tiles & (segment.z_axes >= 0)).tolist():
                axis, plane = int(segment.z_axes[index]), segment.plane(index)
                key = segment.record(index).path, _drop_axis(plane, axis), axis
                slices[key].append((plane[axis], segment, index))
        self._stacks: dict[ImageKey, Stack] = {}
        self.further_slices = 0  # the indexed ones beyond each stack's first
        for key, own in slices.items():
            last, segment, index = max(own, key=lambda each: each[0])
            item = segment.item(index)
            stack = Stack(*key, last + 1, item.image_shape, item.pixel_size, item.z_spacing)
            if stack.depth > 1:
                self._stacks |= dict.fromkeys([stack.image, *stack.slices], stack)
                n_planes -= len(own)
                self.further_slices += len(own) - 1
        #: Whether the index also has planes that are in no stack.
        self.leave_planes = n_planes > 0

    def __bool__(self) -> bool:
        return bool(self._stacks)

    def of(self, image: ImageKey) -> Stack | None:
        """Return the stack that `image` is, or is a slice of."""
        return self._stacks.get(image)

    def whole(self, image: ImageKey) -> ImageKey:
        """Return a slice's stack. Any other image is whole already."""
        return stack.image if (stack := self.of(image)) else image

    def planes(self, image: ImageKey) -> list[ImageKey]:
        """Return a stack's slices. Any other image is one plane."""
        stack = self.of(image)
        return stack.slices if stack and stack.image == image else [image]


def _drop_axis(plane: Plane, axis: int) -> Plane:
    return plane[:axis] + plane[axis + 1 :]
