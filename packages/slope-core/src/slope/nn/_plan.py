"""A module as a pytree node: its distinct tensors, and a plan of everything else.

The outermost module is taken apart as a whole, submodules included. That is what keeps weights
tied: a parameter or a submodule that stands in two places is met once, and referred to after that.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

from slope._base import tree
from slope._base.dispatch import tick
from slope._base.names import key_of
from slope._base.static import Static
from slope._base.values import TensorSpec
from slope._boundary.state import Names, Stateful, members, taken_apart
from slope._operands.conversion import is_array
from slope._tensor.parameters import adopt
from slope._tensor.tensor import Tensor


# Plans are hashed and compared on each call of a jitted function, which tuples do at C speed.
class ModulePlan(NamedTuple):
    """A module, where it is first met."""

    kind: type
    names: tuple[str, ...]  # of its fields
    parts: tuple[Plan, ...]
    number: int


class Repeat(NamedTuple):
    """A module that was met before."""

    number: int


class Container(NamedTuple):
    """A pytree node, other than a module, with tensors or modules in it."""

    kind: type
    metadata: Hashable
    parts: tuple[Plan, ...]


class Setting(NamedTuple):
    """A static field. The `kind` tells 1 from True, and is `Static` if the value is in one."""

    kind: type
    value: Any


Plan: TypeAlias = int | ModulePlan | Repeat | Container | Setting  # an int is a child's index


_PLAIN = frozenset({int, bool, str, type(None), Names})
_INT = frozenset({int})
_METHOD = tree.Node(
    lambda method: ((method.__self__,), method.__func__),
    lambda function, children: MethodType(function, children[0]),
    lambda _: (".__self__",),
)
_tuple = tuple.__new__  # makes a named tuple in half the time that its class takes
_new = object.__new__
_set_born, _set_owners = (vars(Stateful)[name].__set__ for name in ("_born", "_held_by"))


@lru_cache(maxsize=4096, typed=True)
def _shared_setting(value: Hashable) -> Setting:
    """For a value of a `_PLAIN` type. Finding it again is quicker than making and comparing it."""
    return Setting(type(value), value)


def is_tensor(field: Any) -> bool:
    """Whether it is a tensor or stands for one: an array, a spec, a named dim or its tensor."""
    kind = type(field)
    if isinstance(field, Tensor | TensorSpec | tree.Wrapper) or kind in tree.HIDING:
        return True
    return is_array(field) and hasattr(kind, "__len__")


def _node(kind: type) -> Any:
    # A module's bound method is a container of that module, or a copy's would use the original.
    return _METHOD if kind is MethodType else tree.NODES[kind]


def holds_tensors(field: Any) -> bool:
    """Whether a field is more than a setting: it has a tensor or a module in it."""
    if type(field) in _PLAIN:
        return False
    if isinstance(field, Stateful) or is_tensor(field):
        return True
    if type(field) is MethodType:
        return isinstance(field.__self__, Stateful)
    node = _node(type(field))
    return node is not None and any(map(holds_tensors, node.split(field)[0]))


def hidden(function: Any, depth: int = 3) -> Iterator[Stateful]:
    """The modules that a function wraps or closes over, which a copy of its owner would share."""
    if isinstance(function, Stateful | type) or holds_tensors(function) or not depth:
        return
    held = [getattr(function, "__wrapped__", None)]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is still empty
            held.append(cell.cell_contents)
    if isinstance(function, partial):
        held += [function.func, *function.args, *function.keywords.values()]
    for item in held:
        yield from members(item.__self__ if isinstance(item, MethodType) else item)
        if callable(item):
            yield from hidden(item, depth - 1)


class Parts:
    """A module, taken apart."""

    __slots__ = ("_indices", "_numbers", "children", "modules", "plan")

    def __init__(self, root: Stateful) -> None:
        self.children: list[Any] = []
        self.modules: list[Any] = []
        self._indices: dict[int, int] = {}  # of the children, by id
        self._numbers: dict[int, int] = {}  # of the modules, by id
        self.plan = self._module(root)

    def _module(self, module: Any) -> ModulePlan:
        indices, numbers, children = self._indices, self._numbers, self.children
        numbers[id(module)] = number = len(self.modules)
        self.modules.append(module)
        fields = module.__dict__
        plans: list[Plan] = []
        for name, field in fields.items():
            kind = type(field)
            if kind in _PLAIN:  # the first three cases are shortcuts through `_field`
                plans.append(_shared_setting(field))
            elif kind is Tensor and id(field) not in indices:
                indices[id(field)] = index = len(children)
                plans.append(index)
                children.append(field)
            elif isinstance(field, Stateful) and id(field) not in numbers:
                plans.append(self._module(field))
            else:
                try:
                    plans.append(self._field(field, name not in module._buffers))
                except _UnhashableError as error:
                    owner = type(module).__name__
                    raise TypeError(f"{owner}.{name} is a static field, but {error}") from None
        return _tuple(ModulePlan, (type(module), tuple(fields), tuple(plans), number))

    def _field(self, field: Any, ties: bool) -> Plan:
        if isinstance(field, Stateful):
            number = self._numbers.get(id(field))
            return self._module(field) if number is None else Repeat(number)
        kind = type(field)
        if kind in _PLAIN or (kind is float and abs(field) > 0):  # `==` mistakes zeros and NaN
            return _tuple(Setting, (kind, field))
        if kind is tuple and _INT.issuperset(map(type, field)):  # such as a kernel's size
            return _tuple(Setting, (kind, field))
        if is_tensor(field):
            index = len(self.children)
            if ties and not isinstance(field, TensorSpec):
                index = self._indices.setdefault(id(field), index)
            if index == len(self.children):
                self.children.append(field)
            return index
        if holds_tensors(field):
            items, metadata = _node(kind).split(field)
            return Container(kind, metadata, tuple([self._field(item, ties) for item in items]))
        try:
            return Setting(Static, Static(field))
        except TypeError as error:
            raise _UnhashableError(error) from None


class _UnhashableError(Exception):
    pass


def _current(plan: Any) -> ModulePlan:
    """A module's plan, which may come from a pickle of Slope 0.1, where it is plain tuples."""
    named: ModulePlan = plan if type(plan) is ModulePlan else _from_plain_tuples(plan)
    return named


def _from_plain_tuples(plan: Any) -> Any:
    match plan:
        case (kind, names, parts, number):
            return ModulePlan(kind, names, tuple(map(_from_plain_tuples, parts)), number)
        case (kind, metadata, parts):
            return Container(kind, metadata, tuple(map(_from_plain_tuples, parts)))
        case (kind, value):
            return Setting(kind, value)
        case (number,):
            return Repeat(number)
    return plan


def split(module: Any) -> tuple[list[Any], ModulePlan]:
    """The children and the plan."""
    if module._mapped is not None:
        plan, found = _current(module._mapped), dict[int, Any]()
        _collect(plan, module, found)
        return list(found.values()), plan
    parts = Parts(module)
    taken_apart(parts.modules)
    return parts.children, parts.plan


def _collect(plan: Plan, field: Any, found: dict[int, Any]) -> None:
    if isinstance(plan, int):
        found.setdefault(plan, field)
    elif isinstance(plan, ModulePlan):
        for name, part in zip(plan.names, plan.parts, strict=True):
            _collect(part, vars(field).get(name), found)
    elif isinstance(plan, Container):
        for part, item in zip(plan.parts, _node(plan.kind).split(field)[0], strict=True):
            _collect(part, item, found)


def build(plan: ModulePlan, children: Sequence[Any]) -> Any:
    """The module with these children."""
    plan = _current(plan)
    module = _built_module(plan, children, [], None)
    for child in children:
        if type(child) is not Tensor and not is_tensor(child):
            # `tree_map` may put anything in a tensor's place, and it must stay a leaf.
            module.__dict__["_mapped"] = plan
            break
    return module


def _built_module(
    plan: ModulePlan, children: Sequence[Any], modules: list[Any], owners: Any
) -> Any:
    module: Any = _new(plan.kind)
    _set_born(module, tick())
    _set_owners(module, owners)
    modules.append(module)
    fields, own = module.__dict__, (weakref.ref(module),)
    for name, part in zip(plan.names, plan.parts):  # noqa: B905  # `strict` is slow to pass
        # The first three cases are shortcuts through the last.
        if type(part) is int and type(child := children[part]) is Tensor and not child._held_by:
            fields[name], child._held_by = child, own
        elif type(part) is Setting and part.kind is not Static:
            fields[name] = part.value
        elif type(part) is ModulePlan:
            fields[name] = _built_module(part, children, modules, own)
        else:
            fields[name] = _built(part, children, modules)
            if type(part) is not Setting:
                own_field(module, fields[name])
    return module


def contents(field: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors and the modules that stand in a field, with their dotted names."""
    if isinstance(field, Tensor | Stateful):
        yield name, field
    elif type(field) not in _PLAIN and (node := tree.NODES[type(field)]) is not None:
        items, metadata = node.split(field)
        items, labelled = list(items), node.labels and type(field) not in tree.HIDING
        keys = map(key_of, node.labels(metadata)) if node.labels and labelled else range(len(items))
        for key, item in zip(keys, items, strict=True):
            yield from contents(item, name if type(field) in tree.HIDING else f"{name}.{key}")


def own_field(module: Stateful, field: Any) -> None:
    """Let what is in a field know its module."""
    for _, item in contents(field):
        adopt(item, (weakref.ref(module),))


def _built(plan: Plan, children: Sequence[Any], modules: list[Any]) -> Any:
    if isinstance(plan, int):
        return children[plan]
    if isinstance(plan, ModulePlan):
        return _built_module(plan, children, modules, None)
    if isinstance(plan, Container):
        items = [_built(part, children, modules) for part in plan.parts]
        return _node(plan.kind).build(plan.metadata, items)
    if isinstance(plan, Setting):
        return plan.value.value if plan.kind is Static else plan.value
    return modules[plan.number]


class Place(NamedTuple):
    """Somewhere that a child or a submodule stands."""

    name: str  # dotted, from the root
    number: int  # among the children, or among the modules
    owner: int  # the number of the module in whose field it is
    field: str
    role: str  # "parameter", "frozen", "buffer", "unsaved" (a buffer) or "module"


def places(root: ModulePlan) -> list[Place]:
    """Every place, in PyTorch's order: a module's parameters, its buffers, then its submodules."""
    found, met = list[Place](), dict[int, ModulePlan]()

    def visit(plan: ModulePlan, prefix: str, ancestors: tuple[int, ...]) -> None:
        fields, owner = dict(zip(plan.names, plan.parts, strict=True)), plan.number
        marks = [
            (role, setting.value)
            for role, key in (
                ("unsaved", "_unsaved"),
                ("buffer", "_buffers"),
                ("frozen", "_frozen"),
            )
            if isinstance(setting := fields.get(key), Setting)
        ]
        parameters, buffers = list[Place](), list[Place]()
        inner = list[tuple[Place, ModulePlan | Repeat]]()
        for field, whole in fields.items():
            role = next((role for role, names in marks if field in names), "parameter")
            for name, part in _within(whole, prefix + field):
                if isinstance(part, int):
                    group = buffers if role in ("buffer", "unsaved") else parameters
                    group.append(Place(name, part, owner, field, role))
                else:
                    inner.append((Place(name, part.number, owner, field, "module"), part))
        found.extend(parameters + buffers)
        for place, module in inner:
            if place.number not in (*ancestors, owner):
                found.append(place)
                if isinstance(module, ModulePlan):
                    met[place.number] = module
                visit(met[place.number], place.name + ".", (*ancestors, owner))

    visit(_current(root), "", ())
    return found


def _within(plan: Plan, name: str) -> Iterator[tuple[str, int | ModulePlan | Repeat]]:
    """The children and modules in a field, by name."""
    if isinstance(plan, Container):
        if plan.kind is MethodType and isinstance(plan.parts[0], Repeat):
            return  # the method's module has a name already
        labels = _node(plan.kind).labels
        keys = map(key_of, labels(plan.metadata)) if labels else range(len(plan.parts))
        for key, part in zip(keys, plan.parts, strict=True):
            yield from _within(part, f"{name}.{key}")
    elif not isinstance(plan, Setting):
        yield name, plan


def names(plan: ModulePlan) -> list[str]:
    """The first name of each child."""
    first = {p.number: p.name for p in reversed(places(plan)) if p.role != "module"}
    return [first[number] for number in range(len(first))]


def trained(plan: ModulePlan) -> list[bool]:
    """For each child, whether it is a parameter that is frozen in none of its places."""
    flags: dict[int, bool] = {}
    for place in places(plan):
        if place.role != "module":
            flags[place.number] = flags.get(place.number, True) and place.role == "parameter"
    return [flags[number] for number in range(len(flags))]


def _settings(plan: Plan, name: str) -> Iterable[str]:
    if isinstance(plan, int | Repeat):
        return ()
    if isinstance(plan, Setting):
        return (f"{name[1:]}={set(plan.value) if plan.kind is Names else plan.value!r}",)
    keys = plan.names if isinstance(plan, ModulePlan) else range(len(plan.parts))
    pairs = zip(keys, plan.parts, strict=True)
    return [text for key, part in pairs for text in _settings(part, f"{name}.{key}")]


NODE = tree.Node(
    split,
    build,
    lambda plan: [f".{name}" for name in names(plan)],
    lambda plan: f"({', '.join(_settings(_current(plan), ''))})",
)
