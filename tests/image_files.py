"""Writers of image files in the formats that we read, and pictures to put in them."""

import numpy as np
import tifffile
from PIL import ExifTags, Image

# Pillow's turn that undoes each EXIF orientation's.
_TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def noise(*shape, dtype=np.uint8, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def disc(shape, centre, radius):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return (rows - centre[0]) ** 2 + (columns - centre[1]) ** 2 <= radius**2


def write(path, pixels, **options):
    """Write without loss, in the format that the suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, pixels)
    elif suffix in (".tif", ".tiff"):
        tifffile.imwrite(path, pixels, **options)
    else:
        Image.fromarray(pixels).save(path, lossless=True, **options)
    return path


def write_turned(path, pixels, orientation, **options):
    """Store upright `pixels` turned, with the tag that turns them back."""
    image = Image.fromarray(pixels)
    if orientation in _TO_STORED:
        image = image.transpose(_TO_STORED[orientation])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif, lossless=True, **options)
    return path


def write_ome_zarr(
    path, pixels, axes, *, names=(), pixel=1.0, levels=1, version="0.5", corner=None
):
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=3 if version == "0.5" else 2)
    datasets = []
    for level in range(levels):
        step = 2**level
        chunks = (*[1] * (pixels.ndim - 2), 32, 32)
        group.create_array(str(level), data=pixels[..., ::step, ::step], chunks=chunks)
        scale = [1.0] * (pixels.ndim - 2) + [pixel * step] * 2
        transforms = [{"type": "scale", "scale": scale}]
        if corner:
            shift = [0.0] * (pixels.ndim - 2) + [*corner]
            transforms.append({"type": "translation", "translation": shift})
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    kinds = {"c": {"type": "channel"}, "t": {"type": "time"}}
    space = {"type": "space", "unit": "micrometer"}
    described = [{"name": axis, **kinds.get(axis, space)} for axis in axes]
    metadata = {
        "multiscales": [{"version": version, "axes": described, "datasets": datasets}],
        "omero": {"channels": [{"label": name} for name in names]},
    }
    group.attrs.update({"ome": metadata} if version == "0.5" else metadata)
    return path


def disc_field(seed, side=256, radius=9, step=40, background=100, signal=900):
    """A noisy 16-bit field of discs on a grid, 36 by default, and their labels."""
    labels = np.zeros((side, side), np.int32)
    inside = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    centres = range(max(22, radius + 2), side - max(20, radius), step)
    for label, (row, column) in enumerate(((r, c) for r in centres for c in centres), 1):
        labels[row - radius : row + radius + 1, column - radius : column + radius + 1][inside] = (
            label
        )
    expected = background + signal * (labels > 0)
    return np.random.default_rng(seed).poisson(expected).astype(np.uint16), labels
