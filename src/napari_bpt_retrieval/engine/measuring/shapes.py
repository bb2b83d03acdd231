"""The size and shape of a mask, in pixels and in real space."""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Labels, Longs
from napari_bpt_retrieval.engine.images import PlaneInfo
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.mask import Mask

Row = dict[str, Any]

_SQUARE = 1e-3  # how far the sides of a pixel may differ for it to count as square

# The length that a pixel of the outline stands for, by how many of its neighbours across a side
# and across a corner are on the outline too (Benkrid, Crookes and Benkrid, as in scikit-image).
_LENGTHS = np.zeros((5, 5))
_LENGTHS[2:4, :3] = 1
_LENGTHS[0, 2] = _LENGTHS[1, 3] = math.sqrt(2)
_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2


def split_labels(labels: Labels) -> dict[int, Bools]:
    """Return the pixels of each value above 0."""
    highest = labels == (top := labels.max())
    if top and np.count_nonzero(highest) == np.count_nonzero(labels):  # as nearly always
        return {int(top): highest}
    return {int(each): labels == each for each in np.unique(labels[labels > 0])}


def measure_flat(mask: Mask, info: PlaneInfo) -> Row:
    """Return what scikit-image's `regionprops` gives, in a small part of its time."""
    inside, size = np.ascontiguousarray(mask.labels > 0), info.pixel_size
    box, area, (row, column), spread, outline, hull = _scan_mask(inside, *mask.box[:2])
    major, minor = _find_axes(spread, 1, 1)
    real_major, real_minor = _find_axes(spread, *size) if size else (major, minor)
    perimeter = size and outline * size[0]
    if size and not math.isclose(*size, rel_tol=_SQUARE):
        perimeter = _measure_boundary(inside, size)
    return {
        **dict(zip(("top", "left", "bottom", "right"), box, strict=True)),
        "centre_row": row,
        "centre_column": column,
        "area_px": area,
        "area_um2": size and float(area * size[0] * size[1]),
        "perimeter_px": outline,
        "major_axis_px": major,
        "minor_axis_px": minor,
        "perimeter_um": perimeter,
        "major_axis_um": size and real_major,
        "minor_axis_um": size and real_minor,
        "eccentricity": math.sqrt(1 - (real_minor / real_major) ** 2) if real_major else 0.0,
        "solidity": area / hull,
        "on_border": 0 in box[:2] or box[2] == info.shape[0] or box[3] == info.shape[1],
    }


def measure_volume(mask: Mask, stack: Stack) -> Row:
    volume = surface = sphericity = None
    if stack.z_spacing:  # without a pixel size it is in pixels, which still gives a shape
        spacing = (stack.z_spacing, *(stack.pixel_size or (1.0, 1.0)))
        volume = math.prod(spacing) * mask.area
        surface = _measure_boundary(mask.labels > 0, spacing)
        sphericity = min((36 * math.pi * volume**2) ** (1 / 3) / surface, 1.0)
    return {
        **dict(zip(("front", "top", "left", "back", "bottom", "right"), mask.box, strict=True)),
        **dict(zip(("centre_slice", "centre_row", "centre_column"), mask.centroid, strict=True)),
        "volume_voxels": mask.area,
        "volume_um3": stack.pixel_size and volume,
        "surface_area_um2": stack.pixel_size and surface,
        "sphericity": sphericity,
        "on_border": bool(np.equal(mask.box, (0, 0, 0, stack.depth, *stack.shape)).any()),
    }


def _measure_boundary(mask: Bools, spacing: tuple[float, ...]) -> float:
    """Return a perimeter or a surface area: the pixels' outer faces, laid onto the smooth outline.

    Unlike a mesh, it does not take the steps between slices for surface.
    """
    widths = max(spacing) / np.array(spacing)  # in real space, one step of the coarsest axis
    padded = np.pad(mask, [(math.ceil(2 * width),) * 2 for width in widths])
    smooth = ndimage.gaussian_filter(padded.astype(np.float32), widths, mode="constant")
    slopes = np.gradient(smooth, *spacing)
    total = 0.0
    for axis, step in enumerate(spacing):
        before = np.nonzero(np.diff(padded, axis=axis))
        after = tuple(each + (place == axis) for place, each in enumerate(before))
        normals = np.array([slope[before] + slope[after] for slope in slopes])
        lengths = np.maximum(np.linalg.norm(normals, axis=0), np.finfo(np.float32).tiny)
        total += float((abs(normals[axis]) / lengths).sum()) * math.prod(spacing) / step
    return total


def _find_axes(spread: tuple[float, ...], height: float, width: float) -> tuple[float, float]:
    """Return the axes of the ellipse with these second moments, on pixels of a given size."""
    rows, columns, mixed = spread[0] * height**2, spread[1] * width**2, spread[2] * height * width
    mean, reach = (rows + columns) / 2, math.hypot((rows - columns) / 2, mixed)
    return 4 * math.sqrt(mean + reach), 4 * math.sqrt(max(mean - reach, 0))


@kernel
def _scan_mask(mask: Bools, top: int, left: int) -> tuple[Any, ...]:
    """Return a mask's box, area, centroid, second moments, perimeter and convex area."""
    rows, columns = np.nonzero(mask)
    down, across = rows - rows.mean(), columns - columns.mean()
    box = top + rows[0], left + columns.min(), top + rows[-1] + 1, left + columns.max() + 1
    centroid = top + rows.mean(), left + columns.mean()
    spread = (down * down).mean(), (across * across).mean(), (down * across).mean()
    firsts, lasts = _sum_hull_edge(rows, columns), -_sum_hull_edge(rows, -columns)
    hull = lasts - firsts + rows[-1] - rows[0] + 1
    return box, len(rows), centroid, spread, _measure_perimeter(mask), hull


@kernel
def _measure_perimeter(mask: Bools) -> float:
    edge = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2), np.uint8)
    edge[1:-1, 1:-1] = mask
    for y in range(1, mask.shape[0] - 1):
        for x in range(1, mask.shape[1] - 1):
            if mask[y - 1, x] & mask[y + 1, x] & mask[y, x - 1] & mask[y, x + 1]:
                edge[y + 1, x + 1] = 0
    length = 0.0
    for y, x in zip(*np.nonzero(edge)):  # noqa: B905 (numba's zip has no `strict`)
        sides = edge[y - 1, x] + edge[y + 1, x] + edge[y, x - 1] + edge[y, x + 1]
        corners = edge[y - 1, x - 1] + edge[y - 1, x + 1] + edge[y + 1, x - 1] + edge[y + 1, x + 1]
        length += _LENGTHS[sides, corners]
    return length


@kernel
def _sum_hull_edge(rows: Longs, columns: Longs) -> int:
    """Sum the first column of each row that lies in the pixels' convex hull. `rows` are sorted.

    The hull is that of the middles of the pixels' sides. In half pixels, all is whole numbers.
    """
    none = np.iinfo(np.int64).max
    least = np.full(2 * (rows[-1] - rows[0]) + 3, none)
    for pixel in range(len(rows)):
        y, x = 2 * (rows[pixel] - rows[0]) + 1, 2 * columns[pixel]
        for step in (-1, 0, 1):
            least[y + step] = min(least[y + step], x - (step == 0))
    corners = [0]  # Andrew's monotone chain
    for y in np.flatnonzero(least != none)[1:]:
        while len(corners) > 1:
            a, b = corners[-2], corners[-1]
            if (least[b] - least[a]) * (y - a) < (least[y] - least[a]) * (b - a):
                break
            corners.pop()
        corners.append(y)
    total = 0
    for place in range(len(corners) - 1):
        a, b = corners[place], corners[place + 1]
        for y in range(a | 1, b, 2):  # the middles of rows; the division rounds up
            total -= -(least[a] * (b - y) + least[b] * (y - a)) // (2 * (b - a))
    return total
