"""A square picture of a hit or an example, with its regions outlined."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_bpt_retrieval.engine.arrays import Ints
from napari_bpt_retrieval.engine.export.categories import Colour, label_colour
from napari_bpt_retrieval.engine.images import (
    Plane,
    Source,
    Space,
    fitted_shape,
    size_of,
    window_around,
)
from napari_bpt_retrieval.engine.images.display import to_display
from napari_bpt_retrieval.engine.images.source import nearest_indices
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Hit

BACKGROUND: Colour = (32, 34, 40)

_CONTEXT = 1.4  # the window's side over the object's
_LEAST_WINDOW = 32
_TOO_DARK = 64
_OVERVIEW = 1024  # pixels a side


def thumbnail(
    hit: Hit, size: int, colours: Mapping[int, Colour] | None = None, source: Source | None = None
) -> NDArray[np.uint8]:
    """Return a hit in its surroundings as a square RGB picture, with its regions outlined.

    Parameters
    ----------
    hit, size
        What to show, and the picture's side in pixels.
    colours
        Red, green and blue by label, in place of the usual ones.
    source
        The hit's open image. Give the hits of one file the same, so that it is decoded once.

    Examples
    --------
    >>> thumbnail(results[0], 96).shape
    (96, 96, 3)
    """
    source, hit = source or hit.open_source(), hit.section()
    return draw_thumbnail(source, hit.plane, hit.drawn, hit.space, size, colours or {})


def draw_thumbnail(
    source: Source,
    plane: Plane,
    mask: Mask,
    space: Space | None,
    size: int,
    colours: Mapping[int, Colour],
) -> NDArray[np.uint8]:
    """Return the same for any flat mask."""
    side = max(_LEAST_WINDOW, round(_CONTEXT * max(mask.labels.shape)))
    shape = source.info(plane).shape
    extent = size_of(window := window_around(mask.box, shape, side))
    picture = source.read(plane, window, fitted_shape(extent, size), draft=True)
    rgb = to_display(picture, space)
    # A dim image among bright ones, or a query with another offset.
    if space is not None and _is_out_of_range(rgb):
        # The whole image decides, and gives the range, so that all its hits look alike.
        whole = source.read(plane, None, fitted_shape(shape, _OVERVIEW), draft=True)
        if _is_out_of_range(to_display(whole, space)):
            own = replace(space, per_image=True, ranges={})
            rgb = to_display(replace(picture, overview=lambda: whole), own)
    rows, columns = (max(1, round(length * size / max(extent))) for length in extent)
    shown = np.array(Image.fromarray(rgb).resize((columns, rows), Image.Resampling.BICUBIC))
    values = np.unique(mask.labels[mask.labels > 0])
    places = np.searchsorted(values, mask.within(window), "right").astype(np.int32)
    places = places[nearest_indices(extent[0], rows)].take(nearest_indices(extent[1], columns), 1)
    inks = [BACKGROUND, *(colours.get(each) or label_colour(each) for each in values.tolist())]
    _paint_outlines(shown, places, np.array(inks, np.uint8), 1 + size // 120)
    if rows == columns:
        return shown
    square = np.full((size, size, 3), BACKGROUND, np.uint8)
    row, column = (size - rows) // 2, (size - columns) // 2
    square[row : row + rows, column : column + columns] = shown
    return square


def _is_out_of_range(rgb: NDArray[np.uint8]) -> bool:
    return bool(rgb.max() < _TOO_DARK or rgb.min() == 255)


@kernel
def _paint_outlines(
    rgb: NDArray[np.uint8], labels: Ints, inks: NDArray[np.uint8], width: int
) -> None:
    """Colour each label's edge by its row of `inks`. A dark rim outside shows on any ground."""
    rows, columns = labels.shape
    padded = np.zeros((rows + 2, columns + 2), labels.dtype)
    padded[1:-1, 1:-1] = labels
    for y, x in np.ndindex(rows, columns):
        label, above, below = labels[y, x], padded[y, x + 1], padded[y + 2, x + 1]
        if label == above == below == padded[y + 1, x] == padded[y + 1, x + 2]:
            continue
        for channel in range(0 if label else 3):
            rgb[y, x, channel] //= 3
        for row in range(max(0, y - width + 1), min(rows, y + width)):
            reach = width - abs(row - y)
            for column in range(max(0, x - reach + 1), min(columns, x + reach)):
                for channel in range(3 if labels[row, column] else 0):
                    rgb[row, column, channel] = inks[labels[row, column], channel]
