"""Volumes from sections that are outlined already, by a trained network or a segmentation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.volumes.runs import Run, cut_run

_LEAST_IOU = 0.1  # thick sections shift far from one slice to the next
_SURE = 4.0  # log-odds past the cut-off; a checked section has these
_FAINTEST = -0.5  # the same, at which a section adds nothing to its object
_USUAL_GAIN = 4.0  # of an object of the usual volume, if all its sections are sure
_FAINT_HEIGHT = 2 / 3  # of a sure section's, at the cut-off


class Section(NamedTuple):
    """A flat mask in one slice of a stack."""

    z: int
    mask: Mask
    odds: float = _SURE


def overlapping(
    sections: Sequence[Section], gap: int, least_iou: float
) -> Iterator[tuple[float, int, int]]:
    """Yield the IoU and the places of the sections that meet when seen `gap` slices apart."""
    by_slice: defaultdict[int, Neighbours[int]] = defaultdict(Neighbours)
    for place, section in enumerate(sections):
        by_slice[section.z].add(section.mask, place)
    for place, (z, mask, _) in enumerate(sections):
        for other, later in by_slice[z + gap].near(mask).items():
            if (iou := mask.iou(other)) > least_iou:
                yield iou, place, later


def linked(
    sections: Sequence[Section], usual_voxels: float | None, usual_depth: float | None
) -> Iterator[list[Section]]:
    """Yield each object's sections. One that a slice lacks is copied from the slice before."""
    for chain in _chains(sections):
        areas = np.array([each.mask.area for each in chain], np.float64)
        odds = np.minimum([each.odds for each in chain], _SURE)
        heights = np.sqrt(areas) * np.interp(odds, (0, _SURE), (_FAINT_HEIGHT, 1))
        gains = _USUAL_GAIN * areas / (usual_voxels or areas.max())
        gains *= (odds - _FAINTEST) / (_SURE - _FAINTEST)
        for own in cut_run(Run(areas, heights, gains), usual_depth):
            yield list(_bridged(chain[own.start : own.stop]))


def _chains(sections: Sequence[Section]) -> Iterator[list[Section]]:
    """Pair sections off with the next slice's, best first, and those left with the one after."""
    following, followers = dict[int, int](), set[int]()
    for gap in (1, 2):
        for _, place, later in sorted(overlapping(sections, gap, _LEAST_IOU), reverse=True):
            if place not in following and later not in followers:
                following[place] = later
                followers.add(later)
    for first in sorted(set(range(len(sections))) - followers):
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        yield [sections[place] for place in chain]


def _bridged(chain: Iterable[Section]) -> Iterator[Section]:
    last = None
    for section in chain:
        if last and section.z > last.z + 1:
            yield last._replace(z=last.z + 1)
        yield (last := section)
