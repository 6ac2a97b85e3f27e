"""Factorisations by SciPy's LAPACK and BLAS.

They read a matrix by columns, and so see the transpose of what a plan holds.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable

import slope
from slope import primitives as p
from slope.backend import (
    Extent,
    Primitive,
    Value,
    Values,
    is_static,
    made_by,
    surely_at_most,
    sym_max,
    sym_min,
)
from slope.errors import BackendError
from slope_halide._libraries import foreign
from slope_halide._libraries.foreign import Argument, Changed, Function, Made, Read, Scratch, Split

_PREFIXES = {slope.float32: "s", slope.float64: "d", slope.complex64: "c", slope.complex128: "z"}
_THREAD_CONTROLS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)
# Roughly the time of each routine, in that of one operation for each cube of the side.
_COSTS = {"potrf": 1, "getrf": 1, "syevd": 6, "heevd": 20, "gesdd": 25, "geev": 60}
# The cost from which LAPACK may use its own threads, at about 100 ms. They spin for 20 ms after a
# call, which would take more from what follows than they give to a shorter one.
_THREADED = 4 * 10**9
_SPLIT = 128  # a side from which reflections are applied in blocks, and so are only read
_CALL = 2000  # operations that take as long as a call on a tiny matrix
_BLOCK = 64  # columns of workspace, which is as many as any routine works on at once
_INFO = Made((), slope.int32)


@functools.cache
def _function(name: str) -> Function:
    from scipy.linalg import cython_blas, cython_lapack  # slow to import

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = label(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    if b"int *" not in signature:
        raise BackendError(f"halide: this SciPy's {name} has no 32-bit integers. Use its wheels.")
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    library = ctypes.CDLL(cython_lapack.__file__)  # which finds what that links to
    for pair in _THREAD_CONTROLS:
        if all(hasattr(library, each) for each in pair):
            get, put = (ctypes.cast(library[each], ctypes.c_void_p).value or 0 for each in pair)
            return Function(name, address, (get, put))
    return Function(name, address)


def _call(name: str, a: Value, threads: int, *arguments: Argument) -> list[Value]:
    """Call a routine for each of the matrices `a`."""
    *stack, m, n = a.shape
    if any(isinstance(x, int) and x >= 2**31 for x in arguments):
        raise BackendError(
            f"halide: matrices of {m} by {n} are too large for the 32-bit integers of LAPACK's "
            f"{name}. Run it eagerly."
        )
    work = (m * n * sym_min(m, n) + _CALL) * _COSTS.get(name, 3)
    split = Split(tuple(stack), work, own_threads=sym_min(work // _THREADED * threads, threads))
    return foreign.call(_function(_PREFIXES[a.dtype] + name), split, threads, *arguments)


def _workspace(count: Extent, dtype: slope.DType) -> tuple[Scratch, Extent]:
    return Scratch(count, dtype), count


def _real(a: Value) -> slope.DType:
    return slope.finfo(a.dtype).dtype


def _swap(x: Value) -> tuple[int, ...]:
    return (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _transposed(x: Value) -> Value:
    return p.permuted(x, _swap(x))


def _as_stored(x: Value) -> tuple[Value, bool]:
    """Matrices, or what they are the transposes of; and whether it is the latter."""
    made = made_by(x, p.transpose)
    return (made[0][0], True) if made and made[1]["order"] == _swap(x) else (x, False)


def _lower(x: Value) -> Value:
    return p.select(p.positions(x.shape, x.ndim - 1) <= p.positions(x.shape, x.ndim - 2), x, 0)


def _unless_failed(info: Value, values: Value) -> Value:
    return p.select(p.restore(p.eq(info, 0), values.shape, [info.ndim]), values, math.nan)


def _cholesky(a: Value, threads: int) -> Values:
    n = a.shape[-1]
    return _call("potrf", a, threads, "U", n, Changed(_lower(a)), n, _INFO)[:1]


def _triangular_solve(
    a: Value, b: Value, threads: int, *, lower: bool, transposed: bool, unit: bool
) -> Values:
    if 0 in b.shape:
        return [b]
    *stack, n, count = b.shape
    (a, by_columns), (b, from_left) = _as_stored(a), _as_stored(b)
    from_left |= count == 1
    flags = "UL"[lower == by_columns], "NT"[transposed ^ by_columns ^ from_left], "NU"[unit]
    split, prefix = Split(tuple(stack), n * n * count + _CALL, count), _PREFIXES[a.dtype]
    if count == 1:
        name, arguments = "trsv", [*flags, n, Read(a), n, Changed(b), 1]
    elif from_left:
        sizes = n, foreign.ITEMS, foreign.one(a.dtype)
        name, arguments = "trsm", ["L", *flags, *sizes, Read(a), n, Changed(b, n), n]
    else:  # the transpose of the equation
        sizes = foreign.ITEMS, n, foreign.one(a.dtype)
        name, arguments = (
            "trsm",
            ["R", *flags, *sizes, Read(a), n, Changed(b, 1), sym_max(count, 1)],
        )
    (x,) = foreign.call(_function(prefix + name), split, threads, *arguments)
    return [p.reshaped(x, (*stack, n, 1)) if count == 1 else _transposed(x) if from_left else x]


def _lu(a: Value, threads: int) -> Values:
    m, n = a.shape[-2:]
    pivots = Made((sym_min(m, n),), slope.int32)
    packed, rows, _ = _call("getrf", a, threads, m, n, Changed(_transposed(a)), m, pivots, _INFO)
    return [_transposed(packed), rows - 1]


def _qr(a: Value, threads: int, *, full: bool) -> Values:
    (m, n), last = a.shape[-2:], a.ndim - 1
    k = sym_min(m, n)
    width = m if full else k
    packed, taus, _ = _call(
        *("geqrf", a, threads, m, n, Changed(_transposed(a)), m, Made((k,), a.dtype)),
        *(*_workspace(n * _BLOCK, a.dtype), _INFO),
    )
    r = _transposed(_lower(p.narrow(packed, last, 0, width)))
    q, _ = _call(
        *("ungqr" if a.dtype.is_complex else "orgqr", a, threads, m, width, k),
        *(Changed(p.padded(packed, [(0, width - n), (0, 0)])), m, Read(taus)),
        *(*_workspace(width * _BLOCK, a.dtype), _INFO),
    )
    return [_transposed(q), r]


def _eigh_in_steps(a: Value, threads: int) -> Values:
    """The three steps of `syevd`, so that threads can share the vectors in the last."""
    *stack, _, n = a.shape
    reduce, apply = ("hetrd", "unmtr") if a.dtype.is_complex else ("sytrd", "ormtr")
    line, space = Made((n,), _real(a)), _workspace((n + _BLOCK + 1) * _BLOCK, a.dtype)
    packed, middle, beside, taus, _ = _call(
        *(reduce, a, threads, "L", n, Changed(_transposed(a)), n),
        *(line, line, Made((n,), a.dtype), *space, _INFO),
    )
    w, _, rows, info = _call(
        *("stedc", p.real(a) if a.dtype.is_complex else a, threads, "I", n),
        *(Changed(middle), Changed(beside), Made((n, n), _real(a)), n),
        *(*_workspace(n * (n + 4) + 1, _real(a)), *_workspace(5 * n + 3, slope.int32), _INFO),
    )
    rows, _ = foreign.call(
        *(_function(_PREFIXES[a.dtype] + apply), Split(tuple(stack), 2 * n * n * n, n), threads),
        *("L", "L", "N", n, foreign.ITEMS, Read(packed), n, Read(taus)),
        *(Changed(p.to_dtype(rows, a.dtype), n), n, *space, _INFO),
    )
    return [_unless_failed(info, w), _transposed(rows)]


def _eigh(a: Value, threads: int, *, vectors: bool) -> Values:
    n = a.shape[-1]
    if vectors and surely_at_most(_SPLIT, n):
        return _eigh_in_steps(a, threads)
    count = n * (6 + _BLOCK) + 2 * n * n * vectors + 1
    spaces = [a.dtype, _real(a)] if a.dtype.is_complex else [a.dtype]
    v, w, info = _call(
        *("heevd" if a.dtype.is_complex else "syevd", a, threads, "NV"[vectors], "L", n),
        *(Changed(_transposed(a)), n, Made((n,), _real(a))),
        *(part for dtype in spaces for part in _workspace(count, dtype)),
        *(*_workspace(5 * n + 3, slope.int32), _INFO),
    )
    return [_unless_failed(info, w), *[_transposed(v)] * vectors]


def _svd_in_steps(a: Value, threads: int) -> Values:
    """The steps of `gesdd` for a real square matrix, so that threads can share the last two."""
    *stack, _, n = a.shape
    line, square = Made((n,), a.dtype), Made((n, n), a.dtype)
    space = _workspace((2 * n + _BLOCK + 1) * _BLOCK, a.dtype)
    packed, middle, beside, *taus, _ = _call(
        "gebrd", a, threads, n, n, Changed(a), n, line, line, line, line, *space, _INFO
    )
    s, _, left, right, info = _call(
        *("bdsdc", a, threads, "U", "I", n, Changed(middle), Changed(beside), square, n, square, n),
        *(Scratch(1, a.dtype), Scratch(1, slope.int32), Scratch(n * (3 * n + 4), a.dtype)),
        *(Scratch(8 * n, slope.int32), _INFO),
    )
    function, split = _function(_PREFIXES[a.dtype] + "ormbr"), Split(tuple(stack), 2 * n * n * n, n)
    vh, uh = (
        foreign.call(
            *(function, split, threads, which, "L", "N", n, foreign.ITEMS, n, Read(packed), n),
            *(Read(tau), Changed(rows, n), n, *space, _INFO),
        )[0]
        for which, tau, rows in zip("QP", taus, (left, _transposed(right)), strict=True)
    )
    return [_unless_failed(info, s), _transposed(uh), vh]


def _svd(a: Value, threads: int, *, full: bool, vectors: bool) -> Values:
    """The factors of the transpose are those of the matrix, transposed and in the other order."""
    m, n = a.shape[-2:]
    if vectors and m == n and not a.dtype.is_complex and surely_at_most(_SPLIT, n):
        return _svd_in_steps(a, threads)
    k = sym_min(m, n)
    shapes = ((n if full else k, n), (m, m if full else k)) if vectors else ((1, 1), (1, 1))
    count = (m + n) * (7 + _BLOCK) + 4 * k * k * vectors
    reals = Scratch(7 * k + k * (5 * k + 2 * (m + n)) * vectors, _real(a))
    _, s, vh, u, info = _call(
        *("gesdd", a, threads, "SA"[full] if vectors else "N", n, m, Changed(a), n),
        *(Made((k,), _real(a)), Made(shapes[0], a.dtype), shapes[0][1]),
        *(Made(shapes[1], a.dtype), shapes[1][1], *_workspace(count, a.dtype)),
        *(*[reals] * a.dtype.is_complex, Scratch(8 * k, slope.int32), _INFO),
    )
    return [_unless_failed(info, s), *[u, vh] * vectors]


def _eig(a: Value, threads: int, *, vectors: bool) -> Values:
    n, is_complex = a.shape[-1], a.dtype.is_complex
    side = n if vectors else 1
    _, *values, rows, info = _call(
        *("geev", a, threads, "N", "NV"[vectors], n, Changed(_transposed(a)), n),
        *[Made((n,), a.dtype)] * (1 if is_complex else 2),
        *(Scratch(1, a.dtype), 1, Made((side, side), a.dtype), side),
        *_workspace(n * (4 + 2 * _BLOCK), a.dtype),
        *(*[Scratch(2 * n, _real(a))] * is_complex, _INFO),
    )
    w = _unless_failed(info, values[0] if is_complex else p.make_complex(*values))
    if vectors and not is_complex:  # a conjugate pair has its two parts in neighbouring rows
        turn = p.restore(values[1], rows.shape, [a.ndim - 1])
        before, after = (p.padded(rows, [widths, (0, 0)]) for widths in ((1, -1), (-1, 1)))
        imaginary = p.select(turn > 0, after, p.select(turn < 0, -rows, 0))
        rows = p.make_complex(p.select(turn < 0, before, rows), imaginary)
    return [w, *[_transposed(rows)] * vectors]


# Each with the longest side for which core's decomposition is quicker, since it fuses.
_RULES: dict[Primitive, tuple[Callable[..., Values], int]] = {
    p.cholesky: (_cholesky, 6),
    p.triangular_solve: (_triangular_solve, 6),
    p.lu: (_lu, 6),
    p.qr: (_qr, 6),
    p.eigh: (_eigh, 4),
    p.svd: (_svd, 4),
    p.eig: (_eig, 0),
}


def rule_for(primitive: Primitive, a: Value) -> Callable[..., Values] | None:
    """From `(*operands, threads, **params)` to the results, if LAPACK should compute them."""
    rule, small = _RULES.get(primitive, (None, 0))
    return None if is_static(a.shape[-2:]) and max(a.shape[-2:]) <= small else rule
