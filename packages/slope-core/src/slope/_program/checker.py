"""The type checker."""

from __future__ import annotations

from slope._base.values import Literal, TensorSpec
from slope._program.ir import Atom, Program, Var
from slope.errors import ProgramError, SlopeError


def check_program(program: Program) -> None:
    """Raise `ProgramError` unless each variable is defined once, before use, and well typed."""
    defined: set[Var] = set()

    def define(variables: tuple[Var, ...], where: str) -> None:
        for var in variables:
            if var in defined:
                raise ProgramError(f"{where} defines a variable that is defined already.")
            defined.add(var)

    def use(atoms: tuple[Atom, ...], where: str) -> None:
        if not all(isinstance(atom, Literal) or atom in defined for atom in atoms):
            raise ProgramError(f"{where} uses a variable that is not defined before it.")

    define(program.inputs, "the input list")
    for number, equation in enumerate(program.equations):
        primitive = equation.primitive
        where = f"equation {number} ({primitive})"
        use(equation.inputs, where)
        for inner in equation.programs.values():
            check_program(inner)
        try:
            inferred = primitive.infer(*equation.inputs, **equation.params)
        except (SlopeError, TypeError) as error:
            raise ProgramError(f"{where} is ill typed: {error}") from error
        specs = [TensorSpec(*spec) for spec in (inferred if primitive.multiple else [inferred])]
        declared = [var.spec for var in equation.outputs]
        if specs != declared:
            raise ProgramError(
                f"{where} gives {', '.join(map(str, specs))}, but is declared to give "
                f"{', '.join(map(str, declared))}."
            )
        define(equation.outputs, where)
    use(program.outputs, "the output list")
