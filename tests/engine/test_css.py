"""The worked values are those of Garrido's thesis, Tables 6.1 to 6.3."""

import numpy as np
import pytest
from drawn import box, disc

from napari_bpt_retrieval.engine.descriptors import css

QUERY = [(0.00, 0.70), (0.75, 0.50), (0.57, 0.20), (0.48, 0.10)]
TARGET = [(0.00, 0.78), (0.80, 0.63), (0.50, 0.19)]


def padded(peaks):
    return np.pad(np.array(peaks, np.float32).reshape(-1, 2), ((0, 10 - len(peaks)), (0, 0)))


def cost(one, other, mirrored=False):
    return css.css_costs(one, other[None], np.array([0]), mirrored)[0]


def shape_of(mask):
    first = tuple(np.argwhere(mask)[0].tolist())
    return css.contour_shape(css.outer_contour(mask.astype(np.int32), 1, 2, first))


def test_table_6_1():
    places = [137, 34, 194, 139, 35, 239, 88, 125, 155, 227]
    passes = [1350, 1011, 253, 239, 233, 225, 159, 93, 32, 10]
    positions, heights = css.normalise_peaks(np.column_stack([places, passes]).astype(float)).T
    wanted = [0, 0.597, 0.226, 0.011, 0.601, 0.398, 0.808, 0.953, 0.070, 0.351]
    assert positions == pytest.approx(wanted, abs=0.005)
    wanted = [0.745, 0.648, 0.333, 0.324, 0.320, 0.315, 0.267, 0.206, 0.123, 0.070]
    assert heights == pytest.approx(wanted, abs=0.001)


def test_table_6_3():
    query, target = padded(QUERY), padded(TARGET)
    totals = [css.rotation_cost(query, target, 0, second, 1.0, np.inf) for second in (0, 1)]
    assert totals == pytest.approx([0.39, 1.46], abs=0.01)
    assert cost(query, target) == pytest.approx(totals[0], abs=1e-6)


def test_height_differences_never_exceed_the_cost_which_is_symmetric():
    rng = np.random.default_rng(0)
    lists = [rng.random((rng.integers(11), 2)) * (256, 2000) + (0, 10) for _ in range(60)]
    peaks = np.array([css.normalise_peaks(each) for each in lists])
    costs = np.array([css.css_costs(one, peaks, np.arange(60), True) for one in peaks])
    assert (np.array([css.height_bounds(one, peaks) for one in peaks]) <= costs + 1e-6).all()
    assert np.allclose(costs, costs.T, atol=1e-6)
    assert not costs.diagonal().any()


def test_a_mirror_image_matches_only_when_asked():
    query = padded(QUERY)
    mirror = padded([(-place % 1, height) for place, height in QUERY])
    assert cost(query, mirror, mirrored=True) == pytest.approx(0, abs=1e-6)
    assert cost(query, mirror) > 0.5


def test_each_concavity_is_one_peak():
    square = box((60, 80), 40, 40)
    peaks, circularity = shape_of(square)
    assert not peaks.any()
    assert circularity == pytest.approx(16, rel=0.03)
    peaks = shape_of(square & ~disc((60, 120), 25) & ~disc((60, 40), 14))[0]
    assert np.count_nonzero(peaks[:, 1] > 0.25) == 2
    assert peaks[1, 0] == pytest.approx(0.5, abs=0.02)


def test_a_contour_longer_than_its_first_buffer_is_traced_whole():
    comb = np.zeros((40, 41), np.int32)
    comb[0], comb[:, ::2] = 1, 1
    sides = sum(np.count_nonzero(np.diff(np.pad(comb, 1), axis=axis)) for axis in (0, 1))
    assert len(css.outer_contour(comb, 1, 2, (0, 0))) == sides
