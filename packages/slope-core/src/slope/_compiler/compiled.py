"""A Program compiled by a backend, callable on concrete values."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from slope._backends import devices, log, registry
from slope._backends.protocol import Backend, Emitted, Executable, Options, TimedExecutable
from slope._base import hosts, placement
from slope._base.dispatch import Values
from slope._base.forks import fork_safe_lock, lazy
from slope._base.sizes import Size
from slope._base.values import CPU, Buffer, Literal, Value
from slope._compiler.pipeline import prepare
from slope._primitives.markers import check
from slope._profile import recording
from slope._program.ir import Atom, Program
from slope._program.passes import specialise, symbol_values
from slope.errors import BackendError


def _holders(buffer: Buffer) -> int:
    return sys.getrefcount(buffer.storage)


# A storage with more references than this is also held by an alias, a NumPy view or another call.
_SOLE_HOLDER = _holders(Buffer((), None, object()))  # type: ignore[arg-type]


def _passed_on(x: Value) -> Value:
    """An operand or an earlier result as a new result, which like any other starts on the CPU."""
    return Buffer(x.shape, x.dtype, x.read()) if isinstance(x, Buffer) else x


class Compiled:
    """Prepares at once, and generates and loads code on first use."""

    def __init__(self, program: Program, backend: Backend, donated: tuple[int, ...]) -> None:
        self.backend, self._donated = backend, donated
        self._executable: Executable | None = None
        self._lock = fork_safe_lock()  # held whenever the backend compiles
        with self._lock:
            self.prepared = prepare(program, backend, donated)
        final = self.prepared.program
        self._specs = [(var.shape, var.dtype) for var in final.outputs]
        # A result is an index into [*outputs, *inputs, *literals]. Only an output's first use can
        # take its buffer; any other gets an alias, so that donating one result spares the rest.
        atoms = self.prepared.results + self.prepared.status
        self._literals = [atom for atom in atoms if isinstance(atom, Literal)]
        pool: list[Atom] = [*final.outputs, *final.inputs, *self._literals]
        index = {atom: i for i, atom in enumerate(pool)}
        fresh = {atom: position for position, atom in reversed(list(enumerate(atoms)))}
        self._picks = [
            (index[atom], index[atom] < len(final.outputs) and fresh[atom] == position)
            for position, atom in enumerate(atoms)
        ]
        self._in_order = list(atoms) == list(final.outputs)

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
            return self.backend.emit(self.prepared.program, Options(self.prepared.donations))

    def load(self) -> Executable:
        """Compile, unless that has been done."""
        with self._lock:
            if self._executable is None:
                if log.enabled("jit"):
                    log.write(f"code for the {self.backend.name} backend\n{self.emitted.code}")
                computes = self._specs or self.prepared.program.effectful
                self._executable = self.emitted.load() if computes else lambda *_: ()
            return self._executable

    @lazy
    def _timed(self) -> TimedExecutable:
        with self._lock:
            if (self._specs or self.prepared.program.effectful) and self.emitted.load_timed:
                return self.emitted.load_timed()
            return recording.as_one_kernel(self.load(), self.prepared.program)

    def __call__(self, args: Values) -> list[Value]:
        for arg in args:
            if type(arg) is Buffer and arg.storage is None:
                arg.read()
        reusable = self._reusable(args) if self._donated else ()
        specs, sizes = self._specs, {}
        if self.prepared.program.symbols:
            sizes = symbol_values(self.prepared.program, args)
            specs = [
                (tuple(n.substitute(sizes) if isinstance(n, Size) else n for n in shape), dtype)
                for shape, dtype in specs
            ]
        if recording.open_logs:
            storages = recording.timed_call(self._timed, args, reusable, self.backend.name, sizes)
        else:
            storages = (self._executable or self.load())(args, reusable)
        pairs = zip(specs, storages, strict=True)
        results: list[Value] = [Buffer(shape, dtype, storage) for (shape, dtype), storage in pairs]
        if not self._in_order:
            pool = [*results, *args, *self._literals]
            results = [pool[i] if take else _passed_on(pool[i]) for i, take in self._picks]
        if self.prepared.status:
            detail, failed = results.pop(), int(hosts.get().to_array(results.pop()))
            if failed:
                params = self.prepared.checks[failed - 1]
                raise check.failure(params, int(hosts.get().to_array(detail)))
        if self._donated:
            consume(args, self._donated)
        return results

    def _reusable(self, args: Any) -> list[int]:
        found = [
            i
            for i in self.prepared.donations
            if type(args[i]) is Buffer and _holders(args[i]) == _SOLE_HOLDER
        ]
        if len(set(args)) < len(args):  # one buffer passed twice would be read after being written
            found = [i for i in found if args.count(args[i]) == 1]
        return found


class Resizable:
    """A Program with symbolic sizes. It is compiled once if the backend can, else for each size."""

    def __init__(self, program: Program, backend: Backend, donated: tuple[int, ...]) -> None:
        self._program, self._backend, self._donated = program, backend, donated
        self.general = Compiled(program, backend, donated) if backend.dynamic_shapes else None
        self._is_settled = self.general is None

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
        except BackendError as error:
            self.for_sizes(args).load()  # it raises if the fault is not with the symbols
            self.general = None
            warnings.warn(
                f"jit: the {self._backend.name} backend cannot compile this function for every "
                f"size at once, so it is compiled for each. The results are the same.\n{error}",
                RuntimeWarning,
                stacklevel=4,
            )
        self._is_settled = True

    def __call__(self, args: Values) -> list[Value]:
        if not self._is_settled:
            self._settle(args)
        return (self.general or self.for_sizes(args))(args)


def run_placed(
    program: Program, choice: str | Backend | None, donated: tuple[int, ...], args: Values
) -> list[Value]:
    """Run a Program on the device that its operands are on, and leave the results there."""
    device = placement.common("jit", args)
    results = Compiled.of(program, devices.backend_for(device, choice), donated)(args)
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
