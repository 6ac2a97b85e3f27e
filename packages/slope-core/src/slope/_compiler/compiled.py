"""A Program compiled by a backend, callable on concrete values."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Mapping
from itertools import compress
from operator import attrgetter
from typing import Any

from slope._backends import devices, log, progress, registry
from slope._backends.protocol import Backend, Emitted, Executable, Options, TimedExecutable
from slope._base import hosts, placement
from slope._base.bounds import hold
from slope._base.dispatch import Values
from slope._base.dtypes import uint8
from slope._base.forks import fork_safe_lock, lazy
from slope._base.sizes import at_sizes, has_operations
from slope._base.values import CPU, Buffer, Literal, Value
from slope._compiler.pipeline import is_large, prepare
from slope._primitives.markers import check
from slope._primitives.shape import broadcast
from slope._profile import recording
from slope._program.ir import Atom, Program
from slope._program.passes import specialise, symbol_values
from slope.errors import BackendError, SlopeError, TracedValueError

MANY = 12  # operands, for which `map` is quicker than a loop
_storage_of, _GONE = attrgetter("storage"), type(None)
# A storage with more references than this is also held by an alias, a NumPy view or another call.
(_SOLE_HOLDER,) = map(sys.getrefcount, map(_storage_of, [Buffer((), uint8, object())]))


def _passed_on(x: Value) -> Value:
    """An operand or an earlier result as a new result, which like any other starts on the CPU."""
    return Buffer(x.shape, x.dtype, x.read()) if isinstance(x, Buffer) else x


class Compiled:
    """Prepares at once, and generates and loads code on first use."""

    def __init__(self, program: Program, backend: Backend, donated: tuple[int, ...]) -> None:
        self.backend, self.donated = backend, donated
        self.executable: Executable | None = None
        self._lock = fork_safe_lock()  # held whenever the backend compiles
        with self._lock, progress.shown(backend.name):
            self.prepared = prepare(program, backend, donated, lazy_zeros=True)
        final = self.prepared.program
        self._computes = bool(final.outputs) or final.effectful
        # A result is an index into [*outputs, *inputs, *literals]. Only an output's first use can
        # take its buffer; any other gets an alias, so that donating one result spares the rest.
        atoms = self.prepared.results + self.prepared.status
        self.literals = [atom for atom in atoms if isinstance(atom, Literal)]
        pool: list[Atom] = [*final.outputs, *final.inputs, *self.literals]
        index = {atom: i for i, atom in enumerate(pool)}
        fresh = {atom: position for position, atom in reversed(list(enumerate(atoms)))}
        picks = [
            (index[atom], index[atom] < len(final.outputs) and fresh[atom] == position)
            for position, atom in enumerate(atoms)
        ]
        self.picks = None if list(atoms) == list(final.outputs) else picks
        # A backend would lay out in memory even an operand that it never reads.
        read = {x for equation in final.equations for x in equation.inputs}
        donors = self.prepared.donations
        inputs = list(enumerate(final.inputs))
        given = [i for i, x in inputs if x in read or i in donors or not is_large(x)]
        self.given = given if len(given) < len(inputs) else None
        self.program = Program([final.inputs[i] for i in given], final.equations, final.outputs)
        places = {position: place for place, position in enumerate(given)}
        self.donations = {places[position]: output for position, output in donors.items()}

    @classmethod
    def of(
        cls, program: Program, choice: str | Backend | None, donated: tuple[int, ...] = ()
    ) -> Compiled | Resizable:
        """The cached function that runs a Program on the chosen backend."""
        backend = registry.get_backend(choice)
        kind = Resizable if program.symbols else cls
        return program.derived((backend, donated), lambda: kind(program, backend, donated))

    @lazy
    def emitted(self) -> Emitted:
        """The backend's code."""
        with self._lock:
            return self.backend.emit(self.program, Options(self.donations))

    def load(self) -> Executable:
        """Compile, unless that has been done."""
        with self._lock:
            if self.executable is None:
                if log.enabled("jit"):
                    log.write(f"code for the {self.backend.name} backend\n{self.emitted.code}")
                with progress.shown(self.backend.name):
                    self.executable = self.emitted.load() if self._computes else lambda *_: ()
            return self.executable

    @lazy
    def timed(self) -> TimedExecutable:
        """The executable for a profile."""
        with self._lock:
            if self._computes and self.emitted.load_timed:
                return self.emitted.load_timed()
            return recording.as_one_kernel(self.load(), self.program)

    def serves(self, sizes: Mapping[str, int]) -> bool:
        """Whether its code is valid for these values of its symbols."""
        return not self._computes or hold(self.emitted.bounds, sizes)

    def sized(self, args: Values) -> Sized:
        """The function that runs it on operands of the shapes of these."""
        program = self.prepared.program
        return Sized(self, symbol_values(program, args) if program.symbols else {})


class Sized:
    """A compiled Program, for one value of each of its symbols. A call does as little as it can."""

    def __init__(self, compiled: Compiled, sizes: dict[str, int]) -> None:
        self._compiled, self._sizes, outputs = compiled, sizes, compiled.prepared.program.outputs
        self.checks = compiled.prepared.checks
        self._shapes, self._dtypes = [x.shape for x in outputs], [x.dtype for x in outputs]
        if sizes:
            self._shapes = [tuple([at_sizes(n, sizes) for n in shape]) for shape in self._shapes]
        self._paired, self._transcript = compiled.prepared.paired, compiled.prepared.transcript

    def __call__(self, operands: Values) -> list[Value]:
        compiled, paired = self._compiled, self._paired
        args = paired.operands(operands) if paired else operands
        if len(args) < MANY or _GONE in map(type, map(_storage_of, args)):
            for arg in args:
                if arg.storage is None and isinstance(arg, Buffer):
                    arg.read()
        given = args if compiled.given is None else [args[i] for i in compiled.given]
        reusable = self._reusable(given) if compiled.donated else ()
        if recording.open_logs:
            name = compiled.backend.name
            storages = recording.timed_call(compiled.timed, given, reusable, name, self._sizes)
        else:
            storages = (compiled.executable or compiled.load())(given, reusable)
        if len(storages) == 1 == len(self._shapes):  # the commonest case
            results: list[Value] = [Buffer(self._shapes[0], self._dtypes[0], storages[0])]
        elif len(storages) == len(self._shapes):
            results = list(map(Buffer, self._shapes, self._dtypes, storages))
        else:
            raise BackendError(
                f"the {compiled.backend.name} backend gave {len(storages)} result(s) in place of "
                f"{len(self._shapes)}. Use another backend, and report this."
            )
        if compiled.picks:
            pool = [*results, *args, *compiled.literals]
            results = [pool[i] if take else _passed_on(pool[i]) for i, take in compiled.picks]
            for i, shape in compiled.prepared.zeros.items():
                results[i] = broadcast.run([results[i]], {"shape": shape, "axes": ()})
        failed = 0
        if self.checks:
            detail, failed = results.pop(), int(hosts.get().to_array(results.pop()))
        if paired:
            results = paired.joined(results)
        if self._transcript:
            results = self._transcript.printed(results)
        if failed:
            raise check.failure(self.checks[failed - 1], int(hosts.get().to_array(detail)))
        if compiled.donated:
            consume(operands, compiled.donated)
        return results

    def _reusable(self, args: Any) -> list[int]:
        donors = self._compiled.donations
        counts = map(sys.getrefcount, map(_storage_of, map(args.__getitem__, donors)))
        found = list(compress(donors, map(_SOLE_HOLDER.__eq__, counts)))
        if len(set(args)) < len(args):  # one buffer passed twice would be read after being written
            uses = Counter(args)
            found = [i for i in found if uses[args[i]] == 1]
        return found


def takes_symbols(backend: Backend, program: Program) -> bool:
    """Whether a backend can be given a Program with the symbolic sizes that it has."""
    plain = backend.size_operations or not any(map(has_operations, program.sizes))
    return backend.dynamic_shapes and plain


class Resizable:
    """A Program with symbolic sizes. It is compiled once if the backend can, else for each size."""

    def __init__(self, program: Program, backend: Backend, donated: tuple[int, ...]) -> None:
        self._program, self._backend, self._donated = program, backend, donated
        self.general: Compiled | None = None
        self._failure: SlopeError | None = None
        self._is_settled = not takes_symbols(backend, program)
        if not self._is_settled:
            try:
                self.general = Compiled(program, backend, donated)
            except TracedValueError as error:  # a decomposition or a rewrite needs a size
                self._failure = error.with_traceback(None)
        if self.general and not takes_symbols(backend, self.general.prepared.program):
            self.general, self._is_settled = None, True

    def for_sizes(self, args: Values) -> Compiled:
        """The Program compiled for just the sizes of these operands."""
        program, backend, donated = for_sizes(self._program, args), self._backend, self._donated

        def anew() -> Compiled:
            if log.enabled("compile"):
                sizes = symbol_values(self._program, args)
                log.write(f"compiling for {sizes}: {backend.name} has no dynamic shapes here")
            return Compiled(program, backend, donated)

        return program.derived((backend, donated), anew)

    def _settle(self, args: Values) -> None:
        try:
            if general := self.general:
                general.load()
        except (BackendError, TracedValueError) as error:
            self._failure = error.with_traceback(None)
        if self._failure:
            self.for_sizes(args).load()  # it raises if the fault is not with the symbols
            self.general = None
            warnings.warn(
                f"jit: the {self._backend.name} backend cannot compile this function for every "
                f"size at once, so it is compiled for each. The results are the same.\n"
                f"{self._failure}",
                RuntimeWarning,
                stacklevel=5,
            )
        self._is_settled = True

    def sized(self, args: Values) -> Sized:
        """The function that runs it on operands of the shapes of these."""
        if not self._is_settled:
            self._settle(args)
        sizes = symbol_values(self._program, args)
        if self.general and self.general.serves(sizes):
            return Sized(self.general, sizes)
        return self.for_sizes(args).sized(args)


def run(
    program: Program, choice: str | Backend | None, donated: tuple[int, ...], args: Values
) -> list[Value]:
    """Run a Program on the chosen backend."""
    return Compiled.of(program, choice, donated).sized(args)(args)


def run_placed(
    program: Program, choice: str | Backend | None, donated: tuple[int, ...], args: Values
) -> list[Value]:
    """Run a Program on the device that its operands are on, and leave the results there."""
    device = placement.common("jit", args)
    results = run(program, devices.backend_for(device, choice), donated, args)
    return [placement.tagged(x, device or CPU) if type(x) is Buffer else x for x in results]


def consume(args: Values, donated: tuple[int, ...]) -> None:
    """Make any later use of the donated operands raise."""
    for position in donated:
        arg = args[position]
        if type(arg) is Buffer:
            arg.storage = None


def for_sizes(program: Program, args: Values) -> Program:
    """A Program with symbolic sizes, specialised to those of `args`."""
    sizes = symbol_values(program, args)
    return program.derived(("sizes", *sizes.values()), lambda: specialise(program, sizes))
