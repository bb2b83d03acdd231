"""DINOv2, which tells kinds of thing apart."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.models.network import Network, as_input


class Dinov2(Network):
    """Oquab et al., 2023: a feature vector for each patch of an image."""

    family, model_type, setting = "DINOv2", "dinov2", "model"
    default_name = "facebook/dinov2-small"
    pinned_revision = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    download_bytes = 88_000_000

    def build(self, folder: Path) -> Any:
        import transformers

        return transformers.AutoModel.from_pretrained(folder, use_safetensors=True)

    def patch_features(self, rgb: Floats, grid: tuple[int, int]) -> Floats:
        """Return unit vectors on a grid that covers the whole image: (rows, columns, features)."""
        rows, columns = grid

        def features(model: Any) -> Floats:
            import torch

            side = model.config.patch_size
            tokens = model(as_input(model, rgb, (rows * side, columns * side))).last_hidden_state
            patches = torch.nn.functional.normalize(tokens[0, -rows * columns :].float(), dim=1)
            return np.asarray(patches.cpu().numpy().reshape(rows, columns, -1), np.float32)

        return self.run(features)
