"""Index a folder of instruments' files, and compare each image with what its own library reads.

python benchmarks/formats.py FOLDER

Prints a row for each image and each skipped file, and exits 1 if any differs or is unaccounted for.
"""

import logging
import math
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from common.console import argument_parser

from napari_bpt_retrieval import Collection, IndexSettings
from napari_bpt_retrieval.engine.images.files import is_image

COARSE = 200  # px; only the reading is measured, so the trees may be small
MICROMETRES = {"nm": 1e-3, "µm": 1, "um": 1, "micron": 1, "micrometer": 1, "mm": 1e3}


class Facts(NamedTuple):
    """One scene. `sizes` leaves out axes of length 1, and lengths are in µm."""

    sizes: dict
    names: tuple = ()
    pixel: float | None = None
    z_step: float | None = None


def facts(axes, shape, names=(), pixel=None, z_step=None):
    sizes = {axis: int(length) for axis, length in zip(axes, shape, strict=True) if length > 1}
    # Colour pictures are named red, green and blue, and "Default" stands for no name.
    named = "S" not in sizes and all(names) and list(names) != ["Default"]
    return Facts(sizes, tuple(names) if named else (), pixel, z_step if "Z" in sizes else None)


def ours(source):
    for number, raster in enumerate(source.rasters):
        info = next(i for i in source.planes if len(source.rasters) == 1 or i.plane[0] == number)
        axes = raster.plane_axes + "YX" + ("S" if info.colour else "C")
        shape = (*raster.plane_counts, *info.shape, len(info.channel_names))
        unnamed = info.channel_names[0] in ("grey", "channel 0")
        names = () if unnamed else info.channel_names
        yield facts(axes, shape, names, info.pixel_size and info.pixel_size[1], info.z_spacing)


def by_tifffile(path):
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        if file.is_ome:
            import ome_types

            images = ome_types.from_xml(file.ome_metadata).images
            for series, image in zip(file.series, images, strict=False):
                pixels = image.pixels
                names = [channel.name for channel in pixels.channels]
                sizes = pixels.physical_size_x, pixels.physical_size_z
                yield facts(series.axes, series.shape, names, *sizes)
            return
        series = max(file.series, key=lambda each: (each.keyframe.is_sis, each.size))
        plane = file.metaseries_metadata["PlaneInfo"] if file.is_metaseries else {}
        names = [plane.get("_IllumSetting_")]
        yield facts(series.axes, series.shape, names, tiff_pixel(file, series.keyframe))


def tiff_pixel(file, page):
    """Where it can, this takes another field than the product does, as a cross-check."""
    if file.is_metaseries:
        return file.metaseries_metadata["PlaneInfo"]["spatial-calibration-x"]
    if file.is_stk:
        return file.stk_metadata["XCalibration"]
    if file.is_svs:
        return float(re.search(r"MPP = ([\d.]+)", page.description)[1])
    if file.is_fei:
        stated = file.fei_metadata
        field = stated["Scan"]["HorFieldsize"] if "Scan" in stated else stated["IRBeam"]["HFW"]
        return field / stated["Image"]["ResolutionX"] * 1e6
    if file.is_sem:
        return file.sem_metadata[""][3] * 1024 / page.imagewidth * 1e6
    if page.is_sis:
        return page.tags["OlympusSIS"].value["pixelsizex"] * 1e6
    if unit := MICROMETRES.get((file.imagej_metadata or {}).get("unit")):
        return unit / page.resolution[0]
    if 65009 in page.tags:  # Gatan
        return page.tags[65009].value * MICROMETRES[page.tags[65012].value]
    return None


def by_pylibczirw(path):
    from pylibCZIrw import czi

    with czi.open_czi(str(path)) as file:
        metadata = file.metadata["ImageDocument"]["Metadata"]
        steps = {
            d["@Id"]: float(d["Value"]) * 1e6 for d in metadata["Scaling"]["Items"]["Distance"]
        }
        channels = metadata["Information"]["Image"]["Dimensions"]["Channels"]["Channel"]
        names = [each["@Name"] for each in (channels if isinstance(channels, list) else [channels])]
        leading = [file.total_bounding_box[axis][1] for axis in "TZC"]
        for scene in file.scenes_bounding_rectangle or [None]:
            shape = (*leading, *file.read(scene=scene).shape)
            yield facts("TZCYXS", shape, names, steps["X"], steps.get("Z"))


def by_nd2(path):
    import nd2

    with nd2.ND2File(path) as file:
        sizes, voxel = dict(file.sizes), file.voxel_size()
        names = [each.channel.name for each in file.metadata.channels]
        for _ in range(sizes.pop("P", 1)):
            yield facts(sizes, sizes.values(), names, voxel.x, voxel.z)


def by_liffile(path):
    import liffile

    with liffile.LifFile(path) as file:
        for image in file.images:
            steps = {
                axis: abs(at[1] - at[0]) * 1e6 for axis, at in image.coords.items() if axis in "XZ"
            }
            axes = ["E" if axis in "λΛ" else axis for axis in image.dims]
            yield facts(axes, image.shape, image.coords.get("C", ()), steps["X"], steps.get("Z"))


def by_mrcfile(path):
    import mrcfile

    with mrcfile.mmap(path) as file:
        voxel, shape = file.voxel_size, file.data.shape
        yield facts("ZYX"[-len(shape) :], shape, (), voxel.x * 1e-4, voxel.z * 1e-4)


def by_pydicom(path):
    import pydicom

    dataset = pydicom.dcmread(path)
    yield facts("YX", dataset.pixel_array.shape, (), dataset.PixelSpacing[1] * 1e3)


def by_nibabel(path):
    import nibabel

    image = nibabel.load(path)
    steps = np.multiply(image.header.get_zooms(), MICROMETRES[image.header.get_xyzt_units()[0]])
    yield facts("XYZT"[: image.ndim], image.shape, (), steps[0], steps[2])


def by_av(path):
    import av

    with av.open(str(path)) as file:
        frames = [(frame.height, frame.width) for frame in file.decode(video=0)]
    yield facts("TYXS", (len(frames), *frames[0], 3))


def by_pillow(path):
    import pi_heif
    from PIL import Image

    pi_heif.register_heif_opener()
    with Image.open(path) as image:
        yield facts("YXS", (image.height, image.width, 1 if image.mode[0] in "1LI" else 3))


def by_zarr(path):
    import zarr

    for _, group in zarr.open_group(path, mode="r").members(max_depth=2):
        if "multiscales" in group.attrs:
            pyramid = group.attrs["multiscales"][0]
            axes, level = [axis["name"].upper() for axis in pyramid["axes"]], pyramid["datasets"][0]
            steps = dict(zip(axes, level["coordinateTransformations"][0]["scale"], strict=True))
            names = [channel["label"] for channel in group.attrs["omero"]["channels"]]
            yield facts(axes, group[level["path"]].shape, names, steps["X"], steps.get("Z"))


READERS = {
    ".tif .tiff .svs": by_tifffile,
    ".czi": by_pylibczirw,
    ".nd2": by_nd2,
    ".lif": by_liffile,
    ".map .mrc": by_mrcfile,
    ".dcm": by_pydicom,
    ".nii": by_nibabel,
    ".mov .mp4 .avi": by_av,
    ".zarr": by_zarr,
}


def reference(folder, path, file_set):
    """The library's name, and its reading. Files that their names join are stacked here."""
    suffix = Path(path).suffix.lower()
    read = next((f for suffixes, f in READERS.items() if suffix in suffixes.split()), by_pillow)
    scenes = list(read(folder / path))
    if file_set and file_set.is_by_name:
        (first,), count = scenes, len(file_set.channels) or 1
        stated = [name for f in file_set.files[:count] for name in next(read(folder / f)).names]
        names = stated if len(set(stated)) == count else file_set.channels
        sizes = {"Z": file_set.slices, "C": count} | first.sizes
        scenes = [facts(sizes, sizes.values(), names, *first[2:])]
    return read.__name__.removeprefix("by_"), scenes


def agree(one, other):
    lengths = zip(one[2:], other[2:], strict=True)
    return one[:2] == other[:2] and all(
        math.isclose(a or 0, b or 0, rel_tol=1e-3) for a, b in lengths
    )


def cells(scene):
    sizes = " ".join(f"{axis}{length}" for axis, length in scene.sizes.items())
    return [sizes, ", ".join(scene.names), *(f"{x:.4g}" if x else "" for x in scene[2:])]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as index_dir:
        settings = IndexSettings(smallest_object=COARSE)
        index = Collection.build(folder, index_dir, settings=settings, workers=1).index
        planes = Counter(path for path, _ in index.images())
    tally, accounted = Counter(), set(index.skipped)
    print("| Image | Files | Planes | Axes | Channels | Pixel (µm) | z (µm) | Library | Agrees |")
    print("| --- " * 9 + "|")
    for path in sorted(planes):
        file_set = index.sets.get(path)
        files = [f for f in (file_set.files if file_set else [path]) if (folder / f).exists()]
        accounted.update(files)
        library, expected = reference(folder, path, file_set)
        found = list(ours(index.open_source(path)))
        same = len(found) == len(expected) and all(map(agree, found, expected))
        tally["images that agree" if same else "images that differ"] += 1
        for scene in found:
            row = [
                path,
                str(len(files)),
                str(planes[path]),
                *cells(scene),
                library,
                "yes" if same else f"NO: {expected}",
            ]
            print(f"| {' | '.join(row)} |")
    print("\n| Skipped | Reason |\n| --- | --- |")
    for path, reason in index.skipped.items():
        print(f"| {path} | {reason} |")
    present = [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]
    ignored = [path for path in present if path not in accounted and ".zarr/" not in path]
    tally |= {"files indexed": len(accounted) - len(index.skipped), "skipped": len(index.skipped)}
    print("\n" + ", ".join(f"{count} {what}" for what, count in tally.items()))
    print("Not taken for images:", ", ".join(ignored) or "none")
    sys.exit(bool(tally["images that differ"] or any(is_image(folder / path) for path in ignored)))


if __name__ == "__main__":
    main()
