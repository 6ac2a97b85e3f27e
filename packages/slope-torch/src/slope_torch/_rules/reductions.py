"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from typing import Any

import slope
from slope import Tensor
from slope.nn import functional as F
from slope_torch._rules.table import Result, cast, direct, pulled_back, rule, widened


def _total(name: str, forms: str) -> None:
    """An op that takes its terms in the result's dtype, and then the dims or only options."""

    @rule(forms)
    def compute(result: Result, x: Tensor, dims: Any = None, *_: Any) -> Any:
        dims = dims if isinstance(dims, int | list) else None
        return getattr(slope, name)(widened(cast(x, result.dtype)), dims)


_total("sum", "sum.|dim_IntList prims::sum")
_total("mean", "mean.|dim")
_total("prod", "prod.|dim_int")
_total("amax", "amax max")
_total("amin", "amin min")
_total("cumsum", "cumsum")
_total("cumprod", "cumprod")


@rule("any.|dim|dims")
def _any(_: Result, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    return x.bool() if dims == [] else x.bool().any(dims)


@rule("all.|dim|dims")
def _all(_: Result, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    return x.bool() if dims == [] else x.bool().all(dims)


@rule("var.correction prims::var")
def _var(_: Result, x: Tensor, dims: Any, correction: Any, *options: Any) -> Tensor:
    return slope.var(widened(x), dims, correction=1 if correction is None else correction)


@rule("var_mean.correction")
def _var_mean(result: Result, x: Tensor, dims: Any, *options: Any) -> tuple[Tensor, Tensor]:
    return _var(result, x, dims, *options), widened(x).mean(dims)


@rule("max.dim")
def _max(_: Result, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    found: Any = slope.max(x, dim)
    return found.values, found.indices


@rule("min.dim")
def _min(_: Result, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    found: Any = slope.min(x, dim)
    return found.values, found.indices


@rule("linalg_vector_norm")
def _norm(result: Result, x: Tensor, order: Any, dims: Any, *_: Any) -> Tensor:
    return slope.linalg.vector_norm(widened(cast(x, result.dtype)), order, dims)


@rule("_softmax")
def _softmax(_: Result, x: Tensor, dim: int, widens: bool) -> Tensor:
    return widened(x).softmax(dim)


@rule("_log_softmax")
def _log_softmax(_: Result, x: Tensor, dim: int, widens: bool) -> Tensor:
    return widened(x).log_softmax(dim)


@rule("_safe_softmax")
def _safe_softmax(result: Result, x: Tensor, dim: int, _: Any) -> Tensor:
    """A row that is all -inf gives zeros."""
    x = widened(cast(x, result.dtype))
    if 0 in x.shape:
        return x
    peak = x.detach().amax(dim, keepdim=True)
    blind = peak == -math.inf
    weights = (x - slope.where(blind, 0, peak)).exp()
    return weights * (1 / slope.where(blind, 1, weights.sum(dim, keepdim=True)))


@rule("_cdist_backward")
def _cdist_backward(
    result: Result, grad: Tensor, a: Tensor, b: Tensor, order: float, _: Any
) -> Any:
    if 0 in grad.shape:
        return slope.zeros(result.shape)
    a = a.expand(*grad.shape[:-2], *a.shape[-2:])
    return pulled_back(lambda a: slope.cdist(a, b, order), a, grad)


@rule("_pdist_backward")
def _pdist_backward(_: Result, grad: Tensor, x: Tensor, order: float, out: Any) -> Tensor:
    return pulled_back(lambda x: F.pdist(x, order), x, grad)


direct("argmax", slope.argmax, 2)
direct("argmin", slope.argmin, 2)
direct("sort", slope.sort)
direct("sort.stable", lambda x, _, dim, descending: slope.sort(x, dim, descending))
direct("topk", slope.topk)
direct("cummax", slope.cummax)
direct("cummin", slope.cummin)
direct("logcumsumexp", slope.logcumsumexp)
direct("histc", slope.histc)
direct("_cdist_forward", slope.cdist, 3)
direct("_pdist_forward", F.pdist)
