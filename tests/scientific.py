"""What the tests of linear algebra, transforms, special functions and distributions share."""

import numpy as np
import torch

import slope
from slope import primitives
from slope_numpy import NumpyBackend


class WithoutLibraries(NumpyBackend):
    """Runs core's decompositions on pairs of reals, as iree does, but compiles at once."""

    def supports(self, primitive):
        is_own = primitive.traits.library or primitive in (primitives.row_order, primitives.real)
        return not is_own and super().supports(primitive)


def draw(*shape, dtype="float64", seed=0):
    rng = np.random.default_rng([seed, *shape])
    x = rng.normal(size=shape)
    return np.asarray(x + 1j * rng.normal(size=shape) if "complex" in dtype else x).astype(dtype)


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result.numpy(force=True) if torch.is_tensor(result) else np.asarray(result)]


def assert_agree(got, wanted, label="", digits=1.0):
    """To most of the dtype's digits, relative to the largest element."""
    for a, b in zip(leaves(got), leaves(wanted), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), label
        tolerance = np.finfo(b.dtype).eps ** (0.6 * digits) if b.dtype.kind in "fc" else 0
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, 0, tolerance * scale, err_msg=label)


def check_together(calls, run):
    """Compare with torch, in one program. `calls` has `(fn(library, *tensors), arrays)` by name."""
    program = run(lambda given: {name: calls[name][0](slope, *xs) for name, xs in given.items()})
    results = program({name: list(map(slope.tensor, call[1])) for name, call in calls.items()})
    for name, (fn, arrays) in calls.items():
        assert_agree(results[name], fn(torch, *map(torch.tensor, arrays)), name)
