"""Each function of slope.array_api against NumPy, whose main namespace follows the standard."""

import cmath
import inspect
import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest

import slope
import slope.array_api as xp
from slope import testing
from slope.errors import DeviceError, DTypeError, ShapeError, TracedValueError

RNG = np.random.default_rng(0)
INF, NAN = math.inf, math.nan
DATA = {
    "a": RNG.uniform(0.1, 0.9, (2, 3, 4)),
    "b": RNG.uniform(0.1, 0.9, (3, 4)),
    "v": np.array([0.5, -1.5, 2.25, 0.25]),
    "s": np.array([-INF, -1.0, -0.0, 0.0, 1.0, 1.0, INF, NAN], np.float32),
    "i": np.array([[3, -1, 0, 2], [1, 1, -4, 0], [2, 2, 2, 3]]),
    "u": np.array([200, 3, 0, 200], np.uint8),
    "m": np.array([True, False, False, True]),
    "z": np.array([1 + 2j, -0.5j, 1 + 2j, 1 - 1j]),
}
FLOATS = ["a", "b", "v"]

UNARY = """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite isinf isnan
    log log10 log1p log2 negative positive real reciprocal round sign signbit sin sinh sqrt square
    tan tanh trunc"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp maximum minimum multiply not_equal pow remainder subtract"""
OPERATORS = "+ - * / // % ** < <= > >= == !="
REDUCTIONS = "sum prod max min mean var std all any count_nonzero"
BITS = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"

# Each is evaluated with the names of a namespace and of DATA. These are one op of Tensor.
DIRECT = [
    *(f"{name}(a)" for name in UNARY.split()),
    *(f"{name}(a, b), {name}(v, 2), {name}(0.5, b)" for name in BINARY.split()),
    *(f"{name}(u, 2), {name}(i, u % 4)" for name in BITS.split()),
    *(f"logical_{name}(m, a > 0.5)" for name in ("and", "or", "xor")),
    *(f"a {op} b, 2 {op} b, b {op} 0.5" for op in OPERATORS.split()),
    *(f"u {op} 3, 3 {op} u % 4" for op in ["&", "|", "^", "<<", ">>"]),
    "-v, +v, abs(v), ~m, a @ b.T, a.mT, acosh(a + 1), logical_not(m), bitwise_invert(u)",
    "a[1, ::-1, None], a[..., i], b[i[:, 0] % 3, 1], a[()]",
    "matmul(a, v), matrix_transpose(a), where(m, a, 0), where(m, 1, v)",
    "tril(a), triu(a, k=-1), zeros_like(u), ones_like(a, dtype=int8), full_like(u, 7)",
    "zeros((2, 0), dtype=float32), ones(3, dtype=bool), full((2,), 7), empty(0, dtype=int8)",
    "empty_like(v[:0]), arange(4), arange(5, 1, -2), arange(1, step=0.25, dtype=float64)",
    "asarray([[1, 2]]), asarray(v, dtype=float32), astype(v, int32), astype(u, bool)",
    "concat([a, a], axis=-1), concat((v, b), axis=None), stack([b, b], axis=1)",
    "*unstack(b, axis=1), expand_dims(b, axis=-1), squeeze(a[:1, :1], axis=1)",
    "reshape(a, (-1, 8)), reshape(v[:1], ()), permute_dims(a, (2, 0, 1)), moveaxis(a, 0, -1)",
    "flip(a), flip(a, axis=1), flip(a, axis=()), broadcast_to(v, (2, 4)), *broadcast_arrays(u, a)",
    "roll(a, 5), roll(a, 1, axis=(0, 2)), roll(a, (1, -1), axis=(1, 2))",
    "repeat(b, 2), repeat(b, 2, axis=-2), tile(b, (2,)), tile(v, (2, 1, 2))",
    "take(v, i[0]), take(a, i[1], axis=-1), argmax(a), argmin(a, axis=1, keepdims=True)",
    "sort(b, axis=0), argsort(i, stable=True), sort(s)",
    *(
        f"{name}(a), {name}(a, axis=(0, -1), keepdims=True), {name}(b, axis=()), {name}(v[0])"
        for name in REDUCTIONS.split()
    ),
]
# These are composed in the namespace, so every backend compiles them.
COMPOSED = [
    "sum(u), prod(u), sum(m), sum(u, dtype=int8), cumulative_sum(u), count_nonzero(i, axis=0)",
    "cumulative_sum(a, axis=1, include_initial=True), cumulative_prod(v, include_initial=True)",
    "cumulative_sum(v[:0], include_initial=True), var(a, axis=1, correction=1.5)",
    "diff(a, axis=1, n=2), diff(v, prepend=v[2:], append=v[:1]), diff(m), diff(v, n=5)",
    "searchsorted(s, s), searchsorted(s, s, side='right'), searchsorted(s[:0], s)",
    "searchsorted(v, a, sorter=argsort(v)), searchsorted(s[:4], s[4])",
    "take_along_axis(b, i, axis=-1), take_along_axis(a, i[None, :1] % 3, axis=1)",
    "take_along_axis(v[None], i, axis=1), clip(a, b, 0.95), clip(v, max=1), clip(u, 1, 9), clip(v)",
    "vecdot(a, v), vecdot(a, b, axis=-2), vecdot(u, u)",
    "tensordot(a, b), tensordot(v, v, axes=0), tensordot(a, b, axes=([-2], [0]))",
    "eye(2, 3, k=1, dtype=int8), eye(2, k=-5, dtype=float32), *meshgrid(v, v[:2], v[:3])",
    "*meshgrid(v, v[:2], indexing='ij'), *meshgrid(v)",
    "linspace(0, 1, 4, endpoint=False, dtype=float64), linspace(2, 3, 1, dtype=float64)",
]
EAGER = [
    "imag(z), real(z), conj(z), abs(z), sign(z), z * v, v + 1j, vecdot(z, z), mean(z), sum(z)",
    "linspace(0, 1j, 3, dtype=complex128), arange(2**63 + 4, 2**63, -2, dtype=uint64)",
    "a[a > 0.5], b[:, m], b[m[0]], b[m[:0]], *nonzero(i), repeat(v, u % 3), from_dlpack(v)",
    "*unique_all(i), *unique_all(s), *unique_all(z), *unique_all(v[:0]), *unique_all(v[0])",
    "*unique_counts(m), *unique_inverse(i), sort(unique_values(u))",
]
DTYPES = list(xp.__array_namespace_info__().dtypes())


def evaluated(source, library, data):
    names = {name: getattr(library, name) for name in xp.__all__ if hasattr(library, name)}
    return eval(f"[{source}]", names | data)


def arrays():
    return {name: xp.asarray(x) for name, x in DATA.items()}


def check(source, results, data=DATA):
    for got, expected in zip(results, evaluated(source, np, data), strict=True):
        assert type(got) is xp.Array, source
        np.testing.assert_allclose(
            np.asarray(got), expected, 1e-12, 1e-14, True, source, strict=True
        )


@pytest.mark.parametrize("source", DIRECT + COMPOSED + EAGER)
def test_values_and_dtypes(source):
    check(source, evaluated(source, xp, arrays()))


EXTENSIONS = {
    "linalg": "cholesky(q, upper=True), cross(w, q[0]), cross(w, w * w, axis=-2), det(w), inv(w), "
    "diagonal(w, offset=1), eigh(q).eigenvalues, eigvalsh(q), matmul(w, q), matrix_rank(w), "
    "matrix_norm(w, ord='nuc', keepdims=True), matrix_power(q, -2), matrix_transpose(w), "
    "outer(q[0], q[1]), pinv(w[:, :2], rtol=1e-9), abs(qr(w).R), *slogdet(w), solve(w, q), "
    "solve(w, q[0]), svd(w).S, svdvals(q), tensordot(w, q), trace(w, offset=-1), vecdot(w, q), "
    "vector_norm(w, axis=(0, 2), ord=3), vector_norm(w)",
    "fft": "fft(w, n=4, axis=0), ifft(w), rfft(w, norm='ortho'), irfft(w, n=5), hfft(w), ihfft(w), "
    "fftn(w, s=(2, 4), axes=(0, 1)), ifftn(w), rfftn(w), irfftn(w), fftshift(w, axes=1), "
    "ifftshift(w), fftfreq(4, d=0.5) + q[0, 0], rfftfreq(8) + q[0, 0]",
}


@pytest.mark.parametrize("name", EXTENSIONS)
def test_an_extension(name):
    def results(library, data):
        names = {n: getattr(getattr(library, name), n) for n in getattr(xp, name).__all__}
        return eval(f"[{EXTENSIONS[name]}]", names | data)

    assert set(getattr(xp, name).__all__) <= set(re.findall(r"(\w+)\(", EXTENSIONS[name]))
    w = np.random.default_rng(1).normal(size=(3, 3, 3))
    data = {"w": w, "q": w[0] @ w[0].T + np.eye(3)}
    given = {key: xp.asarray(x) for key, x in data.items()}
    for found in results(xp, given), slope.jit(lambda data: results(xp, data), "numpy")(given):
        for got, expected in zip(found, results(np, data), strict=True):
            assert type(got) is xp.Array
            np.testing.assert_allclose(np.asarray(got), expected, 1e-9, 1e-12, strict=True)


def test_every_function_is_tested():
    called = set(re.findall(r"(\w+)\(", " ".join([Path(__file__).read_text("utf-8"), *DIRECT])))
    assert {name for name in xp.__all__ if inspect.isfunction(getattr(xp, name))} <= called


def test_compiled(backend):
    sources = DIRECT + COMPOSED if backend == "numpy" else COMPOSED
    data = {name: x for name, x in arrays().items() if name != "z"}
    results = slope.jit(lambda data: [evaluated(source, xp, data) for source in sources])(data)
    for source, result in zip(sources, results, strict=True):
        check(source, result)


@pytest.mark.parametrize("source", DIRECT + COMPOSED)
def test_vmap(source):
    other = DATA | {name: DATA[name] * 0.9 for name in FLOATS}
    batch = {name: xp.asarray(np.stack([DATA[name], other[name]])) for name in DATA}
    results = slope.vmap(lambda data: evaluated(source, xp, data))(batch)
    check(source, [result[1] for result in results], other)


@pytest.mark.parametrize("source", [row for row in COMPOSED if re.search(r"\([abv]\b", row)])
def test_gradients(source):
    def total(*floats):
        data = arrays() | dict(zip(FLOATS, map(xp.asarray, floats), strict=True))
        outs = (xp.astype(out, xp.float64) for out in evaluated(source, xp, data))
        return slope.as_tensor(sum(xp.sum(xp.sin(out)) for out in outs))

    testing.check_grads(total, [slope.tensor(DATA[name]) for name in FLOATS])


def test_data_dependent_shapes_are_differentiated_but_not_compiled():
    x = xp.asarray([2.0, -1.0, 2.0])
    gradient = slope.grad(lambda x: xp.sum(xp.unique_values(x)) + xp.sum(x[x > 0] ** 2))(x)
    assert np.asarray(gradient).tolist() == [5, 1, 4]
    for fn in xp.unique_values, xp.nonzero, lambda x: x[x > 0]:
        with pytest.raises(TracedValueError, match="inside jit"):
            slope.jit(fn)(x)


def same(got, expected):
    """Equal, with the signs of zeros."""
    return list(map(repr, np.ravel(got).tolist())) == list(map(repr, np.ravel(expected).tolist()))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter(dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 1, limits.max, INF, NAN], dtype)
    x = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        expected = np.where(x[:, None] == x, x, np.nextafter(x[:, None], x))
    assert same(xp.nextafter(xp.asarray(x[:, None]), xp.asarray(x)), expected)


def test_special_cases_that_differ_from_a_tensors(mode):
    def cases(x, y, half):
        return x // y, xp.floor_divide(y, x), x**0.5, x**half, xp.nextafter(y, x)

    x, y = np.float32([-INF, -0.0, INF, -INF]), np.float32([2, 2, -2, -INF])
    results = mode(cases)(xp.asarray(x), xp.asarray(y), 0.5)
    roots = [INF, 0.0, INF, INF]
    expected = [-INF, -0.0, -INF, NAN], [-0.0, -INF, -0.0, NAN], roots, roots, np.nextafter(y, x)
    assert list(map(same, results, expected)) == [True] * 5


def test_tanh_of_an_infinite_real_part():
    z = xp.asarray([complex(INF, 2), complex(INF, -2), complex(-INF, 1)])
    assert same(xp.tanh(z), [complex(1, 0), complex(1, -0.0), complex(-1, 0)])


def test_nextafter_has_the_derivative_of_its_first_operand():
    gradients = slope.grad(xp.nextafter, (0, 1))(xp.asarray(1.0), xp.asarray(2.0))
    assert list(map(float, gradients)) == [1, 0]


def test_a_variance_with_no_degrees_of_freedom_is_nan():
    x = xp.asarray([1.0, 3.0])
    assert xp.isnan(xp.var(x, correction=2)) and xp.isnan(xp.std(x, correction=3))


def test_descending_sorts_are_stable():
    x = xp.asarray([1, 2, 1, 2])
    assert same(xp.argsort(x, descending=True), [1, 3, 0, 2])
    assert same(xp.sort(x, descending=True), [2, 2, 1, 1])


def test_what_the_standard_leaves_open():
    whole, ones = xp.asarray([1, 2]), xp.ones((2, 2))
    assert (float(xp.mean(whole)), xp.std(whole).dtype) == (1.5, xp.float32)
    assert same(xp.clip(whole, 1.5), [1.5, 2.0])
    assert xp.clip(ones, xp.asarray(2.0, dtype=xp.float64)).dtype is xp.float32
    assert xp.all(xp.tril(ones, k=2**70) == 1) and not xp.any(xp.eye(2, k=2**70))


@pytest.mark.parametrize(
    ("name", "z", "expected"),
    [
        ("expm1", complex(-0.0, 0), 0j),
        ("expm1", complex(INF, 0), complex(INF, 0)),
        ("expm1", complex(1000, 0), complex(INF, 0)),
        ("expm1", complex(-INF, INF), complex(-1, 0)),
        ("expm1", complex(NAN, 0), complex(NAN, 0)),
        ("expm1", complex(1e-20, 1e-20), complex(1e-20, 1e-20)),
        ("expm1", complex(2, 3), cmath.exp(2 + 3j) - 1),
        ("sign", complex(INF, NAN), complex(NAN, NAN)),
    ],
)
def test_complex_special_cases_hold_for_tensors_too(name, z, expected):
    for library in xp, slope:
        got = complex(getattr(library, name)(xp.asarray(z, dtype=xp.complex128)))
        np.testing.assert_allclose([got.real, got.imag], [expected.real, expected.imag], 1e-15)


@pytest.mark.parametrize("name", DTYPES)
def test_dtype_questions(name):
    ours, theirs = getattr(xp, name), np.dtype(name)
    kinds = "bool, signed integer, unsigned integer, integral, real floating, complex floating"
    for kind in [*kinds.split(", "), "numeric", ("bool", "real floating")]:
        assert xp.isdtype(ours, kind) == np.isdtype(theirs, kind)
        assert (name in xp.__array_namespace_info__().dtypes(kind=kind)) == np.isdtype(theirs, kind)
    for other in DTYPES:
        related = any({theirs.kind, np.dtype(other).kind} <= set(k) for k in ("b", "iu", "fc"))
        assert xp.isdtype(ours, getattr(xp, other)) == (name == other)
        assert xp.can_cast(ours, getattr(xp, other)) == (related and np.can_cast(theirs, other))
    if name != "bool":
        info = "finfo" if theirs.kind in "fc" else "iinfo"
        got, expected = getattr(xp, info)(xp.ones(1, dtype=ours)), getattr(np, info)(theirs)
        assert got[:-1] == tuple(getattr(expected, field) for field in got._fields[:-1])
        assert got.dtype.name == expected.dtype.name


def test_result_type_is_the_dtype_of_a_sum_in_any_order():
    operands = [*(xp.ones(1, dtype=getattr(xp, n)) for n in DTYPES if n != "uint64"), 1, 1.0, 1j]
    for a, b in itertools.product(operands, repeat=2):
        assert xp.result_type(a, b) is xp.add(a, b).dtype
    for order in itertools.permutations([xp.int8, xp.uint64, xp.float64, 1j]):
        assert xp.result_type(*order) is xp.complex128


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("sum(b, axis=2)", IndexError, r"sum: axis 2 .* \(3, 4\)"),
        ("max(v[0], axis=0)", IndexError, r"axis 0 .* \(\)"),
        ("argmax(v[0], axis=0)", IndexError, "argmax: axis 0"),
        ("sum(b, axis=(0, -2))", ShapeError, "twice"),
        ("cumulative_sum(b)", ShapeError, "name an axis"),
        ("take(b, i[0])", ShapeError, "name an axis"),
        ("take_along_axis(b, i + 1)", IndexError, "4 is out of range"),
        ("take_along_axis(b, i[0])", ShapeError, "as many dims"),
        ("squeeze(b, axis=0)", ShapeError, "size 1"),
        ("broadcast_to(v, (-1,))", ShapeError, "negative"),
        ("a.T", ShapeError, "mT"),
        ("nonzero(v[0])", ShapeError, "0-d"),
        ("where(m, None, None)", DTypeError, "NoneType"),
        ("vecdot(v, v[:1])", ShapeError, "one size"),
        ("tensordot(v, v[:1], axes=1)", ShapeError, "equal sizes"),
        ("tensordot(v, v, axes=-1)", ShapeError, "cannot contract"),
        ("meshgrid(b)", ShapeError, "vectors"),
        ("meshgrid(v, indexing='yx')", ValueError, "'xy', 'ij'"),
        ("searchsorted(b, v)", ShapeError, "vector"),
        ("searchsorted(v, v, side='up')", ValueError, "'left', 'right'"),
        ("searchsorted(v, v, sorter=i[0, :2])", ShapeError, "sorter"),
        ("diff(v, n=-1)", ValueError, "0 or more"),
        ("linspace(0, 1, -1, endpoint=False)", ShapeError, "negative"),
        ("astype(z, float64)", DTypeError, "drop a part"),
        ("finfo(int8)", DTypeError, "use iinfo"),
        ("iinfo(bool)", DTypeError, "not an integer"),
        ("isdtype(int8, 'integer')", ValueError, "'integral'"),
        ("result_type()", ValueError, "at least one"),
        ("asarray('text')", DTypeError, "got str"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=message):
        evaluated(source, xp, arrays())


@pytest.mark.skipif(slope.devices() == ["cpu"], reason="needs a device other than the CPU")
def test_results_stay_on_their_operands_device():
    device = slope.devices()[-1]
    data = {
        name: xp.asarray(x, dtype=xp.float32 if x.dtype.kind == "f" else None, device=device)
        for name, x in DATA.items()
        if name != "z"
    }
    from_nothing = re.compile(r"\b(zeros|arange|asarray|eye|linspace)\(|\bz\b")
    sources = [source for source in DIRECT + COMPOSED + EAGER if not from_nothing.search(source)]
    sources += ["any(v[:0]), u > 300, *unique_all(v[:0]), *unique_all(v[0]), v[0][m[0]]"]
    for source in sources:
        assert {out.device for out in evaluated(source, xp, data)} == {device}, source
    for value in 2, np.ones(4), xp.asarray(1.0):
        data["v"][...] = value
        assert data["v"].device == device
    with pytest.raises(DeviceError):
        data["v"][...] = xp.ones(4)
