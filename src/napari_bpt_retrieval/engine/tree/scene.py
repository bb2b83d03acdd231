"""An image with its leaves and tree: what a descriptor describes."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Ints, Overlaps
from napari_bpt_retrieval.engine.tree.filters import gradient_magnitude, smooth, texture_maps
from napari_bpt_retrieval.engine.tree.lazy import lazy
from napari_bpt_retrieval.engine.tree.moments import central_moments, raw_moments
from napari_bpt_retrieval.engine.tree.partition import Partition, RegionGraph
from napari_bpt_retrieval.engine.tree.partition_tree import PartitionTree

HISTOGRAM_BINS = 12
TEXTURE_LEVELS = 3
_AVERAGES = frozenset({"means", "histograms", "textures"})
_FINE_BINS = 128
_CHROMA_REACH = 0.8
_CHROMA_GAIN = 2.0  # hue marks objects better than shading does


@cache
def _soft_bins(signed: bool) -> Floats:
    """Spread fine bins over overlapping ones, which are narrower near black and near grey."""
    middles = (np.arange(_FINE_BINS) + 0.5) / _FINE_BINS
    bent = np.arcsinh((2 * middles - 1) * _CHROMA_REACH / 0.1) if signed else middles**0.75
    centres, step = np.linspace(bent[0], bent[-1], HISTOGRAM_BINS, retstep=True)
    weights = np.exp(-0.5 * ((bent[:, None] - centres) / (0.7 * step)) ** 2)
    return np.ascontiguousarray(weights.T / weights.sum(axis=1), np.float32)


@dataclass(frozen=True, eq=False)
class Pixels:
    """An image at working resolution, and the maps computed from it."""

    channels: Floats  # (channels, rows, columns), 0 to 1, or about -1 to 1 where signed
    signed: tuple[bool, ...]  # True for chroma
    valid: NDArray[np.bool_] | None
    window: tuple[int, int, int, int]  # the part of the full-size image that it shows
    image_shape: tuple[int, int]
    overlaps_below: Overlaps | None = None  # if it is there for what finer tiles cut
    pixel_scale: float = 1.0  # the side of a full-size pixel, in the collection's usual ones
    n_empty: int = 0  # of the channels, which are 0 because they hold only noise

    @property
    def step(self) -> Doubles:
        """The height and width of a working pixel, in full-size pixels."""
        sides = np.subtract(self.window[2:], self.window[:2])
        return np.asarray(sides / self.channels.shape[1:], np.float64)

    @property
    def pixel_area(self) -> float:
        """The area of a working pixel, in the collection's usual full-size pixels."""
        return float(self.step.prod()) * self.pixel_scale**2

    @lazy
    def balanced(self) -> Floats:
        """The channels as boundaries are looked for in them."""
        gain = np.where(self.signed, _CHROMA_GAIN, 1).astype(np.float32)
        return self.channels * gain[:, None, None] if any(self.signed) else self.channels

    @lazy
    def gradient(self) -> Floats:
        """The gradient's length, after smoothing with σ = 1.2."""
        return gradient_magnitude(self.balanced, 3)

    @lazy
    def edges(self) -> Floats:
        """The gradient over its local mean, so that faint outlines count and texture does not."""
        n_rows, n_columns = self.gradient.shape
        local = smooth(np.ascontiguousarray(self.gradient[None, ::2, ::2]), 8)[0]
        inverse = (1 / (local + np.float32(0.01))).repeat(2, axis=1).repeat(2, axis=0)
        return np.asarray(self.gradient * inverse[:n_rows, :n_columns], np.float32)


@dataclass(frozen=True, eq=False)
class Leaves:
    """The finest regions of an image, and their averages, measured when first asked for."""

    pixels: Pixels
    partition: Partition

    @property
    def area(self) -> Doubles:
        return self.partition.area

    @lazy
    def graph(self) -> RegionGraph:
        return self.partition.graph(self.pixels.edges)

    @lazy
    def means(self) -> Doubles:
        """(n_leaves, channels)"""
        return self.partition.means(self.pixels.channels)

    @lazy
    def histograms(self) -> Doubles:
        """(n_leaves, channels * HISTOGRAM_BINS); each channel sums to 1."""
        histograms = []
        for channel, signed in zip(self.pixels.channels, self.pixels.signed, strict=True):
            low, high = (-_CHROMA_REACH, _CHROMA_REACH) if signed else (0.0, 1.0)
            counts = self.partition.histograms(channel, low, high, _FINE_BINS)
            histograms.append(np.einsum("lf,bf->lb", counts, _soft_bins(signed)))
        return np.asarray(np.hstack(histograms) / self.area[:, None], np.float64)

    @lazy
    def textures(self) -> Doubles:
        """(n_leaves, unsigned channels * TEXTURE_LEVELS * 4)"""
        sums = [
            self.partition.sums(responses, level)
            for channel, signed in zip(self.pixels.channels, self.pixels.signed, strict=True)
            if not signed
            # The maps are not kept, since they take five times the memory of their channel.
            for level, responses in enumerate(texture_maps(channel, TEXTURE_LEVELS))
        ]
        return np.hstack(sums) / self.area[:, None]

    def cut_into(self, pieces: Partition) -> "Leaves":
        """Return leaves that each lie in one of these, keeping what is measured of uncut ones."""
        old = pieces.values(self.partition.labels)
        is_cut = pieces.area < self.area[old]
        cut = Leaves(self.pixels, pieces.only(is_cut))
        leaves = Leaves(self.pixels, pieces)
        for name in _AVERAGES & vars(self).keys():
            vars(leaves)[name] = values = getattr(self, name)[old]
            values[is_cut] = getattr(cut, name)
        return leaves

    def renumber(self, new_number: Ints) -> "Leaves":
        """Give leaf i the number new_number[i], keeping what has been measured."""
        old, graph = np.argsort(new_number), self.graph
        leaves = Leaves(self.pixels, self.partition.relabel(new_number))
        measured = _AVERAGES & vars(self).keys()
        vars(leaves).update({name: getattr(self, name)[old] for name in measured})
        ends, border = new_number[graph.ends], graph.border[old]
        vars(leaves)["graph"] = RegionGraph(ends, graph.length, graph.contrast, border)
        return leaves


@dataclass(frozen=True, eq=False)
class Scene:
    """Leaves in depth-first order, and the tree over them."""

    leaves: Leaves
    tree: PartitionTree
    smallest: float  # the smallest object to find, in working pixels across
    object_of_leaf: Ints | None = None  # from a segmentation; 0 outside its objects
    first_wanted: int = 0  # a descriptor may skip expensive work for the nodes before this one

    @property
    def pixels(self) -> Pixels:
        return self.leaves.pixels

    @lazy
    def area(self) -> Doubles:
        """Pixels per node."""
        return self.tree.sums(self.leaves.area[:, None])[:, 0]

    @lazy
    def moments(self) -> Doubles:
        """Each node's centroid and central moments, as `central_moments` lays them out."""
        return central_moments(self.tree.sums(raw_moments(self.leaves.partition)))

    @lazy
    def inner_outline(self) -> Doubles:
        """The length of each node's outline against other leaves."""
        return self.outline_sums(self.leaves.graph.length)

    @lazy
    def cut_outline(self) -> Doubles:
        """The length of each node's outline on the image's edge or on a gap."""
        return self.tree.sums(self.leaves.graph.border[:, None])[:, 0]

    @lazy
    def histograms(self) -> Doubles:
        """Each node's histograms."""
        return self.node_means(self.leaves.histograms)

    @lazy
    def outside_histograms(self) -> Doubles:
        """The histograms of the leaves around each node."""
        return np.maximum(self.outside_means(self.leaves.histograms), 0)

    @lazy
    def compactness(self) -> Doubles:
        """1 for a square, and less the longer a node's outline is for its area."""
        return np.asarray(4 * np.sqrt(self.area) / (self.inner_outline + self.cut_outline))

    @lazy
    def outline_weakness(self) -> Doubles:
        """The mean of 1 / contrast along each node's outline, so that one weak stretch tells."""
        graph = self.leaves.graph
        weak = self.outline_sums(graph.length / (graph.contrast / graph.length + 0.1))
        return (weak + 1) / (self.inner_outline + 0.1)

    @lazy
    def unlike_surroundings(self) -> Doubles:
        """The Hellinger distance between each node's histograms and those around it."""
        apart = np.sqrt(self.histograms) - np.sqrt(self.outside_histograms)
        return np.asarray(np.linalg.norm(apart, axis=1), np.float64)

    def outline_sums(self, edge_values: Doubles) -> Doubles:
        """Total one value per edge of the leaf graph along each node's outline."""
        ones = np.ones((self.tree.n_leaves, 1))
        return self.tree.outline_sums(self.leaves.graph.ends, edge_values, ones)[:, 0]

    def node_means(self, leaf_values: NDArray[np.floating]) -> Doubles:
        """Average (n_leaves, k) values over each node's pixels."""
        return self.tree.sums(leaf_values * self.leaves.area[:, None]) / self.area[:, None]

    def outside_means(self, leaf_values: Doubles) -> Doubles:
        """Average (n_leaves, k) values over the leaves around each node; a root gets its own."""
        graph, length = self.leaves.graph, self.inner_outline[:, None]
        sums = self.tree.outline_sums(graph.ends, graph.length, leaf_values)
        means = sums / np.maximum(length, 1)
        for root in np.flatnonzero(length == 0):
            inside = slice(*self.tree.spans[root])
            means[root] = np.average(leaf_values[inside], 0, self.leaves.area[inside])
        return means
