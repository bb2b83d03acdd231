"""The objects of a stack's own segmentation."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from napari_bpt_retrieval.engine.errors import StaleHitError
from napari_bpt_retrieval.engine.images import LabelFile
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.listing import Listing, list_files
from napari_bpt_retrieval.engine.index.records import take_digest
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import numbered_objects, slices_within
from napari_bpt_retrieval.engine.search.volumes.linking import Section, link_sections, overlapping
from napari_bpt_retrieval.engine.tree.partition import linked_groups

_SAME_OBJECT = 0.5  # IoU of two sections
_CONSISTENT = 0.8  # the share of such pairs that have one value, if values name 3-D objects


class SegmentedStacks:
    """Reads the segmentations of one index's stacks."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def objects_in(self, stack: Stack) -> list[list[Section]]:
        """Return each object's sections."""
        labels, source = self._label_file(stack), self._index.open_source(stack.path)
        sections, values, whole = [], [], (0, 0, *stack.shape)
        for z, (_, plane) in enumerate(stack.slices):
            plain, pieces = (labels.read(source.info(plane), as_pieces=n) for n in (False, True))
            for mask in numbered_objects(pieces):
                sections.append(Section(z, mask))
                values.append(plain[slices_within(mask.box, whole)][mask.labels > 0].max())
        return _join_by_value(sections, values)

    def _label_file(self, stack: Stack) -> LabelFile:
        index = self._index
        files = index.sets[stack.path].files if stack.path in index.sets else [stack.path]
        listed = map(self._listing.images.get, files)
        path = next((each.segmentation for each in listed if each and each.segmentation), None)
        segment, item = index.items_of(*stack.slices[0])[0]
        if path is None or take_digest(path) != segment.record(item).segmentation.digest:
            raise StaleHitError(
                f"The segmentation of {stack.path} has changed. Index the folder again."
            )
        return LabelFile(path)

    @cached_property
    def _listing(self) -> Listing:
        assert self._index.folder is not None
        return list_files(self._index.folder, self._index.settings)


def _join_by_value(sections: Sequence[Section], values: Sequence[int]) -> list[list[Section]]:
    """Where each slice has numbers of its own, the sections are linked by their shapes instead."""
    pairs = [values[a] == values[b] for iou, a, b in overlapping(sections, 1) if iou > _SAME_OBJECT]
    if sum(pairs) < _CONSISTENT * len(pairs):
        return list(link_sections(sections, None))
    # A value may be used again for an object that lies elsewhere.
    ends = [
        (a, b) for gap in (1, 2) for _, a, b in overlapping(sections, gap) if values[a] == values[b]
    ]
    groups = linked_groups(np.reshape(ends, (-1, 2)).astype(np.int32), len(sections))
    by_group = defaultdict(list)
    for group, section in zip(groups, sections, strict=True):
        by_group[group].append(section)
    return list(by_group.values())
