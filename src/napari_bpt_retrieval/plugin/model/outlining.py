"""Drawing masks over a picture, so that each object can be told from the next on any ground."""

import colorsys
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.images import Colour

Box = tuple[int, ...]

ACCEPTED: Colour = (30, 190, 80)
REJECTED: Colour = (230, 50, 50)
SELECTED: Colour = (255, 255, 255)

#: Outlines are drawn on at least this many pixels a side, so that they stay thin on small objects.
_SIDE = 640
_WIDTH = 1 / 320  # of that side
_RIM, _OUTSIDE, _FRAME = (0, 0, 0, 190), (0, 0, 0, 90), (255, 210, 60, 255)
_ACCEPTED_FILL, _FAINT_LINE = 50, 150  # opacities, of 255
_MOST_VALUES = 2**16 - 2
#: Variants of a colour for objects that touch: a turn of the hue, and a factor on the lightness.
_SHADES = ((0.0, 1.0), (0.06, 1.35), (-0.07, 1.0), (0.0, 1.65), (0.04, 0.75), (-0.07, 1.5))


@dataclass(frozen=True, eq=False)
class Figure:
    """A mask, and how to draw it."""

    mask: Mask
    colours: Mapping[int, Colour]  # by label
    grade: float = 0.0
    is_selected: bool = False
    is_faint: bool = False


def stamp(target: NDArray[Any], window: Box, values: NDArray[Any], box: Box) -> None:
    """Draw the non-zero `values` of `box` on `target`, which shows `window` at any scale."""
    inside, sampled = [], []
    for axis, size in enumerate(target.shape):
        step = (window[axis + target.ndim] - window[axis]) / size
        source = (window[axis] + (np.arange(size) + 0.5) * step).astype(int)
        start, end = np.searchsorted(source, (box[axis], box[axis + target.ndim]))
        inside.append(slice(start, end))
        sampled.append(source[start:end] - box[axis])
    drawn = values[np.ix_(*sampled)]
    np.copyto(target[tuple(inside)], drawn, where=drawn != 0, casting="unsafe")


def rasterise(figures: Sequence[Figure], window: Box, shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """Give each region of each figure a value of its own, in their order."""
    labels, value = np.zeros(shape, np.uint16), 0
    for figure in figures:
        crop = figure.mask.labels
        values = np.zeros(crop.shape, np.uint16)
        for label in figure.colours:
            value = value % _MOST_VALUES + 1
            values[crop == label] = value
        stamp(labels, window, values, figure.mask.box)
    return labels


def outline(
    figures: Sequence[Figure],
    labels: NDArray[np.uint16],
    trace: Sequence[Sequence[float]] = (),
    frame: Sequence[Sequence[float]] = (),
) -> NDArray[np.uint8]:
    """Return RGBA outlines of what `rasterise` has drawn, with all outside the `frame` dimmed.

    The points of the mouse's `trace` and the frame's two corners are in fractions of the picture.
    """
    lines, fills = _pack_inks(figures, _find_neighbours(labels))
    zoom = math.ceil(_SIDE / max(labels.shape))
    large = labels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    near_edge = _find_edges(large, round(_WIDTH * max(large.shape)))
    packed = np.where(near_edge, lines.take(large), fills.take(large))
    rgba: NDArray[np.uint8] = packed.view(np.uint8).reshape(*large.shape, 4)
    if not (trace or frame):
        return rgba
    picture, line = Image.fromarray(rgba), max(2, round(_WIDTH * max(large.shape)))
    pen = ImageDraw.Draw(picture)
    if frame:
        (top, left), (bottom, right) = np.rint(np.multiply(frame, large.shape)).astype(int).tolist()
        outside = rgba[..., 3] == 0
        outside[top:bottom, left:right] = False
        pen.bitmap((0, 0), Image.fromarray(outside), _OUTSIDE)
        pen.rectangle((left, top, right - 1, bottom - 1), outline=_FRAME, width=line)
    if trace:
        points = [(x, y) for y, x in np.multiply(trace, large.shape).tolist()]
        pen.line(points, SELECTED, line)
        x, y = points[0]
        pen.ellipse((x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), SELECTED, _RIM)
    return np.array(picture)


def _find_edges(labels: NDArray[np.uint16], width: int) -> NDArray[np.bool_]:
    near = np.zeros(labels.shape, bool)
    for values, marked in ((labels, near), (labels.T, near.T)):
        for shift in range(1, width + 1):
            differs = values[shift:] != values[:-shift]
            marked[shift:] |= differs
            marked[:-shift] |= differs
    return near


def _find_neighbours(labels: NDArray[np.uint16]) -> Mapping[int, set[int]]:
    """Return each value's neighbours, across a gap of a pixel too."""
    neighbours = defaultdict(set)
    for values in (labels, labels.T):
        for shift in (1, 2):
            one, other = values[shift:], values[:-shift]
            meet = (one != other) & (one > 0) & (other > 0)
            for first, second in set(zip(one[meet].tolist(), other[meet].tolist(), strict=True)):
                neighbours[first].add(second)
                neighbours[second].add(first)
    return neighbours


def _pack_inks(figures: Sequence[Figure], neighbours: Mapping[int, set[int]]) -> NDArray[np.uint32]:
    """Return each value's colour at its edge and inside, as packed RGBA. 0's edge is the rim."""
    lines, fills = [_RIM], [(0, 0, 0, 0)]
    for figure in figures:
        for colour in figure.colours.values():
            taken = {lines[n][:3] for n in neighbours.get(len(lines), ()) if n < len(lines)}
            if figure.grade < 0:
                line = shade = REJECTED
            else:
                shades = (_shade(colour, turn) for turn in count())
                line = shade = next(each for each in shades if each not in taken)
            if figure.is_selected and len(figure.colours) == 1 and figure.grade >= 0:
                line = SELECTED
            lines.append((*line, _FAINT_LINE if figure.is_faint else 255))
            fills.append((*shade, _ACCEPTED_FILL * (figure.grade > 0)))
    return np.array([lines, fills], np.uint8).view(np.uint32)[..., 0]


def _shade(colour: Colour, number: int) -> Colour:
    if number == 0:
        return colour
    hue, lightness, saturation = colorsys.rgb_to_hls(*(part / 255 for part in colour))
    rounds, place = divmod(number, len(_SHADES))
    turn, factor = _SHADES[place]
    rgb = colorsys.hls_to_rgb(hue + turn, min(lightness * factor, 0.88) * 0.9**rounds, saturation)
    return round(255 * rgb[0]), round(255 * rgb[1]), round(255 * rgb[2])
