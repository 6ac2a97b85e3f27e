"""Tensors as Python objects: conversion, printing, mutation and aliasing."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

import slope
import slope.array_api
from slope.errors import DTypeError, MutationError, ShapeError, TracedValueError

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(
    ("data", "dtype", "want"),
    [
        (True, "bool", True),
        (3, "int64", 3),
        (0.5, "float32", 0.5),
        (1j, "complex64", 1j),
        ([], "float32", []),
        ([[], []], "float32", [[], []]),
        ([True, 2], "int64", [1, 2]),
        (((1, 2.5),), "float32", [[1, 2.5]]),
        (range(3), "int64", [0, 1, 2]),
        ([2**63 - 1, -(2**63)], "int64", [2**63 - 1, -(2**63)]),
        (np.float64(0.1), "float64", 0.1),
        (np.uint8(3), "uint8", 3),
        ([np.array([0.1]), np.array([0.2])], "float64", [[0.1], [0.2]]),
        (np.ones(1, ml_dtypes.bfloat16), "bfloat16", [1]),
        (torch.ones(1, dtype=torch.int16), "int16", [1]),
        ([slope.tensor(1), 2.5], "float32", [1, 2.5]),
        ([slope.tensor([1.0], slope.float64), [0.1]], "float64", [[1], [0.1]]),
    ],
    ids=repr,
)
def test_what_data_becomes(data, dtype, want):
    x = slope.tensor(data)
    assert (x.dtype.name, x.tolist(), x.shape) == (dtype, want, np.shape(want))


@pytest.mark.parametrize("dtype", [slope.float64, "float64", np.float64, np.dtype("float64")])
def test_a_requested_dtype_is_reached_directly(dtype):
    assert slope.tensor([0.1, 2**40 + 1], dtype=dtype, device="cpu").tolist() == [0.1, 2**40 + 1]


LAYOUTS = {
    "transposed": GRID.T,
    "fortran": np.asfortranarray(GRID),
    "backwards": GRID[::-1, ::-2],
    "broadcast": np.broadcast_to(GRID[0], (2, 4)),
    "big-endian": GRID.astype(">f4"),
    "big-endian integers": GRID.astype(">i2"),
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1),
    "a field": np.array([(1, 2.5), (3, 4.5)], "i1,f4")["f1"],
}


def test_arrays_of_any_layout(mode):
    arrays = list(LAYOUTS.values())
    results = mode(lambda xs: [slope.add(x, 1) for x in xs])(arrays)
    for array, result in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(result.numpy(), array + 1, strict=True)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ([[1, 2], [3]], ShapeError),
        ([1, [2]], ShapeError),
        ([slope.ones(2), 1.0], ShapeError),
        ("12", DTypeError),
        (b"12", DTypeError),
        (["1", "2"], DTypeError),
        ([1, None], DTypeError),
        (None, DTypeError),
        ({1: 2}, DTypeError),
        ({1}, DTypeError),
        (iter([1]), DTypeError),
        (np.array(["a"]), DTypeError),
        (np.array([1], object), DTypeError),
        (np.datetime64(1, "ns"), DTypeError),
        (np.ma.array([1], mask=[True]), DTypeError),
        (2**63, OverflowError),
        ([1, 2**63], OverflowError),
    ],
    ids=lambda item: type(item).__name__,
)
def test_data_that_is_refused(data, error):
    with pytest.raises(error):
        slope.tensor(data)


@pytest.mark.parametrize("scalar", [np.timedelta64(1, "ns"), np.str_("1"), np.void(b"1")], ids=repr)
def test_numpy_scalars_that_are_not_numbers(scalar):
    with pytest.raises(DTypeError):
        slope.add(slope.ones(2), scalar)


def test_python_numbers_from_tensors():
    x = slope.tensor([[2.5]])
    assert (x.item(), float(x), int(x), complex(x), bool(x)) == (2.5, 2.5, 2, 2.5, True)
    assert ("abc"[slope.tensor(1)], f"{x:.2f}") == ("b", "2.50")
    for convert in (bool, int, float, slope.Tensor.item):
        for size in (0, 2):
            with pytest.raises(ShapeError, match="one element"):
                convert(slope.ones(size))
    with pytest.raises(DTypeError, match="cannot serve as an int"):
        range(x)


@pytest.mark.parametrize("convert", [float, np.asarray, np.sin, slope.Tensor.numpy])
def test_a_conversion_that_would_lose_a_derivative_raises(convert):
    with pytest.raises(TracedValueError, match="detach"):
        slope.grad(lambda x: x * convert(x))(2.0)
    assert slope.grad(lambda x: x * convert(x.detach()))(0.0).item() == 0


def test_arguments_that_must_be_static_say_so():
    x = slope.ones(2)
    with pytest.raises(TracedValueError, match="static_argnames"):
        slope.jit(x.norm, backend="numpy")(3.0)
    for fn in (x.norm, lambda start: slope.arange(start, 5).sum()):
        with pytest.raises(TracedValueError, match="would lose the derivative"):
            slope.grad(fn)(3.0)


def test_a_traced_float_compares_with_other_types_like_a_float():
    assert slope.jit(lambda p: p * (p not in (None, "auto")), backend="numpy")(3.0).item() == 3


def test_the_sequence_protocol():
    x = slope.tensor(GRID)
    assert (len(x), x.size(), x.size(-1), x.dim(), x.numel()) == (3, (3, 4), 4, 2, 12)
    assert [row.tolist() for row in reversed(x)] == GRID[::-1].tolist()
    assert [row.tolist() for row in x] == GRID.tolist()
    assert (5 in x, 12 in x) == (True, False)
    for needs_a_dim in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            needs_a_dim(x.sum())


def test_operators_leave_other_types_their_turn():
    class Other:
        def __radd__(self, left):
            return "mine"

    x = slope.tensor([7])
    assert x + Other() == "mine"
    assert x not in [None, "a", object(), {}]
    assert {x: 1}[x] == 1
    assert [part.item() for part in divmod(x, -2)] == [-4, -1]
    with pytest.raises(TypeError):
        x - Other()


def test_repr():
    assert repr(slope.tensor(1.5)) == "tensor(1.5, dtype=float32)"
    assert repr(slope.eye(2).long()) == "tensor([[1, 0],\n        [0, 1]], dtype=int64)"
    assert repr(slope.ones(0, 3)) == "tensor([], shape=(0, 3), dtype=float32)"
    assert repr(slope.tensor([0.5], slope.bfloat16)) == "tensor([0.5], dtype=bfloat16)"
    assert len(repr(slope.ones(1000, 1000))) < 500
    seen = []
    slope.vmap(lambda x: seen.append(repr(x)) or x)(slope.ones(2, 3))
    assert seen == ["tensor(<traced: float32[3]>)"]


@pytest.mark.parametrize("dtype", ["bool", "uint64", "bfloat16", "float64", "complex64"])
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies(dtype, duplicate):
    for x in (slope.tensor(GRID, dtype).T, slope.tensor(1, dtype), slope.ones(0, 3, dtype=dtype)):
        before, y = x.tolist(), duplicate(x)
        assert (y.shape, y.dtype, y.tolist()) == (x.shape, x.dtype, before)
        y[...] = 0
        assert x.tolist() == before


def test_an_input_array_is_copied(mode):
    array = GRID.copy()
    results = slope.tensor(array), slope.reshape(array, 3, 4), mode(slope.clone)(array)
    array[:] = -1
    assert all(x.tolist() == GRID.tolist() for x in results)


def test_numpy_is_read_only(mode):
    x = mode(lambda x: x + 1)(slope.zeros(3))
    for array in (x.numpy(), np.asarray(x), x[1:].numpy()):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    np.array(x)[0] = 5
    assert x.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore::slope.errors.PortingWarning")
def test_assignment_changes_one_handle_only():
    x = slope.zeros(2, 2)
    same, array = x, x.numpy()
    others = [
        x.T,
        x[:],
        x.reshape(2, 2),
        x.detach(),
        x.to(x.dtype),
        x.contiguous(),
        slope.tensor(x),
    ]
    x[0, 1] = 5
    x[1] += 2
    assert same.tolist() == [[0, 5], [2, 2]]
    assert not any(other.any() for other in [array, *others])
    others[0][0] = 9
    x += 1
    assert (same.tolist(), x.tolist()) == ([[0, 5], [2, 2]], [[1, 6], [3, 3]])


def test_assigning_into_the_result_of_indexing_raises():
    x = slope.zeros(2, 2)
    for part in (x[0], x[:], x[[0]], x[x == 0], next(iter(x))):
        with pytest.raises(MutationError, match=r"x\[i, j\] = v"):
            part[0] = 1
    for fresh in (x[0].clone(), x[0] + 0, x.masked_select(x == 0), x.unique()):
        fresh[0] = 1
        assert fresh[0].item() == 1


TRANSFORMS = {
    "grad": slope.grad,
    "jit": lambda fn: slope.jit(fn, backend="numpy"),
    "vmap": lambda fn: lambda x: slope.vmap(fn)(x[None]),
    "jvp": lambda fn: lambda x: slope.jvp(fn, (x,), (x,)),
    "checkpoint": slope.checkpoint,
    "cond": lambda fn: lambda x: slope.cond(x[0] > 0, fn, fn, x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_assigning_into_an_argument_or_a_closure_raises(name):
    outer = slope.ones(2)

    def into(choose):
        def fn(x):
            choose(x)[0] = 5
            return x.sum()

        return TRANSFORMS[name](fn)(outer)

    for choose in (lambda x: x, lambda x: outer):
        with pytest.raises(MutationError, match=r"\.at\[index\]"):
            into(choose)
    into(slope.clone)
    assert outer.tolist() == [1, 1]


def test_assignment_is_differentiated(mode):
    def loss(x):
        y = slope.zeros(3)
        y[:2] = x * x
        before = y.sum()
        y[0] = 1
        y[2] += y[1] * x[0]
        return before + y.sum()

    value, gradient = mode(slope.value_and_grad(loss))(slope.tensor([2.0, 3.0]))
    assert (value.item(), gradient.tolist()) == (41, [13, 24])


@pytest.mark.parametrize("wrapper", [slope.tensor, slope.array_api.asarray])
@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<"])
def test_an_in_place_operator_updates_an_array(symbol, wrapper):
    start = np.array([[7, 2], [3, 5]], float if symbol == "/" else int)
    names = {"array": start.copy(), "expected": start.copy(), "x": wrapper(start), "same": start}
    original = names["array"]
    exec(f"plain = array {symbol} x; array {symbol}= x; expected {symbol}= same", names)
    assert names["array"] is original
    assert original.tolist() == names["expected"].tolist() == np.asarray(names["plain"]).tolist()
    assert type(names["plain"]) is type(names["x"])


def test_an_array_takes_a_float_from_jit_whole_and_refuses_a_traced_tensor():
    total = original = np.zeros(1)
    total += slope.jit(lambda rate: rate, "numpy")(0.1)
    assert total is original and total[0] == 0.1

    def add_into(x):
        array = np.zeros(())
        array += x
        return array

    for transform in slope.jit, slope.grad:
        with pytest.raises(TracedValueError, match=r"Write a = a \+ x"):
            transform(add_into)(slope.ones(()))


NUMPY_CALLS = """
    sum(x); sum(x, axis=0, keepdims=True); prod(x); mean(x, 1); max(x); min(x, axis=0); std(x);
    var(x, ddof=1); any(x); all(a=x); size(x); size(x, 1); nonzero(x); argwhere(x); imag(x);
    moveaxis(x, 0, 1); squeeze(x[:1], axis=0); unstack(x); block([[x, x]]); result_type(x);
    array_str(x); concatenate([x, x]); linalg.norm(x); add(x, x); multiply(ones(4), x)
"""


@pytest.mark.parametrize("call", [call.strip() for call in NUMPY_CALLS.split(";")])
def test_numpys_functions_take_a_tensor_as_an_array(call):
    got, expected = (eval(call, {**vars(np), "x": x}) for x in (slope.tensor(GRID), GRID))
    assert type(got) is type(expected)
    np.testing.assert_equal(got, expected)


def test_numpys_functions_on_a_traced_tensor():
    x = slope.tensor(GRID)
    flipped, shape = slope.jit(lambda x: (np.flip(np.squeeze(x[None])), np.shape(x)), "numpy")(x)
    assert (flipped.tolist(), shape) == (np.flip(GRID).tolist(), (3, 4))
    for f in np.sum, lambda x: np.array_equal(x, x):
        with pytest.raises(TracedValueError, match="Converting to NumPy"):
            slope.jit(lambda x, f=f: f(x))(x)
