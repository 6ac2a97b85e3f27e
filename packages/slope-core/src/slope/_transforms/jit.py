"""`jit`."""

from __future__ import annotations

import copy
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from slope._backends import devices, log, registry
from slope._backends.protocol import Backend
from slope._base import placement, tree
from slope._base.axes import Axis
from slope._base.dispatch import Values, state
from slope._base.forks import fork_safe_lock, lazy
from slope._base.sizes import Size
from slope._base.static import Static
from slope._base.values import Value
from slope._boundary import signature as signatures
from slope._boundary.layout import Layout, argument, name_of, named_like, positions_of, split
from slope._boundary.roles import Roles, Usage
from slope._boundary.signature import Parameters, Signature
from slope._boundary.state import Assignments, Stateful, Writes
from slope._compiler.call import call
from slope._compiler.compiled import Compiled, Resizable, consume, for_sizes, run_placed
from slope._control.custom import custom_jvp, custom_vjp
from slope._operands.conversion import weak
from slope._primitives.markers import alias
from slope._primitives.transfer import anchor
from slope._program.ir import Program
from slope._program.passes import simplify, symbol_values, tidy
from slope._traces.stream import Traced, trace_function
from slope.errors import TransformError

if TYPE_CHECKING:
    from pathlib import Path

_MOST_TRACES = 1024  # per function; the oldest is dropped
_trace_of = attrgetter("trace")


class _Entry(NamedTuple):
    traced: Traced
    results: Layout
    writes: Writes  # to modules among the arguments; their values follow the results
    donated: tuple[int, ...]
    axes: Usage | None
    on_cpu: bool  # whether its arguments, and all that it closes over or creates, are


class Lowered:
    """A jitted function, traced for some arguments but not compiled."""

    def __init__(self, entry: _Entry, operands: Values, backend: str | Backend | None) -> None:
        self._entry, self._operands, self._backend = entry, operands, backend

    @lazy
    def program(self) -> Program:
        """The Program, with calls inlined and dead code gone. It needs no backend."""
        return tidy(simplify(self._entry.traced.program))

    @lazy
    def code(self) -> str:
        """The source that the backend generates."""
        backend = devices.backend_for(placement.common("jit", self._operands), self._backend)
        program = self._entry.traced.program
        compiled = Compiled.of(program, backend, self._entry.donated)
        if isinstance(compiled, Resizable):
            compiled = compiled.general or compiled.for_sizes(self._operands)
        return compiled.emitted.code


class Jitted:
    """A function that is traced once for each signature of its arguments, and compiled."""

    def __init__(
        self,
        fn: Callable[..., Any],
        backend: str | Backend | None,
        static_argnames: str | Sequence[str],
        donate_argnums: int | Sequence[int],
        dynamic_dims: Mapping[str, Mapping[int, str]] | None,
    ) -> None:
        named_like(self, fn)
        self._name, self._donate = name_of(fn), donate_argnums
        self._fn, self._parameters, self._module = _unbound(fn)
        self._backend = None if backend is None else registry.get_backend(backend)
        self._static = (
            [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
        )
        self._dynamic = dict(dynamic_dims or {})
        self._parameters.require("static_argnames", self._static)
        self._parameters.require("dynamic_dims", list(self._dynamic))
        for dims in self._dynamic.values():
            if not isinstance(dims, Mapping) or not all(
                isinstance(dim, int) and isinstance(name, str) and name.isidentifier()
                for dim, name in dims.items()
            ):
                raise TransformError(
                    f"jit: dynamic_dims has {dims!r}. Map dims to identifiers, as in "
                    '{"x": {0: "batch"}}.'
                )
        self._entries: dict[Signature, _Entry] = {}
        self._closed_over = weakref.WeakSet[Axis]()
        self._lock = fork_safe_lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        """The same function with the same traces, but for a copy of its module if it has one."""
        twin = copy.copy(self)
        twin._module = copy.deepcopy(self._module, memo)
        return twin if self._module else self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the compiled function."""
        entry, values = self._entry(args, kwargs)
        program, results = entry.traced.program, entry.results
        operands = entry.traced.leading() + values
        try:
            traced = bool(state.traces) or any(map(_trace_of, operands))
        except AttributeError:
            raise TransformError(
                "jit: a TensorSpec has no contents. Pass it to .lower only."
            ) from None
        if self._dynamic and program.symbols and state.staging is None:
            results = _with_sizes(results, symbol_values(program, operands))
            program = for_sizes(program, operands) if traced or state.watch else program
        if traced:
            outs = call.bind(operands, {"body": program, "backend": self._backend})
        elif state.watch is not None:
            outs = list(map(alias, program.evaluate(operands)))
            consume(operands, entry.donated)
        elif entry.on_cpu:
            outs = Compiled.of(program, self._backend, entry.donated)(operands)
        else:
            outs = run_placed(program, self._backend, entry.donated, operands)
        if entry.writes.fields:
            entry.writes.apply(self._arguments(args, kwargs)[0], entry.writes.split(outs)[1])
        return results.build(outs)

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Trace for these arguments, in which a `TensorSpec` may stand for a tensor."""
        entry, values = self._entry(args, kwargs)
        return Lowered(entry, entry.traced.captured + values, self._backend or registry.scoped())

    def export(
        self,
        folder: str | os.PathLike[str],
        /,
        *args: Any,
        target: str | None = None,
        input_names: str | Sequence[str] | None = None,
        output_names: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> Path:
        """Write a Python package that runs the function without Slope, and return its path.

        The package's `run` takes NumPy arrays of the types of these example arguments, in which a
        `TensorSpec` may stand for a tensor. What the function closes over is stored as weights.
        `target` is the processor to compile for, by default this one. The names label the arrays
        that go in and come out, in order.

        Only an empty folder or an unchanged export is replaced, and that in one step.
        """
        from slope._export import package
        from slope._export.function import Call, Function

        folder = os.fspath(folder)
        if state.traces:
            raise TransformError("export: cannot run inside a transform. Export outside it.")
        if not isinstance(target, str | None):
            raise TransformError(
                f"export: target is a {type(target).__name__}, but must name a processor. If it "
                "is an argument of the function, pass it by position."
            )
        signature, values = signatures.read(*self._arguments(args, kwargs), self._parameters)
        exporter = registry.get_backend(self._backend).exporter(target)
        traced_as = signature
        if self._dynamic and exporter.backend.dynamic_shapes:
            traced_as = signatures.generalised(signature, self._dynamic, self._parameters)
        elif self._dynamic:
            warnings.warn(
                f"export: the {exporter.backend.name} backend has no dynamic shapes, so the export "
                "takes only the sizes of the examples. Use another backend to keep dynamic_dims.",
                stacklevel=2,
            )
        entry, names = self._find(traced_as, len(args)), signature.names(self._parameters)
        example = Call(
            signature, names, values, bool(self._module), entry.traced, entry.results, entry.writes
        )
        with fork_safe_lock():  # so that a fork in another thread waits for the compiler
            return package.write(folder, Function(example), exporter, input_names, output_names)

    def _arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        """The positional and then the keyword arguments as one tuple, and the keywords."""
        kwargs = {**kwargs, **self._module} if self._module else kwargs
        keywords, flat = tuple(kwargs), (*args, *kwargs.values()) if kwargs else args
        if self._static:
            names = self._parameters.names(len(args), keywords)
            flat = tuple(self._pinned(*pair) for pair in zip(names, flat, strict=True))
        return flat, keywords

    def _entry(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Entry, list[Value]]:
        signature, values = signatures.read(*self._arguments(args, kwargs), self._parameters)
        if state.traces or not placement.none_elsewhere(values):
            signature = signatures.placed(signature, values, self._parameters)
        if self._dynamic and state.staging is None:  # inside another trace, its sizes hold
            general = signatures.generalised(signature, self._dynamic, self._parameters)
            entry = self._find(general, len(args))
            # A custom rule is Python code, so its sizes cannot be filled in for a transform.
            if not (state.traces and entry.traced.program.primitives & {custom_jvp, custom_vjp}):
                return entry, values
        return self._find(signature, len(args)), values

    def _find(self, signature: Signature, positional: int) -> _Entry:
        entry = self._entries.get(signature)
        if entry is not None and entry.axes is None:
            return entry
        while True:  # once more for each hidden axis that the function turns out to close over
            with Roles(signature.structure, self._closed_over) as roles:
                key = signature._replace(structure=roles.key)
                entry = self._entries.get(key) or self._trace(key, positional, roles)
                results, assigned = roles.returned(entry.axes, entry.results, entry.writes.layout)
                return entry._replace(results=results, writes=Writes(entry.writes.fields, assigned))

    def _pinned(self, name: str, arg: Any) -> Any:
        try:
            return Static(arg) if name in self._static else arg
        except TypeError as error:
            raise TransformError(f"jit: static_argnames has {name!r}, but {error}") from None

    def _trace(self, signature: Signature, positional: int, roles: Roles) -> _Entry:
        if log.enabled("compile"):
            self._explain(signature)
        found: list[tuple[Layout, Writes]] = []

        def run(*values: Value) -> Values:
            args = roles.begin(signature.layout).build(values, argument)
            kwargs = dict(zip(signature.keywords, args[positional:], strict=True))
            # A module in a static argument is the caller's own, as if it were closed over.
            copies = [arg for arg, (part, _) in zip(args, signature.parts, strict=True) if part]
            with Assignments(copies, closures=False) as made:
                outs, layout = split(self._fn(*args[:positional], **kwargs))
            _check_results(layout, signature)
            found.append((layout, made.writes))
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
        results, writes = found[0]
        axes, on_cpu = roles.end(results, writes.layout), placement.none_elsewhere(traced.captured)
        entry = _Entry(traced, results, writes, donated, axes, on_cpu)
        # A tracer that the function closed over belongs to this one call of the outer transform.
        if all(value.trace is None for value in traced.captured):
            with self._lock:
                if len(self._entries) >= _MOST_TRACES:
                    del self._entries[next(iter(self._entries))]
                return self._entries.setdefault(signature, entry)
        return entry

    def _explain(self, signature: Signature) -> None:
        with self._lock:
            earlier = list(reversed(self._entries))
        changes = (signatures.difference(old, signature, self._parameters) for old in earlier)
        nearest = min(changes, key=len, default=None)
        reason = "for its first call" if nearest is None else f"again: {'; '.join(nearest)}"
        log.write(f"compiling {self._name} {reason}")


def _unbound(fn: Any) -> tuple[Callable[..., Any], Parameters, dict[str, Any]]:
    """A module, or a method of one, as a function that takes the module by a keyword.

    Closed over instead, the module would keep the weights and the mode of the first call.
    """
    module, method = (fn.__self__, fn.__func__) if isinstance(fn, MethodType) else (fn, None)
    if not isinstance(module, Stateful):
        return fn, Parameters(fn), {}

    def unbound(*args: Any, self: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs) if method is None else method(self, *args, **kwargs)

    return unbound, Parameters(getattr(fn, "forward", fn)), {"self": module}


def _check_results(layout: Layout, signature: Signature) -> None:
    static = [entry.value for entry in signature.entries if isinstance(entry, Static)]
    given = set(map(id, tree.tree_flatten(static)[0]))
    for path, slot in zip(tree.paths(layout.structure, "the result"), layout.slots, strict=True):
        plain = id(slot[0]) in given or isinstance(slot[0], (float, *signatures.STATIC_TYPES))
        plain = plain or weak(slot[0]) is not None
        if not plain and not (callable(slot[0]) and not getattr(slot[0], "__closure__", None)):
            raise TransformError(
                f"jit: {path} is a {type(slot[0]).__name__}, which may hide traced tensors. Return "
                "tensors and containers of them; slope.register_node makes a class a container."
            )


def _with_sizes(layout: Layout, sizes: Mapping[str, int]) -> Layout:
    """A dynamic size that the function returns becomes this call's int."""
    slots = (
        (slot[0].substitute(sizes),) if isinstance(slot[0], Size) else slot for slot in layout.slots
    )
    return layout._replace(slots=tuple(slots))


@overload
def jit(
    fn: Callable[..., Any],
    backend: str | Backend | None = ...,
    static_argnames: str | Sequence[str] = ...,
    donate_argnums: int | Sequence[int] = ...,
    dynamic_dims: Mapping[str, Mapping[int, str]] | None = ...,
) -> Jitted: ...
@overload
def jit(fn: None = None, **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    fn: Callable[..., Any] | None = None,
    backend: str | Backend | None = None,
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    dynamic_dims: Mapping[str, Mapping[int, str]] | None = None,
) -> Any:
    """Compile a function. Without `fn`, return a decorator with these options.

    Tensors, arrays and Python floats are traced. Ints, bools, strings, None and the arguments in
    `static_argnames` are static: a new value means a new trace. What `fn` closes over is constant.

    The tensors in the arguments at `donate_argnums` lend their memory to the results, and cannot
    be used afterwards. `dynamic_dims={"x": {0: "batch"}}` makes one trace serve every size of
    that dim.

    If `fn` is a module or a method of one, that module is an argument too, so each call uses its
    current weights. A tensor assigned to a module among the arguments reaches the caller's module.
    """
    options = backend, static_argnames, donate_argnums, dynamic_dims
    return (lambda fn: Jitted(fn, *options)) if fn is None else Jitted(fn, *options)
