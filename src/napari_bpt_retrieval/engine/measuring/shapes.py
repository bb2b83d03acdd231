"""The size and shape of a mask, in pixels and in real space."""

import math
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools
from napari_bpt_retrieval.engine.images import PlaneInfo
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask

Row = dict[str, Any]

_SQUARE = 1e-3  # how far the sides of a pixel may differ for it to count as square


def flat_shape(mask: Mask, info: PlaneInfo) -> Row:
    from skimage.measure import regionprops  # slow to import

    size, inside = info.pixel_size, mask.labels > 0
    (region,) = regionprops(inside.view(np.uint8))  # type: ignore[no-untyped-call]
    # The axes are those of `regionprops`, which takes ten times as long for them.
    spread, outline = np.cov(np.nonzero(inside), bias=True), float(region.perimeter)
    (minor, major), (real_minor, real_major) = (
        (4 * np.sqrt(np.linalg.eigvalsh(spread * np.outer(step, step)).clip(0))).tolist()
        for step in ((1, 1), size or (1, 1))
    )
    perimeter = size and outline * size[0]
    if size and not math.isclose(*size, rel_tol=_SQUARE):
        perimeter = boundary_size(inside, size)
    return {
        **dict(zip(("top", "left", "bottom", "right"), mask.box, strict=True)),
        **dict(zip(("centre_row", "centre_column"), mask.centroid, strict=True)),
        "area_px": mask.area,
        "area_um2": size and float(mask.area * size[0] * size[1]),
        "perimeter_px": outline,
        "major_axis_px": major,
        "minor_axis_px": minor,
        "perimeter_um": perimeter,
        "major_axis_um": size and real_major,
        "minor_axis_um": size and real_minor,
        "eccentricity": math.sqrt(1 - (real_minor / real_major) ** 2) if real_major else 0.0,
        "solidity": float(region.solidity),
        "on_border": bool(np.equal(mask.box, (0, 0, *info.shape)).any()),
    }


def volume_shape(mask: Mask, stack: Stack) -> Row:
    volume = surface = sphericity = None
    if stack.z_spacing:  # without a pixel size it is in pixels, which still gives a shape
        spacing = (stack.z_spacing, *(stack.pixel_size or (1.0, 1.0)))
        volume, surface = math.prod(spacing) * mask.area, boundary_size(mask.labels > 0, spacing)
        sphericity = min((36 * math.pi * volume**2) ** (1 / 3) / surface, 1.0)
    return {
        **dict(zip(("front", "top", "left", "back", "bottom", "right"), mask.box, strict=True)),
        **dict(zip(("centre_slice", "centre_row", "centre_column"), mask.centroid, strict=True)),
        "volume_voxels": mask.area,
        "volume_um3": stack.pixel_size and volume,
        "surface_area_um2": stack.pixel_size and surface,
        "sphericity": sphericity,
        "on_border": bool(np.equal(mask.box, (0, 0, 0, stack.depth, *stack.shape)).any()),
    }


def boundary_size(mask: Bools, spacing: tuple[float, ...]) -> float:
    """Return a perimeter or a surface area: the pixels' outer faces, laid onto the smooth outline.

    Unlike a mesh, it does not take the steps between slices for surface.
    """
    from scipy.ndimage import gaussian_filter

    widths = max(spacing) / np.array(spacing)  # in real space, one step of the coarsest axis
    padded = np.pad(mask, [(math.ceil(2 * width),) * 2 for width in widths])
    slopes = np.gradient(
        gaussian_filter(padded.astype(np.float32), widths, mode="constant"), *spacing
    )
    total = 0.0
    for axis, step in enumerate(spacing):
        before = np.nonzero(np.diff(padded, axis=axis))
        after = tuple(each + (place == axis) for place, each in enumerate(before))
        normals = np.array([slope[before] + slope[after] for slope in slopes])
        lengths = np.maximum(np.linalg.norm(normals, axis=0), np.finfo(np.float32).tiny)
        total += float((abs(normals[axis]) / lengths).sum()) * math.prod(spacing) / step
    return total
