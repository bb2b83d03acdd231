"""The user's corrections, which are verdicts and checks, with undo."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from psygnal import Signal

from napari_bpt_retrieval import Check, Hit, ImageKey, Mark, OverlapRule, Results

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Corrections:
    """All that the user has corrected. Undo is going back to an earlier one."""

    marks: Mapping[Hashable, Mark] = field(default_factory=dict)  # by their masks' keys
    checks: tuple[Check, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.marks or self.checks)

    def changed(self, add: Iterable[Mark] = (), remove: Iterable[Hashable] = ()) -> "Corrections":
        new = {mark.key: mark for mark in add}
        gone = {*remove, *new}  # a new mark goes last, since a later verdict replaces an earlier
        kept = {key: mark for key, mark in self.marks.items() if key not in gone}
        return replace(self, marks=kept | new)

    def renamed(self, old: str, new: str) -> "Corrections":
        marks = {
            key: replace(mark, class_name=new) if mark.class_name == old else mark
            for key, mark in self.marks.items()
        }
        return Corrections(marks, tuple(check.renamed(old, new) for check in self.checks))


class Undone(NamedTuple):
    """A step that was taken back: what it was in words, and the marks and checks that differ."""

    what: str
    marks: list[Mark]
    checks: list[Check]


class Marks:
    """Holds the corrections of one search, and those before each step."""

    changed = Signal()

    def __init__(self) -> None:
        self.now = Corrections()
        self._history: list[tuple[Corrections, str]] = []
        self._unplaced: set[tuple[ImageKey, str | None]] = set()

    def __len__(self) -> int:
        return len(self.now.marks)

    @property
    def all(self) -> tuple[Mark, ...]:
        return tuple(self.now.marks.values())

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.now.checks

    @property
    def accepted_count(self) -> int:
        return sum(mark.grade > 0 for mark in self.all)

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def get(self, key: Hashable) -> Mark | None:
        return self.now.marks.get(key)

    def grade_of(self, key: Hashable) -> float:
        return mark.grade if (mark := self.get(key)) else 0.0

    def class_of(self, hit: Hit) -> str:
        """The class that the user has given a hit, or else the one that it was found as."""
        mark = self.get(hit.key)
        return (mark and mark.class_name) or hit.class_name

    def in_image(self, image: ImageKey) -> list[Mark]:
        here = (mark for mark in self.all if mark.image == image)
        return [mark for mark in here if (image, mark.digest) not in self._unplaced]

    def settle(self, hit: Hit) -> bool:
        """Whether there is a verdict on the object that a hit shows."""
        rule = OverlapRule()
        return any(
            rule.overrules(mark, hit.drawn)
            if mark.class_name == hit.class_name
            else hit.drawn.iou(mark.mask) >= rule.near_copy  # one class may lie inside another
            for mark in self.in_image(hit.image)
        )

    def change(
        self, add: Iterable[Mark] = (), remove: Iterable[Hashable] = (), what: str = "an edit"
    ) -> None:
        self.step_to(self.now.changed(add, remove), what)

    def step_to(self, corrections: Corrections, what: str) -> None:
        """Make one step that can be undone. `what` ends the sentence "Undid …"."""
        if vars(corrections) != vars(self.now):
            self._history.append((self.now, what))
            self._become(corrections)

    def undo(self) -> Undone | None:
        if not self._history:
            return None
        (before, what), after = self._history.pop(), self.now
        self._become(before)
        return Undone(
            what,
            _differing(after.marks.values(), before.marks.values()),
            _differing(after.checks, before.checks),
        )

    def clear(self) -> None:
        self.change(remove=self.now.marks, what="clearing the marks")

    def start_over(self, marks: Iterable[Mark] = (), checks: Iterable[Check] = ()) -> None:
        """Begin another search's corrections, with no way back."""
        self._history.clear()
        self._become(Corrections(checks=tuple(checks)).changed(marks))

    def relocate(self, results: Results) -> None:
        """Follow files that were renamed, and note the marks whose pixels are not there."""
        located = Corrections(checks=self.checks).changed(results.located(self.all))
        if located.marks.keys() != self.now.marks.keys():
            self.now = located
            self._history.clear()
        self._unplaced = {(mark.image, mark.digest) for mark in results.unplaced_marks}

    def follow_checks(self, given: tuple[Check, ...], located: tuple[Check, ...]) -> None:
        """Take up the checks as a search has placed them, unless there are newer ones."""
        if given == self.checks != located:
            self.now = replace(self.now, checks=located)

    def rename_class(self, old: str, new: str) -> None:
        self.now = self.now.renamed(old, new)
        self._history = [(each.renamed(old, new), what) for each, what in self._history]

    def _become(self, corrections: Corrections) -> None:
        self.now = corrections
        self.changed.emit()


def _differing(one: Iterable[T], other: Iterable[T]) -> list[T]:
    """Those in only one of the two, in order."""
    first, second = dict.fromkeys(one), dict.fromkeys(other)
    return [each for each in first | second if (each in first) != (each in second)]
