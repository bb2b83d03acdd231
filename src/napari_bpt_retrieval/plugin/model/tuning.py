"""The current class's search settings, as the sliders see them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from napari_bpt_retrieval import Method, SearchSettings
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.frontend import FEEDBACK_TERMS
from napari_bpt_retrieval.plugin.model.state import State

_STRONGEST = 2.0  # the weight of a taught term whose slider is at its end


def in_force(state: State) -> SearchSettings:
    """The settings, with learned weights on the sliders that the user has not moved."""
    own, learned = state.current, state.outcome.results.class_settings if state.outcome else {}
    return own.settings.over(learned.get(own.name, SearchSettings()))


def weights(state: State, method: Method) -> dict[str, float]:
    """The selected region's sliders, from 0 to 1. A sum of 1 would make one move the others."""
    settings, label = in_force(state), state.query.label
    own = settings.starting_weights(method) | dict(settings.label_weights.get(label, {}))
    total = _find_full_weight(state.current.settings, label, method)
    shown = {each.name: own[each.name] / total for each in method.descriptors}
    return shown | {name: settings.strength_of(name, label) / _STRONGEST for name in FEEDBACK_TERMS}


def channel_weight(state: State, channel: str) -> float:
    """Unless the user has set one, it is 0 for a channel that the search leaves out."""
    own, searched = state.current, state.outcome.results.searched_channels if state.outcome else {}
    is_searched = channel in searched.get(own.name, [channel])
    return own.settings.channel_weights.get(channel, float(is_searched))


def edit(state: State, **changes: Any) -> State:
    try:
        settings = replace(state.current.settings, **changes)
    except SettingsError as error:
        return state.warn("settings", error)
    return state.with_class(state.current.name, settings=settings).clear("settings")


def edit_all(state: State, **changes: Any) -> State:
    """Set what is true of the images, and so of every class."""
    for each in state.spec.classes:
        state = state.with_class(each.name, settings=replace(each.settings, **changes))
    return state


def set_entries(state: State, name: str, keys: Iterable[object], value: object) -> State:
    """Change a setting that has a value for each label or channel. None takes the value away."""
    entries = {**getattr(state.current.settings, name), **dict.fromkeys(keys, value)}
    return edit(state, **{name: {key: own for key, own in entries.items() if own is not None}})


def set_member(state: State, name: str, member: object, on: bool) -> State:
    """Change a setting that is a set, such as the required labels."""
    members = getattr(state.current.settings, name)
    return edit(state, **{name: members | {member} if on else members - {member}})


def set_weight(
    state: State, descriptor: str, value: float, labels: Iterable[int], method: Method
) -> State:
    settings = state.current.settings
    by_label, is_taught = dict(settings.label_weights), descriptor in FEEDBACK_TERMS
    for label in labels:
        full = _STRONGEST if is_taught else _find_full_weight(settings, label, method)
        by_label[label] = {**by_label.get(label, {}), descriptor: value * full}
    return edit(state, label_weights=by_label)


def reset(state: State) -> State:
    """Go back to the defaults, and to what the marks teach."""
    return state.with_class(state.current.name, settings=state.current.defaults)


def _find_full_weight(settings: SearchSettings, label: int, method: Method) -> float:
    """The weight of a descriptor whose slider is at its end."""
    starting, own = settings.starting_weights(method), settings.label_weights.get(label, {})
    if own.keys() >= starting.keys() and max(own[name] for name in starting) <= 1:
        return 1.0
    return sum(starting.values()) or 1.0
