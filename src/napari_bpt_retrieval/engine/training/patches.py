"""From checks to what a network learns from: patches of image, with their true maps."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.images import WORKING_SMALLEST, Plane, Source, Space, open_source
from napari_bpt_retrieval.engine.images.geometry import Window, size_of, window_of
from napari_bpt_retrieval.engine.mask import Mask, intersection, slices_within
from napari_bpt_retrieval.engine.search import Catalogue, Check
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.learning.checks_term import shows_parts
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.unet.network import MOST_ZOOM, Inputs, Output

_RADIUS = 9  # input pixels: the largest disc in the usual object
_SIDE, _CONTEXT = 256, 80  # input pixels: of a patch, and what a turned crop may show beyond it
_MOST_VALUES = 60_000_000  # of all patches; a training could not look at more
_EDGE = 0.4  # of an object's length: this near a frame's edge, one from beyond may lie unlabelled
_RIM = 2  # input pixels round an object, where the depth is low even if another lies there
_MEASURED = 500  # objects, which show the sizes well enough
_SLICE_STEP = 0.3  # of the radius


class CheckSource(NamedTuple):
    """A check, and where its pixels can be read."""

    check: Check
    image: Source
    plane: Plane
    window: Window  # of its image, which the plane shows
    smallest: float
    pixel_scale: float
    slice_spacing: float | None  # in pixels, if it lies in a stack

    @property
    def working_scale(self) -> float:
        return min(WORKING_SMALLEST / self.smallest, 1)


class Patch(NamedTuple):
    """A piece of one check, at the scale of the network's input."""

    check: Check
    features: Floats  # (slices, channels, rows, columns)
    targets: Floats  # (maps, rows, columns), from 0 to 1
    weights: Floats  # the same; 0 where a target is not known
    objects: Sequence[Longs]  # the pixels of each
    known: Longs  # the pixels that are known to be object or background


def open_checks(checks: Sequence[Check], catalogue: Catalogue) -> Iterator[CheckSource]:
    """Yield the checks that can be read: in their own files, or else from their excerpts."""
    index, space = catalogue.index, catalogue.index.space
    for check in sorted(checks, key=lambda c: (c.frame.digest or "", c.plane, c.box)):
        if is_here(check.frame, catalogue):
            item = catalogue.tiles_of(*check.frame.image)[0].record
            source, whole = index.open_source(item.path), (0, 0, *item.image_shape)
            scale, stack = space.pixel_scale(item.pixel_size), index.stacks.of(check.frame.image)
            spacing = stack.spacing_in_pixels if stack else None
            yield CheckSource(check, source, item.plane, whole, item.smallest, scale, spacing)
        elif (excerpt := check.excerpt) and intersection(check.box, excerpt.window):
            picture = space.as_read(excerpt.picture)
            if not picture.colour and space.lacking(picture.channel_names):
                continue
            source = open_source(picture, pixel_size=excerpt.pixel_size)
            scale = space.pixel_scale(excerpt.pixel_size)
            yield CheckSource(check, source, (), excerpt.window, excerpt.smallest, scale, None)


def measure_objects(
    sources: Sequence[CheckSource], classes: Mapping[str, tuple[int, ...]]
) -> tuple[tuple[Output, ...], float]:
    """Return each class's output, and the radius of the largest disc in a usual object."""
    outputs, radii = [], []
    for name, labels in classes.items():
        found = [(m, s.pixel_scale) for s in sources for m in s.check.objects.get(name, ())]
        sizes = [
            (piece.area * scale**2, max(piece.labels.shape) * scale, depths.max() * scale)
            for mask, scale in found[:: len(found) // _MEASURED + 1]
            for piece in _split_wholes(mask, len(labels))
            for depths in [_measure_depths(piece)]
        ]
        areas, lengths, own_radii = np.transpose(sizes)
        low, middle, high = np.quantile(np.log(areas), (0.16, 0.5, 0.84)).tolist()
        outputs.append(Output(labels, middle, (high - low) / 2, float(np.quantile(lengths, 0.9))))
        radii.append(np.median(own_radii))
    return tuple(outputs), float(np.exp(np.log(radii).mean()))


def choose_inputs(
    sources: Sequence[CheckSource], channels: tuple[str, ...], radius: float
) -> Inputs:
    """Choose how pictures are shown, but for their levels, which `fit_levels` then sets."""
    steps = [
        _SLICE_STEP * radius / s.pixel_scale / s.slice_spacing for s in sources if s.slice_spacing
    ]
    slice_step = max(round(np.median(steps)), 1) if steps else 0
    return Inputs(channels, (), 1.0, _RADIUS / radius, slice_step)


def fit_levels(inputs: Inputs, patches: Sequence[Patch]) -> Inputs:
    """Return inputs that centre the patches' features on 0, and give them a spread of 1."""
    values = np.hstack(
        [p.features[0, :, ::3, ::3].reshape(len(inputs.channels), -1) for p in patches]
    )
    deviation = max(float(np.sqrt(values.var(axis=1).sum())), 0.03)
    return inputs._replace(means=tuple(values.mean(axis=1).tolist()), deviation=deviation)


def cut_patches(
    sources: Sequence[CheckSource], inputs: Inputs, outputs: Mapping[str, Output], space: Space
) -> list[Patch]:
    """Cut the checks into patches. Of very many, a random choice is kept, with objects first."""
    cells = [(source, cell) for source in sources for cell in _split_into_cells(source, inputs)]
    n_layers = inputs.n_slices * len(inputs.channels) + 2 * sum(o.n_maps for o in outputs.values())
    sides = np.array([np.multiply(size_of(c), _choose_zoom(s, inputs)) for s, c in cells])
    most = max(int(_MOST_VALUES / n_layers / (sides + 2 * _CONTEXT).prod(axis=1).mean()), 8)
    if len(cells) > most:
        counts = [sum(bool(intersection(c, m.box)) for m in s.check.marks) for s, c in cells]
        chances = np.sqrt(counts) + 0.2
        kept = np.random.default_rng(0).choice(len(cells), most, False, chances / chances.sum())
        cells = [cells[place] for place in sorted(kept)]
    patches = (_cut_patch(source, cell, inputs, outputs, space) for source, cell in cells)
    return [each for each in patches if len(each.known)]


def _choose_zoom(source: CheckSource, inputs: Inputs) -> float:
    """Input pixels to a full-size pixel, as in applying the network."""
    return min(inputs.zoom * source.pixel_scale, MOST_ZOOM * source.working_scale)


def _split_into_cells(source: CheckSource, inputs: Inputs) -> Iterator[Window]:
    box = intersection(source.check.box, source.window) or source.window
    counts = (int(np.ceil(side * _choose_zoom(source, inputs) / _SIDE)) for side in size_of(box))
    rows, columns = (
        list(itertools.pairwise(np.linspace(box[a], box[a + 2], count + 1).astype(int).tolist()))
        for a, count in enumerate(counts)
    )
    return ((top, left, bottom, right) for top, bottom in rows for left, right in columns)


def _cut_patch(
    source: CheckSource, cell: Window, inputs: Inputs, outputs: Mapping[str, Output], space: Space
) -> Patch:
    import torch

    from napari_bpt_retrieval.engine.unet.module import resize

    zoom = _choose_zoom(source, inputs)
    padded = np.add(cell, round(_CONTEXT / zoom) * np.array([-1, -1, 1, 1])).tolist()
    window = intersection(padded, source.window) or cell
    grid = Grid(window, _scale_shape(window, zoom))
    shape = _scale_shape(window, source.working_scale)
    corners = window_of(slices_within(window, source.window))
    features = inputs.read(source.image, source.plane, corners, shape, space)
    features = np.stack([resize(each, grid.shape).numpy() for each in torch.from_numpy(features)])

    maps = [_draw_targets(source, grid, name, output) for name, output in outputs.items()]
    targets, weights = (np.concatenate(each, dtype=np.float32) for each in zip(*maps, strict=True))
    own = [
        m.mask for m in source.check.marks if m.class_name in outputs and intersection(m.box, cell)
    ]
    objects = [pixels for each in own if len(pixels := np.argwhere(grid.reduce(each)))]
    is_own = _fill_box(grid, cell) & weights.any(axis=0)
    return Patch(source.check, features, targets, weights, objects, np.argwhere(is_own))


def _draw_targets(
    source: CheckSource, grid: Grid, name: str, output: Output
) -> tuple[Doubles, Doubles]:
    """Return one class's targets and their weights."""
    targets, weights = np.zeros((2, output.n_maps, *grid.shape))
    if name not in source.check.objects:
        return targets, weights
    masks, box = source.check.objects[name], source.check.box
    parts = np.zeros(grid.shape, np.int64)
    for mask in (each for each in masks if intersection(each.box, grid.window)):
        for whole in _split_wholes(Mask.around(grid.reduce(mask)), len(output.labels)):
            where, depths = slices_within(whole.box, (0, 0, *grid.shape)), _measure_depths(whole)
            inside = whole.labels > 0
            targets[1][where][inside] = (depths[inside] - 0.5) / max(depths.max() - 0.5, 0.5)
            parts[where][inside] = whole.labels[inside]
    margins = _EDGE * output.length / source.pixel_scale * np.not_equal(box, source.window)
    targets[0] = parts > 0
    weights[0] = _fill_box(grid, box + margins * [1, 1, -1, -1]) | (parts > 0)
    weights[1] = np.maximum(weights[0], ndimage.maximum_filter(targets[0], 2 * _RIM + 1))
    if len(output.labels) > 1 and shows_parts(masks):
        targets[2:], weights[2:] = [parts == label for label in output.labels], targets[0]
    return targets, weights


def _split_wholes(mask: Mask, n_labels: int) -> list[Mask]:
    """Return an object as the network sees it: in pieces, if it has parts that lie apart."""
    if n_labels == 1:
        return [mask]
    pieces, count = ndimage.label(mask.labels, np.ones((3, 3)))
    return [Mask.around(mask.labels * (pieces == n + 1), mask.corner) for n in range(count)]


def _measure_depths(mask: Mask) -> Doubles:
    depths: Doubles = ndimage.distance_transform_edt(np.pad(mask.labels > 0, 1))
    return depths[1:-1, 1:-1]


def _fill_box(grid: Grid, box: Sequence[float] | Doubles) -> Bools:
    rows, columns = (
        (box[a] <= places) & (places < box[a + 2])
        for a in (0, 1)
        for places in [grid.window[a] + (np.arange(grid.shape[a]) + 0.5) * grid.step[a]]
    )
    return np.asarray(rows[:, None] & columns)


def _scale_shape(window: Window, factor: float) -> tuple[int, int]:
    rows, columns = (max(round(side * factor), 1) for side in size_of(window))
    return rows, columns
