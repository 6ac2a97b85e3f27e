"""Chooses how a kernel is spread over a GPU, and writes it as source that builds a pipeline."""

from __future__ import annotations

import math
from collections.abc import Iterable

from slope import primitives as p
from slope_halide._codegen.source import Origin, Writer
from slope_loops.indices import Index, Loop
from slope_loops.nests import Apply, Nest, Node, stride

_WORTH_A_BLOCK = 128  # terms of a reduction; with fewer, a block's threads would mostly wait
_ENOUGH_THREADS = 1 << 13  # to keep a GPU busy with one for each result


class _Whole(Writer):
    """A GPU runs all of a kernel at once, so every array is passed from its first element."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(
            nest, nest.loops[0].extent, dict.fromkeys([*nest.loads, *nest.results], Origin())
        )

    def _expression(self, node: Node) -> str:
        text = super()._expression(node)
        # Despite `strict_float`, LLVM and the driver fuse a product with an addition that they see
        # reading it. A total may end in a product, and LLVM turns some divisions into one.
        multiplies = node.heavy or (isinstance(node, Apply) and node.primitive in (p.mul, p.div))
        return f"at.hidden({text})" if multiplies and node.dtype.kind == "f" else text


def _extents(loops: Iterable[Loop]) -> list[int]:
    return [loop.extent for loop in loops][::-1]


def _by_blocks(nest: Nest) -> bool:
    """Whether each result of a reduction gets a block of threads, rather than one thread."""
    if math.prod(_extents(nest.steps)) < _WORTH_A_BLOCK:
        return False
    # Neighbouring threads should read neighbouring elements.
    places = [at for indices in nest.loads.values() for at in indices]
    along_rows = any(stride(at, nest.steps[-1]) == 1 for at in places)
    return along_rows or math.prod(_extents(nest.loops)) < _ENOUGH_THREADS


def _update(writer: _Whole, nest: Nest) -> None:
    """A scatter or a running total. Loops in which no two points meet are spread over threads."""
    destination, (how, back) = nest.destination, writer.entry(shifted=False)
    steps = [(loop, destination.factor(loop)) for loop in nest.loops]
    apart = [k != 0 and x not in (destination + Index.of(x) * -k).atoms() for x, k in steps]
    apart = [True, False, True] if back else apart[::-1]
    writer.lines.append(f"update(k, entry, {how}, {_extents(nest.loops)}, {apart=}, {back=})")


def write(nest: Nest) -> str:
    """The source of a kernel, for the functions in `schedules`. It takes what it loads."""
    writer, heavy = _Whole(nest), next((node for node in nest.nodes if node.heavy), None)
    writer.declare()
    if nest.update:
        _update(writer, nest)
        return "\n".join(writer.lines)
    extents, steps, numbers = _extents(nest.loops), _extents(nest.steps), ["point"]
    schedule = "one_thread_each"
    if nest.product:
        batch, rows, columns = nest.loops
        writer.define("left", [batch, rows, *nest.steps], nest.product.args[:1])
        writer.define("right", [batch, columns, *nest.steps], nest.product.args[1:])
        writer.lines.append(f"total = Product(left, right, {extents}, depth={steps[0]})")
        writer.lines.append("totals = [total.element()]")
        schedule, numbers = "total.in_squares", ["point", "y", "x"]
    for reduction in nest.reductions:
        writer.define("term", nest.loops + nest.steps, reduction.args)
        op, blocks = f"{reduction.combiner.name!r}, {reduction.dtype.name!r}", _by_blocks(nest)
        writer.lines.append(f"total = Reduction(term, {op}, {steps}, {extents})")
        writer.lines.append(f"totals = [total.{'in_lanes' if blocks else 'in_order'}()]")
        schedule = "total.one_block_each" if blocks else schedule
    values = writer.body([Loop(name, 1) for name in numbers] + nest.loops, nest.results.values())
    if heavy is not None:
        values[0] = f"k.needing({writer.names[heavy]}, {values[0]})"
    writer.lines += [
        f"entry = at.define('entry', {writer.index(nest.destination)}, {', '.join(values)})",
        f"{schedule}(k, entry, {extents})",
    ]
    return "\n".join(writer.lines)
