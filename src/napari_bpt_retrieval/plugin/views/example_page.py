"""Step 1: choose the images, and show what to find."""

from collections.abc import Callable
from functools import partial
from textwrap import shorten

from qtpy.QtWidgets import QLineEdit, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.views.collection_bar import CollectionBar
from napari_bpt_retrieval.plugin.views.index_offer import IndexOffer
from napari_bpt_retrieval.plugin.views.parts import (
    Line,
    Paragraph,
    button,
    heading,
    leading,
    reveal,
    row,
    stack,
    tooltip,
)
from napari_bpt_retrieval.plugin.views.query_bar import QueryBar


class ExamplePage(QWidget):
    """The folder, the classes' examples, and a line that says what to do next."""

    def __init__(self, workspace: Workspace, open_index_settings: Callable[[], object]) -> None:
        super().__init__()
        self._workspace, self._session = workspace, workspace.session
        session = self._session
        self.collection = CollectionBar(session)
        self.offer = IndexOffer(session.library, session.notices, open_index_settings)
        self.guide = Paragraph(lines=3)
        self.class_name = QLineEdit()
        self.class_name.setToolTip(tooltip("Type a name and press Enter, then click an example."))
        self.class_name.returnPressed.connect(self._add_class)
        self.add_class = button("+ Class", self._add_class, "Find another kind of thing as well.")
        self.previous_file = button(
            "◀", partial(workspace.step_image, -1), "The image before (Shift+K)"
        )
        self.next_file = button("▶", partial(workspace.step_image, 1), "The next image (Shift+J)")
        self.image = Line()
        self.query = QueryBar(workspace)
        self.search = button(
            "Search", workspace.search, "Search now, also with a Labels layer of your own."
        )
        self.new_job = button("New job", workspace.new_job, "Start clean, with another folder.")
        self.go_on = leading(button("Review ▸", partial(session.review.go_to, Step.QUESTIONS)))
        self._classes = row(self.class_name, self.add_class, stretch=self.class_name)
        self._files = row(self.image, self.previous_file, self.next_file, stretch=self.image)
        layout = stack(
            self,
            self.guide,
            heading("Images"),
            self.collection,
            self.offer,
            heading("What to find"),
            self._classes,
            self._files,
            self.query,
        )
        layout.addStretch(1)
        layout.addWidget(row(self.new_job, self.search, self.go_on, stretch=self.go_on))
        for signal in (session.query.changed, session.library.changed, session.searcher.changed):
            signal.connect(self._refresh)
        workspace.layers_changed.connect(self._refresh)
        self._refresh()

    def _add_class(self) -> None:
        name = self.class_name.text()
        self.class_name.clear()
        self.add_class.setFocus()  # so that the dock's keys work again
        self._workspace.new.add_class(name)

    def _refresh(self) -> None:
        session, painted = self._session, self._workspace.query.active
        library = session.library
        self.guide.setText(self._next_step())
        names_first = self._workspace.new.awaits_name
        self.class_name.setPlaceholderText(
            "Name it, if you like" if names_first else "Name another class"
        )
        self.add_class.setText("Name" if names_first else "+ Class")
        self.image.say(f"Example image: {painted.image.name}" if painted else "")
        reveal(painted is not None and library.glance is not None, self._files)
        reveal(not library.awaits_choice, self.query)
        self.go_on.setEnabled(session.review.outcome is not None)

    def _next_step(self) -> str:
        session, painted = self._session, self._workspace.query.active
        library, query, name = session.library, session.query, session.classes.current.name
        if library.folder is None and not library.layers and painted is None:
            return "Choose the folder that holds your images, or open some images in napari."
        if library.awaits_choice:
            return "This folder is new. Choose how to index it; that is needed only once."
        if painted is None:
            return "Press New query, and then click one of the objects that you want to find."
        if query.label not in query.colours:
            if painted.is_sketch:
                return "Choose a colour, and draw a blob."
            what = (
                f"part {query.label} of the thing"
                if query.colours
                else f"one “{shorten(name, 30)}”"
            )
            return f"Click {what} in the image, or paint it with napari's brush."
        if session.review.outcome is None:
            return (
                "The search starts once the images are indexed."
                if library.busy
                else "Press Search."
            )
        return (
            "If the example's outline is wrong, G grows it and S shrinks it. "
            "Add any other class, and then go on to Review."
        )
