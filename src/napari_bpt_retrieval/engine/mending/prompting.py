"""Outlines that SAM's decoder gives for clicks."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.images import size_of, window_around
from napari_bpt_retrieval.engine.mask import Box, Mask
from napari_bpt_retrieval.engine.mending.outlines import Outline
from napari_bpt_retrieval.engine.mending.shapes import Point
from napari_bpt_retrieval.engine.models import Sam
from napari_bpt_retrieval.engine.models.sam import TOKEN

_INPUT_SIDE = 256  # so that encoding takes a part of the time that a click may take
_LEAST_SIDE = 56  # working pixels; enlarged more than this, an image is only blur


class Prompter:
    """SAM, looking at a window of the image.

    The window is enlarged until the object fills a good part of it. That outlines small objects
    better than one embedding of the whole image does.
    """

    def __init__(self, sam: Sam, rgb: Floats, box: Box, side: float) -> None:
        shape = rgb.shape[0], rgb.shape[1]
        self._window = window = window_around(box, shape, round(max(side, _LEAST_SIDE)))
        part = rgb[window[0] : window[2], window[1] : window[3]]
        self._sam, self._embedding = sam, sam.embed(part, _INPUT_SIDE / max(size_of(window)))

    def outlines(self, on: Sequence[Point], off: Sequence[Point] = ()) -> Iterator[Outline]:
        """Yield SAM's three masks for points on the object, and points off it."""
        points = np.subtract([[*on, *off]], self._window[:2]).astype(np.float64)
        inside = np.array([[1] * len(on) + [0] * len(off)])
        decoded = self._sam.decode(self._embedding, points, inside, _INPUT_SIDE // TOKEN)
        for logits, quality in zip(decoded.logits[0], decoded.qualities[0].tolist(), strict=True):
            large = Image.fromarray(logits).resize(
                size_of(self._window)[::-1], Image.Resampling.BILINEAR
            )
            mask = Mask.around((np.asarray(large) > 0).view(np.uint8), self._window[:2])
            yield Outline(mask, "SAM", quality)
