"""Keeps the query in step with the Labels layers that hold its examples."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels
from scipy import ndimage

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.images import (
    Colour,
    fitted_shape,
    reorient,
    size_of,
    window_around,
)
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers
from napari_bpt_retrieval.plugin.layers.painted import PaintedLayer, Picked
from napari_bpt_retrieval.plugin.layers.placement import plane_matrix, window_matrix
from napari_bpt_retrieval.plugin.layers.roles import (
    colormap,
    keep_selection,
    query_style,
    raise_above_images,
    role_of,
    tag,
)
from napari_bpt_retrieval.plugin.model import archive, examples, tuning
from napari_bpt_retrieval.plugin.model.drafts import Meaning
from napari_bpt_retrieval.plugin.model.outlining import stamp
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State

#: Of an outline's layer. Contours are slow to draw, and too thin to see on a large image.
_OUTLINE_SIDE = 600


class QueryLayers:
    """Reads each example off its layer, which is its draft's key, and turns clicks into paint."""

    def __init__(self, viewer: ViewerModel, session: Session, images: ImageLayers) -> None:
        self._outlines = Outlines(viewer)
        #: Makes what the last click has outlined some sizes larger, or smaller.
        self.resize: Callable[[int], None] = lambda _: None
        self._viewer, self._session, self._images = viewer, session, images
        self._painted: dict[Any, PaintedLayer] = {}  # also those of earlier queries
        self._ended: dict[Any, State] = {}

    @property
    def active(self) -> PaintedLayer | None:
        draft = self._session.state.query.active
        return self._painted[draft.key] if draft else None

    @property
    def painted(self) -> list[PaintedLayer]:
        return [self._painted[draft.key] for draft in self._session.state.query.drafts]

    def candidates(self) -> list[Labels]:
        """The layers that could be the query."""
        own = (layer for layer in self._viewer.layers if isinstance(layer, Labels))
        return [layer for layer in own if role_of(layer) in (None, "query")]

    def use(self, labels: Labels) -> None:
        """Turn to this layer if it is one of the examples, and else make it the query."""
        session = self._session
        if not session.state.query.draft(labels) and labels in self._ended:
            session.do(archive.take_up, self._ended[labels])
            self.sync()
        if not session.state.query.draft(labels):
            if (group := self._images.under(labels)) is None:
                session.do(State.warn, "query", "Open the image that this paint belongs to.")
                return
            session.do(archive.new_query)
            self.add(labels, group)
        labels.visible, self._viewer.layers.selection.active = True, labels

    def use_likeliest(self) -> None:
        """With no query yet, take the selected Labels layer, or else the topmost."""
        candidates, selected = self.candidates(), self._viewer.layers.selection.active
        if candidates and not self.painted:
            self.use(selected if selected in candidates else candidates[-1])

    def add(self, labels: Labels, group: Group, **details: Any) -> None:
        """Make a layer an example of the current class."""
        self._painted[labels] = painted = PaintedLayer(labels, group[0], self._images)
        self._session.do(examples.add, labels, painted.read(group, None), **details)

    def sync(self) -> None:
        """Tell the model what has been painted, moved or removed."""
        session, layers = self._session, self._viewer.layers
        for draft, painted in zip(session.state.query.drafts, self.painted, strict=True):
            group = self._images.group_of(painted.image)
            if group is None or painted.labels not in layers:
                session.do(examples.remove, draft.key)
                continue
            painted.follow_image()
            if (painting := painted.read(group, draft.painting)) is not draft.painting:
                session.do(examples.repaint, draft, painting)
        self._ended = {key: state for key, state in self._ended.items() if key in layers}
        kept = {d.key for s in (session.state, *self._ended.values()) for d in s.query.drafts}
        self._painted = {key: each for key, each in self._painted.items() if key in kept}
        self.show(session.state)

    def follow_selection(self) -> None:
        layer, query = self._viewer.layers.selection.active, self._session.state.query
        if layer is not None and (draft := query.draft(layer)):
            label, name = layer.selected_label or query.label, draft.class_name
            if (draft, label) != (query.active, query.label):
                self._session.do(State.with_query, active_key=layer, label=label, class_name=name)

    def select_region(self, label: int) -> None:
        """Put the brush of the active example on a region."""
        self._session.do(State.with_query, label=label)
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
        session, painted, selected = self._session, self.active, self._viewer.layers.selection
        draft, label = session.state.query.active, session.state.query.label
        if draft is None or painted is None or not painted.is_ours or painted.is_sketch:
            return
        group, point = self._images.group_of(painted.image), painted.pixel_at(world)
        # A whole volume is there already, and is mended by the brush.
        if group is None or point is None or not painted.labels.visible or painted.labels.ndim > 2:
            return
        if selected.active not in (painted.labels, *group) or selected.active.mode != "pan_zoom":
            return
        canvas, collection = painted.canvas(group), session.state.library.collection
        brush, above_best = painted.brush(label), 0
        choices = cache(lambda: canvas.open(collection).pick(point))

        def draw() -> Picked:
            nonlocal above_best
            masks, best = choices()
            above_best = min(max(above_best, -best), len(masks) - 1 - best)
            orientation = canvas.open(collection).orientation
            return reorient(masks[best + above_best], orientation, back=True)

        def paint(mask: Picked) -> None:
            if label not in draft.painting.labels:
                session.do(examples.change, draft.key, picked=draft.picked | {label})
            elif not _touches(mask, draft.painting.paint > 0):
                # A click on another object shows the same thing again. It is no further part.
                session.do(tuning.edit, pieces_are_examples=True)
            brush(mask)
            self.sync()

        def resize(steps: int) -> None:
            nonlocal above_best
            above_best += steps
            if session.state.query.draft(draft.key):
                session.fetch(draw, paint, "pick")

        selected.active, self.resize = painted.labels, resize  # the layer is where Ctrl+Z goes
        resize(0)

    def show(self, before: State) -> None:
        """Put away the examples that have gone, and outline what will be searched."""
        state = self._session.state
        query, outlined = state.query, []
        for layer in [each.key for each in before.query.drafts if not query.draft(each.key)]:
            if state.ended and state.ended.query.draft(layer):
                self._ended[layer] = state.ended
            if role_of(layer) == "query" and layer.data.any():
                layer.visible = False
            elif role_of(layer) == "query" and layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        for draft in query.drafts:
            painted, own = self._painted[draft.key], state.spec.find_class(draft.class_name)
            if (old := before.query.draft(draft.key)) is None:
                painted.labels.visible = True
            elif painted.is_ours and not painted.is_sketch:
                if own.name != old.class_name:
                    painted.labels.name = f"{own.name} on {painted.image.name}"
                if own.colour != before.spec.find_class(old.class_name).colour:
                    painted.labels.colormap = query_style(own.colour)["colormap"]
            reading = draft.reading(query.exact)
            # An example that is not in hand needs no outline if it is searched just as painted.
            is_told = draft is query.active or (reading and not reading.is_exact)
            if draft.painting.labels and is_told and (reading or not draft.analysis):
                outlined.append((painted.image, reading, query.colours_of(own)))
        self._outlines.show(outlined)
        label = self._session.state.query.label
        if self.active and self.active.labels.selected_label not in (0, label):
            self.active.labels.selected_label = label


def _touches(mask: Picked, other: Picked) -> bool:
    return bool((ndimage.binary_dilation(mask, np.ones((3, 3))) & other).any())


class Outlines:
    """What will be searched, in a small layer for each example.

    The layers are used again from query to query, because napari takes long to remove one.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._layers: list[Labels] = []
        self._shown: dict[Labels, object] = {}

    def show(self, examples: Sequence[tuple[Image, Meaning | None, Mapping[int, Colour]]]) -> None:
        """Each example comes as its image, its reading if it is read yet, and its colours."""
        self._layers = [layer for layer in self._layers if layer in self._viewer.layers]
        while len(self._layers) > max(1, len(examples)):
            self._viewer.layers.remove(self._layers.pop())
        # Adding a layer is slow, so it waits for the reading. The paint then shows first.
        while len(self._layers) < len(examples) and any(e[1] for e in examples):
            self._layers.append(self._add(examples[len(self._layers)][0]))
        self._shown = {layer: self._shown.get(layer) for layer in self._layers}
        for layer, example in zip(self._layers, examples, strict=False):
            self._draw(layer, *example)
        if self._layers and not examples and self._layers[0].visible:
            self._layers[0].visible, self._shown = False, {}

    def _add(self, image: Image) -> Labels:
        layer = Labels(
            np.zeros((2, 2), np.uint8),
            name="query outline",
            opacity=1,
            affine=plane_matrix(image),
            units=image.units[-2:],
            metadata=tag("outline"),
        )
        with keep_selection(self._viewer):
            self._viewer.add_layer(layer)
        layer.editable = False
        return layer

    def _draw(
        self, layer: Labels, image: Image, reading: Meaning | None, colours: Mapping[int, Colour]
    ) -> None:
        # Without a reading the old outline stays for a moment, rather than flicker.
        matrix = plane_matrix(image)
        if reading is None or self._shown[layer] == (look := (reading, colours, matrix.tobytes())):
            return
        self._shown[layer], layer.visible = look, False  # so that napari draws once, at the end
        box, shape = Mask.around(reading.shown).box, reading.shown.shape
        labels = sorted(reading.sizes)
        window = window_around(box, shape, max(size_of(box)) + 8)
        small = np.zeros(fitted_shape(size_of(window), _OUTLINE_SIDE), reading.shown.dtype)
        stamp(small, window, reading.shown, (0, 0, shape[0], shape[1]))
        layer.data = np.searchsorted([0, *labels], small).astype(np.uint8)
        layer.affine, layer.units = matrix @ window_matrix(window, small.shape), image.units[-2:]
        layer.colormap = colormap({i: colours[label] for i, label in enumerate(labels, 1)})
        layer.contour = 1 if max(shape) < 300 else 2
        layer.editable, layer.visible = False, True
        raise_above_images(self._viewer, layer)
