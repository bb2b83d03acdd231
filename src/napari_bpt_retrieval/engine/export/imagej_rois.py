"""ROI sets for ImageJ's ROI Manager: a ROI for each region of each hit."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.outlines import Ring, polygons
from napari_bpt_retrieval.engine.export.placing import ImageHits

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # the steps of a Java path
_LAST_GROUP = 255
_VERSION = 228  # ImageJ reads no group from an earlier one, and roifile's default was 217
_SHORT = 2**15  # a polygon's coordinates are 16-bit


def write_rois(path: Path, image: ImageHits, categories: Categories) -> None:
    import roifile

    rois, sections = [], Counter(placed.id for placed in image.hits)
    for placed in image.hits:
        z, t = image.depth_and_time(placed.plane)
        for label, mask in placed.regions():
            category = categories.of(placed.hit, label)
            roi = _roi([ring for rings in polygons(mask, *placed.box[:2]) for ring in rings])
            part = categories.part_names[placed.hit.class_name].get(label, f"region {label}")
            part = re.sub(r"[\W_]+", "-", part)  # it names a file in the archive
            roi.name = f"hit-{placed.id}-{part}" + f"-z{z}" * (sections[placed.id] > 1)
            roi.version = _VERSION
            roi.stroke_color = bytes([255, *category.colour])
            roi.group = category.number if category.number <= _LAST_GROUP else 0
            if placed.plane and _is_plain_stack(image):
                roi.position = z + t + 1
            elif placed.plane:
                roi.z_position, roi.t_position = z + 1, t + 1
            rois.append(roi)
    roifile.roiwrite(path, rois, mode="w")


def _is_plain_stack(image: ImageHits) -> bool:
    """Whether it has one slider in ImageJ, whose ROI Manager then looks at no z or t."""
    last_z, last_t = image.depth_and_time(tuple(count - 1 for count in image.plane_counts))
    return image.channel_count == 1 and not (last_z and last_t)


def _roi(rings: list[Ring]) -> Any:
    from roifile import ROI_TYPE, ImagejRoi

    corners = np.concatenate(rings)
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    roi = ImagejRoi(left=left, top=top, right=right, bottom=bottom)
    if len(rings) == 1 and max(right, bottom, len(corners)) < _SHORT:
        roi.roitype, roi.n_coordinates = ROI_TYPE.TRACED, len(corners)
        roi.integer_coordinates = (corners - (left, top)).astype(np.int32)
        return roi
    # ImageJ fills a composite by the even-odd rule, which leaves its holes open.
    path: list[int] = []
    for ring in rings:
        steps = np.insert(ring, 0, _LINE_TO, axis=1)
        steps[0, 0] = _MOVE_TO
        path += [*steps.ravel().tolist(), _CLOSE]
    roi.roitype, roi.shape_roi_size = ROI_TYPE.RECT, len(path)
    roi.multi_coordinates = np.array(path, np.float32)
    return roi
