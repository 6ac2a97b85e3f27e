"""Products with an `accumulator`, against torch on operands that were widened first."""

import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import slope
from slope import primitives as p
from slope import testing
from slope.backend import Primitive, halves_in_float32, in_phases, without_empty_arrays
from slope.errors import DTypeError
from slope.extend import apply
from slope_numpy import NumpyBackend


class Product(NamedTuple):
    primitive: Primitive
    shapes: tuple
    params: dict
    oracle: Callable

    def __call__(self, accumulator):
        return lambda a, b: apply(self.primitive, a, b, **self.params, accumulator=accumulator)


IMAGE, KERNEL, FEATURES = (2, 4, 9), (6, 2, 3), (2, 6, 4)
GEOMETRY = {"stride": (2,), "padding": ((1, 1),), "dilation": (2,), "groups": 2}
TORCH = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
PRODUCTS = [
    Product(
        p.dot_general,
        ((3, 5, 17), (17, 3, 4)),
        {"contract": ((2,), (0,)), "batch": ((0,), (1,))},
        lambda a, b: torch.einsum("bik,kbj->bij", a, b),
    ),
    Product(p.conv, (IMAGE, KERNEL), GEOMETRY, lambda x, w: F.conv1d(x, w, **TORCH)),
    Product(
        p.conv_input,
        (KERNEL, FEATURES),
        {**GEOMETRY, "size": IMAGE[2:]},
        lambda w, y: F.conv_transpose1d(y, w, **TORCH),
    ),
    Product(
        p.conv_weight,
        (IMAGE, FEATURES),
        {**GEOMETRY, "size": KERNEL[2:]},
        lambda x, y: torch.nn.grad.conv1d_weight(x, KERNEL, y, **TORCH),
    ),
]
DOT = PRODUCTS[0]
FLOATS = [
    (slope.bfloat16, slope.float32),
    (slope.float16, slope.float32),
    (slope.float32, slope.float64),
]
INTEGERS = [(slope.int8, slope.int32), (slope.uint8, slope.int32)]
# Relative to the largest element. Each is far below a rounding error of the next narrower dtype.
TOLERANCE = {slope.float64: 1e-14, slope.float32: 1e-6, slope.float16: 2e-3, slope.bfloat16: 2e-2}

each_product = pytest.mark.parametrize("product", PRODUCTS, ids=lambda x: x.primitive.name)
each_float = pytest.mark.parametrize(("narrow", "wide"), FLOATS, ids=str)
each_dtype = pytest.mark.parametrize(("narrow", "wide"), FLOATS + INTEGERS, ids=str)


def drawn(shapes, dtype, seed=0):
    """Floats that use all of their bits, or integers from the whole of their range."""
    rng = np.random.default_rng(seed)
    if dtype.is_floating_point:
        return [slope.tensor(rng.normal(size=shape)).to(dtype) for shape in shapes]
    return [slope.tensor(rng.integers(0, 256, shape)).to(dtype) for shape in shapes]


def exact(*tensors):
    return tuple(torch.tensor(x.double().numpy()) for x in tensors)


def check(got, wanted, dtype):
    assert (got.dtype, got.shape) == (dtype, wanted.shape)
    allowed = TOLERANCE.get(dtype, 0) * wanted.abs().max().item()
    np.testing.assert_allclose(got.double().numpy(), wanted.numpy(), rtol=0, atol=allowed)


@each_product
@each_dtype
def test_values(mode, product, narrow, wide):
    args = drawn(product.shapes, narrow)
    check(mode(product(wide))(*args), product.oracle(*exact(*args)), wide)


@pytest.fixture(params=["eager", "jitted"])
def run(request):
    """The transforms' rules are the same for every backend."""
    return (lambda fn: fn) if request.param == "eager" else (lambda fn: slope.jit(fn, "numpy"))


@each_product
@each_float
def test_jvp(run, product, narrow, wide):
    args, tangents = (tuple(drawn(product.shapes, narrow, seed)) for seed in (0, 1))
    got = run(lambda *pair: slope.jvp(product(wide), *pair)[1])(args, tangents)
    # A central difference is exact for a bilinear function.
    pairs = list(zip(exact(*args), exact(*tangents), strict=True))
    ahead, behind = (product.oracle(*(x + step * t for x, t in pairs)) for step in (1, -1))
    check(got, (ahead - behind) / 2, wide)


@each_product
@each_float
def test_grad(run, product, narrow, wide):
    args = drawn(product.shapes, narrow)
    got = run(slope.grad(lambda a, b: product(wide)(a, b).sin().sum(), (0, 1)))(*args)
    leaves = [x.requires_grad_() for x in exact(*args)]
    wanted = torch.autograd.grad(product.oracle(*leaves).sin().sum(), leaves)
    for pair in zip(got, wanted, strict=True):
        check(*pair, narrow)


@each_product
@each_dtype
@pytest.mark.parametrize("batched", [(True, True), (True, False), (False, True)], ids=str)
def test_vmap(run, product, narrow, wide, batched):
    shapes = [(2,) * has + shape for has, shape in zip(batched, product.shapes, strict=True)]
    args = drawn(shapes, narrow)
    got = run(slope.vmap(product(wide), tuple(0 if has else None for has in batched)))(*args)
    pairs = list(zip(exact(*args), batched, strict=True))
    rows = [product.oracle(*(x[i] if has else x for x, has in pairs)) for i in range(2)]
    check(got, torch.stack(rows), wide)


def test_a_transposed_operand_keeps_the_accumulator():
    a, b = drawn([(3, 17, 5), (17, 3, 4)], slope.int8)
    got = slope.jit(lambda a, b: DOT(slope.int32)(a.mT, b), "numpy")(a, b)
    check(got, DOT.oracle(*exact(a.mT, b)), slope.int32)


@each_product
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (slope.float32, slope.float16),
        (slope.float16, slope.bfloat16),
        (slope.int8, slope.float32),
        (slope.float16, slope.int32),
        (slope.float32, slope.complex128),
        (slope.int8, slope.uint32),
        (slope.uint8, slope.int8),
        (slope.float16, "float32"),
        (slope.float16, None),
    ],
    ids=str,
)
def test_a_bad_accumulator(run, product, narrow, wide):
    with pytest.raises(DTypeError, match=f"^{product.primitive}: cannot accumulate {narrow} in"):
        run(product(wide))(*drawn(product.shapes, narrow))


class Released(NumpyBackend):
    """Knows nothing of accumulators. `seen` has the parameters of all that it was shown."""

    def __init__(self):
        self.seen = []

    def rewrite(self, primitive, args, params):
        self.seen.append(params)

    def emit(self, program, options):
        self.seen += [equation.params for equation in program.walk()]
        return super().emit(program, options)


@each_product
@pytest.mark.parametrize("wide", [slope.float32, slope.float16], ids=str)
def test_a_backend_of_the_first_release_never_sees_it(product, wide):
    def looped(a, b):
        return slope.scan(lambda _, row: (0, product(wide)(row, b)), 0, a[None])[1][0]

    args = drawn(product.shapes, slope.float16)
    for fn in (product(wide), looped):
        backend = Released()
        check(slope.jit(fn, backend)(*args), product.oracle(*exact(*args)), wide)
        assert product.params in backend.seen
        assert [params for params in backend.seen if "accumulator" in params] == []


class Widening(NumpyBackend):
    """Takes accumulators, after some rules. `seen` has the dtypes of each product that has one."""

    def __init__(self, *rules):
        self.rules, self.seen = rules, set()

    def supports_operands(self, primitive, args, params):
        return self.supports(primitive)

    def rewrite(self, primitive, args, params):
        for rule in self.rules:
            if (result := rule(primitive, args, params)) is not None:
                return result
        if "accumulator" not in params:
            return None
        self.seen.add((args[0].dtype, params["accumulator"]))
        return primitive.decompose(*args, **params)


@each_product
@each_dtype
def test_a_backend_that_supports_it_may_use_cores_rules(product, narrow, wide):
    args = drawn(product.shapes, narrow)
    backend = Widening(without_empty_arrays, halves_in_float32, in_phases)
    check(slope.jit(product(wide), backend)(*args), product.oracle(*exact(*args)), wide)
    assert backend.seen == {(narrow, wide)}


def test_an_accumulator_that_widens_nothing_is_dropped():
    args, backend = drawn(DOT.shapes, slope.bfloat16), Widening(halves_in_float32)
    check(slope.jit(DOT(slope.bfloat16), backend)(*args), DOT.oracle(*exact(*args)), slope.bfloat16)
    assert backend.seen == set()


def test_a_backend_may_refuse_some_operands():
    class Choosy(Released):
        def supports_operands(self, primitive, args, params):
            refused = primitive is p.exp and args[0].dtype is slope.float64
            return not refused and super().supports_operands(primitive, args, params)

    for dtype in (slope.float32, slope.float64):
        x, exp = slope.linspace(-2, 2, 5, dtype=dtype), slope.jit(slope.exp, Choosy())
        check(exp(x), exact(x)[0].exp(), dtype)
        assert ("np.exp(" in exp.lower(x).code) == (dtype is slope.float32)


@pytest.mark.parametrize("dtype", [slope.bfloat16, slope.float16, slope.int8, slope.uint8], ids=str)
def test_the_kit_finds_a_backend_that_widens_too_late(dtype):
    def too_late(primitive, args, params):
        plain = {name: value for name, value in params.items() if name != "accumulator"}
        if plain == params:
            return None
        return p.cast(primitive.bind(args, plain), dtype=params["accumulator"])

    testing.check_conformance(Widening(), "products", [dtype])
    with pytest.raises(AssertionError, match=r"^6 case\(s\) differ"):
        testing.check_conformance(Widening(too_late), "products", [dtype])


def test_a_profile_counts_its_arithmetic():
    with slope.profile(show=False) as profile:
        slope.jit(DOT(slope.float32), "numpy")(*drawn(DOT.shapes, slope.bfloat16))
    assert sum(kernel.flops for kernel in profile.kernels) == 2 * 3 * 5 * 17 * 4


def test_an_export_passes_its_check(tmp_path):
    slope.jit(DOT(slope.float32), "numpy").export(
        tmp_path / "product", *drawn(DOT.shapes, slope.float16)
    )
    command = [sys.executable, "-m", "product"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
