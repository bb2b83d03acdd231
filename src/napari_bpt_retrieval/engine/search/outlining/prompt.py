"""What the user gives to point at an object, and what may answer it. All is in working pixels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.mask import Box, Mask
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.shapes import Point, Topology

NOTHING = Mask.around(np.zeros((1, 1), np.uint8))
_MOST_ALIKE = 5


@dataclass(frozen=True, eq=False)
class Prompt:
    """A `point` on an object, a `box` around it, or rough `paint`, and what else is known of it."""

    point: Point | None = None
    box: Box | None = None
    paint: Mask | None = None
    off: tuple[Point, ...] = ()  # points that are not on it
    part: Mask = NOTHING  # pixels that it is known to have
    whole: Mask = NOTHING  # a mask that holds it, and more
    taken: Mask = NOTHING  # pixels of other objects
    alike: Sequence[Mask] = ()  # the `nearest` other objects of its kind
    areas: tuple[float, float] = (0, np.inf)  # between which its area is likely to lie
    topology: Topology = Topology()  # noqa: RUF009

    @cached_property
    def given(self) -> Mask:
        """The pixels of its point, its box or its paint."""
        box = shapes.box_of(self.point) if self.point else self.box
        return shapes.rectangle(box) if box else self.paint or NOTHING


def nearest(masks: Iterable[Mask], point: Point) -> list[Mask]:
    """Return the few objects of a kind that tell best how one at a point looks."""
    return sorted(masks, key=lambda mask: math.dist(mask.corner, point))[:_MOST_ALIKE]


class Outline(NamedTuple):
    """An outline, how it was made, and any features that only its source can give."""

    mask: Mask
    source: str
    features: Mapping[str, float] = MappingProxyType({})
