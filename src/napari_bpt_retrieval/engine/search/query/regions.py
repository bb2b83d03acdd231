"""A query's regions, described like nodes of the index."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import Block, JoinedArrays, Specimen
from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.grid import Patch
from napari_bpt_retrieval.engine.search.query import pieces
from napari_bpt_retrieval.engine.search.query.outline_fit import edge_profile
from napari_bpt_retrieval.engine.search.query.query_image import Example, QueryImage, View
from napari_bpt_retrieval.engine.search.settings import SearchSettings
from napari_bpt_retrieval.engine.tree import painted_scene
from napari_bpt_retrieval.engine.tree.partition import Doubles

_LEAST_KINSHIP = 0.25  # IoU
_KIN_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Piece:
    """One painted region of one example."""

    label: int
    specimen: Specimen
    view: View
    mask: NDArray[np.bool_]  # in the view's working pixels
    label_mask: NDArray[np.bool_]  # with the label's other pieces
    paint: Patch  # of its whole example, at full size
    margin: float  # that its paint asks for, in full-size pixels

    @cached_property
    def cover(self) -> Doubles:
        """Its pixels in each leaf of the view's own tree."""
        return self.view.scene.leaves.partition.cover(self.mask)

    @cached_property
    def overlaps(self) -> Doubles:
        """Its IoU with each node of the view's own tree."""
        shared = self.view.scene.tree.sums(self.cover[:, None])[:, 0]
        return np.asarray(shared / (self.view.scene.area + self.cover.sum() - shared), np.float64)

    @cached_property
    def leaves(self) -> NDArray[np.bool_]:
        """The leaves of the view's own tree that its label has a good part of."""
        partition = self.view.scene.leaves.partition
        return partition.cover(self.label_mask) > 0.25 * partition.area


@dataclass(frozen=True, eq=False)
class Region:
    """A region of the query. A node is as near to it as to the nearest of its `pieces`."""

    label: int
    pieces: tuple[Piece, ...]  # the first is the one in the layout


def query_regions(
    examples: Sequence[Example], settings: SearchSettings, catalogue: Catalogue
) -> list[Region]:
    """Take the regions from the first example, and further examples of them from the others."""
    if not examples:
        raise QueryError("The query is empty. Give an image and its labels.")
    first = _pieces(examples[0], settings.exact_paint, settings.reading, catalogue)
    labels = list(dict.fromkeys(piece.label for piece in first))
    further: dict[int, list[Piece]] = {label: [] for label in labels}
    for example in examples[1:]:
        found = _pieces(example, settings.exact_paint, 0, catalogue)
        alone = len(labels) == 1 == len({piece.label for piece in found})
        for piece in found:
            if not alone and piece.label not in labels:
                raise QueryError(
                    f"A further example has the label {piece.label}, which the first lacks. "
                    "Paint the same part with the same label in every example."
                )
            further[labels[0] if alone else piece.label].append(piece)
    groups = [[piece] for piece in first]
    if settings.pieces_are_examples:
        groups = [[piece for piece in first if piece.label == label] for label in labels]
    if len(groups) > pieces.MOST_REGIONS:
        raise pieces.too_many_regions(len(groups))
    regions = [Region(group[0].label, (*group, *further[group[0].label])) for group in groups]
    if (most := max(len(region.pieces) for region in regions)) > pieces.MOST_EXAMPLES:
        raise QueryError(
            f"A label has {most} examples, and at most {pieces.MOST_EXAMPLES} can be searched. "
            "Leave some out, and accept hits instead."
        )
    return regions


def _pieces(example: Example, exact: bool, reading: int, catalogue: Catalogue) -> list[Piece]:
    """Describe an example, or recall that from a search with other weights."""
    key, index = None if exact else reading, catalogue.index
    known = example.described.get(key)
    if known is None or not known[0].suits(index):
        image = example.image
        image = image if image.suits(index) else QueryImage(image.source, image.plane, index)
        known = example.described[key] = image, _describe(image, example, key, catalogue)
    found: list[Piece] = known[1]
    return found


def _describe(
    image: QueryImage, example: Example, reading: int | None, catalogue: Catalogue
) -> list[Piece]:
    paint, margin = image.patch_of(example.labels), 0.0
    if reading is not None:
        readings = list(itertools.islice(image.read_paint(paint), reading + 1))
        if len(readings) <= reading:
            raise SettingsError(f"This paint has {len(readings)} reading(s), numbered from 0.")
        paint, margin = readings[reading], image.margin(paint, readings[reading])
    pieces.check_detail(paint, image.smallest)
    view = image.view(paint.box)
    labels = view.grid.reduce(paint)
    if view.scene.pixels.valid is not None:
        labels = labels * view.scene.pixels.valid
    if lost := set(pieces.label_values(paint.labels)) - set(np.unique(labels[labels > 0]).tolist()):
        raise QueryError(
            f"Region {min(lost)} lies on transparent pixels, or is too thin to search. "
            "Paint it wider, on the picture."
        )
    if view.scene.pixels.valid is not None:
        paint = view.grid.enlarge(labels)
    regions, owners = pieces.split_into_regions(labels, view.scene.smallest)
    if len(owners) > pieces.MOST_EXAMPLES * len(set(owners)):
        raise pieces.too_many_regions(len(owners))
    for descriptor in image.method.descriptors:
        for twin in view.twins(catalogue)[:1] if descriptor.needs_model else ():
            descriptor.recall(view.scene.pixels, twin.block, twin.item)
    scene = painted_scene(view.scene, regions, len(owners))
    block = Block(JoinedArrays([image.method.describe_scene(scene)]))
    found = []
    for number, label in enumerate(owners, 1):
        specimen = Specimen.of_node(block, scene.tree.n_leaves + number - 1)
        piece = Piece(label, specimen, view, regions == number, labels == label, paint, margin)
        if image.method.refines_masks:
            piece = replace(piece, specimen=replace(specimen, kin=_kin(piece)))
        found.append(piece)
    return found


def _kin(piece: Piece) -> tuple[Specimen, ...]:
    """Return the nodes that the piece's own tree has for it, unless it outlines no real thing."""
    best = piece.overlaps.max()
    if best < _LEAST_KINSHIP or not edge_profile(piece.mask, piece.view.scene.pixels).follows_edge:
        return ()
    nodes = np.flatnonzero(piece.overlaps > 0.7 * best)
    shares = piece.overlaps[nodes] ** 8
    return tuple(
        replace(Specimen.of_node(piece.view.block, node), grade=_KIN_SHARE * share / shares.sum())
        for node, share in zip(nodes.tolist(), shares, strict=True)
    )
