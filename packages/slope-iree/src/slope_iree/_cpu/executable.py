"""Kernels as an IREE executable, and their launches. Equal kernels are compiled once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Var
from slope_iree._builder import Builder, Operand, names, types
from slope_iree._cpu import Tuning
from slope_iree._cpu.code import SCRATCH, Array, Code, Index, Int
from slope_iree._cpu.stages import in_turn, side_by_side
from slope_iree._drivers import stretch
from slope_iree._launches import MOST_ARRAYS, Launch
from slope_iree._scalars import truth
from slope_loops.access import size_of
from slope_loops.building import copying
from slope_loops.stages import Fused, Stage

_STOP = "%stop"  # the address of the flag that tells loops to end
_ENTRY = """\
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
    %tasks = arith.constant {tasks} : index
    %one = arith.constant 1 : index
    stream.return %tasks, %one, %one : index, index, index
  }}"""


class _Loop:
    """A `scan` or a `while` that runs within one task. Its temporaries lie in scratch memory."""

    def __init__(self, equation: Equation, tuning: Tuning, can_stop: bool) -> None:
        self._equation = equation
        self._tuning = tuning._replace(policy=replace(tuning.policy, threads=1))
        self._stretch = stretch(equation) if equation.primitive is p.scan else 1
        self.reads_stop = can_stop and self._stretch is not None

    def write(self, code: Code, inputs: list[Array], outputs: list[Array]) -> int:
        params = self._equation.params
        fused: Fused = params["one_kernel"]
        body, stages = fused.program, list[Stage]()
        for part in fused.steps:  # here a barrier is a copy
            copies = (Stage([nest]) for nest in map(copying, part.inputs, part.outputs))
            stages += [part] if isinstance(part, Stage) else copies
        consts, init, xs = p.sections(inputs, params)
        fixed, old, rows = p.sections(body.inputs, params)
        arrays: dict[Atom, Array] = dict(zip(fixed + old, consts + outputs, strict=False))
        arrays |= {x: code.scratch(size_of(x), x.dtype) for stage in stages for x in stage.outputs}

        def copy(x: Atom, to: Array) -> Var:
            new = Var(x.shape, x.dtype)
            arrays[new] = to
            in_turn(code, Stage([copying(x, new)]), arrays, self._tuning)
            return new

        for x, first, carry in zip(old, init, outputs, strict=False):
            arrays[source := Var(x.shape, x.dtype)] = first
            copy(source, carry)

        def step(count: Int) -> None:
            at = (params["length"] - 1) - count if params.get("reverse") else count
            for x, array in zip(rows, xs, strict=True):
                arrays[x] = array._replace(start=at * size_of(x))
            for stage in stages:
                in_turn(code, stage, arrays, self._tuning)
            for y, stack in zip(body.outputs[len(old) :], outputs[len(old) :], strict=True):
                copy(y, stack._replace(start=at * size_of(y)))
            moves = [(y, arrays[x]) for y, x in zip(body.outputs, old, strict=False) if y is not x]
            # One carry may become another, so all of those are read before any is written.
            saved = {y: copy(y, code.scratch(size_of(y), y.dtype)) for y, _ in moves if y in old}
            for y, carry in moves:
                copy(saved[y] if y in old else y, carry)

        if self._equation.primitive is p.while_loop:
            code.write("scf.while : () -> () {")
            with code.region("} do {"):
                go_on = truth(code, code.element(outputs[0], 0))
                code.write(f"scf.condition({self._unless_stopped(code, go_on)})")
            with code.region():
                step(0)
                code.write("scf.yield")
        elif self.reads_stop:
            self._in_stretches(code, step)
        else:
            code.loop((0, params["length"]), step)
        return 1

    def _in_stretches(self, code: Code, step: Callable[[Int], None]) -> None:
        assert self._stretch is not None
        length, done, first = self._equation.params["length"], code.fresh(), code.fresh()
        code.let(f"scf.while ({done} = {code.name_of(0)}) : (index) -> index {{")
        with code.region("} do {"):
            more = code.let(f"arith.cmpi slt, {done}, {code.name_of(length)} : index")
            code.write(f"scf.condition({self._unless_stopped(code, more)}) {done} : index")
        code.write(f"^bb0({first}: index):")
        with code.region():
            end = code.least(Index(code, first) + self._stretch, length)
            code.loop((Index(code, first), end), step)
            code.write(f"scf.yield {code.name_of(end)} : index")

    def _unless_stopped(self, code: Code, go_on: str) -> str:
        if not self.reads_stop:
            return go_on
        is_set = code.let(f"arith.cmpi ne, {_STOP}, {code.constant(0, slope.int64)} : i64")
        result = code.let(f"scf.if {is_set} -> i1 {{")
        with code.region("} else {"):
            place = code.let(f"llvm.inttoptr {_STOP} : i64 to !llvm.ptr")
            flag = code.let(f"llvm.load volatile {place} : !llvm.ptr -> i8")
            clear = code.let(f"arith.cmpi eq, {flag}, {code.constant(0, slope.int8)} : i8")
            code.write(f"scf.yield {code.let(f'arith.andi {go_on}, {clear} : i1')} : i1")
        with code.region():
            code.write(f"scf.yield {go_on} : i1")
        return result


class Executable:
    """The kernels of one module."""

    def __init__(self, builder: Builder, tuning: Tuning | None) -> None:
        self._b, self._tuning, self._calls = builder, tuning, Counter[tuple[str, ...]]()
        self._names: dict[tuple[int, str], str] = {}  # by the number of tasks and the code
        self._scratch: dict[str, Operand] = {}  # of launches, by the name of the first result
        self.latest = ""  # the name of the kernel last launched

    @property
    def has_scratch(self) -> bool:
        """Whether any launch has temporaries of its own."""
        return bool(self._scratch)

    def lines(self) -> list[str]:
        """Their definitions."""
        entries, functions = [], []
        for (tasks, code), name in self._names.items():
            entries.append(_ENTRY.format(name=name, tasks=tasks))
            functions.append(f"func.func @{name}{code}")
        lines = ["stream.executable private @kernels {", *entries, "builtin.module {", *functions]
        return [*lines, "}", "}"] if entries else []

    def kernel(
        self,
        equation: Equation,
        args: list[Operand],
        replaces: Mapping[Atom, Atom],
        awaited: list[Operand],
    ) -> list[Operand]:
        """Launch a `dispatch`. A result in `replaces` takes the memory of that operand.

        The kernel takes the `awaited` arrays too, and never reads them.
        """
        launch: Launch = equation.params["launch"]
        homes, tuning = [replaces.get(var) for var in equation.outputs], self._tuning
        assert tuning is not None
        ties = [equation.inputs.index(x) if x in equation.inputs else None for x in homes]

        # A few offsets are passed when it runs, so that the slices of an array share a kernel.
        sliced = [(x, at) for x in launch.inputs[launch.overwrites :] if (at := launch.origin(x))]
        room = MOST_ARRAYS - len(args + awaited) - len(ties)
        origins = {f"%origin{i}": pair for i, pair in enumerate(sliced) if i < room}
        scalars = {name: ("index", self._b.index(at)) for name, (_, at) in origins.items()}

        def write(code: Code, inputs: list[Array], outputs: list[Array]) -> int:
            used = inputs[: len(args)] + outputs
            arrays = dict(zip([*launch.inputs, *launch.outputs], used, strict=True))
            for name, (x, origin) in origins.items():
                arrays[x] = arrays[x]._replace(start=Index(code, name), origin=origin)
            return side_by_side(code, launch.stages, arrays, tuning)

        # IREE copies a result of the module that a launch takes, so scratch stands in if it can.
        awaited = [self._scratch.get(x.name, x) for x in awaited]
        nest, *others = launch.stages[0].nests
        kind = "product" if nest.product else "reduction" if nest.steps else "map"
        kind = "stage" if others else "update" if nest.update else kind
        return self._launch(
            kind,
            write,
            args + awaited,
            equation.outputs,
            [0] if launch.overwrites else ties,
            scalars,
        )

    def loop(self, equation: Equation, args: list[Operand]) -> list[Operand]:
        """Launch a whole loop."""
        assert self._tuning is not None
        loop, like = _Loop(equation, self._tuning, self._b.can_stop), equation.outputs
        scalars = {}
        if loop.reads_stop:
            scalars[_STOP] = "i64", self._b.let("util.global.load @stop_address : i64")
        return self._launch("loop", loop.write, args, like, [None] * len(like), scalars)

    def _launch(
        self,
        kind: str,
        write: Callable[[Code, list[Array], list[Array]], int],
        args: list[Operand],
        like: Sequence[Any],
        ties: Sequence[int | None],
        scalars: dict[str, tuple[str, str]],
    ) -> list[Operand]:
        """`scalars` are more parameters, each with its type and its value."""
        code, bindings = Code(), list[str]()

        def bind(x: Any) -> Array:
            bindings.append(f"%array{len(bindings)}")
            return code.bound(bindings[-1], size_of(x), x.dtype)

        inputs = list(map(bind, args))
        pairs = list(zip(like, ties, strict=True))
        tasks = write(code, inputs, [bind(x) if tie is None else inputs[tie] for x, tie in pairs])
        if code.scratch_bytes:  # it is one more result, which nothing reads
            bindings.append(SCRATCH)
            pairs.append((Var((code.scratch_bytes,), slope.uint8), None))
        # IREE would merge launches that are alike, and so undo a recomputation.
        self._calls[key := (*code.lines, names(args))] += 1
        if self._calls[key] > 1:
            scalars["%again"] = "i32", self._b.constant(self._calls[key], slope.int32)
        parameters = [f"{binding}: !stream.binding" for binding in bindings]
        parameters[len(args) : len(args)] = [f"{name}: {x[0]}" for name, x in scalars.items()]
        text = "\n".join([f"({', '.join(parameters)}) {{", *code.lines, "  return", "}"])
        self.latest = self._names.setdefault((tasks, text), f"{kind}{len(self._names)}")
        given = [*((x.type, x.name) for x in args), *scalars.values()]
        kinds, operands = (", ".join(x[i] for x in given) for i in (0, 1))
        results = ", ".join(types([x]) if tie is None else args[tie].name for x, tie in pairs)
        call = f"flow.dispatch @kernels::@{self.latest}({operands}) : ({kinds}) -> ({results})"
        outputs = self._b.results(call, [x for x, _ in pairs])
        self._scratch.update((outputs[0].name, x) for x in outputs[len(like) :])
        return outputs[: len(like)]
