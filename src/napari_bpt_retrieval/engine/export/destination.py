"""The folder that an export goes into. Nothing in it is replaced unasked."""

import contextlib
import os
import shutil
import uuid
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

from napari_bpt_retrieval.engine.errors import ExportError
from napari_bpt_retrieval.engine.export.record import RECORD_NAME, recorded_files, write_record
from napari_bpt_retrieval.engine.export.swapping import swap_in
from napari_bpt_retrieval.engine.images import is_export, is_image
from napari_bpt_retrieval.engine.index.listing import EXPORT_MARKER
from napari_bpt_retrieval.engine.index.records import take_digest

_NEW, _OLD = "new", "old"  # the folders in a stage


class Destination:
    """Files are written in a hidden stage, and put in place once all of them are whole.

    A new export replaces the whole of an earlier one, whose IDs would mean other hits. A folder
    that exports have to themselves is replaced in one step, which even a kill cannot tear. In any
    other, such as the folder of images, the files are moved one by one, and back if that fails.
    """

    def __init__(self, folder: Path, names: Sequence[str], overwrite: bool) -> None:
        self._given, self._folder = folder, folder.expanduser().resolve()
        self._names, self._overwrite = names, overwrite
        self._stage_prefix = f".exporting-{zlib.crc32(os.fsencode(self._folder.name)):08x}-"

    def __enter__(self) -> Self:
        try:
            self._clear_stages()
            self._refuse_losses(recorded_files(self._folder))
            self._is_ours = not self._folder.exists() or not any(self._folder.iterdir())
            self._is_ours |= (self._folder / EXPORT_MARKER).exists()
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            # Files keep the group and the access list of the folder that they were made in. So the
            # stage is made in the folder if there is one, and is not private as `tempfile`'s are.
            place = self._folder if self._folder.exists() else self._folder.parent
            self._stage = place / f"{self._stage_prefix}{uuid.uuid4().hex[:8]}"
            self._stage.mkdir()
            if self._is_replaceable():
                self._stage = self._stage.rename(self._folder.with_name(self._stage.name))
        except OSError as error:
            raise self._failure(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            shutil.rmtree(self._stage, ignore_errors=True)
        except KeyboardInterrupt:
            shutil.rmtree(self._stage, ignore_errors=True)
            raise
        if isinstance(error, OSError):
            raise self._failure(error) from error

    def staged(self, name: str) -> Path:
        path = self._stage / _NEW / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def commit(self, made_with: Mapping[str, Any]) -> list[Path]:
        """Put the files in place, with a record of them and of `made_with`."""
        earlier = recorded_files(self._folder)
        self._refuse_losses(earlier)  # again, since writing takes a while
        digests = {name: [take_digest(self.staged(name))] for name in self._names}
        write_record(self.staged(RECORD_NAME), made_with, digests)
        names = [*self._names, RECORD_NAME]
        if self._is_ours:
            self.staged(EXPORT_MARKER).write_text("Indexing skips the exported files.\n", "ascii")
            names.append(EXPORT_MARKER)
        if self._stage.parent == self._folder or not self._swap_folder({*names, *earlier}):
            self._move_in(names, earlier, digests)
        return [self._given.expanduser() / name for name in self._names]

    def _is_replaceable(self) -> bool:
        return not self._folder.exists() or (
            self._is_ours
            and not os.path.ismount(self._folder)
            and not Path.cwd().is_relative_to(self._folder)
            and os.access(self._folder.parent, os.W_OK)
        )

    def _swap_folder(self, replaced: Collection[str]) -> bool:
        """Replace the folder by one with the new files, and links to the user's own."""
        new = self._stage / _NEW
        try:
            if self._folder.exists():
                _link_others(self._folder, new, replaced)
                shutil.copymode(self._folder, new)
            swap_in(new, self._folder, self._stage / _OLD)
        except OSError:  # the drive has no hard links, or Windows has the folder open
            return False
        return True

    def _move_in(
        self, names: Sequence[str], earlier: Mapping[str, str], digests: Mapping[str, list[str]]
    ) -> None:
        """All the earlier files leave before a new one comes, so that IDs never mix."""
        folder, new, old = self._folder, self._stage / _NEW, self._stage / _OLD
        leaving = [name for name in {*earlier, *names} - {RECORD_NAME} if (folder / name).is_file()]
        # Meanwhile the record lists both, so that the next export clears up after a kill.
        both = {name: [digest] for name, digest in earlier.items() if name != RECORD_NAME}
        both |= {name: both.get(name, []) + known for name, known in digests.items()}
        write_record(self._stage / RECORD_NAME, {"unfinished": True}, both)
        moves = [(folder / name, old / name) for name in leaving]
        moves += [(new / name, folder / name) for name in names if name != RECORD_NAME]
        record, started = folder / RECORD_NAME, []
        earlier_record = record.read_bytes() if record.exists() else None
        try:
            (self._stage / RECORD_NAME).replace(record)
            for source, target in moves:
                started.append((source, target))
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            (new / RECORD_NAME).replace(record)
        except BaseException:
            if (new / RECORD_NAME).exists():  # else it was complete
                for source, target in reversed(started):
                    if not source.exists():
                        target.replace(source)
                record.unlink(missing_ok=True)
                if earlier_record is not None:
                    record.write_bytes(earlier_record)
            raise

    def _clear_stages(self) -> None:
        """Remove what killed exports have left."""
        beside = self._folder.parent.glob(f"{self._stage_prefix}*")
        for stage in [*beside, *self._folder.glob(".exporting-????????-*")]:
            if not self._folder.exists():
                with contextlib.suppress(FileNotFoundError):
                    (stage / _OLD).rename(self._folder)
            shutil.rmtree(stage, ignore_errors=True)

    def _refuse_losses(self, earlier: Collection[str]) -> None:
        taken = [
            name for name in (*self._names, RECORD_NAME) if os.path.lexists(self._folder / name)
        ]
        for name in taken:
            path = self._folder / name
            if path.is_dir() or (is_image(path) and not is_export(path)):
                raise ExportError(f"{path} is not from an export. Export to another folder.")
        for parent in {parent for name in self._names for parent in PurePosixPath(name).parents}:
            if (self._folder / parent).is_file():
                raise ExportError(
                    f"{self._folder / parent} is a file, not a folder. Choose another folder."
                )
        if not self._overwrite and (taken := taken or list(earlier)):
            raise ExportError(
                f"{self._given / taken[0]} already exists. "
                "Export to another folder, or choose to overwrite."
            )

    def _failure(self, error: OSError) -> ExportError:
        return ExportError(
            f"Cannot export to {self._given}: {error.strerror or error}. Choose another folder."
        )


def _link_others(folder: Path, new: Path, replaced: Collection[str], prefix: str = "") -> None:
    """Give `new` all of `folder` but the `replaced` files, without copying or moving anything."""
    entries = list(folder.iterdir())
    if not entries:
        new.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        name = prefix + entry.name
        if entry.is_dir() and not entry.is_symlink():
            _link_others(entry, new / entry.name, replaced, f"{name}/")
        elif name not in replaced:
            new.mkdir(parents=True, exist_ok=True)
            if entry.is_symlink():
                (new / entry.name).symlink_to(entry.readlink())
            else:
                (new / entry.name).hardlink_to(entry)
