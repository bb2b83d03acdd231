"""What can be told of a folder before it is indexed."""

import contextlib
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import MissingExtraError, NoIndexError, RetrievalError
from napari_bpt_retrieval.engine.images import FileSet, Source, open_source, plan_tiles, size_of
from napari_bpt_retrieval.engine.images.grouping import Suggestion, suggest_grouping, with_siblings
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.index.listing import list_files
from napari_bpt_retrieval.engine.index.location import absolute
from napari_bpt_retrieval.engine.index.runner import count_threads
from napari_bpt_retrieval.engine.libraries import NETWORK_LIBRARIES, unmet_requirements
from napari_bpt_retrieval.engine.networks import choose_zoom

_SAMPLED_FILES = 8
# Seconds for a million pixels on one core: for 512 x 512, about 0.1 s, and 3.3 s in float32.
_TREE_SECONDS, _NETWORK_SECONDS = 0.4, 12.6
_LEAST_PIXELS = 256**2  # a smaller image takes about as long as one of this size
_LOADING_SECONDS = 10.0  # for PyTorch and the networks
_FURTHER_THREAD = 0.7  # what each thread after the first adds to the speed


class Estimate(NamedTuple):
    """What indexing would take.

    Attributes
    ----------
    seconds, download_bytes
        A rough time on this computer, and the size of any weights that are not here yet.
    missing_packages
        The requirements to install first.

    Examples
    --------
    >>> ImageFolder("photos").estimate(IndexSettings()).download_bytes
    0
    """

    seconds: float
    download_bytes: int
    missing_packages: Sequence[str]


class Grouping(NamedTuple):
    """What a folder's files make when those of one image are taken together."""

    image_count: int
    sets: Sequence[FileSet]  # the images of several files
    incomplete: int  # images that are left out, as overlays or copies of the others


class ImageFolder:
    """The image files in a folder and its subfolders.

    Parameters
    ----------
    path
        The folder.
    settings
        Those with which it would be indexed.
    stop
        An event that ends the listing.

    Attributes
    ----------
    files
        Their paths, relative to the folder.

    Examples
    --------
    >>> folder = ImageFolder("photos")
    >>> len(folder.files), folder.grouping().image_count
    (41, 41)
    """

    def __init__(
        self,
        path: str | Path,
        settings: IndexSettings | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        if not (root := absolute(path)).is_dir():
            raise NoIndexError(f"{path} is not a folder. Choose the folder that holds the images.")
        self.path, self.settings = root, settings or IndexSettings()
        self._listing = list_files(root, self.settings, stop)
        self.files = sorted(self._listing.images)

    def open(self, file: str) -> Source:
        """Open the image that a `file` of `files` is, or is part of."""
        return open_source(self._join_siblings(file), self.settings.axes)

    def grouping(self, stop: threading.Event | None = None) -> Grouping:
        """Tell the `image_count`, which `sets` of files are one, and how many are `incomplete`."""
        listing = replace(self._listing, stop=stop).group()
        sets = [each for _, each in sorted(listing.sets.items()) if each.files[1:]]
        left_out = len(listing.skipped) - len(self._listing.skipped)
        return Grouping(len(listing.images), sets, left_out)

    def suggested_grouping(self) -> Suggestion | None:
        """Tell which pattern would join files that are kept apart for their ambiguous names."""
        if self.settings.grouping is not None:
            return None
        return suggest_grouping(self.path, self.files, self.settings.axes)

    def estimate(self, settings: IndexSettings) -> Estimate:
        """Tell from a few of the files what indexing with `settings` would take."""
        sample = self.files[:: max(1, len(self.files) // _SAMPLED_FILES)]
        pixels = sum(self._count_pixels(file, settings) for file in sample)
        megapixels = pixels * len(self.files) / max(len(sample), 1) / 1e6
        networks = settings.recipe().each_network()
        speed = 1 + _FURTHER_THREAD * (count_threads() - 1)
        if not networks:
            return Estimate(megapixels * _TREE_SECONDS / speed, 0, ())
        missing = unmet_requirements(NETWORK_LIBRARIES)
        download = sum(each.download_bytes for each in networks)
        with contextlib.suppress(MissingExtraError):  # which the build will explain
            download = sum(each.download_bytes for each in networks if not each.is_at_hand())
        return Estimate(_LOADING_SECONDS + megapixels * _NETWORK_SECONDS / speed, download, missing)

    def _join_siblings(self, file: str) -> Path | FileSet:
        return with_siblings(self.path / file, self.settings.grouping, self.settings.axes)

    def _count_pixels(self, file: str, settings: IndexSettings) -> float:
        """Return one file's share of its image's working pixels, as enlarged for any networks."""
        with contextlib.suppress(RetrievalError):  # such a file is skipped
            whole = self._join_siblings(file)
            planes = open_source(whole, self.settings.axes).planes
            smallest, pixels = settings.smallest_in(planes[0]), 0.0
            for tile in plan_tiles(planes[0].shape, smallest):
                shape = tile.working_shape
                zoom = choose_zoom(shape, smallest * shape[0] / size_of(tile.window)[0])
                pixels += math.prod(shape) * (zoom**2 if settings.recipe().networks else 1)
            pixels = max(pixels, _LEAST_PIXELS)
            return pixels * len(planes) / (len(whole.files) if isinstance(whole, FileSet) else 1)
        return 0
