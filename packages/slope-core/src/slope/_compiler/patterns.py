"""From the Programs of a function at several shapes, one with symbolic sizes that stands for all.

The function is not run again. Numbers that differ between the Programs become expressions, which
are guesses. That is safe, because the result serves a Program only if every number comes out right.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from slope._base.dispatch import Params, Values, located
from slope._base.sizes import Extent, Size, at_sizes
from slope._base.static import static_key
from slope._base.values import Literal, TensorSpec, Value
from slope._control.branch import branch, cond
from slope._control.loops import Loop, sections
from slope._primitives.markers import check
from slope._primitives.shape import strided_slice
from slope._program.ir import Atom, Equation, Program
from slope._program.staging import stage_closed
from slope.errors import ShapeError

Samples = tuple[int, ...]  # one number, as each Program has it


class Outline:
    """A Program as its `form`, and the numbers, literals and checks that fill that in, in order."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.numbers = [size for x in program.inputs for size in x.shape]
        self.literals: list[Literal] = []
        self.checks: list[Params] = []
        # Ops treat the sizes 0 and 1 unlike any other.
        self.form = tuple([min(size, 2) for size in self.numbers]), self._program(program)

    def _program(self, program: Program) -> Hashable:
        names: dict[Atom, int] = {x: i for i, x in enumerate(program.inputs)}
        form: list[Any] = [(x.ndim, x.dtype) for x in program.inputs]

        def named(x: Atom) -> Hashable:
            if not isinstance(x, Literal):
                return names[x]
            self.literals.append(x)
            return x.dtype

        for primitive, inputs, params, outputs, _ in program.equations:
            form += primitive, *map(named, inputs)
            if primitive is check:
                self.checks.append(params)
            else:
                form += [(name, self._setting(value)) for name, value in params.items()]
            names.update(zip(outputs, itertools.count(len(names))))
        return *form, *map(named, program.outputs)

    def _setting(self, value: Any) -> Hashable:
        if type(value) is int:
            self.numbers.append(value)
            return int
        if type(value) is tuple:
            return tuple(map(self._setting, value))
        return self._program(value) if isinstance(value, Program) else static_key(value)


def _same(a: Literal, b: Literal) -> bool:
    return repr(a.number) == repr(b.number)


class Pattern(NamedTuple):
    """A Program with symbolic sizes. Its last inputs are the literals that vary."""

    program: Program
    numbers: Sequence[Extent]
    literals: Sequence[Literal | None]

    def match(self, outline: Outline) -> tuple[dict[str, int], list[Literal]] | None:
        """The sizes and the last operands that make it a Program of the same form, if any do."""
        inputs, pairs = outline.program.inputs, zip(self.literals, outline.literals, strict=True)
        sizes = {name: inputs[i].shape[axis] for name, (i, axis) in self.program.symbols.items()}
        if any(
            at_sizes(a, sizes) != b for a, b in set(zip(self.numbers, outline.numbers, strict=True))
        ):
            return None
        operands = []
        for own, given in pairs:
            if own is None:
                operands.append(given)
            elif not _same(own, given):
                return None
        return sizes, operands


class _Guesses:
    """An expression for each number that varies."""

    def __init__(self) -> None:
        self._known: dict[Samples, Extent] = {}
        self._symbols: dict[str, Samples] = {}

    def _related(self, wanted: Samples) -> Iterator[Extent]:
        """Expressions that may give those numbers, the plainest first."""
        known = list(self._known.items())
        for samples, size in known:
            yield size + (wanted[0] - samples[0])
            yield size * (wanted[0] // samples[0] if samples[0] else 0)

    def _distant(self, wanted: Samples) -> Iterator[Extent]:
        known = list(self._known.items())
        for count in 2, 3:
            for group in itertools.combinations_with_replacement(known[:8], count):
                if whole := math.prod(samples[0] for samples, _ in group):
                    yield math.prod(size for _, size in group) * (wanted[0] // whole)
        for (a, x), (b, y) in itertools.permutations(known, 2):
            for sign in 1, -1:
                yield x + sign * y + (wanted[0] - a[0] - sign * b[0])
        for samples, size in known:
            other = next(i for i, number in enumerate(samples) if number != samples[0])
            slope = (wanted[other] - wanted[0]) // (samples[other] - samples[0])
            yield size * slope + (wanted[0] - slope * samples[0])
        for size, divisor in itertools.product(self._known.values(), (2, 3, 4, 8, 16, 32)):
            for rounding in 0, divisor - 1:
                yield (size + rounding) // divisor

    def _samples(self, size: Size, count: int) -> Samples:
        rows = ({name: values[i] for name, values in self._symbols.items()} for i in range(count))
        return tuple(map(size.substitute, rows))

    def note(self, size: Extent, count: int) -> None:
        """Learn of a size that a type rule has worked out."""
        if isinstance(size, Size) and size not in self._known.values():
            samples = self._samples(size, count)
            if len(set(samples)) > 1:
                self._known.setdefault(samples, size)

    def of(self, wanted: Samples, is_input: bool = False) -> Extent:
        """The expression. An input's size that follows from no earlier one is a new symbol."""
        if len(set(wanted)) == 1:
            return wanted[0]
        if wanted not in self._known:
            tried = itertools.chain(
                self._related(wanted), () if is_input else self._distant(wanted)
            )
            fits = (
                x for x in tried if isinstance(x, Size) and self._samples(x, len(wanted)) == wanted
            )
            if (found := next(fits, None)) is None:
                if not is_input:
                    raise ShapeError(f"no expression gives the sizes {wanted}.")
                self._symbols[name := f"n{len(self._symbols)}"] = wanted
                found = Size.symbol(name)
            self._known[wanted] = found
        return self._known[wanted]


class _Replay:
    """Applies the first Program again, taking its numbers and literals in `Outline`'s order."""

    def __init__(self, outlines: Sequence[Outline]) -> None:
        self._count, self._guesses, self._checks = len(outlines), _Guesses(), itertools.count()
        self._samples = zip(*(outline.numbers for outline in outlines), strict=True)
        self.numbers: list[Extent] = []
        columns = zip(*(outline.literals for outline in outlines), strict=True)
        self.literals = [x if all(_same(x, y) for y in rest) else None for x, *rest in columns]
        self.values: Iterator[Value] = iter(())  # for each literal in turn

    def number(self, is_input: bool = False) -> Extent:
        self.numbers.append(self._guesses.of(next(self._samples), is_input))
        return self.numbers[-1]

    def _setting(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple([self._setting(item) for item in value])
        return self.number() if type(value) is int else value

    def run(self, program: Program, args: Values) -> list[Value]:
        env: dict[Atom, Value] = dict(zip(program.inputs, args, strict=True))

        def read(atoms: Sequence[Atom]) -> list[Value]:
            return [next(self.values) if isinstance(x, Literal) else env[x] for x in atoms]

        for equation in program.equations:
            with located(equation.source):
                results = self._applied(equation, read(equation.inputs))
            env.update(zip(equation.outputs, results, strict=True))
            for size in (size for x in results for size in x.shape):
                self._guesses.note(size, self._count)
        return read(program.outputs)

    def _applied(self, equation: Equation, args: list[Value]) -> Values:
        primitive = equation.primitive
        if primitive is check:  # each Program has its own messages, which may name its sizes
            check.bind(args, {"error": IndexError, "message": str(next(self._checks))})
            return []
        if primitive is strided_slice:  # its length most likely follows from that of the axis
            starts, strides = equation.params["starts"], equation.params["steps"]
            for size, start, stride in zip(args[0].shape, starts, strides, strict=True):
                if stride > 1:
                    self._guesses.note((size - start + stride - 1) // stride, self._count)
        params = {name: self._setting(value) for name, value in equation.params.items()}
        if primitive is cond:
            sides = (partial(self.run, params[side], args[1:]) for side in ("if_true", "if_false"))
            results: Values = branch(args[0], *sides)
            return results
        if isinstance(primitive, Loop):
            consts, init, xs = sections(args, params)

            def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
                outs = self.run(params["body"], consts + carry + rows)
                return outs[: len(init)], outs[len(init) :]

            carry, stacks = primitive.rebuild(step, init, xs, params)
            return carry + stacks
        if equation.programs:
            raise ShapeError(f"{primitive} has a sub-program of an unknown kind.")
        result = primitive.bind(args, params)
        return result if primitive.multiple else [result]


def pattern_of(outlines: Sequence[Outline]) -> Pattern:
    """For Programs of one form. Raises if the guesses make no well-typed Program."""
    replay, first = _Replay(outlines), outlines[0]
    inputs = first.program.inputs
    specs = [TensorSpec(tuple(replay.number(True) for _ in x.shape), x.dtype) for x in inputs]
    specs += [x.spec for x, own in zip(first.literals, replay.literals, strict=True) if not own]

    def run(*args: Value) -> Values:
        varying = iter(args[len(inputs) :])
        replay.values = (own or next(varying) for own in replay.literals)
        return replay.run(first.program, args[: len(inputs)])

    return Pattern(stage_closed(run, specs), replay.numbers, replay.literals)
