"""Axes, channels and pixel sizes come from the metadata, or else from the axes setting."""

import dask.array
import numpy as np
import pytest
import tifffile
from image_files import noise, write

from napari_bpt_retrieval.engine.errors import ImageError, SettingsError
from napari_bpt_retrieval.engine.images import open_source

HYPERSTACK = noise(2, 5, 3, 20, 30, dtype=np.uint16)  # TZCYX


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"ome": True, "compression": "zlib"}, {}]
)
def test_a_hyperstack_is_read_plane_by_plane(tmp_path, options):
    metadata = {"axes": "TZCYX"}
    path = write(
        tmp_path / "a.tif", HYPERSTACK, photometric="minisblack", metadata=metadata, **options
    )
    source = open_source(path)
    assert [info.plane for info in source.planes] == list(np.ndindex(2, 5))
    assert source.notice is None
    assert source.info((1, 3)).title == "t=1 z=3"
    picture = source.read((1, 3), (2, 4, 18, 25))
    assert not picture.colour
    np.testing.assert_array_equal(picture.values, np.dstack(HYPERSTACK[1, 3, :, 2:18, 4:25]))
    with pytest.raises(ImageError, match=r"no plane \(\)"):
        source.read()


def test_ome_gives_names_and_pixel_size(tmp_path):
    metadata = {
        "axes": "CYX",
        "Channel": {"Name": ["DAPI", "GFP", "Cy5"]},
        "PhysicalSizeX": 200,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.4,
    }
    path = write(tmp_path / "a.ome.tif", HYPERSTACK[0, 0], metadata=metadata)
    (info,) = open_source(path).planes
    assert info.channel_names == ("DAPI", "GFP", "Cy5")
    assert info.pixel_size == pytest.approx((0.4, 0.2))


def test_imagej_gives_names_and_pixel_size(tmp_path):
    metadata = {"axes": "CYX", "unit": "micron", "Labels": ["DAPI", "GFP", "Cy5"]}
    path = write(
        tmp_path / "a.tif", HYPERSTACK[0, 0], imagej=True, resolution=(4, 2), metadata=metadata
    )
    (info,) = open_source(path).planes
    assert (info.channel_names, info.pixel_size) == (("DAPI", "GFP", "Cy5"), (0.5, 0.25))


def test_a_printers_resolution_is_not_a_pixel_size(tmp_path):
    plane = HYPERSTACK[0, 0, 0]
    photo = write(tmp_path / "a.tif", plane, resolution=(300, 300), resolutionunit="inch")
    slide = write(tmp_path / "b.tif", plane, resolution=(2e4, 2e4), resolutionunit="centimeter")
    assert open_source(photo).planes[0].pixel_size is None
    assert open_source(slide).planes[0].pixel_size == (0.5, 0.5)


def test_an_imagej_composite_tagged_as_rgb_is_channels(tmp_path):
    description = "ImageJ=1.46i\nchannels=3\nmode=composite\n"
    pixels = np.dstack(HYPERSTACK[0, 0])
    path = write(
        tmp_path / "a.tif", pixels, photometric="rgb", description=description, metadata=None
    )
    picture = open_source(path).read()
    assert not picture.colour
    np.testing.assert_array_equal(picture.values, pixels)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_channels_last_in_a_plain_tiff(tmp_path, compression):
    pixels = noise(20, 30, 7, dtype=np.float32)
    source = open_source(write(tmp_path / "a.tif", pixels, compression=compression))
    np.testing.assert_array_equal(source.read().values, pixels)


def test_four_deep_channels_tagged_as_rgba_keep_the_fourth(tmp_path):
    pixels = noise(20, 30, 4, dtype=np.uint16) // 16
    source = open_source(write(tmp_path / "a.tif", pixels, photometric="rgb"))
    assert "set axes to YXS for colours or YXC for channels" in source.notice
    np.testing.assert_array_equal(source.read().values, pixels)
    assert open_source(tmp_path / "a.tif", "YXC").notice is None


def test_plain_pages_are_planes_and_say_what_would_settle_it(tmp_path):
    path = write(tmp_path / "a.tif", HYPERSTACK[0, :, 0], metadata=None)
    guessed = open_source(path)
    assert len(guessed.planes) == 5
    assert "set axes to ZYX or CYX" in guessed.notice
    settled = open_source(path, "cyx")
    assert settled.notice is None
    np.testing.assert_array_equal(settled.read().values, np.dstack(HYPERSTACK[0, :, 0]))


def test_a_short_npy_stack_is_refused_until_axes_settles_it(tmp_path):
    path = write(tmp_path / "a.npy", HYPERSTACK[0, 0])
    with pytest.raises(ImageError, match="set axes to ZYX or CYX"):
        open_source(path)
    assert len(open_source(path, "ZYX").planes) == 3
    assert len(open_source(path, "CYX").planes[0].channel_names) == 3


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
def test_the_axes_setting_leaves_other_kinds_of_image_alone(tmp_path, name):
    path = write(tmp_path / name, noise(20, 30, 3))
    for axes in ("CYX", "TZYX", "YX"):
        (info,) = open_source(path, axes).planes
        assert (info.shape, info.colour) == ((20, 30), True)
    assert not open_source(path, "YXC").planes[0].colour


@pytest.mark.parametrize("axes", ["ZY", "YYX", "CCYX", "Y X"])
def test_a_bad_axes_setting_is_explained(axes):
    with pytest.raises(SettingsError, match="CYX or ZYX"):
        open_source(np.zeros((4, 4)), axes)


def test_pages_of_different_sizes_are_series(tmp_path):
    pages = [noise(40, 60), noise(20, 30, seed=1), noise(33, 9, 3)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in pages:
            file.write(page, metadata=None)
    source = open_source(tmp_path / "a.tif")
    assert [info.plane for info in source.planes] == [(0,), (1,), (2,)]
    for number, page in enumerate(pages):
        np.testing.assert_array_equal(source.read((number,)).values, np.atleast_3d(page))


@pytest.mark.parametrize(
    ("shape", "planes", "channels", "colour"),
    [
        ((20, 30), 1, 1, False),
        ((20, 30, 1), 1, 1, False),
        ((20, 30, 3), 1, 3, True),
        ((1, 20, 30, 3), 1, 3, True),
        ((20, 30, 4), 1, 4, False),  # noise is no alpha channel
        ((20, 30, 6), 1, 6, False),
        ((6, 20, 30), 6, 1, False),
        ((6, 20, 30, 3), 6, 3, True),
    ],
)
def test_a_bare_array_is_read_by_its_shape(shape, planes, channels, colour):
    source = open_source(noise(*shape))
    info = source.planes[0]
    assert (len(source.planes), len(info.channel_names), info.colour) == (planes, channels, colour)
    assert info.shape == (20, 30)
    is_plain = (planes, channels) == (1, 1) or colour
    assert (source.notice is None) == is_plain  # any other guess is told


def test_a_lazy_array_takes_the_metadata_given():
    lazy = dask.array.from_array(HYPERSTACK[:1], chunks=(1, 1, 1, 8, 8))
    source = open_source(lazy, "TZCYX", channel_names=["a", "b", "c"], pixel_size=(2.0, 3.0))
    info = source.info((0, 4))
    assert (info.channel_names, info.pixel_size) == (("a", "b", "c"), (2.0, 3.0))
    np.testing.assert_array_equal(source.read((0, 4)).values, np.dstack(HYPERSTACK[0, 4]))
