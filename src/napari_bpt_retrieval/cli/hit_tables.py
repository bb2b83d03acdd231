"""Hits as a table or as JSON."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.cli.console import show_table
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.frontend import PLAIN_CLASS, ImageKey

if TYPE_CHECKING:
    import pandas as pd

_PartNames = Mapping[str, Mapping[int, str]]
_IN_ANY_LOCALE = "utf-8", "surrogateescape"  # how JSON spells a file's name


def show_hits(hits: Sequence[Hit], part_names: _PartNames) -> None:
    boxes = [hit.box for hit in hits]
    columns = {
        "id": [str(number) for number in range(1, len(hits) + 1)],
        "distance": [f"{hit.distance:.4f}" for hit in hits],
        "class": [hit.class_name * (hit.class_name != PLAIN_CLASS) for hit in hits],
        "file": [hit.image[0] for hit in hits],
        "scene": [hit.scene for hit in hits],
        "plane": [" ".join(map(str, hit.plane)) for hit in hits],
        "slices": [_format_span(box, -3) if box[4:] else "" for box in boxes],
        "rows": [_format_span(box, -2) for box in boxes],
        "columns": [_format_span(box, -1) for box in boxes],
        "missing labels": [
            " ".join(str(r.label) for r in hit.regions if r.missing)
            if len(part_names[hit.class_name]) > 1
            else ""
            for hit in hits
        ],
        "mark": [hit.verdict.removeprefix("unmarked") for hit in hits],
        "probability": [f"{hit.probability:.2f}" for hit in hits],
    }
    used = [[title, *cells] for title, cells in columns.items() if any(cells)]
    show_table(list(zip(*used, strict=True)) or [["No hits."]])


def _format_span(box: Sequence[int], axis: int) -> str:
    return f"{box[len(box) // 2 + axis]}:{box[axis]}"


def show_frame(table: "pd.DataFrame", *, as_json: bool) -> None:
    if as_json:
        print(table.to_json(orient="records", indent=2))
        return
    rows = table.round(3).astype(object).where(table.notna(), "").to_numpy().tolist()
    show_table([list(table.columns), *([str(cell) for cell in row] for row in rows)])


def show_hits_as_json(hits: Sequence[Hit], part_names: _PartNames) -> None:
    rows = [_describe_hit(n, hit, part_names[hit.class_name]) for n, hit in enumerate(hits, 1)]
    print(json.dumps(rows, indent=2))


def read_images(file: Path) -> frozenset[ImageKey]:
    """The images of the hits that `show_hits_as_json` printed."""
    try:
        hits = json.loads(file.read_bytes())
        return frozenset(
            (os.fsdecode(hit["path"].encode(*_IN_ANY_LOCALE)), tuple(hit["plane"])) for hit in hits
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise SettingsError(
            f"Cannot read hits from {file}. Give --within the output of an earlier --json."
        ) from error


def _describe_hit(number: int, hit: Hit, part_names: Mapping[int, str]) -> dict[str, Any]:
    return {
        "id": number,
        "path": os.fsencode(hit.path.as_posix()).decode(*_IN_ANY_LOCALE),
        "scene": hit.scene,
        "plane": list(hit.plane),
        "distance": float(hit.distance),
        "probability": float(hit.probability),
        "class": hit.class_name,
        "is_example": hit.is_example,
        "is_checked": hit.is_checked,
        "box": [int(edge) for edge in hit.box],
        "grade": float(hit.grade),
        "regions": [
            {
                "label": int(region.label),
                "part": part_names[region.label],
                "missing": bool(region.missing),
                "distance": float(region.distance),
                "terms": {name: float(value) for name, value in region.terms.items()},
            }
            for region in hit.regions
        ],
    }
