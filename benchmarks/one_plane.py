"""The memory that reading one plane of a large vendor file takes, as a share of reading all.

python benchmarks/one_plane.py

Each figure is a fresh process's peak resident memory, less what it held once the reader was
imported. Importing has a peak of its own, so small figures are upper bounds. It needs Linux.
"""

import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from napari_bpt_retrieval.engine.images import open_source

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import vendor_files as writers

SHAPE = (100, 1024, 1024)  # 200 MiB of 16-bit values


def write_mrc(path, stack):
    import mrcfile

    mrcfile.write(path, stack)


def write_nifti(path, stack):
    import nibabel

    nibabel.Nifti1Image(stack.T, np.eye(4)).to_filename(path)


WRITERS = {
    "a.czi": lambda path, stack: writers.write_czi(path, stack[None, :, None, ..., None]),
    "a.nd2": lambda path, stack: writers.write_nd2(
        path, stack[None, ..., None], "A", "a", 1.0, 1.0
    ),
    "a.lif": lambda path, stack: writers.write_lif(path, {"A": stack[:, None]}, "a", 1.0, 1.0),
    "a.oif": lambda path, stack: writers.write_olympus(path, stack[None], "a", 1.0, 1.0),
    "a.mrc": write_mrc,
    "a.dcm": writers.write_dicom,
    "a.nii": write_nifti,
    "a.mkv": lambda path, stack: writers.write_video(path, stack, "ffv1", "gray16le"),
}


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def growth(small, large, every_plane):
    open_source(small)  # imports the reader
    before = mebibytes("VmRSS")
    source = open_source(large)
    planes = source.planes if every_plane else [source.planes[SHAPE[0] // 2]]
    pictures = [source.read(info.plane) for info in planes]
    assert pictures[-1].values[0, 0, 0] == planes[-1].plane[-1]
    return mebibytes("VmHWM") - before


def in_fresh_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(growth, *arguments).result()


def main():
    stack = np.arange(SHAPE[0], dtype=np.uint16)[:, None, None] + np.zeros(SHAPE, np.uint16)
    print("| File | One plane (MiB) | All 100 (MiB) | Share |\n| --- | --- | --- | --- |")
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, f"small-{name}"), Path(folder, name)
            write(small, stack[:2, :32, :32].copy())
            write(large, stack)
            one, every = (in_fresh_process(small, large, whole) for whole in (False, True))
        print(f"| {name} | {one:.0f} | {every:.0f} | {one / every:.1%} |")


if __name__ == "__main__":
    main()
