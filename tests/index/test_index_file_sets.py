"""Folders as microscopes write them: several files to an image, and files that are no images."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from image_files import disc, noise, write, write_ome_zarr
from vendor_files import write_dicom, write_lif, write_olympus, write_ome_set

from napari_bpt_retrieval import Collection, ImageFolder, IndexSettings, SearchSettings, load_search
from napari_bpt_retrieval.engine.errors import StaleHitError
from napari_bpt_retrieval.engine.images import FileSet
from napari_bpt_retrieval.engine.images import files as opening
from napari_bpt_retrieval.engine.images.grouping import with_siblings
from napari_bpt_retrieval.engine.images.readers import ome
from napari_bpt_retrieval.engine.index import snapshot
from napari_bpt_retrieval.engine.index.listing import list_files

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
    return list_files(folder, IndexSettings(**settings)).group()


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
    assert (len(updated), updated.info().stale) == (2, ())


def test_an_unchanged_or_renamed_plate_is_not_indexed_again(plate, monkeypatch):
    Collection.build(plate)
    with monkeypatch.context() as patch:
        patch.setattr(opening, "open_file", None)  # not even a header is read
        assert Collection.build(plate).notices == ()
    for file in plate.glob("A02*"):
        file.rename(plate / file.name.replace("A02", "B07"))
    steps = []
    index = Collection.build(plate, progress=steps.append).index
    assert not any(step.total for step in steps)
    np.testing.assert_array_equal(index.open_source("B07_w1.tif").read().values[..., 0], channel(1))


def test_a_field_that_lacks_a_channel_is_searched_in_the_one_that_it_has(plate, tmp_path):
    write(plate / "A03_w2.tif", channel(5))
    write(plate / "A04_w1.tif", channel(6))
    collection = Collection.build(plate)
    assert (len(collection), collection.skipped) == (4, {})
    in_both = SearchSettings(channel_weights={"w1": 1, "w2": 1})
    both = collection.search(plate / "A01_w1.tif", NUCLEUS, settings=in_both).counts()
    assert both.status.tolist() == ["complete"] * 2 + ["missing channel"] * 2
    first = collection.search(plate / "A04_w1.tif", NUCLEUS)
    assert first.counts()["count"].fillna(-1).tolist() == [1, 1, -1, 1]

    lone = next(hit for hit in first if hit.path.name == "A04_w1.tif")
    first.refine(accepted=[lone]).save(tmp_path / "search.bpt")
    write(plate / "A04_w2.tif", channel(7, bright=False))
    collection = Collection.build(plate)
    assert collection.info().groups["A04_w1.tif"] == ("A04_w1.tif", "A04_w2.tif")
    again = collection.run(load_search(tmp_path / "search.bpt").request_for(collection.index))
    assert [hit.path.name for hit in again.accepted] == ["A04_w1.tif"]


@pytest.mark.parametrize("lone", ["A03_w2.tif", "later/A03_w2.tif"])
def test_a_saved_example_on_a_lone_file_keeps_its_channel(plate, tmp_path, lone):
    fill(plate, [lone], channel(5))
    collection = Collection.build(plate)
    collection.search(plate / lone, NUCLEUS).save(tmp_path / "search.bpt")
    (example,) = (
        load_search(tmp_path / "search.bpt").request_for(collection.index).classes[0].examples
    )
    assert example.image.source.planes[0].channel_names == ("w2",)


def test_a_lone_file_is_indexed_again_when_its_channel_is_no_longer_one_of_several(plate):
    write(plate / "A03_w2.tif", channel(5))
    collection = Collection.build(plate)
    for file in plate.glob("A0[12]*"):
        file.unlink()
    assert "A03_w2.tif" in collection.info().stale


def test_a_file_with_none_of_the_chosen_channels_is_skipped(plate):
    write(plate / "A03_w2.tif", channel(5))
    skipped = Collection.build(plate, settings=IndexSettings(channels=("w1",))).skipped
    assert list(skipped) == ["A03_w2.tif"]
    assert "none of the chosen channels (w1)" in skipped["A03_w2.tif"]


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
    ("names", "images"),  # each image as its channels, and its number of slices
    [
        ("a_DAPI a_GFP b_DAPI b_GFP", ["DAPI GFP 1"] * 2),
        ("a_DAPI a_GFP b_GFP", ["DAPI GFP 1", "GFP 1"]),
        ("a_DAPI b_DAPI c_GFP", ["1"] * 3),
        ("1/A01_w1 1/A01_w2 2/A01_w1", ["w1 w2 1", "w1 1"]),
        ("A01_w1 A01_w2 A02_w1 A02_w2 A02_w3", ["w1 w2 1", "w1 w2 w3 1"]),
        ("a_z0 a_z5 a_z10", ["1"] * 3),  # picked from a stack
        ("a_z3 a_z17", ["1"] * 2),
        ("a_z1 a_z2 a_z4", ["4"]),
        ("a_z1_ch1 a_z1_ch2 a_z2_ch1", ["ch1 2", "ch2 1"]),
        ("a_BF a_DAPI_z1 a_DAPI_z2 a_GFP_z1 a_GFP_z2", ["BF 1", "DAPI GFP 2"]),
        ("a_w1Phase_t1 a_w1Phase_t2 a_w2GFP_t1", ["Phase GFP 1", "Phase 1"]),
        ("ZStep_1/A01_w1 ZStep_1/A01_w2 ZStep_2/A01_w1 ZStep_2/A01_w2", ["w1 w2 2"]),
        ("mouse1_w1 mouse1_w2 mouse1_w3 mouse2_w1", ["1"] * 4),
        ("a_z1_c1 a_z1_c2 a_z2_c1 a_z2_c2", ["2", "2"]),
    ],
)
def test_what_names_make_of_a_folder(tmp_path, names, images):
    fill(tmp_path, files := [f"{name}.tif" for name in names.split()])
    listing = listed(tmp_path)
    sets = [each.file_set or FileSet(()) for _, each in sorted(listing.images.items())]
    assert [" ".join([*each.channels, str(each.slices)]) for each in sets] == images
    assert listing.skipped == {}
    if sets[0].files[1:]:  # one of its files, opened by itself, brings the same others
        assert with_siblings(tmp_path / files[0], None, None).paths == sets[0].under(tmp_path).paths


def test_a_stack_that_lacks_a_slice_says_so(tmp_path):
    fill(tmp_path, ["a_z1.tif", "a_z2.tif", "a_z4.tif"], channel(0))
    assert "lack a slice's file, such as a_z1.tif" in Collection.build(tmp_path).notices[1]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ("mouse_w1 mouse_w2", r"_(?P<channel>w\d+)"),
        ("a_z1_c1 a_z1_c2 a_z2_c1 a_z2_c2", r"z(?P<z>\d+).*_(?P<channel>c\d+)"),
        ("a_z0 a_z5 a_z10", r"z(?P<z>\d+)"),
    ],
)
def test_ambiguous_names_are_kept_apart_with_the_pattern_that_joins_them(tmp_path, names, pattern):
    fill(tmp_path, [f"{name}.tif" for name in names.split()], channel(0))
    assert ImageFolder(tmp_path).suggested_grouping().pattern == pattern
    assert Collection.build(tmp_path).notices[-1].endswith(f"set grouping to {pattern}")
    assert Collection.build(tmp_path).notices == ()
    assert len(listed(tmp_path, grouping=pattern).images) == 1


def test_a_new_file_beside_a_stack_leaves_its_slices_unopened(tmp_path, monkeypatch):
    fill(tmp_path, [f"a_z{z}.tif" for z in range(4)], channel(0))
    Collection.build(tmp_path)
    fill(tmp_path, ["b.tif"], channel(0))
    opened, open_file = set(), opening.open_file
    monkeypatch.setattr(opening, "open_file", lambda *a: opened.add(a[0].name) or open_file(*a))
    assert len(Collection.build(tmp_path)) == 5
    assert opened == {"b.tif"}


@pytest.mark.parametrize("names", ["a_z1 a_z2", "A01_w1 A01_w2", "a_d1 b_d2", "img_1 img_2"])
def test_no_pattern_is_suggested_where_it_would_join_nothing_more(tmp_path, names):
    fill(tmp_path, [f"{name}.tif" for name in names.split()])
    assert ImageFolder(tmp_path).suggested_grouping() is None


def tinted(values, hue):
    return ((values // 5)[..., None] * np.array(hue)).astype(np.uint8)


def test_tinted_channels_are_one_image_and_their_overlay_is_not_counted(tmp_path):
    for place in (1, 2):
        blue, yellow = tinted(channel(place), (0, 0, 1)), tinted(channel(7, False), (1, 1, 0))
        blue[-3:-1, :20] = 255  # a scale bar
        for part, pixels in {"CH1": blue, "CH2": yellow, "Overlay": blue | yellow}.items():
            write(tmp_path / f"a_XY0{place}_{part}.png", pixels)
    collection = Collection.build(tmp_path)
    values = collection.open_source(tmp_path / "a_XY01_CH2.png").read().values
    np.testing.assert_array_equal(values[..., 1], channel(7, False) // 5)
    assert list(collection.skipped) == ["a_XY01_Overlay.png", "a_XY02_Overlay.png"]
    results = collection.search(tmp_path / "a_XY01_CH1.png", NUCLEUS)
    assert (results.counts()["count"].tolist(), results.left_out()) == ([1, 1], None)


@pytest.mark.parametrize(
    ("grey", "colour", "skipped"),
    [
        ("a_ch00 a_ch01", "a", "a"),
        ("a_DAPI a_GFP", "a_merged b_merged", "a_merged"),
        ("a_c1_ORG a_c2_ORG", "a_c1 a_c2 a_c1+2", "a_c1 a_c1+2 a_c2"),
        ("a_RAW_ch00 a_RAW_ch01", "a_ch00 a_ch01", "a_ch00 a_ch01"),
        (
            "a_z1_ch1 a_z1_ch2 a_z2_ch1 a_z2_ch2",
            "a_z1_Overlay a_z2_Overlay",
            "a_z1_Overlay a_z2_Overlay",
        ),
        ("a", "a_(RGB) Composite-a", "Composite-a a_(RGB)"),
        ("a a_DAPI a_GFP", "", ""),  # one more grey picture is no mixture of the others
        ("", "car car_red car_blue", ""),
        ("mouse_d1", "mouse_d2_overlay", ""),
    ],
)
def test_a_rendering_is_left_out_only_beside_its_sources(tmp_path, grey, colour, skipped):
    fill(tmp_path, [f"{name}.tif" for name in grey.split()])
    fill(tmp_path, [f"{name}.png" for name in colour.split()], noise(8, 9, 3))
    assert sorted(listed(tmp_path).skipped) == sorted(f"{name}.png" for name in skipped.split())


def write_series(folder, prefix, depths, series="1.2.3", turn=(1, 0, 0, 0, 1, 0)):
    """Each slice's pixels hold its number. The names are in no order."""
    for number, depth in enumerate(depths):
        stated = {"SeriesInstanceUID": series, "InstanceNumber": number + 1, "SliceThickness": 5}
        stated |= {"ImageOrientationPatient": list(turn), "ImagePositionPatient": [0, 0, depth]}
        pixels = np.full((8, 9), number, np.uint16)
        write_dicom(folder / f"{prefix}{number * 7 % 10}", pixels, **stated)


def test_a_dicom_series_is_a_stack_in_the_order_of_its_positions(tmp_path):
    write_series(tmp_path, "A", [0, 4, 2, 6])
    write_series(tmp_path, "B", [0, 1, 0, 1], series="1.2.4")  # two times
    write_series(tmp_path, "C", [9], turn=(0, 1, 0, 0, 0, -1))  # a scout of the first
    listing = listed(tmp_path)
    assert {path: each.slices for path, each in listing.sets.items()} == {"A0": 4, "B0": 2, "B4": 2}
    assert len(listing.images) == 4
    source = ImageFolder(tmp_path).open("A7")
    assert [source.read(info.plane).values.max() for info in source.planes] == [0, 2, 1, 3]
    assert (source.planes[0].z_spacing, source.home_plane) == (2000, (2,))
    Collection.build(tmp_path)
    info = Collection.open(tmp_path).info()
    assert (len(info.groups), info.stale, info.unindexed) == (3, (), ())


def test_dicom_slices_with_a_segmentation_each_stay_apart(tmp_path):
    write_series(tmp_path, "A", [0, 1])
    fill(tmp_path, ["masks/A0.png", "masks/A7.png"])
    assert len(listed(tmp_path, segmentations="masks").images) == 2


def test_colour_pictures_and_unequal_sizes_stay_separate(tmp_path):
    fill(tmp_path, ["car_red.png", "car_blue.png", "van_red.png"], noise(8, 9, 3))
    fill(tmp_path, ["A01_w1.tif", "b_red.png", "b_blue.png"])
    fill(tmp_path, ["A01_w2.tif"], noise(9, 9))
    listing = listed(tmp_path)
    assert (len(listing.images), listing.skipped) == (6, {})
    assert {path: each.channels for path, each in listing.sets.items()} == {
        "A01_w1.tif": ("w1",),
        "A01_w2.tif": ("w2",),
        "b_blue.png": ("blue", "red"),
    }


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
    counts = collection.search(tmp_path / "t0c0.ome.tif", NUCLEUS).counts()
    assert counts.status.tolist() == ["complete", "missing channel"]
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


def test_a_plates_shared_metadata_is_parsed_once(tmp_path, monkeypatch):
    images = [(channel(p)[None, None], lambda t, c, p=p: f"p{p}.ome.tif") for p in range(6)]
    write_ome_set(tmp_path, images, names=["DAPI"], holder="set.companion.ome")
    parsed, parse = [], ome.read_ome_images
    monkeypatch.setattr(ome, "read_ome_images", lambda root: parsed.append(root) or parse(root))
    assert (len(Collection.build(tmp_path)), len(parsed)) == (6, 1)


def test_a_stack_of_many_files_is_not_stamped_again_for_each_hit(tmp_path, monkeypatch):
    fill(tmp_path, [f"a_z{z}.tif" for z in range(3)], channel(0))
    index = Collection.build(tmp_path).index
    item, clock = index.segments[0].item(0), SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(snapshot, "_MANY_FILES", 3)
    monkeypatch.setattr(snapshot, "time", clock)
    assert index.is_current(item)
    (tmp_path / "a_z2.tif").unlink()
    assert index.is_current(item)
    clock.monotonic = lambda: 0.01
    assert not index.is_current(item)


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
        "a_gt.png",
        "ground_truth/a.png",
        "01_GT/SEG/man_seg000.tif",
        "01_GT/TRA/man_track000.tif",
        "01_ERR_SEG/mask000.tif",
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
    assert 'install "liffile>=' in skipped["b.lif"]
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
