"""Which images a search has covered. A count is complete, or it is not given."""

import re
from collections import Counter
from collections.abc import Collection
from enum import StrEnum
from functools import cache

from napari_bpt_retrieval.engine.images.files import is_export
from napari_bpt_retrieval.engine.index import Index, Item
from napari_bpt_retrieval.engine.index.leftovers import RENDERING, find_leftovers
from napari_bpt_retrieval.engine.search import ImageKey
from napari_bpt_retrieval.engine.search.criteria import Filter
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.nesting import ancestors
from napari_bpt_retrieval.engine.search.query.pieces import is_too_fine, largest_pieces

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
    NO_SCALE = "no scale"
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
    Status.NO_SCALE: ("without the scale that a filter in µm needs", "Filter in pixels."),
}
_IN_MICRONS = re.compile(r".*_um[23]?")


class Coverage:
    """Compares a search's index with its folder as that is now, and with what its queries need.

    A z-stack whose hits are volumes counts as one image.
    """

    def __init__(self, search: Search) -> None:
        self._stacks, self._checks = search.stacks, search.checks
        index = search.catalogue.plain.index
        firsts = (s.item(n) for s in index.segments for n in s.first_tiles.nonzero()[0].tolist())
        # A stack's missing slice lacks every channel, so another slice speaks for the stack.
        fullest_last = sorted(firsts, key=lambda item: -len(item.lacking))
        self.items = {search.stacks.whole((item.path, item.plane)): item for item in fullest_last}
        indexed = {path for path, _ in self.items}
        faults = _find_faulty_files(index, indexed)
        self.paths = {*indexed, *faults, *index.skips}  # whether the search kept to some or not
        images = {*self.items, *((path, ()) for path in faults.keys() - indexed)}
        within = search.images(search.request.within)
        needs = {name: _Needs(search, name) for name in search.classes}
        self.statuses = {
            image: {
                name: faults.get(image[0]) or need.judge(self.items[image])
                for name, need in needs.items()
            }
            for image in sorted(images if within is None else images & within)
        }

    def get_fault(self, image: ImageKey) -> Status | None:
        """Return why a searched image has no count for some class, if it has none."""
        return next((s for s in self.statuses[image].values() if s is not Status.COMPLETE), None)

    def is_current(self, image: ImageKey) -> bool:
        """Whether an image was searched, and its file is unchanged."""
        is_searched = image in self.items and image in self.statuses
        return is_searched and self.get_fault(image) is not Status.CHANGED

    def describe_checks(self, image: ImageKey, class_name: str) -> str:
        if not (self._checks and self.is_current(image)):
            return UNCHECKED
        shape, planes = self.items[image].image_shape, self._stacks.planes(image)
        shares = [self._checks.share_of(plane, shape, class_name) for plane in planes]
        return CHECKED if min(shares) >= 1 else PARTLY_CHECKED if max(shares) else UNCHECKED

    def find_checked_images(self) -> list[ImageKey]:
        """Return the images of the files that are checked all through, for every class."""
        unfinished = {
            image[0]
            for image in self.items
            if image not in self.statuses
            or any(self.describe_checks(image, name) != CHECKED for name in self.statuses[image])
        }
        return [image for image in self.items if image[0] not in unfinished]

    def left_out(self) -> str | None:
        """Say how many images have no count, why, and what to do; None if all have one."""
        faults = Counter(filter(None, map(self.get_fault, self.statuses)))
        if not faults:
            return None
        reasons = ", ".join(f"{count:,} {_CURES[fault][0]}" for fault, count in faults.items())
        cures = " ".join(dict.fromkeys(_CURES[fault][1] for fault in faults))
        total = faults.total()
        return (
            f"{total:,} of {len(self.statuses):,} images {'was' if total == 1 else 'were'} "
            f"left out of the counts: {reasons}. {cures}"
        )


def list_filters(search: Search, name: str) -> list[Filter]:
    """Return the filters that can leave out a class's objects, or their parents and so them."""
    names = (None, name, *ancestors(name, search.parents))
    return [each for each in search.request.filters if each.class_name in names]


def _find_faulty_files(index: Index, indexed: Collection[str]) -> dict[str, Status]:
    """Return the files that cannot be counted, whatever the query."""
    no_images = find_leftovers({*indexed, *index.skips}, index.settings.grouping)
    tried = [path for path in index.skips if path not in no_images]
    tried = [path for path in tried if index.skips[path].reason != RENDERING]
    if (folder := index.folder) is not None:
        tried = [p for p in tried if (folder / p).exists() and not is_export(folder / p)]
    info = index.info()
    return (
        dict.fromkeys(tried, Status.SKIPPED)
        | dict.fromkeys(info.unindexed, Status.NOT_INDEXED)
        | dict.fromkeys(set(info.unindexed).intersection(indexed), Status.PARTLY_INDEXED)
        | dict.fromkeys(info.stale, Status.CHANGED)
    )


class _Needs:
    """What an indexed image must have for all the objects of one class to be counted in it."""

    def __init__(self, search: Search, name: str) -> None:
        query, index = search.classes[name].model.query, search.catalogue.plain.index
        piece, settings = query.regions[0].pieces[0], query.settings
        weights = [settings.channel_weights.get(name, 1.0) for name in index.space.names]
        self._channels = {place for place, weight in enumerate(weights) if weight > 0}
        if index.settings.channels is None:  # else the user has asked for all of them
            self._channels -= set(piece.view.lacking)
        self._settings, self._index, self._stacks = settings, index, search.stacks
        self._has_microns = any(_IN_MICRONS.fullmatch(f.column) for f in list_filters(search, name))
        self._pixel_scale = piece.view.pixels.pixel_scale
        regions = [each.labels > 0 for each in largest_pieces(piece.paint).values()]
        self._is_too_fine = cache(lambda size: any(is_too_fine(each, size) for each in regions))

    def judge(self, item: Item) -> Status:
        if self._channels.intersection(item.lacking):
            return Status.MISSING_CHANNEL
        is_volume = self._stacks.of((item.path, item.plane)) is not None
        has_depth = not is_volume or item.z_spacing or self._settings.z_spacing
        if self._has_microns and not (item.pixel_size and has_depth):
            return Status.NO_SCALE
        if self._settings.objects_only:  # a segmented object is searched however small it is
            return Status.COMPLETE if self._index.is_segmented(item) else Status.NO_SEGMENTATION
        scale = self._index.space.pixel_scale(item.pixel_size)
        smallest = item.smallest * scale / self._pixel_scale
        return Status.TOO_COARSE if self._is_too_fine(smallest) else Status.COMPLETE
