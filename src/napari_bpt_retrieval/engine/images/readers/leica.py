"""Leica LIF and LOF. The library takes rows for unpadded, so pixels are read by their strides."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import liffile
import numpy as np

from napari_bpt_retrieval.engine.images.arrays import MappedFile
from napari_bpt_retrieval.engine.images.raster import Key, Raster
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WatchedFile, WindowedFrames
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata, micrometres, pixel_size
from napari_bpt_retrieval.engine.images.readers.mosaic import stitched

# By DimID. 5 and 9 are the emission and the excitation wavelength.
_LETTERS = {
    "1": "X",
    "2": "Y",
    "3": "Z",
    "4": "T",
    "5": "E",
    "6": "A",
    "7": "N",
    "9": "E",
    "10": "M",
}
_MERGED = ("_Merg", " Merg", "/Merg")  # how LAS X goes on with the name of a scan that it stitched
_BLUE = "3"  # a ChannelTag


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    watched = WatchedFile(path)
    # The rest are lifetime histograms, line scans, and scans of an x-z section.
    images = [
        _Image(image, path, watched)
        for image in liffile.LifFile(watched).images  # type: ignore[arg-type]
        if not image.is_flim and [axis for axis, _ in _dimensions(image)[-2:]] == ["Y", "X"]
    ]
    found, mosaics = [], []
    for image in images:
        raster, tiles = image.raster(setting), image.tiles(setting)
        merged = tuple(image.name + ending for ending in _MERGED)
        is_merged = "M" in raster.axes and any(other.name.startswith(merged) for other in images)
        joined = [] if is_merged else stitched(tiles, is_scan=True)
        is_replaced = is_merged or len(joined) > len(tiles)
        found.append(raster.emptied() if is_replaced else raster)
        mosaics += [each for each in joined if is_replaced and each.frames_taken.any()]
    return found + mosaics


class _Image:
    def __init__(self, image: Any, path: Path, watched: WatchedFile) -> None:
        self._image, self._path, self._watched, self.name = image, path, watched, image.path
        *outer, (_, self._rows), (_, self._columns) = _dimensions(image)
        self._channels = image.xml_element.findall(
            "Data/Image/ImageDescription//ChannelDescription"
        )
        self._channels.sort(key=_stride)
        self._samples = _stride(self._columns) // image.dtype.itemsize
        # Each outer axis, with the offset in bytes of each of its indices.
        self._axes = [(axis, np.arange(_count(each)) * _stride(each)) for axis, each in outer]
        if len(starts := [*map(_stride, self._channels[:: self._samples])]) > 1:
            self._axes.append(("C", np.array(starts)))
        self._axes.sort(key=lambda axis: -axis[1][1])

    def raster(self, setting: str | None, tile: int | None = None) -> Raster:
        axes = [(a, at) for a, at in self._axes if a != "M" or tile is None]
        start = 0 if tile is None else dict(self._axes)["M"][tile]
        offsets = np.asarray(sum(np.ix_(*(at for _, at in axes)), start))
        block, dtype = self._image.memory_block, self._image.dtype
        rows, columns, row_bytes = _count(self._rows), _count(self._columns), _stride(self._rows)
        frame = (columns, self._samples) if self._samples > 1 else (columns,)

        def read(index: Index, key: Key) -> Any:
            self._watched.check()
            stored = MappedFile(self._path, block.offset + offsets[index], (rows, row_bytes), "u1")
            band = (
                stored[key[0], : columns * _stride(self._columns)].view(dtype).reshape(-1, *frame)
            )
            is_blue_first = self._samples > 1 and self._channels[0].get("ChannelTag") == _BLUE
            return (band[..., ::-1] if is_blue_first else band)[:, *key[1:]]

        frames = WindowedFrames((*offsets.shape, rows, *frame), dtype, len(axes), read)
        steps = {axis: _step(each) for axis, each in _dimensions(self._image)}
        size = pixel_size(steps["Y"], steps["X"], "µm")
        metadata = Metadata(size, steps.get("Z"), self._channel_names(), self.name)
        letters = "".join(axis for axis, _ in axes) + "YXS"[: 1 + len(frame)]
        # A run that was stopped early has a shorter block than its axes need.
        taken = offsets + rows * row_bytes <= block.size
        return metadata.raster([frames], letters, setting).as_acquired(taken)

    def tiles(self, setting: str | None) -> list[Raster]:
        """Each tile of a scan, with its place on the stage."""
        scan = self._image.tilescan
        if scan is None or len(scan) != len(dict(self._axes).get("M", ())):
            return []
        places = np.c_[scan["pos_y"], scan["pos_x"]] * np.where([scan.flip_y, scan.flip_x], -1, 1)
        places = 1e6 * (places[:, ::-1] if scan.swap_xy else places)
        tiles = (self.raster(setting, number) for number in range(len(scan)))
        return [
            replace(tile, stage_position=(y, x)) for tile, (y, x) in zip(tiles, places, strict=True)
        ]

    def _channel_names(self) -> list[str]:
        """The dyes, or else the colours by which LAS X tells several channels apart."""
        channels, path = self._channels, "Attachment/ATLConfocalSettingDefinition//MultiBand"
        bands = self._image.xml_element.findall(f"Data/Image/{path}")
        for names in (
            [each.findtext("ChannelProperty[Key='DyeName']/Value") for each in channels],
            [band.get("DyeName") for band in bands if band.get("DyeName")],
            [each.get("LUTName") for each in channels if len(channels) > 1],
        ):
            if len(names) == len(channels) and all(names):
                return [name.removeprefix("Leica/") for name in names]
        return []


def _dimensions(image: Any) -> list[tuple[str, Any]]:
    """The axes that have several indices, from the outermost, each with its description."""
    described = image.xml_element.findall("Data/Image/ImageDescription//DimensionDescription")
    long = sorted((each for each in described if _count(each) > 1), key=_stride, reverse=True)
    return [(_LETTERS.get(each.get("DimID"), "Q"), each) for each in long]


def _count(dimension: Any) -> int:
    return int(dimension.get("NumberOfElements"))


def _stride(described: Any) -> int:
    return int(described.get("BytesInc"))


def _step(dimension: Any) -> float | None:
    return micrometres(
        float(dimension.get("Length")) / (_count(dimension) - 1), dimension.get("Unit")
    )
