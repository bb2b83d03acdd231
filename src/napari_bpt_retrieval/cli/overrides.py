"""How the options of `search` change a request: its limits, its settings and its tables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from napari_bpt_retrieval import Filter, Request, Results, SearchSettings, Threshold
from napari_bpt_retrieval.cli.hit_tables import read_images
from napari_bpt_retrieval.cli.options import select_given, split_items
from napari_bpt_retrieval.errors import SettingsError

_ROI_SUFFIXES = (".geojson", ".json", ".tif", ".tiff", ".png")


def apply_options(request: Request, options: Mapping[str, Any]) -> Request:
    """Return the request with whatever the options give in place of its own."""
    inside = _parse_pairs("--inside", options["inside"])
    parents = {request.class_named(name): parent for name, parent in inside}
    classes = tuple(
        replace(each, settings=_override(each.settings, options, parents.get(each.name)))
        for each in request.classes
    )
    names = [each.name for each in classes]
    changes = {name: options[name] for name in ("top", "per_image", "cutoff")} | {
        "within": options["within"] and read_images(Path(options["within"])),
        "filters": [_parse_filter(text, names) for text in options["keep"] or ()],
        "thresholds": [_parse_threshold(text, names) for text in options["positive"] or ()],
    }
    request = replace(request, classes=classes, **select_given(changes, Request))
    return request if request.cutoff is None else replace(request, top=options["top"])


def _override(
    settings: SearchSettings, options: Mapping[str, Any], parent: str | None
) -> SearchSettings:
    costs = dict(_parse_numbers("--missing-cost", options["missing_cost"]))
    cost = costs.pop("", None)
    kept_costs = settings.label_missing_costs if cost is None else {}
    label_costs = {_parse_label("--missing-cost", label): own for label, own in costs.items()}
    channel_weights = dict(_parse_numbers("--channel-weight", options["channel_weight"]))
    named = _parse_pairs("--part-name", options["part_name"])
    part_names = {_parse_label("--part-name", label): name for label, name in named}
    required = [_parse_label("--required", label) for label in split_items(options["required"])]
    parsed = {
        "missing_cost": cost,
        "label_missing_costs": {**kept_costs, **label_costs},
        "channel_weights": {**settings.channel_weights, **channel_weights},
        "part_names": {**settings.part_names, **part_names},
        "locked": frozenset(split_items(options["lock"])) or None,
        "required": frozenset(required) or None,
        "inside": parent,
    }
    parsed |= _merge_weights(settings, options["weight"])
    return replace(settings, **select_given({**options, **parsed}, SearchSettings))


def _merge_weights(settings: SearchSettings, texts: Sequence[str] | None) -> dict[str, Any]:
    """Return `weights` and `label_weights`, after [LABEL:]NAME=WEIGHT items."""
    weights = dict(settings.weights)
    label_weights = {label: dict(own) for label, own in settings.label_weights.items()}
    for key, weight in sorted(_parse_numbers("--weight", texts), key=lambda item: ":" in item[0]):
        label, _, name = key.rpartition(":")
        if label:
            label_weights.setdefault(_parse_label("--weight", label), {})[name] = weight
            continue
        weights[name] = weight
        for own in label_weights.values():  # or a saved search's would silently win
            own.pop(name, None)
    return {"weights": weights, "label_weights": label_weights}


def _parse_filter(text: str, classes: Sequence[str]) -> Filter:
    name, column, limits = _split("--keep", text, classes)
    ends = limits.split("..", 1) if ".." in limits else (limits, limits)
    low, high = (_parse_number("--keep", text, end) if end else None for end in ends)
    return Filter(column, low, high, name)


def _parse_threshold(text: str, classes: Sequence[str]) -> Threshold:
    name, column, value = _split("--positive", text, classes)
    return Threshold(column, _parse_number("--positive", text, value), class_name=name)


def _split(option: str, text: str, classes: Sequence[str]) -> tuple[str | None, str, str]:
    """A channel's name may hold a colon, so only a class's name is taken for one."""
    name = next((each for each in classes if text.startswith(f"{each}:")), None)
    column, _, value = text.removeprefix(f"{name}:" if name else "").rpartition("=")
    if not column:
        raise SettingsError(f"{option} {text} is not a column, = and a number. See --help.")
    return name, column, value


def _parse_pairs(option: str, texts: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    for item in split_items(texts):
        key, is_pair, value = item.partition("=")
        if not is_pair:
            raise SettingsError(f"{option} {item} has no =. See --help.")
        yield key, value


def _parse_numbers(option: str, texts: Sequence[str] | None) -> Iterator[tuple[str, float]]:
    """Parse NAME=NUMBER items. A bare number has an empty name."""
    for item in split_items(texts):
        name, _, number = item.rpartition("=")
        yield name, _parse_number(option, item, number)


def _parse_number(option: str, item: str, number: str) -> float:
    try:
        return float(number)
    except ValueError:
        raise SettingsError(f"{option} {item} does not end in a number. See --help.") from None


def _parse_label(option: str, text: str) -> int:
    if not text.isdecimal():
        raise SettingsError(f"{option} needs the number of a label, not {text!r}. See --help.")
    return int(text)


def add_rois(folder: Path, results: Results) -> Results:
    """Give each image the regions in the file that has its name, with or without its suffix."""
    earlier = results
    for path in dict.fromkeys(path for path, _ in results.searched_images):
        stem = re.sub(r"\.ome$", "", path.removesuffix(PurePosixPath(path).suffix))
        files = (
            folder / f"{name}{suffix}" for name in (path, stem) for suffix in ("", *_ROI_SUFFIXES)
        )
        if file := next((f for f in files if f.suffix in _ROI_SUFFIXES and f.is_file()), None):
            results = results.with_rois(path, file)
    if results is earlier:
        raise SettingsError(f"No label image or GeoJSON file in {folder} has the name of an image.")
    return results
