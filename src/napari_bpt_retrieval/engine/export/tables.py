"""Measurements of hits, and counts per image."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.export.placing import by_file, readable
from napari_bpt_retrieval.engine.images import Picture, Plane, PlaneInfo
from napari_bpt_retrieval.engine.search import Hit

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")


def measurements(hits: Sequence[Hit]) -> list[Row]:
    """A row for each hit: where it is, its size, its raw intensities, and why it matched."""
    rows = []
    for number, hit, info, picture in _with_pixels(hits):
        missing = sorted({region.label for region in hit.regions if region.missing})
        row = _identity(number, hit) | {
            "distance": float(hit.distance),
            "verdict": verdict(hit),
            "grade": float(hit.grade),
            "missing_labels": " ".join(map(str, missing)),
        }
        rows.append(row | _measured(hit, hit.crop() > 0, info, picture) | _terms(hit.regions))
    return sorted(rows, key=lambda row: row["id"])


def region_measurements(hits: Sequence[Hit]) -> list[Row]:
    """A row for each query label that each hit has."""
    rows = []
    for number, hit, info, picture in _with_pixels(hits):
        crop = hit.crop()
        for label in np.unique(crop[crop > 0]).tolist():
            terms = _terms([region for region in hit.regions if region.label == label])
            measured = _measured(hit, crop == label, info, picture)
            rows.append(_identity(number, hit) | {"label": label} | measured | terms)
    return sorted(rows, key=lambda row: row["id"])


def counts(hits: Sequence[Hit], images: Sequence[tuple[Any, Plane]]) -> list[Row]:
    """The number of hits in each plane that has any, and in each of `images`."""
    found = Counter({(Path(path).as_posix(), tuple(plane)): 0 for path, plane in images})
    found.update((hit.path.as_posix(), hit.plane) for hit in hits)
    return [
        {"file": readable(path), "plane": _plane_text(plane), "count": count}
        for (path, plane), count in sorted(found.items())
    ]


def verdict(hit: Hit) -> str:
    return "accepted" if hit.grade > 0 else "rejected" if hit.grade < 0 else "unmarked"


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write rows that may differ in their columns, as images differ in their channels."""
    columns = dict.fromkeys(["file", "plane"] if not rows else (key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for row in rows:
        # "./" keeps a spreadsheet from running the name, and it still names the same file.
        risky = row["file"].lstrip().startswith(_FORMULA_STARTS) or row["file"][:1].isspace()
        writer.writerow(row | {"file": "./" + row["file"]} if risky else row)
    content = text.getvalue()
    # Without a byte order mark, Excel reads other scripts in the system's code page.
    path.write_bytes(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _with_pixels(hits: Sequence[Hit]) -> Iterator[tuple[int, Hit, PlaneInfo, Picture]]:
    """File by file, so that each is decoded once."""
    for numbered in by_file(hits).values():
        source = numbered[0][1].open_source()
        for number, hit in sorted(numbered, key=lambda pair: (pair[1].plane, pair[1].box)):
            yield number, hit, source.info(hit.plane), source.read(hit.plane, hit.box)


def _identity(number: int, hit: Hit) -> Row:
    return {"id": number, "file": readable(hit.path.as_posix()), "plane": _plane_text(hit.plane)}


def _plane_text(plane: Plane) -> str:
    return " ".join(map(str, plane))


def _measured(hit: Hit, mask: NDArray[np.bool_], info: PlaneInfo, picture: Picture) -> Row:
    area = int(mask.sum())
    if not area:
        return {"area_px": 0}
    by_row, by_column = mask.sum(axis=1), mask.sum(axis=0)
    rows, columns = np.flatnonzero(by_row), np.flatnonzero(by_column)
    top, left = hit.box[:2]
    row: Row = {
        "top": int(top + rows[0]),
        "left": int(left + columns[0]),
        "bottom": int(top + rows[-1] + 1),
        "right": int(left + columns[-1] + 1),
        "centre_row": float(top + np.average(rows, weights=by_row[rows])),
        "centre_column": float(left + np.average(columns, weights=by_column[columns])),
        "area_px": area,
        "area_um2": info.pixel_size and area * info.pixel_size[0] * info.pixel_size[1],
    }
    inside = mask if picture.valid is None else mask & picture.valid
    for channel, name in enumerate(info.channel_names if inside.any() else ()):
        values = picture.values[..., channel][inside]
        total = float(values.sum(dtype=np.float64))
        row |= {
            f"mean_{name}": total / values.size,
            f"min_{name}": values.min().item(),
            f"max_{name}": values.max().item(),
            f"sum_{name}": total,
        }
    return row


def _terms(regions: Sequence[Any]) -> Row:
    totals: dict[str, float] = {}
    for region in regions:
        for name, value in region.terms.items():
            column = f"distance_{name.replace(' ', '_')}"
            totals[column] = totals.get(column, 0.0) + float(value)
    return totals
