"""Moments of regions up to the fourth order, with a position written z = column + i·row."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Ints
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree.partition import Partition

# The columns of `central_moments`. Cpq is the mean of z^p · conj(z)^q about the centroid.
ROW, COLUMN, C11, C20_REAL, C20_IMAGINARY, C21, C30, C22, C31, C40 = range(10)
_C30_REAL, _C30_IMAGINARY, _C40_REAL, _C40_IMAGINARY = range(10, 14)
_ORDER = 5


def raw_moments(partition: Partition) -> Doubles:
    """Total row^p · column^q over each region, for p + q < 5: (n_regions, 25).

    These add up over regions. The last two columns, unused otherwise, carry the origin.
    """
    sums = np.zeros((partition.count, _ORDER, _ORDER))
    # About the image's middle, the powers stay small enough to subtract later.
    middle_row, middle_column = (side // 2 for side in partition.labels.shape)
    columns = np.arange(partition.labels.shape[1], dtype=np.float64) - middle_column
    totals = np.zeros((len(columns) + 1, _ORDER))
    totals[1:] = np.cumsum(columns[:, None] ** np.arange(_ORDER), axis=0)
    _add_run_moments(partition.runs, totals, middle_row, sums)
    sums[:, 4, 3], sums[:, 4, 4] = sums[:, 0, 0] * middle_row, sums[:, 0, 0] * middle_column
    return sums.reshape(len(sums), _ORDER**2)


def central_moments(raw: Doubles) -> Doubles:
    """Turn sums of `raw_moments` into the columns named above. C21 to C40 are absolute values."""
    m = (raw / raw[:, :1]).T.reshape(_ORDER, _ORDER, len(raw))
    y, x = m[1, 0], m[0, 1]
    yy, xx, xy = m[2, 0] - y * y, m[0, 2] - x * x, m[1, 1] - x * y
    yyy, xxx = m[3, 0] - y * (3 * yy + y * y), m[0, 3] - x * (3 * xx + x * x)
    yyx = m[2, 1] - x * (yy + y * y) - 2 * y * xy
    yxx = m[1, 2] - y * (xx + x * x) - 2 * x * xy
    yyyy = m[4, 0] - y * (4 * yyy + y * (6 * yy + y * y))
    xxxx = m[0, 4] - x * (4 * xxx + x * (6 * xx + x * x))
    yyyx = m[3, 1] - x * m[3, 0] - 3 * y * (yyx + y * xy)
    yxxx = m[1, 3] - y * m[0, 3] - 3 * x * (yxx + x * xy)
    yyxx = m[2, 2] - 2 * (y * yxx + x * yyx) - y * y * xx - x * x * yy - x * y * (4 * xy + x * y)
    c30, c40 = (xxx - 3 * yyx, 3 * yxx - yyy), (xxxx - 6 * yyxx + yyyy, 4 * (yxxx - yyyx))
    pixel = 1 / 6  # a pixel's own spread, so that no region has size 0
    return np.column_stack(
        [
            y + m[4, 3],
            x + m[4, 4],
            np.maximum(xx + yy, 0) + pixel,
            xx - yy,
            2 * xy,
            np.hypot(xxx + yyx, yxx + yyy),
            np.hypot(*c30),
            np.abs(xxxx + 2 * yyxx + yyyy),
            np.hypot(xxxx - yyyy, 2 * (yxxx + yyyx)),
            np.hypot(*c40),
            *c30,
            *c40,
        ]
    )


def elongation(moments: Doubles) -> Doubles:
    """Return (λ1 - λ2) / (λ1 + λ2) from rows of `central_moments`."""
    return np.hypot(moments[:, C20_REAL], moments[:, C20_IMAGINARY]) / moments[:, C11]


def axes(moments: Doubles) -> Doubles:
    """Return which way each region's two, three and four corners point, as three plane vectors.

    Turning a region turns these two, three and four times as far. A disc's are all 0.
    """
    spread = moments[:, [C11]]
    return np.hstack(
        [
            moments[:, [C20_REAL, C20_IMAGINARY]] / spread,
            moments[:, [_C30_REAL, _C30_IMAGINARY]] / (2 * spread**1.5),
            moments[:, [_C40_REAL, _C40_IMAGINARY]] / (moments[:, [C22]] + 0.1),
        ]
    )


def filling(moments: Doubles, area: Doubles) -> Doubles:
    """Return each area over that of the ellipse with the same moments: 1 for an ellipse."""
    ellipse = 2 * np.pi * moments[:, C11] * np.sqrt(1 - np.minimum(elongation(moments), 0.999) ** 2)
    return np.asarray(np.minimum(area / ellipse, 1.05), np.float64)


@kernel
def _add_run_moments(runs: Ints, totals: Doubles, middle_row: int, sums: Doubles) -> None:
    for run in range(len(runs)):
        region, y, start, end = runs[run, 0], runs[run, 1] - middle_row, runs[run, 2], runs[run, 3]
        power = 1.0
        for p in range(_ORDER):
            for q in range(_ORDER - p):
                sums[region, p, q] += power * (totals[end, q] - totals[start, q])
            power *= y
