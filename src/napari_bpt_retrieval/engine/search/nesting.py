"""Which classes lie inside others, as droplets do in cells."""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import binary_fill_holes

from napari_bpt_retrieval.engine.arrays import Labels
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.search.query.reader import Piece, Query
from napari_bpt_retrieval.engine.search.retrieval.segment_scan import targets_in
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel

_LEAST_RATIO = 1.5  # of a parent's area to its child's; things nearer in size are rivals
_MOST_OBJECTS = 500  # that are looked for in an example's picture


def parents_of(models: Mapping[str, CostModel]) -> dict[str, str]:
    """Return each inner class's parent: as it is set, or else as the examples show."""
    areas = {name: _area(model.query) for name, model in models.items()}
    parents = {}
    for name, model in models.items():
        if (given := model.settings.inside) is None:
            larger = [other for other in models if areas[other] >= _LEAST_RATIO * areas[name]]
            larger.sort(key=lambda other: (areas[other], other))
            given = next((other for other in larger if _holds(models[other], model.query)), None)
        elif given and given not in models:
            raise SettingsError(
                f"The class {name!r} is set to lie inside {given!r}, which is no class. "
                f"Choose from {', '.join(models)}."
            )
        if given and given != name:  # settings that are given to all classes reach the parent too
            parents[name] = given
    for name in parents:
        ancestors(name, parents)
    return parents


def ancestors(name: str, parents: Mapping[str, str]) -> list[str]:
    """Return a class's parent, that one's parent, and so on."""
    line = [name]
    while line[-1] in parents:
        if parents[line[-1]] in line:
            raise SettingsError(f"The class {name!r} would lie inside itself. Change `inside`.")
        line.append(parents[line[-1]])
    return line[1:]


def _area(query: Query) -> float:
    """Return the examples' usual area, in full-size pixels."""
    return sum(
        float(np.median([p.mask.sum() * p.view.grid.step.prod() for p in region.pieces]))
        for region in query.parts
    )


def _holds(outer: CostModel, inner: Query) -> bool:
    """Whether most examples of one class lie in objects of another."""
    pieces = inner.regions[0].pieces
    return 2 * sum(_lies_in(piece, outer) for piece in pieces) > len(pieces)


def _lies_in(piece: Piece, outer: CostModel) -> bool:
    view, own = piece.view, Mask.around(piece.mask.view(np.uint8))

    def is_around(labels: Labels) -> bool:
        outline = Mask.around(labels)
        whole = Mask(outline.box, binary_fill_holes(outline.labels))
        return 2 * whole.overlap(own) > own.area and whole.area >= _LEAST_RATIO * own.area

    painted = (each for region in outer.query.parts for each in region.pieces)
    beside = {each.paint for each in painted if each.view.content_key == view.content_key}
    if any(is_around(view.grid.reduce(paint)) for paint in beside):
        return True
    scorer, shape = outer.scorer(), np.divide(piece.image.shape, view.grid.step)
    likely = (
        [node for node in target.nodes if node != MISSING]
        for cost, _, target in targets_in(scorer, view.table, 0, shape, _MOST_OBJECTS)
        if cost <= scorer.calibration.midpoint
    )
    # What lies around the piece crosses both its rows and its columns, and few objects do.
    bands = view.leaf_maps[:, own.box[0] : own.box[2]], view.leaf_maps[..., own.box[1] : own.box[3]]
    crosses = np.array([view.table.node_totals(0, view.table.cover(0, band)) for band in bands])
    return any(
        is_around(np.sum([view.node_mask(node) for node in nodes], axis=0, dtype=np.uint8))
        for nodes in likely
        if crosses[:, nodes].any(axis=1).all()
    )
