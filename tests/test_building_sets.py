"""benchmarks/build_sets.py, on tiny archives that are laid out as the sources are."""

import csv
import importlib
import json
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from scipy import io

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

# Two squares of 12 x 12 pixels, in each of the ways in which the sources store objects.
LABELS = np.zeros((48, 48), np.uint8)
LABELS[2:14, 2:14], LABELS[20:32, 24:36] = 1, 2
BOTH, FIRST, SECOND = (
    255 * mask.astype(np.uint8) for mask in (LABELS > 0, LABELS == 1, LABELS == 2)
)
GREY = 40 + 90 * LABELS
COLOUR, NOTHING = np.dstack([GREY] * 3), 0 * LABELS
STACK = np.pad(np.array([LABELS] * 6), [(2, 2), (0, 0), (0, 0)])
CELL = np.where(LABELS == 1, 255, 64 * LABELS)
FIBRE = "sub-rat1/micr/sub-rat1_sample-a_SEM"
BOX = "<object><name>{}</name><bndbox><xmin>3</xmin><ymin>3</ymin><xmax>{}</xmax><ymax>14</ymax></bndbox></object>"  # noqa: E501


def coco(file_name, *names):
    corners = [2, 2, 13, 2, 13, 13, 2, 13], [24, 20, 35, 20, 35, 31, 24, 31]
    annotations = [
        {"image_id": 7, "category_id": n, "segmentation": [own]}
        | {"area": 100 - n, "bbox": [*own[:2], 12, 12 + n]}  # which order them in opposite ways
        for n, own in enumerate(corners)
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(names)]
    images = [{"id": 7, "file_name": file_name}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


VNC = {
    f"stack1/{part}/{z:02}.{suffix}": values
    for z in range(2)
    for part, suffix, values in [
        ("raw", "tif", GREY),
        ("mitochondria", "png", FIRST),
        ("synapses", "png", SECOND),
    ]
}
WBC = {
    "Dataset 2/001.bmp": COLOUR,
    "Dataset 2/001.png": CELL,
    "Class Labels of Dataset 2.csv": "image ID,class\n1,2\n",
}
# For each set: an image's name, the source's files, and each object's class and area.
CASES = {
    "aerial": (
        "006.jpg",
        {
            "data/NWPU/imgs/006.jpg": COLOUR,
            "data/NWPU/annotations/annotations.json": coco("006.jpg", "storage tank", "ship"),
        },
        [("other", 144), ("storage_tank", 144)],
    ),
    "bacteria": (
        "Pputida_1.png",
        {
            "Pputida/Time-lapse_dataset1/raw_images/t2.tif": GREY.astype("u2"),
            "Pputida/Time-lapse_dataset1/manual_segmentation_masks/t1.tif": FIRST,
            "Pputida/Time-lapse_dataset1/manual_segmentation_masks/t2.tif": 7 * LABELS,
        },
        [("bacterium", 144)] * 2,
    ),
    "ccp": (
        "0001.jpg",
        {
            "photos/0001.jpg": COLOUR,
            "annotations/pixel-level/0001.mat": {"groundtruth": LABELS},
            "label_list.mat": {"label_list": np.array(["null", "bag", "belt"], object)},
        },
        [("bag", 128**2), ("belt", 128**2)],
    ),
    "coco": (
        "9.jpg",
        {
            "train2017/9.jpg": COLOUR,
            "annotations/instances_train2017.json": coco("9.jpg", "cup", "bowl"),
        },
        [("cup", 144), ("bowl", 144)],
    ),
    "colonies": (
        "25_00.jpg",
        {
            f"data/easy_masked/data/IMG_25/{name}.png": values
            for name, values in {
                "red": GREY,
                "green": GREY,
                "blue": GREY,
                "inside": ~BOTH,
                "edge": ~NOTHING,
            }.items()
        },
        [("colony", 64)],
    ),
    "consep": (
        "test_1.jpg",
        {
            f"tests/resources/consep/{folder}/test/test_1_{n:03}.{suffix}": values
            for n, types in [
                (0, {"type_map": 2 * LABELS}),
                *((n, {"inst_type": [2, 4]}) for n in (1, 4, 5)),
            ]
            for folder, suffix, values in [
                ("images", "jpg", COLOUR),
                ("inst", "npy", LABELS),
                ("type_mat", "mat", types),
            ]
        },
        [("inflammatory", 4 * 144), ("spindle", 4 * 144)],
    ),
    "cornea": (
        "01.png",
        {
            "extra_data/Alizarine/images/1.png": GREY,
            "extra_data/Alizarine/gt/1.png": ~BOTH,
            "extra_data/Alizarine/roi/1.png": FIRST,
        },
        [("cell", 100)],
    ),
    "davis": (
        "a-b_00005.jpg",
        {
            "DAVIS/JPEGImages/480p/a-b/00005.jpg": COLOUR,
            "DAVIS/Annotations/480p/a-b/00005.png": FIRST,
        },
        [("a-b", 128**2)],
    ),
    "dic": (
        "01_t002.png",
        {"DIC-C2DH-HeLa/01/t002.tif": GREY, "DIC-C2DH-HeLa/01_GT/SEG/man_seg002.tif": LABELS},
        [("cell", 144)] * 2,
    ),
    "dsb2018": (
        "07.png",
        {
            "stage1_train/07fb/images/07fb.png": COLOUR,
            "stage1_train/07fb/masks/a.png": FIRST,
            "stage1_train/07fb/masks/b.png": SECOND,
        },
        [("nucleus", 144)] * 2,
    ),
    "embryo3d": (
        "Emb01.tif",
        {
            "data/Images/train/Images/Emb01.tif": STACK.astype("u2"),
            "data/GroundTruth/train/GroundTruth_QCANet/Emb01.tif": STACK,
        },
        [("nucleus", 6 * 144)] * 2,
    ),
    "emps": (
        "a.png",
        {
            "images/a.png": COLOUR,
            "segmaps/a.png": LABELS,
            "metadata.csv": "filename,doi\na.png,10.1.x\n",
        },
        [("particle", 144)] * 2,
    ),
    "fibres": (
        "rat1_a.png",
        {
            f"{FIBRE}.png": GREY,
            f"{FIBRE}.json": '{"PixelSize": [0.14, 0.14]}',
            f"derivatives/labels/{FIBRE}_seg-axon-manual.png": FIRST,
            f"derivatives/labels/{FIBRE}_seg-myelin-manual.png": SECOND,
        },
        [("fibres", 4 * 288)],
    ),
    "gland3d": (
        "1a.tif",
        {
            "data/0.25z 0.125x 0.125y/train/c4-1a.h5": {
                "image": STACK / 2,
                "multi_instance_target": STACK,
            }
        },
        [("cell", 6 * 144)] * 2,
    ),
    "leaves": (
        "plant001.png",
        {
            "data/plant001_rgb.png": COLOUR,
            "data/plant001_label.png": np.dstack([FIRST, SECOND, BOTH]),
        },
        [("leaf", 144)] * 2,
    ),
    "leukocytes": ("d2_001.png", WBC, [("leukocytes", 288)]),
    "msrc": (
        "1_1_s.jpg",
        {
            "MSRC_v2/Images/1_1_s.bmp": COLOUR,
            "MSRC_v2/newsegmentations_mats/1_1_s_GT.mat": {
                "newseg": np.where(LABELS, LABELS, 3),
                "newlabels": [4, 2],
            },
        },
        [("cow", 144), ("grass", 144)],
    ),
    "nuts": (
        "03.jpg",
        {"data/images/3.jpg": COLOUR, "data/trainval.json": coco("3.jpg", "date", "fig")},
        [("fig", 81), ("date", 81)],
    ),
    "pebbles": (
        "1_P.jpg",
        {"demo_data/FH/test/1_P.jpg": COLOUR, "demo_data/FH/test/1_P_mask.tif": LABELS},
        [("pebble", 144)] * 2,
    ),
    "phase": (
        "RAW40X_set1_00.png",
        {
            f"training_data/RAW40X/set1/{name}.png": values
            for name, values in {"phase": GREY, "feature_0": ~BOTH, "feature_1": BOTH}.items()
        },
        [("RAW264", 144 + 4 * 12)] * 2,
    ),
    "vnc": ("z01_y0_x0.png", VNC, [("mitochondrion", 144), ("synapse", 144)]),
    "vnc3d": ("y0_x0.tif", VNC, [("mitochondrion", 288), ("synapse", 288)]),
    "wbc": ("d2_001.png", WBC, [("nucleus", 144), ("cytoplasm", 144)]),
    "worms": (
        "A01.png",
        {
            "BBBC010_v1_images/1_A01_w2_F.tif": GREY.astype("u2"),
            "BBBC010_v1_foreground_eachworm/A01_01_truth.png": FIRST,
            "BBBC010_v1_foreground_eachworm/A01_02_truth.png": SECOND,
        },
        [("worm", 144)] * 2,
    ),
}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(content)
    else:
        writers = {".mat": io.savemat, ".npy": np.save, ".tif": tifffile.imwrite}
        writers.get(path.suffix, iio.imwrite)(path, content)


@pytest.fixture
def script(monkeypatch, tmp_path):
    """The script, with its downloads taken from a folder, and with lists of the test's own."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    script = importlib.import_module("build_sets")
    monkeypatch.setattr(script, "ARCHIVE_URL", tmp_path.as_uri() + "/{commit}.zip")
    monkeypatch.setattr(script, "LISTS", tmp_path / "lists")
    return script


@pytest.fixture
def build(script, tmp_path, capsys):
    def build(name, image, files, example=1):
        for path, content in files.items():
            write_file(tmp_path / "source/repository-1" / path, content)
        shutil.make_archive(tmp_path / script.SOURCES[name]["commit"], "zip", tmp_path / "source")
        queries = [{"image": image, "labels": [example]}]
        spec = {"set": name, "kind_columns": ["class"], "images": [image], "queries": queries}
        write_file(tmp_path / "lists/jobs/job.json", json.dumps(spec | {"set": image and name}))
        status = script.main([str(tmp_path / "data"), name])
        return status, json.loads(capsys.readouterr().out)

    return build


def rows_of(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize("name", CASES)
def test_each_source_becomes_a_set(name, build, tmp_path):
    image, files, expected = CASES[name]
    status, line = build(name, image, files)
    assert (status, line.get("error"), line["objects"]) == (0, None, len(expected))
    folder = tmp_path / "data" / name
    labels = iio.imread(next(folder.glob("masks/*")))
    assert iio.imread(folder / "images" / image).shape[: labels.ndim] == labels.shape
    rows = rows_of(folder / "objects.csv")
    assert [(row["class"], np.sum(labels == int(row["label"]))) for row in rows] == expected


def test_smears_keep_the_boxes_that_have_an_area(build, tmp_path):
    boxes = f"<annotation>{BOX.format('RBC', 3)}{BOX.format('WBC', 14)}</annotation>"
    status, _ = build(
        "bccd", "", {"BCCD/JPEGImages/a.jpg": COLOUR, "BCCD/Annotations/a.xml": boxes}
    )
    (row,) = rows_of(tmp_path / "data/bccd/boxes.csv")
    assert (status, *row.values()) == (0, "a.jpg", "1", "WBC", "3", "3", "14", "14")


def test_a_set_is_compared_with_ours(build, script, tmp_path, monkeypatch):
    assert build("dic", *CASES["dic"][:2])[1]["differs_in"] == [
        "objects",
        "classes",
        "masks",
        "pixels",
    ]
    folder = tmp_path / "data/dic"
    monkeypatch.setitem(script.SOURCES["dic"], "fingerprint", script.fingerprint(folder))
    assert script.compare("dic", folder.parent)["differs_in"] == []
    iio.imwrite(folder / "masks/01_t002.png", np.roll(LABELS, 1))
    assert script.compare("dic", folder.parent)["differs_in"] == ["masks"]


def test_a_set_that_lacks_an_example_fails(build):
    status, line = build("dic", *CASES["dic"][:2], example=3)
    assert status == 1
    assert "example" in line["error"]


def test_a_source_that_lacks_a_file_leaves_no_set(build, tmp_path):
    status, line = build("dic", "01_t002.png", {"DIC-C2DH-HeLa/01/t002.tif": GREY})
    assert (status, [each.name for each in (tmp_path / "data").iterdir()]) == (1, ["archives"])
    assert "man_seg002" in line["error"]


def test_every_list_has_a_source_and_a_tested_converter(script):
    lists = BENCHMARKS.glob("lists/*/*.json")
    sets = {json.loads(file.read_text(encoding="utf-8"))["set"] for file in lists}
    assert sets == CASES.keys() == script.SOURCES.keys() - {"bccd"}
