"""`from_torch`: a PyTorch module as one of Slope's."""

from __future__ import annotations

from typing import Any

import torch

from slope import nn
from slope_torch._exporting import Exported
from slope_torch._tensors import to_slope


class Converted(nn.Module):
    """It holds the tensors of a PyTorch module under their names, and runs that module's graph."""

    def __init__(self, exported: Exported) -> None:
        self._exported = exported

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Takes what the examples were, with Slope's tensors for PyTorch's."""
        return self._exported.run(self, args, kwargs)


class _ConvertedLayer(Converted, nn.Linear):
    """A lone Linear or Embedding, whose weight `nn.quantize` is to find."""


def _holder(theirs: torch.nn.Module) -> nn.Module:
    """A module for its tensors. A layer that `nn.quantize` looks for keeps its kind."""
    weight = theirs._parameters.get("weight")
    if weight is not None and weight.ndim == 2:
        with nn.init.skip():
            if isinstance(theirs, torch.nn.Linear):
                return nn.Linear(weight.shape[1], weight.shape[0], bias=False)
            if isinstance(theirs, torch.nn.Embedding):
                return nn.Embedding(*weight.shape)
    return nn.Module()


def _fill(ours: nn.Module, theirs: torch.nn.Module, made: dict[int, Any]) -> None:
    """Copy the tensors and submodules. `made` has the copies so far, so that ties are kept."""
    for name, x in theirs._parameters.items():
        if x is not None:
            if id(x) not in made:
                made[id(x)] = nn.Parameter(to_slope(x), requires_grad=x.requires_grad)
            setattr(ours, name, made[id(x)])
            if not x.requires_grad:
                ours.freeze(name)
    for name, buffer in theirs._buffers.items():
        if buffer is not None:
            saved = name not in theirs._non_persistent_buffers_set
            ours.register_buffer(name, to_slope(buffer), saved)
    for name, child in theirs._modules.items():
        if child is not None:
            if id(child) not in made:
                made[id(child)] = _holder(child)
                _fill(made[id(child)], child, made)
            setattr(ours, name, made[id(child)])


def from_torch(
    module: torch.nn.Module,
    /,
    *example_args: Any,
    dynamic_shapes: Any = None,
    **example_kwargs: Any,
) -> nn.Module:
    """A Slope module that computes what `module` does, with a copy of its weights.

    It has the same state-dict keys. The module is traced by `torch.export` on the examples, in the
    mode that it is in, and `dynamic_shapes` says in that function's way which sizes may vary.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"from_torch: needs a torch.nn.Module, not a {type(module).__name__}. Call a function "
            "from the forward method of one."
        )
    kind = Converted if type(_holder(module)) is nn.Module else _ConvertedLayer
    converted = kind(Exported(module, example_args, example_kwargs, dynamic_shapes))
    _fill(converted, module, {})
    return converted.train(module.training)
