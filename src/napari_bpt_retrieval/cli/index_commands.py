"""`bpt-retrieval index` and `bpt-retrieval info`."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_bpt_retrieval import Collection, IndexSettings, get_method, set_device
from napari_bpt_retrieval.cli.console import (
    counted,
    progress_bar,
    show,
    show_table,
    stop_on_interrupt,
    tell,
)
from napari_bpt_retrieval.cli.options import (
    AsJson,
    Device,
    Folder,
    IndexDir,
    given,
    listed,
    setting_option,
)
from napari_bpt_retrieval.engine.errors import DamagedIndexError, SettingsError, StoppedError
from napari_bpt_retrieval.engine.index import (
    IndexInfo,
    cluster_executor,
    open_index,
    stored_settings,
)

_FILES_LISTED = 10

_option = partial(setting_option, IndexSettings)


def index(
    folder: Folder,
    method: Annotated[str | None, _option("method", metavar="NAME")] = None,
    smallest_object: Annotated[int | None, _option("smallest_object", metavar="PIXELS")] = None,
    channels: Annotated[list[str] | None, _option("channels", metavar="A,B")] = None,
    axes: Annotated[str | None, _option("axes", metavar="LETTERS")] = None,
    per_image_scaling: Annotated[bool | None, _option("per_image_scaling")] = None,
    segmentations: Annotated[Path | None, _option("segmentations", metavar="DIR")] = None,
    model: Annotated[str | None, _option("model", metavar="NAME")] = None,
    mask_model: Annotated[str | None, _option("mask_model", metavar="NAME")] = None,
    grouping: Annotated[str | None, _option("grouping", metavar="PATTERN")] = None,
    defaults: Annotated[
        bool, typer.Option("--defaults", help="Start from the defaults, not the index's settings.")
    ] = False,
    index_dir: IndexDir = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Discard the index first, even a damaged one.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Images at a time; otherwise one a core, up to four."
        ),
    ] = None,
    device: Device = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Index on this dask.distributed cluster.")
    ] = None,
) -> None:
    """Index a folder and its subfolders, or bring its index up to date.

    A setting that is left out stays as the index has it. Changing one rebuilds the index.
    """
    if device is not None:
        set_device(device)
    changes = given(
        smallest_object=smallest_object,
        channels=channels and [int(c) if c.isdecimal() else c for c in listed(channels)],
        axes=axes,
        per_image_scaling=per_image_scaling,
        segmentations=segmentations and _segmentation_folder(segmentations),
        model=model,
        mask_model=mask_model,
        grouping=grouping,
    )
    settings = None
    if changes or defaults:
        settings = (
            IndexSettings() if defaults else _read_stored_settings(folder, index_dir, rebuild)
        )
        if method not in (None, settings.method):  # whose model this is not
            settings = replace(settings, model=None, mask_model=None)
        settings = replace(settings, **changes)
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(cluster_executor(scheduler)) if scheduler else None
        options = {"rebuild": rebuild, "workers": workers, "executor": executor}
        collection = build(folder, index_dir, method, settings=settings, **options)
    show(f"{counted(len(collection), 'image')} indexed in {collection.index.index_dir}")
    _tell_skipped(collection.skipped)


def info(folder: Folder, index_dir: IndexDir = None, as_json: AsJson = False) -> None:
    """Tell an index's settings and size, and which files are stale or were skipped."""
    stored = open_index(index_dir or folder, get_method)  # `Collection.open` might upgrade it
    _check_pair(stored.folder, folder, index_dir)
    summary = stored.info()
    if as_json:
        data = {field.name: getattr(summary, field.name) for field in fields(summary)}
        print(json.dumps(data | {"settings": summary.settings.to_json()}, indent=2, default=str))
        return
    show_table(_summary_rows(summary))
    if summary.outdated:
        show(f"Out of date, because {summary.outdated}. The next index or search makes it again.")
    for title, reasons in {
        "Stale (changed or gone; `bpt-retrieval index` mends this)": dict.fromkeys(summary.stale),
        "Not yet indexed": dict.fromkeys(summary.unindexed),
        "Skipped": summary.skipped,
        "Images of several files": {
            path: "with " + ", ".join(files[1:]) for path, files in summary.groups.items()
        },
        "Axes guessed": summary.guesses,
    }.items():
        if reasons:
            print(f"\n{title}:")
        for path, reason in reasons.items():
            show(f"  {path}: {reason}" if reason else f"  {path}")


def build(folder: Path, *arguments: Any, **options: Any) -> Collection:
    """`Collection.build`, with a progress bar and Ctrl+C."""
    with progress_bar() as progress, stop_on_interrupt() as stop:
        try:
            return Collection.build(folder, *arguments, progress=progress, stop=stop, **options)
        except StoppedError:
            raise StoppedError("Stopped. The same command carries on from here.") from None


def open_collection(folder: Path, index_dir: Path | None) -> Collection:
    with stop_on_interrupt() as stop, progress_bar() as progress:  # in case it needs upgrading
        collection = Collection.open(index_dir or folder, progress=progress, stop=stop)
    _check_pair(collection.folder, folder, index_dir)
    return collection


def _check_pair(indexed: Path | None, folder: Path, index_dir: Path | None) -> None:
    if index_dir is not None and indexed != folder.resolve():
        raise SettingsError(
            f"{index_dir} is the index of {indexed}, not of {folder}. "
            "Give the two that belong together, or index the folder again."
        )


def _read_stored_settings(folder: Path, index_dir: Path | None, rebuild: bool) -> IndexSettings:
    with contextlib.suppress(DamagedIndexError) if rebuild else contextlib.nullcontext():
        return stored_settings(folder, index_dir) or IndexSettings()
    return IndexSettings()


def _segmentation_folder(path: Path) -> Path:
    """In a shell a path starts at the working directory; the setting's starts at the images."""
    return path.absolute() if path.is_dir() else path


def _tell_skipped(reasons: Mapping[str, str]) -> None:
    if reasons:
        tell(f"Skipped {counted(len(reasons), 'file')}:")
    for path, reason in list(reasons.items())[:_FILES_LISTED]:
        tell(f"  {path}: {reason}")
    if len(reasons) > _FILES_LISTED:
        tell("  `bpt-retrieval info` lists them all.")


def _summary_rows(summary: IndexInfo) -> list[tuple[str, str]]:
    settings = [
        (field.metadata["label"], _as_text(getattr(summary.settings, field.name)))
        for field in fields(summary.settings)
    ]
    return [
        ("Folder", str(summary.folder)),
        ("Index", str(summary.index_dir)),
        *settings,
        ("Features", ", ".join(summary.channels)),
        ("Files", f"{summary.file_count:,}"),
        ("Images (planes)", f"{summary.image_count:,}"),
        ("Trees (tiles)", f"{summary.item_count:,}"),
        ("Size on disk", f"{summary.size_bytes / 1e6:,.1f} MB"),
        ("Stale files", f"{len(summary.stale):,}"),
        ("New files", f"{len(summary.unindexed):,}"),
        ("Skipped files", f"{len(summary.skipped):,}"),
    ]


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "not set" if value is None else str(value)
