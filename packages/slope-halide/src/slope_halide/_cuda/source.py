"""Chooses how a kernel is spread over a GPU, and writes it as source that builds a pipeline."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from slope.backend import Var
from slope_halide._codegen.source import Writer
from slope_halide._partition.indices import Index, Loop
from slope_halide._partition.kernels import Kernel, Node, looked_up, stride

_WORTH_A_BLOCK = 128  # terms of a reduction; with fewer, a block's threads would mostly wait
_ENOUGH_THREADS = 1 << 13  # to keep a GPU busy with one for each result


class Code(NamedTuple):
    """A kernel's source, and the arrays that it reads."""

    text: str
    inputs: list[Var]


class _Whole(Writer):
    """A GPU runs all of a kernel at once, so every array is passed from its first element."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, kernel.loops[0].extent, {})
        self.offsets = dict.fromkeys(self.offsets, 0)

    def shift(self, indices: Iterable[Index]) -> int:
        return 0

    def name_of(self, node: Node) -> str:
        """The variable that holds a node of the latest body."""
        return self._names[node]

    def _expression(self, node: Node, heavy: str) -> str:
        text = super()._expression(node, heavy)
        # Despite `strict_float`, LLVM and the driver fuse a product with an addition that they see
        # reading it. A total may end in a product, and LLVM turns some divisions into one.
        multiplies = node.op in ("mul", "div") or node.heavy
        return f"at.hidden({text})" if multiplies and node.dtype.kind == "f" else text


def _extents(loops: Iterable[Loop]) -> list[int]:
    return [loop.extent for loop in loops][::-1]


def _by_blocks(kernel: Kernel) -> bool:
    """Whether each result of a reduction gets a block of threads, rather than one thread."""
    if math.prod(_extents(kernel.steps)) < _WORTH_A_BLOCK:
        return False
    # Neighbouring threads should read neighbouring elements.
    places = [at for indices in kernel.loads.values() for at in indices]
    along_rows = any(stride(at, kernel.steps[-1]) == 1 for at in places)
    return along_rows or math.prod(_extents(kernel.loops)) < _ENOUGH_THREADS


def _update(writer: _Whole, kernel: Kernel) -> None:
    """A scatter or a running total. Loops in which no two points meet are spread over threads."""
    destination, ((out, value),) = kernel.destination, kernel.results.items()
    if value.op == "load" and value.detail is out:
        back, apart = destination.offset - value.indices[0].offset, [True, False, True]
        names = [*writer.body(kernel.loops, []), "hl.Expr(0)"]
    else:
        steps = [(loop, destination.factor(loop)) for loop in kernel.loops]
        apart = [k != 0 and x not in (destination + Index.of(x) * -k).atoms() for x, k in steps]
        back, names = 0, writer.body(kernel.loops, [*looked_up(destination), value])
    writer.lines += [
        f"entry = at.define('entry', {writer.index(destination)}, {names[-1]})",
        f"update(k, entry, {kernel.combine!r}, {out.dtype.name!r}, {_extents(kernel.loops)}, "
        f"apart={apart[::-1]}, {back=})",
    ]


def write(kernel: Kernel) -> Code:
    """The source of a kernel, for the functions in `schedules`."""
    writer, heavy, total = _Whole(kernel), kernel.heavy, ""
    writer.declare()
    if kernel.combine is not None:
        _update(writer, kernel)
        return Code("\n".join(writer.lines), list(writer.shifts))
    extents, steps, numbers = _extents(kernel.loops), _extents(kernel.steps), ["point"]
    if heavy is None:
        schedule = "one_thread_each"
    elif kernel.is_product:
        batch, rows, columns = kernel.loops
        writer.define("left", [batch, rows, *kernel.steps], heavy.args[:1])
        writer.define("right", [batch, columns, *kernel.steps], heavy.args[1:])
        writer.lines.append(f"total = Product(left, right, {extents}, depth={steps[0]})")
        schedule, total, numbers = "total.in_squares", "total.element()", ["point", "y", "x"]
    else:
        writer.define("term", kernel.loops + kernel.steps, heavy.args)
        writer.lines.append(
            f"total = Reduction(term, {heavy.detail!r}, {heavy.dtype.name!r}, {steps}, {extents})"
        )
        blocks = _by_blocks(kernel)
        schedule = "total.one_block_each" if blocks else "one_thread_each"
        total = "total.in_lanes()" if blocks else "total.in_order()"
    loops = [Loop(name, 1) for name in numbers] + kernel.loops
    values = writer.body(loops, kernel.results.values(), total)
    if heavy is not None:
        values[0] = f"k.needing({writer.name_of(heavy)}, {values[0]})"
    writer.lines += [
        f"entry = at.define('entry', {writer.index(kernel.destination)}, {', '.join(values)})",
        f"{schedule}(k, entry, {extents})",
    ]
    return Code("\n".join(writer.lines), list(writer.shifts))
