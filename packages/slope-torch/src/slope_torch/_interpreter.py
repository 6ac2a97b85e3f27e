"""Computes the nodes of an FX graph with Slope's ops, eagerly or under any transform."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

import slope
from slope.backend import is_static
from slope_torch._nodes import arguments, example, is_item, reveals_numbers
from slope_torch._rules.table import RULES, Result
from slope_torch._sizes import SYMBOLIC, Sizes, expression
from slope_torch._tensors import DTYPES


class Interpreter:
    """`values` starts with the inputs. A node that is asked for is computed, once."""

    def __init__(self, values: dict[Node, Any], sizes: Sizes) -> None:
        self.values, self._sizes = values, sizes

    def value(self, node: Node) -> Any:
        if node not in self.values:
            if isinstance(example(node), (int, float, *SYMBOLIC)):
                return self._sizes.value(example(node))
            self.run(node)
        return self.values[node]

    def run(self, node: Node) -> None:
        self.values[node] = self._computed(node)

    def _computed(self, node: Node) -> Any:
        if is_item(node):
            return self.value(node.all_input_nodes[0])[node.args[1]]
        if isinstance(like := example(node), torch.Tensor) and _is_empty(like):
            return slope.zeros(list(map(self._sizes.value, like.shape)), dtype=DTYPES[like.dtype])
        given = arguments(node, self.value)
        out = RULES[node.target].compute(Result(node, self._sizes), *map(_plain, given))
        if reveals_numbers(node):
            self._learn(out, example(node))
        return self._conformed(out, example(node))

    def _learn(self, out: Any, like: Any) -> None:
        is_tensor = isinstance(like, torch.Tensor)
        for number, value in (
            zip(like.shape, out.shape, strict=True) if is_tensor else [(like, out)]
        ):
            if self._sizes.solves(expression(number)):
                self._sizes.learn(expression(number), value)

    def _conformed(self, out: Any, like: Any) -> Any:
        """The results with PyTorch's dtypes and shapes, so that a rule may leave out dims of 1."""
        if isinstance(like, list | tuple):
            return [self._conformed(*pair) for pair in zip(out, like, strict=True)]
        if not isinstance(like, torch.Tensor) or out is None:
            return out
        assert isinstance(out, slope.Tensor)
        shape, dtype = tuple(map(self._sizes.value, like.shape)), DTYPES[like.dtype]
        out = out if out.dtype is dtype else out.to(dtype)
        return out if is_static(shape) and out.shape == shape else out.reshape(shape)


def _is_empty(x: torch.Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in x.shape)


def _plain(argument: Any) -> Any:
    return list(argument) if isinstance(argument, list | tuple) else argument
