"""What the user has given. Everything else about a search follows from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.search.catalogue import ImageKey
from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.search.criteria import Filter, Threshold
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.query.reader import ClassQuery
from napari_bpt_retrieval.engine.search.rois import Roi
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork

MOST_HITS = 200_000
MOST_CLASSES = 32
"""The most classes that one search can have."""
PLAIN_CLASS = "object"
"""The class of a search that names none."""


@dataclass(frozen=True, eq=False)
class Request:
    """A search that can be run again, on this collection or another.

    Attributes
    ----------
    classes
        The kinds of thing to find, each with its examples and the settings that the user has made.
    top, per_image, within, cutoff
        The most hits to list, in all and in one image; the only images to search; and the distance
        up to which hits count. None is no limit.
    marks
        A later verdict on an object replaces an earlier one. No other order matters.
    checks
        The frames in which the user has settled everything.
    network
        The network that checks have trained, if any. It stays as it is when they change.
    scales
        What a search has measured in images that another collection lacks, such as their intensity
        ranges. With it, that collection is judged as the first was. Nothing in it is fitted.
    filters, thresholds, rois
        Which objects the tables keep, which they call positive, and the drawn regions to count in.

    Examples
    --------
    >>> from dataclasses import replace
    >>> len(collection.run(replace(results.request, top=3)))
    3
    """

    classes: tuple[ClassQuery, ...]
    top: int | None = 20
    per_image: int | None = None
    within: frozenset[ImageKey] | None = None
    cutoff: float | None = None
    marks: tuple[Mark, ...] = ()
    checks: tuple[Check, ...] = ()
    scales: Mapping[str, Any] | None = None
    network: TrainedNetwork | None = None
    filters: tuple[Filter, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    rois: tuple[Roi, ...] = ()

    def __post_init__(self) -> None:
        for name in ("top", "per_image"):
            value = getattr(self, name)
            if value is not None and not (value >= 1 and value == int(value)):
                raise SettingsError(f"{name} is {value!r}; give a whole number of 1 or more.")
            object.__setattr__(self, name, value and int(value))
        if self.cutoff is not None and (math.isnan(self.cutoff) or self.cutoff < 0):
            raise SettingsError(f"cutoff is {self.cutoff!r}; give a distance of 0 or more.")
        names = [each.name for each in self.classes]
        if not all(isinstance(name, str) and name.strip() for name in names):
            raise QueryError("A class has no name. Give each class a name of its own, as text.")
        if len(set(names)) < len(names) or len(names) > MOST_CLASSES:
            raise QueryError(f"Give at most {MOST_CLASSES} classes, each with a name of its own.")
        self._check_criteria(names)
        latest: dict[object, Mark] = {}
        for mark in self.marks:
            if mark.grade > 0 and mark.class_name not in names:
                mark = replace(mark, class_name=self.class_named(mark.class_name))
            latest.pop((mark.key, mark.digest), None)
            latest[mark.key, mark.digest] = mark
        object.__setattr__(self, "marks", tuple(latest.values()))

    def _check_criteria(self, names: list[str]) -> None:
        for field, kind in (("filters", Filter), ("thresholds", Threshold), ("rois", Roi)):
            given = getattr(self, field)
            given = tuple(given) if isinstance(given, list | tuple) else (given,)
            if not all(isinstance(each, kind) for each in given):
                raise SettingsError(f"{field} takes a list of {kind.__name__} objects.")
            object.__setattr__(self, field, given)
        for criterion in self.filters + self.thresholds:
            self.class_named(criterion.class_name)
        for name in names:
            titles = [each.title for each in self.thresholds if each.class_name in (None, name)]
            if len(set(titles)) < len(titles):
                raise SettingsError("Two thresholds have one name. Give each a name of its own.")

    @property
    def is_in_planes(self) -> bool:
        """Whether hits in z-stacks are flat."""
        return any(each.settings.planes for each in self.classes)

    def class_named(self, name: str | None) -> str:
        """Return `name` if there is such a class, and for None the first class's."""
        names = [each.name for each in self.classes]
        if name is not None and name not in names:
            raise QueryError(f"There is no class {name!r}. Choose from {', '.join(names)}.")
        return name or names[0]

    def has_scales_of(self, recipe: Recipe) -> bool:
        """Whether its scales, and so its cut-off, were measured by this recipe."""
        return (self.scales or {}).get("recipe") == recipe.digests(weights=False)

    def scales_of(self, class_name: str, recipe: Recipe) -> Mapping[str, Any]:
        """Return what has been measured for one class, if that still holds."""
        known = self.scales["classes"] if self.scales and self.has_scales_of(recipe) else {}
        return dict(known.get(class_name, {}))
