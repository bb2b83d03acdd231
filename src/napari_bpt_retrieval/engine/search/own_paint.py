"""The painted things themselves, where their images are in the collection.

No node fits paint as well as the paint does, so it is listed as it is, at distance 0.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_bpt_retrieval.engine.search.catalogue import Catalogue, Tile
from napari_bpt_retrieval.engine.search.grid import Patch
from napari_bpt_retrieval.engine.search.margins import widened
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.query.regions import Piece, Region
from napari_bpt_retrieval.engine.search.settings import SearchSettings


def own_marks(
    catalogue: Catalogue, regions: Sequence[Region], settings: SearchSettings, margin: float
) -> Iterator[Mark]:
    """Yield each example's paint, once for each indexed image with that example's pixels."""
    low, high = settings.size_range or (1, 1)
    if settings.objects_only or not low <= 1 <= high or not catalogue.method.refines_masks:
        return
    by_example: dict[Patch, list[Piece]] = {}
    for piece in dict.fromkeys(piece for region in regions for piece in region.pieces):
        by_example.setdefault(piece.paint, []).append(piece)
    for paint, pieces in by_example.items():
        view, patches = pieces[0].view, [] if settings.pieces_are_examples else [paint]
        if len(regions) == 1:  # then each piece is a whole example
            if len(pieces) > 1:
                patches = [view.grid.enlarge(piece.mask.view(np.uint8)) for piece in pieces]
            label = np.min_scalar_type(regions[0].label).type(regions[0].label)
            patches = [Patch(each.box, (each.labels > 0) * label) for each in patches or [paint]]
        if margin:
            grid, width = view.grid, margin / float(view.grid.step.mean())
            others = grid.reduce(paint) > 0
            patches = [grid.enlarge(widened(grid.reduce(each), width, others)) for each in patches]
        for tile in _tiles_showing(catalogue, pieces[0]):
            yield from (Mark(*tile.image, patch.box, patch.labels) for patch in patches)


def _tiles_showing(catalogue: Catalogue, piece: Piece) -> list[Tile]:
    """Return the tiles with the pixels of the piece's view; that of its own file comes first."""
    view, index = piece.view, catalogue.index
    tiles = view.twins(catalogue)

    def is_other(tile: Tile) -> bool:
        path, plane = tile.image
        return (index.folder and index.folder / path, plane) != view.origin

    return sorted(tiles, key=lambda tile: (is_other(tile), tile.image))
