"""Proposals from SAM's decoder."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.errors import MissingExtraError
from napari_bpt_retrieval.engine.images import Window, size_of, slices_of, window_around
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.models import Sam
from napari_bpt_retrieval.engine.models.sam import TOKEN, Embedding
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.prompt import Outline, Prompt

_INPUT_SIDE = 384  # at 256 a third fewer objects are outlined well, and at 448 a click is slow
_LEAST_SIDE = 56  # working pixels; enlarged more than this, an image is only blur
_VIEW, _VIEW_OF_GUESS = 2.0, 3.0  # the window's side, in sides of a box and of a first guess
_OFF, _ON, _CORNERS = 0, 1, (2, 3)  # SAM's kinds of point


class Prompter:
    """SAM, looking at a window of the image.

    The window is enlarged until the object fills a good part of it. That outlines small objects
    better than one embedding of the whole image does.
    """

    def __init__(self, sam: Sam, read: Callable[[], Floats]) -> None:
        self._sam, self._read = sam, read
        self._last: tuple[Window, Embedding] | None = None

    def load(self) -> bool:
        """Load SAM if it is there. An index that it made can be searched without it."""
        with contextlib.suppress(MissingExtraError):
            if self._sam.is_at_hand():
                self._sam.load()
                return True
        return False

    def proposals(self, prompt: Prompt, guess: Mask) -> Iterator[Outline]:
        """Yield SAM's masks for a point or a box, alone and with a hint from a first guess."""
        box = prompt.box or shapes.around(guess.box, *map(shapes.box_of, prompt.off))
        if prompt.whole.area:  # so that both halves of a split share one embedding
            box = prompt.whole.box
        side = (_VIEW if prompt.box or prompt.whole.area else _VIEW_OF_GUESS) * max(size_of(box))
        window = window_around(box, self._rgb.shape[:2], round(max(side, _LEAST_SIDE)))

        corners = np.reshape(prompt.box or guess.box, (2, 2)) - 0.5
        framed = list(zip(corners, _CORNERS, strict=True))
        on = [prompt.point or shapes.middle(guess)]
        on += [shapes.middle(prompt.part)] if prompt.part.area else []
        points = [*((each, _ON) for each in on), *((each, _OFF) for each in prompt.off)]
        yield from self._decode(window, framed if prompt.box else points, "SAM")
        yield from self._decode(window, framed + points, "SAM with a hint")

    @cached_property
    def _rgb(self) -> Floats:
        return self._read()

    def _decode(
        self, window: Window, points: Sequence[tuple[Any, int]], source: str
    ) -> Iterator[Outline]:
        if (last := self._last) is None or last[0] != window:
            zoom = _INPUT_SIDE / max(size_of(window))
            self._last = last = window, self._sam.embed(self._rgb[slices_of(window)], zoom)
        places, kinds = (np.array([each]) for each in zip(*points, strict=True))
        decoded = self._sam.decode(
            last[1], places - np.array(window[:2], float), kinds, _INPUT_SIDE // TOKEN
        )
        for logits, quality in zip(decoded.logits[0], decoded.qualities[0].tolist(), strict=True):
            large = Image.fromarray(logits).resize(size_of(window)[::-1], Image.Resampling.BILINEAR)
            stability = np.sum(logits > 1) / max(np.sum(logits > -1), 1)
            mask = Mask.around((np.asarray(large) > 0).view(np.uint8), window[:2])
            yield Outline(mask, source, {"SAM's IoU": quality, "SAM's stability": stability})
