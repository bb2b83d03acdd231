"""What an index is built with. Changing any of it rebuilds the index."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral, Real
from os import fspath
from typing import Any, Self

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images.axes import checked_axes
from napari_bpt_retrieval.engine.images.naming import checked_grouping
from napari_bpt_retrieval.engine.images.picture import PlaneInfo
from napari_bpt_retrieval.engine.images.tiles import smallest_object_for
from napari_bpt_retrieval.engine.recipes import Recipe, builtin_recipe

MODEL_SETTINGS = ("model", "mask_model")
FINEST_OBJECT = 3  # px; anything smaller has no inside to describe


def _setting(default: Any, label: str, help: str) -> Any:
    return field(default=default, metadata={"label": label, "help": help})


@dataclass(frozen=True)
class IndexSettings:
    """Settings that are fixed when a collection is indexed."""

    method: str = _setting(
        "default",
        "Method",
        "default needs no download, learned adds pretrained models, classic is the papers'.",
    )
    smallest_object: int | None = _setting(
        None,
        "Smallest object",
        "The smallest object to find, in pixels across. "
        "Left out, it is 10 px; in a colour photograph, at least 1% of the longer side.",
    )
    channels: tuple[int | str, ...] | None = _setting(
        None, "Channels", "The channels to index, by name or by number from 0. Left out, all."
    )
    axes: str | None = _setting(
        None, "Axes", "The order of the axes in files that do not state it, such as ZCYX."
    )
    per_image_scaling: bool = _setting(
        False,
        "Scale each image",
        "Stretch each image to its own intensity range, so that dim and bright look alike.",
    )
    segmentations: str | None = _setting(
        None,
        "Segmentations",
        "A folder of label images named like the images. Each object becomes a searchable region.",
    )
    model: str | None = _setting(
        None, "Model", "The learned method's DINOv2 model: a name on the model hub, or a folder."
    )
    grouping: str | None = _setting(
        None,
        "Group files",
        "Left out, grey files whose names differ only in a channel or a slice are one image. "
        r"Give off, or a pattern with a channel or z group, such as _c(?P<channel>\d+).",
    )
    mask_model: str | None = _setting(
        None,
        "Mask model",
        "The learned method's SAM 2 model: a name on the model hub, or a folder.",
    )

    def __post_init__(self) -> None:
        checks: dict[str, Callable[[Any], Any]] = {
            "smallest_object": _checked_size,
            "channels": _checked_channels,
            "axes": checked_axes,
            "grouping": checked_grouping,
            **dict.fromkeys(("segmentations", *MODEL_SETTINGS), fspath),
        }
        for name, check in checks.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check(getattr(self, name)))

    def smallest_in(self, info: PlaneInfo) -> float:
        """The smallest object to find in a plane, in pixels across."""
        as_channels = self.channels is not None
        return smallest_object_for(info, self.smallest_object, as_channels=as_channels)

    def recipe(self) -> Recipe:
        """Return the built-in recipe that the settings name."""
        return builtin_recipe(self.method, self.model, self.mask_model)

    def differences(self, other: Self) -> list[str]:
        """The names of the settings in which `other` differs."""
        names = [setting.name for setting in fields(self)]
        return [name for name in names if getattr(self, name) != getattr(other, name)]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)


RecipeFor = Callable[[IndexSettings], Recipe]


def _checked_size(size: Any) -> int:
    if not (isinstance(size, Real) and FINEST_OBJECT <= float(size) < math.inf):
        raise SettingsError(f"smallest_object is {size!r}; give {FINEST_OBJECT} pixels or more.")
    return int(float(size))


def _checked_channels(channels: Any) -> tuple[int | str, ...]:
    listed = [channels] if isinstance(channels, str | Integral) else channels
    chosen = tuple(int(each) if isinstance(each, Integral) else str(each) for each in listed)
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingsError("channels must name at least one channel, and each only once.")
    return chosen
