"""Which images a folder holds, and which segmentation belongs to each."""

import os
import posixpath
import stat
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import SettingsError, StoppedError
from napari_bpt_retrieval.engine.images import is_image
from napari_bpt_retrieval.engine.index.location import absolute
from napari_bpt_retrieval.engine.index.records import NO_FILE, Stamp, take_stamp

EXPORT_MARKER = ".bpt-export"
CELLPOSE_SUFFIX = "_cp_masks"
SEGMENTATION_SUFFIXES = (CELLPOSE_SUFFIX, "_masks", "_mask", "_labels", "_label")

# Thumbnails and deleted files that archivers, network drives and Windows keep in plain sight.
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "#recycle", "#snapshot", "$RECYCLE.BIN"})


class Listed(NamedTuple):
    """An image file as it is now."""

    stamp: Stamp
    segmentation: Path | None = None
    segmentation_stamp: Stamp = NO_FILE.stamp

    @property
    def stamps(self) -> tuple[int, ...]:
        return *self.stamp, *self.segmentation_stamp


@dataclass
class Listing:
    """Paths are relative to the folder, with forward slashes."""

    images: dict[str, Listed] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def list_images(
    folder: Path, segmentations: str | None, stop: threading.Event | None = None
) -> Listing:
    """The images in `folder` and below it. `segmentations` is absolute, or relative to it."""
    if segmentations is None:
        listing = _walk(folder, None, stop)
        _skip_cellpose_output(listing)
        return listing
    label_folder = absolute(folder / segmentations)
    if not label_folder.is_dir():
        raise SettingsError(f"The segmentations folder {label_folder} does not exist.")
    listing = _walk(folder, label_folder, stop)
    if label_folder == folder:
        labels = {path: listing.images[path] for path in listing.images if _suffix(path)}
        listing.images = {path: each for path, each in listing.images.items() if path not in labels}
    else:
        labels = _walk(label_folder, folder, stop).images
    _skip_cellpose_output(listing)
    _pair(listing, label_folder, labels)
    return listing


def _walk(root: Path, left_out: Path | None, stop: threading.Event | None) -> Listing:
    listing = Listing()
    # A link to a folder above the root would take in the root's neighbours.
    seen = {root, *root.parents, left_out}
    # Links wait until last, so that a folder that can be reached both ways keeps its own name.
    folders, links = deque([(root, "")]), deque[tuple[Path, str]]()
    while folders or links:
        if stop is not None and stop.is_set():
            raise StoppedError("Stopped.")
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
        if prefix and any(entry.name == EXPORT_MARKER for entry in entries):
            continue
        for entry in entries:
            path = prefix + entry.name
            try:
                if _is_hidden(entry):
                    continue
                if is_image(entry.name) and _is_image_entry(entry):
                    listing.images[path] = Listed(take_stamp(entry.path))
                elif entry.is_dir():
                    queue = links if entry.is_symlink() else folders
                    queue.append((absolute(entry.path), path + "/"))
            except OSError as error:
                listing.skipped[path] = f"The file cannot be read: {error.strerror}."
    return listing


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
        return True
    attributes = getattr(entry.stat(), "st_file_attributes", 0) if os.name == "nt" else 0
    return bool(attributes & stat.FILE_ATTRIBUTE_HIDDEN)


def _is_image_entry(entry: os.DirEntry[str]) -> bool:
    """False for a pipe, and for an ordinary folder called "holiday.jpg"."""
    mode = entry.stat().st_mode
    return entry.name.lower().endswith(".zarr") if stat.S_ISDIR(mode) else stat.S_ISREG(mode)


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0].casefold()


def _suffix(path: str) -> str:
    stem = _stem(path).removesuffix(".ome")
    return next((suffix for suffix in SEGMENTATION_SUFFIXES if stem.endswith(suffix)), "")


def _key(path: str, suffix: str = "") -> str:
    """What an image's path and its segmentation's have in common."""
    return _stem(path).removesuffix(".ome").removesuffix(suffix).removesuffix(".ome")


def _skip_cellpose_output(listing: Listing) -> None:
    """Cellpose writes beside the images. A plain `_masks` counts only if its image is there."""
    suspects = [path for path in listing.images if "_masks" in path or path.endswith("_seg.npy")]
    keys = set(map(_key, listing.images)) if suspects else set()
    for path in suspects:
        suffix = _suffix(path)
        if path.endswith("_seg.npy"):
            reason = "This is Cellpose's own pickled format. Save its masks as PNG or TIFF."
        elif suffix == CELLPOSE_SUFFIX or (suffix and _key(path, suffix) in keys):
            reason = (
                "This is a segmentation, not an image. "
                "To use its objects, give its folder as the segmentations setting."
            )
        else:
            continue
        del listing.images[path]
        listing.skipped[path] = reason


def _pair(listing: Listing, label_folder: Path, labels: dict[str, Listed]) -> None:
    """Pair by relative path; else by file name, where only one image and one label file have it."""
    by_path = {_key(path, _suffix(path)): path for path in labels}
    by_path |= {_key(path): path for path in labels}
    label_names, image_names = _by_name(by_path), _by_name(map(_key, listing.images))
    for path, listed in listing.images.items():
        key = _key(path)
        name = posixpath.basename(key)
        if key not in by_path and len(label_names[name]) == len(image_names[name]) == 1:
            key = label_names[name][0]
        if key in by_path:
            found = by_path[key]
            listing.images[path] = Listed(listed.stamp, label_folder / found, labels[found].stamp)
    if listing.images and not any(listed.segmentation for listed in listing.images.values()):
        raise SettingsError(
            f"No label image in {label_folder} is named like an image. For cells.tif, name it "
            "cells.png, cells_masks.png or cells_cp_masks.png, in any image format."
        )


def _by_name(keys: Iterable[str]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for key in keys:
        grouped[posixpath.basename(key)].append(key)
    return grouped
