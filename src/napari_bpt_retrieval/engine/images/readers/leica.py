"""Leica LIF and LOF. The library takes rows for unpadded, so pixels are read by their strides."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import liffile
import numpy as np

from napari_bpt_retrieval.engine.images.metadata import Metadata, to_microns
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Frames, Key, Raster, map_file

_LETTERS = "QXYZTEANQEM"  # by DimID; 5 and 9 are the emission and the excitation wavelength
_MERGED = ("_Merg", " Merg", "/Merg")  # how LAS X goes on with the name of a scan that it stitched
_BLUE = "3"  # a ChannelTag


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with liffile.LifFile(path) as file:
        # Sections in x and z come last. The rest are lifetime histograms and line scans.
        found = [
            _make_raster(image, path, setting)
            for plane in (["Y", "X"], ["Z", "X"])
            for image in file.images
            if not image.is_flim and [axis for axis, _ in _list_axes(image)[-2:]] == plane
        ]
    for number, scan in enumerate(found):
        merged = tuple(scan.scene + ending for ending in _MERGED)
        if "M" in scan.axes and any(other.scene.startswith(merged) for other in found):
            found[number] = replace(scan, taken=False)
    return found


def _make_raster(image: Any, path: Path, setting: str | None) -> Raster:
    *outer, (_, down), (_, across) = _list_axes(image)
    described = image.xml_element.findall("Data/Image/ImageDescription//ChannelDescription")
    channels, block, dtype = sorted(described, key=_stride), image.memory_block, image.dtype
    rows, columns, samples = _count(down), _count(across), _stride(across) // dtype.itemsize
    frame = (columns, samples) if samples > 1 else (columns,)
    # Each outer axis, with the offset in bytes of each of its indices.
    axes = [(axis, np.arange(_count(each)) * _stride(each)) for axis, each in outer]
    if len(starts := [*map(_stride, channels[::samples])]) > 1:
        axes.append(("C", np.array(starts)))
    axes.sort(key=lambda axis: -axis[1][1])
    offsets = np.asarray(sum(np.ix_(*(at for _, at in axes))))
    letters = "".join(axis for axis, _ in axes).replace("Y", "Z")  # a stack of x-z sections
    is_blue_first = samples > 1 and channels[0].get("ChannelTag") == _BLUE

    def read(index: Plane, key: Key) -> Any:
        stored = map_file(path, block.offset + offsets[index], (rows, _stride(down)), "u1")
        band = stored[key[0], : columns * _stride(across)].view(dtype).reshape(-1, *frame)
        return (band[..., ::-1] if is_blue_first else band)[:, *key[1:]]

    depth = next((_step(each) for axis, each in outer if axis in "ZY"), None)
    metadata = Metadata.of("µm", _step(down), _step(across), depth, scene=image.path)._replace(
        channel_names=_read_names(image, channels),
        stage_positions=_read_positions(image.tilescan, letters, offsets.shape),
    )
    frames = Frames((*offsets.shape, rows, *frame), dtype, len(axes), read, path)
    raster = metadata.raster([frames], letters + "YXS"[: 1 + len(frame)], setting)
    # A run that was stopped early has a shorter block than its axes need.
    return replace(raster, taken=offsets + rows * _stride(down) <= block.size)


def _read_positions(scan: Any, axes: str, counts: tuple[int, ...]) -> Any:
    shape = [count if axis == "M" else 1 for axis, count in zip(axes, counts, strict=True)]
    if scan is None or len(scan) != np.prod(shape):
        return ()
    places = np.c_[scan["pos_y"], scan["pos_x"]] * np.where([scan.flip_y, scan.flip_x], -1e6, 1e6)
    places = places[:, ::-1] if scan.swap_xy else places
    return (places.reshape(*shape, 2) if "M" in axes else places[0]).tolist()


def _read_names(image: Any, channels: list[Any]) -> list[str]:
    """The dyes, or else the colours by which LAS X tells several channels apart."""
    path = "Data/Image/Attachment/ATLConfocalSettingDefinition//MultiBand"
    for names in (
        [each.findtext("ChannelProperty[Key='DyeName']/Value") for each in channels],
        [band.get("DyeName") for band in image.xml_element.findall(path) if band.get("DyeName")],
        [each.get("LUTName") for each in channels if len(channels) > 1],
    ):
        if len(names) == len(channels) and all(names):
            return [name.removeprefix("Leica/") for name in names]
    return []


def _list_axes(image: Any) -> list[tuple[str, Any]]:
    """The axes that have several indices, from the outermost, each with its description."""
    described = image.xml_element.findall("Data/Image/ImageDescription//DimensionDescription")
    long = sorted((each for each in described if _count(each) > 1), key=_stride, reverse=True)
    return [(_LETTERS[int(each.get("DimID")) :][:1] or "Q", each) for each in long]


def _count(dimension: Any) -> int:
    return int(dimension.get("NumberOfElements"))


def _stride(described: Any) -> int:
    return int(described.get("BytesInc"))


def _step(dimension: Any) -> float | None:
    length = float(dimension.get("Length"))
    return to_microns(length / (_count(dimension) - 1), dimension.get("Unit"))
