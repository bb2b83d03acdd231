"""Makers' formats give their pixels, axes, channel names and scale, a plane at a time."""

import importlib
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import noise, write
from vendor_files import write_czi, write_dicom, write_lif, write_nd2, write_olympus, write_video

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import SUFFIXES, is_image, open_source
from napari_bpt_retrieval.engine.images.readers import video

STACKS = noise(2, 3, 2, 20, 30, dtype=np.uint16)  # scene, Z, C, Y, X
NAMES = ("DAPI", "GFP")
RGB = noise(32, 48, 3)
ORANGE = np.full((32, 48, 3), (230, 120, 20), np.uint8)

WRITERS = {
    "a.czi": lambda path: write_czi(path, STACKS[..., None], NAMES, 0.25, 2.0),
    "a.lif": lambda path: write_lif(path, {"A": STACKS[0], "B": STACKS[1]}, NAMES, 0.25, 2.0),
    "a.nd2": lambda path: write_nd2(path, np.moveaxis(STACKS, 2, 4), "AB", NAMES, 0.25, 2.0),
    "a.oif": lambda path: write_olympus(path, STACKS[1].swapaxes(0, 1), NAMES, 0.25, 2.0),
    "a.oib": lambda path: write_olympus(path, STACKS[1].swapaxes(0, 1), NAMES, 0.25, 2.0),
}


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("a.czi", "series=1 z=2"),
        ("a.lif", "B z=2"),
        ("a.nd2", "B z=2"),
        ("a.oif", "z=2"),
        ("a.oib", "z=2"),
    ],
)
def test_a_microscopes_stack_has_its_pixels_names_and_scale(tmp_path, name, title):
    source = open_source(WRITERS[name](tmp_path / name))
    last = source.planes[-1]
    assert (last.title, last.shape, last.channel_names) == (title, (20, 30), NAMES)
    assert last.plane[last.z_axis] == 2
    assert (*last.pixel_size, last.z_spacing) == pytest.approx((0.25, 0.25, 2.0))
    for info in source.planes:
        scene, z = (1, *info.plane)[-2:]
        window = source.read(info.plane, (2, 4, 18, 25)).values
        np.testing.assert_array_equal(window, np.dstack(STACKS[scene, z, :, 2:18, 4:25]))


@pytest.mark.parametrize("name", ["a.czi", "a.lif", "a.nd2", "a.oib"])
def test_a_changed_or_cut_off_file_is_an_image_error(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    source = open_source(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(ImageError, match="has changed"):
        source.read(source.planes[-1].plane)
    with pytest.raises(ImageError, match=f"Cannot read {name}"):
        source = open_source(path)
        source.read(source.planes[-1].plane)


@pytest.mark.parametrize(("taken", "last"), [(2, (1,)), (3, (2,)), (5, (1, 1))])
def test_frames_that_a_stopped_run_never_took_are_no_planes(tmp_path, taken, last):
    path = write_nd2(tmp_path / "a.nd2", np.moveaxis(STACKS, 2, 4), "AB", NAMES, 1.0, 1.0, taken)
    planes = open_source(path).planes
    assert (len(planes), planes[-1].plane) == (taken, last)


def test_colour_that_is_stored_blue_first_is_read_red_first(tmp_path):
    deep = RGB.astype(np.uint16)
    czi = open_source(write_czi(tmp_path / "a.czi", RGB[None, None, None]))
    blue_first = deep[None, None, ..., ::-1]
    nd2 = open_source(write_nd2(tmp_path / "a.nd2", blue_first, "A", ["bright"], None, 0.0))
    for source in (czi, nd2):
        assert (source.planes[0].colour, source.planes[0].pixel_size) == (True, None)
        np.testing.assert_array_equal(source.read().values, RGB)


@pytest.mark.parametrize(
    ("kind", "axes", "spacing"), [("volume", "Z", 3e-4), ("image_stack", "I", None)]
)
def test_mrc(tmp_path, kind, axes, spacing):
    import mrcfile

    with mrcfile.new(tmp_path / "a.mrc", STACKS[0, :, 0]) as file:
        getattr(file, f"set_{kind}")()
        file.voxel_size = (1, 2, 3)
    source = open_source(tmp_path / "a.mrc")
    info = source.planes[2]
    assert (info.plane_axes, info.z_spacing) == (axes, pytest.approx(spacing))
    assert info.pixel_size == pytest.approx((2e-4, 1e-4))
    np.testing.assert_array_equal(source.read((2,)).values[..., 0], STACKS[0, 2, 0])
    assert open_source(tmp_path / "a.mrc", "ZYX").planes[0].z_spacing == pytest.approx(3e-4)


@pytest.mark.parametrize("name", ["a.dcm", "IM0001", "1.2.840.77"])
def test_dicom_keeps_its_stored_values_and_leaves_out_padding(tmp_path, name):
    pixels = (STACKS[0, :, 0] // 64).astype(np.int16)
    pixels[:, :2] = -2000
    stated = {"PixelSpacing": [0.5, 0.25], "SpacingBetweenSlices": 2, "PixelPaddingValue": -2000}
    path = write_dicom(tmp_path / name, pixels, "MONOCHROME1", RescaleIntercept=-1024, **stated)
    source = open_source(path)
    info, picture = source.planes[1], source.read((1,))
    assert is_image(path)
    assert (info.plane_axes, info.pixel_size, info.z_spacing) == ("Z", (500, 250), 2000)
    np.testing.assert_array_equal(picture.valid, pixels[1] != -2000)
    np.testing.assert_array_equal(picture.values[2:, :, 0], pixels[1, 2:])


def test_colour_dicom(tmp_path):
    picture = open_source(write_dicom(tmp_path / "a.dcm", RGB, "RGB")).read()
    assert picture.colour
    np.testing.assert_array_equal(picture.values, RGB)


@pytest.mark.parametrize("name", ["a.nii", "a.NII.gz"])
def test_nifti_has_x_across(tmp_path, name):
    import nibabel

    image = nibabel.Nifti1Image(STACKS[:, :, 0].T, np.diag([0.1, 0.2, 0.5, 1]))
    image.header.set_xyzt_units("mm")
    image.to_filename(tmp_path / name)
    source = open_source(tmp_path / name)
    info = source.info((1, 2))
    assert (info.plane_axes, info.z_axis) == ("TZ", 1)
    assert (*info.pixel_size, info.z_spacing) == pytest.approx((200, 100, 500))
    np.testing.assert_array_equal(source.read((1, 2)).values[..., 0], STACKS[1, 2, 0])


def test_heic_is_upright(tmp_path):
    import pillow_heif
    from PIL import ExifTags, Image

    pixels = ORANGE.copy()
    pixels[:, :16] = 0
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = pillow_heif.from_bytes("RGB", (48, 32), pixels.tobytes())
    image.save(tmp_path / "a.HEIC", quality=-1, chroma=444, exif=exif.tobytes())
    picture = open_source(tmp_path / "a.HEIC").read()
    np.testing.assert_allclose(picture.values, np.rot90(pixels, -1), atol=3)


def test_avif(tmp_path):
    picture = open_source(write(tmp_path / "a.avif", ORANGE, quality=100)).read()
    np.testing.assert_allclose(picture.values, ORANGE, atol=3)


@pytest.mark.parametrize("pixels", [RGB, RGB.astype(np.uint16) * 257, STACKS[0, 0, 0] // 16])
def test_jpeg_2000_keeps_its_depth(tmp_path, pixels):
    depth = int(pixels.max()).bit_length()
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, bitspersample=depth))
    picture = open_source(tmp_path / "a.jp2").read()
    assert picture.colour == (pixels.ndim == 3)
    np.testing.assert_array_equal(picture.values, np.atleast_3d(pixels))


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.mp4", "mpeg4", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.mkv", "mpeg4", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
    ],
)
def test_a_videos_frames_are_found_in_any_order(tmp_path, name, codec, layout):
    frames = np.zeros((80, 32, 160, 3), np.uint8)
    for t, frame in enumerate(frames):
        frame[:, 2 * t : 2 * t + 2] = 255
    source = open_source(write_video(tmp_path / name, frames, codec, layout, g="12", bf="2"))
    assert [(info.plane, info.plane_axes) for info in source.planes] == [
        ((t,), "T") for t in range(80)
    ]
    for t in (0, 1, 70, 71, 3, 79, 25, 24, 0):
        assert source.read((t,)).values.mean(axis=(0, 2)).argmax() // 2 == t


def test_deep_grey_video_keeps_its_values(tmp_path):
    source = open_source(write_video(tmp_path / "a.mkv", STACKS[0, :, 0], "ffv1", "gray16le"))
    np.testing.assert_array_equal(source.read((2,)).values[..., 0], STACKS[0, 2, 0])


def test_a_phones_video_is_upright(tmp_path):
    path = write_video(tmp_path / "a.mov", RGB[None], "png", "rgb24", rotation=90)
    np.testing.assert_array_equal(open_source(path).read().values, np.rot90(RGB))


def test_a_long_video_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 2)
    with pytest.raises(ImageError, match=r"too long .* 2 frames"):
        open_source(write_video(tmp_path / "a.mkv", STACKS[0, :, 0], "ffv1", "gray16le"))


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mkv", STACKS[0, :, 0], "ffv1", "gray16le")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(ImageError, match="not an image"):
        open_source(tmp_path / "a.mp4")


def test_a_bioio_plugin_brings_its_format(tmp_path):
    import mrc

    scale = {"dx": 0.25, "dy": 0.25, "dz": 2.0}
    mrc.save(STACKS[0, :, 0], str(tmp_path / "a.dv"), zAxisOrder="z", metadata=scale)
    source = open_source(tmp_path / "a.dv")
    info = source.planes[2]
    assert (info.plane_axes, info.pixel_size, info.z_spacing) == ("Z", (0.25, 0.25), 2.0)
    np.testing.assert_array_equal(source.read((2,)).values[..., 0], STACKS[0, 2, 0])


def test_every_suffix_that_tifffile_reads_is_read(tmp_path):
    assert ".ndpi" in SUFFIXES  # which has longer offsets than tifffile writes
    for extension in set(tifffile.TIFF.FILE_EXTENSIONS) - {"ndpi"}:
        tifffile.imwrite(tmp_path / f"a.{extension}", RGB)
        np.testing.assert_array_equal(open_source(tmp_path / f"a.{extension}").read().values, RGB)


def test_without_its_library_a_format_says_what_to_install(tmp_path, monkeypatch):
    path = WRITERS["a.lif"](tmp_path / "a.lif")
    reader = importlib.import_module("napari_bpt_retrieval.engine.images.readers.leica")
    monkeypatch.delitem(sys.modules, reader.__name__)
    monkeypatch.setitem(sys.modules, "liffile", None)
    with pytest.raises(ImageError, match="needs the liffile package; install the `formats` extra"):
        open_source(path)
