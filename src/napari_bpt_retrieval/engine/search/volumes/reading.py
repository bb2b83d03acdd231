"""Reading paint in a stack as whole objects, and learning from them how to grow others."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.stacks import Stack, Stacks
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.query.query_image import Example, QueryImage
from napari_bpt_retrieval.engine.search.query.reader import ClassQuery, Piece, Query, Reader
from napari_bpt_retrieval.engine.search.scoring.volume_terms import Measures
from napari_bpt_retrieval.engine.search.volumes.examples import FEWEST_OUTLINES, VolumeExample
from napari_bpt_retrieval.engine.search.volumes.grower import Viewing, grow_volume, grower_of
from napari_bpt_retrieval.engine.search.volumes.growing import Core, grow
from napari_bpt_retrieval.engine.search.volumes.measuring import measure_mask
from napari_bpt_retrieval.engine.search.volumes.rims import Rim, choose_rim, score_rims, with_margin
from napari_bpt_retrieval.engine.search.volumes.voxels import Voxels

_MUCH_DEEPER = 2.5  # times the paint's depth
_MOST_SECTIONS = 16  # of the checks, that show how wide a rim is
_TAPERED = 0.8  # of the widest section


@dataclass(frozen=True, eq=False)
class _PaintedObject:
    """One painted object, in one stack that shows it."""

    voxels: Voxels
    z: int
    section: Mask  # as the flat query has read it
    outlines: Mask | None  # what was painted in several slices, unless that was only a dab
    is_exact: bool

    @cached_property
    def is_finished(self) -> bool:
        """Whether the outlines show the whole object, and not only a few slices of it."""
        if self.outlines is None or self.is_exact:
            return self.outlines is not None
        areas = np.count_nonzero(self.outlines.labels, axis=(1, 2))
        if len(areas) < FEWEST_OUTLINES or not areas.all():
            return False
        tapers = min(areas[0], areas[-1]) < _TAPERED * areas.max()
        return tapers or len(self.core.mask.labels) < _MUCH_DEEPER * len(areas)

    @cached_property
    def core(self) -> Core:
        return grow(self.voxels, self.z, self.section, holding_seed=True)

    def whole(self, rim: Rim) -> Mask:
        """Return the object. The slices that were painted stay as they are."""
        if self.outlines is not None and self.is_finished:
            return with_margin(self.outlines, rim.margin, self.voxels)
        grown = grow_volume(self.voxels, self.z, self.section, rim, holding_seed=True).draw()
        painted = self.outlines.sections() if self.outlines else {self.z: self.section}
        if rim.margin or len(np.unique(self.section.labels)) > 2:  # some parts may be unpainted
            return Mask.laid_over([grown, Mask.stacked(painted)])
        return Mask.stacked(grown.sections() | painted)


@dataclass(frozen=True, eq=False)
class VolumeExamples:
    """What one class's examples say about volumes."""

    rim: Rim
    measures: Sequence[Measures]  # of each example that lies in a stack
    marks: Sequence[Mark] = ()  # the examples, whole, in the indexed stacks that show them

    def in_place_of(self, examples: Sequence[Mark], name: str, stacks: Stacks) -> list[Mark]:
        """Return flat example marks, with its own in place of the class's that lie in stacks."""
        flat = [each for each in examples if each.class_name == name and stacks.of(each.image)]
        shown = {stacks.whole(each.image) for each in flat}
        kept = [each for each in examples if each not in flat]
        return kept + [each for each in self.marks if each.image in shown]

    def to_json(self) -> dict[str, Any]:
        """Return what a search needs of it where the examples' stacks are not at hand."""
        return {"rim": [self.rim.reach, self.rim.level], "measures": list(map(list, self.measures))}


def with_outlines_exact(painted: ClassQuery, reader: Reader, index: Index) -> ClassQuery:
    """Keep the flat reader from guessing at the section of an object that was outlined in 3-D."""
    if painted.settings.reading:
        return painted
    return replace(
        painted, examples=tuple(_mark_if_outlined(e, reader, index) for e in painted.examples)
    )


def _mark_if_outlined(example: Example, reader: Reader, index: Index) -> Example:
    if example.exact or not isinstance(example, VolumeExample):
        return example
    key = "as meant", reader
    if key not in example.described:
        image = example.image
        image = image if image.suits(index) else QueryImage(image.source, image.plane, index)
        is_outlined = example.is_outlined(image, reader.readings)
        example.described[key] = replace(example, image=image, exact=is_outlined)
    meant: Example = example.described[key]
    return meant


def read_volumes(
    painted: ClassQuery,
    query: Query,
    catalogue: Catalogue,
    checks: Sequence[Check],
    known: Mapping[str, Any] | None,
) -> VolumeExamples:
    """Grow each example to its whole object. `known` is an earlier reading's `to_json`."""
    copies = (_find_copies(*each, painted, catalogue) for each in _sections(query))
    shown, scores = list(filter(None, copies)), []
    firsts = [copies[0] for copies in shown]
    here = [each for each in checks if is_here(each.frame, catalogue)]
    # A margin is part of what was checked, and would be added twice.
    if len(query.regions) == 1 and not query.settings.margin:
        scores = _score_rims_on_checks(here, query, catalogue)
    lacks_examples = known is not None and len(known["measures"]) > len(shown)
    if known and not scores and (lacks_examples or len(here) < len(checks)):
        rim = Rim(*known["rim"])
    else:
        outlined = [each for each in firsts if each.is_finished and len(query.regions) == 1]
        scores += [score_rims(each.core, each.outlines) for each in outlined if each.outlines]
        rim = choose_rim(scores)
    rim = rim._replace(margin=query.settings.margin or 0)
    if known and lacks_examples:
        measures = [Measures(*each) for each in known["measures"]]
    else:
        measures = [measure_mask(each.voxels, each.whole(rim)) for each in firsts]

    by_stack: defaultdict[Stack, list[Mask]] = defaultdict(list)
    for each in itertools.chain(*shown):
        if each.voxels.stack.path:
            _add_object(by_stack[each.voxels.stack], each.whole(rim))
    marks = [
        Mark(*stack.image, volume.box, volume.labels, 1.0, query.name)
        for stack, volumes in by_stack.items()
        for volume in volumes
    ]
    return VolumeExamples(rim, measures, marks)


def _score_rims_on_checks(
    checks: Sequence[Check], query: Query, catalogue: Catalogue
) -> list[Doubles]:
    """The largest sections are taken, since those of an object's tip show little of its edge."""
    viewing, grower = Viewing.of(query.settings, catalogue.index.space), grower_of(catalogue)
    sections = [
        (stack, check.plane[stack.z_axis], mask)
        for check in checks
        if (stack := catalogue.index.stacks.of(check.frame.image))
        for mask in check.objects.get(query.name, ())
    ]
    sections.sort(key=lambda each: (-each[2].area, each[2].box))
    return [
        grower.score_rims(grower.voxels(stack, viewing), z, mask)
        for stack, z, mask in sections[:_MOST_SECTIONS]
    ]


def _add_object(objects: list[Mask], volume: Mask) -> None:
    """Paint in two slices that lie apart may still be on one object."""
    for place, other in enumerate(objects):
        if 2 * other.overlap(volume) > min(other.area, volume.area):
            objects[place] = Mask.laid_over([volume, other])
            return
    objects.append(volume)


def _sections(query: Query) -> Iterator[tuple[Piece, Mask]]:
    """Yield each painted object as the flat query has it, with one of its pieces."""
    regions = query.regions
    if len(regions) > 1:
        by_paint = {piece.paint: piece for region in regions for piece in region.pieces}
        yield from ((piece, paint) for paint, piece in by_paint.items())
        return
    for piece in regions[0].pieces:
        own = piece.paint
        if sum(other.paint is own for other in regions[0].pieces) > 1:
            own = piece.view.grid.enlarge(piece.mask.view(np.uint8))
        yield piece, own.relabel(regions[0].label)


def _find_copies(
    piece: Piece, section: Mask, painted: ClassQuery, catalogue: Catalogue
) -> list[_PaintedObject]:
    """Return an object in each stack that has its slice: the indexed ones, or else its own."""
    index, image = catalogue.index, piece.image
    viewing = Viewing.of(painted.settings, index.space)
    places: dict[Voxels, int] = {}
    for path, plane in piece.view.indexed_copies(index):
        stack = index.stacks.of((path, plane))
        if stack and index.is_current(catalogue.tiles_of(path, plane)[0].record):
            places.setdefault(grower_of(catalogue).voxels(stack, viewing), plane[stack.z_axis])
    if not places and (stack := Stack.around(image.source, image.plane)):
        voxels = grower_of(catalogue).voxels_in(image.source, stack, viewing)
        places[voxels] = image.plane[stack.z_axis]

    exact = painted.settings.exact_paint
    outlined = (
        example
        for example in painted.examples
        if isinstance(example, VolumeExample) and (example.exact or exact)
        if (example.image.source, example.image.plane) == (image.source, image.plane)
        if example.volume.section(example.z).overlap(section)
    )
    example = next(outlined, None)
    return [
        _PaintedObject(voxels, z, section, _outlines(example, section, voxels, z), exact)
        for voxels, z in places.items()
    ]


def _outlines(example: VolumeExample | None, section: Mask, voxels: Voxels, z: int) -> Mask | None:
    """Return the part of an example's paint that has `section`, if the paint fits this stack."""
    if example is None or z != example.z or example.volume.box[3] > voxels.stack.depth:
        return None
    paint = example.volume
    if len(np.unique(section.labels[section.labels > 0])) > 1:
        return paint
    numbered = ndimage.label(paint.labels, np.ones((3, 3, 3)))[0]
    cut = Mask(paint.box, numbered).section(z).within(section.box)[section.labels > 0]
    return Mask.around(np.isin(numbered, cut[cut > 0]) * section.labels.max(), paint.corner)
