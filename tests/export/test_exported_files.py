"""Each export, read back by a reader that did not write it."""

import csv
import itertools
import json
import struct
import threading
import zipfile
from dataclasses import replace
from importlib.metadata import version

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from helpers import contents_of
from image_files import disc, disc_field, noise, write, write_turned
from painted_scenes import SHAPE, objects, scene
from PIL import Image, ImageOps, ImageSequence

from napari_bpt_retrieval import Collection, RetrievalError, SearchSettings
from napari_bpt_retrieval.engine.errors import ExportError, StaleHitError, StoppedError
from napari_bpt_retrieval.engine.export import (
    export_hits,
    label_colour,
    sheets,
    thumbnail,
)
from napari_bpt_retrieval.engine.images.files import is_export
from napari_bpt_retrieval.engine.search import Mark
from napari_bpt_retrieval.images import reorient

# pycocotools' decoder predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def export(results, hits, folder, **options):
    return export_hits(hits, folder, results.tables(), **options)


def masks_to_export():
    """A ring with an island, a square that touches it, and a speckle of every awkward corner."""
    ring, square, speckle = np.zeros((3, *SHAPE), np.uint8)
    ring[disc(SHAPE, (30, 30), 20) & ~disc(SHAPE, (30, 30), 11)] = 1
    ring[disc(SHAPE, (30, 30), 5)] = 2
    square[20:44, 51:70] = 1
    speckle[:, 100:] = noise(SHAPE[0], 28) % 5 // 2  # from edge to edge
    return ring, square, speckle


def hits_of_marks(folder, marks):
    results = Collection.build(folder).search(scene(0), objects(0))
    hits = {hit.key: hit for hit in results.hits_for(marks)}
    return [hits[mark.key] for mark in marks], results


@pytest.fixture(scope="module", params=[1, 3, 6, 7], ids="orientation {}".format)
def exported(request, tmp_path_factory):
    """An export of three hits on one photo, and their masks on its stored pixels."""
    root = tmp_path_factory.mktemp("export")
    (root / "photos/day 1").mkdir(parents=True)
    write_turned(root / "photos/day 1/a.jpg", scene(0), request.param)
    write(root / "photos/empty.png", np.zeros_like(scene(1)))
    masks = masks_to_export()
    marks = [Mark.from_mask("day 1/a.jpg", (), mask) for mask in masks]
    hits, results = hits_of_marks(root / "photos", marks)
    export(results, hits, root / "out")
    return root, [reorient(mask, request.param, back=True) for mask in masks]


def regions_of(masks):
    return {
        (number, label): mask == label
        for number, mask in enumerate(masks, start=1)
        for label in (1, 2)
        if (mask == label).any()
    }


def assert_same_regions(read, masks):
    expected = regions_of(masks)
    assert read.keys() == expected.keys()
    for key, mask in expected.items():
        np.testing.assert_array_equal(read[key], mask)


def pixels_in(geometry, shape):
    rows, columns = np.indices(shape)
    return shapely.contains_xy(geometry, columns + 0.5, rows + 0.5)


def test_label_tiffs_fit_the_photo_whether_or_not_a_viewer_turns_it(exported):
    root, masks = exported
    ids, labels = (iio.imread(root / f"out/{kind}/day 1/a.tif") for kind in ("labels", "regions"))
    assert ids.shape == iio.imread(root / "photos/day 1/a.jpg").shape[:2]
    np.testing.assert_array_equal(ids, sum(n * (mask > 0) for n, mask in enumerate(masks, 1)))
    np.testing.assert_array_equal(labels, sum(masks))
    with Image.open(root / "out/regions/day 1/a.tif") as image:
        np.testing.assert_array_equal(ImageOps.exif_transpose(image), sum(masks_to_export()))


def test_geojson_is_valid_and_exact(exported):
    root, masks = exported
    read = {}
    for feature in json.loads((root / "out/geojson/day 1/a.geojson").read_text())["features"]:
        geometry, numbers = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        inside = pixels_in(geometry, masks[0].shape)
        assert geometry.is_valid, shapely.is_valid_reason(geometry)
        assert geometry.area == inside.sum()
        read[numbers["measurements"]["id"], numbers["measurements"]["label"]] = inside
    assert_same_regions(read, masks)


def imagej_rings(data):
    """The outlines in a `.roi` file, by the layout that ImageJ's RoiDecoder documents."""
    magic, _, kind, top, left, _, _, count = struct.unpack_from(">4shBxhhhhH", data)
    assert magic == b"Iout"
    if not (floats := struct.unpack_from(">i", data, 36)[0]):
        assert kind == 8  # traced
        return [np.frombuffer(data, ">i2", 2 * count, 64).reshape(2, -1).T + np.array([left, top])]
    rings, steps = [], iter(np.frombuffer(data, ">f4", floats, 64))
    for step in steps:
        rings += [[]] if step == 0 else []
        if step != 4:
            rings[-1].append((next(steps), next(steps)))
    return rings


def test_imagej_rois_are_exact(exported):
    root, masks = exported
    read = {}
    with zipfile.ZipFile(root / "out/rois/day 1/a.zip") as archive:
        for name in archive.namelist():
            _, number, _, label = name.removesuffix(".roi").split("-")
            rings = map(shapely.Polygon, imagej_rings(archive.read(name)))
            crossings = sum(pixels_in(ring, masks[0].shape) for ring in rings)
            read[int(number), int(label)] = crossings % 2 == 1
    assert_same_regions(read, masks)


def test_coco_is_exact(exported):
    from pycocotools import coco, mask

    root, _ = exported
    data = coco.COCO(root / "out/coco.json")
    assert [image["file_name"] for image in data.imgs.values()] == ["day 1/a.jpg", "empty.png"]
    for each in data.anns.values():
        assert each["bbox"] == mask.toBbox(data.annToRLE(each)).tolist()
        assert each["area"] == mask.area(data.annToRLE(each))
    read = {(a["hit_id"], a["category_id"]): data.annToMask(a) for a in data.anns.values()}
    assert_same_regions(read, masks_to_export())  # upright, as trainers load a photograph
    outlines = {(a["hit_id"], a["category_id"]): a["segmentation"] for a in data.anns.values()}
    assert [type(outlines[key]) for key in [(1, 1), (1, 2), (2, 1)]] == [dict, list, list]


def test_tables_have_every_hit_region_and_image(exported):
    root, masks = exported
    hits, regions, counts = (
        pd.read_csv(root / f"out/{name}.csv") for name in ("hits", "regions", "counts")
    )
    assert hits["id"].tolist() == [1, 2, 3]
    assert set(hits["verdict"]) == {"accepted"}
    assert hits["area_px"].tolist() == [(mask > 0).sum() for mask in masks]
    assert hits.loc[1, ["top", "left", "bottom", "right"]].tolist() == [20, 51, 44, 70]
    assert hits["area_um2"].isna().all()
    assert hits["on_border"].tolist() == [False, False, True]
    rectangle = hits.loc[1, ["perimeter_px", "major_axis_px", "minor_axis_px", "solidity"]]
    axes = [4 * np.sqrt((side**2 - 1) / 12) for side in (24, 19)]
    assert rectangle.tolist() == pytest.approx([2 * (23 + 18), *axes, 1])
    assert hits["eccentricity"][1] == pytest.approx(np.sqrt(1 - (axes[1] / axes[0]) ** 2))
    areas = regions.set_index(["id", "label"])["area_px"].to_dict()
    assert areas == {key: mask.sum() for key, mask in regions_of(masks).items()}
    assert counts["file"].tolist() == ["day 1/a.jpg", "empty.png"]


def test_a_stack_gives_raw_intensities_calibrated_areas_and_planes(tmp_path):
    stack = noise(2, 3, 2, *SHAPE, dtype=np.uint16) // 16 + 33_000
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    metadata |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
    write(tmp_path / "a.ome.tif", stack, metadata=metadata)
    ring = masks_to_export()[0] == 1
    results = Collection.build(tmp_path).search(
        stack[0, 0], ring, settings=SearchSettings(planes=True)
    )
    hits = results.hits_for([Mark.from_mask("a.ome.tif", (1, 2), ring.astype(np.uint8))])
    export(results, hits, tmp_path / "out")

    (row,) = pd.read_csv(tmp_path / "out/hits.csv").to_dict("records")
    gfp = stack[1, 2, 1][ring]
    assert (row["plane"], row["area_um2"]) == ("1 2", ring.sum() * 0.125)
    assert (row["min_GFP"], row["max_GFP"], row["sum_GFP"]) == (gfp.min(), gfp.max(), gfp.sum())
    assert row["mean_DAPI"] == pytest.approx(stack[1, 2, 0][ring].mean())
    assert (row["centre_row"], row["centre_column"]) == (30, 30)
    assert pd.read_csv(tmp_path / "out/counts.csv")["plane"].tolist()[-2:] == ["1 1", "1 2"]
    with Image.open(tmp_path / "out/labels/a.tif") as image:
        pages = np.stack([np.asarray(page) for page in ImageSequence.Iterator(image)])
    np.testing.assert_array_equal(pages, [ring * (page == 5) for page in range(6)])
    assert tifffile.imread(tmp_path / "out/labels/a.tif").shape == (2, 3, *SHAPE)
    (feature,) = json.loads((tmp_path / "out/geojson/a.geojson").read_text())["features"]
    assert feature["geometry"]["plane"] == {"c": -1, "z": 2, "t": 1}
    assert not (tmp_path / "out/regions.csv").exists()
    assert is_export(tmp_path / "out/labels/a.tif")


def test_each_series_of_a_file_gets_masks_of_its_own_size(tmp_path):
    masks = [masks_to_export()[0], disc((60, 70), (30, 30), 12).astype(np.uint8)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for mask in masks:
            file.write(mask * 100)
    results = Collection.build(tmp_path).search(masks[1] * 100, masks[1])
    hits = results.hits_for(
        [Mark.from_mask("a.tif", (n,), mask > 0) for n, mask in enumerate(masks)]
    )
    export(results, hits, tmp_path / "out")
    for series, mask in enumerate(masks):
        written = iio.imread(tmp_path / f"out/labels/a-series{series}.tif")
        np.testing.assert_array_equal(written, (mask > 0) * (series + 1))


def test_a_mask_across_strips_is_whole(tmp_path):
    mask = disc((1500, 1500), (700, 600), 200).astype(np.uint8)
    write(tmp_path / "a.png", mask * 200)
    results = Collection.build(tmp_path).search(mask * 200, mask)
    export(results, results.hits_for([Mark.from_mask("a.png", (), mask)]), tmp_path / "out")
    with Image.open(tmp_path / "out/labels/a.tif") as image:
        np.testing.assert_array_equal(image, mask)


@pytest.fixture
def results(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, name in enumerate(["a.png", "A.tif", "=SUM(1).png", "клетка & $x$.png"]):
        write(tmp_path / "photos" / name, scene(number))
    return Collection.build(tmp_path / "photos").search(scene(0), objects(0) == 1, top=4)


def test_names_stay_text_and_apart(results, tmp_path):
    export(results, results, tmp_path / "out")
    with (tmp_path / "out/hits.csv").open(encoding="utf-8-sig", newline="") as file:
        names = [row["file"] for row in csv.DictReader(file)]
    assert sorted(names) == ["./=SUM(1).png", "A.tif", "a.png", "клетка & $x$.png"]
    written = {path.name.casefold() for path in (tmp_path / "out/labels").iterdir()}
    assert written == {"a.png.tif", "a.tif.tif", "=sum(1).tif", "клетка & $x$.tif"}


def test_a_layers_name_is_text_and_stays_inside_the_folder(tmp_path):
    layers = {"../<b>up</b>": scene(0)}
    results = Collection.from_arrays(layers).search(scene(0), objects(0) == 1, top=1)
    assert "&lt;b&gt;up" in results._repr_html_()
    assert "<b>up" not in results._repr_html_()
    export(results, results, tmp_path / "deep/out", formats=["labels"])
    assert all(
        path.resolve().is_relative_to(tmp_path / "deep/out/labels")
        for path in tmp_path.rglob("*.tif")
    )


def test_nothing_is_overwritten_unasked(results, tmp_path):
    export(results, results[:2], tmp_path / "out", formats=["labels"])
    before = contents_of(tmp_path / "out")
    for hits in (results[:2], results[2:]):  # other files would reuse the IDs
        with pytest.raises(ExportError, match="already exists"):
            export(results, hits, tmp_path / "out", formats=["labels"])
    assert contents_of(tmp_path / "out") == before


def test_overwriting_replaces_the_earlier_export_and_nothing_else(results, tmp_path):
    dropped, edited = export(results, results[:2], tmp_path / "out", formats=["geojson"])
    edited.write_text("corrected by hand")
    (tmp_path / "out/notes.txt").write_text("mine")
    (written,) = export(results, results[3:], tmp_path / "out", formats=["geojson"], overwrite=True)
    assert (written.exists(), dropped.exists()) == (True, False)
    assert edited.read_text() == "corrected by hand"
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_an_edited_file_in_the_way_is_kept_aside(results, tmp_path):
    for number, folder in itertools.product((1, 2), (tmp_path / "out", tmp_path / "photos")):
        export(results, results, folder, formats=["csv"], overwrite=True)
        (folder / "hits.csv").write_text(f"edit {number}")
        export(results, results[:1], folder, formats=["csv"], overwrite=True)
        assert len(pd.read_csv(folder / "hits.csv")) == 1
        kept = sorted(folder.glob("replaced-*/*"))
        assert [file.read_text() for file in kept] == ["edit 1", "edit 2"][:number]


def test_a_users_image_is_never_overwritten(results, tmp_path):
    (tmp_path / "out").mkdir()
    write(tmp_path / "out/contact-sheet.png", scene(0))
    before = contents_of(tmp_path / "out")
    with pytest.raises(ExportError, match="not from an export"):
        export(results, results, tmp_path / "out", overwrite=True)
    assert contents_of(tmp_path / "out") == before


@pytest.mark.parametrize("place", ["photos", "photos/hits"])
def test_exports_are_never_indexed(results, tmp_path, place):
    export(results, results, tmp_path / place)
    assert len(Collection.build(tmp_path / "photos")) == 4


def test_a_failed_export_writes_nothing(results, tmp_path):
    stop = threading.Event()
    with pytest.raises(StoppedError):
        export(results, results, tmp_path / "out", progress=lambda _: stop.set(), stop=stop)
    write(tmp_path / "photos" / results[2].path, scene(0)[::2])
    with pytest.raises(StaleHitError):
        export(results, results, tmp_path / "out")
    assert contents_of(tmp_path / "out") == {}
    assert "changed" in results._repr_html_()


def test_bad_requests_are_explained(results, tmp_path):
    with pytest.raises(RetrievalError, match=r"Cannot export pdf. Choose from labels"):
        export(results, results, tmp_path / "out", formats=["pdf"])
    with pytest.raises(ExportError, match="Choose another folder"):
        export(results, results, tmp_path / "photos/a.png")


def test_no_hits_still_give_counts(results, tmp_path):
    export(results, [], tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/counts.csv")["count"].tolist() == [1] * 4
    assert pd.read_csv(tmp_path / "out/hits.csv").empty


def test_a_thumbnail_outlines_the_hit_in_its_labels_colour(results):
    picture = thumbnail(results[0], 100)
    distances = np.hypot(*(np.argwhere((picture == label_colour(1)).all(axis=2)) - 49.5).T)
    assert picture.shape == (100, 100, 3)
    assert len(distances) > 150
    assert 30 < distances.min() <= distances.max() < 39  # a disc across 1/1.4 of the picture
    assert (thumbnail(results[0], 100, {1: (1, 2, 3)}) == (1, 2, 3)).all(axis=2).sum() > 150


def test_sheets_show_the_query_and_every_hit(results, tmp_path):
    from scipy import ndimage

    sheet = iio.imread(*export(results, results, tmp_path / "out", formats=["sheet"]))
    outlined = (sheet == label_colour(1)).all(axis=2)
    assert ndimage.label(outlined, np.ones((3, 3)))[1] == 5
    assert results._repr_html_().count("<img") == 5


def test_pages_that_are_drawn_in_batches_are_the_same_and_are_known_as_exports(
    results, tmp_path, monkeypatch
):
    monkeypatch.setattr(sheets, "_HITS_PER_SHEET", 1)
    together = export(results, results, tmp_path / "together", formats=["sheet"])
    monkeypatch.setattr(sheets, "_SHEETS_AT_ONCE", 3)
    batched = export(results, results, tmp_path / "batched", formats=["sheet"])
    pages = [page.read_bytes() for page in batched]
    assert len(set(pages)) == len(results) == 4
    assert pages == [page.read_bytes() for page in together]
    assert all(map(is_export, batched))


def test_the_dataframe_explains_each_distance(results):
    table = results.to_dataframe()
    assert table["file"].tolist() == [hit.path.as_posix() for hit in results]
    np.testing.assert_allclose(
        table.filter(like="distance_").sum(axis=1), table["distance"], atol=1e-5
    )


@pytest.mark.parametrize(
    ("axes", "lengths", "plane", "expected"),
    [
        ("TYX", (5,), (3,), (4, 0, 0)),
        ("ZYX", (5,), (3,), (4, 0, 0)),
        ("TCYX", (5, 2), (3,), (0, 1, 4)),
        ("TZYX", (3, 2), (2, 1), (0, 2, 3)),
    ],
)
def test_imagej_rois_lie_on_their_frame(tmp_path, axes, lengths, plane, expected):
    import roifile

    stack, mask = noise(*lengths, 40, 40), disc((40, 40), (20, 20), 9)
    write(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": axes})
    results = Collection.build(tmp_path).search(
        stack[plane], mask, settings=SearchSettings(planes=True)
    )
    export(results, results.hits_for([Mark.from_mask("a.tif", plane, mask)]), tmp_path / "out")
    (roi,) = roifile.roiread(tmp_path / "out/rois/a.zip")
    assert (roi.position, roi.z_position, roi.t_position) == expected


def test_a_label_image_is_never_named_like_another_image(tmp_path):
    write(tmp_path / "a.png", scene(0))
    for name in ("a.tif", "a.png.tif"):
        write(tmp_path / name, np.zeros_like(scene(0)))
    results = Collection.build(tmp_path).search(scene(0), objects(0) == 1, top=1)
    (written,) = results.export(tmp_path / "out", ["labels"])
    assert written.name == "a.png_.tif"


def test_coco_lists_every_searched_image_under_the_same_id(results, tmp_path):
    def ids(results, name):
        (file,) = results.export(tmp_path / name, ["coco"])
        return {each["file_name"]: each["id"] for each in json.loads(file.read_text())["images"]}

    every = ids(results, "every")
    assert len(set(every.values())) == 4
    assert ids(results.rerun(top=1), "best") == every
    assert ids(results.rerun(within=[("a.png", ())]), "one") == {"a.png": every["a.png"]}


def test_coco_shows_no_image_as_emptier_than_it_was_found_to_be(tmp_path):
    images = {name: disc_field(seed, side=128)[0] for seed, name in enumerate("abc")}
    images["empty"] = disc_field(3, side=128, signal=0)[0]
    results = Collection.from_arrays(images).search(images["a"], disc_field(0, side=128)[1] == 5)
    found = {name: [hit for hit in results.found() if hit.image[0] == name] for name in "ab"}
    (file,) = export(results, found["a"] + found["b"][:3], tmp_path, formats=["coco"])
    listed = json.loads(file.read_text())["images"]
    assert {each["file_name"]: each.get("not_exhaustive_category_ids") for each in listed} == {
        "a": None,
        "b": [1],
        "empty": None,
    }


def test_the_record_says_what_made_the_export(results, tmp_path):
    results.rerun(cutoff=0.25, settings=SearchSettings(mirrored=True)).export(tmp_path / "out")
    record = json.loads((tmp_path / "out/export-record.json").read_text())
    assert record["version"] == version("napari-bpt-retrieval")
    assert record["index_settings"]["method"] == "default"
    (only,) = record["classes"]
    assert (only["cutoff"], only["settings"]["mirrored"]) == (0.25, True)


def test_one_export_holds_all_classes(results, tmp_path):
    import roifile

    names = ["=disc", "bar"]
    classes = {name: [(scene(0), objects(0) == label)] for label, name in enumerate(names, 1)}
    collection = Collection.open(tmp_path / "photos")
    request = collection.search_classes(classes).request
    coloured = replace(request.classes[0], colour=(1, 2, 3)), request.classes[1]
    found = collection.run(replace(request, classes=coloured)).found()
    found.export(tmp_path / "out")
    hits, counts = (pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("hits", "counts"))
    assert hits["class"].tolist() == [hit.class_name.replace("=", "'=") for hit in found]
    assert hits["probability"].tolist() == pytest.approx([hit.probability for hit in found])
    assert hits["verdict"].tolist().count("example") == 2
    assert counts[["class", "count"]].to_numpy().tolist() == [["'=disc", 1], ["bar", 1]] * 4
    coco = json.loads((tmp_path / "out/coco.json").read_text())
    assert coco["categories"] == [{"id": 1, "name": "=disc"}, {"id": 2, "name": "bar"}]
    assert [names[each["category_id"] - 1] for each in coco["annotations"]] == [
        hit.class_name for hit in found
    ]
    features = json.loads((tmp_path / "out/geojson/a.png.geojson").read_text())["features"]
    shown = dict(each["properties"]["classification"].values() for each in features)
    assert shown == {"=disc": [1, 2, 3], "bar": list(label_colour(2))}
    rois = roifile.roiread(tmp_path / "out/rois/a.png.zip")
    # ImageJ's decoder takes no group from a version before 228.
    assert {(roi.group, roi.version) for roi in rois} == {(1, 228), (2, 228)}
