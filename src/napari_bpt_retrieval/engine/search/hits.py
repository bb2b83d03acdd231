"""A hit: one match of the query in one image."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_bpt_retrieval.engine.arrays import Labels
from napari_bpt_retrieval.engine.errors import StaleHitError
from napari_bpt_retrieval.engine.images import Picture, Plane, Shape, Source, Space, Window
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Box, Mask
from napari_bpt_retrieval.engine.search.catalogue import ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.marks import Mark, MarkKey
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionMatch


class Details(Protocol):
    """Gives what takes long to work out about a hit."""

    def explain(self) -> Sequence[RegionMatch]: ...

    def draw(self) -> Mask: ...


class Hit:
    """One match of a query in one image. Its pixels are drawn when first asked for.

    Attributes
    ----------
    image
        Its (path, plane), with the path as text.
    stack
        The z-stack that holds a volume, with its depth and its z spacing. None for a flat hit.
    class_name
        The class that it was found as, or accepted as.
    distance
        How unlike the query it is; 0 is a perfect match. It is Eq. 6.12 of Garrido's thesis.
    probability
        The chance that it is the thing, with a good mask; 1 for an accepted hit or an example.
    grade
        Above 0 if the user has accepted it, else 0.
    is_example
        Whether it is the painted example itself, whose picture is in the collection.
    is_checked
        Whether it is one of the objects of a checked frame. Its grade is then 1.
    is_question
        Whether `Results.questions` gave it. A verdict on such a hit is a fair sample.

    Examples
    --------
    >>> hit = results[0]
    >>> hit.mask().shape == hit.image_shape
    True
    >>> [region.label for region in hit.regions]
    [1, 2, 3]
    """

    is_checked = is_question = False

    def __init__(
        self,
        tile: IndexedTile,
        class_name: str,
        distance: float,
        probability: float,
        details: Details,
        *,
        grade: float = 0.0,
        is_example: bool = False,
        stack: Stack | None = None,
    ) -> None:
        self._tile, self._details, self.stack = tile, details, stack
        self.image: ImageKey = stack.image if stack else tile.image
        self.class_name, self.distance, self.probability = class_name, distance, probability
        self.grade, self.is_example = grade, is_example

    @property
    def scene(self) -> str:
        """The well and field, the position or the scene, where the file names it; else empty."""
        return self._tile.record.scene

    @property
    def image_shape(self) -> Shape:
        """Its image's rows and columns."""
        return self._tile.record.image_shape

    @cached_property
    def path(self) -> Path:
        """Its image's file, relative to the collection's folder."""
        return Path(self._tile.record.path)

    @property
    def plane(self) -> Plane:
        """Where in its file; () for a single image. For a volume, the indices other than z."""
        return self.image[1]

    @property
    def is_volume(self) -> bool:
        """Whether its mask has three axes."""
        return self.stack is not None

    @property
    def verdict(self) -> str:
        """One of "checked", "accepted", "rejected", "example" and "unmarked", as in `hits.csv`."""
        if self.is_checked:
            return "checked"
        if self.grade:
            return "accepted" if self.grade > 0 else "rejected"
        return "example" if self.is_example else "unmarked"

    def __repr__(self) -> str:
        plane = f", plane={self.plane}" if self.plane else ""
        return f"Hit({self.path.as_posix()!r}{plane}, distance={self.distance:.4f})"

    @property
    def box(self) -> Box:
        """The mask's (top, left, bottom, right), or (front, top, left, back, bottom, right).

        The second half is exclusive.
        """
        return self.drawn.box

    @property
    def window(self) -> Window:
        """The top, left, bottom and right of `box`, whether it has slices or not."""
        box = self.box
        return (box[1], box[2], box[4], box[5]) if self.stack else box

    @property
    def key(self) -> MarkKey:
        """Equal for hits and marks with the same mask in the same image."""
        return self._mark.key

    @property
    def space(self) -> Space:
        """The collection's channels and intensity ranges."""
        return self._tile.catalogue.index.space

    @cached_property
    def regions(self) -> Sequence[RegionMatch]:
        """Each query region's match, or that it is missing. Their distances add up to the hit's."""
        return self._details.explain()

    def crop(self) -> Labels:
        """Return the mask within `box`."""
        self._check_current()
        return self.drawn.labels.copy()

    def mask(self) -> Labels:
        """Return the full image, or stack: each region carries its query label, 0 elsewhere."""
        self._check_current()
        shape = (self.stack.depth, *self.image_shape) if self.stack else self.image_shape
        return self.drawn.within((0,) * len(shape) + shape)

    def section(self, z: int | None = None) -> "Hit":
        """Return a volume's part in one slice as a flat hit. A flat hit is its own section.

        Parameters
        ----------
        z
            The slice. Left out, it is the one that halves the volume.
        """
        if self.stack is None:
            return self
        z = self.drawn.middle if z is None else z
        image = self.stack.path, self.stack.plane_at(z)
        return self._with_values(drawn=self.drawn.section(z), image=image, stack=None)

    def sections(self) -> list["Hit"]:
        """Return its part in each slice that has one, from front to back."""
        return [self.section(z) for z in self.drawn.slices] if self.stack else [self]

    def mark(
        self, grade: float = 1.0, class_name: str | None = None, *, outline_wrong: bool = False
    ) -> Mark:
        """Return a verdict on this hit.

        Parameters
        ----------
        grade
            From -1, it is none of the classes, to 1, accepted.
        class_name
            The class to accept it as. Left out, its own.
        outline_wrong
            With a grade below 0: it is the right thing, but only a part of one, or more than one.
        """
        return replace(
            self._mark,
            grade=grade,
            class_name=class_name or self.class_name,
            digest=self._tile.catalogue.digest_of(self.image),
            is_asked=self.is_question,
            is_outline_wrong=outline_wrong,
        )

    def open_source(self) -> Source:
        """Open the hit's image."""
        self._check_current()
        return self._tile.catalogue.index.open_source(self._tile.record.path)

    def picture(self, window: Window | None = None, shape: Shape | None = None) -> Picture:
        """Read its plane, or a `window` of it, reduced to `shape` if that is given.

        A volume's plane is its middle slice.
        """
        return self.open_source().read(self.section().plane, window, shape)

    @cached_property
    def drawn(self) -> Mask:
        """Its labels and their box, whether or not its file has changed since."""
        mask, tile = self._details.draw(), self._tile
        if self.stack:
            return mask
        if not self.grade and tile.has_gaps:
            # Working pixels straddle transparent ones, and a hole that was filled may hold some.
            valid = self.picture(mask.box).valid
            if valid is not None:
                mask = Mask.around(np.where(valid, mask.labels, 0), mask.corner)
        return mask

    def change_details(self, change: Callable[[Details], Details]) -> None:
        """Have it drawn in another way. Only the selection does this, before it hands a hit out."""
        self._details = change(self._details)
        vars(self).pop("drawn", None)

    def with_mask(self, mask: Mask) -> "Hit":
        """Return the hit with other pixels."""
        return self if mask is self.drawn else self._with_values(drawn=mask)

    def without(self, others: Sequence[Mask]) -> "Hit":
        """Return the hit, less the pixels that the masks `others` hold."""
        return self.with_mask(self.drawn.without(others))

    def as_checked(self) -> "Hit":
        """Return the hit as one of a checked frame."""
        return self._with_values(is_checked=True)

    def as_question(self) -> "Hit":
        """Return the hit as one that the search has chosen to ask about."""
        return self._with_values(is_question=True)

    def with_verdict(self, mark: Mark) -> "Hit":
        """Return the hit as accepted by a mark on its very mask."""
        class_name = mark.class_name or self.class_name
        return self._with_values(grade=mark.grade, probability=1.0, class_name=class_name)

    def _with_values(self, **values: Any) -> "Hit":
        changed = copy.copy(self)
        vars(changed).pop("_mark", None)
        vars(changed).update(values)
        return changed

    @cached_property
    def _mark(self) -> Mark:
        return Mark(*self.image, self.drawn.box, self.drawn.labels)

    def _check_current(self) -> None:
        if not self._tile.catalogue.index.is_current(self._tile.record):
            raise StaleHitError(
                f"{self.path.as_posix()} has changed or gone since it was indexed. "
                "Index the folder again."
            )
