"""Everything that determines a search's results."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.search.catalogue import ImageKey
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.query.query_image import Example
from napari_bpt_retrieval.engine.search.settings import SearchSettings

MOST_HITS = 200_000


@dataclass(frozen=True, eq=False)
class Request:
    """A search that can be run again, on this collection or another."""

    examples: tuple[Example, ...]
    settings: SearchSettings = field(default_factory=SearchSettings)
    top: int | None = 20  # None takes all within the cut-off
    per_image: int | None = None
    marks: tuple[Mark, ...] = ()
    scales: Mapping[str, Any] | None = None  # what distances are measured by; found anew if None
    within: frozenset[ImageKey] | None = None  # the only images to search
    cutoff: float | None = None

    def __post_init__(self) -> None:
        for name in ("top", "per_image"):
            value = getattr(self, name)
            if value is not None and not (value >= 1 and value == int(value)):
                raise SettingsError(f"{name} is {value!r}; give a whole number of 1 or more.")
            object.__setattr__(self, name, value and int(value))
        if self.cutoff is not None and (math.isnan(self.cutoff) or self.cutoff < 0):
            raise SettingsError(f"cutoff is {self.cutoff!r}; give a distance of 0 or more.")
