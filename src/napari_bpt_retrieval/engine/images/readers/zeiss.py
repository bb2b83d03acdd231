"""Zeiss CZI, by Zeiss's own library, which puts the tiles under a window together."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from pylibCZIrw import czi

from napari_bpt_retrieval.engine.images.geometry import size_of, window_of
from napari_bpt_retrieval.engine.images.metadata import Metadata
from napari_bpt_retrieval.engine.images.mosaic import clip_boxes
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Frames, Key, Raster

_PIXEL_TYPES = {number: name for name, number in czi.CziReader.PIXEL_TYPES.items()}
_DTYPES = {0: "u1", 1: "u2", 2: "f4", 3: "u1", 4: "u2", 8: "f4"}  # by pixel type
_DIMENSIONS = "BVIRHTZC"  # block, view, illumination, rotation and phase are rare
_DIRECTORY_POINTER, _SEGMENT_HEADER = 84, 32  # bytes
_Indices = dict[str, list[int]]  # those that the file has along each axis


class _Subblock(NamedTuple):
    place: dict[str, int]  # its index along each axis, which need not count from 0
    box: tuple[int, int, int, int]
    pixel_type: int


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with czi.open_czi(str(path)) as file:
        root = ElementTree.fromstring(file.raw_metadata)
    tiles, scenes = list(_list_tiles(path)), defaultdict[Any, list[_Subblock]](list)
    for tile in tiles:
        scenes[tile.place.get("S")].append(tile)
    indices = {axis: sorted({tile.place.get(axis, 0) for tile in tiles}) for axis in _DIMENSIONS}
    stated = {n: _read_scene(root, n, len(scenes) > 1, indices["C"]) for n in scenes}
    return [_open_scene(path, scenes[n], indices, stated[n], setting) for n in sorted(scenes)]


def _list_tiles(path: Path) -> Iterator[_Subblock]:
    """The file's directory, less its pyramid. The library lists it only from version 6.1 on,
    which has no wheel for Intel Macs."""
    with path.open("rb") as file:

        def unpack(layout: str) -> tuple[Any, ...]:
            return struct.unpack(layout, file.read(struct.calcsize(layout)))

        file.seek(_DIRECTORY_POINTER)
        file.seek(unpack("<q")[0] + _SEGMENT_HEADER)
        for _ in range(unpack("<i124x")[0]):
            pixel_type, count = unpack("<2xi22xi")
            axes = {chr(a): rest for a, *rest in (unpack("<B3xii4xi") for _ in range(count))}
            (top, rows, _), (left, columns, stored_columns) = axes["Y"], axes["X"]
            if stored_columns >= columns:
                place = {axis: start for axis, (start, _, _) in axes.items()}
                yield _Subblock(place, (top, left, top + rows, left + columns), pixel_type)


def _open_scene(
    path: Path, tiles: list[_Subblock], indices: _Indices, metadata: Metadata, setting: str | None
) -> Raster:
    """One scene, which has a depth of its own. A grey channel among colour ones is colour."""
    by_frame = defaultdict(list)
    axes = {axis: values for axis, values in indices.items() if len(values) > 1}
    axes |= {"Z": sorted({tile.place["Z"] for tile in tiles})} if "Z" in axes else {}
    taken = np.zeros([*map(len, axes.values())], bool)
    for tile in tiles:
        index = tuple(values.index(tile.place[axis]) for axis, values in axes.items())
        by_frame[index].append(tile)
        taken[index] = True
    boxes = np.array([tile.box for tile in tiles])
    corner, end = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    types = {tile.pixel_type for tile in tiles}
    samples = [3] * any(_PIXEL_TYPES[each].startswith("Bgr") for each in types)

    def covered(index: Plane, key: Key) -> NDArray[Any]:
        mask = np.zeros((*size_of(window_of(key)), *samples), bool)
        own = np.reshape([tile.box for tile in by_frame[index]], (-1, 4)) - np.tile(corner, 2)
        for _, _, place in clip_boxes(own, key):
            mask[place] = True
        return mask

    def read(index: Plane, key: Key) -> NDArray[Any]:
        top, left, bottom, right = (window_of(key) + np.tile(corner, 2)).tolist()
        pixels = np.zeros((bottom - top, right - left, 3 if samples else 1), dtype)
        for tile in by_frame[index][:1]:
            with czi.open_czi(str(path)) as file:
                roi, kind = (left, top, right - left, bottom - top), _PIXEL_TYPES[tile.pixel_type]
                pixels[:] = file.read(roi, tile.place, tile.place.get("S"), None, kind)[..., ::-1]
        return pixels[..., key[2] if samples else 0]

    dtype = np.result_type(*(_DTYPES[each] for each in types))
    shape, letters = (*taken.shape, *end - corner, *samples), "".join(axes) + "YX"
    frames = Frames(shape, dtype, len(axes), read, path)
    raster = replace(metadata.raster([frames], letters + "S" * len(samples), setting), taken=taken)
    if (boxes != boxes[0]).any():
        return replace(raster, scanned=Frames(shape, bool, len(axes), covered))
    return replace(raster, stage_positions=(corner * (raster.pixel_size or 0)).tolist())


def _read_scene(
    root: ElementTree.Element, scene: int | None, among_several: bool, channels: list[int]
) -> Metadata:
    distance = "Metadata/Scaling/Items/Distance[@Id='{}']/Value"
    depth, height, width = (root.findtext(distance.format(axis)) for axis in "ZYX")
    dimensions = "Metadata/Information/Image/Dimensions"
    stated, shown = (
        [each.get("Name", "") for each in root.iterfind(f"{holder}/Channels/Channel")]
        for holder in (dimensions, "Metadata/DisplaySetting")
    )
    names = stated if any(stated) else shown
    if len(names) > channels[-1]:  # a subset may keep the whole list
        names = [names[number] for number in channels]
    title = []
    for described in root.iterfind(f"{dimensions}/S/Scenes/Scene[@Index='{scene}']"):
        title = [well.get("Name", "") for well in described.iterfind("Shape")]
        title += [described.get("Name", "")] if among_several or any(title) else []
    scene_name = " ".join(dict.fromkeys(filter(None, title)))
    return Metadata.of("m", height, width, depth, channel_names=names, scene=scene_name)
