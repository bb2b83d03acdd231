"""One painted example, and what the engine reads into it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval import (
    Collection,
    Example,
    Mask,
    SearchSettings,
    Stack,
    VolumeExample,
    sketch,
    suggest_smallest_object,
)
from napari_bpt_retrieval.images import Colour, as_stored, bounding_box, slices_of, upright
from napari_bpt_retrieval.plugin.model.canvas import Canvas, Opened, query_image
from napari_bpt_retrieval.plugin.model.classes import ObjectClass

Paint = NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Painting:
    """An example as it stands in napari: `paint` lies on the image's grid, as shown.

    A sketch has no canvas, but `fills`: the colour that each label stands for.
    """

    canvas: Canvas | None
    paint: Paint
    colours: Mapping[int, Colour]
    fills: Mapping[int, Colour] = field(default_factory=dict)
    #: All of the paint, if it runs through several slices. `paint` is then its widest section.
    volume: Mask | None = None


@dataclass(frozen=True, eq=False)
class Reading:
    """One thing that the paint may mean."""

    example: Example
    shown: Paint
    is_exact: bool
    sizes: Mapping[int, int]
    has_pieces: bool
    needed_detail: int


@dataclass(frozen=True, eq=False)
class Analysis:
    """The opened image, and what its paint may mean."""

    opened: Opened | None
    readings: Sequence[Reading] = ()
    sketch_settings: SearchSettings | None = None


@dataclass(eq=False)
class Draft:
    """One example of one class, while the user works on it."""

    object_class: ObjectClass
    painting: Painting
    #: None while the painting waits for its turn, or if it cannot be read.
    analysis: Analysis | None = None
    waiting: bool = True
    #: The reading that the user chose.
    choice: int | None = None
    #: Labels that began with a click. The user has seen their outline, so it stands.
    picked: set[int] = field(default_factory=set)

    @property
    def readings(self) -> Sequence[Reading]:
        return self.analysis.readings if self.analysis else ()

    def position(self, exact: bool) -> int:
        """Which of the readings is in use."""
        readings = self.readings
        if exact or (self.choice is None and self.picked >= self.painting.colours.keys()):
            return next((i for i, reading in enumerate(readings) if reading.is_exact), 0)
        return (self.choice or 0) % max(1, len(readings))

    def reading(self, exact: bool) -> Reading | None:
        return self.readings[self.position(exact)] if self.readings else None


def analyse(painting: Painting, collection: Collection | None) -> Analysis:
    if painting.canvas is None:
        if not painting.colours:
            return Analysis(None)
        pixels, settings = sketch(painting.paint, painting.fills)
        opened = Opened(query_image(pixels, (), collection))
        return Analysis(opened, [_reading(opened, painting.paint, painting.paint)], settings)
    opened = painting.canvas.open(collection)
    if not painting.colours:
        opened.image.view((0, 0, 1, 1))  # so that the first click is answered at once
        return Analysis(opened)
    opened.check_fit()
    paint = upright(painting.paint, opened.orientation)
    readings = [_reading(opened, labels, paint) for labels in opened.image.readings(paint)]
    if volume := _volume_example(painting, opened, paint):
        exact = [replace(each, example=volume) for each in readings if each.is_exact]
        others = [each for each in readings if not each.is_exact]
        readings = exact + others if volume.is_outlined(opened.image) else others + exact
    return Analysis(opened, readings)


def _volume_example(painting: Painting, opened: Opened, paint: Paint) -> VolumeExample | None:
    image, volume = opened.image, painting.volume
    stack = Stack.around(image.source, image.plane)
    if volume is None or stack is None or opened.orientation != 1:
        return None
    z = image.plane[stack.z_axis]
    is_along_z = np.array_equal(volume.section(z).within((0, 0, *image.shape)), paint)
    is_along_z &= stack.z_axis == len(image.plane) - 1
    return VolumeExample(image, paint, exact=True, volume=volume, z=z) if is_along_z else None


def _reading(opened: Opened, labels: Paint, paint: Paint) -> Reading:
    from scipy import ndimage

    painted = labels[slices_of(bounding_box(labels))]
    values, counts = np.unique(painted[painted > 0], return_counts=True)
    is_exact = np.array_equal(labels, paint)
    return Reading(
        example=Example(opened.image, labels, exact=True),
        shown=as_stored(labels, opened.orientation),
        is_exact=is_exact,
        sizes=dict(zip(values.tolist(), counts.tolist(), strict=True)),
        has_pieces=any(ndimage.label(painted == value, np.ones((3, 3)))[1] > 1 for value in values),
        needed_detail=suggest_smallest_object(labels),
    )
