"""The workloads in PyTorch, eager and under `torch.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import models
import torch
import torch.nn.functional as F
import torch_models
import workloads
from workloads import BETA1, BETA2, EPS, LR

torch.set_flush_denormal(True)


def _mlp_with_fused_adam(compiler: Any, x: Any, y: Any, *weights: Any) -> Callable[[], Any]:
    params = [w.clone().requires_grad_() for w in weights]
    opt = torch.optim.Adam(params, lr=LR, fused=True)
    return torch_models.training(compiler(torch_models.mlp_loss), opt, params, x, y)


def _mlp_as_one_graph(compiler: Any, x: Any, y: Any, *weights: Any) -> Callable[[], Any]:
    @compiler
    def step(params: Any, ms: Any, vs: Any, t: Any, x: Any, y: Any) -> Any:
        grads, loss = torch.func.grad_and_value(torch_models.mlp_loss)(params, x, y)
        t += 1
        rate, scale = LR / (1 - BETA1**t), (1 - BETA2**t).rsqrt()
        for p, m, v, g in zip(params, ms, vs, grads, strict=True):
            m.lerp_(g, 1 - BETA1)
            v.lerp_(g * g, 1 - BETA2)
            p -= rate * m / (v.sqrt() * scale + EPS)
        return loss

    params = [w.clone() for w in weights]
    state = params, *([torch.zeros_like(p) for p in params] for _ in range(2)), torch.zeros(())
    return lambda: step(*state, x, y)


def _adam(p: Any, m: Any, v: Any, g: Any) -> Any:
    m.lerp_(g, 1 - BETA1)
    v.mul_(BETA2).addcmul_(g, g, value=1 - BETA2)
    return p.addcdiv_(m, v.sqrt().add_(EPS), value=-LR), m, v


def _layernorm(compiler: Any, x: Any, ct: Any, weight: Any, bias: Any) -> Callable[[], Any]:
    leaves = [t.requires_grad_() for t in (x, weight, bias)]
    forward = compiler(lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias))

    def call() -> Any:
        out = forward(*leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, ct)

    return call


_FUNCTIONS = {
    **workloads.PRODUCTS,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "column_sum": lambda x: x.sum(0),
    "adam": _adam,
    "stencil": workloads.stencil,
    "distance": workloads.distance,
}


def forms(mode: str, kind: str, arrays: list[Any]) -> Iterator[Callable[[], Any]]:
    if mode == "compile":
        torch.compiler.reset()  # of what the workloads before this one left
    compiler = functools.partial(torch_models.maybe_compile, mode == "compile")
    args = workloads.converted(arrays, torch.tensor)
    if kind in models.INPUTS:
        yield from getattr(torch_models, kind)(mode == "compile", *args)
    elif kind == "mlp":
        yield _mlp_with_fused_adam(compiler, *args)
        if mode == "compile":
            yield _mlp_as_one_graph(compiler, *args)
    elif kind == "layernorm":
        yield _layernorm(compiler, *args)
    else:
        fn = compiler(_FUNCTIONS[kind])
        yield lambda: fn(*args)
        if kind == "distance" and mode == "eager":
            yield lambda: torch.cdist(*args, compute_mode="donot_use_mm_for_euclid_dist").square_()


def finish(result: Any) -> Any:
    return result
