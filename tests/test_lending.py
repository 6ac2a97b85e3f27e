"""What a front end shares with Slope: memory, a seed, and weights that last."""

import numpy as np
import pytest

import slope
from slope import extend
from slope.errors import DonatedError, TracedValueError, TransformError
from slope.testing import assert_close


def test_borrowed_memory_is_read_in_place_and_never_written(backend):
    memory = np.arange(6, dtype=np.float32)
    double = slope.jit(lambda x: x * 2, donate_argnums=0)
    for first in 0, 7:
        memory[0] = first
        result = double(extend.borrow(memory.ctypes.data, (2, 3), slope.float32))
        assert result.tolist() == [[2 * first, 2, 4], [6, 8, 10]]
        assert memory.tolist() == [first, 1, 2, 3, 4, 5]


def test_a_surrendered_array_is_shared_with_nothing(backend):
    x = slope.arange(6.0).reshape(2, 3)
    same, turned, first, second = slope.jit(lambda x: (x, x.T, x + 1, x + 1))(x)
    for result in same, turned, first:
        array = extend.surrender(result)
        assert array.flags.c_contiguous
        array[...] = -1
    assert (x.tolist(), second.tolist()) == ([[0, 1, 2], [3, 4, 5]], [[1, 2, 3], [4, 5, 6]])
    with pytest.raises(DonatedError):
        first.sum()
    with pytest.raises(TracedValueError, match="no memory"):
        slope.jit(extend.surrender)(x)


def test_a_seed_of_its_own_leaves_the_stream_alone(backend):
    @slope.jit
    def draw(seed):
        with extend.seeded(seed):
            return slope.rand(4), slope.rand(4)

    slope.manual_seed(3)
    wanted = slope.rand(4), slope.rand(4)
    slope.manual_seed(3)
    assert_close(draw(slope.tensor(3, slope.uint64)), wanted)
    assert (draw(slope.tensor(4, slope.uint64))[0] != wanted[0]).all()
    assert_close(slope.rand(4), wanted[0])
    with pytest.raises(TransformError, match="0-d uint64"):
        draw(slope.tensor(3))


def test_lasting_changes_no_result(mode):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 9, 20)), rng.standard_normal((33, 20))

    def total(layer, x):
        layer = slope.lasting(layer)
        return (x @ layer["weight"].T + layer["bias"]).sum()

    run = mode(slope.vmap(slope.value_and_grad(total), in_dims=(None, 0)))
    for weight in w, w + 1:
        totals, grads = run({"weight": slope.tensor(weight), "bias": 1.0}, slope.tensor(x))
        np.testing.assert_allclose(totals.numpy(), (x @ weight.T + 1).sum((1, 2)))
        np.testing.assert_allclose(grads["weight"].numpy(), x.sum(1, keepdims=True).repeat(33, 1))
