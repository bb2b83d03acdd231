"""An indexed z-stack as lazy arrays, so that napari reads only the slices that it shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval import Stack
from napari_bpt_retrieval.images import Picture, Plane, Source


@dataclass(frozen=True, eq=False)
class StackPicture:
    """A z-stack that is to become a layer, and the slice to show first."""

    source: Source
    stack: Stack
    z: int
    picture: Picture  # of that slice

    @classmethod
    def around(cls, source: Source, plane: Plane) -> Self | None:
        """The stack that a plane is a slice of, if it is one."""
        stack = Stack.around(source, plane)
        return cls(source, stack, plane[stack.z_axis], source.read(plane)) if stack else None

    @classmethod
    def middle_of(cls, source: Source) -> Self | None:
        """The middle one of a file's stacks, at its middle slice, if it has any."""
        stack = Stack.around(source, source.planes[len(source.planes) // 2].plane)
        return cls.around(source, stack.plane_at(stack.depth // 2)) if stack else None

    def values(self) -> Any:
        """(slices, rows, columns, channels), upright and in the file's own units."""
        stack = self.stack
        return lazy_stack(
            lambda z: self.source.read(stack.plane_at(z)).values, stack.depth, self.picture.values
        )


def z_scale(stack: Stack, z_spacing: float | None) -> float:
    """The distance between slices in pixels, given the user's `z_spacing`, if any."""
    if not z_spacing:
        return stack.spacing_in_pixels
    return float(z_spacing / np.sqrt(np.prod(stack.pixel_size or 1)))


def lazy_stack(read: Callable[[int], NDArray[Any]], depth: int, like: NDArray[Any]) -> Any:
    """An array whose slices are read when they are needed. Each is shaped `like` this one."""
    import dask.array

    def block(block_id: tuple[int, ...]) -> Any:
        return read(block_id[0])[None]

    chunks = (1,) * depth, *((length,) for length in like.shape)
    map_blocks: Any = dask.array.map_blocks
    return map_blocks(block, chunks=chunks, dtype=like.dtype, meta=like[:0, None], name=uuid4().hex)
