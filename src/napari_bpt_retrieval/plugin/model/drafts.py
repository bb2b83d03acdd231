"""The painted examples, and what the engine reads into them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval import (
    Collection,
    IndexSettings,
    Mask,
    Request,
    SearchSettings,
    sketch,
    suggest_smallest_object,
)
from napari_bpt_retrieval.frontend import Example, Stack, VolumeExample
from napari_bpt_retrieval.images import Colour, Picture, label_colour, reorient
from napari_bpt_retrieval.plugin.model.canvas import Canvas, Opened, query_image
from napari_bpt_retrieval.plugin.model.pictures import StackPicture
from napari_bpt_retrieval.plugin.model.spec import ObjectClass

Paint = NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Painting:
    """An example as it stands in napari: `paint` lies on the image's grid, as shown."""

    canvas: Canvas | None  # a sketch has none
    paint: Paint
    labels: tuple[int, ...]
    #: What each label shows as in a layer of the user's, or stands for in a sketch.
    colours: Mapping[int, Colour] = field(default_factory=dict)
    #: All of the paint, if it runs through several slices. `paint` is then its widest section.
    volume: Mask | None = None


@dataclass(frozen=True, eq=False)
class Meaning:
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
    readings: Sequence[Meaning] = ()
    sketch_settings: SearchSettings | None = None


@dataclass(frozen=True, eq=False)
class Draft:
    """One example of one class, while the user works on it."""

    #: What it is known by while it changes. In a viewer, that is its layer.
    key: Any
    class_name: str
    painting: Painting
    #: None while the painting waits for its turn.
    analysis: Analysis | None = None
    #: The reading that the user chose.
    choice: int | None = None
    #: Labels that began with a click. The user has seen their outline, so it stands.
    picked: frozenset[int] = frozenset()

    @property
    def readings(self) -> Sequence[Meaning]:
        return self.analysis.readings if self.analysis else ()

    def position(self, exact: bool) -> int:
        """Which of the readings is in use."""
        readings = self.readings
        if exact or (self.choice is None and self.picked >= {*self.painting.labels}):
            return next((i for i, reading in enumerate(readings) if reading.is_exact), 0)
        return (self.choice or 0) % max(1, len(readings))

    def reading(self, exact: bool) -> Meaning | None:
        return self.readings[self.position(exact)] if self.readings else None


@dataclass(frozen=True, eq=False)
class QueryState:
    """The examples of all classes, and which class, example and label the user is working on."""

    drafts: tuple[Draft, ...] = ()
    class_name: str | None = None
    active_key: object = None
    label: int = 1
    exact: bool = False
    was_painted: bool = False
    #: The `analysis` of the collection for which the drafts were read.
    analysis: object = None

    @property
    def active(self) -> Draft | None:
        return self.draft(self.active_key) or next(reversed(self.drafts), None)

    @property
    def is_settled(self) -> bool:
        return all(draft.analysis for draft in self.drafts)

    @property
    def is_painted(self) -> bool:
        return any(draft.painting.labels for draft in self.drafts)

    @property
    def is_readable(self) -> bool:
        return all(draft.readings for draft in self.drafts if draft.painting.labels)

    @property
    def readings(self) -> list[Meaning]:
        return [reading for draft in self.drafts if (reading := draft.reading(self.exact))]

    def draft(self, key: object) -> Draft | None:
        return next((each for each in self.drafts if each.key is key), None)

    def examples_of(self, chosen: ObjectClass) -> tuple[Example, ...]:
        own = (each.reading(self.exact) for each in self.drafts if each.class_name == chosen.name)
        return tuple(reading.example for reading in own if reading)

    def colours_of(self, chosen: ObjectClass) -> dict[int, Colour]:
        """Every painted label of a class, in order, with the colour in which it is outlined."""
        colours: dict[int, Colour] = {}
        for painting in (each.painting for each in self.drafts if each.class_name == chosen.name):
            for label in painting.labels:
                own = painting.canvas and painting.colours.get(label)
                colours.setdefault(label, own or chosen.region_colour(label))
        return dict(sorted(colours.items()))

    def finer_detail(self, settings: IndexSettings) -> int | None:
        """The detail that the examples need, if an index with these settings has less."""
        needs = [
            reading.needed_detail
            for reading in self.readings
            for image in [reading.example.image]
            if reading.needed_detail < settings.smallest_in(image.source.info(image.plane))
        ]
        return min(needs, default=None)


@dataclass(frozen=True, eq=False)
class LoadedExample:
    """One example of a saved search."""

    object_class: ObjectClass
    picture: Picture | StackPicture
    paint: Paint  # with three axes, if it was painted in several slices
    reading: int | None  # None if the paint is the object itself


def load_examples(request: Request) -> list[LoadedExample]:
    """A request's examples, as they are to become layers."""

    def loaded(example: Example, into: ObjectClass, reading: int | None) -> LoadedExample:
        source, plane, paint = example.image.source, example.image.plane, example.labels
        stack = None if request.is_in_planes else StackPicture.around(source, plane)
        if stack and isinstance(example, VolumeExample):
            paint = example.volume.within((0, 0, 0, stack.stack.depth, *paint.shape))
        picture = stack or source.read(plane)
        return LoadedExample(into, picture, paint, None if example.exact else reading)

    examples = []
    for place, each in enumerate(request.classes, 1):
        # The dock reads the paint itself, and hands over what it has outlined.
        settings = replace(each.settings, exact_paint=False, reading=0)
        into = ObjectClass(each.name, each.colour or label_colour(place), settings)
        for number, example in enumerate(each.examples):
            reading = 0 if number else each.settings.reading
            examples.append(loaded(example, into, None if each.settings.exact_paint else reading))
    return examples


def analyse(painting: Painting, collection: Collection | None) -> Analysis:
    if painting.canvas is None:
        if not painting.labels:
            return Analysis(None)
        pixels, settings = sketch(painting.paint, painting.colours)
        opened = Opened(query_image(pixels, (), collection))
        reading = _describe_reading(opened, painting.paint, painting.paint)
        return Analysis(opened, [reading], settings)
    opened = painting.canvas.open(collection)
    if not painting.labels:
        opened.image.view((0, 0, 1, 1))  # so that the first click is answered at once
        return Analysis(opened)
    opened.check_fit()
    paint = reorient(painting.paint, opened.orientation)
    readings = [_describe_reading(opened, labels, paint) for labels in opened.image.readings(paint)]
    if volume := _make_volume_example(painting, opened, paint):
        exact = [replace(each, example=volume) for each in readings if each.is_exact]
        others = [each for each in readings if not each.is_exact]
        readings = exact + others if volume.is_outlined(opened.image) else others + exact
    return Analysis(opened, readings)


def _make_volume_example(painting: Painting, opened: Opened, paint: Paint) -> VolumeExample | None:
    image, volume = opened.image, painting.volume
    stack = Stack.around(image.source, image.plane)
    if volume is None or stack is None or opened.orientation != 1:
        return None
    z = image.plane[stack.z_axis]
    is_along_z = np.array_equal(volume.section(z).within((0, 0, *image.shape)), paint)
    is_along_z &= stack.z_axis == len(image.plane) - 1
    return VolumeExample(image, paint, exact=True, volume=volume, z=z) if is_along_z else None


def _describe_reading(opened: Opened, labels: Paint, paint: Paint) -> Meaning:
    painted = Mask.around(labels).labels
    values, counts = np.unique(painted[painted > 0], return_counts=True)
    is_exact = np.array_equal(labels, paint)
    return Meaning(
        example=Example(opened.image, labels, exact=True),
        shown=reorient(labels, opened.orientation, back=True),
        is_exact=is_exact,
        sizes=dict(zip(values.tolist(), counts.tolist(), strict=True)),
        has_pieces=any(ndimage.label(painted == value, np.ones((3, 3)))[1] > 1 for value in values),
        needed_detail=suggest_smallest_object(labels),
    )
