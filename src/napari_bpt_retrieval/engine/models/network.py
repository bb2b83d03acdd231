"""What owns a pretrained model: its files, pinned revision, device and number type."""

import hashlib
import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.errors import MissingExtraError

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
        return _digest(self._files())

    def is_at_hand(self) -> bool:
        """Whether it can be loaded without a download."""
        return Path(self.name).is_dir() or _downloaded(self, offline=True) is not None

    def load(self) -> Any:
        """Return the PyTorch model, on the fastest device and in its fastest number type."""
        with _loading:
            return _loaded(self, self.digest())

    def build(self, folder: Path) -> Any:
        """Read the model from its folder."""
        raise NotImplementedError

    def as_input(self, rgb: Floats, shape: tuple[int, int]) -> Any:
        """Turn (rows, columns, 3) values from 0 to 1 into a batch of one image of `shape`."""
        import torch

        model = self.load()
        values = ((rgb - _IMAGENET_MEAN) / _IMAGENET_DEVIATION).astype(np.float32)
        image = torch.from_numpy(values).permute(2, 0, 1)[None]
        image = torch.nn.functional.interpolate(image, shape, mode="bicubic", antialias=True)
        return image.to(model.device, model.dtype)

    def _files(self) -> tuple[tuple[Path, int, int], ...]:
        """Return the model's files, each with its size and date."""
        folder = Path(self.name) if Path(self.name).is_dir() else _hub_folder(self)
        files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
        if len(files) < 2:
            raise _cannot_load(self)
        return tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


@cache
def _hub_folder(network: Network) -> Path:
    """Return a downloaded copy without asking the hub, and download one only if there is none."""
    folder = _downloaded(network, offline=True) or _downloaded(network, offline=False)
    if folder is None:
        raise _cannot_load(network)
    return folder


def _downloaded(network: Network, *, offline: bool) -> Path | None:
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise _missing_extra() from error
    pinned = network.pinned_revision if network.name == network.default_name else "main"
    # Another program's download will do: the index records the digest of what it was made with.
    for revision in (pinned, "main") if offline else (pinned,):
        try:
            folder = Path(
                snapshot_download(
                    network.name, revision=revision, allow_patterns=_FILES, local_files_only=offline
                )
            )
        except (OSError, ValueError) as error:
            if not offline:
                raise _cannot_load(network) from error
        else:
            if (folder / "config.json").exists() and any(folder.glob("*.safetensors")):
                return folder
    return None


@cache
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


@lru_cache(maxsize=4)
def _loaded(network: Network, digest: str) -> Any:
    try:
        import torch
        import transformers
    except ImportError as error:
        raise _missing_extra() from error
    folder = network._files()[0][0].parent
    logging: Any = transformers.logging  # its notes on a model's settings are not for users
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        if not transformers.AutoConfig.from_pretrained(folder).model_type.startswith(
            network.model_type
        ):
            raise MissingExtraError(
                f"{network.name} is not a {network.family} model. "
                f"Name one, such as {network.default_name}."
            )
        model = network.build(folder)
    except (OSError, ValueError) as error:
        raise _cannot_load(network) from error
    if torch.cuda.is_available():
        device, halved = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
    elif torch.backends.mps.is_available():
        device, halved = "mps", False
    else:  # without instructions of its own, bfloat16 is slower than float32
        device, halved = "cpu", torch.cpu._is_avx512_bf16_supported()
    return model.to(device, torch.bfloat16 if halved else torch.float32).eval()


def _missing_extra() -> MissingExtraError:
    return MissingExtraError(
        "The learned method needs torch and transformers. Install the plugin's `learned` "
        'extra (in its folder: pip install ".[learned]"), or use the default method.'
    )


def _cannot_load(network: Network) -> MissingExtraError:
    return MissingExtraError(
        f"Cannot load the model {network.name}. Connect to the internet once to download it, or "
        f"give the {network.setting} setting a folder that holds a {network.family} model."
    )
