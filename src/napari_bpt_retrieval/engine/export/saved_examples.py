"""An example inside a saved search: its paint, and the pixels under and around it."""

import contextlib
import math
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.export.packing import Packed, build, get_fields, pack, unpack
from napari_bpt_retrieval.engine.images import (
    Picture,
    Shape,
    Window,
    open_source,
    size_of,
    slices_of,
)
from napari_bpt_retrieval.engine.images.grouping import with_siblings
from napari_bpt_retrieval.engine.images.raster import MAX_PLANE_PIXELS
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Example, QueryImage
from napari_bpt_retrieval.engine.search.volumes.examples import VolumeExample

_MOST_VALUES_KEPT_WHOLE = 2**24
_LEAST_MARGIN = 512

# The dock saves at every mark, and compressing the pixels is nearly all of the work.
_packed = weakref.WeakKeyDictionary[Example, Packed]()


def pack_example(example: Example) -> Packed:
    if example not in _packed:
        source, plane = example.image.source, example.image.plane
        info, box = source.info(plane), Mask.around(example.labels).box
        window = _choose_window(box, info.shape, len(info.channel_names))
        entry = get_fields(replace(source.read(plane, window), overview=None)) | {
            "path": source.path,
            "plane": plane,
            "shape": info.shape,
            "pixel_size": info.pixel_size,
            "window": window,
            "box": box,
            "labels": example.labels[slices_of(box)],
            "exact": example.exact,
        }
        if isinstance(example, VolumeExample):
            entry |= {"volume": example.volume.labels, "volume_box": example.volume.box}
            entry["z"] = example.z
        _packed[example] = pack(entry)
    return _packed[example]


def unpack_example(packed: Packed, settings: IndexSettings) -> Example:
    """Return the example, on its own file if that has the same pixels, else on the saved ones."""
    entry = unpack(packed)
    if math.prod(entry["shape"]) > MAX_PLANE_PIXELS:
        raise ValueError("the example is larger than any image")
    if entry["labels"].dtype.kind not in "iu" or entry["labels"].min() < 0:
        raise ValueError("the paint is no label image")
    image = _open_unchanged_file(entry, settings) or _open_saved_pixels(entry)
    paint = _lay_out(entry["labels"], entry["box"], entry["shape"])
    example = Example(image, paint, entry.get("exact", False))
    if "volume" in entry:
        whole = Mask(entry["volume_box"], entry["volume"])
        example = VolumeExample(image, paint, example.exact, volume=whole, z=entry["z"])
    _packed[example] = packed
    return example


def _choose_window(box: Window, shape: Shape, channels: int) -> Window:
    if shape[0] * shape[1] * channels <= _MOST_VALUES_KEPT_WHOLE:
        return (0, 0, *shape)
    margin = max(_LEAST_MARGIN, max(size_of(box)) // 2)
    return tuple(np.clip(np.add(box, [-margin, -margin, margin, margin]), 0, shape * 2).tolist())


def _open_unchanged_file(entry: dict[str, Any], settings: IndexSettings) -> QueryImage | None:
    if entry["path"] is None:
        return None
    path, plane = Path(entry["path"]), tuple(entry["plane"])
    for image in (with_siblings(path, settings.grouping, settings.axes), path):
        with contextlib.suppress(ImageError):
            source = open_source(image, settings.axes)
            # Away from its folder, a lone file may not tell which channel it is.
            if source.info(plane).channel_names == ("grey",) != tuple(entry["channel_names"]):
                continue
            if list(source.info(plane).shape) == entry["shape"] and np.array_equal(
                source.read(plane, tuple(entry["window"])).values, entry["values"]
            ):
                return QueryImage(source, plane)
    return None


def _open_saved_pixels(entry: dict[str, Any]) -> QueryImage:
    values, valid = (
        None if part is None else _lay_out(part, entry["window"], entry["shape"])
        for part in (entry["values"], entry.get("valid"))
    )
    picture = build(Picture, entry | {"values": values, "valid": valid})
    size = entry.get("pixel_size")
    return QueryImage(open_source(picture, pixel_size=size and tuple(size)))


def _lay_out(part: NDArray[Any], window: Window, shape: Shape) -> NDArray[Any]:
    whole = np.zeros((*shape, *part.shape[2:]), part.dtype)  # untouched pages take no memory
    whole[slices_of(window)] = part
    return whole
