"""Size: as the papers compare it, and on a log scale with a range.

It is in full-size pixels, or where files state their pixel size, in the collection's usual ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.scanner.fused import WeightedL2
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Forest, Scene
from napari_bpt_retrieval.engine.tree.moments import C11


class LogSize(VectorDescriptor):
    """The log of the ratio of widths, where a width is the root of the area."""

    name, label = "size", "Size"
    tooltip = "How close the region's area is to the query's."
    step = 1 / 28
    usual_distance, describes_outline = 1.0, True
    gain_in_layout, gain_if_large = 0.7, 0.8

    def features(self, scene: Scene) -> Doubles:
        return np.log(scene.area * scene.pixels.pixel_area)[:, None] / 2 - 5.5

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> WeightedL2:
        example = replace(example, overlapping=())  # the size is the paint's
        if matching.size_range is None:
            return super().probe(example, marks, matching)
        l2, (low, high) = super().probe(example, (), matching), np.log(matching.size_range)
        centre = np.add(l2.centre, [(low + high) / 2 / self.step, 0])
        return WeightedL2(centre, l2.weights, float(high - low) / 2)


class PrincipalSize(Descriptor[tuple[float, float]]):
    """Eq. 6.1 on the root of λ1 + λ2. The probe is the range of sizes that cost nothing."""

    name, label = "size", "Size"
    tooltip = "The larger size over the smaller, less 1 (ω_size)."

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        squared = forest.per_node(lambda scene: scene.moments[:, C11] * scene.pixels.pixel_area)
        return {self.name: np.sqrt(squared).astype(np.float32)}

    def probe(
        self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching
    ) -> tuple[float, float]:
        size, (low, high) = float(example.row(self.name)), matching.size_range or (1, 1)
        return low * size, high * size

    def distances(self, probe: tuple[float, float], table: RegionTable, nodes: Longs) -> Floats:
        sizes = table.per_node(self.name)[nodes]
        ratio = np.maximum(np.float32(probe[0]) / sizes, sizes / np.float32(probe[1]))
        return np.asarray(np.maximum(ratio - 1, 0), np.float32)
