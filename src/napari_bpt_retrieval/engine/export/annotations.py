"""Outlines for QuPath and for ImageJ's ROI Manager: one for each region of each hit."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.outlines import Ring
from napari_bpt_retrieval.engine.export.placing import ImageHits

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # the steps of a Java path
_LAST_GROUP = 255
_VERSION = 228  # ImageJ reads no group from an earlier one, and roifile's default was 217
_SHORT = 2**15  # a polygon's coordinates are 16-bit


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
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    collection = {"type": "FeatureCollection", "features": features}
    path.write_text(json.dumps(collection, check_circular=False), "ascii")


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
