"""Time a build that finds nothing to do, and opening the index.

    python benchmarks/unchanged_folder.py [--files 10000]

The images are tiny, because neither time depends on their size. The last line is JSON.
"""

import json
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np
from common.console import argument_parser
from PIL import Image

from napari_bpt_retrieval.engine.index import build_index, open_index


def make_files(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        file = folder / f"plate {number // 100:03}" / f"{number:06}.png"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (2, 2, 3), np.uint8)).resize((24, 24)).save(file)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as folder:
        make_files(Path(folder), count)
        index = build_index(folder)
        figures = {"files": index.image_count, "segments": len(index.segments)}
        for name, action in {"check_seconds": build_index, "open_seconds": open_index}.items():
            times = timeit.repeat(lambda action=action: action(folder), number=1, repeat=5)
            figures[name] = round(statistics.median(times), 3)
        del index  # Windows cannot delete mapped files
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
