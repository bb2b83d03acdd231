import numpy as np
import pytest
from numba import njit

from napari_bpt_retrieval.engine.scanner import lanes
from napari_bpt_retrieval.engine.scanner.lanes import LANES


def every_operation(values, address, pairs, out):
    squares, dots = lanes.squares(address, pairs, 1, 3, 0), lanes.dots(address, pairs, 1, 3, 0)
    total = lanes.broadcast(2) - lanes.load(values, 3) * dots / 7
    total += lanes.root(squares) + lanes.smaller(1 - dots, 5) + lanes.larger(dots, 0)
    total += lanes.nibble_dots(address, pairs, 0, 3, 0) * (1 / 9)
    lanes.store(out, 1, total)
    bits = lanes.below(dots, 0)
    return lanes.lowest(total), lanes.first_lane(bits), lanes.first_lane(bits & (bits - 1))


def test_compiled_lanes_do_what_their_bodies_say():
    rng = np.random.default_rng(0)
    small, pairs = (
        rng.integers(-128, 128, 6 * LANES, np.int8),
        rng.integers(-99, 99, (4, 3, 2), "i2"),
    )
    inputs = rng.normal(size=99).astype("f4"), small.ctypes.data, pairs
    plain, compiled = np.zeros((2, LANES + 2), np.float32)
    least = njit(every_operation)(*inputs, compiled)
    assert least == pytest.approx(every_operation(*inputs, plain), rel=1e-5)
    assert compiled == pytest.approx(plain, abs=0.02)
