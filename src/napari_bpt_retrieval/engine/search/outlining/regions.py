"""Proposals from the regions that an image's trees already have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.cues import CUE_STEP, cue_names
from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner.table import RegionTable, find_leaf_boxes
from napari_bpt_retrieval.engine.search.outlining.prompt import Outline, Prompt

_SIZE_STEP = 1.2  # each tree offers one node among those whose areas are within this ratio
_NEAR, _HELD, _LEAST_SHARE = 0.3, 0.85, 0.08  # an IoU with a guide; in the prompt; of the prompt
_PAINTED_SHARES, _BOXED_SHARES = (0.15, 0.25, 0.4), (0.8, 0.95)
_CUES = ("fragment score", "share of parent", "is a mask", "predicted IoU", "stability")


@dataclass(frozen=True, eq=False)
class NodeProposer:
    """The nodes of one analysed window's trees."""

    table: RegionTable
    leaf_maps: NDArray[np.uint16]

    def proposals(self, prompt: Prompt, guides: Sequence[Mask]) -> Iterator[Outline]:
        """Yield the nodes that suit a prompt, and the unions of those that it covers enough of."""
        table, leaves = self.table, np.arange(len(self._boxes))
        areas = table.node_totals(0, table.leaf_areas(0))
        shares = table.node_totals(0, self._cover(prompt.given)) / areas
        ious = np.max([table.node_overlaps(0, self._cover(guide)) for guide in guides], axis=0)
        suits = shares > 0
        if not prompt.point:
            suits &= (ious > _NEAR) | (
                (shares > _HELD) & (areas > _LEAST_SHARE * prompt.given.area)
            )

        nodes = np.flatnonzero(suits)
        stored = table.features(schema.NODE_CUES, nodes) * CUE_STEP
        cues = dict(zip(cue_names(stored.shape[1]), stored.T, strict=False))
        trees = np.searchsorted(table.tree_starts(0), table.spans[nodes, 0], side="right")
        order = np.argsort(cues["fragment score"] - 2 * ious[nodes] - cues.get("is a mask", 0))
        groups = np.column_stack([trees, np.log(areas[nodes]) // np.log(_SIZE_STEP)])
        for place in order[np.unique(groups[order], axis=0, return_index=True)[1]]:
            start, stop = table.spans[nodes[place]]
            own = {name: cues[name][place] for name in _CUES if name in cues}
            yield Outline(self._draw((start <= leaves) & (leaves < stop)), "node", own)

        for least in () if prompt.point else _BOXED_SHARES if prompt.box else _PAINTED_SHARES:
            joined = table.leaves_under(0, shares >= least, apart_from=leaves < 0)
            if (joined := joined & (table.colour_areas(0) > 0)).any():
                yield Outline(self._draw(joined), "joined")

    def _cover(self, mask: Mask) -> Doubles:
        return self.table.cover(0, self.leaf_maps[:, *slices_of(mask.box)][:, mask.labels > 0])

    def _draw(self, leaves: Bools) -> Mask:
        boxes = self._boxes[leaves]
        box = (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))
        inside = np.append(False, leaves).take(self.leaf_maps[:, *slices_of(box)]).sum(axis=0) > 0
        return Mask(box, inside.view(np.uint8))

    @cached_property
    def _boxes(self) -> Longs:
        return find_leaf_boxes(self.leaf_maps, len(self.table.leaf_areas(0)))
