"""What other programs call a class, and its colour: one for each label of each class."""

from typing import NamedTuple

from napari_bpt_retrieval.engine.search import Hit
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS

Colour = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""

LABEL_COLOURS: tuple[Colour, ...] = (
    (0, 229, 255),
    (255, 214, 0),
    (255, 64, 224),
    (255, 145, 36),
    (104, 140, 255),
    (190, 255, 190),
    (190, 120, 255),
    (255, 255, 255),
)
"""Bright enough to outline anything, and without the green and red of the verdicts."""


def label_colour(label: int) -> Colour:
    """Return a query label's colour, which is the same in napari, contact sheets and exports.

    Parameters
    ----------
    label
        From 1 on.

    Examples
    --------
    >>> label_colour(1)
    (0, 229, 255)
    """
    return LABEL_COLOURS[(label - 1) % len(LABEL_COLOURS)]


class Category(NamedTuple):
    """A COCO category, a QuPath classification or an ImageJ group."""

    number: int
    name: str
    colour: Colour
    part: str  # the label's name


class Categories:
    """They come from the query, so that they are the same in every export of one search."""

    def __init__(self, search: Search) -> None:
        self._is_plain = list(search.classes) == [PLAIN_CLASS]
        self.known: dict[tuple[str, int], Category] = {}  # by class and label
        for place, each in enumerate(search.request.classes, 1):
            parts, colour = search.part_names[each.name], each.colour or label_colour(place)
            for label, part in sorted(parts.items()):
                name = each.name if len(parts) == 1 else f"{each.name} {part}"
                self.known[each.name, label] = (
                    Category(label, part, label_colour(label), part)
                    if self._is_plain
                    else Category(len(self.known) + 1, name, colour, part)
                )

    def get(self, hit: Hit, label: int) -> Category:
        """With classes, a label that the query lacks, as a user's mask may, counts as its first."""
        if known := self.known.get((hit.class_name, label)):
            return known
        part = f"region {label}"
        if self._is_plain:
            return Category(label, part, label_colour(label), part)
        first = next(own for (name, _), own in self.known.items() if name == hit.class_name)
        return first._replace(part=part)
