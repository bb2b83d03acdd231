"""From options to settings. The settings' own classes supply the help."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_bpt_retrieval.engine.errors import SettingsError

Folder = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="The folder of images.", show_default=False)
]
IndexDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the index is, if not in FOLDER/.bpt-index."),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where the networks run: auto, cpu, cuda, cuda:N or mps."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def setting_option(settings: Any, name: str, *flags: str, metavar: str | None = None) -> Any:
    """The option for a field of a settings class."""
    (field,) = (field for field in fields(settings) if field.name == name)
    return typer.Option(*flags, metavar=metavar, help=field.metadata["help"], show_default=False)


def given(**values: Any) -> dict[str, Any]:
    """The values of the options that were used."""
    return {name: value for name, value in values.items() if value is not None}


def listed(texts: Sequence[str]) -> list[str]:
    """The items of an option that may be repeated, or hold several with commas between."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def numbers_by_name(option: str, texts: Sequence[str] | None) -> dict[str, float]:
    """Parse NAME=NUMBER items. A bare number goes under the empty name."""
    numbers = {}
    for item in listed(texts or ()):
        name, _, number = item.rpartition("=")
        try:
            numbers[name] = float(number)
        except ValueError:
            raise SettingsError(f"{option} {item} does not end in a number. See --help.") from None
    return numbers


def label_number(option: str, text: str) -> int:
    if not text.isdecimal():
        raise SettingsError(f"{option} needs the number of a label, not {text!r}. See --help.")
    return int(text)


def merged_weights(
    texts: Sequence[str] | None,
    shared: Mapping[str, float],
    by_label: Mapping[int, Mapping[str, float]],
) -> dict[str, Any]:
    """`weights` and `label_weights`, after [LABEL:]NAME=WEIGHT items."""
    weights = dict(shared)
    label_weights = {label: dict(own) for label, own in by_label.items()}
    for key, weight in sorted(numbers_by_name("--weight", texts).items(), key=_names_a_label):
        label, _, name = key.rpartition(":")
        if label:
            label_weights.setdefault(label_number("--weight", label), {})[name] = weight
            continue
        weights[name] = weight
        for own in label_weights.values():  # or a saved search's would silently win
            own.pop(name, None)
    return {"weights": weights, "label_weights": label_weights}


def merged_missing_costs(
    texts: Sequence[str] | None, by_label: Mapping[int, float]
) -> dict[str, Any]:
    """`missing_cost` and `label_missing_costs`, after [LABEL=]COST items."""
    costs = numbers_by_name("--missing-cost", texts)
    shared = costs.pop("", None)
    own = {label_number("--missing-cost", label): cost for label, cost in costs.items()}
    kept = dict(by_label) if shared is None else {}
    return given(missing_cost=shared, label_missing_costs=kept | own)


def _names_a_label(item: tuple[str, float]) -> bool:
    return ":" in item[0]
