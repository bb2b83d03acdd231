"""Windows, reduced copies and tiles."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from image_files import noise, write, write_ome_zarr

from napari_bpt_retrieval import IndexSettings
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import open_source
from napari_bpt_retrieval.engine.images.geometry import (
    TILE_OVERLAP,
    Tile,
    plan_tiles,
)

LAYOUTS = [
    ("a.npy", {}),
    ("a.tif", {}),
    ("a.tif", {"compression": "zlib", "rowsperstrip": 9}),
    ("a.tif", {"compression": "zlib", "tile": (32, 48)}),
]


@pytest.mark.parametrize(("name", "options"), LAYOUTS)
def test_threads_read_any_windows_of_one_source(tmp_path, name, options):
    pixels = noise(101, 133, dtype=np.uint16)
    source = open_source(write(tmp_path / name, pixels, **options))
    edges = [(0, 1), (0, 101), (31, 33), (17, 96), (100, 101)]
    windows = [(t, a, b, z + 32) for (t, b), (a, z) in itertools.product(edges, edges)]
    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(lambda window: source.read((), window), windows))
    for (top, left, bottom, right), picture in zip(windows, pictures, strict=True):
        np.testing.assert_array_equal(picture.values[..., 0], pixels[top:bottom, left:right])


@pytest.mark.parametrize(("name", "options"), LAYOUTS)
def test_a_window_does_not_load_the_image(tmp_path, name, options):
    pixels = np.zeros((3000, 3000), np.uint16)
    source = open_source(write(tmp_path / name, pixels, **options))
    source.read((), (0, 0, 1, 1))  # imports the codec
    tracemalloc.start()
    source.read((), (1000, 1000, 1100, 1100))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pixels.nbytes / 10


def test_a_window_outside_the_image_is_refused():
    with pytest.raises(ImageError, match="does not lie in"):
        open_source(noise(10, 10)).read((), (0, 0, 11, 5))


def test_a_file_replaced_after_opening_is_not_misread(tmp_path):
    source = open_source(write(tmp_path / "a.tif", noise(40, 40), compression="zlib"))
    write(tmp_path / "a.tif", noise(50, 50), compression="zlib")
    with pytest.raises(ImageError, match="changed"):
        source.read()


@pytest.mark.parametrize("shape", [(7, 9), (20, 29), (1, 1), (45, 31)])
@pytest.mark.parametrize("band", [1, 8, 21])
def test_averaging_by_bands_is_the_exact_area_mean(shape, band, monkeypatch):
    pixels = noise(21, 30, 2, dtype=np.uint16)
    monkeypatch.setattr(f"{open_source.__module__}._BAND_VALUES", band * pixels[0].size)
    average = open_source(pixels, "YXC").read(shape=shape).values
    fine = pixels.repeat(shape[0], axis=0).repeat(shape[1], axis=1)
    expected = fine.reshape(shape[0], 21, shape[1], 30, 2).mean(axis=(1, 3))
    np.testing.assert_array_equal(average, expected.astype(np.float32))


def test_the_coarsest_sufficient_level_of_a_tiff_pyramid_is_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(np.zeros((256, 256), np.uint8), subifds=2, tile=(32, 32))
        for level in (1, 2):
            file.write(np.full((256 >> level,) * 2, level, np.uint8), subfiletype=1, tile=(32, 32))
    source = open_source(tmp_path / "a.ome.tif")
    assert len(source.planes) == 1
    sides = (200, 128, 100, 64, 10)
    assert [source.read(shape=(side, side)).values.max() for side in sides] == [0, 1, 1, 2, 2]


def test_a_window_of_a_zarr_level_lies_where_it_should(tmp_path):
    pixels = noise(128, 128)
    source = open_source(write_ome_zarr(tmp_path / "a.zarr", pixels, "yx", levels=3))
    picture = source.read((), (40, 16, 120, 64), (20, 12))
    np.testing.assert_array_equal(picture.values[..., 0], pixels[40:120:4, 16:64:4])


@pytest.mark.parametrize("shape", [(400, 600), (403, 597), (9, 300)])
def test_a_jpeg_draft_looks_like_the_real_thing(tmp_path, shape):
    ramp = np.linspace(0, 255, shape[1]).astype(np.uint8)
    source = open_source(write(tmp_path / "a.jpg", np.tile(ramp, (shape[0], 1))))
    for side in (30, 100, 200):
        small = (max(1, shape[0] * side // shape[1]), side)
        drafted = source.read(shape=small, draft=True).values
        np.testing.assert_allclose(drafted, source.read(shape=small).values, atol=4)


def test_the_default_detail_gives_one_tile():
    photo = replace(open_source(np.zeros((288, 512, 3), np.uint8)).info(), shape=(4000, 6000))
    assert IndexSettings().smallest_in(replace(photo, shape=(288, 512))) == 10
    assert IndexSettings().smallest_in(photo) == 60
    assert IndexSettings(smallest_object=12).smallest_in(photo) == 12
    assert IndexSettings(channels="red").smallest_in(photo) == 10
    assert IndexSettings().smallest_in(replace(photo, colour=False)) == 10
    assert IndexSettings().smallest_in(replace(photo, pixel_size=(0.5, 0.5))) == 10
    assert plan_tiles((288, 512), 10) == [Tile((0, 0, 288, 512), (288, 512))]
    assert plan_tiles((4000, 6000), 60) == [Tile((0, 0, 4000, 6000), (667, 1000))]
    assert plan_tiles((2, 9000), 90) == [Tile((0, 0, 2, 9000), (1, 1000))]


@pytest.mark.parametrize(("length", "smallest"), [(1101, 10), (2048, 4), (20_000, 10), (9001, 23)])
def test_every_target_up_to_the_overlap_is_whole_in_a_tile(length, smallest):
    planned = plan_tiles((50, length), smallest)
    assert planned[-1].window == (0, 0, 50, length)  # and any larger one in a coarser tile
    tiles = [tile for tile in planned if tile.level == 0]
    scale = min(1, 10 / smallest)
    assert (tiles[0].window[1], tiles[-1].window[3]) == (0, length)
    for tile, after in itertools.pairwise(tiles):
        assert tile.window[3] - after.window[1] >= TILE_OVERLAP / scale - 1
    for tile in tiles:
        width = tile.window[3] - tile.window[1]
        assert width * scale == pytest.approx(tile.working_shape[1], abs=1)
        assert tile.working_shape[1] <= 1025
