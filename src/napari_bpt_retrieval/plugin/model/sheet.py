"""The objects of a frame as one label image, in which the user may paint."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Protocol
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval import Check, Frame, Mark, Mask, Mender
from napari_bpt_retrieval.frontend import ImageKey
from napari_bpt_retrieval.plugin.model.spec import Corrections

#: A frame, or a whole image, which may be a z-stack.
Place = Frame | ImageKey
#: A row and a column, after the slice in a whole z-stack.
Point = tuple[int, ...]
#: Pixels of the label image, as an array of indices for each axis.
Pixels = tuple[NDArray[np.intp], ...]

_CRUMB = 0.1  # of an example's area: less than this is a slip of the brush, and no object


class Pen(Protocol):
    """The layer that shows a sheet, so that the dock's edits are among the steps it can undo."""

    def paint(self, sheet: "Sheet", where: Pixels, values: NDArray[Any]) -> None: ...

    def undo(self, sheet: "Sheet") -> None: ...


@dataclass(eq=False)
class _Owner:
    """The object that some values of the label image stand for."""

    class_name: str
    #: Its mask as it was given, and what showed of that; another object may cover a part.
    given: Mark | None = None
    shown: Mask | None = None


class Sheet:
    """Each part of each object has a value of its own. The label image alone says what is there.

    So every edit, also a change of class, is paint that napari can undo.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        image: ImageKey,
        digest: str | None,
        window: tuple[int, ...],
        marks: Sequence[Mark],
        example_area: float,
        mender: Mender,
    ) -> None:
        """`window` is the box of the label image. For a whole z-stack, each slice is a frame."""
        self.frames, self.image, self.window = frames, image, window
        self.digest, self.example_width, self.mender = digest, example_area**0.5, mender
        self.pen: Pen | None = None
        self._corner, self._example_area = window[: len(window) // 2], example_area
        self.labels = np.zeros(np.subtract(window[len(self._corner) :], self._corner), np.uint16)
        self._parts: dict[int, tuple[_Owner, int]] = {}
        self._owners: dict[Mark, _Owner] = {}
        for mark in sorted(marks, key=lambda each: -each.mask.area):  # small ones show on top
            where, values = self._assign_values(mark)
            self.labels[where] = values
        self._objects: tuple[Mark, ...] = ()
        self._checksum: int | None = None  # of the label image, when it was last read
        #: The objects before any edit.
        self.start = self.read("", 1)

    @property
    def place(self) -> Place:
        return self.image if self.is_whole else self.frames[0]

    @property
    def is_volume(self) -> bool:
        return self.labels.ndim == 3

    @property
    def is_whole(self) -> bool:
        return self.frames[0].draw is None and self.frames[0].box == self.flat_window

    @property
    def flat_window(self) -> tuple[int, int, int, int]:
        (top, left), (bottom, right) = self._corner[-2:], self.window[-2:]
        return top, left, bottom, right

    def lies_under(self, mark: Mark) -> bool:
        return (mark.image, mark.digest) == (self.image, self.digest)

    def holds(self, mark: Mark) -> bool:
        """Whether an object belongs to the frame."""
        return self.is_volume or self.frames[0].holds(mark.mask)

    def object_at(self, point: Sequence[int]) -> Mark | None:
        box = (*point, *(place + 1 for place in point))
        there = [mark for mark in self._owners if mark.mask.within(box).any()]
        return min(there, key=lambda mark: mark.mask.area, default=None)

    def object_like(self, mark: Mark | None) -> Mark | None:
        """The object that shares most with a mask."""
        if mark is None or mark.is_volume != self.is_volume:
            return None
        best = max(self._owners, key=lambda each: each.mask.iou(mark.mask), default=None)
        return best if best and best.mask.overlap(mark.mask) else None

    def value_of(self, mark: Mark | None, label: int, class_name: str) -> int:
        """The value that paints one part of an object, or with None of a new one."""
        owner = self._owners[mark] if mark else _Owner(class_name)
        known = (value for value, part in self._parts.items() if part == (owner, label))
        return next(known, None) or self._add_value(owner, label)

    def redraw(self, add: Iterable[Mark], remove: Iterable[Mark]) -> None:
        """Take some objects away and add others, in one stroke."""
        strokes = []
        for mark in remove:
            where, _ = self._locate(mark)
            own = [value for value, part in self._parts.items() if part[0] is self._owners[mark]]
            where = tuple(axis[np.isin(self.labels[where], own)] for axis in where)
            strokes.append((where, np.zeros(len(where[0]), np.uint16)))
        strokes += map(self._assign_values, add)
        places = np.concatenate([np.ravel_multi_index(w, self.labels.shape) for w, _ in strokes])
        values = np.concatenate([values for _, values in strokes])
        places, last = np.unique(places[::-1], return_index=True)
        where, values = np.unravel_index(places, self.labels.shape), values[::-1][last]
        if self.pen:
            self.pen.paint(self, where, values)
        self.labels[where] = values

    def undo(self) -> bool:
        """Take back the last stroke, and tell whether there was one."""
        before = crc32(self.labels.data)
        if self.pen:
            self.pen.undo(self)
        return before != crc32(self.labels.data)

    def read(self, class_name: str, label: int) -> tuple[Mark, ...]:
        """Return the objects, as the same tuple if unchanged. A new value gets this class."""
        if self._checksum == (checksum := crc32(self.labels.data)):
            return self._objects
        self._checksum, by_owner = checksum, defaultdict(list)
        for value, where in enumerate(ndimage.find_objects(self.labels), 1):
            if where:
                owner, part = self._parts.setdefault(value, (_Owner(class_name), label))
                starts = np.add([each.start for each in where], self._corner)
                own = (self.labels[where] == value).astype(np.min_scalar_type(part)) * part
                by_owner[owner].append(Mask((*starts, *(starts + own.shape)), own))
        before = {(mark.key, mark.class_name): mark for mark in self._owners}
        self._owners = {
            before.get((mark.key, mark.class_name), mark): owner
            for owner, parts in by_owner.items()
            for mark in self._make_marks(owner, Mask.laid_over(parts))
        }
        if _identify(self._owners) != before.keys():
            self._objects = tuple(self._owners)
        return self._objects

    @staticmethod
    def by_class(objects: Sequence[Mark], names: Iterable[str]) -> dict[str, list[Mask]]:
        return {name: [m.mask for m in objects if m.class_name == name] for name in names}

    def apply_to(self, corrections: Corrections, objects: Sequence[Mark]) -> Corrections:
        """Keep unfinished edits: in the checks that they fall in, and elsewhere as marks."""
        added, removed = self.edits(objects)
        if not (added or removed):
            return corrections
        frames = {(frame.image, frame.digest): (z, frame) for z, frame in enumerate(self.frames)}
        checks, is_checked = [], False
        for check in corrections.checks:
            z, frame = frames.get((check.frame.image, check.frame.digest), (0, None))
            if frame and Check(frame, {}).covers(check):
                is_checked |= check.box == frame.box
                check = self._rewrite(check, z, objects)
            checks.append(check)
        corrections = replace(corrections, checks=tuple(checks))
        if is_checked and not self.is_volume:
            return corrections
        # An accepted mask takes the place of the hit on the same object, with no word against it.
        gone = [old for old in removed if not any(old.mask.overlap(new.mask) for new in added)]
        rejected = [replace(old, grade=-1.0, is_drawn=False) for old in gone]
        return corrections.change([*rejected, *added], [old.key for old in removed])

    def _rewrite(self, check: Check, z: int, marks: Sequence[Mark]) -> Check:
        objects = {}
        for name, masks in self.by_class(marks, check.objects).items():
            flat = (mask.section(z) if self.is_volume else mask for mask in masks)
            objects[name] = tuple(mask for mask in flat if mask.area and check.frame.holds(mask))
        return replace(check, objects=objects)

    def edits(self, objects: Sequence[Mark]) -> tuple[list[Mark], list[Mark]]:
        """The objects that are new, and those that are gone."""
        before, now = _identify(self.start), _identify(objects)
        return (
            [mark for mark in objects if (mark.key, mark.class_name) not in before],
            [mark for mark in self.start if (mark.key, mark.class_name) not in now],
        )

    def _locate(self, mark: Mark) -> tuple[Pixels, NDArray[Any]]:
        """Where an object lies in the label image, and its parts' labels there."""
        places = np.argwhere(mark.crop) + np.subtract(mark.mask.corner, self._corner)
        inside = ((places >= 0) & (places < self.labels.shape)).all(axis=1)
        return tuple(places[inside].T), mark.crop[mark.crop > 0][inside]

    def _assign_values(self, mark: Mark) -> tuple[Pixels, NDArray[Any]]:
        (where, parts), owner = self._locate(mark), _Owner(mark.class_name or "", mark)
        values = np.zeros(len(parts), np.uint16)
        for label in np.unique(parts).tolist():
            values[parts == label] = self._add_value(owner, label)
        return where, values

    def _add_value(self, owner: _Owner, label: int) -> int:
        value = next(each for each in count(len(self._parts) + 1) if each not in self._parts)
        self._parts[value] = owner, label
        return value

    def _make_marks(self, owner: _Owner, shown: Mask) -> Iterator[Mark]:
        """Yield the objects that an owner's paint stands for."""
        first = owner.shown = owner.shown or shown
        if owner.given and first.box == shown.box and np.array_equal(first.labels, shown.labels):
            yield owner.given
            return
        whole, touch = self._complete(owner, shown), np.ones((3,) * shown.labels.ndim)
        pieces = ndimage.label(whole.labels, touch)[0]
        if owner.given and ndimage.label(owner.given.crop, touch)[1] > 1:
            # It came in pieces, so only those that are new are other objects.
            old = np.isin(pieces, pieces[owner.given.mask.within(whole.box) > 0]) & (pieces > 0)
            pieces[old] = pieces.max() + 1
        sizes = np.bincount(pieces.ravel())[1:]
        least = _CRUMB * min(owner.given.mask.area if owner.given else np.inf, self._example_area)
        for number in np.flatnonzero(sizes >= least) + 1:
            mask = Mask.around(whole.labels * (pieces == number), whole.corner)
            mark = Mark(*self.image, mask.box, mask.labels, 1.0, owner.class_name)
            yield replace(mark, digest=self.digest, is_drawn=True)

    def _complete(self, owner: _Owner, shown: Mask) -> Mask:
        """Add what the label image never showed of an object: what is covered, or beyond it."""
        if owner.given is None or owner.shown is None:
            return shown
        hidden = owner.given.mask.without([owner.shown])
        return Mask.laid_over([hidden, shown]) if hidden.area else shown


def _identify(marks: Iterable[Mark]) -> set[object]:
    return {(mark.key, mark.class_name) for mark in marks}
