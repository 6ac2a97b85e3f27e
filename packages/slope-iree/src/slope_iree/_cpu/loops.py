"""Writes a whole small loop as one task."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Var
from slope_iree._cpu import Tuning
from slope_iree._cpu.code import Array, Code, Index, Int
from slope_iree._cpu.stages import Arrays, in_turn
from slope_iree._drivers import stretch
from slope_iree._scalars import truth
from slope_loops.access import size_of
from slope_loops.building import copying
from slope_loops.homes import homes, writable_in
from slope_loops.stages import Control, Fused, Stage

STOP = "%stop"  # the address of the flag that tells loops to end


class SmallLoop:
    """A `scan` or a `while` that runs within one task. Its temporaries lie in scratch memory."""

    def __init__(self, equation: Equation, tuning: Tuning, can_stop: bool) -> None:
        self._equation = equation
        self._tuning = tuning._replace(policy=replace(tuning.policy, threads=1))
        self._stretch = stretch(equation) if equation.primitive is p.scan else 1
        self.reads_stop = can_stop and self._stretch is not None

    def write(self, code: Code, inputs: list[Array], outputs: list[Array]) -> int:
        params = self._equation.params
        fused: Fused = params["one_kernel"]
        body = fused.program
        consts, init, xs = p.sections(inputs, params)
        fixed, old, rows = p.sections(body.inputs, params)
        arrays: dict[Atom, Array] = dict(zip(fixed + old, consts + outputs, strict=False))
        for x, first, carry in zip(old, init, outputs, strict=False):
            self._copy(code, x, {x: first}, carry)

        def step(count: Int) -> None:
            at = (params["length"] - 1) - count if params.get("reverse") else count
            for x, array in zip(rows, xs, strict=True):
                arrays[x] = array._replace(start=at * size_of(x))
            found = self._steps(code, fused, arrays, old)
            for y, stack in zip(body.outputs[len(old) :], outputs[len(old) :], strict=True):
                self._copy(code, y, arrays, stack._replace(start=at * size_of(y)))
            pairs = zip(body.outputs, old, strict=False)
            moves = [(y, arrays[x]) for y, x in pairs if found.get(y) is not x]
            # One carry may become another, so all of those are read before any is written.
            sources = dict(arrays)
            for y in dict.fromkeys(y for y, _ in moves if y in found):
                sources[y] = code.scratch(size_of(y), y.dtype)
                self._copy(code, y, arrays, sources[y])
            for y, carry in moves:
                self._copy(code, y, sources, carry)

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

    def _copy(self, code: Code, x: Atom, arrays: Arrays, to: Array) -> None:
        new = Var(x.shape, x.dtype)
        if isinstance(x, Var) and x not in arrays:  # it is empty
            return
        in_turn(code, Stage([copying(x, new)]), {**arrays, new: to}, self._tuning)

    def _steps(
        self, code: Code, fused: Fused, arrays: dict[Atom, Array], writable: Iterable[Atom]
    ) -> dict[Atom, Atom]:
        """Write the steps and add their results to `arrays`. Returns what `homes` does."""
        found = homes(fused, writable)
        for x in dict.fromkeys(x for step in fused.steps for x in step.outputs):
            arrays[x] = arrays[found[x]] if x in found else code.scratch(size_of(x), x.dtype)
        for number, step in enumerate(fused.steps):
            if isinstance(step, Stage):
                in_turn(code, step, arrays, self._tuning)
            elif isinstance(step, Control):
                spent = [x for x in step.inputs if x in found and fused.last_uses[x] == number]
                self._branch(code, step, arrays, spent)
            else:  # here a barrier is a copy
                for source, out in zip(step.inputs, step.outputs, strict=True):
                    self._copy(code, source, arrays, arrays[out])
        return found

    def _branch(self, code: Code, branch: Control, arrays: Arrays, spent: list[Atom]) -> None:
        def array_of(x: Atom) -> Array:
            if x in arrays:
                return arrays[x]
            self._copy(code, x, arrays, made := code.scratch(size_of(x), x.dtype))
            return made

        def write(side: Fused) -> None:
            inner: dict[Atom, Array] = dict(zip(side.program.inputs, operands, strict=True))
            self._steps(code, side, inner, writable_in(branch, side, spent))
            for y, out in zip(side.program.outputs, branch.outputs, strict=True):
                if inner.get(y) is not arrays[out]:
                    self._copy(code, y, inner, arrays[out])

        flag, *operands = map(array_of, branch.inputs)
        code.write(f"scf.if {truth(code, code.element(flag, 0))} {{")
        with code.region("} else {"):
            write(branch.bodies["if_true"])
        with code.region():
            write(branch.bodies["if_false"])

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
        is_set = code.let(f"arith.cmpi ne, {STOP}, {code.constant(0, slope.int64)} : i64")
        result = code.let(f"scf.if {is_set} -> i1 {{")
        with code.region("} else {"):
            place = code.let(f"llvm.inttoptr {STOP} : i64 to !llvm.ptr")
            flag = code.let(f"llvm.load volatile {place} : !llvm.ptr -> i8")
            clear = code.let(f"arith.cmpi eq, {flag}, {code.constant(0, slope.int8)} : i8")
            code.write(f"scf.yield {code.let(f'arith.andi {go_on}, {clear} : i1')} : i1")
        with code.region():
            code.write(f"scf.yield {go_on} : i1")
        return result
