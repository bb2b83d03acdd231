"""What a volume is like as a whole, which no section of it shows."""

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.scoring.volume_terms import Measures
from napari_bpt_retrieval.engine.search.volumes.runs import depth_of
from napari_bpt_retrieval.engine.search.volumes.voxels import Contrast, Lattice, Voxels

_SHELL = 2  # cells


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

    ends = (0, 0, 0, lattice.depth, *lattice.bounds[2:])
    return Measures(
        log_volume=float(np.log(cells.area * lattice.spacing * scale**3)),
        log_depth=float(
            np.log(depth_of(np.count_nonzero(inside, axis=(1, 2))) * lattice.spacing * scale)
        ),
        log_clarity=float(np.log(max(clarity, 0) + 0.25)),
        is_cut=float(np.equal(cells.box, ends).any()),
    )


def measure_mask(voxels: Voxels, mask: Mask) -> Measures:
    """Measure a volume that is given in pixels."""
    lattice = Lattice.suiting(voxels, mask.section(mask.middle))
    return measure(lattice, lattice.reduce(mask))
