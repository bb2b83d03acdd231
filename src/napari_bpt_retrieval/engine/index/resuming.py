"""Picking up an index where the last build left it: its lock, its settings, its sound parts."""

import contextlib
from dataclasses import replace
from pathlib import Path

from napari_bpt_retrieval.engine.errors import DamagedIndexError, IndexWriteError
from napari_bpt_retrieval.engine.index import store
from napari_bpt_retrieval.engine.index.location import routes_to
from napari_bpt_retrieval.engine.index.manifest import Manifest, read_manifest
from napari_bpt_retrieval.engine.index.misread import misread_files
from napari_bpt_retrieval.engine.index.segment import Segment, SegmentEntry
from napari_bpt_retrieval.engine.index.settings import IndexSettings
from napari_bpt_retrieval.engine.index.snapshot import indexed_folder, open_segment
from napari_bpt_retrieval.engine.index.writer import Writer
from napari_bpt_retrieval.engine.recipes import Recipe, mismatch


def read_previous(index_dir: Path, rebuild: bool) -> Manifest | None:
    """The last commit. Even a rebuild refuses an index of a newer format."""
    with contextlib.suppress(DamagedIndexError) if rebuild else contextlib.nullcontext():
        return read_manifest(index_dir)
    return None


def lock_first_writable(stack: contextlib.ExitStack, index_dirs: list[Path]) -> Path:
    errors = []
    for index_dir in index_dirs:
        try:
            stack.enter_context(store.lock(index_dir))
        except OSError as error:
            errors.append(error)
        else:
            return index_dir
    raise store.cannot_write(index_dirs[0], errors[0]) from errors[0]


def resume(
    folder: Path, index_dir: Path, settings: IndexSettings, recipe: Recipe, rebuild: bool
) -> tuple[Writer, list[str]]:
    """A writer that holds what can be kept of the locked index, and notices of what cannot."""
    previous = read_previous(index_dir, rebuild)
    directory = store.DirectoryStore(index_dir, previous)
    routes = routes_to(folder, index_dir)
    writer = Writer(directory, settings, recipe, routes)
    if previous is None or rebuild:
        return writer, []
    directory.sweep(previous)
    opened = [_open_if_sound(index_dir, entry) for entry in previous.segments]
    segments = [segment for segment in opened if segment is not None]
    _refuse_another_folder(folder, index_dir, previous, segments)
    if changed := settings.differences(previous.settings):
        names = ", ".join(changed)
        return writer, [f"Rebuilding the whole index, because its settings changed: {names}."]
    if change := mismatch(previous.digests, recipe.digests()):
        writer.upgrading = True
        return writer, [f"Indexing every image again, with the same settings, because {change}."]
    writer = Writer(directory, settings, recipe, routes, previous.space, segments)
    writer.upgrading = previous.upgrading
    writer.skipped.update(previous.skipped)
    writer.guesses.update(previous.guesses)
    writer.sets = previous.sets
    notices = []
    if misread := misread_files(folder, previous, segments):
        writer.amend(misread, {})
        writer.upgrading = True
        notices.append(f"Indexing {len(misread):,} file(s) again, whose readers have changed.")
    if len(segments) < len(opened):
        notices.append("Part of the index was damaged or missing; its images are indexed again.")
    return writer, notices


def _open_if_sound(index_dir: Path, entry: SegmentEntry) -> Segment | None:
    try:
        segment = open_segment(index_dir, entry)
        modified_ns = (index_dir / entry.name).stat().st_mtime_ns
        # Reading the whole index on every check would be slow, so only if something touched it.
        segment.verify(items_only=modified_ns == entry.modified_ns)
    except DamagedIndexError:
        return None
    return Segment(segment.columns, replace(entry, modified_ns=modified_ns))


def _refuse_another_folder(
    folder: Path, index_dir: Path, manifest: Manifest, segments: list[Segment]
) -> None:
    """If the folder that was indexed is no longer there, it has moved, and `folder` is it."""
    owner = indexed_folder(index_dir, manifest, segments)
    if owner.is_dir() and not owner.samefile(folder):
        raise IndexWriteError(
            f"The index in {index_dir} belongs to {owner}. Give another index_dir, "
            "or rebuild (--rebuild) to replace that index."
        )
