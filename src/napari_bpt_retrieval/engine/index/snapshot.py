"""An index as a reader sees it: one commit, which later builds leave as it is."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine import images
from napari_bpt_retrieval.engine.errors import (
    DamagedIndexError,
    NoIndexError,
    OutdatedIndexError,
    SettingsError,
)
from napari_bpt_retrieval.engine.images import FileSet, Plane, Shape, Source, Window
from napari_bpt_retrieval.engine.images.grouping import with_siblings
from napari_bpt_retrieval.engine.images.label_files import LabelFile, TileLabels, open_labels
from napari_bpt_retrieval.engine.index import location
from napari_bpt_retrieval.engine.index.changes import find_changes, find_misread, list_indexed_files
from napari_bpt_retrieval.engine.index.listing import Listing, list_files
from napari_bpt_retrieval.engine.index.manifest import Manifest, read_manifest
from napari_bpt_retrieval.engine.index.records import (
    Fingerprint,
    Item,
    Stamp,
    stamp_files,
    sum_stamps,
    take_digest,
)
from napari_bpt_retrieval.engine.index.segment import Segment, path_key
from napari_bpt_retrieval.engine.index.settings import IndexSettings, RecipeFor
from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.index.store import open_segment
from napari_bpt_retrieval.engine.recipes import Recipe, mismatch

_KEPT_PLANES = 1024
_KEPT_SOURCES = 2  # few, since each may hold a decoded image
# Each hit asks whether its image has changed. Where that means a `stat` of hundreds of slices or
# chunks, the answer stands for about twenty times as long as it took.
_MANY_FILES, _SECONDS_PER_FILE = 100, 2e-4


@dataclass(frozen=True)
class IndexInfo:
    """An index's size, and how it differs from its folder now.

    Attributes
    ----------
    folder, index_dir, settings, channels
        What was indexed, where to, and how.
    file_count, image_count, item_count, segment_count, size_bytes
        Its image files, their planes, those planes' tiles, and its own files and their size.
    stale, unindexed
        The files that have changed or gone, and those that the next build takes in.
    skipped, guesses, groups
        By path: why it was skipped, what was guessed about its axes, and the files of its image.
    outdated
        Why it has to be made again, if it has.
    """

    folder: Path | None
    index_dir: Path | None
    settings: IndexSettings
    channels: tuple[str, ...]
    file_count: int
    image_count: int
    item_count: int
    segment_count: int
    size_bytes: int
    stale: tuple[str, ...]
    unindexed: tuple[str, ...]
    skipped: Mapping[str, str]
    guesses: Mapping[str, str]
    groups: Mapping[str, tuple[str, ...]]
    outdated: str | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Index(Manifest):
    """A commit whose segments are open. It keeps working after a later build has deleted them."""

    folder: Path | None
    index_dir: Path | None
    segments: tuple[Segment, ...]
    recipe: Recipe  # the one in use; `mismatch` tells whether it made the index
    notices: tuple[str, ...] = ()  # from the build that returned this snapshot
    arrays: Mapping[str, Any] = field(default_factory=dict)  # the images, if there is no folder
    _file_digests: dict[tuple[Path | FileSet, Stamp], str] = field(default_factory=dict)
    _stamps: dict[Path | FileSet, tuple[Stamp, float]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Index of {self.image_count} images in {self.folder or 'memory'}>"

    @property
    def skipped(self) -> Mapping[str, str]:
        """Why files were left out, by path."""
        return {path: self.skips[path].reason for path in sorted(self.skips)}

    @property
    def image_count(self) -> int:
        """The number of planes."""
        return sum(segment.image_count for segment in self.segments)

    @cached_property
    def stacks(self) -> Stacks:
        """The z-stacks among its planes."""
        return Stacks(self.segments)

    def mismatch(self, *, weights: bool) -> str | None:
        """Why its recipe would now describe images otherwise, if it would.

        Comparing the `weights` needs the models' files.
        """
        return mismatch(self.digests, self.recipe.digests(weights=weights))

    def check_recipe(self, *, weights: bool) -> None:
        """Refuse an index that cannot be compared with what its recipe now makes."""
        if change := self.mismatch(weights=weights):
            raise OutdatedIndexError(
                f"The index is out of date, because {change}. Index the folder again, with "
                "`bpt-retrieval index FOLDER` or Collection.build; its settings are kept."
            )

    def open_source(self, path: str) -> Source:
        """Open an image. The last ones stay open, since some headers take long to read."""
        stamp = None
        with suppress(OSError):  # opening it says what is wrong
            stamp = self._take_stamp(self.stored_image(path)) if self.folder else None
        return self._open_version(path, stamp)

    @cached_property
    def _open_version(self) -> Callable[[str, Stamp | None], Source]:
        @lru_cache(_KEPT_SOURCES)
        def open_version(path: str, _: Stamp | None) -> Source:
            return images.open_source(self.stored_image(path), self.settings.axes)

        return open_version

    def stored_image(self, path: str) -> Any:
        """The file, the set of files or the array that is indexed as `path`."""
        if self.folder is None:
            return self.arrays[path]
        return self.sets[path].under(self.folder) if path in self.sets else self.folder / path

    def image_path(self, file: str) -> str:
        """The path of the image that a file of the folder is part of."""
        return self._first_files.get(file, file)

    def whole_image(self, image: Any) -> Any:
        """A query's image: for one file of several, all of them, as the collection has its own."""
        if isinstance(image, FileSet) or not isinstance(image, str | os.PathLike):
            return image
        path = Path(image).expanduser().absolute()
        place = location.absolute(path.parent) / path.name
        if self.folder is not None and place.is_relative_to(self.folder):
            file = place.relative_to(self.folder).as_posix()
            if file in self._first_files:
                return self.sets[self.image_path(file)].under(self.folder, file)
        siblings = with_siblings(path, self.settings.grouping, self.settings.axes)
        # Against images of one channel, one channel's file is the whole query.
        has_channels = isinstance(siblings, FileSet) and siblings.channels
        is_grey = len(self.space.layout) == 1 or self.space.colour
        return path if has_channels and is_grey else siblings

    @cached_property
    def _first_files(self) -> dict[str, str]:
        return {file: path for path, each in self.sets.items() for file in each.files}

    def is_current(self, item: Item) -> bool:
        """Whether the item's file and its segmentation are unchanged."""
        if self.folder is None:
            return True
        if item.record.segmentation.digest and not self._find_segmentation(item):
            return False
        return self._is_unchanged(self.stored_image(item.path), item.fingerprint)

    def open_segmentation(self, item: Item) -> LabelFile | TileLabels | None:
        """Open the labels that an item was indexed with, if it has any and they are unchanged."""
        return open_labels(files) if (files := self._find_segmentation(item)) else None

    def is_segmented(self, item: Item) -> bool:
        """Whether all of an item's image has labels. Some of a mosaic's tiles may have none."""
        files = self._find_segmentation(item) if item.record.segmentation.digest else None
        if not isinstance(files, FileSet) or all(tile.files for tile in files.tiles):
            return files is not None
        return LabelFile(files.files[0]).shape[-2:] == item.image_shape  # one covers them all

    def _find_segmentation(self, item: Item) -> Path | FileSet | None:
        files = self._segmentations.get(item.path)
        return files if files and self._is_unchanged(files, item.record.segmentation) else None

    def _take_stamp(self, image: Path | FileSet) -> Stamp:
        if (known := self._stamps.get(image)) and time.monotonic() < known[1]:
            return known[0]
        stamp = sum_stamps(each := [*stamp_files(image)])
        if len(each) >= _MANY_FILES:
            self._stamps[image] = stamp, time.monotonic() + len(each) * _SECONDS_PER_FILE
        return stamp

    def _is_unchanged(self, file: Path | FileSet, indexed: Fingerprint) -> bool:
        """One `stat`, unless the file was copied or touched."""
        try:
            stamp = self._take_stamp(file)
            if stamp == indexed.stamp or stamp.size != indexed.stamp.size:
                return stamp == indexed.stamp
            if (file, stamp) not in self._file_digests:
                self._file_digests[file, stamp] = take_digest(file)
        except OSError:
            return False
        return self._file_digests[file, stamp] == indexed.digest

    @cached_property
    def _segmentations(self) -> dict[str, Path | FileSet | None]:
        """Each image's labels. The index holds only their fingerprint, so they are paired again."""
        with suppress(SettingsError):  # all of them have gone
            files = self._list_files()
            joined = {path: files.list_together(each) for path, each in self.sets.items()}
            return {path: each.segmentation for path, each in (files.images | joined).items()}
        return {}

    def _list_files(self) -> Listing:
        folder = self.folder or Path()
        is_there = self.folder is not None and folder.is_dir()
        return list_files(folder, self.settings) if is_there else Listing(folder, self.settings)

    def items_of(self, path: str, plane: Plane = ()) -> list[tuple[Segment, int]]:
        """The tiles of one plane, in reading order."""
        return [(self.segments[number], item) for number, item in self.places_of(path, plane)]

    @cached_property
    def places_of(self) -> Callable[[str, Plane], list[tuple[int, int]]]:
        """The same, with each segment given by its number. Each mark on a large image asks."""
        segments, by_segment = self.segments, [np.unique(s.path_keys) for s in self.segments]
        keys = np.concatenate([np.zeros(0, np.uint32), *by_segment])
        order = np.argsort(keys)
        keys, owners = keys[order], np.repeat(range(len(segments)), [*map(len, by_segment)])[order]

        @lru_cache(_KEPT_PLANES)
        def find_places(path: str, plane: Plane) -> list[tuple[int, int]]:
            key = np.uint32(path_key(path))
            holders = owners[np.searchsorted(keys, key) : np.searchsorted(keys, key, side="right")]
            found = [(n, i) for n in holders.tolist() for i in segments[n].indices_at(path, plane)]
            return sorted(found, key=lambda pair: segments[pair[0]].numbers[pair[1], 0])

        return lambda path, plane: find_places(path, tuple(plane))

    def items_showing(
        self, content_key: int, window: Window, working_shape: Shape, image_shape: Shape
    ) -> list[tuple[Segment, int]]:
        """The tiles with these pixels, in the same part of an image of the same size."""
        return [
            (segment, index)
            for segment in self.segments
            for index in np.flatnonzero(segment.content_keys == np.uint64(content_key)).tolist()
            if segment.live[index]
            and tuple(segment.windows[index]) == window
            and tuple(segment.working_shapes[index]) == working_shape
            and tuple(segment.image_shapes[index]) == image_shape
        ]

    def images(self) -> list[tuple[str, Plane]]:
        live = ((segment, index) for segment in self.segments for index in segment.live_indices())
        return sorted({(segment.record(i).path, segment.plane(i)) for segment, i in live})

    def info(self) -> IndexInfo:
        """Count the index, and compare it with the folder."""
        files = list_indexed_files(self.segments)
        changes = find_changes(self._list_files(), files if self.folder else {}, self.sets)
        renamed = {path for path, record in changes.updated.items() if record.path != path}
        stale, listed = changes.outdated | renamed, changes.listing.images
        unindexed = {
            path
            for path in listed.keys() - stale - {path for path in files if files[path].is_whole}
            if path not in self.skips or self.skips[path].stamps != listed[path].stamps
        }
        return IndexInfo(
            folder=self.folder,
            index_dir=self.index_dir,
            settings=self.settings,
            channels=self.space.names,
            file_count=len(files),
            image_count=self.image_count,
            item_count=sum(len(file.numbers) for file in files.values()),
            segment_count=len(self.segments),
            size_bytes=sum(segment.entry.size for segment in self.segments),
            stale=tuple(sorted(stale)),
            unindexed=tuple(sorted(unindexed)),
            skipped=self.skipped,
            guesses=self.guesses,
            groups={
                path: e.files for path, e in self.sets.items() if path in files and e.files[1:]
            },
            outdated=self.mismatch(weights=False)
            or ("some of its images await an upgrade" if self.upgrading else None),
        )


def open_index(path: location.StrPath, recipe_for: RecipeFor = IndexSettings.recipe) -> Index:
    """Open an indexed folder, or its `index_dir`. Readers take no lock."""
    place = location.absolute(path)
    index_dir = location.find_index_dir(place) or place
    manifest = read_manifest(index_dir)
    while manifest is not None:
        try:
            segments = tuple(open_segment(index_dir, entry) for entry in manifest.entries)
            break
        except DamagedIndexError:
            # A writer may have merged a segment away since the manifest was read.
            previous, manifest = manifest, read_manifest(index_dir)
            if manifest is not None and manifest.entries == previous.entries:
                raise
    if manifest is None or not segments:
        raise NoIndexError(
            f"{place} has no index. Make one with `bpt-retrieval index FOLDER` or Collection.build."
        )
    folder = location.follow_routes(manifest.folders, index_dir, segments)
    if find_misread(folder, manifest, segments):
        manifest = replace(manifest, upgrading=True)
    stored, recipe = vars(manifest), recipe_for(manifest.settings)
    return Index(**stored, folder=folder, index_dir=index_dir, segments=segments, recipe=recipe)
