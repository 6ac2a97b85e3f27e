"""Writes a kernel as Python source that builds a Halide pipeline.

The source holds no names from the Program, and no extent of the outermost loop unless an index
needs it. So kernels that differ only in those have one source, and compile once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slope.backend import Var
from slope.errors import BackendError
from slope_halide._codegen import products, tiling
from slope_halide._machine import Machine
from slope_halide._partition.access import size_of
from slope_halide._partition.indices import Clamp, Digit, Index, Loop, Term
from slope_halide._partition.kernels import Kernel, Node, in_order, looked_up

_INT32 = 2**31 - 1
_MOST_FIXED = 8  # nodes in an expression of constants. Each may use its operands several times.
SPECIAL = "exp", "log", "tanh", "erf"  # the functions that have their own float32 forms

# For each op, its form for the first listed kinds that include its operands'.
FORMS: dict[str, dict[str, str]] = {
    "add": {"uif": "{0} + {1}"},
    "sub": {"uif": "{0} - {1}"},
    "mul": {"uif": "{0} * {1}"},
    "div": {"f": "{0} / {1}", "u": "{0} // {1}", "i": "signed_divide({0}, {1})"},
    "neg": {"f": "negate({0})", "ui": "0 - {0}"},
    "abs": {"f": "magnitude({0})", "u": "{0}", "i": "signed_abs({0})"},
    "eq": {"buif": "{0} == {1}"},
    "ne": {"buif": "hl.logical_not({0} == {1})"},
    "lt": {"uf": "{0} < {1}", "i": "signed({0}) < signed({1})", "b": "hl.logical_not({0}) & {1}"},
    "le": {
        "f": "at_most({0}, {1})",
        "u": "{0} <= {1}",
        "i": "signed({0}) <= signed({1})",
        "b": "hl.logical_not({0}) | {1}",
    },
    "maximum": {
        "f": "maximum({0}, {1})",
        "u": "hl.max({0}, {1})",
        "i": "bits(hl.max(signed({0}), signed({1})))",
        "b": "{0} | {1}",
    },
    "minimum": {
        "f": "minimum({0}, {1})",
        "u": "hl.min({0}, {1})",
        "i": "bits(hl.min(signed({0}), signed({1})))",
        "b": "{0} & {1}",
    },
    "and": {"bui": "{0} & {1}"},
    "or": {"bui": "{0} | {1}"},
    "xor": {"ui": "{0} ^ {1}", "b": "{0} != {1}"},
    "not": {"ui": "~{0}", "b": "hl.logical_not({0})"},
    "shift_left": {"ui": "shift_left({0}, {1})"},
    "shift_right": {"u": "shift_right({0}, {1})", "i": "signed_shift_right({0}, {1})"},
    "select": {"b": "select({0}, {1}, {2})"},
    "bitcast": {"uif": "hl.reinterpret(stored_type({target!r}), {0})"},
    "cast": {"buif": "at.cast({0}, {source!r}, {target!r})"},
    **{name: {"f": f"hl.{name}({{0}})"} for name in ("sqrt", "floor", "ceil", "round", "trunc")},
    **{name: {"f": f"at.{name}({{0}})"} for name in SPECIAL},
}


class Code(NamedTuple):
    """A kernel's source, and how to call it."""

    text: str
    # The arrays, inputs first, each with the position of its element 0 as `offset + step * start`.
    operands: list[tuple[Var, int, int]]


def _number(value: float) -> str:
    return repr(value if math.isfinite(value) else str(value))


def _arguments(settings: tiling.Map | tiling.Along | tiling.Across | products.Tiles) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings._asdict().items())


class Writer:
    def __init__(self, kernel: Kernel, most: int, replaced: Mapping[Var, Var]) -> None:
        self._replaced = replaced
        self.kernel, self._outer, self._most = kernel, kernel.loops[0], most
        self.lines: list[str] = []
        self.huge = False
        self.transposed: list[Node] = []  # loads to make in square tiles
        self._names: dict[Node, str] = {}
        self._held: list[tuple[str, Var]] = []  # loads, and the results that overwrite them
        self._fixed: dict[Node, int] = {}  # those that no loop affects, and their sizes written out
        self._count = 0
        # An array whose reads all move with the outer loop is passed from its block's start.
        self.shifts = {
            x: self.shift(at) for x, at in kernel.loads.items() if x not in kernel.results
        }
        # Likewise a constant offset, so that the slices of an array share a kernel.
        self.offsets = {x: max(min(at.low for at in kernel.loads[x]), 0) for x in self.shifts}
        self._arrays = {x: f"x{i}" for i, x in enumerate(self.shifts)}

    def shift(self, indices: Iterable[Index]) -> int:
        factors = {index.factor(self._outer) for index in indices}
        return max(factors.pop(), 0) if len(factors) == 1 else 0

    def is_wide(self, index: Index, shifted: bool = False) -> bool:
        """Whether it needs 64 bits."""
        reach = (
            abs(k) * ((self._most if shifted and atom == self._outer else atom.extent) - 1)
            for atom, k in index.terms
        )
        return abs(index.offset) + sum(reach) >= _INT32

    def index(self, index: Index, shifted: bool = False) -> str:
        wide, parts = self.is_wide(index, shifted), []
        for atom, k in index.terms:
            text = self._outer.name if shifted and atom == self._outer else self._atom(atom)
            text = f"hl.i64({text})" if wide else text
            parts.append(text if k == 1 else f"{text} * {self._integer(k, wide)}")
        if index.offset or not parts:
            parts.append(self._integer(index.offset, wide) if parts else f"hl.Expr({index.offset})")
        return " + ".join(parts).replace("+ -", "- ")

    def _integer(self, value: int, wide: bool) -> str:
        return f"hl.i64({value})" if wide else str(value)

    def _atom(self, atom: Term) -> str:
        narrow = "hl.i32" if atom.extent <= _INT32 else "hl.i64"
        if isinstance(atom, Loop):
            return f"({atom.name} + {narrow}(k.start))" if atom == self._outer else atom.name
        if isinstance(atom, Digit | Clamp):
            wide, text = self.is_wide(atom.inner), f"({self.index(atom.inner)})"
        else:
            assert isinstance(atom.value, Node)
            wide, text = True, f"signed({self._names[atom.value]})"
        if isinstance(atom, Digit):
            text += f" // {self._integer(atom.divisor, wide)}" if atom.divisor > 1 else ""
            wraps = atom.inner.high // atom.divisor >= atom.extent
            text += f" % {self._integer(atom.extent, wide)}" if wraps else ""
        else:
            text = f"hl.likely{text}" if isinstance(atom, Clamp) else text
            text = f"hl.clamp({text}, 0, {self._integer(atom.extent - 1, wide)})"
        return f"{narrow if wide else ''}({text})"

    def declare(self) -> None:
        loops = self.kernel.loops + self.kernel.steps
        self.lines += [f"{loop.name} = hl.Var({loop.name!r})" for loop in loops]
        for x, name in self._arrays.items():
            huge = any(self.is_wide(at, self.shifts[x] > 0) for at in self.kernel.loads[x])
            self.huge |= huge
            self.lines.append(f"{name} = k.input({x.dtype.name!r}{', huge=True' * huge})")

    def _expression(self, node: Node, heavy: str) -> str:
        dtype = node.dtype.name
        if node.op == "constant":
            return f"constant({dtype!r}, {_number(node.detail)})"
        if node.op == "load" or node.heavy:
            if not node.heavy:
                at = node.indices[0] + -self.offsets[node.detail]
                position = self.index(at, self.shifts[node.detail] > 0)
                heavy = f"{self._arrays[node.detail]}[{position}]"
                heavy = f"k.transposed(at, {heavy})" if node in self.transposed else heavy
                if node.detail in self._replaced:
                    self._held.append((f"old{len(self._held)}", self._replaced[node.detail]))
                    self.lines.append(f"{self._held[-1][0]} = k.held(at, {heavy})")
                    heavy = self._held[-1][0]
            return f"{heavy} != 0" if dtype == "bool" else heavy
        if node.op == "position":
            return f"hl.cast(stored_type({dtype!r}), {self.index(node.indices[0])})"
        if node.op == "inside":
            tests = []
            for at, end in zip(node.indices, node.detail, strict=True):
                text, limit = self.index(at), self._integer(end, self.is_wide(at))
                tests += [f"({text} >= 0)"] * (at.low < 0) + [f"({text} < {limit})"] * (
                    at.high >= end
                )
            return f"hl.likely({' & '.join(tests) or 'hl.Expr(True)'})"
        source = node.args[0].dtype
        form = next(text for kinds, text in FORMS[node.op].items() if source.kind in kinds)
        return form.format(*map(self._names.get, node.args), source=source.name, target=dtype)

    def _bounded(self, node: Node, text: str) -> str:
        """The text, made to depend on a variable if it is a large expression that has none.

        Halide copies such an expression into each of its uses, so a chain of squarings doubles
        with each link.
        """
        varies = node.heavy or any(index.terms for index in node.indices)
        if varies or any(arg not in self._fixed for arg in node.args):
            return text
        size = 1 + sum(self._fixed[arg] for arg in node.args) * (
            _MOST_FIXED if node.op in SPECIAL else 1
        )
        if size > _MOST_FIXED:
            return f"at.hidden({text})"
        self._fixed[node] = size
        return text

    def body(self, loops: Sequence[Loop], results: Iterable[Node], heavy: str = "") -> list[str]:
        """Open a scope, compute the results in it, and return them in their stored form."""
        results = list(results)
        variables = ", ".join(loop.name for loop in reversed(loops))
        self.lines.append(f"at = k.scope({variables})")
        for node in in_order(results, into_heavy=False):
            text = self._bounded(node, self._expression(node, heavy))
            self.lines.append(f"t{self._count} = {text}")
            self._names[node] = f"t{self._count}"
            self._count += 1
        return [
            f"hl.u8({self._names[node]})" if node.dtype.kind == "b" else self._names[node]
            for node in results
        ]

    def define(
        self, name: str, loops: Sequence[Loop], results: Iterable[Node], heavy: str = ""
    ) -> None:
        values = self.body(loops, results, heavy)
        for old, new in self._held:
            number = list(self.kernel.results).index(new)
            values[number] = f"at.after({old}, {values[number]})"
        self.lines.append(f"{name} = at.define({name!r}, {', '.join(values)})")

    def output(self, heavy: str = "") -> None:
        loops, destination = self.kernel.loops, self.kernel.destination
        self.define("out", loops, self.kernel.results.values(), heavy)
        extents = [loop.extent for loop in loops[:0:-1]]
        strides = [destination.factor(loop) or 1 for loop in loops[::-1]]
        if self._most == 1:  # never used, and it may not fit
            strides[-1] = 1
        if max(self._most, *extents, *strides) > _INT32:
            raise BackendError(
                f"halide: cannot loop over {[loop.extent for loop in loops]}, since all but the "
                "first of the dims must hold fewer than 2**31 elements together. Split the array."
            )
        self.huge |= self.is_wide(destination, shifted=True)
        dtypes = [x.dtype.name for x in self.kernel.results]
        self.lines.append(f"k.output(out, {dtypes}, extents={extents}, strides={strides})")

    def reduction(self, heavy: Node) -> None:
        kernel = self.kernel
        self.define("term", kernel.loops + kernel.steps, heavy.args)
        steps = [loop.extent for loop in reversed(kernel.steps)]
        self.lines.append(
            f"total = Reduction(term, {heavy.detail!r}, {heavy.dtype.name!r}, {steps})"
        )

    def rows_in_place(
        self, name: str, loops: list[Loop], load: Node, jump: int, even: bool
    ) -> None:
        """Define a product's rows by a row's start, a run's start, and a step within the run.

        Halide would not find that form, and would divide at each step. `even` says that no tile
        overhangs the last row.
        """
        x, (_, free, depth) = load.detail, loops
        at = load.indices[0] + -self.offsets[x]
        run = Index(tuple(term for term in at.terms if depth in Index((term,)).atoms()))
        wide, row = self.is_wide(at, self.shifts[x] > 0), at + run * -1
        start = f"hl.i{64 if wide else 32}({self.index(row, self.shifts[x] > 0)})"
        start = start if even and row.factor(free) else f"k.opaque({start})"
        position = f"{start} + {self.index(run)} + step * {jump}"
        self.lines += [
            "step = hl.Var('step')",
            f"at = k.scope(step, {', '.join(loop.name for loop in reversed(loops))})",
            f"{name} = at.define({name!r}, {self._arrays[x]}[{position}])",
        ]

    def product(self, heavy: Node, chosen: products.Tiles, lanes: int) -> None:
        (*stack, rows, columns), (depth,) = self.kernel.loops, self.kernel.steps
        # Taken by rows, a block is in one matrix, and its first row says which.
        batches = stack * 2 or [Loop("matrix", 1), rows]
        self.lines += [] if stack else ["matrix = hl.Var('matrix')"]
        for side, (name, free) in enumerate((("left", rows), ("right", columns))):
            operand, loops = heavy.args[side], [batches[side], free, depth]
            if side == chosen.swapped and chosen.row_order == "direct":
                even = bool(stack) and free.extent % chosen.rows == 0
                self.rows_in_place(name, loops, operand, chosen.jump, even)
            else:
                self.define(name, loops, [operand])
        sizes = f"({rows.extent if stack else 'k.count'}, {columns.extent}, {depth.extent})"
        self.lines.append(f"product = Product(left, right, {sizes}, {_arguments(chosen)})")
        self.output(f"product.at({', '.join(loop.name for loop in self.kernel.loops[::-1])})")
        finish = in_order(self.kernel.results.values(), into_heavy=False)
        lanes = tiling.masked_width(finish, columns, columns.extent, lanes)
        self.lines.append(f"product.schedule(k, {lanes=})")

    def update(self, width: int) -> None:
        kernel, destination = self.kernel, self.kernel.destination
        ((out, value),) = kernel.results.items()
        running = value.op == "load" and value.detail is out
        back = destination.offset - value.indices[0].offset if running else 0
        names = self.body(kernel.loops, [*looked_up(destination), *([] if running else [value])])
        shifted = self.shift([destination]) > 0
        self.huge |= self.is_wide(destination, shifted)
        entry = f"{self.index(destination, shifted)}, {'hl.Expr(0)' if running else names[-1]}"
        extents = [loop.extent for loop in kernel.loops[:0:-1]]
        if max(self._most, *extents, 0) > _INT32:
            raise BackendError(
                "halide: cannot update 2**31 or more elements in turn. Split the array."
            )
        self.lines += [
            f"entry = at.define('entry', {entry})",
            f"update(k, entry, {kernel.combine!r}, {out.dtype.name!r}, {extents}, {width}, {back})",
        ]


def can_overwrite(
    kernel: Kernel, blocks: tiling.Blocks, machine: Machine, autoscheduler: str | None
) -> bool:
    """Whether a kernel can store a result over an input that it reads only at that element."""
    if kernel.heavy or autoscheduler:
        return kernel.is_product
    least = blocks.size * kernel.loops[0].extent // blocks.rows
    chosen = tiling.schedule(kernel, least, machine)
    return isinstance(chosen, tiling.Map) and not (chosen.dimension or chosen.tile or chosen.edges)


def write(
    kernel: Kernel,
    blocks: tiling.Blocks,
    machine: Machine,
    autoscheduler: str | None,
    replaced: Mapping[Var, Var],
) -> Code:
    """The source of a kernel that runs in these blocks, and stores results over some inputs."""
    passes = kernel.loops[0].extent // blocks.rows
    least, most, heavy = blocks.size * passes, blocks.largest * passes, kernel.heavy
    # A product overwrites safely as it is: it has one result, and stores each element once.
    writer = Writer(kernel, most, {} if heavy else replaced)
    writer.declare()
    if heavy and kernel.is_product:
        threads = 1 if blocks.several else machine.threads
        tiles = products.product(kernel, most if kernel.period else least, threads, machine)
        writer.product(heavy, tiles, machine.lanes)
    elif isinstance(chosen := tiling.schedule(kernel, least, machine), tiling.Update):
        writer.update(chosen.width)
    elif autoscheduler:
        if heavy:
            writer.reduction(heavy)
        writer.output("total.in_order()")
        extents = [loop.extent for loop in reversed(kernel.loops)]
        sizes = list(map(size_of, writer.shifts))
        writer.lines.append(f"k.leave_to({autoscheduler!r}, {extents}, {sizes})")
    elif isinstance(chosen, tiling.Map) and replaced:
        writer.output()
        writer.lines.append(f"schedule_overwrite(k, width={min(chosen.width, machine.lanes)})")
    elif isinstance(chosen, tiling.Map):
        # Halide would load only the part of a square that a condition selects, and fail to unroll.
        selects = any(node.op == "inside" for node in kernel.nodes)
        if chosen.tile and chosen.width == machine.lanes <= chosen.tile[1] and not selects:
            across = kernel.loops[-1 - chosen.tile[0]]
            writer.transposed = tiling.transposed(kernel.nodes, kernel.loops[-1], across)[:2]
        writer.output()
        writer.lines.append(f"schedule_map(k, {_arguments(chosen)})")
    else:
        assert heavy is not None
        writer.reduction(heavy)
        if isinstance(chosen, tiling.Along):
            writer.output(f"total.in_lanes({_arguments(chosen)})")
            writer.lines.append("total.schedule_along(out)")
        else:
            writer.output("total.in_order()")
            writer.lines.append(f"total.schedule_across(out, {_arguments(chosen)})")
    destination = kernel.destination
    offset = destination.offset if kernel.combine is None else 0
    operands = [(x, writer.offsets[x], step) for x, step in writer.shifts.items()]
    operands += [(x, offset, writer.shift([destination])) for x in kernel.results]
    text = "\n".join([f"k = Kernel({'huge=True' * writer.huge})", *writer.lines])
    return Code(text, operands)
