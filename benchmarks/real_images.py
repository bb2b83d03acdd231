"""Do the files that people really have search as well as tidy ones?

    python benchmarks/real_images.py DATA_DIR [--parts zoo rewritten mosaic huge] [--method NAME]

zoo        every file is indexed, and a clear object painted on one is found there first
rewritten  the nuclei as 16-bit with an offset, as float, and as one chosen channel of three
mosaic     the nuclei as one 2048 x 2048 image at 10 px detail, against the separate fields
huge       time and peak memory for a tiled 20,000 x 20,000 image at 10 px detail

DATA_DIR holds `zoo/` and `dsb2018/`. Each part prints one line of JSON.
"""

import csv
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import imageio.v3 as iio
import numpy as np
import quality
import tifffile
from common.console import argument_parser
from common.scores import ALL_HITS, score_all
from common.sets import Job, Truth, read_jobs
from skimage import data as photographs
from skimage.draw import polygon2mask

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.images import open_source

FINE = 10
FIELD = (512, 682)  # four rows of three make the mosaic
MARGIN = 64  # around a field's masks, so that what spills out of the field counts against a hit
HUGE_SIDE = 20_000

# Model-labelled outlines of a clear object in the middle plane of the files that have one, as
# x,y in two-hundredths of the longer side.
ZOO_OBJECTS = {
    "Landscape_?.jpg": "161,11 163,21 157,57 151,93 147,124 129,127 111,126 126,108 137,72 151,26",
    "hela-cells.tif": "47,63 58,68 60,80 52,97 36,104 26,100 24,88 33,70",
    "hopper.*": "68,52 93,44 124,49 130,70 126,98 113,118 98,123 82,114 71,95 66,72",
    "hopper_*": "8,200 19,144 72,119 79,144 96,134 111,145 124,116 149,134 186,144 200,200",
    "iss634.gif": "91,6 98,8 99,39 119,49 132,72 134,111 143,134 132,155 130,170 62,170 "
    "60,155 47,136 57,111 57,72 68,49 87,40",
    "mri-stack.tif": "152,99 145,142 125,176 96,195 65,195 36,176 16,142 9,99 16,56 36,22 65,2 "
    "96,2 125,22 145,56",
    "mri.tif": "162,111 156,149 138,180 113,197 85,197 60,180 42,149 36,111 42,73 60,43 "
    "85,26 113,26 138,43 156,73",
    "pil123*": "70,33 78,31 82,46 87,64 82,79 70,84 57,76 54,60 62,46",
    "poppies.tif": "51,111 64,105 82,105 93,109 88,126 74,145 67,145 58,129",
    "Portrait_8.jpg": "58,124 61,129 60,133 65,138 65,152 62,155 62,173 53,173 53,155 51,152 "
    "51,138 55,133 55,127",
    "shapes_*": "66,38 64,48 58,55 49,59 40,59 31,55 25,48 23,38 25,29 31,21 40,17 49,17 "
    "58,21 64,29",
    "transparent.webp": "138,8 155,16 166,39 157,57 136,64 121,54 111,36 123,15",
}


def zoo_objects(folder):
    """Each painted file, its plane and its mask."""
    for pattern, outline in ZOO_OBJECTS.items():
        corners = np.array([point.split(",")[::-1] for point in outline.split()], float) / 200
        for path in sorted(folder.glob(pattern)):
            source = open_source(path)
            info = source.planes[(len(source.planes) - 1) // 2]
            yield source, info.plane, polygon2mask(info.shape, corners * max(info.shape) - 0.5)


def zoo(data, scratch, method):
    folder = data / "zoo/images"
    collection = Collection.build(folder, scratch / "index", method)
    scores = {}
    for source, plane, painted in zoo_objects(folder):
        name = source.path.name
        # A search knows an indexed picture and lists its paint as it is. With one pixel changed
        # it does not, and must find the object as it would anywhere else.
        copy = source.read(plane)
        copy = replace(copy, values=copy.values.copy())
        pixel = tuple(np.argwhere(painted)[0])
        darkest, brightest = copy.values.min(), copy.values.max()
        is_dark = copy.values[pixel].mean() < darkest / 2 + brightest / 2
        copy.values[pixel] = brightest if is_dark else darkest
        results = collection.search(
            collection.query_image(copy),
            painted.astype(np.uint8),
            len(collection),
            1,
            settings=SearchSettings(planes=True),
        )
        own = next(hit for hit in results if (hit.path.name, hit.plane) == (name, plane))
        found = own.mask() > 0
        first = own.distance <= results[0].distance  # the same picture in two formats ties
        scores[name] = first, (found & painted).sum() / (found | painted).sum()
    return {
        "files": len(list(folder.iterdir())),
        "indexed": collection.info().file_count,
        "painted": len(scores),
        "found_first": sum(first for first, _ in scores.values()),
        "iou_0.8_or_more": sum(int(iou >= 0.8) for _, iou in scores.values()),
        "iou": {name: round(float(iou), 2) for name, (_, iou) in scores.items()},
    }


def nuclei(data):
    """The task, and each field's grey pixels and labels."""
    (job,) = read_jobs(data, "tasks", ["nuclei"])
    return job.spec, {
        Path(name).stem: (iio.imread(job.images / name)[..., 0], labels)
        for name, labels in job.truth.labels.items()
    }


def write_set(folder, task, fields):
    """Write fields as a data set of TIFFs, and return the task on it."""
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    with (folder / "objects.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "label", "class"])
        for stem, (pixels, labels) in fields.items():
            axes = "CYX"[-pixels.ndim :]
            tifffile.imwrite(
                folder / f"images/{stem}.tif", pixels, imagej=True, metadata={"axes": axes}
            )
            iio.imwrite(folder / f"masks/{stem}.png", labels)
            table.writerows((f"{stem}.tif", label, "nucleus") for label in np.unique(labels)[1:])
    queries = [
        query | {"image": f"{stem}.tif"}
        for query in task["queries"]
        if query["labels"][0] in fields[stem := Path(query["image"]).stem][1]
    ]
    return task | {
        "set": folder.name,
        "images": [f"{stem}.tif" for stem in fields],
        "queries": queries,
    }


def score_set(scratch, name, task, fields, method, **settings):
    task = write_set(scratch / name, task, fields)
    (scratch / f"{name}.json").write_text(json.dumps(task), encoding="utf-8")
    job = Job(scratch / f"{name}.json", scratch)
    # quality.py brings this index up to date, and so keeps its settings.
    Collection.build(
        job.images, job.index_dir(scratch, method), method, settings=IndexSettings(**settings)
    )
    return task_score(job, scratch, method)


def task_score(job, cache, method):
    return round(float(quality.run(job, cache, method)["mask_ap"]), 3)


def rewritten(data, scratch, method):
    task, fields = nuclei(data)

    def busy(texture, grey, number):
        whole = np.roll(np.tile(texture, (2, 2)), 97 * number, axis=(0, 1))
        return whole[: grey.shape[0], : grey.shape[1]]

    def score(name, convert, **settings):
        converted = {
            stem: (convert(grey, number), labels)
            for number, (stem, (grey, labels)) in enumerate(fields.items())
        }
        return score_set(scratch, name, task, converted, method, **settings)

    gravel, brick = photographs.gravel(), photographs.brick()
    return {
        "original": task_score(*read_jobs(data, "tasks", ["nuclei"]), scratch, method),
        "offset_16_bit": score("offset", lambda grey, _: grey.astype(np.uint16) * 15 + 33_000),
        "float": score("float", lambda grey, _: grey.astype(np.float32) / 255),
        "one_of_three_channels": score(
            "channels",
            lambda grey, n: np.stack([busy(gravel, grey, n), grey, busy(brick, grey, n)]),
            channels=(1,),
        ),
    }


def cut_fields(fields):
    window = np.s_[: FIELD[0], : FIELD[1]]
    return {stem: (grey[window], labels[window]) for stem, (grey, labels) in fields.items()}


def joined(parts):
    """Twelve fields as 2048 x 2048."""
    whole = np.block([parts[row : row + 3] for row in range(0, 12, 3)])
    return np.pad(whole, [(0, 0), (0, 2048 - whole.shape[1])])


def in_its_field(hit, names):
    """A hit on the mosaic as quality.py wants it: on the field that holds its middle."""
    top, left, bottom, right = hit.box
    row, column = (top + bottom) // 2 // FIELD[0], min(2, (left + right) // 2 // FIELD[1])

    def mask():
        rows, columns = np.nonzero(hit.crop())
        rows, columns = rows + top - row * FIELD[0], columns + left - column * FIELD[1]
        found = np.zeros(np.add(FIELD, 2 * MARGIN), np.uint8)
        found[tuple(np.clip(np.c_[rows, columns] + MARGIN, 0, np.subtract(found.shape, 1)).T)] = 1
        return found

    return SimpleNamespace(path=names[3 * row + column], mask=mask)


def mosaic(data, scratch, method):
    task, fields = nuclei(data)
    fields = cut_fields(fields)
    separate = score_set(scratch, "separate", task, fields, method)
    padded = {stem: (grey, np.pad(labels, MARGIN)) for stem, (grey, labels) in fields.items()}
    task = write_set(scratch / "truth", task, padded)
    truth = Truth(scratch / "truth", task["images"], task["kind_columns"])
    (scratch / "mosaic").mkdir()
    path = scratch / "mosaic/mosaic.tif"
    tifffile.imwrite(path, joined([grey for grey, _ in fields.values()]))
    start = time.perf_counter()
    collection = Collection.build(path.parent, settings=IndexSettings(method, FINE))
    seconds = time.perf_counter() - start
    scores = []
    for query in task["queries"]:
        own, (label,) = query["image"], query["labels"]
        painted = joined([(m == label) & (f"{stem}.tif" == own) for stem, (_, m) in fields.items()])
        results = collection.search(path, painted, top=2 * ALL_HITS)
        hits = [in_its_field(hit, task["images"]) for hit in results]
        scores.append(score_all(hits, truth, [truth.kind[own, label]], own)["mask_ap"])
    info = collection.info()
    return {
        "queries": len(scores),
        "separate_fields": separate,
        "mosaic": round(float(np.mean(scores)), 3),
        "tiles": info.item_count,
        "index_seconds": round(seconds, 1),
        "index_mb": round(info.size_bytes / 1e6, 1),
    }


def peak_mb():
    return round(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (1e6 if sys.platform == "darwin" else 1e3)
    )


def index_and_search(path, nucleus, method):
    start = time.perf_counter()
    collection = Collection.build(path.parent, settings=IndexSettings(method, FINE))
    figures = {"index_seconds": round(time.perf_counter() - start), "index_peak_mb": peak_mb()}
    labels = np.zeros((HUGE_SIDE, HUGE_SIDE), np.uint8)
    labels[: nucleus.shape[0], : nucleus.shape[1]] = nucleus
    start = time.perf_counter()
    best = collection.search(path, labels)[0]
    figures |= {"search_seconds": round(time.perf_counter() - start, 1), "peak_mb": peak_mb()}
    top, left, bottom, right = np.mod(best.box, 2048)  # any repeat of the nucleus is right
    shared = (best.crop() & labels[top:bottom, left:right]).sum()
    info = collection.info()
    return figures | {
        "first_hit_iou": round(float(shared / (best.crop().sum() + nucleus.sum() - shared)), 2),
        "tiles": info.item_count,
        "index_mb": round(info.size_bytes / 1e6),
    }


def huge(data, scratch, method):
    task, fields = nuclei(data)
    fields = cut_fields(fields)
    pattern = joined([grey for grey, _ in fields.values()]).astype(np.uint16) * 16
    rng = np.random.default_rng(0)
    starts = [start % 2048 for start in range(0, HUGE_SIDE, 512)]
    tiles = (  # with noise, so that no two are the same
        pattern[top : top + 512, left : left + 512] + rng.integers(0, 32, (512, 512), np.uint16)
        for top in starts
        for left in starts
    )
    (scratch / "huge").mkdir()
    path = scratch / "huge/huge.tif"
    layout = {"shape": (HUGE_SIDE, HUGE_SIDE), "dtype": np.uint16, "tile": (512, 512)}
    tifffile.imwrite(path, tiles, compression="zstd", bigtiff=True, **layout)
    nucleus = next(iter(fields.values()))[1] == task["queries"][0]["labels"][0]
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # for a peak of its own
        return fresh.submit(index_and_search, path, nucleus, method).result()


def main():
    parts = {part.__name__: part for part in (zoo, rewritten, mosaic, huge)}
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--method", default="default")
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            figures = parts[name](args.data, Path(scratch), args.method)
        print(json.dumps({"part": name, "method": args.method, **figures}), flush=True)


if __name__ == "__main__":
    main()
