"""Step 1: choose the images, and show what to find."""

from collections.abc import Callable
from functools import partial
from textwrap import shorten

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QLabel, QLineEdit, QProgressBar, QRadioButton, QSizePolicy, QWidget

from napari_bpt_retrieval import SearchSettings, installing
from napari_bpt_retrieval.frontend import Estimate
from napari_bpt_retrieval.images import SUFFIXES, label_colour
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import examples, library, review, tuning
from napari_bpt_retrieval.plugin.model.glance import BEST, QUICK
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.model.words import format_duration, quantify
from napari_bpt_retrieval.plugin.views import dialogs, parts
from napari_bpt_retrieval.plugin.views.parts import Choice, Line, Paragraph, button, row, stack

MOST_CHIPS = 9  # one more than a query may have, so that the one too many shows
_CHIPS_A_ROW = 2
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
        self.guide.setText(self._say_next_step(state))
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

    def _say_next_step(self, state: State) -> str:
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
        self.exact.setToolTip(parts.describe(SearchSettings, "exact_paint")["tooltip"])
        self.fill = button("Colour…", self._ask_for_fill, "The colour of the selected blob")
        tip, self._labels = "Paint this region, and set its weights.", list[int]()
        self.chips = [parts.toggle("", partial(self._on_chip, n), tip) for n in range(MOST_CHIPS)]
        for chip in self.chips:
            chip.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.part_name = parts.text_box(self._name_part, "What the tables call the selected part")
        self.hint, self._chip_grid = Line(), parts.grid(self.chips, _CHIPS_A_ROW)
        self.pieces = Choice(lambda on: session.do(tuning.edit, pieces_are_examples=on), "")
        self.pieces.setToolTip(parts.describe(SearchSettings, "pieces_are_examples")["tooltip"])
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
            title = names.get(label, str(label))[:10].replace("&", "&&")
            title += "!" * (label in settings.required)
            chip.setIcon(parts.swatch(colours.get(label) or state.current.region_colour(label)))
            chip.setText(f"{title}: {reading.sizes.get(label, 0):,} px" if reading else title)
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
        dialogs.ask_for_path(self, "Choose the query's image", folder, kinds, then)

    def _ask_for_fill(self) -> None:
        query = self._workspace.session.state.query
        fills = query.active.painting.colours if query.active else {}
        now = fills.get(query.label) or label_colour(query.label)
        dialogs.ask_for_colour(self, now, partial(self._workspace.query.set_fill, query.label))


class CollectionBar(QWidget):
    """The folder's path, over a line that tells its state."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, choose = session, session.doing(library.choose)
        self.folder = parts.path_box(choose, "The folder to search. Empty it for the open layers.")
        self.folder.setPlaceholderText("The open layers, or a folder")
        self.browse = button("Folder…", self._browse, "Choose a folder of images, and index it.")
        self.status, self.progress = Line(), QProgressBar()
        self.progress.setMaximumHeight(18)
        self.stop = button("Stop", session.doing(library.stop), "What is indexed can be searched.")
        self.skipped = button("", self._list_skipped, "List the files that could not be indexed.")
        told = row(self.status, self.progress)
        path = row(self.folder, self.browse, stretch=self.folder)
        stack(self, path, row(told, self.skipped, self.stop, stretch=told))

    def refresh(self, state: State) -> None:
        own, progress = state.library, state.library.progress
        parts.show_text(self.folder, own.folder)
        counts = progress is not None and 0 < progress.done < progress.total
        if progress and counts:
            self.progress.setMaximum(progress.total)
            self.progress.setValue(progress.done)
            left = "" if own.seconds_left is None else f", {format_duration(own.seconds_left)} left"
            self.progress.setFormat(f"{progress.message} %v / %m{left}")
        self.status.say(_describe_library(state))
        self.progress.setVisible(counts)
        self.status.setVisible(not counts)
        self.stop.setVisible(state.is_indexing)
        skipped = 0 if own.collection is None else len(own.collection.skipped)
        self.skipped.setText(f"{skipped:,} skipped")
        self.skipped.setVisible(skipped > 0)

    def _browse(self) -> None:
        start, choose = self._session.state.library.folder, self._session.doing(library.choose)
        dialogs.ask_for_path(self, "Choose the folder of images", start, "", choose)

    def _list_skipped(self) -> None:
        if (collection := self._session.state.library.collection) is not None:
            lines = [f"{path}: {reason}" for path, reason in collection.skipped.items()]
            dialogs.show_text(self, "Skipped files", "\n".join(lines))


class IndexOffer(QWidget):
    """The choice that a new folder needs: the best masks, or a quick index."""

    def __init__(self, session: Session, open_options: Callable[[], object]) -> None:
        super().__init__()
        self.best, self.quick, self.note = QRadioButton(), QRadioButton(), Paragraph()
        self.best.setToolTip(parts.tooltip("The learned method, with SAM 2 and DINOv2."))
        self.quick.setToolTip(parts.tooltip("The default method, which needs no model."))
        self.best.clicked.connect(lambda *_: session.do(library.set_method, BEST))
        self.quick.clicked.connect(lambda *_: session.do(library.set_method, QUICK))
        self.install = button("Install the networks", session.doing(library.install))
        self.start = parts.leading(button("Index the folder", session.doing(library.build)))
        self.options = button("Options…", open_options, "Channels, detail and more")
        last = row(self.start, self.options, stretch=self.start)
        stack(self, self.best, self.quick, self.note, self.install, last)

    def refresh(self, state: State) -> None:
        own, glance = state.library, state.library.glance
        self.setVisible(own.awaits_choice)
        if not own.awaits_choice or glance is None:
            return
        missing, notes = glance.estimates[BEST].missing_packages, []
        self.best.setText(f"Best masks: {_describe_cost(glance.estimates[BEST])}")
        self.quick.setText(f"Quick: {_describe_cost(glance.estimates[QUICK])}")
        self.best.setEnabled(not missing)
        self.best.setChecked(own.settings.method == BEST)
        self.quick.setChecked(own.settings.method == QUICK)
        self.install.setVisible(bool(missing) and library.has_installer())
        self.install.setEnabled(own.installing == "no")
        if missing and library.has_installer():
            notes.append("The best masks need PyTorch and transformers, a large download.")
        elif missing:
            command = installing.install_command(missing)
            notes.append(f"For the best masks, run this and restart napari:\n{command}")
        if glance.has_channels and own.settings.channels is None:
            notes.append(f"All {len(glance.channels)} channels will be indexed; see Options.")
        self.note.setText("\n".join(notes))
        self.note.setVisible(bool(notes))


def install_networks(session: Session, owner: QObject) -> None:
    """Have napari's plugin manager install them, in another process, from where this came."""
    from napari_plugin_manager.base_qt_package_installer import InstallerTools
    from napari_plugin_manager.qt_package_installer import NapariInstallerQueue

    missing, queue = installing.missing_for_networks(), NapariInstallerQueue(owner)

    def tell(state: State, has_failed: bool) -> State:
        if not has_failed:
            return state.tell("install", "The networks are installed. Restart napari to use them.")
        command = installing.install_command(missing)
        return state.warn("install", f"Installing failed. To see why, run: {command}")

    session.do(State.with_library, installing="begun")
    queue.processFinished.connect(lambda ended: session.do(tell, bool(ended["exit_code"])))
    if installing.is_from_conda():
        queue.install(InstallerTools.CONDA, installing.conda_requirements(missing))
    else:
        queue.install(InstallerTools.PYPI, missing)


def _describe_library(state: State) -> str:
    own, progress = state.library, state.library.progress
    estimate = own.glance.estimates.get(own.settings.method) if own.glance else None
    if "compile" in state.orders:
        return "Compiling, which takes a while on the first run…"
    if progress and progress.message == "Indexing" and not progress.done:
        time = f", about {format_duration(estimate.seconds)} in all" if estimate else ""
        return f"Indexing{time}…"
    has_headers = progress and progress.message == "Reading headers" and progress.done
    if has_headers and own.settings.method == BEST:
        verb = "Downloading" if estimate and estimate.download_bytes else "Loading"
        return f"{verb} the networks…"  # which follows that stage, and has no steps
    if state.is_indexing:
        return "Looking at the images…"
    if own.is_ready:
        return f"{quantify(own.image_count, 'image')} indexed, {own.settings.method} method"
    if own.folder is None:
        return f"{quantify(len(own.layers), 'open image')} to search"
    return (
        f"{quantify(len(own.glance.files), 'file')}, not indexed" if own.glance else "Not indexed"
    )


def _describe_cost(estimate: Estimate) -> str:
    download = f", {estimate.download_bytes / 1e6:.0f} MB download"
    return f"about {format_duration(estimate.seconds)}" + download * bool(estimate.download_bytes)
