"""Writes a nest that calls long functions, as one loop over vectors."""

from __future__ import annotations

from collections.abc import Mapping

from slope import primitives as p
from slope.backend import Equation, Extent, Program, Var
from slope_halide._codegen.source import SPECIAL, origins
from slope_halide._ir import scalars
from slope_halide._ir.code import Array, Code, Operand
from slope_halide._ir.nests import Point
from slope_halide._schedule import Lanes
from slope_loops.nests import Nest, loads_in


def _has_halves(equation: Equation) -> bool:
    return any(scalars.is_half(x.dtype) for x in (*equation.inputs, *equation.outputs))


def can_write(equation: Equation) -> bool:
    """Whether such a nest may compute it. Halide's forms of the special functions are quicker."""
    if equation.primitive is p.apply_each:
        body: Program = equation.params["function"].body
        return not body.derived("has halves", lambda: any(map(_has_halves, body.equations)))
    return equation.primitive not in SPECIAL and not _has_halves(equation)


def write(
    code: Code,
    nest: Nest,
    arrays: Mapping[Var, str],
    lanes: int,
    count: Operand,
    moving: Mapping[Var, str],
) -> None:
    """`arrays` has the address of each array, and `moving` that of its element at the first point.

    A last vector that is not whole passes through spare memory.
    """
    point, loads = Point(code, arrays, {}), loads_in(nest.nodes)
    point.compute(load for load in loads if not load.index.terms)
    with code.in_lanes(lanes):
        point.known = {x: code.spread(y, scalars.type_of(x.dtype)) for x, y in point.known.items()}
    read = {load: load.array for load in loads if load.index.terms}
    spares = {x: code.spare(lanes * x.dtype.itemsize) for x in (*read.values(), *nest.results)}
    with code.counting(code.op("udiv", code.op("add", count, lanes - 1), lanes)) as number:
        first = code.op("mul", number, lanes)
        is_last = code.op("icmp ult", left := code.op("sub", count, first), lanes)
        homes = {x: code.at(moving[x], first, f"i{x.dtype.itemsize * 8}") for x in spares}
        places = {x: code.select(is_last, spares[x], homes[x], "ptr") for x in spares}
        with code.when(is_last):
            for x in read.values():
                code.copy(homes[x], spares[x], code.op("mul", left, x.dtype.itemsize))
        with code.in_lanes(lanes):
            point.known |= {y: scalars.load(code, places[x], 0, x.dtype) for y, x in read.items()}
            point.compute(nest.results.values())
            for x, node in nest.results.items():
                scalars.store(code, places[x], 0, point.known[node], x.dtype)
        with code.when(is_last):
            for x in nest.results:
                code.copy(spares[x], homes[x], code.op("mul", left, x.dtype.itemsize))


def kernel(nest: Nest, schedule: Lanes) -> tuple[str, list[Extent]]:
    """Its source, and the symbolic sizes that it takes before its arrays."""
    code, passed = Code(), origins(nest)
    names = {x: f"%a{i}" for i, x in enumerate(passed)}
    arrays, moving = {}, {}
    for x, (offset, step) in passed.items():
        name, kind = names[schedule.replaced.get(x, x)], f"i{x.dtype.itemsize * 8}"
        arrays[x] = code.at(name, code.size(-offset), kind)
        moving[x] = name if step != 0 else code.at(name, "%start", kind)
    write(code, nest, arrays, schedule.width, "%count", moving)
    return code.source([Array(name) for name in names.values()], is_final=True), code.sizes
