"""One labelled image, the steps that many converters share, and how a set is stored."""

import csv
import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

import imageio.v3 as iio
import numpy as np
import tifffile
from PIL import Image, ImageDraw

JPEG_QUALITY = 92


class Sample(NamedTuple):
    """An image with its objects."""

    pixels: np.ndarray | Path  # a file is copied as it is
    labels: np.ndarray
    classes: str | dict[int, str]  # of all objects, or by label
    group: str = ""
    parts: np.ndarray | None = None
    voxel: tuple[float, float] | None = None  # of a stack: along z, and across, in µm
    quality: int = JPEG_QUALITY

    def cropped(self, side, middle=None):
        """Cut a square about a point, or about the image's middle, moved to lie in the image."""
        shape = np.array(self.labels.shape)
        corner = np.rint((shape / 2 if middle is None else middle) - side / 2).astype(int)
        return self.tile(side, *np.clip(corner, 0, np.maximum(shape - side, 0)))

    def tile(self, side, top, left):
        window = np.s_[top : top + side, left : left + side]
        parts = None if self.parts is None else self.parts[window]
        return self._replace(pixels=self.pixels[window], labels=self.labels[window], parts=parts)

    def scaled(self, factor):
        size = [round(factor * side) for side in self.labels.shape[::-1]]

        def nearest(labels):
            image = Image.fromarray(labels.astype(np.int32))
            return np.asarray(image.resize(size, Image.Resampling.NEAREST))

        pixels = np.asarray(Image.fromarray(self.pixels).resize(size, Image.Resampling.LANCZOS))
        parts = None if self.parts is None else nearest(self.parts)
        return self._replace(pixels=pixels, labels=nearest(self.labels), parts=parts)


def find(folder, pattern):
    """Return the files that match, in order. There must be one."""
    if not (files := sorted(folder.glob(pattern))):
        raise FileNotFoundError(f"{folder} holds no {pattern}")
    return files


def read(folder, pattern, mode=None):
    """Read the first file that matches, converted to one of Pillow's modes if that is given."""
    file = find(folder, pattern)[0]
    if mode is None:
        return iio.imread(file)
    with Image.open(file) as image:
        return np.asarray(image.convert(mode))


def read_binary(folder, pattern):
    """Read a mask of any bit depth, whose objects are its brighter pixels."""
    values = np.atleast_3d(read(folder, pattern))[..., 0]
    return values > values.max() / 2


def renumbered(labels):
    return np.searchsorted(np.union1d([0], labels), labels).astype(np.int32)


def merge_masks(folder, pattern):
    """Make a label image of one file for each object. Where they overlap, the later one wins."""
    masks = [read_binary(file.parent, file.name) for file in find(folder, pattern)]
    return np.max([number * mask for number, mask in enumerate(masks, 1)], axis=0)


def paint_polygons(annotations, shape):
    """Make a label image of COCO's annotations, numbered and painted in their order."""
    image = Image.new("I", shape[1::-1])
    for label, annotation in enumerate(annotations, 1):
        for polygon in annotation["segmentation"]:
            ImageDraw.Draw(image).polygon(polygon, fill=label)
    return np.asarray(image)


def write_set(folder, samples):
    """Write (name, sample) pairs as images/, masks/, perhaps parts/, and objects.csv."""
    rows = []
    for name, sample in samples:
        mask = Path(name).stem + (".tif" if sample.voxel else ".png")
        _write(folder / "images" / name, sample.pixels, sample)
        _write(folder / "masks" / mask, sample.labels.astype(np.uint16), sample)
        if sample.parts is not None:
            _write(folder / "parts" / mask, sample.parts.astype(np.uint8), sample)
        for label in np.unique(sample.labels[sample.labels > 0]).tolist():
            kind = sample.classes if isinstance(sample.classes, str) else sample.classes[label]
            rows.append([name, label, kind, sample.group])
    write_table(folder / "objects.csv", ["image", "label", "class", "group"], rows)


def write_table(path, columns, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *rows])


def _write(path, values, sample):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(values, Path):
        shutil.copy(values, path)
    elif sample.voxel:
        step, size = sample.voxel
        metadata = {"axes": "ZYX", "spacing": step, "unit": "um"}
        tifffile.imwrite(path, values, imagej=True, resolution=(1 / size,) * 2, metadata=metadata)
    else:
        Image.fromarray(values).save(path, quality=sample.quality)


def fingerprint(folder):
    """Count a set's objects, and take a checksum of its pixels, its masks and its classes."""

    def checksum(pieces):
        total = hashlib.sha256()
        for piece in pieces:
            total.update(piece)
        return total.hexdigest()[:12]

    def decoded(*subfolders):
        files = (file for name in subfolders for file in sorted(folder.glob(f"{name}/[!.]*")))
        return (iio.imread(file).astype("<u2").tobytes() for file in files)

    with find(folder, "*.csv")[0].open(encoding="utf-8", newline="") as file:
        rows = sorted(f"{r['image']} {r['label']} {r['class']}" for r in csv.DictReader(file))
    return {
        "objects": len(rows),
        "classes": checksum(map(str.encode, rows)),
        "masks": checksum(decoded("masks", "parts")),
        "pixels": checksum(decoded("images")),
    }
