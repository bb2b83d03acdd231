"""The MPEG-7 bull's eye score of the classic method's shape distance, with mirrored matches.

python benchmarks/shapes.py DIR

DIR holds the 1,400 silhouettes, named CLASS-NUMBER, itself or in images/. The score is the share
of each shape's class among its 40 nearest shapes, itself included.
"""

from pathlib import Path

import numpy as np
from common.console import argument_parser
from PIL import Image

from napari_bpt_retrieval.engine.descriptors import Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.contour import Contour
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.search.query.pieces import connected_pieces
from napari_bpt_retrieval.engine.tree import Forest, Leaves, Partition, PartitionTree, Pixels, Scene


def describe(file, shape):
    """Describe a silhouette's largest piece as a tree of one node."""
    with Image.open(file) as image:
        pieces, areas = connected_pieces(np.asarray(image.convert("L")) > 127)
    inside = pieces == 1 + areas.argmax()
    channels = inside[None].astype(np.float32)
    pixels = Pixels(channels, (False,), inside, (0, 0, *inside.shape), inside.shape, None)
    leaves = Leaves(pixels, Partition(inside.astype(np.int32) - 1, 1))
    scene = Scene(leaves, PartitionTree(np.zeros(1, np.int32), 1), 1)
    one_node = {"node.span": np.array([[0, 1]], np.uint16), "leaf.extent": np.zeros((1, 2))}
    return shape.describe(Forest(scene), one_node) | one_node


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = sorted(f for f in folder.rglob("*-*") if f.suffix.lower() in (".png", ".gif"))
    classes = np.array([file.stem.rsplit("-", 1)[0].lower() for file in files])
    shape, nodes = Contour(1), np.arange(len(files))
    table = RegionTable(JoinedArrays([describe(file, shape) for file in files]))
    found = 0
    for node in nodes:
        probe = shape.probe(Exemplar(table, node), (), Matching((False,), (1,), True))
        nearest = np.argsort(shape.distances(probe, table, nodes), kind="stable")[:40]
        found += np.count_nonzero(classes[nearest] == classes[node])
    print(f"bull's eye on {len(files)} shapes, in percent:")
    print(f"{100 * found / (classes[:, None] == classes).sum():.2f}")


if __name__ == "__main__":
    main()
