"""The ways to begin a query, or to add an example to it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from napari_bpt_retrieval.frontend import PLAIN_CLASS, Stack
from napari_bpt_retrieval.images import Picture, open_source, reorient, window_around, with_siblings
from napari_bpt_retrieval.plugin.layers import placement
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import detail, query_style, role_of, tag
from napari_bpt_retrieval.plugin.model import archive, examples, review, searching
from napari_bpt_retrieval.plugin.model.drafts import Draft, Paint
from napari_bpt_retrieval.plugin.model.pictures import StackPicture
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.spec import ObjectClass
from napari_bpt_retrieval.plugin.model.state import Offer, State, Step

SKETCH_SHAPE = (360, 480)
#: A larger image opens as a part of this size, which one texture holds on any graphics card.
_LONGEST_SIDE = 8192

_Shown = Picture | StackPicture


class NewQueries:
    """Adds the layers that examples are painted in, and the images under them."""

    def __init__(
        self, viewer: ViewerModel, session: Session, images: ImageLayers, layers: QueryLayers
    ) -> None:
        self._viewer, self._session, self._images, self._layers = viewer, session, images, layers
        self._wants_first_image, self._file_number = False, 0
        self._left: Path | None = None

    @property
    def awaits_name(self) -> bool:
        state = self._session.state
        return state.current.name == PLAIN_CLASS and not state.query.colours_of(state.current)

    def show(self, before: State) -> None:
        """Follow another folder and a saved search, and offer to show a picture rightly."""
        state = self._session.state
        if state.library.folder != before.library.folder and not state.reopening:
            self._leave_folder(before.library.folder)
        if state.loaded is not before.loaded and state.loaded:
            self._show_loaded()
        is_glanced = state.library.glance and not before.library.glance
        if is_glanced or (self._wants_first_image and not state.is_indexing):
            self._open_first_image()
        for draft in state.query.drafts:
            view = draft.analysis and draft.analysis.opened and draft.analysis.opened.view
            is_new = not (draft.painting.labels or draft in before.query.drafts)
            if view and view.misshown and is_new:
                text = "napari shows this file turned, or with its channels mixed up."
                text += " It is searched the right way all the same." * view.fits
                swap = self._session.as_action(partial(self._swap_in_true_picture, draft))
                self._session.do(State.tell, "shown", text, Offer("Show it right", swap))

    def on_selected_image(self) -> None:
        """Begin on the selected image; with none open, on the folder's first."""
        if self._preview_is_selected():
            self._read_shown(self._begin_on)
        elif not self._images.groups() or self._is_left_over(self._find_selected_image()):
            self._wants_first_image = True
            if self._session.state.library.glance or not self._session.state.is_indexing:
                self._open_first_image()
        elif group := self._find_paintable_image():
            self._session.do(archive.new_query)
            self._add_layer(group)
            placement.frame(self._viewer, group, only_if_out_of_view=True)

    def clear(self) -> None:
        """End the query, and remove the layers that the dock has made for it."""
        self._session.do(archive.new_query, [ObjectClass()])
        for layer in list(self._viewer.layers):
            if role_of(layer) in ("query", "image"):
                self._viewer.layers.remove(layer)

    def on_file(self, path: Path) -> None:
        self._read(path, lambda picture: self._begin_on(picture, path.name))

    def step_file(self, steps: int) -> None:
        """Open another of the folder's images, to give the current class an example there."""
        library = self._session.state.library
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
        if self.awaits_name:
            self._session.do(examples.rename_class, PLAIN_CLASS, name)
        else:
            self._session.do(examples.add_class, name)
        self._session.do(review.go_to, Step.EXAMPLE)
        self.follow_class()

    def follow_class(self) -> None:
        """Put the brush on the current class's example in this image, which may be a new one."""
        active, state = self._layers.active, self._session.state
        if active is None or state.step is not Step.EXAMPLE:
            return
        own = {each.key for each in state.query.drafts if each.class_name == state.current.name}
        here = (e.labels for e in (active, *self._layers.painted) if e.image is active.image)
        if layer := next((each for each in here if each in own), None):
            self._viewer.layers.selection.active = layer
            self._layers.follow_selection()
        elif group := self._images.group_of(active.image):
            self._add_layer(group, sketch=active.is_sketch)

    def whole_image(self) -> None:
        if group := self._find_paintable_image():
            self._session.do(archive.new_query)
            self._add_layer(group, np.ones(self._images.pixels(group).shape[-2:], np.uint8))
            self._search_exactly()
        elif not self._images.groups():
            self._session.do(State.warn, "query", "Open the image to search with.")

    def from_hit(self) -> None:
        def begin(picture: _Shown, path: str, paint: Paint | None) -> None:
            self._begin_on(picture, path, paint)
            self._search_exactly()

        if self._session.state.view.selected:
            self._read_shown(begin, with_mask=True)

    def sketch(self) -> None:
        self._session.do(archive.new_query)
        canvas = self._viewer.add_image(
            np.full(SKETCH_SHAPE, 128, np.uint8),
            name="sketch canvas",
            contrast_limits=(0, 255),
            metadata=tag("image"),
            **placement.find_free_spot(self._viewer, SKETCH_SHAPE),
        )
        self._add_layer((canvas,), sketch=True)
        placement.frame(self._viewer, [canvas])

    def add_example(self) -> None:
        """A further example on the selected image, or on the image in the preview."""
        if not self._layers.painted:
            self.on_selected_image()
        elif self._preview_is_selected():
            self.add_example_on_hit()
        elif group := self._find_paintable_image():
            self._add_layer(group)

    def add_example_on_hit(self) -> None:
        """Open the image under review, for a further example."""

        def show(picture: _Shown, path: str, _: object) -> None:
            self._session.do(review.go_to, Step.EXAMPLE)
            self._add_picture(picture, path)

        self._read_shown(show)

    def _leave_folder(self, folder: Path | None) -> None:
        """Examples in a folder's own images go with it. One in another picture serves any."""

        def is_from_there(image: Layer) -> bool:
            path = image.source.path and Path(image.source.path).resolve()
            return role_of(image) == "image" or bool(path and folder in path.parents)

        self._left = folder
        painted = [each for each in self._layers.painted if not each.is_sketch]
        if folder and any(is_from_there(each.image) for each in painted):
            self.clear()

    def _preview_is_selected(self) -> bool:
        layer = self._viewer.layers.selection.active
        return layer is not None and layer.visible and role_of(layer) == "preview"

    def _find_paintable_image(self) -> Group | None:
        if not placement.shows_last_two_axes(self._viewer):
            problem = "A query lies on an image's last two axes. Show those, in 2D."
            self._session.do(State.warn, "query", problem)
            return None
        return self._find_selected_image()

    def _find_selected_image(self) -> Group | None:
        return self._images.under(self._viewer.layers.selection.active)

    def _is_left_over(self, group: Group | None) -> bool:
        """Whether this image belongs to another folder than the one now chosen."""
        folder = self._session.state.library.folder
        if not (group and folder):
            return False
        path = group[0].source.path and Path(group[0].source.path).resolve()
        was_left = bool(path and self._left in path.parents and folder not in path.parents)
        return was_left or detail(group[0], "source_folder") not in (None, folder)

    def _open_first_image(self) -> None:
        """Open the folder's first image when asked, and when there is nothing else to paint on."""
        library = self._session.state.library
        asked, self._wants_first_image = self._wants_first_image, False

        def is_due() -> bool:
            is_idle = all(map(self._is_left_over, self._images.groups()))
            return asked or (is_idle and not self._session.state.query.is_painted)

        if library.folder and library.glance and library.glance.files and is_due():
            path, self._file_number = library.folder / library.glance.files[0], 0
            # The user may begin while it is read.
            self._read(path, lambda own: self._begin_on(own, path.name) if is_due() else None)
        elif asked:
            self._session.do(State.warn, "query", "Choose a folder or open an image first.")

    def _read_shown(self, then: Callable[..., object], *, with_mask: bool = False) -> None:
        """Read the image under review at full size: all of it, unless it is huge."""
        state = self._session.state
        view, stack, hit = state.view, state.stack, state.view.selected
        if state.outcome is None or view.image is None:
            return
        image = state.outcome.collection.image(*view.image)

        def read() -> tuple[_Shown | None, Paint | None]:
            window = window_around(hit.window if hit else (0, 0, 1, 1), image.shape, _LONGEST_SIDE)
            box = (0, 0, 0, stack.depth, *image.shape) if stack else window
            paint = hit.drawn.within(box) if hit and with_mask else None
            if stack:
                return StackPicture.around(image.open_source(), stack.plane_at(view.z)), paint
            return image.picture(window), paint

        self._session.fetch(read, lambda own: then(own[0], image.path, own[1]))

    def _read(self, path: Path, then: Callable[[_Shown], object]) -> None:
        library = self._session.state.library
        settings, collection = library.settings, library.collection

        def read() -> _Shown:
            if collection is None:
                files = with_siblings(path, settings.grouping, settings.axes)
                source = open_source(files, settings.axes)
            else:
                source = collection.open_source(path)
            middle = source.planes[len(source.planes) // 2]
            stack = max(middle.shape) <= _LONGEST_SIDE and Stack.around(source, middle.plane)
            if stack and (whole := StackPicture.around(source, stack.plane_at(stack.depth // 2))):
                return whole
            window = window_around((0, 0, *middle.shape), middle.shape, _LONGEST_SIDE)
            return source.read(middle.plane, window)

        self._session.fetch(read, then)

    def _drop_unused(self) -> None:
        """Close the image that the user is leaving, if the dock opened it and nothing is on it."""
        left = self._layers.active
        for each in self._layers.painted:
            if each.is_ours and not each.labels.data.any():
                self._session.do(examples.remove, each.labels)
        group = self._images.group_of(left.image) if left else None
        if group and role_of(group[0]) == "image":
            labels = (each for each in self._viewer.layers if role_of(each) in (None, "query"))
            if all(self._images.under(each) != group for each in labels):
                for layer in group:
                    self._viewer.layers.remove(layer)

    def _begin_on(self, picture: _Shown, path: str, paint: Paint | None = None) -> None:
        self._session.do(archive.new_query)
        self._add_picture(picture, path, paint)

    def _show_loaded(self) -> None:
        shown: list[tuple[Picture, Group]] = []
        for example in self._session.state.loaded:
            own = example.picture
            picture = own.picture if isinstance(own, StackPicture) else own
            same = (group for old, group in shown if np.array_equal(old.values, picture.values))
            group = next(same, None) or self._images.show(own, "saved example")
            if isinstance(own, StackPicture):
                self._images.go_to_slice(group[0], own.z)
            shown.append((picture, group))
            self._session.do(examples.select_class, example.object_class.name)
            picked = frozenset(np.unique(example.paint).tolist() if example.reading is None else ())
            self._add_layer(group, example.paint, choice=example.reading, picked=picked)
        self._session.do(State.but, loaded=())
        placement.frame(self._viewer, shown[-1][1])

    def _add_picture(self, picture: _Shown, path: str, paint: Paint | None = None) -> None:
        group = self._images.show(picture, Path(path).stem)
        self._add_layer(group, paint)
        placement.frame(self._viewer, group)

    def _add_layer(
        self, group: Group, paint: Paint | None = None, *, sketch: bool = False, **details: Any
    ) -> None:
        image, shape = group[0], self._images.pixels(group).shape[-2:]
        paint = np.zeros(shape, np.uint8) if paint is None else paint
        current, query = self._session.state.current, self._session.state.query
        kind = "example" if query.drafts else "query"
        kind = kind if current.name == PLAIN_CLASS else current.name
        labels = self._viewer.add_labels(
            paint.astype(np.min_scalar_type(int(paint.max())), copy=paint.ndim == 2),
            name="sketch" if sketch else f"{kind} on {image.name}",
            units=image.units[-paint.ndim :],
            metadata=tag("query", sketch=sketch),
            **query_style(current.colour),
            **placement.as_arguments(
                placement.plane_matrix(image) if paint.ndim == 2 else placement.world_matrix(image)
            ),
        )
        labels.brush_size = max(3, max(shape) // (12 if sketch else 50))
        if sketch:
            labels.opacity, labels.mode = 1.0, "paint"
        self._session.do(State.with_query, label=min(query.colours_of(current), default=1))
        self._layers.add(labels, group, **details)

    def _search_exactly(self) -> None:
        self._session.do(lambda state: searching.search(examples.set_exact(state, True)))

    def _swap_in_true_picture(self, draft: Draft) -> None:
        opened = draft.analysis and draft.analysis.opened
        painted = next((each for each in self._layers.painted if each.labels is draft.key), None)
        if not opened or painted is None:
            return

        def swap(picture: Picture) -> None:
            paint = reorient(draft.painting.paint, opened.orientation)
            if painted.labels in self._viewer.layers:
                self._viewer.layers.remove(painted.labels)
            self._layers.sync()
            fits = paint.shape == picture.shape
            self._add_picture(picture, painted.image.name, paint if fits else None)

        self._session.fetch(lambda: opened.image.source.read(opened.image.plane), swap)
