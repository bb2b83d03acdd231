"""What the canvas shows of the search: a part of one image, with the outlines of its hits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_bpt_retrieval import Collection, Hit, Mask
from napari_bpt_retrieval.frontend import ImageKey, OverlapRule, Stack
from napari_bpt_retrieval.images import Window, fitted_shape, size_of, window_around
from napari_bpt_retrieval.plugin.model.findings import Preview, Searched, Sides
from napari_bpt_retrieval.plugin.model.outlining import Figure, outline, rasterise
from napari_bpt_retrieval.plugin.model.pictures import backdrop, z_scale
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.sheet import Point
from napari_bpt_retrieval.plugin.model.state import State, Step

#: The preview has at most this many pixels a side, so that it swaps quickly: for one hit, and
#: for all in an image, where the user zooms in to look for missed ones.
LONGEST_SIDE, LONGEST_WHOLE_SIDE = 900, 2048
#: A small hit is shown with at least this many times its own extent, and this many pixels.
CONTEXT, LEAST_CONTEXT = 2.5, 128
_MOST_VOXELS = 2**26  # of a turned view, which napari sends to the graphics card whole
_SIDE_DEPTH, _SIDE_GAP = 0.75, 0.02  # of the window: the most that a side view takes, and its gap
_GUIDE, _GUIDE_WIDTH = (150, 125, 40), 3


def plan_preview(state: State) -> Job | None:
    outcome, view, own = state.outcome, state.view, state.checking
    image, stack, sheet = view.image, state.stack, own.sheet if view.step is Step.CHECK else None
    if outcome is None or image is None or (view.step is Step.CHECK and sheet is None):
        return None
    is_whole = state.all_in_image or not view.step.is_review
    focus = None if is_whole or view.selected is None else view.selected.window
    marks, is_turned = state.corrections.by_image.get(image), state.is_turned and stack is not None
    source: object = (image, outcome, marks)
    if sheet or (view.step is Step.RANKING and not is_whole):
        source = None
    elif view.step is Step.QUESTIONS and state.count:  # the outlines around one stay as they are
        source = image, view.selected

    def work(ticket: Ticket) -> Preview:
        collection, earlier = outcome.collection, state.preview
        collection.image(*image).check_current()
        if earlier and source and earlier.source == source:
            hits = earlier.hits
        else:
            hits = _find_hits(state, outcome, image, ticket) if source else ()
        window, shape = _choose_window(collection, image, focus)
        if sheet:
            window = sheet.flat_window
            shape = fitted_shape(size_of(window), LONGEST_WHOLE_SIDE)
        figures = _make_figures(state, hits, is_whole)
        flat = [cut for each in figures if (cut := _cut(each, 0, view.z))]
        labels = rasterise(flat, window, shape)
        box = () if sheet is None or sheet.is_whole else np.reshape(sheet.frames[0].box, (2, 2))
        trace = [(np.add(each[-2:], 0.5) - window[:2]) / size_of(window) for each in own.trace]
        outlines = outline(flat, labels, trace, [(c - window[:2]) / size_of(window) for c in box])
        if stack and is_turned and not sheet:
            shape = fitted_shape(shape, math.isqrt(_MOST_VOXELS // stack.depth))
            whole = (0, *window[:2], stack.depth, *window[2:])
            labels = rasterise(figures, whole, (stack.depth, *shape))
        channels = backdrop(collection, image, stack, window, shape)
        picture = image, stack, view.z, window, channels
        drawn = hits, source, figures, labels, outlines
        preview = Preview(*picture, *drawn, view.shows_example, sheet, view.framing)
        if stack is None or is_turned or view.step is Step.EXAMPLE:
            return preview
        return _place_sides(preview, stack, z_scale(stack, state.current.settings.z_spacing))

    def show(state: State, preview: Preview) -> State:
        state, hit = state.but(preview=preview), state.view.selected
        if hit is None or state.step is not Step.RESULT:
            return state
        same = (each for each in preview.hits if each.drawn.iou(hit.drawn) > OverlapRule.near_copy)
        return state.with_view(selected=next(same, None))  # learning may have changed its outline

    selected = view.selected and view.selected.key
    shown = image, view.z, view.step, view.framing, view.shows_example, is_whole, is_turned
    drawn = source, selected, marks, state.palettes, sheet, own.objects, own.selected, own.trace
    # A drag redraws as often as it can, and never drops a picture that is nearly done.
    basis = sheet if own.trace else None
    key = outcome.version, shown, drawn
    return Job(work, show, key, (), basis, "stale", lambda state, _: state.but(preview=None))


def plan_next_picture(state: State) -> Job | None:
    """Read the next question's picture and draw its masks ahead. Showing it tells of any error."""
    coming = (*state.waiting, *state.view.next_page)
    hit = next((each for each in coming if each is not state.view.selected), None)
    if hit is None or state.outcome is None:
        return None
    collection = state.outcome.collection

    def work(_: Ticket) -> None:
        window, shape = _choose_window(collection, hit.image, hit.window)
        backdrop(collection, hit.image, hit.stack, window, shape)
        _make_figures(state, state.count.by_image.get(hit.image, ()) if state.count else (), False)

    return Job(work, key=(hit, state.count), after=("preview",), topic=None)


def plan_sides(state: State) -> Job | None:
    """Cut the stack through the selected object, or else through the middle of the window."""
    preview, outcome = state.preview, state.outcome
    if outcome is None or preview is None or preview.stack is None or not preview.side_windows:
        return None
    window, stack = preview.window, preview.stack
    hit, mark = state.view.selected, state.checking.selected
    mask = hit.drawn if hit else mark.mask if mark else None

    def work(_: Ticket) -> Sides:
        middle = mask.centroid[-2:] if mask else np.add(window[:2], window[2:]) / 2
        point = tuple(np.clip(middle, window[:2], np.subtract(window[2:], 1)).astype(int).tolist())
        cuts = _cut_through(outcome.collection, stack, window, preview.side_slices, point)
        under, beside = (_draw_side(preview, cuts[axis], point, axis) for axis in (0, 1))
        return Sides((stack, preview.side_windows), [under, beside.swapaxes(0, 1).copy()])

    return Job(work, lambda state, sides: state.but(sides=sides), preview, ("preview",), topic=None)


def _find_hits(state: State, outcome: Searched, image: ImageKey, ticket: Ticket) -> Sequence[Hit]:
    """What an image holds, with the verdicts that the search has yet to learn."""
    if state.count and (state.is_counted or state.step is Step.QUESTIONS):
        return state.count.by_image.get(image, ())
    found = outcome.results.rerun(within=[image], stop=ticket.stop).found(stop=ticket.stop)
    marks = state.corrections.by_image.get(image, ())
    return [hit for hit in found.reviewed(marks) if hit.image == image]


def _make_figures(state: State, hits: Sequence[Hit], is_whole: bool) -> list[Figure]:
    def figure(mask: Mask, class_name: str | None, grade: float, *looks: bool) -> Figure:
        palette, own = state.palette(class_name), state.spec.find_class(class_name).colour
        labels = sorted(set(np.unique(mask.labels).tolist()) - {0})
        return Figure(mask, {label: palette.get(label, own) for label in labels}, grade, *looks)

    own, selected, corrections = state.checking, state.view.selected, state.corrections
    if (sheet := own.sheet) and state.step is Step.CHECK:
        return [
            figure(mark.mask, mark.class_name, 0, mark is own.selected, not sheet.holds(mark))
            for mark in sorted(own.objects, key=lambda each: -each.mask.area)
        ]
    others = [hit for hit in hits if selected is None or hit.key != selected.key]
    stands_out = bool(others) or state.step is not Step.RANKING
    return [
        figure(
            hit.drawn,
            corrections.class_of(hit),
            corrections.grade_of(hit) or hit.grade * hit.is_checked,
            hit is selected and stands_out,
            hit is not selected and not is_whole,
        )
        for hit in [*others, *filter(None, [selected])]
    ]


def _cut(figure: Figure, axis: int, place: int) -> Figure | None:
    """A volume's figure in one plane, if it reaches that. A flat figure stays as it is."""
    box, labels = figure.mask.box, figure.mask.labels
    if labels.ndim == 2:
        return figure
    if not box[axis] <= place < box[axis + 3]:
        return None
    flat = tuple(end for number, end in enumerate(box) if number % 3 != axis)
    return replace(figure, mask=Mask(flat, labels.take(place - box[axis], axis)))


def _choose_window(
    collection: Collection, key: ImageKey, focus: Window | None
) -> tuple[Window, tuple[int, int]]:
    """The window to show, which is round `focus` or whole, and its size on show."""
    shape = collection.image(*key).shape
    if focus is None:
        return (0, 0, *shape), fitted_shape(shape, LONGEST_WHOLE_SIDE)
    # Few sizes, because napari swaps a picture three times as fast if its size stays.
    side = LEAST_CONTEXT
    while side < CONTEXT * max(size_of(focus)):
        side *= 2
    window = window_around(focus, shape, side if 1.5 * side < max(shape) else max(shape))
    return window, fitted_shape(size_of(window), LONGEST_SIDE)


def _place_sides(preview: Preview, stack: Stack, spacing: float) -> Preview:
    """Place the side views under and beside the window. Of a deep stack they show a part."""
    top, left, bottom, right = preview.window
    side = max(size_of(preview.window))
    count = min(stack.depth, max(2, int(_SIDE_DEPTH * side / spacing)))
    # In steps of half the part, so that moving the slider seldom has the stack read again.
    first = min(max(0, (round(2 * preview.z / count) - 1) * count // 2), stack.depth - count)
    near = math.ceil(_SIDE_GAP * side)
    far = near + math.ceil(count * spacing)
    windows = (bottom + near, left, bottom + far, right), (top, right + near, bottom, right + far)
    return replace(preview, side_windows=windows, side_slices=range(first, first + count))


@lru_cache(1)
def _cut_through(
    collection: Collection, stack: Stack, window: Window, slices: range, point: tuple[int, ...]
) -> list[NDArray[np.uint8]]:
    """The row and the column through a point of a window, in each of some slices, as RGB."""
    shape = fitted_shape(size_of(window), LONGEST_SIDE)
    y, x = (np.subtract(point, window[:2]) * shape // size_of(window)).tolist()
    pictures = (collection.image(*stack.slices[z]).display(window, shape) for z in slices)
    return list(map(np.stack, zip(*((p[y].copy(), p[:, x].copy()) for p in pictures), strict=True)))


def _draw_side(preview: Preview, cut: NDArray[np.uint8], point: Point, axis: int) -> Any:
    """Outline a cut at `point` on one axis, with the slices going down, and mark the other cuts."""
    slices, (start, end) = preview.side_slices, preview.window[1 - axis :: 2]
    shape = fitted_shape((size_of(preview.side_windows[axis])[axis], end - start), LONGEST_SIDE)
    volumes = (each for each in preview.figures if each.mask.labels.ndim == 3)
    figures = [own for each in volumes if (own := _cut(each, axis + 1, point[axis]))]
    labels = rasterise(figures, (slices.start, start, slices.stop, end), shape)
    lines = Image.fromarray(outline(figures, labels))
    picture = Image.fromarray(cut).resize(lines.size, Image.Resampling.BILINEAR)
    rgb = np.array(Image.composite(lines.convert("RGB"), picture, lines))
    at = (slices.index(preview.z) + 0.5) / len(slices), (point[1 - axis] - start) / (end - start)
    row, column = np.multiply(at, rgb.shape[:2]).astype(int)
    rgb[row : row + _GUIDE_WIDTH] = rgb[:, column : column + _GUIDE_WIDTH] = _GUIDE
    return rgb
