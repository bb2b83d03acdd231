"""`bpt-retrieval index` and `bpt-retrieval info`."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_bpt_retrieval import Collection, IndexSettings, set_device
from napari_bpt_retrieval.cli import options
from napari_bpt_retrieval.cli.console import format_count, show, show_table, tell, watch_progress
from napari_bpt_retrieval.cli.options import AsJson, Folder, IndexDir, Texts, option, switch
from napari_bpt_retrieval.errors import DamagedIndexError, StoppedError
from napari_bpt_retrieval.frontend import stored_settings

_FILES_LISTED = 10

_setting = partial(options.setting_option, IndexSettings)


def index(
    context: typer.Context,
    folder: Folder,
    method: Annotated[str | None, _setting("method", "NAME")] = None,
    smallest_object: Annotated[int | None, _setting("smallest_object", "PIXELS")] = None,
    channels: Annotated[Texts, _setting("channels", "A,B")] = None,
    axes: Annotated[str | None, _setting("axes", "LETTERS")] = None,
    per_image_scaling: Annotated[bool | None, _setting("per_image_scaling")] = None,
    segmentations: Annotated[Path | None, _setting("segmentations", "DIR")] = None,
    model: Annotated[str | None, _setting("model", "NAME")] = None,
    mask_model: Annotated[str | None, _setting("mask_model", "NAME")] = None,
    grouping: Annotated[str | None, _setting("grouping", "PATTERN")] = None,
    defaults: Annotated[bool, switch("--defaults", "Start from the default settings.")] = False,
    index_dir: IndexDir = None,
    rebuild: Annotated[bool, switch("--rebuild", "Discard the index, even a damaged one.")] = False,
    workers: Annotated[
        int | None, option("N", "Images at a time. Left out, one for each core, up to 4.", min=1)
    ] = None,
    device: options.DeviceName = None,
    scheduler: options.Address = None,
) -> None:
    """Index a folder and its subfolders, or bring its index up to date.

    A setting that is left out stays as the index has it. Changing one rebuilds the index.
    """
    if device is not None:
        set_device(device)
    if segmentations and segmentations.is_dir():  # the setting's path would start at the images
        segmentations = segmentations.absolute()
    chosen = [int(each) if each.isdecimal() else each for each in options.split_items(channels)]
    parsed = {"channels": chosen, "segmentations": segmentations, "method": None}
    settings = IndexSettings() if defaults else None
    if changes := options.select_given(context.params | parsed, IndexSettings):
        with contextlib.suppress(DamagedIndexError) if rebuild else contextlib.nullcontext():
            settings = settings or stored_settings(folder, index_dir)
        settings = settings or IndexSettings()
        if method not in (None, settings.method):  # whose model this is not
            settings = replace(settings, model=None, mask_model=None)
        settings = replace(settings, **changes)
    with options.connect(scheduler) as executor:
        collection = build(
            folder,
            index_dir=index_dir,
            method=method,
            settings=settings,
            rebuild=rebuild,
            workers=workers,
            executor=executor,
        )
    show(f"{format_count(len(collection), 'image')} indexed in {collection.index.index_dir}")
    _tell_skipped(collection.skipped)


def info(folder: Folder, index_dir: IndexDir = None, as_json: AsJson = False) -> None:
    """Tell an index's settings and size, and which files are stale or were skipped."""
    summary = Collection.stored_info(index_dir or folder)
    options.check_pair(summary.folder, folder, index_dir)
    if as_json:
        data = {field.name: getattr(summary, field.name) for field in fields(summary)}
        print(json.dumps(data | {"settings": summary.settings.to_json()}, indent=2, default=str))
        return
    rows = {"Folder": summary.folder, "Index": summary.index_dir}
    rows |= {f.metadata["label"]: getattr(summary.settings, f.name) for f in fields(IndexSettings)}
    sizes = {
        "Features": summary.channels,
        "Files": f"{summary.file_count:,}",
        "Images (planes)": f"{summary.image_count:,}",
        "Trees (tiles)": f"{summary.item_count:,}",
        "Size on disk": f"{summary.size_bytes / 1e6:,.1f} MB",
        "Stale files": f"{len(summary.stale):,}",
        "New files": f"{len(summary.unindexed):,}",
        "Skipped files": f"{len(summary.skipped):,}",
    }
    show_table([(title, _format_value(value)) for title, value in (rows | sizes).items()])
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


def build(folder: Path, **keywords: Any) -> Collection:
    """`Collection.build`, with a progress bar and Ctrl+C."""
    with watch_progress() as watch:
        try:
            return Collection.build(folder, **watch, **keywords)
        except StoppedError:
            raise StoppedError("Stopped. The same command carries on from here.") from None


def _tell_skipped(reasons: Mapping[str, str]) -> None:
    if reasons:
        tell(f"Skipped {format_count(len(reasons), 'file')}:")
    for path, reason in list(reasons.items())[:_FILES_LISTED]:
        tell(f"  {path}: {reason}")
    if len(reasons) > _FILES_LISTED:
        tell("  `bpt-retrieval info` lists them all.")


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "not set" if value is None else str(value)
