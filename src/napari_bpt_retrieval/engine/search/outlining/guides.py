"""Guides: shapes that an object may roughly have, going by the prompt alone."""

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.images import Shape
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.prompt import Prompt

_RADII = 4.5 * 1.85 ** np.arange(5)  # of the discs round a click; the trees hold larger things
_TILTS = (0, -0.4, 0.4, -0.75, 0.75, -0.93, 0.93, -0.98, 0.98)  # correlations of rows and columns
_OFFSETS = (0, -0.42, -0.17, 0.2, 0.55, 1.1)  # by which paint is grown, in its equivalent radius
_WIDENINGS = (2, 3.5)  # of a stroke


def guides_for(prompt: Prompt, shape: Shape) -> list[Mask]:
    """Return discs round a click, ellipses in a box, or paint that is grown and shrunk."""
    if prompt.box:
        middle, sides = shapes.middle_and_sides(prompt.box)
        spreads = [np.outer(sides, sides) / 16 * [[1, tilt], [tilt, 1]] for tilt in _TILTS]
        guides = [shapes.ellipse(middle, spread, shape) for spread in spreads]
    elif prompt.paint:
        guides = _from_paint(prompt.paint, (0, 0, *shape))
    else:
        radii = _RADII[: max(np.searchsorted(_RADII, min(shape) / 2), 1)]
        guides = [shapes.ellipse(prompt.given.corner, np.eye(2) * r**2 / 4, shape) for r in radii]
        for known in (each for each in (prompt.part, prompt.whole) if each.area):
            both = Mask.laid_over([known, guides[0]])
            guides.append(shapes.ellipse(*shapes.moments(shapes.pixels_of(both)), shape))
    return [guide for guide in guides if guide.area]


def _from_paint(paint: Mask, image: Box) -> list[Mask]:
    radius = np.sqrt(paint.area / np.pi)
    box = intersection(shapes.around(paint.box, pad=int(radius) + 1), image) or image
    inside = paint.within(box) > 0
    depth = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
    guides = [Mask.around((depth > -by * radius).view(np.uint8), box[:2]) for by in _OFFSETS]
    middle, spread = shapes.moments(shapes.pixels_of(paint))
    (across, along), axes = np.linalg.eigh(spread)
    for widening in (each for each in _WIDENINGS if each**2 * across < 1.5 * along):
        wider = axes * [widening**2 * across, along] @ axes.T
        guides.append(shapes.ellipse(middle, wider, image[2:]))
    return guides
