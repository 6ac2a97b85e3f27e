"""Passes from Program to Program. Each takes time in proportion to the Program's length."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import compress
from typing import Any

from slope._base.dispatch import Params, Primitive, Values
from slope._base.sizes import Extent, Size
from slope._base.static import static_key
from slope._base.values import Literal, Value
from slope._program.ir import Atom, Equation, Program, Var
from slope._program.staging import Rule, note_channels, specs_of, stage_closed


@contextmanager
def _uncollected() -> Iterator[None]:
    """Pause the cycle collector, which would go over a long Program again and again as it grows."""
    if not gc.isenabled():  # whoever paused it resumes it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _inside(equation: Equation, fn: Callable[[Program], Program]) -> Equation:
    """The equation with `fn` applied to each of its sub-programs."""
    if not equation.primitive.multiple:
        return equation
    inner = {name: fn(program) for name, program in equation.programs.items()}
    return equation._replace(params={**equation.params, **inner})


def _replay(equation: Equation, args: list[Value]) -> Any:
    """Apply an equation again, and keep the hint on its result."""
    primitive = equation.primitive
    result = primitive.bind(args, equation.params)
    if not primitive.multiple and (channels := equation.outputs[0].channels) is not None:
        note_channels(result, primitive, args, channels)
    return result


@_uncollected()
def rewrite(program: Program, rule: Rule) -> Program:
    """Offer every application to `rule(primitive, operands, params)`, in sub-programs too.

    The rule applies other primitives and returns the result, or returns None to keep the
    original. What it applies is offered to it in turn. `made_by` looks at an operand's origin.
    """
    hinted = any(x.channels is not None for eq in program.equations for x in eq.outputs)
    specs, apply = specs_of(program.inputs), _replay if hinted else None
    replayed = stage_closed(lambda *args: program.evaluate(args, apply), specs, rule)
    equations = [_inside(eq, lambda inner: rewrite(inner, rule)) for eq in replayed.equations]
    return Program(replayed.inputs, equations, replayed.outputs)


def inline(program: Program) -> Program:
    """Replace calls by their bodies. Checkpoints and custom rules go too, so do this last."""

    def rule(primitive: Primitive, args: Values, params: Params) -> Any:
        return primitive.simplify(args, params) if primitive.multiple else None

    return rewrite(program, rule)


def simplify(program: Program) -> Program:
    """Inline, and apply each primitive's own exact simplifications."""
    return rewrite(program, lambda primitive, args, params: primitive.simplify(args, params))


def needed_for(program: Program, outputs: Iterable[Atom], effects: bool = False) -> list[Equation]:
    """The equations that the given values depend on, and with `effects` those that have one."""
    live, kept = set(outputs), []
    for equation in reversed(program.equations):
        used = [var in live for var in equation.outputs]
        if any(used) or (effects and equation.primitive.multiple and equation.effectful):
            kept.append(equation if all(used) else _fewer_outputs(equation, used))
            live.update(equation.inputs)
    return kept[::-1]


def _fewer_outputs(equation: Equation, used: list[bool]) -> Equation:
    """Stop a branch or a loop from computing results that nothing reads, other than a carry."""
    if not getattr(equation.primitive, "prunable", False):
        return equation
    carries = equation.params.get("carries", 0)
    keep = [True] * carries + used[carries:]
    equation = _inside(
        equation, lambda p: Program(p.inputs, p.equations, compress(p.outputs, keep))
    )
    return equation._replace(outputs=tuple(compress(equation.outputs, keep)))


def remove_dead_code(program: Program) -> Program:
    """Drop what neither reaches an output nor has an effect."""
    kept = needed_for(program, program.outputs, effects=True)
    return Program(program.inputs, [_inside(eq, remove_dead_code) for eq in kept], program.outputs)


def _repeats(equation: Equation) -> bool:
    inner = (p for program in equation.programs.values() for p in program.primitives)
    return equation.primitive.repeats or any(p.repeats for p in inner)


@_uncollected()
def merge_duplicates(program: Program) -> Program:
    """Compute each common subexpression once."""
    renamed: dict[Atom, Atom] = {}
    seen: dict[Hashable, Equation] = {}
    for equation in program.equations:
        inputs = tuple([renamed.get(atom, atom) for atom in equation.inputs])
        operands = [(a.dtype, repr(a.number)) if isinstance(a, Literal) else a for a in inputs]
        settings = static_key(equation.params) if equation.params else None
        hint = equation.outputs[0].channels if equation.outputs else None
        key: Hashable = equation.primitive, settings, hint, *operands
        if equation.primitive.multiple and _repeats(equation):
            key = len(seen)
        if key in seen:
            renamed.update(zip(equation.outputs, seen[key].outputs, strict=True))
        else:
            seen[key] = _inside(equation._replace(inputs=inputs), merge_duplicates)
    return Program(program.inputs, seen.values(), [renamed.get(a, a) for a in program.outputs])


@_uncollected()
def tidy(program: Program) -> Program:
    """`merge_duplicates`, then `remove_dead_code`."""
    return remove_dead_code(merge_duplicates(program))


@_uncollected()
def specialise(program: Program, sizes: Mapping[str, Extent]) -> Program:
    """Replace symbols by the given sizes."""
    renamed: dict[Var, Var] = {}

    def fixed(item: Any) -> Any:
        if isinstance(item, Size):
            return item.substitute(sizes)
        if isinstance(item, Var):
            if item not in renamed:
                renamed[item] = Var(fixed(item.shape), item.dtype, item.channels)
            return renamed[item]
        if isinstance(item, Program):
            return specialise(item, sizes)
        return tuple(map(fixed, item)) if type(item) is tuple else item

    equations = [
        Equation(op, fixed(inputs), {k: fixed(v) for k, v in params.items()}, fixed(outs), source)
        for op, inputs, params, outs, source in program.equations
    ]
    return Program(fixed(program.inputs), equations, fixed(program.outputs))


def symbol_values(program: Program, args: Iterable[Value]) -> dict[str, Extent]:
    """The size that each of a Program's symbols has for these operands."""
    shapes = [arg.shape for arg in args]
    return {name: shapes[position][axis] for name, (position, axis) in program.symbols.items()}
