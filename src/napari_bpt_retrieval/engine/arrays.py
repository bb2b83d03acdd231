"""Names for the array types that the engine passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Bools = NDArray[np.bool_]
Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Labels = NDArray[np.integer[Any]]
Longs = NDArray[np.int64]

Overlaps = tuple[list[tuple[int, int]], list[tuple[int, int]]]
"""The bands that neighbouring tiles share, as (start, stop) in full-size rows, and in columns."""
