"""From a Program to the source of a Python function."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import slope
from slope import primitives as p
from slope.backend import Atom, Equation, Program, Size, Var
from slope_numpy._host import run_lowering
from slope_numpy._table import FUNCTIONS, KERNELS, OPERATORS, UFUNCS

# Primitives whose result never shares memory with an operand.
_FRESH = {
    *(*UFUNCS, p.div, p.relu, p.erf, p.sigmoid, p.pad, p.concatenate),
    *(p.dot_general, p.conv, p.conv_input, p.reduce_sum, p.reduce_max, p.reduce_min),
}
_WORTH_REUSING = 4096  # elements; for fewer, writing in place saves nothing


def _dtype(dtype: slope.DType) -> str:
    return f"{'ml_dtypes' if dtype is slope.bfloat16 else 'np'}.{dtype.name}"


def _number(number: Any) -> str:
    if isinstance(number, complex):
        return f"complex({_number(number.real)}, {_number(number.imag)})"
    if isinstance(number, float) and not math.isfinite(number):
        return f"{'-' if math.copysign(1, number) < 0 else ''}np.{abs(number)}"
    return repr(number)


class Source:
    """`text` defines `run`. `objects` are the things that it names and that have no spelling."""

    def __init__(self, program: Program, extra_parameters: Sequence[str] = ()) -> None:
        self.objects: dict[str, Any] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._names: dict[Var, str] = {}
        self._counter = itertools.count()
        self._constants: dict[str, str] = {}
        # Users' names for sizes never reach the source.
        self._symbols = {name: Size.symbol(f"n{i}") for i, name in enumerate(program.symbols)}

        parameters = self._define(program.inputs)
        for name, (position, axis) in program.symbols.items():
            self._write(f"{self._symbols[name]} = {parameters[position]}.shape[{axis}]")
        self._write(f"return [{', '.join(self._body(program))}]")
        header = [f"{name} = {spelling}" for spelling, name in self._constants.items()]
        signature = f"def run({', '.join([*parameters, *extra_parameters])}):"
        self.text = "\n".join([*header, *[""] * bool(header), signature, *self._lines, ""])

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def _fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._counter)}"

    def _define(self, variables: Iterable[Var]) -> list[str]:
        return [self._names.setdefault(var, self._fresh()) for var in variables]

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Var):
            return self._names[atom]
        spelling = f"np.array({_number(atom.number)}, {_dtype(atom.dtype)})"
        return self._constants.setdefault(spelling, f"c{len(self._constants)}")

    def _object(self, item: Any) -> str:
        self.objects[name := self._fresh("external")] = item
        return name

    def _param(self, value: Any) -> str:
        if isinstance(value, Size):
            return repr(value.substitute(self._symbols))
        if isinstance(value, slope.DType):
            return _dtype(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self._param, value))}{',' * (len(value) == 1)})"
        if isinstance(value, type):
            return value.__name__ if value.__module__ == "builtins" else self._object(value)
        return _number(value)

    def _body(self, program: Program, args: Sequence[str] | None = None) -> list[str]:
        """Write the equations and return the names of the results."""
        if args is not None:
            self._names.update(zip(program.inputs, args, strict=True))
        inputs = set(program.inputs)
        owned: set[Atom] = set()  # arrays made here that no other variable views
        for equation, dying in zip(program.equations, program.last_uses, strict=True):
            primitive = equation.primitive
            if primitive is p.cond:
                self._cond(equation)
            elif primitive in (p.scan, p.while_loop):
                self._loop(equation)
            else:
                self._simple(equation, [var for var in dying if var in owned])
            if primitive in _FRESH:
                owned.update(equation.outputs)
            else:
                owned.difference_update(equation.inputs)
            if dead := [self._names[var] for var in dying if var not in inputs]:
                self._write(f"del {', '.join(dead)}")
        return list(map(self._atom, program.outputs))

    def _simple(self, equation: Equation, spare: list[Var]) -> None:
        primitive, params = equation.primitive, equation.params
        args, targets = list(map(self._atom, equation.inputs)), self._define(equation.outputs)
        ufunc = UFUNCS.get(primitive)
        if primitive is p.div and equation.outputs[0].dtype.kind in "fc":
            ufunc = "divide"
        reusable = [
            var for var in spare if ufunc and var.spec == equation.outputs[0].spec and _large(var)
        ]
        if reusable:
            call = f"np.{ufunc}({', '.join(args)}, out={self._names[reusable[0]]})"
        elif primitive in OPERATORS or ufunc == "divide":
            call = OPERATORS.get(primitive, "{} / {}").format(*args)  # type: ignore[call-overload]
        elif primitive is p.barrier:
            call = ", ".join(args) + ","
        elif primitive in FUNCTIONS:
            call = (
                f"{FUNCTIONS[primitive]}({', '.join([*args, *map(self._param, params.values())])})"
            )
        elif primitive in KERNELS:
            keywords = [f"{key}={self._param(value)}" for key, value in params.items()]
            call = f"{KERNELS[primitive]}({', '.join(args + keywords)})"
        else:
            kernel = self._object(functools.partial(run_lowering, primitive, params))
            call = f"{kernel}({', '.join(args)})"
        if not targets:
            self._write(call)
            return
        types = ", ".join(self._type(var) for var in equation.outputs)
        self._write(f"{', '.join(targets)}{',' * primitive.multiple} = {call}  # {types}")

    def _type(self, var: Var) -> str:
        return f"{var.dtype}[{', '.join(map(self._param, var.shape))}]"

    def _assign(self, targets: Sequence[str], values: Sequence[str]) -> None:
        self._write(f"{', '.join(targets)} = {', '.join(values)}" if targets else "pass")

    def _cond(self, equation: Equation) -> None:
        flag, *args = map(self._atom, equation.inputs)
        targets = self._define(equation.outputs)
        for header, side in ((f"if {flag}:", "if_true"), ("else:", "if_false")):
            self._write(header)
            self._depth += 1
            self._assign(targets, self._body(equation.params[side], args))
            self._depth -= 1

    def _loop(self, equation: Equation) -> None:
        params = equation.params
        consts, init, xs = p.sections(list(map(self._atom, equation.inputs)), params)
        targets, n, step = self._define(equation.outputs), len(init), self._fresh("i")
        self._assign(targets[:n], init)
        for name, var in zip(targets[n:], equation.outputs[n:], strict=True):
            self._write(f"{name} = np.empty({self._param(var.shape)}, {_dtype(var.dtype)})")
        if equation.primitive is p.while_loop:
            self._write(f"while {targets[0]}:")
        else:
            steps = f"range({self._param(params['length'])})"
            self._write(f"for {step} in {f'reversed({steps})' if params['reverse'] else steps}:")
        self._depth += 1
        outs = self._body(params["body"], [*consts, *targets[:n], *(f"{x}[{step}]" for x in xs)])
        for name, row in zip(targets[n:], outs[n:], strict=True):
            self._write(f"{name}[{step}] = {row}")
        self._assign(targets[:n], outs[:n])
        self._depth -= 1


def _large(var: Var) -> bool:
    return any(isinstance(n, Size) for n in var.shape) or math.prod(var.shape) >= _WORTH_REUSING
