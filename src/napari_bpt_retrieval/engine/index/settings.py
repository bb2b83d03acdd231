"""What an index is built with. Changing any of it rebuilds the index."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import fields
from numbers import Integral, Real
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from napari_bpt_retrieval.engine.declaring import CHECKED, Settings, setting
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images.geometry import WORKING_SMALLEST
from napari_bpt_retrieval.engine.images.metadata import check_axes
from napari_bpt_retrieval.engine.images.naming import check_grouping
from napari_bpt_retrieval.engine.images.picture import PlaneInfo
from napari_bpt_retrieval.engine.recipes import Recipe, builtin_recipe

MODEL_SETTINGS = ("model", "mask_model")
FINEST_OBJECT = 3  # px; anything smaller has no inside to describe


def _check_channels(channels: Any) -> tuple[int | str, ...]:
    is_one = isinstance(channels, str) or not isinstance(channels, Iterable)
    listed = [channels] if is_one else channels
    chosen = tuple(int(each) if isinstance(each, Integral) else str(each) for each in listed)
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingsError("channels must name at least one channel, and each only once.")
    return chosen


def _round_down(size: Any) -> Any:
    return math.floor(size) if isinstance(size, Real) and math.isfinite(size) else size


Size = Annotated[int, Field(ge=FINEST_OBJECT), BeforeValidator(_round_down)]
Channels = Annotated[tuple[int | str, ...], BeforeValidator(_check_channels)]
Place = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]


@pydantic.dataclasses.dataclass(frozen=True, config=CHECKED)
class IndexSettings(Settings):
    """Settings that are fixed when a collection is indexed. The manual lists them under Settings.

    Raises
    ------
    SettingsError
        If one is unknown, of the wrong type or out of its range.

    Examples
    --------
    >>> IndexSettings(smallest_object=12, channels="DAPI").channels
    ('DAPI',)
    """

    method: str = setting(
        "default",
        "Method",
        "default is quick and needs no download. learned gives better masks with pretrained "
        "networks. classic follows the papers.",
    )
    smallest_object: Size | None = setting(
        None,
        "Smallest object",
        "The smallest object to find, in pixels across. "
        "Left out, it is 10 px; in a colour photograph, at least 1% of the longer side.",
    )
    channels: Channels | None = setting(
        None, "Channels", "The channels to index, by name or by number from 0. Left out, all."
    )
    axes: Annotated[str, AfterValidator(check_axes)] | None = setting(
        None, "Axes", "The order of the axes in files that do not state it, such as ZCYX."
    )
    per_image_scaling: bool = setting(
        False,
        "Scale each image",
        "Stretch each image to its own intensity range, so that dim and bright look alike.",
    )
    segmentations: Place | None = setting(
        None,
        "Segmentations",
        "A folder of label images named like the images. Each object becomes a searchable region.",
    )
    model: Place | None = setting(
        None, "Model", "The learned method's DINOv2 model: a name on the model hub, or a folder."
    )
    grouping: Annotated[str, AfterValidator(check_grouping)] | None = setting(
        None,
        "Group files",
        "Left out, grey files whose names differ only in a channel or a slice are one image. "
        r"Give off, or a pattern with a channel or z group, such as _c(?P<channel>\d+).",
    )
    mask_model: Place | None = setting(
        None,
        "Mask model",
        "The learned method's SAM 2 model: a name on the model hub, or a folder.",
    )

    def smallest_in(self, info: PlaneInfo) -> float:
        """Return the smallest object to find in the plane of `info`, in pixels across.

        By default it is 10, so that fields of any size are counted alike. A photograph shows the
        same things however many pixels it has, so there it is at least 1% of the longer side.
        """
        is_photograph = info.colour and info.pixel_size is None and self.channels is None
        usual = max(WORKING_SMALLEST, is_photograph * max(info.shape) / 100)
        return float(self.smallest_object or usual)

    def recipe(self) -> Recipe:
        """Return the built-in recipe that the settings name."""
        return builtin_recipe(self.method, self.model, self.mask_model)

    def differences(self, other: Self) -> list[str]:
        """The names of the settings in which `other` differs."""
        names = [setting.name for setting in fields(self)]
        return [name for name in names if getattr(self, name) != getattr(other, name)]


RecipeFor = Callable[[IndexSettings], Recipe]
