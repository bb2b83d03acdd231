"""The ways to begin a query, or to add an example to it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel

from napari_bpt_retrieval.engine.export import LABEL_COLOURS
from napari_bpt_retrieval.engine.images import (
    Picture,
    open_source,
    upright,
    window_around,
    with_siblings,
)
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers
from napari_bpt_retrieval.plugin.layers.placement import (
    as_arguments,
    frame,
    free_spot,
    plane_matrix,
    shows_last_two_axes,
)
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import colormap, role_of, tag
from napari_bpt_retrieval.plugin.model.drafts import Draft, Paint
from napari_bpt_retrieval.plugin.model.notices import Offer
from napari_bpt_retrieval.plugin.model.session import LONGEST_EXCERPT, Excerpt, Session

SKETCH_SHAPE = (360, 480)


def query_style() -> dict[str, Any]:
    """How a query's paint shows: faintly, in the colours that the hits' outlines will have."""
    return {"opacity": 0.35, "colormap": colormap(dict(enumerate(LABEL_COLOURS, 1)))}


class NewQueries:
    def __init__(
        self, viewer: ViewerModel, session: Session, images: ImageLayers, layers: QueryLayers
    ) -> None:
        self._viewer, self._session, self._images, self._layers = viewer, session, images, layers
        self._query = session.query
        self._wants_first_image = False
        session.examples_loaded.connect(self._on_examples)
        session.query.analysed.connect(self._offer_true_picture)
        session.library.changed.connect(self._open_first_image)

    def on_selected_image(self) -> None:
        """Begin on the selected image; with none open, on the folder's first."""
        if self._preview_is_selected():
            self._session.excerpt(lambda excerpt: self._begin_on(excerpt.picture, excerpt.image[0]))
        elif group := self._paintable_image():
            self._query.start_over()
            self._add_layer(group)
        elif not self._images.groups():
            self._wants_first_image = True
            self._open_first_image()

    def on_file(self, path: Path) -> None:
        settings, index = self._session.library.settings, self._session.library.index

        def read() -> Picture:
            whole = (
                index.whole_image(path)
                if index
                else with_siblings(path, settings.grouping, settings.axes)
            )
            source = open_source(whole, settings.axes)
            middle = source.planes[len(source.planes) // 2]
            window = window_around((0, 0, *middle.shape), middle.shape, LONGEST_EXCERPT)
            return source.read(middle.plane, window)

        self._session.fetch(read, lambda picture: self._begin_on(picture, path.name))

    def whole_image(self) -> None:
        if group := self._paintable_image():
            self._query.start_over()
            self._add_layer(group, np.ones(self._images.pixels(group).shape[-2:], np.uint8))
            self._search_exactly()
        elif not self._images.groups():
            self._session.notices.error("query", "Open the image to search with.")

    def from_hit(self) -> None:
        hit = self._session.review.selected
        if hit is None:
            return

        def begin(excerpt: Excerpt) -> None:
            paint = hit.drawn.within(excerpt.window)
            self._begin_on(excerpt.picture, excerpt.image[0], paint)
            self._search_exactly()

        self._session.excerpt(begin)

    def sketch(self) -> None:
        self._query.start_over()
        others = [layer for layer in self._viewer.layers if role_of(layer) != "preview"]
        canvas = self._viewer.add_image(
            np.full(SKETCH_SHAPE, 128, np.uint8),
            name="sketch canvas",
            contrast_limits=(0, 255),
            metadata=tag("image"),
            **free_spot(others, SKETCH_SHAPE),
        )
        self._add_layer((canvas,), sketch=True)
        frame(self._viewer, [canvas])

    def add_example(self) -> None:
        """A further example on the selected image, or on the image in the preview."""
        if not self._query.drafts:
            self.on_selected_image()
        elif self._preview_is_selected():
            self._session.excerpt(lambda each: self._add_picture(each.picture, each.image[0]))
        elif group := self._paintable_image():
            self._add_layer(group)

    def _preview_is_selected(self) -> bool:
        layer = self._viewer.layers.selection.active
        return layer is not None and layer.visible and role_of(layer) == "preview"

    def _paintable_image(self) -> Group | None:
        if not shows_last_two_axes(self._viewer):
            problem = "A query lies on an image's last two axes. Show those, in 2D."
            self._session.notices.error("query", problem)
            return None
        return self._images.under(self._viewer.layers.selection.active)

    def _open_first_image(self) -> None:
        library = self._session.library
        if not self._wants_first_image or (library.glance is None and library.busy):
            return
        self._wants_first_image = False
        if library.glance and library.glance.first_image:
            self.on_file(library.glance.first_image)
        else:
            self._session.notices.error("query", "Choose a folder or open an image first.")

    def _begin_on(self, picture: Picture, path: str, paint: Paint | None = None) -> None:
        self._query.start_over()
        self._add_picture(picture, path, paint)

    def _on_examples(self, examples: Sequence[tuple[Picture, Paint]]) -> None:
        self._query.start_over()
        for picture, paint in examples:
            self._add_picture(picture, "saved example", paint)

    def _add_picture(self, picture: Picture, path: str, paint: Paint | None = None) -> None:
        group = self._images.show(picture, Path(path).stem)
        self._add_layer(group, paint)
        frame(self._viewer, group)

    def _add_layer(self, group: Group, paint: Paint | None = None, *, sketch: bool = False) -> None:
        image, shape = group[0], self._images.pixels(group).shape[-2:]
        paint = np.zeros(shape, np.uint8) if paint is None else paint
        kind = "example" if self._query.drafts else "query"
        labels = self._viewer.add_labels(
            paint.astype(np.min_scalar_type(int(paint.max()))),
            name="sketch" if sketch else f"{kind} on {image.name}",
            units=image.units[-2:],
            metadata=tag("query", sketch=sketch),
            **query_style(),
            **as_arguments(plane_matrix(image)),
        )
        labels.brush_size = max(3, max(shape) // (12 if sketch else 50))
        if sketch:
            labels.opacity, labels.mode = 1.0, "paint"
        self._query.select_label(min(self._query.colours, default=1))
        self._layers.add(labels, group)

    def _search_exactly(self) -> None:
        self._query.set_exact(True)
        self._session.searcher.search()

    def _offer_true_picture(self, draft: Draft) -> None:
        view = draft.analysis and draft.analysis.opened and draft.analysis.opened.view
        if view and view.misshown and not draft.painting.colours:
            text = "napari shows this file turned, or with its channels mixed up."
            if view.fits:
                text += " It is searched the right way all the same."
            offer = Offer("Show it right", partial(self._swap_in_true_picture, draft))
            self._session.notices.tell("shown", text, offer)

    def _swap_in_true_picture(self, draft: Draft) -> None:
        opened, painted = draft.analysis and draft.analysis.opened, self._layers.painted.get(draft)
        if not opened or painted is None:
            return

        def swap(picture: Picture) -> None:
            paint = upright(draft.painting.paint, opened.orientation)
            if painted.labels in self._viewer.layers:
                self._viewer.layers.remove(painted.labels)
            self._layers.sync()
            fits = paint.shape == picture.shape
            self._add_picture(picture, painted.image.name, paint if fits else None)

        self._session.fetch(lambda: opened.image.source.read(opened.image.plane), swap)
