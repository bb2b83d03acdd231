"""A query with no example image: coloured blobs on a blank canvas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.search.query.pieces import label_values
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_SHADING = 0.1


def sketch(
    labels: Any, colours: Mapping[int, Sequence[float]]
) -> tuple[NDArray[np.uint8], SearchSettings]:
    """Return an image that shows each label in its (red, green, blue), and settings to search it.

    A sketch has no texture or surroundings, and its scale is loose, so those count little.
    """
    labels = np.asarray(labels)
    if labels.ndim != 2:
        raise QueryError(f"A sketch's labels have shape {labels.shape}; give (rows, columns).")
    image = np.full((*labels.shape, 3), 128, np.uint8)
    for label in label_values(labels):
        if len(colours.get(label, ())) != 3:
            raise QueryError(
                f"Label {label} has no colour. Give its red, green and blue, 0 to 255."
            )
        rows, columns = np.nonzero(labels == label)
        # Real things are never one flat colour, and a flat one's histogram would match none.
        light = np.interp(rows, [rows.min(), rows.max() + 1], [1 + _SHADING, 1 - _SHADING])
        image[rows, columns] = np.clip(light[:, None] * colours[label], 0, 255)
    settings = SearchSettings(
        weights={"colour": 8, "size": 1},
        locked=frozenset({"texture", "surroundings", "learned"}),
        exact_paint=True,
    )
    return image, settings
