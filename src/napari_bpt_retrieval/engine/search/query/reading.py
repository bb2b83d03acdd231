"""Reading paint as the object that was meant.

Paint whose outline follows an edge is taken as it is. Other paint is an inner blob, a loose
outline, a stroke or a click, and each of its pieces is replaced by a guess.
"""

from collections.abc import Callable, Iterator

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Labels
from napari_bpt_retrieval.engine.images import Picture, Window
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.query import pieces
from napari_bpt_retrieval.engine.search.query.guesses import Guesser
from napari_bpt_retrieval.engine.search.query.outline_fit import edge_profile
from napari_bpt_retrieval.engine.tree import Scene

_MOST_GUESSES = 4
_SAME_GUESS = 0.8  # IoU


def read_paint(
    paint: Mask, scene: Scene, grid: Grid, read: Callable[[Window], Picture]
) -> Iterator[Mask]:
    """Yield what `paint` may mean, likeliest first; `paint` itself is one of them.

    `read` gives the image's pixels at full size.
    """
    labels, values = grid.touched(paint), pieces.label_values(paint.labels)
    if scene.pixels.valid is not None:
        labels = labels * scene.pixels.valid
    smallest = scene.smallest * float(grid.step.max())
    careful = set()
    for value, piece in pieces.largest_pieces(paint).items():
        if not (labels == value).any():
            careful.add(value)
        elif pieces.is_too_fine(piece.labels > 0, smallest):
            # Only the full-size pixels can tell a dab on a large thing from a tiny thing.
            if _is_speck(piece, smallest, grid.window, read):
                careful.add(value)
        elif edge_profile(labels == value, scene.pixels).follows_edge:
            careful.add(value)
    if len(careful) == len(values):
        yield paint
    kept = set() if len(careful) == len(values) else careful
    for guess in _guessed(labels, [v for v in values if v not in kept], scene):
        yield _with_kept(grid.enlarge(guess), paint, kept | (set(values) - _in(guess)))
    if len(careful) < len(values):
        yield paint


def _in(labels: Labels) -> set[int]:
    return set(np.unique(labels[labels > 0]).tolist())


def _with_kept(drawn: Mask, paint: Mask, kept: set[int]) -> Mask:
    """Lay the labels that stay as they were painted over those that were guessed."""
    if not kept:
        return drawn
    top, left = map(min, drawn.box[:2], paint.box[:2])
    bottom, right = map(max, drawn.box[2:], paint.box[2:])
    labels, painted = (mask.within((top, left, bottom, right)) for mask in (drawn, paint))
    return Mask.around(np.where(np.isin(painted, list(kept)), painted, labels), (top, left))


def _guessed(labels: Labels, rough: list[int], scene: Scene) -> Iterator[Labels]:
    """Yield working labels in which every rough piece has its best guess, its second, and so on."""
    partition, areas, guesser = scene.leaves.partition, scene.leaves.area, Guesser(scene)
    if not labels.any():
        return
    regions, owners = pieces.split_into_regions(labels, 0)
    if len(owners) > pieces.MOST_EXAMPLES * len(set(owners)):
        raise pieces.too_many_regions(len(owners))
    options: list[tuple[int, list[Bools]]] = []
    for value in rough:
        excluded = partition.cover((labels > 0) & (labels != value)) > 0.5 * areas
        for number in np.flatnonzero(np.equal(owners, value)) + 1:
            distinct: list[Bools] = []
            for guess in guesser.guesses(regions == number, excluded):
                overlaps = (areas @ (guess & old) / (areas @ (guess | old)) for old in distinct)
                if len(distinct) < _MOST_GUESSES and all(iou < _SAME_GUESS for iou in overlaps):
                    distinct.append(guess)
            options += [(value, distinct)] * bool(distinct)
    for turn in range(max((len(guesses) for _, guesses in options), default=0)):
        chosen = [(value, guesses[min(turn, len(guesses) - 1)]) for value, guesses in options]
        lookup = np.zeros(partition.count + 1, labels.dtype)
        # Small over large, so that a click on a nucleus and one on its cell give both parts.
        for value, guess in sorted(chosen, key=lambda pair: -(areas @ pair[1])):
            lookup[:-1][guess] = value
        yield lookup.take(partition.labels)


def _is_speck(
    piece: Mask, smallest: float, bounds: Window, read: Callable[[Window], Picture]
) -> bool:
    """Whether small paint lies on a thing of its own, too small for the index."""
    from scipy import ndimage

    (top, left, bottom, right), pad = piece.box, int(0.7 * smallest) + 1
    window = intersection((top - pad, left - pad, bottom + pad, right + pad), bounds) or piece.box
    values, paint = read(window).values.astype(np.float64), piece.within(window) > 0
    away = ndimage.distance_transform_edt(~paint)
    if paint.all():
        return False
    radius = np.sqrt(paint.sum() / np.pi)
    inside, ring = values[paint], values[(away > 0) & (away <= radius + 1)]
    step = np.linalg.norm(inside.mean(axis=0) - ring.mean(axis=0))
    if radius >= 1.5 and step > 1.5 * np.sqrt(inside.var(axis=0).sum() + ring.var(axis=0).sum()):
        return True  # outlined with care
    rim = away >= min(0.5 * smallest, away.max())
    oddness = np.linalg.norm(values - np.median(values[rim], axis=0), axis=2)
    odd = oddness > max(5 * np.percentile(oddness[rim], 95), 0.3 * oddness.max())
    return bool(odd[paint].mean() > 0.3 and odd.sum() > 2 and pieces.is_too_fine(odd, smallest))
