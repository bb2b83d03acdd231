import numpy as np
import pytest

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.selection import OverlapRule


def random_labels(rng, shape):
    labels = np.zeros(shape, np.uint8)
    corner = rng.integers(0, np.subtract(shape, 3))
    labels[tuple(slice(at, at + rng.integers(2, 6)) for at in corner)] = rng.integers(1, 4)
    return labels * (rng.random(shape) < 0.9)


@pytest.mark.parametrize("shape", [(9,), (8, 9), (6, 7, 8)])
def test_masks_agree_with_whole_arrays_in_any_number_of_axes(shape):
    rng, whole = np.random.default_rng(0), (0,) * len(shape) + shape
    for _ in range(50):
        one, other = random_labels(rng, shape), random_labels(rng, shape)
        first, second = Mask.around(one), Mask.around(other)
        assert np.array_equal(first.within(whole), one)
        assert first.overlap(second) == np.logical_and(one, other).sum()
        assert np.array_equal(first.without([second]).within(whole), one * (other == 0))


def test_a_mask_repeats_what_it_mostly_lies_in_or_holds():
    def bar(start, stop):
        return Mask((start, stop), np.ones(stop - start, np.uint8))

    repeats = OverlapRule().repeats
    assert repeats(bar(0, 10), [bar(5, 40)])
    assert repeats(bar(0, 40), [bar(5, 10)])
    assert repeats(bar(10, 20), [bar(0, 13), bar(17, 30)])
    assert not repeats(bar(0, 10), [bar(6, 40)])
