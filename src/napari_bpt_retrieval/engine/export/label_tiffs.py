"""Label images, written a strip at a time so that a whole slide needs little memory."""

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.export.placing import ImageHits
from napari_bpt_retrieval.engine.images import Picture
from napari_bpt_retrieval.engine.images.files import EXPORT_MARK

_STRIP_PIXELS = 2**20
_QUICK_DEFLATE = 3  # zlib's higher levels take three times as long on labels
_ORIENTATION_TAG = 274
_IMAGEJ_AXES = ("Z", "T", "TZ")


def write_labels(path: Path, image: ImageHits, *, ids: bool = True) -> None:
    """Write each hit's ID, or else its query labels. Where hits overlap, the first shows."""
    import tifffile

    values = (each.id if ids else each.mask.labels.max() for each in image.sections)
    dtype = np.dtype("<u2" if max(values, default=0) < 2**16 else "<u4")
    info, size = image.info, image.info.pixel_size
    shape, axes = (*image.plane_counts, *info.shape), info.plane_axes + "YX"
    strip_rows = min(info.shape[0], max(1, _STRIP_PIXELS // info.shape[1]))
    layout: dict[str, Any] = {
        "resolution": size and (1e4 / size[1], 1e4 / size[0]),
        "resolutionunit": size and "centimeter",
        "metadata": {"axes": axes, "made_by": EXPORT_MARK},
    }
    if info.plane_axes in _IMAGEJ_AXES:
        # Written by hand, since tifffile's own ImageJ mode refuses labels of 32 bits.
        units: dict[str, Any] = {"unit": "um"} if size else {}
        units |= {"spacing": info.z_spacing} if size and info.z_spacing else {}
        layout = {
            "resolution": size and (1 / size[1], 1 / size[0]),
            "resolutionunit": "none",
            "metadata": None,
            "description": tifffile.imagej_description(shape, axes, made_by=EXPORT_MARK, **units),
        }
    tifffile.imwrite(
        path,
        _draw_strips(image, dtype, strip_rows, ids),
        shape=shape,
        dtype=dtype,
        byteorder="<",
        ome=False,  # or a name would decide
        photometric="minisblack",
        compression="zlib",
        rowsperstrip=strip_rows,
        **layout,
        # A viewer that turns the image by its tag then turns the labels with it.
        extratags=[(_ORIENTATION_TAG, "H", 1, info.orientation, False)],
    )


def write_picture(path: Path, picture: Picture) -> None:
    """Write the pixels of a checked frame."""
    import tifffile

    values = picture.values if picture.colour else np.moveaxis(picture.values, 2, 0)
    axes = "YXS" if picture.colour else "CYX"[len(values) == 1 :]
    tifffile.imwrite(
        path,
        values[0] if axes == "YX" else values,
        photometric="rgb" if picture.colour else "minisblack",
        compression="zlib",
        ome=False,
        metadata={"axes": axes, "made_by": EXPORT_MARK},
    )


def _draw_strips(image: ImageHits, dtype: np.dtype[Any], height: int, ids: bool) -> Iterator[bytes]:
    (rows, columns), by_strip = image.info.shape, defaultdict(list)
    blank = functools.cache(lambda size: zlib.compress(bytes(size * columns * dtype.itemsize)))
    for each in reversed(image.sections):
        for number in range(each.mask.box[0] // height, (each.mask.box[2] - 1) // height + 1):
            by_strip[each.plane, number * height].append(each)
    for plane, start in itertools.product(np.ndindex(*image.plane_counts), range(0, rows, height)):
        stop = min(rows, start + height)
        if (plane, start) not in by_strip:
            yield blank(stop - start)
            continue
        strip = np.zeros((stop - start, columns), dtype)
        for each in by_strip[plane, start]:
            top, left, bottom, right = each.mask.box
            part = each.mask.labels[max(0, start - top) : stop - top]
            target = strip[max(0, top - start) : bottom - start, left:right]
            target[part > 0] = each.id if ids else part[part > 0]
        yield zlib.compress(strip.data, _QUICK_DEFLATE)
