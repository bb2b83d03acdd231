"""The user's verdicts. A mark is a file and a mask, so it outlives any index."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Self

import numpy as np

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import Plane, Window, size_of
from napari_bpt_retrieval.engine.search.grid import Labels, Patch

NEAR_COPY = 0.5  # the IoU from which a mask counts as a rejected one again


@dataclass(frozen=True, eq=False)
class Mark:
    """A mask in an indexed image, accepted (a grade up to 1) or rejected (down to -1)."""

    path: str  # relative to the folder, with forward slashes
    plane: Plane
    box: Window
    crop: Labels  # the query's labels, in the box
    grade: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < abs(self.grade) <= 1:
            raise QueryError(f"A grade is {self.grade}; give one from -1 to 1, but not 0.")
        if self.crop.shape != size_of(self.box):
            raise QueryError(
                f"A mark's crop has shape {self.crop.shape}, unlike its box {self.box}."
            )

    @classmethod
    def from_mask(
        cls, path: str | PurePath, plane: Plane, mask: Labels, grade: float = 1.0
    ) -> Self:
        """Make a mark from a full-size mask that holds the query's labels."""
        if not np.any(mask):
            raise QueryError("The mask to mark is empty. Paint the object first.")
        labels = np.asarray(mask)
        patch = Patch.around(labels.view(np.uint8) if labels.dtype == bool else labels)
        name = path if isinstance(path, str) else path.as_posix()
        return cls(name, tuple(plane), patch.box, patch.labels, grade)

    @property
    def patch(self) -> Patch:
        return Patch(self.box, self.crop)

    def clashes(self, other: "Mark") -> bool:
        """Whether a verdict in the same image shares pixels if accepted, or half of them if not."""
        mine = self.crop > 0
        shared = np.count_nonzero(other.patch.within(self.box)[mine])
        either = np.count_nonzero(mine) + np.count_nonzero(other.crop) - shared
        return bool(shared > 0 if other.grade > 0 else shared >= NEAR_COPY * either)

    @cached_property
    def key(self) -> Hashable:
        """Equal for marks and hits with the same mask in the same image."""
        pixels = self.crop.astype(np.min_scalar_type(int(self.crop.max())), order="C")
        return self.path, self.plane, self.box, hashlib.sha256(pixels.data).digest()[:16]
