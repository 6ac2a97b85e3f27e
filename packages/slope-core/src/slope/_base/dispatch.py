"""Primitives, traces, and the rule that sends each application of a primitive to one trace.

Every running transform is a `Trace` with a level; one that began later has a higher level. An
application goes to the highest trace among its operands', which unwraps its own tracers and
applies primitives to what is inside. While a Program is being traced, that trace competes too,
so ops on constants are recorded rather than run. With no trace at all, the op runs at once.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

from slope._base import hosts, placement
from slope._base.dtypes import DType
from slope._base.forks import lazy
from slope._base.sizes import Shape
from slope._base.source import Source, user_line
from slope._base.traits import Traits
from slope._base.values import CPU, PRIMITIVES, Buffer, Tracer, Value
from slope.errors import BackendError, LeakedTracerError, TracedValueError, TransformError

Params: TypeAlias = dict[str, Any]
Values: TypeAlias = Sequence[Value]
Tangents: TypeAlias = Sequence[Value | None]  # None is a zero that was never materialised
Flags: TypeAlias = Sequence[bool]
Watch: TypeAlias = Callable[["Primitive", Values, Value], None]

# One clock orders traces and tensors, which tells whether a tensor is older than a transform.
tick = itertools.count(1).__next__


class _ThreadState(threading.local):
    traces: tuple[Trace, ...] = ()
    staging: Capturing | None = None
    source: Source | None = None  # overrides the stack while replaying a Program or a tape
    watch: Watch | None = None  # sees each eager result
    no_grad = 0  # when the innermost `no_grad` block began, if one is in force
    autocast: DType | None = None  # what products take, inside `autocast`


state = _ThreadState()


@contextmanager
def watched_by(watch: Watch | None) -> Iterator[None]:
    """In a `with` block, show each eager op's result to this function, or to none."""
    previous, state.watch = state.watch, watch
    try:
        yield
    finally:
        state.watch = previous


@contextmanager
def located(source: Source | None) -> Iterator[None]:
    """In a `with` block, count each op as belonging to this line of the user's."""
    previous, state.source = state.source, source or state.source
    try:
        yield
    finally:
        state.source = previous


def current_source() -> Source | None:
    """The user's line that the op now being applied belongs to."""
    return state.source or user_line()


class Trace:
    """One running transform. Use it as a context manager around the function it transforms."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.level = tick()
        self.active = False

    def __enter__(self) -> Self:
        self.active = True
        state.traces += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        self.active = False
        state.traces = state.traces[:-1]

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Apply a primitive to operands of which none belongs to a higher trace."""
        raise NotImplementedError

    def leak(self) -> LeakedTracerError:
        """The error for a tracer of this trace that is used after it has ended."""
        return LeakedTracerError(
            f"a tensor made inside {self.name} was used after that call had returned. It escaped "
            "through a side effect, such as a global, a list or an attribute. Return it from the "
            "function instead (with grad, use has_aux=True)."
        )


class Capturing(Trace):
    """A trace that takes ops on constants too, so that nothing runs while it is the innermost."""

    def __enter__(self) -> Self:
        self._outer, state.staging = state.staging, self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        state.staging, self._outer = self._outer, None
        super().__exit__()


class _Typed(Tracer):
    __slots__ = ()

    def __init__(self, trace: Trace, shape: Shape, dtype: DType) -> None:
        self.trace, self.shape, self.dtype = trace, shape, dtype


class _Typing(Capturing):
    """Finds the type of each result, and records nothing."""

    def process(self, primitive: Primitive, args: Values, params: Params) -> Any:
        inferred = primitive.infer(*args, **params)
        if primitive.multiple:
            return [_Typed(self, *spec) for spec in inferred]
        return _Typed(self, *inferred)


class Primitive:
    """An op that transforms and backends see whole, together with all of its rules.

    Operands are positional values; parameters are hashable and passed by keyword. A primitive
    with `multiple` set returns a list, and its rules take and return lists for its results.

    Names are unique in a process. Slope gives each primitive that it adds a name which begins with
    `slope.`, so no release will take one of yours.
    """

    multiple = False
    effectful = False  # kept even when no result is used
    repeats = False  # its effect is seen each time, so two equal applications are not one
    traits = Traits()

    def __init__(self, name: str, decompose: Callable[..., Any] | None = None) -> None:
        if name in PRIMITIVES:
            raise ValueError(f"a primitive named {name!r} exists already. Choose another name.")
        self.name = name
        self.decompose = decompose  # the same op in other primitives, for backends that lack it
        self.lowerings: dict[str, Callable[..., Any]] = {}  # by backend, for users' primitives
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Value, **params: Any) -> Value:
        """Apply a primitive that has one result."""
        result: Value = self.bind(args, params)
        return result

    def bind(self, args: Values, params: Params) -> Any:
        """Apply this primitive under whichever trace is highest."""
        top: Trace | None = state.staging
        for arg in args:
            trace = arg.trace
            if trace is not None and (top is None or trace.level > top.level):
                top = trace
        if top is None:
            return self._run_placed(args, params)
        if not top.active:
            raise top.leak()
        return top.process(self, args, params)

    def _run_placed(self, args: Values, params: Params) -> Any:
        device, result = self.destination(args, params), self.run(args, params)
        if self.multiple:
            return [placement.tagged(x, device) for x in result]
        if result.device == device or (device is None and not result.shape):
            return result
        return placement.tagged(result, device)

    def run(self, args: Values, params: Params) -> Any:
        """Compute the result for concrete operands."""
        spec = self.infer(*args, **params)
        host = hosts.loaded or hosts.get()
        storage = host.run(self, args, params)
        if storage is None:
            if self.decompose is None:
                raise self.unsupported(host.name)
            return self.decompose(*args, **params)
        if self.multiple:
            return [Buffer(s[0], s[1], part) for s, part in zip(spec, storage, strict=True)]
        out = Buffer(spec[0], spec[1], storage)
        if state.watch is not None:
            state.watch(self, args, out)
        return out

    def destination(self, args: Values, params: Params) -> Any:
        """The device of the result for concrete operands."""
        found = None
        for x in args:  # `common`, for the usual case of no other device than the CPU
            if x.device == CPU:
                if x.shape:
                    found = CPU
            elif x.device is not None:
                return placement.common(self.name, args)
        return found

    def unsupported(self, backend: str) -> BackendError:
        """The error for a backend that has no way to compute this primitive."""
        return BackendError(
            f"{self.name}: the {backend} backend has no lowering for this primitive, and it has "
            f"no decomposition. Give it one of the two, or use another backend."
        )

    def infer(self, *args: Any, **params: Any) -> Any:
        """Check the operands' shapes and dtypes and return the result's `(shape, dtype)`.

        By default it traces the decomposition.
        """
        if self.decompose is None:
            raise NotImplementedError(
                f"{self.name}: this primitive has no type rule. Define `infer`, or give it a "
                "decomposition."
            )
        with _Typing(self.name) as trace:
            out = self.decompose(*[_Typed(trace, *x.spec) for x in args], **params)
        return [x.spec for x in out] if self.multiple else out.spec

    @lazy
    def missing_rules(self) -> frozenset[str]:
        """Those of "jvp", "vjp" and "batch" for which a transform uses the decomposition."""
        return frozenset(rule for rule in ("jvp", "vjp", "batch") if self._lacks(rule))

    def _lacks(self, rule: str) -> bool:
        return self._inherits(Primitive, rule)

    def _inherits(self, base: type, *methods: str) -> bool:
        """Whether each of these methods is the one that `base` has."""
        own = (getattr(getattr(self, name), "__func__", None) for name in methods)
        return all(mine is getattr(base, name) for mine, name in zip(own, methods, strict=True))

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        """The result and its tangent."""
        raise self._no_rule("forward-mode")

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        """The result, and None or a function from its cotangent to those of the operands."""
        raise self._no_rule("reverse-mode")

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        """The result for a batch. The batch axis comes first, in the result and where `batched`.

        With several results, return them and a flag for each that says whether it is batched.
        """
        raise self._no_rule("vmap")

    def simplify(self, args: Values, params: Params) -> Any:
        """A cheaper way to get exactly the same result, or None."""
        return None

    def _no_rule(self, rule: str) -> TransformError:
        return TransformError(
            f"{self.name}: this primitive has no {rule} rule. Define one, or give it a "
            "decomposition."
        )


def peek(value: Value) -> Value | None:
    """The concrete value behind any derivative tracers, or None under jit or vmap."""
    while isinstance(value, Tracer):
        if not value.trace.active:
            raise value.trace.leak()
        inner = value.underlying()
        if inner is None:
            return None
        value = inner
    return value


def is_differentiated(value: Value) -> bool:
    """Whether the innermost transform that it belongs to is taking a derivative."""
    return isinstance(value, Tracer) and value.underlying() is not None


def concrete(value: Value, need: str, remedy: str) -> Value:
    """Like `peek`, but raises an error that says what needed the contents and what to do."""
    found = peek(value)
    if found is not None:
        return found
    assert isinstance(value, Tracer)
    while isinstance(inner := value.underlying(), Tracer):
        value = inner
    raise TracedValueError(
        f"{need} needs the contents of a {value.spec} tensor, but inside {value.trace.name} it is "
        f"traced and has no single value. {remedy}"
    )
