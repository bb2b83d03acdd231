"""Leaves, region merging and the Binary Partition Tree."""

from napari_bpt_retrieval.engine.tree.forest import Forest
from napari_bpt_retrieval.engine.tree.growing import TreeRecipe, grow_scene, painted_scene
from napari_bpt_retrieval.engine.tree.merging import WARD, Criterion, merge_regions
from napari_bpt_retrieval.engine.tree.partition import Partition, RegionGraph
from napari_bpt_retrieval.engine.tree.partition_tree import PartitionTree
from napari_bpt_retrieval.engine.tree.scene import Leaves, Pixels, Scene

__all__ = [
    "WARD",
    "Criterion",
    "Forest",
    "Leaves",
    "Partition",
    "PartitionTree",
    "Pixels",
    "RegionGraph",
    "Scene",
    "TreeRecipe",
    "grow_scene",
    "merge_regions",
    "painted_scene",
]
