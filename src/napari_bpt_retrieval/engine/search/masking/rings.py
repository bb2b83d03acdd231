"""The ring around a core, such as an axon's myelin, read from the image's own pixels.

Leaves are too coarse for it, and run on from one ring into the next. But most of a ring faces
something else, so it ends at the distance where that part of it stops looking like a ring.
"""

import contextlib
from functools import cached_property

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.cache import Cache
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import Window, slices_of
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel

_LEVEL = 0.6  # of the way from the core's value to the ring's, from which a pixel is like the ring
_ENDED = 0.7  # of the ring's fullest contour: where fewer pixels are like it, it has ended
_PRIOR = 0.15  # the examples' say in a ring's thickness
_SURE = 0.7  # of its thickness, which is ring whatever it looks like
# A neighbour's core lies well beyond the ring, and is of a like size, which open ground is not.
_RIVAL_GAP, _RIVAL_SIZES = 1.3, (0.1, 3.0)


class RingFinder:
    """Finds the rings of one query."""

    def __init__(self, core: MaskModel, ring: MaskModel, cache: Cache) -> None:
        self._core, self._ring = core.region, ring.region
        self._weights = np.array(core.matching.channel_weights)
        self._values = cache.memoize(self._read)

    def around(
        self, tile: IndexedTile, box: Window, core: Bools, usual: float, scale: float
    ) -> tuple[Bools, Bools]:
        """Return a core as far as its ring, and the whole.

        `usual` is the thickness to expect, and `scale` a generous guess at it.
        """
        core = ndimage.binary_fill_holes(core)
        gaps, values = ndimage.distance_transform_edt(~core), self._values(tile)
        if values is None or core.all():
            return core, gaps <= usual
        values = values[slices_of(box)] - np.median(values[slices_of(box)][core])
        contours = np.ceil(gaps).astype(int).ravel()
        lengths = np.maximum(np.bincount(contours), 1)
        profile = np.bincount(contours, values.ravel()) / lengths
        crest = 1 + int(profile[1 : int(max(scale, 3)) + 2].argmax())
        alike = values > _LEVEL * profile[crest]
        shares = np.bincount(contours, alike.ravel()) / lengths
        ends = np.flatnonzero(shares[crest : crest + int(3 * scale)] < _ENDED * shares[crest])
        thickness = (crest + ends[0] if len(ends) else usual) ** (1 - _PRIOR) * usual**_PRIOR
        whole = (gaps <= _SURE * thickness) | (alike & (gaps <= thickness))
        if (rivals := _other_cores(~alike, gaps, thickness, int(core.sum()))).any():
            whole &= gaps < ndimage.distance_transform_edt(~rivals)
        core = ndimage.binary_propagation(core, mask=whole & (gaps < crest) & ~alike)
        return core, ndimage.binary_propagation(core, mask=whole)

    @cached_property
    def _axis(self) -> tuple[Doubles, Doubles, float]:
        """The examples' rings' colour, the direction from their cores, and where that turns.

        It turns back at the rings' value if the ground around them lies still farther that way.
        """
        core, ring = (
            np.mean([p.view.pixels.channels[:, p.mask].mean(axis=1) for p in part.pieces], 0)
            for part in (self._core, self._ring)
        )
        direction, beyond = self._weights * (ring - core), []
        for piece in self._ring.pieces:
            gaps = ndimage.distance_transform_edt(piece.view.grid.reduce(piece.paint) == 0)
            beyond += list(direction @ piece.view.pixels.channels[:, (gaps > 1) & (gaps < 5)])
        turn = float(direction @ ring)
        is_past = np.mean(np.subtract(beyond or [turn], turn)) > direction @ (ring - core) / 4
        return ring, direction, turn if is_past else np.inf

    def _read(self, tile: IndexedTile) -> Doubles | None:
        """Return how like a ring each working pixel is; None if the file has changed or gone."""
        index, (ring, direction, turn) = tile.catalogue.index, self._axis
        with contextlib.suppress(ImageError):
            if index.is_current(tile.record):
                source, grid = index.open_source(tile.image[0]), tile.grid
                features = index.space.features(source.read(tile.image[1], grid.window, grid.shape))
                values = np.tensordot(direction, features, 1)
                # Another hue is no ring, however far along the direction it lies.
                apart = np.tensordot(self._weights, (features - ring[:, None, None]) ** 2, 1)
                length = direction**2 @ (1 / np.where(self._weights > 0, self._weights, 1))
                aside = np.sqrt(np.maximum(length * apart - (values - direction @ ring) ** 2, 0))
                values = np.minimum(values, 2 * turn - values) - aside
                return np.asarray(ndimage.gaussian_filter(values, 1))
        return None


def _other_cores(unlike: Bools, gaps: Doubles, thickness: float, area: int) -> Bools:
    pieces, count = ndimage.label(unlike)
    sizes, nearest = np.bincount(pieces.ravel()) / area, np.full(count + 1, np.inf)
    np.minimum.at(nearest, pieces, gaps)
    is_core = (
        (nearest >= _RIVAL_GAP * thickness)
        & (_RIVAL_SIZES[0] <= sizes)
        & (sizes <= _RIVAL_SIZES[1])
    )
    return np.asarray(is_core[pieces] & unlike)
