"""Makers' formats give their pixels, axes, channel names and scale, a plane at a time."""

import gzip
import importlib
import struct
import sys
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import noise, write
from vendor_files import (
    dicom_item,
    write_colour_lif,
    write_czi,
    write_czi_frames,
    write_dicom,
    write_lif,
    write_nd2,
    write_olympus,
    write_video,
)

from napari_bpt_retrieval import ImageFolder
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import open_source
from napari_bpt_retrieval.engine.images.files import SUFFIXES, is_image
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
@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (1, -1024), (0.25, 3)])
def test_dicom_is_rescaled_and_leaves_out_padding(tmp_path, name, slope, intercept):
    pixels = (STACKS[0, :, 0] // 64).astype(np.int16)
    pixels[:, :2] = -2000
    stated = {"PixelSpacing": [0.5, 0.25], "SpacingBetweenSlices": 2, "PixelPaddingValue": -2000}
    stated |= {"RescaleSlope": slope, "RescaleIntercept": intercept}
    source = open_source(path := write_dicom(tmp_path / name, pixels, **stated))
    info, picture = source.planes[1], source.read((1,))
    assert is_image(path)
    assert (info.plane_axes, info.pixel_size, info.z_spacing) == ("Z", (500, 250), 2000)
    np.testing.assert_array_equal(picture.valid, pixels[1] != -2000)
    np.testing.assert_array_equal(picture.values[2:, :, 0], slope * pixels[1, 2:] + intercept)


def test_each_dicom_frame_and_slice_has_its_own_rescaling(tmp_path):
    pixels = STACKS[0, :, 0] // 64
    scales = [dicom_item(RescaleSlope=z + 1, RescaleIntercept=-z) for z in range(3)]
    groups = [dicom_item(PixelValueTransformationSequence=each)[0] for each in scales]
    frames = write_dicom(tmp_path / "a.dcm", pixels, PerFrameFunctionalGroupsSequence=groups)
    for z, (scale,) in enumerate(scales):
        stated = {each.keyword: each.value for each in scale} | {"SeriesInstanceUID": "1.2.3"}
        write_dicom(tmp_path / f"IM{z}", pixels[z], ImagePositionPatient=[0, 0, z], **stated)
    for source in open_source(frames), ImageFolder(tmp_path).open("IM0"):
        read = [source.read((z,)).values[..., 0] for z in range(3)]
        np.testing.assert_array_equal(read, [(z + 1.0) * pixels[z] - z for z in range(3)])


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


@pytest.mark.parametrize("pixels", [STACKS[0, 0, 0] // 16, RGB.astype(np.uint16) * 16 + 5])
def test_deep_avif_keeps_its_depth(tmp_path, pixels):
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(pixels, 100, bitspersample=12))
    values = open_source(tmp_path / "a.avif").read().values
    np.testing.assert_array_equal(values, np.broadcast_to(np.atleast_3d(pixels), values.shape))


@pytest.mark.parametrize("samples", [2, 4])
def test_deep_avif_with_transparency_keeps_its_depth(tmp_path, samples):
    pixels = noise(20, 32, samples, dtype=np.uint16) // 16
    pixels[..., -1] = np.arange(32) // 16 * 4095
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(pixels, 100, bitspersample=12))
    picture = open_source(tmp_path / "a.avif").read()
    np.testing.assert_array_equal(picture.valid, pixels[..., -1] > 0)
    np.testing.assert_array_equal(picture.values[:, 16:, 0], pixels[:, 16:, 0])


def test_deep_colour_video_keeps_its_values(tmp_path):
    frames = noise(2, 20, 32, 3, dtype=np.uint16)
    source = open_source(write_video(tmp_path / "a.mov", frames, "png", "rgb48be"))
    np.testing.assert_array_equal(source.read((1,)).values, frames[1])


def test_the_x_z_sections_of_a_lif_are_images_after_the_others(tmp_path):
    path = write_lif(
        tmp_path / "a.lif",
        {"Side": STACKS[0, :, :1, :1].copy(), "Top": STACKS[1, :1, :1].copy()},
        NAMES[:1],
        0.25,
        2.0,
    )
    source = open_source(path)
    assert [(info.scene, info.shape) for info in source.planes] == [
        ("Top", (20, 30)),
        ("Side", (3, 30)),
    ]
    assert source.info((1,)).pixel_size == pytest.approx((2.0, 0.25))
    np.testing.assert_array_equal(source.read((1,)).values[..., 0], STACKS[0, :, 0, 0])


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


def test_a_broken_bioio_is_named_and_not_asked_for(tmp_path, monkeypatch):
    (tmp_path / "a.dm3").write_bytes(b"no plugin here reads this")
    reader = importlib.import_module("napari_bpt_retrieval.engine.images.readers.bioio_plugins")
    monkeypatch.delitem(sys.modules, reader.__name__)
    monkeypatch.setitem(sys.modules, "bioio.plugins", None)
    with pytest.raises(ImageError, match="needs bioio, which cannot be loaded"):
        open_source(tmp_path / "a.dm3")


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
    with pytest.raises(
        ImageError, match=r'needs liffile, which is not installed. Run: .* "liffile>='
    ):
        open_source(path)


def test_a_czi_whose_indices_do_not_start_at_0(tmp_path):
    frames = [
        ({"Z": 20 + z, "C": 1 + c, "T": 4}, (0, 0), STACKS[0, z, c]) for z, c in np.ndindex(3, 2)
    ]
    source = open_source(write_czi_frames(tmp_path / "a.czi", frames, scene=3))
    assert [info.plane for info in source.planes] == [(0,), (1,), (2,)]
    np.testing.assert_array_equal(source.read((2,)).values, np.dstack(STACKS[0, 2]))


def test_a_czi_may_name_its_channels_only_where_it_says_how_to_show_them():
    zeiss = pytest.importorskip("napari_bpt_retrieval.engine.images.readers.zeiss")
    shown = '<Channels><Channel Name="DAPI"/><Channel Name="GFP"/></Channels>'
    root = ElementTree.fromstring(
        f"<a><Metadata><DisplaySetting>{shown}</DisplaySetting></Metadata></a>"
    )
    assert zeiss._read_scene(root, None, False, [0, 1]).channel_names == ["DAPI", "GFP"]


@pytest.mark.parametrize(("columns", "padding"), [(127, 3), (126, 2), (128, 0)])
def test_a_colour_lif_with_padded_rows_is_read_straight(tmp_path, columns, padding):
    picture = noise(12, columns, 3)
    source = open_source(write_colour_lif(tmp_path / "a.lif", picture, padding))
    np.testing.assert_array_equal(source.read().values, picture)
    np.testing.assert_array_equal(source.read((), (2, 5, 9, 99)).values, picture[2:9, 5:99])


@pytest.mark.parametrize(
    ("stamp", "flags", "most", "values"),
    [
        (1146047817, 0, 0, [10, 250]),
        (1146047817, 1, 250, [10, -6]),
        (0, 0, 250, [10, 250]),
        (0, 0, 10, [10, -6]),
    ],
)
def test_an_mrcs_bytes_are_signed_unless_it_says_otherwise(tmp_path, stamp, flags, most, values):
    import mrcfile

    with mrcfile.new(tmp_path / "a.mrc", np.array([[10, -6]] * 2, np.int8)) as file:
        file.header.dmax = most
    content = bytearray((tmp_path / "a.mrc").read_bytes())
    struct.pack_into("=2i", content, 152, stamp, flags)
    (tmp_path / "a.mrc").write_bytes(content)
    assert open_source(tmp_path / "a.mrc").read().values[0, :, 0].tolist() == values


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.int16, -1)])
def test_monochrome1_is_read_as_it_is_shown(tmp_path, dtype, white):
    stored = (STACKS[0, 0, 0] // 4).astype(dtype)
    source = open_source(write_dicom(tmp_path / "a.dcm", stored, "MONOCHROME1"))
    np.testing.assert_array_equal(source.read().values[..., 0], white - stored)
    assert source.planes[0].negated_from == white  # by which it is measured as stored


def test_dicom_with_12_bit_jpeg(tmp_path):
    import pydicom

    pixels = np.add.outer(np.arange(32) * 100, np.arange(48) * 10).astype(np.uint16)
    data = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", pixels, BitsStored=12))
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    packed = imagecodecs.jpeg8_encode(pixels, 100, bitspersample=12)
    data.PixelData = pydicom.encaps.encapsulate([packed])
    data["PixelData"].VR, data["PixelData"].is_undefined_length = "OB", True
    data.save_as(tmp_path / "b.dcm", enforce_file_format=True)
    np.testing.assert_allclose(
        open_source(tmp_path / "b.dcm").read().values[..., 0], pixels, atol=3
    )


@pytest.mark.parametrize(
    ("depths", "axes", "order"),
    [
        ([0, 1, 2, 3, 4, 5], "Z", [0, 1, 2, 3, 4, 5]),
        ([5, 4, 3, 2, 1, 0], "Z", [0, 1, 2, 3, 4, 5]),
        ([0, 2, 4, 1, 3, 5], "Z", [0, 3, 1, 4, 2, 5]),
        ([0, 0, 1, 1, 2, 2], "TZ", [0, 2, 4, 1, 3, 5]),
        ([7, 7, 7, 7, 7, 7], "I", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_dicom_frames_lie_where_their_positions_say(tmp_path, depths, axes, order):
    pixels = STACKS[:, :, 0].reshape(6, 20, 30)
    places = [
        dicom_item(PlanePositionSequence=dicom_item(ImagePositionPatient=[9, 9, z]))[0]
        for z in depths
    ]
    shared = dicom_item(
        PixelMeasuresSequence=dicom_item(PixelSpacing=[0.5, 0.5], SliceThickness=2.0)
    )
    groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": places}
    source = open_source(write_dicom(tmp_path / "a.dcm", pixels, **groups))
    first = source.planes[0]
    assert (first.plane_axes, first.z_spacing) == (axes, None if axes == "I" else 1000)
    read = [source.read(info.plane).values[..., 0] for info in source.planes]
    np.testing.assert_array_equal(read, pixels[order])


def test_a_packed_nifti_is_unpacked_once_in_whatever_order_it_is_read(tmp_path, monkeypatch):
    import nibabel

    nibabel.Nifti1Image(STACKS[0, :, 0].T, np.eye(4)).to_filename(tmp_path / "a.nii.gz")
    source = open_source(tmp_path / "a.nii.gz")
    source.read((1,))
    monkeypatch.setattr(gzip.GzipFile, "__init__", None)
    for z in (2, 0):
        np.testing.assert_array_equal(source.read((z,)).values[..., 0], STACKS[0, z, 0])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_and_mirrored_as_a_player_shows_it(tmp_path, turns, mirrored):
    path = write_video(tmp_path / "a.mov", RGB[None], "png", "rgb24", 90 * turns, mirrored)
    shown = np.rot90(RGB, turns)
    np.testing.assert_array_equal(
        open_source(path).read().values, shown[:, ::-1] if mirrored else shown
    )


def test_a_video_that_was_cut_without_encoding_has_the_frames_that_play(tmp_path):
    import av

    frames = np.array([np.roll(RGB, t, axis=1) for t in range(24)])
    write_video(tmp_path / "whole.mts", frames, "mpeg2video", "yuv420p", g="12", bf="2")
    with av.open(tmp_path / "whole.mts") as whole, av.open(tmp_path / "cut.mts", "w") as cut:
        stream, keys = cut.add_stream_from_template(whole.streams.video[0]), 0
        for packet in whole.demux(video=0):
            keys += packet.is_keyframe
            if packet.size and keys > 1:
                packet.stream = stream
                cut.mux(packet)
    with av.open(tmp_path / "cut.mts") as cut:
        played = [frame.to_ndarray(format="rgb24") for frame in cut.decode(video=0)]
    source = open_source(tmp_path / "cut.mts")
    np.testing.assert_array_equal(
        [source.read(each.plane).values for each in source.planes], played
    )


def test_a_zarrs_axes_go_by_their_names(tmp_path):
    import zarr

    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=STACKS[0].transpose(1, 3, 2, 0))
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "xyz"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2, 9]}]}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
    source = open_source(tmp_path / "a.zarr")
    assert (source.planes[2].pixel_size, source.planes[2].z_spacing) == ((2, 1), 9)
    np.testing.assert_array_equal(source.read((2,)).values, np.dstack(STACKS[0, 2]))


def test_an_oif_that_lacks_one_file_keeps_both_channels_of_its_stack(tmp_path):
    path = WRITERS["a.oif"](tmp_path / "a.oif")
    (tmp_path / "a.oif.files/s_C001Z002.tif").unlink()
    source = open_source(path)
    assert [info.is_gap for info in source.planes] == [False, True, False]
    assert not source.read((1,)).valid.any()
    np.testing.assert_array_equal(source.read((2,)).values, np.dstack(STACKS[1, 2]))
