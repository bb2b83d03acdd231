"""The lower part of the dock: the hits, and all that is done with them."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QComboBox, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import LIKELY, Workspace
from napari_bpt_retrieval.plugin.model.archive import autosave_folder
from napari_bpt_retrieval.plugin.model.hit_lists import image_of
from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.cutoff_bar import CutoffBar
from napari_bpt_retrieval.plugin.views.hit_grid import HitGrid, caption
from napari_bpt_retrieval.plugin.views.parts import (
    Line,
    button,
    enable,
    menu_button,
    reveal,
    row,
    stack,
    switch,
    tooltip,
)
from napari_bpt_retrieval.plugin.views.why_bars import WhyBars

GRADES = {"✓ yes": 1.0, "✓? likely": LIKELY, "unmarked": 0.0, "✗? unlikely": -LIKELY, "✗ no": -1.0}


class ResultsPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        review, searcher, keys = session.review, session.searcher, workspace.keys
        self.best_per_image = switch(
            "Best per image", searcher.set_best_per_image, "List only each image's best hit."
        )
        self.all_in_image = switch(
            "All in image",
            review.set_all_in_image,
            "Show all hits in the selected hit's image (I).",
        )
        self.by_image = switch(
            "By image",
            review.set_by_image,
            "Go through the images in order, also those with no hit.",
        )
        self.grid = HitGrid(session)
        self.counts = Line()
        self.previous_image = button("◀", keys["Shift+K"], "The image before (Shift+K)")
        self.next_image = button("▶", keys["Shift+J"], "The next image (Shift+J)")
        self.narrowed = switch(
            "Within these", searcher.set_narrowed, "From now on, search only these hits' images."
        )
        self.more = button("More", searcher.more, "Load more hits.")
        self.cutoff = CutoffBar(review)
        self.caption = Line()
        self.why = WhyBars(session)
        self.accept = button("Accept (A)", keys["A"], "Accept and go on. Shift+A: likely.")
        self.reject = button("Reject (R)", keys["R"], "Reject and go on. Shift+R: unlikely.")
        self.grade = QComboBox()
        self.grade.addItems(list(GRADES))
        self.grade.setToolTip(
            tooltip("The selected hit's mark. A doubtful one teaches half as much.")
        )
        self.grade.activated.connect(lambda _: review.set_grade(GRADES[self.grade.currentText()]))
        self.undo = button("Undo", keys["U"], "Take back the last mark (U).")
        self.refine = button("Refine", searcher.refine, "Learn from the marks, and search again.")
        self.keep = button(
            "Keep as layers",
            workspace.kept.keep,
            "An editable copy. Your edits are what is exported.",
        )
        self.export = button("Export…", self._export, "Write masks, measurements and outlines.")
        self.others = menu_button(
            "⋯",
            {
                "Back to the query (Q)": workspace.back_to_query,
                "Use this hit as the query": workspace.new.from_hit,
                "Clear all marks": session.marks.clear,
                "Save search…": self._save,
                "Open search…": lambda: self._open(session.library.folder),
                "Open an automatic copy…": lambda: self._open(autosave_folder()),
            },
            "Save, open and more",
        )
        layout = stack(
            self,
            row(self.best_per_image, self.all_in_image, self.by_image),
            self.grid,
            row(
                self.counts,
                self.previous_image,
                self.next_image,
                self.narrowed,
                self.more,
                stretch=self.counts,
            ),
            self.cutoff,
            self.caption,
            self.why,
            row(self.accept, self.reject, self.grade, self.undo),
            row(self.refine, self.keep, self.export, self.others, stretch=self.refine),
        )
        layout.setStretchFactor(self.grid, 1)
        for signal in (
            review.changed,
            session.marks.changed,
            searcher.changed,
            session.jobs.changed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def _export(self) -> None:
        dialogs.ExportDialog(self, self._session)

    def _save(self) -> None:
        save = partial(self._session.archive.save, overwrite=True)
        dialogs.ask_where_to_save(self, self._session.library.folder, save)

    def _open(self, start: Path | None) -> None:
        dialogs.ask_for_file(
            self, "Open a saved search", start, dialogs.SAVED_SEARCHES, self._session.open_search
        )

    def _refresh(self) -> None:
        session, review, marks = self._session, self._session.review, self._session.marks
        hit, lists = review.selected, review.lists
        self.best_per_image.setChecked(session.searcher.best_per_image)
        self.all_in_image.setChecked(review.shows_whole_image)
        self.all_in_image.setEnabled(not review.by_image)
        self.by_image.setChecked(review.by_image)
        self.narrowed.setChecked(session.searcher.is_narrowed)
        reveal(review.by_image, self.previous_image, self.next_image)
        reveal(not review.by_image, self.more, self.narrowed)
        enable(lists is not None, self.by_image, self.narrowed)
        enable(hit is not None, self.accept, self.reject, self.grade)
        self.more.setEnabled(lists is not None and not lists.exhausted)
        self.keep.setEnabled(review.image is not None)
        self.export.setEnabled(lists is not None and not session.archive.exporting)
        self.undo.setEnabled(marks.can_undo)
        self.refine.setEnabled(lists is not None and len(marks) > 0)
        accepted = marks.accepted_count
        self.refine.setText(f"Refine ({accepted} ✓ {len(marks) - accepted} ✗)")
        self.grade.setCurrentText(min(GRADES, key=lambda text: abs(GRADES[text] - review.grade)))
        self.counts.say(self._counts())
        self.caption.say(caption(hit) if hit else review.image[0] if review.image else "")

    def _counts(self) -> str:
        review, hits = self._session.review, counted(len(self._session.review.rows), "hit")
        if review.lists is None:
            return ""
        if review.by_image and review.image in review.images:
            return (
                f"Image {review.images.index(review.image) + 1:,} of {len(review.images):,}: {hits}"
            )
        return f"{hits} in {counted(len(set(map(image_of, review.rows))), 'image')}"
