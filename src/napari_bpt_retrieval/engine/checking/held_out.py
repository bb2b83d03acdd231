"""What a search finds in checked frames when it knows nothing of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.checking.frames import list_planes
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import Check, Hit, ImageKey, Mark, Request, pipeline
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.unet.applying import Effort

RIGHT_IOU = 0.5
COMPARED_PLANES = 24  # on which the counts of two variants of a search are compared
_EVEN_PRIOR = 3  # imagined hits on either side of such a comparison


def hold_out(search: Search, held: Sequence[Check]) -> Request:
    """Return a search's request less some checks, and less the marks that were picked in them."""
    request = search.request
    checks = [c for c in request.checks if not any(c.covers(each) for each in held)]
    # An answer was not chosen for lying in the frame, and those elsewhere are counted too.
    marks = [m for m in request.marks if m.is_asked or not _lies_in(m, held, search)]
    return replace(request, checks=tuple(checks), marks=tuple(marks), per_image=None)


def find_in(
    search: Search, request: Request, images: frozenset[ImageKey], effort: Effort
) -> list[Hit]:
    """Return what a variant of a search counts in some images. A network runs on those alone."""
    fitted = pipeline.fit(search.catalogue, search.method, request, effort, search, images)
    return pipeline.rank(fitted, None, fitted.cutoffs, images, effort.executor, effort.stop).hits


def shuffle_planes(search: Search) -> list[ImageKey]:
    """Return the searched planes in a random order, which is always the same."""
    planes = list(list_planes(search, search.request.within))
    return [planes[place] for place in np.random.default_rng(0).permutation(len(planes)).tolist()]


def count_unchecked(search: Search, hits: Iterable[Hit]) -> Counter[str]:
    """Count each class's sections outside all checked frames."""
    sections = (each for hit in hits for each in hit.sections())
    return Counter(s.class_name for s in sections if not search.checks.settle(s.image, s.drawn))


def compare_counts(ours: float, theirs: float) -> float:
    """Return the ratio of two counts, which a few hits leave near 1."""
    return (ours + _EVEN_PRIOR) / (theirs + _EVEN_PRIOR)


def group_by_plane(hits: Iterable[Hit]) -> defaultdict[ImageKey, list[Hit]]:
    by_plane = defaultdict(list)
    for section in (section for hit in hits for section in hit.sections()):
        by_plane[section.image].append(section)
    return by_plane


def tally(
    check: Check, name: str, hits: Iterable[Hit], least_iou: float = RIGHT_IOU
) -> tuple[int, int, int]:
    """Count a class's objects in a frame, its flat hits there, and the objects that they find."""
    masks, objects = [hit.drawn for hit in hits if hit.class_name == name], check.objects[name]
    right = sum(any(_is_right(mask, each, least_iou) for mask in masks) for each in objects)
    return len(objects), sum(map(check.frame.holds, masks)), right


def _lies_in(mark: Mark, checks: Sequence[Check], search: Search) -> bool:
    is_near = any(check.frame.image[0] == mark.path for check in checks)
    sections = search.placer.all_sections(mark) if is_near else []
    return any(c.frame.image == m.image and c.frame.holds(m.mask) for m in sections for c in checks)


def _is_right(hit: Mask, truth: Mask, least_iou: float) -> bool:
    """Whether a hit outlines an object, in each of its parts."""
    if hit.iou(truth) < least_iou:
        return False
    labels = np.unique(truth.labels[truth.labels > 0])
    return len(labels) == 1 or all(
        Mask(hit.box, hit.labels == n).iou(Mask(truth.box, truth.labels == n)) >= least_iou
        for n in labels
    )
