"""The record of an export: what made it, and which files belong to it."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.index.listing import EXPORT_RECORD
from napari_bpt_retrieval.engine.index.records import take_digest

RECORD_NAME = EXPORT_RECORD
_HIDDEN_RECORD_NAME = ".bpt-export-files.json"  # of exports that knew files by size and time


def write_record(path: Path, made_with: Mapping[str, Any], digests: Mapping[str, Any]) -> None:
    """`digests` has, for each file's name, the digests of the contents that are an export's."""
    record = {"version": version("napari-bpt-retrieval"), **made_with, "files": digests}
    path.write_text(json.dumps(record, indent=1), "ascii")


def recorded_files(folder: Path) -> dict[str, str]:
    """The digest of each file that the last export wrote here and nobody has changed since.

    Files are known by their contents, so a copy of an export is an export too.
    """
    record, hidden = (_read(folder / name) for name in (RECORD_NAME, _HIDDEN_RECORD_NAME))
    listed = record["files"] if isinstance(record.get("files"), dict) else hidden
    files = {}
    for name, known in listed.items():
        path = folder / name
        if isinstance(known, list) and path.is_file() and _lies_in(path, folder):
            digest, status = take_digest(path), path.stat()
            if digest in known or known == [status.st_size, status.st_mtime_ns]:
                files[name] = digest
    records = [RECORD_NAME] * ("files" in record) + [_HIDDEN_RECORD_NAME] * bool(hidden)
    return files | {name: take_digest(folder / name) for name in records}


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _lies_in(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
