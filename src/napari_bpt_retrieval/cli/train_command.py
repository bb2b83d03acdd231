"""`bpt-retrieval train`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from napari_bpt_retrieval import set_device
from napari_bpt_retrieval.cli import options
from napari_bpt_retrieval.cli.console import show, tell, watch_progress
from napari_bpt_retrieval.cli.options import option, switch
from napari_bpt_retrieval.errors import ExportError
from napari_bpt_retrieval.frontend import TRAINING_STEPS


def train(
    folder: options.Folder,
    query: options.Painted,
    save: Annotated[Path, option("FILE", "Where to save the search with its network.")],
    checked: options.Checked = None,
    steps: Annotated[int, option("N", "How long to train.")] = TRAINING_STEPS,
    seed: Annotated[int, option("N", "Sets the random choices.", min=0)] = 0,
    encoder: Annotated[
        Path | None, option("DIR", "A folder with ResNet-18's files, in place of their download.")
    ] = None,
    device: options.DeviceName = None,
    scheduler: options.Address = None,
    index_dir: options.IndexDir = None,
    overwrite: Annotated[bool, switch("--overwrite", "Let --save replace a file.")] = False,
) -> None:
    """Train a small network on a saved search's checked frames, or on label images.

    Give the saved search that this writes to `search`, for this folder or for another.
    """
    save = options.add_suffix(save)
    if os.path.lexists(save) and not overwrite:  # said now, and not after the training
        raise ExportError(f"{save} already exists. Choose another name, or give --overwrite.")
    if not save.absolute().parent.is_dir():
        raise ExportError(f"Cannot save {save}: its folder does not exist.")
    if device is not None:
        set_device(device)
    collection = options.open_collection(folder, index_dir)
    request = replace(options.read_request(collection, query), network=None)
    with options.connect(scheduler) as executor, watch_progress() as watch:
        results = collection.run(request, executor=executor, **watch)
        if checked is not None:
            results = results.check_folder(checked)
        results = results.train(steps=steps, seed=seed, encoder=encoder, **watch)
        results.save(save, overwrite)
        tell(f"Saved the search as {save}")
        for line in results.network.summary().splitlines() if results.network else ():
            show(line)
        for line in results.summary(stop=watch["stop"]).splitlines():
            show(line)
