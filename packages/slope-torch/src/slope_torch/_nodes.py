"""What kind of thing a node of an FX graph is."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import slope_torch._rules  # noqa: F401  # fills the table
from slope_torch._rules.table import RULES, overloads
from slope_torch._sizes import SYMBOLIC
from slope_torch._tensors import obstacle, tensors_in

_UNMARKED_VIEWS = overloads("_unsafe_view")


def example(node: Node) -> Any:
    """Its value while PyTorch traced it. A tensor there has strides, but no contents."""
    return node.meta.get("val")


def arguments(node: Node, convert: Callable[[Node], Any]) -> list[Any]:
    """One for each parameter of its op, with the defaults filled in."""
    args, kwargs = map_arg((node.args, node.kwargs), convert)
    rest = node.target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(parameter.name, parameter.default_value) for parameter in rest)]


def is_item(node: Node) -> bool:
    """Whether it takes one of several results."""
    return node.target is operator.getitem


def reveals_numbers(node: Node) -> bool:
    """Whether it gives a number, or a tensor of a size, that depends on what a tensor holds."""
    return bool(node.meta.get("unbacked_bindings"))


def is_number(node: Node) -> bool:
    """Whether it follows from sizes and other numbers alone."""
    is_scalar = isinstance(example(node), (int, float, *SYMBOLIC))
    reads = torch.Tag.data_dependent_output in getattr(node.target, "tags", ())
    return node.op == "call_function" and is_scalar and not reads and not reveals_numbers(node)


def is_view(node: Node) -> bool:
    """Whether it shares the memory of its first argument."""
    if is_item(node):
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target in _UNMARKED_VIEWS


def base_of(node: Node) -> Node:
    """The node that owns its memory."""
    return base_of(node.all_input_nodes[0]) if is_view(node) else node


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(
        node.target, "tags", ()
    ) and "attention" not in str(node.target)


def mutates(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return node.op == "call_function" and not is_item(node) and (not schema or schema.is_mutable)


def lack(node: Node) -> str | None:
    """Why Slope cannot compute a node: its op's name, with any circumstance. None if it can."""
    if is_item(node):
        return lack(node.all_input_nodes[0])
    name, found = str(node.target).removesuffix(".default"), RULES.get(node.target)
    for each in (node, *node.all_input_nodes):
        for x in tensors_in(example(each)):
            if circumstance := obstacle(x):
                return f"{name} {circumstance}"
    if found is None:
        return name
    if node.kwargs.get("generator") is not None:
        return f"{name} with a generator"
    if found.when and not found.when(*arguments(node, example)):
        return f"{name} with such arguments"
    return None
