"""Volumes from sections that are outlined already, by a trained network or a segmentation."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.volumes.runs import SectionRun, cut_run, depth_of

_LEAST_IOU = 0.1  # thick sections shift far from one slice to the next
_FRAGMENT = 0.3  # of the usual volume: a smaller chain says nothing of the usual depth
_USUAL_GAIN = 4.0  # of an object of the usual volume, if all its sections are sure
_FAINT_HEIGHT = 2 / 3  # of a sure section's, for one that is only as likely as not


class Section(NamedTuple):
    """A flat mask in one slice of a stack."""

    z: int
    mask: Mask
    certainty: float = 1.0  # 0 at even odds


def find_overlaps(sections: Sequence[Section], gap: int) -> Iterator[tuple[float, int, int]]:
    """Yield the IoU and the places of the sections that meet when seen `gap` slices apart."""
    by_slice: defaultdict[int, Neighbours[int]] = defaultdict(Neighbours)
    for place, section in enumerate(sections):
        by_slice[section.z].add(section.mask, place)
    for place, (z, mask, _) in enumerate(sections):
        for other, later in by_slice[z + gap].near(mask).items():
            if iou := mask.iou(other):
                yield iou, place, later


def link_sections(
    sections: Sequence[Section], examples_depth: float | None
) -> Iterator[list[Section]]:
    """Yield each object's sections. One that a slice lacks is copied from a slice beside it."""
    chains = list(_chain_sections(sections))
    by_chain = [np.array([each.mask.area for each in chain], np.float64) for chain in chains]
    if not chains:
        return
    volumes, depths = np.array([(each.sum(), depth_of(each)) for each in by_chain]).T
    # An example may be a flat one of its kind, and to cut objects too short does most harm.
    usual_volume = np.quantile(volumes, 0.5, weights=volumes, method="inverted_cdf")
    depths = depths[volumes >= _FRAGMENT * usual_volume]
    usual_depth = max(np.median(depths), examples_depth or 0)
    for chain, areas in zip(chains, by_chain, strict=True):
        certainties = np.array([each.certainty for each in chain])
        heights = np.sqrt(areas) * np.interp(certainties, (0, 1), (_FAINT_HEIGHT, 1))
        gains = _USUAL_GAIN * certainties * areas / usual_volume
        for own in cut_run(SectionRun(areas, heights, gains), float(usual_depth)):
            yield list(_bridge_gaps(chain[own.start : own.stop]))


def _chain_sections(sections: Sequence[Section]) -> Iterator[list[Section]]:
    """Pair sections off with the next slice's, best first, and those left with the one after."""
    following, followers = dict[int, int](), set[int]()
    for gap in 1, 2:
        ends = [n for n in range(len(sections)) if n not in following or n not in followers]
        for iou, *pair in sorted(find_overlaps([sections[n] for n in ends], gap), reverse=True):
            place, later = (ends[n] for n in pair)
            if iou > _LEAST_IOU and place not in following and later not in followers:
                following[place] = later
                followers.add(later)
    for first in sorted(set(range(len(sections))) - followers):
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        yield [sections[place] for place in chain]


def _bridge_gaps(chain: Sequence[Section]) -> Iterator[Section]:
    yield chain[0]
    for before, after in itertools.pairwise(chain):
        smaller = min(before, after, key=lambda each: each.mask.area)
        yield from (smaller._replace(z=z) for z in range(before.z + 1, after.z))
        yield after
