"""COCO JSON: an annotation for each region of each hit, with a category for each query label."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.export.placing import ImageHits, readable
from napari_bpt_retrieval.engine.images import Plane, Shape


def write_coco(path: Path, images: Sequence[ImageHits]) -> None:
    # Only images with hits are listed: a trainer would take any other for one with no object.
    entries: dict[tuple[str, Plane], dict[str, Any]] = {}
    annotations: list[dict[str, Any]] = []
    for image in images:
        for placed in image.hits:
            hit, (top, left, _, _) = placed.hit, placed.box
            entry = entries.setdefault(
                (image.path, hit.plane),
                {
                    "id": len(entries) + 1,
                    "file_name": readable(image.path),
                    "height": image.shape[0],
                    "width": image.shape[1],
                    **({"plane": list(hit.plane)} if hit.plane else {}),
                },
            )
            for label, mask in placed.regions():
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": entry["id"],
                        "category_id": label,
                        "hit_id": placed.id,
                        "distance": float(hit.distance),
                        "iscrowd": 0,
                        **_geometry(mask, top, left, image.shape),
                    }
                )
    labels = sorted({annotation["category_id"] for annotation in annotations})
    data = {
        "info": {"description": "Hits from napari-bpt-retrieval"},
        "images": list(entries.values()),
        "categories": [{"id": label, "name": f"region {label}"} for label in labels],
        "annotations": annotations,
    }
    path.write_text(json.dumps(data), encoding="utf-8")


def _geometry(mask: NDArray[np.bool_], top: int, left: int, shape: Shape) -> dict[str, Any]:
    """Run lengths down the image's columns, since COCO's polygons cannot have holes."""
    column, row = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    row, column = row + top, column + left
    # A run that ends at the foot of a column may go on at the head of the next.
    edges, repeats = np.unique(column * shape[0] + row, return_counts=True)
    runs = np.diff(edges[repeats == 1], prepend=0, append=shape[0] * shape[1])
    x, y = int(column.min()), int(row.min())
    return {
        "segmentation": {"size": list(shape), "counts": np.trim_zeros(runs, "b").tolist()},
        "area": int(mask.sum()),
        "bbox": [x, y, int(column.max()) + 1 - x, int(row.max()) - y],
    }
