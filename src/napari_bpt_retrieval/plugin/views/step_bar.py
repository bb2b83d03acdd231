"""The top of the dock: the four steps, the settings, and the menu."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.archive import autosave_folder
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import enable, fill, menu_button, toggle
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel


class StepBar(QWidget):
    """Turns the dock's pages."""

    def __init__(self, workspace: Workspace, settings: SettingsPanel) -> None:
        super().__init__()
        self._session = session = workspace.session
        self._settings, self._before_settings = settings, Step.EXAMPLE
        self._review_view = Step.QUESTIONS
        go_to = session.review.go_to
        self.example = toggle("Example", partial(go_to, Step.EXAMPLE), "Step 1: show what to find.")
        self.review = toggle("Review", self._to_review, "Step 2: judge some hits.")
        self.check = toggle("Check", partial(go_to, Step.CHECK), "Step 3: make some frames right.")
        self.result = toggle("Result", partial(go_to, Step.RESULT), "Step 4: tables and export.")
        self.settings = toggle(
            "⚙", self._fold, "Settings: weights, layout, cut-off, channels and the index"
        )
        self.others = menu_button(
            "⋯",
            {
                "New job": workspace.new_job,
                "Keep as layers": workspace.kept.keep,
                "Add an example in this image": workspace.new.add_example_on_hit,
                "Use this hit as the query": workspace.new.from_hit,
                "Clear all marks": session.marks.clear,
                "Save search…": self._save,
                "Open search…": lambda: self._open(session.library.folder),
                "Open an automatic copy…": lambda: self._open(autosave_folder()),
            },
            "Save, open and more",
        )
        steps = self.example, self.review, self.check, self.result
        layout = fill(QHBoxLayout(self), *steps, self.settings, self.others)
        layout.insertSpacing(len(steps), 8)
        for step in steps:
            layout.setStretchFactor(step, 1)
        session.review.changed.connect(self._refresh)
        session.review.stepped.connect(self._on_stepped)
        session.library.rebuilding.connect(self._leave_index_settings)
        self._refresh()

    def open_settings(self, title: str | None = None) -> None:
        review = self._session.review
        if self._settings.isHidden():
            self._before_settings = review.step
        self._settings.open_at(title)
        review.go_to(Step.RANKING)
        self._refresh()

    def _to_review(self) -> None:
        self._settings.hide()
        self._session.review.go_to(self._review_view)
        self._on_stepped()

    def _fold(self) -> None:
        if self._settings.isHidden():
            self.open_settings()
        else:
            self._settings.hide()
            self._session.review.go_to(self._before_settings)
            self._refresh()

    def _leave_index_settings(self) -> None:
        self._session.review.go_to(Step.EXAMPLE)  # where the progress shows

    def _on_stepped(self) -> None:
        step = self._session.review.step
        if step is not Step.RANKING:
            self._settings.hide()
        if step.is_review and self._settings.isHidden():
            self._review_view = step
        self._refresh()

    def _save(self) -> None:
        save = partial(self._session.archive.save, overwrite=True)
        dialogs.ask_where_to_save(self, self._session.library.folder, save)

    def _open(self, start: Path | None) -> None:
        dialogs.ask_for_file(
            self, "Open a saved search", start, dialogs.SAVED_SEARCHES, self._session.open_search
        )

    def _refresh(self) -> None:
        step, is_tuning = self._session.review.step, not self._settings.isHidden()
        self.example.setChecked(step is Step.EXAMPLE)
        self.review.setChecked(step.is_review and not is_tuning)
        self.result.setChecked(step is Step.RESULT)
        self.check.setChecked(step is Step.CHECK)
        self.settings.setChecked(is_tuning)
        enable(self._session.review.outcome is not None, self.review, self.check, self.result)
