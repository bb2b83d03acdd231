"""Curvature Scale Space: the peaks of a contour (6.4.2), and their matching (6.5.2)."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Ints
from napari_bpt_retrieval.engine.kernels import kernel

N_SAMPLES = 256
MOST_PEAKS = 10
_FIRST_PASS = 10  # earlier peaks are noise
_LAST_PASS = 20_000  # by now any contour is an ellipse
_LOWEST_PEAK = 0.05  # of the highest
_HIGH_PEAK = 0.8  # of the highest: such peaks propose a rotation
_NEAR = 0.1


def outer_contour(labels: Ints, start: int, stop: int, first_pixel: tuple[int, int]) -> Doubles:
    """Trace the region whose labels lie in [start, stop), from its first pixel in reading order.

    The result is (n, 2): the midpoints of the pixel sides on the outer outline.
    """
    points = np.empty((4 * sum(labels.shape), 2))
    while (count := _trace(labels, start, stop, first_pixel[0], first_pixel[1], points)) < 0:
        points = np.empty((4 * len(points), 2))
    return points[:count]


def contour_shape(contour: Doubles) -> tuple[Floats, float]:
    """Return a contour's normalised peaks, and its squared length over the area inside it."""
    samples, found = np.empty((2, N_SAMPLES + 4)), np.empty((N_SAMPLES, 2))
    length, area = _resample(contour, samples)
    return normalise_peaks(found[: _find_peaks(samples, found)]), length**2 / max(area, 0.5)


def normalise_peaks(peaks: NDArray[np.floating]) -> Floats:
    """Turn rows of (sample, passes) into (MOST_PEAKS, 2) positions and heights.

    The highest comes first, at position 0, and the list is padded with zeros.
    """
    normalised = np.zeros((MOST_PEAKS, 2), np.float32)
    if len(peaks):
        peaks = peaks[np.argsort(-peaks[:, 1], kind="stable")[:MOST_PEAKS]]
        normalised[: len(peaks), 0] = (peaks[:, 0] - peaks[0, 0]) / N_SAMPLES % 1
        normalised[: len(peaks), 1] = 6 * peaks[:, 1] ** 0.48 / N_SAMPLES
        normalised[normalised[:, 1] < _LOWEST_PEAK * normalised[0, 1]] = 0
    return normalised


def css_costs(query: Floats, peaks: Floats, nodes: NDArray[np.int64], mirrored: bool) -> Floats:
    """Match the `query` peaks against peaks[node] for each of `nodes`."""
    costs = np.empty(len(nodes), np.float32)
    _match_nodes(query, peaks, nodes, mirrored, costs)
    return costs


def height_bounds(query: Floats, peaks: Floats) -> Floats:
    """Sum the differences of the sorted heights, which never exceeds the matching cost."""
    bounds = np.empty(len(peaks), np.float32)
    _height_differences(query, peaks, bounds)
    return bounds


@kernel
def _trace(labels: Ints, start: int, stop: int, row: int, column: int, points: Doubles) -> int:
    # Walk from corner to corner of the pixels, with the region on the right; a region that
    # touches itself at a corner is followed across it.
    y, x, dy, dx, count = row, column, 0, 1, 0
    while count < len(points):
        points[count, 0], points[count, 1] = y + dy / 2, x + dx / 2
        count += 1
        y, x = y + dy, x + dx
        turn = 1
        for side in (1, -1):
            ahead_y, ahead_x = y + (dy + side * dx - 1) // 2, x + (dx - side * dy - 1) // 2
            within = 0 <= ahead_y < labels.shape[0] and 0 <= ahead_x < labels.shape[1]
            if within and start <= labels[ahead_y, ahead_x] < stop:
                turn = 0 if side == 1 else -1
        if turn != 0:
            dy, dx = turn * dx, -turn * dy
        if y == row and x == column and dx == 1:
            return count
    return -1


@kernel
def _resample(contour: Doubles, samples: Doubles) -> tuple[float, float]:
    n = len(contour)
    steps, length, area = np.empty(n), 0.0, 0.0
    for i in range(n):
        j = (i + 1) % n
        steps[i] = np.hypot(contour[j, 0] - contour[i, 0], contour[j, 1] - contour[i, 1])
        length += steps[i]
        area += contour[i, 1] * contour[j, 0] - contour[j, 1] * contour[i, 0]
    i, walked = 0, 0.0
    for sample in range(N_SAMPLES):
        wanted = length * sample / N_SAMPLES
        while walked + steps[i] < wanted:
            walked += steps[i]
            i += 1
        for axis in range(2):
            step = contour[(i + 1) % n, axis] - contour[i, axis]
            samples[axis, sample + 2] = contour[i, axis] + step * (wanted - walked) / steps[i]
    return length, abs(area) / 2


@kernel
def _find_peaks(curve: Doubles, found: Doubles) -> int:
    # `curve` is padded by two samples at each end, which repeat the other end.
    smoothed, bend = np.empty_like(curve), np.empty(N_SAMPLES + 1)
    before, after = np.empty(N_SAMPLES), np.empty(N_SAMPLES)
    n_before, n_found, last_look = 0, 0, 0
    for done in range(1, _LAST_PASS):
        for axis in range(2):
            source, target = curve[axis], smoothed[axis]
            source[1], source[N_SAMPLES + 2] = source[N_SAMPLES + 1], source[2]
            for i in range(N_SAMPLES):
                target[i + 2] = 0.25 * (source[i + 1] + source[i + 3]) + 0.5 * source[i + 2]
        curve, smoothed = smoothed, curve
        # A height is nearly the root of the passes, so looking every 2% is within 1% of it.
        if done < _FIRST_PASS or done - last_look < done // 50:
            continue
        y, x = curve[0], curve[1]
        for line in (y, x):
            line[0], line[1] = line[N_SAMPLES], line[N_SAMPLES + 1]
            line[N_SAMPLES + 2], line[N_SAMPLES + 3] = line[2], line[3]
        for i in range(N_SAMPLES):
            dx, dy = x[i + 3] - x[i + 1], y[i + 3] - y[i + 1]
            ddx, ddy = x[i + 4] - 2 * x[i + 2] + x[i], y[i + 4] - 2 * y[i + 2] + y[i]
            bend[i] = dx * ddy - ddx * dy + 1e-9 * (dx * dx + dy * dy)  # straight counts as convex
        bend[N_SAMPLES] = bend[0]
        n_after = 0
        for i in range(N_SAMPLES):
            if (bend[i] < 0) != (bend[i + 1] < 0):
                after[n_after] = i + bend[i] / (bend[i] - bend[i + 1])
                n_after += 1
        while n_before > n_after:  # a pair has merged: the neighbours furthest from any survivor
            gone, loneliest, middle = 0, -np.inf, 0.0
            for i in range(n_before):
                gap = (before[(i + 1) % n_before] - before[i]) % N_SAMPLES
                centre, nearest = before[i] + gap / 2, float(N_SAMPLES)
                for j in range(n_after):
                    apart = abs(centre - after[j]) % N_SAMPLES
                    nearest = min(nearest, apart, N_SAMPLES - apart)
                if nearest - gap > loneliest:
                    gone, loneliest, middle = i, nearest - gap, centre
            found[n_found % len(found), 0], found[n_found % len(found), 1] = middle, last_look
            n_found += 1
            kept = 0
            for i in range(n_before):
                if i != gone and i != (gone + 1) % n_before:
                    before[kept] = before[i]
                    kept += 1
            n_before = kept
        if n_after == 0:
            break
        before, after, n_before, last_look = after, before, n_after, done
    return min(n_found, len(found))


@kernel
def rotation_cost(
    one: Floats, other: Floats, first: int, second: int, turn: float, limit: float
) -> float:
    """Match peaks with one[first] laid on other[second]; `turn` is -1 to mirror, else 1.

    Gives up with a partial cost once that reaches `limit`.
    """
    cost, taken = abs(float(one[first, 1]) - other[second, 1]), 1 << second
    for i in range(len(one)):
        if one[i, 1] == 0 or cost >= limit:
            break
        if i == first:
            continue
        partner, nearest = -1, np.inf
        for j in range(len(other)):
            if other[j, 1] == 0:
                break
            along = float(one[i, 0]) - one[first, 0] - turn * (other[j, 0] - other[second, 0])
            along = abs(along - np.rint(along))
            squared = along**2 + (float(one[i, 1]) - other[j, 1]) ** 2
            if along < _NEAR and squared < nearest and not taken >> j & 1:
                partner, nearest = j, squared
        cost += one[i, 1] if partner < 0 else np.sqrt(nearest)
        taken |= 0 if partner < 0 else 1 << partner
    for j in range(len(other)):
        cost += 0.0 if taken >> j & 1 else other[j, 1]
    return float(cost)


@kernel
def _match_nodes(
    query: Floats, peaks: Floats, nodes: NDArray[np.int64], mirrored: bool, costs: Floats
) -> None:
    target = np.empty_like(query)
    for place in range(len(nodes)):
        for i in range(len(target)):
            target[i, 0], target[i, 1] = peaks[nodes[place], i, 0], peaks[nodes[place], i, 1]
        best = np.inf
        for first in range(len(query)):
            if first > 0 and not query[first, 1] >= _HIGH_PEAK * query[0, 1] > 0:
                break
            for second in range(len(target)):
                if second > 0 and not target[second, 1] >= _HIGH_PEAK * target[0, 1] > 0:
                    break
                for flipped in range(1 + mirrored):
                    turn = 1.0 - 2 * flipped
                    best = min(best, rotation_cost(query, target, first, second, turn, best))
                    best = min(best, rotation_cost(target, query, second, first, turn, best))
        costs[place] = best


@kernel
def _height_differences(query: Floats, peaks: Floats, bounds: Floats) -> None:
    for node in range(len(peaks)):
        total = 0.0
        for i in range(len(query)):
            total += abs(float(query[i, 1]) - peaks[node, i, 1])
        bounds[node] = total
