"""Which indexed image a mark belongs to: the one with the pixels that it was made on."""

import contextlib
import itertools
from dataclasses import replace
from pathlib import Path

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.index.records import take_digest
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.marks import Mark


def located(mark: Mark, catalogue: Catalogue) -> Mark:
    """Return the mark under the name that its image has in this collection.

    A mark that has no digest yet gets that of the image which it names. One whose image is not
    here is returned as it is.
    """
    if mark.digest is None:
        return _tied_to_its_image(mark, catalogue)
    if catalogue.digest_of(mark.image) == mark.digest:
        return mark
    renamed = catalogue.paths_by_digest.get(mark.digest)
    return replace(mark, path=renamed) if renamed else mark


def _tied_to_its_image(mark: Mark, catalogue: Catalogue) -> Mark:
    index = catalogue.index
    for path in _spellings(mark.path, index.folder):
        for tile in catalogue.tiles_of(path, mark.plane)[:1]:
            digest = catalogue.digest_of(tile.image)
            if index.folder and not index.is_current(tile.record):  # it was drawn on the new pixels
                with contextlib.suppress(OSError):
                    digest = take_digest(index.folder / path)
            return replace(mark, path=path, digest=digest)
    plane = f" with the plane {mark.plane}" if mark.plane else ""
    raise QueryError(
        f"A mark is on {mark.path}{plane}, which is no image of this collection. "
        "Give the path and the plane that a hit in that image has."
    )


def _spellings(path: str, folder: Path | None) -> list[str]:
    """The names that the index may have for a path, which may be absolute or pass through links."""
    spellings, given = [path, Path(path).as_posix()], Path(path).expanduser().absolute()
    if folder is not None:
        files = given, given.parent.resolve() / given.name, given.resolve()
        for file, root in itertools.product(files, (folder, folder.resolve())):
            if file.is_relative_to(root):
                spellings.append(file.relative_to(root).as_posix())
    return spellings
