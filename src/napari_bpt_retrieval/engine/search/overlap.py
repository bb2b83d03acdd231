"""When two masks are the same object, and which of several marks on one object stands."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.marks import Mark

T = TypeVar("T")

_SQUARE = 64  # pixels; masks are filed by the squares that they touch


class Neighbours(Generic[T]):
    """Things in one image, filed by their masks so that those near another are quick to find."""

    def __init__(self) -> None:
        self._by_square: defaultdict[tuple[int, ...], list[tuple[Mask, T]]] = defaultdict(list)

    def add(self, mask: Mask, thing: T) -> None:
        for square in _squares(mask):
            self._by_square[square].append((mask, thing))

    def near(self, mask: Mask) -> dict[Mask, T]:
        """Return the masks whose boxes meet this one's, each with its thing."""
        return {
            other: thing
            for square in _squares(mask)
            for other, thing in self._by_square.get(square, ())
            if intersection(mask.box, other.box)
        }


def _squares(mask: Mask) -> Iterator[tuple[int, ...]]:
    box, n = mask.box, len(mask.box) // 2
    sides = [range(box[a] // _SQUARE, box[n + a] // _SQUARE + 1) for a in range(n)]
    return itertools.product(*sides)


@dataclass(frozen=True)
class OverlapRule:
    """When two masks in one image are the same object.

    Attributes
    ----------
    exclusive
        Whether the hits of one tile may share no pixel.
    near_copy
        The IoU from which a mask is a rejected one again.
    parents
        For each class that lies inside another, that one's name. A search fills this in.

    Examples
    --------
    >>> collection.method.overlap.overrules(results[0].mark(-1), results[0].drawn)
    True
    """

    exclusive: bool = True
    near_copy: float = 0.5
    parents: Mapping[str, str] = field(default_factory=dict, compare=False)

    def layer_of(self, class_name: str | None) -> str | None:
        """Return what the classes that compete for the same pixels have in common."""
        return self.parents.get(class_name or "")

    def repeats(self, mask: Mask, earlier: Sequence[Mask]) -> bool:
        """Whether masks that come first hold half of this one, or it holds half of one of them."""
        shared = [mask.overlap(other) for other in earlier]
        holds = (2 * count > other.area for count, other in zip(shared, earlier, strict=True))
        return 2 * sum(shared) >= mask.area or any(holds)

    def overrules(self, mark: Mark, mask: Mask, class_name: str | None = None) -> bool:
        """Whether a `mark` is about the object that `mask` shows, as one of `class_name`."""
        if mark.grade > 0 and self.layer_of(mark.class_name) == self.layer_of(class_name):
            return self.repeats(mask, [mark.mask])
        return mask.iou(mark.mask) >= self.near_copy

    def standing(self, marks: Sequence[Mark]) -> list[Mark]:
        """Return the marks that no later one replaces, sorted by their places.

        A rejected mask on an object that is accepted with another mask had only a wrong outline.
        """
        kept: list[Mark] = []
        by_image: defaultdict[object, Neighbours[Mark]] = defaultdict(Neighbours)
        for mark in reversed(marks):
            later = by_image[mark.image, mark.digest, mark.is_volume]
            if not any(self._replaces(each, mark) for each in later.near(mark.mask).values()):
                later.add(mark.mask, mark)
                kept.append(mark)
        for place, mark in enumerate(kept):
            if mark.grade < 0:
                near = by_image[mark.image, mark.digest, mark.is_volume].near(mark.mask)
                layer = self.layer_of(mark.class_name)
                rivals = [m for m in near.values() if self.layer_of(m.class_name) == layer]
                if self.repeats(mark.mask, [each.mask for each in rivals if each.grade > 0]):
                    kept[place] = replace(mark, is_outline_wrong=True)
        return sorted(kept, key=lambda mark: (mark.key, mark.digest or ""))

    def _replaces(self, later: Mark, earlier: Mark) -> bool:
        if later.grade < 0 and earlier.grade < 0:
            return False
        if later.grade > 0 and earlier.grade > 0 and (self.exclusive or later.is_drawn):
            return self.overrules(later, earlier.mask, earlier.class_name)
        return later.mask.iou(earlier.mask) >= self.near_copy
