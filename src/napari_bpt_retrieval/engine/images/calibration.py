"""Pixel sizes, in micrometres."""

import math

_MICROMETRES = {
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    **dict.fromkeys(["å", "angstrom"], 1e-4),
    "inch": 25400.0,
}


def micrometres(length: float, unit: object) -> float:
    """The length in µm, or 0 if the unit is not one of length."""
    return length * _MICROMETRES.get(str(unit).lower(), 0.0)


def pixel_size(height: float, width: float, unit: object) -> tuple[float, float] | None:
    """A pixel's height and width in µm, or None if the file's figures are not lengths."""
    size = micrometres(height, unit), micrometres(width, unit)
    return size if all(0 < side < math.inf for side in size) else None
