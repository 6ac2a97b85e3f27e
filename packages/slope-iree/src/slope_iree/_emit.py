"""From a Program to an MLIR module.

StableHLO says what it can say for both static and dynamic shapes. Fused loops, packed products,
windows and control flow are in the dialects that IREE lowers StableHLO to: linalg, tensor and cf.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Program, Var, limits
from slope_iree import _control as control
from slope_iree import _scalars
from slope_iree._builder import Builder, Operand, element, listed, names, spelled, types
from slope_iree._fusion import Loop, fuse
from slope_iree._matmul import matmul
from slope_iree._scalars import Scalars, scalar_op

_REDUCERS = {
    p.reduce_sum: "add",
    p.reduce_prod: "multiply",
    p.reduce_max: "maximum",
    p.reduce_min: "minimum",
}
_COMBINERS = {"add": p.add, "mul": p.mul, "min": p.minimum, "max": p.maximum}
SUPPORTED = {
    *_scalars.SUPPORTED,
    *_REDUCERS,
    *(p.broadcast, p.iota, p.size_of, p.reshape, p.transpose, p.flip, p.concatenate),
    *(p.strided_slice, p.pad, p.unfold, p.gather, p.scatter, p.dot_general),
    *(p.barrier, p.cond, p.scan, p.while_loop),
}


def filled(items: Iterable[Any]) -> list[Any]:
    """Those with elements. Empty arrays never reach IREE."""
    return [item for item in items if 0 not in item.shape]


class _View(NamedTuple):
    """A broadcast of an array, a literal, an `iota` or a size, which a loop reads in place."""

    source: Operand | Literal | Equation
    axes: tuple[int, ...]


class _Body:
    """Writes the equations of one Program."""

    def __init__(
        self, builder: Builder, program: Program, args: Iterable[Operand], fused: bool
    ) -> None:
        self.b, self._fused = builder, fused
        self._operands: dict[Atom, Operand] = dict(zip(filled(program.inputs), args, strict=True))
        self._views: dict[Atom, _View] = {}
        for step in fuse(program):
            outs = self._loop(step) if isinstance(step, Loop) else self._equation(step)
            if outs:
                self._operands.update(
                    zip(filled(step.outputs), outs if fused else self._barrier(outs), strict=True)
                )
        self.results = list(map(self._operand, filled(program.outputs)))

    def _inner(self, program: Program, args: Iterable[Operand]) -> list[Operand]:
        return _Body(self.b, program, args, self._fused).results

    def _view(self, atom: Atom) -> _View:
        if isinstance(atom, Literal):
            return _View(atom, ())
        return self._views.get(atom) or _View(self._operands[atom], tuple(range(atom.ndim)))

    def _operand(self, atom: Atom) -> Operand:
        """The atom as a tensor. A view is written out anew for each use, so that IREE can fuse it."""
        if isinstance(atom, Literal):
            text = f"stablehlo.constant dense<{spelled(atom.number, atom.dtype)}> :"
            return self.b.tensor(text, (), atom.dtype)
        if atom in self._operands:
            return self._operands[atom]
        source = self._views[atom].source
        if isinstance(source, Literal):
            return self.b.full(atom.shape, source.number, atom.dtype)
        return self._loop(Loop([], [atom]))[0]

    def _loop(self, loop: Loop, table: Operand | None = None) -> list[Operand]:
        """A loop nest. With `table`, its one equation is a gather from that."""
        b, shape = self.b, loop.outputs[0].shape
        made = {equation.outputs[0] for equation in loop.equations}
        used = [atom for equation in loop.equations for atom in equation.inputs[bool(table) :]]
        views = {atom: self._view(atom) for atom in used or loop.outputs if atom not in made}
        arrays = {atom: view for atom, view in views.items() if isinstance(view.source, Operand)}
        inputs: Any = [(source, [f"d{axis}" for axis in axes]) for source, axes in arrays.values()]
        with b.generic(shape, inputs, loop.outputs) as (elements, results, yielded):
            scalars = dict(zip(arrays, elements, strict=True))
            for atom, (source, axes) in views.items():
                if isinstance(source, Literal):
                    scalars[atom] = b.constant(source.number, source.dtype)
                elif isinstance(source, Equation):
                    count = (
                        b.let(f"linalg.index {axes[0]} : index")
                        if axes
                        else b.index(source.params["size"])
                    )
                    scalars[atom] = b.let(
                        f"arith.index_cast {count} : index to {element(atom.dtype)}"
                    )
            for equation in loop.equations:
                args = [scalars[atom] for atom in equation.inputs[bool(table) :]]
                out = self._lookup(table, equation, args) if table else scalar_op(b, equation, args)
                scalars[equation.outputs[0]] = out
            yielded += [scalars[var] for var in loop.outputs]
        return results

    def _clamped(self, index: str, size: Any) -> str:
        """IREE does not check bounds, so an index out of range would crash the process."""
        b, ints = self.b, Scalars(self.b, slope.int64)
        last = b.let(f"arith.index_cast {b.index(size - 1)} : index to i64")
        return ints.apply(p.minimum, ints.apply(p.maximum, index, b.constant(0, slope.int64)), last)

    def _lookup(self, table: Operand, equation: Equation, indices: Sequence[str]) -> str:
        given = dict(zip(equation.params["axes"], indices, strict=True))
        rest = iter(range(equation.inputs[1].ndim, equation.outputs[0].ndim))
        places = [
            self.b.let(f"arith.index_cast {self._clamped(given[axis], size)} : i64 to index")
            if axis in given
            else self.b.let(f"linalg.index {next(rest)} : index")
            for axis, size in enumerate(table.shape)
        ]
        return self.b.let(f"tensor.extract {table.name}{listed(places)} : {table.type}")

    def _equation(self, equation: Equation) -> list[Operand]:
        b, primitive, params = self.b, equation.primitive, equation.params
        if not filled(equation.outputs):
            return []
        out = equation.outputs[0]
        if primitive in (p.iota, p.size_of):
            self._views[out] = _View(equation, (0,) * out.ndim)
            return []
        if primitive is p.broadcast:
            source, axes = self._view(equation.inputs[0])
            self._views[out] = _View(source, tuple(params["axes"][axis] for axis in axes))
            return []
        if primitive is p.gather:
            return self._loop(Loop([equation], [out]), self._operand(equation.inputs[0]))
        if primitive is p.cond:
            flag, *args = map(self._operand, filled(equation.inputs))
            return control.cond(b, self._inner, params, flag, args, filled(equation.outputs))
        if primitive in (p.scan, p.while_loop):
            parts = (
                list(map(self._operand, filled(part)))
                for part in p.sections(equation.inputs, params)
            )
            consts, init, xs = parts
            if primitive is p.while_loop:
                return control.while_loop(b, self._inner, params, consts, init)
            stacks = filled(equation.outputs)[len(init) :]
            return control.scan(b, self._inner, params, consts, init, xs, stacks)
        args = list(map(self._operand, filled(equation.inputs)))
        if "iree" in primitive.lowerings:
            text = primitive.lowerings["iree"](*args, result=types(equation.outputs), **params)
            return b.results(text, equation.outputs)
        if primitive is p.barrier:
            return self._barrier(args)
        return [self._array_op(equation, out, *args)]

    def _barrier(self, args: Sequence[Operand]) -> list[Operand]:
        return self.b.results(f"util.optimization_barrier {names(args)} : {types(args)}", args)

    def _array_op(self, equation: Equation, out: Var, x: Operand, *rest: Operand) -> Operand:
        b, primitive, params = self.b, equation.primitive, equation.params
        if primitive is p.reshape:
            return b.reshape(x, out.shape)
        if primitive is p.dot_general:
            return matmul(b, x, rest[0], params, out.shape)
        if primitive is p.scatter:
            return self._scatter(x, rest[0], rest[1], params["mode"])
        if primitive is p.unfold:
            axes = [f"d{axis + 1}" for axis in range(len(x.shape))]
            axes[params["axis"]] += f" * {params['step']} + d0 * {params['dilation']}"
            with b.generic(out.shape, [(x, axes)], [out]) as (elements, results, yielded):
                yielded += elements
            return results[0]
        if primitive is p.strided_slice:
            window = f"{b.mixed(params['starts'])} {b.mixed(out.shape)} {listed(params['steps'])}"
            text = f"tensor.extract_slice {x.name}{window} : {x.type} to"
        elif primitive is p.pad:
            window = f"{b.mixed(params['starts'])} {b.mixed(x.shape)} {listed(params['steps'])}"
            target = b.full(out.shape, params["fill"], out.dtype)
            text = f"tensor.insert_slice {x.name} into {target.name}{window} : {x.type} into"
        elif primitive is p.transpose:
            text = f"stablehlo.transpose {x.name}, dims = {listed(params['order'])} : ({x.type}) ->"
        elif primitive is p.flip:
            text = f"stablehlo.reverse {x.name}, dims = {listed(params['axes'])} :"
        elif primitive is p.concatenate:
            text = f"stablehlo.concatenate {names([x, *rest])}, dim = {params['axis']} : ({types([x, *rest])}) ->"
        else:
            low, high = limits(x.dtype)
            identity = {p.reduce_sum: 0, p.reduce_prod: 1, p.reduce_max: low, p.reduce_min: high}[
                primitive
            ]
            init = self._operand(Literal(identity, x.dtype))
            text = (
                f"stablehlo.reduce({x.name} init: {init.name}) applies stablehlo.{_REDUCERS[primitive]} "
                f"across dimensions = {listed(params['axes'])} : ({x.type}, {init.type}) ->"
            )
        return b.tensor(text, out.shape, out.dtype)

    def _scatter(self, x: Operand, updates: Operand, rows: Operand, mode: str) -> Operand:
        b, kind = self.b, element(x.dtype)
        with b.generic(rows.shape, [(rows, ["d0"])], [rows]) as (elements, results, yielded):
            yielded.append(self._clamped(elements[0], x.shape[0]))
        ins = [updates, results[0]]
        (out,) = b.results(
            "iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) "
            f"ins({names(ins)} : {types(ins)}) outs({x}) {{",
            [x],
        )
        new, old = b.fresh(), b.fresh()
        b.write(f"^bb0({new}: {kind}, {old}: {kind}):")
        with b.region(f"}} -> {x.type}"):
            value = new if mode == "set" else Scalars(b, x.dtype).apply(_COMBINERS[mode], old, new)
            b.write(f"iree_linalg_ext.yield {value} : {kind}")
        return out


def emit(program: Program, donations: Mapping[int, int], fused: bool = True) -> str:
    """A module whose `main` takes the inputs and then a buffer for each output but the donated.

    Without `fused`, a barrier follows every step, so that IREE compiles each on its own.
    """
    b, outputs = Builder(), filled(program.outputs)
    inputs = {var: Operand(b.fresh(), var.shape, var.dtype) for var in filled(program.inputs)}
    homes = {program.inputs[i]: program.outputs[o] for i, o in donations.items()}

    def holds(output: Atom | None) -> str:
        return "" if output is None else f" {{iree.abi.output = {outputs.index(output)} : index}}"

    parameters = [f"{x.name}: {x.type}{holds(homes.get(var))}" for var, x in inputs.items()]
    parameters += [
        f"{b.fresh()}: !hal.buffer{holds(var)}" for var in outputs if var not in homes.values()
    ]
    for name, (position, axis) in program.symbols.items():
        x = inputs[program.inputs[position]]
        b.symbols[name] = b.let(f"tensor.dim {x.name}, {b.index(axis)} : {x.type}")
    results = _Body(b, program, inputs.values(), fused).results
    b.write(f"return {names(results)} : {types(results)}")
    header = "func.func @main(\n    " + ",\n    ".join(parameters) + f"\n) -> ({types(results)}) {{"
    return "\n".join([header, *b.lines, "}", ""])
