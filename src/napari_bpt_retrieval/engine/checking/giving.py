"""From what the user gives for a frame, or for a whole image, to checks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import QueryError, StaleHitError
from napari_bpt_retrieval.engine.images import WORKING_SMALLEST, Window, size_of, window_around
from napari_bpt_retrieval.engine.images.label_files import LabelFile, are_labels, label_pieces
from napari_bpt_retrieval.engine.mask import Mask, intersection, numbered_objects
from napari_bpt_retrieval.engine.search import Catalogue, Check, Frame, Hit, ImageKey
from napari_bpt_retrieval.engine.search.checks import Excerpt
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.locating import image_named, is_here, planes_in

FrameLike = Frame | Check | str | os.PathLike[str] | ImageKey

_CONTEXT = 6  # widths of the smallest object, which an excerpt has round its frame
_LONGEST_EXCERPT = 1024  # pixels
_MOST_KEPT_VALUES = 2**27  # of all excerpts, beyond which only drawn frames get one


def resolve_frames(place: FrameLike, catalogue: Catalogue) -> list[Frame]:
    """Return a frame as the collection names it, or else one for each plane of an image."""
    if isinstance(place, Check):
        place = place.frame
    if isinstance(place, Frame):
        whole, box = resolve_frames(place.image, catalogue)[0], tuple(map(int, place.box))
        if whole.plane != tuple(place.plane) or intersection(place.box, whole.box) != box:
            raise QueryError(f"{place} does not lie within one plane of its image.")
        if place.digest not in (None, whole.digest):
            raise StaleHitError(
                f"{whole.image[0]} has changed since this frame was drawn. Take a new one."
            )
        return [replace(whole, box=cast("Window", box), draw=place.draw)]
    path, plane = place if isinstance(place, tuple) else (place, None)
    stacks, shapes = catalogue.index.stacks, catalogue.plane_shapes
    keys = (
        planes_in(path, catalogue)
        if plane is None
        else stacks.planes(image_named(path, plane, catalogue))
    )
    return [Frame(Path(k[0]), k[1], (0, 0, *shapes[k]), None, catalogue.digest_of(k)) for k in keys]


def make_check(frame: Frame, objects: Mapping[str, Sequence[Mask]], catalogue: Catalogue) -> Check:
    """Return the check that has those of a plane's objects which belong to a frame."""
    if not is_here(frame, catalogue):
        raise StaleHitError(
            f"{frame.image[0]} has changed or gone since it was indexed. Index the folder again."
        )
    own = {name: tuple(filter(frame.holds, masks)) for name, masks in objects.items()}
    return Check(frame, own)


def collect_found(frame: Frame, hits: Sequence[Hit], names: Sequence[str]) -> dict[str, list[Mask]]:
    """Return the masks that hits have in a frame's plane, by class."""
    objects: dict[str, list[Mask]] = {name: [] for name in names}
    for hit in hits:
        if hit.stack and hit.stack.path == frame.image[0] and frame.image in hit.stack.slices:
            hit = hit.section(frame.plane[hit.stack.z_axis])
        if hit.image == frame.image and hit.drawn.area:
            objects[hit.class_name].append(hit.drawn)
    return objects


def collect_given(
    frames: Sequence[Frame], labels: Any, regions: Any, search: Search
) -> Iterator[dict[str, list[Mask]]]:
    """Yield the objects in each frame's plane, by class. The frames are of one file."""
    names = list(search.classes)
    if not isinstance(labels, Mapping):
        if len(names) > 1:
            raise QueryError(
                f"Give the labels by class, as a dict. The classes are {', '.join(names)}."
            )
        labels = {names[0]: labels}
    if not labels:
        raise QueryError(f"The labels name no class. The classes are {', '.join(names)}.")
    by_class = {search.request.class_named(name): _open_labels(own) for name, own in labels.items()}
    parts = regions if isinstance(regions, Mapping) else dict.fromkeys(by_class, regions)
    parts = {search.request.class_named(name): _open_labels(own) for name, own in parts.items()}
    for number in range(len(frames)):
        objects = {}  # where a class has no labels, nothing says that it has no objects
        for name, own in by_class.items():
            known = search.classes[name].model.query.labels
            if _are_masks(own):
                objects[name] = _take_sections(own, number, known)
                continue
            plane = _read_plane(own, frames, number, search.catalogue, is_objects=True)
            values = None
            if parts.get(name) is not None and len(known) > 1:
                values = _read_plane(
                    parts[name], frames, number, search.catalogue, is_objects=False
                )
            objects[name] = [_label_parts(mask, values, known) for mask in numbered_objects(plane)]
        yield objects


def add_checks(
    earlier: Sequence[Check], new: Sequence[Check], catalogue: Catalogue
) -> tuple[Check, ...]:
    """Return earlier checks with new ones, which overrule those that they cover."""
    by_image: dict[object, list[Check]] = {}
    for check in earlier:
        by_image.setdefault((check.frame.image, check.frame.digest), []).append(check)
    kept = sum(check.excerpt.picture.values.size for check in earlier if check.excerpt)
    for check in new:
        if check.frame.draw or kept < _MOST_KEPT_VALUES:
            check = replace(check, excerpt=_cut_excerpt(check, catalogue))
            kept += check.excerpt.picture.values.size if check.excerpt else 0
        key = check.frame.image, check.frame.digest
        by_image[key] = _merge_checks(by_image.get(key, []), check)
    return tuple(check for own in by_image.values() for check in own)


def _merge_checks(earlier: Sequence[Check], new: Check) -> list[Check]:
    merged = []
    for check in earlier:
        if check.box == new.box:
            frame = replace(new.frame, draw=check.frame.draw or new.frame.draw)
            new = replace(new, frame=frame, objects={**check.objects, **new.objects})
        elif new.covers(check):  # a drawn frame stays in the sample, with the later word on it
            merged += [new.narrow_to(check)] if check.frame.draw else []
        elif not intersection(check.box, new.box):
            merged.append(check)
        else:
            raise QueryError(
                f"The frame {new.box} of {new.frame.image[0]} overlaps {check.box}, which is "
                "checked. Reopen that one with uncheck, or give new labels for the whole image."
            )
    return [*merged, new]


def _cut_excerpt(check: Check, catalogue: Catalogue) -> Excerpt:
    record = catalogue.tiles_of(*check.frame.image)[0].record
    boxes = np.array([check.box, *(mark.box for mark in check.marks)])
    pad = round(_CONTEXT * record.smallest)
    roomy = (*(boxes[:, :2].min(axis=0) - pad).tolist(), *(boxes[:, 2:].max(axis=0) + pad).tolist())
    window: Window = intersection(roomy, (0, 0, *record.image_shape)) or check.box
    longest = round(_LONGEST_EXCERPT * max(record.smallest / WORKING_SMALLEST, 1))
    if max(size_of(window)) > longest:  # then the part round the middlemost object stands for it
        middle = np.median(boxes, axis=0).astype(int).tolist()
        row, column = (middle[0] + middle[2]) // 2, (middle[1] + middle[3]) // 2
        part = window_around((row, column, row + 1, column + 1), record.image_shape, longest)
        window = intersection(part, window) or part
    picture = catalogue.index.open_source(record.path).read(record.plane, window)
    picture = replace(picture, values=picture.values.copy(), overview=None)
    return Excerpt(picture, window, record.smallest, record.pixel_size)


def _are_masks(labels: Any) -> bool:
    return isinstance(labels, list | tuple) and all(isinstance(each, Mask) for each in labels)


def _take_sections(masks: Sequence[Mask], z: int, labels: Sequence[int]) -> list[Mask]:
    """Return flat masks, or what volumes have in a slice. A value that is no label is the first."""
    flat = (mask.section(z) if mask.labels.ndim == 3 else mask for mask in masks)
    return [
        Mask(mask.box, np.where(np.isin(mask.labels, [0, *labels]), mask.labels, labels[0]))
        for mask in flat
        if mask.area
    ]


def _open_labels(labels: Any) -> Any:
    if labels is None or hasattr(labels, "shape") or _are_masks(labels):
        return labels
    return LabelFile(labels) if isinstance(labels, str | os.PathLike) else np.asarray(labels)


def _read_plane(
    labels: Any, frames: Sequence[Frame], number: int, catalogue: Catalogue, *, is_objects: bool
) -> NDArray[Any]:
    """Return the labels of one frame's plane, given those of that plane or of all the frames'."""
    (path, plane), shape = frames[number].image, catalogue.plane_shapes[frames[number].image]
    if isinstance(labels, LabelFile):
        info = catalogue.index.open_source(path).info(plane)
        if len(frames) == 1 and len(labels.shape) == 2:
            info = replace(info, plane=())
        return labels.read(info, as_pieces=is_objects)
    given, stacked = tuple(labels.shape), tuple(labels.shape[:-2])
    if given[-2:] != shape or int(np.prod(stacked)) != len(frames):
        wanted = shape if len(frames) == 1 else (len(frames), *shape)
        raise QueryError(
            f"The labels for {path} have the shape {given}, but it has the shape {wanted}. "
            "Give labels of the image's full size, also for a frame."
        )
    values = np.asarray(labels[np.unravel_index(number, stacked)] if stacked else labels)
    if not are_labels(values):
        raise QueryError(f"The labels for {path} must be whole numbers, with 0 for the background.")
    is_binary = values.dtype == bool or (values.dtype == np.uint8 and not (values % 255).any())
    return label_pieces(values > 0) if is_binary and is_objects else values.astype(np.int32)


def _label_parts(mask: Mask, regions: NDArray[Any] | None, labels: Sequence[int]) -> Mask:
    """Give an object's pixels the query's labels. Those in no region get the first."""
    values = np.full(mask.labels.shape, labels[0], np.min_scalar_type(max(labels)))
    if regions is not None:
        own = Mask((0, 0, *regions.shape), regions).within(mask.box) * (mask.labels > 0)
        if unknown := set(np.unique(own).tolist()) - {0, *labels}:
            raise QueryError(
                f"The regions have the value {min(unknown)}, but the query's labels are "
                f"{', '.join(map(str, labels))}."
            )
        values[own > 0] = own[own > 0]
    return Mask(mask.box, values * (mask.labels > 0))
