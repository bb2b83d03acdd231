"""What owns a pretrained model: its files, its pinned revision, and its copy on a device."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.errors import MissingExtraError
from napari_bpt_retrieval.engine.libraries import NETWORK_LIBRARIES, first_line, importing
from napari_bpt_retrieval.engine.models.devices import Device, on_device

Result = TypeVar("Result")

_PURPOSE = "The learned method"
_FILES = ["config.json", "*.safetensors", "*.safetensors.index.json"]
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_loading = threading.Lock()


@dataclass(frozen=True)
class Network:
    """A model on the hub or in a folder. It pickles as its name, and loads once in each process."""

    name: str

    family: ClassVar[str]  # as people call it
    model_type: ClassVar[str]  # how the `model_type` in its config.json starts
    setting: ClassVar[str]  # the index setting that names it
    default_name: ClassVar[str]
    pinned_revision: ClassVar[str]  # of the default model
    download_bytes: ClassVar[int]  # of the default model

    def digest(self) -> str:
        """Return a digest of the weights, which are downloaded if need be."""
        return _digest_files(self._list_files())

    def is_at_hand(self) -> bool:
        """Whether it can be loaded without a download."""
        return Path(self.name).is_dir() or _find_download(self, offline=True) is not None

    def load(self) -> None:
        """Download and read the model now, so that a fault shows before any work is done."""
        self.run(lambda model: None)

    def run(self, work: Callable[[Any], Result]) -> Result:
        """Give the PyTorch model to `work`, without gradients. See `on_device`."""
        digest = self.digest()

        def on(device: Device) -> Result:
            import torch

            with _loading:
                model = _load(self, digest, device)
            with torch.inference_mode():
                return work(model)

        return on_device(on)

    def build(self, folder: Path) -> Any:
        """Read the model from its folder."""
        raise NotImplementedError

    def _list_files(self) -> tuple[tuple[Path, int, int], ...]:
        """Return the model's files, each with its size and date."""
        folder = Path(self.name) if Path(self.name).is_dir() else _fetch(self)
        files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
        if len(files) < 2:
            raise explain_damage(self, folder, "its config.json or its safetensors are not there")
        return tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


def as_input(model: Any, rgb: Floats, shape: tuple[int, int]) -> Any:
    """Turn (rows, columns, 3) values from 0 to 1 into a batch of one image of `shape`."""
    import torch

    values = ((rgb - _IMAGENET_MEAN) / _IMAGENET_DEVIATION).astype(np.float32)
    image = torch.from_numpy(values).permute(2, 0, 1)[None]
    image = torch.nn.functional.interpolate(image, shape, mode="bicubic", antialias=True)
    return image.to(model.device, model.dtype)


@cache
def _fetch(network: Network) -> Path:
    """Return a downloaded copy without asking the hub, and download one only if there is none."""
    folder = _find_download(network, offline=True) or _find_download(network, offline=False)
    if folder is None:
        raise MissingExtraError(
            f"The model {network.name} has no safetensors; {_advise_a_folder(network)}."
        )
    return folder


def _find_download(network: Network, *, offline: bool) -> Path | None:
    with importing(_PURPOSE, NETWORK_LIBRARIES):
        from huggingface_hub import snapshot_download
    pinned = network.pinned_revision if network.name == network.default_name else "main"
    # Another program's download will do: the index records the digest of what it was made with.
    for revision in (pinned, "main") if offline else (pinned,):
        try:
            folder = Path(
                snapshot_download(
                    network.name, revision=revision, allow_patterns=_FILES, local_files_only=offline
                )
            )
        except Exception as error:  # a proxy's refusal is the HTTP library's own error
            if not offline:
                raise MissingExtraError(
                    f"Cannot download the model {network.name} "
                    f"({type(error).__name__}: {first_line(error).partition('. ')[0]}). Check the "
                    f"connection and any proxy, or {_advise_a_folder(network)}."
                ) from error
        else:
            if (folder / "config.json").exists() and any(folder.glob("*.safetensors")):
                return folder
    return None


@cache
def _digest_files(files: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


@lru_cache(maxsize=4)
def _load(network: Network, digest: str, device: Device) -> Any:
    with importing(_PURPOSE, NETWORK_LIBRARIES):
        import torch
        import transformers

        from napari_bpt_retrieval.engine.models.quantized import can_quantize, quantize

        # It imports its models, and their own dependencies, only when they are named.
        _ = transformers.Dinov2Model, transformers.Sam2Model
    folder = network._list_files()[0][0].parent
    logging: Any = transformers.logging  # its notes on a model's settings are not for users
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        kind = transformers.AutoConfig.from_pretrained(folder).model_type
        model = network.build(folder) if kind.startswith(network.model_type) else None
    except Exception as error:  # safetensors has an error of its own for a cut-off file
        raise explain_damage(network, folder, first_line(error)) from error
    if model is None:
        raise MissingExtraError(
            f"{network.name} is not a {network.family} model. "
            f"Name one, such as {network.default_name}."
        )
    model = model.to(device.name, device.dtype).eval()
    if device == Device("cpu", torch.float32) and can_quantize():
        quantize(model)
    return model


def explain_damage(network: Network, folder: Path, cause: str) -> MissingExtraError:
    cure = "Copy it again"
    if not Path(network.name).is_dir():  # a snapshot only links to the files, two folders up
        cure = f"Delete {folder.parents[1]} to download it again"
    return MissingExtraError(
        f"The model {network.name} is damaged or cut off ({cause}). "
        f"{cure}, or {_advise_a_folder(network)}."
    )


def _advise_a_folder(network: Network) -> str:
    return f"give the {network.setting} setting a folder that holds a {network.family} model"
