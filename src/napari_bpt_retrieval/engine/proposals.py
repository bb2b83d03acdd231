"""Object proposals: the masks that SAM 2 gives for points all over an image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.models.sam import LOGITS_PER_TOKEN, Embedding, Sam

# A prompt is decoded in the smallest of these windows, in tokens, that is roomy for its node.
_WINDOWS = (6, 10, 16, 24, 64)
_ROOM = 2.5  # widths of the node
_NODES_PER_TOKEN = 0.3
_GRIDS = ((3, 12), (7, 64))  # tokens between points, and their window
_LEAST_QUALITY = 0.1
_NEAR_COPY = 0.8  # IoU
_SPECK = 0.1  # of a mask's area: smaller pieces and holes are noise


class Proposal(NamedTuple):
    """A mask, and what speaks for its being an object."""

    mask: Mask
    quality: float  # the IoU that the model expects
    stability: float  # the area at a logit of 1, over that at -1
    votes: int  # prompts that gave it


class _Prediction(NamedTuple):
    """One mask of one prompt, at the decoder's resolution."""

    coarse: Mask
    logits: Floats  # of its window
    corner: Longs  # of the window
    quality: float


def propose(sam: Sam, embedding: Embedding, points: Doubles, widths: Doubles) -> list[Proposal]:
    """Return distinct masks, best first, for a grid and for the likeliest of `points`.

    `points` are the middles of regions, likeliest object first, and `widths` their sizes.
    """
    predictions = [
        prediction
        for side, prompts in _place_prompts(embedding, points, widths)
        for prediction in _decode_prompts(sam, embedding, prompts[:, None], side)
        if prediction.quality >= _LEAST_QUALITY
    ]
    predictions.sort(key=lambda prediction: -prediction.quality)
    proposals = [
        Proposal(_enlarge(best, embedding), best.quality, _measure_stability(best), votes)
        for best, votes in _suppress_copies(predictions)
    ]
    return [proposal for proposal in proposals if proposal.mask.area]


def _place_prompts(
    embedding: Embedding, points: Doubles, widths: Doubles
) -> Iterator[tuple[int, Doubles]]:
    """Yield each window's side with the points to decode in it."""
    token, tokens = embedding.token_size, embedding.tokens
    needed = np.minimum(_ROOM * widths / token.mean(), _WINDOWS[-1])
    sides = np.take(_WINDOWS, np.searchsorted(_WINDOWS, needed))
    # Nested nodes of about one size have about the same middle, and would give the same masks.
    cells = np.floor(points / token / (sides[:, None] / 8))
    firsts = np.sort(np.unique(np.column_stack([cells, sides]), axis=0, return_index=True)[1])
    chosen = firsts[sides[firsts] < _WINDOWS[-1]][: int(_NODES_PER_TOKEN * tokens.prod())]
    for side in np.unique(sides[chosen]).tolist():
        yield side, points[chosen[sides[chosen] == side]]
    for spacing, side in _GRIDS:
        counts = np.maximum(np.rint(tokens / spacing), 1).astype(int)
        yield side, (np.indices(counts.tolist()).reshape(2, -1).T + 0.5) * embedding.shape / counts


def _decode_prompts(
    sam: Sam, embedding: Embedding, prompts: Doubles, side: int
) -> Iterator[_Prediction]:
    decoded = sam.decode(embedding, prompts, np.ones(prompts.shape[:2], np.int64), side)
    size, whole = decoded.logits.shape[2:], embedding.tokens * LOGITS_PER_TOKEN
    corners = decoded.corners * LOGITS_PER_TOKEN
    places = (prompts[:, 0] + 0.5) * whole / embedding.shape - corners
    places = np.clip(places, 0, np.subtract(size, 1)).astype(int)
    for masks, qualities, corner, place in zip(
        decoded.logits, decoded.qualities.tolist(), corners, places, strict=True
    ):
        inner = np.concatenate([corner > 0, corner + size < whole])
        for logits, quality in zip(masks, qualities, strict=True):
            pieces, count = ndimage.label(logits > 0, np.ones((3, 3)))
            if count == 0:
                continue
            areas = np.bincount(pieces.ravel())
            areas[0] = 0
            large = areas >= _SPECK * areas.sum()
            choices = [large]
            if (own := pieces[tuple(place)]) and (large.sum() > 1 or not large[own]):
                choices.append(np.arange(count + 1) == own)
            for chosen in choices:
                coarse = Mask.around(chosen[pieces].view(np.uint8), corner)
                touches = np.equal(coarse.box, np.concatenate([corner, corner + size]))
                if coarse.area and not (touches & inner).any():
                    yield _Prediction(coarse, logits, corner, quality)


def _suppress_copies(predictions: list[_Prediction]) -> Iterator[tuple[_Prediction, int]]:
    """Non-maximum suppression: yield the best of each group of near copies, and their count."""
    boxes = np.array([prediction.coarse.box for prediction in predictions]).reshape(-1, 4)
    areas = np.array([prediction.coarse.area for prediction in predictions])
    left = np.ones(len(predictions), bool)
    for place, prediction in enumerate(predictions):
        if not left[place]:
            continue
        meet = (boxes[:, :2] < boxes[place, 2:]) & (boxes[place, :2] < boxes[:, 2:])
        alike = np.minimum(areas, areas[place]) >= _NEAR_COPY * np.maximum(areas, areas[place])
        copies = [
            other
            for other in np.flatnonzero(left & alike & meet.all(axis=1))
            if prediction.coarse.iou(predictions[other].coarse) >= _NEAR_COPY
        ]
        left[copies] = False
        yield prediction, len(copies)


def _measure_stability(prediction: _Prediction) -> float:
    near = _crop_logits(prediction)[1]
    return np.count_nonzero(near > 1) / np.count_nonzero(near > -1)


def _crop_logits(prediction: _Prediction) -> tuple[Longs, Floats]:
    """Return the corner and the logits of the mask's box and a rim, without other pieces."""
    coarse, logits, corner, _ = prediction
    start = np.maximum(np.subtract(coarse.box[:2], 2), corner)
    stop = np.minimum(np.add(coarse.box[2:], 2), corner + logits.shape)
    logits = logits[tuple(map(slice, start - corner, stop - corner))]
    own: Bools = coarse.within((*start, *stop)) > 0
    return start, np.where(own | (logits < 0), logits, np.float32(-2))


def _enlarge(prediction: _Prediction, embedding: Embedding) -> Mask:
    """Enlarge a predicted mask to the image's pixels."""
    start, logits = _crop_logits(prediction)
    step = embedding.token_size / LOGITS_PER_TOKEN
    first = np.ceil(start * step - 1e-6).astype(int)
    end = np.maximum(np.floor((start + logits.shape) * step + 1e-6).astype(int), first + 1)
    area = np.clip(np.array([first, end]) / step - start, 0, logits.shape)[:, ::-1]
    large = Image.fromarray(logits).resize(
        tuple((end - first)[::-1].tolist()), Image.Resampling.BILINEAR, tuple(area.ravel().tolist())
    )
    inside = np.asarray(large) > 0
    gaps, count = ndimage.label(np.pad(~inside, 1, constant_values=True))
    if count > 1:
        small = np.bincount(gaps.ravel()) < _SPECK * np.count_nonzero(inside)
        small[gaps[0, 0]] = False
        inside = inside | small[gaps[1:-1, 1:-1]]
    return Mask.around(inside.view(np.uint8), first)
