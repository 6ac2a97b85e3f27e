"""A Program as text and as a graph."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from slope._base.values import Literal

if TYPE_CHECKING:
    from slope._program.ir import Atom, Equation, Program, Var


class _Names:
    """Gives variables the names v0, v1, ... in order of definition."""

    def __init__(self) -> None:
        self._names: dict[Var, str] = {}
        self.fresh = map("v{}".format, itertools.count()).__next__

    def define(self, var: Var) -> str:
        self._names[var] = self.fresh()
        return f"{self._names[var]}: {var.spec}"

    def __call__(self, atom: Atom) -> str:
        return repr(atom.number) if isinstance(atom, Literal) else self._names.get(atom, "?")


def _settings(equation: Equation) -> list[str]:
    return [
        f"{key}={value!r}" if isinstance(value, str) else f"{key}={value}"
        for key, value in equation.params.items()
        if not callable(value) or isinstance(value, type)
    ]


def as_text(program: Program) -> str:
    """Python-like text, with each sub-program indented under its equation."""
    name = _Names()
    lines: list[str] = []

    def write(program: Program, title: str, indent: str) -> None:
        lines.append(f"{indent}{title}({', '.join(map(name.define, program.inputs))}):")
        for equation in program.equations:
            operands = ", ".join([*map(name, equation.inputs), *_settings(equation)])
            targets = ", ".join(map(name.define, equation.outputs))
            lines.append(
                f"{indent}  {targets}{' = ' * bool(targets)}{equation.primitive}({operands})"
            )
            for key, inner in equation.programs.items():
                write(inner, key, indent + "    ")
        lines.append(f"{indent}  return {', '.join(map(name, program.outputs))}".rstrip())

    write(program, "program", "")
    return "\n".join(lines)


def _quoted(*rows: str) -> str:
    escaped = (row.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ") for row in rows)
    return '"' + "\\n".join(escaped) + '"'


def as_dot(program: Program) -> str:
    """DOT source with a node per equation and a cluster per sub-program."""
    fresh = _Names().fresh
    lines = ["digraph program {", "node [shape=box, fontname=monospace];"]

    def node(rows: list[str], style: str = "") -> str:
        lines.append(f"{(name := fresh())} [label={_quoted(*rows)}{style}];")
        return name

    def draw(program: Program) -> list[str]:
        oval = ", shape=oval"
        makers = {v: node([f"input {i}", str(v.spec)], oval) for i, v in enumerate(program.inputs)}

        def connect(atom: Atom, target: str) -> None:
            if isinstance(atom, Literal):
                lines.append(f"{node([repr(atom.number)], ', shape=plain')} -> {target};")
            else:
                lines.append(f"{makers[atom]} -> {target};")

        for equation in program.equations:
            specs = [str(var.spec) for var in equation.outputs]
            name = node([equation.primitive.name, *_settings(equation), *specs])
            for atom in equation.inputs:
                connect(atom, name)
            makers.update(dict.fromkeys(equation.outputs, name))
            for key, inner in equation.programs.items():
                lines.append(f"subgraph cluster_{fresh()} {{ label={_quoted(key)};")
                ends = draw(inner)
                lines.extend(["}", *(f"{end} -> {name} [style=dashed];" for end in ends)])
        ends = [node([f"output {i}"], oval) for i in range(len(program.outputs))]
        for atom, end in zip(program.outputs, ends, strict=True):
            connect(atom, end)
        return ends

    draw(program)
    return "\n".join([*lines, "}"])
