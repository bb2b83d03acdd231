"""ResNet-18, whose first stages start every trained network off."""

from typing import Any

from napari_bpt_retrieval.engine.errors import MissingExtraError
from napari_bpt_retrieval.engine.libraries import first_line
from napari_bpt_retrieval.engine.models.network import Network, explain_damage


class ResNet(Network):
    """He et al., 2016, with the ImageNet weights of Wightman et al., 2021."""

    family, model_type, setting = "ResNet-18", "resnet", "encoder"
    default_name = "timm/resnet18.a1_in1k"
    pinned_revision = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    download_bytes = 47_000_000

    def weights(self) -> dict[str, Any]:
        """Return its tensors, under the names that timm and torchvision give them."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        file = next(path for path, _, _ in self._list_files() if path.suffix != ".json")
        try:
            tensors = load_file(file)
        except SafetensorError as error:
            raise explain_damage(self, file.parent, first_line(error)) from error
        if "layer3.0.conv2.weight" not in tensors or "layer1.0.conv3.weight" in tensors:
            raise MissingExtraError(
                f"{self.name} is not a {self.family} model. Name one, such as {self.default_name}."
            )
        return tensors
