"""Proposes outlines for a prompt, ranks them, and answers with the best."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.images import size_of, slices_of
from napari_bpt_retrieval.engine.mask import Mask, slices_within
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.features import Features, describe
from napari_bpt_retrieval.engine.search.outlining.fitting import GuidePatch, cut_between, guides_for
from napari_bpt_retrieval.engine.search.outlining.prompt import NOTHING, Outline, Prompt
from napari_bpt_retrieval.engine.search.outlining.prompting import Prompter
from napari_bpt_retrieval.engine.search.outlining.ranker import fitted_ranker
from napari_bpt_retrieval.engine.search.outlining.regions import NodeProposer
from napari_bpt_retrieval.engine.tree import Pixels

_BOX_SLACK = 0.1  # of its size, by which an object may stick out of a box that is drawn in haste
_SAME_OBJECT = 0.5  # the IoU with the best proposal, from which another has a vote
_TEMPERATURE = 0.07  # of expected IoU: a proposal that is this much worse has 1/e of a vote
_LEAST_VOTE = 0.02
# A step this many times the noise, all round an outline, is sharper than nearly any that the ranker
# has learned from. Votes would only blur it, so it is taken if it is close to the best proposal.
_BEYOND_DOUBT, _CLOSE, _CLOSE_VOTE = 10.0, 0.75, 0.5
_UNUSUAL_SIZE = 0.1  # of expected IoU, that it costs to lie outside a prompt's areas
_NEXT_SIZE = 1.2  # outlines whose areas differ by less than this count as one size
_MOST_HALVES = 12  # of each side of a split, that are tried in pairs


class Sizes(NamedTuple):
    """What a prompt may mean, nested from small to large, and the place of the likeliest."""

    masks: Sequence[Mask]
    best: int


@dataclass(frozen=True, eq=False)
class Options:
    """The proposals for a prompt. Paint, as it was painted, is the first."""

    prompt: Prompt
    masks: Sequence[Mask]
    features: Features
    ious: Doubles  # with each other

    @cached_property
    def scores(self) -> Doubles:
        """Each one's expected IoU with the object."""
        return fitted_ranker().expected_ious(self.features)

    @cached_property
    def order(self) -> list[int]:
        """The places of all but the paint, likeliest first."""
        (least, most), areas = self.prompt.areas, np.array([mask.area for mask in self.masks])
        scores = self.scores - _UNUSUAL_SIZE * ((areas < least) | (areas > most))
        order = np.argsort(-scores, kind="stable").tolist()
        return [place for place in order if self.masks[place] is not self.prompt.paint]


@dataclass(frozen=True, eq=False)
class Outliner:
    """Answers every prompt on one analysed window, in its working pixels."""

    pixels: Pixels
    nodes: NodeProposer
    prompter: Prompter | None = None

    def options(self, prompt: Prompt) -> Options | None:
        """Gather and describe the proposals, if there are any."""
        found = [Outline(prompt.paint, "as painted")] if prompt.paint else []
        found += self._clean_all(self._proposals(prompt), prompt)
        if not found:
            return None
        options = self._describe(found, prompt)
        # Paint is read at every stroke of the brush, and has SAM's masks from the index's tree.
        if prompt.paint or not (self.prompter and self.prompter.load()):
            return options
        guess = options.masks[options.order[0]]
        found += self._clean_all(self.prompter.proposals(prompt, guess), prompt)
        return self._describe(found, prompt)

    def outline(self, options: Options, place: int) -> Mask:
        """Return a proposal as those like it vote on each pixel, which evens out their errors."""
        lead = options.masks[place]
        votes = np.exp(np.minimum(options.scores - options.scores[place], 0) / _TEMPERATURE)
        voters = np.flatnonzero(
            (options.ious[place] > _SAME_OBJECT) & (votes > _LEAST_VOTE)
        ).tolist()
        is_close = (options.ious[place] > _CLOSE) & (votes > _CLOSE_VOTE)
        contrasts = np.where(is_close, options.features["contrast at the outline"], -np.inf)
        if contrasts.max() >= np.log(_BEYOND_DOUBT):
            return options.masks[int(contrasts.argmax())]
        box = shapes.around(*(options.masks[each].box for each in voters))
        tally = np.zeros(size_of(box))
        for each in voters:
            mask = options.masks[each]
            tally[slices_within(mask.box, box)] += votes[each] * (mask.labels > 0)
        agreed = Mask.around((2 * tally > votes[voters].sum()).view(np.uint8), box[:2])
        agreed = self._clean(agreed, options.prompt)
        return agreed if agreed.area else lead

    def choose(self, prompt: Prompt, larger: int = 0) -> tuple[Mask, int]:
        """Return the outline that is some sizes above the likeliest, and how many it could go."""
        if larger:
            masks, best = self.sizes(prompt)
            place = min(max(best + larger, 0), len(masks) - 1)
            return (masks[place], place - best) if masks else (NOTHING, 0)
        options = self.options(prompt)
        return self.outline(options, options.order[0]) if options else NOTHING, 0

    def sizes(self, prompt: Prompt) -> Sizes:
        """Return the likeliest outline, and the best of each smaller and larger size."""
        if not (options := self.options(prompt)):
            return Sizes([], 0)
        kept = [best := self.outline(options, options.order[0])]
        for mask in (options.masks[place] for place in options.order):
            smaller = [each for each in kept if each.area <= mask.area]
            larger = kept[len(smaller) :]
            mask = Mask.laid_over([mask, *smaller[-1:]])
            mask = self._clean(shapes.common(mask, larger[0]) if larger else mask, prompt)
            nested = [*smaller[-1:], mask, *larger[:1]]
            if mask.area and all(
                inner.overlap(outer) == inner.area < outer.area / _NEXT_SIZE
                for inner, outer in itertools.pairwise(nested)
            ):
                kept = [*smaller, mask, *larger]
        return Sizes(kept, kept.index(best))

    def split(self, prompt: Prompt) -> list[Mask]:
        """Return the two objects in a prompt's `whole`: under its point, and under the one off."""
        assert prompt.point
        first = self.options(prompt)
        second = self.options(replace(prompt, point=prompt.off[0], off=(prompt.point,)))
        if not (first and second):
            return []

        def merit(places: tuple[int, int]) -> float:
            one, other = first.masks[places[0]], second.masks[places[1]]
            cover = Mask.laid_over([one, other]).iou(prompt.whole)
            shared = one.overlap(other) / min(one.area, other.area)
            return float(first.scores[places[0]] + second.scores[places[1]] + cover - shared / 2)

        pairs = itertools.product(first.order[:_MOST_HALVES], second.order[:_MOST_HALVES])
        one, other = max(pairs, key=merit)
        halves = shapes.divide_shared(self.outline(first, one), self.outline(second, other))
        return [prompt.topology.tidy(half, 0) for half in halves]

    def _describe(self, found: Sequence[Outline], prompt: Prompt) -> Options:
        masks = [each.mask for each in found]
        return Options(prompt, masks, *describe(found, prompt, self.pixels))

    def _proposals(self, prompt: Prompt) -> Iterator[Outline]:
        guides = guides_for(prompt, self.pixels.edges.shape)
        if prompt.part.area or not prompt.point:
            yield from (Outline(guide, "guide") for guide in guides)
        yield from self.nodes.proposals(prompt, guides)
        if prompt.whole.area:
            yield Outline(prompt.whole, "whole")
        patch = None
        for guide in guides:
            if patch and prompt.box:  # all its ellipses have the same pixels around them
                yield patch.contour(guide)
            else:
                yield from (patch := GuidePatch(self.pixels, guide, prompt)).proposals()

    def _clean_all(self, proposals: Iterable[Outline], prompt: Prompt) -> list[Outline]:
        found = (each._replace(mask=self._clean(each.mask, prompt)) for each in proposals)
        return [each for each in found if each.mask.area]

    def _clean(self, mask: Mask, prompt: Prompt) -> Mask:
        """Make a mask obey the prompt: one piece under its point, on pixels that are free."""
        if prompt.box:
            slack = round(_BOX_SLACK * np.mean(size_of(prompt.box)))
            mask = shapes.crop(mask, shapes.around(prompt.box, pad=slack))
        mask = prompt.topology._replace(has_pieces=True).tidy(mask).without([prompt.taken])
        if self.pixels.valid is not None:
            mask = Mask.around(mask.labels * self.pixels.valid[slices_of(mask.box)], mask.corner)
        if not prompt.point:
            return prompt.topology.tidy(mask, largest_hole=0)
        mask = shapes.piece_at(mask, prompt.point)
        for other in prompt.off:
            if shapes.holds(mask, other):
                own = cut_between(mask, prompt.point, other, self.pixels)
                mask = shapes.piece_at(own, prompt.point)
        return Mask.laid_over([mask, prompt.part]) if mask.area and prompt.part.area else mask
