"""Peak memory of indexing, searching and exporting one stack of 200 x 2,048 x 2,048 voxels.

python benchmarks/large_stack.py SCRATCH_FOLDER
"""

import resource
import time
from pathlib import Path

import numpy as np
import tifffile
from common.console import argument_parser

from napari_bpt_retrieval import Collection, IndexSettings

SHAPE, RADIUS, SPACING = (200, 2048, 2048), 60, 8
BALLS = [(z, row, column) for z in (30, 100, 170) for row in (400, 1500) for column in (500, 1400)]


def slices():
    ground = np.random.default_rng(0).integers(95, 105, SHAPE[1:], np.uint16)
    rows, columns = np.ogrid[-RADIUS:RADIUS, -RADIUS:RADIUS]
    for at in range(SHAPE[0]):
        plane = np.roll(ground, 37 * at, axis=0)
        for z, row, column in BALLS:
            inside = rows**2 + columns**2 + (SPACING * (at - z)) ** 2 < RADIUS**2
            plane[row - RADIUS : row + RADIUS, column - RADIUS : column + RADIUS][inside] += 800
        yield plane


def tell(step: str, start: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # in KiB on Linux
    print(f"{step}: {time.process_time() - start:.0f} s of processor time, peak {peak:.2f} GiB")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("scratch", type=Path)
    scratch = parser.parse_args().scratch
    path = scratch / "images" / "stack.tif"
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": "ZYX", "unit": "um", "spacing": SPACING}
    options = {"imagej": True, "resolution": (1, 1), "metadata": metadata}
    tifffile.imwrite(path, slices(), shape=SHAPE, dtype=np.uint16, **options)

    start = time.process_time()
    settings = IndexSettings("default", smallest_object=80)
    collection = Collection.build(path.parent, settings=settings, workers=1)
    tell("index", start)

    start, labels = time.process_time(), np.zeros(SHAPE, np.uint8)
    labels[BALLS[0]] = 1
    results = collection.search(path, labels, top=1)
    tell(f"search, {len(results.found())} of {len(BALLS)} found", start)

    start = time.process_time()
    results.export(scratch / "hits", which="found", overwrite=True)
    tell("export", start)


if __name__ == "__main__":
    main()
