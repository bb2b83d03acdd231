"""GeoJSON as QuPath reads it: an annotation for each region of each hit."""

import json
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.outlines import Ring, polygons
from napari_bpt_retrieval.engine.export.placing import ImageHits


def write_geojson(path: Path, image: ImageHits, categories: Categories) -> None:
    features = []
    for placed in image.hits:
        z, t = image.depth_and_time(placed.plane)
        for label, mask in placed.regions():
            category = categories.of(placed.hit, label)
            geometry = _geometry(polygons(mask, *placed.box[:2]))
            features.append(
                {
                    "type": "Feature",
                    "geometry": geometry | {"plane": {"c": -1, "z": z, "t": t}},
                    "properties": {
                        "objectType": "annotation",
                        "name": f"hit {placed.id}",
                        "classification": {"name": category.name, "color": category.colour},
                        "measurements": {
                            "id": placed.id,
                            "label": label,
                            "distance": float(placed.hit.distance),
                            "probability": float(placed.hit.probability),
                        },
                    },
                }
            )
    collection = {"type": "FeatureCollection", "features": features}
    path.write_text(json.dumps(collection), encoding="utf-8")


def _geometry(pieces: list[list[Ring]]) -> dict[str, Any]:
    closed = [[[*ring.tolist(), ring[0].tolist()] for ring in rings] for rings in pieces]
    if len(closed) == 1:
        return {"type": "Polygon", "coordinates": closed[0]}
    return {"type": "MultiPolygon", "coordinates": closed}
