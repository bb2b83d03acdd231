"""The one writer of an index: gathers described items, commits them, and merges segments."""

import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.images import FileSet, Space
from napari_bpt_retrieval.engine.index.manifest import Manifest, Skip
from napari_bpt_retrieval.engine.index.records import FileRecord, Row
from napari_bpt_retrieval.engine.index.segment import MOST_BYTES, MOST_ITEMS, Segment
from napari_bpt_retrieval.engine.index.settings import IndexSettings
from napari_bpt_retrieval.engine.index.store import DirectoryStore, MemoryStore
from napari_bpt_retrieval.engine.recipes import Recipe

# Commits come quickly at first, so that there is something to search, and then thin out.
FIRST_COMMIT_SECONDS = 1.0
LONGEST_COMMIT_SECONDS = 30.0
MOST_SMALL_SEGMENTS = 6
MOST_REMOVED_SHARE = 1 / 16  # of a segment, before it is rewritten to reclaim the space
MOST_NEW_RECORDS = 5000  # of renamed or copied items in the manifest, which every reader parses


class Writer:
    """Nothing that is done to it is seen by readers before the next `commit`."""

    def __init__(
        self,
        store: DirectoryStore | MemoryStore,
        settings: IndexSettings,
        recipe: Recipe,
        routes: tuple[str, ...] = (),
    ) -> None:
        self.settings, self.recipe = settings, recipe
        self.space: Space | None = None
        self.segments: list[Segment] = []
        self.skipped: dict[str, Skip] = {}
        self.guesses: dict[str, str] = {}
        self.sets: Mapping[str, FileSet] = {}
        self.upgrading = False
        self.committed = 0  # images
        self._store, self._routes, self._digests = store, routes, recipe.digests()
        self._inherited: set[str] = set()
        self._pending: list[Row] = []
        self._pending_bytes = 0
        self._restarted = False
        self._started = self._last_commit = time.monotonic()

    def carry_on(self, manifest: Manifest, segments: list[Segment]) -> None:
        """Take over from an earlier commit, of which these segments are sound."""
        self.space, self.sets, self.upgrading = manifest.space, manifest.sets, manifest.upgrading
        self.skipped, self.guesses = dict(manifest.skips), dict(manifest.guesses)
        self.segments, self._inherited = segments, {segment.name for segment in segments}
        self.committed = sum(segment.image_count for segment in segments)

    def restart(self, space: Space) -> None:
        """Begin again in `space`. Readers keep the old index until there is a new item."""
        self.space = space
        self.segments, self._pending, self._pending_bytes = [], [], 0
        self._restarted = True
        self._started = self._last_commit = time.monotonic()

    def amend(self, removed: Collection[str], updated: Mapping[str, FileRecord]) -> None:
        """Remove files, and give others new records, by their indexed paths."""
        self.guesses = {
            updated[path].path if path in updated else path: guess
            for path, guess in self.guesses.items()
            if path not in removed
        }
        for place, segment in enumerate(self.segments if removed or updated else ()):
            paths = {index: segment.record(index).path for index in segment.live_indices()}
            gone = segment.entry.removed | {i for i, path in paths.items() if path in removed}
            new = {i: updated[path] for i, path in paths.items() if path in updated}
            entry = replace(segment.entry, removed=gone, records={**segment.entry.records, **new})
            self.segments[place] = Segment(segment.columns, entry)

    def skip(self, path: str, skip: Skip) -> None:
        """List a file as skipped, and take out any of its items that were described."""
        self.skipped[path] = skip
        self.guesses.pop(path, None)
        self._pending = [row for row in self._pending if row.item.path != path]
        for place, segment in enumerate(self.segments):
            if indices := segment.indices_of(path):
                self.segments[place] = segment.without(indices)

    def add(self, row: Row) -> None:
        """Gather a row, and commit if the last commit is long enough ago."""
        self._pending.append(row)
        self._pending_bytes += row.nbytes
        if _is_full(len(self._pending), self._pending_bytes):
            self._write_pending()
        if self._is_commit_due():
            self._write_pending()
            if len(small := list(filter(_is_small, self.segments))) > MOST_SMALL_SEGMENTS:
                for group in _group_segments(small):
                    self._merge(group)
            self.commit()

    def make_manifest(self, space: Space) -> Manifest:
        return Manifest(
            self._routes,
            self.settings,
            space,
            tuple(segment.entry for segment in self.segments),
            dict(self.skipped),
            dict(self.guesses),
            self._digests,
            self.upgrading,
            self.sets,
        )

    def commit(self) -> None:
        self._write_pending()
        if self.space is not None and (self.segments or not self._restarted):
            self._store.publish(self.make_manifest(self.space))
            self.committed = sum(segment.image_count for segment in self.segments)
            self._restarted, self._last_commit = False, time.monotonic()

    def finish(self, stop: threading.Event | None) -> None:
        """Commit, then merge small segments and reclaim the space of removed items."""
        self.upgrading = False
        self.commit()
        groups = _group_segments(self._find_untidy())
        while groups:  # a merged file can be deleted only once nothing here maps it
            check_stop(stop)
            self._merge(groups.pop())
            if self._is_commit_due():
                self.commit()
        self.commit()

    def _is_commit_due(self) -> bool:
        """By the clock, not by the segment: each commit writes a manifest of the whole folder."""
        now = time.monotonic()
        wait = min(max((now - self._started) / 5, FIRST_COMMIT_SECONDS), LONGEST_COMMIT_SECONDS)
        return now - self._last_commit >= wait

    def _write_pending(self) -> None:
        segments = [segment for segment in self.segments if segment.live.any()]
        segments += [self._store.add(self._pending)] if self._pending else []
        # In one statement, so that Ctrl+C cannot leave the rows in both.
        self.segments, self._pending, self._pending_bytes = segments, [], 0

    def _find_untidy(self) -> list[Segment]:
        wasteful = list(filter(_is_wasteful, self.segments))
        if sum(len(segment.entry.records) for segment in self.segments) > MOST_NEW_RECORDS:
            wasteful = [each for each in self.segments if each.entry.records or each in wasteful]
        small = [each for each in self.segments if _is_small(each) and each not in wasteful]
        if len(small) <= MOST_SMALL_SEGMENTS:
            # Adding one image should not rewrite its neighbours every time.
            small = [segment for segment in small if segment.name not in self._inherited]
        return wasteful + small

    def _merge(self, group: list[Segment]) -> None:
        if len(group) > 1 or group[0].entry.removed or group[0].entry.records:
            merged = self._store.add([row for each in group for row in each.live_rows()])
            self.segments = [each for each in self.segments if each not in group] + [merged]


def _group_segments(segments: list[Segment]) -> list[list[Segment]]:
    """A segment's worth in each group, so that merging needs little memory or spare disk."""
    groups: list[list[Segment]] = []
    for segment in segments:
        if not groups or _is_full(*_measure_live([*groups[-1], segment])):
            groups.append([])
        groups[-1].append(segment)
    return groups


def _measure_live(segments: list[Segment]) -> tuple[float, float]:
    """Items and bytes."""
    return (
        sum(int(segment.live.sum()) for segment in segments),
        sum(segment.entry.size * float(segment.live.mean()) for segment in segments),
    )


def _is_full(items: float, size: float) -> bool:
    return items >= MOST_ITEMS or size >= MOST_BYTES


def _is_small(segment: Segment) -> bool:
    items, size = _measure_live([segment])
    return not _is_full(2 * items, 2 * size)


def _is_wasteful(segment: Segment) -> bool:
    return len(segment.entry.removed) >= MOST_REMOVED_SHARE * len(segment)
