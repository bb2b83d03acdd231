"""Checked frames as small images of their own, since the rest is not fit to train on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images import EXPORT_MARK, Source, size_of
from napari_bpt_retrieval.engine.search import Frame, Hit


class CheckedFrame(NamedTuple):
    """A frame that is less than its whole file."""

    name: str  # of its files, without a suffix
    frame: Frame
    hits: Sequence[tuple[int, Hit]]  # flat, with their IDs
    open_source: Callable[[], Source]

    @property
    def file(self) -> str:
        return f"{self.name}.tif"

    def write_pixels(self, path: Path) -> None:
        picture = self.open_source().read(self.frame.plane, self.frame.box)
        values = picture.values if picture.colour else np.moveaxis(picture.values, 2, 0)
        axes = "YXS" if picture.colour else "CYX"[len(values) == 1 :]
        _write(path, values[0] if axes == "YX" else values, axes)

    def write_labels(self, path: Path) -> None:
        labels = np.zeros(size_of(self.frame.box), np.uint32)
        for number, hit in self.hits:
            labels[hit.drawn.within(self.frame.box) > 0] = number
        _write(path, labels.astype(np.uint16) if labels.max() < 2**16 else labels, "YX")


def _write(path: Path, values: NDArray[Any], axes: str) -> None:
    import tifffile

    photometric = "rgb" if axes.endswith("S") else "minisblack"
    metadata = {"axes": axes, "made_by": EXPORT_MARK}
    tifffile.imwrite(
        path, values, photometric=photometric, compression="zlib", ome=False, metadata=metadata
    )
