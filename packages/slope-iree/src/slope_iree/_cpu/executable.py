"""Kernels as an IREE executable, and their launches. Equal kernels are compiled once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Var
from slope_iree._builder import Builder, Operand, types
from slope_iree._cpu import products
from slope_iree._cpu.access import size_of
from slope_iree._cpu.code import Array, Code, Index, Int
from slope_iree._cpu.kernels import Kernel, Nest, copying
from slope_iree._cpu.nests import Task
from slope_iree._cpu.reductions import ReductionTask
from slope_iree._cpu.schedule import schedule
from slope_iree._drivers import stretch
from slope_iree._scalars import truth

Arrays = Mapping[Atom, Array]

_STOP = "%stop"  # the address of the flag that tells loops to end
_ENTRY = """\
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
    %tasks = arith.constant {tasks} : index
    %one = arith.constant 1 : index
    stream.return %tasks, %one, %one : index, index, index
  }}"""


def _tasks(code: Code, nest: Nest, arrays: Arrays) -> tuple[int, Callable[[Int], None]]:
    """How many tasks a nest has, and a function that writes the one of a given number."""
    if nest.kind == "product":
        tiling = products.tiling(nest)
        return tiling.tasks, lambda i: products.write_task(code, nest, tiling, arrays, i)
    plan, task = schedule(nest), ReductionTask if nest.kind == "reduction" else Task
    return plan.tasks, lambda i: task(code, nest, plan, arrays, i).write()


def _in_turn(code: Code, nests: Sequence[Nest], arrays: Arrays) -> int:
    """Write the nests as one task."""
    for nest in nests:
        count, write = _tasks(code, nest, arrays)
        code.loop((0, count), write)
    return 1


def _side_by_side(code: Code, nests: Sequence[Nest], arrays: Arrays) -> int:
    """Write the nests with a workgroup for each task, and return how many that makes."""
    number, total = Index(code, code.let("stream.dispatch.workgroup.id[0] : index")), 0
    for nest in nests:
        count, write = _tasks(code, nest, arrays)
        if len(nests) == 1:
            write(number)
        else:  # a loop of one step or none
            own = number + -total
            code.loop((code.index_op("maxsi", own, 0), code.least(own + 1, count)), write)
        total += count
    return total


class _Loop:
    """A `scan` or a `while` that runs within one task. Its temporaries lie in scratch arrays."""

    def __init__(self, equation: Equation, can_stop: bool) -> None:
        self._equation, self._body = equation, equation.params["body"]
        self._stretch = stretch(equation) if equation.primitive is p.scan else 1
        self.reads_stop = can_stop and self._stretch is not None
        self._stacked = self._body.outputs[equation.params["carries"] :]
        self._starts: dict[Var, int] = {}
        sizes: dict[slope.DType, int] = {}
        for var in (var for step in self._body.equations for var in step.outputs):
            if var not in self._stacked:
                self._starts[var] = sizes.get(var.dtype, 0)
                sizes[var.dtype] = self._starts[var] + -(-size_of(var) // 16) * 16
        self.scratch = [Var((size,), dtype) for dtype, size in sizes.items()]

    def write(self, code: Code, inputs: list[Array], outputs: list[Array]) -> int:
        params, body, carries = self._equation.params, self._body, self._equation.params["carries"]
        consts, init, xs = p.sections(inputs, params)
        const_vars, old, rows = p.sections(body.inputs, params)
        stacks = outputs[carries : len(body.outputs)]
        scratch = {array.dtype: array for array in outputs[len(body.outputs) :]}
        arrays: dict[Atom, Array] = dict(zip(const_vars + old, consts + outputs, strict=False))
        arrays |= {var: scratch[var.dtype]._replace(start=at) for var, at in self._starts.items()}
        for var, first in zip(old, init, strict=True):
            source = Var(var.shape, var.dtype)
            _in_turn(code, [copying(source, var)], {**arrays, source: first})

        def step(count: Int) -> None:
            at = count * -1 + (params["length"] - 1) if params.get("reverse") else count
            for var, array in zip([*rows, *self._stacked], xs + stacks, strict=True):
                arrays[var] = array._replace(start=at * size_of(var))
            for launch in body.equations:
                kernel = launch.params["kernel"]
                renamed = zip(kernel.outputs, launch.outputs, strict=True)
                arrays.update({inner: arrays[outer] for inner, outer in renamed})
                _in_turn(code, kernel.nests, arrays)
            _in_turn(code, list(map(copying, body.outputs, old)), arrays)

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

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._names: dict[tuple[int, str], str] = {}  # by the number of tasks and the code
        self.latest = ""  # the name of the kernel last launched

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
        kernel: Kernel = equation.params["kernel"]
        homes = [replaces.get(var) for var in equation.outputs]
        ties = [equation.inputs.index(x) if x in equation.inputs else None for x in homes]
        serial = kernel.nests[-1].kind == "scatter"

        def write(code: Code, inputs: list[Array], outputs: list[Array]) -> int:
            used = inputs[: len(args)] + outputs
            arrays = dict(zip([*equation.inputs, *kernel.outputs], used, strict=True))
            return (_in_turn if serial else _side_by_side)(code, kernel.nests, arrays)

        ties = [0] if kernel.overwrites is not None else ties
        return self._launch(kernel.nests[-1].kind, write, args + awaited, equation.outputs, ties)

    def loop(self, equation: Equation, args: list[Operand]) -> list[Operand]:
        """Launch a whole loop."""
        loop = _Loop(equation, self._b.can_stop)
        like = [*equation.outputs, *loop.scratch]
        results = self._launch("loop", loop.write, args, like, [None] * len(like), loop.reads_stop)
        return results[: len(equation.outputs)]

    def _launch(
        self,
        kind: str,
        write: Callable[[Code, list[Array], list[Array]], int],
        args: list[Operand],
        like: Sequence[Any],
        ties: Sequence[int | None],
        reads_stop: bool = False,
    ) -> list[Operand]:
        code, bindings = Code(), list[str]()

        def bind(x: Any) -> Array:
            array = Array(code.fresh(), size_of(x), x.dtype)
            bindings.append(f"%array{len(bindings)}")
            span = f"stream.binding.subspan {bindings[-1]}[{code.name_of(0)}]"
            code.write(f"{array.name} = {span} : !stream.binding -> {array.type}")
            return array

        inputs = list(map(bind, args))
        pairs = list(zip(like, ties, strict=True))
        tasks = write(code, inputs, [bind(x) if tie is None else inputs[tie] for x, tie in pairs])
        parameters = [f"{binding}: !stream.binding" for binding in bindings]
        operands, kinds = [x.name for x in args], [x.type for x in args]
        if reads_stop:
            parameters.insert(len(args), f"{_STOP}: i64")
            address = self._b.let("util.global.load @stop_address : i64")
            operands, kinds = [*operands, address], [*kinds, "i64"]
        text = "\n".join([f"({', '.join(parameters)}) {{", *code.lines, "  return", "}"])
        self.latest = self._names.setdefault((tasks, text), f"{kind}{len(self._names)}")
        results = ", ".join(types([x]) if tie is None else args[tie].name for x, tie in pairs)
        call = f"flow.dispatch @kernels::@{self.latest}({', '.join(operands)})"
        return self._b.results(f"{call} : ({', '.join(kinds)}) -> ({results})", like)
