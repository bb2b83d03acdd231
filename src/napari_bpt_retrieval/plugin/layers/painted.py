"""A Labels layer that holds one example of the query."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from numpy.typing import NDArray
from scipy.ndimage import affine_transform

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.images import Colour, label_colour
from napari_bpt_retrieval.plugin.layers.images import Group, ImageLayers, levels_of
from napari_bpt_retrieval.plugin.layers.placement import as_arguments, plane_matrix, world_matrix
from napari_bpt_retrieval.plugin.layers.roles import detail, role_of
from napari_bpt_retrieval.plugin.model.canvas import Canvas, Position
from napari_bpt_retrieval.plugin.model.drafts import Paint, Painting

Picked = NDArray[np.bool_]


class PaintedLayer:
    """Reads the paint off `labels` and onto the grid of `image`, whatever their transforms."""

    def __init__(self, labels: Labels, image: Image, images: ImageLayers) -> None:
        self.labels, self.image, self._images = labels, image, images
        self._canvas: Canvas | None = None
        self._slice = self._find_painted_slice()

    @property
    def is_ours(self) -> bool:
        """Whether the dock made the layer. It never draws in one of the user's."""
        return role_of(self.labels) == "query"

    @property
    def is_sketch(self) -> bool:
        return bool(detail(self.labels, "sketch"))

    def follow_image(self) -> None:
        if self.labels.ndim > 2:
            return
        matrix = plane_matrix(self.image)
        if self.is_ours and not np.allclose(matrix, plane_matrix(self.labels), atol=0):
            for name, value in as_arguments(matrix).items():
                setattr(self.labels, name, value)
        if self.is_ours and self.labels.units != self.image.units[-2:]:
            self.labels.units = self.image.units[-2:]

    def canvas(self, group: Group, position: Position | None = None) -> Canvas:
        pixels = self._images.pixels(group)
        position = self._images.position(self.image) if position is None else position
        known = self._canvas
        if known is None or (known.pixels, known.position) != (pixels, position):
            self._canvas = known = Canvas(pixels, position)
        return known

    def read(self, group: Group, before: Painting | None) -> Painting:
        """The painting as it stands; `before` itself if nothing has changed."""
        paint = self._read_paint(self._images.pixels(group).shape[-2:])
        volume = self._read_volume(self._images.pixels(group).shape[-3:])
        if volume is not None:  # whichever of its slices is on show, its widest one stands for it
            widest = volume.box[0] + int(np.count_nonzero(volume.labels, axis=(1, 2)).argmax())
            self._slice = (*self._slice[:-1], widest)
            paint = np.array(self.labels.data[self._slice])
        same_paint = before is not None and np.array_equal(paint, before.paint)
        values = tuple(np.unique(paint[paint > 0]).tolist())
        colours = {v: self.colour(v) for v in values if self.is_sketch or not self.is_ours}
        if self.is_sketch:
            now = Painting(None, paint, values, colours)
        else:
            # Flat paint shows on every slice. It belongs to the one on which it last changed.
            position = before.canvas.position if same_paint and before and before.canvas else None
            if self.labels.ndim > 2:
                world = self.labels.data_to_world((*self._slice, 0, 0))
                position = self._images.position(self.image, world)
            now = Painting(self.canvas(group, position), paint, values, colours, volume)
        if before and same_paint and _identify_setting(before) == _identify_setting(now):
            return before
        return now

    def pixel_at(self, world: Any) -> tuple[int, int] | None:
        row, column = np.rint(self.labels.world_to_data(world)[-2:]).astype(int).tolist()
        height, width = self.labels.data.shape[-2:]
        return (row, column) if 0 <= row < height and 0 <= column < width else None

    def brush(self, label: int) -> Callable[[Picked], None]:
        """A function that paints a mask in place of the last that it painted, as one undo step."""
        layer = self.labels
        where: tuple[Any, ...] = (np.zeros(0, int),) * 2
        under = np.zeros(0, layer.data.dtype)

        def paint(mask: Picked) -> None:
            nonlocal where, under
            with layer.block_history():
                still = layer.data[where] == label
                layer.data_setitem(tuple(a[still] for a in where), under[still], refresh=False)
                where = np.nonzero(_spare_parts(mask, layer.data))
                under = layer.data[where]
                layer.data_setitem(where, label, refresh=False)
            layer.refresh()

        return paint

    def colour(self, value: int) -> Colour:
        rgba = self.labels.colormap.map(value)
        red, green, blue = np.rint(255 * rgba[:3]).astype(int).tolist()
        # It is transparent if the layer shows only its selected label.
        return (red, green, blue) if rgba[3] else label_colour(value)

    def _read_volume(self, shape: tuple[int, ...]) -> Mask | None:
        """The run of painted slices around the one that was read, if there are several."""
        if self.labels.ndim < 3 or self.labels.multiscale or self.labels.data.shape[-3:] != shape:
            return None
        if not np.allclose(world_matrix(self.labels)[-4:, -4:], world_matrix(self.image)[-4:, -4:]):
            return None
        sections: dict[int, Mask] = {}
        for run in (range(self._slice[-1], shape[0]), range(self._slice[-1] - 1, -1, -1)):
            for z in run:
                if not (paint := np.asarray(self.labels.data[(*self._slice[:-1], z)])).any():
                    break
                sections[z] = Mask.around(paint)
        return Mask.stacked(sections) if len(sections) > 1 else None

    def _find_painted_slice(self) -> Position:
        data, position = levels_of(self.labels)[0], self._images.position(self.labels)
        if position and isinstance(data, np.ndarray) and not data[position].any():
            painted = np.argwhere(data.any(axis=(-2, -1)))
            return tuple(painted[0].tolist()) if len(painted) else position
        return position

    def _read_paint(self, shape: tuple[int, ...]) -> Paint:
        data, on_show = levels_of(self.labels)[0], self._images.position(self.labels)
        paint = np.array(data[on_show])
        if paint.any() or len(on_show) != len(self._slice):
            self._slice = on_show
        elif on_show != self._slice:
            paint = np.array(data[self._slice])
        onto_labels = np.linalg.solve(plane_matrix(self.labels), plane_matrix(self.image))
        if paint.shape == shape and np.allclose(onto_labels, np.eye(3), atol=1e-6):
            return paint
        moved: Paint = affine_transform(
            paint, onto_labels, output_shape=shape, order=0, mode="grid-constant"
        )
        return moved


def _identify_setting(painting: Painting) -> object:
    volume = painting.volume and (painting.volume.box, painting.volume.labels.tobytes())
    return painting.canvas, painting.colours, volume


def _spare_parts(mask: Picked, paint: Paint) -> Picked:
    """The mask less the regions that it would swallow, like a nucleus picked before its cell."""
    values, covered = np.unique(paint[mask], return_counts=True)
    for value, count in zip(values, covered, strict=True):
        if value and count > np.count_nonzero(part := paint == value) / 2:
            mask = mask & ~part
    return mask
