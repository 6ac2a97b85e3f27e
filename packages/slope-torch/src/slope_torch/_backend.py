"""The backend that `torch.compile` calls with each graph that Dynamo has captured."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from slope.backend import get_backend
from slope.extend import lend_team
from slope_torch._decompositions import decompositions
from slope_torch._freezing import Freezer
from slope_torch._layouts import repeated_dims
from slope_torch._nodes import example
from slope_torch._splitting import Splitter
from slope_torch._threads import team


class _Options(NamedTuple):
    freeze: bool = False
    backend: Any = None


def _images(module: GraphModule) -> set[Node]:
    """The nodes that Slope computes with their channels last, as it does a convolution."""
    found = set()
    for node in module.graph.nodes:
        value = example(node)
        first = value[0] if isinstance(value, list | tuple) and value else value
        if isinstance(first, torch.Tensor) and first.ndim >= 3:
            alike = (x for x in node.all_input_nodes if x in found)
            name = str(node.target)
            keeps = torch.Tag.pointwise in getattr(node.target, "tags", ()) or any(
                word in name for word in ("pool", "pad", "cat", "getitem")
            )
            if "convolution" in name or (keeps and any(alike)):
                found.add(node)
    return found


class _Graph:
    """One of AOTAutograd's graphs. It is compiled in its first call, which shows the real strides.

    `frozen` has the positions of the weights to fold. The results from `saved` on are seen only by
    the backward pass, which takes them with any strides.
    """

    def __init__(
        self,
        module: GraphModule,
        backend: Any,
        frozen: Sequence[int] = (),
        saved: int | None = None,
        is_backward: bool = False,
    ) -> None:
        self._module, self._backend, self._frozen = module, backend, frozen
        self._saved, self._is_backward = saved, is_backward
        self._freezer: Freezer | None = None
        self._run: Callable[..., Any] | None = None
        self._lock = threading.Lock()
        self._boxed_call = True  # it takes a list, and empties it so that the tensors can be freed

    def _compiled(self, args: Sequence[Any]) -> Any:
        module, layouts, orders = self._module, {}, {}
        if self._frozen:
            self._freezer = Freezer(module, self._frozen, args)
        if self._is_backward:
            pairs = zip(module.graph.find_nodes(op="placeholder"), args, strict=True)
            layouts = {
                node: x
                for node, x in pairs
                if isinstance(x, torch.Tensor) and x.layout is torch.strided
                if not repeated_dims(x) and not repeated_dims(example(node))
            }
        if self._saved is not None:
            results: Any = module.graph.output_node().args[0]
            images = _images(module).intersection(results[self._saved :])
            hidden = images.difference(results[: self._saved])
            orders = {node: [0, *range(2, example(node).ndim), 1] for node in hidden}
        frozen = self._freezer.nodes if self._freezer else []
        return Splitter(module, frozen, layouts, orders, self._backend).outer().forward

    def __call__(self, args: list[Any]) -> Any:
        if self._run is None:
            with self._lock:
                self._run = self._run or self._compiled(args)
        given = args[:]
        args.clear()
        with lend_team(team()):
            if self._freezer is None:
                return self._run(None, *given)
            frozen = self._freezer.frozen(given)
            return self._run(frozen, *given, *frozen.tensors[len(self._freezer.positions) :])


def _metadata() -> Any:
    return TracingContext.get().fw_metadata


def _inference(options: _Options, module: GraphModule, _: Any) -> _Graph:
    frozen = _metadata().static_input_indices if options.freeze else ()
    return _Graph(module, options.backend, frozen)


def _forward(options: _Options, module: GraphModule, _: Any) -> _Graph:
    return _Graph(module, options.backend, saved=_metadata().num_forward)


def _backward(options: _Options, module: GraphModule, _: Any) -> _Graph:
    return _Graph(module, options.backend, is_backward=True)


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """What `torch.compile(model, backend="slope")` compiles with.

    With the option `"freeze": True`, weights are folded and packed once in inference. The option
    `"backend"` names one of Slope's own. A `mode` is for Inductor, and makes no difference.
    """
    if unknown := sorted(set(options or ()) - set(_Options._fields)):
        raise ValueError(
            f"slope: there is no option {unknown[0]!r}. The options are "
            f"{' and '.join(map(repr, _Options._fields))}."
        )
    settings = _Options(**(options or {}))
    if settings.backend is not None:
        settings = settings._replace(backend=get_backend(settings.backend))
    compiler = aot_autograd(
        inference_compiler=partial(_inference, settings),
        fw_compiler=partial(_forward, settings),
        bw_compiler=partial(_backward, settings),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return compiler(graph, example_inputs)
