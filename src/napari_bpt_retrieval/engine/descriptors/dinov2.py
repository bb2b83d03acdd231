"""DINOv2's patch features, through transformers."""

import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import MissingExtraError
from napari_bpt_retrieval.engine.tree.filters import Floats

DEFAULT_MODEL = "facebook/dinov2-small"
_FEATURE_BUDGET = 768 * 384  # values an image: 768 patches of the small model
_FINEST_PATCH = 6  # working pixels; enlarging an image further shows the model nothing new
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_loading = threading.Lock()


def load_model(name: str) -> Any:
    """Return the model with this hub name or in this folder, loaded once."""
    with _loading:
        return _load(name)


@cache
def _load(name: str) -> Any:
    try:
        import torch
        import transformers
    except ImportError as error:
        raise MissingExtraError(
            "The learned method needs torch and transformers. Install the plugin's `learned` "
            'extra (in its folder: pip install ".[learned]"), or use the default method.'
        ) from error
    try:
        model: Any = transformers.AutoModel.from_pretrained(name, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise MissingExtraError(
            f"Cannot load the model {name}. Connect to the internet once to download it, or give "
            "the model setting a folder that holds a DINOv2 model."
        ) from error
    if not model.config.model_type.startswith("dinov2"):
        raise MissingExtraError(f"{name} is not a DINOv2 model. Name one, such as {DEFAULT_MODEL}.")
    apple = "mps" if torch.backends.mps.is_available() else "cpu"
    return model.to("cuda" if torch.cuda.is_available() else apple).eval()


def patch_grid(shape: tuple[int, ...], n_features: int) -> tuple[int, int]:
    """Return the rows and columns of patches for an image; it is resized to fit them."""
    most = _FEATURE_BUDGET // n_features
    side = max((shape[0] * shape[1] / most) ** 0.5, _FINEST_PATCH)
    return max(int(shape[0] / side), 1), max(int(shape[1] / side), 1)


def patch_features(name: str, rgb: NDArray[np.uint8]) -> Floats:
    """Return unit vectors on a grid that covers the whole image: (rows, columns, features)."""
    model = load_model(name)
    import torch

    rows, columns = patch_grid(rgb.shape[:2], model.config.hidden_size)
    values = (rgb / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
    with torch.inference_mode():
        image = torch.from_numpy(values.astype(np.float32)).permute(2, 0, 1)[None]
        size = rows * model.config.patch_size, columns * model.config.patch_size
        image = torch.nn.functional.interpolate(image, size, mode="bicubic", antialias=True)
        tokens = model(pixel_values=image.to(model.device, model.dtype)).last_hidden_state
        patches = torch.nn.functional.normalize(tokens[0, -rows * columns :].float(), dim=1)
    return np.asarray(patches.cpu().numpy().reshape(rows, columns, -1), np.float32)
