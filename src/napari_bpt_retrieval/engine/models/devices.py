"""Where the networks run, and in which number type. The processor takes over from a failed GPU."""

import contextlib
import functools
import logging
import os
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.libraries import first_line, importing

Result = TypeVar("Result")

DEVICE_NAMES = ("auto", "cpu", "cuda", "mps")
"""What `set_device` takes, besides cuda:N."""
DEVICE_VARIABLE = "BPT_RETRIEVAL_DEVICE"
"""The environment variable that holds the setting, so that worker processes inherit it."""

logger = logging.getLogger(__name__)
_apple_gpu = threading.RLock()  # two threads on it at once abort the process
_failures: dict[str, str] = {}  # for each GPU that has failed in this process, what to tell


class Device(NamedTuple):
    """A PyTorch device's name, and the number type that is fastest on it."""

    name: str
    dtype: Any


def set_device(name: str) -> None:
    """Choose where this process runs the networks.

    It belongs to the computer and not to an index, so changing it indexes nothing again. A GPU
    that has failed is tried afresh.

    Parameters
    ----------
    name
        One of auto, cpu, cuda, cuda:N and mps.

    Examples
    --------
    >>> set_device("cpu")
    """
    os.environ[DEVICE_VARIABLE] = _check_name(name)
    _failures.clear()


def device_setting() -> str:
    """Return what `set_device` or the environment has chosen.

    Examples
    --------
    >>> set_device("cpu")
    >>> device_setting()
    'cpu'
    """
    return os.environ.get(DEVICE_VARIABLE) or "auto"


def gpu_failures() -> list[str]:
    """Return a sentence on each GPU from which the processor has taken over."""
    return list(_failures.values())


def on_device(work: Callable[[Device], Result]) -> Result:
    """Run `work` on the chosen device. If a GPU fails it, run it again on the processor.

    All use of a tensor on a GPU must lie inside `work`.
    """
    name = _choose_device()
    if name != "cpu" and name not in _failures:
        try:
            with _apple_gpu if name == "mps" else contextlib.nullcontext():
                return work(Device(name, _choose_dtype(name)))
        except RuntimeError as error:  # PyTorch's for lack of memory, a driver or a kernel
            cause = first_line(error).partition(". ")[0]
            told = f"The GPU ({name}) cannot be used ({cause}), so the processor takes over."
            if _failures.setdefault(name, told) is told:
                logger.warning("%s", told)
    return work(Device("cpu", _choose_dtype("cpu")))


def _check_name(name: str) -> str:
    name = name.strip().lower()
    if name not in DEVICE_NAMES and not re.fullmatch(r"cuda:\d+", name):
        raise SettingsError(
            f"There is no device {name!r}. Choose from {', '.join(DEVICE_NAMES)}, or cuda:1 "
            "for a second graphics card."
        )
    return name


def _choose_device() -> str:
    with importing("A network", ["torch"]):
        import torch
    name = _check_name(device_setting())
    if name == "cpu":
        return name
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return next((kind for kind in present if present[kind]), "cpu")
    if not present[name.partition(":")[0]]:
        raise SettingsError(f"PyTorch finds no {name} device here. Set the device to auto or cpu.")
    return name


def _choose_dtype(name: str) -> Any:
    """Without instructions of its own, bfloat16 is slower than float32."""
    import torch

    if name == "cpu":
        halved = _processor_has_bfloat16()
    else:
        halved = name != "mps" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if halved else torch.float32


def _processor_has_bfloat16() -> bool:
    return processor_has("avx512bf16")


@functools.cache
def processor_has(feature: str) -> bool:
    """Whether the processor has some instructions, by LLVM's name for them."""
    from llvmlite.binding import get_host_cpu_features

    with contextlib.suppress(RuntimeError):  # LLVM cannot list every processor's features
        return bool(get_host_cpu_features().get(feature))
    return False
