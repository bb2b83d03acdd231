"""Examples that are painted in several slices of a stack."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Bools
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import Plane, Source
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.outlining.paint import roundness
from napari_bpt_retrieval.engine.search.query import pieces
from napari_bpt_retrieval.engine.search.query.paint_files import read_paint
from napari_bpt_retrieval.engine.search.query.query_image import Example, QueryImage

FEWEST_OUTLINES = 3  # slices; paint in fewer is only the start of an object
_DAB = 0.5  # of the object's section: round paint that is smaller was made by one press of a brush
_ROUND = 0.85  # IoU with a disc
_STRAY = 1 / 20  # of the largest piece's widest section: a smaller piece is no example of its own


@dataclass(frozen=True, eq=False, kw_only=True)
class VolumeExample(Example):
    """Paint in several slices of a stack. `image` and `labels` are its widest section.

    Attributes
    ----------
    volume
        All the paint.
    z
        The slice of that section.

    Examples
    --------
    >>> from napari_bpt_retrieval.images import open_source
    >>> cube = np.pad(np.ones((4, 20, 20), np.uint8), 4)
    >>> collection.read_examples(open_source(200 * cube, "ZYX"), cube)[0].volume.box
    (4, 4, 4, 8, 24, 24)
    """

    volume: Mask
    z: int

    def is_outlined(
        self,
        image: QueryImage,
        read: Callable[[QueryImage, Mask], Iterator[Mask]] = QueryImage.guessed_readings,
    ) -> bool:
        """Whether its sections are the object's own, as `read` reads `image`, and not mere dabs."""
        paint = image.paint_of(self.labels)
        if pieces.is_too_fine(paint.labels > 0, image.smallest):
            return False
        may_be_dab = (
            len(self.volume.slices) < FEWEST_OUTLINES or roundness(paint.labels > 0) >= _ROUND
        )
        return not may_be_dab or paint.area >= _DAB * next(read(image, paint)).area


def examples_of(image: Any, labels: Any, index: Index | None = None) -> list[Example]:
    """Open an image and its labels, each an array or a path.

    That is one example, unless the paint has separate pieces in different slices of a stack.
    """
    if isinstance(image, QueryImage):
        if np.ndim(labels) <= 2:
            return [Example.of(image, labels, index)]
        image = image.source
    axes = index.settings.axes if index else None
    source, by_plane = read_paint(index.whole_image(image) if index else image, labels, axes)
    (plane, flat), *_ = by_plane.items()
    if len(by_plane) == 1 or (stack := Stack.around(source, plane)) is None:
        return [Example(*_open_slice(source, plane, flat, index))]

    examples: list[Example] = []
    for z, section, volume in _split_objects(
        {p[stack.z_axis]: each for p, each in by_plane.items()}
    ):
        opened = _open_slice(source, stack.plane_at(z), section, index)
        is_flat = len(volume.labels) == 1
        examples.append(Example(*opened) if is_flat else VolumeExample(*opened, volume=volume, z=z))
    return examples


def _open_slice(source: Source, plane: Plane, paint: Mask, index: Index | None) -> tuple[Any, Any]:
    image = QueryImage(source, plane, index)
    return image, paint.within((0, 0, *image.shape))


def _split_objects(sections: Mapping[int, Mask]) -> list[tuple[int, Mask, Mask]]:
    """Split paint into examples. Return each one's slice, its section there, and its volume."""
    paint = Mask.stacked(sections)
    labels = sorted({n for each in sections.values() for n in pieces.label_values(each.labels)})
    if len(labels) > 1:
        z = _slice_with_all(labels, sections)
        return [(z, sections[z], paint)]

    numbered, count = ndimage.label(paint.labels, np.ones((3, 3, 3)))
    areas = np.array([np.bincount(each.ravel(), minlength=count + 1)[1:] for each in numbered])
    left = 1 + np.flatnonzero(areas.max(axis=0) >= _STRAY * areas.max())
    if len(left) > pieces.MOST_EXAMPLES:
        raise pieces.too_many_regions(len(left))
    objects = []
    while len(left):  # pieces that share a slice are one example, as they are in a flat image
        at = int(areas[:, left - 1].sum(axis=1).argmax())
        own, left = left[areas[at, left - 1] > 0], left[areas[at, left - 1] == 0]
        lobes = np.any([_largest_lobe(numbered[at] == number) for number in own], axis=0)
        section = Mask.around(paint.labels[at] * lobes, paint.corner[1:])
        volume = Mask.around(paint.labels * np.isin(numbered, own), paint.corner)
        objects.append((paint.box[0] + at, section, volume))
    return objects


def _slice_with_all(labels: list[int], sections: Mapping[int, Mask]) -> int:
    """Return the slice that shows most of every label."""
    areas = np.array([[(each.labels == n).sum() for n in labels] for each in sections.values()])
    least = (areas / areas.max(axis=0)).min(axis=1)
    if not least.any():
        raise QueryError(
            "No slice holds all the painted labels. Paint every part in one slice at least, "
            "which shows how the parts lie."
        )
    return list(sections)[int(least.argmax())]


def _largest_lobe(mask: Bools) -> Bools:
    """A slice may cut one object twice, which would be taken for a layout of two."""
    lobes, areas = pieces.connected_pieces(mask)
    return np.asarray(lobes == 1 + areas.argmax())
