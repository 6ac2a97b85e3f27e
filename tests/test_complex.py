"""Complex numbers: compiled as pairs of reals, differentiated as in PyTorch, and trained."""

import itertools
import sys

import numpy as np
import pytest
import torch
from exporting import imported, output
from numpy.testing import assert_allclose

import slope
from slope import nn, optim
from slope.errors import DonatedError, DTypeError
from slope.extend import Primitive, apply
from slope.testing import assert_close, check_grads

FUNCTIONS = """abs sign sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos
atan asinh acosh atanh"""
SIZES = 0.0, 1e-4, 0.5, 0.9, 1.25, 3.0, 30.0
AXIS = [*SIZES, *(-size for size in SIZES)]
GRID = np.array([complex(*parts) for parts in itertools.product(AXIS, repeat=2)])


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0]


@pytest.mark.parametrize(
    "dtype", ["complex64", pytest.param("complex128", marks=pytest.mark.sweep)]
)
@pytest.mark.sweep_on("iree")
def test_functions_on_both_sides_of_their_cuts(dtype, backend):
    names, z = FUNCTIONS.split(), GRID.astype(dtype)
    w = np.roll(z, 31) / 8 + 0.25

    def run(library, z, w):
        found = {name: getattr(library, name)(z) for name in names}
        return found | {"/": z / w, "**": z**w, "** 3": z**3, "** -2": w**-2, "==": z == z.conj()}

    got = slope.jit(lambda z, w: run(slope, z, w))(z, w)
    with np.errstate(all="ignore"):
        wanted = run(np, z.astype(complex), w.astype(complex))
    for name, y in wanted.items():
        finite = np.isfinite(y)
        tolerance = 1e-11 if dtype == "complex128" else 1e-3 if backend == "numpy" else 2e-5
        assert_allclose(got[name].numpy()[finite], y[finite], tolerance, 1e-12, err_msg=name)


def mixed(library, z, w, x, at):
    """Products, reductions, indexing and padding, with a real operand among them."""
    spread = library.zeros(6, dtype=z.dtype).index_add(0, at, z[0])
    scaled = w.flatten()[:6].index_reduce(0, at, z[1], "prod") if library is slope else None
    if scaled is None:
        scaled = w.flatten()[:6] * torch.stack([z[1][at == i].prod() for i in range(6)])
    padded = library.nn.functional.pad(z, (1, 2), value=2)
    return (
        *(z @ w, x.to(z.dtype) @ w, z.prod(1), z.cumsum(1), z.cumprod(0), z[:, at % 4], spread),
        *(
            scaled,
            padded,
            library.where(x > 0, z, x.to(z.dtype)).flip(1),
            z.abs().sum(),
            z.T.conj(),
        ),
    )


def test_arrays_of_them_and_their_gradients(mode):
    args = draw(3, 4), draw(4, 5, seed=1), draw(3, 4, seed=2).real, np.array([5, 0, 5, 2])

    def loss(library, *args):
        outs = mixed(library, *args)
        return sum((y * (y + 1)).real.sum() for y in outs), outs

    given = [torch.tensor(x, requires_grad=x.dtype.kind != "i") for x in args]
    total, outs = loss(torch, *given)
    wanted = torch.autograd.grad(total, given[:3]), outs
    gradient = slope.grad(lambda *xs: loss(slope, *xs), (0, 1, 2), has_aux=True)
    got = mode(gradient)(*map(slope.tensor, args))
    assert_close(got, slope.tree_map(lambda x: x.numpy(force=True), wanted))


def test_in_loops_and_branches(mode):
    def run(z, zs):
        def step(carry, row):
            out = slope.cond(row.real > 0, lambda: carry * row, lambda: carry + z.conj())
            return out, out.abs()

        last, sizes = slope.scan(step, z, zs)
        small = slope.while_loop(lambda y: y.abs().sum() > 0.1, lambda y: y * 0.5j, last.detach())
        return last.imag.sum() + sizes.sum(), small

    z, zs = torch.tensor(draw(2), requires_grad=True), torch.tensor(draw(5, seed=1))
    last, total = z, 0
    for row in zs:
        last = last * row if row.real > 0 else last + z.conj()
        total = total + last.abs().sum()
    (total + last.imag.sum()).backward()
    while last.abs().sum() > 0.1:
        last = last * 0.5j
    got = mode(slope.grad(run, has_aux=True))(slope.tensor(draw(2)), slope.tensor(zs.numpy()))
    assert_close(got, (z.grad.numpy(force=True), last.numpy(force=True)))


def test_at_the_boundary_of_a_compiled_function(backend):
    z = slope.tensor(draw(4, 3))
    step = slope.jit(lambda z, s: (z * s, z, slope.tensor(2j)), donate_argnums=0)
    given = z.T
    got = step(given, slope.tensor(1j))
    assert_close(got, (draw(4, 3).T * 1j, draw(4, 3).T, np.complex64(2j)))
    assert_close(z, draw(4, 3))
    with pytest.raises(DonatedError):
        given.tolist()
    dynamic = slope.jit(lambda z: (z[1:] * z[0]).sum(1), dynamic_dims={"z": {0: "n"}})
    for n in 1, 4:
        assert_close(dynamic(z[:n]), (draw(4, 3)[1:n] * draw(4, 3)[0]).sum(1))


def test_exports(backend, tmp_path):
    z, weight = draw(3), slope.tensor(draw(3, seed=1))

    def fn(z, x):
        return slope.scan(lambda c, row: (c * row + x, None), z.sum(), z * weight)[0], z.abs()

    run = imported(slope.jit(fn).export(tmp_path / "model", z, np.array(2.0))).run
    assert_close(run(z, 2.0), fn(slope.tensor(z), 2.0))
    assert "ok: 2 of 2" in output(sys.executable, "-m", "model", cwd=tmp_path)


def test_a_custom_backward_pass_has_pytorchs_convention():
    def square(base):
        class Square(base):
            @staticmethod
            def forward(ctx, z):
                ctx.save_for_backward(z)
                return z * z

            @staticmethod
            def backward(ctx, grad):
                return grad * 2 * ctx.saved_tensors[0].conj()

        return Square.apply

    assert torch.autograd.gradcheck(
        square(torch.autograd.Function), torch.tensor(draw(3), requires_grad=True)
    )
    check_grads(square(slope.autograd.Function), [draw(3)])


def test_no_grad_stops_them():
    def fn(z):
        with slope.no_grad():
            constant = z * 2
        return (constant * z).real.sum()

    assert_close(slope.grad(fn)(slope.tensor(draw(3))), draw(3).conj() * 2)


def test_complex_parameters_are_trained_as_pairs():
    class Filter(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter(slope.tensor(draw(4)))

    model, theirs = Filter(), torch.tensor(draw(4), requires_grad=True)
    opt, reference = optim.Adam(model, 0.1), torch.optim.Adam([theirs], 0.1)
    for _ in range(3):
        grads = slope.grad(lambda m: (m.weight**2 - 1j).abs().sum())(model)
        model, opt = opt(model, optim.clip_grad_norm(grads, 1.0)[0])
        reference.zero_grad()
        (theirs**2 - 1j).abs().sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 1.0)
        reference.step()
    assert_close(model.weight, theirs.numpy(force=True), 1e-9, 1e-9)


def test_a_primitive_that_cannot_be_taken_apart_says_so():
    class Opaque(Primitive):
        def infer(self, x):
            return x.spec

    backend = next(name for name in slope.backends() if name != "numpy")
    opaque = Opaque("opaque_complex")
    with pytest.raises(DTypeError, match=r"opaque_complex.*pairs of reals.*decomposition"):
        slope.jit(lambda z: apply(opaque, z), backend)(draw(2))
