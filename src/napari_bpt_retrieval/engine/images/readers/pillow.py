"""JPEG, PNG, WebP, AVIF, BMP and GIF files, which decode whole."""

import contextlib
import io
import struct
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.orientation import known_orientation
from napari_bpt_retrieval.engine.images.raster import Key, Raster, check_size

_FORMATS: tuple[type[ImageFile.ImageFile], ...] = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    GifImagePlugin.GifImageFile,
    BmpImagePlugin.BmpImageFile,
    WebPImagePlugin.WebPImageFile,
    AvifImagePlugin.AvifImageFile,
)
_JPEG_REDUCTIONS = (2, 4, 8)


def open_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Like `Image.open`, whose own size limit can only be set for the whole process."""
    prefix = file.read(16)
    for kind in _FORMATS:
        accepts = Image.OPEN[str(kind.format)][1]
        if accepts is not None and accepts(prefix):
            file.seek(0)
            return kind(file)
    raise ImageError("it is not a JPEG, PNG, WebP, AVIF, BMP or GIF image")


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with path.open("rb") as file:
        header = open_header(file)
        check_size((header.height, header.width))
        frames = _Frames(path, header, raw)
        reductions = _JPEG_REDUCTIONS if header.format == "JPEG" else ()
        drafts = [_Frames(path, header, raw, by) for by in reductions if by <= min(header.size)]
        orientation = None
        with contextlib.suppress(SyntaxError, struct.error):  # viewers ignore a broken tag too
            # The PNG class's own getexif decodes the pixels.
            orientation = Image.Image.getexif(header).get(ExifTags.Base.Orientation)
    return [
        Raster(
            [frames, *drafts],
            "TYXS",
            colour=frames.shape[3] >= 3 and setting != "YXC",
            alpha=frames.shape[3] in (2, 4),
            orientation=known_orientation(orientation),
            levels_are_drafts=True,
        )
    ]


class _Frames:
    """A file as (frames, rows, columns, samples). It keeps the frame that it decoded last."""

    def __init__(
        self, path: Path, header: ImageFile.ImageFile, raw: bool, reduction: int = 1
    ) -> None:
        self._path, self._reduction = path, reduction
        count = getattr(header, "n_frames", 1)
        stored_mode = str(header.tile[0].args) if header.format == "PNG" else header.mode
        self._deep = ";16" in stored_mode
        grey = stored_mode.startswith(("1", "L", "I")) or (raw and header.mode == "P")
        # Any frame of an animation may bring transparency.
        alpha = header.has_transparency_data or (count > 1 and not self._deep)
        self._mode = ("L" if grey else "RGB") + ("A" if alpha and not (raw and grey) else "")
        rows, columns = (-(-length // reduction) for length in (header.height, header.width))
        self.shape = (count, rows, columns, len(self._mode))
        self.dtype = np.dtype(np.uint16 if self._deep else np.uint8)
        self._raw = raw
        self._animation: ImageFile.ImageFile | None = None
        self._decoded: dict[int, NDArray[Any]] = {}

    def __getitem__(self, key: Key) -> NDArray[Any]:
        frame = key[0]
        assert isinstance(frame, int)
        if frame not in self._decoded:
            pixels = np.atleast_3d(self._decode(frame))[..., : self.shape[3]]
            if pixels.shape != self.shape[1:]:
                raise ImageError("it has changed since it was opened")
            self._decoded = {frame: pixels}
        return self._decoded[frame][key[1:]]

    def _decode(self, frame: int) -> NDArray[Any]:
        if self._deep and self.shape[0] == 1:
            import imagecodecs  # Pillow cuts 16-bit colour to 8 bits

            return np.asarray(imagecodecs.png_decode(self._path.read_bytes()))
        image = self._animation  # frames build on each other, so carry on from the last
        if image is None or image.tell() > frame:
            image = open_header(io.BytesIO(self._path.read_bytes()))
        if self.shape[0] > 1:
            self._animation = image
            image.seek(frame)
        if self._reduction > 1:
            image.draft(None, (image.width // self._reduction, image.height // self._reduction))
        as_it_is = self._deep or image.mode == self._mode or (self._raw and image.mode == "P")
        return np.asarray(image if as_it_is else image.convert(self._mode))
