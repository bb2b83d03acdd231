"""Pictures as RGB: for thumbnails and contact sheets, and for a pretrained network."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.images.intensity import sample
from napari_bpt_retrieval.engine.images.picture import Picture
from napari_bpt_retrieval.engine.images.space import Space

_TWO_TINTS = ((1, 0, 1), (0, 1, 0))  # magenta and green, which nearly everybody can tell apart
_TINTS = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0))
_TRANSPARENT_GREY = 96
_STRETCHED = (0.1, 99.9)  # percentiles
_MOST_GAIN = 8.0  # over the collection's scaling, so that an empty field stays empty


def to_display(picture: Picture, space: Space | None = None) -> NDArray[np.uint8]:
    """The picture as (rows, columns, 3), scaled as `space` does, or else by its own range."""
    if space is None:
        space = Space.fit([sample(picture)])
    picture = space.as_read(picture)
    shown = space.rescale(picture)
    if not picture.colour:
        shown = np.minimum(_tint_channels(shown, is_grey=len(picture.channel_names) == 1), 1)
    rgb = np.rint(shown * 255).astype(np.uint8)
    if picture.valid is not None:
        rgb[~picture.valid] = _TRANSPARENT_GREY
    return rgb


def network_view(picture: Picture, space: Space) -> Floats:
    """Return (rows, columns, 3) from 0 to 1: each chosen channel at its own full contrast.

    A photograph stays as it is, since the networks were trained on photographs.
    """
    picture = space.as_read(picture)
    shown = space.rescale(picture)
    valid = np.ones(picture.shape, bool) if picture.valid is None else picture.valid
    if not valid.any():
        return np.zeros((*picture.shape, 3), np.float32)
    if picture.colour and picture.dtype != "uint8":
        shown = shown / max(float(np.percentile(shown[valid], _STRETCHED[1])), 1 / _MOST_GAIN)
    elif not picture.colour:
        for channel in np.moveaxis(shown, 2, 0):  # in place, since there may be many
            low, high = np.percentile(channel[valid], _STRETCHED)
            channel[:] = np.clip((channel - low) / max(high - low, 1 / _MOST_GAIN), 0, 1)
        shown = _tint_channels(shown, is_grey=len(picture.channel_names) == 1)
        shown = shown / max(float(np.percentile(shown[valid], _STRETCHED[1])), 1)  # tints add up
    shown = np.where(valid[..., None], shown, np.median(shown[valid][::16], axis=0))
    return np.asarray(np.clip(shown, 0, 1), np.float32)


def _tint_channels(channels: Floats, *, is_grey: bool) -> Floats:
    """Add up (rows, columns, channels) in a colour each; the sum may pass 1."""
    count = 1 if is_grey else channels.shape[2]
    if count == 1:
        return np.repeat(channels.max(axis=2, keepdims=True), 3, axis=2)
    return channels @ np.resize(np.array(_TWO_TINTS if count == 2 else _TINTS, "f4"), (count, 3))
