"""A first look at a folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_bpt_retrieval import ImageFolder, IndexSettings
from napari_bpt_retrieval.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.frontend import Estimate, Suggestion, stored_settings
from napari_bpt_retrieval.plugin.model.scheduler import Ticket
from napari_bpt_retrieval.plugin.model.words import quantify

BEST, QUICK = "learned", "default"
#: The best masks are chosen beforehand if they take no more than this many seconds.
PATIENCE = 600
_FILES_NAMED = 4


@dataclass(frozen=True)
class Glance:
    """What can be told of a folder before it is indexed."""

    stored: IndexSettings | None
    #: Its files in order, from the first that can be read.
    files: Sequence[str] = ()
    channels: tuple[str, ...] = ()
    #: The first image has several channels that are not colours.
    has_channels: bool = False
    #: For a folder with no index, what each method would take.
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    #: A pattern that would join files which are now apart.
    suggestion: Suggestion | None = None

    @property
    def suggested_method(self) -> str:
        best = self.estimates[BEST]
        return QUICK if best.missing_packages or best.seconds > PATIENCE else BEST


def glance_at(path: Path, settings: IndexSettings, ticket: Ticket) -> Glance:
    stored = stored_settings(path) if path.is_dir() else None
    folder = ImageFolder(path, replace(stored or settings, segmentations=None), ticket.stop)
    for place, file in enumerate(folder.files):
        with suppress(ImageError, MissingExtraError):
            plane = folder.open(file).planes[0]
            names = plane.channel_names
            estimates = {
                method: folder.estimate(replace(settings, method=method))
                for method in (() if stored else (BEST, QUICK))
            }
            has_channels = len(names) > 1 and not plane.colour
            files, suggestion = folder.files[place:], folder.suggested_grouping()
            return Glance(stored, files, names, has_channels, estimates, suggestion)
    return Glance(stored)


def describe_grouping(
    folder: Path | None, settings: IndexSettings, pattern: str | None, ticket: Ticket
) -> str:
    """Say what a grouping pattern would make of a folder."""
    settings = replace(settings, grouping=pattern)
    if folder is None:
        return ""
    files = ImageFolder(folder, settings, ticket.stop)
    image_count, sets, incomplete = files.grouping(ticket.stop)
    lines = [f"{quantify(len(files.files), 'file')} as {quantify(image_count, 'image')}."]
    if sets:
        names = [Path(file).name for file in sets[0].files]
        more = ", …" * (len(names) > _FILES_NAMED)
        lines.append(f"The first has {sets[0].summary()}: {', '.join(names[:_FILES_NAMED])}{more}")
    if incomplete:
        lines.append(f"{quantify(incomplete, 'image')} would be left out as overlays or copies.")
    if suggestion := files.suggested_grouping():
        lines.append(suggestion.text)
    return "\n".join(lines)
