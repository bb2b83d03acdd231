"""Cues: what speaks for a node's being a whole object, whatever the query is."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.tree import Forest, Scene, moments

CUE_STEP = 1 / 30
OUTLINE_CUES = (
    "fragment score",
    "weak outline",  # the log of the mean of 1 / contrast along the outline
    "outline contrast",
    "unlike surroundings",
    "filling",  # of the ellipse that has its moments
    "compactness",
    "elongation",
    "on the border",
    "log area",
    "share of parent",
    "share of largest child",
    "neck",  # the boundary between its children, over its width
    "contrast of neck",
)
MASK_CUES = (
    "is a mask",
    "is a remainder",
    "in both trees",  # its best IoU with a node of the other tree
    "predicted IoU",
    "stability",
    "log votes",
    "inside a good mask",
    "holds a good mask",
)
_USUAL_LOG_AREA = 6.5
_CONTAINED = 0.8  # of the smaller one's area
_PART_SHARES = (0.15, 0.7)  # of the larger one: less is a detail, and more is the same thing


def cue_names(count: int) -> tuple[str, ...]:
    return (*OUTLINE_CUES, *MASK_CUES)[: len(OUTLINE_CUES) + len(MASK_CUES) * (count > 14)]


def node_cues(forest: Forest) -> Doubles:
    """Return (n_nodes, cues), in whole CUE_STEPs. A forest of two trees has MASK_CUES too."""
    cues = forest.per_node(_outline_cues)
    if forest.masks is not None:
        cues = np.hstack([cues, _mask_cues(forest)])
    return np.asarray(np.clip(np.rint(cues / CUE_STEP), -127, 127), np.float64)


def fragment_scores(scene: Scene) -> Doubles:
    """Return how little each node looks like a whole object: about 0.4 is whole, 0.8 is usual.

    It grows with weak stretches of outline, with likeness to the surroundings, and as the node
    makes up more of its parent. It is not fitted, so that it can choose SAM's prompts.
    """
    share, apart = scene.area / scene.area[scene.tree.parent], scene.unlike_surroundings
    score = 0.46 * np.minimum(scene.outline_weakness, 6) + 0.3 / (0.3 + apart) + 0.185 * share
    return np.asarray(score, np.float64)


def _outline_cues(scene: Scene) -> Doubles:
    area, parent, length = scene.area, scene.tree.parent, scene.inner_outline
    contrast = scene.outline_sums(scene.leaves.graph.contrast)
    nodes = np.arange(len(area))
    children = np.flatnonzero((parent != nodes) & (nodes >= scene.first_wanted))
    largest_child = np.zeros(len(area))
    np.maximum.at(largest_child, parent[children], area[children])

    def between_children(along_outline: Doubles) -> Doubles:
        totals = np.bincount(parent[children], along_outline[children], len(area))
        return np.asarray(np.maximum(totals - along_outline, 0) / 2, np.float64)

    neck = between_children(length)
    return np.column_stack(
        [
            2 * fragment_scores(scene) - 2,
            np.log(scene.outline_weakness),
            contrast / (length + 0.1),
            2
            * scene.unlike_surroundings
            / np.sqrt(len(scene.pixels.signed) - scene.pixels.n_empty),
            2 * moments.filling(scene.moments, area),
            2 * scene.compactness,
            moments.elongation(scene.moments),
            2 * scene.cut_outline / (scene.cut_outline + length),
            (np.log(area) - _USUAL_LOG_AREA) / 2,
            area / area[parent],
            largest_child / area,
            np.minimum(neck / np.sqrt(area), 4) / 2,
            between_children(contrast) / (neck + 0.1),
        ]
    )


def _mask_cues(forest: Forest) -> Doubles:
    """A colour node gets the scores of the mask that it is most like, as far as it is like it."""
    masks, colour = forest.masks, forest.scene
    assert masks is not None and forest.mask_scores is not None
    is_mask = ~masks.is_remainder & (masks.mask_of_node >= 0)
    scores = np.vstack([forest.mask_scores, np.zeros(3)])[masks.mask_of_node]
    goodness = (scores[:, 0] * scores[:, 1] * is_mask)[:, None]
    area = masks.tree.sums(masks.leaves.area[:, None])
    with_colour = masks.tree.sums(colour.tree.sums(forest.shared_pixels).T)
    with_masks = masks.tree.sums(masks.tree.sums(np.diag(masks.leaves.area)).T)

    def nesting(shared: Doubles, own: Doubles) -> list[Doubles]:
        iou = shared / (area + own - shared)
        parts = goodness * (_PART_SHARES[0] < iou) * (iou < _PART_SHARES[1])
        return [(parts * (shared > _CONTAINED * each)).max(axis=0) for each in (own, area)]

    iou = with_colour / (area + colour.area - with_colour)
    likest, likeness = (iou * is_mask[:, None]).argmax(axis=0), (iou * is_mask[:, None]).max(axis=0)
    borrowed, neither = scores[likest] * likeness[:, None] ** 2, np.zeros((len(likest), 2))
    return forest.join(
        np.column_stack([neither, likeness, borrowed, *nesting(with_colour, colour.area)]),
        np.column_stack(
            [is_mask, ~is_mask, iou.max(axis=1), scores, *nesting(with_masks, area[:, 0])]
        ),
    )
