"""The user's verdicts, with undo."""

from collections.abc import Hashable, Iterable

from psygnal import Signal

from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.search import ImageKey, Mark


class Marks:
    changed = Signal()

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Mark] = {}
        # Per step, what each key that it touched held before.
        self._history: list[dict[Hashable, Mark | None]] = []
        self._index: Index | None = None
        #: What each marked image held when it was first marked.
        self._contents: dict[ImageKey, object] = {}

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
        self._index, self._contents = None, {}
        self.changed.emit()

    def made_on(self, index: Index) -> None:
        """From now on, marks are about the images as `index` has them."""
        self._index = index
        self._note_contents(self.all)

    def drop_outdated(self, index: Index) -> int:
        """Forget the marks on images that have changed, and return how many they were."""
        changed = {
            image
            for image, before in self._contents.items()
            if _content(index, image) not in (None, before)
        }
        outdated = [mark.key for mark in self.all if (mark.path, mark.plane) in changed]
        if changed:
            self._history.clear()
            self._contents = {k: v for k, v in self._contents.items() if k not in changed}
            self._apply(dict.fromkeys(outdated))
        return len(outdated)

    def _note_contents(self, marks: Iterable[Mark]) -> None:
        for image in {(mark.path, mark.plane) for mark in marks} - self._contents.keys():
            if self._index and (content := _content(self._index, image)) is not None:
                self._contents[image] = content

    def _apply(self, step: dict[Hashable, Mark | None]) -> None:
        for key, mark in step.items():
            if mark is None:
                self._by_key.pop(key, None)
            else:
                self._by_key[key] = mark
                self._note_contents([mark])
        self.changed.emit()


def _content(index: Index, image: ImageKey) -> object:
    """Something that changes with the image's pixels; None if the index lacks the image."""
    if index.folder is None:
        return index.arrays.get(image[0])
    items = index.items_of(*image)
    return items[0][0].item(items[0][1]).fingerprint.digest if items else None
