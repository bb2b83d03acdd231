"""Which indexed image a mark belongs to: the one with the pixels that it was made on."""

import contextlib
import itertools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError, QueryError
from napari_bpt_retrieval.engine.images import FileSet, Plane, open_source
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.records import take_digest
from napari_bpt_retrieval.engine.mask import intersection
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.checks import Check, Frame
from napari_bpt_retrieval.engine.search.marks import Mark


def locate_mark(mark: Mark, catalogue: Catalogue) -> Mark:
    """Return the mark under the name that its image has in this collection.

    A mark that has no digest yet gets that of the image which it names. One whose image is not
    here is returned as it is.
    """
    if mark.digest is None:
        return _tie_to_image(mark, catalogue)
    present = catalogue.digest_of(mark.image)
    if present == mark.digest:
        return mark
    if present and not mark.digest and catalogue.index.folder is None:
        return replace(mark, digest=present)  # it was saved with nothing but its layer's name
    if renamed := catalogue.paths_by_digest.get(mark.digest):
        return replace(mark, path=renamed)
    return _in_its_set(mark, catalogue) or _in_grown_set(mark, catalogue) or mark


def locate_check(check: Check, catalogue: Catalogue) -> Check:
    """Return the check under the name that its image has in this collection, if it is here."""
    frame = check.frame
    pixel = Mark(*frame.image, (0, 0, 1, 1), np.ones((1, 1), np.uint8), digest=frame.digest)
    if (found := locate_mark(pixel, catalogue)) is pixel or found.box != pixel.box:
        return check
    moved = replace(frame, path=Path(found.path), plane=found.plane, digest=found.digest)
    return replace(check, frame=moved)


def is_here(frame: Frame, catalogue: Catalogue) -> bool:
    """Whether a frame's pixels are in the index, and unchanged in their file."""
    if frame.digest is None or frame.digest != catalogue.digest_of(frame.image):
        return False
    return any(catalogue.index.is_current(t.record) for t in catalogue.tiles_of(*frame.image)[:1])


def image_named(path: str | os.PathLike[str], plane: Plane, catalogue: Catalogue) -> ImageKey:
    """Return the image or the z-stack that a user means, under the name that hits give it."""
    index = catalogue.index
    for file in _spellings(os.fspath(path), index.folder):
        image = _image_of(file, tuple(plane), index)
        if catalogue.tiles_of(*index.stacks.planes(image)[0]):
            return image
    with_plane = f" with the plane {tuple(plane)}" if plane else ""
    raise QueryError(
        f"You have named {path}{with_plane}, which is no image of this collection. "
        "Give the path and the plane that a hit in that image has."
    )


def planes_in(path: str | os.PathLike[str], catalogue: Catalogue) -> list[ImageKey]:
    """Return the planes of a file: all of its image's, unless it is one slice's own file."""
    index = catalogue.index
    with contextlib.suppress(QueryError):
        return index.stacks.planes(image_named(path, (), catalogue))
    files = {index.image_path(file) for file in _spellings(os.fspath(path), index.folder)}
    return [key for key in catalogue.plane_shapes if key[0] in files] or [
        image_named(path, (), catalogue)
    ]


def shape_of(image: ImageKey, catalogue: Catalogue) -> tuple[int, ...]:
    """Return the shape of an indexed image, or of a whole z-stack."""
    planes = catalogue.index.stacks.planes(image)
    shape = catalogue.tiles_of(*planes[0])[0].record.image_shape
    return shape if planes == [image] else (len(planes), *shape)


def _tie_to_image(mark: Mark, catalogue: Catalogue) -> Mark:
    index, image = catalogue.index, image_named(mark.path, mark.plane, catalogue)
    shape, digest = shape_of(image, catalogue), catalogue.digest_of(image)
    record = catalogue.tiles_of(*index.stacks.planes(image)[0])[0].record
    if not index.is_current(record):  # then it was drawn on the new pixels
        with contextlib.suppress(OSError):
            digest = take_digest(index.stored_image(image[0]))
    elif (
        mark.crop.ndim != len(shape)
        or mark.image_shape not in (None, shape)
        or intersection(mark.box, (0,) * len(shape) + shape) != mark.box
    ):
        size = f"the shape {mark.image_shape}" if mark.image_shape else f"the box {mark.box}"
        raise QueryError(
            f"A mask on {mark.path} has {size}, but the image has the shape {shape}. "
            "Give a mask of the image's full size, with as many axes."
        )
    return replace(mark, path=image[0], plane=image[1], digest=digest)


def _in_its_set(mark: Mark, catalogue: Catalogue) -> Mark | None:
    """A mark made on what has since become one channel, slice or tile of an image."""
    index = catalogue.index
    folder, whole = index.folder, index.sets.get(index.image_path(mark.path))
    if folder is None or whole is None:
        return None
    parts: list[Path | FileSet] = [folder / mark.path]
    for tile, corner in zip(whole.tiles, whole.corners, strict=True):
        if mark.path in tile.files:
            parts.append(tile.under(folder))
            box = np.add(mark.box, 2 * (0, *corner)[-mark.crop.ndim :])
            mark = replace(mark, box=tuple(box.tolist()), image_shape=None)
    with contextlib.suppress(OSError, QueryError):
        if any(take_digest(part) == mark.digest for part in parts):
            return _tie_to_image(mark, catalogue)
    return None


def _in_grown_set(mark: Mark, catalogue: Catalogue) -> Mark | None:
    """A mark made on an image of several files, which has since gained further ones."""
    index = catalogue.index
    path = index.image_path(mark.path)
    with contextlib.suppress(OSError, QueryError):
        if path in index.sets and mark.digest in catalogue.earlier_digests(path):
            return _tie_to_image(mark, catalogue)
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
