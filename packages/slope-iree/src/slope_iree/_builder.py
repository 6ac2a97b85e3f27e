"""MLIR as text: names, types, constants and sizes."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import slope
from slope.backend import Extent, Shape, Size, is_static
from slope.errors import BackendError
from slope_iree._sizes import spell
from slope_numpy import numpy_dtype

VIEW = "!hal.buffer_view"


def element(dtype: slope.DType) -> str:
    """The MLIR type of a dtype. Integers are signless, and a bool is a byte that is 0 or 1."""
    if dtype.kind == "f":
        return "bf16" if dtype is slope.bfloat16 else f"f{dtype.bits}"
    return f"i{dtype.bits}"


def vector_type(dtype: slope.DType, lanes: int) -> str:
    """The MLIR type of a vector, or with no lanes, of a scalar."""
    return f"vector<{lanes}x{element(dtype)}>" if lanes else element(dtype)


def tensor_type(shape: Shape, dtype: slope.DType) -> str:
    """The MLIR type of an array."""
    sizes = "".join("?x" if isinstance(size, Size) else f"{size}x" for size in shape)
    return f"tensor<{sizes}{element(dtype)}>"


def spelled(number: Any, dtype: slope.DType) -> str:
    """A number as an MLIR literal that reads back exactly."""
    if dtype.kind != "f":
        return str(int(number))
    if math.isfinite(number):
        # MLIR reads a float64, so the short form is good only if it rounds to the same number.
        short = f"{number:.8e}"
        return (
            short
            if float(np.array(float(short), numpy_dtype(dtype))) == number
            else f"{number:.17e}"
        )
    return f"0x{int(np.array(number, numpy_dtype(dtype)).view(f'u{dtype.itemsize}')):X}"


class Operand(NamedTuple):
    """A tensor in the MLIR being written."""

    name: str
    shape: Shape
    dtype: slope.DType

    @property
    def type(self) -> str:
        """Its MLIR type, such as `tensor<?x3xf32>`."""
        return tensor_type(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.name} : {self.type}"


def names(operands: Iterable[Operand]) -> str:
    """The operands' names, with commas."""
    return ", ".join(x.name for x in operands)


def types(operands: Iterable[Any]) -> str:
    """The MLIR types of operands or variables, with commas."""
    return ", ".join(tensor_type(x.shape, x.dtype) for x in operands)


def listed(items: Iterable[Any]) -> str:
    """Items in square brackets."""
    return f"[{', '.join(map(str, items))}]"


class Writer:
    """Collects the lines of one function."""

    def __init__(self, cpu: bool = True) -> None:
        self.cpu = cpu
        self.lines: list[str] = []
        self._depth = 1
        self._counter = itertools.count()

    def fresh(self) -> str:
        """A new SSA name."""
        return f"%{next(self._counter)}"

    def write(self, line: str) -> None:
        """Add a line."""
        self.lines.append("  " * self._depth + line)

    def let(self, expression: str) -> str:
        """Name the result of an op."""
        self.write(f"{(name := self.fresh())} = {expression}")
        return name

    @contextmanager
    def region(self, closing: str = "}") -> Iterator[None]:
        """Indent a region whose opening brace has been written, and close it."""
        self._depth += 1
        yield
        self._depth -= 1
        self.write(closing)

    def constant(self, number: Any, dtype: slope.DType, lanes: int = 0) -> str:
        """A scalar constant, or a vector of it."""
        text = f"dense<{spelled(number, dtype)}>" if lanes else spelled(number, dtype)
        return self.let(f"arith.constant {text} : {vector_type(dtype, lanes)}")


class _Block:
    """Straight-line code between its imports and its exports, which would cut a batch in two."""

    def __init__(self, first_name: int) -> None:
        self.first_name = first_name
        self.head: list[str] = []  # the label, and the imports
        self.lines: list[str] = []
        self.exports: list[str] = []
        self.imports: dict[str, Operand] = {}  # by the name of the buffer view


class Builder(Writer):
    """Writes a function of tensors.

    No tensor passes from one block to another. IREE's analysis of buffers across jumps loses
    offsets and the places of results, so each block imports and exports buffer views instead.
    """

    def __init__(self, cpu: bool = True) -> None:
        super().__init__(cpu)
        self.can_stop = False  # whether loops read the stop flag
        self.globals: list[str] = []  # definitions that the module needs
        self._blocks = [_Block(0)]
        self._blocks[0].lines = self.lines
        self._views: dict[str, str] = {}  # of the tensors that were exported or imported, by name
        self.symbols: dict[str, str] = {}  # the index value of each symbolic size
        self.write(f"%unknown = util.optimization_barrier {self.constant(-1, slope.int32)} : i32")

    def tensor(self, expression: str, shape: Shape, dtype: slope.DType) -> Operand:
        """Name the result of an op whose text ends with its result's type."""
        return Operand(self.let(f"{expression} {tensor_type(shape, dtype)}"), shape, dtype)

    def results(self, expression: str, like: Sequence[Any]) -> list[Operand]:
        """Name the results of an op that has any number of them."""
        outs = [Operand(self.fresh(), x.shape, x.dtype) for x in like]
        self.write(f"{names(outs)} = {expression}" if outs else expression)
        return outs

    def kernel(self, like: Sequence[Any], body: Callable[[], Sequence[Operand]]) -> list[Operand]:
        """What `body` writes, as a kernel into which IREE fuses nothing else."""
        outs = self.results(
            f"flow.dispatch.region -> ({', '.join(map(self.sized, like))}) {{", like
        )
        with self.region():
            results = body()
            self.write(f"flow.return {names(results)} : {types(results)}")
        return outs

    def sized(self, x: Any) -> str:
        """A type followed by its dynamic sizes, as the flow dialect wants it."""
        sizes = self.dynamic(x.shape)
        return types([x]) + (f"{{{sizes}}}" if sizes else "")

    def label(self) -> str:
        """A new name for a block."""
        return f"^bb{next(self._counter)}"

    def block(self, label: str, like: Sequence[Any] = (), extra: str = "") -> list[Operand]:
        """Begin a block whose arguments are views of tensors. `extra` declares one more."""
        args = [Operand(self.fresh(), x.shape, x.dtype) for x in like]
        self._views.update((x.name, x.name) for x in args)
        declared = ", ".join([*(f"{x.name}: {VIEW}" for x in args), *[extra] * bool(extra)])
        self._blocks.append(_Block(next(self._counter)))
        self.lines = self._blocks[-1].lines
        self._blocks[-1].head.append(f"{label}({declared}):" if declared else f"{label}:")
        # A branch to an empty block would become a select, which IREE then fails to schedule.
        self.let("util.optimization_barrier %unknown : i32")
        return args

    def jump(self, text: str) -> None:
        """End a block with a jump, after a store that makes the block's end unlike any other.

        IREE would merge ends that are alike, passing what differs as arguments. When it moves both
        32-bit and 64-bit integers into a block, it can overwrite one that it has yet to read.
        """
        mark = f"@jump{len(self.globals)} : i32"
        self.globals.append(f"util.global public mutable {mark}")
        self.write(f"util.global.store %unknown, {mark}\n  {text}")  # exports go before both

    def all_lines(self) -> list[str]:
        """The function's body."""
        return [
            line
            for block in self._blocks
            for line in (*block.head, *block.lines[:-1], *block.exports, *block.lines[-1:])
        ]

    @contextmanager
    def _writing_to(self, lines: list[str]) -> Iterator[None]:
        current, self.lines = self.lines, lines
        yield
        self.lines = current

    def _home(self, x: Operand) -> _Block:
        at = bisect.bisect(self._blocks, int(x.name[1:]), key=lambda block: block.first_name)
        return self._blocks[max(at - 1, 0)]

    def view(self, x: Operand) -> str:
        """A buffer view of a tensor, which is complete by the end of the block that made it."""
        if x.name not in self._views:
            with self._writing_to(self._home(x).exports):
                view = self.let(f"hal.tensor.export {x.name} : {self.sized(x)} -> {VIEW}")
                # Or IREE would see through the import, to the tensor.
                self._views[x.name] = self.let(f"util.optimization_barrier {view} : {VIEW}")
        return self._views[x.name]

    def here(self, x: Operand) -> Operand:
        """A tensor, or a block's argument, as a tensor of the current block."""
        current = self._blocks[-1]
        if self._home(x) is current:
            return x
        if (view := self.view(x)) not in current.imports:
            with self._writing_to(current.head):
                name = self.let(f"hal.tensor.import {view} : {VIEW} -> {self.sized(x)}")
            current.imports[view], self._views[name] = x._replace(name=name), view
        return current.imports[view]

    def opaque(self, scalar: str, dtype: slope.DType) -> str:
        """The same scalar, by way of a choice that IREE can neither fold nor merge with another."""
        unique = self.constant(next(self._counter), slope.int32)
        always = self.let(f"arith.cmpi ne, %unknown, {unique} : i32")
        other = self.constant(37, dtype)  # never chosen, and unlikely to equal the scalar
        return self.let(f"arith.select {always}, {scalar}, {other} : {element(dtype)}")

    def measure(self, inputs: Iterable[Operand]) -> None:
        """Read each symbolic size from the first axis that has just that size."""
        for x in inputs:
            for axis, size in enumerate(x.shape):
                if isinstance(size, Size) and size == Size.symbol(name := min(size.symbols)):
                    self.symbols[name] = self.symbols.get(name) or self.let(
                        f"tensor.dim {x.name}, {self.index(axis)} : {x.type}"
                    )

    def index(self, size: Extent) -> str:
        """A size as a value of type `index`."""
        return spell(size, self.symbol, self.let)

    def symbol(self, name: str) -> str:
        """A symbol as a value of type `index`."""
        if name not in self.symbols:
            raise BackendError(
                f"iree: only arguments with no elements have the dynamic size {name!r}, and "
                "those never reach IREE. Leave it out of dynamic_dims, or use another backend."
            )
        return self.symbols[name]

    def dynamic(self, shape: Shape) -> str:
        """The values of a shape's symbolic sizes, with commas."""
        return ", ".join(self.index(size) for size in shape if isinstance(size, Size))

    def mixed(self, sizes: Sequence[Any]) -> str:
        """A list of offsets or sizes, of which some are constants."""
        return listed([self.index(size) if isinstance(size, Size) else size for size in sizes])

    def empty(self, shape: Shape, dtype: slope.DType) -> Operand:
        """An array whose contents are yet to be written."""
        return self.tensor(f"tensor.empty({self.dynamic(shape)}) :", shape, dtype)

    def full(self, shape: Shape, number: Any, dtype: slope.DType, shared: bool = True) -> Operand:
        """One number, repeated. If it will be written into, it must not be `shared`."""
        if not shared:
            with self.generic(shape, [], [slope.TensorSpec(shape, dtype)]) as (_, results, yielded):
                yielded.append(self.opaque(self.constant(number, dtype), dtype))
            return results[0]
        scalar, target = self.constant(number, dtype), self.empty(shape, dtype)
        return self.tensor(
            f"linalg.fill ins({scalar} : {element(dtype)}) outs({target}) ->", shape, dtype
        )

    def reshape(self, x: Operand, shape: Shape) -> Operand:
        """The same elements in another shape."""
        if x.shape == shape:
            return x
        if is_static(x.shape + shape):
            return self.tensor(f"stablehlo.reshape {x.name} : ({x.type}) ->", shape, x.dtype)
        # stablehlo.dynamic_reshape does not compile.
        result = self.sized(slope.TensorSpec(shape, x.dtype))
        text = f"flow.tensor.reshape {x.name} : {self.sized(x)} -> {result}"
        return Operand(self.let(text), shape, x.dtype)

    @contextmanager
    def generic(
        self, shape: Shape, inputs: Sequence[tuple[Operand, Sequence[Any]]], outputs: Sequence[Any]
    ) -> Iterator[tuple[list[str], list[Operand], list[str]]]:
        """A parallel loop nest over `shape`. Each input comes with the loop that each axis follows.

        Yields the scalars of the inputs, the results, and a list to put the results' scalars in.
        """
        loops = [f"d{axis}" for axis in range(len(shape))]
        accesses = [*([f"d{axis}" for axis in axes] for _, axes in inputs), *[loops] * len(outputs)]
        maps = listed(f"affine_map<({', '.join(loops)}) -> ({', '.join(a)})>" for a in accesses)
        ins, outs = [x for x, _ in inputs], [self.empty(shape, x.dtype) for x in outputs]
        kinds = listed(['"parallel"'] * len(shape))
        reads = f" ins({names(ins)} : {types(ins)})" if ins else ""
        results = self.results(
            f"linalg.generic {{indexing_maps = {maps}, iterator_types = {kinds}}}{reads} "
            f"outs({names(outs)} : {types(outs)}) {{",
            outs,
        )
        scalars, yielded = [self.fresh() for _ in ins + outs], list[str]()
        pairs = zip(scalars, ins + outs, strict=True)
        self.write(f"^bb0({', '.join(f'{name}: {element(x.dtype)}' for name, x in pairs)}):")
        with self.region(f"}} -> ({types(outs)})"):
            yield scalars[: len(ins)], results, yielded
            self.write(
                f"linalg.yield {', '.join(yielded)} : {', '.join(element(x.dtype) for x in outs)}"
            )
