"""Tiles that have a file each are one image, so an object in their overlap counts once."""

import json

import numpy as np
import pytest
from image_files import disc_field, noise, write, write_ome_zarr
from skimage.segmentation import clear_border
from vendor_files import write_czi_frames, write_nd2

from napari_bpt_retrieval import Collection, ImageFolder, IndexSettings, SearchSettings, load_search
from napari_bpt_retrieval.engine.images import files as opening
from napari_bpt_retrieval.engine.images.label_files import LabelFile

FIELD, LABELS = disc_field(0, side=136)  # 9 discs, of which 5 lie in overlaps
SIDE, CORNERS = 80, [(0, 0), (0, 56), (56, 0), (56, 56)]

METASERIES = """<MetaData><PlaneInfo><prop id="spatial-calibration-state" type="bool" value="on"/>
<prop id="spatial-calibration-x" type="float" value="1"/>
<prop id="spatial-calibration-y" type="float" value="1"/>
<prop id="spatial-calibration-units" type="string" value="um"/>
<prop id="stage-position-y" type="float" value="{}"/>
<prop id="stage-position-x" type="float" value="{}"/></PlaneInfo></MetaData>"""


def cut(pixels, number):
    top, left = CORNERS[number]
    return pixels[..., top : top + SIDE, left : left + SIDE]


def as_ome(stem, tile, y, x):
    plane = {"PositionY": [y], "PositionX": [x]}
    stated = {"PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0, "Plane": plane}
    write(stem.with_suffix(".ome.tif"), tile, metadata=stated)


def as_micro_manager(stem, tile, y, x):
    stem.mkdir()
    for channel in (0, 1):
        stated = json.dumps({"PixelSizeUm": 1, "YPositionUm": y, "XPositionUm": x})
        path = stem / f"img_channel00{channel}_position000_time000000000_z000.tif"
        write(path, tile, metadata=None, extratags=[(51123, "s", 0, stated, True)])


def as_metamorph(stem, tile, y, x):
    options = {"description": METASERIES.format(y, x), "software": "MetaSeries", "metadata": None}
    write(stem.with_suffix(".tif"), tile, **options)


def as_zarr(stem, tile, y, x):
    write_ome_zarr(stem.with_suffix(".zarr"), tile, "yx", corner=(y, x))


def as_nd2(stem, tile, y, x):
    pixels = np.stack([tile] * 2)[None, ..., None]
    write_nd2(stem.with_suffix(".nd2"), pixels, "A", ["DAPI"], 1.0, 1.0, places=[(y, x)])


def as_czi(stem, tile, y, x):
    write_czi_frames(stem.with_suffix(".czi"), [({}, (y, x), tile)], pixel=1.0)


def write_scan(folder, name="tile{}", pixels=FIELD, save=as_ome, shift=0, numbers=range(4)):
    for number in numbers:
        top, left = CORNERS[number]
        save(folder / name.format(number), cut(pixels, number), shift - top, shift + left + 900)


def tile_counts(folder, **settings):
    grouping = ImageFolder(folder, IndexSettings(**settings)).grouping()
    return grouping.image_count, [len(each.tiles) for each in grouping.sets]


@pytest.mark.parametrize("save", [as_ome, as_micro_manager, as_metamorph, as_zarr, as_nd2, as_czi])
def test_files_that_state_their_positions_are_stitched(tmp_path, save):
    write_scan(tmp_path, save=save)
    (scan,) = ImageFolder(tmp_path).grouping().sets
    (raster,) = opening.open_rasters(scan.under(tmp_path), None)
    values, valid = raster.pixels(min(raster.planes), (0, 0, *raster.shape()))
    np.testing.assert_array_equal(values[..., -1], FIELD)
    assert valid is None


def test_the_query_may_be_painted_on_a_tile_or_on_the_mosaic(tmp_path, monkeypatch):
    write_scan(tmp_path)
    assert "4 files as 4 overlapping tiles" in Collection.build(tmp_path).notices[0]
    with monkeypatch.context() as patch:
        patch.setattr(opening, "open_file", None)  # not even a header is read again
        collection = Collection.build(tmp_path)
    for labels in (LABELS == 9, cut(LABELS == 9, 3)):
        results = collection.search(tmp_path / "tile3.ome.tif", labels)
        assert results.counts()["count"].tolist() == [9]
        assert [LABELS[hit.mask() > 0].max() for hit in results if hit.is_example] == [9]


def test_marks_follow_their_tile_into_the_mosaic_when_the_others_arrive(tmp_path):
    write_scan(tmp_path, numbers=[3])
    results = Collection.build(tmp_path).search(FIELD, LABELS == 1)
    last = max(results.found(), key=lambda hit: hit.box[0] + hit.box[1])
    results.refine(accepted=[last]).save(tmp_path / "search.bpt")
    write_scan(tmp_path, numbers=[0, 1, 2])
    collection = Collection.build(tmp_path)
    again = collection.run(load_search(tmp_path / "search.bpt").request_for(collection.index))
    assert [np.median(LABELS[hit.mask() > 0]) for hit in again.accepted] == [9]


@pytest.mark.parametrize(("name", "shift"), [("s{}_t#", 1), ("slide#_{}", 20)])
def test_each_time_and_slide_is_a_mosaic_of_its_own(tmp_path, name, shift):
    for number, pixels in enumerate([FIELD, noise(136, 136, dtype=np.uint16)]):
        write_scan(tmp_path, name.replace("#", str(number)), pixels, shift=number * shift)
    assert tile_counts(tmp_path) == (2, [4, 4])


def test_fields_that_disagree_or_only_touch_stay_apart(tmp_path):
    for number, (top, left) in enumerate(CORNERS):
        as_ome(tmp_path / f"a{number}", noise(SIDE, SIDE, seed=number), top, left)
    for left in (0, 68):
        as_ome(tmp_path / f"b{left}", FIELD[:, left : left + 68], 0, left)
    assert tile_counts(tmp_path) == (6, [])
    write_scan(tmp_path, "c{}", shift=5000)  # and one that agrees does not speak for the others
    assert tile_counts(tmp_path) == (7, [4])


def test_tiles_stay_apart_if_grouping_is_off(tmp_path):
    write_scan(tmp_path)
    assert tile_counts(tmp_path, grouping="off") == (4, [])


def renumbered(labels):
    return np.unique(labels, return_inverse=True)[1].astype(np.uint16)


def count_segmented(folder, image=FIELD, labels=LABELS == 1):
    """The collection, and the sizes of its objects, or else the reason why it has no count."""
    collection = Collection.build(folder, settings=IndexSettings(segmentations=folder))
    results = collection.search(image, labels, settings=SearchSettings(objects_only=True))
    (status,) = results.counts()["status"]
    sizes = sorted((hit.mask() > 0).sum() for hit in results.found())
    return collection, sizes if status == "complete" else status


@pytest.mark.parametrize(
    "segment",
    [renumbered, clear_border, lambda labels: (labels > 0) * np.uint8(255)],
    ids=["own numbers", "none at the edges", "black and white"],
)
def test_an_object_that_several_tiles_have_segmented_counts_once(tmp_path, segment):
    write_scan(tmp_path)
    for number in range(4):
        write(tmp_path / f"tile{number}_masks.tif", segment(cut(LABELS, number)))
    collection, areas = count_segmented(tmp_path)
    assert (len(collection), areas) == (1, [(LABELS == 1).sum()] * 9)
    assert Collection.open(tmp_path).info().stale == ()
    (tmp_path / "tile3_masks.tif").unlink()
    assert not collection.index.is_current(collection.index.segments[0].item(0))
    assert count_segmented(tmp_path)[1] == "no segmentation"
    for number in (0, 1):  # the one that is left is not taken to cover the mosaic
        (tmp_path / f"tile{number}_masks.tif").unlink()
    assert count_segmented(tmp_path)[1] == "no segmentation"


def test_one_segmentation_may_cover_the_whole_mosaic(tmp_path):
    write_scan(tmp_path)
    write(tmp_path / "tile2_masks.tif", LABELS)
    assert len(count_segmented(tmp_path)[1]) == 9


@pytest.mark.parametrize(("window", "shape"), [(None, None), ((30, 8, 120, 128), (30, 40))])
def test_the_tiles_labels_keep_touching_objects_apart_and_long_ones_whole(tmp_path, window, shape):
    stripes = np.arange(1, 18).repeat(8)[:, None] * np.ones(136, np.uint16)
    write_scan(tmp_path)
    for number in range(4):
        write(tmp_path / f"tile{number}_masks.tif", renumbered(cut(stripes, number)) + 1)
    index = Collection.build(tmp_path, settings=IndexSettings(segmentations=tmp_path)).index
    info = index.open_source("tile0.ome.tif").info()
    read = index.open_segmentation(index.segments[0].item(0)).read(info, window, shape)
    true = LabelFile(write(tmp_path / "true.tif", stripes)).read(info, window, shape)
    assert len({*zip(read.flat, true.flat, strict=True)}) == len({*read.flat}) == len({*true.flat})


def test_a_volume_that_several_tiles_have_segmented_counts_once(tmp_path):
    z, y, x = np.ogrid[:12, :136, :136]
    centres = [(25, 25), (30, 52), (68, 68), (110, 84)]  # two reach an overlap only at their widest
    balls = [
        (2 * z - 11) ** 2 + (y - row) ** 2 + (x - column) ** 2 < 100 for row, column in centres
    ]
    labels = sum(number * ball for number, ball in enumerate(balls, 1))
    stack = np.random.default_rng(0).poisson(100 + 900 * (labels > 0)).astype(np.uint16)
    for number, (top, left) in enumerate(CORNERS):
        stated = {"axes": "ZYX", "PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0, "PhysicalSizeZ": 2.0}
        stated["Plane"] = {"PositionY": [top] * 12, "PositionX": [left] * 12}
        write(tmp_path / f"tile{number}.ome.tif", cut(stack, number), metadata=stated)
        write(tmp_path / f"tile{number}_masks.tif", renumbered(cut(labels, number)))
    volumes = count_segmented(tmp_path, tmp_path / "tile0.ome.tif", balls[0])[1]
    assert volumes == [balls[0].sum()] * 4


def test_a_stitched_copy_is_not_counted_beside_its_tiles(tmp_path):
    write_scan(tmp_path, "slide1_{}")
    for name in ("slide1_stitched.tif", "Fused.png", "slide2_stitched.tif"):
        write(tmp_path / name, FIELD[3:])
    assert list(Collection.build(tmp_path).skipped) == ["Fused.png", "slide1_stitched.tif"]


def test_a_tile_that_changes_or_goes_makes_the_mosaic_stale(tmp_path):
    write_scan(tmp_path)
    collection = Collection.build(tmp_path)
    (tmp_path / "tile3.ome.tif").unlink()
    assert collection.info().stale == ("tile0.ome.tif",)
    picture = Collection.build(tmp_path).open_source(tmp_path / "tile1.ome.tif").read()
    assert np.argwhere(~picture.valid)[[0, -1]].tolist() == [[SIDE, SIDE], [135, 135]]
