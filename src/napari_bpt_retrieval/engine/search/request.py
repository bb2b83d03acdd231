"""Everything that determines a search's results."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.search.catalogue import ImageKey
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.query.query_image import Example
from napari_bpt_retrieval.engine.search.settings import SearchSettings

MOST_HITS = 200_000
MOST_CLASSES = 32
PLAIN_CLASS = "object"  # the class of a search that names none


@dataclass(frozen=True, eq=False)
class ClassQuery:
    """One kind of thing to find: its name, its examples and its settings."""

    name: str
    examples: tuple[Example, ...]
    settings: SearchSettings = field(default_factory=SearchSettings)
    is_first: bool = False  # then it takes the accepted marks that name no class
    colour: tuple[int, int, int] | None = None  # red, green and blue; by its place if None


@dataclass(frozen=True, eq=False)
class Request:
    """A search that can be run again, on this collection or another.

    `examples`, `settings`, `class_name` and `class_colour` are those of its first class.
    """

    examples: tuple[Example, ...]
    settings: SearchSettings = field(default_factory=SearchSettings)
    top: int | None = 20  # None takes all within the cut-off
    per_image: int | None = None
    marks: tuple[Mark, ...] = ()  # a later verdict on the same mask replaces an earlier one
    scales: Mapping[str, Any] | None = None  # what distances are measured by; found anew if None
    within: frozenset[ImageKey] | None = None  # the only images to search
    cutoff: float | None = None
    class_name: str = PLAIN_CLASS
    other_classes: tuple[ClassQuery, ...] = ()
    class_colour: tuple[int, int, int] | None = None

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
        for mark in self.marks:
            if mark.grade > 0 and mark.class_name not in (None, *names):
                raise QueryError(
                    f"There is no class {mark.class_name!r}. Choose from {', '.join(names)}."
                )
        latest = {(mark.key, mark.digest): mark for mark in self.marks}
        object.__setattr__(self, "marks", tuple(latest.values()))

    @property
    def classes(self) -> tuple[ClassQuery, ...]:
        first = ClassQuery(self.class_name, self.examples, self.settings, True, self.class_colour)
        return first, *self.other_classes

    @property
    def is_in_planes(self) -> bool:
        """Whether hits in z-stacks are flat. A segmentation's objects are indexed as sections."""
        return any(each.settings.planes or each.settings.objects_only for each in self.classes)

    def with_settings(self, class_name: str, settings: SearchSettings) -> Self:
        """Return the request with other settings for one class."""
        if class_name == self.class_name:
            return replace(self, settings=settings)
        others = [
            replace(each, settings=settings) if each.name == class_name else each
            for each in self.other_classes
        ]
        return replace(self, other_classes=tuple(others))

    def has_scales_of(self, recipe: Recipe) -> bool:
        """Whether its scales, and so its cut-off, were measured by this recipe."""
        return (self.scales or {}).get("recipe") == recipe.digests(weights=False)

    def scales_of(self, class_name: str, recipe: Recipe) -> Mapping[str, Any]:
        """Return what has been measured for one class, if that still holds."""
        known = self.scales["classes"] if self.scales and self.has_scales_of(recipe) else {}
        return dict(known.get(class_name, {}))

    def with_scales(self, by_class: Mapping[str, Mapping[str, Any]], recipe: Recipe) -> Self:
        kept = self.scales if self.scales and self.has_scales_of(recipe) else {}
        measured = {"recipe": recipe.digests(weights=False), "classes": by_class}
        return replace(self, scales={**kept, **measured})

    def least_cutoffs(self) -> Mapping[str, float]:
        """Return what `with_least_cutoffs` was given, unless a verdict or a setting has changed."""
        state, cutoffs = (self.scales or {}).get("least cutoffs", (None, {}))
        return dict(cutoffs) if cutoffs and state == self._state() else {}

    def with_least_cutoffs(self, by_class: Mapping[str, float]) -> Self:
        least = {"least cutoffs": [self._state(), dict(by_class)]}
        return replace(self, scales={**(self.scales or {}), **least})

    def _state(self) -> str:
        verdicts = sorted((float(mark.grade), mark.mask.area) for mark in self.marks)
        settings = [
            replace(each.settings, exact_paint=False, reading=0).to_json() for each in self.classes
        ]
        return hashlib.sha256(json.dumps([verdicts, settings], sort_keys=True).encode()).hexdigest()
