"""OME-Zarr folders (versions 0.1 to 0.5), and plain Zarr arrays."""

import contextlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import zarr

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.arrays import array_raster
from napari_bpt_retrieval.engine.images.files import is_zarr
from napari_bpt_retrieval.engine.images.raster import Raster, check_size
from napari_bpt_retrieval.engine.images.readers.metadata import (
    Metadata,
    first_stated,
    micrometres,
    pixel_size,
    well_and_field,
)
from napari_bpt_retrieval.engine.images.readers.ome import OmeImage, ome_images
from napari_bpt_retrieval.engine.images.readers.previews import is_extra


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        found = [array_raster([root], setting)]
    else:
        images = _images(root, path)
        found = [_raster(group, setting, image, len(images) > 1) for group, image in images]
    if not found:
        raise ImageError("it holds no OME-Zarr image")
    for raster in found:
        data: Any = raster.levels[0]
        chunk = data.chunks[raster.axes.index("Y")], data.chunks[raster.axes.index("X")]
        check_size(chunk, cure="save it in smaller chunks")
    return found


def plate_fields(path: Path) -> list[str]:
    """The paths of a plate's fields, such as B/03/0. Empty for any other Zarr."""
    root = zarr.open(path, mode="r")
    if "plate" not in _attributes(root):
        return []
    return [group.path for group in _image_groups(root, path)]


def _is_well(folder: Path) -> bool:
    return is_zarr(folder) and "well" in _attributes(zarr.open(folder, mode="r"))


def _attributes(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    return dict(attributes.get("ome", attributes))


def _images(root: Any, path: Path) -> list[tuple[Any, OmeImage]]:
    """The images to search, each with its name, and what else is said of it outside its group."""
    converted = _converted_series(path)
    images = []
    for group in _image_groups(root, path):
        name = _attributes(group)["multiscales"][0].get("name") or group.path
        image = converted.get(group.path, OmeImage(str(name)))
        place = path / group.path
        if _is_well(place.parent):
            image = OmeImage(image.name, Metadata(scene=well_and_field(*place.parts[-3:])))
        images.append((group, image))
    return [each for each in images if not is_extra(each[1].name)] or images


def _converted_series(path: Path) -> dict[str, OmeImage]:
    """bioformats2raw numbers a file's series, and keeps its metadata as OME-XML."""
    with contextlib.suppress(OSError, ElementTree.ParseError):
        root = ElementTree.parse(path / "OME" / "METADATA.ome.xml").getroot()
        return {str(number): image for number, image in enumerate(ome_images(root))}
    return {}


def _image_groups(group: Any, path: Path) -> list[Any]:
    """The group if it is an image, else those below it, such as a plate's fields."""
    if "multiscales" in _attributes(group):
        return [group]
    # zarr's own listing warns of each file that is not its own, such as a README.
    names = [each.name for each in path.iterdir() if each.is_dir() and each.name != "labels"]
    names.sort(key=lambda name: (len(name), name))  # 2 before 10
    members = {name: group.get(name) for name in names}
    return [
        image
        for name, member in members.items()
        if isinstance(member, zarr.Group)
        for image in _image_groups(member, path / name)
    ]


def _raster(group: Any, setting: str | None, image: OmeImage, among_several: bool) -> Raster:
    attributes = _attributes(group)
    pyramid = attributes["multiscales"][0]
    levels = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    described = [
        {"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")
    ]
    axes = "".join(map(_letter, described))
    if not {"Y", "X"} <= set(axes):
        axes = axes[:-2] + "YX"
    outer = [number for number, letter in enumerate(axes) if letter not in "YX"]
    # A level that has fewer slices as well cannot stand in for a plane.
    levels = [level for level in levels if all(level.shape[i] == levels[0].shape[i] for i in outer)]
    steps = {
        letter: micrometres(_scale(pyramid, number - len(axes)), axis.get("unit"))
        for number, (letter, axis) in enumerate(zip(axes, described, strict=True))
    }
    names = [each.get("label", "") for each in attributes.get("omero", {}).get("channels", ())]
    own = Metadata(pixel_size(steps["Y"], steps["X"], "µm"), steps.get("Z"), names)
    metadata = first_stated([own, image.metadata, Metadata(scene=image.name * among_several)])
    return metadata.raster(levels, axes, setting)


def _scale(pyramid: dict[str, Any], axis: int) -> float:
    scale = 1.0
    for holder in (pyramid["datasets"][0], pyramid):
        for transform in holder.get("coordinateTransformations", ()):
            if len(transform.get("scale", ())) >= -axis:
                scale *= transform["scale"][axis]
    return scale


def _letter(axis: dict[str, str]) -> str:
    by_type = {"channel": "C", "time": "T", "space": "Z"}.get(axis.get("type", ""))
    name = axis["name"].upper()
    return name if name in tuple("CTZYX") else by_type or "Q"
