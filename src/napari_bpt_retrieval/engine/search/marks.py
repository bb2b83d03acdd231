"""The user's verdicts. A mark is a file and a mask, so it outlives any index."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Labels
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import Plane
from napari_bpt_retrieval.engine.mask import Box, Mask

MarkKey = tuple[str, Plane, Box, bytes]


@dataclass(frozen=True, eq=False)
class Mark:
    """A verdict on a mask in an indexed image.

    Attributes
    ----------
    path, plane
        The image: its file, relative to the folder and with forward slashes, and its plane.
    box, crop
        The mask's top, left, bottom and right, and the query's labels within that box. For
        a volume, they are as for `Hit.box` and `Hit.crop`, and `plane` leaves z out.
    grade
        Up to 1 for an accepted mask, and down to -1 for one that is none of the classes.
    class_name
        The class of an accepted mask. None is the search's first class.
    features
        What the mask looks like, as a search has measured it. With these a mark goes on teaching
        in a folder that lacks its image.
    digest
        Tells the pixels that it was made on, so that it follows them to another name and never
        moves to others. Without one, it is on the image that `path` names when it is first used.
    is_drawn
        Whether the user drew or mended the mask.
    is_asked
        Whether it answers one of `Results.questions`. Only answers are a fair sample, so only they
        move the whole cut-off. Other marks mostly move what is like them.
    is_outline_wrong
        Whether a rejected mask shows the right thing, but not exactly one whole of it.
    image_shape
        The shape of the array that `from_mask` was given, which its image must have.

    Examples
    --------
    >>> mask = np.zeros(results[0].image_shape, np.uint8)
    >>> mask[20:60, 30:90] = 1
    >>> Mark.from_mask(*results[0].image, mask, grade=-1).box
    (20, 30, 60, 90)
    """

    path: str
    plane: Plane
    box: Box
    crop: Labels
    grade: float = 1.0
    class_name: str | None = None
    features: Mapping[str, Doubles] = field(default_factory=dict, repr=False)
    digest: str | None = field(default=None, repr=False)
    is_drawn: bool = False
    is_asked: bool = False
    is_outline_wrong: bool = False
    image_shape: tuple[int, ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not 0 < abs(self.grade) <= 1:
            raise QueryError(f"A grade is {self.grade}; give one from -1 to 1, but not 0.")
        if self.is_outline_wrong and self.grade > 0:
            raise QueryError("A mask with a wrong outline is rejected; give it a grade below 0.")
        if self.crop.shape != tuple(
            np.subtract(self.box[self.crop.ndim :], self.box[: self.crop.ndim])
        ):
            raise QueryError(
                f"A mark's crop has shape {self.crop.shape}, unlike its box {self.box}."
            )

    @classmethod
    def from_mask(
        cls,
        path: str | PurePath,
        plane: Plane,
        mask: Labels,
        grade: float = 1.0,
        class_name: str | None = None,
    ) -> Self:
        """Make a mark of a mask that you have drawn.

        Parameters
        ----------
        path, plane
            The image, as a hit names it or by its absolute path.
        mask
            An array of the image's size, or the stack's, with the query's labels and 0 elsewhere.
        grade, class_name
            The verdict.
        """
        if not np.any(mask):
            raise QueryError("The mask to mark is empty. Paint the object first.")
        labels = np.asarray(mask)
        own = Mask.around(labels.view(np.uint8) if labels.dtype == bool else labels)
        name = path if isinstance(path, str) else path.as_posix()
        verdict = cls(name, tuple(plane), own.box, own.labels, grade, class_name)
        return replace(verdict, is_drawn=True, image_shape=labels.shape)

    @property
    def image(self) -> tuple[str, Plane]:
        """Its (path, plane)."""
        return self.path, self.plane

    @property
    def is_volume(self) -> bool:
        """Whether its mask has three axes."""
        return self.crop.ndim == 3

    @cached_property
    def mask(self) -> Mask:
        """Its `crop` together with its `box`."""
        return Mask(self.box, self.crop)

    @cached_property
    def key(self) -> MarkKey:
        """Equal for marks and hits with the same mask in the same image."""
        pixels = self.crop.astype(np.min_scalar_type(int(self.crop.max())), order="C")
        return self.path, self.plane, self.box, hashlib.sha256(pixels.data).digest()[:16]
