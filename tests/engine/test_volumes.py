"""Searching z-stacks, whose hits are volumes."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from drawn_stacks import (
    BALLS,
    PIXEL,
    SHAPE,
    SPACING,
    ball,
    click,
    matches,
    stack,
    stack_of_balls,
    write_stack,
    write_stacks,
)
from helpers import iou
from scipy import ndimage

from napari_bpt_retrieval import Collection, IndexSettings, Mark, SearchSettings, load_search
from napari_bpt_retrieval.errors import QueryError

FIRST = BALLS["a.tif"][0]
ZYX = IndexSettings(method="default", axes="ZYX")
IN_PLANES = SearchSettings(planes=True)


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    folder = write_stacks(tmp_path_factory.mktemp("volumes") / "stacks")
    return Collection.build(folder, method="default")


@pytest.fixture(scope="module")
def results(collection):
    return collection.search(collection.folder / "a.tif", click(*FIRST), top=8)


def in_file(hits, name):
    return [hit for hit in hits if hit.path.name == name]


def assert_finds_the_balls(found):
    for name, balls in BALLS.items():
        assert len(in_file(found, name)) == len(balls)
        assert min(matches(in_file(found, name), balls)) > 0.65


def test_a_click_finds_each_object_once_as_a_volume(results):
    assert_finds_the_balls(results.found())
    hit = results[0]
    assert hit.is_example and hit.is_volume and hit.plane == () and len(hit.box) == 6
    assert np.array_equal(hit.mask()[tuple(map(slice, hit.box[:3], hit.box[3:]))], hit.crop())
    assert hit.section().plane == (FIRST[0],)
    assert np.array_equal(hit.section().mask(), hit.mask()[FIRST[0]])
    assert results.counts()[["file", "plane", "count"]].values.tolist() == [
        ["a.tif", "", 3],
        ["b.tif", "", 3],
    ]


def test_hits_share_no_voxel_and_their_terms_add_up(results):
    for name in BALLS:
        assert np.sum([hit.mask() for hit in in_file(results, name)], axis=0).max() == 1
    for hit in results:
        assert sum(region.distance for region in hit.regions) == pytest.approx(hit.distance, 1e-4)
        assert "depth" in hit.regions[0].terms
    others = results[1:]
    assert [hit.distance for hit in others] == sorted(hit.distance for hit in others)


def test_limits_count_stacks_and_change_no_hit(results):
    keys = [hit.key for hit in results]
    assert [hit.key for hit in results.rerun(top=4)] == keys[:4]
    assert Counter(hit.image for hit in results.rerun(per_image=1)) == dict.fromkeys(
        results.searched_images, 1
    )
    for image in (("b.tif", ()), ("b.tif", (3,))):
        kept = results.rerun(within=[image]).found()
        assert [hit.key for hit in kept] == [hit.key for hit in in_file(results.found(), "b.tif")]


def test_the_planes_setting_gives_flat_hits(collection, results):
    flat = results.rerun(settings=IN_PLANES, within=[("b.tif", ())]).found()
    assert len(flat) > 10 and all(len(hit.plane) == 1 and hit.crop().ndim == 2 for hit in flat)
    assert len(flat.counts()) == SHAPE[0]
    accepted = results.refine(accepted=[results[1]]).rerun(settings=IN_PLANES, top=99).accepted
    assert {hit.key for hit in accepted} == {hit.key for hit in results[1].sections()}


def test_an_outlined_volume_is_taken_as_it_is(collection):
    paint = ball(*FIRST)
    results = collection.search(collection.folder / "a.tif", paint, top=1)
    assert np.array_equal(results[0].mask(), paint)
    assert_finds_the_balls(results.found())


@pytest.mark.parametrize("slices", [[8], [8, 9], [5, 8, 11]])
def test_paint_in_a_few_slices_is_completed(collection, slices):
    paint = np.zeros(SHAPE, np.uint8)
    paint[slices] = ball(*FIRST)[slices]
    results = collection.search(collection.folder / "a.tif", paint, top=3)
    (example,) = [hit for hit in results if hit.is_example]
    assert iou(example.mask(), ball(*FIRST)) > 0.75
    assert example.mask()[paint > 0].all()


def test_a_dab_of_a_3d_brush_is_read_as_its_object(collection):
    dab = ball(*FIRST[:3], 3, spacing=1)
    results = collection.search(collection.folder / "a.tif", dab, top=1)
    assert iou(results[0].mask(), ball(*FIRST)) > 0.7


def test_an_example_from_elsewhere_may_be_a_stack_or_flat(collection, tmp_path):
    values = stack_of_balls([(12, 50, 50, 11)], seed=7)
    other = write_stack(tmp_path / "other.tif", values)
    assert_finds_the_balls(collection.search(other, click(12, 50, 50), top=1).found())
    assert_finds_the_balls(collection.search(values[12], click(12, 50, 50)[12], top=1).found())


def test_verdicts_apply_to_whole_objects(results):
    liked, disliked = in_file(results, "b.tif")[:2]
    refined = results.refine(accepted=[liked], rejected=[disliked])
    assert [hit.key for hit in refined.accepted] == [liked.key]
    assert all(iou(hit.mask(), disliked.mask()) < 0.5 for hit in in_file(refined, "b.tif"))
    asked = refined.questions(2)
    assert len(asked) == 2 and all(hit.is_volume and not hit.grade for hit in asked)
    assert {liked.key, disliked.key}.isdisjoint(hit.key for hit in asked)


def test_a_mark_of_your_own_may_be_a_volume_or_one_section(results):
    truth = ball(*BALLS["b.tif"][2])
    whole = results.refine(marks=[Mark.from_mask("b.tif", (), truth)])
    assert np.array_equal(whole.accepted[0].mask(), truth)
    flat = results.refine(marks=[Mark.from_mask("b.tif", (13,), truth[13])])
    assert iou(flat.accepted[0].mask(), truth) > 0.7
    assert len(flat.found()) == len(whole.found()) == 6
    with pytest.raises(QueryError, match="as many axes"):
        results.refine(marks=[Mark.from_mask("b.tif", (), truth[13])])


def test_flat_images_beside_stacks_count_as_they_do_alone(tmp_path):
    folder = write_stacks(tmp_path / "mixed")
    flat = stack_of_balls([(12, 25, 25, 11), (12, 60, 50, 7), (12, 30, 85, 15)], seed=5)[12]
    write_stack(folder / "flat.tif", flat, "YX")
    results = Collection.build(folder, method="default").search(folder / "a.tif", click(*FIRST), 9)
    assert_finds_the_balls(results.found())
    alone = results.rerun(settings=IN_PLANES, within=[("flat.tif", ())]).found()
    assert [hit.key for hit in in_file(results.found(), "flat.tif")] == [hit.key for hit in alone]
    for hit in in_file(results, "flat.tif"):
        assert sum(region.distance for region in hit.regions) == pytest.approx(hit.distance, 1e-4)
    assert len(alone) and not alone[0].is_volume


def test_time_points_are_separate_stacks(tmp_path):
    frames = np.stack([stack_of_balls(balls, seed) for seed, balls in enumerate(BALLS.values())])
    path = write_stack(tmp_path / "film.tif", frames[:, 2:], "TZYX")
    collection, paint = Collection.build(tmp_path, method="default"), np.zeros(frames.shape, bool)
    paint[0] = click(*FIRST)
    found = collection.search(path, paint[:, 2:], top=1).found()
    assert Counter(hit.plane for hit in found) == {(0,): 3, (1,): 3}
    paint[1] = paint[0]
    with pytest.raises(QueryError, match="not slices of one z-stack"):
        collection.search(path, paint[:, 2:])


def test_depth_tells_classes_with_the_same_sections_apart():
    shape = (30, 80, 120)
    short = [ball(z, 22, x, 10, shape, spacing=3) for z, x in ((6, 20), (14, 60), (22, 98))]
    long = [ball(15, 58, x, 10, shape, spacing=0.8) for x in (20, 60, 98)]
    values = stack(*((each, 900) for each in short + long), shape=shape)
    collection = Collection.from_arrays({"s": values}, ZYX)
    found = collection.search_classes(
        {"short": [(values, short[0])], "long": [(values, long[0])]}, top=2
    ).found()
    assert sorted((hit.class_name, hit.box[1] > 35) for hit in found) == 3 * [
        ("long", True)
    ] + 3 * [("short", False)]


def test_each_region_of_a_layout_is_a_volume():
    places = [(12, 26, 28), (14, 66, 80)]
    cells, nuclei = ([ball(*each, radius) for each in places] for radius in (20, 9))
    values = stack(*((each, 450) for each in cells), *((each, 1000) for each in nuclei))
    paint = np.zeros(SHAPE, np.uint8)
    paint[12] = cells[0][12] + 1 * nuclei[0][12]
    results = Collection.from_arrays({"s": values}, ZYX).search(values, paint, top=2)
    hit = results[1]
    assert iou(hit.mask() > 0, cells[1]) > 0.7
    assert iou(hit.mask() == 2, nuclei[1]) > 0.6
    assert [each.key for each in results.refine([hit]).accepted] == [hit.key]


def test_mending_adds_splits_and_joins_volumes(results):
    (upper, lower, _), image = BALLS["b.tif"], ("b.tif", ())
    added = results.mender(image, hits=[]).add(upper[:3]).marks[0]
    assert iou(added.mask.within((0, 0, 0, *SHAPE)), ball(*upper)) > 0.7

    pair = [hit for hit in in_file(results.found(), "b.tif") if hit.box[1] < 40]
    joined = results.mended(results.mender(image).join(*pair))
    assert len(in_file(joined.found(), "b.tif")) == 2
    parted = joined.mended(joined.mender(image).split(joined.accepted[0], upper[:3], lower[:3]))
    assert min(matches(parted.accepted, [upper, lower])) > 0.65
    with pytest.raises(QueryError, match="slice, row, column"):
        results.mender(image).add((5, 5))


def test_a_saved_search_counts_another_folder_alike(collection, tmp_path):
    own = shutil.copytree(collection.folder, tmp_path / "own")
    results = Collection.build(own).search(own / "a.tif", ball(*FIRST), top=6)
    results = results.refine(accepted=in_file(results, "a.tif")[1:2])
    results.save(tmp_path / "s.bptsearch")
    again = collection.run(load_search(tmp_path / "s.bptsearch").request_for(collection.index))
    assert [hit.key for hit in again] == [hit.key for hit in results]

    expected = in_file(results.found(), "b.tif")
    expected = {hit.box: hit.probability for hit in expected}
    (own / "a.tif").unlink()
    plate = Collection.build(own)
    found = plate.run(load_search(tmp_path / "s.bptsearch").request_for(plate.index)).found()
    assert {hit.box: hit.probability for hit in found} == pytest.approx(expected, abs=0.03)


def test_a_changed_stack_is_left_out(collection, tmp_path):
    own = shutil.copytree(collection.folder, tmp_path / "own")
    opened = Collection.build(own)
    write_stack(own / "b.tif", stack()[:5])
    found = opened.search(own / "a.tif", click(*FIRST), top=1).found()
    assert len(found) == 3 and found.stale == ("b.tif",)


def test_every_export_has_one_id_an_object(collection, results, tmp_path):
    results.export(tmp_path / "out", which="found")
    table = pd.read_csv(tmp_path / "out/hits.csv").query("file == 'b.tif'")
    labels, values = (
        tifffile.imread(f / "b.tif") for f in (tmp_path / "out/labels", collection.folder)
    )
    assert set(np.unique(labels)) == {0, *table["id"]}
    for row in table.itertuples():
        own = labels == row.id
        assert row.volume_voxels == own.sum()
        assert row.volume_um3 == pytest.approx(own.sum() * PIXEL**2 * SPACING)
        centre = row.centre_slice, row.centre_row, row.centre_column
        assert centre == pytest.approx(np.argwhere(own).mean(axis=0))
        assert row.mean_grey == pytest.approx(values[own].mean())
        assert not row.on_border

    sections = sorted((n, z) for z, plane in enumerate(labels) for n in np.unique(plane)[1:])
    features = json.loads((tmp_path / "out/geojson/b.geojson").read_bytes())["features"]
    outlined = [
        (f["properties"]["measurements"]["id"], f["geometry"]["plane"]["z"]) for f in features
    ]
    assert sorted(outlined) == sections
    rois = roifile.roiread(tmp_path / "out/rois/b.zip")
    assert sorted((int(roi.name.split("-")[1]), roi.position - 1) for roi in rois) == sections
    coco = json.loads((tmp_path / "out/coco.json").read_bytes())
    planes = {
        each["id"]: each["plane"][0] for each in coco["images"] if each["file_name"] == "b.tif"
    }
    assert len(planes) == SHAPE[0]
    annotated = [
        (a["hit_id"], planes[a["image_id"]]) for a in coco["annotations"] if a["image_id"] in planes
    ]
    assert sorted(annotated) == sections


def test_the_user_may_give_the_z_spacing(tmp_path):
    path, sizes = tmp_path / "a.ome.tif", dict.fromkeys(["PhysicalSizeX", "PhysicalSizeY"], PIXEL)
    tifffile.imwrite(path, stack_of_balls([FIRST]), metadata={"axes": "ZYX", **sizes})
    results = Collection.build(tmp_path, method="default").search(path, click(*FIRST), top=1)
    assert results.to_dataframe()["volume_um3"].isna().all()
    (row,) = results.rerun(settings=SearchSettings(z_spacing=3)).to_dataframe().itertuples()
    assert row.volume_um3 == pytest.approx(row.volume_voxels * 3 * PIXEL**2)


def test_a_dropped_slice_neither_splits_nor_loses_objects():
    balls = [(20, 25, 25, 12), (7, 25, 65, 12), (8, 65, 95, 12), (7, 65, 30, 12)]
    for blank in 0, stack(seed=3)[0]:
        values = stack_of_balls(balls)
        values[7] = blank
        found = Collection.from_arrays({"s": values}, ZYX).search(values, ball(*balls[0])).found()
        assert len(found) == 4 and min(matches(found, balls)) > 0.7


def test_a_stained_membrane_is_one_volume():
    balls = [(12, 24, 26, 18), (13, 24, 80, 18), (12, 70, 50, 18)]
    values = stack(*((ball(*each) & ~ball(*each[:3], 14), 900) for each in balls))
    found = Collection.from_arrays({"s": values}, ZYX).search(values, ball(*balls[0])).found()
    assert len(found) == 3 and min(matches(found, balls)) > 0.6


def test_the_examples_depth_parts_objects_that_show_hardly_a_waist():
    alone, *pair = (ball(z, 30, x, 10, spacing=4) for z, x in ((12, 25), (9, 80), (13, 80)))
    values = stack(*((each, 900) for each in (alone, *pair)))
    collection = Collection.from_arrays({"s": values}, ZYX)
    found = collection.search(values, alone, settings=SearchSettings(z_spacing=4)).found()
    assert len(found) == 3
    assert all(max(iou(hit.mask(), each) for hit in found) > 0.5 for each in pair)


@pytest.mark.parametrize("is_by_slice", [False, True])
def test_a_segmentation_gives_its_own_volumes(tmp_path, is_by_slice):
    folder, balls = write_stacks(tmp_path / "images"), BALLS["b.tif"]
    (tmp_path / "masks").mkdir()
    labels = np.max([n * ball(*each) for n, each in enumerate(balls, 1)], axis=0).astype(np.uint16)
    numbers = labels + (labels > 0) * 3 * np.arange(SHAPE[0], dtype=np.uint16)[:, None, None]
    tifffile.imwrite(tmp_path / "masks/b.tif", numbers if is_by_slice else labels)
    collection = Collection.build(
        folder, settings=IndexSettings(segmentations=str(tmp_path / "masks"))
    )
    settings = SearchSettings(objects_only=True)
    found = collection.search(folder / "a.tif", ball(*FIRST), settings=settings).found()
    assert len(found) == 3 and min(matches(found, balls)) > (0.95 if is_by_slice else 0.999)


@pytest.mark.parametrize("given", [None, 3.0])
def test_a_label_stack_keeps_its_axes_and_spacing_for_imagej(results, tmp_path, given):
    results.rerun(settings=SearchSettings(z_spacing=given)).export(tmp_path / "out", ["labels"])
    with tifffile.TiffFile(tmp_path / "out/labels/a.tif") as file:
        assert (file.series[0].axes, file.series[0].shape) == ("ZYX", SHAPE)
        stated = file.imagej_metadata
        assert (stated["slices"], stated["unit"]) == (SHAPE[0], "um")
        assert stated["spacing"] == (given or SPACING)
        assert file.pages[0].get_resolution() == pytest.approx((1 / PIXEL, 1 / PIXEL))


def test_checked_slices_teach_where_a_blurred_edge_ends():
    balls = [(12, row, column, 11) for row in (24, 70) for column in (20, 56, 92)]
    truth = sum(number * ball(*each) for number, each in enumerate(balls, 1))
    blurred = ndimage.gaussian_filter(900.0 * (truth > 0), (0.75, 1.5, 1.5))
    values = np.random.default_rng(0).poisson(100 + blurred).astype(np.uint16)
    collection = Collection.from_arrays({"checked": values, "other": values[:, ::-1]}, ZYX)
    results = collection.search(values, click(*balls[0]))

    def excess(results):
        volumes = [hit.crop().sum() for hit in in_file(results.found(), "other")]
        assert len(volumes) == len(balls)
        return np.mean(volumes) / ball(*balls[0]).sum() - 1

    checked = results.check(("checked", (12,)), truth[12])
    assert abs(excess(checked)) < 0.15 < excess(results)
    assert excess(checked.uncheck(checked.checks[0])) == excess(results)
