"""The user's verdicts, with undo."""

from collections.abc import Hashable, Iterable

from psygnal import Signal

from napari_bpt_retrieval.engine.search import Mark


class Marks:
    changed = Signal()

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Mark] = {}
        # Per step, what each key that it touched held before.
        self._history: list[dict[Hashable, Mark | None]] = []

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

    def grade_of(self, key: Hashable) -> float:
        return self._by_key[key].grade if key in self._by_key else 0.0

    def change(self, add: Iterable[Mark] = (), remove: Iterable[Hashable] = ()) -> None:
        """Make one step that can be undone."""
        step: dict[Hashable, Mark | None] = {key: None for key in remove if key in self._by_key}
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

    def _apply(self, step: dict[Hashable, Mark | None]) -> None:
        for key, mark in step.items():
            if mark is None:
                self._by_key.pop(key, None)
            else:
                self._by_key[key] = mark
        self.changed.emit()
