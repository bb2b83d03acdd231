"""What a volume is like as a whole, which no section of it shows."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.volumes.voxels import Contrast, Lattice, Voxels

_SHELL = 2  # cells


class Measures(NamedTuple):
    """A volume's size and quality. Lengths are in the collection's usual pixels."""

    log_volume: float
    log_depth: float
    steadiness: float  # the IoU of one section with the next, over the whole volume
    log_clarity: float  # the step from its shell to its inside, over the spread within each
    is_cut: float  # 1 if it touches a face of its stack, so that it may be larger than it shows


def measure(lattice: Lattice, cells: Mask) -> Measures:
    """Measure a volume that is given in cells."""
    front, top, left, back, bottom, right = cells.box
    scale = lattice.voxels.pixel_scale * lattice.step
    window = lattice.around((top, left, bottom, right), _SHELL)
    slices = range(max(front - 1, 0), min(back + 1, lattice.depth))
    inside = cells.within((slices.start, *window[:2], slices.stop, *window[2:])) > 0

    contrast = Contrast.of(lattice, cells.middle, cells.section(cells.middle))
    values = contrast.in_values(np.stack([lattice.read(z, window) for z in slices]))
    values = ndimage.gaussian_filter(values, (0, 1, 1))
    shell = ndimage.maximum_filter(inside, (3, 2 * _SHELL + 1, 2 * _SHELL + 1)) & ~inside
    own, around = values[inside], values[shell] if shell.any() else values[inside]
    clarity = (own.mean() - around.mean()) / np.sqrt((own.var() + around.var()) / 2 + 1e-4)

    earlier, later = cells.labels[:-1], cells.labels[1:]
    shared, either = np.count_nonzero(earlier & later), np.count_nonzero(earlier | later)
    ends = (0, 0, 0, lattice.depth, *lattice.bounds[2:])
    return Measures(
        log_volume=float(np.log(cells.area * lattice.spacing * scale**3)),
        log_depth=float(np.log((back - front) * lattice.spacing * scale)),
        steadiness=int(shared) / max(int(either), 1),
        log_clarity=float(np.log(max(clarity, 0) + 0.25)),
        is_cut=float(np.equal(cells.box, ends).any()),
    )


def measure_mask(voxels: Voxels, mask: Mask) -> Measures:
    """Measure a volume that is given in pixels."""
    lattice = Lattice.suiting(voxels, mask.section(mask.middle))
    return measure(lattice, lattice.reduced(mask))
