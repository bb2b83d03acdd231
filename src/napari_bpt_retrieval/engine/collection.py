"""A searchable collection of images."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_bpt_retrieval.engine.images import Plane
from napari_bpt_retrieval.engine.index import (
    Index,
    IndexInfo,
    IndexSettings,
    Progress,
    build_index,
    index_arrays,
    open_index,
)
from napari_bpt_retrieval.engine.results import Results
from napari_bpt_retrieval.engine.search import (
    Catalogue,
    Example,
    Hit,
    QueryImage,
    Request,
    Search,
    SearchSettings,
)

StrPath = str | os.PathLike[str]


class Collection:
    """Indexed images, as they were when it was built or opened."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._catalogue = Catalogue(index)
        self.method = self._catalogue.method

    @classmethod
    def build(
        cls,
        folder: StrPath,
        index_dir: StrPath | None = None,
        method: str | None = None,
        *,
        settings: IndexSettings | None = None,
        rebuild: bool = False,
        executor: Executor | None = None,
        workers: int | None = None,
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Self:
        """Index a folder and its subfolders, or bring their index up to date.

        `method` and `settings`, if left out, are the existing index's, or else the defaults.
        """
        index = build_index(
            folder,
            index_dir,
            settings,
            method=method,
            rebuild=rebuild,
            executor=executor,
            workers=workers,
            progress=progress,
            stop=stop,
        )
        return cls(index)

    @classmethod
    def open(cls, path: StrPath) -> Self:
        """Open an indexed folder, or its `index_dir`."""
        return cls(open_index(path))

    @classmethod
    def from_arrays(
        cls,
        images: Mapping[str, Any],
        settings: IndexSettings | None = None,
        *,
        progress: Callable[[Progress], None] | None = None,
        stop: threading.Event | None = None,
    ) -> Self:
        """Index named arrays in memory."""
        return cls(index_arrays(images, settings, progress=progress, stop=stop))

    def __len__(self) -> int:
        return self.index.image_count

    def __repr__(self) -> str:
        return f"<Collection of {len(self)} images, method {self.method.name!r}>"

    @property
    def folder(self) -> Path | None:
        return self.index.folder

    @property
    def settings(self) -> IndexSettings:
        return self.index.settings

    @property
    def skipped(self) -> Mapping[str, str]:
        """The files that could not be indexed, and why."""
        return self.index.skipped

    @property
    def notices(self) -> tuple[str, ...]:
        """What the build had to say, such as why it started afresh."""
        return self.index.notices

    def info(self) -> IndexInfo:
        """Count the index, and compare it with the folder as it is now."""
        return self.index.info()

    def query_image(self, image: Any, plane: Plane = ()) -> QueryImage:
        """Open an image for `pick`, `readings` and repeated searches."""
        return QueryImage(image, plane, self.index)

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
        """Find the regions painted in `labels` on `image`, each an array or a path.

        `more_examples` holds further (image, labels) pairs of the same thing. `within` limits the
        search to the images of earlier hits.
        """
        pairs = [(image, labels), *more_examples]
        request = Request(
            tuple(Example.of(*pair, self.index) for pair in pairs),
            settings or SearchSettings(),
            top,
            per_image,
            within=None
            if within is None
            else frozenset((hit.path.as_posix(), hit.plane) for hit in within),
        )
        return self.run(request, executor=executor, stop=stop)

    def run(
        self,
        request: Request,
        *,
        executor: Executor | None = None,
        stop: threading.Event | None = None,
    ) -> Results:
        """Run a request, such as a saved search's."""
        return Results(Search(self._catalogue, request, stop), executor, stop)


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, by searching a tiny collection."""
    rows, columns = np.mgrid[:48, :48]
    disc = np.hypot(rows - 24, columns - 24) < 12
    image = (disc[..., None] * [180, 60, 20] + (rows * columns % 7)[..., None]).astype(np.uint8)
    click = np.zeros(disc.shape, np.uint8)
    click[24, 24] = 1
    results = Collection.from_arrays({"disc": image}).search(image, click, top=1, per_image=1)
    results[0].mask()
