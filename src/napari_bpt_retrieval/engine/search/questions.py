"""Choosing the hits whose verdicts would teach most."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.selection import Selection
from napari_bpt_retrieval.engine.search.volumes.joining import AnyCandidate

_POOL = 800  # candidates to choose from
_VOLUMES, _LIKELY_VOLUMES = 200, 50  # the same where each has to be grown, and how many may count
_SAMPLE, _ENOUGH = 1200, 60  # images, and the likely candidates that they must hold
_SAMPLE_MARGIN = 1.5  # a sample that held too few is widened to hold about this many times enough
_FEWER_IMAGES = 6  # times, whenever the pool ends before the cut-off
_FEW_ANSWERS = 8  # until then the probabilities are only a guess
_FIRST_DEPTH = 200  # the rank that the first questions reach, at least
_DOUBT_WIDTH = 1.0  # log-odds to either side of even odds
_RANK_POWER = 0.3  # favours early ranks, since there are many more late ones
_NEARLY = 0.75  # of the widest gap in rank: a place in such a gap serves as well
_SAME_IMAGE = 0.5  # the log of the worth that a question loses for each earlier one in its image
_SPARE = 4  # questions, since one may turn out to repeat a better hit
_REACH = 2.5  # sizes: candidates that lie further apart cannot touch


def questions(search: Search, count: int, stop: threading.Event | None) -> list[Hit]:
    """Return up to `count` unmarked hits, the most telling first, the classes taking turns."""
    by_class = [_questions_of(search, name, count, stop) for name in search.classes]
    asked: list[Hit] = []
    for hit in itertools.chain.from_iterable(itertools.zip_longest(*by_class)):
        if hit and len(asked) < count:
            others = [each.drawn for each in asked if each.image == hit.image]
            if not (others and search.method.overlap.repeats(hit.drawn, others)):
                asked.append(hit.as_question())
    return asked


def _questions_of(search: Search, name: str, count: int, stop: threading.Event | None) -> list[Hit]:
    request, fitted = search.request, search.classes[name]
    selection = search.selection(request.within)
    selection.pin(search.checked_objects, search.standing_marks, search.examples, None, None)
    calibration = fitted.calibration
    pool = _pool(search, name, selection, max(_POOL, 2 * count), stop)
    n_answers = sum(mark.is_asked for mark in request.marks)
    order = _spread_out if n_answers < _FEW_ANSWERS else _most_doubtful
    if fitted.volumes:  # many seeds give one object, so the repeats must go before choosing
        admitted = [(c, hit) for c in pool if (hit := selection.admit(c, fitted.hit_of(c)))]
        places = order([each for each, _ in admitted], calibration) if admitted else iter(())
        return [admitted[place][1] for place in itertools.islice(places, count)]
    if not pool:
        return []
    chosen = list(itertools.islice(order(pool, calibration), count + _SPARE))
    # A question's mask is the one that it has in the ranking, so its neighbours go first.
    needed = sorted({other for place in chosen for other in _neighbours(pool, place)})
    hits = {place: selection.admit(pool[place], fitted.hit_of(pool[place])) for place in needed}
    return [hit for place in chosen if (hit := hits[place])]


def _pool(
    search: Search, name: str, selection: Selection, size: int, stop: threading.Event | None
) -> list[AnyCandidate]:
    """Return the best candidates, of so few images that they reach well past the cut-off."""
    calibration = search.classes[name].calibration
    bounds = selection.bounds(name, np.inf, size)._replace(per_image=search.request.per_image)
    far_enough = calibration.cutoff + 0.5 / calibration.steepness
    # In a large collection, a sample of the files mostly has enough to ask about.
    if bounds.within is None and (one_in := search.catalogue.index.image_count // _SAMPLE) > 1:
        bounds = bounds._replace(one_file_in=one_in)
    if search.classes[name].volumes:
        bounds = bounds._replace(share_of_stacks=_share_of_stacks(search, name, bounds, stop))
        size = _VOLUMES * size // _POOL
    least = min(size, _POOL)
    while True:
        ranked = search.rank(name, bounds, None, stop)
        pool, counts = [], dict[object, int]()
        for candidate in ranked:
            image = candidate.image
            counts[image] = counts.get(image, 0) + 1
            if counts[image] == bounds.per_image:
                ranked.close(image)
            pool.append(candidate)
            if len(pool) == size or (2 * len(pool) > least and candidate.cost > 1.2 * far_enough):
                break
        n_likely = sum(each.cost <= far_enough for each in pool)
        if bounds.one_file_in > 1 and n_likely < _ENOUGH:
            one_in = int(bounds.one_file_in * n_likely / (_SAMPLE_MARGIN * _ENOUGH))
            bounds = bounds._replace(one_file_in=max(one_in, 1))
            continue
        if len(pool) < size or pool[-1].cost > far_enough:
            return pool
        images = sorted({candidate.image for candidate in pool})
        if len(images) == 1:
            size *= _FEWER_IMAGES
        bounds = bounds._replace(within=frozenset(images[::_FEWER_IMAGES]), top=size, one_file_in=1)


def _share_of_stacks(
    search: Search, name: str, bounds: Bounds, stop: threading.Event | None
) -> float:
    """Return the share of all places that holds as many likely volumes as are worth growing."""
    fitted, stacks = search.classes[name], search.stacks
    assert fitted.volumes is not None
    within = bounds.within and frozenset(p for key in bounds.within for p in stacks.planes(key))
    likely = bounds._replace(
        cutoff=fitted.seed_cutoff(fitted.calibration.cutoff),
        top=None,
        within=within,
        per_image=None,
    )
    seeds = search.method.retriever.rank(search.catalogue, fitted.scorer, likely, None, stop)
    by_stack = Counter(stack for each in seeds if (stack := stacks.of(each.image)))
    count = sum(n / (fitted.volumes.usual_depth(stack) or 1) for stack, n in by_stack.items())
    return min(_LIKELY_VOLUMES / max(count, 1), 1)


def _spread_out(pool: Sequence[AnyCandidate], calibration: Calibration) -> Iterator[int]:
    """Yield places that are even in the logarithm of rank, to find where the right hits end."""
    n_counted = sum(candidate.cost <= calibration.cutoff for candidate in pool)
    depth = min(max(_FIRST_DEPTH, 2 * n_counted), len(pool))
    log_ranks = np.log(np.arange(depth) + 3.0)
    gaps = abs(log_ranks - log_ranks.mean()) + np.ptp(log_ranks)
    gaps[min(1, depth - 1)] = np.inf  # the first question should be an easy yes
    images, asked = _images(pool[:depth]), np.zeros(depth)
    for _ in range(depth):
        near = np.flatnonzero(gaps >= _NEARLY * gaps.max())
        place = int(near[np.lexsort((-gaps[near], asked[near]))[0]])
        asked += images == images[place]
        gaps = np.minimum(gaps, abs(log_ranks - log_ranks[place]))
        yield place


def _most_doubtful(pool: Sequence[AnyCandidate], calibration: Calibration) -> Iterator[int]:
    """Yield places near even odds, each unlike the earlier ones, on both sides of the cut-off."""
    costs = np.array([candidate.cost for candidate in pool])
    odds, is_counted = calibration.log_odds(costs), costs <= calibration.cutoff
    worth = -0.5 * (odds / _DOUBT_WIDTH) ** 2 - _RANK_POWER * np.log(np.arange(len(pool)) + 5.0)
    images = _images(pool)
    looks = np.column_stack([3 * np.log(_places(pool)[:, 2]), 2 * odds])
    likeness, left, sides = np.zeros(len(pool)), np.ones(len(pool), bool), list[bool]()
    for _ in pool:
        gains = np.where(left, worth + np.log(1.001 - likeness), -np.inf)
        if (
            len(sides) >= 3
            and len(set(sides[-3:])) == 1
            and (left & (is_counted != sides[-1])).any()
        ):
            gains[is_counted == sides[-1]] = -np.inf
        place = int(gains.argmax())
        alike = np.exp(-np.square(looks - looks[place]).sum(axis=1))
        likeness = np.maximum(likeness, (alike + (images == images[place])) / 2)
        worth -= _SAME_IMAGE * (images == images[place])
        left[place] = False
        sides.append(bool(is_counted[place]))
        yield place


def _neighbours(pool: Sequence[AnyCandidate], place: int) -> list[int]:
    """Return a candidate's place, and those of the better ones that may touch it."""
    own = pool[place]
    places = [n for n, each in enumerate(pool[: place + 1]) if each.image == own.image]
    if len(own.target.nodes) > 1:
        return places
    # In the image's own pixels, since they may lie in different tiles.
    tiles = [pool[n].tile for n in places]
    grids = {tile: (*tile.grid.step, *tile.grid.window[:2]) for tile in set(tiles)}
    steps, corners = np.hsplit(np.array([grids[tile] for tile in tiles]), 2)
    near = _places([pool[n] for n in places])
    near = np.column_stack([near[:, :2] * steps + corners, near[:, 2] * steps.max(axis=1)])
    reaches = np.hypot(*(near[:, :2] - near[-1, :2]).T) <= _REACH * (near[:, 2] + near[-1, 2])
    return list(itertools.compress(places, reaches))


def _images(candidates: Sequence[AnyCandidate]) -> Longs:
    """Return a number for each candidate's image."""
    return np.unique([str(each.image) for each in candidates], return_inverse=True)[1]


def _places(candidates: Sequence[AnyCandidate]) -> Doubles:
    """Return the row, column and size of each candidate's reference node."""
    return np.array([c.tile.table.geometry[c.target.nodes[c.target.reference]] for c in candidates])
