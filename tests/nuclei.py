"""Drawn fields of fluorescent nuclei, whose labels are known."""

import numpy as np
import tifffile
from scipy import ndimage

from napari_bpt_retrieval import Collection

SIDE, PITCH = 240, 48


def nuclei(seed, count=25, radius=10, brightness=900):
    """Return a 16-bit picture with up to 25 ovals that do not touch, and their labels."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((SIDE, SIDE))
    light, labels = np.zeros((SIDE, SIDE)), np.zeros((SIDE, SIDE), np.uint8)
    for label in range(1, count + 1):
        middle = PITCH * (np.array(divmod(label - 1, SIDE // PITCH)) + 0.5) + rng.uniform(-8, 8, 2)
        height, width = radius * rng.uniform(0.85, 1.15, 2)
        inside = np.hypot((rows - middle[0]) / height, (columns - middle[1]) / width) < 1
        labels[inside], light[inside] = label, brightness * rng.uniform(0.8, 1.2)
    return rng.poisson(100 + ndimage.gaussian_filter(light, 1.2)).astype(np.uint16), labels


def indexed(folder, images, **metadata):
    """Write images as 0.tif, 1.tif and so on, and index them."""
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        tifffile.imwrite(folder / f"{number}.tif", image, ome=bool(metadata), metadata=metadata)
    return Collection.build(folder, workers=1)


def label_of(hit, labels):
    """Return the nucleus that a hit has an IoU of 0.5 with, or 0."""
    mask = hit.mask() > 0
    own = labels == np.bincount(labels[mask], minlength=2)[1:].argmax() + 1
    return int(labels[own][0]) if (mask & own).sum() >= 0.5 * (mask | own).sum() else 0


def summary(results):
    """Return all that a user sees of what is found."""
    found = [(h.key, h.class_name, h.distance, h.probability) for h in results.found()]
    return found, results.suggested_cutoffs, results.class_settings
