"""Writes one task of some reductions that go through the same terms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

from slope_iree._builder import vector_type
from slope_iree._cpu.access import Access, merged
from slope_iree._cpu.code import Array, Code, Int, carried_lanes, share
from slope_iree._cpu.kernels import REDUCTIONS, Node
from slope_iree._cpu.nests import Point, Task, at_column
from slope_iree._cpu.primitives import standard
from slope_iree._cpu.schedule import count
from slope_iree._scalars import Scalars, identity_of

_TERMS_TOGETHER = 8  # that a sum down columns adds in registers


class _Total:
    """Writes ops on the running totals of one reduction."""

    def __init__(self, code: Code, root: Node, results: Array) -> None:
        self._code, self._primitive = code, standard(root.equation).primitive
        self.results, self.dtype = results, results.dtype

    def start(self, lanes: int) -> str:
        return self._code.constant(identity_of(self._primitive, self.dtype), self.dtype, lanes)

    def combined(self, a: str, b: str, lanes: int) -> str:
        return Scalars(self._code, self.dtype, lanes).apply(REDUCTIONS[self._primitive], a, b)

    def added(self, total: str, width: int, terms: str, lanes: int) -> str:
        """The totals after some terms, of which there may be fewer."""
        if lanes < width:
            picks, kind = [min(i, lanes) for i in range(width)], vector_type(self.dtype, lanes)
            terms = self._code.shuffle(terms, self.start(lanes), picks, kind)
        return self.combined(total, terms, width)

    def of_lanes(self, value: str, lanes: int) -> str:
        """The total of a vector's lanes, as a vector of one."""
        while lanes > 1:
            kind, lanes = vector_type(self.dtype, lanes), lanes // 2
            a, b = (self._code.shuffle(value, value, range(i, i + lanes), kind) for i in (0, lanes))
            value = self.combined(a, b, lanes)
        return value


class ReductionTask(Task):
    """Writes the task of a given number."""

    def write(self) -> None:
        self._code.loop(self._rows, self._across if self._plan.columns.group == 1 else self._down)

    @cached_property
    def _totals(self) -> list[_Total]:
        roots = self._nest.roots
        return [_Total(self._code, root, self._arrays[root.equation.outputs[0]]) for root in roots]

    def _starts(self, width: int) -> list[str]:
        return [total.start(width) for total in self._totals]

    def _kinds(self, width: int) -> list[str]:
        return [vector_type(total.dtype, width) for total in self._totals]

    def _add(self, point: Point, width: int, sums: Sequence[str]) -> list[str]:
        """Every reduction's totals after one vector of terms."""
        parts = zip(self._totals, sums, self._step(point), strict=True)
        return [total.added(old, width, new, point.lanes) for total, old, (new,) in parts]

    def _result_place(self, row: Int, column: Int, lanes: int) -> tuple[Sequence[int], Int]:
        kept = self._nest.sizes[0]
        access = Access(0, (merged([(kept, 1)]), ()))
        places, at = self._place(access, Point(row, 0, column, lanes))
        return places, at + self._part * kept

    def _down(self, row: Int) -> None:
        """With a result in each lane. It reads a few rows of terms from end to end."""
        code, terms = self._code, share(count(self._plan.terms), self._part, self._nest.parts)

        def clear(column: Int, lanes: int) -> None:
            place = self._result_place(row, column, lanes)
            for total in self._totals:
                code.store(total.start(lanes), total.results, *place)

        def add_some(first: Int, column: Int, lanes: int) -> None:
            def step(term: Int, *sums: str) -> list[str]:
                return self._add(Point(row, term, column, lanes), width, sums)

            width, place = carried_lanes(lanes), self._result_place(row, column, lanes)
            some = first, code.least(first + _TERMS_TOGETHER, terms[1])
            sums = code.fold(some, step, self._starts(width), self._kinds(width))
            for total, value in zip(self._totals, sums, strict=True):
                old = code.load(total.results, *place)
                new = total.combined(old, code.resized(value, total.dtype, width, lanes), lanes)
                code.store(new, total.results, *place)

        self._vectors(clear)
        code.loop(terms, lambda first: self._vectors(partial(add_some, first)), _TERMS_TOGETHER)

    def _across(self, row: Int) -> None:
        """With all the lanes leading to one result."""
        code, plan = self._code, self._plan
        width = min(plan.lanes, carried_lanes(plan.columns.extent))
        # The parts share out the rows of terms, or if those are too few, each row.
        part, whole = (self._part, self._nest.parts), (0, 1)
        of_rows, of_columns = (part, whole) if count(plan.terms) >= part[1] else (whole, part)

        def add_row(term: Int, *carry: str) -> Sequence[str]:
            def step(column: Int, lanes: int, *sums: str) -> list[str]:
                return self._add(Point(row, term, column, lanes), width, sums)

            sums: Sequence[str] = carry
            for bounds, start, lanes in self._runs(*of_columns):
                body = partial(at_column, step, start, lanes)
                sums = code.fold(bounds, body, sums, self._kinds(width))
            return sums

        terms = share(count(plan.terms), *of_rows)
        sums = code.fold(terms, add_row, self._starts(width), self._kinds(width))
        for total, value in zip(self._totals, sums, strict=True):
            code.store(total.of_lanes(value, width), total.results, *self._result_place(row, 0, 1))
