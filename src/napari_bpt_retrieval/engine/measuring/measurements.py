"""Measurements of hits and of their parts, from their files' own pixels."""

import itertools
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools
from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.images import Picture, PlaneInfo, Source
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.shapes import Row, flat_shape, volume_shape
from napari_bpt_retrieval.engine.search import Hit

_SIZES = {"area_px": "area", "volume_voxels": "volume"}  # with their names in a ratio
_OF_PARTS = ("area_", "volume_", "mean_", "min_", "max_", "sum_")


class Measurements(NamedTuple):
    """The measurements of one hit."""

    whole: Row
    parts: Mapping[int, Row]  # by label


# Moving a threshold must not read every file again.
_known: "weakref.WeakKeyDictionary[Hit, Measurements]" = weakref.WeakKeyDictionary()


def measure(hits: Sequence[Hit], stop: threading.Event | None = None) -> list[Measurements]:
    """Measure hits file by file, so that each is decoded once."""
    new = sorted((hit for hit in hits if hit not in _known), key=lambda hit: (hit.image, hit.box))
    for _, own in itertools.groupby(new, lambda hit: hit.image[0]):
        source = None
        for hit in own:
            check_stop(stop)
            source = source or hit.open_source()
            _known[hit] = _measure(hit, source)
    return [_known[hit] for hit in hits]


def part_columns(measured: Measurements, names: Mapping[int, str]) -> Row:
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


def _measure(hit: Hit, source: Source) -> Measurements:
    planes = [hit.plane]
    if hit.stack:
        planes = [hit.stack.plane_at(z) for z in range(hit.box[0], hit.box[3])]
    info = source.info(planes[0])
    around = np.clip(np.add(hit.window, (-1, -1, 1, 1)), 0, info.shape * 2).tolist()
    pictures, crop = [source.read(plane, tuple(around)) for plane in planes], hit.drawn.labels
    whole, labels = (
        _measure_region(hit, crop > 0, info, pictures),
        np.unique(crop[crop > 0]).tolist(),
    )
    if len(labels) == 1:
        return Measurements(whole, {labels[0]: whole})
    return Measurements(whole, {n: _measure_region(hit, crop == n, info, pictures) for n in labels})


def _measure_region(hit: Hit, mask: Bools, info: PlaneInfo, pictures: list[Picture]) -> Row:
    if not mask.any():
        return {"volume_voxels" if hit.stack else "area_px": 0}
    own = Mask.around(mask.view(np.uint8), hit.drawn.corner)
    row = volume_shape(own, hit.stack) if hit.stack else flat_shape(own, info)
    top, left = (min(edge, 1) for edge in hit.window[:2])
    masks = np.zeros((len(pictures), *pictures[0].shape), bool)
    masks[:, top : top + mask.shape[-2], left : left + mask.shape[-1]] = mask
    row["on_border"] |= any(map(_touches_a_gap, masks, pictures))
    return row | _intensities(masks, info, pictures)


def _touches_a_gap(mask: Bools, picture: Picture) -> bool:
    """Whether it may go on where there are no pixels, as beyond a mosaic's scanned area."""
    if picture.valid is None:
        return False
    rim = ndimage.binary_dilation(mask) & ~ndimage.binary_fill_holes(mask)
    return bool((rim & ~picture.valid).any())


def _intensities(masks: Bools, info: PlaneInfo, pictures: list[Picture]) -> Row:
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
