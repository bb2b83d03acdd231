"""The query's controls: beginning one, its regions, and how its paint is read."""

from functools import partial

from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QComboBox, QGridLayout, QLineEdit, QPushButton, QSizePolicy, QWidget

from napari_bpt_retrieval import SearchSettings
from napari_bpt_retrieval.images import SUFFIXES, label_colour
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import (
    Line,
    button,
    described,
    menu_button,
    reveal,
    row,
    stack,
    switch,
    tooltip,
)

MOST_CHIPS = 9  # one more than a query may have, so that the one too many shows
CHIPS_A_ROW = 3
_CHIP_STYLE = "QPushButton { border: 1px solid transparent; text-align: left; padding: 2px; }"
_CHIP_STYLE += "QPushButton:checked { background: none; border: 1px solid rgb(70, 140, 230); }"


class QueryBar(QWidget):
    """Shows a control only once it has something to act on."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, session, new = workspace, workspace.session, workspace.new
        self._query, self._tuning = session.query, session.tuning
        self.new = button(
            "New query", new.on_selected_image, "Begin a query on the selected image."
        )
        self.other_ways = menu_button(
            "▾",
            {
                "On an image file…": self._ask_for_image,
                "The whole image": new.whole_image,
                "Sketch": new.sketch,
            },
            "Other ways to begin a query",
        )
        self.add_region = button("+ Region", self._add_region, "Add a further part of the thing.")
        self.add_example = button(
            "Add example", new.add_example, "Show the same thing again, on the selected image."
        )
        self.layer = QComboBox()
        self.layer.setPlaceholderText("No query")
        self.layer.setToolTip(tooltip("The Labels layer that holds the query."))
        self.layer.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.layer.activated.connect(self._on_layer_chosen)
        self.reading = button("", self._query.next_reading, "The next reading of rough paint (N)")
        self.exact = switch("Exact", self._query.set_exact, "")
        self.exact.setToolTip(described(SearchSettings, "exact_paint")["tooltip"])
        self.fill = button("Colour…", self._ask_for_fill, "The colour of the selected blob")
        self.chips = [self._chip(number) for number in range(MOST_CHIPS)]
        self._chip_labels: list[int] = []
        self.part_name = QLineEdit()
        self.part_name.setToolTip(tooltip("What the tables and exports call the selected part"))
        self.part_name.editingFinished.connect(self._name_part)
        self._named_label = 1
        self.hint = Line()
        self.pieces = QComboBox()
        self.pieces.addItems(
            ["Separate pieces are parts of one layout", "Separate pieces are examples of one thing"]
        )
        self.pieces.setToolTip(described(SearchSettings, "pieces_are_examples")["tooltip"])
        self.pieces.activated.connect(lambda i: self._tuning.edit(pieces_are_examples=bool(i)))
        self._chip_grid = QWidget()
        self._chip_grid.setStyleSheet(_CHIP_STYLE)
        grid = QGridLayout(self._chip_grid)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        for number, chip in enumerate(self.chips):
            grid.addWidget(chip, *divmod(number, CHIPS_A_ROW))
            grid.setColumnStretch(number % CHIPS_A_ROW, 1)
        stack(
            self,
            row(self.new, self.other_ways, self.add_region, self.add_example, stretch=self.new),
            row(self.layer, self.reading, self.exact, self.fill, stretch=self.layer),
            self._chip_grid,
            self.part_name,
            self.hint,
            self.pieces,
        )
        for signal in (self._query.changed, self._tuning.changed, workspace.layers_changed):
            signal.connect(self._refresh)
        self._refresh()

    def _chip(self, number: int) -> QPushButton:
        chip = button("", partial(self._on_chip, number), "Paint this region, and set its weights.")
        chip.setCheckable(True)
        chip.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        return chip

    def _on_chip(self, number: int) -> None:
        self._workspace.query.select_region(self._chip_labels[number])
        self._refresh()

    def _name_part(self) -> None:
        if self.part_name.isModified():
            self.part_name.setModified(False)
            self._tuning.name_part(self._named_label, self.part_name.text())
            self.add_region.setFocus()  # so that the dock's keys work again

    def _add_region(self) -> None:
        self._workspace.sync()
        self._workspace.query.select_region(max(self._query.colours, default=0) + 1)

    def _on_layer_chosen(self, position: int) -> None:
        candidates = self._workspace.query.candidates()
        if position < len(candidates):
            self._workspace.query.use(candidates[position])

    def _ask_for_image(self) -> None:
        kinds = f"Images ({' '.join(f'*{suffix}' for suffix in sorted(SUFFIXES))})"
        folder = self._workspace.session.library.folder
        dialogs.ask_for_file(
            self, "Choose the query's image", folder, kinds, self._workspace.new.on_file
        )

    def _ask_for_fill(self) -> None:
        label, draft = self._query.label, self._query.active
        now = (draft and draft.painting.fills.get(label)) or label_colour(label)
        dialogs.ask_for_colour(self, now, partial(self._workspace.query.set_fill, label))

    def _refresh(self) -> None:
        query, draft, painted = self._query, self._query.active, self._workspace.query.active
        candidates = self._workspace.query.candidates()
        names = [layer.name for layer in candidates]
        if names != [self.layer.itemText(i) for i in range(self.layer.count())]:
            self.layer.clear()
            self.layer.addItems(names)
        listed = painted is not None and painted.labels in candidates
        self.layer.setCurrentIndex(candidates.index(painted.labels) if painted and listed else -1)
        is_sketch = painted is not None and painted.is_sketch
        count = len(draft.readings) if draft else 0
        position = draft.position(query.exact) + 1 if draft and count else 0
        self.reading.setText(f"Reading {position}/{count}" if count else "Reading")
        self.exact.setChecked(query.exact)
        reveal(count > 1 and not is_sketch, self.reading, self.exact)
        self.layer.setVisible(bool(names))
        self.fill.setVisible(is_sketch)
        self.add_region.setEnabled(bool(query.colours))
        self.add_example.setEnabled(draft is not None and not is_sketch)
        self.pieces.setVisible(any(reading.has_pieces for reading in query.readings))
        self.pieces.setCurrentIndex(int(self._tuning.settings.pieces_are_examples))
        self._refresh_chips()
        self.hint.say(self._hint())
        self.hint.setVisible(bool(self.hint.text()))

    def _refresh_chips(self) -> None:
        query, draft = self._query, self._query.active
        reading = draft.reading(query.exact) if draft else None
        colours = {**query.colours, **(draft.painting.fills if draft else {})}
        self._chip_labels = sorted({*colours, query.label})[:MOST_CHIPS] if colours else []
        reveal(len(self._chip_labels) > 1, self._chip_grid, self.part_name)
        names = self._tuning.settings.part_names
        if not self.part_name.isModified():
            self._named_label = query.label
            self.part_name.setPlaceholderText(f"Name part {query.label}, such as nucleus")
            self.part_name.setText(names.get(query.label, ""))
        for number, chip in enumerate(self.chips):
            chip.setVisible(number < len(self._chip_labels))
        for chip, label in zip(self.chips, self._chip_labels, strict=False):
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(*(colours.get(label) or query.classes.current.region_colour(label))))
            size = reading.sizes.get(label, 0) if reading else None
            required = "!" if label in self._tuning.settings.required else ""
            chip.setIcon(QIcon(swatch))
            title = names.get(label, str(label))[:8].replace("&", "&&")
            chip.setText(f"{title}{required}: " + ("…" if size is None else _area(size)))
            chip.setChecked(label == query.label)

    def _hint(self) -> str:
        draft, painted = self._query.active, self._workspace.query.active
        if draft is None or painted is None:
            return ""
        position = draft.painting.canvas.position if draft.painting.canvas else ()
        count = len(self._query.examples_by_class.get(draft.object_class, ()))
        facts = [f"{count} examples"] * (count > 1)
        facts += [f"painted on slice {', '.join(map(str, position))}"] * bool(position)
        return "; ".join(facts).capitalize()


def _area(pixels: int) -> str:
    return f"{pixels:,} px" if pixels < 100_000 else f"{pixels / 1e6:.2f} Mpx"
