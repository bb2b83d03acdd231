"""Two samples, made from the photographs inside scikit-image: portraits, and coins to count."""

from napari_bpt_retrieval.demo.coins import make_coins
from napari_bpt_retrieval.demo.files import default_demo_folder
from napari_bpt_retrieval.demo.portraits import Demo, make_demo

__all__ = ["Demo", "default_demo_folder", "make_coins", "make_demo"]
