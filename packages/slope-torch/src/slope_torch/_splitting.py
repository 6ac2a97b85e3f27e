"""Splits a graph into compiled parts, and the graph around them that PyTorch runs.

A view costs nothing on either side, so it belongs to neither, and is made wherever it is needed.
That way a result shares memory with just those tensors that it would in eager PyTorch.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.node import map_arg
from torch.fx.proxy import GraphAppendingTracer

from slope_torch._errors import FallbackWarning
from slope_torch._layouts import inverse, is_dense, is_row_major, storage_order, with_strides
from slope_torch._nodes import (
    base_of,
    example,
    is_item,
    is_number,
    is_view,
    lack,
    mutates,
    reveals_numbers,
)
from slope_torch._part import Boundary, Input, Part
from slope_torch._rules.table import overloads
from slope_torch._sizes import SYMBOLIC, Expr, Sizes, atoms, expression, formula
from slope_torch._tensors import tensors_in

_DROPPED = overloads("_assert_tensor_metadata")
# Updates of the inputs, and checks of sizes. They are PyTorch's business, and no cause to warn.
_BOOKKEEPING = overloads(
    "copy_ resize_ set_.source_Tensor _assert_scalar sym_constrain_range "
    "sym_constrain_range_for_size"
)
_warned: set[str] = set()


def _warn_once(reason: str) -> None:
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(
            f"slope: {reason} runs in PyTorch, between the compiled parts of the graph, since "
            "Slope lacks it. The results are the same.",
            FallbackWarning,
            stacklevel=1,
        )


def _steps(graph: Graph) -> list[Node | list[Node]]:
    """The nodes that PyTorch runs, and the runs of nodes between them, in an order that works."""
    steps: list[Node | list[Node]] = []
    run: dict[Node, None] = {}
    for node in graph.nodes:
        if node.op != "call_function" or is_number(node) or is_view(node):
            continue
        if node.target in _DROPPED:
            continue
        source, reason = node.all_input_nodes[0] if is_item(node) else node, lack(node)
        is_compiled = not reason and not reveals_numbers(source)
        # A view that only PyTorch can make needs its base in memory.
        needed = (x for x in node.all_input_nodes if not is_compiled or _has_foreign_view(x))
        if run and (mutates(node) or any(base_of(x) in run for x in needed)):
            steps.append(list(run))
            run = {}
        if is_compiled:
            run[node] = None
            continue
        steps.append(node)
        if reason and source.target not in _BOOKKEEPING:
            _warn_once(reason)
    return [*steps, list(run)] if run else steps


def _has_foreign_view(node: Node) -> bool:
    return is_view(node) and (bool(lack(node)) or _has_foreign_view(node.all_input_nodes[0]))


class _Needs:
    """The tensors and the atoms that a run of nodes takes from outside."""

    def __init__(self, run: Sequence[Node]) -> None:
        self.tensors: dict[Node, None] = {}
        self.atoms: dict[Expr, None] = {}
        self._inside = set(run)
        for node in run:
            self._visit(node)

    def _note(self, *numbers: Any) -> None:
        found = (expression(number) for number in numbers if isinstance(number, SYMBOLIC))
        self.atoms.update(dict.fromkeys(atom for expr in found for atom in atoms(expr)))

    def _visit(self, node: Node) -> None:
        for x in tensors_in(example(node)):
            self._note(*x.shape)
        for source in node.all_input_nodes:
            value = example(source)
            if "as_strided" in str(node.target) and isinstance(value, torch.Tensor):
                self._note(value.storage_offset())
            if source in self._inside:
                continue
            if is_view(source) and not lack(source):
                self._inside.add(source)
                self._visit(source)
            elif isinstance(value, torch.Tensor):
                self.tensors[source] = None
                self._note(*value.shape)
            else:
                self._note(value)


class Splitter:
    """Writes the outer graph, which takes a `Frozen` and then the inputs of the original.

    `layouts` has a tensor with the strides of each input whose example may not show them. `orders`
    has the order of the dims of each result that need not have its example's strides.
    """

    def __init__(
        self,
        module: GraphModule,
        frozen: Sequence[Node],
        layouts: Mapping[Node, torch.Tensor],
        orders: Mapping[Node, Sequence[int]],
        backend: Any,
    ) -> None:
        self._module, self._layouts, self._backend = module, layouts, backend
        self._frozen = {node: place for place, node in enumerate(frozen)}
        self._graph, self._sizes = Graph(), Sizes()
        self._tracer = GraphAppendingTracer(self._graph)
        self._held = self._graph.placeholder("frozen")
        self._made: dict[Node, Any] = {}
        self._numbers: dict[Expr, Any] = {}
        self._steps = _steps(module.graph)
        self._needs = {id(run): _Needs(run) for run in self._steps if isinstance(run, list)}
        self._end = module.graph.output_node()
        in_torch = [x for s in self._steps if isinstance(s, Node) for x in s.all_input_nodes]
        in_parts = [x for needs in self._needs.values() for x in needs.tensors]
        wanted = [*in_torch, *in_parts, *self._end.all_input_nodes]
        self._stored = set(map(base_of, wanted))
        # PyTorch's views and ops count on the strides that they were traced with.
        self._strict: Collection[Node] = {*map(base_of, [*in_torch, *filter(is_view, wanted)])}
        self._orders = {
            node: order for node, order in orders.items() if node not in (*self._strict, *in_parts)
        }

    def outer(self) -> GraphModule:
        for node in self._module.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                self._copy(node)
        for node, like in self._layouts.items():
            if node in self._strict and storage_order(like) != storage_order(example(node)):
                self._made[node] = self._restrided(self._made[node], example(node))
        for step in self._steps:
            self._copy(step) if isinstance(step, Node) else self._call(step)
        self._graph.output(map_arg(self._end.args[0], self._value))
        for node in reversed(self._graph.nodes):
            if node.op == "call_method" and node.target != "as_strided_" and not node.users:
                self._graph.erase_node(node)
        return GraphModule(self._module, self._graph)

    def _copy(self, node: Node) -> None:
        """Have PyTorch run a node, and note the symbols that its result tells."""
        made = self._made[node] = self._graph.node_copy(node, self._value)
        value, proxy = example(node), Proxy(made, self._tracer)
        sources: list[tuple[Any, Any]] = [(value, lambda: proxy)]
        if isinstance(value, torch.Tensor) and value.layout is torch.strided:
            sources = [(n, lambda d=d: proxy.size(d)) for d, n in enumerate(value.shape)]
            sources += [(n, lambda d=d: proxy.stride(d)) for d, n in enumerate(value.stride())]
            sources.append((value.storage_offset(), lambda: proxy.storage_offset()))
        for number, read in sources:
            if isinstance(number, SYMBOLIC) and self._sizes.solves(expression(number)):
                self._sizes.learn(expression(number), read())

    def _number(self, number: Any) -> Any:
        if isinstance(number, int | float):
            return number
        if (expr := expression(number)) not in self._numbers:
            compute, symbols = formula(expr)
            nodes = tuple(self._sizes.known[symbol].node for symbol in symbols)
            if expr.is_Symbol:
                return nodes[0]
            self._numbers[expr] = self._graph.call_function(compute, nodes) if nodes else compute()
        return self._numbers[expr]

    def _value(self, node: Node) -> Any:
        if is_number(node):
            return self._number(example(node))
        if node not in self._made:  # a view
            self._copy(node)
        return self._made[node]

    def _call(self, run: list[Node]) -> None:
        needs = self._needs[id(run)]
        inputs = [Input(x, self._layouts.get(x, example(x))) for x in needs.tensors]
        live = [x for x in inputs if x.node not in self._frozen]
        frozen = {self._frozen[x.node]: x for x in inputs if x.node in self._frozen}
        stored = [node for node in run if node in self._stored and example(node) is not None]
        outputs = {node: self._orders.get(node) or storage_order(example(node)) for node in stored}
        part = Part(run, Boundary(live, frozen, list(needs.atoms), outputs), self._backend)
        numbers = list(map(self._number, needs.atoms))
        tensors = [self._value(x.node) for x in live]
        results = self._graph.call_function(part, (self._held, numbers, *tensors))
        for i, (node, order) in enumerate(outputs.items()):
            result = self._graph.call_function(operator.getitem, (results, i))
            self._made[node] = self._laid_out(result, node, order)
        self._made.update((node, None) for node in run if example(node) is None)

    def _laid_out(self, result: Node, node: Node, order: Sequence[int]) -> Node:
        """A part's result, whose dims are in `order`, with the shape and strides that are due."""
        like = example(node)
        if node in self._orders:
            return self._graph.call_method("permute", (result, inverse(order)))
        if is_row_major(like):
            return result
        if not is_dense(like.shape, like.stride(), order) or expression(like.storage_offset()) != 0:
            moved = self._graph.call_method("permute", (result, inverse(order)))
            return self._restrided(moved, like)
        shape, strides = (list(map(self._number, sizes)) for sizes in (like.shape, like.stride()))
        return self._graph.call_method("as_strided_", (result, shape, strides))

    def _restrided(self, x: Node, like: torch.Tensor) -> Node:
        strides, offset = list(map(self._number, like.stride())), like.storage_offset()
        return self._graph.call_function(with_strides, (x, strides, self._number(offset)))
