"""The arrays that every method stores for an item: its tree, geometry, leaf graph and leaf map."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.schema import CONTRAST_STEP, LAYOUT_PART, SEARCHABLE, SEGMENTED
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.moments import C11, COLUMN, ROW
from napari_bpt_retrieval.engine.tree.scene import TEXTURE_LEVELS
from napari_bpt_retrieval.engine.tree.seams import cut_by_seam, whole_in_finer_tile

MOST_LEAVES = 2**16 - 1
LOOK_STEP = 1 / 200


def describe_structure(scene: Scene) -> Arrays:
    """Return the arrays that are no descriptor's."""
    leaves, graph = scene.leaves, scene.leaves.graph
    if scene.tree.n_leaves > MOST_LEAVES:
        raise ImageError(
            f"It falls into more than {MOST_LEAVES} separate pieces or segmented objects. "
            "Raise smallest_object, or fill its transparent pixels."
        )
    contrast = np.minimum(graph.contrast / graph.length / CONTRAST_STEP, 255)
    edges = np.column_stack([graph.ends, np.minimum(graph.length, 2**16 - 1), np.rint(contrast)])
    geometry = np.column_stack([scene.moments[:, [ROW, COLUMN]], np.sqrt(scene.moments[:, C11])])
    return {
        schema.NODE_SPAN: scene.tree.spans.astype(np.uint16),
        schema.NODE_GEOMETRY: geometry.astype(np.float32),
        schema.NODE_KIND: _kinds(scene),
        schema.LEAF_EXTENT: np.column_stack([leaves.area, graph.border]).astype(np.float32),
        schema.LEAF_EDGES: edges.astype(np.uint16),
    }


def describe_leaf_map(scene: Scene) -> Arrays:
    """Return what masks are drawn from: each pixel's leaf plus 1, compressed."""
    leaf_map = (scene.leaves.partition.labels + 1).astype("<u2")
    return {schema.LEAF_MAP: np.frombuffer(pa.compress(leaf_map, "zstd"), np.uint8)}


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
