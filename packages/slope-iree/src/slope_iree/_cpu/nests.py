"""Writes one task of a map or a scatter."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import slope
from slope import primitives as p
from slope.backend import Atom, Literal
from slope_iree._builder import listed, vector_type
from slope_iree._cpu.access import VIEWS, Access, digits_along, stride_along, strides_of
from slope_iree._cpu.code import Array, Code, Index, Int, offset, share, spaced, split
from slope_iree._cpu.kernels import Nest, Node, Read
from slope_iree._cpu.schedule import Schedule, count
from slope_iree._scalars import COMBINERS, Scalars, scalar_op

_ROWS_TOGETHER = 16  # of a transpose, so that each cache line is used up before it is evicted


class Point(NamedTuple):
    """Where one vector lies in a nest."""

    row: Int
    term: Int
    column: Int
    lanes: int
    below: int = 0  # further rows, within one square


def at_column(body: Callable[..., Any], start: int, lanes: int, count: Int, *carry: str) -> Any:
    """Call `body` for the vector of a given number in a run."""
    return body(count * lanes + start, lanes, *carry)


class Task:
    """Writes the task of a given number."""

    def __init__(
        self, code: Code, nest: Nest, plan: Schedule, arrays: Mapping[Atom, Array], number: Int
    ) -> None:
        self._code, self._nest, self._plan, self._arrays = code, nest, plan, arrays
        self._part, row_block, self._column_block = split(number, plan.blocks)
        low, high = share(count(plan.rows) // plan.square, row_block, plan.blocks[1])
        self._rows = low * plan.square, high * plan.square

    def write(self) -> None:
        code, plan = self._code, self._plan
        if plan.transposes:
            code.loop(self._rows, self._transposed, _ROWS_TOGETHER)
        else:
            step = self._scatter if self._nest.kind == "scatter" else self._step
            code.loop(self._rows, lambda row: self._vectors(lambda *v: step(Point(row, 0, *v))))

    def _vectors(self, body: Callable[[Int, int], object]) -> None:
        """Call `body` with the first column and the lanes of each of the task's vectors."""
        for bounds, start, lanes in self._runs(self._column_block, self._plan.blocks[2]):
            self._code.loop(bounds, partial(at_column, body, start, lanes))

    def _runs(self, block: Int, blocks: int) -> list[tuple[tuple[Int, Int], int, int]]:
        """A block of columns as ranges of vectors, each with its first column and its lanes.

        The last block ends with a shorter vector, which is a range of one, or else of none.
        """
        lanes, extent = self._plan.lanes, self._plan.columns.extent
        whole, rest = divmod(extent, lanes)
        runs = [(share(whole, block, blocks), 0, lanes)] if whole else []
        return [*runs, ((0, (block + 1) // blocks), extent - rest, rest)] if rest else runs

    def _transposed(self, first: Int) -> None:
        rows = first, self._code.least(first + _ROWS_TOGETHER, self._rows[1])

        def strip(column: Int, lanes: int) -> None:
            size = 1 if lanes % self._plan.square else self._plan.square
            step = self._step if size == 1 else self._square
            self._code.loop(rows, lambda row: step(Point(row, 0, column, lanes)), size)

        self._vectors(strip)

    def _square(self, point: Point) -> None:
        """Several rows at once. What is adjacent down them is transposed in registers."""
        size, turned = self._plan.square, {}
        for read in self._nest.loads():
            places, at = self._place(read.access, point)
            if places[1] not in (0, 1) and stride_along(read.access, self._plan.rows[-1]) == 1:
                turned[read] = self._code.load_turned(self._arrays[read.atom], places, at, size)
        for i in range(size):
            self._step(point._replace(below=i), {read: rows[i] for read, rows in turned.items()})

    def _place(self, access: Access, point: Point) -> tuple[Sequence[int], Int]:
        """The places of a vector's lanes from its first, and that of the first."""
        plan, stride = self._plan, stride_along(access, self._plan.columns)
        row = offset(digits_along(access, *plan.rows), point.row) + access.offset
        row = row + (point.below and point.below * stride_along(access, plan.rows[-1]))
        term = offset(digits_along(access, *plan.terms), point.term)
        return spaced(point.lanes, stride), row + term + point.column * stride

    def _step(self, point: Point, loaded: Mapping[Read, str] | None = None) -> list[list[str]]:
        """Compute and store one vector of each value. Returns the operands of each root."""
        code, nest = self._code, self._nest
        known = dict(loaded or {})

        def value(read: Read) -> str:
            if isinstance(read.atom, Literal):
                return code.constant(read.atom.number, read.atom.dtype, point.lanes)
            if read not in known:
                known[read] = code.load(self._arrays[read.atom], *self._place(read.access, point))
            return known[read]

        for read, node in sorted(nest.values.items(), key=lambda item: item[1].order):
            primitive = node.equation.primitive
            if primitive in VIEWS:
                known[read] = value(node.operands[0])
            elif primitive is p.iota:
                known[read] = self._counted(read, point)
            elif primitive is p.gather:
                place = self._indexed(node, 1, list(map(value, node.operands[1:])), point)
                known[read] = code.load(self._arrays[node.operands[0].atom], *place)
            else:
                operands = list(map(value, node.operands))
                known[read] = scalar_op(code, node.equation, operands, point.lanes)
        # Every load comes before every store, since a result may take an operand's memory.
        skip = nest.kind == "scatter"
        results = [list(map(value, root.operands[skip:])) for root in nest.roots]
        for target, result in [(target, value(read)) for target, read in nest.writes.items()]:
            code.store(result, self._arrays[target.atom], *self._place(target.access, point))
        return results

    def _counted(self, iota: Read, point: Point) -> str:
        code, (places, first) = self._code, self._place(iota.access, point)
        kind, wide = vector_type(slope.int64, point.lanes), Scalars(code, slope.int64, point.lanes)
        start = code.let(f"arith.index_cast {code.name_of(first)} : index to i64")
        starts = code.let(f"vector.broadcast {start} : i64 to {kind}")
        steps = code.let(f"arith.constant dense<{listed(places)}> : {kind}")
        return wide.cast(wide.apply(p.add, starts, steps), iota.atom.dtype)

    def _indexed(self, node: Node, first: int, indices: list[str], point: Point) -> Any:
        """`_place` for a gather or a scatter, whose indices are the operands from `first` on."""
        code, (x, access) = self._code, node.operands[0]
        (places, at), strides = self._place(access, point), strides_of(x.shape)
        lanes: list[Int] = list(places)
        axes, varies = node.equation.params["axes"], False
        for axis, index, read in zip(axes, indices, node.operands[first:], strict=True):

            def distance(lane: int, axis: int = axis, index: str = index) -> Int:
                scalar = code.lane(index, lane, slope.int64, point.lanes)
                found = Index(code, code.let(f"arith.index_cast {scalar} : i64 to index"))
                inside = code.least(code.index_op("maxsi", found, 0), int(x.shape[axis]) - 1)
                return inside * strides[axis]

            if stride_along(read.access, self._plan.columns) == 0:
                at = at + distance(0)
            else:
                lanes, varies = [place + distance(i) for i, place in enumerate(lanes)], True
        return lanes if varies else places, at

    def _scatter(self, point: Point) -> None:
        (root,), ((updates, *indices),) = self._nest.roots, self._step(point)
        array, mode = self._arrays[root.operands[0].atom], root.equation.params["mode"]
        place = self._indexed(root, 2, indices, point)
        if mode != "set":
            scalars = Scalars(self._code, array.dtype, point.lanes)
            updates = scalars.apply(COMBINERS[mode], self._code.load(array, *place), updates)
        self._code.store(updates, array, *place)
