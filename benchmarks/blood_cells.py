"""Find all white cells, and all platelets, of the BCCD smears from one example.

python benchmarks/blood_cells.py DATA [--method M] [--cache DIR]

A query is the ellipse in one box; 20 evenly spaced boxes of each class are asked. The boxes are
loose, so a hit is right when it lies in a box of that class that no better hit has taken: its
middle is inside, and its own box is at most twice as large. The query's own image never counts.
"""

import csv
from collections import defaultdict

import numpy as np
from common.console import data_parser, report
from common.scores import average_precision
from skimage.draw import ellipse

from napari_bpt_retrieval import Collection

QUERIES, HITS = 20, 300


def area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def lies_in(found, box):
    row, column = (found[0] + found[2]) / 2, (found[1] + found[3]) / 2
    return box[0] <= row < box[2] and box[1] <= column < box[3] and area(found) <= 2 * area(box)


def score(hits, boxes, own):
    left = [(name, box) for name, box in boxes if name != own]
    total, right = len(left), []
    for hit in hits:
        if str(hit.path) != own:
            fits = [e for e in left if e[0] == str(hit.path) and lies_in(hit.box, e[1])]
            right.append(bool(fits))
            if fits:
                left.remove(fits[0])
    return average_precision(right, total)


def main() -> None:
    args = data_parser(__doc__).parse_args()
    folder, classes = args.data / "bccd", defaultdict(list)
    with (folder / "boxes.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):  # 1-based and inclusive
            box = int(row["ymin"]) - 1, int(row["xmin"]) - 1, int(row["ymax"]), int(row["xmax"])
            classes[row["class"]].append((row["image"], box))
    index_dir = args.cache / f"bccd-{args.method}"
    collection = Collection.build(folder / "images", index_dir, args.method)
    for kind in ("WBC", "Platelets"):
        boxes, scores = classes[kind], []
        for place in np.linspace(0, len(boxes) - 1, QUERIES).astype(int):
            own, (top, left, bottom, right) = boxes[place]
            image = collection.query_image(folder / "images" / own)
            labels = np.zeros(image.shape, np.uint8)
            middle = (top + bottom - 1) / 2, (left + right - 1) / 2
            labels[ellipse(*middle, (bottom - top) / 2, (right - left) / 2, image.shape)] = 1
            hits = collection.search(image, labels, top=HITS)
            scores.append(score(hits, boxes, own))
        report(kind=kind, ap=np.mean(scores))


if __name__ == "__main__":
    main()
