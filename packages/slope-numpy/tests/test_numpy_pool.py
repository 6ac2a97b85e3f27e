"""When the pool keeps memory, and when it lets it go."""

import weakref

import numpy as np
import pytest

from slope_numpy import Pool, aligned_empty, poisoned_memory

MB = 1 << 20


class Block:
    def __init__(self, key):
        ALIVE.add(self)


ALIVE = weakref.WeakSet()


def use(pool, size):
    pool.give(size, size, pool.take(size, size, Block))


def test_it_stays_within_its_limit():
    pool = Pool(limit=10 * MB)
    for size in range(MB, MB + 50):
        use(pool, size)
        assert len(ALIVE) <= 10


def test_it_keeps_what_is_in_steady_use_but_not_every_size_that_it_has_seen():
    pool = Pool(limit=10_000 * MB)
    for size in (300, 310, 320):
        use(pool, size * MB)
    assert [type(pool.take(n * MB, n * MB, None)) for n in (300, 310, 320)] == [Block] * 3
    pool = Pool(limit=10_000 * MB)
    for size in range(100, 200):
        use(pool, size * MB)
        assert len(ALIVE) <= 4


def test_a_failed_allocation_gets_the_idle_memory():
    def scarce(key):
        if ALIVE:
            raise MemoryError
        return Block(key)

    pool = Pool(limit=10 * MB)
    use(pool, MB)
    held = pool.take("another", MB, scarce)
    with pytest.raises(MemoryError):
        pool.take("a third", MB, scarce)
    assert list(ALIVE) == [held]


def test_poisoned_memory_holds_nans():
    with poisoned_memory():
        assert np.isnan(aligned_empty((1000,), np.dtype(np.float32))).all()
