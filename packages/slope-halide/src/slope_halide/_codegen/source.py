"""Writes a scheduled nest as Python source that builds a Halide pipeline.

The source holds no names from the Program, and no extent of the outermost loop unless an index
needs it. Symbolic sizes are its parameters. So kernels that differ only in those have one source,
and compile once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slope import primitives as p
from slope.backend import Extent, Primitive, Var, is_static, surely_at_most
from slope.errors import BackendError
from slope_halide._angles import C_NAMES
from slope_halide._schedule import Automatic, Overwrite, Schedule
from slope_halide._schedule.products import Tiles
from slope_halide._schedule.tiling import Across, Along, Map, Update
from slope_loops.access import size_of
from slope_loops.extents import content, divides, is_dynamic, may_exceed
from slope_loops.indices import Clamp, Digit, Index, Loop, Term
from slope_loops.nests import (
    Apply,
    Constant,
    Inside,
    Load,
    Nest,
    Node,
    Position,
    in_order,
    looked_up,
)

_INT32 = 2**31 - 1
_MOST_FIXED = 8  # nodes in an expression of constants. Each may use its operands several times.
SPECIAL = p.exp, p.log, p.tanh, p.erf  # the functions that have their own float32 forms

# For each op, its form for the first listed kinds that include its operands'.
FORMS: dict[Primitive, dict[str, str]] = {
    p.add: {"uif": "{0} + {1}"},
    p.sub: {"uif": "{0} - {1}"},
    p.mul: {"uif": "{0} * {1}"},
    p.div: {"f": "{0} / {1}", "u": "{0} // {1}", "i": "signed_divide({0}, {1})"},
    p.neg: {"f": "negate({0})", "ui": "0 - {0}"},
    p.absolute: {"f": "magnitude({0})", "u": "{0}", "i": "signed_abs({0})"},
    p.eq: {"buif": "{0} == {1}"},
    p.ne: {"buif": "hl.logical_not({0} == {1})"},
    p.lt: {"uf": "{0} < {1}", "i": "signed({0}) < signed({1})", "b": "hl.logical_not({0}) & {1}"},
    p.le: {
        "f": "at_most({0}, {1})",
        "u": "{0} <= {1}",
        "i": "signed({0}) <= signed({1})",
        "b": "hl.logical_not({0}) | {1}",
    },
    p.maximum: {
        "f": "maximum({0}, {1})",
        "u": "hl.max({0}, {1})",
        "i": "bits(hl.max(signed({0}), signed({1})))",
        "b": "{0} | {1}",
    },
    p.minimum: {
        "f": "minimum({0}, {1})",
        "u": "hl.min({0}, {1})",
        "i": "bits(hl.min(signed({0}), signed({1})))",
        "b": "{0} & {1}",
    },
    p.bit_and: {"bui": "{0} & {1}"},
    p.bit_or: {"bui": "{0} | {1}"},
    p.bit_xor: {"ui": "{0} ^ {1}", "b": "{0} != {1}"},
    p.bit_not: {"ui": "~{0}", "b": "hl.logical_not({0})"},
    p.shift_left: {"ui": "shift_left({0}, {1})"},
    p.shift_right: {"u": "shift_right({0}, {1})", "i": "signed_shift_right({0}, {1})"},
    p.select: {"b": "select({0}, {1}, {2})"},
    p.bitcast: {"uif": "hl.reinterpret(stored_type({target!r}), {0})"},
    p.cast: {"buif": "at.cast({0}, {source!r}, {target!r})"},
    **{op: {"f": f"hl.{op}({{0}})"} for op in (p.sqrt, p.floor, p.ceil, p.round_even, p.trunc)},
    **{op: {"f": f"at.{op}({{0}})"} for op in SPECIAL},
    **{op: {"f": f"hl.{name}({{0}})"} for op, name in C_NAMES.items()},
}


class Origin(NamedTuple):
    """A call passes an array from its element `offset + step * start`."""

    offset: Extent = 0
    step: Extent = 0


def origins(nest: Nest) -> dict[Var, Origin]:
    """The arrays that a kernel takes, inputs first.

    One whose places all move with the outermost loop is passed from its block's start. Likewise a
    constant offset, so that the slices of an array share a kernel.
    """

    def step(indices: Iterable[Index]) -> Extent:
        factor, *others = {index.factor(nest.loops[0]) for index in indices}
        return 0 if others or surely_at_most(factor, 0) else factor

    def offset(indices: Iterable[Index]) -> int:
        lows = [index.low for index in indices]
        return max(min(lows), 0) if is_static(lows) else 0

    loads = {x: places for x, places in nest.loads.items() if x not in nest.results}
    found = {x: Origin(offset(at), step(at)) for x, at in loads.items()}
    written = Origin(0 if nest.update else nest.destination.offset, step([nest.destination]))
    return found | dict.fromkeys(nest.results, written)


def _is_huge(*extents: Extent) -> bool:
    return any(not is_dynamic(extent) and extent > _INT32 for extent in extents)


def _number(value: float) -> str:
    return repr(value if math.isfinite(value) else str(value))


def _arguments(settings: Map | Along | Across | Tiles) -> str:
    given = settings._asdict().items()
    return ", ".join(f"{name}={value!r}" for name, value in given if name != "dot")


class _Code(str):
    """Source, which stays as it is inside the `repr` of a list."""

    def __repr__(self) -> str:
        return str(self)


class Writer:
    """Collects the lines for a nest whose calls make up to `most` passes of its outermost loop."""

    def __init__(self, nest: Nest, most: Extent, arrays: Mapping[Var, Origin]) -> None:
        self.nest, self._outer, self._most, self._origins = nest, nest.loops[0], most, arrays
        self.lines: list[str] = []
        self.huge = False
        self.sizes: list[Extent] = []  # the symbolic ones that the kernel takes
        self.transposed: Sequence[Load] = ()  # loads to make in square tiles
        self.replaced: Mapping[Var, Var] = {}  # the result that overwrites each of some inputs
        self.inputs = {x: f"x{i}" for i, x in enumerate(arrays) if x not in nest.results}
        self.names: dict[Node, str] = {}
        self._held: list[tuple[str, Var]] = []  # loads, and the results that overwrite them
        self._fixed: dict[Node, int] = {}  # those that no loop affects, and their sizes written out
        self._count = 0

    def is_wide(self, index: Index, shifted: bool = False) -> bool:
        """Whether it needs 64 bits. The plan has bounds, so that its symbolic part does not."""
        most = self._most if shifted else self._outer.extent
        spans = [
            k * ((most if atom == self._outer else atom.extent) - 1) for atom, k in index.terms
        ]
        fixed = [abs(span) for span in (index.offset, *spans) if not is_dynamic(span)]
        return sum(fixed) >= (_INT32 if len(fixed) > len(spans) else _INT32 // 2)

    def size(self, extent: Extent, bare: bool = False) -> int | _Code:
        """An int as it is. Anything else is a multiple of a parameter, for Halide to see."""
        if not is_dynamic(extent):
            return int(extent)
        factor = 1 if bare or content(extent) >= _INT32 else content(extent)
        if (parameter := extent // factor) not in self.sizes:
            self.sizes.append(parameter)
        name = f"s{self.sizes.index(parameter)}"
        return _Code(name if factor == 1 else f"({name} * {factor})")

    def index(self, index: Index, shifted: bool = False) -> str:
        wide, parts = self.is_wide(index, shifted), []
        for atom, k in index.terms:
            text = self._outer.name if shifted and atom == self._outer else self._atom(atom)
            text = f"hl.i64({text})" if wide else text
            parts.append(text if k == 1 else f"{text} * {self._integer(k, wide)}")
        if parts and index.offset != 0:
            parts.append(self._integer(index.offset, wide))
        elif not parts:
            parts.append(f"expression({self._integer(index.offset, wide)})")
        return " + ".join(parts).replace("+ -", "- ")

    def _integer(self, value: Extent, wide: bool) -> str:
        return f"hl.i64({self.size(value)})" if wide else str(self.size(value))

    def _atom(self, atom: Term) -> str:
        narrow = "hl.i64" if _is_huge(atom.extent) else "hl.i32"
        if isinstance(atom, Loop):
            return f"({atom.name} + {narrow}(k.start))" if atom == self._outer else atom.name
        if isinstance(atom, Digit | Clamp):
            wide, text = self.is_wide(atom.inner), f"({self.index(atom.inner)})"
        else:
            assert isinstance(atom.value, Node)
            wide, text = True, f"signed({self.names[atom.value]})"
        if isinstance(atom, Digit):
            text += f" // {self._integer(atom.divisor, wide)}" if atom.divisor != 1 else ""
            wraps = may_exceed(atom.inner.high + 1, atom.divisor * atom.extent)
            text += f" % {self._integer(atom.extent, wide)}" if wraps else ""
        else:
            text = f"hl.likely{text}" if isinstance(atom, Clamp) else text
            text = f"hl.clamp({text}, 0, {self._integer(atom.extent - 1, wide)})"
        return f"{narrow if wide else ''}({text})"

    def declare(self) -> None:
        loops = self.nest.loops + self.nest.steps
        self.lines += [f"{loop.name} = hl.Var({loop.name!r})" for loop in loops]
        for x, name in self.inputs.items():
            huge = any(self.is_wide(at, self._origins[x].step != 0) for at in self.nest.loads[x])
            self.huge |= huge
            self.lines.append(f"{name} = k.input({x.dtype.name!r}{', huge=True' * huge})")

    def _loaded(self, load: Load) -> str:
        offset, step = self._origins[load.array]
        text = f"{self.inputs[load.array]}[{self.index(load.index + -offset, step != 0)}]"
        text = f"k.transposed(at, {text})" if load in self.transposed else text
        if load.array in self.replaced:
            self._held.append((f"old{len(self._held)}", self.replaced[load.array]))
            self.lines.append(f"{self._held[-1][0]} = k.held(at, {text})")
            return self._held[-1][0]
        return text

    def _expression(self, node: Node) -> str:
        dtype = node.dtype.name
        match node:
            case Constant():
                return f"constant({dtype!r}, {_number(node.number)})"
            case Position():
                return f"hl.cast(stored_type({dtype!r}), {self.index(node.index)})"
            case Inside():
                tests = []
                for at, end in node.ranges:
                    text, limit = self.index(at), self._integer(end, self.is_wide(at))
                    tests += [f"({text} >= 0)"] * may_exceed(0, at.low)
                    tests += [f"({text} < {limit})"] * may_exceed(at.high + 1, end)
                return f"hl.likely({' & '.join(tests) or 'hl.Expr(True)'})"
            case Apply():
                source, forms = node.args[0].dtype, FORMS[node.primitive]
                form = next(text for kinds, text in forms.items() if source.kind in kinds)
                return form.format(
                    *map(self.names.get, node.args), source=source.name, target=dtype
                )
            case Load():
                stored = self._loaded(node)
            case _:
                stored = f"totals[{[n for n in self.nest.nodes if n.heavy].index(node)}]"
        return f"{stored} != 0" if dtype == "bool" else stored

    def _bounded(self, node: Node, text: str) -> str:
        """The text, made to depend on a variable if it is a large expression that has none.

        Halide copies such an expression into each of its uses, so a chain of squarings doubles
        with each link.
        """
        atoms = (atom for index in node.indices for atom in index.atoms())
        varies = node.heavy or any(isinstance(atom, Loop) for atom in atoms)
        if varies or any(need not in self._fixed for need in node.needs):
            return text
        special = isinstance(node, Apply) and node.primitive in SPECIAL
        size = 1 + sum(self._fixed[need] for need in node.needs) * (_MOST_FIXED if special else 1)
        if size > _MOST_FIXED:
            return f"at.hidden({text})"
        self._fixed[node] = size
        return text

    def body(self, loops: Sequence[Loop], results: Iterable[Node]) -> list[str]:
        """Open a scope, compute the results in it, and return them in their stored form."""
        results = list(results)
        variables = ", ".join(loop.name for loop in reversed(loops))
        self.lines.append(f"at = k.scope({variables})")
        for node in in_order(results, into_heavy=False):
            text = self._bounded(node, self._expression(node))
            self.lines.append(f"t{self._count} = {text}")
            self.names[node] = f"t{self._count}"
            self._count += 1
        return [
            f"hl.u8({self.names[node]})" if node.dtype.kind == "b" else self.names[node]
            for node in results
        ]

    def define(self, name: str, loops: Sequence[Loop], results: Iterable[Node]) -> None:
        values = self.body(loops, results)
        for old, new in self._held:
            number = list(self.nest.results).index(new)
            values[number] = f"at.after({old}, {values[number]})"
        self.lines.append(f"{name} = at.define({name!r}, {', '.join(values)})")

    def output(self, schedule: str) -> None:
        loops, destination = self.nest.loops, self.nest.destination
        self.define("out", loops, self.nest.results.values())
        extents = [loop.extent for loop in loops[:0:-1]]
        strides = [1 if (k := destination.factor(loop)) == 0 else k for loop in loops[::-1]]
        if self._most == 1:  # never used, and it may not fit
            strides[-1] = 1
        if _is_huge(self._most, *extents, *strides):
            raise BackendError(
                f"halide: cannot loop over {[loop.extent for loop in loops]}, since all but the "
                "first of the dims must hold fewer than 2**31 elements together. Split the array."
            )
        self.huge |= self.is_wide(destination, shifted=True)
        dtypes = [x.dtype.name for x in self.nest.results]
        # Given any other expression, Halide reads the buffer's own fields, which a plan leaves 0.
        extents, strides = ([self.size(n, bare=True) for n in row] for row in (extents, strides))
        self.lines += [f"k.output(out, {dtypes}, extents={extents}, strides={strides})", schedule]

    def reduction(self, how: str) -> None:
        nest = self.nest
        self.define("term", nest.loops + nest.steps, [node.args[0] for node in nest.reductions])
        ops = [(node.combiner.name, node.dtype.name) for node in nest.reductions]
        steps = [self.size(loop.extent) for loop in reversed(nest.steps)]
        self.lines += [f"total = Reductions(term, {ops}, {steps})", f"totals = total.{how}"]

    def rows_in_place(
        self, name: str, loops: list[Loop], load: Load, jump: int, even: bool
    ) -> None:
        """Define a product's rows by a row's start, a run's start, and a step within the run.

        Halide would not find that form, and would divide at each step. `even` says that no tile
        overhangs the last row.
        """
        (offset, step), (_, free, depth) = self._origins[load.array], loops
        at = load.index + -offset
        run = Index(tuple(term for term in at.terms if depth in Index((term,)).atoms()))
        wide, row = self.is_wide(at, step != 0), at + run * -1
        start = f"hl.i{64 if wide else 32}({self.index(row, step != 0)})"
        start = start if even and row.factor(free) != 0 else f"k.opaque({start})"
        position = f"{start} + {self.index(run)} + step * {jump}"
        self.lines += [
            "step = hl.Var('step')",
            f"at = k.scope(step, {', '.join(loop.name for loop in reversed(loops))})",
            f"{name} = at.define({name!r}, {self.inputs[load.array]}[{position}])",
        ]

    def product(self, chosen: Tiles) -> None:
        (*stack, rows, columns), (depth,), product = (
            self.nest.loops,
            self.nest.steps,
            self.nest.product,
        )
        assert product is not None
        # Taken by rows, a block is in one matrix, and its first row says which.
        batches = stack * 2 or [Loop("matrix", 1), rows]
        self.lines += [] if stack else ["matrix = hl.Var('matrix')"]
        for side, (name, free) in enumerate((("left", rows), ("right", columns))):
            operand, loops = product.args[side], [batches[side], free, depth]
            if side == chosen.swapped and chosen.row_order == "direct":
                assert isinstance(operand, Load)
                even = bool(stack) and divides(chosen.rows, free.extent) and not chosen.parts
                self.rows_in_place(name, loops, operand, chosen.jump, even)
            else:
                self.define(name, loops, [operand])
        height = self.size(rows.extent) if stack else _Code("k.count")
        sizes = height, self.size(columns.extent), self.size(depth.extent)
        form = "Product(left, right, "
        if dot := chosen.dot:
            form = f"NarrowProduct(left, right, {product.args[0].dtype.name!r}, {dot[:3]}, "
            self.lines += [f"k.features = {dot.features!r}"] if dot.features else []
        self.lines += [
            f"product = {form}{sizes}, {_arguments(chosen)})",
            f"totals = [product.at({', '.join(loop.name for loop in self.nest.loops[::-1])})]",
        ]
        self.output("product.schedule(k)")

    def entry(self, shifted: bool) -> tuple[str, int | _Code]:
        """Define an update's place and value. Returns how it combines, and its look back."""
        nest, destination, update = self.nest, self.nest.destination, self.nest.update
        ((out, value),), back = nest.results.items(), 0
        assert update is not None
        if update.running:
            back, value = destination.offset - value.indices[0].offset, Constant(out.dtype, 0)
        names = self.body(nest.loops, [*looked_up(destination), value])
        self.lines.append(
            f"entry = at.define('entry', {self.index(destination, shifted)}, {names[-1]})"
        )
        return f"{str(update.combiner or 'set')!r}, {out.dtype.name!r}", self.size(back)

    def update(self, width: int) -> None:
        shifted = self._origins[next(iter(self.nest.results))].step != 0
        self.huge |= self.is_wide(self.nest.destination, shifted)
        extents = [loop.extent for loop in self.nest.loops[:0:-1]]
        if _is_huge(self._most, *extents):
            raise BackendError(
                "halide: cannot update 2**31 or more elements in turn. Split the array."
            )
        how, back = self.entry(shifted)
        self.lines.append(
            f"update(k, entry, {how}, {list(map(self.size, extents))}, {width}, {back})"
        )


def write(schedule: Schedule) -> tuple[str, list[Extent]]:
    """The source of a kernel, and the symbolic sizes that it takes before its arrays."""
    nest, loops = schedule.nest, schedule.loops
    writer = Writer(nest, schedule.most, origins(nest))
    writer.transposed = schedule.transposed
    writer.declare()
    match loops:
        case Tiles():
            writer.product(loops)
        case Update():
            writer.update(loops.width)
        case Automatic():
            if nest.reductions:
                writer.reduction("in_order()")
            extents = [loop.extent for loop in reversed(nest.loops)]
            writer.output(
                f"k.leave_to({loops.name!r}, {extents}, {list(map(size_of, writer.inputs))})"
            )
        case Overwrite():
            writer.replaced = loops.replaced
            writer.output(f"schedule_overwrite(k, width={loops.width}, masked={loops.masked})")
        case Map():
            writer.output(f"schedule_map(k, {_arguments(loops)})")
        case Along():
            writer.reduction(f"in_lanes({_arguments(loops)})")
            writer.output("total.schedule_along(out)")
        case Across():
            writer.reduction("in_order()")
            writer.output(f"total.schedule_across(out, {_arguments(loops)})")
    header = [f"k = Pipeline({'huge=True' * writer.huge})"]
    header += [f"s{i} = k.size()" for i in range(len(writer.sizes))]
    return "\n".join(header + writer.lines), writer.sizes
