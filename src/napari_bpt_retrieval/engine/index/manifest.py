"""The manifest: the one file that says what an index holds."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from napari_bpt_retrieval.engine.errors import NewerFormatError
from napari_bpt_retrieval.engine.images import FileSet, Space
from napari_bpt_retrieval.engine.index.columns import damage_error
from napari_bpt_retrieval.engine.index.records import FileRecord, local_path, stored_path
from napari_bpt_retrieval.engine.index.segment import SegmentEntry
from napari_bpt_retrieval.engine.index.settings import MODEL_SETTINGS, IndexSettings
from napari_bpt_retrieval.engine.recipes import from_format_2

FORMAT_VERSION = 3
MANIFEST_NAME = "bpt-index.json"

_SETS = TypeAdapter(list[FileSet], config=ConfigDict(defer_build=True))


class Skip(NamedTuple):
    """Why a file is not in the index."""

    reason: str
    stamps: tuple[int, ...] = ()  # of the file and its segmentation when it was tried
    lasting: bool = False  # whether it is pointless to try again while those are the same


@dataclass(frozen=True, eq=False)
class Manifest:
    """One commit of an index."""

    folders: tuple[str, ...]  # where the images are: from the index, and from the root
    settings: IndexSettings
    space: Space
    entries: tuple[SegmentEntry, ...]
    skips: Mapping[str, Skip]
    guesses: Mapping[str, str]  # by path: what had to be guessed about the axes
    digests: Mapping[str, str]  # of what made it; see `Recipe.digests`. Format 1 has none
    upgrading: bool = False  # whether it is part of the way through being indexed again
    sets: Mapping[str, FileSet] = field(default_factory=dict)  # the images of several files
    version: int = FORMAT_VERSION  # that it was read from

    def to_bytes(self) -> bytes:
        sets = [self.sets[path] for path in sorted(self.sets)]
        content = {
            "folders": [stored_path(folder) for folder in self.folders],
            "settings": _respell_paths(self.settings.to_json(), stored_path),
            "space": self.space.to_json(),
            "segments": [_dump_entry(entry) for entry in self.entries],
            "skipped": {stored_path(path): self.skips[path] for path in sorted(self.skips)},
            "guesses": {stored_path(path): self.guesses[path] for path in sorted(self.guesses)},
            "digests": dict(self.digests),
            "upgrading": self.upgrading,
            "sets": _respell(_SETS.dump_python(sets, exclude_defaults=True), stored_path),
        }
        head = {"format_version": FORMAT_VERSION, "checksum": _take_checksum(content)}
        return json.dumps(head | content).encode()


def read_manifest(index_dir: Path) -> Manifest | None:
    """The manifest in `index_dir`, or None if it has none."""
    file = index_dir / MANIFEST_NAME
    try:
        content = json.loads(file.read_bytes())
        version = content.pop("format_version")
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"The index in {index_dir} has format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade napari-bpt-retrieval, or choose another index_dir."
            )
        if content.pop("checksum") != _take_checksum(content):
            raise ValueError("the checksum does not match")
        sets = _SETS.validate_python(_respell(content.get("sets", []), local_path))
        digests = content.get("digests", {})
        return Manifest(
            folders=tuple(map(local_path, content["folders"])),
            settings=IndexSettings.from_json(_respell_paths(content["settings"], local_path)),
            space=Space.from_json(content["space"] | ({} if version > 1 else {"ranges": {}})),
            entries=tuple(map(_load_entry, content["segments"])),
            skips={
                local_path(path): Skip(reason, tuple(stamps), lasting and version == FORMAT_VERSION)
                for path, (reason, stamps, lasting) in content["skipped"].items()
            },
            guesses={local_path(path): guess for path, guess in content["guesses"].items()},
            digests=dict(digests) if version > 2 else from_format_2(digests),
            upgrading=version > 1 and content["upgrading"],
            sets={each.files[0]: each for each in sets},
            version=version,
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise damage_error(file, f"cannot be read ({error.strerror})") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damage_error(file, "is damaged or cut off") from error


def _take_checksum(content: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())


def _respell(value: Any, spell: Callable[[str], str]) -> Any:
    """Respell every text in some JSON, where each is a file's name or a part of one."""
    if isinstance(value, dict):
        return {key: _respell(each, spell) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_respell(each, spell) for each in value]
    return spell(value) if isinstance(value, str) else value


def _respell_paths(settings: dict[str, Any], respell: Any) -> dict[str, Any]:
    names = ("segmentations", *MODEL_SETTINGS)
    paths = {name: respell(settings[name]) for name in names if settings.get(name)}
    return settings | paths


def _dump_entry(entry: SegmentEntry) -> dict[str, Any]:
    records = {str(index): entry.records[index].to_json() for index in sorted(entry.records)}
    return vars(entry) | {"removed": sorted(entry.removed), "records": records}


def _load_entry(data: Mapping[str, Any]) -> SegmentEntry:
    records = {int(index): FileRecord.from_json(each) for index, each in data["records"].items()}
    return SegmentEntry(**{**data, "removed": frozenset(data["removed"]), "records": records})
