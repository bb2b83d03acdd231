"""Converters of the microscopy sets. Each takes the source's folder and an image's stem."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from scipy import io, ndimage
from skimage.segmentation import expand_labels

from building.samples import (
    Sample,
    find,
    merge_masks,
    read,
    read_binary,
    renumbered,
    write_table,
)

BLOOD_CELL_TYPES = ("neutrophil", "lymphocyte", "monocyte", "eosinophil", "basophil")
CONSEP_CLASSES = ("other", "inflammatory", "epithelial", "spindle")
FIBRE_PIXEL = 0.07  # µm
GLAND_MARGIN = 6  # voxels


def bacteria(source, stem):
    """The last frame of a film, cropped about the colony."""
    species, number = stem.split("_")
    film = source / species / f"Time-lapse_dataset{number}"
    pixels, labels = (
        read(film / part, find(film / part, "*.tif*")[-1].name)
        for part in ("raw_images", "manual_segmentation_masks")
    )
    sample = Sample(pixels, renumbered(labels), "bacterium", species)
    return sample.cropped(320, np.argwhere(labels).mean(axis=0))


def consep(source, stem):
    """The four top-left patches of a tile, joined."""
    folder, split = source / "tests/resources/consep", stem.split("_")[0]

    def joined(kind, load):
        patches = [load(find(folder / kind / split, f"{stem}_{n:03}.*")[0]) for n in (0, 1, 4, 5)]
        return np.vstack([np.hstack(patches[:2]), np.hstack(patches[2:])])

    def type_map(file):
        """Each pixel's class, from a map of them or from a list by nucleus."""
        stored = io.loadmat(file)
        if "type_map" in stored:
            return stored["type_map"]
        nuclei = np.load(folder / "inst" / split / f"{file.stem}.npy")
        places = np.searchsorted(np.unique(nuclei[nuclei > 0]), nuclei, side="right")
        return np.append(0, stored["inst_type"])[places]

    pixels = joined("images", lambda file: read(file.parent, file.name, "RGB"))
    labels, types = joined("inst", np.load).astype(int), joined("type_mat", type_map).astype(int)
    classes = {
        label: CONSEP_CLASSES[np.bincount(types[labels == label]).argmax() - 1]
        for label in np.unique(labels[labels > 0]).tolist()
    }
    return Sample(pixels, labels, classes, split, quality=95)


def cornea(source, stem):
    """The spaces between the traced borders, in the largest square inside the traced region."""
    folder, file = source / "extra_data/Alizarine", f"{int(stem)}.*"
    traced = read_binary(folder / "roi", file)
    cells = ndimage.label(traced & ~read_binary(folder / "gt", file))[0]
    sample = Sample(read(folder / "images", file, "L"), expand_labels(cells, np.inf), "cell")
    room = ndimage.distance_transform_cdt(np.pad(traced, 1))[1:-1, 1:-1] - 1
    middle = np.array(np.unravel_index(room.argmax(), room.shape))
    return sample.cropped(min(2 * int(room.max()), 256), middle)


def dic(source, stem):
    film, time = stem.split("_t")
    folder = source / "DIC-C2DH-HeLa"
    labels = read(folder, f"{film}_GT/SEG/man_seg{time}.tif")
    return Sample(read(folder, f"{film}/t{time}.tif"), renumbered(labels), "cell", film)


def dsb2018(source, stem):
    (folder,) = find(source / "stage1_train", f"{stem}*")
    return Sample(find(folder, "images/*.png")[0], merge_masks(folder, "masks/*.png"), "nucleus")


def emps(source, stem):
    """Particles look alike only within one paper, so its DOI is their group."""
    papers = pd.read_csv(source / "metadata.csv", index_col="filename")["doi"]
    pixels, labels = read(source, f"images/{stem}.png", "L"), read(source, f"segmaps/{stem}.png")
    return Sample(pixels, labels, "particle", papers[f"{stem}.png"]).cropped(700)


def fibres(source, stem):
    """Part 1 is an axon, and part 2 the myelin that is nearer to it than to any other."""
    rat, piece = stem.split("_")
    name = f"sub-{rat}/micr/sub-{rat}_sample-{piece}_SEM"
    axons, myelin = (
        read_binary(source / "derivatives/labels", f"{name}_seg-{part}-manual.png")
        for part in ("axon", "myelin")
    )
    parts = np.where(axons, 1, 2 * myelin)
    labels = expand_labels(ndimage.label(axons)[0], np.inf) * (parts > 0)
    size = json.loads((source / f"{name}.json").read_text(encoding="utf-8"))["PixelSize"]
    sample = Sample(read(source, f"{name}.png", "L"), labels, "fibres", rat, parts)
    return sample.scaled(np.ravel(size)[0] / FIBRE_PIXEL).cropped(512)


def phase(source, stem):
    """A tile of a field. A cell is a piece of the interior mask, grown a pixel into the edge's."""
    field, (row, column) = stem.rsplit("_", 1)
    folder = source / "training_data" / field.replace("_set", "/set")
    edge, inside = (read_binary(folder, f"feature_{number}.*") for number in (0, 1))
    labels = expand_labels(_pieces(inside, 50), 1) * (inside | edge)
    line = field.split("_")[0].replace("40X", "264")
    sample = Sample(read(folder, "phase.*"), labels, line, field)
    return sample.tile(400, 400 * int(row), 400 * int(column))


def vnc(source, stem):
    z, top, left = (int(each[1:]) for each in stem.split("_"))
    pixels, *masks = (each[0] for each in _read_vnc(source, [z], top, left))
    return Sample(pixels, *_number_organelles(masks, 10))


def vnc3d(source, stem):
    top, left = (int(each[1:]) for each in stem.split("_"))
    depth = len(find(source, "stack1/raw/*"))
    pixels, *masks = _read_vnc(source, range(depth), top, left)
    return Sample(pixels, *_number_organelles(masks, 50), voxel=(0.0475, 0.0046))


def _read_vnc(source, slices, top, left):
    """Yield one quadrant's pixels, mitochondria and synapses."""
    for part, load in (("raw", read), ("mitochondria", read_binary), ("synapses", read_binary)):
        planes = [load(source / "stack1" / part, f"{z:02}.*") for z in slices]
        yield np.array(planes)[:, top : top + 512, left : left + 512]


def _number_organelles(masks, least):
    mitochondria, synapses = (_pieces(mask, least) for mask in masks)
    count = mitochondria.max()
    labels = np.where(synapses > 0, synapses + count, mitochondria)
    return labels, {n: "mitochondrion" if n <= count else "synapse" for n in np.unique(labels)}


def _pieces(mask, least):
    labels = ndimage.label(mask)[0]
    return renumbered(labels * (np.bincount(labels.ravel()) >= least)[labels])


def embryo3d(source, stem):
    pixels = read(source, f"data/Images/train/Images/{stem}.tif")
    labels = read(source, f"data/GroundTruth/train/GroundTruth_QCANet/{stem}.tif")
    return Sample(pixels, renumbered(labels), "nucleus", voxel=(1.75, 0.8))


def gland3d(source, stem):
    """The source's labels were interpolated, so each cell's uniform core is grown back."""
    import h5py

    with h5py.File(find(source, f"data/0.25z 0.125x 0.125y/*/*{stem}.h5")[0]) as file:
        pixels, blurred = file["image"][:], file["multi_instance_target"][:]
    is_core = ndimage.minimum_filter(blurred, 3) == ndimage.maximum_filter(blurred, 3)
    labels = expand_labels(blurred * is_core, 2) * (blurred > 0)
    (tube,) = ndimage.find_objects((labels > 0).astype(int))
    box = tuple(slice(max(each.start - GLAND_MARGIN, 0), each.stop + GLAND_MARGIN) for each in tube)
    pixels = np.rint(pixels[box]).clip(0, 2**16 - 1).astype(np.uint16)
    return Sample(pixels, labels[box], "cell", voxel=(0.5, 1))


def wbc(source, stem):
    """White is the nucleus, and grey the cytoplasm."""
    part, number = stem[1:].split("_")
    folder = source / f"Dataset {part}"
    labels = np.array([0, 2, 1])[np.digitize(read(folder, f"{number}.png", "L"), [64, 192])]
    types = pd.read_csv(source / f"Class Labels of Dataset {part}.csv", index_col=0).iloc[:, 0]
    group = f"d{part}_{BLOOD_CELL_TYPES[types[int(number)] - 1]}"
    classes = {1: "nucleus", 2: "cytoplasm"}
    return Sample(read(folder, f"{number}.bmp", "RGB"), labels, classes, group)


def leukocytes(source, stem):
    sample = wbc(source, stem)
    return sample._replace(
        labels=1 * (sample.labels > 0), classes="leukocytes", parts=sample.labels
    )


def worms(source, stem):
    pixels = read(source, f"BBBC010_v1_images/*_{stem}_w2_*.tif")
    labels = merge_masks(source, f"BBBC010_v1_foreground_eachworm/{stem}_*.png")
    return Sample(pixels, labels, "worm").cropped(520)


def write_bccd(source, folder):
    """Write every sixth smear. This set has boxes, 1-based and inclusive, and no masks."""
    edges, rows = ("xmin", "ymin", "xmax", "ymax"), []
    (folder / "images").mkdir(parents=True)
    for file in find(source, "BCCD/JPEGImages/*.jpg")[::6]:
        (folder / "images" / file.name).write_bytes(file.read_bytes())
        things = ElementTree.parse(source / f"BCCD/Annotations/{file.stem}.xml").iter("object")
        boxes = [[t.findtext("name"), *(int(t.findtext(f"*/{e}")) for e in edges)] for t in things]
        boxes = [box for box in boxes if box[3] > box[1] and box[4] > box[2]]
        rows += [[file.name, label, *box] for label, box in enumerate(boxes, 1)]
    write_table(folder / "boxes.csv", ["image", "label", "class", *edges], rows)
