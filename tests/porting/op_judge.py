"""Runs the entries of PyTorch's own operator tests on Slope, with PyTorch as the oracle.

`python tests/porting/op_judge.py [NAME...]` prints what does not pass, and the counts.
"""

import collections
import contextlib
import functools
import sys
import types
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch.utils import _pytree

import slope

DTYPES = torch.float32, torch.float64, torch.int64, torch.bool
TOLERANCES = {"float64": 1e-7, "complex128": 1e-7, "float16": 1e-2, "bfloat16": 3e-2}
UNINITIALISED = {"empty", "empty_like", "new_empty"}
# From the best to the worst. What is "random" has the right shapes and dtypes.
OUTCOMES = "passes", "random", "refuses", "differs", "absent"


class Verdict(NamedTuple):
    outcome: str
    details: tuple = ()


def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {".".join(filter(None, [op.name, op.variant_test_name])): op for op in op_db}


def _unseeded(op, *args, **kwargs):
    return op(*args, **kwargs)


def _by_name(name):
    found = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), slope)
    if callable(found) and not name.startswith("__"):
        return found
    member = getattr(slope.Tensor, name, None)
    return member.fget if isinstance(member, property) else member


def functions(op):
    """The entry's function in PyTorch, and in Slope or else None."""
    fn = op.op
    if getattr(fn, "__name__", "") != "<lambda>":
        return fn, _by_name(op.name)

    def reading(library):  # the entry wraps the op, as to reorder its arguments
        names = {**fn.__globals__, "torch": library, "wrapper_set_seed": _unseeded}
        return types.FunctionType(fn.__code__, names, None, fn.__defaults__, fn.__closure__)

    return reading(torch), reading(slope) if _by_name(op.name) or _by_name(f"{op.name}_") else None


def to_numpy(x):
    if isinstance(x, torch.Tensor):
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    if isinstance(x, slope.Tensor):
        return (x.float() if x.dtype is slope.bfloat16 else x).numpy()
    return np.asarray(x)


def _name(dtype):
    return str(dtype).removeprefix("torch.")


def _translated(x):
    if isinstance(x, torch.Tensor):
        return slope.tensor(to_numpy(x), getattr(slope, _name(x.dtype)))
    if isinstance(x, torch.dtype | torch.memory_format):
        return getattr(slope, _name(x))
    if isinstance(x, torch.nn.PairwiseDistance):
        return slope.nn.PairwiseDistance(x.norm, x.eps, x.keepdim)
    return str(x) if isinstance(x, torch.device) else x


def _flat(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in _flat(part)]
    return [result]


def _is_float(x):
    is_tensor = isinstance(x, torch.Tensor | slope.Tensor)
    return is_tensor and (x.dtype.is_floating_point or x.dtype.is_complex)


def _without_signs(name, results):
    """What is defined of a spectrum: not a vector's sign, nor a square basis's extra vectors."""
    if name == "linalg.svd":
        u, s, vh = results
        return [u[..., : s.shape[-1]].abs(), s, vh[..., : s.shape[-1], :].abs()]
    return [results[0], results[1].abs()] if name in ("linalg.eig", "linalg.eigh") else results


def difference(got, wanted, values=True):
    """What differs between two lists of results, or None."""
    if len(got) != len(wanted):
        return f"{len(got)} results in place of {len(wanted)}"
    for a, b in zip(got, wanted, strict=True):
        kinds = [_name(getattr(x, "dtype", type(x).__name__)) for x in (a, b)]
        a, b = to_numpy(a), to_numpy(b)
        if (kinds[0], a.shape) != (kinds[1], b.shape):
            return f"{kinds[0]}{list(a.shape)} in place of {kinds[1]}{list(b.shape)}"
        tolerance = TOLERANCES.get(kinds[1], 1e-4) if b.dtype.kind in "fc" else 0
        if values and not tolerance and not np.array_equal(a, b):
            return "other values"
        if values and tolerance:
            scale = max(1, np.median(np.abs(b[np.isfinite(b)]).tolist() or [1]))
            if not np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True):
                return "other values"
    return None


class Sample:
    """One call. Its tensors are the arguments of `ours` and `theirs`."""

    def __init__(self, op, given):
        self._name, self._functions = op.name, functions(op)
        call = (given.input, *given.args), dict(given.kwargs)
        self._leaves, self._structure = _pytree.tree_flatten(call)
        self._places = [i for i, x in enumerate(self._leaves) if isinstance(x, torch.Tensor)]
        self.tensors = [self._leaves[i] for i in self._places]
        self.varying = [i for i, x in enumerate(self.tensors) if x.requires_grad and _is_float(x)]
        self.text = given.summary()

    def _call(self, fn, convert, tensors):
        given = dict(zip(self._places, tensors, strict=True))
        leaves = [given[i] if i in given else convert(x) for i, x in enumerate(self._leaves)]
        args, kwargs = _pytree.tree_unflatten(leaves, self._structure)
        result = fn(*args, **kwargs)
        is_pair = isinstance(result, slope.Tensor) and hasattr(result, "indices")
        return (
            [result.values, result.indices]
            if is_pair
            else _without_signs(self._name, _flat(result))
        )

    def theirs(self, *tensors):
        return self._call(self._functions[0], lambda x: x, tensors)

    def ours(self, *tensors):
        return self._call(self._functions[1], _translated, tensors)

    def arguments(self):
        return list(map(_translated, self.tensors))

    def expected(self):
        return self.theirs(*(x.detach().clone() for x in self.tensors))

    def gradients(self):
        """Slope's and PyTorch's, of a random sum of the results."""
        tensors = [x.detach().clone().requires_grad_(x.requires_grad) for x in self.tensors]
        outs = [x for x in self.theirs(*(x.clone() for x in tensors)) if _is_float(x)]
        cts = [torch.randn_like(x) * x.requires_grad for x in outs]
        pairs = [(x, ct) for x, ct in zip(outs, cts, strict=True) if x.requires_grad]
        if not pairs:
            return [], []
        inputs = [tensors[i] for i in self.varying]
        total = sum((x * ct).sum() for x, ct in pairs)
        try:
            wanted = torch.autograd.grad(total, inputs, materialize_grads=True)
        except RuntimeError:  # PyTorch has no such derivative
            return [], []
        args = self.arguments()

        def fn(*varying):
            given = dict(zip(self.varying, varying, strict=True))
            own = [given.get(i, x).clone() for i, x in enumerate(args)]  # an op may update one
            return [x for x in self.ours(*own) if _is_float(x)]

        pull = slope.vjp(fn, *(args[i] for i in self.varying))[1]
        return list(pull(list(map(_translated, cts)))), list(wanted)


def samples(op, dtype):
    torch.manual_seed(0)
    wants = dtype == torch.float64 and op.supports_autograd
    given = op.sample_inputs("cpu", dtype, requires_grad=wants) if dtype in op.dtypes else ()
    return [Sample(op, each) for each in given]


def _judged(name, sample):
    try:
        wanted = sample.expected()
    except (RuntimeError, TypeError, ValueError):  # it is not valid on a CPU
        return "passes", None
    is_random = name in UNINITIALISED or any(
        difference(sample.expected(), wanted) for _ in range(4)
    )
    try:
        if found := difference(sample.ours(*sample.arguments()), wanted, not is_random):
            return "differs", found
        if not is_random and sample.varying and (found := difference(*sample.gradients())):
            return "differs", f"the gradient has {found}"
    except Exception as error:
        return "refuses", f"{type(error).__name__}: {error}"
    return "random" if is_random else "passes", None


def verdict(name, op):
    if functions(op)[1] is None:
        return Verdict("absent")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [(*_judged(name, x), x.text) for dtype in DTYPES for x in samples(op, dtype)]
    if not found:
        return Verdict("absent")  # it is for complex numbers, halves or a GPU alone
    worst = max((outcome for outcome, _, _ in found), key=OUTCOMES.index)
    return Verdict(worst, tuple(f"{why}, for {text}" for _, why, text in found if why))


def traceable_sample(name, op):
    """The largest sample in float32 that passes eagerly and that `jit` can trace, or None."""
    given = samples(op, torch.float32) if functions(op)[1] else []
    for sample in sorted(given, key=lambda x: -sum(map(torch.numel, x.tensors)))[:3]:
        try:
            wanted = sample.expected()
        except (RuntimeError, TypeError, ValueError):
            continue
        if _judged(name, sample)[0] == "passes" and all(map(torch.is_tensor, wanted)):
            with contextlib.suppress(slope.errors.TracedValueError, slope.errors.MutationError):
                slope.jit(sample.ours, backend="numpy")(*sample.arguments())
                return sample
    return None


if __name__ == "__main__":
    counts = collections.Counter()
    for name, op in entries().items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            outcome, details = verdict(name, op)
            counts[outcome] += 1
            if details:
                print(f"{name} {outcome} on {len(details)} samples:", *details[:3], sep="\n    ")
    print(dict(counts))
