"""The table of rules, each of which computes one of PyTorch's ops with Slope's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Node

import slope
from slope import Tensor, extend
from slope_torch._sizes import Sizes
from slope_torch._tensors import DTYPES, tensors_in

F = TypeVar("F", bound=Callable[..., Any])
_HALVES = slope.float16, slope.bfloat16


class Result(NamedTuple):
    """What PyTorch says of an op's results. `shape` and `dtype` are the first one's."""

    node: Node
    sizes: Sizes

    @property
    def examples(self) -> list[torch.Tensor]:
        return tensors_in(self.node.meta["val"])

    @property
    def shapes(self) -> list[tuple[Any, ...]]:
        return [tuple(map(self.sizes.value, x.shape)) for x in self.examples]

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.shapes[0]

    @property
    def dtype(self) -> slope.DType:
        return DTYPES[self.examples[0].dtype]


class Rule(NamedTuple):
    """`compute` takes a `Result`, and then every argument in the op's schema by position.

    Its results are cast to the right dtypes. `when` takes examples of the same arguments.
    """

    compute: Callable[..., Any]
    when: Callable[..., bool] | None


RULES: dict[Any, Rule] = {}


def overloads(names: str) -> list[Any]:
    """The ops named as in "abs add.Tensor|Scalar prims::iota"."""
    found = []
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        name, _, forms = name.partition(".")
        packet = getattr(getattr(torch.ops, namespace or "aten"), name)
        found += [getattr(packet, form or "default") for form in forms.split("|")]
    return found


def rule(names: str, when: Callable[..., bool] | None = None) -> Callable[[F], F]:
    """A decorator that makes a function the rule of some `overloads`."""

    def register(compute: F) -> F:
        RULES.update(dict.fromkeys(overloads(names), Rule(compute, when)))
        return compute

    return register


def direct(names: str, op: Callable[..., Any], count: int | None = None) -> None:
    """Give the first `count` arguments, or all, to an op of Slope's that means the same."""
    rule(names)(lambda _, *args: op(*args[:count]))


def wide(dtype: slope.DType) -> slope.DType:
    """The dtype that PyTorch computes in, for results of this one."""
    return slope.float32 if dtype in _HALVES else dtype


def widened(x: Tensor) -> Tensor:
    return x.to(wide(x.dtype))


def cast(x: Any, dtype: slope.DType) -> Tensor:
    """A tensor, a size or a number in a dtype. What an integer dtype cannot hold wraps round."""
    if isinstance(x, int) and dtype.kind in "ui":
        low = slope.iinfo(dtype).min
        x = (x - low) % 2**dtype.bits + low
    if isinstance(x, int | float):
        return extend.to_tensor(extend.Literal(x, dtype))
    tensor: Tensor = x if isinstance(x, Tensor) else slope.scalar_tensor(x, dtype=slope.int64)
    if tensor.dtype.kind == "f" and dtype.kind in "ui" and dtype.bits < 32:
        tensor = tensor.to(slope.int32)
    return tensor.to(dtype)


def pulled_back(fn: Callable[[Tensor], Tensor], x: Tensor, cotangent: Tensor) -> Tensor:
    """The gradient for `x`. Under `jit`, what it does not need of `fn` is never computed."""
    out, pullback = slope.vjp(fn, x)
    gradient: Tensor = pullback(cotangent.to(out.dtype).reshape(out.shape))[0]
    return gradient
