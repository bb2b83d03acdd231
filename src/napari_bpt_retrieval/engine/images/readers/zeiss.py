"""Zeiss CZI, by Zeiss's own library, which puts the tiles under a window together."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from pylibCZIrw import czi

from napari_bpt_retrieval.engine.images.arrays import stated_raster
from napari_bpt_retrieval.engine.images.calibration import micrometres, pixel_size
from napari_bpt_retrieval.engine.images.raster import Key, Raster
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WatchedFile, WindowedFrames
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata

_DTYPES = {
    **dict.fromkeys(["Gray8", "Bgr24"], np.uint8),
    **dict.fromkeys(["Gray16", "Bgr48"], np.uint16),
    **dict.fromkeys(["Gray32Float", "Bgr96Float"], np.float32),
}
_DIMENSIONS = "BVIRHTZC"  # block, view, illumination, rotation and phase are rare


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with czi.open_czi(str(path)) as file:
        bounds = file.total_bounding_box
        sizes = {axis: bounds[axis][1] for axis in _DIMENSIONS if bounds.get(axis, (0, 1))[1] > 1}
        scenes = file.scenes_bounding_rectangle_no_pyramid
        scenes = scenes or {None: file.total_bounding_rectangle_no_pyramid}
        pixel_types = list(file.pixel_types.values())
        root = ElementTree.fromstring(file.raw_metadata)
    found = []
    for number, rectangle in scenes.items():
        scene = _Scene(path, number, rectangle, sizes, pixel_types)
        frames = WindowedFrames(scene.shape, scene.dtype, len(sizes), scene.read)
        metadata = _metadata(root, number, among_several=len(scenes) > 1)
        found.append(metadata.applied_to(stated_raster([frames], scene.axes, setting)))
    return found


class _Scene:
    """One scene's pixels. A grey channel among colour ones is read as colour."""

    def __init__(
        self,
        path: Path,
        number: int | None,
        rectangle: Any,
        sizes: dict[str, int],
        pixel_types: list[str],
    ) -> None:
        self._path, self._file = path, WatchedFile(path)
        self._number, self._rectangle, self._dimensions = number, rectangle, "".join(sizes)
        self._colour = any(kind.startswith("Bgr") for kind in pixel_types)
        self.axes = self._dimensions + "YX" + "S" * self._colour
        self.shape = (*sizes.values(), rectangle.h, rectangle.w, *[3] * self._colour)
        self.dtype = np.result_type(*(_DTYPES[kind] for kind in pixel_types))

    def read(self, index: Index, key: Key) -> NDArray[Any]:
        left, top, width, height = self._rectangle
        rows: Any = range(top, top + height)[key[0]]
        columns: Any = range(left, left + width)[key[1]]
        self._file.check()
        with czi.open_czi(str(self._path)) as file:
            pixels = file.read(
                roi=(columns.start, rows.start, len(columns), len(rows)),
                plane=dict(zip(self._dimensions, index, strict=True)),
                scene=self._number,
            ).astype(self.dtype)
        if not self._colour:
            return np.asarray(pixels[..., 0])
        return np.broadcast_to(pixels[..., ::-1], (len(rows), len(columns), 3))[..., key[2]]


def _metadata(root: ElementTree.Element, scene: int | None, *, among_several: bool) -> Metadata:
    depth, height, width = (
        root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX"
    )
    dimensions = "Metadata/Information/Image/Dimensions"
    names = [each.get("Name", "") for each in root.iterfind(f"{dimensions}/Channels/Channel")]
    title = []
    for described in root.iterfind(f"{dimensions}/S/Scenes/Scene[@Index='{scene}']"):
        title = [well.get("Name", "") for well in described.iterfind("Shape")]
        title += [described.get("Name", "")] if among_several or any(title) else []
    scene_name = " ".join(dict.fromkeys(filter(None, title)))
    return Metadata(pixel_size(height, width, "m"), micrometres(depth, "m"), names, scene_name)
