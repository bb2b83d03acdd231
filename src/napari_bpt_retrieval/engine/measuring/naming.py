"""How tables name an image, and the well, site, folder and time point that it belongs to."""

import os
import posixpath
import re

from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import ImageKey

GROUPS = ("folder", "well", "site", "time")

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"  # of a word, where an underscore parts words
_ROW, _COLUMN = "(?P<row>[A-P])", "(?P<column>0[1-9]|1\\d|2[0-4])"  # of up to 384 wells
_ANY_WELL = r"(?P<row>A?[A-Z])(?P<column>\d\d?)"  # where the rest shows that it is a well
_WELLS = [
    re.compile(pattern)
    for pattern in (
        rf"^{_ANY_WELL} field (?P<site>\d+)",  # a scene, as the readers name it
        r"r(?P<row>\d\d)c(?P<column>\d\d)f(?P<site>\d+)",  # Opera
        r"(?P<row>[A-Z]) - (?P<column>\d\d?)\(fld (?P<site>\d+)",  # IN Cell
        rf"^{_ANY_WELL}_-?\d+_[\d*]+_(?P<site>\d+)",  # Cytation
        rf"{_START}{_ANY_WELL}_T\d{{4}}F(?P<site>\d+)",  # Yokogawa
        rf"{_START}{_ANY_WELL}(?:f|_s|-Site_)(?P<site>\d+)",  # Cellomics, MetaMorph, Micro-Manager
        rf"{_START}{_ANY_WELL}[-_](?P<site>\d+)(?:-(?:C\d|Ph|BF|\*)|_\d+[yd]\d+[mh])",  # Incucyte
        rf"(?i:well)[ _-]?{_ANY_WELL}(?!\d)",
        rf"{_START}{_ROW}{_COLUMN}{_END}",
    )
]
_SITE = re.compile(rf"{_START}(?:s|f|site|fld|field|pos|position|xy)[ _-]?(\d+){_END}", re.I)
_TIME = re.compile(rf"(?:{_START}(?:t|time|timepoint)_?|(?<=[\d*])sk)(\d+)(?={_END}|[fzc])", re.I)


def readable(path: str) -> str:
    """A file name as its owner spelled it, whatever the locale, and fit to be written as UTF-8."""
    try:
        return os.fsencode(path).decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:  # not a file's name, but a layer's
        return path


def name_image(image: ImageKey) -> Row:
    return {"file": readable(image[0]), "plane": " ".join(map(str, image[1]))}


def find_groups(image: ImageKey, scene: str, index: Index | None) -> Row:
    """Return an image's `GROUPS`, as its file in `index` or else its name tells them; else None."""
    path, plane = image
    groups = parse_groups(readable(path), scene)
    if plane and index is not None:
        axes = index.open_source(path).planes[0].plane_axes
        axes = axes if len(axes) == len(plane) else axes.replace("Z", "")
        indices = dict(zip(axes, plane, strict=False))
        groups["time"] = indices.get("T", groups["time"])
        groups["site"] = indices.get("P") if groups["site"] is None else groups["site"]
    return groups


def parse_groups(path: str, scene: str = "") -> Row:
    """Return the groups in a scene's name, or a file's, or those of its folders from the inmost."""
    texts = [scene, *reversed(posixpath.splitext(path)[0].split("/"))]
    wells = (match for text in texts for pattern in _WELLS if (match := pattern.search(text)))
    well, site = None, None
    if match := next(wells, None):
        row, site = match["row"], match.groupdict().get("site")
        well = f"{_spell_row(int(row)) if row.isdecimal() else row}{int(match['column']):02}"
        # A well in row F is no field.
        texts = [text.replace(match[0], "", 1) if site is None else text for text in texts]
    site, time = site or _find_first(_SITE, texts), _find_first(_TIME, texts)
    return {
        "folder": posixpath.dirname(path) or None,
        "well": well,
        "site": site and int(site),
        "time": time and int(time),
    }


def _find_first(pattern: re.Pattern[str], texts: list[str]) -> str | None:
    return next((match[1] for text in texts if (match := pattern.search(text))), None)


def _spell_row(number: int) -> str:
    return "A" * (number > 26) + chr(ord("A") + (number - 1) % 26)
