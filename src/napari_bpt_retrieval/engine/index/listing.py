"""Which images a folder holds, which files make each, and which segmentation belongs to it."""

import json
import os
import posixpath
import stat
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import SettingsError, check_stop
from napari_bpt_retrieval.engine.images import FileSet, is_export, is_image, name_parts
from napari_bpt_retrieval.engine.images.files import ZARR_MARKERS, is_zarr, reader_name, zarr_images
from napari_bpt_retrieval.engine.images.grouping import Grouper
from napari_bpt_retrieval.engine.images.mosaic import MERGED
from napari_bpt_retrieval.engine.images.naming import NO_GROUPING
from napari_bpt_retrieval.engine.index.leftovers import field_key, image_key, leftovers
from napari_bpt_retrieval.engine.index.location import absolute
from napari_bpt_retrieval.engine.index.records import NO_FILE, Stamp, summed, take_stamp
from napari_bpt_retrieval.engine.index.renderings import RENDERING, renderings
from napari_bpt_retrieval.engine.index.scans import find_scans, merged_copies
from napari_bpt_retrieval.engine.index.settings import IndexSettings

EXPORT_MARKER, EXPORT_RECORD = ".bpt-export", "export-record.json"
LABEL_NAMES = (
    "For cells.tif, name it cells.png, cells_masks.png or cells_cp_masks.png, in any image format."
)
SEGMENTATION_SUFFIXES = ("_cp_masks", "_masks", "_mask", "_labels", "_label")

# Thumbnails and deleted files that archivers, network drives and Windows keep in plain sight.
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "#recycle", "#snapshot", "$RECYCLE.BIN"})


class Listed(NamedTuple):
    """An image as it is now: a file, or a set of files."""

    stamp: Stamp
    segmentation: Path | None = None
    segmentation_stamp: Stamp = NO_FILE.stamp
    file_set: FileSet | None = None

    @property
    def stamps(self) -> tuple[int, ...]:
        return *self.stamp, *self.segmentation_stamp

    def image(self, folder: Path, path: str) -> Path | FileSet:
        """What to open, stamp or digest."""
        return self.file_set.under(folder) if self.file_set else folder / path


@dataclass
class Listing:
    """Paths are relative to the folder, with forward slashes."""

    images: dict[str, Listed] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def sets(self) -> dict[str, FileSet]:
        return {path: each.file_set for path, each in self.images.items() if each.file_set}

    def skip(self, reasons: Mapping[str, str]) -> None:
        self.skipped |= reasons
        self.images = {path: each for path, each in self.images.items() if path not in reasons}


def list_files(
    folder: Path, settings: IndexSettings, stop: threading.Event | None = None
) -> Listing:
    """The image files in `folder` and below it, each on its own. `grouped` joins them."""
    label_folder = None
    if settings.segmentations is not None:
        label_folder = absolute(folder / settings.segmentations)
        if not label_folder.is_dir():
            raise SettingsError(f"The segmentations folder {label_folder} does not exist.")
    listing, labels = _walk(folder, label_folder, stop), {}
    if label_folder == folder:
        labels = {path: listing.images.pop(path) for path in [*listing.images] if _suffix(path)}
    elif label_folder:
        labels = _walk(label_folder, folder, stop).images
    listing.skip(leftovers(listing.images, settings.grouping))
    if label_folder and listing.images:
        if not (pairs := paired_labels(listing.images, labels, settings.grouping)):
            raise SettingsError(
                f"No label image in {label_folder} is named like an image. {LABEL_NAMES}"
            )
        for path, found in pairs.items():
            stamp = listing.images[path].stamp
            listing.images[path] = Listed(stamp, label_folder / found, labels[found].stamp)
    return listing


def grouped(
    files: Listing,
    folder: Path,
    settings: IndexSettings,
    indexed: Mapping[str, Listed] | None = None,
    stop: threading.Event | None = None,
) -> Listing:
    """The listing with the files of one image as one entry, under the path of the first.

    `indexed` holds the images as they were indexed. Those that are unchanged need not be opened.
    """
    before = _find_unchanged(folder, files, indexed or {})
    parts = {
        f: tile for each in before.values() for tile in each.tiles or [each] for f in tile.files
    }
    grouper = Grouper(folder, settings.grouping, settings.axes, parts.get, stop)
    listing = Listing(dict(files.images), dict(files.skipped))

    def join(file_set: FileSet) -> None:
        members = [listing.images.pop(file) for file in file_set.files if file in listing.images]
        segmented = next((each for each in members if each.segmentation), members[0])
        stamp = _set_stamp(folder, files, file_set)
        listing.images[file_set.files[0]] = segmented._replace(stamp=stamp, file_set=file_set)

    for file_set in grouper.group(
        files.images, _segmented_slices(folder, files, settings.grouping)
    ):
        join(file_set)
    images = {path: each.file_set or FileSet((path,)) for path, each in listing.images.items()}
    copies = renderings(folder, images, settings)
    images = {path: images[path] for path in images.keys() - copies}
    scans = {path: each for path, each in before.items() if each.tiles}
    for scan in find_scans(images, scans, grouper) if settings.grouping != NO_GROUPING else ():
        # Tiles that have a segmentation each stay apart, since each has its own numbers.
        if not any(listing.images[tile.files[0]].segmentation for tile in scan.tiles[1:]):
            join(scan)
    merged = {path for path in listing.images if MERGED.search(posixpath.basename(path))}
    for scan in (each for each in listing.sets.values() if each.tiles):
        copies += merged_copies(scan, merged - {*scan.files}, grouper)
    listing.skip(dict.fromkeys(copies, RENDERING))
    return listing


def grouping_notices(folder: Path, sets: Mapping[str, FileSet], paths: Iterable[str]) -> list[str]:
    """What to say of those among the images at `paths` that have several files."""
    new = {path: sets[path] for path in paths if path in sets and sets[path].files[1:]}
    if not new:
        return []
    first, files = min(new), [file for each in new.values() for file in each.files]
    missing = [file for file in files if not (folder / file).exists()]
    notices = [
        f"{len(files) - len(missing):,} files are read as {len(new):,} image(s). "
        f"{first} stands for {new[first].summary()}."
    ]
    if missing:
        notices.append(
            f"{len(missing):,} file(s) that their metadata names are missing, such as "
            f"{missing[0]}. What they would hold has no count."
        )
    if gapped := sorted(path for path, each in new.items() if each.gaps):
        notices.append(
            f"{len(gapped):,} stack(s) lack a slice's file, such as {gapped[0]}. That slice has no "
            "pixels, and objects are followed across it."
        )
    return notices


def _find_unchanged(
    folder: Path, files: Listing, indexed: Mapping[str, Listed]
) -> dict[str, FileSet]:
    """The files of each indexed image, if none of them has changed."""
    sets = {path: each.file_set or FileSet((path,)) for path, each in indexed.items()}
    return {
        path: each
        for path, each in sets.items()
        if path in files.images and indexed[path].stamp == _set_stamp(folder, files, each)
    }


def _set_stamp(folder: Path, files: Listing, file_set: FileSet) -> Stamp:
    """The same as `take_stamp` gives, without a second `stat` of the files that are listed."""
    members = (*file_set.files, *file_set.sidecars)
    stamps = [files.images[file].stamp for file in members if file in files.images]
    if unlisted := tuple(file for file in members if file not in files.images):
        stamps.append(take_stamp(FileSet(unlisted, folder=folder)))
    return summed(stamps)


def _segmented_slices(folder: Path, files: Listing, grouping: str | None) -> set[str]:
    """Slices that have a segmentation each. They stay apart, since each has its own numbers."""
    by_field: defaultdict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    for path, listed in files.images.items():
        if listed.segmentation and (parts := name_parts(path, grouping)):
            by_field[parts.field, parts.channel][path] = listed.segmentation
    slices = {path for own in by_field.values() if len(set(own.values())) > 1 for path in own}
    # Names tell nothing of a DICOM series, but one label stack would be named after just one file.
    if any(each.segmentation for each in files.images.values()):
        dicom = [path for path in files.images if reader_name(folder / path) == "dicom"]
        segmented = {path for path in dicom if files.images[path].segmentation}
        slices |= segmented if 2 * len(segmented) > len(dicom) else set()
    return slices


def _walk(root: Path, left_out: Path | None, stop: threading.Event | None) -> Listing:
    listing = Listing()
    if is_zarr(root):
        listing.images = {path: Listed(take_stamp(root / path)) for path in zarr_images(root)}
        return listing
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
            listing.skipped[prefix or "."] = f"The folder cannot be read: {error.strerror}."
            continue
        names = {entry.name for entry in entries}
        if prefix and EXPORT_MARKER in names:
            exported |= {prefix + name for name in _exported_names(folder)}
            export_folders += (prefix,)
        if prefix and names & ZARR_MARKERS:
            listing.images[prefix[:-1]] = Listed(take_stamp(folder))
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
                    listing.images[path] = Listed(take_stamp(entry.path))
                elif entry.is_dir():
                    queue = links if entry.is_symlink() else folders
                    queue.append((absolute(entry.path), path + "/"))
            except OSError as error:
                listing.skipped[path] = f"The file cannot be read: {error.strerror}."
    return listing


def _exported_names(folder: Path) -> list[str]:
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


def _suffix(path: str) -> str:
    key = image_key(path)
    return next((suffix for suffix in SEGMENTATION_SUFFIXES if key.endswith(suffix)), "")


def paired_labels(
    images: Collection[str], labels: Collection[str], grouping: str | None
) -> dict[str, str]:
    """Return the path of each image's label image, where it has one.

    They pair by relative path; else by file name, where only one image and one label file have it.
    A label image may be named after a file, or after the whole field that the file is part of.
    """
    pairs: dict[str, str] = {}
    by_path = {
        image_key(path).removesuffix(_suffix(path)).removesuffix(".ome"): path for path in labels
    }
    by_path |= {image_key(path): path for path in labels}
    label_names = _by_name(by_path)
    # An export names labels a.png.tif where a.png and a.jpg are both there.
    pairs |= {path: by_path[path.casefold()] for path in images if path.casefold() in by_path}
    for key_of in (image_key, partial(field_key, grouping=grouping)):
        keys = {path: key_of(path) for path in images}
        image_names = _by_name(set(keys.values()))
        for path, key in keys.items():
            name = posixpath.basename(key)
            if key not in by_path and len(label_names[name]) == len(image_names[name]) == 1:
                key = label_names[name][0]
            if key in by_path:
                pairs.setdefault(path, by_path[key])
    return pairs


def _by_name(keys: Iterable[str]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for key in keys:
        grouped[posixpath.basename(key)].append(key)
    return grouped
