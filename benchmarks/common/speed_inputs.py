"""Distinct pictures and queries, made from real images, for the speed benchmark."""

import itertools

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.draw import ellipse

from napari_bpt_retrieval.engine.search.query.pieces import connected_pieces

ROWS, COLUMNS = 288, 512
NUCLEI_PER_FIELD = 144
_PITCH = 42  # pixels from one drawn nucleus to the next


def picture(sources, seed):
    """Return a crop of one of the sources, scaled, perhaps mirrored, and shifted in colour."""
    rng = np.random.default_rng(seed)
    with Image.open(sources[rng.integers(len(sources))]) as source:
        width = min(source.width, source.height * COLUMNS / ROWS) * rng.uniform(0.7, 1)
        height = width * ROWS / COLUMNS
        left, top = rng.uniform(0, [source.width - width, source.height - height])
        box = left, top, left + width, top + height
        image = source.convert("RGB").resize((COLUMNS, ROWS), Image.Resampling.BICUBIC, box)
    curves = 255 * np.linspace(0, 1, 256) ** (
        rng.uniform(0.8, 1.25) * rng.uniform(0.93, 1.07, (3, 1))
    )
    image = image.point(curves.astype(int).ravel().tolist())
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else image


def make_pictures(sources, folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number:06}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        if not file.exists():
            picture(sources, number).save(file, quality=92)
    return files


def make_fields(folder, count, in_a_row=12):
    """Write drawn fields of nuclei, 512 x 512 for 12 in a row.

    Return them, and the labels of the first.
    """
    folder.mkdir(parents=True, exist_ok=True)
    files, rng = [folder / f"{number:04}.png" for number in range(count)], np.random.default_rng(0)
    for file in reversed(files):
        field = np.full(2 * [_PITCH * in_a_row + 8], 20.0)
        places = 25 + _PITCH * np.indices((in_a_row, in_a_row)).reshape(2, -1).T
        labels = np.zeros(field.shape, np.min_scalar_type(len(places)))
        for label, place in enumerate(
            rng.permutation(places + rng.uniform(-10, 10, places.shape)), 1
        ):
            nucleus = ellipse(*place, *rng.uniform(8, 13, 2), field.shape, rng.uniform(0, 3))
            field[nucleus], labels[nucleus] = rng.uniform(110, 200), label
        noisy = ndimage.gaussian_filter(field, 1) + rng.normal(0, 5, field.shape)
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file, compress_level=1)
    return files, labels


def make_stack(folder, n_slices):
    """Write a drawn stack with 36 nuclei in every ten slices. Return it, and its labels."""
    rng, shape = np.random.default_rng(0), (n_slices, 256, 256)
    labels = np.zeros(shape, np.uint16)
    places = np.indices((n_slices // 10, 6, 6)).reshape(3, -1).T * (10, _PITCH, _PITCH) + (
        5,
        23,
        23,
    )
    for label, (z, *centre) in enumerate(places, 1):
        centre, radius = centre + rng.uniform(-6, 6, 2), rng.uniform(10, 13)
        for step in range(-3, 4):
            radii = 2 * [radius * np.sqrt(1 - (step / 3.6) ** 2)]
            labels[z + step][ellipse(*centre, *radii, shape[1:])] = label
    levels = np.append(20, rng.uniform(110, 200, len(places)))
    noisy = ndimage.gaussian_filter(levels[labels], (0, 1, 1)) + rng.normal(0, 5, shape)
    folder.mkdir(parents=True, exist_ok=True)
    options = {"imagej": True, "resolution": (1, 1)}
    options["metadata"] = {"axes": "ZYX", "unit": "um", "spacing": 3}
    tifffile.imwrite(folder / "stack.tif", noisy.clip(0, 255).astype(np.uint8), **options)
    return folder / "stack.tif", labels


def make_queries(sources, collection, n_regions, count):
    """Return (image, labels) pairs: the objects that clicks in new pictures pick."""
    queries = []
    for seed in itertools.count(10**7 * n_regions):
        image, rng = np.asarray(picture(sources, seed)), np.random.default_rng(seed)
        opened, labels = collection.query_image(image), np.zeros((ROWS, COLUMNS), np.uint8)
        for point in rng.uniform(0.2, 0.8, (40, 2)) * (ROWS, COLUMNS):
            picks = opened.pick(point)
            mask = picks.masks[picks.best]
            fits = 400 < mask.sum() < 0.3 * mask.size / n_regions and not labels[mask].any()
            if fits and len(connected_pieces(mask)[1]) == 1:
                labels[mask] = labels.max() + 1
            if labels.max() == n_regions:
                queries.append((image, labels))
                break
        if len(queries) == count:
            return queries
