"""Drawn cells that touch in pairs and show no line between them, so no colour tree parts them."""

import numpy as np
from scipy import ndimage

PITCH = 56


def clumps(seed, shape=(224, 224), radius=9, brightness=900):
    """Return a 16-bit picture and its labels. The first cell lies alone."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    labels, nearest, count = np.zeros(shape, np.uint16), np.full(shape, np.inf), 0
    for place in np.ndindex(shape[0] // PITCH, shape[1] // PITCH):
        middle, angle = PITCH * (np.array(place) + 0.5) + rng.uniform(-5, 5, 2), rng.uniform(0, 7)
        apart = 0.85 * radius * np.array([np.cos(angle), np.sin(angle)])
        for centre in [middle - apart, middle + apart][: 2 if count else 1]:
            count += 1
            away = np.hypot(rows - centre[0], columns - centre[1])
            own = (away < radius * rng.uniform(0.95, 1.1)) & (away < nearest)
            labels[own], nearest[own] = count, away[own]
    light = 100 + ndimage.gaussian_filter(brightness * (labels > 0).astype(float), 1)
    return rng.poisson(light).astype(np.uint16), labels


def f1_score(hits, labels, least_iou=0.5):
    """Score the hits in one image."""
    areas, right = np.bincount(labels.ravel()), set()
    for hit in hits:
        shared = np.bincount(labels[hit.mask() > 0], minlength=len(areas))
        ious = (shared / (areas + hit.drawn.area - shared))[1:]
        right |= set(np.flatnonzero(ious > least_iou))
    return 2 * len(right) / (len(hits) + np.count_nonzero(areas[1:]))
