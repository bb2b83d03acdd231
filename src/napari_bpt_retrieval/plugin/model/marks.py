"""The user's verdicts, with undo."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from psygnal import Signal

from napari_bpt_retrieval import Hit, ImageKey, Mark, OverlapRule, Results

_Marks = dict[Hashable, Mark | None]


class Marks:
    """All verdicts of one search, by the key of their mask."""

    changed = Signal()

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Mark] = {}
        # Per step, what each key that it touched held before.
        self._history: list[_Marks] = []
        self._unplaced: set[tuple[ImageKey, str | None]] = set()

    def __len__(self) -> int:
        return len(self._by_key)

    @property
    def all(self) -> tuple[Mark, ...]:
        return tuple(self._by_key.values())

    @property
    def accepted_count(self) -> int:
        return sum(mark.grade > 0 for mark in self._by_key.values())

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def get(self, key: Hashable) -> Mark | None:
        return self._by_key.get(key)

    def grade_of(self, key: Hashable) -> float:
        return self._by_key[key].grade if key in self._by_key else 0.0

    def class_of(self, hit: Hit) -> str:
        """The class that the user has given a hit, or else the one that it was found as."""
        mark = self._by_key.get(hit.key)
        return (mark and mark.class_name) or hit.class_name

    def in_image(self, image: ImageKey) -> list[Mark]:
        path, plane = image
        here = (mark for mark in self._by_key.values() if mark.path == path and mark.plane == plane)
        return [mark for mark in here if (image, mark.digest) not in self._unplaced]

    def settle(self, hit: Hit) -> bool:
        """Whether there is a verdict on the object that a hit shows."""
        return any(OverlapRule().overrules(mark, hit.drawn) for mark in self.in_image(hit.image))

    def change(self, add: Iterable[Mark] = (), remove: Iterable[Hashable] = ()) -> None:
        """Make one step that can be undone."""
        step: _Marks = {key: None for key in remove if key in self._by_key}
        step.update((mark.key, mark) for mark in add)
        if step:
            self._history.append({key: self._by_key.get(key) for key in step})
            self._apply(step)

    def undo(self) -> list[Hashable]:
        """Take back the last step, and return the keys that it had touched."""
        if not self._history:
            return []
        step = self._history.pop()
        self._apply(step)
        return list(step)

    def clear(self) -> None:
        self.change(remove=list(self._by_key))

    def start_over(self, marks: Iterable[Mark] = ()) -> None:
        """Begin another search's marks, with no way back."""
        self._by_key = {mark.key: mark for mark in marks}
        self._history.clear()
        self.changed.emit()

    def relocate(self, results: Results) -> None:
        """Follow files that were renamed, and note the marks whose pixels are not there."""
        located: dict[Hashable, Mark] = {mark.key: mark for mark in results.located(self.all)}
        if located.keys() != self._by_key.keys():
            self._by_key = located
            self._history.clear()
        self._unplaced = {(mark.image, mark.digest) for mark in results.unplaced_marks}

    def rename_class(self, old: str, new: str) -> None:
        def renamed(mark: Mark) -> Mark:
            return replace(mark, class_name=new) if mark.class_name == old else mark

        self._by_key = {key: renamed(mark) for key, mark in self._by_key.items()}
        self._history = [
            {k: mark and renamed(mark) for k, mark in step.items()} for step in self._history
        ]

    def _apply(self, step: _Marks) -> None:
        for key, mark in step.items():
            self._by_key.pop(key, None)
            if mark is not None:  # it goes last, since a later verdict replaces an earlier one
                self._by_key[key] = mark
        self.changed.emit()
