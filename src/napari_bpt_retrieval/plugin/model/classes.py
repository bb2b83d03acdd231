"""The classes of a query: their names, their colours, and which one the user is working on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from psygnal import Signal

from napari_bpt_retrieval import MOST_CLASSES, PLAIN_CLASS, SearchSettings
from napari_bpt_retrieval.images import LABEL_COLOURS, Colour, label_colour
from napari_bpt_retrieval.plugin.model.notices import Notices


@dataclass(eq=False)
class ObjectClass:
    """One kind of thing to find."""

    name: str = PLAIN_CLASS
    colour: Colour = LABEL_COLOURS[0]
    settings: SearchSettings = field(default_factory=SearchSettings)
    #: The settings of the latest search, with the weights that its marks have taught.
    learned: SearchSettings = field(default_factory=SearchSettings)
    #: What Reset goes back to.
    defaults: SearchSettings = field(default_factory=SearchSettings)

    def region_colour(self, label: int) -> Colour:
        return self.colour if label == 1 else label_colour(label)


class Classes:
    """There is always at least one class, and one of them is current."""

    changed = Signal()
    #: A class has another name or colour. The argument is the name that it had.
    restyled = Signal(ObjectClass, str)
    removed = Signal(ObjectClass)

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._all = [ObjectClass()]
        self.current = self._all[0]

    def __iter__(self) -> Iterator[ObjectClass]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, place: int) -> ObjectClass:
        return self._all[place]

    def named(self, name: str | None) -> ObjectClass:
        """The class of a hit or a mark; the first one, if a rename has overtaken it."""
        return next((each for each in self._all if each.name == name), self._all[0])

    def start_over(self, classes: Sequence[ObjectClass] = ()) -> None:
        self._all = list(classes) or [ObjectClass()]
        self.select(self._all[0])

    def select(self, chosen: ObjectClass) -> None:
        self.current = chosen
        self.changed.emit()

    def add(self, name: str = "") -> None:
        """Add a class, and make it current. A name that is taken leads to that class."""
        names = {each.name for each in self._all}
        numbered = (f"class {number}" for number in count(len(self._all) + 1))
        name = name.strip() or next(each for each in numbered if each not in names)
        if name not in names:
            if len(self._all) == MOST_CLASSES:
                self._notices.error("classes", f"A search has at most {MOST_CLASSES} classes.")
                return
            taken = {each.colour for each in self._all}
            colours = [label_colour(label) for label in range(1, len(self._all) + 2)]
            colour = next((each for each in colours if each not in taken), colours[-1])
            self._all.append(ObjectClass(name, colour))
        self.select(self.named(name))

    def rename(self, renamed: ObjectClass, name: str) -> None:
        before, name = renamed.name, name.strip()
        if not name or any(each.name == name for each in self._all if each is not renamed):
            self._notices.error("classes", "Give each class a name of its own.")
        else:
            self._notices.clear("classes")
            renamed.name = name
            self.restyled.emit(renamed, before)
        self.changed.emit()

    def recolour(self, recoloured: ObjectClass, colour: Colour) -> None:
        recoloured.colour = colour
        self.restyled.emit(recoloured, recoloured.name)
        self.changed.emit()

    def remove(self, gone: ObjectClass) -> None:
        if len(self._all) > 1:
            self._all.remove(gone)
            self.current = self._all[0] if self.current is gone else self.current
            self.removed.emit(gone)
            self.changed.emit()
