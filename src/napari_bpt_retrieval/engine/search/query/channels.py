"""Which channels find a thing. The others are only measured."""

from collections.abc import Iterator, Sequence
from itertools import islice, starmap

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.query.reader import Piece, Query

_BAND = 3  # working pixels on either side of an outline
# A channel shows an outline if its step there is this many times the spread on either side, or
# at least this share of the clearest channel's.
_CLEAR_STEP, _OF_THE_CLEAREST = 2.0, 0.5
_LEAST_STEP = 1.0  # under this no channel shows it, and it may be told by texture in any
_SAMPLED_TILES = 48  # that hold objects, so blank wells have no say
# Of the example's brightness: a stain is absent under the first, and an object over the second.
_DIMMEST, _PRESENT = 0.1, 0.5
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

    def leaves_of(table: RegionTable, item: int) -> tuple[Doubles, Doubles]:
        means = table.of_item(schema.LEAF_LOOK, item)[:, bright] * LOOK_STEP
        levels = (means - outside[bright]) / (inside - outside)[bright]
        return levels, table.leaf_areas(item)[: len(levels)]

    # The example's own picture decides, unless it may be a control, where all have the marker.
    for items in (_own_items(pieces), _indexed_items(catalogue)) if len(bright) > 1 else ():
        filled = (each for each in starmap(leaves_of, items) if (each[0] > _PRESENT).any())
        if sample := list(islice(filled, _SAMPLED_TILES)):
            is_marker = _are_markers(*map(np.concatenate, zip(*sample, strict=True)))
            if is_marker.any():
                shown[bright[is_marker]] = False
                break
    return shown


def _across_outline(piece: Piece) -> Doubles:
    """Return each channel's level just inside and just outside, and the spread on those sides."""
    (box,) = ndimage.find_objects(piece.mask.view(np.uint8))
    box = tuple(slice(max(each.start - _BAND, 0), each.stop + _BAND) for each in box)
    mask, channels = piece.mask[box], piece.view.pixels.channels[:, box[0], box[1]]
    inner = mask & ~ndimage.binary_erosion(mask, iterations=_BAND)
    outer = ndimage.binary_dilation(mask, iterations=_BAND) & ~mask
    sides = [channels[:, side if side.any() else inner] for side in (inner, outer)]
    levels = [np.median(side, axis=1) for side in sides]
    spreads = [np.median(abs(s - n[:, None]), axis=1) for s, n in zip(sides, levels, strict=True)]
    return np.array([*levels, np.sum(spreads, axis=0) + LOOK_STEP])


def _own_items(pieces: Sequence[Piece]) -> Iterator[tuple[RegionTable, int]]:
    return ((view.table, 0) for view in dict.fromkeys(piece.view for piece in pieces))


def _indexed_items(catalogue: Catalogue) -> Iterator[tuple[RegionTable, int]]:
    """Yield tiles in an order that their pixels decide, and so in none that a plate has."""
    tiles = (catalogue.tiles_of(*image)[0] for image in catalogue.plane_shapes)
    for tile in sorted(tiles, key=lambda tile: tile.content_key):
        if not tile.record.lacking:
            yield tile.table, tile.item


def _are_markers(levels: Doubles, areas: Doubles) -> Bools:
    """Tell the channels that come and go among another's objects, but not the other way round.

    `levels` is (leaves, channels), with 0 for the example's ground and 1 for the example.
    """
    logs, count = np.log(np.maximum(levels, _DIMMEST)), levels.shape[1]
    spreads = np.zeros((count, count))  # among the objects of one channel, that of each
    for channel in range(count):
        if (weights := areas * (levels[:, channel] > _PRESENT)).any():
            centred = logs - np.average(logs, 0, weights)
            spreads[channel] = np.sqrt(np.average(centred**2, 0, weights))
    varies = spreads > _MARKER_RATIO * spreads.diagonal()[:, None] + _MARKER_EXCESS
    is_marker = (varies & ~varies.T).any(axis=0)
    return np.asarray(is_marker & ~is_marker.all())
