"""Measurements of hits, and writing tables."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval.engine.export.placing import by_file, readable
from napari_bpt_retrieval.engine.images import Picture, Plane, PlaneInfo
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Hit

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")
_SQUARE = 1e-3  # how far the sides of a pixel may differ for a length in pixels to have one in µm


def measurements(hits: Sequence[Hit]) -> list[Row]:
    """A row for each hit: where it is, its size, its raw intensities, and why it matched."""
    rows = []
    for number, hit, info, pictures in _with_pixels(hits):
        missing = sorted({region.label for region in hit.regions if region.missing})
        row = _identity(number, hit) | {
            "distance": float(hit.distance),
            "probability": float(hit.probability),
            "verdict": verdict(hit),
            "grade": float(hit.grade),
            "missing_labels": " ".join(map(str, missing)),
        }
        rows.append(row | _measured(hit, hit.crop() > 0, info, pictures) | _terms(hit.regions))
    return sorted(rows, key=lambda row: row["id"])


def region_measurements(hits: Sequence[Hit]) -> list[Row]:
    """A row for each query label that each hit has."""
    rows = []
    for number, hit, info, pictures in _with_pixels(hits):
        crop = hit.crop()
        for label in np.unique(crop[crop > 0]).tolist():
            terms = _terms([region for region in hit.regions if region.label == label])
            measured = _measured(hit, crop == label, info, pictures)
            rows.append(_identity(number, hit) | {"label": label} | measured | terms)
    return sorted(rows, key=lambda row: row["id"])


def verdict(hit: Hit) -> str:
    if hit.is_checked:
        return "checked"
    if hit.grade:
        return "accepted" if hit.grade > 0 else "rejected"
    return "example" if hit.is_example else "unmarked"


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write rows that may differ in their columns, as images differ in their channels."""
    columns = dict.fromkeys(["file", "plane"] if not rows else (key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({key: _as_text(value, key) for key, value in row.items()})
    content = text.getvalue()
    # Without a byte order mark, Excel reads other scripts in the system's code page.
    path.write_bytes(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _as_text(value: Any, column: str) -> Any:
    """Keep a spreadsheet from running a name. With "./", it still names the same file."""
    if not (isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value[:1].isspace())):
        return value
    return ("./" if column == "file" else "'") + value


def _with_pixels(hits: Sequence[Hit]) -> Iterator[tuple[int, Hit, PlaneInfo, list[Picture]]]:
    """Each hit's box and a rim of one pixel, by slice. File by file, so each is decoded once."""
    for numbered in by_file(hits).values():
        source = numbered[0][1].open_source()
        for number, hit in sorted(numbered, key=lambda pair: (pair[1].plane, pair[1].box)):
            planes = [hit.plane]
            if hit.stack:
                planes = [hit.stack.plane_at(z) for z in range(hit.box[0], hit.box[3])]
            info = source.info(planes[0])
            around = np.clip(np.add(hit.window, (-1, -1, 1, 1)), 0, info.shape * 2).tolist()
            yield number, hit, info, [source.read(plane, tuple(around)) for plane in planes]


def _identity(number: int, hit: Hit) -> Row:
    row = {
        "id": number,
        "file": readable(hit.path.as_posix()),
        "plane": plane_text(hit.plane),
        "class": hit.class_name,
    }
    return row | {"scene": hit.scene} if hit.scene else row


def plane_text(plane: Plane) -> str:
    return " ".join(map(str, plane))


def _measured(hit: Hit, mask: NDArray[np.bool_], info: PlaneInfo, pictures: list[Picture]) -> Row:
    if not mask.any():
        return {"volume_voxels" if hit.stack else "area_px": 0}
    row = _volume_geometry(hit, mask, hit.stack) if hit.stack else _geometry(hit, mask, info)
    top, left = (min(edge, 1) for edge in hit.window[:2])
    masks = np.zeros((len(pictures), *pictures[0].shape), bool)
    masks[:, top : top + mask.shape[-2], left : left + mask.shape[-1]] = mask
    row["on_border"] |= any(map(_touches_a_gap, masks, pictures))
    return row | _intensities(masks, info, pictures)


def _touches_a_gap(mask: NDArray[np.bool_], picture: Picture) -> bool:
    """Whether it may go on where there are no pixels, as beyond a mosaic's scanned area."""
    if picture.valid is None:
        return False
    rim = ndimage.binary_dilation(mask) & ~ndimage.binary_fill_holes(mask)
    return bool((rim & ~picture.valid).any())


def _volume_geometry(hit: Hit, mask: NDArray[np.bool_], stack: Stack) -> Row:
    own = Mask.around(mask.view(np.uint8), hit.box[:3])
    centre = np.add(ndimage.center_of_mass(own.labels), own.corner).tolist()
    voxel = None
    if stack.pixel_size and stack.z_spacing:
        voxel = stack.z_spacing * stack.pixel_size[0] * stack.pixel_size[1]
    return {
        **dict(zip(("front", "top", "left", "back", "bottom", "right"), own.box, strict=True)),
        **dict(zip(("centre_slice", "centre_row", "centre_column"), centre, strict=True)),
        "volume_voxels": own.area,
        "volume_um3": voxel and voxel * own.area,
        "on_border": bool(np.equal(own.box, (0, 0, 0, stack.depth, *stack.shape)).any()),
    }


def _geometry(hit: Hit, mask: NDArray[np.bool_], info: PlaneInfo) -> Row:
    from skimage.measure import regionprops  # slow to import

    (region,) = regionprops(mask.view(np.uint8))  # type: ignore[no-untyped-call]
    origin = hit.box[:2]
    top, left, bottom, right = np.add(region.bbox, origin * 2).tolist()
    centre_row, centre_column = np.add(region.centroid, origin).tolist()
    lengths = {
        "perimeter": float(region.perimeter),
        "major_axis": float(region.axis_major_length),
        "minor_axis": float(region.axis_minor_length),
    }
    size = info.pixel_size
    side = size[0] if size and math.isclose(*size, rel_tol=_SQUARE) else None
    return {
        "top": top,
        "left": left,
        "bottom": bottom,
        "right": right,
        "centre_row": centre_row,
        "centre_column": centre_column,
        "area_px": int(region.num_pixels),
        "area_um2": size and float(region.num_pixels * size[0] * size[1]),
        **{f"{name}_px": length for name, length in lengths.items()},
        **{f"{name}_um": side and side * length for name, length in lengths.items()},
        "eccentricity": float(region.eccentricity),
        "solidity": float(region.solidity),
        "on_border": top == 0 or left == 0 or bottom == info.shape[0] or right == info.shape[1],
    }


def _intensities(masks: NDArray[np.bool_], info: PlaneInfo, pictures: list[Picture]) -> Row:
    row: Row = {}
    inside = np.concatenate(
        [
            picture.values[mask if picture.valid is None else mask & picture.valid]
            for mask, picture in zip(masks, pictures, strict=True)
        ]
    )
    for channel, name in enumerate(info.channel_names if len(inside) else ()):
        values = inside[:, channel]
        if info.negated_from is not None:
            values = info.negated_from - values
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
