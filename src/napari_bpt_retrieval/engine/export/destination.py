"""The folder that an export goes into. Nothing in it is replaced unasked."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from napari_bpt_retrieval.engine.errors import ExportError
from napari_bpt_retrieval.engine.images import is_export, is_image
from napari_bpt_retrieval.engine.index.listing import EXPORT_MARKER

_RECORD = ".bpt-export-files.json"


class Destination:
    """Files are written aside, and moved into place once all of them are whole.

    A new export replaces the whole of an earlier one, whose IDs would mean other hits.
    """

    def __init__(self, folder: Path, names: Sequence[str], overwrite: bool) -> None:
        self._folder, self._names, self._overwrite = folder, names, overwrite
        self._stage: Path | None = None

    def __enter__(self) -> Self:
        try:
            self._refuse_losses()
            self._was_empty = not (self._folder.is_dir() and any(self._folder.iterdir()))
            self._folder.mkdir(parents=True, exist_ok=True)
            self._stage = Path(tempfile.mkdtemp(prefix=".exporting-", dir=self._folder))
        except OSError as error:
            raise self._failure(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._stage is not None:
            shutil.rmtree(self._stage, ignore_errors=True)
        if isinstance(error, OSError):
            raise self._failure(error) from error

    def staged(self, name: str) -> Path:
        assert self._stage is not None
        (self._stage / name).parent.mkdir(parents=True, exist_ok=True)
        return self._stage / name

    def commit(self) -> list[Path]:
        self._refuse_losses()  # again, since writing takes a while
        for earlier in self._earlier_files():
            earlier.unlink()
        if self._was_empty:
            (self._folder / EXPORT_MARKER).write_text("Indexing skips this folder.\n", "ascii")
        paths = [self._folder / name for name in self._names]
        for name, path in zip(self._names, paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            self.staged(name).replace(path)
        record = {name: _version(path) for name, path in zip(self._names, paths, strict=True)}
        (self._folder / _RECORD).write_text(json.dumps(record), "ascii")
        return paths

    def _refuse_losses(self) -> None:
        taken = [path for name in self._names if os.path.lexists(path := self._folder / name)]
        for path in taken:
            if path.is_dir() or (is_image(path) and not is_export(path)):
                raise ExportError(f"{path} is not from an export. Export to another folder.")
        if not self._overwrite and (taken := taken or self._earlier_files()):
            raise ExportError(
                f"{taken[0]} already exists. Export to another folder, or choose to overwrite."
            )

    def _earlier_files(self) -> list[Path]:
        """What the last export wrote here, if nobody has changed it since."""
        try:
            record = dict(json.loads((self._folder / _RECORD).read_bytes()))
        except (OSError, TypeError, ValueError):
            return []
        return [
            path
            for name, version in record.items()
            if (path := self._folder / name).is_file()
            and path.resolve().is_relative_to(self._folder.resolve())
            and _version(path) == version
        ]

    def _failure(self, error: OSError) -> ExportError:
        return ExportError(
            f"Cannot export to {self._folder}: {error.strerror or error}. Choose another folder."
        )


def _version(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
