"""Random numbers. They are Slope's own, from a seed that PyTorch's generator gives each call."""

from __future__ import annotations

from typing import Any

import slope
from slope import Tensor
from slope_torch._rules.table import Result, rule, wide, widened


@rule("rand rand_like")
def _rand(result: Result, *_: Any) -> Tensor:
    return slope.rand(result.shape, dtype=result.dtype)


@rule("randn randn_like")
def _randn(result: Result, *_: Any) -> Tensor:
    return slope.randn(result.shape, dtype=wide(result.dtype))


@rule("randint.low")
def _randint(result: Result, low: Any, high: Any, *_: Any) -> Tensor:
    return slope.randint(low, high, result.shape)


rule("randint")(lambda result, high, *_: _randint(result, 0, high))
rule("randint_like")(lambda result, _, high, *more: _randint(result, 0, high))
rule("randint_like.low_dtype")(lambda result, _, *ends: _randint(result, *ends))
rule("randperm")(lambda _, count, *more: slope.randperm(count))
rule("uniform")(lambda result, _, low, high, generator: low + _rand(result) * (high - low))
rule("normal_functional")(lambda result, _, mean, std, generator: mean + _randn(result) * std)
rule("normal.Tensor_Tensor|Tensor_float|float_Tensor|float_float")(
    lambda result, mean, std, *_: mean + _randn(result) * std
)
rule("multinomial")(lambda _, weights, *how: slope.multinomial(weights, *how[:2]))


@rule("bernoulli.p|Tensor")
def _bernoulli(result: Result, _: Tensor, chance: Any, generator: None) -> Any:
    is_double = isinstance(chance, Tensor) and chance.dtype is slope.float64
    return slope.rand(result.shape, dtype=slope.float64 if is_double else None) < chance


rule("bernoulli")(lambda result, x, generator: _bernoulli(result, x, widened(x), generator))


@rule("native_dropout")
def _dropout(_: Result, x: Tensor, chance: Any, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, slope.ones_like(x, dtype=slope.bool)
    kept = slope.rand(x.shape) >= chance
    return widened(x) * kept * (1 / (1 - chance + (chance == 1))), kept
