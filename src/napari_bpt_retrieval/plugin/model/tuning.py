"""The current class's search settings, as the sliders see them."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from psygnal import Signal

from napari_bpt_retrieval import Collection, Method, SearchSettings
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.plugin.model.classes import Classes, ObjectClass
from napari_bpt_retrieval.plugin.model.notices import Notices

K = TypeVar("K")
V = TypeVar("V")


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

    def weights(self, label: int, method: Method) -> dict[str, float]:
        """A label's weights, from 0 to 1. Scaling them to a sum of 1 would move other sliders."""
        own = self.settings.label_weights.get(label, {})
        given = {**self.settings.weights, **own}
        weights = {each.name: given.get(each.name, each.weight) for each in method.descriptors}
        as_set = own.keys() >= weights.keys() and max(weights.values()) <= 1
        total = 1 if as_set else sum(weights.values()) or 1
        return {name: weight / total for name, weight in weights.items()}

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
            by_label[label] = {**self.weights(label, method), descriptor: value}
        self.edit(label_weights=by_label)

    def set_missing_cost(self, value: float, labels: Iterable[int]) -> None:
        costs = {**self.settings.label_missing_costs, **dict.fromkeys(labels, value)}
        self.edit(label_missing_costs=costs)

    def channel_weight(self, channel: str) -> float:
        return self.settings.channel_weights.get(channel, 1.0)

    def set_channel_weight(self, channel: str, value: float) -> None:
        self.edit(channel_weights={**self.settings.channel_weights, channel: value})

    def set_required(self, label: int, required: bool) -> None:
        self.edit(required=self.settings.required - {label} | ({label} if required else set()))

    def set_locked(self, descriptor: str, locked: bool) -> None:
        names = self.settings.locked - {descriptor} | ({descriptor} if locked else set())
        self.edit(locked=names)

    def adopt_pieces_as_examples(self) -> None:
        """Like an edit, for paint that is about to change and so will be searched anyway."""
        self._classes.current.settings = replace(self.settings, pieces_are_examples=True)
        self.changed.emit()

    def learn(self, taught: ObjectClass, settings: SearchSettings) -> None:
        taught.before_learning, taught.settings = (
            taught.before_learning or taught.settings,
            settings,
        )
        self.changed.emit()

    def reset(self) -> None:
        """Go back to before the marks moved the sliders, or else to the defaults."""
        current = self._classes.current
        current.settings, current.before_learning = (
            current.before_learning or current.defaults,
            None,
        )
        self.changed.emit()
        self.edited.emit()

    def set_defaults(self, target: ObjectClass, defaults: SearchSettings) -> None:
        target.settings, target.defaults, target.before_learning = defaults, defaults, None
        self.changed.emit()


def fitted(
    settings: SearchSettings, labels: Iterable[int], collection: Collection
) -> SearchSettings:
    """The settings, less those for erased regions or for another index."""
    painted, known = set(labels), {each.name for each in collection.method.descriptors}
    by_label = _only(settings.label_weights, painted)
    return replace(
        settings,
        weights=_only(settings.weights, known),
        label_weights={label: _only(weights, known) for label, weights in by_label.items()},
        label_missing_costs=_only(settings.label_missing_costs, painted),
        required=settings.required & painted,
        locked=settings.locked & known,
        channel_weights=_only(settings.channel_weights, collection.channels),
    )


def _only(mapping: Mapping[K, V], keys: Container[K]) -> dict[K, V]:
    return {key: value for key, value in mapping.items() if key in keys}
