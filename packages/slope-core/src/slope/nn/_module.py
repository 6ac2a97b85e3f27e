"""Module: a model as a pytree, with the methods of `torch.nn.Module`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from slope._base import dtypes, porting, tree
from slope._base.dispatch import is_differentiated
from slope._base.names import dotted, joined
from slope._boundary.state import Names, Stateful, notes
from slope._files.saveable import Saveable
from slope._operands.arguments import conversion
from slope._operands.conversion import value_of, wrap
from slope._operands.origins import Mark, View
from slope._ops.creation import zeros
from slope._tensor.parameters import is_parameter
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, StateDictError, TransformError
from slope.nn import _plan
from slope.nn._hooks import Hook, RemovableHandle, call_with_hooks
from slope.nn._parameter import Buffer, FutureBuffer, Parameter
from slope.nn._plan import Parts, Place
from slope.nn._state_dict import (
    IncompatibleKeys,
    compare,
    converted,
    repoint,
    require_mapping,
)

__all__ = ["Buffer", "Module", "Parameter"]  # pickles of Slope 0.1 look here for all three

_PARAMETERS, _BUFFERS = ("parameter", "frozen"), ("buffer", "unsaved")
_PLAIN = "_plain_fields"  # the key under which a copy or a pickle gets `Notes.plain`


class Module(Stateful, Saveable):
    """The base of layers and models. Set fields in `__init__` and define `forward`.

    A module is a pytree. The tensors in its fields, in containers and submodules too, are its
    leaves, and everything else is static. So `grad` of a module is a module of gradients. A tensor
    that stands in two places is one leaf, which is how weights are tied.
    """

    training = True
    _buffers = _unsaved = _frozen = Names()
    _slope_hooks: tuple[Hook, ...] = ()
    _declares_all = False  # whether PyTorch too would make a parameter of any tensor in it
    _optional = Names()  # fields that a state dict may lack
    _node = _plan.NODE
    _mapped = None  # see `_plan.build`

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        tree.NODES[cls] = _plan.NODE

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, FutureBuffer):
            self._mark("_buffers", name, True)
            if not value.persistent:
                self._mark("_unsaved", name, True)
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
        self._note_parameters(name, value)
        super().__setattr__(name, value)
        _plan.own_field(self, value)

    def _note_parameters(self, name: str, value: Any) -> None:
        """Act on the marks of the tensors that are about to be put in a field."""
        tensors = [x for _, x in _plan.contents(value) if isinstance(x, Tensor)]
        if name in self._buffers or not tensors:
            return
        if any(x._origin is Mark.FROZEN for x in tensors):
            self._mark("_frozen", name, True)
        elif name in self._frozen and any(
            x._origin is Mark.PARAMETER and not x._held_by for x in tensors
        ):
            porting.warn(
                f"{type(self).__name__}.{name} is frozen, and stays so with a new Parameter, which "
                "PyTorch would train. Unfreeze it first, or pass requires_grad=False."
            )
        if self._declares_all or all(map(is_parameter, tensors)):
            notes(self).plain -= {name}
        elif not _plan.holds_tensors(vars(self).get(name)):
            notes(self).plain |= {name}
        for tensor in tensors:
            if tensor._origin is Mark.FROZEN:  # from here on, the module knows
                tensor._origin = Mark.PARAMETER

    def __getstate__(self) -> dict[str, Any]:
        plain = notes(self).plain
        return {**self.__dict__, _PLAIN: plain} if plain else self.__dict__

    def __setstate__(self, state: Any) -> None:
        fields, slots = state if isinstance(state, tuple) else (state, {})
        self.__dict__.update(fields or {})
        notes(self).plain = self.__dict__.pop(_PLAIN, frozenset())
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        for field in self.__dict__.values():
            _plan.own_field(self, field)

    def _places_of(self, item: Any) -> list[tuple[str, str]]:
        """The fields that hold a tensor or a module, each with its dotted name."""
        found = ((key, pair) for key, x in vars(self).items() for pair in _plan.contents(x, key))
        return [(key, name) for key, (name, other) in found if other is item]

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
        """Call `forward`, and any hooks."""
        if self._slope_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs`, it takes `(module, args, kwargs)` and may return the last two.
        """
        return RemovableHandle(self, hook, True, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. It may return another result.

        With `with_kwargs`, it takes `(module, args, kwargs, result)`.
        """
        return RemovableHandle(self, hook, False, prepend, with_kwargs)

    def zero_grad(self, set_to_none: bool = True) -> NoReturn:
        """It raises: `slope.grad` returns new gradients each time."""
        raise TransformError(porting.no_tape("a module has no zero_grad()"))

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a field whose tensors are not optimised. `forward` may assign new ones to it.

        Without `persistent`, it is left out of the state dict.
        """
        self._mark("_buffers", name, True)
        self._mark("_unsaved", name, not persistent)
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Any) -> None:
        """Set a field to a parameter or to None."""
        setattr(self, name, param)
        notes(self).plain -= {name}

    def add_module(self, name: str, module: Module | None) -> None:
        """Set a field to a module."""
        setattr(self, name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted name."""
        found = self._named(("module",), "", recurse=True, once=False)
        return _at(self, "module", target, found) if target else self

    def get_parameter(self, target: str) -> Tensor:
        """The parameter at a dotted name."""
        found: Tensor = _at(
            self, "parameter", target, self.named_parameters(remove_duplicate=False)
        )
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted name."""
        found: Tensor = _at(self, "buffer", target, self.named_buffers(remove_duplicate=False))
        return found

    def set_submodule(self, target: str, module: Module) -> None:
        """Put a module at a dotted name."""
        parent, _, name = target.rpartition(".")
        setattr(self.get_submodule(parent), name, module)

    def _find(self, *roles: str, once: bool = True) -> Iterator[tuple[Place, Any]]:
        parts, met = Parts(self), set()
        items = parts.modules if roles == ("module",) else parts.children
        for place in _plan.places(parts.plan):
            if place.role in roles and not (once and place.number in met):
                met.add(place.number)
                if not getattr(
                    item := items[place.number], "_held_by", True
                ):  # a list got it later
                    _plan.own_field(parts.modules[place.owner], item)
                yield place, item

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
        parts = Parts(self)
        tensors = (parts.children[number] for number in chosen)
        if frozen and any(isinstance(x, Tensor) and is_differentiated(x._value) for x in tensors):
            porting.warn(
                f"{op}: a derivative that has begun goes on through these parameters, where "
                "PyTorch's would stop. Freeze them before it, or use slope.no_grad or .detach()."
            )
        for owner, field in fields:
            parts.modules[owner]._mark("_frozen", field, frozen)
        return self

    def _freeze_field(self, field: str, tensor: Tensor, frozen: bool) -> None:
        """For `tensor.requires_grad = ...`."""
        if any(
            x is not tensor for _, x in _plan.contents(vars(self)[field]) if isinstance(x, Tensor)
        ):
            raise ValueError(
                f"requires_grad: {type(self).__name__}.{field} holds other tensors too, and a "
                f"field is frozen as a whole. Call freeze({field!r}), or use a ParameterList."
            )
        self._mark("_frozen", field, frozen)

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
        clones = {id(tensor): _snapshot(tensor) for tensor in tensors.values()}
        return {name: clones[id(tensor)] for name, tensor in tensors.items()} | self._described()

    def _description(self) -> dict[str, Tensor]:
        """More entries for a state dict, which say what the module's own tensors mean."""
        return {}

    def _check_description(self, name: str, state_dict: Mapping[str, Any]) -> None:
        """Raise if the entries under the module's name have another meaning."""

    def _everywhere(self) -> list[tuple[str, Module]]:
        """`named_modules`, with every name of one that has several."""
        return [("", self), *self._named(("module",), "", recurse=True, once=False)]

    def _described(self) -> dict[str, Tensor]:
        own = {id(module): module._description() for module in self.modules()}
        places = ((name, own[id(module)]) for name, module in self._everywhere())
        return {joined(name, key): x for name, entries in places for key, x in entries.items()}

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
        for name, module in self._everywhere():
            module._check_description(name, state_dict)
        wanted |= self._described()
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
        for module in modules:
            notes(module).stepped = 0
        return passed_over

    def to(
        self, *targets: Any, non_blocking: bool = False, memory_format: Any = None, **options: Any
    ) -> Self:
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
        if dtype is not None:
            for module in self.modules():
                module._follow_dtype(dtype)
        return self

    def _follow_dtype(self, dtype: dtypes.DType) -> None:
        """For a module that stands for floats, and holds none."""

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


def _at(module: Module, what: str, target: str, found: Iterable[tuple[str, Any]]) -> Any:
    for name, item in found:
        if name == target:
            return item
    raise AttributeError(
        f"{type(module).__name__} has no {what} at {target!r}. Use a name from named_{what}s()."
    )


def _snapshot(tensor: Tensor) -> Tensor:
    """A clone, which warns if it is changed: in PyTorch that would change the module."""
    clone = tensor.clone()
    clone._origin = View(weakref.ref(tensor), whole=False, dense=True)
    return clone


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    a, b = wrap(converted(first, None)), wrap(converted(second, None))
    return bool(((a == b) | ((a != a) & (b != b))).all())


tree.NODES[Module] = _plan.NODE
