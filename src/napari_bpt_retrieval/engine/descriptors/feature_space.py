"""Features together with their spread over a collection, for linear discriminants."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm

_MOST_AXES = 64  # of a sample's spread; the others lie under any penalty that is used
_LEAST_PENALTY = 1e-5  # for a sample in which all nodes are alike


def spread_of(rows: Doubles) -> Doubles:
    """Return the rows' mean, then the main axes of their spread, each as long as its σ."""
    mean = rows.sum(axis=0) / max(len(rows), 1)
    variances, axes = np.linalg.eigh((rows - mean).T @ (rows - mean) / max(len(rows), 1))
    return np.vstack([mean, (axes * np.sqrt(np.maximum(variances, 0))).T[-_MOST_AXES:]])


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Stored features side by side, in comparable units, and centred on the collection's mean."""

    units: Mapping[str, Doubles]  # by column, what 1 of each stored feature stands for
    spread: Doubles  # by `spread_of`, in those units
    gains: Doubles | float = 1.0  # 0 leaves a feature out
    least_penalty: float = _LEAST_PENALTY

    def place(self, features: Mapping[str, Doubles]) -> Doubles:
        """Return where stored features, a row or several, lie in this space."""
        scaled = np.hstack([features[name] * unit for name, unit in self.units.items()])
        return np.asarray((scaled - self.spread[0]) * self.gains, np.float64)

    def whitened(self, points: Doubles, shrinkage: float) -> Doubles:
        """Multiply by the inverse of the covariance plus `shrinkage` times its mean variance."""
        axes, penalty = self._axes, self._penalty(shrinkage)
        # Woodbury's identity, since there are fewer axes than features.
        shared = np.linalg.solve(axes @ axes.T + penalty * np.eye(len(axes)), axes @ points.T)
        return np.asarray((points - shared.T @ axes) / penalty, np.float64)

    def whitened_variance(self, shrinkage: float) -> float:
        """Return the mean of point · whitened(point) over the collection."""
        return float(np.sum(self._axes * self.whitened(self._axes, shrinkage)))

    def shortfall(self, direction: Doubles, point: Doubles) -> LinearTerm:
        """Return the term that says how far a node falls short of `point` along `direction`."""
        steps = direction * self.gains
        ends = np.cumsum([len(unit) for unit in self.units.values()])[:-1]
        parts = zip(self.units.items(), np.split(steps, ends), strict=True)
        level = float(direction @ point + steps @ self.spread[0])
        return LinearTerm({name: part * unit for (name, unit), part in parts}, level)

    @cached_property
    def _axes(self) -> Doubles:
        return np.asarray(self.spread[1:] * self.gains, np.float64)

    def _penalty(self, shrinkage: float) -> float:
        count = np.count_nonzero(np.broadcast_to(self.gains, self.spread.shape[1]))
        return max(shrinkage * float((self._axes**2).sum()) / count, self.least_penalty)
