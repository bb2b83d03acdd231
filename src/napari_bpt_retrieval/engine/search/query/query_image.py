"""The image that a query is painted on, analysed as the index analyses its own."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import images
from napari_bpt_retrieval.engine.arrays import Labels
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import Plane, Space, Window
from napari_bpt_retrieval.engine.images.display import network_view
from napari_bpt_retrieval.engine.index import Index, IndexSettings
from napari_bpt_retrieval.engine.index.tasks import content_key
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.recipes import Place, read_pixels
from napari_bpt_retrieval.engine.scanner.table import RegionTable, require
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.outlining.prompt import Prompt
from napari_bpt_retrieval.engine.search.query import reading
from napari_bpt_retrieval.engine.search.query.paint_files import query_labels, read_example
from napari_bpt_retrieval.engine.search.query.pieces import label_values
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow
from napari_bpt_retrieval.engine.tree import Leaves, Partition

_CONTEXT = 60  # working pixels around the paint that a tile must hold, to serve as its view
_WIDEST_VIEW = 1100
_KEPT_VIEWS = 2


class Picks(NamedTuple):
    """The regions under a point, from small to large, and the most object-like one."""

    masks: Sequence[NDArray[np.bool_]]
    best: int


class QueryImage:
    """One plane of an image. It keeps its analysis, so later queries on it are quicker.

    `Collection.query_image` makes one that is analysed and read as that collection's method does.

    Attributes
    ----------
    source, plane, shape
        The open image, the plane in it, and that plane's rows and columns.

    Examples
    --------
    >>> image = collection.query_image("query.png")
    >>> picks = image.pick((132, 224))
    >>> len(collection.search(image, picks.masks[picks.best], top=3))
    3
    """

    def __init__(
        self,
        image: Any,
        plane: Plane = (),
        index: Index | None = None,
        read_paint: Callable[["QueryImage", Mask], Iterator[Mask]] | None = None,
    ) -> None:
        self._index, self._read_paint = index, read_paint or QueryImage.guessed_readings
        self._settings = index.settings if index else IndexSettings()
        self.recipe = index.recipe if index else self._settings.recipe()
        self.source = images.open_source(
            index.whole_image(image) if index else image, self._settings.axes
        )
        self.plane = tuple(plane) or self.source.home_plane
        self.shape = self.source.info(self.plane).shape
        self.smallest = self._settings.smallest_in(self.source.info(self.plane))
        for segment in index.segments if index else ():
            # An array has lost the pixel size for which its file may have been indexed finer.
            alike = np.flatnonzero(segment.live & (segment.image_shapes == self.shape).all(axis=1))
            self.smallest = float(segment.smallest[alike[:1]].min(initial=self.smallest))
        self._pixel_size = self.source.info(self.plane).pixel_size  # or an indexed copy's
        self._views: dict[Grid, AnalysedWindow] = {}
        self._lock = threading.Lock()

    def suits(self, index: Index) -> bool:
        """Whether it is analysed as the images of `index` are."""
        own = self._index
        return own is not None and all(
            getattr(own, name) == getattr(index, name) for name in ("settings", "space", "digests")
        )

    def view(self, box: Window) -> AnalysedWindow:
        """Return an analysed view that holds `box`."""
        grid = self._grid_for(box)
        with self._lock:
            if grid not in self._views:
                kept = list(self._views.items())[1 - _KEPT_VIEWS :]
                self._views = dict([*kept, (grid, self._analyse(grid))])
            return self._views[grid]

    def view_at(self, box: Window, step: float) -> AnalysedWindow:
        """Return a view that holds `box`, with working pixels of another side."""
        return self._analyse(self._grid_for(box, step))

    def readings(self, labels: Labels) -> list[Labels]:
        """Return what rough paint may mean, likeliest first. The `labels` are among them."""
        paint = self.paint_of(labels)
        found = list(self._read_paint(self, paint))
        return [labels if mask is paint else mask.within((0, 0, *self.shape)) for mask in found]

    def guessed_readings(self, paint: Mask) -> Iterator[Mask]:
        """Yield the objects that paint may mark, likeliest first, and the paint among them."""
        view, read = self.view(paint.box), partial(self.source.read, self.plane)
        return reading.read_paint(paint, view, read)

    def paint_of(self, labels: Labels) -> Mask:
        """Check that `labels` is a query on this image, and cut it down to its paint."""
        if np.shape(labels) != self.shape:
            raise QueryError(
                f"The labels have shape {np.shape(labels)}, but the image has {self.shape}. "
                "Paint them on this image, at its full size."
            )
        paint = Mask.around(np.asarray(labels))
        paint = Mask(paint.box, query_labels(paint.labels))
        label_values(paint.labels)
        return paint

    def pick(self, point: Sequence[float]) -> Picks:
        """Return the nested `masks` under a `point`, smallest first, and the `best` one's place."""
        row, column = (round(place) for place in point)
        if not (0 <= row < self.shape[0] and 0 <= column < self.shape[1]):
            raise QueryError("That point lies outside the image. Click on the object.")
        view = self.view((row, column, row + 1, column + 1))
        rows, columns = view.grid.cells(np.array([[row, column]]))
        if not view.leaf_maps[0, rows[0], columns[0]]:
            raise QueryError("That point is transparent. Click on the object.")
        masks, best = view.outliner.sizes(Prompt((int(rows[0]), int(columns[0]))))
        return Picks(_FullSizeMasks(view.grid, masks, self.shape), best)

    def _grid_for(self, box: Window, step: float | None = None) -> Grid:
        tiles = images.plan_tiles(self.shape, self.smallest)
        step = step or max(1.0, self.smallest / images.WORKING_SMALLEST)
        pad = round(_CONTEXT * step)
        roomy = box[0] - pad, box[1] - pad, box[2] + pad, box[3] + pad
        needed = intersection(roomy, (0, 0, *self.shape)) or box
        for tile in tiles:
            grid = Grid(tile.window, tile.working_shape)
            has_step = math.isclose(grid.step[np.argmax(grid.shape)], step, rel_tol=0.05)
            if has_step and intersection(tile.window, needed) == needed:
                return grid
        window = images.window_around(needed, self.shape, max(*images.size_of(needed), 8 * pad))
        rows, columns = images.size_of(window)
        step = max(step, max(rows, columns) / _WIDEST_VIEW)
        return Grid(window, (max(1, round(rows / step)), max(1, round(columns / step))))

    def _analyse(self, grid: Grid) -> AnalysedWindow:
        picture = self.source.read(self.plane, grid.window, grid.shape)
        index = self._index
        space = (index.space if index else Space.fit([images.sample(picture)])).for_query(picture)
        key, stored = content_key(picture, space), None
        twins = index.items_showing(key, grid.window, grid.shape, self.shape) if index else []
        for segment, item in twins[:1]:
            self._pixel_size = self._pixel_size or segment.item(item).pixel_size
            stored = segment.item_arrays(item)
        if index and self.recipe.networks:
            index.check_recipe(weights=stored is None)
        place = Place(grid.window, self.shape, self.smallest, pixel_size=self._pixel_size)
        if stored:  # then no tree need be grown
            table = RegionTable.of_arrays(stored, grid.shape)
            labels = table.leaf_maps(0, grid.shape)[0].astype(np.int32) - 1
            require(labels.max() < (count := table.tree_starts(0)[1]))
            leaves = Leaves(read_pixels(picture, space, place), Partition(labels, count))
        else:
            forest = self.recipe.analyse(picture, space, place)
            table = RegionTable.of_arrays(self.recipe.describe(forest), grid.shape)
            leaves = forest.scene.leaves
        return AnalysedWindow(
            grid,
            leaves,
            min(self.smallest, images.WORKING_SMALLEST),
            table,
            self.recipe,
            content_key=key,
            origin=(self.source.path, self.plane),
            lacking=space.lacking_in(picture),
            empty=space.empty_features,
            network_view=partial(network_view, picture, space),
        )


@dataclass(frozen=True, eq=False)
class Example:
    """An image with paint on it. `Collection.read_examples` makes them from files or arrays.

    Attributes
    ----------
    image, labels
        The opened plane, and the upright labels of its full size.
    exact
        Whether the labels are the object itself, whatever the settings say.

    Examples
    --------
    >>> (example,) = collection.read_examples("query.png", "query-labels.png")
    >>> example.labels.shape
    (512, 512)
    """

    image: QueryImage
    labels: Labels
    exact: bool = False
    described: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, image: Any, labels: Any, index: Index | None = None) -> Self:
        """Open an image and its labels, each an array or a path."""
        if isinstance(image, QueryImage):
            return cls(image, np.array(query_labels(labels)))
        axes = index.settings.axes if index else None
        source, plane, painted = read_example(
            index.whole_image(image) if index else image, labels, axes
        )
        # A copy, because the caller may paint on while results still refer to this.
        opened = QueryImage(source, plane, index)
        return cls(opened, Mask.around(painted).within((0, 0, *opened.shape)))


class _FullSizeMasks(Sequence[NDArray[np.bool_]]):
    """Working masks, each drawn at full size when it is asked for."""

    def __init__(self, grid: Grid, masks: Sequence[Mask], shape: tuple[int, int]) -> None:
        self._grid, self._masks, self._shape = grid, masks, shape

    def __len__(self) -> int:
        return len(self._masks)

    @overload
    def __getitem__(self, place: int) -> NDArray[np.bool_]: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[NDArray[np.bool_]]: ...
    def __getitem__(self, place: int | slice) -> NDArray[np.bool_] | Sequence[NDArray[np.bool_]]:
        if isinstance(place, slice):
            return _FullSizeMasks(self._grid, self._masks[place], self._shape)
        mask = self._grid.enlarge(self._masks[place].labels, *self._masks[place].corner)
        return mask.within((0, 0, *self._shape)).view(bool)
