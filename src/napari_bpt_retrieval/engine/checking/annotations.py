"""A folder of label images, from another program or from an export, as checks of whole images."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.checking.giving import collect_given, make_check, resolve_frames
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images.files import is_image
from napari_bpt_retrieval.engine.images.label_files import LabelFile
from napari_bpt_retrieval.engine.index.leftovers import is_by_product
from napari_bpt_retrieval.engine.index.listing import EXPORT_RECORD, LABEL_NAMES, pair_labels
from napari_bpt_retrieval.engine.search import Check
from napari_bpt_retrieval.engine.search.fitted_search import Search


def read_checks(folder: Path, search: Search) -> Iterator[Check]:
    """Yield a check for each plane that has labels.

    Several classes each have a subfolder of their name, unless the folder is an export.
    """
    if not folder.is_dir():
        raise QueryError(f"{folder} is no folder. Give the folder that holds the label images.")
    names, export = list(search.classes), _find_export(folder)
    regions = _pair_label_files(export / "regions", search) if export else {}
    labels: dict[str, dict[str, Any]] = {}
    if export or len(names) == 1:
        classes = _read_classes(export, names) if export and len(names) > 1 else None
        place = export / "labels" if export else folder
        for image, file in _pair_label_files(place, search).items():
            labels[image] = _split_by_class(file, classes) if classes else {names[0]: file}
    else:
        for name in names:
            if not (folder / name).is_dir():
                raise QueryError(
                    f"{folder} has no subfolder {name!r}. Give each class's label images in a "
                    f"subfolder of its name: {', '.join(names)}."
                )
            for image, file in _pair_label_files(folder / name, search).items():
                labels.setdefault(image, {})[name] = file
    if not labels:
        raise QueryError(f"{folder} holds no label images. {LABEL_NAMES}")
    for image, by_class in labels.items():
        frames = resolve_frames(image, search.catalogue)
        planes = collect_given(frames, by_class, regions.get(image), search)
        for frame, objects in zip(frames, planes, strict=True):
            yield make_check(frame, objects, search.catalogue)


def _find_export(folder: Path) -> Path | None:
    places = [folder, folder.parent] if folder.name == "labels" else [folder]
    return next((place for place in places if (place / EXPORT_RECORD).is_file()), None)


def _pair_label_files(folder: Path, search: Search) -> dict[str, Path]:
    """Return each image's label file. One that is named like no image is an error."""
    index = search.catalogue.index
    images = {path for path, _ in search.catalogue.plane_shapes}
    files = {
        f for path in images for f in (index.sets[path].files if path in index.sets else [path])
    }
    own = {(index.folder / file).resolve() for file in files} if index.folder else set()
    found = [
        f.relative_to(folder) for f in sorted(folder.rglob("*")) if is_image(f) and f.is_file()
    ]
    # Cellpose leaves its masks beside the images, and more beside those.
    labels = [
        file.as_posix()
        for file in found
        if not (any(part.startswith(".") for part in file.parts) or is_by_product(file.as_posix()))
        and (folder / file).resolve() not in own
    ]
    pairs = pair_labels(sorted(files), labels, index.settings.grouping)
    if strays := sorted(set(labels) - set(pairs.values())):
        raise QueryError(
            f"{folder / strays[0]} is named like no image of this collection, or is a second "
            f"label image for one. {LABEL_NAMES}"
        )
    by_image, uses = dict[str, Path](), Counter(pairs.values())
    for file, label in pairs.items():
        is_slice = (path := index.image_path(file)) in index.sets and index.sets[path].slices > 1
        by_image[file if is_slice and uses[label] == 1 else path] = folder / label
    return by_image


def _read_classes(export: Path, names: list[str]) -> dict[str, list[int]]:
    """Return the IDs of an export's hits, by class."""
    ids: dict[str, list[int]] = {name: [] for name in names}
    try:
        with (export / "hits.csv").open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                name = row["class"] if row["class"] in ids else row["class"].removeprefix("'")
                ids[name].append(int(row["id"]))
    except (OSError, LookupError, ValueError, AttributeError) as error:
        raise QueryError(
            f"{export} does not say which of {', '.join(names)} each object is. Its hits.csv is "
            "needed, as it was exported."
        ) from error
    return ids


def _split_by_class(file: Path, ids: dict[str, list[int]]) -> dict[str, Any]:
    labels = LabelFile(file).whole()
    if not np.isin(labels, [0, *(n for own in ids.values() for n in own)]).all():
        raise QueryError(f"{file} has objects that hits.csv lacks, so their class is not known.")
    return {name: np.where(np.isin(labels, own), labels, 0) for name, own in ids.items()}
