"""Which channels find a thing. The others are only measured."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.query.reader import Piece, Query

_BAND = 3  # working pixels on either side of an outline
# A channel shows an outline if its step there is this many times the spread on either side, or
# at least this share of the clearest channel's.
_CLEAR_STEP, _OF_THE_CLEAREST = 2.0, 0.5
_LEAST_STEP = 1.0  # under this no channel shows it, and it may be told by texture in any
_SAMPLED_TILES = 48
_DIMMEST = 0.1  # of the example's brightness; all that is dimmer counts as absent
# A channel is a marker if it varies this much more among another channel's objects than that does.
_MARKER_RATIO, _MARKER_EXCESS = 1.5, 0.1


def unused_channels(query: Query, catalogue: Catalogue) -> list[str]:
    """Return the channels that do not show the examples' outlines, or only some objects'."""
    space = catalogue.index.space
    if len(space.names) < 2 or any(space.signed):  # the channels of a colour are one stain
        return []
    used = np.any([_finding(region.pieces, catalogue) for region in query.parts], axis=0)
    return [name for name, is_used in zip(space.names, used, strict=True) if not is_used]


def _finding(pieces: Sequence[Piece], catalogue: Catalogue) -> Bools:
    inside, outside, spread = np.median([_across_outline(piece) for piece in pieces], axis=0)
    steps = abs(inside - outside) / spread
    if steps.max() < _LEAST_STEP:
        return np.ones(len(steps), bool)
    shown: Bools = steps >= min(_CLEAR_STEP, _OF_THE_CLEAREST * steps.max())
    bright = np.flatnonzero(shown & (inside > outside))
    if len(bright) > 1:
        means, areas = _sampled_leaves(catalogue)
        levels = (means[:, bright] - outside[bright]) / (inside - outside)[bright]
        shown[bright[_are_markers(levels, areas)]] = False
    return shown


def _across_outline(piece: Piece) -> Doubles:
    """Return each channel's level just inside and just outside, and the spread on those sides."""
    (box,) = ndimage.find_objects(piece.mask.view(np.uint8))
    box = tuple(slice(max(each.start - _BAND, 0), each.stop + _BAND) for each in box)
    mask, channels = piece.mask[box], piece.view.scene.pixels.channels[:, box[0], box[1]]
    inner = mask & ~ndimage.binary_erosion(mask, iterations=_BAND)
    outer = ndimage.binary_dilation(mask, iterations=_BAND) & ~mask
    sides = [channels[:, side if side.any() else inner] for side in (inner, outer)]
    levels = [np.median(side, axis=1) for side in sides]
    spreads = [np.median(abs(s - n[:, None]), axis=1) for s, n in zip(sides, levels, strict=True)]
    return np.array([*levels, np.sum(spreads, axis=0) + LOOK_STEP])


def _sampled_leaves(catalogue: Catalogue) -> tuple[Doubles, Doubles]:
    """Return the channels' means in the leaves of images from all over, and the leaves' areas.

    The example's own image may be a control, in which every object has the marker.
    """
    images, count = list(catalogue.plane_shapes), len(catalogue.index.space.names)
    means, areas = [np.zeros((0, count))], [np.zeros(0)]
    for image in images[:: -(-len(images) // _SAMPLED_TILES)]:
        if not (tile := catalogue.tiles_of(*image)[0]).record.lacking:
            means.append(tile.table.of_item(schema.LEAF_LOOK, tile.item)[:, :count] * LOOK_STEP)
            areas.append(tile.leaf_areas[: len(means[-1])])
    return np.vstack(means), np.hstack(areas)


def _are_markers(levels: Doubles, areas: Doubles) -> Bools:
    """Tell the channels that come and go among another's objects, but not the other way round.

    `levels` is (leaves, channels), with 0 for the example's ground and 1 for the example.
    """
    logs, count = np.log(np.maximum(levels, _DIMMEST)), levels.shape[1]
    spreads = np.zeros((count, count))  # among the objects of one channel, that of each
    for channel in range(count):
        if (weights := areas * (levels[:, channel] > 0.5)).any():
            centred = logs - np.average(logs, 0, weights)
            spreads[channel] = np.sqrt(np.average(centred**2, 0, weights))
    varies = spreads > _MARKER_RATIO * spreads.diagonal()[:, None] + _MARKER_EXCESS
    is_marker = (varies & ~varies.T).any(axis=0)
    return np.asarray(is_marker & ~is_marker.all())
