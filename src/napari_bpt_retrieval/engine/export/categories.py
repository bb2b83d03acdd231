"""What other programs call a class: one for each label of each of the search's classes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napari_bpt_retrieval.engine.export.colours import Colour, label_colour
from napari_bpt_retrieval.engine.search import ClassQuery, Hit
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS


class Category(NamedTuple):
    """A COCO category, a QuPath classification or an ImageJ group."""

    number: int
    name: str
    colour: Colour


class Categories:
    """They come from the query, so that they are the same in every export of one search."""

    def __init__(
        self, classes: Sequence[ClassQuery], labels: Mapping[str, Mapping[int, str]]
    ) -> None:
        self.has_parts = any(len(own) > 1 for own in labels.values())
        self._is_plain = [each.name for each in classes] == [PLAIN_CLASS]
        self.part_names = labels
        self._first_labels = {name: min(own) for name, own in labels.items()}
        self._known: dict[tuple[str, int], Category] = {}
        for place, each in enumerate(classes):
            colour, own = each.colour or label_colour(place + 1), sorted(labels[each.name])
            for label in own:
                name = each.name if len(own) == 1 else f"{each.name} {labels[each.name][label]}"
                category = Category(len(self._known) + 1, name, colour)
                if self._is_plain:
                    category = _region(label)._replace(name=labels[each.name][label])
                self._known[each.name, label] = category

    @property
    def all(self) -> list[Category]:
        return list(self._known.values())

    def of(self, hit: Hit, label: int) -> Category:
        """A label that the query lacks, as a user's mask may hold, counts as its first."""
        if self._is_plain:
            return self._known.get((hit.class_name, label), _region(label))
        first = self._known[hit.class_name, self._first_labels[hit.class_name]]
        return self._known.get((hit.class_name, label), first)


def _region(label: int) -> Category:
    return Category(label, f"region {label}", label_colour(label))
