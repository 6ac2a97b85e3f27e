"""Lets the traces of one function at different shapes share what was compiled for all of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import TypeVar

from slope._backends import log
from slope._backends.protocol import Backend
from slope._base.dispatch import Values
from slope._base.forks import fork_safe_lock
from slope._base.sizes import numel
from slope._base.values import Value
from slope._compiler.compiled import Compiled, Sized, takes_symbols
from slope._compiler.patterns import Outline, Pattern, pattern_of
from slope._profile.work import flops
from slope._program.ir import Program
from slope._program.passes import inline
from slope.errors import SlopeError

_MOST_PATTERNS = 4  # that are tried for one form
_MOST_SAMPLES = 4  # for one pattern
_MOST_FORMS = 32
_WORTH_ITS_OWN = 10**12  # operations, after which a shape gets the slightly faster static kernels

T = TypeVar("T")
Run = Callable[[Values], list[Value]]


def _work(program: Program) -> int:
    total = 0
    for equation in program.equations:
        inner = sum(map(_work, equation.programs.values())) * equation.params.get("length", 1)
        total += (inner or flops(equation)) + sum(numel(x.shape) for x in equation.outputs)
    return total


class _Borrowed:
    """Runs a Program on shared kernels, until it has done enough work to repay a compile."""

    def __init__(self, shared: Sized, literals: Values, work: int, own: Callable[[Values], Run]):
        self._run: Run = shared
        self._literals, self._own = literals, own
        self._calls_left = max(_WORTH_ITS_OWN // max(work, 1), 2)

    def __call__(self, args: Values) -> list[Value]:
        self._calls_left -= 1
        if self._calls_left < 0:
            return self._own(args)(args)
        return self._run([*args, *self._literals] if self._literals else args)


class _Form:
    """The Programs that differ only in their numbers."""

    def __init__(self) -> None:
        self.samples: list[Outline] = []
        self.compiled: list[tuple[Pattern, Compiled]] = []
        self.attempts = 0


class Sharing:
    """What one function has had compiled by one backend."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, fork_safe_lock()
        self._firsts: dict[Hashable, Program | None] = {}  # until a second of its kind comes
        self._forms: dict[Hashable, _Form] = {}

    def run_for(self, program: Program, donated: tuple[int, ...], kind: Hashable) -> Run | None:
        """What runs a Program on shared kernels, or None if it needs its own.

        Programs of one `kind` come from calls that differ only in their shapes.
        """
        with self._lock:
            if kind not in self._firsts:
                _put(self._firsts, kind, program)
                return None
            if first := self._firsts[kind]:
                self._firsts[kind], outline = None, _outline(first)
                self._form(outline, donated).samples.append(outline)
            outline = _outline(program)
            form = self._form(outline, donated)
            if not any(pattern.match(outline) for pattern, _ in form.compiled):
                self._learn(form, outline, donated)
            return self._borrowed(form.compiled, outline, program, donated)

    def _form(self, outline: Outline, donated: tuple[int, ...]) -> _Form:
        if (key := (outline.form, donated)) not in self._forms:
            _put(self._forms, key, _Form())
        return self._forms[key]

    def _learn(self, form: _Form, outline: Outline, donated: tuple[int, ...]) -> None:
        form.samples = [*form.samples[1 - _MOST_SAMPLES :], outline]
        if len(form.samples) == 1 or form.attempts == _MOST_PATTERNS:
            return
        form.attempts += 1
        # A guess can be ill typed, and a user's rule can need a size as an int.
        with suppress(SlopeError, TypeError, ValueError, IndexError):
            pattern = pattern_of(form.samples)
            if pattern.program.symbols and takes_symbols(self._backend, pattern.program):
                if log.enabled("compile"):
                    log.write("compiling kernels that later shapes can share")
                compiled = Compiled(pattern.program, self._backend, donated)
                compiled.load()
                form.compiled.append((pattern, compiled))

    def _borrowed(
        self,
        choices: Sequence[tuple[Pattern, Compiled]],
        outline: Outline,
        program: Program,
        donated: tuple[int, ...],
    ) -> Run | None:
        backend, own = self._backend, list[Run]()

        def own_kernels(args: Values) -> Run:
            own[:] = own or [Compiled.of(program, backend, donated).sized(args)]
            return own[0]

        for pattern, compiled in choices:
            if (match := pattern.match(outline)) and compiled.serves(match[0]):
                shared = Sized(compiled, match[0])
                shared.checks = [outline.checks[int(each["message"])] for each in shared.checks]
                return _Borrowed(shared, match[1], _work(outline.program), own_kernels)
        return None


def _outline(program: Program) -> Outline:
    return Outline(inline(program) if any(eq.programs for eq in program.equations) else program)


def _put(items: dict[Hashable, T], key: Hashable, value: T) -> None:
    if len(items) >= _MOST_FORMS:
        del items[next(iter(items))]
    items[key] = value
