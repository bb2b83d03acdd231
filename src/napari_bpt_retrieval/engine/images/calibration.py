"""Pixel sizes and z spacings, in micrometres."""

import math
from typing import Any

_MICROMETRES = {
    **dict.fromkeys(["pm", "picometer"], 1e-6),
    **dict.fromkeys(["å", "angstrom", "\\u00c5", "\\u212b"], 1e-4),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    **dict.fromkeys(["in", "inch", "inche"], 25400.0),
}


def micrometres(length: Any, unit: object) -> float | None:
    """A file's figure in µm, or None if it is absent, zero, or no length."""
    singular = str(unit).strip().lower().replace("metre", "meter").removesuffix("s")
    try:
        size = abs(float(length)) * _MICROMETRES.get(singular, 0.0)
    except (TypeError, ValueError):
        return None
    return size if 0 < size < math.inf else None


def pixel_size(height: Any, width: Any, unit: object) -> tuple[float, float] | None:
    """A pixel's height and width in µm, or None if the file's figures are not lengths."""
    down, across = micrometres(height, unit), micrometres(width, unit)
    return (down, across) if down and across else None
