"""Which files are images, and which reader takes each."""

import contextlib
import functools
import importlib
import importlib.metadata
import os
import re
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.images.arrays import npy_rasters
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.libraries import importing, install_command

EXPORT_MARK = "napari-bpt-retrieval export"
"""Written near the start of every image that we export."""

ZARR_MARKERS = frozenset({".zgroup", ".zarray", "zarr.json"})
"""A folder that holds one of these is a Zarr, whatever its name."""

_MARKED_BYTES = 1024


class Format(NamedTuple):
    """A kind of image file."""

    name: str
    suffixes: str  # with spaces between them
    reader: str = ""  # a module of `readers`
    library: str = ""  # that the reader imports; without a reader, the bioio plugin that would do
    cure: str = ""  # for a format that nothing reads


_TIFF = Format(
    "TIFF",
    ".tif .tiff .btf .tf2 .tf8 .ptif .ptiff .svs .avs .ndpi .scn .bif .qpi .qptiff .zif "
    ".lsm .stk .flex .pcoraw .gel .seq .eer",
    "tiff",
    "tifffile",
)
_ZARR = Format("Zarr", ".zarr", "ome_zarr", "zarr")
_DICOM = Format("DICOM", ".dcm .dicom .ima", "dicom", "pydicom")
_NUMPY = Format("NumPy", ".npy")
_BIOIO = Format("this format", "", "bioio_plugins", "bioio")
_READ = (
    Format("a picture", ".jpg .jpeg .jpe .jfif .png .webp .avif .bmp .gif", "pillow"),
    Format("JPEG 2000", ".jp2 .j2k .j2c .jpx .jpf", "jpeg2000", "imagecodecs"),
    _TIFF,
    _NUMPY,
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
_UNREAD = (
    Format("a DeltaVision file", ".dv .r3d", library="bioio-dv"),
    Format("a SlideBook file", ".sldy", library="bioio-sldy"),
    Format("a Gatan DigitalMicrograph file", ".dm2 .dm3 .dm4", library="bioio-bioformats"),
    Format("an Imaris file", ".ims", library="bioio-bioformats"),
    Format("an Olympus file", ".oir .vsi", library="bioio-bioformats"),
    Format(
        "a scientific image",
        ".zvi .lei .xlef .sld .ics .pic .ipl .ipw .liff .mvd2 .obf .msr .sdt .spe .sif .cxd .dcimg "
        ".im3 .vms .nrrd .nhdr .fits .fts .img",
        library="bioio-bioformats",
    ),
    Format(
        "a scientific image",
        ".mrxs .isyntax .vmu .poir .emd .dm5 .ser .ptu .mha .mhd .mgz .mnc .klb .h5 .hdf5",
        cure="save it as OME-TIFF or OME-Zarr, or install a bioio plugin that reads it",
    ),
    Format("a compressed image", ".mrc.gz .map.gz .tif.gz .tiff.gz", cure="decompress it"),
    Format(
        "a camera's raw file",
        ".dng .cr2 .cr3 .crw .nef .nrw .arw .orf .rw2 .raf .pef .srw .raw",
        cure="develop it, and save it as TIFF or JPEG",
    ),
    Format(
        "a picture",
        ".jxl .jxr .wdp .psd .psb .xcf .exr .hdr .pbm .pgm .ppm .pnm .pfm .tga .pcx .ico .dds .qoi "
        ".sgi .apng .mpo .svg .eps",
        cure="save it as PNG or TIFF",
    ),
    Format("a video", ".flv .ogv .3gp .m2ts .cine", cure="save it as MP4"),
)
# Plugins also claim these, for the rare image format that uses them.
_SELDOM_IMAGES = re.compile(
    r"\.(txt|csv|xls|xml|html?|json|log|ini|cfg|inf|dat|bin|db|zip|gz|pdf|ps|npz|ome|nd|xdce|htd"
    r"|wpi|ets|ids|labels)"
)


def _by_suffix(formats: tuple[Format, ...]) -> dict[str, Format]:
    return {suffix: each for each in formats for suffix in each.suffixes.split()}


_READ_BY_SUFFIX, _UNREAD_BY_SUFFIX = _by_suffix(_READ), _by_suffix(_UNREAD)

SUFFIXES = tuple(_READ_BY_SUFFIX)
"""The endings of the names of the files that we have readers for."""


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether this looks like an image, even one that cannot be read. It goes by the name."""
    return _format_of(os.fspath(path)) is not None


def is_tiff(path: str | os.PathLike[str]) -> bool:
    return _READ_BY_SUFFIX.get(os.path.splitext(path)[1].lower()) is _TIFF  # noqa: PTH122


def is_dicom(path: str | os.PathLike[str]) -> bool:
    return _format_of(os.fspath(path)) is _DICOM


def reader_of(path: str | os.PathLike[str]) -> ModuleType:
    """The module that reads a file of a format which has one."""
    return _reader(_format_of(os.fspath(path)) or _TIFF)


def is_zarr(folder: Path) -> bool:
    return any((folder / marker).is_file() for marker in ZARR_MARKERS)


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether this is a label image or a contact sheet of ours, wherever it was moved."""
    if not os.fspath(path).lower().endswith((".tif", ".png")):
        return False
    return EXPORT_MARK.encode() in _first_bytes(path, _MARKED_BYTES)


def file_rasters(path: Path, setting: str | None, *, raw: bool = False) -> list[Raster]:
    """The images in a file, from its headers. With `raw`, a palette's indices are the values."""
    kind = _ZARR if path.is_dir() and is_zarr(path) else _format_of(os.fspath(path))
    if path.stat().st_size == 0 and path.is_file():
        raise ImageError("it is empty")
    if kind is None:
        raise ImageError(f"its name does not end in one of {', '.join(SUFFIXES)}")
    if kind is _NUMPY:
        return npy_rasters(path, setting, raw)
    if not kind.reader:
        cure = (
            kind.cure or f"save it as OME-TIFF, or run: {install_command(['bioio', kind.library])}"
        )
        raise MissingExtraError(f"it is named as {kind.name}, which is not read; {cure}")
    rasters: list[Raster] = _reader(kind).rasters(path, setting, raw)
    # The images of a file keep their numbers, unless it has only one.
    if not (filled := [raster for raster in rasters if raster.frames_taken.any()]):
        raise ImageError("it holds no image in x and y, or none that was acquired in full")
    return filled if len(filled) == 1 else rasters


def zarr_images(folder: Path) -> list[str]:
    """The images in a Zarr that is searched as a folder: a plate's fields, or else itself."""
    with contextlib.suppress(Exception):  # reading it as an image will report why
        return _reader(_ZARR).plate_fields(folder) or ["."]
    return ["."]


def _format_of(path: str) -> Format | None:
    parts = os.path.basename(path).lower().split(".")[1:]  # noqa: PTH119 (a Path is slow)
    if not parts or parts[-1].isdecimal():
        # Scanners name their files IM0001, or by a long number with dots.
        return _DICOM if _first_bytes(path, 132)[128:] == b"DICM" else None
    suffixes = "." + ".".join(parts[-2:]), "." + parts[-1]
    known = next(filter(None, map(_READ_BY_SUFFIX.get, suffixes)), None)
    if known is None and not _SELDOM_IMAGES.fullmatch(suffixes[1]):
        known = None if _plugin_suffixes().isdisjoint(suffixes) else _BIOIO
    return known or next(filter(None, map(_UNREAD_BY_SUFFIX.get, suffixes)), None)


def _first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    """Empty for a pipe, and for a file that cannot be read: reading it as an image tells why."""
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(count)
    return b""


def _reader(kind: Format) -> ModuleType:
    with importing(kind.name, kind.library.split()):
        return importlib.import_module(f"{__package__}.readers.{kind.reader}")


@functools.cache
def _plugin_suffixes() -> frozenset[str]:
    # bioio takes seconds to import, so first see whether it has any plugin.
    if importlib.metadata.entry_points(group="bioio.readers"):
        with contextlib.suppress(Exception):  # a broken plugin must not cost the other formats
            return frozenset(_reader(_BIOIO).suffixes())
    return frozenset()
