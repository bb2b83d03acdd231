"""What the learned method's two networks add to a colour tree."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from napari_bpt_retrieval.engine.arrays import Doubles, Floats
from napari_bpt_retrieval.engine.descriptors.cues import fragment_scores
from napari_bpt_retrieval.engine.images import WORKING_SMALLEST
from napari_bpt_retrieval.engine.models import Dinov2, Sam
from napari_bpt_retrieval.engine.proposals import propose
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.tree import Forest, Partition, Scene
from napari_bpt_retrieval.engine.tree.moments import C11, COLUMN, ROW
from napari_bpt_retrieval.engine.tree.nesting import nest

_USUAL_SIDE = 512  # a smaller picture is enlarged towards this,
_MOST_ZOOM = 2.5  # but further enlarging shows a network nothing new
_MOST_INPUT = 1600  # pixels a side, for the sake of memory
_PATCH = 14  # input pixels a side
_VOTE_POWER = 0.25  # how much agreement between prompts counts when two masks cannot both stay


@dataclass(frozen=True)
class Networks:
    """SAM 2 proposes masks for a second tree, and DINOv2 describes the leaves of both."""

    masks: Sam
    features: Dinov2

    def forest(self, scene: Scene, rgb: Floats) -> Forest:
        """Run both networks on the `network_view` of a scene's picture."""
        zoom = choose_zoom(rgb.shape[:2], scene.smallest)
        proposals = propose(self.masks, self.masks.embed(rgb, zoom), *_find_middles(scene))
        proposals = [each for each in proposals if each.mask.area >= scene.smallest**2 / 3]
        proposals.sort(key=lambda each: -each.quality * each.stability * each.votes**_VOTE_POWER)
        masks = nest([each.mask for each in proposals], rgb.shape[:2], scene.pixels.valid)
        scores = np.array([(p.quality, p.stability, np.log(p.votes)) for p in proposals])

        rows, columns = (max(round(side * zoom / _PATCH), 1) for side in rgb.shape[:2])
        patches = self.features.patch_features(rgb, (rows, columns))
        pooled = [
            _pool_by_leaf(patches, leaves) for leaves in (scene.leaves.partition, masks.leaves)
        ]
        return Forest(scene, masks, scores.reshape(-1, 3), embeddings.encode(np.vstack(pooled)))


def choose_zoom(shape: tuple[int, ...], smallest: float) -> float:
    """Return how many times a picture is enlarged, if objects may be `smallest` pixels across."""
    wanted = max(_USUAL_SIDE / max(shape), WORKING_SMALLEST / smallest, 1)
    return float(min(wanted, _MOST_ZOOM, _MOST_INPUT / max(shape)))


def _find_middles(scene: Scene) -> tuple[Doubles, Doubles]:
    """Return a point in each node, and the node's length; the most whole-looking come first."""
    nodes = np.flatnonzero(scene.area >= scene.smallest**2 / 3)
    nodes = nodes[np.argsort(fragment_scores(scene)[nodes], kind="stable")]
    centres, (starts, stops) = scene.moments[:, [ROW, COLUMN]], scene.tree.spans[nodes].T
    points = centres[nodes]
    under = scene.leaves.partition.labels[tuple(np.rint(points).astype(int).T)]
    for place in np.flatnonzero((under < starts) | (under >= stops)):  # it is bent, or hollow
        leaves = centres[starts[place] : stops[place]]
        points[place] = leaves[np.square(leaves - points[place]).sum(axis=1).argmin()]
    return points, np.sqrt(8 * scene.moments[nodes, C11])  # a disc's diameter


def _pool_by_leaf(patches: Floats, leaves: Partition) -> Floats:
    """Average a grid of features over each leaf's pixels."""
    (rows, columns, width), labels = patches.shape, leaves.labels
    row, column = (
        np.arange(n) * count // n for n, count in zip(labels.shape, (rows, columns), strict=True)
    )
    patch, valid = row[:, None] * columns + column, labels >= 0
    shares = (1 / leaves.area[labels[valid]]).astype(np.float32)
    pooling = csr_array((shares, (labels[valid], patch[valid])), (leaves.count, rows * columns))
    return np.asarray(pooling @ patches.reshape(-1, width), np.float32)
