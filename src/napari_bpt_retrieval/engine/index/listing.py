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
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import SettingsError, check_stop
from napari_bpt_retrieval.engine.images import (
    ZARR_MARKERS,
    FileSet,
    Grouper,
    is_export,
    is_image,
    is_zarr,
    name_parts,
    zarr_images,
)
from napari_bpt_retrieval.engine.images.files import is_dicom
from napari_bpt_retrieval.engine.index.leftovers import field_key, image_key, leftovers
from napari_bpt_retrieval.engine.index.location import absolute
from napari_bpt_retrieval.engine.index.records import NO_FILE, Stamp, summed, take_stamp
from napari_bpt_retrieval.engine.index.renderings import RENDERING, renderings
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
    if settings.segmentations is None:
        listing = _walk(folder, None, stop)
        listing.skip(leftovers(listing.images, settings.grouping))
        return listing
    label_folder = absolute(folder / settings.segmentations)
    if not label_folder.is_dir():
        raise SettingsError(f"The segmentations folder {label_folder} does not exist.")
    listing = _walk(folder, label_folder, stop)
    if label_folder == folder:
        labels = {path: listing.images[path] for path in listing.images if _suffix(path)}
        listing.images = {path: each for path, each in listing.images.items() if path not in labels}
    else:
        labels = _walk(label_folder, folder, stop).images
    listing.skip(leftovers(listing.images, settings.grouping))
    _pair(listing, label_folder, labels, settings.grouping)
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
    as_before = _Unchanged(folder, files, indexed or {}).set_of
    grouper = Grouper(folder, settings.grouping, settings.axes, as_before, stop)
    found = grouper.group(files.images, _segmented_slices(folder, files, settings.grouping))
    listing = Listing(dict(files.images), dict(files.skipped))
    for file_set in found:
        path = file_set.files[0]
        members = [listing.images.pop(file) for file in file_set.files if file in files.images]
        segmented = next((each for each in members if each.segmentation), members[0])
        stamp = _set_stamp(folder, files, file_set)
        listing.images[path] = segmented._replace(stamp=stamp, file_set=file_set)
    images = {path: each.file_set for path, each in listing.images.items()}
    listing.skip(dict.fromkeys(renderings(folder, images, settings), RENDERING))
    return listing


def grouping_notices(
    folder: Path, sets: Mapping[str, FileSet], before: Mapping[str, FileSet], grouping: str | None
) -> list[str]:
    """What to say of the images of several files that are not among those `before`."""
    new = {path: each for path, each in sets.items() if each.files[1:] and each != before.get(path)}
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
    if gapped := sorted(path for path, each in new.items() if _has_a_gap(each, grouping)):
        notices.append(
            f"{len(gapped):,} stack(s) lack a slice's file, such as {gapped[0]}. The slices on "
            "either side are taken as neighbours, so volumes there come out too small."
        )
    return notices


def _has_a_gap(files: FileSet, grouping: str | None) -> bool:
    named = filter(
        None, (name_parts(file, grouping) for file in files.files[:: len(files.channels) or 1])
    )
    numbers = [parts.z or 0 for parts in named] if files.slices > 1 else []
    return len({after - before for before, after in pairwise(numbers)}) > 1


class _Unchanged:
    """Tells how a file was grouped when it was indexed, if no file of its image has changed."""

    def __init__(self, folder: Path, files: Listing, indexed: Mapping[str, Listed]) -> None:
        self._files, self._indexed = files, indexed
        self._sets = {
            file: each.file_set
            for each in indexed.values()
            if each.file_set and each.stamp == _set_stamp(folder, files, each.file_set)
            for file in each.file_set.files
        }

    def set_of(self, path: str) -> FileSet | None:
        before = self._indexed.get(path)
        if before and not before.file_set and before.stamp == self._files.images[path].stamp:
            return FileSet((path,))
        return self._sets.get(path)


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
        dicom = [path for path in files.images if is_dicom(folder / path)]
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
                if _is_hidden(entry) or _is_oif_storage(entry.name, names):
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


def _is_oif_storage(name: str, beside: set[str]) -> bool:
    """The folder in which an Olympus OIF file keeps its planes."""
    return name.lower().endswith(".oif.files") and name[: -len(".files")] in beside


def _is_image_entry(entry: os.DirEntry[str]) -> bool:
    """False for a pipe, and for an ordinary folder called "holiday.jpg"."""
    mode = entry.stat().st_mode
    return entry.name.lower().endswith(".zarr") if stat.S_ISDIR(mode) else stat.S_ISREG(mode)


def _suffix(path: str) -> str:
    key = image_key(path)
    return next((suffix for suffix in SEGMENTATION_SUFFIXES if key.endswith(suffix)), "")


def _pair(
    listing: Listing, label_folder: Path, labels: dict[str, Listed], grouping: str | None
) -> None:
    for path, found in paired_labels(listing.images, labels, grouping).items():
        listed = listing.images[path]
        listing.images[path] = Listed(listed.stamp, label_folder / found, labels[found].stamp)
    if listing.images and not any(listed.segmentation for listed in listing.images.values()):
        raise SettingsError(
            f"No label image in {label_folder} is named like an image. {LABEL_NAMES}"
        )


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
