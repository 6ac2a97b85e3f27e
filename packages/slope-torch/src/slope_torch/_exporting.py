"""A module's graph from `torch.export`, run with Slope's ops on a Slope module's tensors."""

from __future__ import annotations

import collections
import functools
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

import slope
from slope import nn
from slope_torch._decompositions import decompositions
from slope_torch._errors import ConversionError
from slope_torch._interpreter import Interpreter
from slope_torch._nodes import example, is_item, is_number, lack
from slope_torch._rules.table import RULES, direct, overloads
from slope_torch._sizes import Sizes, expression
from slope_torch._tensors import DTYPES, to_slope

_IGNORED = overloads("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
_ROWS = overloads("linear embedding")
_DETACH, _ASSERT = overloads("detach _assert_scalar")


def _constant(x: torch.Tensor) -> torch.Tensor:
    """`detach`, in a form that outlasts the decompositions, which keep no note of gradients."""
    return x.clone()


torch.library.custom_op("slope::constant", _constant, mutates_args=()).register_fake(
    torch.empty_like
)
direct("slope::constant", slope.detach)


def _keep_gradients_stopped(module: GraphModule) -> None:
    graph, (constant,) = module.graph, overloads("slope::constant")
    switch = torch.ops.higher_order.wrap_with_set_grad_enabled
    for node in list(graph.nodes):
        source = node.all_input_nodes[0] if is_item(node) else node
        is_off = is_item(node) and source.target is switch and not source.args[0]
        if (is_off or node.target is _DETACH) and isinstance(example(node), torch.Tensor):
            with graph.inserting_after(node):
                stopped = graph.call_function(constant, (node,))
            stopped.meta["val"] = example(node)
            # A result keeps its name, by which the program's signature knows it.
            node.replace_all_uses_with(stopped, lambda user, new=stopped: user is not new)
            stopped.name, node.name = node.name, stopped.name
    module.recompile()
    for child in module.children():
        if isinstance(child, GraphModule):
            _keep_gradients_stopped(child)


@functools.cache
def _record(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def _rebuilt(spec: Any, leaves: Any) -> Any:
    """Results in their containers. A class of PyTorch's users becomes a named tuple."""
    if spec.is_leaf():
        return next(leaves)
    items = [_rebuilt(child, leaves) for child in spec.children()]
    if spec.type in pytree.BUILTIN_TYPES:
        return pytree.SUPPORTED_NODES[spec.type].unflatten_fn(items, spec.context)
    names = spec.context
    if isinstance(names, list | tuple) and names and isinstance(names[0], list):  # a dataclass
        names = names[0]
    if isinstance(names, list) and len(names) == len(items):
        return _record(spec.type.__name__, tuple(map(str, names)))(*items)
    return tuple(items)


def _owner(module: nn.Module, target: str) -> tuple[Any, str]:
    *path, name = target.split(".")
    return functools.reduce(getattr, path, module), name


def _weight(node: Node, field: Any) -> Any:
    """What a graph gets for a module's field. Few rules take a weight as codes."""
    if isinstance(field, nn.QuantizedWeight) and any(x.target not in _ROWS for x in node.users):
        return field.dequantize()
    return field


class Exported:
    """The graph, and all that is needed to call it. It never changes, so copies share it."""

    def __init__(self, module: torch.nn.Module, args: Any, kwargs: Any, dynamic: Any) -> None:
        with torch.enable_grad():  # or a `no_grad` inside the module would leave no trace
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic)
        _keep_gradients_stopped(program.graph_module)
        table = {**torch.export.default_decompositions().materialize(), **decompositions()}
        program = program.run_decompositions({op: f for op, f in table.items() if op not in RULES})
        graph, self._signature = program.graph, program.graph_signature
        self._name, self._training = type(module).__name__, module.training
        self._inputs, self._results = (
            graph.find_nodes(op="placeholder"),
            graph.output_node().args[0],
        )
        self._takes, self._gives = program.call_spec.in_spec, program.call_spec.out_spec
        self._ranges = program.range_constraints
        self._constants = {name: to_slope(x) for name, x in program.constants.items()}
        self._nodes = [x for x in graph.nodes if x.op == "call_function" and not is_number(x)]
        self._nodes = [node for node in self._nodes if node.target not in _IGNORED]
        self._last_uses = {x: node for node in graph.nodes for x in node.all_input_nodes}
        self._check()

    def __deepcopy__(self, memo: Any) -> Exported:
        return self

    def _check(self) -> None:
        lacks = (lack(node) for node in self._nodes if node.target is not _ASSERT)
        if missing := sorted(set(filter(None, lacks))):
            raise ConversionError(
                f"from_torch: {self._name} uses {', '.join(missing)}, which Slope lacks. Write it "
                'with other ops, or use torch.compile(backend="slope"), which runs it in PyTorch.'
            )
        for spec in self._signature.output_specs:
            if spec.kind is OutputKind.USER_INPUT_MUTATION:
                raise ConversionError(
                    f"from_torch: {self._name} changes its argument {spec.target} in place, which "
                    "its caller would not see in Slope. Change a clone, and return that."
                )

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        positional, named = self._takes.children()
        if len(args) == positional.num_children and kwargs.keys() == set(named.context):
            leaves, found = pytree.tree_flatten((args, {key: kwargs[key] for key in named.context}))
            if found == self._takes:
                return list(leaves)
        raise ConversionError(
            f"{self._name}: was converted for {positional.num_children} positional argument(s) and "
            f"the keywords {named.context}. Pass arguments in the same way and the same containers "
            "as the examples, or call from_torch again."
        )

    def _argument(self, node: Node, given: Any, sizes: Sizes) -> Any:
        like = example(node)
        if isinstance(like, torch.Tensor):
            given = slope.as_tensor(given)
            fits = given.ndim == like.ndim and given.dtype.kind == DTYPES[like.dtype].kind
            pairs = list(zip(like.shape, given.shape, strict=False))
            wanted, got = (
                f"{DTYPES[like.dtype]}{list(like.shape)}",
                slope.TensorSpec(given.shape, given.dtype),
            )
        else:
            fits, pairs, wanted, got = True, [(like, given)], repr(like), given
        for number, value in pairs:
            if not isinstance(number, torch.SymInt):
                fits = fits and bool(number == value)
            elif sizes.solves(expression(number)):
                sizes.learn(expression(number), value)
        if not fits:
            raise ConversionError(
                f"{self._name}: {node.name} is {got}, but the module was converted for {wanted}. "
                "Give from_torch such an example, or name the sizes that vary in dynamic_shapes."
            )
        return given

    def _check_sizes(self, values: dict[Node, Any], sizes: Sizes) -> None:
        for node, x in values.items():
            like = example(node)
            for number, size in (
                zip(like.shape, x.shape, strict=True) if hasattr(like, "shape") else ()
            ):
                expr = expression(number)
                if not expr.free_symbols:
                    continue
                ends = self._ranges.get(expr)
                # PyTorch takes a size to be at least 2 while it traces, and then allows less.
                low = int(ends.lower) if ends is not None and ends.lower > 2 else 0
                is_bounded = ends is not None and ends.upper.is_Integer
                too_large = is_bounded and size > int(ends.upper)
                if size != sizes.value(expr) or size < low or too_large:
                    raise ConversionError(
                        f"{self._name}: {node.name} has the shape {x.shape}, but the module was "
                        f"converted for {tuple(like.shape)}, where {self._ranges}. Call from_torch "
                        "with other dynamic_shapes."
                    )

    def run(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The results. What the graph updates is assigned to the module."""
        if module.training != self._training:
            mode = "train" if module.training else "eval"
            raise ConversionError(
                f"{self._name}: its graph holds for the mode that it was converted in. For the "
                f"other, call from_torch(module.{mode}(), ...), and pass the weights by state dict."
            )
        leaves, sizes, values = iter(self._leaves(args, kwargs)), Sizes(), dict[Node, Any]()
        for node, spec in zip(self._inputs, self._signature.input_specs, strict=True):
            if spec.kind is InputKind.USER_INPUT:
                values[node] = self._argument(node, next(leaves), sizes)
            elif spec.kind is InputKind.CONSTANT_TENSOR:
                values[node] = self._constants[str(spec.target)]
            else:
                values[node] = _weight(node, getattr(*_owner(module, str(spec.target))))
        self._check_sizes(values, sizes)
        interpreter = Interpreter(values, sizes)
        for node in self._nodes:
            if node.target is not _ASSERT:
                interpreter.run(node)
            elif not map_arg(node.args[0], interpreter.value):
                raise ConversionError(f"{self._name}: {node.args[1]!s}")
            for x in node.all_input_nodes:
                if self._last_uses[x] is node:
                    values.pop(x, None)
        results, outputs = map_arg(self._results, interpreter.value), []
        for spec, result in zip(self._signature.output_specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                outputs.append(result)
            else:
                setattr(*_owner(module, str(spec.target)), slope.detach(result))
        return _rebuilt(self._gives, iter(outputs))
