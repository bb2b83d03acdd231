"""Cutting a run of sections along z into objects, by its waists and the examples' depth."""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.kernels import kernel

# What each object costs; chosen on the three sets of stacks in benchmarks/finish.py --train.
_OBJECT, _UNKNOWN_DEPTH = 0.4, 0.5  # the second is added where no example shows a depth
_WAIST = 3.5  # times the share by which its deepest waist falls short of the lower peak beside it
_TOO_DEEP, _TOO_FLAT = 0.9, 0.8  # times the squared logarithm of its depth over the usual one


class SectionRun(NamedTuple):
    """Sections that follow each other."""

    areas: Doubles
    heights: Doubles  # their radii, less where they are faint
    gains: Doubles  # for being in an object; one that is negative may be left out at an end


def depth_of(areas: Doubles | Longs) -> float:
    """Return how many slices an object fills, with its tips counting for little."""
    return float(areas.sum() ** 2 / np.square(areas, dtype=np.float64).sum())


def cut_run(run: SectionRun, usual_depth: float | None) -> list[range]:
    """Return the objects whose gains less their costs are highest. The depth is in slices."""
    firsts, objects, end = _find_best_starts(*run, usual_depth or np.nan), [], len(run.areas)
    while end > 0:
        objects += [range(firsts[end], end)] if firsts[end] >= 0 else []
        end = int(firsts[end]) if firsts[end] >= 0 else end - 1
    return objects[::-1]


@kernel
def _find_best_starts(
    areas: Doubles, heights: Doubles, gains: Doubles, usual_depth: float
) -> Longs:
    """For each end, return where the last object starts; -1 if its last section is left out."""
    best, firsts = np.zeros(len(areas) + 1), np.full(len(areas) + 1, -1, np.int64)
    for end in range(1, len(areas) + 1):
        best[end] = best[end - 1]
        volume = squares = gain = peak = lowest = waist = 0.0
        for first in range(end - 1, -1, -1):
            height = heights[first]
            volume, squares = volume + areas[first], squares + areas[first] ** 2
            gain, lowest = gain + gains[first], min(lowest, height)
            if peak > 0:
                waist = max(waist, 1 - lowest / min(peak, height))
            if height >= peak:
                peak = lowest = height
            cost = _OBJECT + _WAIST * waist
            if np.isnan(usual_depth):
                cost += _UNKNOWN_DEPTH
            else:
                excess = np.log(volume**2 / squares / usual_depth)
                cost += (_TOO_DEEP if excess > 0 else _TOO_FLAT) * max(excess, -1) ** 2
            if best[first] + gain - cost > best[end]:
                best[end], firsts[end] = best[first] + gain - cost, first
    return firsts
