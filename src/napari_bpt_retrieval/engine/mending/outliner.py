"""Answers clicks in the working pixels of one analysed window."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.images import size_of
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection
from napari_bpt_retrieval.engine.mending import choosing, outlines
from napari_bpt_retrieval.engine.mending.choosing import Cues, Usual
from napari_bpt_retrieval.engine.mending.outlines import Outline
from napari_bpt_retrieval.engine.mending.prompting import Prompter
from napari_bpt_retrieval.engine.models import Sam
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.shapes import Point
from napari_bpt_retrieval.engine.tree import Scene

_LARGEST = 16  # times the usual area; the background is no missed object
_OBJECT_VIEW, _HIT_VIEW = 3.5, 1.8  # SAM's window, in widths of the usual object and of a hit
_LARGEST_CUT = 0.6  # of a hit, for the piece that a click cuts off at first
_SURE = 0.7  # the IoU that SAM must expect of a piece
_BOX_SLACK = 0.08  # widths by which an object may stick out of a box that is drawn in haste
_NEXT_SIZE = 1.15  # outlines whose areas differ by less than this count as one size


class Sizes(NamedTuple):
    """What a click may mean, from small to large, and the place of the likeliest."""

    masks: Sequence[Mask]
    best: int


@dataclass(frozen=True, eq=False)
class Outliner:
    """Gathers outlines from the tree, the pixels and any network, and chooses among them."""

    scene: Scene
    sam: Sam | None = None
    rgb: Floats | None = None  # the window as the network sees it

    def objects_at(
        self, point: Point, usual: Usual, taken: Mask, off: Sequence[Point] = ()
    ) -> Sizes:
        """Return the objects under a point that hold none of the points `off`."""
        return self._ranked(*self.object_options(point, usual, taken, off), "add")

    def objects_in(self, box: Box, taken: Mask) -> Sizes:
        """Return the objects that a box may have been drawn around."""
        return self._ranked(*self.box_options(box, taken), "box")

    def box_options(self, box: Box, taken: Mask) -> tuple[list[Mask], Cues]:
        """Return all that `objects_in` chooses from, and their cues."""
        oval = shapes.oval(box)
        point, usual = shapes.middle(oval, away_from=box[:2], depth=1), Usual.of([oval])
        found = [Outline(oval, "ellipse"), *self._around(point, usual.width)]
        if prompter := self._prompter(box):
            found += prompter.objects_in(box)
        roomy = shapes.around(box, pad=round(_BOX_SLACK * usual.width))
        inside = (0, 0, *self.scene.pixels.edges.shape)
        roomy = intersection(roomy, inside) or box
        found = [each._replace(mask=shapes.cropped(each.mask, roomy)) for each in found]
        # A bent object need not pass through the middle of its box.
        found = [
            own
            for each in found
            if each.mask.area
            for own in _cleaned([each], shapes.middle(each.mask, box[:2], depth=1), [taken])
        ]
        cues = choosing.box_cues(self.scene, found, oval, usual) if found else {}
        return [each.mask for each in found], cues

    def parts(
        self, whole: Mask, points: tuple[Point, Point], taken: Mask
    ) -> tuple[Mask, Mask] | None:
        """Return the two objects that a mask holds, given a point in each."""
        firsts, seconds, cues = self.part_options(whole, points, taken)
        if not cues:
            return None
        scores = choosing.scores(cues, self.task("split"))
        first, second = np.unravel_index(scores.argmax(), scores.shape)
        return shapes.parted(firsts[first], seconds[second])

    def pieces_beside(self, whole: Mask, point: Point, taken: Mask) -> Sizes:
        """Return what may be added to a mask at a point outside it."""
        found = list(outlines.nodes_at(self.scene, point, 3 * whole.area))
        if prompter := self._prompter(shapes.around(whole.box, shapes.box_of(point))):
            found += prompter.outlines([shapes.middle(whole, away_from=point), point])
        everywhere = Mask.around(np.ones(self.scene.pixels.edges.shape, np.uint8))
        pieces = _cleaned(found, point, [whole, taken])
        return self._pieces(pieces, everywhere.without([whole, taken]), 2 * whole.area)

    def pieces_within(self, whole: Mask, point: Point) -> Sizes:
        """Return what may be cut off a mask at a point inside it."""
        found, rest = (
            list(outlines.nodes_at(self.scene, point, whole.area)),
            shapes.middle(whole, away_from=point),
        )
        if rest != point:
            found += [piece for piece, _ in outlines.cuts(self.scene, whole, (point, rest))]
        if prompter := self._prompter(whole.box):
            found += [
                each._replace(mask=whole.without([each.mask]))
                for each in prompter.outlines([rest], [point])
            ]
        own = [each._replace(mask=shapes.common(each.mask, whole)) for each in found]
        pieces = [each for each in _cleaned(own, point, []) if not shapes.holds(each.mask, rest)]
        return self._pieces(pieces, whole, _LARGEST_CUT * whole.area)

    def task(self, name: str) -> str:
        """Return the name of the weights to use."""
        return f"{name} with SAM" if self.sam else name

    def object_options(
        self, point: Point, usual: Usual, taken: Mask, off: Sequence[Point] = ()
    ) -> tuple[list[Mask], Cues]:
        """Return all that `objects_at` chooses from, and their cues."""
        found = self._around(point, usual.width)
        length = usual.width * np.exp(usual.elongation)
        if prompter := self._prompter(shapes.box_of(point), length):
            found += prompter.objects_at(point, usual.width, length)
            found += prompter.outlines([point], off, "SAM, fenced") if off else ()
        for other in off:  # of an outline that holds both points, the side of the first is left
            found = [self._side_of(each, point, other) for each in found]
        found = _cleaned(found, point, [taken])
        found = [each for each in found if not any(shapes.holds(each.mask, p) for p in off)]
        return [each.mask for each in found], choosing.object_cues(
            self.scene, found, point, usual
        ) if found else {}

    def part_options(
        self, whole: Mask, points: tuple[Point, Point], taken: Mask
    ) -> tuple[list[Mask], list[Mask], Cues]:
        """Return all that `parts` chooses from for each point, and the cues of each pair."""
        cuts = list(outlines.cuts(self.scene, whole, points))
        usual = Usual.of([each.mask for each in cuts[0] if each.mask.area] or [whole])
        prompter, masks, cues = self._prompter(whole.box), [], []
        for side, (point, other) in enumerate((points, points[::-1])):
            found = [*(cut[side] for cut in cuts), *self._around(point, usual.width, whole.area)]
            if prompter:
                found += [
                    *prompter.outlines([point], [other], "SAM, fenced"),
                    *prompter.outlines([point]),
                ]
            beyond = cuts[0][1 - side].mask
            found = [
                each._replace(mask=each.mask.without([beyond]))
                if shapes.holds(each.mask, other)
                else each
                for each in found
            ]
            if not (found := _cleaned(found, point, [taken])):
                return [], [], {}
            masks.append([each.mask for each in found])
            cues.append(choosing.object_cues(self.scene, found, point, usual))
        return masks[0], masks[1], choosing.pair_cues(masks[0], masks[1], (cues[0], cues[1]), whole)

    def _ranked(self, masks: Sequence[Mask], cues: Cues, task: str) -> Sizes:
        order = np.argsort(-choosing.scores(cues, self.task(task)), kind="stable") if masks else ()
        return _by_size([masks[place] for place in order])

    def _side_of(self, outline: Outline, point: Point, other: Point) -> Outline:
        if not (shapes.holds(outline.mask, point) and shapes.holds(outline.mask, other)):
            return outline
        own, _ = next(outlines.cuts(self.scene, outline.mask, (point, other)))
        return outline._replace(mask=own.mask)

    def _around(self, point: Point, width: float, largest: float | None = None) -> list[Outline]:
        largest = 1.5 * largest if largest else _LARGEST * width**2
        found = [
            *outlines.nodes_at(self.scene, point, largest),
            *outlines.contours_at(self.scene, point, width),
            *outlines.levels_at(self.scene, point, width),
        ]
        return [each for each in found if each.mask.area <= largest]

    def _prompter(self, box: Box, width: float = 0) -> Prompter | None:
        """Return SAM on a window that is roomy for a box, and for an object of this width."""
        if self.sam is None or self.rgb is None:
            return None
        side = max(_HIT_VIEW * max(size_of(box)), _OBJECT_VIEW * width)
        return Prompter(self.sam, self.rgb, box, side)

    def _pieces(self, found: Sequence[Outline], against: Mask, largest: float) -> Sizes:
        """The likeliest is the one that SAM is sure of, or else the one that parts most easily."""

        def rank(each: Outline) -> tuple[bool, float, float]:
            quality = each.quality if each.quality >= _SURE else 0.0
            return (
                each.mask.area <= largest,
                quality,
                -choosing.cut_cost(self.scene, each.mask, against),
            )

        return _by_size([each.mask for each in sorted(found, key=rank, reverse=True)])


def _cleaned(found: Iterable[Outline], point: Point, taken: Sequence[Mask]) -> list[Outline]:
    """Keep of each outline the free piece that holds the point, with no small holes."""
    pieces = (
        each._replace(mask=shapes.piece_at(shapes.filled(each.mask).without(taken), point))
        for each in found
    )
    return [each for each in pieces if each.mask.area]


def _by_size(ranked: Sequence[Mask]) -> Sizes:
    """Keep the first mask of each size."""
    kept: list[Mask] = []
    for mask in ranked:
        if all(max(mask.area, old.area) > _NEXT_SIZE * min(mask.area, old.area) for old in kept):
            kept.append(mask)
    ordered = sorted(kept, key=lambda mask: mask.area)
    return Sizes(ordered, ordered.index(kept[0]) if kept else 0)
