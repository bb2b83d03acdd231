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

# The first that matches a name's stem wins. A bare "_c1" or "_d1" is left alone, since it as
# often means a well, a cell or a day.
_CHANNEL_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # ImageXpress: A01_s1_w2 and a unique suffix
        rf"_(?P<channel>w\d)(?P<ignore>_?{UNIQUE_SUFFIX})$",
        # MetaMorph: cells_w1DAPI_s2_t3, or cells_w1
        r"_(?P<channel>w\d)(?P<dye>[^\W\d_].*?)(?:_s\d+)?(?:_t\d+)?(?:_z\*)?$",
        rf"_(?P<channel>w\d){_END}",
        # Cellomics and EVOS: plate_D03f00d1
        r"[A-Z]\d{2}f\d{2,}(?P<channel>d\d)$",
        # Opera: r01c01f01p01-ch2sk1fk1fl1
        r"-(?P<channel>ch\d+)sk\d",
        # Yokogawa: B03_T0001F001L01A02Z01C02, where A numbers the channel's action
        r"F\d+L\d+(?P<ignore>A\d+)Z\*(?P<channel>C\d+)$",
        # Leica, Keyence and Micro-Manager: cells_ch00, cells_CH1_DAPI, img_channel000
        rf"{_START}(?P<channel>ch(?:annel)?[ _-]?\d+)(?:(?P<ignore>[ _-])(?P<dye>{_DYE}))?{_END}",
        # NIS-Elements, ZEN and Leica's screener: cells_xy01c2, cells_s1z03c1, cells_c1_ORG, --C00
        r"(?:xy\d+|[\W\d_][st]\d+|z\*|--)(?P<channel>c\d+)(?=$|_ORG$|[mtz][\d*])",
        r"_(?P<channel>c\d+)_ORG$",
        # ImageJ's Split Channels: C1-cells
        r"^(?P<channel>C\d)-(?![\d_-]+$)",
        # IN Cell: A - 1(fld 1 wv DAPI - DAPI)
        r"\bwv (?P<channel>[^)]+? - [^\s)]+)",
        # The last dye in the name: cells_DAPI
        rf".*{_START}(?P<channel>{_DYE}){_END}",
    )
]
_Z_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"r\d+c\d+f\d+p(?P<z>\d+)-ch",  # Opera
        r"^img_\d{9}_.+_(?P<z>\d{3})$",  # Micro-Manager 1.4
        # cells_z03, or cells_t01z03c2, but not the serial number DSC_4Z0031
        r"(?:^|[\W_]|(?:[\W\d_][acst]|xy)\d+)z(?P<z>\d+)(?=$|[\W_]|(?:[cmt]|xy)\d)",
    )
]
# Any digit in a pattern may be a 5, so one answer serves a whole folder of numbered photographs.
_ALL_FIVES = str.maketrans("0123456789", "5" * 10)
_NUMBERED = re.compile(r"(?:[cdw]|ch|channel)[ _-]?\d+", re.IGNORECASE)


class NameParts(NamedTuple):
    """Files with the same `field` are one image, as far as their names tell."""

    field: str  # the path, with * in place of the channel and the slice
    channel: str = ""  # in lower case
    channel_name: str = ""
    z: int | None = None
    convention: int = 0  # which pattern found the channel


def checked_grouping(grouping: str) -> str:
    """The grouping setting, or a SettingsError."""
    if grouping.strip().lower() == NO_GROUPING:
        return NO_GROUPING
    try:
        groups = _compiled(grouping).groupindex
    except re.error as error:
        raise SettingsError(f"The grouping pattern {grouping!r} is not valid: {error}.") from None
    if not {"channel", "z"} & groups.keys():
        raise SettingsError(
            f"The grouping setting {grouping!r} is neither {NO_GROUPING} nor a pattern with a "
            r"channel or z group, such as _c(?P<channel>\d+)."
        )
    return grouping


def name_parts(path: str, grouping: str | None = None) -> NameParts | None:
    """The channel and slice in a path with forward slashes; None if it tells neither."""
    if grouping == NO_GROUPING:
        return None
    if grouping is not None:
        return _by_users_pattern(path, grouping)
    if not _has_parts(path.rpartition("/")[2].translate(_ALL_FIVES)):
        return None
    return _by_conventions(path)


@functools.lru_cache(maxsize=1024)
def _has_parts(name: str) -> bool:
    return _by_conventions(name) is not None


def _by_conventions(path: str) -> NameParts | None:
    folder, name = posixpath.split(path)
    stem, suffix = posixpath.splitext(name)
    if stem.lower().endswith(".ome"):
        stem, suffix = stem[:-4], stem[-4:] + suffix
    parts = NameParts("")
    if z := next(filter(None, (pattern.search(stem) for pattern in _Z_PATTERNS)), None):
        stem, parts = _blanked(stem, z), parts._replace(z=int(z["z"]))
    for number, pattern in enumerate(_CHANNEL_PATTERNS):
        if match := pattern.search(stem):
            label = match.groupdict().get("dye") or match["channel"]
            stem = _blanked(stem, match)
            parts = NameParts("", match["channel"].casefold(), label, parts.z, number)
            break
    if not parts.channel and parts.z is None:
        return None
    return parts._replace(field=posixpath.join(folder, stem + suffix.lower()))


def is_numbered(channel_name: str) -> bool:
    """Whether a name, such as w1 or ch00, only counts its channel."""
    return _NUMBERED.fullmatch(channel_name) is not None


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts ch2 before ch10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def _by_users_pattern(path: str, pattern: str) -> NameParts | None:
    """The pattern is sought in the file's name, or in its whole path if it has a slash."""
    folder, text = ("", path) if "/" in pattern else posixpath.split(path)
    match = _compiled(pattern).search(text)
    if match is None:
        return None
    channel, z = (match.groupdict().get(group) or "" for group in ("channel", "z"))
    if z and not z.isdecimal():
        raise SettingsError(f"The grouping pattern takes {z!r} for a slice's number in {path}.")
    return NameParts(
        posixpath.join(folder, _blanked(text, match)),
        channel.casefold(),
        f"ch{channel}" if channel.isdecimal() else channel,  # a bare number would mean a position
        int(z) if z else None,
    )


def _blanked(text: str, match: re.Match[str]) -> str:
    found = [group for group, value in match.groupdict().items() if value is not None]
    for group in sorted(found, key=match.start, reverse=True):
        if group in ("channel", "z", "dye", "ignore"):
            blank = "*" * (group in ("channel", "z"))
            text = text[: match.start(group)] + blank + text[match.end(group) :]
    return text
