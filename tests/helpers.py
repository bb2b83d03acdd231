"""What tests of every kind do: compare masks, read a folder back, and run a saved search."""

import numpy as np

from napari_bpt_retrieval import load_search


def iou(one, other):
    one, other = np.asarray(one) > 0, np.asarray(other) > 0
    return (one & other).sum() / (one | other).sum()


def contents_of(folder):
    """Each file's bytes, by its path within the folder."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def run_saved(collection, path, **options):
    return collection.run(load_search(path).request_for(collection.index), **options)
