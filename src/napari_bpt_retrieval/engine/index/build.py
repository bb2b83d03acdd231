"""Creating an index, and bringing one up to date."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.errors import (
    DamagedIndexError,
    IndexWriteError,
    NoIndexError,
    SettingsError,
)
from napari_bpt_retrieval.engine.images import Space
from napari_bpt_retrieval.engine.images.grouping import suggest_grouping
from napari_bpt_retrieval.engine.index import location, store
from napari_bpt_retrieval.engine.index.changes import (
    Changes,
    find_changes,
    find_misread,
    list_indexed_files,
)
from napari_bpt_retrieval.engine.index.indexer import Indexer, Progress
from napari_bpt_retrieval.engine.index.listing import list_files
from napari_bpt_retrieval.engine.index.location import StrPath, absolute
from napari_bpt_retrieval.engine.index.manifest import FORMAT_VERSION, Manifest, Skip, read_manifest
from napari_bpt_retrieval.engine.index.runner import open_runner
from napari_bpt_retrieval.engine.index.segment import Segment, SegmentEntry
from napari_bpt_retrieval.engine.index.settings import MODEL_SETTINGS, IndexSettings, RecipeFor
from napari_bpt_retrieval.engine.index.snapshot import Index, open_index
from napari_bpt_retrieval.engine.index.writer import Writer
from napari_bpt_retrieval.engine.recipes import mismatch


def build_index(
    folder: StrPath,
    index_dir: StrPath | None = None,
    settings: IndexSettings | None = None,
    *,
    method: str | None = None,
    recipe_for: RecipeFor = IndexSettings.recipe,
    space: Space | None = None,
    rebuild: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> Index:
    """Index the images in `folder` and below it, doing only what is not yet done.

    `recipe_for` gives the recipe for the settings, and `space` is fitted to the images if it is
    left out. `Collection.build` describes the other parameters.
    """
    root = absolute(folder)
    if not root.is_dir():
        raise NoIndexError(f"{root} is not a folder. Give the folder that holds the images.")
    existing = location.find_index_dir(root) if index_dir is None else absolute(index_dir)
    previous = _read_previous(existing, rebuild) if existing else None
    stored = previous.settings if previous else None
    settings = _settle_settings(settings, stored, method, root)
    recipe = recipe_for(settings)  # refuses an unknown one before anything is written
    files = list_files(root, settings, stop)
    if not files.images:
        raise _explain_emptiness(str(root), files.skipped)
    if existing and settings == stored and not rebuild and not os.access(existing, os.W_OK):
        index = open_index(existing, recipe_for)
        info = index.info()
        outdated = info.stale or info.unindexed or index.upgrading or index.mismatch(weights=True)
        if index.folder == root and not outdated:
            return index
    defaults = sorted(location.list_index_dirs(root), key=lambda place: place != existing)
    places = defaults if index_dir is None else [absolute(index_dir)]
    with open_runner(executor, workers, stop) as runner, store.lock_first_writable(places) as place:
        previous = _read_previous(place, rebuild)  # again, now that no other build can change it
        directory = store.DirectoryStore(place, previous)
        writer = Writer(directory, settings, recipe, location.make_routes(root, place))
        indexer = Indexer(root, {}, writer, runner, progress, space)
        if previous and not rebuild:
            directory.sweep(previous)
            for notice in _resume(writer, previous, root, place):
                indexer.announce(notice)
        if writer.space is None:  # nothing was kept, so what was made of it is of no use either
            location.remove_derived_dirs(place)
        # An earlier format may have kept files apart that are one image now.
        regroup = previous is not None and previous.version < FORMAT_VERSION
        indexed = list_indexed_files(writer.segments)
        changes = find_changes(files, indexed, writer.sets, regroup=regroup)
        unfinished, indexer.images = _catch_up(writer, changes), changes.listing.images
        for notice in changes.listing.explain_groups(unfinished):
            indexer.announce(notice)
        may_join = unfinished and settings.grouping is None
        if may_join and (hint := suggest_grouping(root, files.images, settings.axes, unfinished)):
            indexer.announce(hint.text)
        indexer.run(unfinished)
        return _take_snapshot(indexer, place)


def index_arrays(
    images: Mapping[str, Any],
    settings: IndexSettings | None = None,
    *,
    recipe_for: RecipeFor = IndexSettings.recipe,
    space: Space | None = None,
    workers: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> Index:
    """Index named arrays or Sources, such as open layers, in memory."""
    settings = settings or IndexSettings()
    if settings.segmentations is not None:
        raise SettingsError("segmentations needs a folder of images; leave it out for arrays.")
    writer = Writer(store.MemoryStore(), settings, recipe_for(settings))
    with open_runner(None, workers, stop) as runner:
        indexer = Indexer(None, images, writer, runner, progress, space)
        indexer.run(dict.fromkeys(images, ()))
    return _take_snapshot(indexer, None)


def index_in_space(
    index: Index,
    space: Space,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> Index:
    """Index the images of `index` once more, in another space. That is kept beside it."""
    options: dict[str, Any] = {"space": space, "progress": progress, "stop": stop}
    options["recipe_for"] = lambda _: index.recipe
    if index.folder is None or index.index_dir is None:
        return index_arrays(index.arrays, index.settings, **options)
    basis = json.dumps(space.to_json())
    place = location.make_derived_dir(index.folder, index.index_dir, "units", basis)
    return build_index(index.folder, place, index.settings, **options)


def _settle_settings(
    given: IndexSettings | None, stored: IndexSettings | None, method: str | None, root: Path
) -> IndexSettings:
    """The settings to build with, spelled so that equal meanings compare equal."""
    settings = given or stored or IndexSettings()
    if method is not None and method != settings.method:
        models: dict[str, Any] = {name: getattr(given, name, None) for name in MODEL_SETTINGS}
        settings = replace(settings, method=method, **models)
    for name in MODEL_SETTINGS:
        if (model := getattr(settings, name)) is not None and absolute(model).is_dir():
            settings = replace(settings, **{name: str(absolute(model))})  # type: ignore[arg-type]
    if settings.segmentations is not None:
        # Users name it from where they are; the index names it from the folder.
        labels = absolute(settings.segmentations)
        if not labels.is_dir() or (stored and stored.segmentations == settings.segmentations):
            labels = absolute(root / settings.segmentations)
        # Relative if it is inside the folder or beside it, so that they can move together.
        nearby = labels.is_relative_to(root.parent)
        spelled = Path(os.path.relpath(labels, root)) if nearby else labels
        settings = replace(settings, segmentations=spelled.as_posix())
    return settings


def _read_previous(index_dir: Path, rebuild: bool) -> Manifest | None:
    """The last commit. Even a rebuild refuses an index of a newer format."""
    with contextlib.suppress(DamagedIndexError) if rebuild else contextlib.nullcontext():
        return read_manifest(index_dir)
    return None


def _resume(writer: Writer, previous: Manifest, folder: Path, index_dir: Path) -> Iterator[str]:
    """Give the writer what can be kept of the last commit, and yield notices of what cannot."""
    opened = (_open_if_sound(index_dir, entry) for entry in previous.entries)
    segments = [segment for segment in opened if segment is not None]
    # If the folder that was indexed is no longer there, it has moved, and `folder` is it.
    owner = location.follow_routes(previous.folders, index_dir, segments)
    if owner.is_dir() and not owner.samefile(folder):
        raise IndexWriteError(
            f"The index in {index_dir} belongs to {owner}. Give another index_dir, "
            "or rebuild (--rebuild) to replace that index."
        )
    if changed := writer.settings.differences(previous.settings):
        yield f"Rebuilding the whole index, because its settings changed: {', '.join(changed)}."
    elif change := mismatch(previous.digests, writer.recipe.digests()):
        writer.upgrading = True
        yield f"Indexing every image again, with the same settings, because {change}."
    else:
        writer.carry_on(previous, list(segments))
        if misread := find_misread(folder, previous, segments):
            writer.amend(misread, {})
            writer.upgrading = True
            yield f"Indexing {len(misread):,} file(s) again, whose readers have changed."
        if len(segments) < len(previous.entries):
            yield "Part of the index was damaged or missing; its images are indexed again."


def _open_if_sound(index_dir: Path, entry: SegmentEntry) -> Segment | None:
    try:
        segment = store.open_segment(index_dir, entry)
        modified_ns = (index_dir / entry.name).stat().st_mtime_ns
        # Reading the whole index on every check would be slow, so only if something touched it.
        segment.verify(items_only=modified_ns == entry.modified_ns)
    except DamagedIndexError:
        return None
    return Segment(segment.columns, replace(entry, modified_ns=modified_ns))


def _catch_up(writer: Writer, changes: Changes) -> dict[str, list[int]]:
    """Apply removals and renames. Returns the unfinished files, with the items that each has."""
    listing, kept = changes.listing, changes.kept
    writer.amend(changes.outdated, changes.updated)
    writer.sets = listing.sets
    writer.skipped = {path: Skip(reason) for path, reason in listing.skipped.items()} | {
        path: skip
        for path, skip in writer.skipped.items()
        if skip.lasting and path in listing.images and skip.stamps == listing.images[path].stamps
    }
    return {
        path: kept[path].numbers if path in kept else []
        for path in listing.images.keys() - writer.skipped.keys()
        if not (path in kept and kept[path].is_whole)
    }


def _take_snapshot(indexer: Indexer, index_dir: Path | None) -> Index:
    writer, folder = indexer.writer, indexer.folder
    if writer.space is None or not writer.segments:
        reasons = {path: skip.reason for path, skip in writer.skipped.items()}
        raise _explain_emptiness(str(folder or "The collection"), reasons)
    return Index(
        **vars(writer.make_manifest(writer.space)),
        folder=folder,
        index_dir=index_dir,
        segments=tuple(writer.segments),
        recipe=writer.recipe,
        notices=tuple(indexer.notices),
        arrays={} if folder else dict(indexer.images),
    )


def _explain_emptiness(where: str, skipped: Mapping[str, str]) -> NoIndexError:
    if not skipped:
        return NoIndexError(
            f"{where} holds no images. Give a folder with JPEG, PNG, TIFF or other image files."
        )
    first = min(skipped)
    return NoIndexError(
        f"{where} holds no images that can be indexed; {len(skipped)} were skipped. "
        f"{first}: {skipped[first]}"
    )
