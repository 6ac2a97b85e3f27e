"""The Program: an immutable, typed list of equations in single-assignment form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from slope._base.dispatch import Params, Primitive, Values, state
from slope._base.dtypes import DType
from slope._base.forks import lazy
from slope._base.sizes import Shape, Size
from slope._base.source import Source
from slope._base.values import Literal, TensorSpec, Value
from slope._program import printer

T = TypeVar("T")


class Var:
    """A name for a value, defined once. Compared by identity."""

    __slots__ = ("channels", "dtype", "lasting", "shape")

    def __init__(self, shape: Shape, dtype: DType, channels: int | None = None) -> None:
        self.shape, self.dtype = shape, dtype
        # For a result of `channels_at`, the axis that it moved. It is a hint, and changes no value.
        self.channels = channels
        self.lasting = False  # likewise a hint, for `is_lasting`

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def spec(self) -> TensorSpec:
        """The shape and dtype."""
        return TensorSpec(self.shape, self.dtype)


Atom: TypeAlias = Var | Literal


class Equation(NamedTuple):
    """One application of a primitive. A parameter may be a Program, as in `scan`."""

    primitive: Primitive
    inputs: tuple[Atom, ...]
    params: Params
    outputs: tuple[Var, ...]
    source: Source | None = None

    @property
    def programs(self) -> dict[str, Program]:
        """The sub-programs, by parameter name."""
        return {name: p for name, p in self.params.items() if isinstance(p, Program)}

    @property
    def effectful(self) -> bool:
        """Whether it must run even when no output is used."""
        return self.primitive.effectful or any(p.effectful for p in self.programs.values())


class Program:
    """A closed function of arrays: whatever it captured when traced is among its inputs."""

    def __init__(
        self, inputs: Iterable[Var], equations: Iterable[Equation], outputs: Iterable[Atom]
    ) -> None:
        self._inputs, self._equations = tuple(inputs), tuple(equations)
        self._outputs = tuple(outputs)
        self._derived: dict[Hashable, Any] = {}

    @property
    def inputs(self) -> tuple[Var, ...]:
        """The parameters of the function."""
        return self._inputs

    @property
    def equations(self) -> tuple[Equation, ...]:
        """The body, in an order in which it can run."""
        return self._equations

    @property
    def outputs(self) -> tuple[Atom, ...]:
        """What the function returns."""
        return self._outputs

    def walk(self) -> Iterator[Equation]:
        """Every equation, those of sub-programs included."""
        for equation in self._equations:
            yield equation
            for program in equation.programs.values():
                yield from program.walk()

    @lazy
    def primitives(self) -> frozenset[Primitive]:
        """Every primitive that is applied, in sub-programs too."""
        return frozenset(equation.primitive for equation in self.walk())

    @lazy
    def effectful(self) -> bool:
        """Whether running it can raise or print."""
        return any(primitive.effectful for primitive in self.primitives)

    @lazy
    def symbols(self) -> dict[str, tuple[int, int]]:
        """For each symbolic size, an input and an axis that have exactly that size."""
        found: dict[str, tuple[int, int]] = {}
        for position, var in enumerate(self._inputs):
            for axis, size in enumerate(var.shape):
                if isinstance(size, Size) and size == Size.symbol(name := min(size.symbols)):
                    found.setdefault(name, (position, axis))
        return found

    @lazy
    def sizes(self) -> frozenset[Size]:
        """Every symbolic size in a shape or a parameter, in sub-programs too."""

        def within(item: Any) -> Iterator[Size]:
            if isinstance(item, Size):
                yield item
            for part in item if type(item) is tuple else ():
                yield from within(part)

        shapes = {x.shape for x in (*self._inputs, *(y for eq in self.walk() for y in eq.outputs))}
        settings = (value for equation in self.walk() for value in equation.params.values())
        return frozenset(within((*shapes, *settings)))

    @lazy
    def last_uses(self) -> tuple[tuple[Var, ...], ...]:
        """For each equation, the variables that nothing needs once it has run."""
        needed: set[Atom] = set(self._outputs)
        dying = []
        for equation in reversed(self._equations):
            atoms = dict.fromkeys((*equation.inputs, *equation.outputs))
            dying.append(tuple(a for a in atoms if isinstance(a, Var) and a not in needed))
            needed.update(atoms)
        return tuple(reversed(dying))

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for this Program and `key`."""
        if key not in self._derived:
            self._derived.setdefault(key, make())
        result: T = self._derived[key]
        return result

    def evaluate(
        self, args: Values, apply: Callable[[Equation, list[Value]], Any] | None = None
    ) -> list[Value]:
        """Apply each primitive in turn, under whatever traces the arguments belong to.

        `apply`, if given, takes the place of binding an equation's primitive to its operands.
        """
        env: dict[Any, Value] = dict(zip(self._inputs, args, strict=True))
        outer = state.source
        try:
            for equation, dying in zip(self._equations, self.last_uses, strict=True):
                primitive, inputs, params, outputs, source = equation
                state.source = source or outer
                values = [atom if isinstance(atom, Literal) else env[atom] for atom in inputs]
                result = apply(equation, values) if apply else primitive.bind(values, params)
                env.update(zip(outputs, result if primitive.multiple else (result,), strict=True))
                for var in dying:
                    del env[var]
        finally:
            state.source = outer
        return [atom if isinstance(atom, Literal) else env[atom] for atom in self._outputs]

    def __call__(self, *args: Value) -> list[Value]:
        """`evaluate`, with one argument per input."""
        return self.evaluate(args)

    def to_dot(self) -> str:
        """The data flow as a graph in Graphviz's DOT language."""
        return printer.as_dot(self)

    def __repr__(self) -> str:
        return printer.as_text(self)
