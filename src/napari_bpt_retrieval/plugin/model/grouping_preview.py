"""What a grouping setting would make of the folder, told before anything is indexed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari_bpt_retrieval import ImageFolder, IndexSettings
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.notices import counted

_FILES_NAMED = 4


class GroupingPreview:
    """Works in the background, and gives `show` a few lines, or what is wrong with the pattern."""

    def __init__(self, background: Background, show: Callable[[str], object]) -> None:
        self._show = show
        self._worker = background.worker(lambda error: show(str(error)))

    def start(self, folder: Path | None, settings: IndexSettings, grouping: str | None) -> None:
        self._worker.cancel()
        try:
            settings = replace(settings, grouping=grouping)
        except SettingsError as error:
            self._show(str(error))
            return
        self._show("" if folder is None else "Reading the files' names…")
        if folder is not None:
            self._worker.start(lambda ticket: _described(folder, settings, ticket), self._show)

    def cancel(self) -> None:
        self._worker.cancel()


def _described(folder: Path, settings: IndexSettings, ticket: Ticket) -> str:
    files = ImageFolder(folder, settings, ticket.stop)
    image_count, sets, incomplete = files.grouping(ticket.stop)
    lines = [f"{counted(len(files.files), 'file')} as {counted(image_count, 'image')}."]
    if sets:
        names = [Path(file).name for file in sets[0].files]
        more = ", …" * (len(names) > _FILES_NAMED)
        lines.append(f"The first has {sets[0].summary()}: {', '.join(names[:_FILES_NAMED])}{more}")
    if incomplete:
        lines.append(f"{counted(incomplete, 'image')} would be left out as overlays or copies.")
    if suggestion := files.suggested_grouping():
        lines.append(suggestion.text)
    return "\n".join(lines)
