"""Keeps the query in step with the Labels layers that hold its examples."""

from functools import partial
from typing import Any

from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_bpt_retrieval.engine.export import Colour
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers
from napari_bpt_retrieval.plugin.layers.outlines import Outlines
from napari_bpt_retrieval.plugin.layers.painted import PaintedLayer
from napari_bpt_retrieval.plugin.layers.roles import colormap, role_of
from napari_bpt_retrieval.plugin.model.drafts import Draft
from napari_bpt_retrieval.plugin.model.picker import Picked
from napari_bpt_retrieval.plugin.model.session import Session


class QueryLayers:
    def __init__(self, viewer: ViewerModel, session: Session, images: ImageLayers) -> None:
        self.painted: dict[Draft, PaintedLayer] = {}
        self._viewer, self._session, self._images = viewer, session, images
        self._query = session.query
        self._outlines = Outlines(viewer)
        self._query.changed.connect(self._show)
        self._query.ending.connect(self._forget)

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

    def add(self, labels: Labels, group: Group) -> None:
        painted = PaintedLayer(labels, group[0], self._images)
        self.painted[self._query.add(painted.read(group, None))] = painted
        self._show()

    def sync(self) -> None:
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
        group, point = self._images.group_of(painted.image), painted.pixel_at(world)
        if group is None or point is None or not painted.labels.visible:
            return
        if selected.active not in (painted.labels, *group) or selected.active.mode != "pan_zoom":
            return
        label = self._query.label
        brush, was_painted = painted.brush(label), label in draft.painting.colours

        def paint(mask: Picked) -> None:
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
            if each.is_ours and each.labels.data.any():
                each.labels.visible = False
            elif each.is_ours and each.labels in self._viewer.layers:
                self._viewer.layers.remove(each.labels)

    def _show(self) -> None:
        if self.active and self.active.labels.selected_label not in (0, self._query.label):
            self.active.labels.selected_label = self._query.label
        self._draw_outlines()

    def _draw_outlines(self) -> None:
        self._outlines.show(
            [
                (painted.image, draft, draft.reading(self._query.exact))
                for draft, painted in self.painted.items()
            ]
        )
