"""`jit`."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from slope._backends import devices, progress, registry
from slope._backends.protocol import Backend
from slope._base import placement, porting, tree
from slope._base.dispatch import Values, state, tick
from slope._base.dtypes import DEFAULTS
from slope._base.forks import fork_safe_lock, lazy
from slope._base.sizes import Size
from slope._base.static import Static
from slope._boundary import signature as signatures
from slope._boundary.closure import Closure
from slope._boundary.fingerprint import Fingerprint, Pick, fingerprint, picker
from slope._boundary.layout import Layout, name_of, named_like
from slope._boundary.signature import Parameters, Signature
from slope._boundary.state import Stateful, Writes, members, note_step, notes, trained
from slope._compiler.call import call
from slope._compiler.compiled import (
    MANY,
    Compiled,
    Resizable,
    consume,
    for_sizes,
    run_placed,
    takes_symbols,
)
from slope._compiler.sharing import Run, Sharing
from slope._control.custom import custom_jvp, custom_vjp
from slope._operands.conversion import wrap
from slope._primitives.markers import alias
from slope._primitives.markers import lasting as mark_lasting
from slope._program.ir import Program
from slope._program.passes import simplify, symbol_values, tidy
from slope._tensor.tensor import Tensor
from slope._traces.stream import Traced
from slope._transforms.traces import MOST_TRACES, Entry, Traces
from slope.errors import TracedValueError, TransformError

if TYPE_CHECKING:
    from pathlib import Path

T = TypeVar("T")
_trace_of = attrgetter("trace")


class _Shortcut(NamedTuple):
    """All that a call needs once its arguments have been recognised."""

    key: list[Hashable]
    run: Run
    traced: Traced | None  # if it has operands of its own
    pick: Pick  # the operands, from a fingerprint's values
    results: Layout
    writes: Writes
    owners: Pick  # of the fields that it assigns, from a fingerprint's modules
    closure: Closure | None


class Lowered:
    """A jitted function, traced for some arguments but not compiled."""

    def __init__(self, entry: Entry, operands: Values, backend: str | Backend | None) -> None:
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
        name = name_of(fn)
        fn, self._parameters, self._module = _unbound(fn)
        self._backend = None if backend is None else registry.get_backend(backend)
        self._static = (
            [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
        )
        self._dynamic = dict(dynamic_dims or {})
        self._parameters.require("static_argnames", self._static)
        self._parameters.require("dynamic_dims", list(self._dynamic))
        for dims in self._dynamic.values():
            if not isinstance(dims, Mapping) or not all(
                isinstance(dim, int) and isinstance(symbol, str) and symbol.isidentifier()
                for dim, symbol in dims.items()
            ):
                raise TransformError(
                    f"jit: dynamic_dims has {dims!r}. Map dims to identifiers, as in "
                    '{"x": {0: "batch"}}.'
                )
        self._edits = bool(self._static or self._module)  # whether `_arguments` has work to do
        self._traces = Traces(fn, name, self._parameters, donate_argnums)
        self._shortcuts: dict[Hashable, _Shortcut] = {}
        self._latest: _Shortcut | None = None
        self._made = tick()
        self._sharing: dict[Backend, Sharing] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        """The same function with the same traces, but for a copy of its module if it has one."""
        twin = copy.copy(self)
        twin._module = copy.deepcopy(self._module, memo)
        return twin if self._module else self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the compiled function."""
        flat, keywords = self._arguments(args, kwargs) if kwargs or self._edits else (args, ())
        if state.traces or state.watch:
            return self._call(flat, keywords)
        backend = self._backend or registry.get_backend()
        key: list[Hashable] = [backend, keywords, state.autocast, DEFAULTS[float]]
        found, values = None, []
        for arg in flat:  # a few plain tensors need no fingerprint
            if type(arg) is not Tensor or len(flat) >= MANY:
                if (found := fingerprint(flat)) is None:
                    return self._call(flat, keywords)
                key = found.key
                key += backend, keywords, state.autocast, DEFAULTS[float]
                break
            values.append(value := arg._value)
            key += value.shape, value.dtype, value.device, value.trace
        shortcut = self._latest  # to compare a key is quicker than to hash it
        if shortcut is None or shortcut.key != key:
            if (shortcut := self._shortcuts.get(tuple(key))) is None:
                return self._call(flat, keywords, key, found)
            self._latest = shortcut
        _, run, traced, pick, results, writes, owners, closure = shortcut
        if closure:
            closure.check()
        operands = pick(found.values) if found else values
        outs = run([*traced.leading(), *operands] if traced else operands)
        if found and writes.fields:
            writes.store(owners(found.modules), outs)
        return results.build(outs)

    def _call(
        self,
        flat: tuple[Any, ...],
        keywords: tuple[str, ...],
        key: list[Hashable] | None = None,
        found: Fingerprint | None = None,
    ) -> Any:
        """A call that takes its arguments apart. With a `key`, it leaves a shortcut if it can."""
        signature, leaves, values = signatures.read(flat, keywords, self._parameters)
        entry = self._entry(signature, values, len(flat) - len(keywords))
        if entry.closure:
            entry.closure.check()
        if entry.stepped:
            modules = members(flat)
            note_step(modules[position] for position in entry.stepped)
        program, results, run = entry.traced.program, entry.results, None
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
            run = self._run_for(entry, signature, operands)
            outs = run(operands)
        else:
            outs = run_placed(program, self._backend, entry.donated, operands)
        targets = entry.writes.targets(flat) if entry.writes.fields else []
        if key and run and entry.axes is None:
            self._remember(key, found, entry._replace(results=results), run, leaves, targets)
        if targets:
            entry.writes.assign(targets, entry.writes.split(outs)[1])
        return results.build(outs)

    def _run_for(self, entry: Entry, signature: Signature, operands: Values) -> Run:
        program, backend = entry.traced.program, registry.get_backend(self._backend)

        def shared() -> Run | None:
            sharing = self._sharing.setdefault(backend, Sharing(backend))
            return sharing.run_for(program, entry.donated, signatures.without_shapes(signature))

        may_share = backend.shares_kernels and not program.symbols
        run = program.derived((Sharing, backend), shared) if may_share else None
        return run or Compiled.of(program, backend, entry.donated).sized(operands)

    def _remember(
        self,
        key: list[Hashable],
        found: Fingerprint | None,
        entry: Entry,
        run: Run,
        leaves: Sequence[Any],
        targets: Sequence[tuple[Stateful, str]],
    ) -> None:
        picks = [picker([])] * 2
        if found:
            # In a module that `tree_map` has filled, what is a leaf does not follow from its type.
            if any("_mapped" in vars(module) for module in found.modules):
                return
            wanted = leaves, [module for module, _ in targets]
            for i, among in enumerate((found.leaves, found.modules)):
                places = {id(item): place for place, item in enumerate(among)}
                if not all(id(item) in places for item in wanted[i]):  # a node made it afresh
                    return
                picks[i] = picker([places[id(item)] for item in wanted[i]])
        traced = entry.traced
        leading = traced if traced.captured or traced.seeded or traced.leaves_at else None
        if len(self._shortcuts) >= MOST_TRACES:
            self._shortcuts.clear()
        self._shortcuts[tuple(key)] = _Shortcut(
            key, run, leading, picks[0], entry.results, entry.writes, picks[1], entry.closure
        )

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Trace for these arguments, in which a `TensorSpec` may stand for a tensor."""
        signature, _, values = signatures.read(*self._arguments(args, kwargs), self._parameters)
        entry = self._entry(signature, values, len(args))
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
        signature, _, values = signatures.read(*self._arguments(args, kwargs), self._parameters)
        exporter = registry.get_backend(self._backend).exporter(target)
        names, backend = signature.names(self._parameters), exporter.backend

        def write(traced_as: Signature, sizes: Mapping[str, int]) -> Path:
            entry = self._traces.find(traced_as, len(args), sizes)
            traced, results, writes = entry[:3]
            example = Call(signature, names, values, bool(self._module), traced, results, writes)
            function = Function(example, entry.margins)
            if sizes and not takes_symbols(backend, function.program):
                raise TracedValueError(f"the {backend.name} backend has no such dynamic shapes.")
            # The lock makes a fork in another thread wait for the compiler.
            with fork_safe_lock(), progress.shown(backend.name):
                path = package.write(folder, function, exporter, input_names, output_names)
            if fixed := sorted(sizes.keys() - function.sizes.keys()):
                _warn_static(f"the function singles out the example's value of {fixed[0]}.")
            return path

        if self._dynamic and not backend.dynamic_shapes:
            _warn_static(f"the {backend.name} backend has no dynamic shapes.")
        elif self._dynamic:
            try:
                return write(*signatures.generalised(signature, self._dynamic, self._parameters))
            except TracedValueError as error:
                path = write(signature, {})  # it raises if the fault is not with the symbols
                _warn_static(str(error))
                return path
        return write(signature, {})

    def _arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        """The positional and then the keyword arguments as one tuple, and the keywords."""
        if self._module:
            self._warn_if_outdated(self._module["self"])
            kwargs = {**kwargs, **self._module}
        keywords, flat = tuple(kwargs), (*args, *kwargs.values()) if kwargs else args
        if self._static:
            names = self._parameters.names(len(args), keywords)
            flat = tuple(self._pinned(*pair) for pair in zip(names, flat, strict=True))
        return flat, keywords

    def _warn_if_outdated(self, module: Stateful) -> None:
        if notes(module).stepped > self._made and any(trained(tree.flatten(module, []))):
            porting.warn(
                f"jit: this runs the {type(module).__name__} that it was made from. An optimiser "
                "has since returned a new one, and has left that one's weights as they were. Pass "
                "the model as an argument, as in jit(lambda model, x: model(x))."
            )

    def _entry(self, signature: Signature, values: Values, positional: int) -> Entry:
        if state.traces or not placement.none_elsewhere(values):
            signature = signatures.placed(signature, values, self._parameters)
        if self._dynamic and state.staging is None:  # inside another trace, its sizes hold
            general, sizes = signatures.generalised(signature, self._dynamic, self._parameters)
            entry = self._traces.find(general, positional, sizes)
            # A custom rule is Python code, so its sizes cannot be filled in for a transform.
            if not (state.traces and entry.traced.program.primitives & {custom_jvp, custom_vjp}):
                return entry
        return self._traces.find(signature, positional, {})

    def _pinned(self, name: str, arg: Any) -> Any:
        try:
            return Static(arg) if name in self._static else arg
        except TypeError as error:
            raise TransformError(f"jit: static_argnames has {name!r}, but {error}") from None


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


def _warn_static(reason: str) -> None:
    warnings.warn(
        f"export: in spite of dynamic_dims, it takes only the sizes of the examples: {reason}",
        stacklevel=3,
    )


def _with_sizes(layout: Layout, sizes: Mapping[str, int]) -> Layout:
    """A dynamic size that the function returns becomes this call's int."""
    slots = (
        (slot[0].substitute(sizes),) if isinstance(slot[0], Size) else slot for slot in layout.slots
    )
    return layout._replace(slots=tuple(slots))


def lasting(tensors: T) -> T:
    """Inside `jit`, say that calls will keep passing these same tensors, such as a model's weights.

    It returns them, and changes no result. A backend may then keep a second copy of each matrix,
    laid out for its products, which it makes again whenever a call passes another.
    """

    def marked(x: Any) -> Any:
        is_matrix = isinstance(x, Tensor) and x._value.ndim > 1 and state.staging is not None
        return wrap(mark_lasting(x._value)) if is_matrix else x

    leaves: list[Any] = []
    structure = tree.flatten(tensors, leaves)
    result: T = tree.build(structure, map(marked, leaves))
    return result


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
    `static_argnames` are static: a new value means a new trace. What `fn` closes over is constant,
    and a call warns if that has been rebound.

    The tensors in the arguments at `donate_argnums` lend their memory to the results, and cannot
    be used afterwards. `dynamic_dims={"x": {0: "batch"}}` makes one trace serve every size of
    that dim.

    If `fn` is a module or a method of one, that module is an argument too, so each call uses its
    current weights. A tensor assigned to a module among the arguments reaches the caller's module.
    """
    options = backend, static_argnames, donate_argnums, dynamic_dims
    return (lambda fn: Jitted(fn, *options)) if fn is None else Jitted(fn, *options)
