"""Numbers and places, as the dock's messages put them."""

import math
from collections.abc import Mapping
from typing import Any

from napari_bpt_retrieval import Frame
from napari_bpt_retrieval.frontend import ImageKey


def quantify(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """A time, rounded as befits an estimate."""
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.0f} h"


def format_interval(row: Mapping[str, Any], name: str = "estimate") -> str:
    """A value of `Results.estimate` with its 95% interval, such as "912 (850 to 980)", if known."""
    prefix, style = ("", ",.0f") if name == "estimate" else (f"{name}_", ".2f")
    value, low, high = (format(row[key], style) for key in (name, f"{prefix}low", f"{prefix}high"))
    return "" if math.isnan(row[name]) else value + f" ({low} to {high})" * (low != high)


def title_of(place: Frame | ImageKey) -> str:
    (path, plane), draw = (place.image, place.draw) if isinstance(place, Frame) else (place, None)
    name = path + f" [{', '.join(map(str, plane))}]" * bool(plane)
    return f"frame {draw.number + 1} in {name}" if draw else name
