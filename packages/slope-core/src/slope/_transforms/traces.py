"""The traces of one jitted function, and which of them serves a call."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from slope._backends import log
from slope._base import placement, tree
from slope._base.axes import Axis
from slope._base.bounds import Bounds, hold, in_words
from slope._base.dispatch import Values, state
from slope._base.dtypes import default_float, float32
from slope._base.forks import fork_safe_lock
from slope._base.sizes import Size
from slope._base.static import Static
from slope._base.values import Value
from slope._boundary import signature as signatures
from slope._boundary.changes import Change, Retraces, changes
from slope._boundary.closure import Closure
from slope._boundary.layout import Layout, argument, positions_of, split
from slope._boundary.roles import Roles, Usage
from slope._boundary.signature import Parameters, Signature
from slope._boundary.state import Assignments, Stateful, Writes, members, notes
from slope._operands.conversion import weak
from slope._primitives.transfer import anchor
from slope._traces.stream import Traced, trace_function
from slope.errors import TransformError

MOST_TRACES = 1024  # per function; the oldest is dropped


class Entry(NamedTuple):
    """One trace."""

    traced: Traced
    results: Layout
    writes: Writes  # to modules among the arguments; their values follow the results
    donated: tuple[int, ...]
    axes: Usage | None
    on_cpu: bool  # whether its arguments, and all that it closes over or creates, are
    closure: Closure | None
    stepped: tuple[int, ...]  # among the modules of the arguments, those given to an optimiser
    margins: Sequence[Size] = ()  # none is negative in a call that it serves


class Traces:
    """Several entries share a signature if their dynamic sizes have different bounds."""

    def __init__(
        self, fn: Callable[..., Any], name: str, parameters: Parameters, donate: int | Sequence[int]
    ) -> None:
        self._fn, self._name, self._parameters, self._donate = fn, name, parameters, donate
        self._entries: dict[Signature, tuple[Entry, ...]] = {}
        self._closed_over = weakref.WeakSet[Axis]()
        self._lock = fork_safe_lock()
        self._latest: Signature | None = None
        self._retraces = Retraces(name)

    def find(self, signature: Signature, positional: int, sizes: Mapping[str, int]) -> Entry:
        """The entry for a call, in which the symbols of its own `dynamic_dims` have these sizes."""
        entry = self._known(signature, sizes)
        if entry is not None and entry.axes is None:
            return entry
        while True:  # once more for each hidden axis that the function turns out to close over
            with Roles(signature.structure, self._closed_over) as roles:
                key = signature._replace(structure=roles.key)
                entry = self._known(key, sizes) or self._new(key, positional, roles, sizes)
                results, assigned = roles.returned(entry.axes, entry.results, entry.writes.layout)
                return entry._replace(results=results, writes=Writes(entry.writes.fields, assigned))

    def _known(self, signature: Signature, sizes: Mapping[str, int]) -> Entry | None:
        entries = self._entries.get(_scoped(signature), ())
        return next((entry for entry in entries if hold(entry.margins, sizes)), None)

    def _new(
        self, signature: Signature, positional: int, roles: Roles, sizes: Mapping[str, int]
    ) -> Entry:
        self._explain(signature, sizes)
        bounds, entry = Bounds(sizes), None
        while entry is None:  # once more for each symbol that turns out to have only one value
            with bounds:
                traced_as = signatures.with_sizes(signature, bounds.sizes) if sizes else signature
                entry = self._trace(traced_as, positional, roles)
        entry, key = entry._replace(margins=bounds.margins), _scoped(signature)
        # A tracer that the function closed over belongs to this one call of the outer transform.
        if all(value.trace is None for value in entry.traced.captured):
            with self._lock:
                if known := self._known(signature, sizes):
                    return known
                if len(self._entries) >= MOST_TRACES:
                    del self._entries[next(iter(self._entries))]
                self._entries[key] = *self._entries.get(key, ())[1 - MOST_TRACES :], entry
        return entry

    def _trace(self, signature: Signature, positional: int, roles: Roles) -> Entry:
        found: list[tuple[Layout, Writes, Closure | None, tuple[int, ...]]] = []

        def run(*values: Value) -> Values:
            args = roles.begin(signature.layout).build(values, argument)
            kwargs = dict(zip(signature.keywords, args[positional:], strict=True))
            # A module in a static argument is the caller's own, as if it were closed over.
            copies = [arg for arg, (part, _) in zip(args, signature.parts, strict=True) if part]
            modules = members(copies)
            functions = [arg for arg in args if callable(arg) and not isinstance(arg, Stateful)]
            closure = Closure(self._name, [self._fn, *functions, *set(map(type, modules))])
            with Assignments(copies, closures=False) as made:
                outs, layout = split(self._fn(*args[:positional], **kwargs))
            _check_results(layout, signature)
            stepped = tuple(i for i, module in enumerate(modules) if notes(module).stepped)
            found.append((layout, made.writes, closure.settled(), stepped))
            return outs + made.values

        # An anchor is an unused input, which tells the trace and the call where they run.
        anchors = [anchor(signature.device)] if signature.device else []
        traced = trace_function(f"jit({self._name})", run, signature.specs, anchors)
        parts = signature.parts
        given = {
            i
            for n in positions_of("jit: donate_argnums", self._donate, positional)
            for i in parts[n][1]
        }
        leaves = [i for i, entry in enumerate(signature.entries) if not isinstance(entry, Static)]
        donated = tuple(
            position
            for position, i in enumerate(leaves, len(traced.captured))
            if i in given and type(signature.entries[i]) is tuple
        )
        results, writes, closure, stepped = found[0]
        axes, on_cpu = roles.end(results, writes.layout), placement.none_elsewhere(traced.captured)
        return Entry(traced, results, writes, donated, axes, on_cpu, closure, stepped)

    def _changes(self, old: Signature, new: Signature, sizes: Mapping[str, int]) -> list[Change]:
        if old != new or not (entries := self._entries.get(new)):
            return changes(old, new, self._parameters)
        remedy = (
            "The function compares that size, or splits along it into a number of pieces that "
            "depends on it. Compute with tensors instead, or pad to a few sizes."
        )
        broken = [margin for margin in entries[-1].margins if not hold([margin], sizes)]
        return [
            Change(
                f"the dynamic size {name}",
                f"{name} is {sizes[name]}, which breaks the bound {in_words(margin)}",
                remedy,
            )
            for margin in broken[:1]
            for name in sorted(margin.symbols)
        ]

    def _explain(self, signature: Signature, sizes: Mapping[str, int]) -> None:
        if log.enabled("compile"):
            with self._lock:
                earlier = [key for key in reversed(self._entries) if isinstance(key, Signature)]
            found = (self._changes(old, signature, sizes) for old in earlier)
            nearest = min(found, key=len, default=None)
            texts = "; ".join(change.text for change in nearest or ())
            reason = "for its first call" if nearest is None else f"again: {texts}"
            log.write(f"compiling {self._name} {reason}")
        # Inside another trace, nothing is compiled for it.
        if state.staging is None and not self._retraces.warned:
            latest, self._latest = self._latest, signature
            self._retraces.note(self._changes(latest, signature, sizes) if latest else [])


def _scoped(signature: Signature) -> Any:
    """Its key. The symbols of an outer trace are that trace's alone, as are their bounds."""
    is_usual = state.autocast is None and default_float() is float32
    modes = () if is_usual else (state.autocast, default_float())
    if state.staging is None:
        return (signature, *modes) if modes else signature
    leaves = (
        entry[0] if type(entry) is tuple else tree.leaves_in(getattr(entry, "value", None))
        for entry in signature.entries
    )
    sizes = (n for some in leaves for n in some if isinstance(n, Size))
    scopes = {getattr(name, "scope", None) for size in sizes for name in size.symbols} - {None}
    return (signature, *modes, *scopes) if scopes or modes else signature


def _check_results(layout: Layout, signature: Signature) -> None:
    static = [entry.value for entry in signature.entries if isinstance(entry, Static)]
    given = set(map(id, tree.leaves_in(static)))
    for path, slot in zip(tree.paths(layout.structure, "the result"), layout.slots, strict=True):
        plain = id(slot[0]) in given or isinstance(slot[0], (float, *signatures.STATIC_TYPES))
        plain = plain or weak(slot[0]) is not None
        if not plain and not (callable(slot[0]) and not getattr(slot[0], "__closure__", None)):
            raise TransformError(
                f"jit: {path} is a {type(slot[0]).__name__}, which may hide traced tensors. Return "
                "tensors and containers of them; slope.register_node makes a class a container."
            )
