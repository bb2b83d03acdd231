"""Which files are one image: by their metadata, their names, or their places on the stage."""

import contextlib
import functools
import itertools
import posixpath
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError, check_stop
from napari_bpt_retrieval.engine.images import naming
from napari_bpt_retrieval.engine.images.files import (
    FileSet,
    describe_channel,
    import_reader,
    name_reader,
)
from napari_bpt_retrieval.engine.images.geometry import fitted_shape
from napari_bpt_retrieval.engine.images.mosaic import MERGED, OPEN_TILES, find_mosaics, has_extent
from napari_bpt_retrieval.engine.images.naming import mask_numbers, name_parts, split_numbers
from napari_bpt_retrieval.engine.images.raster import Raster, explain_errors
from napari_bpt_retrieval.engine.images.source import Source, open_source

_NAMED_AS_IN_A_SET = re.compile(r"\.ome\.\w+$|_MMStack|NDTiffStack|\.oif$", re.IGNORECASE)
_TRIED_FIELDS = 4  # for a suggestion, since each has its headers read
_TINT_SIDE = 128  # px; a colour file is reduced to this to see whether it has one hue
_OFF_HUE, _MOST_OFF_HUE = 0.1, 0.03  # of the brightest value, and of the pixels, as a scale bar is
_WITH_POSITIONS = {"tiff", "zeiss", "nikon", "leica", "ome_zarr", ""}  # a Zarr may have any name

Run = dict[str, naming.NameParts]  # the files of one channel of a field, by path and in order of z


class Suggestion(NamedTuple):
    """A way to join files whose names are ambiguous.

    Attributes
    ----------
    pattern, text
        A value for the setting `grouping`, and a sentence on what it would join.

    Examples
    --------
    >>> ImageFolder("photos").suggested_grouping() is None
    True
    """

    pattern: str
    text: str


@dataclass(frozen=True)
class Grouper:
    """Groups the files of a folder. It reads headers only where a name suggests a group."""

    folder: Path
    grouping: str | None = None  # the setting
    axes: str | None = None
    #: How a file was grouped before, if none of those files has changed; its headers go unread.
    unchanged: Mapping[str, FileSet] = field(default_factory=dict)
    stop: threading.Event | None = None
    #: The series and channels of which one file was found to be no channel. It speaks for the rest.
    _refused: set[tuple[str, str]] = field(default_factory=set)

    def group(self, paths: Iterable[str], single_slices: Collection[str] = ()) -> list[FileSet]:
        """Group `paths`. Any of `single_slices` joins other channels, but no other slices."""
        paths = sorted(paths)
        readers = {path: name_reader(f"{self.folder}/{path}") for path in paths}
        slices = [p for p in paths if readers[p] == "dicom" and p not in single_slices]
        linked = [p for p in paths if readers[p] == "tiff" or p.lower().endswith(".oif")]
        stated = [*self._join_by_metadata(linked), *self._join_dicom_series(slices)]
        spread = {file for each in stated if len(each.files) > 1 for file in each.files}
        named = self._join_by_names([path for path in paths if path not in spread], single_slices)
        taken = {file for each in named for file in each.files}
        return named + [each for each in stated if each.files[0] not in taken]

    def open(self, image: FileSet) -> Source | None:
        """Open an image, if it can be read. If not, indexing will report why."""
        check_stop(self.stop)
        with contextlib.suppress(ImageError):
            return open_source(image.under(self.folder), self.axes)
        return None

    def _join_by_names(self, paths: list[str], single_slices: Collection[str]) -> list[FileSet]:
        """A file that lacks its partners is an image too, and keeps the name of its channel."""
        images, partnered = list[list[Run]](), set[str]()
        for runs in _split_fields(paths, self.grouping, single_slices):
            if _first(runs[0]).is_doubtful and runs[1:] and not self._state_their_channels(runs):
                images += [image for run in runs for image in self._split_field([run])]
                continue
            images += (own := self._split_field(runs))
            channels = {_first(run).channel for image in own for run in image}
            partnered |= channels if len(channels) > 1 else set()
        sets = []
        for runs in images:
            joined = _make_set(runs, is_named=_first(runs[0]).channel in partnered)
            is_known = len(joined.files) > 1 or self.unchanged.get(joined.files[0]) == joined
            if joined.is_by_name and (is_known or self._read_layout(runs[0])):
                sets.append(joined)
        return sets

    def _split_field(self, runs: list[Run]) -> list[list[Run]]:
        """The images of a field. Channels of the same slices and shape make one."""
        whole = _make_set(runs, is_named=len(runs) > 1)
        if len(whole.files) == 1 or self.unchanged.get(whole.files[0]) == whole:
            return [runs]
        alike, layouts = defaultdict(list), list(map(self._read_layout, runs))
        for run, layout in zip(runs, layouts, strict=True):
            if layout is not None:  # a damaged file fails the image of its partners
                shape = layout or next((each for each in layouts if each), ())
                alike[shape, *(parts.z for parts in run.values())].append(run)
        return list(alike.values())

    def _read_layout(self, run: Run) -> tuple[Any, ...] | None:
        """What the files have in common, if each is one channel. It is empty if none is sound."""
        layouts, kind = set(), (mask_numbers(next(iter(run))), _first(run).channel)
        for number, source in enumerate(self._open_each(() if kind in self._refused else run)):
            if number == 0 and source.planes[0].colour and not _has_one_hue(source):
                self._refused.add(kind)
                break
            layouts.add(describe_channel(source.rasters))
        if kind in self._refused or None in layouts or len(layouts) > 1:
            return None
        layout = layouts.pop() if layouts else ()
        # Slices are planes, or time series.
        return None if len(run) > 1 and layout and layout[0] not in ("", "T") else layout

    def _state_their_channels(self, runs: list[Run]) -> bool:
        """Whether each run's metadata names another channel."""
        kind = mask_numbers(next(iter(runs[0]))), ""
        firsts = [] if kind in self._refused else [next(iter(run)) for run in runs]
        names = {source.planes[0].channel_names for source in self._open_each(firsts)}
        if len(names) < len(runs):
            self._refused.add(kind)
        return len(names) == len(runs)

    def _open_each(self, paths: Iterable[str]) -> Iterator[Source]:
        return filter(None, (self.open(FileSet((path,))) for path in paths))

    def _join_by_metadata(self, paths: list[str]) -> Iterator[FileSet]:
        suspects = {p: self.unchanged.get(p) for p in paths}
        plain = set()  # a TIFF without such metadata speaks for those that are numbered like it
        listed, taken = set(paths), set[str]()
        # New and changed files go first, since they may claim files that stood alone.
        for path in sorted(suspects, key=lambda path: suspects[path] is not None):
            if path in taken:
                continue
            stated, series = suspects[path], mask_numbers(path)
            if stated is None and (series not in plain or _NAMED_AS_IN_A_SET.search(path)):
                stated = self._read_file_set(path)
            if stated is None:
                plain.add(series)
                continue
            if stated.is_by_name or not taken.isdisjoint(stated.files):
                continue
            if len(stated.files) > 1 or stated.sidecars:
                first = next(file for file in stated.files if file in listed)
                yield replace(stated, files=tuple(dict.fromkeys([first, *stated.files])))
                taken.update(stated.files)

    def _join_dicom_series(self, paths: list[str]) -> Iterator[FileSet]:
        for _, beside in itertools.groupby(sorted(paths, key=posixpath.dirname), posixpath.dirname):
            before = {path: self.unchanged.get(path) for path in beside}
            if None not in before.values():
                yield from {each for each in before.values() if each and each.is_by_name}
                continue
            check_stop(self.stop)
            with contextlib.suppress(MissingExtraError):  # indexing will report it
                yield from import_reader("dicom").find_series_stacks(self.folder, before)

    def _read_file_set(self, path: str) -> FileSet | None:
        """The file and those that its metadata names; None if it has no metadata that could."""
        check_stop(self.stop)
        if path.lower().endswith(".oif"):
            return FileSet((path,), sidecars=(f"{path}.files",))
        with contextlib.suppress(ImageError), explain_errors(path):  # indexing will report it
            if (stated := import_reader("tiff").read_file_set(self.folder / path)) is None:
                return None
            beside = functools.partial(posixpath.join, posixpath.dirname(path))
            files = tuple(map(beside, stated.files))
            if path in files:
                return FileSet(files, sidecars=tuple(map(beside, stated.sidecars)))
        return FileSet((path,))


def with_siblings(path: Path, grouping: str | None, axes: str | None) -> Path | FileSet:
    """Return the image that a file makes with those beside it, or else just its path.

    Parameters
    ----------
    path
        The file.
    grouping, axes
        The settings of those names.

    Examples
    --------
    >>> with_siblings(collection.folder / "cat-01.jpg", None, None).name
    'cat-01.jpg'
    """
    is_dicom = name_reader(path) == "dicom"
    own = None if is_dicom else name_parts(f"{path.parent.name}/{path.name}", grouping)
    if not path.is_file() or not (own or is_dicom):
        return path
    # Its slices or channels may have a folder each.
    is_spread = own is not None and "*" in posixpath.dirname(own.field)
    root, names = (path.parent.parent, "*/*") if is_spread else (path.parent, "*")
    files = [each.relative_to(root).as_posix() for each in root.glob(names)]
    file = path.relative_to(root).as_posix()
    if own is None:
        files = [each for each in files if name_reader(root / each) == "dicom"]
    else:
        fields = defaultdict(list)
        for name in files:
            if (key := _name_field(name, grouping)) and name_reader(root / name):
                fields[key].append(name)
        # The fullest field tells whether a lone file is one channel among several.
        files = [*{*fields[_name_field(file, grouping) or ""], *max(fields.values(), key=len)}]
    for each in Grouper(root, grouping, axes).group(files):
        if each.is_by_name and file in each.files:
            return each.under(root, file)
    return path


def suggest_grouping(
    folder: Path, paths: Iterable[str], axes: str | None, new: Container[str] | None = None
) -> Suggestion | None:
    """Return a pattern that joins files which the conventions keep apart, if names hint at one.

    If some paths are given as `new`, the headers of other fields are not read.
    """
    fields = defaultdict(list)
    for path in sorted(paths):
        if (parts := name_parts(path)) and (parts.is_doubtful or not parts.channel):
            fields[parts.field].append(path)
    tried = (own for own in fields.values() if new is None or any(path in new for path in own))
    for files in itertools.islice((own for own in tried if own[1:]), _TRIED_FIELDS):
        pattern = naming.guess_pattern(posixpath.basename(files[0]))
        now = Grouper(folder, None, axes).group(files)
        for joined in Grouper(folder, pattern, axes).group(files) if pattern else ():
            if joined.is_by_name and not any(set(joined.files) <= set(e.files) for e in now):
                text = f"Files like {files[0]} are kept apart. To read {joined.summary()}"
                return Suggestion(pattern, f"{text}, set grouping to {pattern}")
    return None


def find_scans(
    images: Iterable[FileSet], unchanged: Iterable[FileSet], grouper: Grouper
) -> Iterator[FileSet]:
    """Yield the mosaics that `images` make. The `unchanged` ones stand unless a tile has come."""
    earlier = {each.files[0]: each for each in unchanged if each.tiles}
    nearby = defaultdict[str, dict[str, FileSet]](dict)  # in one folder, or in Pos0, Pos1 and so on
    for image in images if grouper.grouping != naming.NO_GROUPING else ():
        if name_reader(f"{grouper.folder}/{(path := image.files[0])}") in _WITH_POSITIONS:
            nearby[mask_numbers(posixpath.dirname(path))][path] = image
    for own in nearby.values():
        is_placed: dict[str, bool] = {}  # one sound file speaks for those that are numbered like it
        for path in (path for path in own if path not in grouper.unchanged):
            if mask_numbers(path) not in is_placed and (source := grouper.open(own[path])):
                first, *others = source.rasters
                is_placed[mask_numbers(path)] = bool(first.stage_positions) and not others
        if any(is_placed.values()):
            yield from _stitch([own[path] for path in sorted(own, key=split_numbers)], grouper)
        else:
            yield from (earlier[path] for path in own if path in earlier)


def find_stitched_copies(
    scans: list[FileSet], paths: Iterable[str], grouper: Grouper
) -> Iterator[str]:
    """Yield those of the paths that another program has stitched from one of the scans' tiles."""
    names = {scan.files[0]: (scan, _split_words(scan.files[0])) for scan in scans}
    for path in (p for p in paths if p not in names and MERGED.search(posixpath.basename(p))):
        words = _split_words(MERGED.sub(" ", posixpath.splitext(path)[0]).removesuffix(".ome"))
        for scan in (scan for scan, own in names.values() if words <= own):
            copy, mosaic = grouper.open(FileSet((path,))), grouper.open(scan)
            if copy and mosaic and has_extent(copy.planes[0].shape, mosaic.planes[0].shape):
                yield path


def _stitch(images: list[FileSet], grouper: Grouper) -> Iterator[FileSet]:
    @functools.lru_cache(OPEN_TILES)
    def tile_at(number: int) -> Raster | None:
        source = grouper.open(images[number])
        return source.rasters[0] if source and len(source.rasters) == 1 else None

    names = [each.files[0] for each in images]
    for numbers, corners in find_mosaics(tile_at, names, may_be_unrelated=True):
        tiles = tuple(images[number] for number in numbers)
        files = tuple(file for tile in tiles for file in tile.files)
        sidecars = tuple(dict.fromkeys(file for tile in tiles for file in tile.sidecars))
        yield FileSet(files, (), 1, sidecars, tiles=tiles, corners=(*map(tuple, corners.tolist()),))


def _split_words(path: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", path.casefold()))


def _name_field(path: str, grouping: str | None) -> str | None:
    """What a field's files share, be they slices or flat."""
    parts = name_parts(path, grouping)
    return parts and re.sub(r"[ _-]?[zZ]\*", "", parts.field)


def _split_fields(
    paths: list[str], grouping: str | None, single_slices: Collection[str]
) -> Iterator[list[Run]]:
    """Each field's channels, in order. Slices that make no stack are fields of their own."""
    fields: defaultdict[object, defaultdict[object, Run]] = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        if parts := name_parts(path, grouping):
            fields[_name_field(path, grouping)][parts.channel, parts.field][path] = parts
    for runs in fields.values():
        by_slice: defaultdict[int | None, list[Run]] = defaultdict(list)
        for run in sorted(runs.values(), key=lambda run: split_numbers(_first(run).channel)):
            numbers = sorted({parts.z or 0 for parts in run.values()})
            if len(numbers) < len(run):  # two files claim one place
                continue
            is_segmented = any(path in single_slices for path in run)
            # Most of a run of slices is a stack. A few that were picked from one are separate
            # images, and so is every second or fifth, unless the user's pattern joins them.
            step = min((after - before for before, after in itertools.pairwise(numbers)), default=1)
            is_run = step == 1 and 2 * len(numbers) > numbers[-1] - numbers[0] + 1
            if (is_run or grouping is not None) and not is_segmented:
                by_slice[None].append(dict(sorted(run.items(), key=lambda each: each[1].z or 0)))
                continue
            for path, parts in run.items():
                by_slice[parts.z].append({path: parts})
        yield from by_slice.values()


def _make_set(runs: list[Run], *, is_named: bool = True) -> FileSet:
    files = tuple(filter(None, itertools.chain(*itertools.zip_longest(*runs))))
    names = tuple(_first(run).channel_name for run in runs) if is_named else ()
    return FileSet.stack(files, names, [parts.z or 0 for parts in runs[0].values()])


def _first(run: Run) -> naming.NameParts:
    return next(iter(run.values()))


def _has_one_hue(source: Source) -> bool:
    """Whether a colour picture is one channel in a tint, as a microscope's program exports it."""
    info = source.planes[0]
    with contextlib.suppress(ImageError):
        rgb = source.read(info.plane, None, fitted_shape(info.shape, _TINT_SIDE), draft=True).values
        rgb = rgb.reshape(-1, 3).astype(float)
        shade, chroma = rgb.max(axis=1), np.ptp(rgb, axis=1)
        hue = chroma @ rgb / (chroma @ shade) if chroma.any() else np.ones(3)
        is_off = np.abs(rgb - np.outer(shade, hue)).max(axis=1) > _OFF_HUE * shade.max()
        return bool(is_off.mean() <= _MOST_OFF_HUE)
    return True
