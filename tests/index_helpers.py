"""Small folders, and ways to look at an index of them."""

import os
import subprocess
import sys
import textwrap

import numpy as np
from PIL import Image

from napari_bpt_retrieval.engine.index import build_index


def discs(seed, shape=(64, 80)):
    """An RGB picture of three coloured discs, different for each seed."""
    rng = np.random.default_rng(seed)
    pixels = np.full((*shape, 3), rng.integers(20, 90, 3))
    rows, columns = np.indices(shape)
    for _ in range(3):
        row, column = rng.integers(12, np.subtract(shape, 12))
        inside = np.hypot(rows - row, columns - column) < rng.integers(8, 12)
        pixels[inside] = rng.integers(100, 250, 3)
    return (pixels + rng.integers(0, 5, pixels.shape)).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def make_folder(folder, count, shape=(64, 80)):
    for seed in range(count):
        save(folder / f"{seed:03}.png", discs(seed, shape))
    return folder


def paths(index):
    return sorted({path for path, _ in index.images()})


def contents(index):
    """Everything that a search can see, whichever segments hold it."""
    found = {}
    for segment in index.segments:
        for item, arrays in segment.live_rows():
            key = item.path, item.plane, item.window
            assert key not in found
            found[key] = item.content_key, {name: a.tobytes() for name, a in arrays.items()}
    return found


def build_counting(*arguments, **options):
    """The index, and how many items the build described in its last pass."""
    reports = []
    index = build_index(*arguments, progress=reports.append, **options)
    counts = [report.done for report in reports if report.message == "Indexing"]
    return index, counts[-1] if counts else 0


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run(command, **environment):
    """The standard output of a command that must succeed."""
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode().strip()
