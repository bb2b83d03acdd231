"""The checks inside a saved search: a line of JSON for each, and a `.npz` file."""

import io
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.images import Picture
from napari_bpt_retrieval.engine.index.records import local_path, stored_path
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Check, Frame
from napari_bpt_retrieval.engine.search.checks import Draw, Excerpt

# The dock saves at every mark, and compressing the pixels is nearly all of the work.
_packed = weakref.WeakKeyDictionary[Check, bytes]()


def pack_check(check: Check) -> tuple[dict[str, Any], bytes]:
    frame, excerpt = check.frame, check.excerpt
    entry = {
        "path": stored_path(frame.image[0]),
        "digest": frame.digest,
        "plane": frame.plane,
        "box": frame.box,
        "draw": frame.draw,
        "objects": {name: len(masks) for name, masks in check.objects.items()},
        "excerpt": excerpt
        and {
            "window": excerpt.window,
            "smallest": excerpt.smallest,
            "pixel_size": excerpt.pixel_size,
            "colour": excerpt.picture.colour,
            "dtype": excerpt.picture.dtype,
            "channel_names": excerpt.picture.channel_names,
        },
    }
    if check not in _packed:
        masks = [mark.mask for mark in check.marks]
        arrays: dict[str, Any] = {
            "boxes": np.array([mask.box for mask in masks], np.int64).reshape(-1, 4),
            "labels": np.concatenate([np.zeros(0, np.uint8), *(m.labels.ravel() for m in masks)]),
        }
        if excerpt:
            arrays["values"] = excerpt.picture.values
            arrays |= {} if excerpt.picture.valid is None else {"valid": excerpt.picture.valid}
        packed = io.BytesIO()
        np.savez_compressed(packed, **arrays)
        _packed[check] = packed.getvalue()
    return entry, _packed[check]


def unpack_check(entry: Mapping[str, Any], data: bytes) -> Check:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        boxes, labels, values, valid = map(arrays.get, ("boxes", "labels", "values", "valid"))
    shapes = boxes[:, 2:] - boxes[:, :2]
    crops = np.split(labels, np.cumsum(shapes.prod(axis=1)))
    masks = (Mask(b, c.reshape(s)) for b, c, s in zip(boxes, crops, shapes, strict=False))
    objects = {name: tuple(next(masks) for _ in range(n)) for name, n in entry["objects"].items()}
    excerpt = None
    if kept := entry["excerpt"]:
        picture = Picture(
            values, valid, kept["colour"], kept["dtype"], tuple(kept["channel_names"])
        )
        size = kept["pixel_size"] and tuple(kept["pixel_size"])
        excerpt = Excerpt(picture, tuple(kept["window"]), kept["smallest"], size)
    place = Path(local_path(entry["path"])), tuple(entry["plane"]), tuple(entry["box"])
    check = Check(
        Frame(*place, entry["draw"] and Draw(*entry["draw"]), entry["digest"]), objects, excerpt
    )
    _packed[check] = data
    return check
