"""The picture under the outlines: an array for each layer that shows it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval import Collection, ImageKey, Stack
from napari_bpt_retrieval.images import Window, fitted_shape, size_of, window_around
from napari_bpt_retrieval.plugin.model.stack_picture import lazy_stack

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
    with middle.open_source() as source:
        info = source.info(middle.plane)

    @lru_cache(_KEPT_SLICES)
    def read(z: int) -> NDArray[Any]:
        image = collection.image(*planes[z])
        return image.display(window, shape) if info.colour else image.picture(window, shape).values

    first = read(len(planes) // 2)
    values = lazy_stack(read, len(planes), first) if stack else first
    context = window_around(window, middle.shape, max(_CONTEXT, *size_of(window)))
    if info.colour and not np.array_equal(first[..., 0], first[..., 1]):
        return [Channel("", values, (0, 255), is_rgb=True)]
    if context != window:
        small = fitted_shape(size_of(context), _CONTEXT_SHOWN)
        first = (
            middle.display(context, small) if info.colour else middle.picture(context, small).values
        )
    if info.colour:  # grey that is stored as colour, and may be far dimmer than the other images
        return [Channel("", values, (0, min(_limits(first[..., 0])[1], 255)), is_rgb=True)]
    return [
        Channel(name * (len(info.channel_names) > 1), values[..., n], _limits(first[..., n]))
        for n, name in enumerate(info.channel_names)
    ]


def _limits(values: NDArray[Any]) -> tuple[float, float]:
    step = 1 + max(values.shape) // _CONTEXT_SHOWN
    sample = values[::step, ::step].astype(float)
    low, high = np.percentile(sample, _PERCENTILES).tolist()
    noise = float(np.median(abs(np.diff(sample.ravel(), prepend=0))))
    high = max(high, low + _LEAST_RANGE * noise)
    return low, high if high > low else max(sample.max(), low + 1)
