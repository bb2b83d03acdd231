"""From painted labels to query regions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Ints, Labels
from napari_bpt_retrieval.engine.errors import QueryError, TooFineError
from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.index.settings import FINEST_OBJECT
from napari_bpt_retrieval.engine.mask import Mask

MOST_REGIONS = 8
MOST_EXAMPLES = 64  # of one label
_MINOR_PIECE = 1 / 5  # of its label's largest


def label_values(labels: Labels) -> list[int]:
    """Return the labels that are painted, or refuse none and too many."""
    run_starts = np.append(labels[:, 0], labels[:, 1:][labels[:, 1:] != labels[:, :-1]])
    values: list[int] = np.unique(run_starts[run_starts > 0]).tolist()
    if not values:
        raise QueryError("The query is empty. Paint at least one region, with a label above 0.")
    if len(values) > MOST_REGIONS:
        raise too_many_regions(len(values))
    return values


def too_many_regions(count: int) -> QueryError:
    return QueryError(
        f"The query has {count} regions, and at most {MOST_REGIONS} can be searched. Erase or join "
        "some, or take the pieces of one label as examples (pieces_are_examples)."
    )


def connected_pieces(mask: NDArray[np.bool_]) -> tuple[Ints, NDArray[np.intp]]:
    """Number a mask's 8-connected pieces from 1; also return their areas, from piece 1 on."""
    from scipy import ndimage

    pieces, count = ndimage.label(mask, np.ones((3, 3), bool))
    if count == 1:  # as it mostly is, and this is quicker
        return pieces, np.array([np.count_nonzero(mask)])
    return pieces, np.bincount(pieces[mask])[1:]


def split_into_regions(labels: Labels, smallest: float) -> tuple[Ints, list[int]]:
    """Number the regions from 1, by label and largest first; also return each one's label.

    A piece too small to search, or under a fifth of its label's largest, joins the nearest one.
    """
    from scipy import ndimage

    regions, owners = np.zeros(labels.shape, np.int32), list[int]()
    box = slices_of(Mask.around(labels).box)
    for value in label_values(labels[box]):
        mask = labels[box] == value
        pieces, areas = connected_pieces(mask)
        order = np.argsort(-areas, kind="stable")
        n_major = max(1, int((areas >= max(smallest**2 / 3, _MINOR_PIECE * areas.max())).sum()))
        number = np.zeros(len(areas) + 1, np.int32)
        number[1 + order[:n_major]] = len(owners) + 1 + np.arange(n_major)
        if n_major == 1:
            number[1:] = len(owners) + 1
        elif n_major < len(areas):
            major = number[pieces]
            gap, nearest = ndimage.distance_transform_edt(major == 0, return_indices=True)
            minor = 1 + order[n_major:]
            closest = tuple(np.transpose(ndimage.minimum_position(gap, pieces, minor)))
            number[minor] = major[tuple(nearest[:, closest[0], closest[1]])]
        regions[box][mask] = number[pieces[mask]]
        owners += [value] * n_major
    return regions, owners


def largest_pieces(paint: Mask) -> dict[int, Mask]:
    """Return each label's largest piece."""
    largest = {}
    for value in label_values(paint.labels):
        own = Mask.around((paint.labels == value).view(np.uint8), paint.corner)
        pieces, areas = connected_pieces(own.labels.view(bool))
        if len(areas) > 1:
            own = Mask.around((pieces == 1 + areas.argmax()).view(np.uint8), own.corner)
        largest[value] = own
    return largest


def _detail_for(piece: NDArray[np.bool_]) -> int:
    return max(FINEST_OBJECT, int(np.sqrt(piece.sum() / np.pi)))


def suggest_smallest_object(labels: Any) -> int:
    """Return the `smallest_object` that suits a query: half its narrowest region's width, in px.

    Parameters
    ----------
    labels
        The query's label image.

    Examples
    --------
    >>> suggest_smallest_object(np.pad(np.ones((12, 12), np.uint8), 20))
    6
    """
    largest = largest_pieces(Mask.around(np.asarray(labels)))
    return min(_detail_for(piece.labels > 0) for piece in largest.values())


def is_too_fine(piece: NDArray[np.bool_], smallest: float) -> bool:
    """Whether an index that finds objects `smallest` pixels across cannot hold this one."""
    longer_side = max(Mask.around(piece.view(np.uint8)).labels.shape)
    return bool(piece.sum() < smallest**2 / 3 or longer_side < 0.8 * smallest)


def check_detail(paint: Mask, smallest: float) -> None:
    """Refuse full-size labels with a region that the index does not resolve."""
    for value, largest in largest_pieces(paint).items():
        piece = largest.labels > 0
        if is_too_fine(piece, smallest):
            needed = _detail_for(piece)
            cure = f"Index with smallest_object={needed} (--smallest-object), or paint"
            raise TooFineError(
                f"Region {value} is about {2 * np.sqrt(piece.sum() / np.pi):.0f} px across, finer "
                f"than this index's smallest_object of {smallest:.0f} px. "
                f"{cure if needed < smallest else 'Paint'} a larger region.",
                needed,
            )
