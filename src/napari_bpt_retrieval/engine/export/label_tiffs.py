"""Label images, written a strip at a time so that a whole slide needs little memory."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.export.placing import ImageHits
from napari_bpt_retrieval.engine.images import EXPORT_MARK

_STRIP_PIXELS = 2**20
_ORIENTATION_TAG = 274
_IMAGEJ_AXES = ("Z", "T", "TZ")


def write_hit_ids(path: Path, image: ImageHits) -> None:
    """Each pixel holds the ID of its hit; where hits overlap, the first."""
    _write(path, image, ids=True)


def write_query_labels(path: Path, image: ImageHits) -> None:
    """Each pixel holds the label of the query region that it matches."""
    _write(path, image, ids=False)


def _write(path: Path, image: ImageHits, *, ids: bool) -> None:
    import tifffile

    values = (each.id if ids else int(each.crop().max(initial=0)) for each in image.hits)
    largest = max(values, default=0)
    dtype = np.dtype("<u2" if largest < 2**16 else "<u4")
    strip_rows = min(image.shape[0], max(1, _STRIP_PIXELS // image.shape[1]))
    size, shape = image.pixel_size, (*image.plane_counts, *image.shape)
    layout: dict[str, Any] = {
        "resolution": size and (1e4 / size[1], 1e4 / size[0]),
        "resolutionunit": size and "centimeter",
        "metadata": {"axes": image.plane_axes + "YX", "made_by": EXPORT_MARK},
    }
    if image.plane_axes in _IMAGEJ_AXES:
        # Written by hand, since tifffile's own ImageJ mode refuses labels of 32 bits.
        units: dict[str, Any] = {"unit": "um"} if size else {}
        units |= {"spacing": image.z_spacing} if size and image.z_spacing else {}
        text = tifffile.imagej_description(
            shape, image.plane_axes + "YX", made_by=EXPORT_MARK, **units
        )
        resolution = size and (1 / size[1], 1 / size[0])
        layout = {
            "resolution": resolution,
            "resolutionunit": "none",
            "metadata": None,
            "description": text,
        }
    tifffile.imwrite(
        path,
        _strips(image, dtype, strip_rows, ids),
        shape=shape,
        dtype=dtype,
        byteorder="<",
        ome=False,  # or a name would decide
        photometric="minisblack",
        compression="zlib",
        rowsperstrip=strip_rows,
        **layout,
        # A viewer that turns the image by its tag then turns the labels with it.
        extratags=[(_ORIENTATION_TAG, "H", 1, image.orientation, False)],
    )


def _strips(image: ImageHits, dtype: np.dtype[Any], strip_rows: int, ids: bool) -> Iterator[bytes]:
    rows, columns = image.shape
    blank = functools.cache(lambda height: zlib.compress(bytes(height * columns * dtype.itemsize)))
    by_plane = defaultdict(list)
    for placed in reversed(image.hits):
        by_plane[placed.plane].append(placed)
    for plane in np.ndindex(*image.plane_counts):
        drawn = [(placed.id, placed.box, placed.crop()) for placed in by_plane[plane]]
        for start in range(0, rows, strip_rows):
            stop = min(rows, start + strip_rows)
            crossing = [each for each in drawn if each[1][0] < stop and each[1][2] > start]
            if not crossing:
                yield blank(stop - start)
                continue
            strip = np.zeros((stop - start, columns), dtype)
            for number, (top, left, bottom, right), crop in crossing:
                part = crop[max(0, start - top) : stop - top]
                target = strip[max(0, top - start) : bottom - start, left:right]
                target[part > 0] = number if ids else part[part > 0]
            yield zlib.compress(strip.tobytes())
