"""A square picture of a hit or an example, with its regions outlined."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_bpt_retrieval.engine.export.colours import Colour, label_colour
from napari_bpt_retrieval.engine.images import (
    Plane,
    Source,
    Space,
    Window,
    bounding_box,
    fitted_shape,
    size_of,
    slices_of,
    to_display,
    window_around,
)
from napari_bpt_retrieval.engine.images.resampling import nearest_indices
from napari_bpt_retrieval.engine.search import Example, Hit

BACKGROUND: Colour = (32, 34, 40)

_CONTEXT = 1.4  # the window's side over the object's
_LEAST_WINDOW = 32
_TOO_DARK = 64
_OVERVIEW = 1024  # pixels a side


def thumbnail(
    hit: Hit, size: int, colours: Mapping[int, Colour] | None = None, source: Source | None = None
) -> NDArray[np.uint8]:
    """The hit and its surroundings as (size, size, 3), outlined in its labels' colours.

    Give the hits of one file the same `source`, so that it is decoded once.
    """
    source, hit = source or hit.open_source(), hit.section()
    return _drawn(source, hit.plane, hit.box, hit.crop(), hit.space, size, colours or {})


def example_thumbnail(example: Example, size: int, space: Space | None) -> NDArray[np.uint8]:
    box = bounding_box(example.labels)
    crop = example.labels[slices_of(box)]
    return _drawn(example.image.source, example.image.plane, box, crop, space, size, {})


def _drawn(
    source: Source,
    plane: Plane,
    box: Window,
    crop: NDArray[Any],
    space: Space | None,
    size: int,
    colours: Mapping[int, Colour],
) -> NDArray[np.uint8]:
    side = max(_LEAST_WINDOW, round(_CONTEXT * max(size_of(box))))
    window = window_around(box, source.info(plane).shape, side)
    (top, left), extent = window[:2], size_of(window)
    picture = source.read(plane, window, fitted_shape(extent, size), draft=True)
    rgb = to_display(picture, space)
    # A dim image among bright ones, or a query with another offset.
    if space is not None and _is_out_of_range(rgb):
        # The whole image decides, and gives the range, so that all its hits look alike.
        whole = source.read(
            plane, None, fitted_shape(source.info(plane).shape, _OVERVIEW), draft=True
        )
        if _is_out_of_range(to_display(whole, space)):
            own = replace(space, per_image=True, ranges={})
            rgb = to_display(replace(picture, overview=lambda: whole), own)
    rows, columns = (max(1, round(length * size / max(extent))) for length in extent)
    shown = np.array(Image.fromarray(rgb).resize((columns, rows), Image.Resampling.BICUBIC))
    # Index -1 and the crop's length both fall on its border of zeros.
    at_row = np.clip(nearest_indices(extent[0], rows) + top - box[0], -1, crop.shape[0])
    at_column = np.clip(nearest_indices(extent[1], columns) + left - box[1], -1, crop.shape[1])
    labels = np.pad(crop, (0, 1))[np.ix_(at_row, at_column)]
    _outline(shown, labels, 1 + size // 120, colours)
    square = np.full((size, size, 3), BACKGROUND, np.uint8)
    row, column = (size - rows) // 2, (size - columns) // 2
    square[row : row + rows, column : column + columns] = shown
    return square


def _is_out_of_range(rgb: NDArray[np.uint8]) -> bool:
    return bool(rgb.max() < _TOO_DARK or rgb.min() == 255)


def _outline(
    rgb: NDArray[np.uint8], labels: NDArray[Any], width: int, colours: Mapping[int, Colour]
) -> None:
    painted = labels > 0
    rgb[~painted & ~_inside(~painted, beyond=True)] //= 3  # a dark rim shows on any ground
    for label in np.unique(labels[painted]).tolist():
        core = region = labels == label
        for _ in range(width):
            core = _inside(core, beyond=False)
        rgb[region & ~core] = colours.get(label) or label_colour(label)


def _inside(mask: NDArray[np.bool_], *, beyond: bool) -> NDArray[np.bool_]:
    """The pixels whose four neighbours are all in the mask."""
    padded = np.pad(mask, 1, constant_values=beyond)
    return mask & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
