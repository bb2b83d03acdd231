"""The objects of a stack's own segmentation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from napari_bpt_retrieval.engine.errors import StaleHitError
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import numbered_objects, slices_within
from napari_bpt_retrieval.engine.search.volumes.linking import Section, find_overlaps, link_sections
from napari_bpt_retrieval.engine.tree.partition import linked_groups

_SAME_OBJECT = 0.5  # IoU of two sections
_CONSISTENT = 0.8  # the share of such pairs that have one value, if values name 3-D objects


def read_segmented_objects(index: Index, stack: Stack) -> list[list[Section]]:
    """Return each object's sections."""
    segment, item = index.items_of(*stack.slices[0])[0]
    if (labels := index.open_segmentation(segment.item(item))) is None:
        raise StaleHitError(
            f"The segmentation of {stack.path} has changed. Index the folder again."
        )
    source, sections, values = index.open_source(stack.path), [], []
    for z, (_, plane) in enumerate(stack.slices):
        plain, pieces = (labels.read(source.info(plane), as_pieces=n) for n in (False, True))
        for mask in numbered_objects(pieces):
            sections.append(Section(z, mask))
            under = plain[slices_within(mask.box, (0, 0, *stack.shape))][mask.labels > 0]
            values.append({*np.unique(under).tolist()})  # one for each tile that shows it
    return _join_by_value(sections, values)


def _join_by_value(sections: Sequence[Section], values: Sequence[set[int]]) -> list[list[Section]]:
    """Where each slice has numbers of its own, the sections are linked by their shapes instead."""
    pairs = [
        values[a] & values[b] for iou, a, b in find_overlaps(sections, 1) if iou > _SAME_OBJECT
    ]
    if sum(map(bool, pairs)) < _CONSISTENT * len(pairs):
        return list(link_sections(sections, None))
    # A value may be used again for an object that lies elsewhere.
    ends = [
        (a, b)
        for gap in (1, 2)
        for _, a, b in find_overlaps(sections, gap)
        if values[a] & values[b]
    ]
    groups = linked_groups(np.reshape(ends, (-1, 2)).astype(np.int32), len(sections))
    by_group = defaultdict(list)
    for group, section in zip(groups, sections, strict=True):
        by_group[group].append(section)
    return list(by_group.values())
