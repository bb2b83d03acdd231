"""The first stage: from paint to a query's regions, described like nodes of the index."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.mask import Box, Mask
from napari_bpt_retrieval.engine.search.outlining.paint import EdgeProfile
from napari_bpt_retrieval.engine.search.query import pieces
from napari_bpt_retrieval.engine.search.query.query_image import Example, QueryImage
from napari_bpt_retrieval.engine.search.query.relations import (
    Relations,
    core_and_outer,
    read_relations,
)
from napari_bpt_retrieval.engine.search.query.rescaling import other_steps
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_LEAST_OVERLAP = 0.25  # IoU
_NODES_SHARE = 0.6  # of an exemplar's features; the rest is the paint's own


@dataclass(frozen=True, eq=False)
class ClassQuery:
    """One kind of thing to find.

    Attributes
    ----------
    name, examples, settings
        What tables call it, what `Collection.read_examples` gives, and what the user has set.
    colour
        Its red, green and blue in exports, from 0 to 255. Left out, its place decides.

    Examples
    --------
    >>> examples = collection.read_examples("query.png", "query-labels.png")
    >>> collection.run(Request((ClassQuery("portrait", tuple(examples)),))).class_names
    ['portrait']
    """

    name: str
    examples: tuple[Example, ...]
    settings: SearchSettings = field(default_factory=SearchSettings)
    colour: tuple[int, int, int] | None = None


@dataclass(frozen=True, eq=False)
class Piece:
    """One painted region of one example."""

    label: int
    exemplar: Exemplar
    view: AnalysedWindow
    mask: NDArray[np.bool_]  # in the view's working pixels
    label_mask: NDArray[np.bool_]  # with the label's other pieces
    paint: Mask  # of its whole example, at full size
    image: QueryImage
    at_other_steps: dict[float, list["Piece"]] = field(default_factory=dict, repr=False)
    wholes: list["Piece"] = field(default_factory=list, repr=False)  # its paint, as one label

    @cached_property
    def cover(self) -> Doubles:
        """Its pixels in each leaf of the view's own trees."""
        return self.view.cover(self.mask)

    @cached_property
    def overlaps(self) -> Doubles:
        """Its IoU with each node of the view's own trees."""
        return self.view.table.node_overlaps(0, self.cover)

    @cached_property
    def leaves(self) -> NDArray[np.bool_]:
        """The leaves of the view's own trees that its label has a good part of."""
        return self.view.cover(self.label_mask) > 0.25 * self.view.table.leaf_areas(0)


@dataclass(frozen=True, eq=False)
class Region:
    """A region of the query. A node is as near to it as to the nearest of its `pieces`."""

    label: int
    pieces: tuple[Piece, ...]  # the first is the one in the layout
    rescaled: tuple[Piece, ...] = ()  # the first example's, at the index's other resolutions


@dataclass(frozen=True, eq=False)
class Query:
    """One class, read: the regions to search for, and its settings."""

    name: str
    regions: Sequence[Region]
    settings: SearchSettings
    outer: Region | None = None  # a part that is not searched for, but grown around the one region
    whole: Region | None = None  # the two as one, in the outer part's label
    relations: Relations = field(default_factory=dict)  # of the regions of a layout

    @property
    def parts(self) -> list[Region]:
        """All that is painted."""
        return (
            sorted([*self.regions, self.outer], key=lambda r: r.label)
            if self.outer
            else list(self.regions)
        )

    def without_channels(self, names: Sequence[str], *, every: Sequence[str]) -> "Query":
        """Return it with the weight 0 for some channels, unless they have one or none is left."""
        weights = dict.fromkeys(names, 0.0) | dict(self.settings.channel_weights)
        if not any(weights.get(name, 1) for name in every):
            return self
        return replace(self, settings=replace(self.settings, channel_weights=weights))

    @cached_property
    def labels(self) -> list[int]:
        return list(dict.fromkeys(region.label for region in self.parts))

    @property
    def related_labels(self) -> list[tuple[int, str, int]]:
        """Its relations, each between the labels of its two regions."""
        labels = [region.label for region in self.regions]
        if self.outer:
            return [(labels[0], "inside", self.outer.label)]
        return [(labels[one], name, labels[other]) for (one, other), name in self.relations.items()]

    @cached_property
    def first_pieces(self) -> tuple[Piece, ...]:
        """Each region's piece in the layout."""
        return tuple(region.pieces[0] for region in self.regions)

    @cached_property
    def views(self) -> list[AnalysedWindow]:
        """The pictures that its examples lie in, each once."""
        views = {piece.view.content_key: piece.view for r in self.regions for piece in r.pieces}
        return [views[key] for key in sorted(views)]


@dataclass(frozen=True)
class Reader:
    """Takes paint as it is."""

    #: Whether channels that do not show the examples' outlines are left out of a search.
    chooses_channels: ClassVar[bool] = False

    def readings(self, image: QueryImage, paint: Mask) -> Iterator[Mask]:
        """Yield what the paint may mean, likeliest first."""
        return iter([paint])

    def exemplar(self, piece: Piece) -> Exemplar:
        """Return what to compare nodes with."""
        return piece.exemplar

    def enclosure(self, first: Sequence[Piece]) -> tuple[int, int] | None:
        """Return the labels of a core and of the part around it, if it reads an example so."""
        return None

    def relations(self, first: Sequence[Piece]) -> Relations:
        """Return the relations of a layout's pieces that hits are held to."""
        return {}

    def read(self, painted: ClassQuery, index: Index) -> Query:
        """Take the regions from the first example, and further examples of them from the others."""
        examples, settings = painted.examples, painted.settings
        if not examples:
            raise QueryError("The query is empty. Give an image and its labels.")
        first, *others = (
            self._pieces(example, None if settings.exact_paint or example.exact else reading, index)
            for example, reading in zip(
                examples, [settings.reading] + [0] * len(examples), strict=False
            )
        )
        enclosure = (
            self.enclosure(first) if settings.enclosed and not settings.objects_only else None
        )
        # Any lobe of a core can lead to its whole, so each is an example.
        regions = _regions(first, others, settings.pieces_are_examples or bool(enclosure))
        outer = None
        if len(regions) == 1 or enclosure:  # there is no layout, so no example need come first
            regions = [replace(r, pieces=tuple(sorted(r.pieces, key=_place_of))) for r in regions]
        if enclosure:
            core, outer = sorted(regions, key=lambda region: enclosure.index(region.label))
            regions = [core]
        rescaled = self._describe_at_other_scales(regions[0].pieces[0], index)
        regions = [
            replace(
                region, rescaled=tuple(p for p in rescaled if p.label == region.pieces[0].label)
            )
            for region in regions
        ]
        if outer:
            return Query(painted.name, regions, settings, outer, self._whole(outer, index))
        relations = self.relations([each.pieces[0] for each in regions]) if regions[1:] else {}
        return Query(painted.name, regions, settings, relations=relations)

    def _whole(self, outer: Region, index: Index) -> Region:
        """Describe each example's parts as one region."""
        wholes = []
        for piece in {each.paint: each for each in outer.pieces}.values():
            if not piece.wholes:
                labels = piece.paint.labels
                paint = Mask(piece.paint.box, (labels > 0) * labels.dtype.type(outer.label))
                described = _describe(piece.image, piece.view, paint)
                piece.wholes.extend([replace(p, exemplar=self.exemplar(p)) for p in described])
            wholes += piece.wholes
        return Region(
            outer.label, tuple(wholes), tuple(self._describe_at_other_scales(wholes[0], index))
        )

    def _pieces(self, example: Example, reading: int | None, index: Index) -> list[Piece]:
        """Describe an example, or recall that from a search with other weights."""
        known = example.described.get((self, reading))
        if known is None or not known[0].suits(index):
            image = example.image
            image = image if image.suits(index) else QueryImage(image.source, image.plane, index)
            paint = image.paint_of(example.labels)
            if reading is not None:
                readings = list(itertools.islice(self.readings(image, paint), reading + 1))
                if len(readings) <= reading:
                    raise SettingsError(
                        f"This paint has {len(readings)} reading(s), numbered from 0."
                    )
                paint = readings[reading]
            pieces.check_detail(paint, image.smallest)
            described = _describe(image, image.view(paint.box), paint)
            found = [replace(each, exemplar=self.exemplar(each)) for each in described]
            known = example.described[self, reading] = image, found
        return list(known[1])

    def _describe_at_other_scales(self, first: Piece, index: Index) -> list[Piece]:
        """Describe the example of a piece again at each other resolution of the index."""
        found = []
        for step in other_steps(first.paint, first.view, index):
            if step not in first.at_other_steps:
                view, described = first.image.view_at(first.paint.box, step), []
                with contextlib.suppress(QueryError):  # a thin region is lost in coarse pixels
                    described = list(_describe(first.image, view, first.paint))
                first.at_other_steps[step] = [
                    replace(each, exemplar=self.exemplar(each)) for each in described
                ]
            found += first.at_other_steps[step]
        return found


class RoughPaintReader(Reader):
    """Reads a click, a stroke or a loose outline as the object that it marks."""

    chooses_channels = True

    def readings(self, image: QueryImage, paint: Mask) -> Iterator[Mask]:
        if core_and_outer(paint.labels):  # parts that were painted up to each other are outlines
            yield paint
            yield from (each for each in image.guessed_readings(paint) if each is not paint)
        else:
            yield from image.guessed_readings(paint)

    def enclosure(self, first: Sequence[Piece]) -> tuple[int, int] | None:
        return core_and_outer(Mask.around(first[0].view.grid.reduce(first[0].paint)).labels)

    def relations(self, first: Sequence[Piece]) -> Relations:
        return read_relations([piece.mask for piece in first])

    def exemplar(self, piece: Piece) -> Exemplar:
        """Add the nodes that its own tree has for it, unless it outlines no real thing."""
        best, view = piece.overlaps.max(), piece.view
        profile = EdgeProfile.of(Mask.around(piece.mask.view(np.uint8)), view.pixels)
        if best < _LEAST_OVERLAP or not profile.follows_edge:
            return piece.exemplar
        nodes = np.flatnonzero(piece.overlaps > 0.7 * best)
        shares = piece.overlaps[nodes] ** 8
        overlapping = tuple(
            Exemplar(view.table, node, _NODES_SHARE * share / shares.sum())
            for node, share in zip(nodes.tolist(), shares, strict=True)
        )
        return replace(piece.exemplar, overlapping=overlapping)


def _place_of(piece: Piece) -> tuple[int, Box, int]:
    return piece.view.content_key, piece.paint.box, int(piece.mask.argmax())


def _regions(
    first: Sequence[Piece], others: Sequence[Sequence[Piece]], pieces_are_examples: bool
) -> list[Region]:
    labels = list(dict.fromkeys(piece.label for piece in first))
    further: dict[int, list[Piece]] = {label: [] for label in labels}
    for found in others:
        alone = len(labels) == 1 == len({piece.label for piece in found})
        for piece in found:
            if not alone and piece.label not in labels:
                raise QueryError(
                    f"A further example has the label {piece.label}, which the first lacks. "
                    "Paint the same part with the same label in every example."
                )
            further[labels[0] if alone else piece.label].append(piece)
    groups = [[piece] for piece in first]
    if pieces_are_examples:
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


def _describe(image: QueryImage, view: AnalysedWindow, paint: Mask) -> Iterator[Piece]:
    """Split paint into pieces, and describe each like a node."""
    labels = view.grid.reduce(paint)
    if view.pixels.valid is not None:
        labels = labels * view.pixels.valid
    if lost := set(pieces.label_values(paint.labels)) - set(np.unique(labels[labels > 0]).tolist()):
        raise QueryError(
            f"Region {min(lost)} lies on transparent pixels, or is too thin to search. "
            "Paint it wider, on the picture."
        )
    if view.pixels.valid is not None:
        paint = view.grid.enlarge(labels)
    regions, owners = pieces.split_into_regions(labels, view.smallest)
    if len(owners) > pieces.MOST_EXAMPLES * len(set(owners)):
        raise pieces.too_many_regions(len(owners))
    table = view.describe_regions(regions, len(owners))
    for number, label in enumerate(owners, 1):
        exemplar = Exemplar(table, table.n_nodes - len(owners) + number - 1)
        yield Piece(label, exemplar, view, regions == number, labels == label, paint, image)
