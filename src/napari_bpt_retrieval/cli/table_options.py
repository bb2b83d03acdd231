"""The options that shape the tables: filters, thresholds, drawn regions and groups."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import typer

from napari_bpt_retrieval import Filter, Results, Threshold
from napari_bpt_retrieval.cli.options import given, label_number, listed
from napari_bpt_retrieval.engine.errors import SettingsError

_ROI_SUFFIXES = (".geojson", ".json", ".tif", ".tiff", ".png")

Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[CLASS:]COLUMN=LOW..HIGH",
        help="Keep only the objects in this range, such as area_px=50.. or on_border=0.",
    ),
]
Positive = Annotated[
    list[str] | None,
    typer.Option(metavar="[CLASS:]COLUMN=VALUE", help="Call objects positive from this value on."),
]
Rois = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help="Regions to count in: label images or GeoJSON, named as the images."
    ),
]
By = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Print sums by folder, well, site, time or file, not hits."),
]


def pairs(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    """Parse KEY=VALUE items."""
    if wrong := [text for text in listed(texts or ()) if "=" not in text]:
        raise SettingsError(f"{option} {wrong[0]} has no =. See --help.")
    return dict(text.split("=", 1) for text in listed(texts or ()))


def part_names(texts: Sequence[str]) -> dict[int, str]:
    return {label_number("--part-name", k): v for k, v in pairs("--part-name", texts).items()}


def criteria(
    keep: Sequence[str] | None, positive: Sequence[str] | None, classes: Sequence[str]
) -> dict[str, Any]:
    """The request's `filters` and `thresholds`, where they are given."""
    filters, thresholds = [], []
    for text in keep or ():
        name, column, limits = _split(text, classes)
        low, high = limits.split("..", 1) if ".." in limits else (limits, limits)
        ends = [_number("--keep", text, end) if end else None for end in (low, high)]
        filters.append(Filter(column, ends[0], ends[1], name))
    for text in positive or ():
        name, column, value = _split(text, classes)
        thresholds.append(Threshold(column, _number("--positive", text, value), class_name=name))
    return given(filters=filters or None, thresholds=thresholds or None)


def with_rois_in(folder: Path, results: Results) -> Results:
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


def _split(text: str, classes: Sequence[str]) -> tuple[str | None, str, str]:
    """A channel's name may hold a colon, so only a class's name is taken for one."""
    name = next((each for each in classes if text.startswith(f"{each}:")), None)
    column, _, value = text.removeprefix(f"{name}:" if name else "").rpartition("=")
    return name, column, value if column else "?"


def _number(option: str, text: str, number: str) -> float:
    try:
        return float(number)
    except ValueError:
        raise SettingsError(
            f"{option} {text} is not a column, = and a number. See --help."
        ) from None
