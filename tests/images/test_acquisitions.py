"""Tiles that overlap count once, and what was never acquired is no pixel."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from image_files import disc, disc_field, noise, write, write_ome_zarr
from vendor_files import (
    write_czi_frames,
    write_dicom,
    write_lif,
    write_lsm,
    write_nd2,
    write_ome_set,
)

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.errors import StaleHitError
from napari_bpt_retrieval.images import open_source

FIELD, LABELS = disc_field(0, side=136)  # 9 discs, of which 5 lie in overlaps
SIDE, CORNERS = 80, [(0, 0), (0, 56), (56, 0), (56, 56)]
TILES = np.array([FIELD[top : top + SIDE, left : left + SIDE] for top, left in CORNERS])
SHADED = (
    noise(2, SIDE, SIDE).astype(np.uint16) // 8 + 40 * np.arange(SIDE, dtype=np.uint16)[:, None]
)


def as_lif(folder, tiles, places, **others):
    images = {"Scan": tiles[:, None], **others}
    return write_lif(folder / "a.lif", images, ["DAPI"], 1.0, 1.0, {"Scan": places})


def as_nd2(folder, tiles, places):
    pixels, names = np.stack([tiles] * 2, axis=1)[..., None], "ABCD"[: len(tiles)]
    return write_nd2(folder / "a.nd2", pixels, names, ["DAPI"], 1.0, 1.0, places=places)


def as_ome(folder, tiles, places):
    with tifffile.TiffWriter(folder / "a.ome.tif") as file:
        for tile, (y, x) in zip(tiles, places, strict=True):
            plane = {"PositionY": [y / 1000], "PositionX": [x / 1000]}
            plane |= {"PositionYUnit": ["mm"], "PositionXUnit": ["mm"]}
            file.write(tile, metadata={"PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0, "Plane": plane})
    return folder / "a.ome.tif"


def as_lsm_tiles(folder, tiles, places):
    return write_lsm(folder / "a.lsm", tiles, places, "M")


def as_lsm_positions(folder, tiles, places):
    return write_lsm(folder / "a.lsm", tiles, places, "P")


def as_zarr(folder, tiles, places):
    zarr.open_group(folder / "a.zarr", mode="w")
    for number, (tile, place) in enumerate(zip(tiles, places, strict=True)):
        write_ome_zarr(folder / f"a.zarr/{number}", tile, "yx", corner=place)
    return folder / "a.zarr"


def as_czi_scenes(folder, tiles, places):
    frames = [({"S": n}, place, tiles[n]) for n, place in enumerate(places)]
    return write_czi_frames(folder / "a.czi", frames, pixel=1.0)


def as_ndtiff(folder, tiles, places):
    from ndstorage import NDTiffDataset

    dataset = NDTiffDataset(str(folder), summary_metadata={"PixelSize_um": 1}, writable=True)
    for number, (tile, (y, x)) in enumerate(zip(tiles, places, strict=True)):
        stated = {"XPosition_um_Intended": x, "YPosition_um_Intended": y}
        dataset.put_image({"row": number // 2, "column": number % 2}, tile, stated)
    dataset.current_writer.reader.close()
    dataset.finish()
    dataset.close()
    return next(folder.rglob("*.tif"))


@pytest.mark.parametrize(
    "save",
    [as_lif, as_nd2, as_ome, as_lsm_tiles, as_lsm_positions, as_zarr, as_czi_scenes, as_ndtiff],
)
def test_tiles_are_stitched_however_the_camera_is_turned_against_the_stage(tmp_path, save):
    for swap, down, across in itertools.product((1, -1), repeat=3):
        places = [(down * top - 300, across * left + 900)[::swap] for top, left in CORNERS]
        source = open_source(save(Path(tempfile.mkdtemp(dir=tmp_path)), TILES, places))
        picture = source.read(source.planes[0].plane)
        np.testing.assert_array_equal(picture.values[..., 0], FIELD)
        assert picture.valid is None


@pytest.mark.parametrize("merged", [{}, {"Scan_Merged": FIELD[None, None]}])
def test_an_object_in_an_overlap_counts_once(tmp_path, merged):
    path = as_lif(tmp_path, TILES, CORNERS, **merged)
    counts = Collection.build(tmp_path).search(path, LABELS == 1).counts()
    assert counts["count"].tolist() == [9]


def test_only_a_sample_of_a_plates_overlaps_is_read_when_it_is_opened(tmp_path, monkeypatch):
    reads, read = [], Raster.block
    monkeypatch.setattr(Raster, "block", lambda *given: reads.append(given) or read(*given))
    wells = [(y + 500 * well, x) for well in range(48) for y, x in CORNERS]
    source = open_source(as_ome(tmp_path, np.tile(TILES, (48, 1, 1)), wells))
    assert [info.shape for info in source.planes] == [FIELD.shape] * 48
    assert len(reads) <= 8 * 16 * 2  # ways to turn the camera, pairs, and their tiles


def test_a_merged_image_in_an_ome_file_is_not_counted_beside_its_tiles(tmp_path):
    scale = {"PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for tile, (y, x) in zip(TILES, CORNERS, strict=True):
            file.write(tile, metadata=scale | {"Plane": {"PositionY": [y], "PositionX": [x]}})
        file.write(FIELD[2:], metadata=scale | {"Name": "Region 1_Merged"})
    assert [info.shape for info in open_source(tmp_path / "a.ome.tif").planes] == [FIELD.shape]


def test_other_images_of_a_file_keep_their_numbers_beside_a_mosaic(tmp_path):
    path = as_lif(tmp_path, TILES[:3], CORNERS[:3], Other=FIELD[None, None])
    source = open_source(path)
    assert [(info.plane, info.scene) for info in source.planes] == [((1,), "Other"), ((2,), "Scan")]
    expected = np.ones(FIELD.shape, bool)
    expected[SIDE:, SIDE:] = False
    np.testing.assert_array_equal(source.read((2,)).valid, expected)


@pytest.mark.parametrize(
    ("save", "tiles", "places"),
    [
        (as_lif, TILES, [(0, 0), (0, 500), (500, 0), (500, 500)]),
        (as_ome, TILES, [(0, 0), (0, 56), (1, 1), (1, 57)]),  # a second round of the same places
        (as_ome, noise(4, SIDE, SIDE, dtype=np.uint16), CORNERS),  # other slides, so they disagree
        (as_ome, SHADED, CORNERS[:2]),  # and these agree only in how they are lit
    ],
)
def test_positions_that_are_no_mosaic_stay_apart(tmp_path, save, tiles, places):
    assert len(open_source(save(tmp_path, tiles, places)).planes) == len(tiles)


def test_the_gap_of_a_czi_is_transparent_and_its_edge_is_a_border(tmp_path):
    whole, cut = disc((128, 128), (25, 25), 10), disc((128, 128), (30, 58), 10)
    pixels = np.random.default_rng(0).poisson(100 + 900 * (whole | cut)).astype(np.uint16)
    corners = [(0, 0), (64, 0), (64, 64)]
    frames = [({}, (y - 9, x + 5), pixels[y : y + 64, x : x + 64]) for y, x in corners]
    path = write_czi_frames(tmp_path / "a.czi", frames)
    assert np.argwhere(~open_source(path).read().valid)[[0, -1]].tolist() == [[0, 64], [63, 127]]
    table = Collection.build(tmp_path).search(path, whole, top=2).to_dataframe()
    assert table.sort_values("centre_column").on_border.tolist() == [False, True]


def test_frames_that_a_stopped_czi_run_never_took_are_no_planes(tmp_path):
    taken = list(np.ndindex(2, 2))[:3]
    frames = [({"T": t, "S": s}, (0, 500 * s), TILES[0]) for t, s in taken]
    planes = open_source(write_czi_frames(tmp_path / "a.czi", frames)).planes
    assert [info.plane for info in planes] == [(0, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize("channels", [None, (0,)])
def test_a_time_point_without_a_channel_has_no_count_of_it(tmp_path, channels):
    frames = [({"T": t, "C": 1}, (0, 0), disc_field(t, side=136, signal=300)[0]) for t in range(3)]
    frames += [({"T": t, "C": 0}, (0, 0), FIELD) for t in (0, 2)]
    path = write_czi_frames(tmp_path / "a.czi", frames)
    collection = Collection.build(tmp_path, settings=IndexSettings(channels=channels))
    assert collection.open_source(path).read((1,)).channel_names == ("channel 1",)
    labels = np.stack([LABELS == 1, LABELS < 0, LABELS < 0])
    counts = collection.search(path, labels).counts()
    assert counts.status.tolist() == ["complete", "missing channel", "complete"]
    assert counts["count"].dropna().tolist() == [9, 9]


def test_a_flat_channel_is_no_part_of_a_stack(tmp_path):
    frames = [({"Z": z, "C": 0}, (0, 0), TILES[z]) for z in range(3)]
    path = write_czi_frames(tmp_path / "a.czi", [*frames, ({"Z": 1, "C": 1}, (0, 0), TILES[3])])
    assert [info.channel_names for info in open_source(path).planes] == [("channel 0",)] * 3


def test_a_flat_channel_in_a_stacks_file_is_searched_as_a_picture_of_its_own(tmp_path):
    z, y, x = np.ogrid[:10, :136, :136]
    balls = [(2 * z - 9) ** 2 + (y - at) ** 2 + (x - 42) ** 2 < 80 for at in (42, 82)]
    stack = np.random.default_rng(0).poisson(100 + 900 * sum(balls)).astype(np.uint16)
    frames = [({"Z": z, "C": 0}, (0, 0), pixels) for z, pixels in enumerate(stack)]
    (folder := tmp_path / "images").mkdir()
    path = write_czi_frames(folder / "a.czi", [*frames, ({"Z": 3, "C": 1}, (0, 0), FIELD)])
    collection = Collection.build(folder)
    volumes, flat = (collection.search(path, labels) for labels in (balls[0], LABELS == 1))
    assert volumes.counts()["count"].fillna(-1).tolist() == [2, -1]
    assert flat.counts()["count"].fillna(-1).tolist() == [-1, 9]
    assert {hit.plane for hit in flat.found()} == {(3, 1)}
    assert flat.to_dataframe()["mean_channel 1"][0] == pytest.approx(1000, rel=0.05)
    flat.export(tmp_path / "out")
    exported = tifffile.imread(tmp_path / "out/labels/a.tif")
    assert [len(np.unique(each)) - 1 for each in exported] == [9 * (z == 3) for z in range(10)]
    write(folder / "a_masks.tif", (balls[0] + 2 * balls[1]).astype(np.uint8))
    assert Collection.build(folder, settings=IndexSettings(segmentations=folder)).skipped == {}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_time_points_that_a_stopped_run_never_wrote_to_a_zarr_are_no_planes(tmp_path, version):
    pixels = np.stack([TILES[0], 0 * TILES[0], TILES[1], 0 * TILES[0], 0 * TILES[0]])
    source = open_source(write_ome_zarr(tmp_path / "a.zarr", pixels, "tyx", version=version))
    assert [info.plane for info in source.planes] == [(0,), (1,), (2,)]


def slices_by_name(folder, stack):
    return [write(folder / f"a_z{z:02}.tif", pixels) for z, pixels in enumerate(stack)]


def slices_of_a_series(folder, stack):
    stated = {"SeriesInstanceUID": "1.2.3", "PixelSpacing": [1, 1]}
    return [
        write_dicom(folder / f"IM{z:02}", pixels, ImagePositionPatient=[0, 0, 2 * z], **stated)
        for z, pixels in enumerate(stack)
    ]


def slices_of_an_ome_set(folder, stack):
    write_ome_set(folder, [(stack[None], "{}-{:02}.ome.tif".format)], names=())
    for file in (files := sorted(folder.iterdir())):  # its channels become slices
        xml, depth = tifffile.tiffcomment(file).replace("FirstC", "FirstZ"), len(stack)
        sizes = f'SizeZ="1" SizeC="{depth}"', f'SizeZ="{depth}" SizeC="1"'
        tifffile.tiffcomment(file, xml.replace(*sizes))
    return files


def volumes(results):
    return sorted((hit.mask() > 0).sum() for hit in results.found())


@pytest.mark.parametrize("missing", [[7], [7, 8]])
@pytest.mark.parametrize("save", [slices_by_name, slices_of_a_series, slices_of_an_ome_set])
def test_objects_are_followed_across_the_slices_that_a_stack_lacks(tmp_path, save, missing):
    z, y, x = np.ogrid[:16, :56, :96]
    balls = [
        (2 * (z - at)) ** 2 + (y - 28) ** 2 + (x - c) ** 2 <= 100 for at, c in ((7, 26), (8, 70))
    ]
    stack = np.random.default_rng(0).poisson(100 + 900 * sum(balls)).astype(np.uint16)
    files = save(tmp_path, stack)
    whole = volumes(Collection.build(tmp_path).search(stack[6], balls[0][6]))
    for number in missing:
        files[number].unlink()
    collection = Collection.build(tmp_path)
    assert any("lack a slice" in each or "are missing" in each for each in collection.notices)
    results = collection.search(stack[6], balls[0][6])
    assert results.counts()[["count", "status"]].values.tolist() == [[2, "complete"]]
    assert volumes(results) == pytest.approx(whole, rel=0.05)
    flat = collection.search(stack[6], balls[0][6], settings=SearchSettings(planes=True)).counts()
    assert np.flatnonzero(flat["count"].isna()).tolist() == missing


@pytest.mark.parametrize("change", ["edit", "remove", "touch"])
def test_hits_of_a_segmentation_that_has_changed_are_not_listed(tmp_path, change):
    (tmp_path / "masks").mkdir()
    for seed, name in enumerate(["a.tif", "b.tif"]):
        write(tmp_path / name, disc_field(seed, side=136)[0])
        write(tmp_path / "masks" / name, LABELS)
    collection = Collection.build(tmp_path, settings=IndexSettings(segmentations="masks"))
    earlier = next(h for h in collection.search(FIELD, LABELS == 1) if h.path.name == "b.tif")
    labels = tmp_path / "masks/b.tif"
    labels.unlink() if change == "remove" else write(
        labels, LABELS * (4 + 9 * (change == "touch") > LABELS)
    )
    for each in (collection, Collection.open(tmp_path)):
        files = {hit.path.name for hit in each.search(FIELD, LABELS == 1)}
        assert files == ({"a.tif", "b.tif"} if change == "touch" else {"a.tif"})
    if change != "touch":
        with pytest.raises(StaleHitError):
            earlier.mask()
