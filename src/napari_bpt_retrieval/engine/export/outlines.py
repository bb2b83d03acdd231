"""Masks as polygons that run along pixel edges, so that they enclose exactly the mask."""

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Ints, Longs
from napari_bpt_retrieval.engine.kernels import kernel

Ring = Longs
"""Corners as (x, y), where the first pixel spans (0, 0) to (1, 1). The last joins the first."""

_ACROSS_SIDES = ndimage.generate_binary_structure(2, 1)


def trace_polygons(mask: Bools, top: int, left: int) -> list[list[Ring]]:
    """Return each piece's outer ring and then its holes. No ring touches itself."""
    pieces = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2), np.int32)
    pieces[1:-1, 1:-1], count = ndimage.label(mask, _ACROSS_SIDES)
    polygons: list[list[Ring]] = [[] for _ in range(count)]
    for piece, ring in _trace_rings(pieces, top - 1, left - 1):
        polygons[piece - 1].append(ring)
    return polygons


@kernel
def _trace_rings(pieces: Ints, top: int, left: int) -> list[tuple[int, Ring]]:
    """Walk round each piece and hole, with the piece on the right. `pieces` has a border of 0."""
    rings, is_traced = [], np.zeros(pieces.shape, np.bool_)  # of each pixel's upper edge
    for row in range(1, len(pieces)):
        for column in range(pieces.shape[1]):
            piece = pieces[row, column]
            if not piece or pieces[row - 1, column] == piece or is_traced[row, column]:
                continue
            corners, y, x, down, across = [(left + column, top + row)], row, column, 0, 1
            while True:
                is_traced[y, x] |= across == 1
                y, x = y + down, x + across
                if y == row and x == column:
                    break
                # Of the two pixels ahead, the left one goes first. That joins a piece's diagonal
                # neighbours, and so keeps each hole a ring of its own.
                if pieces[y + (down - across - 1) // 2, x + (across + down - 1) // 2] == piece:
                    down, across = -across, down
                elif pieces[y + (down + across - 1) // 2, x + (across - down - 1) // 2] != piece:
                    down, across = across, -down
                else:
                    continue
                corners.append((left + x, top + y))
            rings.append((piece, np.array(corners)))
    return rings
