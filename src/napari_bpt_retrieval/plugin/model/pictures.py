"""Pixels that are to become layers. Stacks are lazy, so napari reads only the slices it shows."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval import Collection, images
from napari_bpt_retrieval.frontend import ImageKey, IndexedImage, Stack
from napari_bpt_retrieval.images import Picture, Plane, Source, Window, size_of

_KEPT_BACKDROPS, _KEPT_SLICES = 4, 8
_CONTEXT, _CONTEXT_SHOWN = 2048, 512  # the part of the image that sets the contrast, and its size
_PERCENTILES = (0.1, 99.9)
_LEAST_RANGE = 20  # times the noise, so that an empty field stays dark


class Channel(NamedTuple):
    """One layer's pixels, with slices before the rows in a z-stack."""

    name: str
    values: Any
    #: The values that show as black and as white.
    limits: tuple[float, float]
    is_rgb: bool = False


@lru_cache(_KEPT_BACKDROPS)
def backdrop(
    collection: Collection,
    key: ImageKey,
    stack: Stack | None,
    window: Window,
    shape: tuple[int, int],
) -> Sequence[Channel]:
    """A window of an image, or of all the slices of a stack, in the file's own values."""
    planes = stack.slices if stack else [key]
    middle = collection.image(*planes[len(planes) // 2])
    info = middle.open_source().info(middle.plane)

    def pixels(image: IndexedImage, *view: Any) -> NDArray[Any]:
        return image.display(*view) if info.colour else image.picture(*view).values

    read = lru_cache(_KEPT_SLICES)(lambda z: pixels(collection.image(*planes[z]), window, shape))

    first = read(len(planes) // 2)
    values = stack_lazily(read, len(planes), first) if stack else first
    context = images.window_around(window, middle.shape, max(_CONTEXT, *size_of(window)))
    if info.colour and not np.array_equal(first[..., 0], first[..., 1]):
        return [Channel("", values, (0, 255), is_rgb=True)]
    if context != window:
        small = images.fitted_shape(size_of(context), _CONTEXT_SHOWN)
        first = pixels(middle, context, small)
    if info.colour:  # grey that is stored as colour, and may be far dimmer than the other images
        return [Channel("", values, (0, min(_choose_limits(first[..., 0])[1], 255)), is_rgb=True)]
    return [
        Channel(name * (len(info.channel_names) > 1), values[..., n], _choose_limits(first[..., n]))
        for n, name in enumerate(info.channel_names)
    ]


def _choose_limits(values: NDArray[Any]) -> tuple[float, float]:
    step = 1 + max(values.shape) // _CONTEXT_SHOWN
    sample = values[::step, ::step].astype(float)
    low, high = np.percentile(sample, _PERCENTILES).tolist()
    noise = float(np.median(abs(np.diff(sample.ravel(), prepend=0))))
    high = max(high, low + _LEAST_RANGE * noise)
    return low, high if high > low else max(sample.max(), low + 1)


class StackPicture(NamedTuple):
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

    def values(self) -> Any:
        """(slices, rows, columns, channels), upright and in the file's own units."""
        read, stack, like = self.source.read, self.stack, self.picture.values
        return stack_lazily(lambda z: read(stack.plane_at(z)).values, stack.depth, like)


def z_scale(stack: Stack, z_spacing: float | None) -> float:
    """The distance between slices in pixels, given the user's `z_spacing`, if any."""
    if not z_spacing:
        return stack.spacing_in_pixels
    return float(z_spacing / np.sqrt(np.prod(stack.pixel_size or 1)))


def stack_lazily(read: Callable[[int], NDArray[Any]], depth: int, like: NDArray[Any]) -> Any:
    """An array whose slices are read when they are needed. Each is shaped `like` this one."""
    import dask.array

    def block(block_id: tuple[int, ...]) -> Any:
        return read(block_id[0])[None]

    chunks = (1,) * depth, *((length,) for length in like.shape)
    map_blocks: Any = dask.array.map_blocks
    return map_blocks(block, chunks=chunks, dtype=like.dtype, meta=like[:0, None], name=uuid4().hex)
