"""Saved searches: a ZIP of JSON and NumPy arrays that refers to no node of any index."""

import contextlib
import io
import itertools
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from napari_bpt_retrieval.engine.errors import (
    ExportError,
    NewerFormatError,
)
from napari_bpt_retrieval.engine.export.saved_checks import pack_check, unpack_check
from napari_bpt_retrieval.engine.export.saved_examples import pack_example, unpack_example
from napari_bpt_retrieval.engine.export.saved_marks import pack_marks, unpack_marks
from napari_bpt_retrieval.engine.export.saved_network import pack_network, unpack_network
from napari_bpt_retrieval.engine.export.saved_scales import pack_scales, unpack_scales
from napari_bpt_retrieval.engine.index import Index, IndexSettings
from napari_bpt_retrieval.engine.index.records import (
    local_path,
    stored_path,
)
from napari_bpt_retrieval.engine.recipes import from_format_2
from napari_bpt_retrieval.engine.search import ClassQuery, ImageKey, Request, SearchSettings
from napari_bpt_retrieval.engine.search.criteria import Filter, Threshold
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS
from napari_bpt_retrieval.engine.search.rois import Roi

SUFFIX = ".bptsearch"
FORMAT_VERSION = 3

_HEADER, _MARKS, _SCALES = "search.json", "marks.npz", "scales.npz"
_NETWORK = "network.npz"
_OTHER_DISTANCES = "other distances"  # among the scales: whether the cut-off no longer holds
_FEWEST_ANSWERS = 8  # so many verdicts of both kinds were most likely given to questions
_LARGEST_MEMBER = 2**31  # bytes; many times what the largest example takes


@dataclass(frozen=True, eq=False)
class SavedSearch:
    """A search as it was saved: a recipe that counts any folder as it counted the first.

    Attributes
    ----------
    request
        Its classes, settings, scales, cut-off, marks, checks and trained network.
    folder, index_settings
        The collection that was searched. The folder is None for open layers.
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
        if request.has_scales_of(index.recipe) and not request.scales.get(_OTHER_DISTANCES):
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
    """Write the search to `path`. A failure leaves what was there before."""
    path = Path(path)
    if os.path.lexists(path) and not overwrite:
        raise ExportError(f"{path} already exists. Choose another name, or choose to overwrite.")
    entries, arrays = pack_marks(request.marks, folder, index_settings)
    examples = [example for each in request.classes for example in each.examples]
    scales, measured = pack_scales(request.scales)
    members = {_MARKS: arrays} | {_example_name(n): pack_example(e) for n, e in enumerate(examples)}
    checks = [pack_check(check) for check in request.checks]
    members |= {_SCALES: measured} | {_check_name(n): data for n, (_, data) in enumerate(checks)}
    network, within = None, request.within
    if request.network:
        network, members[_NETWORK] = pack_network(request.network)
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
        "scales": scales,
        "within": None if within is None else sorted((stored_path(p), at) for p, at in within),
        "marks": entries,
        "checks": [entry for entry, _ in checks],
        "network": network,
        "filters": list(map(asdict, request.filters)),
        "thresholds": list(map(asdict, request.thresholds)),
        "rois": [
            asdict(roi) | {"path": stored_path(roi.path), "runs": roi.runs.ravel().tolist()}
            for roi in request.rois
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
    version = header["version"]
    count = header["examples"] if version == 1 else sum(c["examples"] for c in header["classes"])
    arrays, packed = archive.read(_MARKS), [archive.read(_example_name(n)) for n in range(count)]
    measured = [archive.read(_SCALES)] if version > 2 else []
    checks = [
        archive.read(_check_name(n)) for n in range(len(header["checks"]) if version > 2 else 0)
    ]
    weights = [archive.read(_NETWORK)] if header.get("network") else []
    members = arrays, *packed, *measured, *checks, *weights
    if version > 1 and header.pop("checksum") != _checksum(header, members):
        raise ValueError("the checksum does not match")
    if version == 1:
        header = _from_format_1(header, archive)
    if version <= 2:
        header = _from_format_2(header)

    index_settings = IndexSettings.from_json(header["index_settings"])
    examples = (unpack_example(data, index_settings) for data in packed)
    classes = tuple(
        ClassQuery(
            each["name"],
            tuple(itertools.islice(examples, each["examples"])),
            SearchSettings.from_json(each["settings"]),
            colour=each["colour"] and tuple(each["colour"]),
        )
        for each in header["classes"]
    )
    request = Request(
        classes,
        top=header["top"],
        per_image=header["per_image"],
        marks=tuple(unpack_marks(header["marks"], arrays)),
        checks=tuple(map(unpack_check, header["checks"], checks)),
        scales=unpack_scales(header["scales"], *measured) if measured else header["scales"],
        within=None if header["within"] is None else _images(header["within"]),
        cutoff=header["cutoff"],
        network=unpack_network(header["network"], *weights) if weights else None,
        filters=tuple(Filter(**each) for each in header.get("filters", ())),
        thresholds=tuple(Threshold(**each) for each in header.get("thresholds", ())),
        rois=tuple(map(_roi, header.get("rois", ()))),
    )
    folder = None if header["folder"] is None else Path(local_path(header["folder"]))
    return SavedSearch(request, folder, index_settings)


def _from_format_1(header: dict[str, Any], archive: zipfile.ZipFile) -> dict[str, Any]:
    """Format 1 has one class, knows no volumes, and has scales that no recipe goes with."""
    only = {"name": PLAIN_CLASS, "colour": None}
    only |= {key: header[key] for key in ("settings", "examples")}
    if any(entry["plane"] for entry in header["marks"]) or _is_on_a_plane(archive):
        only["settings"] = header["settings"] | {"planes": True}
    return header | {"classes": [only], "scales": header["scales"] and {"recipe": None}}


def _from_format_2(header: dict[str, Any]) -> dict[str, Any]:
    """Format 2 does not say which marks were answers, and only `classic` has kept its distances."""
    verdicts = [entry["grade"] > 0 for entry in header["marks"] if not entry.get("drawn")]
    were_asked = len(verdicts) >= _FEWEST_ANSWERS and len(set(verdicts)) == 2
    marks = [entry | {"asked": were_asked and not entry.get("drawn")} for entry in header["marks"]]
    scales, is_classic = header["scales"] or None, header["index_settings"]["method"] == "classic"
    if scales:
        classes = {}
        for name, known in scales.get("classes", {}).items():
            if volumes := known.pop("volumes", None):
                # It had a third measure, and a depth from tip to tip. A ball fills 5/6 of that.
                old = volumes["measures"]
                volumes["measures"] = [[v, d + math.log(5 / 6), *rest] for v, d, _, *rest in old]
            classes[name] = {"volumes": volumes, "distances": known if is_classic else {}}
        recipe = from_format_2(scales["recipe"] or {})
        scales = {"recipe": recipe, "classes": classes, _OTHER_DISTANCES: not is_classic}
    return header | {"marks": marks, "checks": [], "scales": scales}


def _is_on_a_plane(archive: zipfile.ZipFile) -> bool:
    """Whether the first example was painted on one plane of several."""
    with np.load(io.BytesIO(archive.read(_example_name(0))), allow_pickle=False) as arrays:
        return bool(json.loads(str(arrays["header"]))["plane"])


def _images(listed: Iterable[tuple[str, Sequence[int]]]) -> frozenset[ImageKey]:
    return frozenset((local_path(path), tuple(map(int, plane))) for path, plane in listed)


def _roi(entry: Mapping[str, Any]) -> Roi:
    runs, shape = np.array(entry["runs"], np.int64).reshape(-1, 2), tuple(entry["shape"])
    path, plane = local_path(entry["path"]), tuple(entry["plane"])
    return Roi(path, plane, entry["name"], shape, runs, entry["digest"])


def _example_name(number: int) -> str:
    return f"example-{number}.npz"


def _check_name(number: int) -> str:
    return f"check-{number}.npz"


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
