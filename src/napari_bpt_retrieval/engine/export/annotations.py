"""Outlines for QuPath, ImageJ and COCO: one for each region of each hit, in each of its slices.

COCO alone is upright, because trainers turn a photograph by its EXIF tag when they load it.
"""

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools
from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.placing import HitSection, ImageHits, Ring, trace_polygons
from napari_bpt_retrieval.engine.images import Shape
from napari_bpt_retrieval.engine.measuring.naming import readable
from napari_bpt_retrieval.engine.measuring.shapes import split_labels
from napari_bpt_retrieval.engine.search import ImageKey

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # the steps of a Java path
_LAST_GROUP = 255
_VERSION = 228  # ImageJ reads no group from an earlier one, and roifile's default was 217
_SHORT = 2**15  # a polygon's coordinates are 16-bit
_LARGEST_ID = 2**31 - 1  # some readers keep IDs in 32 bits


class CocoImage(NamedTuple):
    key: ImageKey
    shape: Shape
    sections: Sequence[HitSection]
    unfinished: Sequence[str] = ()  # the classes that may have more objects in it


def write_geojson(path: Path, image: ImageHits, categories: Categories) -> None:
    features = []
    for section in image.sections:
        hit, (z, t) = section.hit, image.find_z_and_t(section.plane)
        for label, polygons in section.trace_regions():
            category = categories.get(hit, label)
            closed = [[[*ring.tolist(), ring[0].tolist()] for ring in rings] for rings in polygons]
            geometry = {
                "type": "Polygon" if len(closed) == 1 else "MultiPolygon",
                "coordinates": closed[0] if len(closed) == 1 else closed,
                "plane": {"c": -1, "z": z, "t": t},
            }
            scores = {"distance": float(hit.distance), "probability": float(hit.probability)}
            properties = {
                "objectType": "annotation",
                "name": f"hit {section.id}",
                "classification": {"name": category.name, "color": category.colour},
                "measurements": {"id": section.id, "label": label, **scores},
            }
            # As text at once, or Python's garbage collector would sweep every corner's list.
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            features.append(json.dumps(feature, check_circular=False))
    text = f'{{"type": "FeatureCollection", "features": [{", ".join(features)}]}}'
    path.write_text(text, "ascii")


def write_rois(path: Path, image: ImageHits, categories: Categories) -> None:
    import roifile

    rois, depths, info = [], Counter(section.id for section in image.sections), image.info
    # If ImageJ shows it with one slider, its ROI Manager looks at no z or t.
    has_one_channel = len(info.channel_names) == 1 or (info.colour and info.dtype == "uint8")
    is_plain_stack = has_one_channel and not all(image.find_z_and_t(info.plane))
    for section in image.sections:
        z, t = image.find_z_and_t(section.plane)
        for label, polygons in section.trace_regions():
            category = categories.get(section.hit, label)
            roi = _make_roi(roifile, [ring for rings in polygons for ring in rings])
            part = re.sub(r"[\W_]+", "-", category.part)  # it names a file in the archive
            roi.name = f"hit-{section.id}-{part}" + f"-z{z}" * (depths[section.id] > 1)
            roi.stroke_color = bytes([255, *category.colour])
            roi.group = category.number if category.number <= _LAST_GROUP else 0
            if section.plane and is_plain_stack:
                roi.position = z + t + 1
            elif section.plane:
                roi.z_position, roi.t_position = z + 1, t + 1
            rois.append(roi)
    roifile.roiwrite(path, rois, mode="w")


def _make_roi(roifile: Any, rings: list[Ring]) -> Any:
    corners = np.concatenate(rings)
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    roi = roifile.ImagejRoi(left=left, top=top, right=right, bottom=bottom, version=_VERSION)
    if len(rings) == 1 and max(right, bottom, len(corners)) < _SHORT:
        roi.roitype, roi.n_coordinates = roifile.ROI_TYPE.TRACED, len(corners)
        roi.integer_coordinates = (corners - (left, top)).astype(np.int32)
        return roi
    # ImageJ fills a composite by the even-odd rule, which leaves its holes open.
    path: list[int] = []
    for ring in rings:
        steps = np.insert(ring, 0, _LINE_TO, axis=1)
        steps[0, 0] = _MOVE_TO
        path += [*steps.ravel().tolist(), _CLOSE]
    roi.roitype, roi.shape_roi_size = roifile.ROI_TYPE.RECT, len(path)
    roi.multi_coordinates = np.array(path, np.float32)
    return roi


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
