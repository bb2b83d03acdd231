"""Reading paint as the object that was meant.

Paint that looks like a careful outline is taken as it is. Other paint is an inner blob, a loose
outline, a stroke or a click, and each of its pieces is replaced by a guess.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.images import Picture, Window
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.outliner import Options
from napari_bpt_retrieval.engine.search.outlining.paint import EdgeProfile, is_dab
from napari_bpt_retrieval.engine.search.outlining.prompt import Prompt
from napari_bpt_retrieval.engine.search.outlining.sampling import contrast
from napari_bpt_retrieval.engine.search.outlining.shapes import Topology
from napari_bpt_retrieval.engine.search.query import pieces
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow

_MOST_GUESSES = 4
_SAME_GUESS = 0.8  # IoU
BENEFIT_OF_DOUBT = 0.05  # of expected IoU, since to overrule careful work is the worse error


@dataclass(frozen=True, eq=False)
class PaintedPiece:
    """One piece of paint in a view's working pixels, and what it may mean."""

    paint: Mask
    others: Mask  # the paint of other labels
    view: AnalysedWindow

    @cached_property
    def prompt(self) -> Prompt:
        view, paint = self.view, self.paint
        if paint.area >= view.smallest**2 / 2 and not is_dab(paint, view.pixels):
            topology = Topology(has_holes=Topology.of([paint]).has_holes)
            return Prompt(paint=paint, taken=self.others, topology=topology)
        points = shapes.pixels_of(paint)
        row, column = points[np.square(points - paint.centroid).sum(axis=1).argmin()].tolist()
        return Prompt((row, column), taken=self.others, areas=(1.5 * paint.area, np.inf))

    @cached_property
    def options(self) -> Options | None:
        return self.view.outliner.options(self.prompt)

    @property
    def follows_edge(self) -> bool:
        return EdgeProfile.of(self.paint, self.view.pixels).follows_edge

    @property
    def is_careful(self) -> bool:
        """Whether it is likely to be nearer to its object than a guess would be."""
        if not self.prompt.paint:
            return False
        if self.follows_edge or not self.options:
            return True
        return bool(self.options.scores[0] + BENEFIT_OF_DOUBT >= self.options.scores.max())

    def guesses(self) -> list[Mask]:
        """Return a few different objects that it may mean, likeliest first."""
        found: list[Mask] = []
        if not self.options:
            return found
        for place in self.options.order:
            if all(self.options.masks[place].iou(old) < _SAME_GUESS for old in found):
                mask = self.view.outliner.outline(self.options, place)
                found += [mask] * all(mask.iou(old) < _SAME_GUESS for old in found)
            if len(found) == _MOST_GUESSES:
                break
        return found


def read_paint(
    paint: Mask, view: AnalysedWindow, read: Callable[[Window], Picture]
) -> Iterator[Mask]:
    """Yield what `paint` may mean, likeliest first; `paint` itself is one of them.

    `read` gives the image's pixels at full size.
    """
    by_label, careful = _pieces_by_label(paint, view), set()
    smallest = view.smallest * float(view.grid.step.max())
    for value, piece in (largest := pieces.largest_pieces(paint)).items():
        if value not in by_label:
            careful.add(value)
        elif pieces.is_too_fine(piece.labels > 0, smallest):
            # Only the full-size pixels can tell a dab on a large thing from a tiny thing.
            if _is_speck(piece, smallest, view.grid.window, read):
                careful.add(value)
        elif by_label[value][0].is_careful:
            careful.add(value)
    if is_careful := len(careful) == len(largest):
        yield paint

    rough = [(v, each) for v in by_label if is_careful or v not in careful for each in by_label[v]]
    if len(rough) > pieces.MOST_EXAMPLES * len(by_label):
        raise pieces.too_many_regions(len(rough))
    guessed = [(value, masks) for value, each in rough if (masks := each.guesses())]
    for turn in range(max((len(masks) for _, masks in guessed), default=0)):
        chosen = [masks[min(turn, len(masks) - 1)].relabel(v) for v, masks in guessed]
        # Small over large, so that a click on a nucleus and one on its cell give both parts.
        working = Mask.laid_over(sorted(chosen, key=lambda mask: -mask.area))
        kept = paint.labels * ~np.isin(paint.labels, working.labels)
        drawn = view.grid.enlarge(working.labels, *working.corner)
        yield Mask.laid_over([drawn, Mask.around(kept, paint.corner)]) if kept.any() else drawn
    if not is_careful:
        yield paint


def _pieces_by_label(paint: Mask, view: AnalysedWindow) -> dict[int, list[PaintedPiece]]:
    """Return each label's pieces, largest first, unless all of it is on transparent pixels."""
    labels, valid = view.grid.reduce_stroke(paint), view.pixels.valid
    own = Mask.around(labels if valid is None else labels * valid)
    by_label: dict[int, list[PaintedPiece]] = {}
    if own.area:
        regions, owners = pieces.split_into_regions(own.labels, 0)
        for number, value in enumerate(owners, 1):
            mask, others = (
                Mask.around(each.view(np.uint8), own.corner)
                for each in (regions == number, (own.labels > 0) & (own.labels != value))
            )
            by_label.setdefault(value, []).append(PaintedPiece(mask, others, view))
    return by_label


def _is_speck(
    piece: Mask, smallest: float, bounds: Window, read: Callable[[Window], Picture]
) -> bool:
    """Whether small paint lies on a thing of its own, too small for the index."""
    window = (
        intersection(shapes.around(piece.box, pad=int(0.7 * smallest) + 1), bounds) or piece.box
    )
    values, paint = read(window).values.astype(np.float64), piece.within(window) > 0
    away = ndimage.distance_transform_edt(~paint)
    if paint.all():
        return False
    radius = np.sqrt(paint.sum() / np.pi)
    inside, ring = values[paint], values[(away > 0) & (away <= radius + 1)]
    if radius >= 1.5 and contrast(inside.T, ring.T, noise=1e-20) > 1.5:
        return True  # outlined with care
    rim = away >= min(0.5 * smallest, away.max())
    oddness = np.linalg.norm(values - np.median(values[rim], axis=0), axis=2)
    odd = oddness > max(5 * np.percentile(oddness[rim], 95), 0.3 * oddness.max())
    return bool(odd[paint].mean() > 0.3 and odd.sum() > 2 and pieces.is_too_fine(odd, smallest))
