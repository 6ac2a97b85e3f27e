"""A Program as one C function, `run`, which is given a table with the address of every array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slope import primitives as p
from slope.backend import Atom, Equation, Literal, Program, numel
from slope_c._loops import LOOPS, PRELUDE, ctype

_COPIES = (p.reshape, p.bitcast, p.barrier)
SUPPORTED = {*LOOPS, *_COPIES, p.cond, p.while_loop}


class Source:
    """`text` is the C. `atoms` has the array of each slot, inputs first; `results` are slots."""

    def __init__(self, program: Program) -> None:
        self.atoms: list[Atom] = []
        self._functions: dict[str, str] = {}  # names by definition, so equal loops share one
        self._lines: list[str] = []
        self.results = self._program(program, self._slots(program.inputs))
        functions = [f"static void {name}{text}" for text, name in self._functions.items()]
        self.text = "\n".join([PRELUDE, *functions, "void run(void **m) {", *self._lines, "}\n"])

    def _slots(self, atoms: Sequence[Atom]) -> list[int]:
        self.atoms += atoms
        return list(range(len(self.atoms) - len(atoms), len(self.atoms)))

    def _copy(self, targets: Sequence[int], sources: Sequence[int]) -> None:
        for target, source in zip(targets, sources, strict=True):
            atom = self.atoms[target]
            size = f"{numel(atom.shape)} * sizeof({ctype(atom.dtype)})"
            self._lines.append(f"  memcpy(m[{target}], m[{source}], {size});")

    def _program(self, program: Program, inputs: Sequence[int]) -> list[int]:
        slots: dict[Any, int] = dict(zip(program.inputs, inputs, strict=True))

        def read(atoms: Sequence[Atom]) -> list[int]:
            return [self._slots([x])[0] if isinstance(x, Literal) else slots[x] for x in atoms]

        for equation in program.equations:
            outs = self._slots(equation.outputs)
            self._equation(equation, outs, read(equation.inputs))
            slots.update(zip(equation.outputs, outs, strict=True))
        return read(program.outputs)

    def _equation(self, equation: Equation, outs: list[int], args: list[int]) -> None:
        primitive, params, write = equation.primitive, equation.params, self._lines.append
        if primitive in _COPIES:
            self._copy(outs, args)
        elif primitive is p.cond:
            write(f"  if (*(bool *)m[{args[0]}]) {{")
            self._copy(outs, self._program(params["if_true"], args[1:]))
            write("  } else {")
            self._copy(outs, self._program(params["if_false"], args[1:]))
            write("  }")
        elif primitive is p.while_loop:
            consts, spare = args[: params["consts"]], self._slots(equation.outputs)
            self._copy(outs, args[len(consts) :])
            write(f"  while (*(bool *)m[{outs[0]}]) {{")
            self._copy(spare, self._program(params["body"], consts + outs))
            self._copy(outs, spare)  # in two moves, since the body may swap parts of the carry
            write("  }")
        else:
            (out,), operands = equation.outputs, equation.inputs
            pointers = "".join(f", const {ctype(x.dtype)} *x{n}" for n, x in enumerate(operands))
            body = LOOPS[primitive](out, *operands, **params)
            text = f"({ctype(out.dtype)} *out{pointers}) {{\n{body}}}"
            name = self._functions.setdefault(text, f"{primitive.name}_{len(self._functions)}")
            write(f"  {name}({', '.join(f'm[{slot}]' for slot in outs + args)});")
