"""The marks inside a saved search: a line of JSON for each, and their arrays."""

import functools
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.images import FileSet, with_siblings
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.index.records import (
    Stamp,
    local_path,
    stored_path,
    take_digest,
    take_stamp,
)
from napari_bpt_retrieval.engine.search import Mark


def pack_marks(
    marks: Sequence[Mark], folder: Path | None, settings: IndexSettings
) -> tuple[list[dict[str, Any]], bytes]:
    """Each mark's entry, and the bytes of a `.npz` file with their masks and features."""
    features = [values for mark in marks for values in mark.features.values()]
    packed = io.BytesIO()
    np.savez_compressed(
        packed,
        *[mark.crop for mark in marks],
        # As one array, since the dock saves at every mark and each array has its cost.
        features=np.concatenate([np.empty(0), *map(np.ravel, features)]),
    )
    return [_entry(mark, folder, settings) for mark in marks], packed.getvalue()


def unpack_marks(entries: Sequence[Mapping[str, Any]], data: bytes) -> list[Mark]:
    marks = []
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        unread = arrays.get("features", np.empty(0))
        for number, entry in enumerate(entries):
            features = {}
            for name, shape in entry.get("features", {}).items():
                values, unread = np.split(unread, [int(np.prod(shape))])
                features[name] = values.reshape(shape)
            crop, plane, box = arrays[f"arr_{number}"], tuple(entry["plane"]), tuple(entry["box"])
            if crop.dtype.kind not in "iub" or any(type(n) is not int for n in (*plane, *box)):
                raise ValueError("a mark is not made of whole numbers")
            marks.append(
                Mark(
                    local_path(entry["path"]),
                    plane,
                    box,
                    crop,
                    float(entry["grade"]),
                    entry.get("class"),
                    features,
                    str(entry["digest"] or ""),
                    is_drawn=bool(entry.get("drawn")),
                    is_asked=bool(entry["asked"]),
                    is_outline_wrong=bool(entry.get("outline_wrong")),
                )
            )
    return marks


def _entry(mark: Mark, folder: Path | None, settings: IndexSettings) -> dict[str, Any]:
    digest = mark.digest
    if digest is None and folder is not None:  # no search has seen it yet
        digest = _present_digest(
            with_siblings(folder / mark.path, settings.grouping, settings.axes)
        )
    return {
        "path": stored_path(mark.path),
        "digest": digest,
        "plane": mark.plane,
        "box": mark.box,
        "grade": mark.grade,
        "class": mark.class_name,
        "drawn": mark.is_drawn,
        "asked": mark.is_asked,
        "outline_wrong": mark.is_outline_wrong,
        "features": {name: np.shape(values) for name, values in mark.features.items()},
    }


def _present_digest(file: Path | FileSet) -> str | None:
    try:
        return _digest_at(file, take_stamp(file))
    except OSError:
        return None


@functools.lru_cache(maxsize=4096)
def _digest_at(file: Path | FileSet, stamp: Stamp) -> str:
    """Cached by stamp, because the dock saves at every mark."""
    return take_digest(file)
