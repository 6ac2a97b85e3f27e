"""A field that is computed when it is read: a property of a subclass that a module is moved to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from slope.nn._module import Module

_Rules: TypeAlias = tuple[tuple[str, Callable[..., Any]], ...]


def _blank(base: Any, rules: _Rules) -> Any:
    """Pickles name this function, since they cannot name the subclass."""
    return base.__new__(_subclass(base, rules))


@functools.cache  # so that two such modules have one pytree structure
def _subclass(base: Any, rules: _Rules) -> Any:
    if not rules:
        return base
    members: dict[str, Any] = {"_computed": (base, rules), "__module__": base.__module__}
    members |= {name: property(functools.partial(rule, name=name)) for name, rule in rules}
    members["__reduce_ex__"] = lambda self, _: (_blank, (base, rules), self.__getstate__())
    return type(f"Parametrized{base.__name__}", (base,), members)


def _rules_of(module: Module) -> tuple[Any, _Rules]:
    return getattr(type(module), "_computed", (type(module), ()))


def compute(module: Module, name: str, rule: Callable[[Module, str], Any]) -> None:
    """Replace a field by `rule(module, name)`."""
    base, rules = _rules_of(module)
    delattr(module, name)
    module._mark("_frozen", name, False)
    object.__setattr__(module, "__class__", _subclass(base, (*rules, (name, rule))))


def stop_computing(module: Module, name: str, field: Any) -> None:
    """Make it an ordinary field again."""
    base, rules = _rules_of(module)
    others = tuple(pair for pair in rules if pair[0] != name)
    object.__setattr__(module, "__class__", _subclass(base, others))
    setattr(module, name, field)
