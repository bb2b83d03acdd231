"""Features together with their spread over the examples' images, for linear discriminants."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm

_MOST_AXES = 64  # of a sample's spread; the others lie under the penalty


def spread_of(rows: Doubles) -> Doubles:
    """Return the rows' mean, then the main axes of their spread, each as long as its σ."""
    mean = rows.sum(axis=0) / max(len(rows), 1)
    return np.vstack([mean, _main_axes((rows - mean) / np.sqrt(max(len(rows), 1)))])


def _main_axes(rows: Doubles) -> Doubles:
    """Return at most _MOST_AXES rows at right angles, with the same sum of outer products."""
    if len(rows) < rows.shape[1]:
        return np.asarray(np.linalg.eigh(rows @ rows.T)[1].T[-_MOST_AXES:] @ rows, np.float64)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    return np.asarray((axes * np.sqrt(np.maximum(variances, 0))).T[-_MOST_AXES:], np.float64)


@lru_cache(maxsize=8)  # a fit makes the same space for each fold of its marks
def _recall_main_axes(rows: bytes, shape: tuple[int, ...]) -> Doubles:
    return _main_axes(np.frombuffer(rows).reshape(shape))


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Stored features side by side, in comparable units, and centred on a sample's mean.

    One image says little about a covariance. So a penalty is added to it in every direction: the
    features' mean variance, or `least_variance` where the image is nearly uniform.
    """

    units: Mapping[str, Doubles]  # by column, what 1 of each stored feature stands for
    spread: Doubles  # by `spread_of`, in those units
    least_variance: float
    gains: Doubles | float = 1.0  # 0 leaves a feature out

    def place(self, features: Mapping[str, Doubles]) -> Doubles:
        """Return where stored features, a row or several, lie in this space."""
        scaled = np.hstack([features[name] * unit for name, unit in self.units.items()])
        return np.asarray((scaled - self.spread[0]) * self.gains, np.float64)

    def whiten(self, points: Doubles) -> Doubles:
        """Multiply by the inverse square root of the covariance."""
        axes, variances, penalty = self._covariance
        totals = variances + penalty
        shares = 1 / (totals + np.sqrt(penalty * totals))
        return np.asarray((points - (points @ axes.T * shares) @ axes) / np.sqrt(penalty))

    @property
    def radius(self) -> float:
        """The usual length of a sphered point."""
        _, variances, penalty = self._covariance
        return float(np.sqrt(max(np.sum(variances / (variances + penalty)), 1)))

    def shortfall(self, direction: Doubles, point: Doubles) -> LinearTerm:
        """Return the term that says how far a node falls short of `point` along `direction`."""
        steps = direction * self.gains
        ends = np.cumsum([len(unit) for unit in self.units.values()])[:-1]
        parts = zip(self.units.items(), np.split(steps, ends), strict=True)
        level = float(direction @ point + steps @ self.spread[0])
        return LinearTerm({name: part * unit for (name, unit), part in parts}, level)

    @cached_property
    def _covariance(self) -> tuple[Doubles, Doubles, float]:
        """Its axes, the variance along each, and the penalty."""
        rows = self.spread[1:] * self.gains
        axes = _recall_main_axes(rows.tobytes(), rows.shape)
        variances = np.square(axes).sum(axis=1)
        count = np.count_nonzero(np.broadcast_to(self.gains, self.spread.shape[1]))
        return axes, variances, max(float(variances.sum()) / count, self.least_variance)
