"""The arguments that say what to find, which `search` and `train` share."""

from pathlib import Path
from typing import Annotated

import typer

from napari_bpt_retrieval import PLAIN_CLASS, ClassQuery, Collection, Request
from napari_bpt_retrieval.cli.console import tell
from napari_bpt_retrieval.engine import export
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.search.volumes.examples import examples_of

TOP = 20

Query = Annotated[
    list[Path],
    typer.Argument(
        metavar="IMAGE MASK...",
        show_default=False,
        help="An image and its label image, more such pairs, or one saved search.",
    ),
]
Checked = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Label images that show all objects of their images."),
]


def request_of(collection: Collection, query: list[Path]) -> Request:
    """The request that the arguments stand for."""
    if len(query) == 1 and query[0].suffix.lower() == export.SUFFIX:
        saved = export.load_search(query[0])
        for notice in saved.notices_for(collection.index):
            tell(notice)
        return saved.request_for(collection.index)
    if len(query) % 2:
        raise QueryError(
            f"{query[-1]} has no mask. Give IMAGE MASK pairs, or one {export.SUFFIX} file."
        )
    examples = tuple(
        example
        for image, mask in zip(query[::2], query[1::2], strict=True)
        for example in examples_of(image, mask, collection.index)
    )
    return Request((ClassQuery(PLAIN_CLASS, examples),), top=TOP)


def with_suffix(path: Path) -> Path:
    """The name under which a search is saved."""
    return path if path.suffix == export.SUFFIX else Path(f"{path}{export.SUFFIX}")
