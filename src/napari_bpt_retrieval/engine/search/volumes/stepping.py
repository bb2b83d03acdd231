"""One step along z: the section that continues the last one. These are the compiled loops."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Floats, Ints
from napari_bpt_retrieval.engine.kernels import kernel

# Contrast is 1 in the seed, and 0 around it.
EDGE = 0.5  # the contrast at an object's edge: half its height
_OUTLINE, _MOST_OUTLINE = 0.7, 0.3  # the pull of the last section, and the most that it adds inside
_TRACE = 0.1  # the least that the last section must still stand out, or noise would be followed
_UPHILL = 2.0  # against cells where the contrast rises outwards, since that is the next object
_INTERIOR = 0.4  # of the thickness: deeper inside, a slope is only the object's own texture


@kernel
def depth_in(mask: Bools) -> Floats:
    """Return each cell's chamfer distance from the other side of a mask's edge; below 0 outside."""
    rows, columns = mask.shape
    depth = np.full((rows, columns), max(rows, columns), np.float32)
    one, diagonal = np.float32(1), np.float32(np.sqrt(2))
    for way in (1, -1):
        first_row, first_column = (0, 0) if way > 0 else (rows - 1, columns - 1)
        for row in range(first_row, first_row + way * rows, way):
            sides, here = mask[row], depth[row]
            if row != first_row:
                earlier_sides, earlier = mask[row - way], depth[row - way]
                for across in range(-1, 2):
                    step = diagonal if across else one
                    for column in range(max(-across, 0), columns - max(across, 0)):
                        at, beside = np.uint64(column), np.uint64(column + across)
                        beyond = earlier[beside] * (earlier_sides[beside] == sides[at])
                        here[at] = min(here[at], beyond + step)
            for column in range(first_column + way, first_column + way * columns, way):
                at, beside = np.uint64(column), np.uint64(column - way)
                here[at] = min(here[at], here[beside] * (sides[beside] == sides[at]) + one)
    return np.where(mask, depth, -depth)


@kernel
def blur(values: Floats, sigma: float) -> Floats:
    """Blur with a Gaussian. Beyond the border, the nearest value goes on."""
    reach = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    weights = (weights / weights.sum()).astype(np.float32)
    for _ in range(2):  # each pass blurs down the columns, a whole row at a time, and transposes
        blurred = np.zeros(values.shape, np.float32)
        for row in range(len(values)):
            own = blurred[row]
            for at in range(len(weights)):
                other = values[min(max(row + at - reach, 0), len(values) - 1)]
                for column in range(len(own)):
                    own[column] += weights[at] * other[column]
        values = np.ascontiguousarray(blurred.T)
    return values


@kernel
def next_section(
    contrast: Floats, depth: Floats, shift: float, thickness: float, is_hollow: bool
) -> Bools:
    """Return the cells that continue the section whose `depth_in` is given.

    An outline moves by about `shift` cells between slices. Unless `is_hollow`, holes are filled.
    """
    rows, columns = contrast.shape
    likely, sums = np.zeros((rows, columns), np.bool_), np.zeros((2, 2))
    for row, column in np.ndindex(rows, columns):
        side = sums[int(depth[row, column] > 0)]
        side[0], side[1] = side[0] + contrast[row, column], side[1] + 1
    if sums[0, 1] and sums[1, 0] / sums[1, 1] - sums[0, 0] / sums[0, 1] < _TRACE:
        return likely
    for row in range(rows):
        above, below = max(row - 1, 0), min(row + 1, rows - 1)
        for column in range(columns):
            left, right = max(column - 1, 0), min(column + 1, columns - 1)
            evidence = min(max(contrast[row, column], -0.5), 1.0) - EDGE
            evidence += min(_OUTLINE * depth[row, column] / shift, _MOST_OUTLINE)
            if depth[row, column] < _INTERIOR * thickness:
                inwards = (contrast[below, column] - contrast[above, column]) * (
                    depth[below, column] - depth[above, column]
                ) + (contrast[row, right] - contrast[row, left]) * (
                    depth[row, right] - depth[row, left]
                )
                evidence += _UPHILL * thickness * min(inwards / 4, 0.0)
            likely[row, column] = evidence > 0

    pieces = _pieces(likely)
    shared = np.zeros(pieces.max() + 1, np.int64)  # with the last section
    for row, column in np.ndindex(rows, columns):
        shared[pieces[row, column]] += likely[row, column] and depth[row, column] > 0
    inside = (2 * shared >= max(shared.max(), 2))[pieces.ravel()].reshape(rows, columns)
    return inside if is_hollow else fill_holes(inside)


@kernel
def fill_holes(mask: Bools) -> Bools:
    """Return a mask with its holes filled."""
    pieces = _pieces(~mask)
    is_open = np.zeros(pieces.max() + 1, np.bool_)
    is_open[pieces[0]] = is_open[pieces[-1]] = True
    is_open[pieces[:, 0]] = is_open[pieces[:, -1]] = True
    is_open[0] = False
    return ~is_open[pieces.ravel()].reshape(mask.shape)


@kernel
def _pieces(mask: Bools) -> Ints:
    """Number a mask's 4-connected pieces from 1."""
    rows, columns = mask.shape
    pieces, inside = np.zeros(mask.size, np.int32), mask.ravel()
    waiting, count = np.empty(mask.size, np.int64), 0
    for start in range(mask.size):
        if not inside[start] or pieces[start]:
            continue
        count += 1
        pieces[start], waiting[0], n_waiting = count, start, 1
        while n_waiting:
            n_waiting -= 1
            cell = waiting[n_waiting]
            left, right = cell - (cell % columns > 0), cell + (cell % columns < columns - 1)
            for other in (cell - columns, left, right, cell + columns):
                if 0 <= other < mask.size and inside[other] and not pieces[other]:
                    pieces[other], waiting[n_waiting] = count, other
                    n_waiting += 1
    return pieces.reshape(rows, columns)


@kernel
def summarize_section(inside: Bools, contrast: Floats) -> tuple[tuple[int, int, int, int], float]:
    """Return a section's box and its mean contrast."""
    top, left, bottom, right, area, total = inside.shape[0], inside.shape[1], 0, 0, 0, 0.0
    for row, column in np.ndindex(inside.shape):
        if inside[row, column]:
            top, left = min(top, row), min(left, column)
            bottom, right = row + 1, max(right, column + 1)
            area, total = area + 1, total + float(contrast[row, column])
    return (top, left, bottom, right), total / max(area, 1)


@kernel
def distance_to(volume: Bools, spacing: float, farthest: float) -> Floats:
    """Return each voxel's distance from a volume: exact up to `farthest`, and larger beyond."""
    squared = np.where(volume, np.float32(0), np.float32(np.inf))
    for step in (1.0, 1.0, spacing):  # each pass runs along the last axis, and puts it first
        first, second, length = squared.shape
        nearest, reach = np.empty((length, first, second), np.float32), int(farthest / step)
        for i, j, at in np.ndindex(first, second, length):
            least = np.inf
            for other in range(max(at - reach, 0), min(at + reach + 1, length)):
                least = min(least, squared[i, j, other] + (step * (other - at)) ** 2)
            nearest[at, i, j] = least
        squared = nearest
    return np.sqrt(squared)
