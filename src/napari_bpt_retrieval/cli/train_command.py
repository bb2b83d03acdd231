"""`bpt-retrieval train`."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from napari_bpt_retrieval import TRAINING_STEPS, set_device
from napari_bpt_retrieval.cli.console import progress_bar, show, stop_on_interrupt, tell
from napari_bpt_retrieval.cli.index_commands import open_collection
from napari_bpt_retrieval.cli.options import Device, Folder, IndexDir
from napari_bpt_retrieval.cli.queries import Checked, Query, request_of, with_suffix
from napari_bpt_retrieval.engine.index import cluster_executor
from napari_bpt_retrieval.errors import ExportError


def train(
    folder: Folder,
    query: Query,
    save: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to save the search with its network.")
    ],
    checked: Checked = None,
    steps: Annotated[int, typer.Option(metavar="N", help="How long to train.")] = TRAINING_STEPS,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the random choices.")] = 0,
    encoder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="ResNet-18's files, if not to be downloaded.")
    ] = None,
    device: Device = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Apply the network on this dask.distributed cluster."),
    ] = None,
    index_dir: IndexDir = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let --save replace an earlier file.")
    ] = False,
) -> None:
    """Train a small network on a saved search's checked frames, or on label images.

    Give the saved search that this writes to `search`, for this folder or for another.
    """
    save = with_suffix(save)
    if os.path.lexists(save) and not overwrite:  # said now, and not after the training
        raise ExportError(f"{save} already exists. Choose another name, or give --overwrite.")
    if not save.absolute().parent.is_dir():
        raise ExportError(f"Cannot save {save}: its folder does not exist.")
    if device is not None:
        set_device(device)
    collection = open_collection(folder, index_dir)
    request = replace(request_of(collection, query), network=None)
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(cluster_executor(scheduler)) if scheduler else None
        stop, progress = (
            stack.enter_context(stop_on_interrupt()),
            stack.enter_context(progress_bar()),
        )
        results = collection.run(request, executor=executor, progress=progress, stop=stop)
        if checked is not None:
            results = results.check_folder(checked)
        results = results.train(
            steps=steps, seed=seed, encoder=encoder, progress=progress, stop=stop
        )
        results.save(save, overwrite)
        tell(f"Saved the search as {save}")
        for line in results.network.summary().splitlines() if results.network else ():
            show(line)
        for line in results.summary(stop=stop).splitlines():
            show(line)
