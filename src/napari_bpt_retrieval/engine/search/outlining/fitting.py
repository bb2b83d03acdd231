"""Guides, which are rough shapes for a prompt, and the proposals that fit them to the pixels."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull
from skimage.segmentation import watershed

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.images import Shape, fitted_shape, size_of, slices_of
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.mask import Box, Mask, holds, intersection
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.leaf_labelling import log_density, typical_rows
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.prompt import Outline, Prompt
from napari_bpt_retrieval.engine.search.outlining.shapes import Point
from napari_bpt_retrieval.engine.tree import Pixels
from napari_bpt_retrieval.engine.tree.filters import gradient_magnitude, smooth

_SIDE, _SIDE_FOR_BOX = 64, 112  # cells, at most; a box may hold a thin thing
_RAYS = 40
_REACHES = np.linspace(0.45, 1.65, 25)  # along each ray; 1 is on the guide's ellipse
_BEND, _STRAYING = 0.3, 1.5  # costs in mean edge strengths: of a step, and of the log reach squared
_LEVELS = (0.3, 0.5, 0.7)  # from the ground's colour to the object's
_CUT_ANGLES = np.radians(np.arange(-60, 61, 12))  # to the line between two points
_CUT_PLACES, _CUT_PIXELS = 10, 2000
_RADII = 4.5 * 1.85 ** np.arange(5)  # of the discs round a click; the trees hold larger things
_TILTS = (0, -0.4, 0.4, -0.75, 0.75, -0.93, 0.93, -0.98, 0.98)  # correlations of rows and columns
_OFFSETS = (0, -0.42, -0.17, 0.2, 0.55, 1.1)  # by which paint is grown, in its equivalent radius
#: How far a part grows round a point that it lacks, and all round, in gaps between the two.
_GROWTHS = ((0.8, 0.0), (1.0, 0.6), (0.5, 1.5))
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
        if prompt.whole.area:
            guides.append(shapes.ellipse(*shapes.moments(shapes.pixels_of(prompt.whole)), shape))
        if prompt.part.area:
            guides += _from_part(prompt.part, prompt.given.corner, shape)
    return [guide for guide in guides if guide.area]


def _from_part(part: Mask, point: Sequence[int], shape: Shape) -> list[Mask]:
    """Return a part that is grown towards a point that it lacks, and all round as far as that."""
    box = shapes.around(part.box, pad=1)
    own = shapes.pixels_of(part.without([Mask(box, ndimage.binary_erosion(part.within(box)))]))
    gap = np.linalg.norm(own - point, axis=1).min()
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ring = np.column_stack([np.sin(angles), np.cos(angles)])
    guides = []
    for towards, all_round in _GROWTHS:
        widened = (own[:, None] + all_round * gap * ring).reshape(-1, 2)
        places = np.vstack([widened, point + towards * max(gap, 1) * ring])
        guides.append(shapes.polygon(places[ConvexHull(places).vertices], shape))
    return guides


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


class GuidePatch:
    """The pixels round a guide, reduced to a few thousand cells whatever the guide's size."""

    def __init__(self, pixels: Pixels, guide: Mask, prompt: Prompt) -> None:
        self._shape, self._guide, self._prompt = pixels.channels.shape[1:], guide, prompt
        radius = np.sqrt(guide.area / np.pi)
        roomy = shapes.around(guide.box, pad=int((0.4 if prompt.box else 0.8) * radius) + 3)
        window = intersection(roomy, (0, 0, *self._shape)) or roomy
        cells = fitted_shape(size_of(window), _SIDE_FOR_BOX if prompt.box else _SIDE)
        self._grid = grid = Grid(window, cells)
        self._colours = np.stack([_resize(c[slices_of(window)], cells) for c in pixels.balanced])

        inside, taken = grid.reduce(guide) > 0, grid.reduce(prompt.taken) > 0
        depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
        self._depth = (depth - ndimage.distance_transform_edt(~inside)) / max(depth.max(), 1)
        self._core, self._ground = self._depth > 0.6, (self._depth < -0.55) | taken
        if prompt.box:
            self._ground = (grid.reduce(shapes.rectangle(prompt.box)) == 0) | taken
        elif prompt.paint and prompt.paint.area < guide.area:
            self._core = grid.reduce(prompt.paint) > 0
        if off := [point for point in prompt.off if holds(window, point)]:
            self._ground[grid.cells(np.array(off))] = True
        self._core &= ~self._ground

    def proposals(self) -> Iterator[Outline]:
        yield self.contour(self._guide)
        if self._core.any() and self._ground.any():
            colours = smooth(self._colours, 2)
            yield from self._levels(colours)
            yield self._basin(colours)
            if not self._prompt.point:  # a disc round a click says too little of the colours
                yield from self._likely()

    def contour(self, guide: Mask) -> Outline:
        """Return the smooth closed line near a guide's ellipse that follows a step best."""
        mask = self._trace(guide)
        if self._prompt.point and mask.area:  # again, since a click is seldom in the middle
            mask = self._trace(mask)
        return Outline(mask, "contour")

    def _trace(self, guide: Mask) -> Mask:
        """Find the best star-shaped line by dynamic programming along rays."""
        middle, spread = shapes.moments(shapes.pixels_of(guide))
        angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
        rays = 2 * np.linalg.cholesky(spread) @ [np.sin(angles), np.cos(angles)]
        places = (middle - self._grid.window[:2] + 0.5)[:, None, None] + rays[..., None] * _REACHES
        cells = places / self._grid.step[:, None, None] - 0.5
        polar = np.stack(
            [ndimage.map_coordinates(c, cells, order=1, mode="nearest") for c in self._colours]
        )
        # Only steps from the middle's colour towards that of the rim count.
        towards = polar[..., -6:].mean(axis=(1, 2)) - polar[..., :4].mean(axis=(1, 2))
        strength = np.tensordot(towards, np.gradient(smooth(polar, 2), axis=2), 1)
        strength = strength / (abs(strength).mean() + 1e-9)
        costs = _STRAYING * np.log(_REACHES) ** 2 - np.sign(strength) * np.sqrt(abs(strength))
        # Twice round, and the middle turn is kept, so that it closes.
        path = _cheapest_path(np.tile(costs, (2, 1)))[_RAYS // 2 :][:_RAYS]
        reaches = ndimage.gaussian_filter1d(_REACHES[np.roll(path, _RAYS // 2)], 0.7, mode="wrap")
        return shapes.polygon(middle + (rays * reaches).T, self._shape)

    def _levels(self, colours: Floats) -> Iterator[Outline]:
        """Yield what is nearer to the object's colour than to the ground's."""
        own = self._depth > 0 if self._prompt.box else self._core
        # The ground is taken as a slope, since the light is seldom even.
        places = np.stack([np.ones(own.shape), *np.indices(own.shape)], axis=2)
        slope = np.linalg.lstsq(places[self._ground][::3], colours[:, self._ground].T[::3])[0]
        apart = colours - np.moveaxis(places @ slope, 2, 0)
        likeness = np.tensordot(apart[:, own].mean(axis=1), apart, 1)
        peak = np.percentile(likeness[own], 90)
        for level in _LEVELS:
            yield self._drawn(likeness - level * peak, "level", level=level)

    def _basin(self, colours: Floats) -> Outline:
        """Return the core's watershed basin, between membranes of another colour."""
        apart = colours - colours[:, self._core].mean(axis=1)[:, None, None]
        markers = self._core + 2 * self._ground
        basin = watershed(np.linalg.norm(apart, axis=0), markers) == 1  # type: ignore[no-untyped-call]
        return self._drawn(smooth(basin[None].astype(np.float32), 2)[0] - 0.5, "watershed")

    def _likely(self) -> Iterator[Outline]:
        """Yield the cells whose colour and grain are commoner in the guide than around it."""
        grain = smooth(gradient_magnitude(self._colours, 0)[None], 6)
        looks = [smooth(self._colours, 1), np.log(grain + 0.003)]
        looks = [each / (np.sqrt(each.var(axis=(1, 2)).sum()) + 1e-3) for each in looks]
        rows = np.vstack([looks[0], 0.6 * looks[1]]).reshape(-1, self._depth.size).T
        inside = np.clip(self._depth, 0, 0.6) * ~self._ground + self._core
        outside = self._ground + 0.5 * (self._depth < -0.2)
        for _ in range(2):
            own, other = (
                log_density(rows, typical_rows(rows, each.ravel(), 64), 0.2, 1e-3)
                for each in (inside, outside)
            )
            odds = (own - other).reshape(self._depth.shape) + 2 * np.clip(self._depth, -2, 0.5)
            odds = smooth(np.clip(odds - 2 * self._ground, -2, 2)[None].astype(np.float32), 5)[0]
            yield self._drawn(odds, "likely")
            inside, outside = (odds > 0) + 1e-3, (odds < 0) + 1e-3

    def _drawn(self, field: Floats, source: str, **features: float) -> Outline:
        """Return the pixels where a field over the cells is above 0."""
        window = self._grid.window
        inside = _resize(field, size_of(window)) > 0
        return Outline(Mask.around(inside.view(np.uint8), window[:2]), source, features)


def cut_between(mask: Mask, point: Point, other: Point, pixels: Pixels) -> Mask:
    """Return `point`'s side of the straight cut between two points that crosses least of a mask.

    Along an edge, a cut is cheaper.
    """
    inside = shapes.pixels_of(mask)
    some, line = inside[:: len(inside) // _CUT_PIXELS + 1], np.subtract(other, point)
    angles = np.arctan2(*line) + _CUT_ANGLES
    normals = np.array([np.sin(angles), np.cos(angles)])
    lengths, places = line @ normals, (np.arange(_CUT_PLACES) + 2.5) / (_CUT_PLACES + 4)
    gaps = ((some - point) @ normals)[..., None] - lengths[:, None] * places
    crossed = np.tensordot(np.exp(-pixels.edges[*some.T]), abs(gaps) < 1, 1)
    # Of cuts that cost the same, the one straight across the middle.
    costs = (crossed + 1) * (1 + abs(places - 0.5)) / np.sqrt(lengths)[:, None]
    angle, place = np.unravel_index(costs.argmin(), costs.shape)
    labels = mask.labels.copy()
    labels[labels > 0] = (inside - point) @ normals[:, angle] < lengths[angle] * places[place]
    return Mask.around(labels, mask.corner)


def _resize(plane: Floats, shape: tuple[int, int]) -> Floats:
    image = Image.fromarray(np.asarray(plane, np.float32))
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BILINEAR))


@kernel
def _cheapest_path(costs: Doubles) -> Longs:
    """Return a column for each row of costs. To change the column costs too."""
    n_rows, n_columns = costs.shape
    totals, origins = costs.copy(), np.zeros(costs.shape, np.int64)
    for row in range(1, n_rows):
        for column in range(n_columns):
            least = np.inf
            for origin in range(max(column - 3, 0), min(column + 4, n_columns)):
                step = abs(column - origin)
                total = totals[row - 1, origin] + _BEND * step * np.sqrt(step)
                if total < least:
                    least, origins[row, column] = total, origin
            totals[row, column] += least
    path = np.full(n_rows, totals[-1].argmin(), np.int64)
    for row in range(n_rows - 1, 0, -1):
        path[row - 1] = origins[row, path[row]]
    return path
