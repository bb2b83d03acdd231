"""What a grouping setting would make of the folder, told before anything is indexed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.index.listing import grouped, list_files
from napari_bpt_retrieval.plugin.model.jobs import Job, Jobs
from napari_bpt_retrieval.plugin.model.notices import counted

_FILES_NAMED = 4


class GroupingPreview:
    """Works in the background, and gives `show` a few lines, or what is wrong with the pattern."""

    def __init__(self, jobs: Jobs, show: Callable[[str], object]) -> None:
        self._show = show
        self._lane = jobs.lane(lambda error: show(str(error)))

    def start(self, folder: Path | None, settings: IndexSettings, grouping: str | None) -> None:
        self._lane.cancel()
        try:
            settings = replace(settings, grouping=grouping)
        except SettingsError as error:
            self._show(str(error))
            return
        self._show("" if folder is None else "Reading the files' names…")
        if folder is not None:
            self._lane.start(lambda job: _described(folder, settings, job), self._show)

    def cancel(self) -> None:
        self._lane.cancel()


def _described(folder: Path, settings: IndexSettings, job: Job) -> str:
    files = list_files(folder, settings, job.stop)
    listing = grouped(files, folder, settings, stop=job.stop)
    sets = [each for _, each in sorted(listing.sets.items()) if each.files[1:]]
    lines = [f"{counted(len(files.images), 'file')} as {counted(len(listing.images), 'image')}."]
    if sets:
        names = [Path(file).name for file in sets[0].files]
        more = ", …" * (len(names) > _FILES_NAMED)
        lines.append(f"The first has {sets[0].summary()}: {', '.join(names[:_FILES_NAMED])}{more}")
    if incomplete := len(listing.skipped) - len(files.skipped):
        lines.append(f"{counted(incomplete, 'file')} would be skipped for lack of others.")
    return "\n".join(lines)
