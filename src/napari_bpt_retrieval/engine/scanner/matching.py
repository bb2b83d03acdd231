"""The cheapest targets of each image by Eq. 6.12, given what each node costs as each region.

The papers' three stages are all here: candidates come sorted by appearance; each in turn is the
reference that scales the query; and the other regions are assigned to nodes.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.assignment import TIE, assign
from napari_bpt_retrieval.engine.scanner.candidates import (
    CandidateNodes,
    ImageNodes,
    Partners,
    gather,
    is_free,
    make_room,
    may_hold_target,
)
from napari_bpt_retrieval.engine.scanner.lanes import LANES, first_lane
from napari_bpt_retrieval.engine.scanner.layout import COST, MISSING, Layout, Pattern
from napari_bpt_retrieval.engine.scanner.screening import (
    screen_poses,
    screen_references,
    with_room,
)
from napari_bpt_retrieval.engine.scanner.sifting import least_of, list_below, take_disjoint
from napari_bpt_retrieval.engine.scanner.table import RegionTable

MOST_STEPS = 4_000_000
"""Steps for one image, after which its targets are the best found, not proven."""

HIGHEST_COST = 1e20  # stands for no limit, and lies under the cost of an excluded node
_STEPS_PER_TARGET = 2_000  # past the limit, each further target still gets its greedy answer
_STEPS_PER_CALL = 500_000  # between looks at Stop
_LOOKS_PER_STEP = 32  # looking at a candidate is much cheaper than a branch
_LOOK_AHEAD = 1.2  # looking this far past the best spares the next targets a reference

# The columns of a row of targets; its nodes come last.
_IMAGE, _REFERENCE, _POSE, _NODES = range(4)
_NO_CONTACTS = np.zeros((0, 0), np.int32)
_NO_AXES = np.frombuffer(b"", np.int8).reshape(0, 3, LANES, 2)  # read-only, as stored ones are


class Matches(NamedTuple):
    """Targets, by image and cheapest first within each."""

    next_image: int  # where to go on
    proven: bool
    costs: Doubles  # (n,)
    images: Longs
    references: Longs
    poses: Longs
    nodes: Longs  # (n, k): of the table, or MISSING


class _Images(NamedTuple):
    """The items of a table, as kernels read them."""

    starts: Longs
    strip_starts: Longs
    geometry: Floats
    spans: NDArray[np.uint16]
    cores: NDArray[np.uint16]
    axes: NDArray[np.int8]
    shapes: Doubles


class Matcher:
    """Finds the targets of a layout in one table. `shapes` are those of its items' images."""

    def __init__(self, layout: Layout, table: RegionTable, shapes: Doubles) -> None:
        self._pattern, self._table = layout.pattern, table
        axes = table.strips(schema.NODE_AXES) if layout.pattern.turn_weight else _NO_AXES
        nodes = table.geometry, table.spans, table.per_node(schema.NODE_CORE, 2), axes
        self._images = _Images(table.node_starts, table.strip_starts, *nodes, shapes)

    @cached_property
    def _room(self) -> tuple[CandidateNodes, Partners]:
        return make_room(len(self._pattern.sizes), np.diff(self._images.starts).max())

    def match(
        self, costs: Floats, limits: Longs, threshold: float, first: int = 0, enough: int = 1024
    ) -> Matches:
        """Find up to limits[i] targets under `threshold` in each image i of a few.

        `costs` is (regions, nodes): (1 - ω_struct) · S_single. Where that is too high for a target,
        a lower bound that is also too high will do. The call starts at the image `first`, and also
        returns once it has `enough` targets.
        """
        if not self._pattern.pair_cost:
            return self._match(costs, limits, threshold, first, enough, _NO_CONTACTS)
        # Relations only add to a cost, so only images with a target without them are looked into.
        hopeful = self._match(costs, np.minimum(limits, 1), threshold, first, enough, _NO_CONTACTS)
        found, next_image = list[Matches](), hopeful.next_image
        for image in hopeful.images.tolist():
            if enough <= 0:
                next_image = image
                break
            contacts = self._table.contacts(image)
            found.append(self._match(costs, limits[: image + 1], threshold, image, 1, contacts))
            enough -= len(found[-1].costs)
        proven = all(each.proven for each in (hopeful, *found))
        columns = zip(*(each[2:] for each in found or [hopeful]), strict=True)
        return Matches(next_image, proven, *map(np.concatenate, columns))

    def _match(
        self, costs: Floats, limits: Longs, threshold: float, first: int, enough: int,
        contacts: Ints,
    ) -> Matches:  # fmt: skip
        pattern, room, k = self._pattern, enough + int(limits.max()), len(costs)
        totals, targets = np.empty(room), np.zeros((room, _NODES + k), np.int64)
        task = self._images, costs, limits, min(k * threshold, HIGHEST_COST), first, enough
        if k == 1 and pattern.disjoint and not pattern.turn_weight:
            (next_image, count), proven = _match_one_region(*task, totals, targets), True
        else:
            next_image, count, proven = _match_images(
                *task, totals, targets, pattern, contacts, MOST_STEPS, self._room
            )
        images, references, poses = targets[:count, :_NODES].T
        nodes = targets[:count, _NODES:]
        nodes = np.where(nodes == MISSING, MISSING, nodes + self._images.starts[images, None])
        return Matches(next_image, proven, totals[:count] / k, images, references, poses, nodes)


@kernel
def _match_one_region(
    images: _Images, costs: Floats, limits: Longs, threshold: float, image: int, enough: int,
    totals: Doubles, targets: Longs,
) -> tuple[int, int]:  # fmt: skip
    # One region has no layout, so each node is taken unless it meets a cheaper one.
    count, cheap = 0, np.empty(np.diff(images.starts).max(), np.int64)
    while image < len(limits) and count < enough:
        first, end = images.starts[image], images.starts[image + 1]
        own = costs[0, first:end]
        n_cheap = list_below(own, with_room(threshold, 1), cheap) if limits[image] else 0
        if n_cheap:
            order = cheap[np.argsort(own[cheap[:n_cheap]], kind="mergesort")]
            spans, cores = images.spans[first:end], images.cores[first:end]
            for node in take_disjoint(order, spans, cores, limits[image]):
                totals[count] = own[node]
                targets[count, _IMAGE], targets[count, _NODES] = image, node
                count += own[node] < threshold
        image += 1
    return image, count


@kernel
def _match_images(
    images: _Images, costs: Floats, limits: Longs, threshold: float, start: int, enough: int,
    totals: Doubles, targets: Longs, pattern: Pattern, contacts: Ints, most_steps: int,
    room: tuple[CandidateNodes, Partners],
) -> tuple[int, int, bool]:  # fmt: skip
    k, (candidates, partners) = len(costs), room
    roomy, count, used, proven = with_room(threshold, k), 0, 0, True
    for image in range(start, len(limits)):
        if count >= enough or used >= _STEPS_PER_CALL:
            return image, count, proven
        first, end = images.starts[image], images.starts[image + 1]
        if not (
            limits[image]
            and may_hold_target(pattern, costs, first, end, roomy, candidates.least)
            and gather(pattern, costs, first, images.geometry[first:end], roomy, candidates)
        ):
            continue
        nodes = ImageNodes(
            images.geometry[first:end], images.spans[first:end], images.cores[first:end],
            images.axes[images.strip_starts[image] :], contacts, images.shapes[image],
        )  # fmt: skip
        screen_references(pattern, candidates, nodes.shape, roomy)
        own, steps = slice(count, count + limits[image]), np.array([most_steps, 0])
        added = _match_image(
            pattern, nodes, candidates, partners, threshold, totals[own], targets[own], steps
        )
        targets[count : count + added, _IMAGE] = image
        count, proven = count + added, proven and not steps[1]
        used += most_steps - steps[0] + candidates.counts.sum() // _LOOKS_PER_STEP
    return len(limits), count, proven


@kernel
def _match_image(
    pattern: Pattern, image: ImageNodes, candidates: CandidateNodes, partners: Partners,
    threshold: float, totals: Doubles, targets: Longs, steps: Longs,
) -> int:  # fmt: skip
    # Each target is the cheapest that the earlier ones allow, so a bound on a reference's targets
    # holds for all later ones. steps[0] is what is left of the steps, and steps[1] is set if none.
    k, fewest_steps = len(candidates.least), min(steps[0], _STEPS_PER_TARGET)
    references = _references_under(candidates, with_room(threshold, k))
    nodes = np.empty(k, np.int64)
    bounds, steps_per_look = np.zeros(len(references)), 1 + candidates.counts.sum() // LANES // 4
    for count in range(len(totals)):
        best, steps[0] = threshold, max(steps[0], fewest_steps)
        earlier = targets[count if pattern.disjoint else 0 : count, _NODES:]
        for place in range(len(references)):
            own, slot = references[place, 0], references[place, 1]
            if bounds[place] >= best or candidates.bounds[own, slot] >= with_room(best, k):
                continue
            if steps[0] <= (0 if best < threshold else -_STEPS_PER_TARGET):
                break
            limit = min(_LOOK_AHEAD * best, threshold) if count else best
            steps[0] -= steps_per_look
            limit, pose = _best_pose(
                pattern, image, candidates, partners, (own, slot), earlier, limit, steps, nodes
            )
            if limit < best:
                best, targets[count, _REFERENCE], targets[count, _POSE] = limit, own, pose
                for region in range(k):
                    targets[count, _NODES + region] = nodes[region]
            bounds[place] = limit * (1 - TIE) if limit < threshold else limit
        steps[1] |= steps[0] <= 0
        if best >= threshold:
            return count
        totals[count] = best
        if pattern.disjoint and count + 1 < len(totals):
            _withdraw(pattern, image, candidates, targets[count, _NODES:])
    return len(totals)


@kernel
def _references_under(candidates: CandidateNodes, limit: float) -> Longs:
    # Rows of a region and a slot, the best in appearance first.
    found, count, bounds = np.empty((candidates.counts.sum(), 2), np.int64), 0, candidates.bounds
    costs, slots = np.empty(len(found), np.float32), np.empty(bounds.shape[1], np.int64)
    for region in range(len(bounds)):
        for slot in slots[: list_below(bounds[region, : candidates.counts[region]], limit, slots)]:
            found[count, 0], found[count, 1] = region, slot
            costs[count] = candidates.values[region, COST, slot]
            count += 1
    return found[np.argsort(costs[:count], kind="mergesort")]


@inner_kernel
def _best_pose(
    pattern: Pattern, image: ImageNodes, candidates: CandidateNodes, partners: Partners,
    reference: tuple[int, int], earlier: Longs, limit: float, steps: Longs, nodes: Longs,
) -> tuple[float, int]:  # fmt: skip
    # The cost and pose of a reference's cheapest target, and its `nodes`, if it is under `limit`.
    best_pose = 0
    for first in range(0, pattern.n_poses, LANES):
        roomy = with_room(limit, len(partners.counts))
        bits = screen_poses(pattern, image, candidates, reference, first, roomy, partners)
        while bits and first + first_lane(bits) < pattern.n_poses:
            pose, bits = first + first_lane(bits), bits & (bits - 1)
            steps[0] -= 1 + partners.counts.sum() // _LOOKS_PER_STEP
            cost = assign(
                pattern, image, partners, reference[0], pose, earlier, limit, steps, nodes
            )
            if cost < limit:
                limit, best_pose = cost, pose
    return limit, best_pose


@inner_kernel
def _withdraw(
    pattern: Pattern, image: ImageNodes, candidates: CandidateNodes, target: Longs
) -> None:
    # Make the candidates that meet a target cost ∞, as partners and as references.
    spans, cores = image.spans, image.cores
    for region in range(len(target)):
        costs = candidates.values[region, COST, : candidates.counts[region]]
        for slot in range(len(costs)):
            if not is_free(spans, cores, candidates.nodes[region, slot], target):
                costs[slot] = candidates.bounds[region, slot] = np.inf
        candidates.least[region] = min(least_of(costs), pattern.missing_costs[region])
