"""Module: a pytree of a model's tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from slope._base import tree
from slope._base.static import Static
from slope._tensor.tensor import Tensor

_PLAIN = frozenset({int, bool, str, type(None)})


def _holds_tensors(field: Any) -> bool:
    if isinstance(field, Tensor | Module):
        return True
    node = tree.NODES[type(field)]
    return node is not None and any(map(_holds_tensors, node.split(field)[0]))


def _split(module: Module) -> tuple[list[Any], Hashable]:
    """The children, and per field its name, or `(name, type, value)` if it is static."""
    children, fields = [], list[Any]()
    for name, field in module.__dict__.items():
        kind = type(field)
        if kind in _PLAIN:
            fields.append((name, kind, field))
        elif kind is Tensor or _holds_tensors(field):
            children.append(field)
            fields.append(name)
        else:
            try:
                fields.append((name, Static, Static(field)))
            except TypeError as error:
                raise TypeError(
                    f"{type(module).__name__}.{name} holds no tensor, but {error}"
                ) from None
    return children, tuple(fields)


def _register(cls: type[Module]) -> None:
    def build(fields: Any, children: list[Any]) -> Module:
        module, source = object.__new__(cls), iter(children)
        attributes = module.__dict__
        for field in fields:
            if type(field) is str:
                attributes[field] = next(source)
            else:
                attributes[field[0]] = field[2].value if field[1] is Static else field[2]
        return module

    tree.NODES[cls] = tree.Node(
        _split,
        build,
        lambda fields: [f".{field}" for field in fields if type(field) is str],
        lambda fields: f"({', '.join(f'{f[0]}={f[2]!r}' for f in fields if type(f) is tuple)})",
    )


class Module:
    """The base of layers and models. Set fields in `__init__` and define `forward`.

    A module is a pytree: fields that hold tensors or modules, in containers too, are its children,
    and the others are static. So `grad` of a module is a module of gradients.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _register(cls)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's result."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`."""
        return self.forward(*args, **kwargs)

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Each tensor in the module, with a dotted name such as `layers.0.weight`."""
        leaves: list[Any] = []
        for path, leaf in zip(tree.paths(tree.flatten(self, leaves), ""), leaves, strict=True):
            if isinstance(leaf, Tensor):
                yield path.translate({ord("["): ".", ord("]"): None, ord("'"): None})[1:], leaf

    def parameters(self) -> Iterator[Tensor]:
        """Each tensor in the module."""
        return (tensor for _, tensor in self.named_parameters())

    def __repr__(self) -> str:
        fields = self.__dict__.items()
        settings = ", ".join(f"{k}={v!r}" for k, v in fields if not _holds_tensors(v))
        inner = [f"({k}): {v!r}" for k, v in fields if isinstance(v, Module)]
        body = "".join("\n  " + line.replace("\n", "\n  ") for line in inner)
        return f"{type(self).__name__}({settings}{body}{chr(10) if body else ''})"


_register(Module)
