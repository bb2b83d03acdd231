"""Folders as microscopes write them: several files to an image, and files that are no images."""

import shutil
import sys

import numpy as np
import pytest
from image_files import disc, noise, write, write_ome_zarr
from vendor_files import write_lif, write_olympus, write_ome_set

from napari_bpt_retrieval import Collection, IndexSettings, load_search
from napari_bpt_retrieval.engine.errors import StaleHitError
from napari_bpt_retrieval.engine.images import grouping
from napari_bpt_retrieval.engine.index.listing import grouped, list_files

SHAPE = (64, 80)
NUCLEUS = disc(SHAPE, (30, 40), 10)
GUID = "E94C24BD-45E4-450A-9919-257C714278F7"


def channel(seed, bright=True):
    return (np.random.default_rng(seed).poisson(100, SHAPE) + 900 * NUCLEUS * bright).astype(
        "uint16"
    )


def fill(folder, names, pixels=None):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        write(folder / name, noise(8, 9, seed=seed) if pixels is None else pixels)


def listed(folder, **settings):
    settings = IndexSettings(**settings)
    return grouped(list_files(folder, settings), folder, settings)


@pytest.fixture
def plate(tmp_path):
    folder = tmp_path / "plate"
    folder.mkdir()
    for seed, well in enumerate(["A01", "A02"]):
        write(folder / f"{well}_w1.tif", channel(seed))
        write(folder / f"{well}_w2.tif", channel(seed + 9, bright=False))
    return folder


def test_a_file_for_each_channel_is_searched_as_one_image(plate):
    collection = Collection.build(plate)
    assert len(collection) == 2
    assert "A01_w1.tif stands for 2 files as 2 channels (w1, w2)" in collection.notices[0]
    assert Collection.open(plate).info().groups["A02_w1.tif"] == ("A02_w1.tif", "A02_w2.tif")
    table = collection.search(plate / "A01_w2.tif", NUCLEUS, per_image=1).to_dataframe()
    assert sorted(table.file) == ["A01_w1.tif", "A02_w1.tif"]
    np.testing.assert_allclose(table[["mean_w1", "mean_w2"]], [[1000, 100]] * 2, rtol=0.1)


def test_a_query_from_another_folder_brings_the_channels_that_the_collection_has(plate, tmp_path):
    both = Collection.build(shutil.copytree(plate, tmp_path / "both"))
    fill(tmp_path / "one", ["a.tif"], channel(0))
    one = Collection.build(tmp_path / "one")
    for collection, count in [(both, 2), (one, 1)]:
        assert collection.query_image(plate / "A01_w1.tif").source.read().values.shape[2] == count


def test_a_saved_search_keeps_its_marks_and_channels(plate, tmp_path):
    collection = Collection.build(plate)
    hits = collection.search(plate / "A01_w1.tif", NUCLEUS, per_image=1)
    hits.refine(accepted=[hits[1]]).save(tmp_path / "search.bpt")
    again = collection.run(load_search(tmp_path / "search.bpt").request_for(collection.index))
    assert [hit.path for hit in again.accepted] == [hits[1].path]
    assert again.request.classes[0].examples[0].image.source.planes[0].channel_names == ("w1", "w2")


@pytest.mark.parametrize("change", ["rewrite", "remove", "swap"])
def test_a_change_to_any_member_makes_the_image_stale(plate, change):
    collection = Collection.build(plate)
    hits = collection.search(plate / "A01_w1.tif", NUCLEUS, per_image=1)
    first, second = plate / "A02_w1.tif", plate / "A02_w2.tif"
    if change == "swap":
        kept = first.read_bytes()
        second.replace(first)
        second.write_bytes(kept)
    else:
        second.unlink() if change == "remove" else write(second, channel(77))
    assert collection.info().stale == ("A02_w1.tif",)
    with pytest.raises(StaleHitError):
        hits[1].mask()
    updated = Collection.build(plate)
    assert (len(updated), updated.info().stale) == (1 if change == "remove" else 2, ())


def test_an_unchanged_or_renamed_plate_is_not_indexed_again(plate, monkeypatch):
    Collection.build(plate)
    with monkeypatch.context() as patch:
        patch.setattr(grouping, "open_source", None)  # not even a header is read
        assert Collection.build(plate).notices == ()
    for file in plate.glob("A02*"):
        file.rename(plate / file.name.replace("A02", "B07"))
    steps = []
    index = Collection.build(plate, progress=steps.append).index
    assert not any(step.total for step in steps)
    np.testing.assert_array_equal(index.open_source("B07_w1.tif").read().values[..., 0], channel(1))


def test_a_field_that_lacks_a_channel_is_skipped_until_it_has_it(plate):
    write(plate / "A03_w2.tif", channel(5))
    collection = Collection.build(plate)
    assert (len(collection), list(collection.skipped)) == (2, ["A03_w2.tif"])
    assert "lacks the channel w1" in collection.skipped["A03_w2.tif"]
    write(plate / "A03_w1.tif", channel(6))
    collection = Collection.build(plate)
    assert (len(collection), collection.skipped) == (3, {})


@pytest.mark.parametrize("bytes_left", [4, 1000])
def test_a_damaged_member_costs_its_field_and_is_named(plate, bytes_left):
    path = write(plate / "A02_w2.tif", channel(3), compression="zlib")
    path.write_bytes(path.read_bytes()[:bytes_left])
    collection = Collection.build(plate)
    assert len(collection) == 1
    assert "Cannot read A02_w2.tif" in collection.skipped["A02_w1.tif"]


def test_grouping_can_be_turned_off_or_given_a_pattern(plate, tmp_path):
    assert len(Collection.build(plate, settings=IndexSettings(grouping="off"))) == 4
    fill(tmp_path / "sorted", ["nuclei/a.png", "spots/a.png"])
    (found,) = listed(tmp_path / "sorted", grouping=r"(?P<channel>\w+)/").sets.values()
    assert found.channels == ("nuclei", "spots")


def test_slices_and_channels_make_a_stack(tmp_path):
    stack = np.array([[channel(10 * z + c, bright=c == 0) for c in (0, 1)] for z in range(3)])
    for z, c in np.ndindex(3, 2):
        write(tmp_path / f"a_z{z + 9}_ch0{c}.png", stack[z, c])
    collection = Collection.build(tmp_path)
    source = collection.index.open_source("a_z9_ch00.png")
    assert [(info.plane, info.z_axis) for info in source.planes] == [((z,), 0) for z in range(3)]
    for z in (2, 0, 1):
        window = source.read((z,), (3, 5, 30, 50)).values
        np.testing.assert_array_equal(window, np.dstack(stack[z, :, 3:30, 5:50]))
    # A flat mask lies on the slice of the file that is named.
    results = collection.search(tmp_path / "a_z10_ch01.png", NUCLEUS)
    assert results.request.classes[0].examples[0].image.plane == (1,)


def test_stacks_of_one_channel_each_keep_their_scale_and_stated_names(tmp_path):
    for number, name in enumerate(["DAPI", "GFP"], 1):
        stated = {
            "axes": "ZYX",
            "PhysicalSizeX": 0.5,
            "PhysicalSizeZ": 2,
            "Channel": {"Name": name},
        }
        write(tmp_path / f"a_w{number}.ome.tif", np.stack([channel(number)] * 2), metadata=stated)
    info = Collection.build(tmp_path).index.open_source("a_w1.ome.tif").planes[1]
    assert (info.channel_names, info.pixel_size, info.z_spacing) == (("DAPI", "GFP"), (0.5, 0.5), 2)


@pytest.mark.parametrize(
    ("names", "images", "skipped"),
    [
        ("a_DAPI a_GFP b_DAPI b_GFP", 2, 0),
        ("a_DAPI a_GFP b_GFP", 1, 1),
        ("a_DAPI b_DAPI c_GFP", 3, 0),
        ("1/a_w1 1/a_w2 2/a_w1", 1, 1),
        ("x1_w1 x1_w2 x2_w1 x2_w2 x3_w1 x3_w2 x3_w3", 3, 0),  # one has an extra
        ("x1_w1 x1_w2 x2_w1 x2_w2 y1_w1 y1_w2 y1_w3 y2_w1 y2_w2 y2_w3", 4, 0),
        ("a_z0 a_z5 a_z10", 3, 0),  # picked from a stack
        ("a_z3 a_z17", 2, 0),
        ("a_z1 a_z2 a_z4", 0, 3),
        ("a_z1_w1 a_z1_w2 a_z2_w1", 0, 3),
        ("a_t1_w1 a_t1_w2 a_t2_w1 a_t2_w2", 2, 0),
    ],
)
def test_what_names_make_of_a_folder(tmp_path, names, images, skipped):
    fill(tmp_path, [f"{name}.tif" for name in names.split()])
    listing = listed(tmp_path)
    assert (len(listing.images), len(listing.skipped)) == (images, skipped)


def test_colour_pictures_and_unequal_sizes_stay_separate(tmp_path):
    fill(tmp_path, ["car_red.png", "car_blue.png", "van_red.png"], noise(8, 9, 3))
    fill(tmp_path, ["a_w1.tif", "b_red.png", "b_blue.png"])
    fill(tmp_path, ["a_w2.tif"], noise(9, 9))
    listing = listed(tmp_path)
    assert (list(listing.sets), len(listing.images), listing.skipped) == (["b_blue.png"], 6, {})


@pytest.mark.parametrize("label", ["A01_w2_cp_masks.png", "A01_masks.png"])
def test_a_segmentation_may_be_named_after_any_member_or_the_field(plate, label):
    fill(plate, [label])
    assert list(listed(plate).skipped) == [label]
    assert listed(plate, segmentations=".").images["A01_w1.tif"].segmentation == plate / label


def test_slices_with_a_segmentation_each_stay_apart(tmp_path):
    fill(tmp_path, ["a_z1.tif", "a_z2.tif", "masks/a_z1.png", "masks/a_z2.png"])
    assert len(listed(tmp_path, segmentations="masks").images) == 2


@pytest.mark.parametrize("holder", [None, "t0c0.ome.tif", "set.companion.ome"])
def test_an_ome_set_is_indexed_once_and_follows_its_members(tmp_path, holder):
    pixels = np.array([[channel(2 * t + c) for c in (0, 1)] for t in range(2)])
    write_ome_set(tmp_path, [(pixels, "t{}c{}.ome.tif".format)], holder=holder)
    late = (tmp_path / "t1c1.ome.tif").rename(tmp_path / "late")
    collection = Collection.build(tmp_path)
    assert collection.index.images() == [("t0c0.ome.tif", (0,))]
    assert "missing, such as t1c1.ome.tif" in collection.notices[1]
    late.rename(tmp_path / "t1c1.ome.tif")
    assert collection.info().stale == ("t0c0.ome.tif",)
    collection = Collection.build(tmp_path)
    assert (len(collection), collection.skipped, collection.info().stale) == (2, {}, ())
    assert collection.query_image(tmp_path / "t1c0.ome.tif").plane == (1,)


def test_an_ome_set_whose_names_do_not_say_so_is_indexed_once(tmp_path):
    write_ome_set(tmp_path, [(np.zeros((3, 2, 8, 9), np.uint16), "{}-{}.tif".format)])
    fill(tmp_path, ["-plain.tif"])
    assert list(listed(tmp_path).images) == ["-plain.tif", "0-0.tif"]


def test_positions_that_share_their_metadata_stay_separate_and_are_named(tmp_path):
    images = [(channel(p)[None, None], lambda t, c, p=p: f"p{p}.ome.tif") for p in range(2)]
    write_ome_set(tmp_path, images, names=["DAPI"], holder="p0.ome.tif")
    hits = Collection.build(tmp_path).search(tmp_path / "p1.ome.tif", NUCLEUS, per_image=1)
    assert [(hit.path.name, hit.scene) for hit in hits] == [
        ("p1.ome.tif", "Pos1"),
        ("p0.ome.tif", "Pos0"),
    ]
    assert list(hits.to_dataframe().scene) == ["Pos1", "Pos0"]


def test_a_white_is_zero_picture_is_searched_as_shown_and_measured_as_stored(tmp_path):
    shown = (channel(0) // 5).astype(np.uint8)
    write(tmp_path / "a.tif", 255 - shown, photometric="miniswhite")
    hits = Collection.build(tmp_path).search(shown, NUCLEUS, top=1)
    assert hits.to_dataframe().mean_grey[0] == pytest.approx((255 - shown)[NUCLEUS].mean())


def test_an_oif_is_one_image_with_its_folder(tmp_path):
    write_olympus(tmp_path / "a.oif", np.array([[channel(0)], [channel(1)]]), "ab", 1.0, 1.0)
    collection = Collection.build(tmp_path)
    assert (len(collection), collection.skipped) == (1, {})
    write(tmp_path / "a.oif.files/s_C002Z001.tif", channel(2))
    assert collection.info().stale == ("a.oif",)


@pytest.mark.parametrize(
    "name",
    [
        f"a_w1_thumb{GUID}.tif",
        "a_thumb.png",
        "thumbnails/a.png",
        "a_mask.png",
        "a.tif_labels.png",
        "a_flows.tif",
        "a_outlines.png",
        "a_cp_output.png",
        "a_Probabilities.tif",
        "a_Simple Segmentation.tif",
        "masks/a.png",
        "mask7.tif",
        "voc/SegmentationObject/b.png",
        "MetaData/a_ch00LUT.png",
    ],
)
def test_what_tools_leave_beside_an_image_is_listed_but_not_indexed(tmp_path, name):
    images = ["a.tif", "img7.tif", "voc/JPEGImages/b.jpg"]
    fill(tmp_path, [*images, name])
    listing = listed(tmp_path)
    assert (list(listing.images), list(listing.skipped)) == (images, [name])


def test_pictures_that_are_only_named_like_those_are_kept(tmp_path):
    names = ["face.jpg", "face_mask.jpg", "my_thumb.png", "wine_label.png", "masks/venice.png"]
    fill(tmp_path, names)
    assert sorted(listed(tmp_path).images) == sorted(names)


def test_a_file_that_is_not_read_is_listed_and_taken_in_once_it_can_be(tmp_path, monkeypatch):
    write(tmp_path / "a.tif", channel(0))
    write_lif(tmp_path / "b.lif", {"B": np.stack([channel(1)] * 2)[:, None]}, ["DAPI"], 1, 1)
    for name in ("c.dm3", "d.CR2", "notes.txt", "README"):
        (tmp_path / name).write_text("some bytes")
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "napari_bpt_retrieval.engine.images.readers.leica", False)
        patch.setitem(sys.modules, "liffile", None)
        skipped = Collection.build(tmp_path).skipped
    assert list(skipped) == ["b.lif", "c.dm3", "d.CR2"]
    assert "`formats` extra" in skipped["b.lif"]
    assert "bioio-bioformats" in skipped["c.dm3"]
    assert "save it as TIFF" in skipped["d.CR2"]
    assert len(Collection.build(tmp_path)) == 3


@pytest.fixture
def zarr_plate(tmp_path, monkeypatch):
    import zarr

    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    path = tmp_path / "data/plate"
    plate = zarr.open_group(path, mode="w", attributes={"ome": {"plate": {}}})
    for column in (3, 4):
        plate.require_group("B").create_group(str(column), attributes={"ome": {"well": {}}})
        write_ome_zarr(path / f"B/{column}/0", channel(column), "yx")
    return path


@pytest.mark.parametrize(
    ("folder", "paths"), [("..", ["plate"] * 2), (".", ["B/3/0", "B/4/0"]), ("B/3/0", ["."])]
)
def test_a_zarr_can_be_the_folder_and_hits_name_their_well(zarr_plate, tmp_path, folder, paths):
    before = sorted(zarr_plate.rglob("*"))
    Collection.build(zarr_plate / folder)
    collection = Collection.open(zarr_plate / folder)
    hits = collection.search(zarr_plate / "B/3/0", NUCLEUS, per_image=1)
    assert [hit.path.as_posix() for hit in hits] == paths
    assert [hit.scene for hit in hits] == ["B03 field 0", "B04 field 0"][: len(paths)]
    written = hits.export(tmp_path / "out")
    assert written and not any(file.name.startswith(".") for file in written)
    assert (sorted(zarr_plate.rglob("*")), collection.info().stale) == (before, ())
