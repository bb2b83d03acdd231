"""The intervals hold the truth as often as they say, on simulated collections."""

import numpy as np
import pytest

from napari_bpt_retrieval.engine.checking.intervals import (
    FrameSample,
    Interval,
    add_scale_error,
    count_frames_to_halve,
    estimate_ratio,
    estimate_total,
)

DRAWS = 400
#: Frames, the spread of their true counts, the share of empty ones, recall, and wrong hits in each.
CASES = {
    "even": (200, 0.1, 0.0, 0.9, 0.5),
    "clustered": (200, 0.8, 0.0, 0.8, 1.0),
    "empty images": (300, 0.3, 0.6, 0.8, 0.3),
    "poor detector": (200, 0.4, 0.1, 0.25, 6.0),
    "nearly perfect": (200, 0.3, 0.0, 0.99, 0.02),
    "half checked": (24, 0.4, 0.0, 0.7, 1.0),
}


def collection(rng, size, spread, empty, recall, wrong):
    true = rng.poisson(10 * rng.lognormal(0, spread, size)) * (rng.random(size) >= empty)
    right = rng.binomial(true, recall)
    return true, right + rng.poisson(wrong, size), right


def checked(rng, true, found, right, count):
    """Draw frames one by one, more likely where more is found. Return them and those left."""
    appeal, left = found + found.mean() / 3, np.ones(len(true), bool)
    places, chances, usual = [], [], []
    for _ in range(count):
        own = appeal * left / appeal[left].sum()
        places.append(rng.choice(len(true), p=own))
        chances.append(own[places[-1]])
        usual.append(own @ own)
        left[places[-1]] = False
    counts = true[places], found[places], right[places]
    return FrameSample(np.array(chances), np.array(usual), *counts), left


def intervals(case, count):
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        true, found, right = collection(rng, *CASES[case])
        sample, left = checked(rng, true, found, right, count)
        yield {
            "total": (estimate_total(sample, found[left].sum()), true[left].sum()),
            "precision": (
                estimate_ratio(sample.right, sample.found, sample.chances),
                right.sum() / found.sum(),
            ),
            "recall": (
                estimate_ratio(sample.right, sample.true, sample.chances),
                right.sum() / true.sum(),
            ),
        }


@pytest.mark.parametrize("count", [4, 12])
@pytest.mark.parametrize("case", CASES)
def test_the_intervals_hold_the_truth(case, count):
    draws = list(intervals(case, count))
    for figure in "total", "precision", "recall":
        held = [got.low <= true <= got.high for got, true in (each[figure] for each in draws)]
        assert np.mean(held) >= 0.92, figure  # 95%, less three standard errors


@pytest.mark.parametrize("case", CASES)
def test_the_total_is_nearly_unbiased(case):
    ratios = [got.value / true for got, true in (each["total"] for each in intervals(case, 12))]
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)


def width(case, count):
    totals = (each["total"] for each in intervals(case, count))
    return np.median([got.high - got.low for got, _ in totals])


def test_a_better_detector_gives_a_narrower_interval():
    assert width("even", 12) < width("poor detector", 12) / 2


def test_the_advised_number_of_frames_about_halves_the_interval():
    more = count_frames_to_halve(np.full(8, 1 / 200))
    assert width("poor detector", 8 + more) / width("poor detector", 8) == pytest.approx(
        0.5, abs=0.1
    )


def test_an_uncertain_scale_widens_the_interval_as_an_independent_error():
    widened = add_scale_error(Interval(1000, 853, 1147), 0.1)
    assert widened == pytest.approx((1000, 755, 1245))
