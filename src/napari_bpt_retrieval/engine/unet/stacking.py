"""A watershed through all of a stack's maps, so that touching objects are parted alike in each.

It holds only a few slices at a time. Each is cut into basins, and those are joined in three
dimensions by their dynamics, as a flat tree's are.
"""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.images import Shape
from napari_bpt_retrieval.engine.mask import Mask, numbered_objects, slices_within
from napari_bpt_retrieval.engine.unet.network import Maps
from napari_bpt_retrieval.engine.unet.trees import FOREGROUND
from napari_bpt_retrieval.engine.unet.watershed import join_basins, watershed

# Chosen on the three sets of stacks in benchmarks/finish.py --train.
SMOOTHING = 2.0  # along z, in the network's input pixels
_LEAST_DYNAMIC = 0.1  # of a peak that has an object of its own
_LEVELS = 63  # of a stored map


def pack_maps(maps: Sequence[Maps]) -> NDArray[np.uint8]:
    """Compress one slice's maps, to be stored with its trees."""
    levels = [(_LEVELS * each.foreground, _LEVELS * each.depth, each.parts) for each in maps]
    return np.frombuffer(zlib.compress(np.rint(levels).astype(np.uint8).tobytes(), 1), np.uint8)


def unpack_maps(packed: NDArray[np.uint8], shape: Shape, output: int) -> Maps:
    """Return one output's maps."""
    levels = np.frombuffer(zlib.decompress(packed.data), np.uint8).reshape(-1, 3, *shape)[output]
    foreground, depth = levels[:2].astype(np.float32) / _LEVELS
    return Maps(foreground, depth, levels[2].astype(np.intp))


def find_sections(
    maps_at: Callable[[int], Maps], n_slices: int, smoothing: float
) -> Iterator[tuple[int, Mask, float]]:
    """Yield each section's slice, its parts as numbered from 1, and its mean foreground.

    `smoothing` is a Gaussian's standard deviation, in slices.
    """
    reach = int(2 * smoothing + 0.5)
    maps_at = lru_cache(2 * reach + 1)(maps_at)
    packed, peaks, passes, n_basins = [], [], list[tuple[Longs, Doubles]](), 0
    before: tuple[Ints, Floats] | None = None
    for z in range(n_slices):
        foreground, depth = _smooth_along_z(maps_at, z, n_slices, reach, smoothing)
        basins = watershed(depth, foreground > FOREGROUND).basins
        labels = np.where(basins.labels < 0, -1, basins.labels + n_basins).astype(np.int32)
        peaks.append(np.zeros(basins.count))
        np.maximum.at(peaks[-1], basins.labels[labels >= 0], depth[labels >= 0])
        sides = [(labels[:-1], depth[:-1], labels[1:], depth[1:])]
        sides += [(labels[:, :-1], depth[:, :-1], labels[:, 1:], depth[:, 1:])]
        sides += [(*before, labels, depth)] if before else []
        passes += itertools.starmap(_find_passes, sides)
        packed.append(zlib.compress(labels.tobytes(), 1))
        before, n_basins = (labels, depth), n_basins + basins.count

    pairs, heights = (np.concatenate(each) for each in zip(*passes, strict=True))
    order = np.argsort(-heights, kind="stable")
    objects = join_basins(np.concatenate(peaks), pairs[order], heights[order], _LEAST_DYNAMIC)
    numbers = np.append(objects + 1, 0)
    for z, own in enumerate(packed):
        foreground, _, parts = maps_at(z)
        labels = np.frombuffer(zlib.decompress(own), np.int32).reshape(parts.shape)
        for mask in numbered_objects(numbers[labels]):
            where = slices_within(mask.box, (0, 0, *parts.shape))
            mean = float(foreground[where][mask.labels > 0].mean())
            yield z, Mask(mask.box, mask.labels * (parts[where] + 1).astype(np.uint8)), mean


def _smooth_along_z(
    maps_at: Callable[[int], Maps], z: int, n_slices: int, reach: int, smoothing: float
) -> Floats:
    """Return a slice's foreground and depth, averaged with its neighbours'."""
    near = np.arange(max(z - reach, 0), min(z + reach + 1, n_slices))
    weights = np.exp(-0.5 * np.square((near - z) / smoothing), dtype=np.float32)
    return np.asarray(np.average([maps_at(at)[:2] for at in near.tolist()], 0, weights))


def _find_passes(
    labels: Ints, depth: Floats, other_labels: Ints, other_depth: Floats
) -> tuple[Longs, Doubles]:
    """Return the pairs of basins that meet between neighbouring pixels, and each one's height."""
    meet = (labels != other_labels) & (labels >= 0) & (other_labels >= 0)
    keys = labels[meet].astype(np.int64) << 32 | other_labels[meet]
    keys, places = np.unique(keys, return_inverse=True)
    heights = np.zeros(len(keys))
    np.maximum.at(heights, places, np.minimum(depth[meet], other_depth[meet]).astype(np.float64))
    return np.column_stack(np.divmod(keys, 1 << 32)), heights
