"""An item's stored arrays, with a network's trees added and its odds for every node."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Ints, Longs
from napari_bpt_retrieval.engine.descriptors import structure
from napari_bpt_retrieval.engine.descriptors.learned import Learned, ring_leaves
from napari_bpt_retrieval.engine.images import WORKING_SMALLEST
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.scanner.overlaps import best_overlaps
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable, in_strips
from napari_bpt_retrieval.engine.tree import Forest, Leaves, Partition, Pixels, Scene
from napari_bpt_retrieval.engine.tree.forest import scene_over
from napari_bpt_retrieval.engine.tree.seams import cut_by_seam
from napari_bpt_retrieval.engine.unet.network import Maps, Output
from napari_bpt_retrieval.engine.unet.odds import LEAST_ODDS, Cues, measure_agreement, weigh_cues
from napari_bpt_retrieval.engine.unet.trees import NetworkTree, grow_tree


class _Described(NamedTuple):
    """The arrays of one or several trees, with a row for each node or for each leaf."""

    nodes: Arrays
    leaves: Arrays
    leaf_maps: NDArray[np.uint16]

    @property
    def n_leaves(self) -> int:
        return len(self.leaves[schema.LEAF_EXTENT])


def add_least_odds(arrays: Arrays, outputs: Sequence[Output]) -> Arrays:
    """Return an item in which the network finds nothing, without running it."""
    shape = len(arrays[schema.NODE_KIND]), sum(len(each.labels) for each in outputs)
    return arrays | {schema.NODE_ODDS: np.full(shape, LEAST_ODDS, np.float16)}


def add_trees(
    arrays: Arrays, pixels: Pixels, maps: Sequence[Maps], outputs: Sequence[Output], recipe: Recipe
) -> Arrays:
    """Return an item's arrays with a further tree for each of a network's outputs."""
    table = RegionTable(JoinedArrays([add_least_odds(arrays, outputs)]))
    stored = _unpack(table, (pixels.channels.shape[1], pixels.channels.shape[2]))
    colour = Partition(stored.leaf_maps[0].astype(np.int32) - 1, table.tree_starts(0)[1])
    trees, column = [stored], 0
    for own, output in zip(maps, outputs, strict=True) if colour.count else ():
        tree = grow_tree(own, output, colour.labels >= 0, pixels.pixel_area)
        odds = np.full((len(tree.tree), stored.nodes[schema.NODE_ODDS].shape[1]), LEAST_ODDS)
        likest = np.zeros(tree.cells.count, np.int64)
        for part in range(len(output.labels)):
            cues, likest_nodes = compare_nodes(table, stored.leaf_maps, tree, own, part)
            stored.nodes[schema.NODE_ODDS][:, column] = weigh_cues(cues, "agreement")
            odds[tree.parts == part, column] = tree.odds[tree.parts == part]
            likest, column = np.maximum(likest, likest_nodes), column + 1
        first_leaf = sum(each.n_leaves for each in trees)
        if first_leaf + tree.cells.count + colour.count <= structure.MOST_LEAVES // 2:
            scene = scene_over(Leaves(pixels, colour), tree.cells, tree.tree, WORKING_SMALLEST)
            added = _describe_tree(tree, scene, colour, stored, likest, first_leaf, recipe)
            trees.append(added._replace(nodes=added.nodes | {schema.NODE_ODDS: odds}))
    return arrays | _pack(trees, table.of_item(schema.TREE_LEAVES, 0))


def compare_nodes(
    table: RegionTable, leaf_maps: NDArray[np.uint16], tree: NetworkTree, maps: Maps, part: int
) -> tuple[Cues, Longs]:
    """Compare the index's nodes with one part of the network's objects.

    Return their cues, and for each of the network's leaves the node that is most like its object.
    """
    objects, chosen = tree.objects(part)
    areas = np.bincount(objects.ravel(), minlength=len(chosen) + 1)[1:].astype(np.float64)
    ious, best = best_overlaps(table, 0, leaf_maps, objects, areas)
    leaf_areas, foreground = table.leaf_areas(0), (maps.foreground * (maps.parts == part)).ravel()
    by_leaf = sum(np.bincount(m.ravel(), foreground, len(leaf_areas) + 1) for m in leaf_maps)
    means = table.node_totals(0, np.asarray(by_leaf)[1:]) / table.node_totals(0, leaf_areas)
    cues = measure_agreement(np.clip(means, 0, 1), ious, np.append(tree.odds[chosen], 0)[best])

    likest, order = np.zeros(len(chosen) + 2, np.int64), np.argsort(ious, kind="stable")
    likest[best[order] + 1] = order
    return cues, likest[tree.cells.values(objects)]


def _unpack(table: RegionTable, shape: tuple[int, int]) -> _Described:
    nodes, every = {}, np.arange(table.n_nodes)
    for name in table.columns.array_names:
        array = table.columns.array(name)
        if name != embeddings.CODES and not name.startswith(("leaf.", "tree.")):
            is_in_strips = array.dtype == np.int8
            nodes[name] = (
                table.features(name, every).astype(np.int8) if is_in_strips else array.copy()
            )
    leaves = {schema.LEAF_EXTENT: table.of_item(schema.LEAF_EXTENT, 0)}
    if embeddings.CODES in table.columns.array_names:
        leaves[embeddings.CODES] = embeddings.leaf_codes(table, 0)
    return _Described(nodes, leaves, table.leaf_maps(0, shape))


def _describe_tree(
    tree: NetworkTree,
    scene: Scene,
    colour: Partition,
    stored: _Described,
    likest: Longs,
    first_leaf: int,
    recipe: Recipe,
) -> _Described:
    """Describe a network's tree as the recipe describes the others."""
    forest, own, pieces = Forest(scene), slice(scene.first_wanted, None), scene.leaves.partition
    nodes = structure.describe_nodes(forest)
    # What SAM says of a node is taken from the index's node that is most like it.
    borrowed = stored.nodes[schema.NODE_CUES][likest[tree.tree.spans[:, 0]]]
    borrowed = np.pad(borrowed, ((scene.first_wanted, 0), (0, 0)))
    borrowed[:, : nodes[schema.NODE_CUES].shape[1]] = nodes[schema.NODE_CUES]
    nodes[schema.NODE_CUES] = borrowed
    for descriptor in recipe.descriptors:
        if not isinstance(descriptor, Learned):
            nodes |= descriptor.describe(forest, nodes)
    nodes = {name: rows[own] for name, rows in nodes.items()}

    in_colour = pieces.values(colour.labels)
    is_offered = (tree.odds > LEAST_ODDS) & ~cut_by_seam(scene)[own]
    nodes[schema.NODE_KIND] = schema.TRAINED * is_offered
    nodes[schema.NODE_SPAN] = tree.tree.spans + first_leaf
    nodes[schema.NODE_CORE] = _find_cores(scene.tree.spans[own], in_colour, pieces.area)
    extents = np.column_stack([scene.area, scene.cut_outline])[own][: tree.cells.count]
    leaves: Arrays = {schema.LEAF_EXTENT: extents}
    if embeddings.CODES in stored.leaves:
        vectors = embeddings.decode(stored.leaves[embeddings.CODES])[in_colour]
        totals = scene.tree.sums(vectors * pieces.area[:, None])[own][: tree.cells.count]
        leaves[embeddings.CODES] = embeddings.quantize(totals / extents[:, :1])
        nodes[embeddings.RINGS] = in_colour[ring_leaves(scene)[own]]
        nodes[embeddings.LENGTHS] = np.zeros((len(tree.tree), 2))  # measured once all are joined
    leaf_map = np.where(tree.cells.labels < 0, 0, tree.cells.labels + first_leaf + 1)
    return _Described(nodes, leaves, leaf_map[None].astype(np.uint16))


def _find_cores(spans: Ints, colour_leaves: Ints, areas: Doubles) -> Longs:
    """Return the colour leaves between which the middle of each node's pixels lies."""
    cores = np.empty((len(spans), 2), np.int64)
    for node, (start, stop) in enumerate(spans.tolist()):
        order = start + np.argsort(colour_leaves[start:stop])
        running = areas[order].cumsum()
        middle = running.searchsorted(np.multiply(structure._CORE, running[-1]))
        cores[node] = colour_leaves[order[middle]]
    return cores


def _pack(trees: Sequence[_Described], counts: Ints) -> Arrays:
    """Number the nodes as an index does: every tree's leaves first, and then the others."""

    def join(like: NDArray[Any], parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        if like.dtype == np.int8:  # strips have an even width
            parts = [np.pad(p, ((0, 0), (0, like.shape[1] - p.shape[1]))) for p in parts]
        return np.concatenate(parts).astype(like.dtype)

    arrays = {
        name: join(
            like,
            [each.nodes[name][: each.n_leaves] for each in trees]
            + [each.nodes[name][each.n_leaves :] for each in trees],
        )
        for name, like in trees[0].nodes.items()
    }
    for name, like in trees[0].leaves.items():
        arrays[name] = join(like, [each.leaves[name] for each in trees])
    if embeddings.CODES in arrays:
        areas = arrays[schema.LEAF_EXTENT][:, 0].astype(np.float64)
        spans, rings = arrays[schema.NODE_SPAN], arrays[embeddings.RINGS]
        arrays |= embeddings.stored(arrays[embeddings.CODES], areas, spans, rings)
    arrays[schema.TREE_LEAVES] = join(counts, [counts, np.array([t.n_leaves for t in trees[1:]])])
    arrays[schema.LEAF_MAP] = structure.packed_maps(np.concatenate([t.leaf_maps for t in trees]), 1)
    return in_strips(arrays)
