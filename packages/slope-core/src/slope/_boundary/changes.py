"""Says what differs between two calls of a jitted function, and warns if that keeps happening."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from slope._base import tree
from slope._base.source import user_line
from slope._base.static import Static
from slope._base.values import CPU, TensorSpec
from slope._boundary.layout import FLOAT
from slope._boundary.signature import Parameters, Signature, paths
from slope.errors import RetraceWarning

_PATIENCE = 10  # traces for which one thing has changed
_AS_TENSOR = "If it is a number, pass it as a tensor; if it is a function, define it only once."
_AS_BUFFER = "If it is a number, keep it in a tensor, such as an nn.Buffer."
_ONE_FORM = "Give it one structure, as by stacking tensors in place of listing them."


class Change(NamedTuple):
    """One reason for a new trace."""

    subject: str
    text: str
    remedy: str = ""


def _shown(entry: Any) -> str:
    if isinstance(entry, Static):
        return f"{entry!r} (static)"
    return "a Python float" if entry is FLOAT else str(TensorSpec(*entry))


def _fields(structure: tree.Structure) -> dict[str, str]:
    """A root's static fields, if its text lists them as a module's does."""
    return dict(re.findall(r"(?:^\(|, )([\w.]+)=(.*?)(?=, [\w.]+=|\)$)", tree.statics(structure)))


def _structural(a: tree.Structure, b: tree.Structure, path: str) -> Iterator[Change]:
    if a == b:
        return
    if a is None or b is None or a[0] is not b[0] or tree.labels(a) != tree.labels(b):
        text = f"{path} changed from {tree.describe(a)} to {tree.describe(b)}"
        yield Change(path, text, _ONE_FORM)
    elif a[1] != b[1]:
        old, new = _fields(a), _fields(b)
        differing = [name for name in old | new if old.get(name) != new.get(name)]
        for name in differing:
            values = (fields.get(name, "its default") for fields in (old, new))
            text = "the static field {}.{} changed from {} to {}".format(path, name, *values)
            yield Change(f"{path}.{name}", text, _AS_BUFFER)
        if not differing:
            text = (
                f"the static fields of {path} changed from {tree.statics(a)} to {tree.statics(b)}"
            )
            yield Change(path, text, _AS_BUFFER)
    else:
        for x, y, label in zip(a[2], b[2], tree.labels(a), strict=True):
            yield from _structural(x, y, path + label)


def _remedy(argument: str, a: Any, b: Any) -> str:
    if type(a) is not tuple or type(b) is not tuple:
        return _AS_TENSOR
    if len(a[0]) != len(b[0]) or a[0] == b[0]:
        return "Give it one dtype and one number of dims."
    dims = {i: f"n{i}" for i, (m, n) in enumerate(zip(a[0], b[0], strict=True)) if m != n}
    return f"Pass dynamic_dims={ {argument: dims} } to jit, so that one trace serves every size."


def _call(names: list[str], signature: Signature) -> str:
    return f"({', '.join(name + '=' * (name in signature.keywords) for name in names)})"


def changes(old: Signature, new: Signature, parameters: Parameters) -> list[Change]:
    """What differs between two signatures."""
    if old.device != new.device:
        text = f"the device changed from {old.device or CPU} to {new.device or CPU}"
        return [Change("the device", text)]
    before, after = old.names(parameters), new.names(parameters)
    if before != after or old.keywords != new.keywords:
        text = f"the call changed from {_call(before, old)} to {_call(after, new)}"
        return [Change("the list of arguments", text, _ONE_FORM)]
    rows = zip(old.parts, new.parts, after, strict=True)
    if found := [change for a, b, name in rows for change in _structural(a[0], b[0], name)]:
        return found
    owners = [name for (_, leaves), name in zip(new.parts, after, strict=True) for _ in leaves]
    leaves = zip(paths(new, parameters), owners, old.entries, new.entries, strict=True)
    return [
        Change(path, f"{path} changed from {_shown(a)} to {_shown(b)}", _remedy(owner, a, b))
        for path, owner, a, b in leaves
        if a != b
    ]


class Retraces:
    """Counts the reasons for one function's traces, and warns once of any that keeps coming."""

    def __init__(self, name: str) -> None:
        self._name, self._counts, self.warned = name, Counter[str](), False

    def note(self, found: list[Change]) -> None:
        """Take in what has changed since the trace before."""
        self._counts.update(change.subject for change in found)
        for subject, text, remedy in found:
            if self._counts[subject] >= _PATIENCE and not self.warned:
                self.warned, line = True, user_line()
                message = (
                    f"jit: {self._name} is traced again and again, because {subject} keeps "
                    f"changing. This time, {text}. {remedy}"
                )
                warnings.warn_explicit(message, RetraceWarning, *line[:2] if line else ("jit", 0))
