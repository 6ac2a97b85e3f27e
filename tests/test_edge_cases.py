"""Small inputs of kinds that array libraries are known to get wrong."""

import math

import numpy as np
import pytest
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import grad, tensor
from slope.nn import functional as F

INF = math.inf


def total(f):
    return grad(lambda *args: f(*args).sum())


def attend(v, qk, mask):
    return F.scaled_dot_product_attention(qk, qk, v, attn_mask=mask)


def write_twice(v, at):
    return slope.zeros(2).at[at].set(v)


def floats(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


ATTENTION = [[2.0], [4.0]], [[0.0], [0.0]], [[True, True], [False, False]]

# The function, its arguments and the right value.
CASES = {
    "power at a zero base": (total(slope.pow), (0.0, [0.0, 1.0, 3.0]), 1),
    "integer power at a zero base": (total(slope.pow), (0.0, [0, 1, 3]), 1),
    "power of zero": (total(lambda b, x: x**b), ([2.0, 2.0], [0.0, 3.0]), [0, 9.88751]),
    "tied maximum": (grad(slope.maximum, (0, 1)), (3.0, 3.0), (0.5, 0.5)),
    "tied max": (grad(slope.max), ([3.0, 1.0, 3.0],), [0.5, 0, 0.5]),
    "norm at the origin": (grad(lambda x: x.norm() ** 2), ([0.0, 0.0, 0.0],), [0, 0, 0]),
    "prod with a zero": (grad(slope.prod), ([4.0, 0.0, 5.0],), [0, 20, 0]),
    "prod with two zeros": (grad(slope.prod), ([0.0, 5.0, 0.0],), [0, 0, 0]),
    "cumprod with a zero": (total(lambda x: x.cumprod(0)), ([4.0, 0.0, 5.0],), [1, 24, 0]),
    "logsumexp": (lambda x: x.logsumexp(1), ([[-INF, -INF], [0.0, 0.0]],), [-INF, 0.693147]),
    "masked attention": (attend, ATTENTION, [[3], [0]]),
    "masked attention's gradient": (
        grad(lambda *args: attend(*args)[0, 0], (0, 1)),
        ATTENTION,
        ([[0.5], [0.5]], [[0], [0]]),
    ),
    "logsigmoid": (lambda x: grad(F.logsigmoid)(x), (0.0,), 0.5),
    "logsigmoid twice": (lambda x: grad(grad(F.logsigmoid))(x), (0.0,), -0.25),
    "stepped slice": (total(lambda x: 5 * x[0::2]), ([1.0, 2.0],), [5, 0]),
    "reversed stepped slice": (total(lambda x: 5 * x[::-2]), ([1.0, 2.0],), [0, 5]),
    "grouped, strided conv": (
        total(lambda w, x: F.conv1d(x, w, stride=2, groups=2)),
        (floats(2, 1, 2), floats(1, 2, 5)),
        [[[2, 4]], [[12, 14]]],
    ),
    "mixed indexing": (
        lambda x: x[:, [1], :, 0],
        (floats(2, 3, 4, 5),),
        floats(2, 3, 4, 5)[:, 1, :, 0].reshape(1, 2, 4),
    ),
    "duplicate writes": (write_twice, ([5.0, 7.0], [0, 0]), [7, 0]),
    "duplicate writes' gradient": (total(write_twice), ([5.0, 7.0], [0, 0]), [0, 1]),
    "empty dot": (slope.matmul, (floats(0), floats(0)), 0),
    "empty matmul": (lambda a, b: slope.ones(1, 2) + a @ b, (floats(1, 0), floats(0, 2)), [[1, 1]]),
    "promotion": (slope.add, (np.uint8([200]), np.array(100, np.int32)), [300]),
    "integer division": (lambda a, b: (a // b, a % b), ([-9, 9], [4, -4]), ([-3, -3], [3, -3])),
    "nested derivatives": (grad(lambda x: grad(lambda y: x * y)(x)), (3.0,), 1),
}


@pytest.mark.filterwarnings("ignore::slope.errors.PortingWarning")
def test_values(mode):
    inputs = {name: list(map(tensor, args)) for name, (_, args, _) in CASES.items()}
    got = mode(lambda xs: {name: CASES[name][0](*args) for name, args in xs.items()})(inputs)
    assert_close(got, {name: expected for name, (_, _, expected) in CASES.items()})
    assert got["promotion"].dtype is slope.int32


def test_vmap_sizes_must_agree(mode):
    with pytest.raises(ValueError, match="one size"):
        mode(slope.vmap(slope.add))(slope.ones(3, 1), slope.ones(1, 2))


def test_a_mask_of_the_wrong_length(mode):
    for f in lambda x, mask: x[mask], lambda x, mask: x.at[mask].set(0.0):
        with pytest.raises(IndexError):
            mode(f)(slope.ones(3), tensor([True, False]))


def test_equal_static_values_of_other_types_or_bits_are_traced_apart(backend):
    f = slope.jit(lambda value: repr(value), static_argnames="value")
    values = [1, 1.0, True, (1,), (1.0,), (True,), 0.0, -0.0]
    assert list(map(f, values)) == list(map(repr, values))


def test_a_later_call_keeps_earlier_results(mode):
    f = mode(lambda x: 2 * x)
    results = [f(tensor([x])) for x in (1.0, 2.0, 3.0, 4.0)]
    assert [y.item() for y in results] == [2, 4, 6, 8]


def test_arguments_are_not_frozen(mode):
    f = mode(lambda n: 10 + n)
    for kind in int, float, tensor:
        assert [int(f(kind(n))) for n in range(4)] == [10, 11, 12, 13]
