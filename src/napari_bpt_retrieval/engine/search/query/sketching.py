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
    """Make a query without an example image.

    A sketch has no texture or surroundings, and its scale is loose, so those count little.

    Parameters
    ----------
    labels
        A label image of (rows, columns), in which things have about their size in the collection.
    colours
        Each label's red, green and blue, from 0 to 255.

    Returns
    -------
    image : ndarray
        Shows each label in its colour.
    settings : SearchSettings
        To search it with.

    Examples
    --------
    >>> labels = np.pad(np.ones((60, 60), np.uint8), 70)
    >>> image, settings = sketch(labels, {1: (240, 130, 30)})
    >>> len(collection.search(image, labels, top=3, settings=settings))
    3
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
