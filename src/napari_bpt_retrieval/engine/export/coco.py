"""COCO JSON: an annotation for each region of each hit, in each slice that a volume crosses.

Everything is upright, because trainers turn a photograph by its EXIF tag when they load it.
"""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.checked_frames import CheckedFrame
from napari_bpt_retrieval.engine.export.outlines import polygons
from napari_bpt_retrieval.engine.images import Shape, bounding_box, size_of
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.naming import readable
from napari_bpt_retrieval.engine.search import Hit, ImageKey

_LARGEST_ID = 2**31 - 1  # some readers keep IDs in 32 bits


def write_coco(
    path: Path,
    numbered: Sequence[tuple[int, Hit]],
    searched: Mapping[ImageKey, Shape],
    frames: Sequence[CheckedFrame],
    categories: Categories,
) -> None:
    """Write hits with their IDs. Each of `frames` is an image of its own, with its own hits."""
    flat = [(n, each, each.image, each.drawn) for n, hit in numbered for each in hit.sections()]
    shapes = {**searched, **{hit.image: hit.image_shape for _, hit, _, _ in flat}}
    for each in frames:
        key, box = (f"frames/{each.file}", ()), each.frame.box
        shapes[key] = size_of(box)
        flat += [(n, hit, key, Mask.around(hit.drawn.within(box))) for n, hit in each.hits]
    ids = _image_ids(shapes)
    annotations: list[dict[str, Any]] = []
    used = set(categories.all)
    for number, hit, image, mask in flat:
        crop = mask.labels
        for label in np.unique(crop[crop > 0]).tolist():
            category = categories.of(hit, label)
            used.add(category)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": ids[image],
                    "category_id": category.number,
                    "hit_id": number,
                    "distance": float(hit.distance),
                    "score": float(hit.probability),
                    "iscrowd": 0,
                    **_geometry(crop == label, mask.box[0], mask.box[1], shapes[image]),
                }
            )
    data = {
        "info": {"description": "Hits from napari-bpt-retrieval"},
        "images": [_image(key, ids[key], shapes[key]) for key in ids],
        "categories": [{"id": each.number, "name": each.name} for each in sorted(used)],
        "annotations": annotations,
    }
    path.write_text(json.dumps(data), encoding="utf-8")


def _image_ids(images: Iterable[ImageKey]) -> dict[ImageKey, int]:
    """IDs that come from the images' names, so that exports of one folder can be merged."""
    by_id: dict[int, ImageKey] = {}
    for path, plane in sorted(images):
        number = zlib.crc32(json.dumps([readable(path), plane]).encode()) % _LARGEST_ID + 1
        while number in by_id:
            number = number % _LARGEST_ID + 1
        by_id[number] = path, plane
    return {key: number for number, key in by_id.items()}


def _image(key: ImageKey, number: int, shape: Shape) -> dict[str, Any]:
    path, plane = key
    entry = {"id": number, "file_name": readable(path), "height": shape[0], "width": shape[1]}
    return entry | ({"plane": list(plane)} if plane else {})


def _geometry(mask: NDArray[np.bool_], top: int, left: int, shape: Shape) -> dict[str, Any]:
    pieces, box = polygons(mask, top, left), bounding_box(mask)
    has_holes = any(len(rings) > 1 for rings in pieces)  # which COCO's polygons cannot have
    outlines = [rings[0].ravel().tolist() for rings in pieces]
    return {
        "segmentation": _run_lengths(mask, top, left, shape) if has_holes else outlines,
        "area": int(mask.sum()),
        "bbox": [left + box[1], top + box[0], box[3] - box[1], box[2] - box[0]],
    }


def _run_lengths(mask: NDArray[np.bool_], top: int, left: int, shape: Shape) -> dict[str, Any]:
    column, row = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    # A run that ends at the foot of a column may go on at the head of the next.
    edges, repeats = np.unique((column + left) * shape[0] + row + top, return_counts=True)
    runs = np.diff(edges[repeats == 1], prepend=0, append=shape[0] * shape[1])
    return {"size": list(shape), "counts": np.trim_zeros(runs, "b").tolist()}
