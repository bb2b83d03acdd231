"""Small operations on masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.mask import Box, Mask

Point = tuple[int, int]

_LARGEST_HOLE = 0.5  # of a mask's area, for a hole that is filled
_CRUMB = 0.05  # of a mask's area
_SLIP = 0.02  # of an example's area
_SIDES = ndimage.generate_binary_structure(2, 1)  # pixels touch by their sides
_SEAM = 2  # pixels; a gap up to twice this wide between two joined masks is filled


def holds(mask: Mask, point: Point) -> bool:
    return bool(mask.within(box_of(point)).any())


def around(*boxes: Box, pad: int = 0) -> Box:
    """Return the box that holds all these, and `pad` pixels more."""
    corners = np.array(boxes, np.int64)
    return (
        *(corners[:, :2].min(axis=0) - pad).tolist(),
        *(corners[:, 2:].max(axis=0) + pad).tolist(),
    )


def common(mask: Mask, other: Mask) -> Mask:
    return Mask.around(mask.labels * (other.within(mask.box) > 0), mask.corner)


def piece_at(mask: Mask, point: Point) -> Mask:
    """Return the connected piece that holds a point; it is empty if there is none."""
    if not holds(mask, point):
        return Mask(box_of(point), np.zeros((1, 1), np.uint8))
    if _is_solid(mask.labels > 0):
        return mask
    pieces = ndimage.label(mask.labels, _SIDES)[0]
    own = pieces[point[0] - mask.box[0], point[1] - mask.box[1]]
    return Mask.around((pieces == own).view(np.uint8), mask.corner)


def labelled_like(mask: Mask, model: Mask) -> Mask:
    """Give each pixel of a mask the label of the nearest pixel of `model`."""
    box = around(mask.box, model.box)
    labels = model.within(box)
    nearest = ndimage.distance_transform_edt(
        labels == 0, return_distances=False, return_indices=True
    )
    return Mask.around(labels[tuple(nearest)] * (mask.within(box) > 0), box[:2])


def join(mask: Mask, other: Mask) -> Mask:
    """Return both masks as one, with no crack left between them."""
    box = around(mask.box, other.box, pad=_SEAM + 1)
    one, two = mask.within(box), other.within(box)
    both = Mask(box, np.where(one > 0, one, two))

    def closed(labels: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.binary_closing(labels > 0, np.ones((3, 3)), _SEAM))

    filled = (both.labels > 0) | (closed(both.labels) & ~closed(one) & ~closed(two))
    return labelled_like(Mask(box, filled.view(np.uint8)), both)


def box_of(point: Point) -> Box:
    return (*point, point[0] + 1, point[1] + 1)


def fill_holes(mask: Mask, largest_hole: float = np.inf) -> Mask:
    """Return a mask of one label without its holes, unless they are much of it, as in a ring."""
    outside = np.ones(np.add(mask.labels.shape, 2), bool)
    outside[1:-1, 1:-1] = mask.labels == 0
    gaps, count = ndimage.label(outside, _SIDES)
    if count == 1:
        return mask
    small = np.bincount(gaps.ravel()) < min(largest_hole, _LARGEST_HOLE * mask.area)
    small[0], small[gaps[0, 0]] = True, False
    return Mask(mask.box, small[gaps[1:-1, 1:-1]] * mask.labels.max())


def largest_piece(mask: Mask) -> Mask:
    pieces, count = ndimage.label(mask.labels, _SIDES)
    if count < 2:
        return mask
    largest = 1 + np.bincount(pieces.ravel())[1:].argmax()
    return Mask.around(mask.labels * (pieces == largest), mask.corner)


class Topology(NamedTuple):
    """Whether the objects of a class may come in several pieces, and may have holes."""

    has_pieces: bool = False
    has_holes: bool = False

    @classmethod
    def of(cls, examples: Sequence[Mask]) -> "Topology":
        """Take it from examples, in which a speck or a pinhole is only a slip of the brush."""
        slips = [(mask, _SLIP * mask.area) for mask in examples]
        return cls(
            any(mask.area - largest_piece(mask).area > slip for mask, slip in slips),
            any(ndimage.binary_fill_holes(m.labels).sum() - m.area > slip for m, slip in slips),
        )

    def tidy(self, mask: Mask, largest_hole: float = np.inf) -> Mask:
        """Return a mask of one label without the pieces and holes that it should not have."""
        if all(self) or _is_solid(mask.labels > 0):
            return mask
        mask = mask if self.has_holes or not largest_hole else fill_holes(mask, largest_hole)
        return mask if self.has_pieces else largest_piece(mask)


@kernel
def _is_solid(inside: Bools) -> bool:
    """Whether a mask is one piece with no hole, as most are. This tells much sooner than labelling.

    The runs of each row are joined to those that they touch above. A second way round is a hole.
    """
    n_rows, n_columns = inside.shape
    parent, above = np.empty(inside.size, np.int32), np.full(n_columns + 1, -1, np.int32)
    n_runs = n_joins = 0
    for row in range(n_rows):
        run = corner = -1
        for column in range(n_columns):
            left, upper = run, above[column]
            if not inside[row, column]:
                run = -1
            elif left < 0:
                run = parent[n_runs] = n_runs
                n_runs += 1
            if (run < 0) == (corner < 0) != (left < 0) == (upper < 0):
                return False  # two pixels touch only by their corners
            if run >= 0 and upper >= 0 and (left < 0 or corner < 0):
                root = upper
                while parent[root] != root:
                    root = parent[root]
                if root == run:
                    return False
                parent[root] = run
                n_joins += 1
            above[column], corner = run, upper
    return n_runs - n_joins == 1


def polygon(corners: Doubles, shape: Sequence[int]) -> Mask:
    """Return the pixels of an image of `shape` whose middles lie inside (n, 2) corners."""
    start = np.clip(np.floor(corners.min(axis=0)), 0, np.subtract(shape, 1)).astype(int)
    stop = np.clip(np.ceil(corners.max(axis=0)) + 1, start + 1, shape).astype(int)
    # Three times as fine, because Pillow also fills the pixels that the line only touches.
    fine = Image.new("L", tuple((3 * (stop - start))[::-1].tolist()))
    ImageDraw.Draw(fine).polygon((3 * (corners - start) + 1.5)[:, ::-1].ravel().tolist(), 1)
    return Mask.around(np.asarray(fine)[1::3, 1::3], start)


def middle(mask: Mask, away_from: Point = (0, 0), depth: float = 0.8) -> Point:
    """Return a point deep inside a mask, and for choice far from another point."""
    depths = ndimage.distance_transform_edt(np.pad(mask.labels, 1))[1:-1, 1:-1]
    deep = np.argwhere(depths >= depth * depths.max()) + mask.corner
    row, column = deep[np.hypot(*(deep - away_from).T).argmax()].tolist()
    return row, column


def divide_shared(one: Mask, other: Mask) -> tuple[Mask, Mask]:
    """Give each pixel that two masks share to the one in which it lies deeper."""
    box = around(one.box, other.box, pad=1)
    first, second = (ndimage.distance_transform_edt(each.within(box)) for each in (one, other))
    return (
        Mask.around(((first > 0) & (first >= second)).view(np.uint8), box[:2]),
        Mask.around((second > first).view(np.uint8), box[:2]),
    )


def grow(mask: Mask, steps: int) -> Mask:
    box = around(mask.box, pad=steps)
    return Mask(box, ndimage.binary_dilation(mask.within(box), iterations=steps).view(np.uint8))


def piece_beyond(mask: Mask, other: Mask, point: Point) -> Mask:
    """Return the piece under a point of a mask less another, without a thin rim round that."""
    rest = piece_at(mask.without([other]), point)
    core = piece_at(rest.without([grow(other, _SEAM)]), point)
    return common(rest, grow(core, 2 * _SEAM)) if core.area else rest


def only(mask: Mask, label: int) -> Mask:
    return Mask(mask.box, (mask.labels == label).view(np.uint8))


def without_crumbs(mask: Mask, piece: Mask) -> Mask:
    """Return a mask less a piece, and less the specks that only the piece held on to it."""
    rest = mask.without([piece])
    pieces = ndimage.label(rest.labels)[0]
    beside = ndimage.binary_dilation(piece.within(around(rest.box, pad=1)))[1:-1, 1:-1]
    small = np.bincount(pieces.ravel()) < _CRUMB * rest.area
    loose = np.isin(pieces, pieces[beside]) & small[pieces]
    return Mask.around(rest.labels * ~loose, rest.corner)


def without_specks(mask: Mask) -> Mask:
    """Give each tiny piece of a part to the part around it."""
    kept = mask.labels.copy()
    for label in np.unique(kept[kept > 0]):
        pieces = ndimage.label(mask.labels == label)[0]
        sizes = np.bincount(pieces.ravel())
        kept[(pieces > 0) & (sizes < _CRUMB * sizes[1:].sum())[pieces]] = 0
    return labelled_like(mask, Mask(mask.box, kept)) if kept.any() else mask


def rectangle(box: Box) -> Mask:
    return Mask(box, np.ones(np.subtract(box[2:], box[:2]), np.uint8))


def middle_and_sides(box: Box) -> tuple[Doubles, Doubles]:
    start, stop = np.reshape(box, (2, 2))
    return (start + stop - 1) / 2, stop - start


def pixels_of(mask: Mask) -> Longs:
    return np.asarray(np.argwhere(mask.labels) + mask.corner, np.int64)


def moments(pixels: Longs) -> tuple[Doubles, Doubles]:
    """Return the means and the covariances of (..., n, 2) pixels."""
    middles = pixels.mean(axis=-2)
    centred = pixels - middles[..., None, :]
    return middles, centred.mT @ centred / pixels.shape[-2] + np.eye(2) / 12


def ellipse(middle: ArrayLike, spread: Doubles, shape: Sequence[int]) -> Mask:
    """Return the ellipse that has these moments, in an image of `shape`."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    rim = 2 * np.linalg.cholesky(spread) @ [np.sin(angles), np.cos(angles)]
    return polygon(rim.T + middle, shape)


def crop(mask: Mask, box: Box) -> Mask:
    return Mask.around(mask.within(box), box[:2])
