"""The folder that an export goes into. Nothing in it is replaced unasked, and no edit is lost."""

import contextlib
import itertools
import json
import os
import shutil
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any, Self

from napari_bpt_retrieval.engine.errors import ExportError
from napari_bpt_retrieval.engine.images.files import is_export, is_image
from napari_bpt_retrieval.engine.index.listing import EXPORT_MARKER, EXPORT_RECORD
from napari_bpt_retrieval.engine.index.records import take_digest

_FIRST_RECORD = ".bpt-export-files.json"  # of the first release, which knew files by size and time


class Destination:
    """Files are written in a hidden stage, and put in place once all of them are whole.

    A new export replaces the whole of an earlier one, whose IDs would mean other hits. A folder
    that exports have to themselves is replaced as a whole. In any other, such as the folder of
    images, each subfolder and table is.
    """

    def __init__(self, folder: Path, names: Sequence[str], overwrite: bool) -> None:
        self._given, self._folder = folder, folder.expanduser().resolve()
        self._names, self._overwrite = names, overwrite
        self._stage_prefix = f".exporting-{zlib.crc32(os.fsencode(self._folder.name)):08x}-"

    def __enter__(self) -> Self:
        folder = self._folder
        try:
            self._clear_stages()
            self._refuse_losses(_read_record(folder))
            self._is_ours = (folder / EXPORT_MARKER).exists() or not any(folder.glob("*"))
            # Files keep the group and the access list of the folder that they were made in. So the
            # stage is made in the folder if there is one, and is not private as `tempfile`'s are.
            name = f"{self._stage_prefix}{uuid.uuid4().hex[:8]}"
            self._stage = (folder if folder.exists() else folder.parent) / name
            self._stage.mkdir(parents=True)
            if self._is_ours and not Path.cwd().is_relative_to(folder):
                with contextlib.suppress(OSError):  # it is a drive, or its parent is read-only
                    self._stage = self._stage.rename(folder.with_name(name))
        except OSError as error:
            raise self._explain(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            shutil.rmtree(self._stage, ignore_errors=True)
        except KeyboardInterrupt:
            shutil.rmtree(self._stage, ignore_errors=True)
            raise
        if isinstance(error, OSError):
            raise self._explain(error) from error

    def stage(self, name: str) -> Path:
        """Return where to write a file."""
        path = self._stage / "new" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def commit(self, made_with: Mapping[str, Any]) -> list[Path]:
        """Put the files in place, with a record of them and of `made_with`."""
        earlier = _read_record(self._folder)
        self._refuse_losses(earlier)  # again, since writing takes a while
        self._rescue_edits(earlier)
        digests = {name: [take_digest(self.stage(name))] for name in self._names}
        _write_record(self.stage(EXPORT_RECORD), made_with, digests)
        if self._is_ours:
            self.stage(EXPORT_MARKER).write_text("Indexing skips the exported files.\n", "ascii")
        replaced = self._group_files({*earlier, *self._names, EXPORT_RECORD, EXPORT_MARKER})
        if self._stage.parent == self._folder or not self._replace_folder(replaced):
            both = {n: earlier.get(n, []) + digests.get(n, []) for n in earlier | digests}
            self._replace_contents(replaced - {self._folder / EXPORT_RECORD}, both)
        return [self._given.expanduser() / name for name in self._names]

    def _group_files(self, names: Collection[str]) -> set[Path]:
        """Return the files' paths, or that of their subfolder if it holds nothing else."""
        by_top, grouped = defaultdict[Path, set[Path]](set), set()
        for name in names:
            by_top[self._folder / name.partition("/")[0]].add(self._folder / name)
        for top, paths in by_top.items():
            held = (path for path in top.rglob("*") if path.is_symlink() or not path.is_dir())
            is_own = not top.is_symlink() and paths.issuperset(held)
            grouped |= {top} if is_own else paths
        return grouped

    def _replace_folder(self, replaced: Collection[Path]) -> bool:
        """Put a folder in its place that has the new files, and links to the user's own."""

        def find_replaced(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if Path(folder, name) in replaced]

        folder, new = self._folder, self._stage / "new"
        try:
            if folder.exists():
                shutil.copytree(folder, new, True, find_replaced, os.link, dirs_exist_ok=True)
            _move_all([(folder, self._stage / "old"), (new, folder)])
        except OSError:  # the drive has no hard links, or Windows has the folder open
            return False
        return True

    def _replace_contents(self, replaced: Collection[Path], both: Mapping[str, list[str]]) -> None:
        """All the earlier files leave before a new one comes, so that IDs never mix."""
        folder, new, old = self._folder, self._stage / "new", self._stage / "old"
        names = sorted(path.relative_to(folder) for path in replaced)
        record, interim = folder / EXPORT_RECORD, self._stage / EXPORT_RECORD
        # Meanwhile the record lists both, so that the next export clears up after a kill.
        _write_record(interim, {"unfinished": True}, both)
        earlier_record = record.read_bytes() if record.exists() else None
        moves = [(folder / name, old / name) for name in names]
        moves += [(new / name, folder / name) for name in (*names, Path(EXPORT_RECORD))]
        try:
            interim.replace(record)
            _move_all(moves)
        except BaseException:
            if (new / EXPORT_RECORD).exists():  # else it was complete
                record.unlink(missing_ok=True)
                if earlier_record is not None:
                    record.write_bytes(earlier_record)
            raise

    def _rescue_edits(self, earlier: Collection[str]) -> None:
        """Copy aside the files in the way that the user has made or changed."""
        places = (self._folder / f"replaced-{number}" for number in itertools.count(1))
        aside = next(place for place in places if not os.path.lexists(place))
        for name in (*self._names, EXPORT_RECORD):
            if name not in earlier and (self._folder / name).is_file():
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._folder / name, aside / name)

    def _clear_stages(self) -> None:
        """Remove what killed exports have left."""
        beside = self._folder.parent.glob(f"{self._stage_prefix}*")
        for stage in [*beside, *self._folder.glob(".exporting-????????-*")]:
            if not self._folder.exists():
                with contextlib.suppress(FileNotFoundError):
                    (stage / "old").rename(self._folder)
            shutil.rmtree(stage, ignore_errors=True)

    def _refuse_losses(self, earlier: Collection[str]) -> None:
        taken = [
            name for name in (*self._names, EXPORT_RECORD) if os.path.lexists(self._folder / name)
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

    def _explain(self, error: OSError) -> ExportError:
        return ExportError(
            f"Cannot export to {self._given}: {error.strerror or error}. Choose another folder."
        )


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename those that exist. If that fails or is interrupted, put all back."""
    moves, started = [move for move in moves if os.path.lexists(move[0])], []
    try:
        for source, target in moves:
            started.append((source, target))
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    except BaseException:
        for source, target in reversed(started) if moves[-1][0].exists() else ():
            if not os.path.lexists(source):
                target.replace(source)
        raise


def _write_record(path: Path, made_with: Mapping[str, Any], digests: Mapping[str, Any]) -> None:
    """`digests` has, for each file's name, the digests of the contents that are an export's."""
    record = {"version": version("napari-bpt-retrieval"), **made_with, "files": digests}
    path.write_text(json.dumps(record, indent=1), "ascii")


def _read_record(folder: Path) -> dict[str, list[str]]:
    """Return the files that the last export wrote here and nobody has changed, with their digests.

    Files are known by their contents, so a copy of an export is an export too.
    """
    files: dict[str, list[str]] = {}
    for record in (EXPORT_RECORD, _FIRST_RECORD):
        with contextlib.suppress(OSError, LookupError, TypeError, ValueError):
            listed = json.loads((folder / record).read_bytes())
            for name, known in dict(listed["files"] if record == EXPORT_RECORD else listed).items():
                path = folder / name  # a name such as "../a" or "./a" is none of ours
                if path.is_file() and path.resolve().as_posix() == f"{folder.as_posix()}/{name}":
                    digest, status = take_digest(path), path.stat()
                    if digest in known or known == [status.st_size, status.st_mtime_ns]:
                        files[name] = [digest]
            files[record] = []
    return files
