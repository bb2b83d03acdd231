"""OME-Zarr folders (versions 0.1 to 0.5), and plain Zarr arrays."""

import contextlib
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import zarr

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.files import is_zarr
from napari_bpt_retrieval.engine.images.metadata import Metadata, guess_raster, is_extra, to_microns
from napari_bpt_retrieval.engine.images.raster import Raster, check_size
from napari_bpt_retrieval.engine.images.readers.ome import name_field, read_ome_images


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        found = [guess_raster([root], setting)]
    else:
        images = _list_images(root, path)
        found = [_wrap(path, group, setting, image, len(images) > 1) for group, image in images]
    if not found:
        raise ImageError("it holds no OME-Zarr image")
    for raster in found:
        data: Any = raster.levels[0]
        chunk = data.chunks[raster.axes.index("Y")], data.chunks[raster.axes.index("X")]
        check_size(chunk, cure="save it in smaller chunks")
    return found


def list_plate_fields(path: Path) -> list[str]:
    """The paths of a plate's fields, such as B/03/0. Empty for any other Zarr."""
    root = zarr.open(path, mode="r")
    return [g.path for g in _find_groups(root, path)] if "plate" in _read_attrs(root) else []


def _read_attrs(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    return dict(attributes.get("ome", attributes))


def _list_images(root: Any, path: Path) -> list[tuple[Any, Metadata]]:
    """The images to search, each with its name, and what else is said of it outside its group."""
    converted, images = {}, []
    with contextlib.suppress(OSError, ElementTree.ParseError):
        # bioformats2raw numbers a file's series, and keeps its metadata as OME-XML.
        described = read_ome_images(ElementTree.parse(path / "OME" / "METADATA.ome.xml").getroot())
        converted = {str(number): image for number, image in enumerate(described)}
    for group in _find_groups(root, path):
        name = _read_attrs(group)["multiscales"][0].get("name") or group.path
        image, place = converted.get(group.path, Metadata(name=str(name))), path / group.path
        if is_zarr(place.parent) and "well" in _read_attrs(zarr.open(place.parent, mode="r")):
            image = image._replace(scene=name_field(*place.parts[-3:]))
        images.append((group, image))
    return [each for each in images if not is_extra(each[1].name)] or images


def _find_groups(group: Any, path: Path) -> list[Any]:
    """The group if it is an image, else those below it, such as a plate's fields."""
    if "multiscales" in _read_attrs(group):
        return [group]
    # zarr's own listing warns of each file that is not its own, such as a README.
    names = [each.name for each in path.iterdir() if each.is_dir() and each.name != "labels"]
    names.sort(key=lambda name: (len(name), name))  # 2 before 10
    groups = [(name, each) for name in names if isinstance(each := group.get(name), zarr.Group)]
    return [image for name, each in groups for image in _find_groups(each, path / name)]


def _wrap(path: Path, group: Any, setting: str | None, image: Metadata, is_named: bool) -> Raster:
    attributes = _read_attrs(group)
    pyramid = attributes["multiscales"][0]
    levels = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    described = [{"name": a} if isinstance(a, str) else a for a in pyramid.get("axes", "tczyx")]
    axes = "".join(map(_name_axis, described))
    if not {"Y", "X"} <= set(axes):
        axes = axes[:-2] + "YX"
    outer = [number for number, letter in enumerate(axes) if letter not in "YX"]
    # A level that has fewer slices as well cannot stand in for a plane.
    levels = [level for level in levels if all(level.shape[i] == levels[0].shape[i] for i in outer)]
    steps, starts = {}, {}
    for number, (letter, axis) in enumerate(zip(axes, described, strict=True)):
        unit = to_microns(1, axis.get("unit")) or 0
        scale, start = _read_transform(pyramid, number - len(axes))
        steps[letter], starts[letter] = to_microns(scale, axis.get("unit")), unit * start
    names = [each.get("label", "") for each in attributes.get("omero", {}).get("channels", ())]
    own = Metadata.of("µm", steps["Y"], steps["X"], steps.get("Z"), channel_names=names)
    # Without a translation it lies at 0, unless bioformats2raw's account says otherwise.
    rest = Metadata(scene=image.name * is_named, stage_positions=(starts["Y"], starts["X"]))
    raster = Metadata.merge([own, image, rest]).raster(levels, axes, setting)
    return replace(raster, taken=_find_written(path, levels[0]) if axes[0] == "T" else True)


def _read_transform(pyramid: dict[str, Any], axis: int) -> tuple[float, float]:
    """The step and the start of the full size along an axis, which counts from the last."""
    scale, start = 1.0, 0.0
    for holder in (pyramid["datasets"][0], pyramid):
        for transform in holder.get("coordinateTransformations", ()):
            if len(transform.get("scale", ())) >= -axis:
                scale, start = scale * transform["scale"][axis], start * transform["scale"][axis]
            if len(transform.get("translation", ())) >= -axis:
                start += transform["translation"][axis]
    return scale, start


def _find_written(root: Path, array: Any) -> Any:
    """A run that was stopped early has no chunks for its last time points."""
    chunks = [*(root / array.path).iterdir(), *(root / array.path).glob("c/*")]
    times = [int(match[0]) for each in chunks if (match := re.search(r"\d+", each.name))]
    last = max(times, default=math.inf)
    return [t < (last + 1) * (array.shards or array.chunks)[0] for t in range(array.shape[0])]


def _name_axis(axis: dict[str, str]) -> str:
    by_type = {"channel": "C", "time": "T", "space": "Z"}.get(axis.get("type", ""))
    name = axis["name"].upper()
    return name if name in tuple("CTZYX") else by_type or "Q"
