"""Frames, and the user's word on all that is in one. Like a mark, a check outlives any index."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from napari_bpt_retrieval.engine.images import Picture, Plane, Window
from napari_bpt_retrieval.engine.mask import Mask, holds, intersection
from napari_bpt_retrieval.engine.search.catalogue import ImageKey
from napari_bpt_retrieval.engine.search.marks import Mark


class Draw(NamedTuple):
    """How a frame was drawn at random."""

    number: int  # from 0, in the order of drawing
    chance: float  # among the places that were not checked then
    population: int  # the pixels of all the images that it was drawn from
    usual_chance: float  # the chance that was to be expected beforehand; higher with larger frames


@dataclass(frozen=True)
class Frame:
    """A window of one plane. An object belongs to it if the object's centroid lies in its box.

    Attributes
    ----------
    path, plane
        The image, as a flat hit names it. In a z-stack, `plane` includes z.
    box
        Its top, left, bottom and right, in pixels. The last two are exclusive.
    draw
        Its number and its chance, if `Results.next_frame` drew it. Only such frames are a sample.
    digest
        Tells the pixels that it lies on, as a mark's does.

    Examples
    --------
    >>> frame = results.next_frame()
    >>> collection.image(*frame.image).display(frame.box).ndim  # the picture to look at
    3
    """

    path: Path
    plane: Plane
    box: Window
    draw: Draw | None = None
    digest: str | None = field(default=None, repr=False)

    @property
    def image(self) -> ImageKey:
        """Its (path, plane), with the path as text."""
        return Path(self.path).as_posix(), tuple(self.plane)

    def holds(self, mask: Mask) -> bool:
        """Whether the flat `mask` of an object in its image belongs to it."""
        return intersection(self.box, mask.box) is not None and holds(self.box, mask.centroid)


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The pixels in and around a frame, by which it teaches where its image is absent."""

    picture: Picture
    window: Window
    smallest: float  # the smallest object that its image was indexed for
    pixel_size: tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Check:
    """All the objects that there are in a frame.

    Attributes
    ----------
    frame
        Where it lies.
    objects
        For each class that was searched for, its objects' masks, which carry the query's labels.
    excerpt
        The pixels around it, by which it teaches in other folders. None in very large searches.

    Examples
    --------
    >>> (check,) = results.check("cat-01.jpg", []).checks  # that photo has no such thing
    >>> check.objects
    {'object': ()}
    """

    frame: Frame
    objects: Mapping[str, tuple[Mask, ...]]
    excerpt: Excerpt | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return f"<Check of {len(self.marks)} objects in {self.frame}>"

    @property
    def path(self) -> Path:
        """Its frame's path."""
        return self.frame.path

    @property
    def plane(self) -> Plane:
        """Its frame's plane."""
        return self.frame.plane

    @property
    def box(self) -> Window:
        """Its frame's box."""
        return self.frame.box

    @cached_property
    def marks(self) -> tuple[Mark, ...]:
        """Its objects, as accepted marks."""
        image, digest = self.frame.image, self.frame.digest
        return tuple(
            Mark(*image, mask.box, mask.labels, 1.0, name, digest=digest, is_drawn=True)
            for name, masks in self.objects.items()
            for mask in masks
        )

    def rename_class(self, old: str, new: str) -> "Check":
        """Return the check with the class `old` called `new`."""
        return replace(self, objects={new if n == old else n: o for n, o in self.objects.items()})

    def covers(self, other: "Check") -> bool:
        """Whether the `other` check lies wholly in this one."""
        is_here = (other.frame.image, other.frame.digest) == (self.frame.image, self.frame.digest)
        return is_here and intersection(self.box, other.box) == other.box

    def narrow_to(self, other: "Check") -> "Check":
        """Return the `other` check, which it covers, with the objects that this one has there."""
        kept = {name: tuple(filter(other.frame.holds, own)) for name, own in self.objects.items()}
        return replace(other, objects=kept)


class Checks:
    """Checks by image, less those that lie within another."""

    def __init__(self, checks: Iterable[Check]) -> None:
        by_image = defaultdict(list)
        for check in sorted(checks, key=lambda each: (each.frame.image, each.box)):
            by_image[check.frame.image, check.frame.digest].append(check)
        self.all = [
            check
            for own in by_image.values()
            for check in own
            if not any(other is not check and other.covers(check) for other in own)
        ]
        self._by_image: defaultdict[ImageKey, list[Check]] = defaultdict(list)
        for check in self.all:
            self._by_image[check.frame.image].append(check)

    def __bool__(self) -> bool:
        return bool(self.all)

    def of(self, image: ImageKey, class_name: str | None = None) -> Sequence[Check]:
        """Return a plane's checks. A class that was added after one is not checked there."""
        own = self._by_image.get(image, ())
        return [each for each in own if class_name is None or class_name in each.objects]

    def settle(self, image: ImageKey, mask: Mask, class_name: str | None = None) -> bool:
        """Whether a flat object lies in a checked frame."""
        return any(check.frame.holds(mask) for check in self.of(image, class_name))

    def share_of(
        self, image: ImageKey, shape: Sequence[int], class_name: str | None = None
    ) -> float:
        """Return how much of a plane is checked, from 0 to 1."""
        boxes = (check.box for check in self.of(image, class_name))
        return float(sum((b[2] - b[0]) * (b[3] - b[1]) for b in boxes) / (shape[0] * shape[1]))
