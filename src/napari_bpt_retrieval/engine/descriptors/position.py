"""Position: Eq. 6.2, the distance between centroids as fractions of their images' sides."""

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.moments import COLUMN, ROW


class Position(VectorDescriptor):
    name, label = "position", "Position"
    tooltip = "Where in its image the region lies (ω_pos)."
    step = 1 / 254
    usual_distance = 0.4

    def features(self, scene: Scene) -> Doubles:
        pixels = scene.pixels
        centres = pixels.window[:2] + (scene.moments[:, [ROW, COLUMN]] + 0.5) * pixels.step
        fractions: Doubles = centres / pixels.image_shape
        return fractions - 0.5
