"""Telling a file's images from the previews and slide photographs that it also holds."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

# Bio-Formats writes "macro image", or "slide.vsi - macro image", or "slide.qptiff [label]".
_EXTRA = re.compile(r"(.* - |.*\[)?(label|macro|thumbnail|overview|preview)( image)?\]?", re.I)
_LONGEST_PREVIEW = 320  # px
_LEAST_REDUCTION = 4
_ASPECT_TOLERANCE = 0.1  # previews are rounded to whole pixels, or padded to a fixed size


def is_extra(name: str) -> bool:
    """Whether a series of this name is a preview, or a slide's label or macro photograph."""
    return _EXTRA.fullmatch(name.strip()) is not None


def without_previews(series: Sequence[Any], names: Sequence[str]) -> list[int]:
    """The numbers of the tifffile series that are images to search. There is always one."""
    largest = max(series, key=lambda each: math.prod(_shape(each)))
    tests: list[Callable[[int], bool]] = [
        lambda number: not is_extra(names[number] or ""),
        lambda number: not series[number].keyframe.is_reduced,
        lambda number: not _is_unmarked_preview(series[number], largest),
        # tifffile's name for the scan in a slide format, beside its maps and photographs.
        lambda number: names[number] == "Baseline",
        # Olympus stores a rendering for viewers before the measurements, which bear its tag.
        lambda number: series[number].keyframe.is_sis,
    ]
    kept = list(range(len(series)))
    for is_image in tests:
        kept = [number for number in kept if is_image(number)] or kept
    return kept


def _is_unmarked_preview(series: Any, largest: Any) -> bool:
    """One small 8-bit page with the proportions of the file's image, of which nothing is said."""
    if series.kind == "ome" or len(series) > 1 or series.dtype != "uint8":
        return False
    (rows, columns), (all_rows, all_columns) = _shape(series), _shape(largest)
    return (
        max(rows, columns) <= _LONGEST_PREVIEW
        and rows * _LEAST_REDUCTION <= all_rows
        and math.isclose(rows / columns, all_rows / all_columns, rel_tol=_ASPECT_TOLERANCE)
    )


def _shape(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth
