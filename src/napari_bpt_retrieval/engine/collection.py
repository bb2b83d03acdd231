"""A searchable collection of images."""

import json
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.export.saved import SavedSearch
from napari_bpt_retrieval.engine.images import Plane, Source, Space, open_source
from napari_bpt_retrieval.engine.images.space import find_unknown_channels
from napari_bpt_retrieval.engine.index import (
    Index,
    IndexInfo,
    IndexSettings,
    Progress,
    build_index,
    index_arrays,
    open_index,
)
from napari_bpt_retrieval.engine.index.build import index_in_space
from napari_bpt_retrieval.engine.index.location import list_index_dirs
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.methods import get_method
from napari_bpt_retrieval.engine.results import Results
from napari_bpt_retrieval.engine.results.ranked import resolve_images
from napari_bpt_retrieval.engine.search import (
    Catalogue,
    ClassQuery,
    Example,
    Hit,
    ImageKey,
    Method,
    QueryImage,
    Request,
    SearchSettings,
    pipeline,
)
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS
from napari_bpt_retrieval.engine.search.volumes.examples import examples_of
from napari_bpt_retrieval.engine.unet.applying import Effort

StrPath = str | os.PathLike[str]


class Collection:
    """Indexed images, as they were when it was built or opened.

    Make one with `build`, `open` or `from_arrays`. Its length is the number of its planes.

    Attributes
    ----------
    method : Method
        How its images are described and searched.
    index
        The stored index, which `SavedSearch.request_for` takes.

    Examples
    --------
    >>> collection = Collection.build("photos")
    >>> results = collection.search("query.png", "query-labels.png", top=5, per_image=1)
    >>> len(collection), len(results)
    (41, 5)
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        self.method = (
            index.recipe if isinstance(index.recipe, Method) else get_method(index.settings)
        )
        self._catalogue = Catalogue(index)
        self._in_other_units: dict[str, Catalogue] = {}

    @classmethod
    def build(
        cls,
        folder: StrPath,
        index_dir: StrPath | None = None,
        method: str | Method | None = None,
        *,
        settings: IndexSettings | None = None,
        rebuild: bool = False,
        executor: Executor | None = None,
        workers: int | None = None,
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Self:
        """Index a folder and its subfolders, or bring their index up to date.

        Parameters
        ----------
        folder
            Where the images are.
        index_dir
            Where to keep the index. Left out, it is `.bpt-index` in the folder.
        method, settings
            Left out, they are the existing index's, or else the defaults. `method` is a name, or a
            `Method` of your own.
        rebuild
            Discard the existing index, even a damaged one.
        executor, workers
            Where images are described, such as a Dask executor, and how many at once.
        progress, stop
            A function to report to, and an event that ends the work. What is done by then is kept.

        Examples
        --------
        >>> settings = IndexSettings(smallest_object=20)
        >>> Collection.build("photos", "coarse", settings=settings).info().index_dir.name
        'coarse'
        """
        index = build_index(
            folder,
            index_dir,
            settings,
            method=method.name if isinstance(method, Method) else method,
            recipe_for=_method_for(method),
            rebuild=rebuild,
            executor=executor,
            workers=workers,
            progress=progress,
            stop=stop,
        )
        return cls(index)

    @classmethod
    def open(
        cls,
        path: StrPath,
        method: Method | None = None,
        *,
        upgrade: bool = True,
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Self:
        """Open an indexed folder, or its `index_dir`. An outdated index is first made again.

        Parameters
        ----------
        path
            The folder of images, or the index's own folder.
        method
            The `Method` of your own that it was built with, if any.
        upgrade
            An index of another release or recipe is made again, with the same settings. If this is
            False, such an index is refused, and one that is being upgraded opens as far as it is.
        progress, stop
            As for `build`.
        """
        index = open_index(path, _method_for(method))
        if upgrade and index.folder and (index.upgrading or index.mismatch(weights=False)):
            # A default place is left to the build, which knows where to go if it is read-only.
            place = None if index.index_dir in list_index_dirs(index.folder) else index.index_dir
            return cls.build(
                index.folder, place, method, settings=index.settings, progress=progress, stop=stop
            )
        index.check_recipe(weights=False)
        return cls(index)

    @classmethod
    def from_arrays(
        cls,
        images: Mapping[str, Any],
        settings: IndexSettings | None = None,
        *,
        method: str | Method | None = None,
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Self:
        """Index arrays in memory.

        Parameters
        ----------
        images
            Each array under the name that its hits give as their `path`.
        settings, method, progress, stop
            As for `build`.

        Examples
        --------
        >>> square = np.pad(np.full((20, 20), 200, np.uint8), 20)
        >>> Collection.from_arrays({"square": square}).search(square, square > 0)[0].box
        (20, 20, 40, 40)
        """
        if isinstance(method, str):
            settings = replace(settings or IndexSettings(), method=method)
        recipe_for = _method_for(method)
        return cls(
            index_arrays(images, settings, recipe_for=recipe_for, progress=progress, stop=stop)
        )

    @staticmethod
    def stored_info(path: StrPath) -> IndexInfo:
        """Return the `info` of the index at `path`, even if it is outdated, and change nothing."""
        return open_index(path, get_method).info()

    def __len__(self) -> int:
        return self.index.image_count

    def __repr__(self) -> str:
        return f"<Collection of {len(self)} images, method {self.method.name!r}>"

    @property
    def folder(self) -> Path | None:
        """Where its images are. None for arrays."""
        return self.index.folder

    @property
    def settings(self) -> IndexSettings:
        """What it was indexed with."""
        return self.index.settings

    @property
    def skipped(self) -> Mapping[str, str]:
        """The files that could not be indexed, and why."""
        return self.index.skipped

    @property
    def notices(self) -> tuple[str, ...]:
        """What the build had to say, such as why it started afresh."""
        return self.index.notices

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the channels that a search can weigh."""
        return self.index.space.names

    @property
    def version(self) -> Hashable:
        """Equal for two states of a folder's index only if they hold the same images."""
        return tuple(
            (entry.name, entry.removed, tuple(record.path for record in entry.records.values()))
            for entry in (segment.entry for segment in self.index.segments)
        )

    @property
    def analysis(self) -> object:
        """Equal for collections that analyse a query alike. It stays as images are added."""
        return self.settings, self.index.space

    def info(self) -> IndexInfo:
        """Count the index, and compare it with the folder as it is now."""
        return self.index.info()

    def query_image(self, image: Any, plane: Plane = ()) -> QueryImage:
        """Open one `plane` of `image`, an array or a path, to click on or to search often."""
        return QueryImage(image, plane, self.index, self.method.reader.readings)

    def image(self, path: str, plane: Plane = ()) -> IndexedImage:
        """Return one of its images, by the `path` and `plane` that `hit.image` gives."""
        return IndexedImage(self._catalogue, path, tuple(plane))

    def open_source(self, file: StrPath) -> Source:
        """Open any `file` as its own are opened, with the other files of the same image."""
        return open_source(self.index.whole_image(file), self.settings.axes)

    def copies_of(self, image: QueryImage) -> list[ImageKey]:
        """Return those of its images that show the same pixels as a query's `image`."""
        return image.view((0, 0, 1, 1)).indexed_copies(self.index)

    def channel_layout(self, names: Sequence[str]) -> tuple[bool, int]:
        """Tell whether `names` can be its channels, and how many all its images have, or 0."""
        space = self.index.space
        count = space.channel_counts[0] if len(space.channel_counts) == 1 else 0
        return not find_unknown_channels(tuple(names), space.layout), count

    def read_examples(self, image: Any, labels: Any) -> list[Example]:
        """Open `image` and `labels`, as `search` takes them, as the examples of a `ClassQuery`."""
        return examples_of(image, labels, self.index)

    def search(
        self,
        image: Any,
        labels: Any,
        top: int | None = 20,
        per_image: int | None = None,
        settings: SearchSettings | None = None,
        more_examples: Iterable[tuple[Any, Any]] = (),
        *,
        within: Iterable[Hit] | None = None,
        executor: Executor | None = None,
        stop: threading.Event | None = None,
    ) -> Results:
        """Find the regions painted in `labels` on `image`.

        Parameters
        ----------
        image, labels
            Each is an array or a path. The image need not be in the collection. The labels of a
            z-stack have its shape, and are painted in one slice or in several.
        top, per_image
            The most hits to list, in all and in one image. None is any number.
        settings
            Weights, layout and the reading of the paint.
        more_examples
            Further (image, labels) pairs of the same thing.
        within
            Earlier hits, to whose images the search keeps.
        executor, stop
            Where to scan the index, and an event that ends the search.

        Returns
        -------
        Results
            The best hits. Their `found` method gives all that count as the thing.
        """
        classes = {PLAIN_CLASS: [(image, labels), *more_examples]}
        return self.search_classes(
            classes, top, per_image, settings, within=within, executor=executor, stop=stop
        )

    def search_classes(
        self,
        classes: Mapping[str, Iterable[tuple[Any, Any]]],
        top: int | None = 20,
        per_image: int | None = None,
        settings: SearchSettings | Mapping[str, SearchSettings] | None = None,
        *,
        within: Iterable[Hit] | None = None,
        executor: Executor | None = None,
        stop: threading.Event | None = None,
    ) -> Results:
        """Find several kinds of thing at once. They compete for each object.

        Parameters
        ----------
        classes
            For each class's name, its examples as (image, labels) pairs.
        settings
            The settings of all classes, or those of some by name.
        top, per_image, within, executor, stop
            As for `search`.

        Examples
        --------
        >>> from imageio.v3 import imread
        >>> paint = imread("query-labels.png")
        >>> classes = {"hair": [("query.png", paint == 1)], "face": [("query.png", paint == 2)]}
        >>> collection.search_classes(classes).class_names
        ['hair', 'face']
        """
        if not classes:
            raise QueryError("There is no class to search for. Give a name and an example.")
        by_name = settings if isinstance(settings, Mapping) else dict.fromkeys(classes, settings)
        if unknown := by_name.keys() - classes.keys():
            raise SettingsError(f"There are settings for {min(unknown)!r}, which is no class.")
        queries = tuple(
            ClassQuery(
                name,
                tuple(each for pair in pairs for each in self.read_examples(*pair)),
                by_name.get(name) or SearchSettings(),
            )
            for name, pairs in classes.items()
        )
        images = None if within is None else resolve_images(within, self._catalogue)
        request = Request(queries, top, per_image, images)
        return self.run(request, executor=executor, stop=stop)

    def run(
        self,
        request: Request | SavedSearch,
        *,
        executor: Executor | None = None,
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Results:
        """Run a request or a saved search.

        One that was made on another folder judges these images in that folder's intensity ranges.
        If those differ much from this collection's own, the images are indexed in them first, once.

        Parameters
        ----------
        request
            Such as `results.request`, or what `load_search` returns.
        executor, progress, stop
            As for `build`.
        """
        catalogue = self._catalogue
        if isinstance(request, SavedSearch):
            request = request.request_for(self.index)
        if space := _find_units(request, self.index):
            key = json.dumps(space.to_json())
            if key not in self._in_other_units:
                index = index_in_space(self.index, space, progress, stop)
                self._in_other_units = {key: Catalogue(index)}
            catalogue = self._in_other_units[key]
        search = pipeline.fit(catalogue, self.method, request, Effort(executor, progress, stop))
        return Results.of(search, executor, stop)


def _find_units(request: Request, index: Index) -> Space | None:
    """Return the space in which a request from another folder must see this one, if not its own."""
    first = pipeline.first_folder(request, index)["space"]
    if first == index.space.to_json():
        return None
    space = index.space.in_units_of(Space.from_json(first))
    return None if space == index.space else space


def _method_for(given: str | Method | None) -> Callable[[IndexSettings], Method]:
    return (lambda _: given) if isinstance(given, Method) else get_method


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, by searching a tiny collection.

    This otherwise happens in the first build or search.

    Examples
    --------
    >>> warm_up()
    """
    rows, columns = np.mgrid[:48, :48]
    disc = np.hypot(rows - 24, columns - 24) < 12
    image = (disc[..., None] * [180, 60, 20] + (rows * columns % 7)[..., None]).astype(np.uint8)
    click = np.zeros(disc.shape, np.uint8)
    click[24, 24] = 1
    results = Collection.from_arrays({"disc": image[::-1]}).search(image, click, top=1)
    results[0].mask()
    results.refine(results[:1])
