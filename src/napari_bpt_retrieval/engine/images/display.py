"""Pictures as 8-bit RGB, for thumbnails and contact sheets."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.picture import Picture
from napari_bpt_retrieval.engine.images.samples import sample
from napari_bpt_retrieval.engine.images.space import Space

_TWO_TINTS = ((1, 0, 1), (0, 1, 0))  # magenta and green, which nearly everybody can tell apart
_TINTS = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0))
_TRANSPARENT_GREY = 96


def to_display(picture: Picture, space: Space | None = None) -> NDArray[np.uint8]:
    """The picture as (rows, columns, 3), scaled as `space` does, or else by its own range."""
    if space is None:
        space = Space.fit([sample(picture)])
    picture = space.as_read(picture)
    shown = space.scaled(picture)
    if not picture.colour:
        shown = np.minimum(tinted(shown, is_grey=len(picture.channel_names) == 1), 1)
    rgb = np.rint(shown * 255).astype(np.uint8)
    if picture.valid is not None:
        rgb[~picture.valid] = _TRANSPARENT_GREY
    return rgb


def tinted(channels: NDArray[np.float32], *, is_grey: bool) -> NDArray[np.float32]:
    """Add up (rows, columns, channels) in a colour each; the sum may pass 1."""
    count = 1 if is_grey else channels.shape[2]
    if count == 1:
        return np.repeat(channels.max(axis=2, keepdims=True), 3, axis=2)
    return channels @ np.resize(np.array(_TWO_TINTS if count == 2 else _TINTS, "f4"), (count, 3))
