"""The current class's search settings, as the sliders see them."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from psygnal import Signal

from napari_bpt_retrieval import TAUGHT_TERMS, Collection, Method, SearchSettings
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.plugin.model.classes import Classes, ObjectClass
from napari_bpt_retrieval.plugin.model.notices import Notices

K = TypeVar("K")
V = TypeVar("V")

_STRONGEST = 2.0  # the weight of a taught term whose slider is at its end


class Tuning:
    """Edits the settings of whichever class is current."""

    changed = Signal()
    #: The user changed a setting, so results should follow.
    edited = Signal()

    def __init__(self, notices: Notices, classes: Classes) -> None:
        self._notices, self._classes = notices, classes
        classes.changed.connect(self.changed.emit)

    @property
    def settings(self) -> SearchSettings:
        return self._classes.current.settings

    @property
    def in_force(self) -> SearchSettings:
        """The settings, with learned weights on the sliders that the user has not moved."""
        return self.settings.over(self._classes.current.learned)

    def weights(self, label: int, method: Method) -> dict[str, float]:
        """A label's sliders, from 0 to 1. Scaling them to a sum of 1 would move other sliders."""
        settings = self.in_force
        weights = settings.starting_weights(method) | dict(settings.label_weights.get(label, {}))
        total = self._full_weight(label, method)
        shown = {each.name: weights[each.name] / total for each in method.descriptors}
        return shown | {
            name: settings.strength_of(name, label) / _STRONGEST for name in TAUGHT_TERMS
        }

    def _full_weight(self, label: int, method: Method) -> float:
        """The weight of a descriptor whose slider is at its end."""
        starting, own = (
            self.settings.starting_weights(method),
            self.settings.label_weights.get(label, {}),
        )
        if own.keys() >= starting.keys() and max(own[name] for name in starting) <= 1:
            return 1.0
        return sum(starting.values()) or 1.0

    def edit(self, **changes: Any) -> None:
        try:
            self._classes.current.settings = replace(self.settings, **changes)
        except SettingsError as error:
            self._notices.error("settings", error)
            self.changed.emit()
            return
        self._notices.clear("settings")
        self.changed.emit()
        self.edited.emit()

    def set_weight(
        self, descriptor: str, value: float, labels: Iterable[int], method: Method
    ) -> None:
        by_label = dict(self.settings.label_weights)
        for label in labels:
            full = _STRONGEST if descriptor in TAUGHT_TERMS else self._full_weight(label, method)
            by_label[label] = {**by_label.get(label, {}), descriptor: value * full}
        self.edit(label_weights=by_label)

    def set_missing_cost(self, value: float, labels: Iterable[int]) -> None:
        costs = {**self.settings.label_missing_costs, **dict.fromkeys(labels, value)}
        self.edit(label_missing_costs=costs)

    def channel_weight(self, channel: str) -> float:
        return self.settings.channel_weights.get(channel, 1.0)

    def set_channel_weight(self, channel: str, value: float) -> None:
        self.edit(channel_weights={**self.settings.channel_weights, channel: value})

    def name_part(self, label: int, name: str) -> None:
        others = {key: own for key, own in self.settings.part_names.items() if key != label}
        self.edit(part_names=others | ({label: name} if name.strip() else {}))

    def set_required(self, label: int, required: bool) -> None:
        self.edit(required=self.settings.required - {label} | ({label} if required else set()))

    def set_locked(self, descriptor: str, locked: bool) -> None:
        names = self.settings.locked - {descriptor} | ({descriptor} if locked else set())
        self.edit(locked=names)

    def adopt_pieces_as_examples(self) -> None:
        """Like an edit, for paint that is about to change and so will be searched anyway."""
        self._classes.current.settings = replace(self.settings, pieces_are_examples=True)
        self.changed.emit()

    def show_learned(self, by_class: Mapping[ObjectClass, SearchSettings]) -> None:
        for each, settings in by_class.items():
            each.learned = settings
        self.changed.emit()

    def reset(self) -> None:
        """Go back to the defaults, and to what the marks teach."""
        current = self._classes.current
        current.settings, current.learned = current.defaults, SearchSettings()
        self.changed.emit()
        self.edited.emit()

    def set_defaults(self, target: ObjectClass, defaults: SearchSettings) -> None:
        target.settings = target.defaults = defaults
        self.changed.emit()


def fitted(
    settings: SearchSettings, labels: Iterable[int], collection: Collection
) -> SearchSettings:
    """The settings, less those for erased regions or for another index."""
    painted = set(labels)
    known = {*(each.name for each in collection.method.descriptors), *TAUGHT_TERMS}
    by_label = _only(settings.label_weights, painted)
    return replace(
        settings,
        weights=_only(settings.weights, known),
        label_weights={label: _only(weights, known) for label, weights in by_label.items()},
        label_missing_costs=_only(settings.label_missing_costs, painted),
        part_names=_only(settings.part_names, painted),
        required=settings.required & painted,
        locked=settings.locked & known,
        channel_weights=_only(settings.channel_weights, collection.channels),
    )


def _only(mapping: Mapping[K, V], keys: Container[K]) -> dict[K, V]:
    return {key: value for key, value in mapping.items() if key in keys}
