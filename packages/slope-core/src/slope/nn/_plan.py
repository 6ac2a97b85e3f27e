"""A module as a pytree node: its distinct tensors, and a plan of everything else.

The outermost module is taken apart as a whole, submodules included. That is what keeps weights
tied: a parameter or a submodule that stands in two places is met once, and referred to after that.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

from slope._base import tree
from slope._base.dispatch import tick
from slope._base.names import key_of
from slope._base.static import Static
from slope._base.values import TensorSpec
from slope._boundary.state import Stateful, members
from slope._operands.conversion import is_array
from slope._tensor.tensor import Tensor

# Plans are hashed and compared on each call of a jitted function, so they are plain tuples, which
# differ in length:
#   index                              a child
#   (number,)                          a module that was met before
#   (type, value)                      a static field
#   (type, metadata, plans)            a container
#   (type, names, plans, number)       a module
Plan: TypeAlias = Any


class Names(frozenset[str]):
    """Some of a module's fields, such as its buffers."""

    __slots__ = ()


_PLAIN = frozenset({int, bool, str, type(None), Names})
_INT = frozenset({int})
_METHOD = tree.Node(
    lambda method: ((method.__self__,), method.__func__),
    lambda function, children: MethodType(function, children[0]),
    lambda _: (".__self__",),
)
_new, _set_born = object.__new__, vars(Stateful)["_born"].__set__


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

    __slots__ = ("_seen", "children", "modules", "plan")

    def __init__(self, root: Stateful) -> None:
        self.children: list[Any] = []
        self.modules: list[Any] = []
        self._seen: dict[int, Plan] = {}
        self.plan = self._module(root)

    def _module(self, module: Any) -> Plan:
        seen, children, number = self._seen, self.children, len(self.modules)
        seen[id(module)] = (number,)
        self.modules.append(module)
        fields = module.__dict__
        plans: list[Plan] = []
        for name, field in fields.items():
            kind = type(field)
            if kind in _PLAIN:
                plans.append((kind, field))
            elif kind is Tensor and id(field) not in seen:  # two shortcuts through `_field`
                seen[id(field)] = len(children)
                plans.append(len(children))
                children.append(field)
            elif isinstance(field, Stateful):
                plans.append(seen.get(id(field)) or self._module(field))
            else:
                try:
                    plans.append(self._field(field, name not in module._buffers))
                except _UnhashableError as error:
                    owner = type(module).__name__
                    raise TypeError(f"{owner}.{name} is a static field, but {error}") from None
        return type(module), tuple(fields), tuple(plans), number

    def _field(self, field: Any, ties: bool) -> Plan:
        if isinstance(field, Stateful):
            return self._seen.get(id(field)) or self._module(field)
        kind = type(field)
        if kind in _PLAIN or (kind is float and abs(field) > 0):  # `==` mistakes zeros and NaN
            return kind, field
        if kind is tuple and _INT.issuperset(map(type, field)):  # such as a kernel's size
            return kind, field
        if is_tensor(field):
            index = len(self.children)
            if ties and not isinstance(field, TensorSpec):
                index = self._seen.setdefault(id(field), index)
            if index == len(self.children):
                self.children.append(field)
            return index
        if holds_tensors(field):
            items, metadata = _node(kind).split(field)
            return kind, metadata, tuple([self._field(item, ties) for item in items])
        try:
            return Static, Static(field)
        except TypeError as error:
            raise _UnhashableError(error) from None


class _UnhashableError(Exception):
    pass


def split(module: Any) -> tuple[list[Any], Plan]:
    """The children and the plan."""
    if (plan := module._mapped) is not None:
        found: dict[int, Any] = {}
        _collect(plan, module, found)
        return list(found.values()), plan
    parts = Parts(module)
    return parts.children, parts.plan


def _collect(plan: Plan, field: Any, found: dict[int, Any]) -> None:
    if type(plan) is int:
        found.setdefault(plan, field)
    elif len(plan) > 2:
        items = map(vars(field).get, plan[1]) if len(plan) == 4 else _node(plan[0]).split(field)[0]
        for part, item in zip(plan[2], items, strict=True):
            _collect(part, item, found)


def build(plan: Plan, children: Sequence[Any]) -> Any:
    """The module with these children."""
    module = _built(plan, children, [])
    for child in children:
        if type(child) is not Tensor and not is_tensor(child):
            # `tree_map` may put anything in a tensor's place, and it must stay a leaf.
            module.__dict__["_mapped"] = plan
            break
    return module


def _built(plan: Plan, children: Sequence[Any], modules: list[Any]) -> Any:
    if type(plan) is int:
        return children[plan]
    if len(plan) == 4:
        module = _new(plan[0])
        _set_born(module, tick())
        modules.append(module)
        fields = module.__dict__
        for name, part in zip(plan[1], plan[2], strict=True):
            if type(part) is int:
                fields[name] = children[part]
            elif len(part) == 2 and part[0] is not Static:
                fields[name] = part[1]
            else:
                fields[name] = _built(part, children, modules)
        return module
    if len(plan) == 3:
        return _node(plan[0]).build(plan[1], [_built(part, children, modules) for part in plan[2]])
    if len(plan) == 2:
        return plan[1].value if plan[0] is Static else plan[1]
    return modules[plan[0]]


class Place(NamedTuple):
    """Somewhere that a child or a submodule stands."""

    name: str  # dotted, from the root
    number: int  # among the children, or among the modules
    owner: int  # the number of the module in whose field it is
    field: str
    role: str  # "parameter", "frozen", "buffer", "unsaved" (a buffer) or "module"


def places(root: Plan) -> list[Place]:
    """Every place, in PyTorch's order: a module's parameters, its buffers, then its submodules."""
    found, met = list[Place](), dict[int, Plan]()

    def visit(plan: Plan, prefix: str, ancestors: tuple[int, ...]) -> None:
        fields, owner = dict(zip(plan[1], plan[2], strict=True)), plan[3]
        marks = [
            (role, fields[key][1])
            for role, key in (
                ("unsaved", "_unsaved"),
                ("buffer", "_buffers"),
                ("frozen", "_frozen"),
            )
            if key in fields
        ]
        parameters, buffers, inner = list[Place](), list[Place](), list[tuple[Place, Plan]]()
        for field, whole in fields.items():
            role = next((role for role, names in marks if field in names), "parameter")
            for name, part in _within(whole, prefix + field):
                if type(part) is int:
                    group = buffers if role in ("buffer", "unsaved") else parameters
                    group.append(Place(name, part, owner, field, role))
                else:
                    inner.append((Place(name, part[-1], owner, field, "module"), part))
        found.extend(parameters + buffers)
        for place, part in inner:
            if place.number not in (*ancestors, owner):
                found.append(place)
                visit(met.setdefault(place.number, part), place.name + ".", (*ancestors, owner))

    visit(root, "", ())
    return found


def _within(plan: Plan, name: str) -> Iterator[tuple[str, Plan]]:
    """The children and modules in a field, by name."""
    if type(plan) is int or len(plan) in (1, 4):
        yield name, plan
    elif len(plan) == 3 and not (plan[0] is MethodType and len(plan[2][0]) == 1):
        labels = _node(plan[0]).labels
        keys = map(key_of, labels(plan[1])) if labels else range(len(plan[2]))
        for key, part in zip(keys, plan[2], strict=True):
            yield from _within(part, f"{name}.{key}")


def names(plan: Plan) -> list[str]:
    """The first name of each child."""
    first = {p.number: p.name for p in reversed(places(plan)) if p.role != "module"}
    return [first[number] for number in range(len(first))]


def trained(plan: Plan) -> list[bool]:
    """For each child, whether it is a parameter that is frozen in none of its places."""
    flags: dict[int, bool] = {}
    for place in places(plan):
        if place.role != "module":
            flags[place.number] = flags.get(place.number, True) and place.role == "parameter"
    return [flags[number] for number in range(len(flags))]


def _settings(plan: Plan, name: str) -> Iterable[str]:
    if type(plan) is int or len(plan) == 1:
        return ()
    if len(plan) == 2:
        return (f"{name[1:]}={set(plan[1]) if plan[0] is Names else plan[1]!r}",)
    keys = plan[1] if len(plan) == 4 else range(len(plan[2]))
    return [
        s for key, part in zip(keys, plan[2], strict=True) for s in _settings(part, f"{name}.{key}")
    ]


NODE = tree.Node(
    split,
    build,
    lambda plan: [f".{name}" for name in names(plan)],
    lambda plan: f"({', '.join(_settings(plan, ''))})",
)
