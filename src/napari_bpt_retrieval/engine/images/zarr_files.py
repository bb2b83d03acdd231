"""OME-Zarr folders (versions 0.1 to 0.5), and plain Zarr arrays."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.arrays import array_raster, described_raster
from napari_bpt_retrieval.engine.images.axes import setting_applies
from napari_bpt_retrieval.engine.images.calibration import pixel_size
from napari_bpt_retrieval.engine.images.raster import MAX_DECODED_PIXELS, Raster, check_size


def zarr_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    try:
        import zarr
    except ImportError:
        raise ImageError("OME-Zarr needs the zarr package; install the `zarr` extra") from None
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        rasters = [array_raster([root], setting)]
    else:
        rasters = [_raster(group, setting) for group in _image_groups(root)]
    if not rasters:
        raise ImageError("it holds no OME-Zarr image")
    for raster in rasters:
        data: Any = raster.levels[0]
        chunk = data.chunks[raster.axes.index("Y")], data.chunks[raster.axes.index("X")]
        check_size(chunk, MAX_DECODED_PIXELS, "save it in smaller chunks")
    return rasters


def _metadata(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    return dict(attributes.get("ome", attributes))


def _image_groups(group: Any) -> list[Any]:
    """The group if it is an image, else those below it, such as a plate's fields."""
    if "multiscales" in _metadata(group):
        return [group]
    names = sorted(group.group_keys(), key=lambda name: (len(name), name))  # 2 before 10
    return [image for name in names if name != "labels" for image in _image_groups(group[name])]


def _raster(group: Any, setting: str | None) -> Raster:
    metadata = _metadata(group)
    pyramid = metadata["multiscales"][0]
    levels = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    described = [
        {"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")
    ]
    axes = "".join(_letter(axis) for axis in described[:-2]) + "YX"
    if setting is not None and setting_applies(setting, axes, levels[0].shape, guessed=False):
        axes = setting
    # A level that has fewer slices as well cannot stand in for a plane.
    levels = [level for level in levels if level.shape[:-2] == levels[0].shape[:-2]]
    height = width = 1.0
    for holder in (pyramid["datasets"][0], pyramid):
        for transform in holder.get("coordinateTransformations", ()):
            if "scale" in transform:
                height, width = height * transform["scale"][-2], width * transform["scale"][-1]
    channels = metadata.get("omero", {}).get("channels", ())
    return replace(
        described_raster(levels, axes),
        channel_names=[channel.get("label", "") for channel in channels],
        pixel_size=pixel_size(height, width, described[-1].get("unit")),
    )


def _letter(axis: dict[str, str]) -> str:
    by_type = {"channel": "C", "time": "T", "space": "Z"}.get(axis.get("type", ""))
    return by_type or {"c": "C", "t": "T", "z": "Z"}.get(axis["name"].lower(), "Q")
