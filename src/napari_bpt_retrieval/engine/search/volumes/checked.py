"""Volumes beside checked slices. A check fixes the sections in its frame, and no more."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from napari_bpt_retrieval.engine.index.stacks import Stack, Stacks
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.volumes.segmenter import VolumeSegmenter

_TIP = 0.3  # of a volume's widest section: a smaller one is easily passed over in a check


def join_checked_objects(
    checks: Checks,
    stacks: Stacks,
    models: Mapping[str, VolumeSegmenter | None],
    marks: Sequence[Mark],
) -> list[Mark]:
    """Return the checked objects of some classes. In a stack, each section is in one volume.

    An accepted volume among `marks` that is made of checked sections says that they are one object.
    """
    objects, by_stack = [], defaultdict(list)
    for mark in (mark for check in checks.all for mark in check.marks if mark.class_name in models):
        if stack := stacks.of(mark.image):
            by_stack[stack].append(mark)
        else:
            objects.append(mark)
    for stack, sections in by_stack.items():
        left = {(mark.key, mark.class_name): mark for mark in sections}
        for mark in (m for m in marks if m.is_volume and m.grade > 0 and m.image == stack.image):
            keys = [
                (Mark(stack.path, stack.plane_at(z), own.box, own.labels).key, mark.class_name)
                for z, own in mark.mask.sections().items()
            ]
            if all(key in left for key in keys):
                objects.append(mark)
                for key in keys:
                    del left[key]
        objects += _join_sections(sections, set(left.values()), stack, checks, models)
    return objects


def drop_checked_sections(
    volume: Mask, stack: Stack, checks: Checks, class_name: str
) -> Mask | None:
    """Return a volume less its sections in checked frames; None if the checks rule it out."""
    slices = range(volume.box[0], volume.box[3])
    if not any(checks.of((stack.path, stack.plane_at(z))) for z in slices):
        return volume
    sections = volume.sections()
    settled = [
        z
        for z, section in sections.items()
        if checks.settle((stack.path, stack.plane_at(z)), section, class_name)
    ]
    widest = max(section.area for section in sections.values())
    if any(sections[z].area > _TIP * widest for z in settled):
        return None
    return (
        Mask.stacked({z: sections[z] for z in sections if z not in settled}) if settled else volume
    )


def _join_sections(
    sections: list[Mark],
    left: set[Mark],
    stack: Stack,
    checks: Checks,
    models: Mapping[str, VolumeSegmenter | None],
) -> list[Mark]:
    """Grow the largest section that is left, and give it the checked ones that it runs through."""
    by_slice: defaultdict[int, Neighbours[Mark | None]] = defaultdict(Neighbours)
    for mark in sections:
        by_slice[mark.plane[stack.z_axis]].add(mark.mask, mark)
    volumes = []
    for seed in sorted(sections, key=lambda mark: (-mark.mask.area, mark.key)):
        if seed not in left or not (model := models[seed.class_name or ""]):
            continue
        left.remove(seed)
        grown = model.as_volume(seed)
        own = {seed.plane[stack.z_axis]: seed.mask}
        for z, section in (grown.mask.sections() if grown.is_volume else {}).items():
            if z in own:
                continue
            near = by_slice[z].near(section)
            free = [m for m in near.values() if m and m in left and m.class_name == seed.class_name]
            best = max(free, key=lambda mark: mark.mask.overlap(section), default=None)
            if best and 2 * best.mask.overlap(section) >= min(best.mask.area, section.area):
                left.remove(best)
                own[z] = best.mask
                continue
            rest = section.without(list(near))
            if rest.area and not checks.settle((stack.path, stack.plane_at(z)), rest):
                by_slice[z].add(rest, None)
                own[z] = rest
        whole = Mask.stacked(own)
        digest = model.model.catalogue.digest_of(stack.image)
        volumes.append(
            replace(seed, plane=stack.plane, box=whole.box, crop=whole.labels, digest=digest)
        )
    return volumes
