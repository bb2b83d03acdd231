"""Counts by image and class. A count is complete, or it is not given."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images import Shape, is_export
from napari_bpt_retrieval.engine.index import Index, IndexInfo, Item
from napari_bpt_retrieval.engine.index.leftovers import RENDERING, find_leftovers
from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.measuring.naming import plane_text, readable
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Check, ImageKey
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.query.pieces import is_too_fine, largest_pieces
from napari_bpt_retrieval.engine.search.query.reader import Query

COUNT_COLUMNS = ("file", "plane", "count", "status", "class", "accepted", "scene", "checked")
CHECKED, PARTLY_CHECKED, UNCHECKED = "checked", "partly checked", "unchecked"


class Status(StrEnum):
    """Whether an image has a count, or why not."""

    COMPLETE = "complete"
    CHANGED = "changed"
    NOT_INDEXED = "not indexed"
    PARTLY_INDEXED = "partly indexed"
    SKIPPED = "skipped"
    TOO_COARSE = "too coarse"
    MISSING_CHANNEL = "missing channel"
    NO_SEGMENTATION = "no segmentation"
    TOO_MANY_HITS = "too many hits"


_INDEX_AGAIN = "Index the folder again."
_CURES = {
    Status.CHANGED: ("changed or gone since indexing", _INDEX_AGAIN),
    Status.NOT_INDEXED: ("not yet indexed", _INDEX_AGAIN),
    Status.PARTLY_INDEXED: ("only partly indexed", _INDEX_AGAIN),
    Status.SKIPPED: ("skipped", "`bpt-retrieval info` says why files were skipped."),
    Status.TOO_COARSE: ("indexed too coarsely", "Index with a lower smallest_object."),
    Status.MISSING_CHANNEL: (
        "without a channel of the query",
        "Give that channel the weight 0 to count without it.",
    ),
    Status.NO_SEGMENTATION: ("without a segmentation", "Add the label images, and index again."),
}


@dataclass(frozen=True)
class Coverage:
    """How far a search has covered each image of its folder, as the folder is now."""

    statuses: Mapping[ImageKey, Mapping[str, Status]]  # by image, then by class
    items: Mapping[ImageKey, Item]  # the first tile of each indexed image
    paths: frozenset[str]  # of all the folder's images, whether the search kept to some or not
    stacks: Stacks
    checks: Checks
    index: Index

    @property
    def complete(self) -> dict[ImageKey, Shape]:
        """The planes that were searched in full for every class, and their shapes."""
        return {
            plane: self.items[key].image_shape
            for key in self.statuses
            if self._fault(key) is None
            for plane in self.stacks.planes(key)
        }

    @property
    def current_checks(self) -> list[Check]:
        """The checks of the searched images whose files are unchanged."""
        return [
            check
            for check in self.checks.all
            if Status.CHANGED
            not in self.statuses.get(
                self.stacks.whole(check.frame.image), {"": Status.CHANGED}
            ).values()
        ]

    @property
    def checked_files(self) -> dict[ImageKey, Shape]:
        """The planes of the files that are checked all through, and their shapes."""
        unfinished = {
            image[0]
            for image in self.items
            if image not in self.statuses
            or any(self._how_checked(image, name) != CHECKED for name in self.statuses[image])
        }
        return {
            plane: item.image_shape
            for image, item in self.items.items()
            if image[0] not in unfinished
            for plane in self.stacks.planes(image)
        }

    def left_out(self) -> str | None:
        """Say how many images have no count, why, and what to do; None if all have one."""
        faults = Counter(filter(None, map(self._fault, self.statuses)))
        if not faults:
            return None
        reasons = ", ".join(f"{count:,} {_CURES[fault][0]}" for fault, count in faults.items())
        cures = " ".join(dict.fromkeys(_CURES[fault][1] for fault in faults))
        total = faults.total()
        return (
            f"{total:,} of {len(self.statuses):,} images {'was' if total == 1 else 'were'} "
            f"left out of the counts: {reasons}. {cures}"
        )

    def row(self, image: ImageKey, class_name: str) -> Row:
        """An image's row in the table of counts, with the counts still empty."""
        return dict.fromkeys(COUNT_COLUMNS) | {
            "file": readable(image[0]),
            "plane": plane_text(image[1]),
            "status": self.statuses[image][class_name].value,
            "class": class_name,
            "scene": self.items[image].scene if image in self.items else "",
            "checked": self._how_checked(image, class_name),
        }

    def without_counts(self, reason: Status) -> Self:
        """The same, with no image complete."""
        statuses = {
            image: {name: reason if s is Status.COMPLETE else s for name, s in by_class.items()}
            for image, by_class in self.statuses.items()
        }
        return replace(self, statuses=statuses)

    def _how_checked(self, image: ImageKey, class_name: str) -> str:
        if image not in self.items or self.statuses[image][class_name] is Status.CHANGED:
            return UNCHECKED
        shape = self.items[image].image_shape
        shares = [self.checks.share_of(key, shape, class_name) for key in self.stacks.planes(image)]
        return CHECKED if min(shares) >= 1 else PARTLY_CHECKED if max(shares) else UNCHECKED

    def _fault(self, image: ImageKey) -> Status | None:
        return next((s for s in self.statuses[image].values() if s is not Status.COMPLETE), None)


def coverage(
    index: Index,
    queries: Sequence[Query],
    within: frozenset[ImageKey] | None,
    stacks: Stacks,
    checks: Checks,
) -> Coverage:
    """Compare an index with its folder, and with what the queries need.

    Each of `stacks` counts as one image.
    """
    firsts = (
        each.item(n) for each in index.segments for n in each.first_tiles.nonzero()[0].tolist()
    )
    # A stack's missing slice lacks every channel, so another slice speaks for the stack.
    fullest_last = sorted(firsts, key=lambda item: -len(item.lacking))
    items = {stacks.whole((item.path, item.plane)): item for item in fullest_last}
    planes = defaultdict(list)
    for image in items:
        planes[image[0]].append(image)
    by_file = _file_statuses(index, index.info(), planes.keys())
    images = {*items, *((path, ()) for path in by_file.keys() - planes.keys())}
    needs = {query.name: _Needs(query, index) for query in queries}
    statuses = {
        image: {
            name: by_file.get(image[0]) or need.status_of(items[image])
            for name, need in needs.items()
        }
        for image in sorted(images if within is None else images & within)
    }
    return Coverage(
        statuses, items, frozenset({*planes, *by_file, *index.skips}), stacks, checks, index
    )


def _file_statuses(index: Index, info: IndexInfo, indexed: Collection[str]) -> dict[str, Status]:
    """The files that cannot be counted, whatever the query."""
    no_images = find_leftovers({*indexed, *index.skips}, index.settings.grouping)
    tried = [path for path in index.skips if path not in no_images]
    tried = [path for path in tried if index.skips[path].reason != RENDERING]
    if (folder := index.folder) is not None:
        tried = [
            path for path in tried if (folder / path).exists() and not is_export(folder / path)
        ]
    return (
        dict.fromkeys(tried, Status.SKIPPED)
        | dict.fromkeys(info.unindexed, Status.NOT_INDEXED)
        | dict.fromkeys(set(info.unindexed).intersection(indexed), Status.PARTLY_INDEXED)
        | dict.fromkeys(info.stale, Status.CHANGED)
    )


class _Needs:
    """What an indexed image must have for one query to find everything in it."""

    def __init__(self, query: Query, index: Index) -> None:
        piece, settings = query.regions[0].pieces[0], query.settings
        weights = [settings.channel_weights.get(name, 1.0) for name in index.space.names]
        self._channels = {place for place, weight in enumerate(weights) if weight > 0}
        if index.settings.channels is None:  # else the user has asked for all of them
            self._channels -= set(piece.view.lacking)
        self._objects_only, self._space = settings.objects_only, index.space
        self._pixel_scale = piece.view.scene.pixels.pixel_scale
        regions = [each.labels > 0 for each in largest_pieces(piece.paint).values()]
        self._is_too_fine = cache(partial(_any_too_fine, regions))

    def status_of(self, item: Item) -> Status:
        if self._channels.intersection(item.lacking):
            return Status.MISSING_CHANNEL
        if self._objects_only:  # a segmented object is searched however small it is
            return Status.COMPLETE if item.record.segmentation.digest else Status.NO_SEGMENTATION
        smallest = item.smallest * self._space.pixel_scale(item.pixel_size) / self._pixel_scale
        return Status.TOO_COARSE if self._is_too_fine(smallest) else Status.COMPLETE


def _any_too_fine(regions: Sequence[NDArray[np.bool_]], smallest: float) -> bool:
    return any(is_too_fine(region, smallest) for region in regions)
