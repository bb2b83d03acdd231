"""Creating an index, and bringing one up to date."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.errors import NoIndexError, SettingsError
from napari_bpt_retrieval.engine.images import Space
from napari_bpt_retrieval.engine.index import location, resuming
from napari_bpt_retrieval.engine.index.changes import (
    Changes,
    as_listed,
    find_changes,
    indexed_files,
)
from napari_bpt_retrieval.engine.index.indexer import Indexer, Progress
from napari_bpt_retrieval.engine.index.listing import Listing, grouped, grouping_notices, list_files
from napari_bpt_retrieval.engine.index.location import StrPath, absolute
from napari_bpt_retrieval.engine.index.manifest import FORMAT_VERSION, Skip, skip_reasons
from napari_bpt_retrieval.engine.index.runner import open_runner
from napari_bpt_retrieval.engine.index.settings import MODEL_SETTINGS, IndexSettings, RecipeFor
from napari_bpt_retrieval.engine.index.snapshot import Index, open_index
from napari_bpt_retrieval.engine.index.store import MemoryStore
from napari_bpt_retrieval.engine.index.suggestions import suggested_grouping
from napari_bpt_retrieval.engine.index.tasks import FileJob
from napari_bpt_retrieval.engine.index.writer import Writer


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
    existing = location.existing_index_dir(root) if index_dir is None else absolute(index_dir)
    previous = resuming.read_previous(existing, rebuild) if existing else None
    stored = previous.settings if previous else None
    settings = _settle(settings, stored, method, root)
    recipe = recipe_for(settings)  # refuses an unknown one before anything is written
    files = list_files(root, settings, stop)
    if not files.images:
        raise _no_images(str(root), files.skipped)
    if existing and settings == stored and not rebuild and not os.access(existing, os.W_OK):
        index = open_index(existing, recipe_for)
        info = index.info()
        outdated = info.stale or info.unindexed or index.upgrading or index.mismatch(weights=True)
        if index.folder == root and not outdated:
            return index
    defaults = sorted(location.default_index_dirs(root), key=lambda place: place != existing)
    places = defaults if index_dir is None else [absolute(index_dir)]
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(open_runner(executor, workers, stop))
        place = resuming.lock_first_writable(stack, places)
        writer, notices = resuming.resume(root, place, settings, recipe, rebuild)
        # An earlier format may have kept files apart that are one image now.
        is_current = previous and previous.version == FORMAT_VERSION
        indexed = indexed_files(writer.segments)
        before = as_listed(indexed, writer.sets) if is_current else {}
        listing = grouped(files, root, settings, before, stop)
        changes = find_changes(root, listing.images, indexed, writer.sets, stop)
        unfinished = _catch_up(writer, listing, changes)
        notices += grouping_notices(root, listing.sets, unfinished)
        if unfinished and (suggestion := suggested_grouping(root, files.images, settings)):
            notices.append(suggestion.text)
        jobs = {
            path: FileJob(path, listed.image(root, path), listed)
            for path, listed in listing.images.items()
        }
        indexer = Indexer(jobs, writer, runner, progress, space)
        for notice in notices:
            indexer.announce(notice)
        indexer.run(unfinished)
        return _snapshot(writer, root, place, indexer.notices)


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
    writer = Writer(MemoryStore(), settings, recipe_for(settings))
    jobs = {name: FileJob(name, image) for name, image in images.items()}
    with open_runner(None, workers, stop) as runner:
        indexer = Indexer(jobs, writer, runner, progress, space)
        indexer.run(dict.fromkeys(jobs, ()))
    return replace(_snapshot(writer, None, None, indexer.notices), arrays=dict(images))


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
    place = location.derived_dir(
        index.folder, index.index_dir, "units-", json.dumps(space.to_json())
    )
    return build_index(index.folder, place, index.settings, **options)


def _settle(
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


def _catch_up(writer: Writer, listing: Listing, changes: Changes) -> dict[str, list[int]]:
    """Apply removals and renames. Returns the unfinished files, with the items that each has."""
    writer.amend(changes.outdated, changes.updated)
    writer.sets = listing.sets
    writer.skipped = {path: Skip(reason) for path, reason in listing.skipped.items()} | {
        path: skip
        for path, skip in writer.skipped.items()
        if skip.lasting and path in listing.images and skip.stamps == listing.images[path].stamps
    }
    unfinished = {}
    for path in listing.images.keys() - writer.skipped.keys():
        file = changes.kept.get(path)
        if file is None or len(file.numbers) < file.item_count:
            unfinished[path] = file.numbers if file else []
    return unfinished


def _snapshot(
    writer: Writer, folder: Path | None, index_dir: Path | None, notices: list[str]
) -> Index:
    if writer.space is None or not writer.segments:
        raise _no_images(str(folder or "The collection"), skip_reasons(writer.skipped))
    segments = tuple(writer.segments)
    return Index(
        folder,
        index_dir,
        writer.settings,
        writer.space,
        segments,
        writer.skipped,
        writer.guesses,
        writer.recipe,
        writer.recipe.digests(),
        notices=tuple(notices),
        sets=writer.sets,
    )


def _no_images(where: str, skipped: Mapping[str, str]) -> NoIndexError:
    if not skipped:
        return NoIndexError(
            f"{where} holds no images. Give a folder with JPEG, PNG, TIFF or other image files."
        )
    first = min(skipped)
    return NoIndexError(
        f"{where} holds no images that can be indexed; {len(skipped)} were skipped. "
        f"{first}: {skipped[first]}"
    )
