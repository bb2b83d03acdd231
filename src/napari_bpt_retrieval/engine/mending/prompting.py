"""Outlines that SAM's decoder gives for clicks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.images import size_of, window_around
from napari_bpt_retrieval.engine.mask import Box, Mask
from napari_bpt_retrieval.engine.mending.outlines import Outline
from napari_bpt_retrieval.engine.models import Sam
from napari_bpt_retrieval.engine.models.sam import TOKEN
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.shapes import Point

_INPUT_SIDE = 384  # at 256 a third fewer objects are outlined well, and at 448 a click is slow
_LEAST_SIDE = 56  # working pixels; enlarged more than this, an image is only blur
_INNER, _OUTER = 0.22, 1.2  # how far from a click further points lie, in widths and in lengths
_CORNERS = (2, 3)  # SAM's kinds of point for a box's top left and bottom right
_CROSS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class Prompter:
    """SAM, looking at a window of the image.

    The window is enlarged until the object fills a good part of it. That outlines small objects
    better than one embedding of the whole image does.
    """

    def __init__(self, sam: Sam, rgb: Floats, box: Box, side: float) -> None:
        shape = rgb.shape[0], rgb.shape[1]
        self._window = window = window_around(box, shape, round(max(side, _LEAST_SIDE)))
        self._inner_sides = np.not_equal(window, (0, 0, *shape))
        part = rgb[window[0] : window[2], window[1] : window[3]]
        self._sam, self._embedding = sam, sam.embed(part, _INPUT_SIDE / max(size_of(window)))

    def objects_at(self, point: Point, width: float, length: float) -> Iterator[Outline]:
        """Yield SAM's masks for a point alone, and with points that hint at the object's size."""
        yield from self.outlines([point])
        yield from self.outlines([point, *(point + _INNER * width * _CROSS)], source="SAM, widened")
        yield from self.outlines([point], point + _OUTER * length * _CROSS, source="SAM, fenced")

    def objects_in(self, box: Box) -> Iterator[Outline]:
        """Yield SAM's masks for a box."""
        for mask, quality in self._decoded([box[:2], box[2:]], _CORNERS):
            yield Outline(mask, "SAM", quality)

    def outlines(
        self, on: Iterable[Any], off: Iterable[Any] = (), source: str = "SAM"
    ) -> Iterator[Outline]:
        """Yield SAM's masks for points on the object and off it, but none that the window cuts."""
        on, off = list(on), list(off)
        for mask, quality in self._decoded([*on, *off], [1] * len(on) + [0] * len(off)):
            own = shapes.piece_at(mask, on[0])
            if not (np.equal(own.box, self._window) & self._inner_sides).any():
                yield Outline(own, source, quality)

    def _decoded(self, places: Sequence[Any], kinds: Sequence[int]) -> Iterator[tuple[Mask, float]]:
        window = self._window
        points, inside = np.subtract([places], window[:2]).astype(np.float64), np.array([kinds])
        decoded = self._sam.decode(self._embedding, points, inside, _INPUT_SIDE // TOKEN)
        for logits, quality in zip(decoded.logits[0], decoded.qualities[0].tolist(), strict=True):
            large = Image.fromarray(logits).resize(size_of(window)[::-1], Image.Resampling.BILINEAR)
            yield Mask.around((np.asarray(large) > 0).view(np.uint8), window[:2]), quality
