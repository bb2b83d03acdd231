"""The ways to begin a query, or to add an example to it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from napari_bpt_retrieval import PLAIN_CLASS
from napari_bpt_retrieval.images import (
    LABEL_COLOURS,
    Colour,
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
    world_matrix,
)
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import detail, query_colormap, role_of, tag
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.drafts import Draft, Paint
from napari_bpt_retrieval.plugin.model.notices import Offer
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import (
    LONGEST_EXCERPT,
    Excerpt,
    LoadedExample,
    Session,
)
from napari_bpt_retrieval.plugin.model.stack_picture import StackPicture

SKETCH_SHAPE = (360, 480)

_Shown = Picture | StackPicture


def query_style(colour: Colour = LABEL_COLOURS[0]) -> dict[str, Any]:
    """How a query's paint shows: faintly, in the colours that the hits' outlines will have."""
    return {"opacity": 0.35, "colormap": query_colormap(colour)}


class NewQueries:
    """Adds the layers that examples are painted in, and the images under them."""

    def __init__(
        self, viewer: ViewerModel, session: Session, images: ImageLayers, layers: QueryLayers
    ) -> None:
        self._viewer, self._session, self._images, self._layers = viewer, session, images, layers
        self._query = session.query
        self._wants_first_image = False
        self._glanced_folder: Path | None = None
        self._left: Path | None = None
        self._file_number = 0
        session.examples_loaded.connect(self._on_examples)
        session.folder_left.connect(self._leave_folder)
        session.query.analysed.connect(self._offer_true_picture)
        session.library.changed.connect(self._follow_folder)

    @property
    def awaits_name(self) -> bool:
        return self._session.classes.current.name == PLAIN_CLASS and not self._query.colours

    def on_selected_image(self) -> None:
        """Begin on the selected image; with none open, on the folder's first."""
        if self._preview_is_selected():
            self._session.excerpt(
                lambda excerpt: self._begin_on(excerpt.stack or excerpt.picture, excerpt.image[0])
            )
        elif not self._images.groups() or self._is_left_over(self._selected_image()):
            self._wants_first_image = True
            self._follow_folder()
        elif group := self._paintable_image():
            self._query.start_over()
            self._add_layer(group)
            frame(self._viewer, group, only_if_out_of_view=True)

    def clear(self) -> None:
        """End the query, and remove the layers that the dock has made for it."""
        self._query.start_over([ObjectClass()])
        kept = [self._images.under(each) for each in self._viewer.layers if role_of(each) == "kept"]
        for layer in list(self._viewer.layers):
            is_needed = any(layer in group for group in kept if group)
            if role_of(layer) in ("query", "image") and not is_needed:
                self._viewer.layers.remove(layer)

    def on_file(self, path: Path) -> None:
        self._read(path, lambda picture: self._begin_on(picture, path.name))

    def step_file(self, steps: int) -> None:
        """Open another of the folder's images, to give the current class an example there."""
        library = self._session.library
        if library.folder is None or library.glance is None or not library.glance.files:
            return
        self._file_number = (self._file_number + steps) % len(library.glance.files)
        path = library.folder / library.glance.files[self._file_number]

        def show(picture: _Shown) -> None:
            self._drop_unused()
            self._add_picture(picture, path.name)

        self._read(path, show)

    def add_class(self, name: str) -> None:
        """Name the current class if it has neither a name nor paint, and else add another."""
        classes = self._session.classes
        if self.awaits_name:
            classes.rename(classes.current, name)
        else:
            classes.add(name)
        self._session.review.go_to(Step.EXAMPLE)
        self.follow_class()

    def follow_class(self) -> None:
        """Put the brush on the current class's example in this image, which may be a new one."""
        active, current = self._layers.active, self._session.classes.current
        if active is None or self._session.review.step is not Step.EXAMPLE:
            return
        here = (
            each for each in (active, *self._layers.painted.values()) if each.image is active.image
        )
        if own := next((each for each in here if each.object_class is current), None):
            self._viewer.layers.selection.active = own.labels
            self._layers.follow_selection()
        elif group := self._images.group_of(active.image):
            self._add_layer(group, sketch=active.is_sketch)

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
            box: tuple[int, ...] = excerpt.window
            if hit.stack:
                box = 0, 0, 0, hit.stack.depth, *hit.image_shape
            paint = hit.drawn.within(box)
            self._begin_on(excerpt.stack or excerpt.picture, excerpt.image[0], paint)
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
            self.add_example_on_hit()
        elif group := self._paintable_image():
            self._add_layer(group)

    def add_example_on_hit(self) -> None:
        """Open the image under review, for a further example."""

        def show(excerpt: Excerpt) -> None:
            self._session.review.go_to(Step.EXAMPLE)
            self._add_picture(excerpt.stack or excerpt.picture, excerpt.image[0])

        self._session.excerpt(show)

    def _leave_folder(self, folder: Path | None) -> None:
        """Examples in a folder's own images go with it. One in another picture serves any."""

        def is_from_there(image: Layer) -> bool:
            path = image.source.path and Path(image.source.path).resolve()
            return role_of(image) == "image" or bool(path and folder in path.parents)

        self._left = folder
        painted = [each for each in self._layers.painted.values() if not each.is_sketch]
        if folder and any(is_from_there(each.image) for each in painted):
            self.clear()

    def _preview_is_selected(self) -> bool:
        layer = self._viewer.layers.selection.active
        return layer is not None and layer.visible and role_of(layer) == "preview"

    def _paintable_image(self) -> Group | None:
        if not shows_last_two_axes(self._viewer):
            problem = "A query lies on an image's last two axes. Show those, in 2D."
            self._session.notices.error("query", problem)
            return None
        return self._selected_image()

    def _selected_image(self) -> Group | None:
        return self._images.under(self._viewer.layers.selection.active)

    def _is_left_over(self, group: Group | None) -> bool:
        """Whether this image belongs to another folder than the one now chosen."""
        folder = self._session.library.folder
        if not (group and folder):
            return False
        path = group[0].source.path and Path(group[0].source.path).resolve()
        was_left = bool(path and self._left in path.parents and folder not in path.parents)
        return was_left or detail(group[0], "source_folder") not in (None, folder)

    def _is_idle(self) -> bool:
        return not self._query.is_painted and all(map(self._is_left_over, self._images.groups()))

    def _follow_folder(self) -> None:
        """Open the folder's first image when asked, and when there is nothing else to paint on."""
        library = self._session.library
        if library.glance is None and library.busy:
            return
        is_new, self._glanced_folder = library.folder != self._glanced_folder, library.folder
        asked, self._wants_first_image = self._wants_first_image, False
        if library.folder and library.glance and library.glance.files:
            path = library.folder / library.glance.files[0]

            def begin(picture: _Shown) -> None:
                if not (asked or self._query.drafts) and self._is_idle():
                    self._add_picture(picture, path.name)  # which leaves any offer standing
                elif asked or self._is_idle():  # the user may have begun while it was read
                    self._begin_on(picture, path.name)

            if asked or (is_new and self._is_idle()):
                self._file_number = 0
                self._read(path, begin)
        elif asked:
            self._session.notices.error("query", "Choose a folder or open an image first.")

    def _read(self, path: Path, then: Callable[[_Shown], object]) -> None:
        settings, collection = self._session.library.settings, self._session.library.collection

        def read() -> _Shown:
            if collection is None:
                whole = with_siblings(path, settings.grouping, settings.axes)
                source = open_source(whole, settings.axes)
            else:
                source = collection.open_source(path)
            middle = source.planes[len(source.planes) // 2]
            is_huge = max(middle.shape) > LONGEST_EXCERPT
            if not is_huge and (stack := StackPicture.middle_of(source)):
                return stack
            window = window_around((0, 0, *middle.shape), middle.shape, LONGEST_EXCERPT)
            return source.read(middle.plane, window)

        self._session.fetch(read, then)

    def _drop_unused(self) -> None:
        """Close the image that the user is leaving, if the dock opened it and nothing is on it."""
        left = self._layers.active
        self._layers.drop_unpainted()
        group = self._images.group_of(left.image) if left else None
        if group and role_of(group[0]) == "image":
            labels = (
                each for each in self._viewer.layers if role_of(each) in (None, "query", "kept")
            )
            if all(self._images.under(each) != group for each in labels):
                for layer in group:
                    self._viewer.layers.remove(layer)

    def _begin_on(self, picture: _Shown, path: str, paint: Paint | None = None) -> None:
        self._query.start_over()
        self._add_picture(picture, path, paint)

    def _on_examples(self, examples: Sequence[LoadedExample]) -> None:
        shown: list[tuple[Picture, Group]] = []
        for example in examples:
            own = example.picture
            picture = own.picture if isinstance(own, StackPicture) else own
            same = (group for old, group in shown if np.array_equal(old.values, picture.values))
            group = next(same, None) or self._images.show(own, "saved example")
            if isinstance(own, StackPicture):
                self._images.go_to_slice(group[0], own.z)
            shown.append((picture, group))
            self._session.classes.select(example.object_class)
            draft = self._add_layer(group, example.paint)
            draft.choice = example.reading
            draft.picked = set(draft.painting.colours) if example.reading is None else set()
        frame(self._viewer, shown[-1][1])

    def _add_picture(self, picture: _Shown, path: str, paint: Paint | None = None) -> None:
        group = self._images.show(picture, Path(path).stem)
        self._add_layer(group, paint)
        frame(self._viewer, group)

    def _add_layer(
        self, group: Group, paint: Paint | None = None, *, sketch: bool = False
    ) -> Draft:
        image, shape = group[0], self._images.pixels(group).shape[-2:]
        paint = np.zeros(shape, np.uint8) if paint is None else paint
        current = self._session.classes.current
        kind = "example" if self._query.drafts else "query"
        kind = kind if current.name == PLAIN_CLASS else current.name
        labels = self._viewer.add_labels(
            paint.astype(np.min_scalar_type(int(paint.max())), copy=paint.ndim == 2),
            name="sketch" if sketch else f"{kind} on {image.name}",
            units=image.units[-paint.ndim :],
            metadata=tag("query", sketch=sketch),
            **query_style(current.colour),
            **as_arguments(plane_matrix(image) if paint.ndim == 2 else world_matrix(image)),
        )
        labels.brush_size = max(3, max(shape) // (12 if sketch else 50))
        if sketch:
            labels.opacity, labels.mode = 1.0, "paint"
        self._query.select_label(min(self._query.colours, default=1))
        return self._layers.add(labels, group)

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
