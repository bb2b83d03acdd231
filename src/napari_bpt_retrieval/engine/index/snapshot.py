"""An index as a reader sees it: one commit, which later builds leave as it is."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import images
from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.errors import (
    DamagedIndexError,
    NoIndexError,
    OutdatedIndexError,
    SettingsError,
)
from napari_bpt_retrieval.engine.images import FileSet, Plane, Shape, Source, Space, Window
from napari_bpt_retrieval.engine.index.changes import as_listed, find_changes, indexed_files
from napari_bpt_retrieval.engine.index.columns import Columns, damaged
from napari_bpt_retrieval.engine.index.listing import Listing, grouped, list_files
from napari_bpt_retrieval.engine.index.location import (
    StrPath,
    absolute,
    existing_index_dir,
    follow_routes,
)
from napari_bpt_retrieval.engine.index.manifest import Manifest, Skip, read_manifest, skip_reasons
from napari_bpt_retrieval.engine.index.misread import misread_files
from napari_bpt_retrieval.engine.index.records import (
    Fingerprint,
    Item,
    Stamp,
    take_digest,
    take_stamp,
)
from napari_bpt_retrieval.engine.index.segment import Segment, SegmentEntry, path_key
from napari_bpt_retrieval.engine.index.settings import IndexSettings, RecipeFor
from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.recipes import Recipe, mismatch

_KEPT_SOURCES = 2  # few, since each may hold a decoded image


@dataclass(frozen=True)
class IndexInfo:
    """An index's size, and how it differs from its folder now."""

    folder: Path | None
    index_dir: Path | None
    settings: IndexSettings
    channels: tuple[str, ...]
    file_count: int
    image_count: int  # planes
    item_count: int  # planes, or their tiles
    segment_count: int
    size_bytes: int
    stale: tuple[str, ...]  # indexed, but changed, renamed or gone since
    unindexed: tuple[str, ...]  # new or partly indexed; the next build takes them in
    skipped: Mapping[str, str]  # path: reason
    guesses: Mapping[str, str]  # path: what was guessed about its axes, and how to settle it
    groups: Mapping[str, tuple[str, ...]]  # path: the files of an image that has several
    outdated: str | None  # why it has to be made again, if it has


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """An immutable snapshot of an index.

    It keeps working after a later build has merged or deleted its segment files.
    """

    folder: Path | None
    index_dir: Path | None
    settings: IndexSettings
    space: Space
    segments: tuple[Segment, ...]
    skips: Mapping[str, Skip]
    guesses: Mapping[str, str]
    recipe: Recipe  # the one in use; `mismatch` tells whether it made the index
    digests: Mapping[str, str]
    upgrading: bool = False
    notices: tuple[str, ...] = ()  # from the build that returned this snapshot
    sets: Mapping[str, FileSet] = field(default_factory=dict)  # the images of several files
    arrays: Mapping[str, Any] = field(default_factory=dict)  # the images, if there is no folder
    _file_digests: dict[tuple[Path | FileSet, Stamp], str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Index of {self.image_count} images in {self.folder or 'memory'}>"

    @property
    def skipped(self) -> Mapping[str, str]:
        """Why files were left out, by path."""
        return skip_reasons(self.skips)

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
            stamp = take_stamp(self.stored_image(path)) if self.folder else None
        return self._opened(path, stamp)

    @cached_property
    def _opened(self) -> Callable[[str, Stamp | None], Source]:
        @lru_cache(_KEPT_SOURCES)
        def opened(path: str, _: Stamp | None) -> Source:
            return images.open_source(self.stored_image(path), self.settings.axes)

        return opened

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
        place = absolute(path.parent) / path.name
        if self.folder is not None and place.is_relative_to(self.folder):
            file = place.relative_to(self.folder).as_posix()
            if file in self._first_files:
                return self.sets[self.image_path(file)].under(self.folder, file)
        siblings = images.with_siblings(path, self.settings.grouping, self.settings.axes)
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
        if item.record.segmentation.digest:
            labels = self._segmentations.get(item.path)
            if labels is None or not self._is_unchanged(labels, item.record.segmentation):
                return False
        return self._is_unchanged(self.stored_image(item.path), item.fingerprint)

    def _is_unchanged(self, file: Path | FileSet, indexed: Fingerprint) -> bool:
        """One `stat`, unless the file was copied or touched."""
        try:
            stamp = take_stamp(file)
            if stamp == indexed.stamp or stamp.size != indexed.stamp.size:
                return stamp == indexed.stamp
            if (file, stamp) not in self._file_digests:
                self._file_digests[file, stamp] = take_digest(file)
        except OSError:
            return False
        return self._file_digests[file, stamp] == indexed.digest

    @cached_property
    def _segmentations(self) -> dict[str, Path]:
        """Each image's label file. The index holds only its fingerprint, so it is paired again."""
        with suppress(SettingsError):  # all of them have gone
            files = list_files(self.folder, self.settings).images if self.folder else {}
            paired = [(path, each.segmentation) for path, each in files.items()][::-1]
            return {self.image_path(path): labels for path, labels in paired if labels}
        return {}

    def items_of(self, path: str, plane: Plane = ()) -> list[tuple[Segment, int]]:
        """The tiles of one plane, in reading order."""
        return [(self.segments[number], item) for number, item in self.places_of(path, plane)]

    def places_of(self, path: str, plane: Plane) -> list[tuple[int, int]]:
        """The same, with each segment given by its number."""
        (keys, numbers), key = self._segments_by_path, np.uint32(path_key(path))
        holders = numbers[np.searchsorted(keys, key) : np.searchsorted(keys, key, side="right")]
        found = [
            (number, index)
            for number in holders.tolist()
            for index in self.segments[number].indices_at(path, tuple(plane))
        ]
        return sorted(found, key=lambda pair: self.segments[pair[0]].numbers[pair[1], 0])

    @cached_property
    def _segments_by_path(self) -> tuple[NDArray[np.uint32], Longs]:
        """The sorted keys of all paths, and for each the number of a segment that has it."""
        by_segment = [np.unique(segment.path_keys) for segment in self.segments]
        keys = np.concatenate([np.zeros(0, np.uint32), *by_segment])
        order = np.argsort(keys)
        return keys[order], np.repeat(np.arange(len(by_segment)), [*map(len, by_segment)])[order]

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
        files = indexed_files(self.segments)
        stale: set[str] = set()
        whole = {path for path, file in files.items() if len(file.numbers) == file.item_count}
        unindexed: set[str] = set()
        if self.folder is not None:
            listing = list_files(self.folder, self.settings) if self.folder.is_dir() else Listing()
            listing = grouped(listing, self.folder, self.settings, as_listed(files, self.sets))
            changes = find_changes(self.folder, listing.images, files, self.sets)
            renamed = {path for path, record in changes.updated.items() if record.path != path}
            stale = changes.outdated | renamed
            unindexed = {
                path
                for path in listing.images.keys() - whole - stale
                if path not in self.skips or self.skips[path].stamps != listing.images[path].stamps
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


def open_index(path: StrPath, recipe_for: RecipeFor = IndexSettings.recipe) -> Index:
    """Open an indexed folder, or its `index_dir`. Readers take no lock."""
    place = absolute(path)
    index_dir = existing_index_dir(place) or place
    manifest = read_manifest(index_dir)
    while manifest is not None:
        try:
            segments = tuple(open_segment(index_dir, entry) for entry in manifest.segments)
            break
        except DamagedIndexError:
            # A writer may have merged a segment away since the manifest was read.
            previous, manifest = manifest, read_manifest(index_dir)
            if manifest is not None and manifest.segments == previous.segments:
                raise
    if manifest is None or not segments:
        raise NoIndexError(
            f"{place} has no index. Make one with `bpt-retrieval index FOLDER` or Collection.build."
        )
    folder = indexed_folder(index_dir, manifest, segments)
    return Index(
        folder,
        index_dir,
        manifest.settings,
        manifest.space,
        segments,
        manifest.skipped,
        manifest.guesses,
        recipe_for(manifest.settings),
        manifest.digests,
        manifest.upgrading or bool(misread_files(folder, manifest, segments)),
        sets=manifest.sets,
    )


def open_segment(index_dir: Path, entry: SegmentEntry) -> Segment:
    file = index_dir / entry.name
    columns = Columns.open(file)
    if columns.buffer.size != entry.size or len(columns) != entry.length:
        raise damaged(file, "is damaged or cut off")
    return Segment(columns, entry)


def indexed_folder(index_dir: Path, manifest: Manifest, segments: Iterable[Segment]) -> Path:
    paths = (segment.record(i).path for segment in segments for i in segment.live_indices())
    return follow_routes(manifest.folders, index_dir, next(paths, ""))
