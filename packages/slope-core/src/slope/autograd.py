"""PyTorch's way to give a function its own backward pass, over `custom_vjp`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from slope._ops.inspecting import is_tensor
from slope._transforms.custom import custom_vjp

__all__ = ["Function", "FunctionCtx"]


class FunctionCtx(SimpleNamespace):
    """What `forward` leaves for `backward`: saved tensors, and any attribute that it sets."""

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep these as `saved_tensors`."""
        self.saved_tensors = tensors


def _several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


class Function:
    """Define the static methods `forward(ctx, *args)` and `backward(ctx, *grads)`; call `apply`.

    With `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`. `backward` returns a
    gradient, or None, for each argument. It must be linear in `grads` for forward mode.
    """

    forward: Any
    backward: Any
    setup_context: Any = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """The result of `forward`, whose gradient is that of `backward`."""
        places = [i for i, x in enumerate(args) if is_tensor(x)]
        needed = tuple(is_tensor(x) and x.dtype.is_inexact for x in args)

        def forward(*tensors: Any) -> tuple[Any, FunctionCtx]:
            given = dict(zip(places, tensors, strict=True))
            inputs = tuple(given.get(i, x) for i, x in enumerate(args))
            ctx = FunctionCtx(saved_tensors=(), needs_input_grad=needed)
            if cls.setup_context is None:
                return cls.forward(ctx, *inputs), ctx
            out = cls.forward(*inputs)
            cls.setup_context(ctx, inputs, out)
            return out, ctx

        def backward(ctx: FunctionCtx, cotangent: Any) -> tuple[Any, ...]:
            grads = _several(cls.backward(ctx, *_several(cotangent)))
            if len(grads) < len(args):
                raise ValueError(
                    f"{cls.__name__}.backward returned {len(grads)} gradient(s) for {len(args)} "
                    "arguments. Return None for each that has none."
                )
            return tuple(grads[i] if needed[i] else None for i in places)

        function = custom_vjp(lambda *tensors: forward(*tensors)[0])
        function.defvjp(forward, backward)
        return function(*(args[i] for i in places))
