"""`slope.linalg` against torch, by libraries and by core's decompositions, and its derivatives."""

import functools
import math

import numpy as np
import pytest
import torch
from exporting import imported, needs
from scientific import WithoutLibraries, assert_agree, check_together, draw

import slope
from slope import linalg
from slope.errors import BackendError, DTypeError, LinAlgError, ShapeError, TransformError
from slope.testing import assert_close, check_grads

DTYPES = "float32", "float64", "complex64", "complex128"
decomposed = functools.partial(slope.jit, backend=WithoutLibraries())


def definite(lib, a):
    return a @ a.mH + lib.eye(a.shape[-1], dtype=a.dtype)


def regular(lib, a):
    return a + 2 * math.sqrt(a.shape[-1]) * lib.eye(a.shape[-1], dtype=a.dtype).flip(0)


def eigen(lib, a):
    w, v = lib.linalg.eigh(a + a.mH, "U")
    return w, v.abs(), (v * w[..., None, :]) @ v.mH


def singular(lib, a, full):
    u, s, vh = lib.linalg.svd(a, full)
    k = s.shape[-1]
    return (
        s,
        u[..., :k].abs(),
        (u[..., :k] * s[..., None, :]) @ vh[..., :k, :],
        u.mH @ u,
        vh @ vh.mH,
    )


def general(lib, a):
    w, v = lib.linalg.eig(a)
    squares = lib.linalg.eigvals(a).square().sum(-1)
    return squares, (v * w[..., None, :].sin()) @ lib.linalg.inv(v), v.abs().square().sum(-2)


def triangular(lib, a, b):
    a, solve = regular(lib, a).flip(-2), lib.linalg.solve_triangular
    return (
        *(solve(a, b, upper=True), solve(a, b[..., :1], upper=False)),
        *(
            solve(a.mT, b.mT, upper=True, left=False),
            solve(a / 9, b, upper=False, unitriangular=True),
        ),
    )


def by_lu(lib, a, b):
    factors, solve = lib.linalg.lu_factor(regular(lib, a)), lib.linalg.lu_solve
    return solve(*factors, b), solve(*factors, b, adjoint=True), solve(*factors, b.mT, left=False)


def by_cholesky(lib, a, b):
    factor = lib.linalg.cholesky(definite(lib, a), upper=True)
    return factor, lib.cholesky_solve(b, factor, True), lib.cholesky_inverse(factor.mH)


def norms(lib, a):
    return [lib.linalg.matrix_norm(a, p) for p in ("fro", "nuc", 2, -2, 1, -math.inf)]


# Each is a function and its operands: "s"quare, "t"all, "w"ide, or "b", right-hand sides.
CALLS = {
    "cholesky": (by_cholesky, "sb"),
    "solve": (lambda lib, a, b: lib.linalg.solve(regular(lib, a), b), "sb"),
    "solve from the right": (lambda L, a, b: L.linalg.solve(regular(L, a), b.mT, left=False), "sb"),
    "solve a vector": (lambda lib, a, b: lib.linalg.solve(regular(lib, a), b[..., 0]), "sb"),
    "inv": (lambda lib, a: lib.linalg.inv_ex(regular(lib, a)), "s"),
    "solve_triangular": (triangular, "sb"),
    "lu_solve": (by_lu, "sb"),
    "det": (lambda lib, a: (lib.linalg.det(a), *lib.linalg.slogdet(a)), "s"),
    "eigh": (eigen, "s"),
    "eigvalsh": (lambda lib, a: lib.linalg.eigvalsh(a + a.mH), "s"),
    "eig": (general, "s"),
    "matrix_exp": (lambda lib, a: lib.linalg.matrix_exp(a - a.mT * 1.5), "s"),
    "matrix_power": (lambda lib, a: lib.linalg.matrix_power(regular(lib, a), -3), "s"),
    "cond": (lambda lib, a: [lib.linalg.cond(regular(lib, a), p) for p in (None, 1)], "s"),
    "norms": (norms, "w"),
    "lstsq": (lambda L, a: L.linalg.lstsq(a, a[..., :2].cos(), driver="gelsd"), "t"),
    "lstsq by qr": (lambda L, a: L.linalg.lstsq(a, a[..., :2].cos(), driver="gels")[0], "w"),
    "pinv hermitian": (lambda lib, a: lib.linalg.pinv(definite(lib, a), hermitian=True), "s"),
    "complete qr": (lambda lib, a: lib.linalg.qr(a.detach(), "complete"), "t"),
}
for kind in "stw":
    CALLS |= {
        f"lu {kind}": (lambda lib, a: lib.linalg.lu(a), kind),
        f"qr {kind}": (lambda lib, a: lib.linalg.qr(a), kind),
        f"svd {kind}": (functools.partial(singular, full=kind != "s"), kind),
        f"pinv {kind}": (lambda lib, a: (lib.linalg.pinv(a), lib.linalg.matrix_rank(a)), kind),
    }


def calls(names, n, dtype, stack=()):
    shapes = {"s": (n, n), "t": (n + 2, n), "w": (n, n + 1), "b": (n, 3)}
    return {
        f"{name} of {n} in {dtype}": (fn, [draw(*stack, *shapes[x], dtype=dtype) for x in kinds])
        for name, (fn, kinds) in CALLS.items()
        if name in names
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_eagerly(dtype):
    for n, stack in (1, ()), (3, (2, 1)), (9, (2,)):
        check_together(calls(CALLS, n, dtype, stack), lambda fn: fn)


@pytest.mark.parametrize(
    ("dtype", "n", "stack"),
    [
        *(
            ("float64", 1, ()),
            ("float32", 4, (2, 3)),
            ("complex128", 2, (2,)),
            ("float64", 9, (2,)),
        ),
        *(pytest.param(x, 12, (), marks=pytest.mark.sweep) for x in DTYPES),
    ],
)
def test_decompositions(dtype, n, stack):
    check_together(calls(CALLS.keys() - {"eig"}, n, dtype, stack), decomposed)


def test_compiled(backend):
    large = calls({"cholesky", "solve", "qr t", "eigvalsh"}, 8, "float64")
    check_together(large | calls({"solve"}, 3, "float32", (20,)), slope.jit)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "stack"), [(3, (40,)), (17, (5,))])
def test_everything_compiled(backend, dtype, n, stack):
    for name, call in calls(CALLS.keys() - {"eig" * (backend == "iree")}, n, dtype, stack).items():
        check_together({name: call}, slope.jit)


@needs("halide")
def test_lapack_on_several_threads():
    chosen = calls({"svd w", "eig"}, 20, "float64", (5,)) | calls({"eigh"}, 20, "complex64", (5,))
    chosen |= calls({"eigh"}, 131, "complex128")
    chosen |= calls({"svd s"}, 129, "float64")
    chosen["columns"] = triangular, [draw(70, 70), draw(70, 53)]
    with slope.backend.get_backend("halide").under_test(3) as backend:
        check_together(chosen, functools.partial(slope.jit, backend=backend))


@needs("halide")
def test_lapack_is_called_without_python_and_keeps_its_own_threads():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    run, a = slope.jit(linalg.cholesky, "halide"), np.eye(40)
    code = run.lower(a).code
    assert "dpotrf" in code and "from Python" not in code
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        assert_close(run(a), a)
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.sweep)])
def test_derivatives_and_vmap(name, dtype):
    ((fn, arrays),) = calls({name}, 4, dtype, (2,)).values()
    ours = functools.partial(fn, slope)
    if name != "complete qr":
        check_grads(ours, [x[0] for x in arrays], tolerance=1e-4)
    if "lstsq" not in name:  # whose empty results have no stack
        assert_agree(slope.vmap(ours)(*arrays), fn(torch, *map(torch.tensor, arrays)))
    if len(arrays) == 2:
        shared = torch.tensor(arrays[0][:1].repeat(2, 0)), torch.tensor(arrays[1])
        assert_agree(
            slope.vmap(ours, (None, 0))(slope.tensor(arrays[0][0]), arrays[1]), fn(torch, *shared)
        )


def test_complex_gradients_are_torchs():
    a = draw(4, 4, dtype="complex128")

    def loss(lib, a):
        results = *eigen(lib, a), *singular(lib, a, False), *lib.linalg.qr(a), *general(lib, a)
        return sum((x * (x + 1)).real.sum() for x in (*results, *lib.linalg.slogdet(a)))

    theirs = torch.func.grad(functools.partial(loss, torch))(torch.tensor(a))
    assert_agree(slope.grad(functools.partial(loss, slope))(slope.tensor(a)), theirs)


@pytest.mark.sweep_on("iree")
def test_a_second_derivative_compiled(backend):
    def loss(lib, x, a):
        k = definite(lib, a * x)
        return lib.linalg.cholesky(k).diagonal().log().sum() + lib.linalg.solve(k, x).square().sum()

    x, a = draw(7), draw(7, 7)
    wanted = torch.func.hessian(functools.partial(loss, torch))(torch.tensor(x), torch.tensor(a))
    assert_agree(slope.jit(slope.hessian(functools.partial(loss, slope)))(x, a), wanted)


@pytest.mark.parametrize("run", [lambda fn: fn, decomposed], ids=["eager", "decomposed"])
@pytest.mark.parametrize("values", [[1, 1, 1, 1], [0.5, 2, 2, 3]], ids=str)
def test_derivatives_at_repeated_eigenvalues(run, values):
    q = np.linalg.qr(draw(4, 4))[0]
    a, weights = slope.tensor((q * values) @ q.T), slope.tensor(draw(4, 4))

    def by_eigh(a):
        w, v = linalg.eigh(a)
        return (((v * w.exp()) @ v.T) * (weights + weights.T)).sum()

    def by_svd(a):
        u, s, vh = linalg.svd(a)
        return (((u * s**3) @ vh) * weights).sum()

    exact = slope.grad(lambda a: (a.matrix_exp() * (weights + weights.T)).sum())(a)
    assert_close(run(slope.grad(by_eigh))(a), exact, 1e-6, 1e-6)
    exact = slope.grad(lambda a: ((a @ a.T @ a) * weights).sum())(a)
    assert_close(run(slope.grad(by_svd))(a), exact, 1e-6, 1e-6)
    second = run(slope.hessian(lambda a: linalg.eigvalsh(a).log().sum()))(a)
    assert_close(second, slope.hessian(lambda a: ((a + a.T) / 2).logdet())(a), 1e-6, 1e-6)


def test_derivatives_of_matrices_that_lack_rank():
    a = np.arange(16.0).reshape(4, 4) ** 2
    a[3] = 0
    minors = [np.linalg.det(np.delete(a[:3], j, 1)) * (-1) ** (j + 1) for j in range(4)]
    assert_close(slope.grad(linalg.det)(a)[3], np.array(minors), 1e-4, 1e-4)
    assert slope.hessian(linalg.det)(a).isfinite().all()
    check_grads(lambda x, y: linalg.pinv(x @ y), [draw(5, 2), draw(2, 4)])
    check_grads(lambda x: linalg.eigh(x @ x.T).eigenvectors[:, -1], [draw(5, 2)], order=1)
    for fn in linalg.eigh, linalg.svd:
        assert slope.grad(lambda a, fn=fn: fn(a)[1].sum())(slope.zeros(3, 3)).isfinite().all()


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_decompositions_of_awkward_matrices(scale):
    graded = np.diag([1, 1e-4, 1e-8, 0, 1e-8]) @ np.linalg.qr(draw(5, 5))[0]
    a = np.stack([np.ones((5, 5)), np.eye(5), np.eye(5)[::-1], np.eye(5, k=1), graded]) * scale
    a = slope.tensor(a, slope.float32)
    (u, s, vh), (w, v), (q, r) = AWKWARD(a)
    products = (u * s[:, None]) @ vh, (v * w[:, None]) @ v.mT, q @ r
    assert_close(products, (a, a + a.mT, a), 0, 4e-6 * scale)
    for x in u, vh, v, q:
        assert_close(x @ x.mT, slope.eye(5).expand(5, 5, 5), 0, 2e-6)


AWKWARD = decomposed(lambda a: (linalg.svd(a), linalg.eigh(a + a.mT), linalg.qr(a)))


def test_vectors_have_the_same_signs_however_they_are_found():
    def vectors(a):
        return linalg.eigh(a + a.mH), linalg.svd(a)

    for a in draw(5, 5), draw(3, 3, dtype="complex128"), np.array([[2.0, 1], [1, 2]]):
        assert_close(decomposed(vectors)(a), vectors(slope.tensor(a)))


@pytest.mark.parametrize("n", [3, 7])
@pytest.mark.sweep_on("iree")
def test_a_failure_raises_or_gives_a_status(mode, n):
    def run(a, b):
        return linalg.solve_ex(a, a).info, linalg.cholesky_ex(a), linalg.inv(b), linalg.cholesky(b)

    good, compiled = np.eye(n), mode(run)
    a = np.stack([good, np.diag([1.0, 0, *[1] * (n - 2)]), np.diag([1.0, 1, *[-1] * (n - 2)])])
    info, (factor, order), *_ = compiled(a, good)
    assert (info.tolist(), order.tolist()) == ([0, 2, 0], [0, 2, 3])
    assert factor[1:].isnan().all() and factor[0].tolist() == good.tolist()
    with pytest.raises(LinAlgError, match=r"inv: the matrix is singular, as pivot 2 is 0"):
        compiled(a, a[1])
    with pytest.raises(LinAlgError, match=r"cholesky: .* leading minor of order 3"):
        compiled(a, a[2])


@pytest.mark.sweep_on("iree")
def test_what_is_not_finite_raises_and_does_not_hang(mode):
    run = mode(linalg.svdvals)
    for bad in math.inf, math.nan:
        with pytest.raises(LinAlgError, match="svdvals: the matrix has a NaN or an infinity"):
            run(np.diag([1, bad, 2, 3]))
    assert linalg.matrix_exp(np.array([[math.inf]])).isnan().all()


@pytest.mark.parametrize("run", [lambda fn: fn, decomposed], ids=["eager", "decomposed"])
def test_empty_matrices(run):
    names = {"solve", "cholesky", "det", "eigh", "lu t", "qr w", "complete qr", "svd t", "pinv w"}
    check_together(calls(names, 0, "float64") | calls(names, 3, "float64", (0,)), run)


@pytest.mark.sweep_on("iree")
def test_dynamic_sizes(backend):
    def fn(a, b):
        return linalg.solve(a, b), linalg.cholesky(definite(slope, a))

    run = slope.jit(fn, dynamic_dims={"a": {0: "k", 1: "n", 2: "n"}, "b": {0: "k", 1: "n"}})
    for k, n in (3, 9), (2, 4):
        a, b = slope.tensor(draw(k, n, n)), slope.tensor(draw(k, n, 2))
        assert_close(run(a, b), fn(a, b))


@pytest.mark.sweep_on("iree")
def test_exports(backend, tmp_path):
    def fn(a):
        return linalg.inv(a), linalg.eigvalsh(a), slope.fft.rfft(a)

    a = draw(7, 7)
    run = imported(slope.jit(fn).export(tmp_path / "model", a)).run
    assert_agree(run(a), (np.linalg.inv(a), np.linalg.eigvalsh(a), np.fft.rfft(a)))
    with pytest.raises(ValueError, match="singular"):
        run(a * 0)


def test_named_dims_are_batches():
    b = pytest.importorskip("slope_dims").dims(1)
    a = slope.tensor(draw(3, 4, 4))
    assert_close(linalg.qr(a[b]).R.order(b), linalg.qr(a).R)


def test_autocast_leaves_it_in_float32():
    with slope.autocast("cpu"):
        assert linalg.inv(slope.eye(3) @ slope.eye(3)).dtype is slope.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.inv(slope.ones(2, 3)), ShapeError, r"inv: takes a square .* \(2, 3\)"),
        (lambda: linalg.qr(slope.ones(2)), ShapeError, "qr: takes a matrix"),
        (lambda: linalg.det([[1, 2], [3, 4]]), DTypeError, r"not int64.*\.float\(\)"),
        (lambda: linalg.svd(slope.eye(2).half()), DTypeError, "not float16"),
        (lambda: linalg.solve(slope.eye(2), slope.ones(3)), ShapeError, "as many rows"),
        (lambda: linalg.lu_solve(slope.eye(2), [0, 1], slope.eye(2)), ValueError, "count from 1"),
        (lambda: linalg.matrix_norm(slope.eye(2), 3), ValueError, "ord must be one of"),
        (lambda: decomposed(linalg.eig)(slope.eye(2)), BackendError, "eig: it needs LAPACK"),
        (
            lambda: slope.grad(lambda a: linalg.qr(a, "complete").Q.sum())(slope.ones(3, 2)),
            TransformError,
            'Use mode="reduced"',
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
