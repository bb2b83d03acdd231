"""Every format gives the pixels that a viewer shows."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import disc, noise, write, write_ome_zarr, write_turned
from PIL import Image, ImageOps

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import open_source
from napari_bpt_retrieval.engine.images.files import is_image
from napari_bpt_retrieval.images import reorient

RGB = noise(40, 56, 3)
HOLE = disc((40, 56), (20, 20), 9)


def read(path, **options):
    return open_source(path).read(**options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.BMP", {}),
        ("a.WebP", {}),
        ("a.NPY", {}),
        ("a.tif", {}),
        ("a.TIFF", {"compression": "lzw", "rowsperstrip": 7}),
        ("a.tif", {"compression": "zstd", "tile": (16, 16), "bigtiff": True}),
        ("a.ome.tif", {"photometric": "rgb"}),
        ("a.tif", {"imagej": True}),
    ],
)
def test_lossless_formats_give_the_same_colour_picture(tmp_path, name, options):
    path = write(tmp_path / name, RGB, **options)
    picture = read(path)
    assert is_image(path)
    assert (picture.colour, picture.dtype, picture.valid) == (True, "uint8", None)
    np.testing.assert_array_equal(picture.values, RGB)
    small = open_source(RGB).read(shape=(13, 17))
    np.testing.assert_array_equal(read(path, shape=(13, 17)).values, small.values)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_planar_rgb_tiff_is_colour(tmp_path, compression):
    planes = np.moveaxis(RGB, 2, 0)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    picture = read(write(tmp_path / "a.tif", planes, **options))
    assert picture.colour
    np.testing.assert_array_equal(picture.values, RGB)


def test_jpeg_compressed_tiff_is_rgb(tmp_path):
    orange = np.full((64, 64, 3), (230, 120, 20), np.uint8)
    picture = read(write(tmp_path / "a.tif", orange, compression="jpeg", tile=(32, 32)))
    assert picture.colour
    np.testing.assert_allclose(picture.values, orange, atol=3)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int16", "uint32", "float16", "float64"])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_deep_values_are_kept(tmp_path, dtype, options):
    pixels = noise(20, 30, dtype=dtype)
    picture = read(write(tmp_path / "a.tif", pixels, **options))
    assert picture.dtype == dtype
    assert picture.values.dtype.isnative
    np.testing.assert_array_equal(picture.values[..., 0], pixels)


@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_sixteen_bit_png_keeps_its_depth(tmp_path, samples):
    pixels = noise(20, 30, samples, dtype=np.uint16)
    if alpha := samples in (2, 4):
        pixels[..., -1] = 65535
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    picture = read(tmp_path / "a.png")
    np.testing.assert_array_equal(picture.values, pixels[..., : samples - alpha])


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.tif", "a.bmp"])
def test_palette_gives_its_colours(tmp_path, name):
    image = Image.fromarray(RGB).quantize(20)
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name).values, image.convert("RGB"))


def test_imagej_lookup_table_leaves_the_measurements(tmp_path):
    table = np.zeros((3, 256), np.uint16)
    table[1] = np.arange(256) * 257
    picture = read(write(tmp_path / "a.tif", RGB[..., 0], imagej=True, colormap=table))
    np.testing.assert_array_equal(picture.values, RGB[..., :1])


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_becomes_rgb(tmp_path, name):
    inks = Image.new("CMYK", (24, 24), (10, 140, 230, 60))
    inks.save(tmp_path / name)
    np.testing.assert_allclose(read(tmp_path / name).values, inks.convert("RGB"), atol=3)


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.bmp", {}), ("a.tif", {"compression": "group4"})]
)
def test_one_bit_is_black_and_white(tmp_path, name, options):
    Image.fromarray(HOLE).save(tmp_path / name, **options)
    np.testing.assert_array_equal(read(tmp_path / name).values[..., 0], HOLE * 255)


def test_white_is_zero_tiffs_are_inverted(tmp_path):
    grey = write(tmp_path / "a.tif", 255 - RGB[..., 0], photometric="miniswhite")
    fax = write(tmp_path / "b.tif", ~HOLE, photometric="miniswhite", metadata=None)
    np.testing.assert_array_equal(read(grey).values, RGB[..., :1])
    np.testing.assert_array_equal(read(fax).values[..., 0], HOLE * 255)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "a.npy"])
def test_transparent_pixels_are_not_valid(tmp_path, name):
    alpha = np.where(HOLE, 40, 200 + 55 * (RGB[..., 0] > 99)).astype(np.uint8)
    picture = read(write(tmp_path / name, np.dstack([RGB, alpha])))
    np.testing.assert_array_equal(picture.valid, ~HOLE)
    np.testing.assert_array_equal(picture.values, RGB * ~HOLE[..., None])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_transparent_value_is_not_valid(tmp_path, dtype):
    picture = read(write(tmp_path / "a.png", np.where(HOLE, 7, 90).astype(dtype), transparency=7))
    np.testing.assert_array_equal(picture.valid, ~HOLE)


def test_nan_and_infinity_are_not_valid_and_stay_out_of_averages():
    pixels = np.where(HOLE, np.nan, 5.0)
    pixels[0, 0] = np.inf
    np.testing.assert_array_equal(read(pixels).valid, np.isfinite(pixels))
    small = read(pixels, shape=(10, 14))
    assert not small.valid[5, 5]
    assert set(small.values[small.valid].ravel()) == {5.0}


def test_a_picture_can_be_opened_again():
    picture = read(np.dstack([RGB, ~HOLE * np.uint8(255)]), shape=(20, 28))
    again = read(picture)
    assert (again.dtype, again.colour) == ("uint8", True)
    np.testing.assert_array_equal(again.values, picture.values)
    np.testing.assert_array_equal(again.valid, picture.valid)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_is_a_time_series(tmp_path, name):
    frames = [Image.new("RGB", (20, 10), (50 * t, 0, 200)) for t in range(4)]
    frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:], lossless=True)
    source = open_source(tmp_path / name)
    assert [(info.plane, info.plane_axes) for info in source.planes] == [
        ((t,), "T") for t in range(4)
    ]
    for t in (2, 0, 3):
        np.testing.assert_array_equal(source.read((t,)).values, frames[t])


@pytest.mark.parametrize("samples", [(), (3,)])
def test_an_animated_png_keeps_its_16_bits(tmp_path, samples):
    frames = noise(3, 10, 20, *samples, dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(frames))
    source = open_source(tmp_path / "a.png")
    for t in (2, 0, 1):
        np.testing.assert_array_equal(source.read((t,)).values, np.atleast_3d(frames[t]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name, orientation):
    source = open_source(write_turned(tmp_path / name, RGB, orientation))
    assert (source.planes[0].shape, source.planes[0].orientation) == ((40, 56), orientation)
    np.testing.assert_array_equal(source.read().values, RGB)
    window = (3, 5, 30, 50)
    np.testing.assert_array_equal(source.read(window=window).values, RGB[3:30, 5:50])
    plain = read(RGB, window=window, shape=(10, 19))
    np.testing.assert_array_equal(source.read(window=window, shape=(10, 19)).values, plain.values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turning_agrees_with_pillow(tmp_path, orientation):
    with Image.open(write_turned(tmp_path / "a.jpg", RGB, orientation)) as image:
        stored, shown = np.asarray(image), np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(read(tmp_path / "a.jpg").values, shown)
    np.testing.assert_array_equal(reorient(stored, orientation), shown)
    np.testing.assert_array_equal(reorient(shown, orientation, back=True), stored)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_has_planes_names_and_a_pixel_size(tmp_path, version):
    pixels = noise(1, 2, 3, 40, 56, dtype=np.uint16)
    path = tmp_path / "a.ome.zarr"
    write_ome_zarr(path, pixels, "tczyx", names=["DAPI", "GFP"], pixel=0.25, version=version)
    source = open_source(path)
    info = source.planes[2]
    assert is_image(path)
    assert (info.plane, info.plane_axes, info.pixel_size) == ((2,), "Z", (0.25, 0.25))
    assert info.channel_names == ("DAPI", "GFP")
    np.testing.assert_array_equal(source.read((2,)).values, np.dstack(pixels[0, :, 2]))


def test_the_fields_of_a_zarr_plate_are_series(tmp_path):
    import zarr

    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w")
    for column in (2, 10):
        plate.require_group(f"A/{column}")
        write_ome_zarr(tmp_path / f"plate.zarr/A/{column}/0", np.full((8, 8), column), "yx")
    source = open_source(tmp_path / "plate.zarr")
    assert [source.read(info.plane).values.max() for info in source.planes] == [2, 10]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {}), ("a.png", {}), ("a.npy", {}), ("a.tif", {}), ("a.tif", {"compression": "lzw"})],
)
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_cut_off_file_is_an_image_error(tmp_path, name, options, share):
    path = write(tmp_path / name, RGB, **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ImageError, match=f"Cannot read {name}: .*(empty|cut off)"):
        read(path)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {}, {"metadata": None, "compression": "zlib"}]
)
@pytest.mark.parametrize("share", [0.3, 0.5, 0.9])
def test_a_cut_off_stack_is_not_taken_for_a_shorter_one(tmp_path, options, share):
    path = write(tmp_path / "a.tif", noise(6, 40, 56), **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ImageError, match="cut off"):
        source = open_source(path)
        source.read(source.planes[-1].plane)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"junk in place of a directory", b"II*\0\xff\xff\0\0"])
def test_unreadable_exif_does_not_cost_the_picture(tmp_path, name, exif):
    assert read(write(tmp_path / name, RGB, exif=b"Exif\0\0" + exif)).shape == (40, 56)


def test_other_things_are_refused_by_name(tmp_path):
    (tmp_path / "notes.png").write_text("not a picture")
    np.save(tmp_path / "objects.npy", np.array([{"masks": 1}]))
    np.save(tmp_path / "line.npy", np.arange(9))
    np.save(tmp_path / "complex.npy", np.ones((9, 9), complex))
    for name in ("notes.png", "objects.npy", "line.npy", "complex.npy", "gone.tif", "notes.txt"):
        with pytest.raises(ImageError, match=f"Cannot read {name}"):
            read(tmp_path / name)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    data = bytearray(write(tmp_path / "a.png", RGB).read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(ImageError, match=r"20000 x 20000 .* 150 megapixels.*tiled TIFF"):
        open_source(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("side", "options", "limit"), [(60_000, {"tile": (16, 16)}, 2500), (20_000, {}, 150)]
)
def test_a_huge_tiff_or_strip_is_refused_from_its_header(tmp_path, side, options, limit):
    path = write(tmp_path / "a.tif", RGB[..., 0], compression="zlib", metadata=None, **options)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name in {"ImageWidth", "ImageLength", "RowsPerStrip"}:
            if tag := file.pages[0].tags.get(name):
                tag.overwrite(side)
    with pytest.raises(ImageError, match=f"too large .* {limit} megapixels"):
        open_source(path)
