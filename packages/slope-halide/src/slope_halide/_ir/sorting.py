"""The kernel for `argsort`, over rows.

An entry is an element as an unsigned key, above its index. So no two entries are equal, and their
order is that of a stable sort.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from slope import DType
from slope.backend import Extent, Literal, surely_at_most
from slope_halide._ir.code import Array, Code, Operand
from slope_halide._routines import bits_of

_SHORT = 64  # a row for which a heap beats the passes over counts of digits
_FEW = 16  # likewise for this share of a row
_DIGITS = 256


class Sort(NamedTuple):
    """The kernel takes the sizes `length` and `count`, the rows, the indices, and scratch."""

    dtype: DType
    length: Extent
    count: Extent
    descending: bool

    @property
    def _half(self) -> int:
        """The bits of an entry's index, and of its key."""
        return 32 if self.dtype.bits <= 32 and surely_at_most(self.length, 2**32) else 64

    @property
    def _is_surely_few(self) -> bool:
        return surely_at_most(self.length, _SHORT) or surely_at_most(self.count * _FEW, self.length)

    @property
    def scratch_bytes(self) -> Extent:
        return (self.count if self._is_surely_few else 2 * self.length) * self._half // 4

    def source(self) -> str:
        code = Code()
        writer = _Writer(code, self.dtype, self._half, self.descending)
        with code.counting("%count") as row:
            writer.row(row, self._is_surely_few)
        return code.source([Array("%x"), Array("%indices"), Array("%scratch")])


class _Writer:
    def __init__(self, code: Code, dtype: DType, half: int, descending: bool) -> None:
        self._code, self._dtype, self._half, self._descending = code, dtype, half, descending
        self._entry, self._element = f"i{2 * half}", f"i{dtype.bits}"
        self._length, self._count = code.parameter(0), code.parameter(1)
        self._row = self._out = ""

    def _key(self, i: Operand) -> str:
        """NaN is the largest, and the zeros are equal."""
        code, kind, dtype = self._code, self._element, self._dtype
        key, sign = code.load(code.at(self._row, i, kind), kind), 1 << dtype.bits - 1
        if dtype.kind == "f":
            size = code.op("and", key, sign - 1, kind)
            signed = code.select(
                code.op("icmp slt", key, 0, kind), code.op("sub", 0, size, kind), size, kind
            )
            is_nan = code.op("icmp ugt", size, bits_of(Literal(math.inf, dtype)), kind)
            key = code.select(is_nan, sign - 1, signed, kind)
        return code.op("xor", key, (sign if dtype.kind in "fi" else 0) ^ -self._descending, kind)

    def _resized(self, x: Operand, old: str, new: str) -> str:
        how = "zext" if int(old[1:]) < int(new[1:]) else "trunc"
        return str(x) if old == new else self._code.let(f"{how} {old} {x} to {new}")

    def _made(self, i: Operand) -> str:
        code, kind = self._code, self._entry
        key = code.op("shl", self._resized(self._key(i), self._element, kind), self._half, kind)
        return code.op("or", key, self._resized(i, "i64", kind), kind)

    def _get(self, i: Operand, entries: str = "%scratch") -> str:
        return self._code.load(self._code.at(entries, i, self._entry), self._entry)

    def _put(self, i: Operand, entry: str, entries: str = "%scratch") -> None:
        self._code.store(self._code.at(entries, i, self._entry), entry, self._entry)

    def _precedes(self, a: str, b: str) -> str:
        return self._code.op("icmp ult", a, b, self._entry)

    def _give(self, i: Operand, entry: str) -> None:
        index = self._resized(
            self._code.op("and", entry, 2**self._half - 1, self._entry), self._entry, "i64"
        )
        self._code.store(self._code.at(self._out, i, "i64"), index)

    def _sift(self, size: Operand, start: Operand, entry: str) -> None:
        """Put an entry at a place or below it, in a heap whose root sorts last."""
        code, place = self._code, self._code.variable(start)
        with code.forever() as end:
            left = code.op("or", code.op("shl", code.load(place), 1), 1)
            code.unless(code.op("icmp slt", left, size), end)
            right = code.intrinsic(
                "smin", "i64", "i64", code.op("add", left, 1), code.op("sub", size, 1)
            )
            child = code.select(self._precedes(self._get(left), self._get(right)), right, left)
            code.unless(self._precedes(entry, later := self._get(child)), end)
            self._put(code.load(place), later)
            code.store(place, child)
        self._put(code.load(place), entry)

    def _by_heap(self) -> None:
        """The heap holds the best so far, so a few of many take one pass."""
        code, count = self._code, self._count
        with code.counting(count) as i:
            at = code.op("sub", code.op("sub", count, 1), i)
            self._sift(count, at, self._made(at))
        with code.counting(self._length, count) as i:
            entry = self._made(i)
            with code.when(self._precedes(entry, self._get(0))):
                self._sift(count, 0, entry)
        with code.counting(count) as i:
            last = code.op("sub", code.op("sub", count, 1), i)
            self._give(last, self._get(0))
            self._sift(last, 0, self._get(last))

    def _by_digits(self) -> None:
        """A pass for each byte of the keys, from the lowest. Each is stable."""
        code, length = self._code, self._length
        sides = (
            code.variable("%scratch", "ptr"),
            code.variable(code.at("%scratch", length, self._entry), "ptr"),
        )
        with code.counting(length) as i:
            self._put(i, self._made(i))
        with code.counting(self._dtype.itemsize) as byte:
            source, target = (code.load(side, "ptr") for side in sides)
            starts = code.variable("zeroinitializer", f"<{_DIGITS} x i64>")
            shift = self._resized(
                code.op("add", code.op("mul", byte, 8), self._half), "i64", self._entry
            )

            def taken(entry: str) -> str:
                """The count for an entry's digit, which then grows."""
                digit = self._resized(
                    code.op("lshr", entry, shift, self._entry), self._entry, "i64"
                )
                place = code.at(starts, code.op("and", digit, _DIGITS - 1), "i64")
                code.store(place, code.op("add", old := code.load(place), 1))
                return old

            with code.counting(length) as i:
                taken(self._get(i, source))
            total = code.variable(0)
            with code.counting(_DIGITS) as digit:
                number = code.load(place := code.at(starts, digit, "i64"))
                code.store(place, before := code.load(total))
                code.store(total, code.op("add", before, number))
            with code.counting(length) as i:
                self._put(taken(entry := self._get(i, source)), entry, target)
            for side, array in zip(sides, (target, source), strict=True):
                code.store(side, array, "ptr")
        with code.counting(self._count) as i:
            self._give(i, self._get(i, code.load(sides[0], "ptr")))

    def row(self, number: Operand, is_surely_few: bool) -> None:
        code, length = self._code, self._length
        self._row = code.at("%x", code.op("mul", number, length), self._element)
        self._out = code.at("%indices", code.op("mul", number, self._count), "i64")
        if is_surely_few:
            self._by_heap()
            return
        many = code.op("icmp sgt", code.op("mul", self._count, _FEW), length)
        code.unless(
            code.op("and", many, code.op("icmp sgt", length, _SHORT), "i1"), few := code.label()
        )
        self._by_digits()
        code.jump(end := code.label(), few)
        self._by_heap()
        code.begin(end)
