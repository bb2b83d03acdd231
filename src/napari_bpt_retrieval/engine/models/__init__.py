"""The pretrained networks of the learned method. Importing this does not import PyTorch."""

from napari_bpt_retrieval.engine.models.devices import (
    DEVICE_NAMES,
    Device,
    device_setting,
    gpu_failures,
    on_device,
    set_device,
)
from napari_bpt_retrieval.engine.models.dinov2 import Dinov2
from napari_bpt_retrieval.engine.models.network import Network
from napari_bpt_retrieval.engine.models.sam import Sam

__all__ = [
    "DEVICE_NAMES",
    "Device",
    "Dinov2",
    "Network",
    "Sam",
    "device_setting",
    "gpu_failures",
    "on_device",
    "set_device",
]
