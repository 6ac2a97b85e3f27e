"""Parameters that are given as PyTorch takes them: listed, or in groups with options of their own.

A step gets a whole model, whose tensors are new each time. So the listed ones are found by name.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slope._base import tree
from slope._base.names import dotted
from slope._boundary.state import Stateful
from slope._tensor.parameters import places
from slope._tensor.tensor import Tensor


class Home(NamedTuple):
    """A module that has all of the listed parameters."""

    kind: str
    leaves: int
    names: tuple[str, ...]  # that it has for each of them


class Groups(NamedTuple):
    """What an optimiser knows of listed parameters, in the order of its state."""

    homes: tuple[Home, ...]  # the outermost first
    options: tuple[dict[str, Any], ...]  # of each group, less its rate
    numbers: tuple[int, ...]  # the group of each parameter

    def names_in(self, model: Any, names: Sequence[str]) -> tuple[str, ...] | None:
        """The name of each parameter in a model whose leaves have these names."""
        for home in self.homes:
            if home[:2] == (type(model).__qualname__, len(names)) and {*home.names} <= {*names}:
                return home.names
        return None


def _is_group(item: Any) -> bool:
    if not (isinstance(item, dict) and "params" in item):
        return False
    rest = [value for key, value in item.items() if key not in ("params", "lr")]
    return not any(isinstance(leaf, Tensor) for leaf in tree.leaves_in(rest))


def options_of(model: Any) -> list[dict[str, Any]]:
    """The options of each group, if `model` is a list of groups."""
    if not (isinstance(model, list | tuple) and all(map(_is_group, model))):
        return []
    return [{key: value for key, value in group.items() if key != "params"} for group in model]


def is_set(model: Any, name: str, default: Any) -> bool:
    """Whether a setting is on, for all parameters or for those of any group."""
    return any(options.get(name, default) for options in options_of(model) or [{}])


def listed(model: Any) -> Any:
    """What an optimiser was given, as a pytree of its parameters."""
    if options_of(model):
        return [{"params": listed(group["params"])} for group in model]
    return list(model) if isinstance(model, Iterator) else model


def homes_of(parameters: Sequence[Tensor]) -> tuple[Home, ...]:
    """Each module that has all of these tensors."""
    around: dict[int, Stateful] = {}
    level: list[Any] = [parameters[0]]
    while level := [m for item in level for m, _, _ in places(item) if id(m) not in around]:
        around |= {id(module): module for module in level}
    homes = []
    for module in reversed(around.values()):
        leaves: list[Any] = []
        names = dict(zip(dotted(tree.flatten(module, leaves)), leaves, strict=True))
        by_id = {id(leaf): name for name, leaf in names.items()}
        if all(id(x) in by_id for x in parameters):
            own = tuple(by_id[id(x)] for x in parameters)
            homes.append(Home(type(module).__qualname__, len(leaves), own))
    return tuple(homes)


class GroupView(dict[str, Any]):
    """An item of `param_groups`. Setting its "lr" sets the optimiser's."""

    def __init__(self, optimizer: Any, number: int | None, options: dict[str, Any]) -> None:
        super().__init__(options)
        self._optimizer, self._number = optimizer, number

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "lr":
            raise TypeError(f"param_groups: only 'lr' can be set. Give {key!r} to a new optimiser.")
        super().__setitem__(key, value)
        if self._number is None:
            self._optimizer.lr = value
        else:
            rates = enumerate(self._optimizer._rates)
            self._optimizer._rates = tuple(value if i == self._number else x for i, x in rates)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value
