"""Keep as layers: editable copies of hits, whose edits become the marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.images import stored_window, turned_shape, upright
from napari_bpt_retrieval.plugin.layers.images import ImageLayers
from napari_bpt_retrieval.plugin.layers.placement import as_arguments, frame, world_matrix
from napari_bpt_retrieval.plugin.layers.roles import colormap, tag
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.kept_masks import KeptMasks
from napari_bpt_retrieval.plugin.model.session import Excerpt, Session


@dataclass(eq=False)
class _Kept:
    """A kept layer, and what its values stand for."""

    layer: Labels
    masks: KeptMasks
    orientation: int
    table: object = None
    colours: object = None

    def plane(self) -> Any:
        """The layer's pixels, upright, as a view."""
        data = self.layer.data
        return upright(data.reshape(data.shape[-2:]), self.orientation)


class KeptLayers:
    """Makes the copies, and keeps them and the marks in step."""

    def __init__(self, viewer: ViewerModel, session: Session, images: ImageLayers) -> None:
        self._viewer, self._session, self._images = viewer, session, images
        self._kept: list[_Kept] = []
        session.search_ended.connect(self._let_go)
        session.marks.changed.connect(self._show_marks)
        session.review.changed.connect(self._show_features)
        session.classes.restyled.connect(self._on_restyled)

    def keep(self) -> None:
        """Keep the selected hit and the accepted ones in its image, or all that are on show."""
        review, grade_of = self._session.review, self._session.marks.grade_of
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
        place = excerpt.image, excerpt.window
        kept = next((k for k in self._kept if (k.masks.image, k.masks.window) == place), None)
        if kept is None or kept.layer not in self._viewer.layers:
            self._kept.append(kept := self._new_layer(excerpt))
        kept.masks.add(kept.plane(), hits)
        self._show_features()
        kept.layer.refresh()
        kept.layer.selected_label = kept.masks.value_of(self._session.review.selected)
        self._viewer.layers.selection.active = kept.layer
        frame(self._viewer, [kept.layer])

    def _new_layer(self, excerpt: Excerpt) -> _Kept:
        """On the searched layer if that is open, and else on a copy of the image."""
        (path, plane), library = excerpt.image, self._session.library
        group = self._images.named(path) if library.folder is None else None
        view = group and self._images.pixels(group).view(library.settings.axes)
        if group and view and view.fits:
            position, orientation = view.position_of(plane), view.orientation
            window = stored_window(excerpt.window, view.source.info(plane).shape, orientation)
            offset = (*position, *window[:2])
        else:
            group = self._images.show(excerpt.picture, Path(path).stem)
            position, orientation, offset = (), 1, (0, 0)
        shape = (1,) * len(position) + turned_shape(excerpt.picture.shape, orientation)
        matrix = world_matrix(group[0], offset)
        layer = self._viewer.add_labels(
            np.zeros(shape, np.uint16),
            name=f"hits in {Path(path).stem}",
            opacity=0.45,
            units=group[0].units,
            metadata=tag("kept", file=path, plane=plane, window=excerpt.window),
            **as_arguments(matrix),
        )
        dims = self._viewer.dims
        for axis, world in enumerate(matrix[: len(position), -1], dims.ndim - layer.ndim):
            dims.set_point(axis, world)
        masks = KeptMasks(excerpt.image, excerpt.digest, excerpt.window, self._session.marks)
        return _Kept(layer, masks, orientation)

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
        self._kept = []
