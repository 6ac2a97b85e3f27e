"""Module: a model as a pytree, with the methods of `torch.nn.Module`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from slope._base import dtypes, tree
from slope._base.names import dotted, joined
from slope._boundary.state import Names, Stateful
from slope._files.saveable import Saveable
from slope._operands.arguments import conversion
from slope._operands.conversion import value_of, wrap
from slope._ops.creation import tensor as new_tensor
from slope._ops.creation import zeros
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, StateDictError
from slope.nn import _plan
from slope.nn._plan import Parts, Place
from slope.nn._state_dict import (
    IncompatibleKeys,
    compare,
    converted,
    repoint,
    require_mapping,
)

_PARAMETERS, _BUFFERS = ("parameter", "frozen"), ("buffer", "unsaved")


class _Marked(Tensor):
    """A tensor on its way to a module's field, which it asks to be frozen or a buffer."""

    __slots__ = ("marks",)
    marks: tuple[str, ...]


def _marked(data: Any, *marks: str) -> Tensor:
    tensor = _Marked(new_tensor(data))
    tensor.marks = marks
    return tensor


def Parameter(data: Any, requires_grad: bool = True) -> Any:  # noqa: N802
    """A tensor for a module's field. Any tensor there is a parameter, so this is only needed to
    freeze it, with `requires_grad=False`.
    """
    if not requires_grad:
        return _marked(data, "_frozen")
    return data.clone() if hasattr(type(data), "__slope_function__") else new_tensor(data)


def Buffer(data: Any, *, persistent: bool = True) -> Tensor:  # noqa: N802
    """A tensor that becomes a buffer when it is assigned to a field; see `register_buffer`."""
    return _marked(data, "_buffers", *(() if persistent else ("_unsaved",)))


class Module(Stateful, Saveable):
    """The base of layers and models. Set fields in `__init__` and define `forward`.

    A module is a pytree. The tensors in its fields, in containers and submodules too, are its
    leaves, and everything else is static. So `grad` of a module is a module of gradients. A tensor
    that stands in two places is one leaf, which is how weights are tied.
    """

    training = True
    _buffers = _unsaved = _frozen = Names()
    _optional = Names()  # fields that a state dict may lack
    _node = _plan.NODE
    _mapped = None  # see `_plan.build`

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        tree.NODES[cls] = _plan.NODE

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, _Marked):
            for mark in value.marks:
                self._mark(mark, name, True)
            value = wrap(value._value)
        elif (
            name in self._buffers
            and isinstance(value, Tensor)
            and value is not vars(self).get(name)
        ):
            value = value.clone()  # so that donating or loading the module spares the original
        elif callable(value) and any(m is self or Parts(m).children for m in _plan.hidden(value)):
            raise TypeError(
                f"{type(self).__name__}.{name} would be a function that holds a module, whose "
                "tensors would then be neither differentiated nor updated. Store the module itself "
                "or one of its methods, and wrap or transform it in forward."
            )
        super().__setattr__(name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _mark(self, mark: str, name: str, on: bool) -> None:
        names = getattr(self, mark)
        self._override(mark, Names(names | {name} if on else names - {name}))

    def _override(self, name: str, value: Any) -> None:
        """Set a field that has a default. Setting it back restores the pytree's structure too."""
        if value == getattr(type(self), name):
            self.__dict__.pop(name, None)
        else:
            self.__dict__[name] = value

    def _members(self) -> Sequence[Stateful]:
        return Parts(self).modules

    @staticmethod
    def _trained(metadata: Any) -> Sequence[bool]:
        return _plan.trained(metadata)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's result."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`."""
        return self.forward(*args, **kwargs)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a field whose tensors are not optimised. `forward` may assign new ones to it.

        Without `persistent`, it is left out of the state dict.
        """
        self._mark("_buffers", name, True)
        self._mark("_unsaved", name, not persistent)
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Any) -> None:
        """Set a field to a tensor or to None."""
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        """Set a field to a module."""
        setattr(self, name, module)

    def _find(self, *roles: str, once: bool = True) -> Iterator[tuple[Place, Any]]:
        parts, met = Parts(self), set()
        items = parts.modules if roles == ("module",) else parts.children
        for place in _plan.places(parts.plan):
            if place.role in roles and not (once and place.number in met):
                met.add(place.number)
                yield place, items[place.number]

    def _named(
        self, roles: Sequence[str], prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Any]]:
        for place, item in self._find(*roles, once=once):
            bare_dim = type(item) in tree.HIDING and not tree.count(tree.flatten(item, []))
            if (recurse or place.owner == 0) and not bare_dim:
                yield joined(prefix, place.name), item

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each tensor that is not a buffer, with a dotted name such as `layers.0.weight`."""
        return self._named(_PARAMETERS, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each tensor that is not a buffer."""
        return (tensor for _, tensor in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer, with its dotted name."""
        return self._named(_BUFFERS, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer."""
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and each one within it, with its dotted name."""
        yield prefix, self
        yield from self._named(("module",), prefix, recurse=True, once=True)

    def modules(self) -> Iterator[Module]:
        """This module and each one within it."""
        return (module for _, module in self.named_modules())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules in this one's own fields, with their names."""
        first: dict[int, tuple[str, Module]] = {}
        for name, module in self._submodules():
            first.setdefault(id(module), (name, module))
        return iter(first.values())

    def _submodules(self) -> Iterator[tuple[str, Module]]:
        found = self._named(("module",), "", recurse=False, once=False)
        return (pair for pair in found if not pair[0].endswith(".__self__"))

    def children(self) -> Iterator[Module]:
        """The modules in this one's own fields."""
        return (module for _, module in self.named_children())

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on each module within this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in each submodule. Dropout and batch norm depend on it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, not {mode!r}.")
        self._override("training", mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def freeze(self, *names: str) -> Self:
        """Stop training the named parameters and submodules, or with no names, all parameters.

        The gradient of a frozen parameter is zero, and optimisers leave it alone.
        """
        return self._set_frozen("freeze", names, True)

    def unfreeze(self, *names: str) -> Self:
        """Undo `freeze` for the named parameters and submodules, or for all."""
        return self._set_frozen("unfreeze", names, False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze all parameters, or unfreeze them."""
        return self._set_frozen("requires_grad_", (), not requires_grad)

    def _set_frozen(self, op: str, names: Sequence[str], frozen: bool) -> Self:
        found = [place for place, _ in self._find(*_PARAMETERS, once=False)]
        chosen = set() if names else {place.number for place in found}
        for name in names:
            under = {place.number for place in found if f"{place.name}.".startswith(f"{name}.")}
            if not under:
                raise ValueError(
                    f"{op}: {type(self).__name__} has no parameter at {name!r}. Use a name from "
                    "named_parameters() or named_modules()."
                )
            chosen |= under
        fields = {(place.owner, place.field) for place in found if place.number in chosen}
        for place in found:
            if (place.owner, place.field) in fields and place.number not in chosen:
                raise ValueError(
                    f"{op}: {place.name} is in the same container as a tensor that you named, and "
                    f"a field is frozen as a whole. Name {place.field!r}, or use a ParameterList."
                )
        modules = Parts(self).modules
        for owner, field in fields:
            modules[owner]._mark("_frozen", field, frozen)
        return self

    def _tensors(self, *roles: str) -> dict[str, Tensor]:
        """The handle behind each name. That of a tensor with named dims is the one it wraps."""
        found: dict[str, Tensor] = {}
        for place, child in self._find(*roles, once=False):
            leaves: list[Any] = []
            names = dotted(tree.flatten(child, leaves), place.name)
            for name, leaf in zip(names, leaves, strict=True):
                if not isinstance(leaf, Tensor):
                    raise DTypeError(
                        f"{type(self).__name__}.{name} is a {type(leaf).__name__}. Convert it with "
                        "slope.tensor."
                    )
                found[name] = leaf
        return found

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of the parameters and persistent buffers by name. No memory is copied."""
        tensors = self._tensors(*_PARAMETERS, "buffer")
        clones = {id(tensor): tensor.clone() for tensor in tensors.values()}
        return {name: clones[id(tensor)] for name, tensor in tensors.items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Replace the tensors in place, or raise an error that lists the keys that do not fit.

        Tied weights need only one of their names. Without `strict`, missing and unexpected keys
        are returned instead. The module keeps its dtypes, unless `assign` is set.
        """
        require_mapping(self, state_dict)
        wanted, ties = self._tensors(*_PARAMETERS, "buffer"), dict[int, list[str]]()
        modules = Parts(self).modules
        for place, _ in self._find("buffer", once=False):
            if place.field in modules[place.owner]._optional and place.name not in state_dict:
                del wanted[place.name]
        for name, tensor in wanted.items():
            ties.setdefault(id(tensor), []).append(name)
        passed_over = compare(self, wanted, state_dict, strict, list(ties.values()))
        groups = [
            given for keys in ties.values() if (given := [k for k in keys if k in state_dict])
        ]
        for first, *others in groups:
            for other in others:
                if not _same(state_dict[first], state_dict[other]):
                    raise StateDictError(
                        f"{type(self).__name__}.load_state_dict changed nothing: {first} and "
                        f"{other} are tied in the module but differ in the state dict. Untie them, "
                        "or drop one of the keys."
                    )
        makers = {
            key: partial(converted, state_dict[key], None if assign else wanted[key].dtype)
            for key, *_ in groups
        }
        # Whatever can fail to convert does so first; entries that are on disk are read one by one.
        ready = {
            key: make() for key, make in makers.items() if not hasattr(state_dict[key], "read")
        }
        for key, make in makers.items():
            repoint("load_state_dict", wanted[key], ready.pop(key) if key in ready else make())
        return passed_over

    def to(self, *targets: Any, **options: Any) -> Self:
        """Move the tensors and convert the floating-point ones, in place, as `Tensor.to` would."""
        dtype, device = conversion(*targets, **options)
        if dtype is not None and dtype.kind not in "fc":
            raise DTypeError(
                f"Module.to: parameters cannot be {dtype}. Use a floating-point dtype."
            )
        tensors = self._tensors(*_PARAMETERS, *_BUFFERS).values()
        wanted = [dtype if dtype and x.dtype.is_floating_point else x.dtype for x in tensors]
        for each in set(wanted):  # whatever the device lacks is refused before anything changes
            zeros(0, dtype=each, device=device)
        for tensor, each in zip(tensors, wanted, strict=True):
            repoint("Module.to", tensor, value_of("Module.to", tensor, each), device)
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: int = 0) -> Self:
        """`to` the CUDA device of that number."""
        return self.to(f"cuda:{device}")

    def extra_repr(self) -> str:
        """The settings that `repr` shows: by default, the public fields that hold no tensor."""
        fields = ((k, v) for k, v in self.__dict__.items() if k[0] != "_" and k != "training")
        return ", ".join(f"{k}={v!r}" for k, v in fields if not _plan.holds_tensors(v))

    def _rows(self) -> Iterable[tuple[str, str]]:
        """The name and the text of each part that `repr` lists."""
        return ((name, repr(child)) for name, child in self._submodules())

    def __repr__(self) -> str:
        rows: list[list[str]] = []  # a first name, a last name and a text; equal neighbours merge
        for name, text in self._rows():
            if rows and rows[-1][2] == text and name.isdigit() and rows[-1][1].isdigit():
                rows[-1][1] = name
            else:
                rows.append([name, name, text])
        lines = [
            f"({first}): {text}"
            if first == last
            else f"({first}-{last}): {int(last) - int(first) + 1} x {text}"
            for first, last, text in rows
        ]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"

    def float(self) -> Self:
        """Convert to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Convert to float64."""
        return self.to(dtypes.float64)

    def half(self) -> Self:
        """Convert to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert to bfloat16."""
        return self.to(dtypes.bfloat16)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    a, b = wrap(converted(first, None)), wrap(converted(second, None))
    return bool(((a == b) | ((a != a) & (b != b))).all())


tree.NODES[Module] = _plan.NODE
