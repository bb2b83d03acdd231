"""Orientation: the principal axis's angle modulo π, fading out for round regions."""

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.moments import C11, C20_IMAGINARY, C20_REAL


class Orientation(VectorDescriptor):
    name, label = "orientation", "Orientation"
    tooltip = "Which way the region's long axis points. Round regions have none."
    step = 1 / 127
    usual_distance = 0.6

    def features(self, scene: Scene) -> Doubles:
        """Return the cosine and sine of twice the angle, times (λ1 - λ2) / (λ1 + λ2)."""
        return scene.moments[:, [C20_REAL, C20_IMAGINARY]] / scene.moments[:, [C11]]
