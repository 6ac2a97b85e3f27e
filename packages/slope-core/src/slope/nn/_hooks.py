"""Functions that run before and after a module's `forward`. They are static fields of it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self


class _Switch:
    """All copies that transforms make of a module share it, so one `remove` reaches them all."""

    on = True

    def __slope_static__(self) -> Hashable:
        return self.on


class Hook(NamedTuple):
    """One registered function. It is a pytree, so that a module's method follows its module."""

    fn: Callable[..., Any]
    before: bool
    with_kwargs: bool
    switch: _Switch


class RemovableHandle:
    """What registering a hook returns. As a context, it removes the hook at the end."""

    def __init__(
        self, module: Any, fn: Callable[..., Any], before: bool, prepend: bool, with_kwargs: bool
    ) -> None:
        self._module, self._switch = weakref.ref(module), _Switch()
        hook = Hook(fn, before, with_kwargs, self._switch)
        module._override(
            "_slope_hooks",
            (hook, *module._slope_hooks) if prepend else (*module._slope_hooks, hook),
        )

    def remove(self) -> None:
        """Stop calling the hook."""
        self._switch.on = False
        if (module := self._module()) is not None:
            module._override(
                "_slope_hooks", tuple(hook for hook in module._slope_hooks if hook.switch.on)
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`module.forward`, whose arguments and result a hook replaces by returning others."""
    hooks = [hook for hook in module._slope_hooks if hook.switch.on]
    for hook in (hook for hook in hooks if hook.before):
        if hook.with_kwargs:
            args, kwargs = hook.fn(module, args, kwargs) or (args, kwargs)
        elif (new := hook.fn(module, args)) is not None:
            args = new if isinstance(new, tuple) else (new,)
    out = module.forward(*args, **kwargs)
    for hook in (hook for hook in hooks if not hook.before):
        new = hook.fn(module, args, *[kwargs] * hook.with_kwargs, out)
        out = out if new is None else new
    return out
