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


def pixel_size(height: float, width: float, unit: object) -> tuple[float, float] | None:
    """A pixel's height and width in µm, or None if the file's figures are not lengths."""
    factor = _MICROMETRES.get(str(unit).lower())
    if factor is None or not (0 < height < math.inf and 0 < width < math.inf):
        return None
    return height * factor, width * factor
