"""An example inside a saved search: its paint, and the pixels under and around it."""

import contextlib
import io
import json
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import (
    Picture,
    Shape,
    Source,
    Window,
    bounding_box,
    open_source,
    slices_of,
    with_siblings,
)
from napari_bpt_retrieval.engine.images.raster import MAX_PLANE_PIXELS
from napari_bpt_retrieval.engine.images.source import picture_raster
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Example, QueryImage
from napari_bpt_retrieval.engine.search.volumes.examples import VolumeExample

_MOST_VALUES_KEPT_WHOLE = 2**24
_LEAST_MARGIN = 512

# The dock saves at every mark, and compressing the pixels is nearly all of the work.
_packed: "weakref.WeakKeyDictionary[Example, bytes]" = weakref.WeakKeyDictionary()


def pack_example(example: Example) -> bytes:
    """The example as the bytes of a `.npz` file."""
    if example not in _packed:
        source, plane = example.image.source, example.image.plane
        info = source.info(plane)
        box = bounding_box(example.labels)
        window = _kept_window(box, info.shape, len(info.channel_names))
        picture = source.read(plane, window)
        header: dict[str, Any] = {
            "path": source.path and str(source.path),
            "plane": plane,
            "shape": info.shape,
            "window": window,
            "box": box,
            "colour": picture.colour,
            "dtype": picture.dtype,
            "channel_names": picture.channel_names,
            "pixel_size": info.pixel_size,
            "exact": example.exact,
        }
        arrays: dict[str, Any] = {} if picture.valid is None else {"valid": picture.valid}
        if isinstance(example, VolumeExample):
            header |= {"volume_box": example.volume.box, "z": example.z}
            arrays["volume"] = example.volume.labels
        labels = example.labels[slices_of(box)]
        packed = io.BytesIO()
        np.savez_compressed(
            packed, header=json.dumps(header), values=picture.values, labels=labels, **arrays
        )
        _packed[example] = packed.getvalue()
    return _packed[example]


def unpack_example(data: bytes, settings: IndexSettings) -> Example:
    """The example, on its own file if that still has the same pixels, else on the saved ones."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        header = json.loads(str(arrays["header"]))
        values, valid, labels = arrays["values"], arrays.get("valid"), arrays["labels"]
        volume = arrays.get("volume")
    shape, window = tuple(header["shape"]), tuple(header["window"])
    if shape[0] * shape[1] > MAX_PLANE_PIXELS:
        raise ValueError("the example is larger than any image")
    if labels.dtype.kind not in "iu" or labels.min() < 0:
        raise ValueError("the paint is no label image")
    image = _unchanged_file(header, values, settings)
    if image is None:
        picture = Picture(
            _in_place(values, window, shape),
            None if valid is None else _in_place(valid, window, shape),
            header["colour"],
            np.dtype(header["dtype"]).name,
            tuple(map(str, header["channel_names"])),
        )
        size = header.get("pixel_size")
        raster = replace(picture_raster(picture), pixel_size=size and tuple(size))
        image = QueryImage(Source([raster]))
    paint = _in_place(labels, tuple(header["box"]), shape)
    example = Example(image, paint, header.get("exact", False))
    if volume is not None:
        whole = Mask(header["volume_box"], volume)
        example = VolumeExample(image, paint, example.exact, volume=whole, z=header["z"])
    _packed[example] = data
    return example


def _kept_window(box: Window, shape: Shape, channels: int) -> Window:
    if shape[0] * shape[1] * channels <= _MOST_VALUES_KEPT_WHOLE:
        return (0, 0, *shape)
    top, left, bottom, right = box
    margin = max(_LEAST_MARGIN, (bottom - top) // 2, (right - left) // 2)
    return (
        max(0, top - margin),
        max(0, left - margin),
        min(shape[0], bottom + margin),
        min(shape[1], right + margin),
    )


def _unchanged_file(
    header: dict[str, Any], values: NDArray[Any], settings: IndexSettings
) -> QueryImage | None:
    if header["path"] is None:
        return None
    path, plane = Path(header["path"]), tuple(header["plane"])
    for image in (with_siblings(path, settings.grouping, settings.axes), path):
        with contextlib.suppress(ImageError):
            source = open_source(image, settings.axes)
            # Away from its folder, a lone file may not tell which channel it is.
            if source.info(plane).channel_names == ("grey",) != tuple(header["channel_names"]):
                continue
            if list(source.info(plane).shape) == header["shape"] and np.array_equal(
                source.read(plane, tuple(header["window"])).values, values
            ):
                return QueryImage(source, plane)
    return None


def _in_place(part: NDArray[Any], window: Window, shape: Shape) -> NDArray[Any]:
    whole = np.zeros((*shape, *part.shape[2:]), part.dtype)  # untouched pages take no memory
    whole[slices_of(window)] = part
    return whole
