"""Which files are one image: by their own metadata, or by their names and shapes."""

import contextlib
import functools
import posixpath
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from napari_bpt_retrieval.engine.errors import ImageError, check_stop
from napari_bpt_retrieval.engine.images.file_sets import FileSet, grey_layout
from napari_bpt_retrieval.engine.images.files import is_image, is_tiff
from napari_bpt_retrieval.engine.images.naming import NameParts, name_parts, natural_order
from napari_bpt_retrieval.engine.images.source import open_source
from napari_bpt_retrieval.engine.images.unreadable import explained

_NAMED_AS_IN_A_SET = re.compile(r"\.ome\.\w+$|_MMStack|NDTiffStack|\.oif$", re.IGNORECASE)
_CURE = "or set grouping to off to search each file on its own"

Members = dict[str, NameParts]  # by path


@dataclass
class Grouping:
    """What became of some files. Those that are in neither mapping are images on their own."""

    sets: dict[str, FileSet] = field(default_factory=dict)  # by the path of the first file
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by path


class _Field(NamedTuple):
    """Files whose names leave no doubt that they belong together."""

    members: Members

    @property
    def channels(self) -> frozenset[str]:
        return frozenset(parts.channel for parts in self.members.values())

    @property
    def parts(self) -> NameParts:
        return next(iter(self.members.values()))

    def file_set(self) -> FileSet:
        def place(path: str) -> tuple[int, list[str | int]]:
            return self.members[path].z or 0, natural_order(self.members[path].channel)

        files, count = sorted(self.members, key=place), len(self.channels)
        names = tuple(self.members[path].channel_name for path in files[:count])
        return FileSet(tuple(files), names if count > 1 else (), len(files) // count)


@dataclass(frozen=True)
class Grouper:
    """Groups the files of a folder. It reads headers only where a name suggests a group."""

    folder: Path
    grouping: str | None = None  # the setting
    axes: str | None = None
    #: How a file was grouped before, if none of those files has changed; its headers go unread.
    as_before: Callable[[str], FileSet | None] = lambda path: None
    stop: threading.Event | None = None

    def group(self, paths: Iterable[str], single_slices: Collection[str] = ()) -> Grouping:
        """Group `paths`. Any of `single_slices` joins other channels, but no other slices."""
        paths = sorted(paths)
        stated = self._by_metadata(paths)
        spread = {file for each in stated.values() if len(each.files) > 1 for file in each.files}
        found = self._by_names([path for path in paths if path not in spread], single_slices)
        taken = {*found.skipped, *(file for each in found.sets.values() for file in each.files)}
        found.sets |= {path: each for path, each in stated.items() if path not in taken}
        return found

    def _by_names(self, paths: list[str], single_slices: Collection[str]) -> Grouping:
        named = {path: parts for path in paths if (parts := name_parts(path, self.grouping))}
        fields = [
            each
            for each in _fields(named, single_slices, by_pattern=self.grouping is not None)
            if len(each.members) == 1 or self._fit_together(each)
        ]
        usual, found = _UsualChannels(fields), Grouping()
        for each in fields:
            lack = usual.lacked_by(each) or _lacked_slice(each)
            if lack and (len(each.members) > 1 or self._fit_together(each)):
                reason = f"Its field lacks {lack}. Add the missing file, {_CURE}."
                found.skipped |= dict.fromkeys(each.members, reason)
            elif len(each.members) > 1:
                joined = each.file_set()
                found.sets[joined.files[0]] = joined
        return found

    def _by_metadata(self, paths: list[str]) -> dict[str, FileSet]:
        suspects = {p: self.as_before(p) for p in paths if is_tiff(p) or p.lower().endswith(".oif")}
        plain = set()  # a TIFF without such metadata speaks for those that are numbered like it
        listed, sets, taken = set(paths), {}, set[str]()
        # New and changed files go first, since they may claim files that stood alone.
        for path in sorted(suspects, key=lambda path: suspects[path] is not None):
            if path in taken:
                continue
            stated, series = suspects[path], _without_numbers(path)
            if stated is None and (series not in plain or _NAMED_AS_IN_A_SET.search(path)):
                stated = self._stated_set(path)
            if stated is None:
                plain.add(series)
                continue
            if stated.is_by_name or not taken.isdisjoint(stated.files):
                continue
            if len(stated.files) > 1 or stated.sidecars:
                first = next(file for file in stated.files if file in listed)
                sets[first] = replace(stated, files=tuple(dict.fromkeys([first, *stated.files])))
                taken.update(stated.files)
        return sets

    def _stated_set(self, path: str) -> FileSet | None:
        """The file and those that its metadata names; None if it has no metadata that could."""
        check_stop(self.stop)
        if not is_tiff(path):
            return FileSet((path,), sidecars=(f"{path}.files",))  # an OIF
        from napari_bpt_retrieval.engine.images.readers import tiff  # slow to import

        with contextlib.suppress(ImageError), explained(path):  # indexing will report it
            if (stated := tiff.stated_set(self.folder / path)) is None:
                return None
            beside = functools.partial(posixpath.join, posixpath.dirname(path))
            files = tuple(map(beside, stated.files))
            if path in files:
                return FileSet(files, sidecars=tuple(map(beside, stated.sidecars)))
        return FileSet((path,))

    def _fit_together(self, candidate: _Field) -> bool:
        """Whether the files are grey and of one shape. A damaged one will fail its whole field."""
        joined = candidate.file_set()
        if len(joined.files) > 1 and self.as_before(joined.files[0]) == joined:
            return True
        layouts = set()
        for layout in self._layouts(joined.files):
            layouts.add(layout)
            if layout is None or len(layouts) > 1:
                return False
        # Slices are planes, or time series.
        return any(joined.slices == 1 or axes in ("", "T") for axes, *_ in layouts)

    def _layouts(self, paths: Iterable[str]) -> Iterator[Any]:
        for path in paths:
            check_stop(self.stop)
            with contextlib.suppress(ImageError):
                yield grey_layout(list(open_source(self.folder / path, self.axes).rasters))


def with_siblings(path: Path, grouping: str | None, axes: str | None) -> Path | FileSet:
    """The image that the files beside `path` make with it by their names, or else just `path`."""
    own = name_parts(path.name, grouping)
    if own is None or not path.is_file():
        return path
    names = [
        name
        for name in (each.name for each in path.parent.iterdir())
        if (parts := name_parts(name, grouping)) and parts.field == own.field and is_image(name)
    ]
    for each in Grouper(path.parent, grouping, axes).group(names).sets.values():
        if each.is_by_name and path.name in each.files:
            return each.under(path.parent).opened_by(path.name)
    return path


def _fields(named: Members, single_slices: Collection[str], by_pattern: bool) -> Iterator[_Field]:
    by_field: defaultdict[str, Members] = defaultdict(dict)
    for path, parts in named.items():
        by_field[parts.field][path] = parts
    for members in by_field.values():
        places = {(parts.channel, parts.z) for parts in members.values()}
        numbers = sorted({z for _, z in places if z is not None})
        if len(places) < len(members):  # two files claim one place
            continue
        if _is_a_stack(numbers, by_pattern) and not any(path in single_slices for path in members):
            yield _Field(members)
            continue
        by_slice: defaultdict[int | None, Members] = defaultdict(dict)
        for path, parts in members.items():
            by_slice[parts.z][path] = parts
        yield from map(_Field, by_slice.values())


def _is_a_stack(numbers: list[int], by_pattern: bool) -> bool:
    """Most of a run of slices is a stack. A few that were picked from one are separate images.

    Every second or every fifth slice may be either, so it takes the user's pattern to join those.
    """
    if len(numbers) < 2:
        return False
    run = _all_slices(numbers)
    return 2 * len(numbers) > len(run) and (run.step == 1 or by_pattern)


def _all_slices(numbers: list[int]) -> range:
    """The run that the numbers come from. Three or more at even steps are a whole run."""
    stepped = range(numbers[0], numbers[-1] + 1, numbers[1] - numbers[0])
    even = len(numbers) > 2 and len(stepped) == len(numbers) and list(stepped) == numbers
    return stepped if even else range(numbers[0], numbers[-1] + 1)


def _lacked_slice(candidate: _Field) -> str | None:
    held = {(parts.channel, parts.z) for parts in candidate.members.values()}
    numbers = sorted({z for _, z in held if z is not None})
    names = {parts.channel: parts.channel_name for parts in candidate.members.values()}
    for z in _all_slices(numbers) if len(numbers) > 1 else ():
        for channel, name in names.items():
            if (channel, z) not in held:
                return f"slice {z}" + (f" of the channel {name}" if name else "")
    return None


class _UsualChannels:
    """The channels that fields should have, judged by those that are named like them."""

    def __init__(self, fields: list[_Field]) -> None:
        self._names = {p.channel: p.channel_name for f in fields for p in f.members.values()}
        self._sizes: Counter[str] = Counter(map(_experiment, fields))
        self._votes: defaultdict[object, Counter[frozenset[str]]] = defaultdict(Counter)
        for each in fields:
            if len(each.channels) > 1:
                for family in (_experiment(each), _neighbourhood(each)):
                    self._votes[family][each.channels] += 1

    def lacked_by(self, candidate: _Field) -> str | None:
        experiment = _experiment(candidate)
        has_peers = self._sizes[experiment] > 1 and experiment in self._votes
        votes = self._votes.get(experiment if has_peers else _neighbourhood(candidate))
        if not votes:
            return None
        fuller = [channels for channels in votes if channels > candidate.channels]
        usual = max(fuller, key=lambda channels: (votes[channels], sorted(channels)), default=None)
        # A further channel that only a few fields have is an extra, which the others do not lack.
        if usual is None or votes[usual] < votes[candidate.channels]:
            return None
        lacked = sorted(self._names[channel] for channel in usual - candidate.channels)
        return f"the channel{'s' * (len(lacked) > 1)} {', '.join(lacked)}"


def _experiment(candidate: _Field) -> str:
    """What the names of an experiment's fields share: all but their wells and numbers."""
    return _without_numbers(candidate.parts.field)


def _without_numbers(path: str) -> str:
    return re.sub(r"[A-Z]?\d+", "#", path)


def _neighbourhood(candidate: _Field) -> tuple[str, int]:
    return posixpath.dirname(candidate.parts.field), candidate.parts.convention
