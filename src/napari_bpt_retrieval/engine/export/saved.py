"""Saved searches: a ZIP of JSON and NumPy arrays that refers to no node of any index."""

import contextlib
import functools
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from napari_bpt_retrieval.engine.errors import (
    ExportError,
    NewerFormatError,
    RetrievalError,
)
from napari_bpt_retrieval.engine.export.saved_examples import pack_example, unpack_example
from napari_bpt_retrieval.engine.images import FileSet, open_source, slices_of, with_siblings
from napari_bpt_retrieval.engine.index import Index, IndexSettings
from napari_bpt_retrieval.engine.index.records import (
    Stamp,
    local_path,
    stored_path,
    take_digest,
    take_stamp,
)
from napari_bpt_retrieval.engine.search import Example, Mark, QueryImage, Request, SearchSettings

SUFFIX = ".bptsearch"
FORMAT_VERSION = 1

_HEADER = "search.json"
_MOST_CARRIED_EXAMPLES = 8


@dataclass(frozen=True, eq=False)
class SavedSearch:
    """A search as it was saved."""

    request: Request
    folder: Path | None  # None for open layers
    index_settings: IndexSettings
    pending_marks: tuple[Mark, ...] = ()  # made since the last refinement
    digests: Mapping[str, str] = field(default_factory=dict)  # of the marked files

    def request_for(self, index: Index) -> Request:
        """The request to run on `index`, which may be of another folder.

        A mark applies only where the same file is. On another folder the distance scales are
        measured anew, and accepted marks that can still be read become further examples.
        """
        marks = self.marks_in(index, self.request.marks)
        every = (*self.request.marks, *self.pending_marks)
        moved = bool(every) and len(self.marks_in(index, every)) == len(every)
        if index.folder == self.folder or (moved and index.folder and self._folder_is_gone()):
            same_measure = index.settings == self.index_settings
            return replace(
                self.request, marks=marks, scales=self.request.scales if same_measure else None
            )
        elsewhere = [mark for mark in every if not self.marks_in(index, [mark])]
        examples = (*self.request.examples, *self._as_examples(elsewhere))
        return replace(
            self.request, examples=examples, marks=marks, scales=None, within=None, cutoff=None
        )

    def marks_in(self, index: Index, marks: Sequence[Mark]) -> tuple[Mark, ...]:
        """Those of this search's `marks` whose file `index` holds, as it was when marked."""
        if index.folder is None or self.folder is None:
            return tuple(marks) if index.folder == self.folder else ()
        return tuple(
            mark
            for mark in marks
            for segment, row in index.items_of(mark.path, mark.plane)[:1]
            if segment.item(row).fingerprint.digest == self.digests.get(mark.path)
        )

    def _folder_is_gone(self) -> bool:
        return self.folder is not None and not self.folder.exists()

    def _as_examples(self, marks: Sequence[Mark]) -> list[Example]:
        wanted = set(np.unique(self.request.examples[0].labels).tolist()) - {0}
        examples: list[Example] = []
        for mark in sorted(marks, key=lambda mark: -mark.grade):
            if self.folder is None or mark.grade < 0 or len(examples) == _MOST_CARRIED_EXAMPLES:
                break
            file = _image(self.folder / mark.path, self.index_settings)
            whole = set(np.unique(mark.crop).tolist()) >= wanted
            if whole and _digest(file) == self.digests.get(mark.path, ""):
                source = open_source(file, self.index_settings.axes)
                labels = np.zeros(source.info(mark.plane).shape, mark.crop.dtype)
                labels[slices_of(mark.box)] = mark.crop
                examples.append(Example(QueryImage(source, mark.plane), labels, exact=True))
        return examples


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
    marks = (*request.marks, *pending_marks)
    within = request.within
    header = {
        "version": FORMAT_VERSION,
        "folder": folder and stored_path(str(folder)),
        "index_settings": index_settings.to_json(),
        "settings": request.settings.to_json(),
        "top": request.top,
        "per_image": request.per_image,
        "cutoff": request.cutoff,
        "scales": None if request.scales is None else dict(request.scales),
        "within": None if within is None else sorted((stored_path(p), at) for p, at in within),
        "examples": len(request.examples),
        "marks": [
            {
                "path": stored_path(mark.path),
                "digest": folder and _digest(_image(folder / mark.path, index_settings)),
                "plane": mark.plane,
                "box": mark.box,
                "grade": mark.grade,
                "pending": number >= len(request.marks),
            }
            for number, mark in enumerate(marks)
        ],
    }
    masks = io.BytesIO()
    np.savez_compressed(masks, *[mark.crop for mark in marks])
    with _replacing(path) as archive:
        archive.writestr(_HEADER, json.dumps(header, indent=1, default=np.generic.item))
        archive.writestr("marks.npz", masks.getvalue())
        for number, example in enumerate(request.examples):
            archive.writestr(f"example-{number}.npz", pack_example(example))


def load_search(path: str | os.PathLike[str]) -> SavedSearch:
    try:
        with zipfile.ZipFile(path) as archive:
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
        reason = error if isinstance(error, RetrievalError) else "Use another copy of it."
        raise ExportError(f"{path} is damaged, or is not a saved search. {reason}") from error


def _saved_search(header: dict[str, Any], archive: zipfile.ZipFile) -> SavedSearch:
    index_settings = IndexSettings.from_json(header["index_settings"])
    taught: list[Mark] = []
    pending: list[Mark] = []
    with np.load(io.BytesIO(archive.read("marks.npz")), allow_pickle=False) as masks:
        for number, mark in enumerate(header["marks"]):
            place = local_path(mark["path"]), tuple(mark["plane"]), tuple(mark["box"])
            made = Mark(*place, masks[f"arr_{number}"], mark["grade"])
            (pending if mark["pending"] else taught).append(made)
    within = header["within"]
    request = Request(
        examples=tuple(
            unpack_example(archive.read(f"example-{number}.npz"), index_settings.axes)
            for number in range(header["examples"])
        ),
        settings=SearchSettings.from_json(header["settings"]),
        top=header["top"],
        per_image=header["per_image"],
        marks=tuple(taught),
        scales=header["scales"],
        within=None
        if within is None
        else frozenset((local_path(p), tuple(at)) for p, at in within),
        cutoff=header["cutoff"],
    )
    folder = None if header["folder"] is None else Path(local_path(header["folder"]))
    digests = {local_path(mark["path"]): mark["digest"] for mark in header["marks"]}
    return SavedSearch(request, folder, index_settings, tuple(pending), digests)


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


def _digest(file: Path | FileSet) -> str | None:
    try:
        return _digest_at(file, take_stamp(file))
    except OSError:
        return None


@functools.lru_cache(maxsize=4096)
def _digest_at(file: Path | FileSet, stamp: Stamp) -> str:
    """Cached by stamp, because the dock saves at every mark."""
    return take_digest(file)
