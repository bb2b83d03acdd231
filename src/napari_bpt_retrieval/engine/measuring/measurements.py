"""Measurements of hits and of their parts, from their files' own pixels."""

import itertools
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.images import Plane, Source
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.shapes import (
    Row,
    measure_flat,
    measure_volume,
    split_labels,
)
from napari_bpt_retrieval.engine.search import Hit

_SIZES = {"area_px": "area", "volume_voxels": "volume"}  # with their names in a ratio
_OF_PARTS = ("area_", "volume_", "mean_", "min_", "max_", "sum_")
_BLOCK = 1024  # pixels; the objects that start in one such square of a plane are read together


class Measurements(NamedTuple):
    """The measurements of one hit."""

    whole: Row
    parts: Mapping[int, Row]  # by label


@dataclass(eq=False)
class _RegionPixels:
    """A hit or a part of one, whose intensities are gathered plane by plane."""

    row: Row
    pixels: int = 0

    def add(self, pixels: int, channels: Iterable[tuple[str, float, float, float]]) -> None:
        """Take in a section, with each channel's name, lowest and highest value, and sum."""
        row, self.pixels = self.row, self.pixels + pixels
        for name, low, high, total in channels:
            total += row.get(f"sum_{name}", 0.0)
            row[f"mean_{name}"] = total / self.pixels
            row[f"min_{name}"] = min(low, row.get(f"min_{name}", low))
            row[f"max_{name}"] = max(high, row.get(f"max_{name}", high))
            row[f"sum_{name}"] = total


_Sections = list[tuple[_RegionPixels, Mask]]
_Blocks = defaultdict[tuple[Plane, int, int], _Sections]

# Moving a threshold must not read every file again.
_known = weakref.WeakKeyDictionary[Hit, Measurements]()


def measure(hits: Sequence[Hit], stop: threading.Event | None = None) -> list[Measurements]:
    """Measure hits image by image, so that each plane is decoded once."""
    new = defaultdict(list)
    for hit in hits:
        if hit not in _known:
            new[hit.image].append(hit)
    for _, own in sorted(new.items()):
        source, blocks = own[0].open_source(), _Blocks(list)
        measured = [_measure_shapes(hit, source, blocks) for hit in own]
        for (plane, _, _), sections in sorted(blocks.items()):
            check_stop(stop)
            _add_intensities(sections, source, plane)
        _known.update(zip(own, measured, strict=True))
    return [_known[hit] for hit in hits]


def compare_parts(measured: Measurements, names: Mapping[int, str]) -> Row:
    """Return each part's size and intensities, and their ratios for each pair of parts."""
    columns = [column for column in measured.whole if column.startswith(_OF_PARTS)]
    absent: Row = {column: 0 if column in _SIZES else None for column in columns}
    absent |= {c: 0.0 for c in ("area_um2", "volume_um3") if measured.whole.get(c) is not None}
    parts = {name: absent | measured.parts.get(label, {}) for label, name in sorted(names.items())}
    row = {f"{name}_{column}": own[column] for name, own in parts.items() for column in columns}
    compared = [column for column in columns if column in _SIZES or column.startswith("mean_")]
    for (one, other), column in itertools.product(itertools.combinations(parts, 2), compared):
        above, below = parts[one][column], parts[other][column]
        ratio = above / below if above is not None and below else None
        row[f"{one}_to_{other}_{_SIZES.get(column, column)}"] = ratio
    return row


def _measure_shapes(hit: Hit, source: Source, blocks: _Blocks) -> Measurements:
    """Measure a hit's shapes, and file its sections in `blocks`, to get their intensities."""

    def measure_region(mask: Mask) -> Row:
        if hit.stack:
            mask = Mask.around(mask.labels, mask.corner)
            region = _RegionPixels(measure_volume(mask, hit.stack))
            sections = [(hit.stack.plane_at(z), each) for z, each in mask.sections().items()]
        else:
            region = _RegionPixels(measure_flat(mask, source.info(hit.plane)))
            sections = [(hit.plane, mask)]
        for plane, each in sections:
            blocks[plane, each.box[0] // _BLOCK, each.box[1] // _BLOCK].append((region, each))
        return region.row

    if not (parts := split_labels(hit.drawn.labels)):
        return Measurements({"volume_voxels" if hit.stack else "area_px": 0}, {})
    whole = measure_region(hit.drawn)
    if len(parts) == 1:
        return Measurements(whole, dict.fromkeys(parts, whole))
    masks = {label: Mask(hit.box, inside.view(np.uint8)) for label, inside in parts.items()}
    return Measurements(whole, {label: measure_region(mask) for label, mask in masks.items()})


def _add_intensities(sections: _Sections, source: Source, plane: Plane) -> None:
    info, boxes = source.info(plane), np.array([mask.box for _, mask in sections])
    around = np.clip([boxes[:, :2].min(axis=0) - 1, boxes[:, 2:].max(axis=0) + 1], 0, info.shape)
    window = tuple(around.ravel().tolist())
    picture, gathered = source.read(plane, window), []
    gaps = None if picture.valid is None else Mask(window, (~picture.valid).view(np.uint8))
    places = (boxes - window[:2] * 2).tolist()
    for (region, mask), (top, left, bottom, right) in zip(sections, places, strict=True):
        inside = mask.labels > 0
        if gaps is not None:
            region.row["on_border"] |= _touches_gap(mask, gaps)
            inside &= gaps.within(mask.box) == 0
        if len(own := picture.values[top:bottom, left:right][inside]):
            gathered.append((region, own))
    if not gathered:
        return
    values = np.concatenate([own for _, own in gathered])
    values = values if info.negated_from is None else info.negated_from - values
    starts = np.cumsum([0, *(len(own) for _, own in gathered[:-1])])
    lows, highs = (
        extreme.reduceat(values, starts).tolist() for extreme in (np.minimum, np.maximum)
    )
    totals = np.add.reduceat(values, starts, dtype=np.float64).tolist()
    for (region, own), *numbers in zip(gathered, lows, highs, totals, strict=True):
        region.add(len(own), zip(info.channel_names, *numbers, strict=True))


def _touches_gap(mask: Mask, gaps: Mask) -> bool:
    """Whether it may go on where there are no pixels, as beyond a mosaic's scanned area."""
    box = tuple(np.add(mask.box, (-1, -1, 1, 1)))
    inside, near = mask.within(box) > 0, gaps.within(box)
    if not near.any():
        return False
    return bool((ndimage.binary_dilation(inside) & ~ndimage.binary_fill_holes(inside) & near).any())
