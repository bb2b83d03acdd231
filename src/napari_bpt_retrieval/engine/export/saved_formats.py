"""Reading saved searches of formats 1 and 2, into what today's format unpacks to."""

import io
import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.export.packing import pack
from napari_bpt_retrieval.engine.export.saved_examples import unpack_example
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.index.records import local_path
from napari_bpt_retrieval.engine.recipes import from_format_2
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS

OTHER_DISTANCES = "other distances"  # among the scales: whether the cut-off no longer holds

_FEWEST_ANSWERS = 8  # so many verdicts of both kinds were most likely given to questions


def upgrade(header: dict[str, Any], members: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the fields of the request, with the folder and the index's settings."""
    is_first = header["version"] == 1
    count = header["examples"] if is_first else sum(each["examples"] for each in header["classes"])
    files = [members["marks.npz"], *(members[f"example-{n}.npz"] for n in range(count))]
    if not is_first and header.pop("checksum") != zlib.crc32(
        b"".join([json.dumps(header).encode(), *files])
    ):
        raise ValueError("the checksum does not match")
    mark_arrays, *others = (dict(np.load(io.BytesIO(each), allow_pickle=False)) for each in files)
    examples = [json.loads(str(arrays.pop("header"))) | arrays for arrays in others]
    if is_first:  # it has one class, knows no volumes, and has scales that no recipe goes with
        if any(each["plane"] for each in (*header["marks"], examples[0])):
            header["settings"]["planes"] = True
        header["classes"] = [
            {"name": PLAIN_CLASS, "settings": header["settings"], "examples": count}
        ]
        header["scales"] = header["scales"] and {"recipe": None}
    settings = IndexSettings.from_json(header["index_settings"])
    unread = (unpack_example(pack(each), settings) for each in examples)
    for each in header["classes"]:
        each["examples"] = [next(unread) for _ in range(each["examples"])]
    return header | {
        "folder": header["folder"] and local_path(header["folder"]),
        "within": header["within"] and [(local_path(path), at) for path, at in header["within"]],
        "marks": _upgrade_marks(header["marks"], mark_arrays),
        "scales": _upgrade_scales(header["scales"], settings) if header["scales"] else None,
    }


def _upgrade_marks(
    entries: list[dict[str, Any]], arrays: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """These formats do not say which marks were answers."""
    verdicts = [entry["grade"] > 0 for entry in entries if not entry.get("drawn")]
    were_asked = len(verdicts) >= _FEWEST_ANSWERS and len(set(verdicts)) == 2
    unread = arrays.get("features", np.empty(0))
    for number, entry in enumerate(entries):
        if any(type(edge) is not int for edge in entry["box"]):
            raise ValueError("a mark's box is not made of whole numbers")
        for name, shape in entry.setdefault("features", {}).items():
            values, unread = np.split(unread, [math.prod(shape)])
            entry["features"][name] = values.reshape(shape)
        entry |= {
            "path": local_path(entry["path"]),
            "crop": arrays[f"arr_{number}"],
            "class_name": entry.get("class"),
            "digest": entry["digest"] or "",
            "is_drawn": bool(entry.get("drawn")),
            "is_asked": were_asked and not entry.get("drawn"),
        }
    return entries


def _upgrade_scales(scales: Mapping[str, Any], settings: IndexSettings) -> dict[str, Any]:
    """Only `classic` has kept its distances."""
    classes, is_classic = {}, settings.method == "classic"
    for name, known in scales.get("classes", {}).items():
        if volumes := known.pop("volumes", None):
            # It had a third measure, and a depth from tip to tip. A ball fills 5/6 of that.
            old = volumes["measures"]
            volumes["measures"] = [[v, d + math.log(5 / 6), *rest] for v, d, _, *rest in old]
        classes[name] = {"volumes": volumes, "distances": known if is_classic else {}}
    recipe = from_format_2(scales["recipe"] or {})
    return {"recipe": recipe, "classes": classes, OTHER_DISTANCES: not is_classic}
