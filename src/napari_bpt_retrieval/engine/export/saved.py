"""Saved searches: a ZIP of JSON and NumPy arrays that refers to no node of any index."""

import contextlib
import io
import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from napari_bpt_retrieval.engine.errors import (
    ExportError,
    NewerFormatError,
)
from napari_bpt_retrieval.engine.export.saved_examples import pack_example, unpack_example
from napari_bpt_retrieval.engine.export.saved_marks import pack_marks, unpack_marks
from napari_bpt_retrieval.engine.images import FileSet, with_siblings
from napari_bpt_retrieval.engine.index import Index, IndexSettings
from napari_bpt_retrieval.engine.index.records import (
    local_path,
    stored_path,
)
from napari_bpt_retrieval.engine.search import ClassQuery, ImageKey, Mark, Request, SearchSettings
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS

SUFFIX = ".bptsearch"
FORMAT_VERSION = 2

_HEADER, _MARKS = "search.json", "marks.npz"
_LARGEST_MEMBER = 2**31  # bytes; many times what the largest example takes


@dataclass(frozen=True, eq=False)
class SavedSearch:
    """A search as it was saved: a recipe that counts any folder as it counted the first.

    Attributes
    ----------
    request
        Its classes, settings, scales, cut-off and the marks that it has learned from.
    folder, index_settings
        The collection that was searched. The folder is None for open layers.
    pending_marks
        Marks that were made since the last refinement.
    """

    request: Request
    folder: Path | None
    index_settings: IndexSettings
    pending_marks: tuple[Mark, ...] = ()

    def request_for(self, index: Index) -> Request:
        """Return the request to run on `index`, which may be of another folder.

        It keeps every mark. One is only laid on the pixels that it was made on.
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
        if request.cutoff is None or request.has_scales_of(index.recipe):
            return False
        if request.scales is None:
            return self.index_settings.method != index.settings.method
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
    pending_marks: Sequence[Mark] = (),
    overwrite: bool = False,
) -> None:
    """Write the search to `path`. A failure leaves what was there before."""
    path = Path(path)
    if os.path.lexists(path) and not overwrite:
        raise ExportError(f"{path} already exists. Choose another name, or choose to overwrite.")
    entries, arrays = pack_marks((*request.marks, *pending_marks), folder, index_settings)
    examples = [example for each in request.classes for example in each.examples]
    members = {_MARKS: arrays} | {_example_name(n): pack_example(e) for n, e in enumerate(examples)}
    within = request.within
    header = {
        "version": FORMAT_VERSION,
        "folder": folder and stored_path(str(folder)),
        "index_settings": index_settings.to_json(),
        "classes": [
            {
                "name": each.name,
                "colour": each.colour,
                "settings": each.settings.to_json(),
                "examples": len(each.examples),
            }
            for each in request.classes
        ],
        "top": request.top,
        "per_image": request.per_image,
        "cutoff": request.cutoff,
        "scales": None if request.scales is None else dict(request.scales),
        "within": None if within is None else sorted((stored_path(p), at) for p, at in within),
        "marks": [
            entry | {"pending": number >= len(request.marks)}
            for number, entry in enumerate(entries)
        ],
    }
    header["checksum"] = _checksum(header, members.values())
    with _replacing(path) as archive:
        archive.writestr(_HEADER, json.dumps(header, indent=1, default=np.generic.item))
        for name, data in members.items():
            archive.writestr(name, data)


def load_search(path: str | os.PathLike[str]) -> SavedSearch:
    """Read a `.bptsearch` file.

    Raises
    ------
    RetrievalError
        If it cannot be read, is damaged, has been edited, or is from a later release.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > _LARGEST_MEMBER for member in archive.infolist()):
                raise ValueError("a member is too large")
            header = json.loads(archive.read(_HEADER))
            if header["version"] > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{path} was saved by a later release. Update napari-bpt-retrieval to open it."
                )
            return _saved_search(header, archive)
    except NewerFormatError:
        raise
    except OSError as error:
        raise ExportError(f"Cannot open {path}: {error.strerror or error}.") from error
    except Exception as error:  # a damaged archive can raise almost anything
        raise ExportError(
            f"{path} is damaged or has been edited, or is not a saved search. "
            "Use another copy of it."
        ) from error


def _saved_search(header: dict[str, Any], archive: zipfile.ZipFile) -> SavedSearch:
    is_format_1 = header["version"] == 1
    if is_format_1:  # it has one class, and scales that no recipe goes with
        only = {"name": PLAIN_CLASS, "colour": None}
        only |= {key: header[key] for key in ("settings", "examples")}
        if any(entry["plane"] for entry in header["marks"]) or _is_on_a_plane(archive):
            only["settings"] = header["settings"] | {"planes": True}  # it knew no volumes
        header |= {"classes": [only], "scales": header["scales"] and {"recipe": None}}
    count = sum(each["examples"] for each in header["classes"])
    arrays, packed = archive.read(_MARKS), [archive.read(_example_name(n)) for n in range(count)]
    if not is_format_1 and header.pop("checksum") != _checksum(header, [arrays, *packed]):
        raise ValueError("the checksum does not match")

    index_settings = IndexSettings.from_json(header["index_settings"])
    examples = (unpack_example(data, index_settings) for data in packed)
    first, *others = (
        ClassQuery(
            each["name"],
            tuple(itertools.islice(examples, each["examples"])),
            SearchSettings.from_json(each["settings"]),
            colour=each["colour"] and tuple(each["colour"]),
        )
        for each in header["classes"]
    )
    marks = list(zip(unpack_marks(header["marks"], arrays), header["marks"], strict=True))
    request = Request(
        examples=first.examples,
        settings=first.settings,
        top=header["top"],
        per_image=header["per_image"],
        marks=tuple(mark for mark, entry in marks if not entry["pending"]),
        scales=header["scales"] or None,
        within=None if header["within"] is None else _images(header["within"]),
        cutoff=header["cutoff"],
        class_name=first.name,
        other_classes=tuple(others),
        class_colour=first.colour,
    )
    folder = None if header["folder"] is None else Path(local_path(header["folder"]))
    pending = tuple(mark for mark, entry in marks if entry["pending"])
    return SavedSearch(request, folder, index_settings, pending)


def _is_on_a_plane(archive: zipfile.ZipFile) -> bool:
    """Whether the first example was painted on one plane of several."""
    with np.load(io.BytesIO(archive.read(_example_name(0))), allow_pickle=False) as arrays:
        return bool(json.loads(str(arrays["header"]))["plane"])


def _images(listed: Iterable[tuple[str, Sequence[int]]]) -> frozenset[ImageKey]:
    return frozenset((local_path(path), tuple(map(int, plane))) for path, plane in listed)


def _example_name(number: int) -> str:
    return f"example-{number}.npz"


def _checksum(header: Mapping[str, Any], members: Iterable[bytes]) -> int:
    """An edit could make a count wrong without a sign, so none is let through."""
    checksum = zlib.crc32(json.dumps(header, default=np.generic.item).encode())
    for data in members:
        checksum = zlib.crc32(data, checksum)
    return checksum


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[zipfile.ZipFile]:
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                yield archive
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


def _image(file: Path, settings: IndexSettings) -> Path | FileSet:
    return with_siblings(file, settings.grouping, settings.axes)
