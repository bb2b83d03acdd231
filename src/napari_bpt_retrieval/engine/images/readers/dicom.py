"""DICOM. A file is one image, or a stack of its own frames."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.images.arrays import stated_raster
from napari_bpt_retrieval.engine.images.calibration import micrometres, pixel_size
from napari_bpt_retrieval.engine.images.raster import MAX_DECODED_PIXELS, Raster, check_size
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WatchedFile, WholeFrames
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    watched = WatchedFile(path)
    header = pydicom.dcmread(path, stop_before_pixels=True)
    _check(header)
    in_palette = header.PhotometricInterpretation == "PALETTE COLOR" and not raw
    is_deflated = header.file_meta.TransferSyntaxUID.is_deflated  # which cannot be read in part

    def decode(index: Index) -> NDArray[Any]:
        watched.check()
        source = pydicom.dcmread(path) if is_deflated else path
        frame = pixel_array(source, index=index[0] if index else 0)
        return apply_color_lut(frame, header) if in_palette else frame

    count = int(header.get("NumberOfFrames") or 1)
    leading = [count] if count > 1 else []
    samples = [3] if in_palette or header.SamplesPerPixel == 3 else []
    dtype = decode((0,)).dtype if in_palette else _dtype(header)
    shape = [*leading, header.Rows, header.Columns, *samples]
    metadata = _metadata(header)
    axes = _frame_axis(header, metadata) * len(leading) + "YX" + "S" * len(samples)
    raster = stated_raster([WholeFrames(shape, dtype, len(leading), decode)], axes, setting)
    return [replace(metadata.applied_to(raster), no_data=header.get("PixelPaddingValue"))]


def _check(header: Any) -> None:
    if "Rows" not in header:
        raise ImageError("it is a DICOM file without an image, such as a report or a directory")
    if "TotalPixelMatrixRows" in header:
        raise ImageError("it holds the tiles of a DICOM slide; convert the slide to OME-TIFF")
    check_size((header.Rows, header.Columns), MAX_DECODED_PIXELS, "save it as a tiled TIFF")
    syntax = header.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ImageError(f"its compression, {syntax.name}, is not read; save it without") from None
    if not decoder.is_available:
        raise MissingExtraError(f"its compression, {syntax.name}, needs python-gdcm; install that")


def _dtype(header: Any) -> np.dtype[Any]:
    if "PixelRepresentation" not in header:  # only floating-point images go without
        return np.dtype(f"f{header.BitsAllocated // 8}")
    return np.dtype(f"{'ui'[header.PixelRepresentation]}{max(1, header.BitsAllocated // 8)}")


def _metadata(header: Any) -> Metadata:
    measures = header
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header.get(groups)[0].get("PixelMeasuresSequence"):
            measures = header.get(groups)[0].PixelMeasuresSequence[0]
    height, width = measures.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (0, 0)
    depth = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    return Metadata(pixel_size(height, width, "mm"), micrometres(depth, "mm"))


def _frame_axis(header: Any, metadata: Metadata) -> str:
    if "FrameTime" in header or "FrameTimeVector" in header:
        return "T"
    return "Z" if metadata.z_spacing else "I"
