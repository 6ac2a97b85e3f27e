"""The workloads in PyTorch, eager and under `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
import workloads
from workloads import BETA1, BETA2, EPS, LR

torch.set_flush_denormal(True)


def _loss(params: Any, x: Any, y: Any) -> Any:
    for i in range(0, len(params), 2):
        x = F.linear(x.relu() if i else x, params[i], params[i + 1])
    return F.cross_entropy(x, y)


def _mlp_with_fused_adam(compiler: Any, x: Any, y: Any, *weights: Any) -> Callable[[], Any]:
    params = [w.clone().requires_grad_() for w in weights]
    opt, loss_of = torch.optim.Adam(params, lr=LR, fused=True), compiler(_loss)

    def call() -> Any:
        opt.zero_grad()
        loss = loss_of(params, x, y)
        loss.backward()
        opt.step()
        return loss.detach()

    return call


def _mlp_as_one_graph(compiler: Any, x: Any, y: Any, *weights: Any) -> Callable[[], Any]:
    @compiler
    def step(params: Any, ms: Any, vs: Any, t: Any, x: Any, y: Any) -> Any:
        grads, loss = torch.func.grad_and_value(_loss)(params, x, y)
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
    def compiler(fn: Any) -> Any:
        return torch.compile(fn, fullgraph=True, dynamic=False) if mode == "compile" else fn

    args = [torch.tensor(array) for array in arrays]
    if kind == "mlp":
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
