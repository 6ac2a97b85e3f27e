"""`slope.fft`, the short-time transform and the windows, against torch."""

import functools

import numpy as np
import pytest
import torch
from exporting import needs
from scientific import WithoutLibraries, assert_agree, check_together, draw

import slope
from slope import fft
from slope.errors import DTypeError, ShapeError
from slope.testing import check_grads

KINDS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
OPTIONS = {
    "": [{}, {"n": 7, "dim": 0, "norm": "ortho"}, {"n": 4, "dim": 1, "norm": "forward"}],
    "2": [{}, {"s": (4, 3), "dim": (2, 0)}],
    "n": [{"norm": "ortho"}, {"s": (-1, 9)}, {"dim": [1]}],
}


def call(name, *shape, wide=True, **options):
    is_real = name.startswith(("rfft", "ihfft"))
    dtype = ["complex64", "complex128", "float32", "float64"][2 * is_real + wide]
    return lambda lib, x: getattr(lib.fft, name)(x, **options), [draw(*shape, dtype=dtype)]


@pytest.mark.parametrize("name", [kind + rank for kind in KINDS for rank in OPTIONS])
def test_values_derivatives_and_vmap(name):
    for options in OPTIONS[name.rpartition("fft")[2]]:
        fn, (x,) = call(name, 3, 5, 6, **options)
        ours, given = functools.partial(fn, slope), torch.tensor(x, requires_grad=True)
        assert_agree(ours(x), wanted := fn(torch, given))
        ct = draw(*wanted.shape, dtype=str(wanted.dtype)[6:], seed=1)
        pulled = torch.autograd.grad(wanted, given, torch.tensor(ct))
        assert_agree(slope.vjp(ours, x)[1](ct), pulled)
        check_grads(lambda x, ours=ours: ours(x.sin()), [x])
        assert_agree(slope.vmap(ours)(np.stack([x, -x])), torch.stack([wanted, -wanted]))


@pytest.mark.parametrize("n", [1, 2, 31, 64, 127, 131, 35 * 37, 2 * 257, 4096, 10007])
def test_decompositions_at_any_length(n):
    calls = {
        "fft": call("fft", 2, n),
        "ifft": call("ifft", n, 2, wide=False, dim=0),
        "rfft": call("rfft", n),
        "irfft": call("irfft", n // 2 + 1, n=n),
    }
    check_together(calls, functools.partial(slope.jit, backend=WithoutLibraries()))


def test_compiled(backend):
    calls = {"rfft2": call("rfft2", 6, 9, wide=False), "irfft": call("irfft", 21, 3, dim=0)}
    check_together(calls, slope.jit)


@pytest.mark.sweep
@pytest.mark.parametrize("wide", [False, True])
def test_everything_compiled(backend, wide):
    calls = {kind: call(f"{kind}n", 3, 48, 131, wide=wide) for kind in KINDS}
    check_together(calls, slope.jit)


@needs("halide")
def test_pocketfft_is_called_without_python_on_several_threads():
    calls = {"rows and columns": call("rfft2", 250, 128), "stacks": call("ifft", 5, 99, 77, dim=1)}
    with slope.backend.get_backend("halide").under_test(3) as backend:
        check_together(calls, functools.partial(slope.jit, backend=backend))
    code = slope.jit(fft.rfft, "halide").lower(draw(8)).code
    assert "rfft_n_even" in code and "from Python" not in code


@pytest.mark.parametrize("name", [x for x in slope.backends() if x != "iree"])
def test_a_dynamic_length(name):
    run = slope.jit(
        lambda x: fft.irfft(fft.rfft(x) * 2, x.shape[0]), name, dynamic_dims={"x": {0: "n"}}
    )
    for n in 9, 12:
        assert_agree(run(draw(n)), draw(n) * 2)


def test_frequencies_and_shifts():
    def run(lib, x):
        shifts = lib.fft.fftshift(x), lib.fft.ifftshift(x, 0), lib.fft.fft(lib.arange(4))
        return *shifts, [f(n, 0.3) for f in (lib.fft.fftfreq, lib.fft.rfftfreq) for n in (1, 5, 6)]

    check_together({"all": (run, [draw(5, 4)])}, lambda fn: fn)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"win_length": 11, "normalized": True}, {"hop_length": 5, "onesided": False}],
    ids=str,
)
@pytest.mark.sweep_on("iree", "halide")
def test_the_short_time_transform_and_its_inverse(options, mode):
    def run(lib, x):
        window = lib.hamming_window(options.get("win_length", 16), dtype=x.dtype)
        spectra = lib.stft(x, 16, window=window, return_complex=True, **options)
        return spectra, lib.istft(spectra * 1j, 16, window=window, length=45, **options)

    check_together({"both": (run, [draw(2, 47)])}, mode)


def test_they_have_derivatives():
    check_grads(lambda x, w: slope.istft(x.stft(8, window=w).sin(), 8), [draw(20), draw(8)])


@pytest.mark.parametrize("name", slope.signal.windows.__all__)
def test_windows(name):
    options = {"general_cosine": {"a": [0.4, 0.3, 0.2]}, "kaiser": {"beta": 3.0}}.get(name, {})
    for n in 0, 1, 6, 7:
        for sym in False, True:
            ours, theirs = (
                getattr(lib.signal.windows, name)(n, sym=sym, dtype=lib.float64, **options)
                for lib in (slope, torch)
            )
            assert_agree(ours, theirs)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fft.fft(slope.ones(0)), ShapeError, "at least 1"),
        (lambda: fft.irfft(slope.ones(1)), ShapeError, "at least 1"),
        (lambda: fft.fftn(slope.ones(2, 2), (2,), (0, 1)), ShapeError, "as many sizes as dims"),
        (lambda: fft.fft(slope.ones(2), norm="both"), ValueError, "norm must be one of"),
        (lambda: fft.rfft(slope.ones(2) * 1j), DTypeError, "not complex64"),
        (lambda: fft.fft(slope.ones(2).half()), DTypeError, r"float16.*\.float\(\)"),
        (lambda: slope.stft(slope.ones(4), 8, center=False), ShapeError, "shorter than n_fft"),
        (lambda: slope.istft(slope.ones(5, 3) * 1j, 8, 9), ValueError, "leave a gap"),
        (lambda: slope.signal.windows.gaussian(4, std=0), ValueError, "std must be positive"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
