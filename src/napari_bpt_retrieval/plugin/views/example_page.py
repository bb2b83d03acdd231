"""Step 1: choose the images, and show what to find."""

from collections.abc import Callable
from functools import partial
from textwrap import shorten

from qtpy.QtWidgets import QLabel, QLineEdit, QSizePolicy, QWidget

from napari_bpt_retrieval import SearchSettings
from napari_bpt_retrieval.images import SUFFIXES, label_colour
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import examples, review, tuning
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.views import dialogs, parts
from napari_bpt_retrieval.plugin.views.images_bar import CollectionBar, IndexOffer
from napari_bpt_retrieval.plugin.views.parts import (
    Choice,
    Line,
    Paragraph,
    button,
    row,
    stack,
    toggle,
)

MOST_CHIPS = 9  # one more than a query may have, so that the one too many shows
_CHIPS_A_ROW = 3
_PIECES = {
    False: "Separate pieces are parts of one layout",
    True: "Separate pieces are examples of one thing",
}


class ExamplePage(QWidget):
    """The folder, the classes' examples, and a line that says what to do next."""

    def __init__(self, workspace: Workspace, open_index_settings: Callable[[], object]) -> None:
        super().__init__()
        self._workspace, session, keys = workspace, workspace.session, workspace.keys
        self.collection, self.query = CollectionBar(session), QueryBar(workspace)
        self.offer = IndexOffer(session, open_index_settings)
        self.guide = Paragraph(lines=3)
        self.image = Line()
        self.class_name = QLineEdit()
        self.class_name.setToolTip(parts.tooltip("Press Enter, and then click an example."))
        self.class_name.returnPressed.connect(self._add_class)
        self.add_class = button("+ Class", self._add_class, "Find another kind of thing as well.")
        self.previous_file = button("◀", keys["Shift+K"], "The image before (Shift+K)")
        self.next_file = button("▶", keys["Shift+J"], "The next image (Shift+J)")
        self.search = button("Search", workspace.search, "Search now, also with your own Labels.")
        self.new_job = button("New job", workspace.new_job, "Start clean, with another folder.")
        self.go_on = parts.leading(button("Review ▸", session.doing(review.go_to, Step.QUESTIONS)))
        self._files = row(self.image, self.previous_file, self.next_file, stretch=self.image)
        images = QLabel("<b>Images</b>"), self.collection, self.offer
        naming = row(self.class_name, self.add_class, stretch=self.class_name)
        kinds = QLabel("<b>What to find</b>"), naming, self._files, self.query
        layout = stack(self, self.guide, *images, *kinds)
        layout.addStretch(1)
        layout.addWidget(row(self.new_job, self.search, self.go_on, stretch=self.go_on))

    def refresh(self, state: State) -> None:
        painted, is_first = self._workspace.query.active, self._workspace.new.awaits_name
        for part in (self.collection, self.offer, self.query):
            part.refresh(state)
        self.guide.setText(self._next_step(state))
        self.class_name.setPlaceholderText("Name this class" if is_first else "Name another")
        self.add_class.setText("Name" if is_first else "+ Class")
        self.image.say(f"Example image: {painted.image.name}" if painted else "")
        self._files.setVisible(bool(painted and state.library.glance))
        self.query.setVisible(not state.library.awaits_choice)
        self.go_on.setEnabled(state.outcome is not None)

    def _add_class(self) -> None:
        name = self.class_name.text()
        self.class_name.clear()
        self.add_class.setFocus()  # so that the dock's keys work again
        self._workspace.new.add_class(name)

    def _next_step(self, state: State) -> str:
        painted, library, label = self._workspace.query.active, state.library, state.query.label
        if library.folder is None and not library.layers and painted is None:
            return "Choose the folder that holds your images, or open some images in napari."
        if library.awaits_choice:
            return "This folder is new. Choose how to index it; that is needed only once."
        if painted is None:
            return "Press New query, and then click one of the objects that you want to find."
        if label not in (labels := state.query.colours_of(state.current)):
            name = shorten(state.current.name, 30)
            what = f"part {label} of the thing" if labels else f"one “{name}”"
            click = f"Click {what} in the image, or paint it with napari's brush."
            return "Choose a colour, and draw a blob." if painted.is_sketch else click
        if state.outcome is None and state.is_indexing:
            return "The search starts once the images are indexed."
        if state.outcome is None and not state.pending:
            return "Press Search."
        return (
            "If the example's outline is wrong, G grows it and S shrinks it. "
            "Add any other class, and then go on to Review."
        )


class QueryBar(QWidget):
    """Beginning a query, its regions, and how its paint is read. A control shows once it acts."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, session, new = workspace, workspace.session, workspace.new
        self.new = button("New query", new.on_selected_image, "Begin on the selected image.")
        ways = {"On an image file…": self._ask_for_image, "The whole image": new.whole_image}
        self.other_ways = parts.menu_button("▾", ways | {"Sketch": new.sketch}, "Other ways")
        self.add_region = button("+ Region", self._add_region, "Add a further part of the thing.")
        self.add_example = button("Add example", new.add_example, "Show the same thing again.")
        self.layer = Choice(workspace.query.use, "The Labels layer that holds the query.")
        self.layer.setPlaceholderText("No query")
        self.reading = button("", workspace.keys["N"], "The next reading of rough paint (N)")
        self.exact = parts.switch("Exact", session.doing(examples.set_exact), "")
        self.exact.setToolTip(parts.described(SearchSettings, "exact_paint")["tooltip"])
        self.fill = button("Colour…", self._ask_for_fill, "The colour of the selected blob")
        tip, self._labels = "Paint this region, and set its weights.", list[int]()
        self.chips = [toggle("", partial(self._on_chip, n), tip) for n in range(MOST_CHIPS)]
        for chip in self.chips:
            chip.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.part_name = parts.text_box(self._name_part, "What the tables call the selected part")
        self.hint, self._chip_grid = Line(), parts.grid(self.chips, _CHIPS_A_ROW)
        self.pieces = Choice(lambda on: session.do(tuning.edit, pieces_are_examples=on), "")
        self.pieces.setToolTip(parts.described(SearchSettings, "pieces_are_examples")["tooltip"])
        begin = row(self.new, self.other_ways, self.add_region, self.add_example, stretch=self.new)
        read = row(self.layer, self.reading, self.exact, self.fill, stretch=self.layer)
        stack(self, begin, read, self._chip_grid, self.part_name, self.hint, self.pieces)

    def refresh(self, state: State) -> None:
        query, draft, settings = state.query, state.query.active, state.current.settings
        candidates, colours = self._workspace.query.candidates(), query.colours_of(state.current)
        canvas, count = draft and draft.painting.canvas, len(draft.readings) if draft else 0
        self.layer.offer({layer: layer.name for layer in candidates}, draft and draft.key)
        self.layer.setVisible(bool(candidates))
        self.reading.setText(f"Reading {draft and draft.position(query.exact) + 1}/{count}")
        self.exact.setChecked(query.exact)
        parts.reveal(count > 1, self.reading, self.exact)
        self.fill.setVisible(bool(draft and not canvas))
        self.add_region.setEnabled(bool(colours))
        self.add_example.setEnabled(bool(canvas))
        self.pieces.setVisible(any(reading.has_pieces for reading in query.readings))
        self.pieces.offer(_PIECES, settings.pieces_are_examples)
        given, position = len(query.examples_of(state.current)), canvas.position if canvas else ()
        facts = [f"{given} examples"] * (given > 1)
        facts += [f"painted on slice {', '.join(map(str, position))}"] * bool(position)
        self.hint.say("; ".join(facts).capitalize())
        self.hint.setVisible(bool(facts))

        reading, names = draft.reading(query.exact) if draft else None, settings.part_names
        colours |= draft.painting.colours if draft else {}
        self._labels = sorted({*colours, query.label})[:MOST_CHIPS] if colours else []
        parts.reveal(len(self._labels) > 1, self._chip_grid, self.part_name)
        self.part_name.setPlaceholderText(f"Name part {query.label}, such as nucleus")
        parts.show_text(self.part_name, names.get(query.label))
        parts.reveal(False, *self.chips[len(self._labels) :])
        for chip, label in zip(self.chips, self._labels, strict=False):
            title = names.get(label, str(label))[:8].replace("&", "&&")
            title += "!" * (label in settings.required)
            chip.setIcon(parts.swatch(colours.get(label) or state.current.region_colour(label)))
            chip.setText(f"{title}: {_area(reading.sizes.get(label, 0)) if reading else '…'}")
            chip.setChecked(label == query.label)
            chip.show()

    def _on_chip(self, number: int) -> None:
        self._workspace.query.select_region(self._labels[number])

    def _name_part(self, name: str) -> None:
        session = self._workspace.session
        session.do(tuning.set_entries, "part_names", [session.state.query.label], name or None)
        self.add_region.setFocus()  # so that the dock's keys work again

    def _add_region(self) -> None:
        self._workspace.sync()
        state = self._workspace.session.state
        self._workspace.query.select_region(max([0, *state.query.colours_of(state.current)]) + 1)

    def _ask_for_image(self) -> None:
        kinds = f"Images ({' '.join(f'*{suffix}' for suffix in sorted(SUFFIXES))})"
        folder, then = self._workspace.session.state.library.folder, self._workspace.new.on_file
        dialogs.ask_for_file(self, "Choose the query's image", folder, kinds, then)

    def _ask_for_fill(self) -> None:
        query = self._workspace.session.state.query
        fills = query.active.painting.colours if query.active else {}
        now = fills.get(query.label) or label_colour(query.label)
        dialogs.ask_for_colour(self, now, partial(self._workspace.query.set_fill, query.label))


def _area(pixels: int) -> str:
    return f"{pixels:,} px" if pixels < 100_000 else f"{pixels / 1e6:.2f} Mpx"
