"""The Binary Partition Tree as a parent array, and sums over its nodes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Ints
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree.lazy import lazy


@dataclass(frozen=True, eq=False)
class PartitionTree:
    """Leaves first, each node before its parent; a root is its own parent.

    Transparent gaps can leave several roots.
    """

    parent: Ints  # (n_nodes,)
    n_leaves: int

    def __len__(self) -> int:
        return len(self.parent)

    @lazy
    def spans(self) -> Ints:
        """Each node's leaves as (start, stop) in depth-first order.

        After `in_leaf_order` these are the leaves' own numbers, so a node is one range of
        leaves, and two nodes share pixels exactly when their ranges meet.
        """
        sizes = self.sums(np.ones((self.n_leaves, 1)))[:, 0].astype(np.int32)
        spans = np.empty((len(self), 2), np.int32)
        _lay_out(self.parent, sizes, np.empty(len(self), np.int32), spans)
        return spans

    def in_leaf_order(self) -> tuple["PartitionTree", Ints]:
        """Return the tree with leaves numbered depth first, and each old leaf's new number."""
        new_number = self.spans[: self.n_leaves, 0]
        renumber = np.concatenate([new_number, np.arange(self.n_leaves, len(self), dtype=np.int32)])
        parent = np.empty_like(self.parent)
        parent[renumber] = renumber[self.parent]
        return PartitionTree(parent, self.n_leaves), new_number

    def sums(self, leaf_values: NDArray[np.floating]) -> Doubles:
        """Total `leaf_values`, shape (n_leaves, k), under each node: (n_nodes, k)."""
        sums = np.zeros((len(self), leaf_values.shape[1]))
        sums[: self.n_leaves] = leaf_values
        _add_to_parents(self.parent, sums)
        return sums

    def outline_sums(self, ends: Ints, weights: Doubles, leaf_values: Doubles) -> Doubles:
        """Over the edges that leave each node, total weight x the outer leaf's values.

        `ends` is (n_edges, 2), `leaf_values` is (n_leaves, k); the result is (n_nodes, k).
        """
        sums = np.zeros((len(self), leaf_values.shape[1]))
        values = np.ascontiguousarray(leaf_values, np.float64)
        _spread_edges(self.parent, self.spans, ends, np.ascontiguousarray(weights), values, sums)
        _add_to_parents(self.parent, sums)
        return sums

    def roots_of_leaves(self) -> Ints:
        """Number the roots from 0 and return each leaf's root."""
        roots = np.flatnonzero(self.parent == np.arange(len(self)))
        starts = np.sort(self.spans[roots, 0])
        found = np.searchsorted(starts, self.spans[: self.n_leaves, 0], side="right") - 1
        return found.astype(np.int32)


@kernel
def _add_to_parents(parent: Ints, sums: Doubles) -> None:
    for node in range(len(parent)):
        if parent[node] != node:
            for column in range(sums.shape[1]):
                sums[parent[node], column] += sums[node, column]


@kernel
def _lay_out(parent: Ints, sizes: Ints, free: Ints, spans: Ints) -> None:
    next_root = 0
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] == node:
            start = next_root
            next_root += sizes[node]
        else:
            free[parent[node]] -= sizes[node]
            start = free[parent[node]]
        spans[node, 0], spans[node, 1] = start, start + sizes[node]
        free[node] = start + sizes[node]


@kernel
def _spread_edges(
    parent: Ints, spans: Ints, ends: Ints, weights: Doubles, values: Doubles, sums: Doubles
) -> None:
    # An edge counts from each of its leaves up to their first common ancestor.
    for edge in range(len(ends)):
        one, other = ends[edge, 0], ends[edge, 1]
        node, place = one, spans[other, 0]
        while not spans[node, 0] <= place < spans[node, 1] and parent[node] != node:
            node = parent[node]
        inner = weights[edge] if spans[node, 0] <= place < spans[node, 1] else 0.0
        for column in range(values.shape[1]):
            sums[one, column] += weights[edge] * values[other, column]
            sums[other, column] += weights[edge] * values[one, column]
            sums[node, column] -= inner * (values[one, column] + values[other, column])
