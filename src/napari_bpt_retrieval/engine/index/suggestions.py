"""A pattern for files whose names leave it open whether they are one image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from napari_bpt_retrieval.engine.images import name_parts
from napari_bpt_retrieval.engine.images.grouping import Grouper
from napari_bpt_retrieval.engine.index.settings import IndexSettings

_TRIED_FIELDS = 4  # since each has its headers read


class Suggestion(NamedTuple):
    """A value for the grouping setting, and a sentence on what it would join."""

    pattern: str
    text: str


def suggested_grouping(
    folder: Path, paths: Iterable[str], settings: IndexSettings
) -> Suggestion | None:
    """Return a pattern that joins files which are now apart, if their names hint at one."""
    if settings.grouping is not None:
        return None
    fields = defaultdict(list)
    for path in sorted(paths):
        if (parts := name_parts(path)) and (parts.is_doubtful or not parts.channel):
            fields[parts.field].append(path)
    for files in islice((files for files in fields.values() if files[1:]), _TRIED_FIELDS):
        pattern = _pattern_for(posixpath.basename(files[0]))
        now = Grouper(folder, None, settings.axes).group(files)
        for joined in Grouper(folder, pattern, settings.axes).group(files) if pattern else ():
            if joined.is_by_name and not any(set(joined.files) <= set(e.files) for e in now):
                return Suggestion(
                    pattern,
                    f"Files like {files[0]} are kept apart. "
                    f"To read {joined.summary()}, set grouping to {pattern}",
                )
    return None


def _pattern_for(name: str) -> str:
    pieces = {}
    for match in re.finditer(r"(?<![a-zA-Z])[zZ](?=\d)|(?<=_)[cdw](?=\d{1,3}(?![^\W_]))", name):
        if match[0] in "zZ":
            pieces["z"] = match.start(), rf"{match[0]}(?P<z>\d+)"
        else:
            pieces["channel"] = match.start(), rf"_(?P<channel>{match[0]}\d+)"
    return ".*".join(piece for _, piece in sorted(pieces.values()))
