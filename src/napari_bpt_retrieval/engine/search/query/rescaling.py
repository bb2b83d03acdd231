"""The other resolutions at which an index may hold the thing that a query shows.

Texture depends on resolution. So a query is also described as it would look at another
magnification, and in the coarser tiles that hold what a seam cuts.
"""

import math

from napari_bpt_retrieval.engine.images import WORKING_SMALLEST, size_of
from napari_bpt_retrieval.engine.images.geometry import MOST_COARSENING, TILE_OVERLAP
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow

_ALIKE = 1.3  # resolutions within this ratio give much the same features
_MOST_STEPS = 3
_WIDEST_RELATIVE = 2  # how much wider than the example another one of its kind may well be
_MOST_ENLARGED = 2.5  # beyond this, an enlarged picture shows nothing of what a finer one would


def other_steps(paint: Mask, view: AnalysedWindow, index: Index) -> tuple[float, ...]:
    """Return further sides of a working pixel, in the query's own pixels, the nearest first."""
    own, width = float(view.grid.step.mean()), max(size_of(paint.box))
    steps = set()
    for side, coarsening in set().union(*(segment.resolutions for segment in index.segments)):
        finest = own
        if side and index.space.usual_pixel_side:
            finest = side / index.space.usual_pixel_side / view.pixels.pixel_scale
        step_below = finest * max(1, coarsening / MOST_COARSENING)
        if coarsening == 1 or _WIDEST_RELATIVE * width / step_below > TILE_OVERLAP:
            steps.add(finest * coarsening)
    chosen = [own]
    for step in sorted(steps, key=lambda step: (abs(math.log(step / own)), step)):
        is_new = all(max(step / other, other / step) > _ALIKE for other in chosen)
        if is_new and 1 / _MOST_ENLARGED < step < width / WORKING_SMALLEST:
            chosen.append(step)
    return tuple(chosen[1 : 1 + _MOST_STEPS])
