"""An indexed z-stack as lazy arrays, so that napari reads only the slices that it shows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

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
        import dask.array

        def read(block_id: tuple[int, ...]) -> Any:
            return self.source.read(self.stack.plane_at(block_id[0])).values[None]

        values = self.picture.values
        chunks = (1,) * self.stack.depth, *((length,) for length in values.shape)
        map_blocks: Any = dask.array.map_blocks
        return map_blocks(read, chunks=chunks, dtype=values.dtype, meta=values[:0, None])

    def z_scale(self, z_spacing: float | None) -> float:
        """The distance between slices in pixels, given the user's `z_spacing`, if any."""
        size = self.stack.pixel_size
        spacing = z_spacing or (size and self.stack.z_spacing)
        return float(spacing / np.sqrt(np.prod(size or 1))) if spacing else 1.0
