"""One image of a collection, for programs that show it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import QueryError, StaleHitError
from napari_bpt_retrieval.engine.images import Picture, Plane, Shape, Source, Window
from napari_bpt_retrieval.engine.images.display import to_display
from napari_bpt_retrieval.engine.index import Item
from napari_bpt_retrieval.engine.search import Catalogue


@dataclass(frozen=True)
class IndexedImage:
    """An image as the collection has indexed it. `Collection.image` gives one.

    Attributes
    ----------
    path, plane
        As `hit.image` gives them.

    Examples
    --------
    >>> collection.image("cat-01.jpg").display(shape=(30, 40)).shape
    (30, 40, 3)
    """

    _catalogue: Catalogue
    path: str
    plane: Plane

    @property
    def shape(self) -> Shape:
        """Its rows and columns."""
        return self._item().image_shape

    @property
    def digest(self) -> str | None:
        """What ties a mark to these pixels."""
        return self._catalogue.digest_of((self.path, self.plane))

    def check_current(self) -> None:
        """Raise `StaleHitError` if its file is no longer the one that was indexed."""
        if not self._catalogue.index.is_current(self._item()):
            raise StaleHitError(f"{self.path} has changed or gone since it was indexed.")

    def open_source(self) -> Source:
        """Open its file, with all the planes that the file holds."""
        self.check_current()
        return self._catalogue.index.open_source(self.path)

    def picture(self, window: Window | None = None, shape: Shape | None = None) -> Picture:
        """Read it, or a `window` of it, reduced to `shape` if that is given.

        Of a z-stack, this reads the middle slice.
        """
        return self.open_source().read(self._item().plane, window, shape, draft=shape is not None)

    def display(
        self, window: Window | None = None, shape: Shape | None = None
    ) -> NDArray[np.uint8]:
        """Return a `window` and `shape` of it as 8-bit RGB, in the whole collection's contrast."""
        return to_display(self.picture(window, shape), self._catalogue.index.space)

    def _item(self) -> Item:
        planes = self._catalogue.index.stacks.planes((self.path, self.plane))
        for tile in self._catalogue.tiles_of(*planes[len(planes) // 2]):
            return tile.record
        raise QueryError(f"{self.path} is no image of this collection.")
