"""Saved searches: a ZIP of JSON and arrays that refers to no node of any index."""

import contextlib
import functools
import json
import os
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

from napari_bpt_retrieval.engine.errors import ExportError, NewerFormatError
from napari_bpt_retrieval.engine.export import packing
from napari_bpt_retrieval.engine.export.packing import Packed
from napari_bpt_retrieval.engine.export.saved_examples import pack_example, unpack_example
from napari_bpt_retrieval.engine.export.saved_formats import OTHER_DISTANCES, upgrade
from napari_bpt_retrieval.engine.images import FileSet
from napari_bpt_retrieval.engine.images.grouping import with_siblings
from napari_bpt_retrieval.engine.index import Index, IndexSettings
from napari_bpt_retrieval.engine.index.records import Stamp, take_digest, take_stamp
from napari_bpt_retrieval.engine.search import Check, ImageKey, Mark, Request
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork

SUFFIX = ".bptsearch"
"""The ending of a saved search's name."""
FORMAT_VERSION = 3

# The dock saves at every mark, and packing what has not changed would be most of the work.
_packed = weakref.WeakKeyDictionary[Check | TrainedNetwork, Packed]()


@dataclass(frozen=True, eq=False)
class SavedSearch:
    """A search as it was saved: a recipe that counts any folder as it counted the first.

    Attributes
    ----------
    request
        Its classes, settings, scales, cut-off, marks, checks and trained network.
    folder, index_settings
        The collection that was searched. The folder is None for open layers.

    Examples
    --------
    >>> results.save("portraits.bptsearch", overwrite=True)
    >>> saved = load_search("portraits.bptsearch")
    >>> collection.run(saved)[0].box == results[0].box
    True
    """

    request: Request
    folder: Path | None
    index_settings: IndexSettings

    def request_for(self, index: Index) -> Request:
        """Return the request to run on `index`, which may be of another folder.

        It keeps every mark and check. One is only laid on the pixels that it was made on.
        """
        request = self.request
        if self._loses_cutoff(index):
            request = replace(request, cutoff=None, top=request.top or Request.top)
        if request.within is not None and not self._is_its_folder(index, request.within):
            request = replace(request, within=None)
        return request

    def notices_for(self, index: Index) -> list[str]:
        """Return what to tell the user about running it on `index`."""
        if not self._loses_cutoff(index):
            return []
        return [
            f"The saved cut-off of {self.request.cutoff:g} is not used, because this index "
            "measures distances in another way. Check what is found, and set a cut-off again."
        ]

    def _loses_cutoff(self, index: Index) -> bool:
        request = self.request
        if request.cutoff is None:
            return False
        if request.scales is None:
            return self.index_settings.method != index.settings.method
        if request.has_scales_of(index.recipe) and not request.scales.get(OTHER_DISTANCES):
            return False
        # The papers' distances are the same in every release.
        return not self.index_settings.method == index.settings.method == "classic"

    def _is_its_folder(self, index: Index, images: Iterable[ImageKey]) -> bool:
        has_moved = self.folder is not None and not self.folder.exists()
        return index.folder == self.folder or (
            has_moved and any(index.items_of(*image) for image in images)
        )


def save_search(
    path: str | os.PathLike[str],
    request: Request,
    folder: Path | None,
    index_settings: IndexSettings,
    *,
    overwrite: bool = False,
) -> None:
    """Save a request that need not have been run. A failure leaves what was there before.

    Parameters
    ----------
    path, overwrite
        As for `Results.save`.
    request, folder, index_settings
        As a `SavedSearch` has them.

    Examples
    --------
    >>> save_search("draft.bptsearch", results.request, collection.folder, collection.settings)
    """
    path, parts = Path(path), dict[str, Packed]()
    if os.path.lexists(path) and not overwrite:
        raise ExportError(f"{path} already exists. Choose another name, or choose to overwrite.")

    def add_part(kind: str, packed: Packed) -> str:
        parts[name := f"{kind}-{len(parts)}"] = packed
        return name

    contents: dict[str, Any]
    contents = {"version": FORMAT_VERSION, "folder": folder, "index_settings": index_settings}
    contents |= packing.get_fields(request) | {
        "classes": [
            packing.get_fields(each)
            | {"examples": [add_part("example", pack_example(own)) for own in each.examples]}
            for each in request.classes
        ],
        "checks": [add_part("check", _pack_once(check)) for check in request.checks],
        "network": request.network and add_part("network", _pack_once(request.network)),
        "marks": [_add_digest(mark, folder, index_settings) for mark in request.marks],
        "within": request.within
        and [(packing.tag_path(p), at) for p, at in sorted(request.within)],
    }
    members = dict[str, bytes]()
    for name, (text, arrays) in {"search": packing.pack(contents), **parts}.items():
        members |= {f"{name}.json": text, f"{name}.arrays": arrays}
    _write_archive(path, members | {"checksum": _take_checksum(members)})


def load_search(path: str | os.PathLike[str]) -> SavedSearch:
    """Read a saved search.

    Parameters
    ----------
    path
        A `.bptsearch` file, of this release or an earlier one.

    Raises
    ------
    RetrievalError
        If it cannot be read, is damaged, has been edited, or is from a later release.

    Examples
    --------
    >>> results.save("portraits.bptsearch", overwrite=True)
    >>> load_search("portraits.bptsearch").request.top
    20
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 4 * packing.LARGEST_PART:
                raise ValueError("the members are too large")
            members = {name: archive.read(name) for name in archive.namelist()}
        header = json.loads(members["search.json"])
        if header["version"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"{path} was saved by a later release. Update napari-bpt-retrieval to open it."
            )
        is_current = header["version"] == FORMAT_VERSION
        contents = _unpack_members(members) if is_current else upgrade(header, members)
        return cast("SavedSearch", packing.build(SavedSearch, contents | {"request": contents}))
    except NewerFormatError:
        raise
    except OSError as error:
        raise ExportError(f"Cannot open {path}: {error.strerror or error}.") from error
    except Exception as error:  # a damaged archive can raise almost anything
        raise ExportError(
            f"{path} is damaged or has been edited, or is not a saved search. "
            "Use another copy of it."
        ) from error


def _unpack_members(members: dict[str, bytes]) -> dict[str, Any]:
    if members.pop("checksum") != _take_checksum(members):
        raise ValueError("the checksum does not match")

    def get_part(name: str) -> Packed:
        return Packed(members[f"{name}.json"], members[f"{name}.arrays"])

    def build_part(kind: Any, name: str) -> Any:
        built = packing.build(kind, packing.unpack(get_part(name)))
        _packed[built] = get_part(name)
        return built

    contents: dict[str, Any] = packing.unpack(get_part("search"))
    settings = IndexSettings.from_json(contents["index_settings"])
    for each in contents["classes"]:
        each["examples"] = [unpack_example(get_part(name), settings) for name in each["examples"]]
    return contents | {
        "checks": [build_part(Check, name) for name in contents["checks"]],
        "network": contents["network"] and build_part(TrainedNetwork, contents["network"]),
    }


def _pack_once(part: Check | TrainedNetwork) -> Packed:
    if part not in _packed:
        _packed[part] = packing.pack(part)
    return _packed[part]


def _add_digest(mark: Mark, folder: Path | None, settings: IndexSettings) -> Mark:
    """Tie a mark that no search has seen yet to the pixels that its file has now."""
    if mark.digest is None and folder is not None:
        file = with_siblings(folder / mark.path, settings.grouping, settings.axes)
        with contextlib.suppress(OSError):
            return replace(mark, digest=_take_digest_once(file, take_stamp(file)))
    return replace(mark, digest="") if mark.digest is None else mark


@functools.lru_cache(maxsize=4096)
def _take_digest_once(file: Path | FileSet, stamp: Stamp) -> str:
    return take_digest(file)


def _take_checksum(members: Mapping[str, bytes]) -> bytes:
    """An edit could make a count wrong without a sign, so none is let through."""
    checksum = 0
    for name in sorted(members):
        checksum = zlib.crc32(members[name], checksum)
    return b"%d" % checksum


def _write_archive(path: Path, members: Mapping[str, bytes]) -> None:
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, data in members.items():
                    archive.writestr(name, data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise ExportError(
            f"Cannot save {path}: {error.strerror or error}. Choose another place."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
