"""Which indexed image a mark belongs to: the one with the pixels that it was made on."""

import contextlib
import itertools
from dataclasses import replace
from pathlib import Path

from napari_bpt_retrieval.engine.errors import ImageError, QueryError
from napari_bpt_retrieval.engine.images import Plane, open_source
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.records import take_digest
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.marks import Mark


def located(mark: Mark, catalogue: Catalogue) -> Mark:
    """Return the mark under the name that its image has in this collection.

    A mark that has no digest yet gets that of the image which it names. One whose image is not
    here is returned as it is.
    """
    if mark.digest is None:
        return _tied_to_its_image(mark, catalogue)
    present = catalogue.digest_of(mark.image)
    if present == mark.digest:
        return mark
    if present and not mark.digest and catalogue.index.folder is None:
        return replace(mark, digest=present)  # it was saved with nothing but its layer's name
    if renamed := catalogue.paths_by_digest.get(mark.digest):
        return replace(mark, path=renamed)
    return _in_its_set(mark, catalogue) or mark


def _tied_to_its_image(mark: Mark, catalogue: Catalogue) -> Mark:
    index = catalogue.index
    for file in _spellings(mark.path, index.folder):
        path, plane = _image_of(file, mark.plane, index)
        first, *others = index.stacks.planes((path, plane))
        for tile in catalogue.tiles_of(*first)[:1] if mark.is_volume == bool(others) else ():
            digest = catalogue.digest_of((path, plane))
            if not index.is_current(tile.record):  # then it was drawn on the new pixels
                with contextlib.suppress(OSError):
                    digest = take_digest(index.stored_image(path))
            return replace(mark, path=path, plane=plane, digest=digest)
    with_plane = f" with the plane {mark.plane}" if mark.plane else ""
    raise QueryError(
        f"A mark is on {mark.path}{with_plane}, which is no image of this collection. "
        "Give the path and the plane that a hit in that image has, and a mask with as many axes."
    )


def _in_its_set(mark: Mark, catalogue: Catalogue) -> Mark | None:
    """A mark made on a file that has since become one channel or slice of an image."""
    index = catalogue.index
    if index.folder is None or index.image_path(mark.path) not in index.sets:
        return None
    with contextlib.suppress(OSError, QueryError):
        if take_digest(index.folder / mark.path) == mark.digest:
            return _tied_to_its_image(mark, catalogue)
    return None


def _image_of(file: str, plane: Plane, index: Index) -> ImageKey:
    """The image that a file is part of. Without a plane, a slice's file stands for that slice."""
    path = index.image_path(file)
    if index.folder and path in index.sets and not plane and not index.items_of(path):
        with contextlib.suppress(ImageError):
            whole = index.whole_image(index.folder / file)
            plane = open_source(whole, index.settings.axes).home_plane
    return path, plane


def _spellings(path: str, folder: Path | None) -> list[str]:
    """The names that the index may have for a path, which may be absolute or pass through links."""
    spellings, given = [path, Path(path).as_posix()], Path(path).expanduser().absolute()
    if folder is not None:
        files = given, given.parent.resolve() / given.name, given.resolve()
        for file, root in itertools.product(files, (folder, folder.resolve())):
            if file.is_relative_to(root):
                spellings.append(file.relative_to(root).as_posix())
    return spellings
