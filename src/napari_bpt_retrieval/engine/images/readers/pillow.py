"""JPEG, PNG, WebP, AVIF, BMP, GIF and JPEG 2000 files, which decode whole."""

import contextlib
import io
import re
import struct
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.geometry import parse_orientation
from napari_bpt_retrieval.engine.images.metadata import guess_raster, make_raster
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Frames, Raster, cache_frames, check_size

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "JPEG2000")
_JPEG_REDUCTIONS = (2, 4, 8)
_DEEP_AVIF = re.compile(rb"av1C\x81.[\x40-\x7f\xc0-\xff]", re.DOTALL)  # its flag of 10 or 12 bits
_TWELVE_BITS = 0x20


def _open_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Like `Image.open`, whose own size limit can only be set for the whole process."""
    Image.init()
    prefix = file.read(16)
    file.seek(0)
    for name in _FORMATS:
        opener, accepts = Image.OPEN[name]
        if accepts is not None and accepts(prefix):
            # Pillow's opener would take a photograph's preview or depth map for a second frame.
            return JpegImagePlugin.JpegImageFile(file) if name == "JPEG" else opener(file, "")
    raise ImageError("it is not a JPEG, PNG, WebP, AVIF, BMP, GIF or JPEG 2000 image")


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with path.open("rb") as file:
        header = _open_header(file)
        check_size((header.height, header.width))
        if header.format == "JPEG2000":
            return [_decode_jpeg2000(path, setting)]
        frames = _map_frames(path, header, raw)
        reductions = _JPEG_REDUCTIONS if header.format == "JPEG" else ()
        drafts = [_map_frames(path, header, raw, by) for by in reductions if by <= min(header.size)]
        orientation = None
        with contextlib.suppress(SyntaxError, struct.error):  # viewers ignore a broken tag too
            # The PNG class's own getexif decodes the pixels.
            orientation = Image.Image.getexif(header).get(ExifTags.Base.Orientation)
    raster = Raster(
        [frames, *drafts],
        "TYXS",
        colour=frames.shape[3] >= 3 and setting != "YXC",
        alpha=frames.shape[3] in (2, 4),
        orientation=parse_orientation(orientation),
        levels_are_drafts=True,
    )
    return [raster]


def _decode_jpeg2000(path: Path, setting: str | None) -> Raster:
    """Decoded as it is opened, since Pillow neither tells nor keeps its depth."""
    import imagecodecs

    pixels = np.asarray(imagecodecs.jpeg2k_decode(path.read_bytes(), planar=False))
    is_colour = pixels.shape[2:] == (3,)
    return make_raster([pixels], "YXS", setting) if is_colour else guess_raster([pixels], setting)


def _map_frames(path: Path, header: ImageFile.ImageFile, raw: bool, reduction: int = 1) -> Frames:
    """A file as (frames, rows, columns, samples)."""
    count = getattr(header, "n_frames", 1)
    stored_mode = str(header.tile[0].args) if header.format == "PNG" else header.mode
    # Only Pillow reads an animated AVIF, since imagecodecs crashes on some.
    deep_avif = header.format == "AVIF" and count == 1 and _DEEP_AVIF.search(path.read_bytes())
    is_deep = ";16" in stored_mode or bool(deep_avif)
    is_grey = stored_mode.startswith(("1", "L", "I")) or (raw and header.mode == "P")
    # Any frame of an animation may bring transparency.
    has_alpha = header.has_transparency_data or (count > 1 and not is_deep)
    mode = ("L" if is_grey else "RGB") + ("A" if has_alpha and not (raw and is_grey) else "")
    frame = (*(-(-length // reduction) for length in (header.height, header.width)), len(mode))
    animation = None

    def decode(index: Plane) -> Any:
        nonlocal animation
        if is_deep:
            import imagecodecs  # Pillow cuts deep colour to 8 bits

            decoder: Any = imagecodecs.avif_decode if deep_avif else imagecodecs.png_decode
            decoder = partial(imagecodecs.apng_decode, index=index[0]) if count > 1 else decoder
            pixels = np.atleast_3d(decoder(path.read_bytes()))
            if deep_avif and has_alpha:  # opaque is 4,095 at 12 bits, and 1,023 at 10
                pixels[..., -1] <<= 4 if deep_avif[0][-1] & _TWELVE_BITS else 6
            is_shown_as_rgb = pixels.shape[2] < 3 <= len(mode)  # as Pillow calls a grey AVIF
            return pixels[..., [0, 0, 0, -1][: len(mode)] if is_shown_as_rgb else slice(len(mode))]
        image: Any = animation  # frames build on each other, so carry on from the last
        if image is None or image.tell() > index[0]:
            image = _open_header(io.BytesIO(path.read_bytes()))
        if count > 1:
            (animation := image).seek(index[0])
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        as_it_is = image.mode == mode or (raw and image.mode == "P")
        return np.atleast_3d(image if as_it_is else image.convert(mode))[..., : len(mode)]

    return cache_frames((count, *frame), np.uint16 if is_deep else np.uint8, 1, decode)
