"""Which images a folder holds, which files make each, and which segmentation belongs to it."""

import json
import os
import posixpath
import stat
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from napari_bpt_retrieval.engine.errors import SettingsError, check_stop
from napari_bpt_retrieval.engine.images import FileSet
from napari_bpt_retrieval.engine.images.files import (
    ZARR_MARKERS,
    is_export,
    is_image,
    is_zarr,
    list_zarr_images,
    name_reader,
)
from napari_bpt_retrieval.engine.images.grouping import Grouper, find_scans, find_stitched_copies
from napari_bpt_retrieval.engine.images.naming import name_parts
from napari_bpt_retrieval.engine.index.leftovers import (
    RENDERING,
    find_leftovers,
    find_renderings,
    make_field_stem,
    make_stem,
)
from napari_bpt_retrieval.engine.index.location import absolute
from napari_bpt_retrieval.engine.index.records import Listed, Stamp, sum_stamps, take_stamp
from napari_bpt_retrieval.engine.index.settings import IndexSettings

EXPORT_MARKER, EXPORT_RECORD = ".bpt-export", "export-record.json"
LABEL_NAMES = (
    "For cells.tif, name it cells.png, cells_masks.png or cells_cp_masks.png, in any image format."
)
SEGMENTATION_SUFFIXES = ("_cp_masks", "_masks", "_mask", "_labels", "_label")

# Thumbnails and deleted files that archivers, network drives and Windows keep in plain sight.
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "#recycle", "#snapshot", "$RECYCLE.BIN"})


@dataclass
class Listing:
    """A folder's images. Paths are relative to it, with forward slashes."""

    folder: Path
    settings: IndexSettings
    stop: threading.Event | None = None
    images: dict[str, Listed] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def sets(self) -> dict[str, FileSet]:
        return {path: each.file_set for path, each in self.images.items() if each.file_set}

    def skip(self, reasons: Mapping[str, str]) -> None:
        self.skipped |= reasons
        self.images = {path: each for path, each in self.images.items() if path not in reasons}

    def group(self, indexed: Mapping[FileSet, Stamp] | None = None) -> Self:
        """Return the listing with the files of one image as one entry, under the first's path.

        Of the `indexed` images, those whose stamps are the same need not be opened.
        """
        unchanged = [
            image
            for image, stamp in (indexed or {}).items()
            if image.files[0] in self.images and stamp == self._sum_stamps(image)
        ]
        parts = {f: tile for each in unchanged for tile in each.tiles or [each] for f in tile.files}
        grouper = Grouper(self.folder, self.settings.grouping, self.settings.axes, parts, self.stop)
        listing = replace(self, images=dict(self.images), skipped=dict(self.skipped))

        def join(sets: Iterable[FileSet]) -> None:
            for image in sets:
                for file in image.files:
                    listing.images.pop(file, None)
                listing.images[image.files[0]] = self.list_together(image)

        join(grouper.group(self.images, self._find_segmented_slices()))
        images = {path: each.file_set or FileSet((path,)) for path, each in listing.images.items()}
        listing.skip(dict.fromkeys(find_renderings(images, grouper), RENDERING))
        scans = [*find_scans([images[path] for path in listing.images], unchanged, grouper)]
        join(scans)
        listing.skip(dict.fromkeys(find_stitched_copies(scans, listing.images, grouper), RENDERING))
        return listing

    def list_together(self, image: FileSet) -> Listed:
        """Return the entry for an image of these files. Any of them may have its segmentation."""
        by_tile = [self._find_segmented(tile) for tile in image.tiles or [image]]
        stamps = {str(each.segmentation): each.segmentation_stamp for each in by_tile if each}
        labels = by_tile[0] and by_tile[0].segmentation
        if image.tiles and stamps:
            tiles = tuple(FileSet((str(each.segmentation),) if each else ()) for each in by_tile)
            labels = FileSet(tuple(stamps), tiles=tiles, corners=image.corners)
        return Listed(self._sum_stamps(image), labels, sum_stamps(stamps.values()), image)

    def explain_groups(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield what there is to say of those among these images that have several files."""
        sets = self.sets
        if not (new := {p: sets[p] for p in sorted(paths) if p in sets and sets[p].files[1:]}):
            return
        first, files = min(new), [file for each in new.values() for file in each.files]
        missing = [file for file in files if not (self.folder / file).exists()]
        yield (
            f"{len(files) - len(missing):,} files are read as {len(new):,} image(s). "
            f"{first} stands for {new[first].summary()}."
        )
        if missing:
            yield (
                f"{len(missing):,} file(s) that their metadata names are missing, such as "
                f"{missing[0]}. What they would hold has no count."
            )
        if gapped := [path for path, each in new.items() if each.gaps]:
            yield (
                f"{len(gapped):,} stack(s) lack a slice's file, such as {gapped[0]}. That slice "
                "has no pixels, and objects are followed across it."
            )

    def _find_segmented(self, image: FileSet) -> Listed | None:
        members = (self.images[file] for file in image.files if file in self.images)
        return next((each for each in members if each.segmentation), None)

    def _sum_stamps(self, image: FileSet) -> Stamp:
        """The same as `take_stamp` gives, without a second `stat` of the files that are listed."""
        members = (*image.files, *image.sidecars)
        stamps = [self.images[file].stamp for file in members if file in self.images]
        if unlisted := tuple(file for file in members if file not in self.images):
            stamps.append(take_stamp(FileSet(unlisted, folder=self.folder)))
        return sum_stamps(stamps)

    def _find_segmented_slices(self) -> set[str]:
        """Slices that have a segmentation each. They stay apart, each with its own numbers."""
        labels = {path: e.segmentation for path, e in self.images.items() if e.segmentation}
        runs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for path in labels:
            if parts := name_parts(path, self.settings.grouping):
                runs[parts.field, parts.channel].append(path)
        slices = {path for run in runs.values() if len({*map(labels.get, run)}) > 1 for path in run}
        # Names tell nothing of a DICOM series, but one label stack is named after just one file.
        dicom = {p for p in self.images if labels and name_reader(self.folder / p) == "dicom"}
        segmented = dicom.intersection(labels)
        return slices | segmented if 2 * len(segmented) > len(dicom) else slices


def list_files(
    folder: Path, settings: IndexSettings, stop: threading.Event | None = None
) -> Listing:
    """Return the image files in `folder` and below it, each on its own."""
    label_folder = None
    if settings.segmentations is not None:
        label_folder = absolute(folder / settings.segmentations)
        if not label_folder.is_dir():
            raise SettingsError(f"The segmentations folder {label_folder} does not exist.")
    listing, labels = Listing(folder, settings, stop, *_walk(folder, label_folder, stop)), {}
    if label_folder == folder:
        labels = {
            path: listing.images.pop(path) for path in [*listing.images] if _find_suffix(path)
        }
    elif label_folder:
        labels, _ = _walk(label_folder, folder, stop)
    listing.skip(find_leftovers(listing.images, settings.grouping))
    if label_folder and listing.images:
        if not (pairs := pair_labels(listing.images, labels, settings.grouping)):
            raise SettingsError(
                f"No label image in {label_folder} is named like an image. {LABEL_NAMES}"
            )
        for path, found in pairs.items():
            stamp = listing.images[path].stamp
            listing.images[path] = Listed(stamp, label_folder / found, labels[found].stamp)
    return listing


def _walk(
    root: Path, left_out: Path | None, stop: threading.Event | None
) -> tuple[dict[str, Listed], dict[str, str]]:
    """Return the image files below `root`, and the reasons why any paths cannot be read."""
    if is_zarr(root):
        return {path: Listed(take_stamp(root / path)) for path in list_zarr_images(root)}, {}
    images, skipped = {}, {}
    # A link to a folder above the root would take in the root's neighbours.
    seen = {root, *root.parents, left_out}
    # Links wait until last, so that a folder that can be reached both ways keeps its own name.
    folders, links = deque([(root, "")]), deque[tuple[Path, str]]()
    # Only what an export wrote is passed over, since users put images beside it.
    exported: set[str] = set()
    export_folders: tuple[str, ...] = ()
    while folders or links:
        check_stop(stop)
        folder, prefix = (folders or links).popleft()
        if prefix and folder in seen:
            continue
        seen.add(folder)
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            skipped[prefix or "."] = f"The folder cannot be read: {error.strerror}."
            continue
        names = {entry.name for entry in entries}
        if prefix and EXPORT_MARKER in names:
            exported |= {prefix + name for name in _read_exported_names(folder)}
            export_folders += (prefix,)
        if prefix and names & ZARR_MARKERS:
            images[prefix[:-1]] = Listed(take_stamp(folder))
            continue
        for entry in entries:
            path = prefix + entry.name
            try:
                # An Olympus OIF file keeps its planes in a folder beside it.
                is_oif = entry.name.lower().endswith(".oif.files") and Path(path).stem in names
                if is_oif or _is_hidden(entry):
                    continue
                if path in exported or (path.startswith(export_folders) and is_export(entry.path)):
                    continue
                if is_image(entry.path) and _is_image_entry(entry):
                    images[path] = Listed(take_stamp(entry.path))
                elif entry.is_dir():
                    queue = links if entry.is_symlink() else folders
                    queue.append((absolute(entry.path), path + "/"))
            except OSError as error:
                skipped[path] = f"The file cannot be read: {error.strerror}."
    return images, skipped


def _read_exported_names(folder: Path) -> list[str]:
    """The files that an export's record lists. One that was edited since has lost its own mark."""
    try:
        return [*map(str, json.loads((folder / EXPORT_RECORD).read_bytes())["files"])]
    except (OSError, LookupError, TypeError, ValueError):
        return []


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
        return True
    attributes = getattr(entry.stat(), "st_file_attributes", 0) if os.name == "nt" else 0
    return bool(attributes & stat.FILE_ATTRIBUTE_HIDDEN)


def _is_image_entry(entry: os.DirEntry[str]) -> bool:
    """False for a pipe, and for an ordinary folder called "holiday.jpg"."""
    mode = entry.stat().st_mode
    return entry.name.lower().endswith(".zarr") if stat.S_ISDIR(mode) else stat.S_ISREG(mode)


def _find_suffix(path: str) -> str:
    key = make_stem(path)
    return next((suffix for suffix in SEGMENTATION_SUFFIXES if key.endswith(suffix)), "")


def pair_labels(
    images: Collection[str], labels: Collection[str], grouping: str | None
) -> dict[str, str]:
    """Return the path of each image's label image, where it has one.

    They pair by relative path; else by file name, where only one image and one label file have it.
    A label image may be named after a file, or after the whole field that the file is part of.
    """
    pairs: dict[str, str] = {}
    by_path = {
        make_stem(path).removesuffix(_find_suffix(path)).removesuffix(".ome"): path
        for path in labels
    }
    by_path |= {make_stem(path): path for path in labels}
    label_names = _group_by_name(by_path)
    # An export names labels a.png.tif where a.png and a.jpg are both there.
    pairs |= {path: by_path[path.casefold()] for path in images if path.casefold() in by_path}
    for key_of in (make_stem, partial(make_field_stem, grouping=grouping)):
        keys = {path: key_of(path) for path in images}
        image_names = _group_by_name(set(keys.values()))
        for path, key in keys.items():
            name = posixpath.basename(key)
            if key not in by_path and len(label_names[name]) == len(image_names[name]) == 1:
                key = label_names[name][0]
            if key in by_path:
                pairs.setdefault(path, by_path[key])
    return pairs


def _group_by_name(keys: Iterable[str]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for key in keys:
        grouped[posixpath.basename(key)].append(key)
    return grouped
