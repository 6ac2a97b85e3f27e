"""Modules that hold others. Their items are fields named "0", "1" and so on, or by key."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from slope.nn._module import Module


def _summary(item: Any) -> str:
    if isinstance(item, Module):
        return repr(item)
    if hasattr(item, "shape"):
        return f"{item.dtype}{list(item.shape)}"
    return str(getattr(item, "__name__", item))


class _Items(Module):
    """What the containers share: some fields are their items."""

    def _is_item(self, name: str) -> bool:
        return name.isdigit()

    def _items(self) -> dict[str, Any]:
        return {name: item for name, item in self.__dict__.items() if self._is_item(name)}

    def __len__(self) -> int:
        return len(self._items())

    def _rows(self) -> Iterable[tuple[str, str]]:
        return ((name, _summary(item)) for name, item in self._items().items())

    def extra_repr(self) -> str:
        """Nothing, since each item has a line."""
        return ""


class _List(_Items):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self.extend(() if items is None else items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def _name(self, index: int) -> str:
        names = list(self._items())
        if not -len(names) <= index < len(names):
            raise IndexError(f"{type(self).__name__}: no item {index} among {len(names)}.")
        return names[index]

    def _like(self, items: dict[str, Any]) -> Any:
        return type(self)(items.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(dict(list(self._items().items())[index]))
        return self.__dict__[self._name(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        setattr(self, self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        frozen = {id(item) for name, item in self._items().items() if name in self._frozen}
        for name in self._items():
            delattr(self, name)
            self._mark("_frozen", name, False)
        for position, item in enumerate(items):
            self.append(item)
            self._mark("_frozen", str(position), id(item) in frozen)

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        setattr(self, str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before `index`."""
        items = list(self)
        items.insert(index, item)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> Any:
        """Remove an item and return it."""
        item = self[index]
        del self[index]
        return item


class ModuleList(_List):
    """A list of modules."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_List):
    """A list of tensors."""

    _declares_all = True

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__(values)


class Sequential(_List):
    """Modules or functions applied one after another. Pass one dict of them to name them."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if named else enumerate(modules):
            if not callable(module):
                raise TypeError(
                    f"Sequential: argument {name} is a {type(module).__name__}, not a module. "
                    "Pass a list as Sequential(*layers)."
                )
            setattr(self, str(name), module)

    def _is_item(self, name: str) -> bool:
        return callable(self.__dict__[name])

    def _like(self, items: dict[str, Any]) -> Any:
        return Sequential(OrderedDict(items))

    def append(self, item: Any) -> Self:
        """Add a module at the end."""
        if not callable(item):
            raise TypeError(f"Sequential: a {type(item).__name__} is not a module.")
        position = len(self)
        while str(position) in self.__dict__:  # a slice keeps its items' names
            position += 1
        setattr(self, str(position), item)
        return self

    def forward(self, input: Any) -> Any:
        """Apply each module in turn."""
        for module in self:
            input = module(input)
        return input


class _Dict(_Items):
    def __init__(self, items: Any = None) -> None:
        self.update(() if items is None else items)

    def _is_item(self, name: str) -> bool:
        return not hasattr(type(self), name)

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        if not isinstance(key, str) or not key or "." in key or not self._is_item(key):
            raise KeyError(
                f"{type(self).__name__}: {key!r} cannot be a key. Use a string that has no dot and "
                "is not the name of a method."
            )
        setattr(self, key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: object) -> bool:
        return key in self._items()

    def keys(self) -> Iterable[str]:
        """The keys, in the order they were added."""
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        """The items."""
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Pairs of a key and an item."""
        return self._items().items()

    def update(self, items: Any) -> None:
        """Add the items of a mapping, or pairs of a key and an item."""
        for key, item in dict(items).items():
            self[key] = item

    def pop(self, key: str) -> Any:
        """Remove an item and return it."""
        item = self[key]
        delattr(self, key)
        self._mark("_frozen", key, False)
        return item


class ModuleDict(_Dict):
    """Modules by name."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__(modules)


class ParameterDict(_Dict):
    """Tensors by name."""

    _declares_all = True

    def __init__(self, parameters: Any = None) -> None:
        super().__init__(parameters)
