"""Writes a kernel in LLVM IR. What changes lies in variables, which LLVM puts in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from slope.backend import Extent
from slope_halide._llvm import IR_CALLED, IR_ENTRY, IR_FINAL, IR_HEADER
from slope_loops.extents import is_dynamic

Operand = str | int

_IN_NAMES = {"float": "f32", "double": "f64"}
_PURE = "nounwind willreturn memory(none)"


class Array(NamedTuple):
    """An array that the body uses. One with a `size` is a copy on the stack, in that many bytes."""

    name: str
    size: int | None = None
    copied_in: bool = False
    copied_out: bool = False

    @property
    def is_passed(self) -> bool:
        return self.size is None or self.copied_in or self.copied_out


class Code:
    """The body of a kernel, which has `%start` and `%count` as any kernel does."""

    def __init__(self) -> None:
        self.sizes: list[Extent] = []  # that the kernel takes
        self._lines: list[str] = []
        self._variables: list[str] = []
        self._declared: dict[str, None] = {}
        self._numbers = itertools.count()
        self._functions: dict[str, int] = {}  # numbers by source
        self.lanes = 1  # of the values that instructions take

    @contextmanager
    def in_lanes(self, lanes: int) -> Iterator[None]:
        """Meanwhile, each named value is a vector, and each constant stands for one."""
        self.lanes = lanes
        yield
        self.lanes = 1

    def type(self, kind: str) -> str:
        return f"<{self.lanes} x {kind}>" if self.lanes > 1 else kind

    def _value(self, x: Operand, kind: str) -> str:
        return f"splat ({kind} {x})" if self.lanes > 1 and str(x)[0] != "%" else str(x)

    def typed(self, x: Operand, kind: str) -> str:
        return f"{self.type(kind)} {self._value(x, kind)}"

    def write(self, line: str) -> None:
        self._lines.append(f"  {line}")

    def let(self, text: str) -> str:
        """The name of an instruction's result."""
        self.write(f"{(name := f'%t{next(self._numbers)}')} = {text}")
        return name

    def op(self, name: str, a: Operand, b: Operand, kind: str = "i64") -> str:
        return self.let(f"{name} {self.typed(a, kind)}, {self._value(b, kind)}")

    def select(self, flag: str, a: Operand, b: Operand, kind: str = "i64") -> str:
        sides = f"{self.typed(a, kind)}, {self.typed(b, kind)}"
        return self.let(f"select {self.typed(flag, 'i1')}, {sides}")

    def convert(self, how: str, x: Operand, old: str, new: str) -> str:
        return self.let(f"{how} {self.typed(x, old)} to {self.type(new)}")

    def spread(self, x: str, kind: str) -> str:
        """A scalar in every lane."""
        if self.lanes == 1:
            return x
        first = self.let(f"insertelement {self.type(kind)} poison, {kind} {x}, i32 0")
        both = f"{self.typed(first, kind)}, {self.type(kind)} poison"
        return self.let(f"shufflevector {both}, {self.typed(0, 'i32')}")

    def _call(self, name: str, result: str, args: Sequence[tuple[Operand, str]]) -> str:
        head, kinds = f"{self.type(result)} @{name}", (self.type(kind) for _, kind in args)
        self._declared[f"declare {head}({', '.join(kinds)}) {_PURE}"] = None
        return self.let(f"call {head}({', '.join(self.typed(*arg) for arg in args)})")

    def intrinsic(self, name: str, result: str, kind: str, *args: Operand) -> str:
        """The name is without the types that end it."""
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        ends = (vector + _IN_NAMES.get(x, x) for x in dict.fromkeys([result, kind]))
        return self._call(".".join(["llvm", name, *ends]), result, [(x, kind) for x in args])

    def call(self, source: str, result: str, args: Sequence[tuple[Operand, str]]) -> str:
        """Call what `function` wrote, with operands that each have their kind."""
        number = self._functions.setdefault(source, len(self._functions))
        return self._call(f"{IR_CALLED}{number}", result, args)

    def parameter(self, extent: Extent) -> str:
        """A size that each call passes."""
        if extent not in self.sizes:
            self.sizes.append(extent)
        return f"%size{self.sizes.index(extent)}"

    def size(self, extent: Extent) -> Operand:
        return self.parameter(extent) if is_dynamic(extent) else int(extent)

    def at(self, array: str, index: Operand, kind: str = "i8") -> str:
        return self.let(f"getelementptr {kind}, ptr {array}, i64 {index}")

    def _aligned(self, kind: str) -> str:
        return ", align 1" if self.lanes > 1 else ", align 8" if kind == "i128" else ""

    def load(self, place: str, kind: str = "i64") -> str:
        return self.let(f"load {self.type(kind)}, ptr {place}{self._aligned(kind)}")

    def store(self, place: str, value: Operand, kind: str = "i64") -> None:
        self.write(f"store {self.typed(value, kind)}, ptr {place}{self._aligned(kind)}")

    def variable(self, first: Operand, kind: str = "i64") -> str:
        self._variables.append(f"  {(name := f'%v{next(self._numbers)}')} = alloca {kind}")
        self.store(name, first, kind)
        return name

    def spare(self, size: int) -> str:
        """Some bytes on the stack, which start as zeros."""
        return self.variable("zeroinitializer", f"[{size} x i8]")

    def copy(self, source: str, target: str, size: Operand) -> None:
        self.write(_copying(source, target, size))

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def begin(self, label: str) -> None:
        """Fall into a block."""
        self._lines += f"  br label %{label}", f"{label}:"

    def unless(self, flag: str, target: str) -> None:
        """Go to a block unless a flag is true."""
        onward = self.label()
        self._lines += f"  br i1 {flag}, label %{onward}, label %{target}", f"{onward}:"

    def jump(self, target: str, following: str) -> None:
        """End a block, and begin another."""
        self._lines += f"  br label %{target}", f"{following}:"

    @contextmanager
    def when(self, flag: str) -> Iterator[None]:
        self.unless(flag, end := self.label())
        yield
        self.begin(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop. It gives the label that leaves it."""
        self.begin(top := self.label())
        yield (end := self.label())
        self.jump(top, end)

    @contextmanager
    def counting(self, count: Operand, start: Operand = 0) -> Iterator[Operand]:
        """A loop from `start` up to `count`."""
        if (start, count) == (0, 1):
            yield 0
            return
        counter = self.variable(start)
        with self.forever() as end:
            self.unless(self.op("icmp slt", i := self.load(counter), count), end)
            yield i
            self.store(counter, self.op("add nsw", i, 1))

    def function(self, parameters: Sequence[tuple[str, str]], result: str, kind: str) -> str:
        """In the place of a kernel, a function of values. It is compiled by itself, and once."""
        listed = ", ".join(self.typed(*parameter) for parameter in parameters)
        return IR_HEADER + "\n".join(
            [
                f"define {self.type(kind)} {IR_ENTRY}({listed}) {_PURE} {{",
                *(*self._lines, f"  ret {self.typed(result, kind)}", "}", *self._declared, ""),
            ]
        )

    def source(self, arrays: Sequence[Array], is_final: bool = False) -> str:
        """The kernel takes its sizes and then the arrays that are passed. No two may overlap."""
        numbers = ["%start", "%count", *(f"%size{i}" for i in range(len(self.sizes)))]
        passed = [f"{x.name}.home" if x.size is not None else x.name for x in arrays if x.is_passed]
        entry = [
            f"{x.name} = alloca [{x.size} x i8], align 32" for x in arrays if x.size is not None
        ]
        for i, name in enumerate(numbers + passed):
            entry += (
                f"%p{i} = getelementptr ptr, ptr %arguments, i64 {i}",
                f"%q{i} = load ptr, ptr %p{i}",
            )
            if name in numbers:
                entry.append(f"{name} = load i64, ptr %q{i}")
            else:  # from the field `host` of a halide_buffer_t
                entry += (
                    f"%r{i} = getelementptr ptr, ptr %q{i}, i64 2",
                    f"{name} = load ptr, ptr %r{i}",
                )
        parameters = ", ".join(
            [*(f"i64 {x}" for x in numbers), *(f"ptr noalias {x.name}" for x in arrays)]
        )
        entry += [_copying(f"{x.name}.home", x.name, x.size) for x in arrays if x.copied_in]
        entry.append(f"call void @body({parameters})")
        entry += [_copying(x.name, f"{x.name}.home", x.size) for x in arrays if x.copied_out]
        kernel = "\n".join(
            [
                f"define internal void @body({parameters}) alwaysinline {{",
                *(*self._variables, *self._lines, "  ret void", "}"),
                f"define i32 {IR_ENTRY}(ptr %arguments) {{",
                *(*(f"  {line}" for line in entry), "  ret i32 0", "}"),
                *(*self._declared, "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"),
            ]
        )
        return "".join([IR_HEADER, IR_FINAL * is_final, kernel, "\n", *self._functions])


def _copying(source: str, target: str, size: object) -> str:
    return f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 false)"
