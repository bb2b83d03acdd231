"""The arguments that several commands share, and what they stand for."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_bpt_retrieval import ClassQuery, Collection, Request, load_search
from napari_bpt_retrieval.cli.console import tell, watch_progress
from napari_bpt_retrieval.errors import QueryError, SettingsError
from napari_bpt_retrieval.frontend import PLAIN_CLASS, SEARCH_SUFFIX, cluster_executor


def option(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, **limits)


def switch(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text)


def setting_option(settings: Any, name: str, metavar: str | None = None) -> Any:
    """The option for a field of a settings class, which supplies its help."""
    (field,) = (field for field in fields(settings) if field.name == name)
    return typer.Option(metavar=metavar, help=field.metadata["help"], show_default=False)


Texts = list[str] | None
Folder = Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder of images.")]
Painted = Annotated[
    list[Path],
    typer.Argument(
        metavar="IMAGE MASK...",
        help="An image and its label image, more such pairs, or one saved search.",
    ),
]
Checked = Annotated[
    Path | None, option("FOLDER", "Label images that show all objects, named as the images.")
]
IndexDir = Annotated[Path | None, option("DIR", "Where the index is, if not in FOLDER/.bpt-index.")]
DeviceName = Annotated[
    str | None, option("NAME", "Where the networks run: auto, cpu, cuda, cuda:N or mps.")
]
Address = Annotated[str | None, option("ADDRESS", "Work on this dask.distributed cluster.")]
AsJson = Annotated[bool, switch("--json", "Print JSON instead of a table.")]


def select_given(values: Mapping[str, Any], of: Any) -> dict[str, Any]:
    """Return the options that were used, among those that are named like fields `of` a class."""
    used = {name: value for name, value in values.items() if value not in (None, (), [])}
    return {field.name: used[field.name] for field in fields(of) if field.name in used}


def split_items(texts: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold several with commas between."""
    return [item.strip() for text in texts or () for item in text.split(",") if item.strip()]


def connect(address: str | None) -> contextlib.AbstractContextManager[Any]:
    return cluster_executor(address) if address else contextlib.nullcontext()


def open_collection(folder: Path, index_dir: Path | None) -> Collection:
    with watch_progress() as watch:  # in case it needs upgrading
        collection = Collection.open(index_dir or folder, **watch)
    check_pair(collection.folder, folder, index_dir)
    return collection


def check_pair(indexed: Path | None, folder: Path, index_dir: Path | None) -> None:
    if index_dir is not None and indexed != folder.resolve():
        raise SettingsError(
            f"{index_dir} is the index of {indexed}, not of {folder}. "
            "Give the two that belong together, or index the folder again."
        )


def read_request(collection: Collection, files: list[Path]) -> Request:
    """Read a saved search, or pairs of an image and its mask."""
    if len(files) == 1 and files[0].suffix.lower() == SEARCH_SUFFIX:
        saved = load_search(files[0])
        for notice in saved.notices_for(collection.index):
            tell(notice)
        return saved.request_for(collection.index)
    if len(files) % 2:
        raise QueryError(
            f"{files[-1]} has no mask. Give IMAGE MASK pairs, or one {SEARCH_SUFFIX} file."
        )
    pairs = zip(files[::2], files[1::2], strict=True)
    examples = tuple(each for pair in pairs for each in collection.read_examples(*pair))
    return Request((ClassQuery(PLAIN_CLASS, examples),))


def add_suffix(path: Path) -> Path:
    """The name under which a search is saved."""
    return path if path.suffix == SEARCH_SUFFIX else Path(f"{path}{SEARCH_SUFFIX}")
