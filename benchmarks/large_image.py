"""Index one huge tiled TIFF at 10 px detail, and report the time and the memory that it takes.

    python benchmarks/large_image.py [--side 20000] [--workers 2]

The image is a mosaic of a tissue section from scikit-image. Memory is the peak outside the page
cache, as Linux counts it. The last line is JSON.
"""

import argparse
import json
import math
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import skimage.data
import tifffile

from napari_bpt_retrieval.engine.index import IndexSettings, build_index


def write_mosaic(file: Path, side: int) -> None:
    tissue = skimage.data.immunohistochemistry()
    tiles = (np.rot90(tissue, turn) for turn in range(math.ceil(side / len(tissue)) ** 2))
    layout = {"shape": (side, side, 3), "dtype": tissue.dtype, "tile": tissue.shape[:2]}
    tifffile.imwrite(file, tiles, compression="jpeg", buffersize=2**24, **layout)


def watch_memory(readings: list[int], done: threading.Event) -> None:
    process = psutil.Process()
    while not done.wait(0.01):
        memory = process.memory_info()
        readings.append(memory.rss - getattr(memory, "shared", 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    readings, done = [], threading.Event()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_mosaic(Path(folder, "slide.tif"), arguments.side)
        threading.Thread(target=watch_memory, args=(readings, done), daemon=True).start()
        started = time.perf_counter()
        settings = IndexSettings(smallest_object=10)
        info = build_index(folder, settings=settings, workers=arguments.workers).info()
        seconds = time.perf_counter() - started
        done.set()
    figures = {
        "tiles": info.item_count,
        "seconds": round(seconds, 1),
        "peak_mb": round(max(readings) / 1e6),
        "index_mb": round(info.size_bytes / 1e6),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
