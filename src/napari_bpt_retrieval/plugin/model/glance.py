"""A first look at a folder."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_bpt_retrieval.engine.errors import ImageError, NoIndexError
from napari_bpt_retrieval.engine.images import open_source, with_siblings
from napari_bpt_retrieval.engine.index import IndexSettings, stored_settings
from napari_bpt_retrieval.engine.index.listing import list_files
from napari_bpt_retrieval.plugin.model.jobs import Job


@dataclass(frozen=True)
class Glance:
    """What can be told of a folder before it is indexed."""

    stored: IndexSettings | None
    first_image: Path | None
    channels: tuple[str, ...] = ()
    #: The first image has several channels that are not colours.
    needs_choice: bool = False


def glance_at(folder: Path, job: Job) -> Glance:
    if not folder.is_dir():
        raise NoIndexError(f"{folder} is not a folder. Choose the folder that holds the images.")
    stored = stored_settings(folder)
    settings = replace(stored or IndexSettings(), segmentations=None)
    for path in sorted(list_files(folder, settings, job.stop).images):
        with suppress(ImageError):
            image = with_siblings(folder / path, settings.grouping, settings.axes)
            plane = open_source(image, settings.axes).planes[0]
            names = plane.channel_names
            return Glance(stored, folder / path, names, len(names) > 1 and not plane.colour)
    return Glance(stored, None)
