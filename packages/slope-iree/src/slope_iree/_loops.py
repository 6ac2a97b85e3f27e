"""Loop nests: fused elementwise equations, gathers, and the broadcasts that they read in place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Extent, Literal, Shape, Var, numel
from slope_iree._builder import Builder, Operand, element, listed, spelled
from slope_iree._scalars import Scalars, scalar_op
from slope_loops.partition import Group


class _View(NamedTuple):
    """A broadcast of an array, a literal, an `iota` or a size."""

    source: Operand | Literal | Equation
    axes: tuple[int, ...]


def clamped(b: Builder, index: str, size: Extent) -> str:
    """IREE does not check bounds, so an index out of range would crash the process."""
    ints, last = (
        Scalars(b, slope.int64),
        b.let(f"arith.index_cast {b.index(size - 1)} : index to i64"),
    )
    return ints.apply(p.minimum, ints.apply(p.maximum, index, b.constant(0, slope.int64)), last)


def hidden(b: Builder, x: Operand) -> Operand:
    """A copy that IREE cannot remove."""
    x = b.here(x)
    with b.generic(x.shape, [(x, range(len(x.shape)))], [x]) as (elements, results, yielded):
        yielded.append(b.opaque(elements[0], x.dtype))
    return results[0]


class Scope:
    """What stands for each variable of one Program."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._views: dict[Atom, _View] = {}
        self._operands: dict[Atom, Operand] = {}

    def define(self, variables: Iterable[Var], operands: Iterable[Operand]) -> None:
        """Record the tensors that hold these variables."""
        self._operands.update(zip(variables, operands, strict=True))

    def define_view(self, equation: Equation) -> None:
        """Record a `broadcast`, an `iota` or a `size_of`. It takes no memory yet."""
        (out,) = equation.outputs
        if equation.primitive is p.broadcast:
            source, axes = self._view(equation.inputs[0])
            self._views[out] = _View(source, tuple(equation.params["axes"][axis] for axis in axes))
        else:
            self._views[out] = _View(equation, (0,) * out.ndim)

    def _view(self, atom: Atom) -> _View:
        if isinstance(atom, Literal):
            return _View(atom, ())
        return self._views.get(atom) or _View(self._operands[atom], tuple(range(atom.ndim)))

    def operand(self, atom: Atom) -> Operand:
        """The atom as a tensor. A view is written anew for each use, so that IREE can fuse it."""
        if isinstance(atom, Literal):
            text = f"stablehlo.constant dense<{spelled(atom.number, atom.dtype)}> :"
            return self._b.tensor(text, (), atom.dtype)
        if atom in self._operands:
            return self._b.here(self._operands[atom])
        source = self._views[atom].source
        if isinstance(source, Literal):
            return self._b.full(atom.shape, source.number, atom.dtype)
        return self.loop(Group([], [atom]))[0]

    def passed(self, atom: Atom) -> Operand:
        """The atom for a jump or another block, which needs no tensor of this one."""
        return self._operands.get(atom) or self.operand(atom)

    def loop(self, loop: Group, alone: bool = False, table: Operand | None = None) -> list[Operand]:
        """Write a loop nest, with `alone` as a kernel. With `table`, it is one gather from that."""
        b, shape, skip = self._b, loop.outputs[0].shape, 0 if table is None else 1
        made = {equation.outputs[0] for equation in loop.equations}
        used = [atom for equation in loop.equations for atom in equation.inputs[skip:]]
        views = {atom: self._view(atom) for atom in used or loop.outputs if atom not in made}
        arrays = {
            atom: (b.here(x), axes) for atom, (x, axes) in views.items() if isinstance(x, Operand)
        }

        def nest(shape: Shape) -> list[Operand]:
            with b.generic(shape, list(arrays.values()), loop.outputs) as (elements, outs, yielded):
                scalars = dict(zip(arrays, elements, strict=True))
                scalars |= {a: self._computed(v, a) for a, v in views.items() if a not in arrays}
                for equation in loop.equations:
                    args = [scalars[atom] for atom in equation.inputs[skip:]]
                    primitive, inputs, _, (out,), _ = equation
                    scalars[out] = (
                        self._lookup(table, equation, args)
                        if table
                        else scalar_op(b, primitive, inputs, args, out.dtype)
                    )
                # If IREE finds two results of a kernel equal, it gives the first result for both.
                kinds = [element(var.dtype) for var in loop.outputs]
                for i, var in enumerate(loop.outputs):
                    repeats = kinds[i] in kinds[:i]
                    yielded.append(b.opaque(scalars[var], var.dtype) if repeats else scalars[var])
            return outs

        if not alone:
            return nest(shape)
        # IREE merges the axes only of the kernels that it forms itself, and one axis is faster.
        flat, shaped = shape, [atom for atom, view in views.items() if view.axes]
        whole = all(atom in arrays and len(arrays[atom][1]) == len(shape) for atom in shaped)
        if len(shape) > 1 and whole and table is None:
            flat = (numel(shape),)
            arrays |= {atom: (b.reshape(arrays[atom][0], flat), (0,)) for atom in shaped}
        specs = [slope.TensorSpec(flat, var.dtype) for var in loop.outputs]
        return [b.reshape(out, shape) for out in b.kernel(specs, lambda: nest(flat))]

    def _computed(self, view: _View, atom: Atom) -> str:
        """An element of a view that reads no memory."""
        b, (source, axes) = self._b, view
        if isinstance(source, Literal):
            return b.constant(source.number, source.dtype)
        assert isinstance(source, Equation)
        count = b.let(f"linalg.index {axes[0]} : index") if axes else b.index(source.params["size"])
        return b.let(f"arith.index_cast {count} : index to {element(atom.dtype)}")

    def _lookup(self, table: Operand, gather: Equation, indices: Sequence[str]) -> str:
        b, given = self._b, dict(zip(gather.params["axes"], indices, strict=True))
        rest = iter(range(gather.inputs[1].ndim, gather.outputs[0].ndim))
        places = [
            b.let(f"arith.index_cast {clamped(b, given[axis], size)} : i64 to index")
            if axis in given
            else b.let(f"linalg.index {next(rest)} : index")
            for axis, size in enumerate(table.shape)
        ]
        return b.let(f"tensor.extract {table.name}{listed(places)} : {table.type}")
