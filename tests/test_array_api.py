"""The Array type of slope.array_api: conversion, assignment, transforms and inspection."""

import array
import copy
import importlib.metadata
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest

import slope
import slope.array_api as xp
from slope import nn, optim
from slope.errors import DeviceError, DTypeError, MutationError, ShapeError

IN_PLACE = "add sub mul floordiv mod pow matmul and or xor lshift rshift truediv"


def listed(x):
    assert type(x) is xp.Array
    return np.asarray(x).tolist()


def test_the_namespace_is_found_but_not_imported_with_slope():
    (entry,) = importlib.metadata.entry_points(group="array_api", name="slope")
    x = xp.ones(1)
    assert entry.load() is x.__array_namespace__() is xp
    assert x.__array_namespace__(api_version=xp.__array_api_version__) is xp
    with pytest.raises(ValueError, match=r"2024\.12"):
        x.__array_namespace__(api_version="2030.12")
    script = """if True:
        import sys, slope
        assert "slope.array_api" not in sys.modules
        import slope.array_api
        assert "numpy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_public_names_are_those_listed():
    assert {name for name in vars(xp) if name[0] != "_"} == {n for n in xp.__all__ if n[0] != "_"}


def test_attributes_and_python_numbers():
    x = xp.asarray([[1, 2, 3], [4, 5, 6]])
    assert (x.shape, x.size, x.ndim, x.dtype, x.device, len(x)) == (
        (2, 3),
        6,
        2,
        xp.int64,
        "cpu",
        2,
    )
    assert [listed(row) for row in x] == [[1, 2, 3], [4, 5, 6]] and 5 in x and 7 not in x
    two = x[0, 1]
    assert (bool(two), int(two), float(two), complex(two), "abc"[two]) == (True, 2, 2, 2, "c")
    assert f"{two:03d} {two}" == "002 Array(2, dtype=int64)"
    assert repr(x) == "Array([[1, 2, 3],\n       [4, 5, 6]], dtype=int64)"


def test_conversion_shares_memory_but_not_assignments():
    tensor = slope.arange(3.0)
    x = xp.asarray(tensor, copy=False)
    back = slope.tensor(x)
    assert type(back) is slope.Tensor
    assert np.shares_memory(tensor.numpy(), np.asarray(x))
    assert np.shares_memory(tensor.numpy(), back.numpy())
    x[0] = 7
    assert (listed(x), tensor.tolist(), back.tolist()) == ([7, 1, 2], [0, 1, 2], [0, 1, 2])


def test_the_copy_keyword():
    x = xp.zeros(2)
    assert xp.asarray(x) is xp.asarray(x, copy=False) is xp.astype(x, x.dtype, copy=False) is x
    copies = [xp.asarray(x, copy=True), xp.astype(x, x.dtype), xp.from_dlpack(x, copy=False)]
    copies += [copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x[0] = 1
    assert list(map(listed, copies)) == [[0, 0]] * 6
    for source, dtype in (x, xp.float64), (np.zeros(2), None), ([1], None):
        with pytest.raises(ValueError, match="copy=False"):
            xp.asarray(source, dtype=dtype, copy=False)


def test_other_data_is_copied():
    source = array.array("h", [1, 2])
    x = xp.asarray(source)
    source[0] = 9
    assert (listed(x), x.dtype) == ([1, 2], xp.int16)
    assert listed(xp.asarray([x, [x[1], 5]])) == [[1, 2], [2, 5]]
    assert np.from_dlpack(x).tolist() == listed(xp.from_dlpack(np.array([1, 2])))


def test_operators_give_arrays_and_slopes_ops_give_tensors():
    x = xp.asarray([1.0, 2.0])
    for other in slope.ones(2), np.ones(2), np.float32(1), [1, 1]:
        assert listed(other + x) == listed(x + other) == [2, 3]
    for out in slope.max(slope.ones(2), x), slope.arange(3.0)[xp.asarray([1, 2])], nn.ReLU()(x):
        assert type(out) is slope.Tensor and out.tolist() == [1, 2]
    with pytest.raises(TypeError, match="unsupported operand"):
        x += None


@pytest.mark.parametrize("name", IN_PLACE.split())
def test_an_in_place_operator_changes_that_array_alone(name):
    start = np.array([[5, 6], [7, 8]], "float32" if name == "truediv" else "int32")
    x = xp.asarray(start)
    row, other = x[0], [[1, 2], [2, 1]]
    assert getattr(operator, f"i{name}")(x, xp.asarray(other)) is x
    assert listed(x) == getattr(operator, f"__{name}__")(start, np.array(other)).tolist()
    assert (x.dtype.name, listed(row)) == (start.dtype.name, [5, 6])


def test_an_in_place_operator_keeps_the_shape_and_the_kind():
    x = xp.asarray([1, 2])
    with pytest.raises(DTypeError, match="x = x / y"):
        x /= 2
    with pytest.raises(ShapeError, match=r"\(2,\) to \(3, 2\)"):
        x += xp.ones((3, 2), dtype=x.dtype)
    assert listed(x) == [1, 2]


def test_assignment():
    x = xp.zeros((2, 2))
    x[0, :] = xp.asarray([1.0, 2.0])
    x[x == 0] = 5
    x[1, 1] += 1
    x[xp.zeros(0, dtype=xp.bool)] = 9
    row = x[0]
    row[0] = -1
    assert (listed(x), listed(row)) == ([[1, 2], [5, 6]], [-1, 2])


def test_a_transform_changes_only_its_own_arrays(mode):
    def doubled(x):
        x = xp.asarray(x, copy=True)
        x *= 2
        x[0] = 0
        return xp.sum(x)

    outer = xp.ones(2)
    assert listed(mode(slope.grad(doubled))(outer)) == [0, 2]
    for change in lambda x: operator.iadd(x, 1), lambda x: operator.iadd(outer, x):
        with pytest.raises(MutationError, match="copy=True"):
            mode(slope.vmap(change))(xp.ones((3, 2)))
    assert listed(outer) == [1, 1]


def test_derivatives_come_back_as_arrays():
    x, cubes = xp.asarray([1.0, 2.0]), lambda x: xp.sum(x**3)
    value, gradients = slope.value_and_grad(lambda d: cubes(d["x"]))({"x": x})
    assert (listed(value), listed(gradients["x"])) == (9, [3, 12])
    assert listed(slope.hessian(cubes)(x)) == [[6, 0], [0, 12]]
    assert list(map(listed, slope.jacrev(xp.multiply, (0, 1))(x, x))) == [[[1, 0], [0, 2]]] * 2
    for tangent in xp.ones(2), slope.ones(2):
        assert listed(slope.jvp(xp.square, (x,), (tangent,))[1]) == [2, 4]
        assert listed(slope.vjp(xp.square, x)[1](tangent)[0]) == [2, 4]
    # A function of tensors may use arrays inside.
    assert slope.grad(lambda t: cubes(xp.asarray(t)))(slope.tensor(x)).tolist() == [3, 12]


def test_control_flow_and_traced_floats(mode):
    def run(x, rate):
        total, rows = slope.scan(lambda total, row: (total + row, rate * row), 0.0, x)
        chosen = slope.cond(total > 0, lambda: 0.0, lambda: total)
        return rows, chosen, slope.while_loop(lambda c: c < 10, lambda c: c + total, 0.0)

    assert list(map(listed, mode(run)(xp.asarray([1.0, 2.0]), 0.5))) == [[0.5, 1], 0, 12]


def test_dynamic_sizes():
    def run(x):
        return x.shape[0] * xp.var(x) + xp.cumulative_sum(x, include_initial=True)[1:] / x.size

    compiled = slope.jit(run, backend="numpy", dynamic_dims={"x": {0: "n"}})
    for x in np.array([1.0, 3.0]), np.array([1.0, 2.0, 6.0]):
        np.testing.assert_allclose(compiled(xp.asarray(x)), len(x) * x.var() + x.cumsum() / len(x))


def test_donating_an_array_spares_its_tensor():
    tensor = slope.ones(2)
    step = slope.jit(lambda x: x + 1, backend="numpy", donate_argnums=0)
    assert (listed(step(xp.asarray(tensor))), tensor.tolist()) == ([2, 2], [1, 1])


def test_arrays_are_trained_and_saved_as_tensors(tmp_path):
    class Scale(nn.Module):
        def __init__(self):
            self.weight = xp.ones(2)

    model = Scale()
    model, _ = optim.SGD(model, lr=0.25)(model, slope.grad(lambda m: xp.sum(m.weight))(model))
    slope.save({"model": model, "x": xp.arange(2)}, tmp_path / "file.safetensors")
    loaded = slope.load(tmp_path / "file.safetensors")
    assert (loaded["model"]["weight"].tolist(), loaded["x"].tolist()) == ([0.75, 0.75], [0, 1])
    fresh = Scale()
    fresh.load_state_dict(loaded["model"])
    assert listed(fresh.weight) == listed(model.weight) == [0.75, 0.75]


def test_inspection_describes_what_creation_does():
    info = xp.__array_namespace_info__()
    assert info.devices() == slope.devices() and info.default_device() == xp.ones(1).device
    assert info.default_dtypes() == {
        "real floating": xp.asarray(1.0).dtype,
        "complex floating": xp.asarray(1j).dtype,
        "integral": xp.asarray(1).dtype,
        "indexing": xp.argmax(xp.ones(1)).dtype,
    }
    most = info.capabilities()["max dimensions"]
    assert (xp.ones((1,) * most) + 1).ndim == most
    for device in info.devices():
        for dtype in info.dtypes(device=device).values():
            x = xp.ones(2, dtype=dtype, device=device)
            assert x.device == xp.zeros_like(x).device == xp.ones(2).to_device(device).device
            assert x.device == device


def test_an_unknown_device_or_a_stream_is_refused():
    info, x = xp.__array_namespace_info__(), xp.ones(1)
    for call in info.dtypes, info.default_dtypes, lambda device: x.to_device(device):
        with pytest.raises(DeviceError, match="no device 'abacus'"):
            call(device="abacus")
    with pytest.raises(ValueError, match="stream"):
        x.to_device("cpu", stream=1)
