"""Chooses the ranges from which an export's check draws its inputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from slope._base import dtypes
from slope._export.oracle import term_operands
from slope._program.ir import Atom, Program, Var
from slope._program.passes import needed_for

_SMALL = 8  # above any integer that is not checked, which may count a loop's passes
_LARGE = 1024  # above any that is, at first
_FAINT = 2**-8  # the scale of an accumulator, which must not drown the gradient that is added to it
_NEED_POSITIVE = frozenset({"sqrt", "log", "log2", "log10", "log1p", "pow"})
_KEEP_POSITIVE = frozenset(  # as does every view
    {"add", "mul", "div", "cast", "copy", "stop_gradient", "maximum", "minimum", "select"}
    | {"concatenate", "pad", "gather"}
)


class Range(NamedTuple):
    """From `low` up to `high`, which is left out."""

    low: float
    high: float

    def halved(self) -> Range:
        """The lower half of a range of integers, which has one at least."""
        return Range(self.low, max(self.high // 2, self.low + 1))


def sources(program: Program, atoms: Iterable[Atom]) -> set[Atom]:
    """Every value that these depend on."""
    atoms = set(atoms)
    return atoms.union(*(equation.inputs for equation in needed_for(program, atoms)))


def _under_roots(program: Program) -> set[Atom]:
    """The values whose signs reach a root or a logarithm, as a variance's or Adam's moment's do."""
    found: set[Atom] = set()
    for equation in reversed(program.equations):
        name, inputs = equation.primitive.name, equation.inputs
        keeps = name in _KEEP_POSITIVE or equation.primitive.traits.view is not None
        if name in _NEED_POSITIVE:
            found.add(inputs[0])
        elif keeps and equation.outputs[0] in found:
            found.update(() if name == "mul" and inputs[0] is inputs[1] else inputs)
    return found


def _accumulators(program: Program, parameters: Collection[Var]) -> set[Var]:
    """Those that are only updated element by element, as an optimiser's state is."""
    mixing = (eq for eq in program.equations if eq.programs or term_operands(eq.primitive))
    mixed = sources(program, (x for equation in mixing for x in equation.inputs))
    returned = {x.spec for x in program.outputs}
    return {x for x in parameters if mixed and x not in mixed and x.shape and x.spec in returned}


def candidates(
    program: Program, inputs: Collection[Var], parameters: Collection[Var]
) -> Iterator[dict[Var, Range]]:
    """Ranges for the inputs, from those that try the most to those that the most functions take.

    The `parameters` are scaled as a layer's weights are, so that a deep model does not saturate.
    """
    guards = (equation for equation in program.equations if equation.effectful)
    checked = sources(program, (x for equation in guards for x in equation.inputs))
    positive, fractions = _under_roots(program), Range(0.125, 0.875)
    faint = _accumulators(program, parameters)

    def choice(x: Var, floats: Range, least: int) -> Range:
        if x.dtype.kind == "b":
            return Range(least, 2)
        if x.dtype.kind in "ui":
            if x in checked:
                return Range(least, min(_LARGE, dtypes.limits(x.dtype)[1] + 1))
            return Range(least if x.shape else _SMALL // 2, _SMALL)
        scale = _FAINT if x in faint else 1
        if floats.low < 0 and (x in positive or not x.shape):  # a scalar is often a rate
            floats = fractions
        elif x in parameters:
            scale /= math.sqrt(math.prod(map(int, x.shape[1:])) or 1)
        return Range(floats.low * scale, floats.high * scale)

    for floats, least in (Range(-1, 1), 0), (fractions, 0), (Range(1.125, 1.875), 1):
        yield {x: choice(x, floats, least) for x in inputs}
