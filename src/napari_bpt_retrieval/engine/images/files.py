"""Which files are images, and which reader takes each."""

import contextlib
import functools
import importlib
import importlib.metadata
import os
import re
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.images.mosaic import stitch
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
    reader: str  # a module of `readers`
    library: str = ""  # that the reader imports


_ZARR = Format("Zarr", ".zarr", "ome_zarr", "zarr")
_DICOM = Format("DICOM", ".dcm .dicom .ima", "dicom", "pydicom")
_BIOIO = Format("this format", "", "bioio_plugins", "bioio")
_READ = (
    Format("a picture", ".jpg .jpeg .jpe .jfif .png .webp .avif .bmp .gif", "pillow"),
    Format("JPEG 2000", ".jp2 .j2k .j2c .jpx .jpf", "jpeg2000", "imagecodecs"),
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


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether this looks like an image, even one that cannot be read. It goes by the name."""
    return _format_of(path) is not None


def reader_name(path: str | os.PathLike[str]) -> str:
    """Which module of `readers` takes a file, such as "tiff"; empty if none does."""
    return kind.reader if isinstance(kind := _format_of(path), Format) else ""


def reader(name: str) -> ModuleType:
    """Import a module of `readers`, with an error that has the cure if its library fails."""
    kind = next(kind for kind in (*_READ, _BIOIO) if kind.reader == name)
    with importing(kind.name, kind.library.split()):
        return importlib.import_module(f"{__package__}.readers.{name}")


def is_zarr(folder: Path) -> bool:
    return any((folder / marker).is_file() for marker in ZARR_MARKERS)


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether this is a label image or a contact sheet of ours, wherever it was moved."""
    is_our_format = os.fspath(path).lower().endswith((".tif", ".png"))
    return is_our_format and EXPORT_MARK.encode() in _first_bytes(path, _MARKED_BYTES)


def open_file(path: Path, setting: str | None, *, raw: bool = False) -> list[Raster]:
    """The images in a file, from its headers. With `raw`, a palette's indices are the values."""
    kind = _ZARR if path.is_dir() and is_zarr(path) else _format_of(path)
    if path.stat().st_size == 0 and path.is_file():
        raise ImageError("it is empty")
    if kind is None:
        raise ImageError(f"its name does not end in one of {', '.join(SUFFIXES)}")
    if isinstance(kind, str):
        plugin = f"save it as OME-TIFF, or run: {install_command(['bioio', kind])}"
        raise MissingExtraError(f"its format is not read; {kind if ' ' in kind else plugin}")
    rasters = reader(kind.reader).rasters(path, setting, raw)
    rasters = [replace(raster, file_name=path.name) for raster in rasters]
    rasters = rasters if raw else stitch(rasters)
    # The images of a file keep their numbers, unless it has only one.
    if not (filled := [raster for raster in rasters if raster.planes]):
        raise ImageError("it holds no image in x and y, or none that was acquired")
    return filled if len(filled) == 1 else rasters


def list_zarr_images(folder: Path) -> list[str]:
    """The images in a Zarr that is searched as a folder: a plate's fields, or else itself."""
    with contextlib.suppress(Exception):  # reading it as an image will report why
        return reader(_ZARR.reader).list_plate_fields(folder) or ["."]
    return ["."]


def _format_of(path: str | os.PathLike[str]) -> Format | str | None:
    """A format that is read, or what to do about an image in another."""
    parts = os.path.basename(path).lower().split(".")[1:]  # noqa: PTH119 (a Path is slow)
    if not parts or parts[-1].isdecimal():
        # Scanners name their files IM0001, or by a long number with dots.
        return _DICOM if _first_bytes(path, 132)[128:] == b"DICM" else None
    suffixes = "." + ".".join(parts[-2:]), "." + parts[-1]
    known = next(filter(None, map(_READ_BY_SUFFIX.get, suffixes)), None)
    if known is None and not _SELDOM_IMAGES.fullmatch(suffixes[1]):
        known = None if _plugin_suffixes().isdisjoint(suffixes) else _BIOIO
    return known or next(filter(None, map(_CURES.get, suffixes)), None)


def _first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    """Empty for a pipe, and for a file that cannot be read: reading it as an image tells why."""
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(count)
    return b""


@functools.cache
def _plugin_suffixes() -> frozenset[str]:
    # bioio takes seconds to import, so first see whether it has any plugin.
    if importlib.metadata.entry_points(group="bioio.readers"):
        with contextlib.suppress(Exception):  # a broken plugin must not cost the other formats
            return frozenset(reader(_BIOIO.reader).suffixes())
    return frozenset()
