"""Where a folder's index lives, and which folder an index belongs to."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import platformdirs

from napari_bpt_retrieval.engine.images.files import is_zarr
from napari_bpt_retrieval.engine.index.manifest import MANIFEST_NAME, read_manifest
from napari_bpt_retrieval.engine.index.records import INDEX_DIR_NAME
from napari_bpt_retrieval.engine.index.segment import Segment
from napari_bpt_retrieval.engine.index.settings import IndexSettings
from napari_bpt_retrieval.engine.index.sharing import delete_unless_held
from napari_bpt_retrieval.engine.index.store import explain_failure

StrPath = str | os.PathLike[str]

# An index in other units is as large as the first. One training fills three folders, two small.
_MOST_DERIVED = {"units": 2, "network": 9}


def absolute(path: StrPath) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (Path's raises)


def list_index_dirs(folder: Path) -> tuple[Path, Path]:
    """Inside the folder, and for a read-only folder in the user's cache.

    For a Zarr the cache comes first, since other programs stumble over a stranger in one.
    """
    inside, cached = folder / INDEX_DIR_NAME, _locate_in_cache(folder)
    return (cached, inside) if is_zarr(folder) else (inside, cached)


def make_derived_dir(folder: Path, index_dir: Path, kind: str, basis: str) -> Path:
    """Make the place for what is made of an index and `basis`: inside it, or else in the cache.

    Others of its kind that were used long ago make room for it.
    """
    parent = index_dir if os.access(index_dir, os.W_OK) else _locate_in_cache(folder)
    place = parent / f"{kind}-{hashlib.sha256(basis.encode()).hexdigest()[:16]}"
    try:
        place.mkdir(parents=True, exist_ok=True)
        os.utime(place)
    except OSError as error:
        raise explain_failure(parent, error) from error
    remove_derived_dirs(parent, {kind: _MOST_DERIVED[kind]})
    return place


def remove_derived_dirs(index_dir: Path, kept: Mapping[str, int] | None = None) -> None:
    """Remove all of them, or of some kinds all but so many that were used last."""
    for kind, count in (kept or dict.fromkeys(_MOST_DERIVED, 0)).items():
        with contextlib.suppress(OSError):  # what is in use goes another time
            places = index_dir.glob(f"{kind}-" + "[0-9a-f]" * 16)
            for place in sorted(places, key=os.path.getmtime, reverse=True)[count:]:
                remove_derived_dirs(place)  # an index in other units may have networks' too
                for file in place.iterdir():
                    delete_unless_held(file)
                place.rmdir()


def _locate_in_cache(folder: Path) -> Path:
    key = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    return platformdirs.user_cache_path("napari-bpt-retrieval", appauthor=False) / "indexes" / key


def find_index_dir(folder: Path) -> Path | None:
    """The most recently written of a folder's default indexes."""
    written = {}
    for index_dir in list_index_dirs(folder):
        with contextlib.suppress(OSError):
            written[index_dir] = (index_dir / MANIFEST_NAME).stat().st_mtime_ns
    return max(written, key=written.__getitem__, default=None)


def find_index(image_path: StrPath) -> Path | None:
    """Return the nearest indexed folder that holds a file, or None.

    Parameters
    ----------
    image_path
        The file.

    Examples
    --------
    >>> find_index("photos/cat-01.jpg").name
    'photos'
    """
    # Not resolved: a link inside an indexed folder belongs to that folder.
    for folder in Path(os.path.abspath(image_path)).parents:  # noqa: PTH100
        if find_index_dir(absolute(folder)) is not None:
            return folder
    return None


def stored_settings(folder: StrPath, index_dir: StrPath | None = None) -> IndexSettings | None:
    """Return the settings of a folder's index, or None if it has no index.

    Parameters
    ----------
    folder, index_dir
        As for `Collection.build`.

    Examples
    --------
    >>> stored_settings("photos").method
    'default'
    """
    found = find_index_dir(absolute(folder)) if index_dir is None else absolute(index_dir)
    manifest = read_manifest(found) if found else None
    return manifest.settings if manifest else None


def make_routes(folder: Path, index_dir: Path) -> tuple[str, ...]:
    """How a manifest names its folder, so that the two can move together or apart."""
    if index_dir == folder / INDEX_DIR_NAME:
        return ("..",)
    if folder.drive != index_dir.drive:
        return (folder.as_posix(),)
    return Path(os.path.relpath(folder, index_dir)).as_posix(), folder.as_posix()


def follow_routes(routes: tuple[str, ...], index_dir: Path, segments: Iterable[Segment]) -> Path:
    """The folder that `routes` lead to: for choice, one that holds an indexed image."""
    paths = (segment.record(i).path for segment in segments for i in segment.live_indices())
    # Normalised first, because the index_dir may be a link to another disk.
    folders = [absolute(os.path.normpath(index_dir / route)) for route in routes]
    exists, an_image = os.path.exists, next(paths, "")  # Path's raises where permission is denied
    return max(folders, key=lambda folder: (exists(folder / an_image), exists(folder)))
