"""Reading paint as the object that was meant.

Paint that looks like a careful outline is taken as it is. Other paint is an inner blob, a loose
outline, a stroke or a click, and each of its pieces is replaced by a guess.
"""

from collections.abc import Callable, Iterator

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Labels
from napari_bpt_retrieval.engine.images import Picture, Window, slices_of
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.query import pieces
from napari_bpt_retrieval.engine.search.query.clicks import nodes_under
from napari_bpt_retrieval.engine.search.query.guesses import Guesser
from napari_bpt_retrieval.engine.search.query.outline_fit import is_careful, is_dab
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow

_MOST_GUESSES = 4
_SAME_GUESS = 0.8  # IoU
_HELD = 0.8  # of a dab, by its object
_MOST_MASKS = 8  # of a mask tree, that are offered as guesses
_SAME_OBJECT = 0.7  # the IoU from which such a mask replaces a guess


def read_paint(
    paint: Mask, view: AnalysedWindow, read: Callable[[Window], Picture]
) -> Iterator[Mask]:
    """Yield what `paint` may mean, likeliest first; `paint` itself is one of them.

    `read` gives the image's pixels at full size.
    """
    scene, grid = view.scene, view.grid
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
        elif is_careful(labels == value, scene.pixels):
            careful.add(value)
    if len(careful) == len(values):
        yield paint
    kept = set() if len(careful) == len(values) else careful
    for guess in _guessed(labels, [v for v in values if v not in kept], view):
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


def _guessed(labels: Labels, rough: list[int], view: AnalysedWindow) -> Iterator[Labels]:
    """Yield working labels in which every rough piece has its best guess, its second, and so on."""
    if not labels.any():
        return
    regions, owners = pieces.split_into_regions(labels, 0)
    if len(owners) > pieces.MOST_EXAMPLES * len(set(owners)):
        raise pieces.too_many_regions(len(owners))
    options: list[tuple[int, list[Mask]]] = []
    for number, value in enumerate(owners, 1):
        distinct: list[Mask] = []
        others = (labels > 0) & (labels != value)
        for guess in _guesses(regions == number, others, view) if value in rough else ():
            mask = Mask.around(guess.view(np.uint8))
            if mask.area and all(mask.iou(old) < _SAME_GUESS for old in distinct):
                distinct.append(mask)
            if len(distinct) == _MOST_GUESSES:
                break
        options += [(value, distinct)] * bool(distinct)
    for turn in range(max((len(guesses) for _, guesses in options), default=0)):
        chosen = [(value, guesses[min(turn, len(guesses) - 1)]) for value, guesses in options]
        guessed = np.zeros_like(labels)
        # Small over large, so that a click on a nucleus and one on its cell give both parts.
        for value, mask in sorted(chosen, key=lambda pair: -pair[1].area):
            guessed[slices_of(mask.box)][mask.labels > 0] = value
        yield guessed


def _guesses(paint: Bools, others: Bools, view: AnalysedWindow) -> Iterator[Bools]:
    """Yield the working masks that one piece of paint may mean, likeliest first."""
    scene, table = view.scene, view.table
    is_click = paint.sum() < scene.smallest**2 / 2
    if is_click or is_dab(paint, scene.pixels):
        points = np.argwhere(paint)
        row, column = points[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()].tolist()
        nodes, scores = nodes_under(view, (row, column))
        holds = is_click | (table.node_totals(0, view.cover(paint))[nodes] > _HELD * paint.sum())
        for node in nodes[np.lexsort([-scores, ~holds])].tolist():
            yield view.node_mask(node) & ~others
        return
    leaves, of_masks = scene.leaves.partition, table.spans[:, 0] >= table.tree_starts(0)[1]
    overlaps = table.node_overlaps(0, view.cover(paint)) * of_masks
    near = np.argsort(-overlaps, kind="stable")[: min(_MOST_MASKS, np.count_nonzero(overlaps))]
    masks = [leaves.cover(view.node_mask(node)) > leaves.area / 2 for node in near.tolist()]
    for chosen in Guesser(scene, masks).guesses(paint, leaves.cover(others) > leaves.area / 2):
        guess = np.append(chosen, False).take(leaves.labels)
        if masks:  # a network's outline is finer than the leaves'
            overlaps = table.node_overlaps(0, view.cover(guess)) * of_masks
            if overlaps.max() >= _SAME_OBJECT:
                guess = view.node_mask(int(overlaps.argmax())) & ~others
        yield guess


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
