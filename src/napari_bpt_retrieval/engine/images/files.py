"""Which files are images, and opening one file or the several that make an image."""

import bisect
import contextlib
import functools
import importlib
import importlib.metadata
import itertools
import os
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.images.geometry import window_of
from napari_bpt_retrieval.engine.images.mosaic import OPEN_TILES, paste_tiles, stitch
from napari_bpt_retrieval.engine.images.picture import COLOUR_NAMES, Plane, name_channels
from napari_bpt_retrieval.engine.images.raster import Frames, Key, Raster, explain_errors
from napari_bpt_retrieval.engine.libraries import importing, install_command

EXPORT_MARK = "napari-bpt-retrieval export"
"""Written near the start of every image that we export."""

ZARR_MARKERS = frozenset({".zgroup", ".zarray", "zarr.json"})
"""A folder that holds one of these is a Zarr, whatever its name."""

_MARKED_BYTES = 1024
_NUMBERED = re.compile(r"(?:[cdw]|ch|channel)[ _-]?\d+", re.IGNORECASE)  # such as w1 or ch00


class Format(NamedTuple):
    """A kind of image file."""

    name: str
    suffixes: str  # with spaces between them
    reader: str  # a module of `readers`
    library: str = ""  # that the reader imports


_ZARR = Format("Zarr", ".zarr", "ome_zarr", "zarr")
_DICOM = Format("DICOM", ".dcm .dicom .ima", "dicom", "pydicom")
_BIOIO = Format("this format", "", "bioio_plugins", "bioio")
_READ = (
    Format("a picture", ".jpg .jpeg .jpe .jfif .png .webp .avif .bmp .gif", "pillow"),
    Format("JPEG 2000", ".jp2 .j2k .j2c .jpx .jpf", "pillow"),
    Format(
        "TIFF",
        ".tif .tiff .btf .tf2 .tf8 .ptif .ptiff .svs .avs .ndpi .scn .bif .qpi .qptiff .zif "
        ".lsm .stk .flex .pcoraw .gel .seq .eer",
        "tiff",
        "tifffile",
    ),
    Format("NumPy", ".npy", "npy"),
    _ZARR,
    Format("Zeiss CZI", ".czi", "zeiss", "pylibCZIrw"),
    Format("Nikon ND2", ".nd2", "nikon", "nd2"),
    Format("Leica LIF", ".lif .lof", "leica", "liffile"),
    Format("Olympus OIB", ".oib .oif", "olympus", "oiffile"),
    Format("MRC", ".mrc .mrcs .map .rec .st .ali", "mrc", "mrcfile"),
    _DICOM,
    Format("NIfTI", ".nii .nii.gz", "nifti", "nibabel"),
    Format("HEIC", ".heic .heif .hif", "heif", "pi-heif"),
    Format("video", ".mp4 .m4v .mov .avi .mkv .webm .wmv .mpg .mpeg .mts", "video", "av"),
)
# By what to do about them: install a bioio plugin, or else follow the advice.
_UNREAD = {
    "bioio-dv": ".dv .r3d",
    "bioio-sldy": ".sldy",
    "bioio-bioformats": ".dm2 .dm3 .dm4 .ims .oir .vsi .zvi .lei .xlef .sld .ics .pic .ipl .ipw "
    ".liff .mvd2 .obf .msr .sdt .spe .sif .cxd .dcimg .im3 .vms .nrrd .nhdr .fits .fts .img",
    "save it as OME-TIFF or OME-Zarr, or install a bioio plugin that reads it": ".mrxs .isyntax "
    ".vmu .poir .emd .dm5 .ser .ptu .mha .mhd .mgz .mnc .klb .h5 .hdf5",
    "decompress it": ".mrc.gz .map.gz .tif.gz .tiff.gz",
    "develop it, and save it as TIFF or JPEG": ".dng .cr2 .cr3 .crw .nef .nrw .arw .orf .rw2 .raf "
    ".pef .srw .raw",
    "save it as PNG or TIFF": ".jxl .jxr .wdp .psd .psb .xcf .exr .hdr .pbm .pgm .ppm .pnm .pfm "
    ".tga .pcx .ico .dds .qoi .sgi .apng .mpo .svg .eps",
    "save it as MP4": ".flv .ogv .3gp .m2ts .cine",
}
# Plugins also claim these, for the rare image format that uses them.
_SELDOM_IMAGES = re.compile(
    r"\.(txt|csv|xls|xml|html?|json|log|ini|cfg|inf|dat|bin|db|zip|gz|pdf|ps|npz|ome|nd|xdce|htd"
    r"|wpi|ets|ids|labels)"
)
_READ_BY_SUFFIX = {suffix: each for each in _READ for suffix in each.suffixes.split()}
_CURES = {suffix: cure for cure, suffixes in _UNREAD.items() for suffix in suffixes.split()}

SUFFIXES = tuple(_READ_BY_SUFFIX)
"""The endings of the names of the files that we have readers for."""


@dataclass(frozen=True)
class FileSet:
    """The files of one image, which goes by the path of the first.

    Files that their names join, and a DICOM series, are listed slice by slice, with the channels of
    a slice together. A mosaic has the files of all its `tiles`. Other files are joined by their own
    metadata, and some may be missing: the reader of any one puts them together.
    """

    files: tuple[str, ...]  # relative to `folder`
    channels: tuple[str, ...] = ()  # as the files' names call them
    slices: int = 1
    sidecars: tuple[str, ...] = ()  # that it is also read from, and that other images may share
    gaps: tuple[int, ...] = ()  # the slices that have no files
    tiles: tuple["FileSet", ...] = ()
    corners: tuple[tuple[int, ...], ...] = ()  # each tile's top and left
    folder: Path = Path()
    home: str | None = None  # the file by which a user named the image; a flat mask lies on it

    @classmethod
    def stack(
        cls, files: Sequence[str], channels: tuple[str, ...], depths: Sequence[float]
    ) -> Self:
        """Slices at these depths. Where a few are missing, the others keep their places."""
        steps = [abs(after - before) for before, after in itertools.pairwise(depths)]
        usual = statistics.median_low(steps or [1])
        places = [0, *itertools.accumulate(max(1, round(step / usual)) for step in steps)]
        gaps = sorted({*range(places[-1])} - {*places}) if places[-1] < 2 * len(steps) else []
        return cls(tuple(files), channels, len(depths) + len(gaps), gaps=tuple(gaps))

    def __fspath__(self) -> str:
        is_ours = self.is_by_name or self.tiles
        return str(self.folder / (self.home if self.home and not is_ours else self.files[0]))

    @property
    def paths(self) -> list[Path]:
        """Every file that the image is read from."""
        return [self.folder / file for file in (*self.files, *self.sidecars)]

    @property
    def is_by_name(self) -> bool:
        return bool(self.channels) or self.slices > 1

    def under(self, folder: Path, home: str | None = None) -> Self:
        return replace(self, folder=folder, home=home)

    def summary(self) -> str:
        """Such as "6 files as 2 channels (w1, w2) and 3 slices"."""
        parts = [f"{len(self.tiles)} overlapping tiles"] if self.tiles else []
        if self.channels[1:]:
            parts.append(f"{len(self.channels)} channels ({', '.join(self.channels)})")
        if self.slices > 1:
            parts.append(f"{self.slices} slices")
        return f"{len(self.files)} files as {' and '.join(parts) or 'their metadata says'}"


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether this looks like an image, even one that cannot be read. It goes by the name."""
    return _find_format(path) is not None


def name_reader(path: str | os.PathLike[str]) -> str:
    """Which module of `readers` takes a file, such as "tiff"; empty if none does."""
    return kind.reader if isinstance(kind := _find_format(path), Format) else ""


def import_reader(name: str) -> ModuleType:
    """Import a module of `readers`, with an error that has the cure if its library fails."""
    kind = next(kind for kind in (*_READ, _BIOIO) if kind.reader == name)
    with importing(kind.name, kind.library.split()):
        return importlib.import_module(f"{__package__}.readers.{name}")


def is_zarr(folder: Path) -> bool:
    return any((folder / marker).is_file() for marker in ZARR_MARKERS)


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether this is a label image or a contact sheet of ours, wherever it was moved."""
    is_our_format = os.fspath(path).lower().endswith((".tif", ".png"))
    return is_our_format and EXPORT_MARK.encode() in _read_head(path, _MARKED_BYTES)


def open_rasters(image: Path | FileSet, setting: str | None) -> list[Raster]:
    """The images in a file, or in a set of files."""
    with explain_errors(Path(image).name):
        if isinstance(image, FileSet) and (image.tiles or image.is_by_name):
            return [(_open_mosaic if image.tiles else _join_files)(image, setting)]
        return open_file(Path(image).expanduser().absolute(), setting)


def describe_channel(rasters: Sequence[Raster]) -> tuple[Any, ...] | None:
    """What the files of one image must have in common; None unless it is grey or plain RGB."""
    one = rasters[0]
    is_plain = one.colour or (len(one.names) == 1 and not one.alpha)
    if len(rasters) > 1 or not is_plain or one.decode or not one.acquired.all():
        return None
    return one.plane_axes, one.plane_counts, one.shape(), one.orientation, one.negated_from


def open_file(path: Path, setting: str | None, *, raw: bool = False) -> list[Raster]:
    """The images in a file, from its headers. With `raw`, a palette's indices are the values."""
    kind = _ZARR if path.is_dir() and is_zarr(path) else _find_format(path)
    if path.stat().st_size == 0 and path.is_file():
        raise ImageError("it is empty")
    if kind is None:
        raise ImageError(f"its name does not end in one of {', '.join(SUFFIXES)}")
    if isinstance(kind, str):
        if "bioio" in kind and importlib.metadata.entry_points(group="bioio.readers"):
            import_reader(_BIOIO.reader).suffixes()  # which names the cause, if it is broken
        plugin = f"save it as OME-TIFF, or run: {install_command(['bioio', kind])}"
        raise MissingExtraError(f"its format is not read; {kind if ' ' in kind else plugin}")
    rasters = import_reader(kind.reader).read_rasters(path, setting, raw)
    rasters = [replace(raster, file_name=path.name) for raster in rasters]
    rasters = rasters if raw else stitch(rasters)
    # The images of a file keep their numbers, unless it has only one.
    if not (filled := [raster for raster in rasters if raster.planes]):
        raise ImageError("it holds no image in x and y, or none that was acquired")
    return filled if len(filled) == 1 else rasters


def list_zarr_images(folder: Path) -> list[str]:
    """The images in a Zarr that is searched as a folder: a plate's fields, or else itself."""
    with contextlib.suppress(Exception):  # reading it as an image will report why
        return import_reader(_ZARR.reader).list_plate_fields(folder) or ["."]
    return ["."]


def _find_format(path: str | os.PathLike[str]) -> Format | str | None:
    """A format that is read, or what to do about an image in another."""
    parts = os.path.basename(path).lower().split(".")[1:]  # noqa: PTH119 (a Path is slow)
    if not parts or parts[-1].isdecimal():
        # Scanners name their files IM0001, or by a long number with dots.
        return _DICOM if _read_head(path, 132)[128:] == b"DICM" else None
    suffixes = "." + ".".join(parts[-2:]), "." + parts[-1]
    known = next(filter(None, map(_READ_BY_SUFFIX.get, suffixes)), None)
    if known is None and not _SELDOM_IMAGES.fullmatch(suffixes[1]):
        known = None if _ask_plugins().isdisjoint(suffixes) else _BIOIO
    return known or next(filter(None, map(_CURES.get, suffixes)), None)


def _read_head(path: str | os.PathLike[str], count: int) -> bytes:
    """Empty for a pipe, and for a file that cannot be read: reading it as an image tells why."""
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(count)
    return b""


@functools.cache
def _ask_plugins() -> frozenset[str]:
    # bioio takes seconds to import, so first see whether it has any plugin.
    if importlib.metadata.entry_points(group="bioio.readers"):
        with contextlib.suppress(Exception):  # a broken plugin must not cost the other formats
            return frozenset(import_reader(_BIOIO.reader).suffixes())
    return frozenset()


def _open_mosaic(files: FileSet, setting: str | None) -> Raster:
    @functools.lru_cache(OPEN_TILES)
    def tile_at(number: int) -> Raster:
        tile = files.tiles[number]
        home = files.home if files.home in tile.files else None
        return open_rasters(tile.under(files.folder, home), setting)[0]

    home = next((n for n, tile in enumerate(files.tiles) if files.home in tile.files), 0)
    corner, own = files.corners[home], tile_at(home)
    window: Any = (*corner, *np.add(corner, own.shape()).tolist())
    return replace(paste_tiles(tile_at, np.array(files.corners)), home=own.home, home_tile=window)


def _join_files(files: FileSet, setting: str | None) -> Raster:
    """The image that files joined by name make. Only a few of them are opened now."""
    paths, count = files.paths, len(files.channels) or 1
    present = sorted({*range(files.slices)} - {*files.gaps})
    layout = describe_channel(open_rasters(paths[0], setting))

    @functools.lru_cache(maxsize=count)  # a member may keep all its decoded pixels
    def member(number: int) -> Raster:
        rasters = open_rasters(paths[number], setting)
        if layout is None or describe_channel(rasters) != layout:
            raise ImageError(f"{paths[number].name} is not a grey image of the others' size")
        return rasters[0]

    def read(level: int, index: Plane, key: Key) -> NDArray[Any]:
        *plane, z, channel = index
        raster = member(bisect.bisect_left(present, z) * count + channel)
        block = raster.block(tuple(plane), window_of(key), raster.levels[level])
        # A tinted channel has its values in its strongest primary.
        return np.asarray(block[..., :3].max(axis=2).astype(dtype, casting="safe", copy=False))

    members = [member(number) for number in range(count)]
    first = members[0]
    # The slices of a DICOM series tell their places, and only some may be rescaled to floats.
    further = [] if first.depth is None else [member(len(present) // 2), member(len(present) - 1)]
    extent = abs((further[-1].depth or 0) - (first.depth or 0)) if further else 0
    dtype = np.result_type(*(each.levels[0].dtype for each in members + further))
    leading = (*first.plane_counts, files.slices, count)
    pyramids = [[each.shape(level) for level in range(len(each.levels))] for each in members]
    is_shared = files.slices == 1 and all(pyramid == pyramids[0] for pyramid in pyramids)
    levels = [
        Frames((*leading, *shape), dtype, len(leading), functools.partial(read, level))
        for level, shape in enumerate(pyramids[0] if is_shared else pyramids[0][:1])
    ]
    has_home = files.home and files.slices > 1 and not first.plane_axes
    return replace(
        first,
        levels=levels,
        colour=False,
        alpha=False,
        taken=np.broadcast_to(np.isin(range(files.slices), present), leading[:-1]),
        scanned=None,
        z_spacing=extent / (files.slices - 1) if extent and count == 1 else first.z_spacing,
        axes=first.plane_axes + ("Z" if files.slices > 1 else "Q") + "CYX",
        channel_names=_choose_names(files, members),
        pixel_size=next((each.pixel_size for each in members if each.pixel_size), None),
        home=(present[files.files.index(files.home) // count],) if has_home else None,
    )


def _choose_names(files: FileSet, members: list[Raster]) -> tuple[str, ...]:
    """A dye in the file's name, or else the name in its metadata, or else its number."""
    stated = tuple(each.names[0] for each in members)
    telling = len(set(stated) - {*name_channels(1), *COLOUR_NAMES}) == len(members)
    return stated if telling and all(map(_NUMBERED.fullmatch, files.channels)) else files.channels
