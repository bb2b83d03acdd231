"""The search settings as the sliders see them."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from psygnal import Signal

from napari_bpt_retrieval import Method, SearchSettings
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.plugin.model.notices import Notices

K = TypeVar("K")
V = TypeVar("V")


class Tuning:
    changed = Signal()
    #: The user changed a setting, so results should follow.
    edited = Signal()

    def __init__(self, notices: Notices) -> None:
        self.settings = SearchSettings()
        self._defaults = self.settings
        self._before_learning: SearchSettings | None = None
        self._notices = notices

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
            self.settings = replace(self.settings, **changes)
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

    def learn(self, settings: SearchSettings) -> None:
        self._before_learning = self._before_learning or self.settings
        self.adopt(settings)

    def adopt(self, settings: SearchSettings) -> None:
        self.settings = settings
        self.changed.emit()

    def reset(self) -> None:
        """Go back to before the first Refine, or else to the defaults."""
        settings, self._before_learning = self._before_learning or self._defaults, None
        self.adopt(settings)

    def start_over(self, defaults: SearchSettings | None = None) -> None:
        self._defaults, self._before_learning = defaults or SearchSettings(), None
        self.adopt(self._defaults)

    def fitted(
        self, labels: Iterable[int], method: Method, channels: Iterable[str]
    ) -> SearchSettings:
        """The settings, less those for erased regions or for another index."""
        settings, painted, indexed = self.settings, set(labels), set(channels)
        known = {descriptor.name for descriptor in method.descriptors}
        by_label = _only(settings.label_weights, painted)
        return replace(
            settings,
            weights=_only(settings.weights, known),
            label_weights={label: _only(weights, known) for label, weights in by_label.items()},
            label_missing_costs=_only(settings.label_missing_costs, painted),
            required=settings.required & painted,
            locked=settings.locked & known,
            channel_weights=_only(settings.channel_weights, indexed),
            # The dock hands over the outlined reading itself.
            exact_paint=True,
            reading=0,
        )


def _only(mapping: Mapping[K, V], keys: Container[K]) -> dict[K, V]:
    return {key: value for key, value in mapping.items() if key in keys}
