"""Computes once what follows from frozen weights alone."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from slope_torch._nodes import base_of, example, is_item, is_random, is_view, lack, mutates
from slope_torch._part import Frozen
from slope_torch._tensors import tensors_in

_SMALL = 1 << 18  # elements, which a constant may have even if it is made from fewer
_version_of = attrgetter("_version")


def _elements(node: Node) -> Any:
    return sum(x.numel() for x in tensors_in(example(node)))


def _is_constant(node: Node, constants: Collection[Node]) -> bool:
    sources, size = node.all_input_nodes, _elements(node)
    if node.op != "call_function" or lack(node) or is_random(node):
        return False
    if not (size and isinstance(size, int) and all(x in constants for x in sources)):
        return False
    return is_view(node) or size <= max(_SMALL, sum(_elements(base_of(x)) for x in sources))


def _folded(module: GraphModule, weights: Sequence[Node]) -> tuple[list[Node], GraphModule]:
    """Turn nodes that follow from weights into inputs. Returns those, and what computes them."""
    graph, folding = module.graph, Graph()
    copies = {node: folding.node_copy(node) for node in weights}
    weighty = set(weights)  # other constants, such as a mask, are cheaper to compute than to read
    for node in graph.nodes:
        if _is_constant(node, copies):
            copies[node] = folding.node_copy(node, copies.__getitem__)
            weighty.update([node] if weighty.intersection(node.all_input_nodes) else [])
    # A result is the caller's to change, so each call needs its own.
    returned = set(map(base_of, graph.output_node().all_input_nodes))
    kept = {x for x in weighty if x not in returned and not any(map(is_item, x.users))}
    used = (base_of(x) for node in graph.nodes if node not in kept for x in node.all_input_nodes)
    results = [x for x in dict.fromkeys(used) if x in kept and x.op != "placeholder"]
    folding.output([copies[node] for node in results])
    folding.eliminate_dead_code()
    inputs, last = list[Node](), graph.find_nodes(op="placeholder")[-1]
    for node in results:
        with graph.inserting_after(last):
            inputs.append(last := graph.placeholder(f"folded{len(inputs)}"))
        last.meta["val"] = example(node)
        node.replace_all_uses_with(last)
    graph.eliminate_dead_code(lambda node: node not in copies or node.op == "placeholder")
    return inputs, GraphModule(module, folding)


class Freezer:
    """Gives a graph an input for each folded constant, after its others.

    One graph may serve many modules, so the constants are kept for each set of weights. They are
    computed again if PyTorch knows that a weight has changed.
    """

    def __init__(
        self, module: GraphModule, positions: Collection[int], args: Sequence[Any]
    ) -> None:
        inputs, nodes = module.graph.find_nodes(op="placeholder"), module.graph.nodes
        written = {base_of(x) for node in nodes if mutates(node) for x in node.all_input_nodes[:1]}
        self.positions = [
            i
            for i in sorted(positions)
            if inputs[i] not in written
            and isinstance(_elements(inputs[i]), int)
            # Such a buffer may be a cache that another graph writes to, and it has no version.
            and (isinstance(args[i], torch.nn.Parameter) or not args[i].is_inference())
        ]
        weights = [inputs[i] for i in self.positions]
        folded, self._fold = _folded(module, weights)
        self.nodes = [*weights, *folded]
        self._versioned = [i for i in self.positions if not args[i].is_inference()]
        self._known: dict[tuple[int, ...], tuple[Any, ...]] = {}

    def frozen(self, args: Sequence[Any]) -> Frozen:
        """The weights among a call's arguments, followed by the constants."""
        weights, known = list(map(args.__getitem__, self.positions)), self._known
        key, versioned = tuple(map(id, weights)), map(args.__getitem__, self._versioned)
        state = [*map(torch.Tensor.data_ptr, weights), *map(_version_of, versioned)]
        if (entry := known.get(key)) is None or entry[0] != state:
            watchers = [
                weakref.ref(x.untyped_storage(), lambda _: known.pop(key, None)) for x in weights
            ]
            with torch.no_grad():
                entry = known[key] = state, self._fold(*weights), {}, watchers
        return Frozen([*weights, *entry[1]], entry[2])
