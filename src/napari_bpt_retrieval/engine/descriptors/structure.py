"""The arrays that every method stores for an item: its tree, geometry, leaf graph and leaf map."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Ints
from napari_bpt_retrieval.engine.descriptors.cues import node_cues
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.schema import (
    AXES_STEP,
    CONTRAST_STEP,
    LAYOUT_PART,
    SEARCHABLE,
    SEGMENTED,
)
from napari_bpt_retrieval.engine.tree import Forest, Scene
from napari_bpt_retrieval.engine.tree.moments import C11, COLUMN, ROW, axes
from napari_bpt_retrieval.engine.tree.scene import TEXTURE_LEVELS
from napari_bpt_retrieval.engine.tree.seams import cut_by_seam, whole_in_finer_tile

MOST_LEAVES = 2**16 - 1
LOOK_STEP = 1 / 200
_CORE = (0.35, 0.65)  # quantiles of a node's pixels


def describe_structure(forest: Forest) -> Arrays:
    """Return the arrays that are no descriptor's."""
    graph, counts = forest.scene.leaves.graph, [leaves.count for leaves in forest.partitions]
    if sum(counts) > MOST_LEAVES:
        raise ImageError(
            f"It falls into more than {MOST_LEAVES} separate pieces or segmented objects. "
            "Raise smallest_object, or fill its transparent pixels."
        )
    contrast = np.minimum(graph.contrast / graph.length / CONTRAST_STEP, 255)
    edges = np.column_stack([graph.ends, np.minimum(graph.length, 2**16 - 1), np.rint(contrast)])
    border = forest.per_node(lambda scene: scene.cut_outline)[: sum(counts)]
    return {
        schema.TREE_LEAVES: np.array(counts, np.int32),
        schema.NODE_SPAN: forest.spans.astype(np.uint16),
        schema.NODE_CORE: _cores(forest).astype(np.uint16),
        schema.NODE_KIND: forest.per_node(_kinds),
        **describe_nodes(forest),
        schema.LEAF_EXTENT: np.column_stack([forest.leaf_areas, border]).astype(np.float32),
        schema.LEAF_EDGES: edges.astype(np.uint16),
        schema.LEAF_MAP: _leaf_maps(forest),
    }


def describe_nodes(forest: Forest) -> Arrays:
    """Return the nodes' geometry, axes and cues."""
    return {
        schema.NODE_GEOMETRY: forest.per_node(_geometry).astype(np.float32),
        schema.NODE_AXES: np.rint(forest.per_node(_axes) / AXES_STEP).astype(np.int8),
        schema.NODE_CUES: node_cues(forest).astype(np.int8),
    }


def _geometry(scene: Scene) -> Doubles:
    return np.column_stack([scene.moments[:, [ROW, COLUMN]], np.sqrt(scene.moments[:, C11])])


def _axes(scene: Scene) -> Doubles:
    return np.clip(axes(scene.moments), -1, 1)


def _cores(forest: Forest) -> Ints:
    """Return the other tree's leaves between which the middle of each node's pixels lies.

    A node of the other tree whose span holds both has at least 30% of the node's pixels, and one
    that has 65% of them holds both. With one tree, they are the node's own first and last leaf.
    """
    if forest.masks is None:
        return forest.spans - np.array([0, 1], np.int32)

    def middle(shared: Doubles) -> Ints:
        running = np.cumsum(shared, axis=1)
        return np.column_stack([(running < running[:, -1:] * end).sum(axis=1) for end in _CORE])

    in_masks = middle(forest.scene.tree.sums(forest.shared_pixels)) + forest.scene.tree.n_leaves
    return forest.join(in_masks, middle(forest.masks.tree.sums(forest.shared_pixels.T)))


def _leaf_maps(forest: Forest) -> NDArray[np.uint8]:
    maps, first = [], 1
    for leaves in forest.partitions:
        maps.append(np.where(leaves.labels < 0, 0, leaves.labels + first).astype("<u2"))
        first += leaves.count
    # Beside a network's pass, the time for tighter packing is nothing.
    return packed_maps(np.stack(maps), 12 if forest.masks else 1)


def packed_maps(leaf_maps: NDArray[np.uint16], level: int) -> NDArray[np.uint8]:
    """Compress (trees, rows, columns), as `RegionTable.leaf_maps` expects."""
    return np.frombuffer(pa.Codec("zstd", level).compress(leaf_maps), np.uint8)


def _kinds(scene: Scene) -> NDArray[np.uint8]:
    large_enough = scene.area >= scene.smallest**2 / 3
    segmented = np.zeros(len(scene.tree), bool)
    if scene.object_of_leaf is not None and scene.tree.n_leaves:
        owner, (start, stop) = scene.object_of_leaf, scene.tree.spans.T
        counts = np.unique(owner, return_inverse=True, return_counts=True)
        whole = stop - start == counts[2][counts[1]][start]
        segmented = whole & (owner[start] > 0) & (owner[start] == owner[stop - 1])
    kinds = SEARCHABLE * (large_enough | segmented) + SEGMENTED * segmented
    kinds = np.where(whole_in_finer_tile(scene), LAYOUT_PART * (kinds > 0), kinds)
    return np.asarray(kinds * ~cut_by_seam(scene), np.uint8)


def describe_looks(scene: Scene) -> Arrays:
    """Return what mask refinement compares leaves by: mean values, then slopes and coherence."""
    signed = scene.pixels.signed
    textures = scene.leaves.textures.reshape(-1, signed.count(False), TEXTURE_LEVELS, 4)
    slopes, coherence = 0.1 * np.log(textures[..., 0] + 0.02), 0.15 * textures[:, :, :2, 3]
    grain = np.concatenate([slopes, coherence], axis=2)
    means = scene.leaves.means * np.where(signed, 2.5, 1)
    looks = np.hstack([means, grain.reshape(len(means), grain.shape[1] * grain.shape[2])])
    return {schema.LEAF_LOOK: np.rint(looks / LOOK_STEP).astype(np.int16)}


def look_channels(signed: tuple[bool, ...]) -> NDArray[np.intp]:
    """The channel that each column of "leaf.look" comes from."""
    unsigned = np.flatnonzero(np.logical_not(signed))
    return np.concatenate([np.arange(len(signed)), unsigned.repeat(TEXTURE_LEVELS + 2)])
