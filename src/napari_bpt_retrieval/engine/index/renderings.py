"""Overlays, merged images and tinted copies, which show again what other files hold."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import FileSet, open_source
from napari_bpt_retrieval.engine.images.naming import series_of
from napari_bpt_retrieval.engine.index.leftovers import field_key
from napari_bpt_retrieval.engine.index.settings import IndexSettings

RENDERING = "This is an overlay or a copy of other files, which are searched in its place."

_NAME_ENDS = r"(?=[\W_][^/]*$)"
# ZEN names an overlay after its channels, as c1+2 or c1-3.
_MADE = re.compile(
    rf"(?:[ _-]\(?(?:overlay|merged?|composite|rgb)\)?|_?c\d(?:\+\d)+|_?c\d-\d){_NAME_ENDS}"
    r"|(?<=\d)c\d[-+][\d+]+(?=x\d)|(?<![^/])(?:overlay|merged?|composite)[ _-](?=[^/]*$)",
    re.IGNORECASE,
)
_RAW = re.compile(rf"_(?:ORG|RAW){_NAME_ENDS}")  # as ZEN and LAS X mark the untinted files


def renderings(folder: Path, images: Mapping[str, FileSet], settings: IndexSettings) -> list[str]:
    """Return those of the images that are named after another, and have its size."""
    has_sets = any(each.channels[1:] for each in images.values())
    if not has_sets and not any(_MADE.search(path) or _RAW.search(path) for path in images):
        return []
    namesakes = defaultdict(list)
    for path in sorted(images):
        key = field_key(_MADE.sub("", _RAW.sub("", path)), settings.grouping)
        namesakes[re.sub(r"[ _-]+", "_", key).strip("_")].append(path)

    def rank(path: str) -> tuple[bool, bool, bool]:
        return not _MADE.search(path), bool(_RAW.search(path)), bool(images[path].channels)

    found, verdicts = [], dict[str, bool]()  # one file speaks for those that are numbered like it
    for paths in namesakes.values():
        source = max(paths, key=rank)
        for path in (path for path in paths if rank(path) < rank(source)):
            if (series := series_of(path)) not in verdicts:
                copy, original = images[path].under(folder), images[source].under(folder)
                is_marked = rank(path)[:2] != rank(source)[:2]
                verdicts[series] = _shows(copy, original, is_marked, settings.axes)
            found += [path] * verdicts[series]
    return found


def _shows(copy: FileSet, original: FileSet, is_marked: bool, axes: str | None) -> bool:
    """Whether the copy can hold nothing new. Unless a word marks it, it must mix channels."""
    try:
        own, other = (open_source(each, axes).planes for each in (copy, original))
    except ImageError:
        return False
    count, others = len(own[0].channel_names), len(other[0].channel_names)
    fits = own[0].shape == other[0].shape and len(own) <= len(other)
    return fits and (own[0].colour or count <= others) and (is_marked or min(count, others) > 1)
