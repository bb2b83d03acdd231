"""COCO JSON: an annotation for each region of each hit, in each slice that a volume crosses.

Everything is upright, because trainers turn a photograph by its EXIF tag when they load it.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools
from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.outlines import trace_polygons
from napari_bpt_retrieval.engine.export.placing import ExportedSection
from napari_bpt_retrieval.engine.images import Shape
from napari_bpt_retrieval.engine.measuring.naming import readable
from napari_bpt_retrieval.engine.measuring.shapes import split_labels
from napari_bpt_retrieval.engine.search import ImageKey

_LARGEST_ID = 2**31 - 1  # some readers keep IDs in 32 bits


class CocoImage(NamedTuple):
    key: ImageKey
    shape: Shape
    sections: Sequence[ExportedSection]
    unfinished: Sequence[str] = ()  # the classes that may have more objects in it


def write_coco(path: Path, images: Sequence[CocoImage], categories: Categories) -> None:
    ids, entries, annotations = _number_images(each.key for each in images), [], []
    names = {each.number: each.name for each in categories.known.values()}
    for key, shape, sections, unfinished in sorted(images, key=lambda each: each.key):
        entry = {
            "id": ids[key],
            "file_name": readable(key[0]),
            "height": shape[0],
            "width": shape[1],
        }
        entries.append(entry | ({"plane": key[1]} if key[1] else {}))
        if unfinished:  # as LVIS says it
            own = [each.number for (n, _), each in categories.known.items() if n in unfinished]
            entries[-1]["not_exhaustive_category_ids"] = own
        for number, hit, _, mask in sections:
            for label, inside in split_labels(mask.labels).items():
                category = categories.get(hit, label)
                names[category.number] = category.name
                annotations.append(
                    {
                        "image_id": ids[key],
                        "category_id": category.number,
                        "hit_id": number,
                        "distance": float(hit.distance),
                        "score": float(hit.probability),
                        "iscrowd": 0,
                        **_describe_mask(inside, mask.box[0], mask.box[1], shape),
                    }
                )
    annotations.sort(key=lambda each: each["hit_id"])
    data = {
        "info": {"description": "Hits from napari-bpt-retrieval"},
        "images": entries,
        "categories": [{"id": number, "name": names[number]} for number in sorted(names)],
        "annotations": [{"id": number, **each} for number, each in enumerate(annotations, 1)],
    }
    path.write_text(json.dumps(data, check_circular=False), "ascii")


def _number_images(images: Iterable[ImageKey]) -> dict[ImageKey, int]:
    """Return IDs that come from the images' names, so that exports of one folder can be merged."""
    by_id: dict[int, ImageKey] = {}
    for path, plane in sorted(images):
        number = zlib.crc32(json.dumps([readable(path), plane]).encode()) % _LARGEST_ID + 1
        while number in by_id:
            number = number % _LARGEST_ID + 1
        by_id[number] = path, plane
    return {key: number for number, key in by_id.items()}


def _describe_mask(mask: Bools, top: int, left: int, shape: Shape) -> dict[str, Any]:
    polygons = trace_polygons(mask, top, left)
    outlines = [rings[0].ravel().tolist() for rings in polygons]
    xs, ys = ([each for ring in outlines for each in ring[axis::2]] for axis in (0, 1))
    has_holes = any(len(rings) > 1 for rings in polygons)  # which COCO's polygons cannot have
    return {
        "segmentation": _encode_runs(mask, top, left, shape) if has_holes else outlines,
        "area": int(np.count_nonzero(mask)),
        "bbox": [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)],
    }


def _encode_runs(mask: Bools, top: int, left: int, shape: Shape) -> dict[str, Any]:
    column, row = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    # A run that ends at the foot of a column may go on at the head of the next.
    edges, repeats = np.unique((column + left) * shape[0] + row + top, return_counts=True)
    runs = np.diff(edges[repeats == 1], prepend=0, append=shape[0] * shape[1])
    return {"size": list(shape), "counts": np.trim_zeros(runs, "b").tolist()}
