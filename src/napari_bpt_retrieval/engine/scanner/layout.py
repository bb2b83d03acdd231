"""Where a query's regions lie, and what it costs to depart from that (Eq. 6.7 to 6.9)."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Ints, Labels
from napari_bpt_retrieval.engine.kernels import inner_kernel
from napari_bpt_retrieval.engine.scanner.lanes import LANES

MISSING = -1
NOWHERE = np.ones(9)  # a place for a missing region

# The columns of a query's regions, which have ξ for their COST, and the rows of their candidates.
COST, ROW, COLUMN, SIZE = range(4)
_AXES = 4  # where those of a query region start
NO_AXIS = 1e-9  # keeps two round things from dividing by 0


class Pattern(NamedTuple):
    """A layout as kernels read it. Arrays by pose are filled up to whole vectors."""

    missing_costs: Doubles  # (k,)
    sizes: Doubles  # (k,)
    n_poses: int
    offsets: Doubles  # (k, k, 2, poses): down and across, from a reference to a region
    axes: NDArray[np.complex128]  # (k, 3, poses)
    offset_lanes: Floats  # the same two in single precision
    axis_lanes: Floats  # (k, 3, 2, poses)
    extent: float
    position_weight: float
    size_weight: float
    turn_weight: float  # times the position's weight
    relations: Doubles
    pair_cost: float
    disjoint: bool


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the query's regions lie, and what it costs to depart from that."""

    regions: Doubles  # (k, 10): ξ (infinite if required), row, column, size, axes
    poses: Doubles  # (n, 2, 2): the rotations and reflections to try
    position_weight: float  # ω_struct · ω_relpos
    size_weight: float  # ω_struct · (1 - ω_relpos)
    # A position error is the square of a distance in this unit, scaled with the query: parts may
    # shift a little, but not far. If 0, it is the papers' distance in the image's sides.
    extent: float
    disjoint: bool = True  # whether further targets share no leaf, or only are no repeats (6.6.7)
    turn_weight: float = 0.0  # how much a part that is not turned as the pose is adds to its ε_pos
    # (k, k, 2): the least and the most of the shorter outline that two regions may have in common.
    relations: Doubles | None = None
    relation_weight: float = 0.0  # what a region costs that breaks its relations to all the others

    @property
    def pair_cost(self) -> float:
        """What one broken relation adds to the sum over the regions."""
        return 0.0 if self.relations is None else 2 * self.relation_weight / (len(self.regions) - 1)

    def broken_relations(self, spans: Labels, present: Bools, contacts: Ints) -> Doubles:
        """Return the share of its relations that each region breaks, matched to these leaves."""
        assert self.relations is not None
        broken = np.zeros(len(spans))
        for one, other in itertools.combinations(np.flatnonzero(present).tolist(), 2):
            low, high = self.relations[one, other]
            share = shared_outline(contacts, spans[one], spans[other])
            broken[[one, other]] += not low <= share <= high
        return broken / (len(spans) - 1)

    @cached_property
    def pattern(self) -> Pattern:
        poses = np.resize(self.poses, (-(-len(self.poses) // LANES) * LANES, 2, 2))
        places = self.regions[:, ROW:SIZE]
        offsets = np.einsum("pij,abj->abip", poses, places - places[:, None], order="C")
        axes = _as_vectors(self.regions[:, _AXES:])[..., None]
        turns = (poses[:, 1, 1] + 1j * poses[:, 0, 1]) ** (2 + np.arange(axes.shape[1]))[:, None]
        posed = np.where(np.linalg.det(poses) < 0, axes.conj(), axes) * turns
        return Pattern(
            missing_costs=self.regions[:, COST].copy(),
            sizes=self.regions[:, SIZE].copy(),
            n_poses=len(self.poses),
            offsets=offsets,
            axes=np.asarray(posed, np.complex128),
            offset_lanes=offsets.astype(np.float32),
            axis_lanes=np.stack([posed.real, posed.imag], axis=2).astype(np.float32),
            extent=float(self.extent),
            position_weight=float(self.position_weight),
            size_weight=float(self.size_weight),
            turn_weight=float(self.position_weight * self.turn_weight),
            relations=np.zeros((0, 0, 2)) if self.relations is None else self.relations,
            pair_cost=float(self.pair_cost),
            disjoint=bool(self.disjoint),
        )

    def errors(
        self, places: Doubles, reference: int, pose: int, image_shape: Doubles
    ) -> tuple[Doubles, Doubles]:
        """Return ε_pos and ε_size of regions matched at `places`: row, column, size, axes."""
        query = self.regions[:, ROW:]
        scale = places[reference, 2] / query[reference, 2]
        offsets = (query[:, :2] - query[reference, :2]) @ self.poses[pose].T
        miss = places[:, :2] - places[reference, :2] - scale * offsets
        ratio = places[:, 2] / (scale * query[:, 2])
        unit = self.extent * scale if self.extent else image_shape
        error = np.hypot(*(miss / unit).T) ** (2 if self.extent else 1)
        if self.turn_weight:
            axes, wanted = _as_vectors(places[:, _AXES - ROW :]), self.pattern.axes[..., pose]
            misturns = np.reshape([*map(misturn, axes.flat, wanted.flat)], axes.shape)
            error += self.turn_weight * misturns.sum(axis=1)
        return error, np.maximum(ratio, 1 / ratio) - 1

    def best_fit(self, places: Doubles, present: Bools, image_shape: Doubles) -> tuple[int, int]:
        """Return the reference and the pose that suit the `present` ones of `places` best."""

        def cost(fit: tuple[int, int]) -> float:
            position, size = self.errors(places, *fit, image_shape)
            return float((self.position_weight * position + self.size_weight * size)[present].sum())

        fits = itertools.product(np.flatnonzero(present).tolist(), range(len(self.poses)))
        return min(fits, key=cost) if len(places) > 1 else (0, 0)


def _as_vectors(axes: Doubles) -> NDArray[np.complex128]:
    return axes[:, ::2] + 1j * axes[:, 1::2]


def poses_for(rotations: int, mirrored: bool) -> Doubles:
    """Return `rotations` even turns, starting with none, and the same again mirrored."""
    angles = 2 * np.pi * np.arange(rotations) / rotations
    cos, sin = np.cos(angles), np.sin(angles)
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    return np.ascontiguousarray(np.concatenate([turns, turns * [1, -1]]) if mirrored else turns)


@inner_kernel
def misturn(axis: complex, wanted: complex) -> float:
    """Return 1 - cos of the angle between two axes, as far as both are pronounced."""
    own, other = length_of(axis), length_of(wanted)
    dot = axis.real * wanted.real + axis.imag * wanted.imag
    return max(min(own, other) - dot / max(own, other, NO_AXIS), 0.0)


@inner_kernel
def length_of(vector: complex) -> float:
    return float(np.sqrt(vector.real**2 + vector.imag**2))  # `abs` takes ten times as long


@inner_kernel
def shared_outline(contacts: Ints, one: Labels, other: Labels) -> float:
    """Return the share of the shorter outline of two spans of leaves that lies between them."""
    # Each span has leaves in one tree alone. Trying every two trees spares the loop its branches.
    n_trees, lengths, shared, own_outline, other_outline = len(contacts) // 2, contacts[-1], 0, 0, 0
    start, stop, other_start, other_stop = one[0], one[1], other[0], other[1]
    for pair in range(n_trees**2):
        here, there = contacts[pair // n_trees], contacts[n_trees + pair // n_trees]
        near, far = contacts[pair % n_trees], contacts[n_trees + pair % n_trees]
        for at in range(len(lengths)):
            own_here = (start <= here[at]) & (here[at] < stop)
            own_there = (start <= there[at]) & (there[at] < stop)
            other_here = (other_start <= near[at]) & (near[at] < other_stop)
            other_there = (other_start <= far[at]) & (far[at] < other_stop)
            is_own, is_other = own_here ^ own_there, other_here ^ other_there
            own_outline += lengths[at] if is_own else 0
            other_outline += lengths[at] if is_other else 0
            shared += lengths[at] if is_own & is_other & (own_here ^ other_here) else 0
    return shared / max(min(own_outline, other_outline) / n_trees, 1)
