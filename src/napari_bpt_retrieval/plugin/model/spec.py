"""All that the user has given for one search. Every result follows from it and the index."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from napari_bpt_retrieval import (
    Check,
    ClassQuery,
    Collection,
    Filter,
    Hit,
    Mark,
    Request,
    SearchSettings,
    Threshold,
    TrainedNetwork,
)
from napari_bpt_retrieval.frontend import FEEDBACK_TERMS, PLAIN_CLASS, Example, ImageKey, Roi
from napari_bpt_retrieval.images import LABEL_COLOURS, Colour, label_colour

T = TypeVar("T", Mark, Filter, Threshold)


@dataclass(frozen=True)
class ObjectClass:
    """One kind of thing to find."""

    name: str = PLAIN_CLASS
    colour: Colour = LABEL_COLOURS[0]
    settings: SearchSettings = field(default_factory=SearchSettings)
    #: What Reset goes back to.
    defaults: SearchSettings = field(default_factory=SearchSettings)
    #: The examples and their labels, as they were when a search last took up the paint.
    examples: tuple[Example, ...] = ()
    labels: tuple[int, ...] = ()

    def region_colour(self, label: int) -> Colour:
        return self.colour if label == 1 else label_colour(label)

    def for_engine(self, collection: Collection | None) -> ClassQuery:
        """The class, less its settings for erased regions or for another index."""
        own, labels = self.settings, set(self.labels)
        own = replace(
            own,
            label_weights=_select(own.label_weights, labels),
            label_missing_costs=_select(own.label_missing_costs, labels),
            part_names=_select(own.part_names, labels),
            required=own.required & labels,
        )
        if collection is not None:
            known = {*(each.name for each in collection.method.descriptors), *FEEDBACK_TERMS}
            own = replace(
                own,
                weights=_select(own.weights, known),
                label_weights={n: _select(each, known) for n, each in own.label_weights.items()},
                locked=own.locked & known,
                channel_weights=_select(own.channel_weights, collection.channels),
            )
        return ClassQuery(self.name, self.examples, own, self.colour)


@dataclass(frozen=True)
class Corrections:
    """The verdicts and the checks."""

    marks: Mapping[Hashable, Mark] = field(default_factory=dict)  # by their masks' keys
    checks: tuple[Check, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.marks or self.checks)

    @cached_property
    def by_image(self) -> Mapping[ImageKey, list[Mark]]:
        by_image = defaultdict(list)
        for mark in self.marks.values():
            by_image[mark.image].append(mark)
        return dict(by_image)

    def grade_of(self, hit: Hit | Mark) -> float:
        return mark.grade if (mark := self.marks.get(hit.key)) else 0.0

    def class_of(self, hit: Hit) -> str:
        """The class that the user has given a hit, or else the one that it was found as."""
        mark = self.marks.get(hit.key)
        return (mark and mark.class_name) or hit.class_name

    def change(self, add: Iterable[Mark] = (), remove: Iterable[Hashable] = ()) -> "Corrections":
        new = {mark.key: mark for mark in add}
        gone = {*remove, *new}  # a new mark goes last, since a later verdict replaces an earlier
        kept = {key: mark for key, mark in self.marks.items() if key not in gone}
        return replace(self, marks=kept | new)

    def rename_class(self, old: str, new: str) -> "Corrections":
        marks = dict(zip(self.marks, _rename(self.marks.values(), old, new), strict=True))
        return Corrections(marks, tuple(check.rename_class(old, new) for check in self.checks))


@dataclass(frozen=True)
class Spec:
    """Unlike a `Request`, it may have classes with no example yet, and marks of such classes."""

    classes: tuple[ObjectClass, ...] = (ObjectClass(),)
    corrections: Corrections = field(default_factory=Corrections)
    #: Without one, each class has its suggested cut-off.
    cutoff: float | None = None
    within: frozenset[ImageKey] | None = None
    network: TrainedNetwork | None = None
    filters: tuple[Filter, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    rois: tuple[Roi, ...] = ()

    @property
    def searched(self) -> tuple[ObjectClass, ...]:
        return tuple(each for each in self.classes if each.examples)

    @property
    def basis(self) -> object:
        """What ranks the hits anew. Verdicts, the cut-off and the tables' limits do not."""
        return self.searched, self.within, self.network, self.corrections.checks

    def find_class(self, name: str | None) -> ObjectClass:
        """The class of a hit or a mark; the first one, if a rename has overtaken it."""
        return next((each for each in self.classes if each.name == name), self.classes[0])

    def unsearched(self) -> "Spec":
        """The spec as it is before a search takes up the paint."""
        return replace(self, classes=tuple(replace(each, examples=()) for each in self.classes))

    def rename_class(self, old: str, new: str) -> "Spec":
        def follow(each: ObjectClass) -> ObjectClass:
            if each.settings.inside == old:
                each = replace(each, settings=replace(each.settings, inside=new))
            return replace(each, name=new) if each.name == old else each

        return replace(
            self,
            classes=tuple(map(follow, self.classes)),
            corrections=self.corrections.rename_class(old, new),
            network=self.network and self.network.rename_class(old, new),
            filters=_rename(self.filters, old, new),
            thresholds=_rename(self.thresholds, old, new),
        )

    def following(self, request: Request) -> "Spec":
        """These classes, with all else that a saved search holds."""
        corrections = Corrections(checks=request.checks).change(request.marks)
        shared = "cutoff", "within", "network", "filters", "thresholds", "rois"
        return Spec(self.classes, corrections, **{name: getattr(request, name) for name in shared})

    def request(self, collection: Collection | None, measured: Request | None) -> Request:
        """The request for the engine, with what an earlier one has `measured` in the images."""
        names, earlier = [each.name for each in self.searched], measured.marks if measured else ()
        features = {mark.key: mark.features for mark in earlier}
        # A mark that stays is handed on as it is, since a copy would have to hash its mask again.
        unchanged = {_get_verdict(mark): mark for mark in earlier}
        marks = tuple(
            unchanged.get(_get_verdict(mark))
            or replace(mark, features=features.get(mark.key, mark.features))
            for mark in self.corrections.marks.values()
            if mark.grade < 0 or mark.class_name in names
        )
        return Request(
            tuple(each.for_engine(collection) for each in self.searched),
            within=self.within,
            cutoff=self.cutoff,
            marks=marks,
            checks=self.corrections.checks,
            scales=measured.scales if measured else None,
            network=self.network,
            filters=tuple(each for each in self.filters if each.class_name in (None, *names)),
            thresholds=tuple(each for each in self.thresholds if each.class_name in (None, *names)),
            rois=self.rois,
        )


def _get_verdict(mark: Mark) -> object:
    return mark.key, mark.grade, mark.class_name, mark.is_asked, mark.is_outline_wrong


def _rename(things: Iterable[T], old: str, new: str) -> tuple[T, ...]:
    return tuple(replace(e, class_name=new) if e.class_name == old else e for e in things)


def _select(mapping: Mapping[Any, Any], keys: Container[Any]) -> dict[Any, Any]:
    return {key: value for key, value in mapping.items() if key in keys}
