"""Runs PyTorch's own operator tests through the rules, with eager PyTorch as the oracle.

`python packages/slope-torch/tests/operator_judge.py [NAME...]` prints what does not pass.
"""

import collections
import sys
import warnings

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree

from slope_torch import _splitting
from slope_torch._backend import _Graph
from slope_torch._decompositions import decompositions

DTYPES = torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool
MOST_SAMPLES = 6  # for each dtype, spread over all that an entry has
TOLERANCES = {torch.float64: 1e-6, torch.float32: 2e-4, torch.bfloat16: 4e-2, torch.float16: 1e-2}


def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    named = {".".join(filter(None, [op.name, op.variant_test_name])): op for op in op_db}
    return {name: op for name, op in named.items() if "sparse" not in name}


def _function(op, sample):
    """Of the sample's tensors. In float64, it gives the gradients of its results too."""
    leaves, structure = _pytree.tree_flatten(((sample.input, *sample.args), dict(sample.kwargs)))
    places = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def fn(*tensors):
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = _pytree.tree_unflatten([given.get(*x) for x in enumerate(leaves)], structure)
        results = [x for x in _pytree.tree_leaves(op.op(*args, **kwargs)) if torch.is_tensor(x)]
        outs, ins = ([x for x in group if x.requires_grad] for group in (results, tensors))
        if outs:
            weights = [torch.arange(x.numel()).reshape(x.shape).cos().to(x.dtype) for x in outs]
            found = torch.autograd.grad(outs, ins, weights, allow_unused=True)
            results += [x for x in found if x is not None]
        return [x.detach() for x in results]

    return fn, [leaves[i] for i in places]


def _traced(fn, tensors):
    """The graph that the backend would be given: functional, and decomposed."""
    plain = make_fx(fn, decompositions(), "fake", _allow_non_fake_inputs=True)(*tensors)
    if not any(node.is_impure(False) for node in plain.graph.nodes if node.op == "call_function"):
        return plain
    functional, detached = torch.func.functionalize(plain), [x.detach() for x in tensors]
    return make_fx(functional, decompositions(), "fake", _allow_non_fake_inputs=True)(*detached)


def _difference(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        tolerance = TOLERANCES.get(b.dtype, 0)
        finite = b[b.isfinite()].abs() if tolerance and b.layout is torch.strided else []
        scale = max(1, finite.median().item()) if len(finite) else 1
        try:
            torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        except AssertionError as error:
            return " ".join(str(error).split())[:200]
    return None


def _judged(op, sample, backend):
    """An outcome, and any details."""
    fn, tensors = _function(op, sample)
    fresh = lambda: [x.detach() for x in tensors]
    try:
        wanted, module = fn(*tensors), _traced(fn, tensors)
        decomposed = module(*fresh())
    except Exception:  # it is not valid on a CPU, or PyTorch cannot trace it
        return "untraceable", None
    is_unsettled = "empty" in op.name or "nondeterministic_seeded" in str(
        [
            getattr(node.target, "tags", ())
            for node in module.graph.nodes
            if "atten" not in node.name
        ]
    )
    _splitting._warned.clear()
    try:
        got = _Graph(module, backend)(fresh())
    except Exception as error:
        return "fails", f"{type(error).__name__}: {error}"[:300]
    if is_unsettled:
        got, wanted, decomposed = (list(map(torch.zeros_like, x)) for x in (got, wanted, wanted))
    if op.name == "topk" and sample.input.dtype not in (torch.float32, torch.float64):
        got, wanted, decomposed = got[:1], wanted[:1], decomposed[:1]  # ties may go either way
    # Where one of PyTorch's own decompositions rounds differently from its kernel, either will do.
    if (found := _difference(got, wanted)) and _difference(got, decomposed):
        return "fails", found
    return (
        ("falls back", ", ".join(sorted(_splitting._warned)))
        if _splitting._warned
        else ("passes", None)
    )


def verdicts(op, backend="numpy", dtypes=DTYPES, most=MOST_SAMPLES):
    """The details of each outcome that any sample has."""
    found = collections.defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in (dtype for dtype in dtypes if dtype in op.supported_dtypes("cpu")):
            torch.manual_seed(0)
            wants = dtype == torch.float64 and op.supports_autograd
            samples = list(op.sample_inputs("cpu", dtype, requires_grad=wants))
            for sample in samples[:: -max(len(samples) // most, 1)][:most]:
                outcome, details = _judged(op, sample, backend)
                found[outcome].append(
                    f"{details}, in {dtype}, for {sample.summary()[:250]}"
                    if outcome == "fails"
                    else details
                )
    return found


if __name__ == "__main__":
    counts = collections.Counter()
    for name, op in entries().items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            print(name, end="\r", file=sys.stderr)
            found = verdicts(op)
            worst = next(
                (x for x in ("fails", "falls back", "passes") if x in found), "untraceable"
            )
            counts[worst] += 1
            if worst in ("fails", "falls back"):
                print(name, worst, *list(dict.fromkeys(found[worst]))[:3], sep="\n    ", flush=True)
    print(dict(counts))
