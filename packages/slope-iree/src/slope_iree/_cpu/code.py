"""MLIR for the inside of a kernel: index arithmetic, loops, and vector loads and stores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import slope
from slope.backend import Extent, sym_max, sym_min
from slope_iree._builder import Writer, element, listed, vector_type
from slope_iree._sizes import spell
from slope_loops.extents import divides, is_dynamic, may_exceed

SCRATCH = "%scratch"  # the parameter that holds a kernel's temporaries
SQUARE = 8  # the side of a part of an array that is transposed in registers
_ENDLESS = 1 << 48  # elements
_LINE_BYTES = 128  # two cache lines, which processors fetch together


class Index:
    """An `index` that is known only when the kernel runs. Any other is an extent."""

    def __init__(self, code: Code, name: str) -> None:
        self._code, self.name = code, name

    def __add__(self, other: Int) -> Int:
        return self if other == 0 else self._code.index_op("addi", self, other)

    __radd__ = __add__

    def __sub__(self, other: Int) -> Int:
        return self if other == 0 else self._code.index_op("subi", self, other)

    def __rsub__(self, other: Extent) -> Int:
        return self._code.index_op("subi", other, self)

    def __neg__(self) -> Int:
        return self._code.index_op("subi", 0, self)

    def __mul__(self, factor: Int) -> Int:
        if factor in (0, 1):
            return self if factor else 0
        return self._code.index_op("muli", self, factor)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Extent) -> Int:
        return self if divisor == 1 else self._code.index_op("divui", self, sym_max(divisor, 1))

    def __mod__(self, divisor: Extent) -> Int:
        return 0 if divisor == 1 else self._code.index_op("remui", self, sym_max(divisor, 1))


Int: TypeAlias = Index | Extent


class Array(NamedTuple):
    """Elements from `start` on, in a memref of `size`. The first is the value's `origin`th."""

    name: str
    size: Extent
    dtype: slope.DType
    start: Int = 0
    origin: int = 0

    @property
    def type(self) -> str:
        return f"memref<{'?' if is_dynamic(self.size) else self.size}x{element(self.dtype)}>"


class Span(NamedTuple):
    """Some passes of a loop of `extent`. Each end is the loop's own, or a multiple of `grain`."""

    start: Int
    stop: Int
    extent: Extent
    grain: int = 0

    @staticmethod
    def whole(extent: Extent) -> Span:
        return Span(0, extent, extent)

    def share(self, code: Code, unit: int, part: Int, parts: Extent) -> Span:
        """One of `parts` spans of nearly equal length, in whole units."""
        if parts == 1:
            return self
        low, high = share((self.stop - self.start + (unit - 1)) // unit, part, parts)
        return self.cut(code, self.start + low * unit, (high - low) * unit, unit)

    def cut(self, code: Code, start: Int, length: Int, unit: int) -> Span:
        """What there is of `length` from `start`. Both are whole units from this one's start."""
        stop = code.least(start + length, self.stop)
        return Span(start, stop, self.extent, math.gcd(self.grain, unit))


class Vector(NamedTuple):
    """Neighbouring passes of a loop, all of which lie between two multiples of `window`, if any."""

    start: Int
    lanes: int
    window: int = 0


class Code(Writer):
    """Collects the lines of one kernel."""

    def __init__(self) -> None:
        super().__init__()
        # The ops on indices so far, in each region that is open.
        self._known: list[dict[str, Index]] = [{}]
        self.scratch_bytes: Extent = 0
        self.symbols: dict[str, str] = {}  # the parameter for each that the kernel uses

    def bound(self, binding: str, size: Extent, dtype: slope.DType, offset: int = 0) -> Array:
        """The array at an offset in bytes into one of the kernel's parameters."""
        array, at = Array(self.fresh(), size, dtype), self.fresh()
        span = f"stream.binding.subspan {binding}[{at}] : !stream.binding -> {array.type}"
        head = [f"  {at} = arith.constant {offset} : index"]
        if is_dynamic(size):  # nothing checks the length, so any will do that is long enough
            head.append(f"  {(length := self.fresh())} = arith.constant {_ENDLESS} : index")
            span += f"{{{length}}}"
        self.lines[:0] = [*head, f"  {array.name} = {span}"]
        return array

    def scratch(self, size: Extent, dtype: slope.DType, task: Int = 0, tasks: int = 1) -> Array:
        """An array that is one task's own. IREE allows a kernel very little stack."""
        line, offset = _LINE_BYTES // dtype.itemsize, self.scratch_bytes
        size = (size + line - 1) // line * line
        self.scratch_bytes += size * tasks * dtype.itemsize
        if not is_dynamic(offset):
            return self.bound(SCRATCH, size * tasks, dtype, offset)._replace(start=task * size)
        array = self.bound(SCRATCH, self.scratch_bytes, dtype)
        return array._replace(start=task * size + offset // dtype.itemsize)

    def _once(self, text: str) -> Index:
        for known in self._known:
            if text in known:
                return known[text]
        return self._known[-1].setdefault(text, Index(self, self.let(text)))

    def name_of(self, index: Int) -> str:
        if isinstance(index, Index):
            return index.name
        return spell(index, self._symbol, lambda text: self._once(text).name)

    def _symbol(self, name: str) -> str:
        return self.symbols.setdefault(name, f"%size{len(self.symbols)}")

    def index_op(self, op: str, a: Int, b: Int) -> Index:
        return self._once(f"arith.{op} {self.name_of(a)}, {self.name_of(b)} : index")

    def least(self, a: Int, b: Int) -> Int:
        if isinstance(a, Index) or isinstance(b, Index):
            return self.index_op("minsi", a, b)
        return sym_min(a, b)

    def fold(
        self,
        bounds: tuple[Int, Int],
        body: Callable[..., Sequence[str]],
        carry: Sequence[str],
        kinds: Sequence[str],
        step: int = 1,
    ) -> Sequence[str]:
        """Write `carry = body(i, *carry)` for each `i` in a range. The carry has types `kinds`."""
        low, high = bounds
        if isinstance(low, int) and isinstance(high, int) and high <= low + step:
            return body(low, *carry) if low < high else carry
        count, inner, results = self.fresh(), *([self.fresh() for _ in carry] for _ in range(2))
        head = "scf.for {} = {} to {} step {}".format(count, *map(self.name_of, (low, high, step)))
        if carry:
            pairs = ", ".join(f"{a} = {b}" for a, b in zip(inner, carry, strict=True))
            head = f"{', '.join(results)} = {head} iter_args({pairs}) -> ({', '.join(kinds)})"
        self.write(head + " {")
        with self.region():
            if yielded := body(Index(self, count), *inner):
                self.write(f"scf.yield {', '.join(yielded)} : {', '.join(kinds)}")
        return results

    def loop(self, bounds: tuple[Int, Int], body: Callable[[Int], object], step: int = 1) -> None:
        """Write `body(i)` for each `i` in a range."""

        def without_carry(count: Int) -> list[str]:
            body(count)
            return []

        self.fold(bounds, without_carry, (), (), step)

    def sweep(
        self,
        span: Span,
        lanes: int,
        body: Callable[..., Any],
        carry: Sequence[str] = (),
        kinds: Sequence[str] = (),
    ) -> Sequence[str]:
        """`fold` over a span's vectors. It ends with a shorter one, or else lane by lane."""
        (start, stop, extent, grain), window = span, lanes * (span.grain % lanes == 0)
        runs: list[tuple[tuple[Int, Int], int]]
        if isinstance(start, int) and isinstance(stop, int):
            rest = (stop - start) % lanes
            runs = [((start, stop - rest), lanes), ((stop - rest, stop), rest)]
        elif grain % lanes == 0 and divides(lanes, extent):
            runs = [((start, stop), lanes)]
        elif grain % lanes == 0 and not is_dynamic(extent):
            end = extent - extent % lanes
            runs = [((start, self.least(stop, end) if end < extent else stop), lanes)]
            runs = [*runs[: end > 0], ((end, stop), extent - end)]
        else:
            middle = start + (stop - start) // lanes * lanes
            runs = [((start, middle), lanes)] * may_exceed(extent, lanes - 1) + [
                ((middle, stop), 1)
            ]
        for bounds, count in runs:

            def step(at: Int, *carry: str, count: int = count) -> Sequence[str]:
                return body(Vector(at, count, window), *carry) or ()

            carry = self.fold(bounds, step, carry, kinds, count) if count else carry
        return carry

    @contextmanager
    def region(self, closing: str = "}") -> Iterator[None]:
        self._known.append({})
        with super().region(closing):
            yield
        self._known.pop()

    def _place(self, array: Array, at: Int) -> str:
        return f"{array.name}[{self.name_of(array.start + at)}] : {array.type}"

    def element(self, array: Array, at: Int) -> str:
        return self.let(f"memref.load {self._place(array, at)}")

    def load(self, array: Array, places: Sequence[Int] | range, at: Int) -> str:
        """A vector of the elements at `at` plus each of the `places`."""
        kind = vector_type(array.dtype, len(places))
        if places == range(len(places)):
            return self.let(f"vector.load {self._place(array, at)}, {kind}")
        if all(place == 0 for place in places):
            scalar = self.element(array, at)
            return self.let(f"vector.broadcast {scalar} : {element(array.dtype)} to {kind}")
        scalars = [self.element(array, at + place) for place in places]
        return self.let(f"vector.from_elements {', '.join(scalars)} : {kind}")

    def turned(self, lines: Sequence[str], dtype: slope.DType, lanes: int) -> list[str]:
        """The columns of up to `SQUARE` vectors, each of which has that many lanes at most."""
        count, size = len(lines), SQUARE
        lines = [self.resized(lines[min(i, count - 1)], dtype, lanes, size) for i in range(size)]
        # Each round swaps the off-diagonal blocks of one size.
        kind = vector_type(dtype, size)
        for gap in (1 << bit for bit in range(size.bit_length() - 1)):
            upper = [size + j - gap if j & gap else j for j in range(size)]
            lower = [pick + gap for pick in upper]
            lines = [
                self.shuffle(lines[i & ~gap], lines[i | gap], lower if i & gap else upper, kind)
                for i in range(size)
            ]
        return [self.resized(line, dtype, size, count) for line in lines[:lanes]]

    def store(self, value: str, array: Array, places: Sequence[Int], at: Int) -> None:
        """The inverse of `load`."""
        kind = vector_type(array.dtype, len(places))
        if places == range(len(places)):
            self.write(f"vector.store {value}, {self._place(array, at)}, {kind}")
            return
        for lane, place in enumerate(places):
            scalar = self.lane(value, lane, array.dtype, len(places))
            self.write(f"memref.store {scalar}, {self._place(array, at + place)}")

    def lane(self, value: str, lane: int, dtype: slope.DType, lanes: int) -> str:
        kind = vector_type(dtype, lanes)
        return self.let(f"vector.extract {value}[{lane}] : {element(dtype)} from {kind}")

    def shuffle(self, a: str, b: str, picks: Sequence[int], kind: str) -> str:
        """Some lanes of two vectors of one type, counted through the first and then the second."""
        return self.let(f"vector.shuffle {a}, {b} {listed(picks)} : {kind}, {kind}")

    def resized(self, value: str, dtype: slope.DType, lanes: int, wanted: int) -> str:
        """A vector's first lanes, or the vector with its last lane repeated."""
        picks = [min(lane, lanes - 1) for lane in range(wanted)]
        return (
            value
            if lanes == wanted
            else self.shuffle(value, value, picks, vector_type(dtype, lanes))
        )


def carried_lanes(lanes: int) -> int:
    """The next power of two. LLVM carries a vector of any other length round a loop as scalars."""
    return 1 << (lanes - 1).bit_length()


def spaced(lanes: int, stride: int) -> Sequence[int]:
    """The places of a vector's lanes."""
    return range(0, lanes * stride, stride) if stride else range(1) if lanes == 1 else [0] * lanes


def split(count: Int, sizes: Sequence[Extent]) -> list[Int]:
    """The coordinates of a count through a grid."""
    coordinates = []
    for size in reversed(sizes):
        coordinates.append(count % size)
        count = count // size
    return coordinates[::-1]


def share(size: Int, part: Int, parts: Extent) -> tuple[Int, Int]:
    """One of `parts` ranges of nearly equal length that make up `range(size)`."""
    return part * size // parts, (part + 1) * size // parts
