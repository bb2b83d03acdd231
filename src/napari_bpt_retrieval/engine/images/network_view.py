"""A picture as a pretrained network is shown it."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.images.display import tinted
from napari_bpt_retrieval.engine.images.picture import Picture
from napari_bpt_retrieval.engine.images.space import Space

_STRETCHED = (0.1, 99.9)  # percentiles
_MOST_GAIN = 8.0  # over the collection's scaling, so that an empty field stays empty


def network_view(picture: Picture, space: Space) -> Floats:
    """Return (rows, columns, 3) from 0 to 1: each chosen channel at its own full contrast.

    A photograph stays as it is, since the networks were trained on photographs.
    """
    picture = space.as_read(picture)
    shown = space.scaled(picture)
    valid = np.ones(picture.shape, bool) if picture.valid is None else picture.valid
    if not valid.any():
        return np.zeros((*picture.shape, 3), np.float32)
    if picture.colour and picture.dtype != "uint8":
        shown = shown / max(float(np.percentile(shown[valid], _STRETCHED[1])), 1 / _MOST_GAIN)
    elif not picture.colour:
        for channel in np.moveaxis(shown, 2, 0):  # in place, since there may be many
            low, high = np.percentile(channel[valid], _STRETCHED)
            channel[:] = np.clip((channel - low) / max(high - low, 1 / _MOST_GAIN), 0, 1)
        shown = tinted(shown, is_grey=len(picture.channel_names) == 1)
        shown = shown / max(float(np.percentile(shown[valid], _STRETCHED[1])), 1)  # tints add up
    shown = np.where(valid[..., None], shown, np.median(shown[valid][::16], axis=0))
    return np.asarray(np.clip(shown, 0, 1), np.float32)
