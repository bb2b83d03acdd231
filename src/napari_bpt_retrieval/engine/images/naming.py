"""The parts of a file's name that give its channel and its z slice."""

import functools
import posixpath
import re
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import SettingsError

NO_GROUPING = "off"
"""The value of the grouping setting that keeps every file an image of its own."""

UNIQUE_SUFFIX = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"  # of ImageXpress

_DYE = (
    r"(?:dapi|hoechst\d*|draq5|e?[bcgry]fp|mcherry|tdtomato|dsred|mscarlet|fitc|tritc|cy[2357]"
    r"|t(?:e?x|exas)[ _-]?red|rhodamine|(?:alexa(?:[ _-]?fluor)?|af|atto)[ _-]?\d{3}"
    r"|phalloidin|actin|tubulin|wga|mito(?:tracker)?|dna"
    r"|bf|bright[ _-]?field|dic|phase|trans|(?:far[ _-]?)?red|green|blue|yellow)"
)
_START, _END = r"(?<![^\W_])", r"(?![^\W_])"  # of a word, where an underscore parts words
_WELL = rf"{_START}(?-i:A?[A-Z])"  # up to its column
_PLACE = rf"(?:{_WELL}\d\d|_s\d+)"

DOUBTFUL = "A bare letter and number"
CONVENTIONS = {
    "Cytation": rf"^{_WELL}\d+_-?\d+_(?P<channel>\d+)_\d+(?:Z(?P<z>\d+))?_(?P<dye>.+)_\d{{3}}$",
    "Opera": r"r\d+c\d+f\d+p(?P<z>\d+)-(?P<channel>ch\d+)(?:sk|t)\d",
    "Yokogawa": r"F\d+L\d+(?P<ignore>A\d+)Z(?P<z>\d+)(?P<channel>C\d+)$",
    "Olympus": r"_(?P<channel>C\d{3})(?=[ZT])(?:Z(?P<z>\d{3,}))?(?:T\d{3,})?$",
    "IN Cell": r"\bwv (?P<channel>[^)]+? - [^\s)]+)(?: z (?P<z>\d+))?",
    "Micro-Manager 1.4": r"^img_\d{9}_(?P<channel>.+)_(?P<z>\d{3})$",
    "ScanR": r"--W\d{5}--P\d{5}--Z(?P<z>\d{5})--T\d{5}--(?P<channel>.+)$",
    "ThorImage": r"^(?P<channel>Chan[A-D])_\d+_\d+_(?P<z>\d+)_\d+$",
    # ZStep_0 holds a projection.
    "ImageXpress slices": r"(?:^|/)ZStep_(?P<z>[1-9]\d*)/[^/]+$",
    # Not the serial number DSC_4Z0031.
    "Slices": r"(?:^|[\W_]|(?:[\W\d_][abcst]|xy)\d+)z(?P<z>\d+)(?=$|[\W_]|(?:[cmt]|xy)\d)",
    "ImageXpress": rf"_(?P<channel>w\d)(?P<ignore>_?{UNIQUE_SUFFIX})$",
    "MetaMorph": r"_(?P<channel>w\d)(?P<dye>(?:[^\W\d_]|[3-8]\d\d).*?)(?:_[stz][\d*]+)*$",
    "A well or a site": rf"(?:{_PLACE}(?:_[tz][\d*]+)*|(?=_w\d_s\d))_(?P<channel>w\d){_END}",
    "Cellomics, EVOS": r"[A-Z]\d{2}f\d{2,}(?P<channel>d\d)$",
    "Incucyte": rf"{_WELL}\d+-\d+-(?P<channel>C\d|Ph|BF)$",
    "Leica, Keyence, Micro-Manager": (
        rf"{_START}(?P<channel>ch(?:annel)?[ _-]?\d+)(?:(?P<ignore>[ _-])(?P<dye>{_DYE}))?{_END}"
    ),
    "NIS-Elements": r"(?:xy\d+|[\W\d_][st]\d+|z\*|--)(?P<channel>c\d+)(?=$|_ORG$|[mtz][\d*])",
    "ZEN": r"[\d*_](?P<channel>c\d+)(?=_ORG$|x\d+-\d+y\d+-\d+)",
    "Fiji's image sequence": r"_(?:z\*|t\d{3,})_(?P<channel>c\d{3})$",
    "Fiji's Split Channels": r"^(?P<channel>C\d)-(?![\d_-]+$)",
    "A dye": rf".*{_START}(?P<channel>{_DYE}){_END}",  # the last one in the name
    # It as often counts wells, cells, days or weeks, so it takes more evidence to join such files.
    DOUBTFUL: rf".*_(?P<channel>(?-i:[cdw])\d{{1,3}}){_END}",
}
"""The makers' patterns. The first that has the channel wins, and so does the first that has z,
which later ones then see as *. Each is sought as a user's pattern is, but without the suffix."""

_PATTERNS = {maker: re.compile(text, re.IGNORECASE) for maker, text in CONVENTIONS.items()}
# Any digit in a pattern may be a 5, so one answer serves a whole folder of numbered photographs.
_ALL_FIVES = str.maketrans("0123456789", "5" * 10)


class NameParts(NamedTuple):
    """Files with the same `field` are one image, as far as their names tell."""

    field: str  # the path, with * in place of the channel and the slice
    channel: str = ""  # in lower case
    channel_name: str = ""
    z: int | None = None
    is_doubtful: bool = False  # the channel's part may well mean something else


def check_grouping(grouping: str) -> str:
    """The grouping setting, or a SettingsError."""
    if grouping.strip().lower() == NO_GROUPING:
        return NO_GROUPING
    try:
        groups = re.compile(grouping).groupindex
    except re.error as error:
        raise SettingsError(f"The grouping pattern {grouping!r} is not valid: {error}.") from None
    if not {"channel", "z"} & groups.keys():
        raise SettingsError(
            f"The grouping setting {grouping!r} is neither {NO_GROUPING} nor a pattern with a "
            r"channel or z group, such as _c(?P<channel>\d+)."
        )
    return grouping


def name_parts(path: str, grouping: str | None = None) -> NameParts | None:
    """Return the channel and the slice that a file's name tells; None if it tells neither.

    Parameters
    ----------
    path
        With forward slashes.
    grouping
        The setting of that name.

    Examples
    --------
    >>> name_parts("plate_B03_s1_w2.tif").channel
    'w2'
    """
    if grouping is None:
        return _apply_conventions(path) if _has_parts(path.translate(_ALL_FIVES)) else None
    is_off = grouping == NO_GROUPING
    return None if is_off else _apply_pattern(NameParts(path), re.compile(grouping))


def guess_pattern(name: str) -> str:
    """Return a grouping pattern for a name's doubtful channel and slice; empty if it has none."""
    pieces = {}
    for match in re.finditer(r"(?<![a-zA-Z])[zZ](?=\d)|(?<=_)[cdw](?=\d{1,3}(?![^\W_]))", name):
        if match[0] in "zZ":
            pieces["z"] = match.start(), rf"{match[0]}(?P<z>\d+)"
        else:
            pieces["channel"] = match.start(), rf"_(?P<channel>{match[0]}\d+)"
    return ".*".join(piece for _, piece in sorted(pieces.values()))


def split_numbers(text: str) -> list[str | int]:
    """A sort key that puts ch2 before ch10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]


def mask_numbers(path: str) -> str:
    """What the paths of a run's files share: all but their wells and numbers."""
    return re.sub(r"[A-Z]?\d+", "#", path)


@functools.lru_cache(maxsize=1024)
def _has_parts(path: str) -> bool:
    return _apply_conventions(path) is not None


def _apply_conventions(path: str) -> NameParts | None:
    stem, suffix = posixpath.splitext(path)
    if stem.lower().endswith(".ome"):
        stem, suffix = stem[:-4], stem[-4:] + suffix
    parts = NameParts(stem)
    for maker, pattern in _PATTERNS.items():
        known = {"channel": bool(parts.channel), "z": parts.z is not None}
        is_new = not any(map(known.get, pattern.groupindex))
        if is_new and (further := _apply_pattern(parts, pattern)):
            parts = further._replace(is_doubtful=maker == DOUBTFUL)
    return None if parts.field == stem else parts._replace(field=parts.field + suffix.lower())


def _apply_pattern(parts: NameParts, pattern: re.Pattern[str]) -> NameParts | None:
    """Add what a pattern finds in the file's name, or in its whole path if it has a slash."""
    folder, text = ("", parts.field) if "/" in pattern.pattern else posixpath.split(parts.field)
    if (match := pattern.search(text)) is None:
        return None
    found = {group: value for group, value in match.groupdict().items() if value}
    if not found.get("z", "0").isdecimal():
        raise SettingsError(f"The grouping pattern takes {found['z']!r} for a slice in {text}.")
    for group in sorted(found.keys() & {"channel", "z", "dye", "ignore"}, key=match.start)[::-1]:
        blank = "*" * (group in ("channel", "z"))
        text = text[: match.start(group)] + blank + text[match.end(group) :]
    name = found.get("dye") or found.get("channel", parts.channel_name)
    return NameParts(
        posixpath.join(folder, text),
        found.get("channel", parts.channel).casefold(),
        f"ch{name}" if name.isdecimal() else name,  # a bare number would mean a position
        int(found["z"]) if "z" in found else parts.z,
    )
