"""Masks as polygons that run along pixel edges, so that they enclose exactly the mask."""

import numpy as np
from numpy.typing import NDArray

Ring = NDArray[np.int64]
"""Corners as (x, y), where the first pixel spans (0, 0) to (1, 1). The last joins the first."""


def polygons(mask: NDArray[np.bool_], top: int = 0, left: int = 0) -> list[list[Ring]]:
    """For each piece of the mask, its outer ring and then its holes. No ring touches itself."""
    from scipy import ndimage
    from skimage.measure import find_contours

    pieces, _ = ndimage.label(mask)
    found = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), start=1):
        piece = np.pad(pieces[rows, columns] == number, 1)
        # Joining a piece's diagonal neighbours keeps each hole a ring of its own.
        contours = find_contours(piece, 0.5, fully_connected="high")  # type: ignore[no-untyped-call]
        origin = np.array([left + columns.start, top + rows.start])
        rings = [_corners(contour) + origin for contour in contours]
        found.append(sorted(rings, key=lambda ring: ring[:, 1].min()))  # holes lie lower
    return found


def _corners(contour: NDArray[np.float64]) -> Ring:
    """A contour joins the middles of pixel edges; two that are at right angles share a corner."""
    here, after = contour[:-1], contour[1:]
    turns = (here != after).all(axis=1)
    corners = np.where(here % 1 != 0, here, after)[turns]
    return np.asarray(corners[:, ::-1] - 0.5, np.int64)
