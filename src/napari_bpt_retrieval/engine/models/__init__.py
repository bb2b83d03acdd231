"""The pretrained networks of the learned method. Importing this does not import PyTorch."""

from napari_bpt_retrieval.engine.models.dinov2 import Dinov2
from napari_bpt_retrieval.engine.models.network import Network
from napari_bpt_retrieval.engine.models.sam import Sam

__all__ = ["Dinov2", "Network", "Sam"]
