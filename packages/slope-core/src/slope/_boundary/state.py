"""How a tensor assigned to a module's field inside a transform reaches the caller's module.

A transform hands its function copies of the modules among the arguments. While the function runs,
`Assignments` notes the fields that get new tensors. Those tensors leave the transform as extra
results, and are then assigned to the caller's modules, which the next transform out notes in turn.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from slope._base import porting, tree
from slope._base.dispatch import Values, state, tick
from slope._base.static import static_key
from slope._base.values import Value
from slope._boundary.layout import Layout, split
from slope._tensor.parameters import Owners
from slope._tensor.tensor import Tensor
from slope.errors import MutationError

_UNSET: Any = object()


class Names(frozenset[str]):
    """Some of a module's fields, such as its buffers."""

    __slots__ = ()


class Notes:
    """What is known of one module object, only so as to warn. Its pytree does not have this."""

    constructed = False  # as opposed to built from a pytree's leaves
    plain: frozenset[str] = frozenset()  # fields that got a tensor which was not made a Parameter
    stepped = 0  # when an optimiser last made its successor
    unread: str | None = None  # a buffer, assigned since it was last taken apart


def notes(module: Stateful) -> Notes:
    """The notes on a module."""
    try:
        return module._slope_notes
    except AttributeError:
        object.__setattr__(module, "_slope_notes", new := Notes())
        return new


class Stateful:
    """What the transforms know of `nn.Module`."""

    __slots__ = ("__dict__", "__weakref__", "_born", "_held_by", "_slope_notes")
    _born: int
    _slope_notes: Notes  # made when it is first needed
    _held_by: Owners  # the modules that have it in a field
    _buffers: Names
    _node: ClassVar[tree.Node]  # unless the user has declared another

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = object.__new__(cls)
        object.__setattr__(self, "_born", tick())
        object.__setattr__(self, "_held_by", None)
        notes(self).constructed = True
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if state.traces:
            _note(self, name, value)
        object.__setattr__(self, name, value)

    def _members(self) -> Sequence[Stateful]:
        """This object and those within it, in an order that its copies share."""
        raise NotImplementedError

    @staticmethod
    def _trained(metadata: Hashable) -> Sequence[bool]:
        """For each child of the pytree node, whether it is neither a buffer nor frozen."""
        raise NotImplementedError


def note_step(modules: Iterable[Stateful]) -> None:
    """Note that an optimiser has made the successors of these modules."""
    for module in modules:
        notes(module).stepped = tick()


def trained(structure: tree.Structure) -> list[bool]:
    """For each leaf, whether it is neither a module's buffer nor a frozen parameter."""
    if structure is None:
        return [True]
    kind, metadata, parts = structure
    own = kind._trained(metadata) if issubclass(kind, Stateful) else [True] * len(parts)
    return [
        flag and inner for flag, part in zip(own, parts, strict=True) for inner in trained(part)
    ]


def members(pytree: Any) -> Sequence[Stateful]:
    """The modules in a pytree."""
    if isinstance(pytree, Stateful):
        return pytree._members()
    node = tree.NODES[type(pytree)]
    return () if node is None else [m for child in node.split(pytree)[0] for m in members(child)]


# A field is an owner and a name. The owner is a module that the function closed over, or a position
# among the modules of its arguments.
Fields: TypeAlias = tuple[tuple[int | Stateful, str], ...]


def _resolved(fields: Fields, modules: Sequence[Stateful]) -> list[tuple[Stateful, str]]:
    return [(modules[owner] if isinstance(owner, int) else owner, name) for owner, name in fields]


class Writes(NamedTuple):
    """Fields to assign, and the layout of what they get."""

    fields: Fields
    layout: Layout

    def split(self, outs: Values) -> tuple[Values, Values]:
        """The function's own results, and the assigned values that follow them."""
        own = len(outs) - sum(map(isinstance, self.layout.slots, repeat(str)))
        return outs[:own], outs[own:]

    def apply(self, args: Any, values: Iterable[Value]) -> None:
        """Assign the fields of the modules in the caller's `args`."""
        if self.fields:
            self.assign(self.targets(args), values)

    def targets(self, args: Any) -> list[tuple[Stateful, str]]:
        """The module and the name of each field."""
        targets, done = _resolved(self.fields, members(args)), set()
        for module, name in targets:
            if (id(module), name) in done:
                raise MutationError(
                    f"{type(module).__name__}.{name} was assigned through two copies of one "
                    "module, so one update would be lost. Pass the module to the transform once, "
                    "and do not close over it as well."
                )
            done.add((id(module), name))
        return targets

    def assign(self, targets: Iterable[tuple[Stateful, str]], values: Iterable[Value]) -> None:
        """Give those fields their new tensors."""
        for (module, name), field in zip(targets, self.layout.results(values), strict=True):
            setattr(module, name, field)

    def store(self, owners: Iterable[Stateful], outs: Values) -> None:
        """`assign` outside every transform, from all results of a call, none of them shared."""
        tensors = self.layout.build(self.split(outs)[1])
        for module, (_, name), field in zip(owners, self.fields, tensors, strict=True):
            module.__dict__[name] = field


_NO_WRITES = Writes((), split(())[1])


class _Current(threading.local):
    assignments: Assignments | None = None


_current = _Current()


class Assignments:
    """Use it inside a trace, around the call of the user's function with the arguments `args`.

    Afterwards `values` holds the assigned tensors' values, `writes` says where they go, and
    `replaced` has what each field held. The fields in `also` count as assigned in any case. Modules
    that the function closed over are as they were; without `closures`, assigning to one raises.
    """

    def __init__(self, args: Any = (), *, closures: bool = True, also: Fields = ()) -> None:
        self.trace, self.closures = state.traces[-1], closures
        self._copies = members(args)  # held, so that no other module takes one's id
        self.positions = {id(module): i for i, module in enumerate(self._copies)}
        self.before: dict[tuple[int, str], tuple[Stateful, Any]] = {}
        self.values: list[Value] = []
        self.replaced: list[Any] = []
        self.writes = _NO_WRITES
        self.strays: list[tuple[weakref.ref[Stateful], Notes]] = []  # see `_note`
        for module, name in _resolved(also, self._copies):
            self.before[id(module), name] = module, module.__dict__.get(name, _UNSET)

    def __enter__(self) -> Self:
        self._outer, _current.assignments = _current.assignments, self
        return self

    def __exit__(self, *exception: object) -> None:
        _current.assignments = self._outer
        for module, known in self.strays if exception[0] is None else ():
            if known.unread and module() is None:
                porting.warn(
                    f"{known.unread} was updated in a copy of its module, such as tree_map makes, "
                    f"and {self.trace.name} dropped that copy, so the update is lost. Convert the "
                    "model outside with .to(dtype), or return the copy, or call .eval()."
                )
                break
        if not self.before:
            return
        fields, assigned = list[tuple[int | Stateful, str]](), []
        for (key, name), (owner, old) in self.before.items():
            fields.append((self.positions.get(key, owner), name))
            assigned.append(owner.__dict__.get(name))
            self.replaced.append(None if old is _UNSET else old)
            if key not in self.positions:
                owner.__dict__[name] = old
                if old is _UNSET:
                    del owner.__dict__[name]
        self.values, layout = split(tuple(assigned))
        self.writes = Writes(tuple(fields), layout)


@contextmanager
def unchanged(what: str, args: Any) -> Iterator[None]:
    """Raise if the block assigns a tensor to a module in `args`, which would be lost."""
    before = [(module, dict(module.__dict__)) for module in members(args)]
    yield
    for module, fields in before:
        for name, field in module.__dict__.items():
            if field is not fields.get(name) and _has_tensor(field):
                raise MutationError(
                    f"{type(module).__name__}.{name} was assigned inside {what}, where the "
                    "caller cannot be reached. Return the new tensor, and assign it outside."
                )


def _has_tensor(field: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree.leaves_in(field))


def _is_same_setting(a: Any, b: Any) -> bool:
    try:
        return static_key(a) == static_key(b)
    except TypeError:
        return False


def taken_apart(modules: Iterable[Stateful]) -> None:
    """Note that the tensors of these modules have been read, so no update of theirs is lost."""
    if _current.assignments is not None and _current.assignments.strays:
        for module in modules:
            notes(module).unread = None


def _note(module: Stateful, name: str, value: Any) -> None:
    trace, noted = state.traces[-1], _current.assignments
    noted = noted if noted is not None and noted.trace is trace else None
    copy = noted is not None and id(module) in noted.positions
    old, label = module.__dict__.get(name, _UNSET), f"{type(module).__name__}.{name}"
    if value is old:
        return
    if not copy and module._born > trace.level:  # the function made it
        if noted is not None and name in module._buffers and not notes(module).constructed:
            notes(module).unread = label
            noted.strays.append((weakref.ref(module), notes(module)))
        return
    if not (_has_tensor(value) or _has_tensor(old)):
        old = getattr(module, name, _UNSET)
        if (copy or state.staging) and old is not _UNSET and not _is_same_setting(old, value):
            fate = "only its copy of the module changes" if copy else "this runs only while tracing"
            porting.warn(
                f"{label} is a static field, and is changed inside {trace.name}, where {fate}. "
                "Keep what changes in an nn.Buffer, or set the field outside."
            )
        return
    if noted is None or not (copy or noted.closures):
        raise MutationError(
            f"{label} was assigned inside {trace.name}, which closes over "
            "that module and treats its tensors as constants. Pass the module as an argument (in a "
            "loop, as part of the carry), or call .eval() on it to stop its statistics updating."
        )
    noted.before.setdefault((id(module), name), (module, old))
