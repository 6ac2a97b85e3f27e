"""The index algebra against NumPy."""

import numpy as np
import pytest

from slope_loops.indices import Digit, Space, strided, unravel


def evaluated(index, grid):
    def atom(a):
        return evaluated(a.inner, grid) // a.divisor % a.extent if type(a) is Digit else grid[a]

    return sum((k * atom(a) for a, k in index.terms), index.offset)


@pytest.mark.parametrize("seed", range(100))
def test_index_arithmetic(seed):
    rng = np.random.default_rng(seed)
    space = Space("i", tuple(rng.permutation([4, 6, 15]).tolist()))
    grid = dict(zip(space.loops, np.indices(space.extents), strict=True))
    index, wanted = space.position, np.arange(360).reshape(space.extents)
    for _ in range(3):
        shape = [[360], [2, 180], [8, 9, 5], [10, 6, 6], [3, 4, 30]][rng.integers(5)]
        strides = (rng.permutation(len(shape)) * 7 + rng.choice([-2, 1, 30])).tolist()
        places = np.unravel_index(wanted, shape)
        for at, expected in zip(unravel(index, shape), places, strict=True):
            assert (evaluated(at, grid) == expected).all()
        moved = strided(index, shape, strides) + 1000
        wanted = sum(at * k for at, k in zip(places, strides, strict=True)) + 1000
        assert moved.low <= wanted.min() <= wanted.max() <= moved.high
        index, wanted = divmod(moved, 360)[1], wanted % 360
        assert (evaluated(index, grid) == wanted).all()
