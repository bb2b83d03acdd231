"""Converters of the sets of photographs. Each takes the source's folder and an image's stem."""

import json
from collections import Counter
from operator import itemgetter
from pathlib import Path

import numpy as np
from scipy import io, ndimage
from skimage.segmentation import watershed

from building.samples import Sample, find, paint_polygons, read, renumbered

AERIAL_CLASSES = ("airplane", "storage_tank", "tennis_court", "vehicle")
MSRC_CLASSES = (
    *("building", "grass", "tree", "cow", "horse", "sheep", "sky", "mountain", "aeroplane"),
    *("water", "face", "car", "bicycle", "flower", "sign", "bird", "book", "chair", "road"),
    *("cat", "dog", "body", "boat"),
)


def _measure_box(annotation):
    return annotation["bbox"][2] * annotation["bbox"][3]


def _from_coco(file, image, measure=_measure_box):
    """Return an image with the polygons that a COCO file has for it, numbered from the largest."""
    coco = json.loads(file.read_text(encoding="utf-8"))
    (number,) = (
        each["id"] for each in coco["images"] if Path(each["file_name"]).name == image.name
    )
    names = {each["id"]: each["name"] for each in coco["categories"]}
    own = [each for each in coco["annotations"] if each["image_id"] == number]
    own.sort(key=measure, reverse=True)  # so that a smaller object hides a larger one
    pixels = read(image.parent, image.name, "RGB")
    classes = {label: names[each["category_id"]] for label, each in enumerate(own, 1)}
    return Sample(pixels, paint_polygons(own, pixels.shape), classes)


def aerial(source, stem):
    """Cropped about the objects of the commonest of four classes. The other classes are one."""
    folder = source / "data/NWPU"
    sample = _from_coco(folder / "annotations/annotations.json", folder / f"imgs/{stem}.jpg")
    names = {label: name.replace(" ", "_") for label, name in sample.classes.items()}
    classes = {label: name if name in AERIAL_CLASSES else "other" for label, name in names.items()}
    [(group, _)] = Counter(name for name in names.values() if name in AERIAL_CLASSES).most_common(1)
    own = np.isin(sample.labels, [label for label, name in classes.items() if name == group])
    pixels = np.argwhere(own)
    middle = (pixels.min(axis=0) + pixels.max(axis=0) + 1) // 2
    return sample._replace(classes=classes, group=group).cropped(560, middle)


def ccp(source, stem):
    """A label is a kind of garment, and the same in every image."""
    labels = io.loadmat(source / f"annotations/pixel-level/{stem}.mat")["groundtruth"]
    names = io.loadmat(source / "label_list.mat", squeeze_me=True)["label_list"]
    sample = Sample(read(source, f"photos/{stem}.jpg", "RGB"), labels, dict(enumerate(names)))
    return sample.scaled(512 / max(labels.shape))


def coco(source, stem):
    image = source / f"train2017/{stem}.jpg"
    sample = _from_coco(source / "annotations/instances_train2017.json", image, itemgetter("area"))
    return sample._replace(pixels=image)


def colonies(source, stem):
    """A ninth of a plate. A colony is a piece of the inside mask, grown into the edge mask."""
    plate, (row, column) = stem.split("_")
    name = f"more_masked/data/{plate[4:]}" if "more" in plate else f"easy_masked/data/IMG_{plate}"
    *colours, inside, edge = (
        read(source / "data" / name, f"{part}.png", "L")
        for part in ("red", "green", "blue", "inside", "edge")
    )
    inside, edge = inside < 128, edge < 128  # the masks are black on white
    labels = watershed(~inside, ndimage.label(inside)[0], mask=inside | edge)
    sample = Sample(np.dstack(colours), labels, "colony", plate).scaled(2 / 3)
    side = len(sample.labels) // 3
    return sample.tile(side, side * int(row), side * int(column))


def davis(source, stem):
    film, frame = stem.rsplit("_", 1)
    pixels = read(source, f"DAVIS/JPEGImages/480p/{film}/{frame}.jpg", "RGB")
    labels = read(source, f"DAVIS/Annotations/480p/{film}/{frame}.png", "L") > 0
    return Sample(pixels, labels, film, film).scaled(512 / pixels.shape[1])


def leaves(source, stem):
    """Each leaf has a colour of its own, on black."""
    labels = read(source, f"data/{stem}_label.png", "RGB") @ [2**16, 2**8, 1]
    return Sample(read(source, f"data/{stem}_rgb.png", "RGB"), renumbered(labels), "leaf")


def msrc(source, stem):
    """A segment without a class is void."""
    stored = io.loadmat(source / f"MSRC_v2/newsegmentations_mats/{stem}_GT.mat")
    numbers = stored["newlabels"].ravel().astype(int)
    classes = {label: MSRC_CLASSES[number - 1] for label, number in enumerate(numbers, 1)}
    labels = stored["newseg"].astype(int) * (stored["newseg"] <= len(classes))
    return Sample(read(source, f"MSRC_v2/Images/{stem}.bmp", "RGB"), labels, classes)


def nuts(source, stem):
    image = source / f"data/images/{int(stem)}.jpg"
    return _from_coco(source / "data/trainval.json", image).scaled(640 / 800)


def pebbles(source, stem):
    image = find(source, f"demo_data/FH/*/{stem}.jpg")[0]
    return Sample(image, renumbered(read(image.parent, f"{stem}_mask.tif")), "pebble")
