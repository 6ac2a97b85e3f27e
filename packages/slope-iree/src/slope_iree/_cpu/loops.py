"""Writes a whole small loop as one task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Var
from slope_iree._cpu import Tuning
from slope_iree._cpu.code import Array, Code, Index, Int
from slope_iree._cpu.stages import in_turn
from slope_iree._drivers import stretch
from slope_iree._scalars import truth
from slope_loops.access import size_of
from slope_loops.building import copying
from slope_loops.stages import Fused, Stage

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
