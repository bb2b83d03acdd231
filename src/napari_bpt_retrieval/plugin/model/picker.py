"""Click to pick: the region under the cursor, and the smaller and larger ones around it."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_bpt_retrieval import RetrievalError
from napari_bpt_retrieval.images import as_stored
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.canvas import Opened
from napari_bpt_retrieval.plugin.model.notices import Notices

Picked = NDArray[np.bool_]


class Picker:
    """Remembers the last click, on the query or on a result, so that keys can resize it."""

    finished = Signal()

    def __init__(self, background: Background, notices: Notices) -> None:
        self._worker = background.worker(self._failed)
        self._notices = notices
        self._resize: Callable[[int], None] | None = None

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def pick(
        self,
        open_image: Callable[[], Opened],
        point: tuple[int, int],
        apply: Callable[[Picked], None],
    ) -> None:
        """`apply` gets the best region at `point`, and later each one that takes its place.

        The point and the masks are on the image as it is shown.
        """
        above_best = 0

        @cache
        def choices() -> tuple[Sequence[Picked], int, int]:
            opened = open_image()
            opened.check_fit()
            picks = opened.image.pick(_upright_point(point, opened))
            return picks.masks, picks.best, opened.orientation

        def draw(steps: int, _: Ticket) -> tuple[Picked, int]:
            masks, best, orientation = choices()
            position = min(max(best + steps, 0), len(masks) - 1)
            return as_stored(masks[position], orientation), position - best

        def done(drawn: tuple[Picked, int]) -> None:
            nonlocal above_best
            mask, above_best = drawn
            apply(mask)
            self.finished.emit()

        def resize(steps: int) -> None:
            nonlocal above_best
            above_best += steps
            self._worker.start(partial(draw, above_best), done)

        self._notices.clear("pick")
        self._resize = resize
        resize(0)

    def resize(self, steps: int) -> None:
        if self._resize:
            self._resize(steps)

    def forget(self) -> None:
        self._resize = None
        self._worker.cancel()

    def _failed(self, error: RetrievalError) -> None:
        self._notices.error("pick", error)
        self.finished.emit()


def _upright_point(point: tuple[int, int], opened: Opened) -> tuple[int, int]:
    shape = opened.image.shape
    row, column = (
        as_stored(np.broadcast_to(indices, shape), opened.orientation)[point]
        for indices in np.indices(shape, sparse=True)
    )
    return int(row), int(column)
