import gc
import weakref

import numpy as np

from napari_bpt_retrieval.engine.cache import Cache

MEGABYTE = 10**6


def counted(cache, calls):
    def make(number):
        calls.append(number)
        return np.zeros(MEGABYTE, np.uint8)

    return cache.memoize(make)


def test_functions_share_one_bound_and_the_least_recently_used_value_goes():
    cache, calls = Cache(int(3.5 * MEGABYTE)), []
    one, other = counted(cache, calls), counted(cache, calls)
    first = one(1)
    other(2), other(3)
    assert one(1) is first
    other(4)
    one(1), other(3), other(4), other(2)
    assert calls == [1, 2, 3, 4, 2]


def test_what_is_kept_never_exceeds_the_capacity():
    random, cache = np.random.default_rng(0), Cache(5 * MEGABYTE)
    make, alive = cache.memoize(lambda size: np.zeros(size, np.uint8)), {}
    for size in random.integers(1, 30, 300) * 50_000:
        alive[size] = weakref.ref(make(size))
        assert sum(size for size, kept in alive.items() if kept() is not None) <= 5 * MEGABYTE
    assert alive[size]() is not None


def test_values_go_with_their_function():
    cache = Cache()
    make = counted(cache, [])
    kept = weakref.ref(make(1))
    del make
    gc.collect()
    assert kept() is None


def test_a_pass_over_many_large_values_leaves_the_small_ones():
    cache, calls = Cache(10 * MEGABYTE), []
    small, large = cache.memoize(lambda number: calls.append(number)), counted(cache, [])
    for number in [*range(30), *range(30)]:
        small(number), large(number)
    assert calls == [*range(30)]


def test_small_values_too_are_bounded():
    cache = Cache(10 * MEGABYTE)
    make = cache.memoize(lambda number: np.zeros(1000, np.uint8))
    alive = [weakref.ref(make(number)) for number in range(20_000)]
    assert 0 < sum(each() is not None for each in alive) <= 10 * MEGABYTE / 1000
