"""Notices that something which a trace took for a constant has been rebound since.

It follows the names in a function's code to globals, cells, attributes and items, and on into the
user's other functions. Each call then compares those with what they were, by identity.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from operator import call, getitem, is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from slope._base import porting
from slope._boundary.state import Stateful
from slope._tensor.tensor import Tensor

_MOST = 4096  # things to watch, and items of a container to look through
# After so many calls, each one looks at the first of the things and at about as many of the others.
_THOROUGH_CALLS, _SHARE = 16, 64
_GONE: Any = object()
_PLAIN = int, float, complex, str, bytes, type(None)


class _Names(NamedTuple):
    """What some code reads."""

    variables: frozenset[str]  # that are global
    members: frozenset[str]  # attributes, and strings that may be keys


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    import dis  # slow to import, so not at the top

    found: dict[str, set[Any]] = {"LOAD_GLOBAL": set(), "LOAD_ATTR": set()}
    found["LOAD_METHOD"] = found["LOAD_SUPER_ATTR"] = found["LOAD_ATTR"]
    for instruction in dis.get_instructions(code):
        if instruction.opname in found:
            found[instruction.opname].add(instruction.argval)
    inner = [_names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    keys = [x for x in code.co_consts if isinstance(x, str)]
    return _Names(
        frozenset(found["LOAD_GLOBAL"]).union(*(names.variables for names in inner)),
        frozenset(found["LOAD_ATTR"]).union(keys, *(names.members for names in inner)),
    )


class _Watch(NamedTuple):
    """`read(holder, key)` gave `seen`."""

    label: str
    read: Callable[[Any, Any], Any]
    holder: Any
    key: Any
    seen: Any

    def now(self) -> Any:
        try:
            return self.read(self.holder, self.key)
        except (AttributeError, LookupError, ValueError):
            return _GONE


def _package(name: str | None) -> str:
    return (name or "").partition(".")[0]


class _Search:
    """Finds what to watch."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.watches: dict[tuple[int, Any], _Watch] = {}
        self._members = {"forward", "__call__"}
        self._met: dict[int, tuple[str, Any]] = {}
        self._waiting = [(getattr(root, "__name__", "self"), root) for root in roots]
        self._own = {_package(getattr(root, "__module__", None)) for _, root in self._waiting}
        while self._waiting and len(self.watches) < _MOST:
            known = len(self._members)
            waiting, self._waiting = self._waiting, []
            new = {id(x): (label, x) for label, x in waiting if id(x) not in self._met}
            self._met |= new
            for label, x in new.values():
                self._follow(label, x)
            for label, x in (self._met if len(self._members) > known else new).values():
                self._open(label, x)

    def _is_users(self, module: str | None) -> bool:
        """Whether a module is neither Slope's, nor Python's, nor an installed library's."""
        package = _package(module)
        if package == "slope" or package.startswith("slope_") or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._own or "-packages" not in file

    def _watch(self, label: str, read: Callable[[Any, Any], Any], holder: Any, key: Any) -> None:
        watch = _Watch(label, read, holder, key, None)
        if (id(holder), key) not in self.watches and (value := watch.now()) is not _GONE:
            if not isinstance(value, ModuleType):
                self.watches[id(holder), key] = watch._replace(seen=value)
            if not isinstance(value, _PLAIN):
                self._waiting.append((label, value))

    def _follow(self, label: str, x: Any) -> None:
        """Look at what does not depend on the names that the code reads."""
        if isinstance(x, Tensor):
            self._watch(label, getattr, x, "_value")
        elif isinstance(x, MethodType):
            self._waiting += [(label, x.__func__), ("self", x.__self__)]
        elif isinstance(x, functools.partial):
            self._waiting += [(label, part) for part in (x.func, *x.args, *x.keywords.values())]
        elif isinstance(x, list | tuple) and len(x) < _MOST:
            for i in (i for i, item in enumerate(x) if not isinstance(item, _PLAIN)):
                self._watch(f"{label}[{i}]", getitem, x, i)
        elif isinstance(x, Stateful):
            self._watch(f"{label}.training", getattr, x, "training")
            for name, field in vars(x).items():
                if isinstance(field, Tensor | Stateful | list | dict):
                    self._watch(f"{label}.{name}", getattr, x, name)
        elif isinstance(x, FunctionType) and self._is_users(x.__globals__.get("__name__")):
            names = _names_in(x.__code__)
            self._members |= names.members
            for name in names.variables:
                self._watch(name, getitem, x.__globals__, name)
            for name, cell in zip(x.__code__.co_freevars, x.__closure__ or (), strict=True):
                self._watch(name, getattr, cell, "cell_contents")
        if callable(x) and "__wrapped__" in getattr(x, "__dict__", ()):
            self._waiting.append((label, x.__wrapped__))

    def _open(self, label: str, x: Any) -> None:
        """Watch the members that the code may read."""
        if isinstance(x, dict):
            for key, item in x.items() if len(x) < _MOST else ():
                if key in self._members or isinstance(item, Tensor | Stateful):
                    self._watch(f"{label}[{key!r}]", getitem, x, key)
        elif isinstance(x, type):
            for base in (base for base in x.__mro__ if self._is_users(base.__module__)):
                for name in self._members.intersection(vars(base)):
                    self._watch(f"{base.__name__}.{name}", _own_attribute, base, name)
        elif isinstance(x, ModuleType) and not self._is_users(x.__name__):
            return
        elif not isinstance(x, FunctionType) and hasattr(x, "__dict__"):
            for name in self._members.intersection(vars(x)):
                self._watch(f"{label}.{name}", getitem, vars(x), name)
            self._waiting += [(label, type(x))] * (id(type(x)) not in self._met)


def _own_attribute(kind: type, name: str) -> Any:
    return vars(kind)[name]


def _is_equal(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_is_equal, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and a == b)


def _columns(watches: list[_Watch]) -> list[Any]:
    return [[watch[i] for watch in watches] for i in (1, 2, 3, 4)]


class Closure:
    """Make it before a trace, from the function and the classes of its modules."""

    def __init__(self, name: str, roots: Iterable[Any]) -> None:
        self._name, self._calls = name, 0
        self._keep(_Search(roots).watches.values())

    def _keep(self, watches: Iterable[_Watch]) -> None:
        self._watches = list(watches)
        first, others = self._watches[:_SHARE], self._watches[_SHARE:]
        count = max(len(others) // _SHARE, 1)
        self._all = _columns(self._watches)
        self._shares = [_columns(first + others[i::count]) for i in range(count)]

    def settled(self) -> Closure | None:
        """After the trace: without what the function changes itself, or None if that is all."""
        self._keep(watch for watch in self._watches if watch.now() is watch.seen)
        return self if self._watches else None

    def check(self) -> None:
        """Warn once of each thing that has been rebound."""
        self._calls += 1
        shares = self._shares if self._calls > _THOROUGH_CALLS else [self._all]
        reads, holders, keys, seen = shares[self._calls % len(shares)]
        try:
            if all(map(is_, map(call, reads, holders, keys), seen)):
                return
        except (AttributeError, LookupError, ValueError):
            pass
        pairs = [(watch, now) for watch in self._watches if (now := watch.now()) is not _GONE]
        changed = [watch.label for watch, now in pairs if not _is_equal(watch.seen, now)]
        self._keep(watch._replace(seen=now) for watch, now in pairs if _is_equal(watch.seen, now))
        if changed:
            porting.warn(
                f"jit: {self._name} closes over `{changed[0]}`, which has changed since the trace, "
                "and goes on using the old value. Pass it as an argument, or call jit again."
            )
