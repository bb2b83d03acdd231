"""DICOM. A stack is the frames of one file, or the files of one series."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array, pixel_dtype

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.images.files import FileSet
from napari_bpt_retrieval.engine.images.metadata import Metadata
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Raster, cache_frames, check_size
from napari_bpt_retrieval.engine.libraries import install_command

_KNOWN_SLICES = 2**16  # to open one slice, the headers of its whole folder are read
_PLACE_DIGITS = 3  # of a position in mm, and of a direction; scanners differ in the rest


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    _check(header)
    kind, padding = header.PhotometricInterpretation, header.get("PixelPaddingValue")
    in_palette = kind == "PALETTE COLOR" and not raw
    syntax, count = header.file_meta.TransferSyntaxUID, int(header.get("NumberOfFrames") or 1)
    depths = [_find_depth(header, frame) for frame in range(count)]
    frames, axes, metadata = _arrange_frames(header, depths)
    bits, is_signed = header.get("BitsStored", 1), header.get("PixelRepresentation", 0)
    ends = np.array([0, 2**bits - 1]) - is_signed * 2 ** (bits - 1)
    rescaled_ends = np.array([_rescale(ends, header, frame) for frame in range(count)])
    is_rescaled = "MONO" in kind and not raw and (rescaled_ends != ends).any()

    def decode(index: Plane) -> Any:
        number = int(frames[index])
        if syntax == pydicom.uid.JPEGExtended12Bit:  # of which pydicom's decoders read only 8 bits
            packed = get_frame(pydicom.dcmread(path).PixelData, number, number_of_frames=count)
            frame = imagecodecs.jpeg8_decode(packed)
        else:  # a deflated file cannot be read in part
            frame = pixel_array(pydicom.dcmread(path) if syntax.is_deflated else path, index=number)
        if is_rescaled:
            return np.where(frame == padding, np.nan, _rescale(frame, header, number))
        return apply_color_lut(frame, header) if in_palette else frame

    samples = [3] if in_palette or header.SamplesPerPixel == 3 else []
    dtype = "f4" if is_rescaled else pixel_dtype(header, "PixelRepresentation" not in header)
    dtype = decode((0,) * frames.ndim).dtype if in_palette else dtype
    shape = [*frames.shape, header.Rows, header.Columns, *samples]
    data = cache_frames(shape, dtype, frames.ndim, decode, path)
    raster = metadata.raster([data], axes + "YX" + "S" * len(samples), setting)
    if kind == "MONOCHROME1" and "BitsStored" in header:  # the lowest value is white
        white = (rescaled_ends[0] if is_rescaled else ends).sum().item()
        raster = replace(raster, negated_from=white)
    depth = None if count > 1 or depths[0] is None else 1000 * depths[0]
    return [replace(raster, no_data=None if is_rescaled else padding, depth=depth)]


def find_series_stacks(folder: Path, paths: Iterable[str]) -> Iterator[FileSet]:
    """The stacks among some files. Slices at one place belong to different times or echoes."""
    series = defaultdict(list)
    for path in paths:
        with contextlib.suppress(Exception):  # reading it as an image will report why
            kind, number, depth = _read_slice(folder / path, (folder / path).stat().st_mtime_ns)
            series[kind].append((number, path, depth))
    for own in map(sorted, series.values()):
        _, files, depths = zip(*own, strict=True)
        for stack in (stack for stack in _sort_stacks(depths) if len(stack) > 1):
            yield FileSet.stack([files[n] for n in stack], (), [depths[n] for n in stack])


@functools.lru_cache(_KNOWN_SLICES)
def _read_slice(path: Path, modified: int) -> tuple[object, int, float | None]:
    """What a file shares with the other slices of its stack, and its number and depth."""
    header = pydicom.dcmread(path, stop_before_pixels=True)
    is_slice = int(header.get("NumberOfFrames") or 1) == 1
    is_slice &= "MONO" in header.PhotometricInterpretation
    turn = np.round(header.get("ImageOrientationPatient") or (), _PLACE_DIGITS)
    kind = (header.SeriesInstanceUID, header.Rows, header.Columns, *turn) if is_slice else path
    return kind, int(header.get("InstanceNumber") or 0), _find_depth(header, 0)


def _sort_stacks(depths: Sequence[Any]) -> list[list[int]]:
    """The frames' numbers in order of depth. The nth frame at a depth is in the nth stack."""
    if None in depths:
        return []
    stacks, seen = defaultdict(list), Counter[float]()
    is_downward = depths[0] > depths[-1]
    for number in sorted(range(len(depths)), key=depths.__getitem__, reverse=is_downward):
        stacks[seen[depths[number]]].append(number)
        seen[depths[number]] += 1
    return list(stacks.values())


def _find_depth(header: Any, frame: int) -> float | None:
    """Where a frame lies along its normal, in mm."""
    position = _find_group(header, frame, "PlanePositionSequence").get("ImagePositionPatient")
    turn = _find_group(header, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    normal = np.cross(turn[:3], turn[3:]) if turn else (0, 0, 1)
    depth = np.dot(position, normal) if position else header.get("SliceLocation")
    return None if depth is None else round(float(depth), _PLACE_DIGITS)


def _rescale(stored: NDArray[Any], header: Any, frame: int) -> Any:
    """Stored values in the modality's own units, such as Hounsfield's."""
    stated = _find_group(header, frame, "PixelValueTransformationSequence")
    if stated.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, stated)
    slope, intercept = stated.get("RescaleSlope") or 1, stated.get("RescaleIntercept") or 0
    return stored * float(slope) + float(intercept)


def _find_group(header: Any, frame: int, name: str) -> Any:
    """An enhanced file states a fact for each frame or for all, and any other in its header."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    groups = [*own[frame : frame + 1], *header.get("SharedFunctionalGroupsSequence", ())]
    return next((group.get(name)[0] for group in groups if group.get(name)), header)


def _check(header: Any) -> None:
    if "Rows" not in header:
        raise ImageError("it is a DICOM file without an image, such as a report or a directory")
    if "TotalPixelMatrixRows" in header:
        raise ImageError("it holds the tiles of a DICOM slide; convert the slide to OME-TIFF")
    check_size((header.Rows, header.Columns))
    syntax = header.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ImageError(f"its compression, {syntax.name}, is not read; save it without") from None
    if not decoder.is_available:
        command = install_command(["python-gdcm"])
        raise MissingExtraError(f"its compression, {syntax.name}, needs GDCM. Run: {command}")


def _arrange_frames(header: Any, depths: list[Any]) -> tuple[Any, str, Metadata]:
    """The frames' numbers along the axes that they make, those axes, and the scale."""
    measures = _find_group(header, 0, "PixelMeasuresSequence")
    height, width = measures.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (0, 0)
    step = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    frames, stacks = np.arange(len(depths)), _sort_stacks(depths)
    # Frames whose own places make no stack are pages, whatever their thickness.
    axes = "Z" if step and not (stacks and header.get("PerFrameFunctionalGroupsSequence")) else "I"
    if len({*map(len, stacks)}) == 1 and len(stacks[0]) > 1:
        axes, frames = "TZ", np.array(stacks)
        step = np.median(np.diff([depths[frame] for frame in stacks[0]]))
    elif "FrameTime" in header or "FrameTimeVector" in header:
        axes = "T"
    frames = frames.squeeze()
    return frames, axes[len(axes) - frames.ndim :], Metadata.of("mm", height, width, step)
