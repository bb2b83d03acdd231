"""Reading drawn regions from a label image, or from QuPath's GeoJSON."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import PlaneInfo, Shape
from napari_bpt_retrieval.engine.images.geometry import reorient, turned_shape
from napari_bpt_retrieval.engine.images.label_files import LabelFile, are_labels
from napari_bpt_retrieval.engine.search import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.rois import Roi, decode_runs, encode_runs

_GEOJSON = (".geojson", ".json")
_NO_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")


def read_rois(
    drawn: Any, image: ImageKey, catalogue: Catalogue, names: Mapping[int, str]
) -> list[Roi]:
    """Return one image's regions. `names` are for the values of a label image."""
    path, plane = catalogue.index.stacks.planes(image)[0]
    info = catalogue.index.open_source(path).info(plane)
    is_file = isinstance(drawn, str | os.PathLike)
    if is_file and Path(drawn).suffix.lower() in _GEOJSON:
        by_name = _read_geojson(Path(drawn).expanduser(), info)
    else:
        labels = LabelFile(drawn).whole() if is_file else np.asarray(drawn)
        if labels.shape != info.shape or not are_labels(labels):
            raise QueryError(
                f"The regions of {path} must be whole numbers from 0, with the shape "
                f"{info.shape} of one of its planes. These have the shape {labels.shape}."
            )
        by_name = defaultdict(list)
        for value in map(int, np.unique(labels[labels > 0])):
            by_name[names.get(value, str(value))].append(encode_runs(labels == value))
    digest = catalogue.digest_of(image)
    return [
        Roi(*image, name, info.shape, _merge_runs(own), digest) for name, own in by_name.items()
    ]


def _read_geojson(file: Path, info: PlaneInfo) -> dict[str, list[Longs]]:
    """Annotations of one name, or else of one classification, are one region."""
    by_name, stored = defaultdict(list), turned_shape(info.shape, info.orientation)
    try:
        data = json.loads(file.read_bytes())
        features = data if isinstance(data, list) else data.get("features", [data])
        for number, feature in enumerate(features, 1):
            about, geometry = feature.get("properties") or {}, feature.get("geometry", feature)
            if about.get("objectType") in ("detection", "cell") or geometry["type"] in _NO_AREA:
                continue
            name = about.get("name") or (about.get("classification") or {}).get("name") or number
            pieces = geometry["coordinates"]
            for rings in {"Polygon": [pieces], "MultiPolygon": pieces}[geometry["type"]]:
                runs = _rasterize(rings, stored)
                if info.orientation != 1:  # as in an export, outlines fit the stored pixels
                    drawn = decode_runs(_merge_runs([runs]), stored)
                    runs = encode_runs(reorient(drawn, info.orientation))
                by_name[str(name)].append(runs)
    except OSError as error:
        raise QueryError(f"Cannot open {file}: {error.strerror or error}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise QueryError(
            f"{file} is not GeoJSON with polygons. In QuPath, export the annotations as GeoJSON."
        ) from error
    if empty := [name for name, own in by_name.items() if not len(_merge_runs(own))]:
        raise QueryError(f"The region {empty[0]!r} of {file} lies outside its image.")
    if not by_name:
        raise QueryError(f"{file} has no annotation that encloses an area.")
    return by_name


def _rasterize(rings: Sequence[Any], shape: Shape) -> Longs:
    """Return the runs of the pixels whose middles lie in a polygon, but not in its holes."""
    crossings = []
    for ring in rings:
        points = np.array(ring, np.float64)[:, :2] - 0.5
        if not np.isfinite(points).all():
            raise ValueError("a corner is no number")
        for (x, y), (next_x, next_y) in zip(points, np.roll(points, -1, axis=0), strict=True):
            rows = np.arange(*np.clip(np.ceil(sorted((y, next_y))), 0, shape[0]))
            columns = np.ceil(x + (rows - y) * (next_x - x) / ((next_y - y) or 1))
            crossings.append(rows * shape[1] + np.clip(columns, 0, shape[1]))
    return np.sort(np.concatenate(crossings)).astype(np.int64).reshape(-1, 2)


def _merge_runs(pieces: Sequence[Longs]) -> Longs:
    runs = np.concatenate(pieces)
    starts, stops = np.sort(runs[runs[:, 0] < runs[:, 1]], axis=0).T
    is_gap = starts[1:] > stops[:-1]
    return np.column_stack(
        [np.append(starts[:1], starts[1:][is_gap]), np.append(stops[:-1][is_gap], stops[-1:])]
    )
