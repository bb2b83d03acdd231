"""Keep as layers: editable copies of hits, whose edits become the marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels

from napari_bpt_retrieval import Hit, ImageKey
from napari_bpt_retrieval.images import size_of, stored_window, turned_shape, upright, window_around
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers
from napari_bpt_retrieval.plugin.layers.placement import as_arguments, frame, world_matrix
from napari_bpt_retrieval.plugin.layers.roles import colormap, tag
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.kept_masks import KeptMasks
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Excerpt, Session
from napari_bpt_retrieval.plugin.model.stack_picture import StackPicture

#: A kept layer has at most this many voxels, which take 256 MB.
MOST_VOXELS = 2**27


@dataclass(eq=False)
class _Kept:
    """A kept layer, and what its values stand for."""

    layer: Labels
    masks: KeptMasks
    orientation: int
    table: object = None
    colours: object = None

    def plane(self) -> Any:
        """The layer's pixels or voxels, upright, as a view."""
        data = self.layer.data
        if len(self.masks.shape) == 3:
            return data.reshape(data.shape[-3:])
        return upright(data.reshape(data.shape[-2:]), self.orientation)


class KeptLayers:
    """Makes the copies, and keeps them and the marks in step."""

    def __init__(self, viewer: ViewerModel, session: Session, images: ImageLayers) -> None:
        self._viewer, self._session, self._images = viewer, session, images
        self._kept: list[_Kept] = []
        self._stacks: dict[ImageKey, Group] = {}
        session.search_ended.connect(self._let_go)
        session.marks.changed.connect(self._show_marks)
        session.review.changed.connect(self._show_features)
        session.classes.restyled.connect(self._on_restyled)

    def keep(self) -> None:
        """Keep the selected hit and the accepted ones in its image, or all that are on show."""
        review, grade_of = self._session.review, self._session.marks.grade_of
        if review.step is Step.CHECK:  # its objects are in a layer already
            return
        hits = [
            hit
            for hit in {hit.key: hit for hit in (*review.in_image, *review.on_show)}.values()
            if hit is review.selected
            or grade_of(hit.key) > 0
            or (review.shows_whole_image and not grade_of(hit.key))
        ]
        self._session.excerpt(lambda excerpt: self._add(excerpt, hits))

    def sync(self, edited: Sequence[Labels]) -> None:
        """Turn the user's edits of these layers into marks."""
        self._kept = [kept for kept in self._kept if kept.layer in self._viewer.layers]
        for kept in self._kept:
            if kept.layer in edited and kept.plane().shape == kept.masks.shape:
                new = self._session.classes.current.name, self._session.query.label_for_missed
                for mark in kept.masks.read_edits(kept.plane(), *new):
                    self._session.review.select_when_listed(mark.key)
        self._show_features()

    def _add(self, excerpt: Excerpt, hits: Sequence[Hit]) -> None:
        box = _box_to_keep(excerpt, self._session.review.selected)
        hits = [hit for hit in hits if not excerpt.stack or _holds(box, hit.box)]
        place = excerpt.image, box
        kept = next((k for k in self._kept if (k.masks.image, k.masks.window) == place), None)
        if kept is None or kept.layer not in self._viewer.layers:
            self._kept.append(kept := self._new_layer(excerpt, box))
        kept.masks.add(kept.plane(), hits)
        self._show_features()
        kept.layer.refresh()
        kept.layer.selected_label = kept.masks.value_of(self._session.review.selected)
        self._viewer.layers.selection.active = kept.layer
        frame(self._viewer, [kept.layer])

    def _new_layer(self, excerpt: Excerpt, box: tuple[int, ...]) -> _Kept:
        """On the searched layer if that is open, and else on a copy of the image."""
        (path, plane), library = excerpt.image, self._session.library
        group = self._images.named(path) if library.folder is None else None
        view = group and self._images.pixels(group).view(library.settings.axes)
        if stack := excerpt.stack:
            # The layer's last slider is z, unless the axes setting says otherwise.
            if (
                group
                and view
                and view.sliders[-1:] == (stack.stack.depth,)
                and view.orientation == 1
            ):
                position = view.position_of(stack.stack.plane_at(0))[:-1]
            else:
                group, position = self._stack_on_show(excerpt.image, stack), ()
            orientation, offset = 1, (*position, *box[:3])
        elif group and view and view.fits:
            position, orientation = view.position_of(plane), view.orientation
            window = stored_window(excerpt.window, view.source.info(plane).shape, orientation)
            offset = (*position, *window[:2])
        else:
            group = self._images.show(excerpt.picture, Path(path).stem)
            position, orientation, offset = (), 1, (0, 0)
        masks = KeptMasks(excerpt.image, excerpt.digest, box, self._session.marks)
        size = masks.shape if stack else turned_shape(excerpt.picture.shape, orientation)
        shape = (1,) * len(position) + size
        matrix = world_matrix(group[0], offset)
        layer = self._viewer.add_labels(
            np.zeros(shape, np.uint16),
            name=f"hits in {Path(path).stem}",
            opacity=0.45,
            units=group[0].units,
            metadata=tag("kept", file=path, plane=plane, window=box),
            **as_arguments(matrix),
        )
        dims = self._viewer.dims
        for axis, world in enumerate(matrix[: len(position), -1], dims.ndim - layer.ndim):
            dims.set_point(axis, world)
        if stack:
            self._images.go_to_slice(group[0], stack.z)
        return _Kept(layer, masks, orientation)

    def _stack_on_show(self, image: ImageKey, stack: StackPicture) -> Group:
        group = self._stacks.get(image)
        if group is None or self._images.group_of(group[0]) != group:
            group = self._stacks[image] = self._images.show(stack, Path(image[0]).stem)
        return group

    def _show_marks(self) -> None:
        for kept in self._kept:
            if kept.plane().shape == kept.masks.shape and kept.masks.follow_marks(kept.plane()):
                kept.layer.refresh()
        self._show_features()

    def _show_features(self) -> None:
        review, colour_of = self._session.review, self._session.query.colour_of
        for kept in self._kept:
            table = kept.masks.table((*review.rows, *review.in_image))
            if repr(table) != kept.table:  # as text, since an unknown distance is NaN
                kept.table = repr(table)
                kept.layer.features = {"index": table["label"], **table}
            regions = zip(table["label"], table["class"], table["region"], strict=True)
            shown = {value: colour_of(name, label) for value, name, label in regions}
            if shown != kept.colours:
                kept.colours, kept.layer.colormap = shown, colormap(shown)

    def _on_restyled(self, restyled: ObjectClass, old_name: str) -> None:
        for kept in self._kept:
            kept.masks.rename_class(old_name, restyled.name)
        self._show_features()

    def _let_go(self) -> None:
        self._kept, self._stacks = [], {}


def _box_to_keep(excerpt: Excerpt, selected: Hit | None) -> tuple[int, ...]:
    """The excerpt's window. Of a stack it is all, or of a huge one the part round the selection."""
    if excerpt.stack is None:
        return excerpt.window
    stack = excerpt.stack.stack
    side = math.isqrt(MOST_VOXELS // stack.depth)
    if stack.depth * math.prod(stack.shape) <= MOST_VOXELS:
        side = max(stack.shape)
    focus = selected.window if selected else (0, 0, 1, 1)
    top, left, bottom, right = window_around(focus, stack.shape, max(side, *size_of(focus)))
    return 0, top, left, stack.depth, bottom, right


def _holds(outer: tuple[int, ...], box: tuple[int, ...]) -> bool:
    return bool(np.all(np.less_equal(outer[:3] + box[3:], box[:3] + outer[3:])))
