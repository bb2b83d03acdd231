"""Keeps the query in step with the Labels layers that hold its examples."""

from functools import partial
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers
from napari_bpt_retrieval.plugin.layers.outlines import Outlines
from napari_bpt_retrieval.plugin.layers.painted import PaintedLayer
from napari_bpt_retrieval.plugin.layers.roles import colormap, query_colormap, role_of
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.drafts import Draft
from napari_bpt_retrieval.plugin.model.picker import Picked
from napari_bpt_retrieval.plugin.model.session import EarlierQuery, Session


class QueryLayers:
    """Reads each example off its layer, and turns clicks on it into paint."""

    def __init__(self, viewer: ViewerModel, session: Session, images: ImageLayers) -> None:
        self.painted: dict[Draft, PaintedLayer] = {}
        self._viewer, self._session, self._images = viewer, session, images
        self._query = session.query
        self._outlines = Outlines(viewer)
        #: For each layer of an earlier query: that query, and all its examples.
        self._earlier: dict[Labels, tuple[EarlierQuery, dict[Draft, PaintedLayer]]] = {}
        self._query.changed.connect(self._show)
        self._query.ending.connect(self._forget)
        session.classes.removed.connect(self._on_class_removed)
        session.classes.restyled.connect(self._on_restyled)

    @property
    def active(self) -> PaintedLayer | None:
        return self.painted.get(self._query.active) if self._query.active else None

    def candidates(self) -> list[Labels]:
        """The layers that could be the query."""
        return [
            layer
            for layer in self._viewer.layers
            if isinstance(layer, Labels) and role_of(layer) in (None, "query")
        ]

    def use(self, labels: Labels) -> None:
        """Turn to this layer if it is one of the examples, and else make it the query."""
        if self._draft_of(labels) is None and labels in self._earlier:
            self._take_up(*self._earlier[labels])
        if self._draft_of(labels) is None:
            group = self._images.under(labels)
            if group is None:
                self._session.notices.error("query", "Open the image that this paint belongs to.")
                return
            self._query.start_over()
            self.add(labels, group)
        labels.visible = True
        self._viewer.layers.selection.active = labels

    def use_likeliest(self) -> None:
        """With no query yet, take the selected Labels layer, or else the topmost."""
        candidates, selected = self.candidates(), self._viewer.layers.selection.active
        if candidates and not self.painted:
            self.use(selected if selected in candidates else candidates[-1])

    def add(self, labels: Labels, group: Group) -> Draft:
        """Make a layer an example of the current class."""
        painted = PaintedLayer(labels, group[0], self._images, self._session.classes.current)
        draft = self._query.add(painted.read(group, None))
        self.painted[draft] = painted
        self._show()
        return draft

    def drop_unpainted(self) -> None:
        """Remove the layers that the dock has made, and that nothing was painted in."""
        for draft, painted in list(self.painted.items()):
            if (
                painted.is_ours
                and not draft.painting.colours
                and painted.labels in self._viewer.layers
            ):
                self._viewer.layers.remove(painted.labels)
        self.sync()

    def sync(self) -> None:
        self._earlier = {k: each for k, each in self._earlier.items() if k in self._viewer.layers}
        for draft, painted in list(self.painted.items()):
            group = self._images.group_of(painted.image)
            if group is None or painted.labels not in self._viewer.layers:
                del self.painted[draft]
                self._session.picker.forget()
                self._query.remove(draft)
                continue
            painted.follow_image()
            painting = painted.read(group, draft.painting)
            if painting is not draft.painting:
                self._query.repaint(draft, painting)
        self._draw_outlines()

    def follow_selection(self) -> None:
        layer = self._viewer.layers.selection.active
        if layer is not None and (draft := self._draft_of(layer)):
            self._query.activate(draft, layer.selected_label or self._query.label)

    def select_region(self, label: int) -> None:
        """Put the brush of the active example on a region."""
        self._query.select_label(label)
        if self.active:
            self._viewer.layers.selection.active = self.active.labels

    def set_fill(self, label: int, colour: Colour) -> None:
        """Give a region of a sketch its colour."""
        if self.active and self.active.is_sketch:
            layer = self.active.labels
            values = range(1, max(label + 1, len(layer.colormap.colors)))
            layer.colormap = colormap({v: self.active.colour(v) for v in values} | {label: colour})

    def click(self, world: Any) -> None:
        """Pick the object at this point, if the click was meant for the query."""
        draft, painted, selected = self._query.active, self.active, self._viewer.layers.selection
        if draft is None or painted is None or not painted.is_ours or painted.is_sketch:
            return
        if painted.labels.ndim > 2:  # a whole volume is there already, and is mended by the brush
            return
        group, point = self._images.group_of(painted.image), painted.pixel_at(world)
        if group is None or point is None or not painted.labels.visible:
            return
        if selected.active not in (painted.labels, *group) or selected.active.mode != "pan_zoom":
            return
        label = self._query.label
        brush, was_painted = painted.brush(label), label in draft.painting.colours

        def paint(mask: Picked) -> None:
            if was_painted and not _touches(mask, draft.painting.paint == label):
                # A click on another object shows the same thing again. It is no further part.
                self._session.tuning.adopt_pieces_as_examples()
            brush(mask)
            if not was_painted:
                draft.picked.add(label)
            self.sync()

        selected.active = painted.labels  # where Ctrl+Z goes
        opener = partial(painted.canvas(group).open, self._session.library.collection)
        self._session.picker.pick(opener, point, paint)

    def close(self) -> None:
        self._outlines.remove()

    def _draft_of(self, layer: Layer) -> Draft | None:
        return next((draft for draft, each in self.painted.items() if each.labels is layer), None)

    def _forget(self) -> None:
        painted, self.painted = self.painted, {}
        for each in painted.values():
            self._put_away(each)
            if self._session.earlier and each.labels in self._viewer.layers:
                self._earlier[each.labels] = self._session.earlier, painted

    def _take_up(self, earlier: EarlierQuery, examples: dict[Draft, PaintedLayer]) -> None:
        self._session.take_up(earlier)
        for old, painted in examples.items():
            group = self._images.group_of(painted.image)
            if group and painted.labels in self._viewer.layers:
                self._session.classes.select(old.object_class)
                painted.labels.visible = True
                draft = self.add(painted.labels, group)
                draft.choice, draft.picked = old.choice, old.picked

    def _put_away(self, painted: PaintedLayer) -> None:
        if painted.is_ours and painted.labels.data.any():
            painted.labels.visible = False
        elif painted.is_ours and painted.labels in self._viewer.layers:
            self._viewer.layers.remove(painted.labels)

    def _on_class_removed(self, gone: ObjectClass) -> None:
        for draft in [draft for draft in self.painted if draft.object_class is gone]:
            self._put_away(self.painted.pop(draft))
        self._draw_outlines()

    def _on_restyled(self, restyled: ObjectClass, old_name: str) -> None:
        for painted in self.painted.values():
            if painted.object_class is restyled and painted.is_ours and not painted.is_sketch:
                painted.labels.colormap = query_colormap(restyled.colour)
                if restyled.name != old_name:
                    painted.labels.name = f"{restyled.name} on {painted.image.name}"

    def _show(self) -> None:
        if self.active and self.active.labels.selected_label not in (0, self._query.label):
            self.active.labels.selected_label = self._query.label
        self._draw_outlines()

    def _draw_outlines(self) -> None:
        """Outline the example in hand, and any other that is not searched just as it is painted."""
        self._outlines.show(
            [
                (painted.image, draft, reading)
                for draft, painted in self.painted.items()
                for reading in [draft.reading(self._query.exact)]
                if draft.painting.colours
                and (draft is self._query.active or (reading and not reading.is_exact))
            ]
        )


def _touches(mask: Picked, other: Picked) -> bool:
    from scipy import ndimage

    return bool((ndimage.binary_dilation(mask, np.ones((3, 3))) & other).any())
